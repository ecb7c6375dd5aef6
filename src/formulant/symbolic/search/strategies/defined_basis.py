"""The basis functions of a user-defined operator, whose arguments have no declared meaning.

One argument is the variable. Each other one may be a shape, a scale, a location or another column.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from formulant.formula.expression import Definition
from formulant.symbolic.search.kernels import layout
from formulant.symbolic.search.kernels.layout import BOUNDED, CENTERED, MEDIAN, RANGED, UNSCALED
from formulant.symbolic.search.options.library import BasisFunction

# The names in the text of a basis function.
PLACEHOLDERS = {
    "u": layout.NORMALIZED_ARGUMENT,
    "x": layout.RAW_ARGUMENT,
    "scale": layout.ARGUMENT_SCALE,
    "center": layout.ARGUMENT_CENTER,
} | {f"column{k}": layout.OTHER_COLUMN + k for k in range(layout.MAX_ARITY - 1)}

_FIRST_POSITION_WEIGHT = 3.0  # the variable is usually the first argument
_COMPLEXITY = 2.5


class _Family(NamedTuple):
    variable: str
    others: tuple[str, ...]  # the choices for each other argument; `{}` is its rank among them
    scaling: int
    fraction: float  # of the operator's weight
    gain_range: tuple[float, float]


_FAMILIES = (
    _Family("u", ("0.5", "2"), UNSCALED, 0.1, (1, 1)),
    _Family("u", ("0.5", "2", "4"), MEDIAN, 0.2, (0.3, 4)),
    _Family("-u", ("0.5", "2"), MEDIAN, 0.05, (0.3, 4)),
    _Family("u", ("0.5", "2"), CENTERED, 0.1, (0.5, 5)),
    _Family("u", ("0.5", "2"), BOUNDED, 0.05, (0.4, 0.99)),
    _Family("u", ("0.5", "2"), RANGED, 0.05, (1.5, 30)),
    _Family("x", ("scale", "column{}", "2"), MEDIAN, 0.3, (0.3, 4)),
    _Family("x", ("center", "scale", "column{}", "2"), CENTERED, 0.15, (0.5, 4)),
)


def list_basis_functions(definition: Definition, total_weight: float) -> Iterator[BasisFunction]:
    arity = len(definition.parameters)
    for family, position in product(_FAMILIES, range(arity)):
        weight = total_weight * family.fraction / len(family.others) ** (arity - 1)
        weight *= (1 if position else _FIRST_POSITION_WEIGHT) / (_FIRST_POSITION_WEIGHT + arity - 1)
        for others in product(family.others, repeat=arity - 1):
            arguments = [text.format(rank) for rank, text in enumerate(others)]
            arguments.insert(position, family.variable)
            text = f"{definition.name}({', '.join(arguments)})"
            yield BasisFunction(text, family.scaling, weight, _COMPLEXITY, *family.gain_range)
