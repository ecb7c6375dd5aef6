"""The library of terms from which a search builds the unknown functions of a system.

A shape is a term without its coefficient, as text in the arguments `u0`, `u1`, ... and the inner
parameters `p0`, `p1`, ...
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement, permutations, product

import msgspec
import numpy as np

from formulant.arrays import Floats

_MAX_FAMILY_SIZE = 60  # a larger family is left out, unless it is the linear one
_MAX_ANGLE_RANGE = 10 * math.pi
_DEGREE_PENALTIES = (1.5, 1.0, 1.7, 3.0)  # nats, as are all penalties
_UNARY_PENALTY, _BINARY_PENALTY = 4.0, 5.0


class Shape(msgspec.Struct, frozen=True):
    text: str
    penalty: float
    """The nats that select it from the library."""
    starts: tuple[tuple[float, ...], ...] = ((),)
    """Alternative starting values of its inner parameters."""
    is_positive: bool = False
    """Whether its inner parameters must not be negative, which would put a pole in the data."""
    is_monomial: bool = False


def list_shapes(arguments: dict[str, Floats]) -> list[Shape]:
    """Return the shapes that are defined on the values of `arguments`.

    A shape's penalty is that of its family, plus the logarithm of the family's size.
    """
    varying = {name: values for name, values in arguments.items() if np.ptp(values) > 0}
    families = [*_list_monomials(list(varying)), *_list_nonlinear_families(varying)]
    return [
        msgspec.structs.replace(shape, penalty=shape.penalty + math.log(len(family)))
        for degree, family in enumerate(families)
        if degree == 1 or len(family) <= _MAX_FAMILY_SIZE
        for shape in family
    ]


def _list_monomials(names: Sequence[str]) -> Iterator[list[Shape]]:
    for degree, penalty in enumerate(_DEGREE_PENALTIES):
        if degree > 1 and len(names) > _MAX_FAMILY_SIZE:
            return
        yield [
            Shape(_format_monomial(factors), penalty, is_monomial=True)
            for factors in combinations_with_replacement(names, degree)
        ]


def _format_monomial(factors: Sequence[str]) -> str:
    powers = ((name, factors.count(name)) for name in dict.fromkeys(factors))
    return "*".join(name if power == 1 else f"{name}^{power}" for name, power in powers) or "1"


def _list_nonlinear_families(arguments: dict[str, Floats]) -> Iterator[list[Shape]]:
    """Yield the families of saturation, growth, drag and angles."""
    names, pairs = list(arguments), list(permutations(arguments, 2))
    peaks = {name: float(np.abs(values).max()) for name, values in arguments.items()}
    amounts = [name for name in names if arguments[name].min() > -0.02 * peaks[name]]
    positives = [name for name in names if arguments[name].min() > 0]
    angles = [name for name in names if 0.5 < np.ptp(arguments[name]) < _MAX_ANGLE_RANGE]

    def saturate(text: str, name: str, power: int, penalty: float) -> Shape:
        starts = tuple(((fraction * peaks[name]) ** power,) for fraction in (0.04, 0.15, 0.5))
        return Shape(text, penalty, starts, is_positive=True)

    unary, binary = _UNARY_PENALTY, _BINARY_PENALTY
    yield [saturate(f"{x}/(p0 + {x})", x, 1, unary - 1) for x in amounts]
    yield [saturate(f"{x}^2/(p0 + {x}^2)", x, 2, unary) for x in names]
    yield [saturate(f"1/(p0 + {x})", x, 1, unary + 1) for x in amounts]
    yield [saturate(f"1/(p0 + {x}^2)", x, 2, unary + 1) for x in names]
    yield [saturate(f"{y}*{x}/(p0 + {x})", x, 1, binary - 1) for x, y in pairs if x in amounts]
    yield [saturate(f"{y}*{x}/(p0 + {x}^2)", x, 2, binary + 1) for x, y in pairs]
    yield [saturate(f"{y}*{x}^2/(p0 + {x}^2)", x, 2, binary + 1) for x, y in pairs]
    yield [
        Shape(f"exp(p0*{x})", unary + 1, tuple((k / peaks[x],) for k in (-6, -2, 2))) for x in names
    ]
    yield [Shape(f"{x}^p0", unary + 1, ((0.7,), (1.5,))) for x in positives]
    yield [Shape(f"{x}*log({x})", unary) for x in positives]
    yield [Shape(f"sqrt({x})", unary + 1) for x in positives]
    yield [Shape(f"{y}/{x}", binary + 1) for x, y in pairs if x in positives]
    yield [Shape(f"{y}^2/{x}", binary + 1) for x, y in pairs if x in positives]
    yield [Shape(f"{x}*abs({x})", unary) for x in names if x not in amounts]
    yield [Shape(f"{x}^{power}", unary + 2) for x in names for power in (4, 5)]
    yield [Shape(f"sin({x})", unary - 0.5) for x in angles]
    yield [Shape(f"cos({x})", unary + 1) for x in angles]
    yield [Shape(f"sin({x} - {y})", binary) for x, y in combinations(angles, 2)]
    yield [Shape(f"sin({x})*cos({y})", binary) for x, y in product(angles, repeat=2)]
    waves = ("sin", "cos")
    yield [Shape(f"{y}*{f}({x})", binary + 1) for x, y in pairs if x in angles for f in waves]
