"""The input of a search: the rows, the relation, the loss, the constraints and the options."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from formulant.arrays import Booleans, Floats, Integers
from formulant.formula.expression import (
    Apply,
    Definition,
    Expression,
    Number,
    Unknown,
    fold,
    get_column_names,
    walk,
)
from formulant.formula.operators import OPERATORS
from formulant.symbolic.config import Loss
from formulant.symbolic.losses import NoiseModel
from formulant.symbolic.search.options import SearchOptions

DEFAULT_OPTIONS = SearchOptions()
DEFAULT_OPERATORS: Mapping[str, float] = {
    name: OPERATORS[name].cost
    for name in (
        *("+", "-", "*", "/", "^", "sqrt", "exp", "log", "sin", "cos"),
        *("tan", "tanh", "asin", "acos", "atan", "abs", "max", "min"),
    )
}
UNSEARCHABLE_OPERATORS = frozenset(["if", "floor", "median", "fill", "missing", "==", "!="])


@dataclass(frozen=True)
class SearchConstraints:
    operators: Mapping[str, float] | None = None  # those allowed, with their costs
    max_size: int | None = None  # in printed nodes
    guesses: tuple[Expression, ...] = ()
    units: Mapping[Expression, tuple[float, ...]] | None = None  # exponents of base dimensions
    target_unit: tuple[float, ...] | None = None
    # +1 for increasing, -1 for decreasing
    monotone: Mapping[Expression, int] | None = None
    definitions: tuple[Definition, ...] = ()  # the user's operators; `operators` has their costs
    # For each group of operators, their maximum count on a path from the root to a leaf.
    max_nesting: Mapping[tuple[str, ...], int] = field(default_factory=dict)
    required: tuple[str, ...] = ()  # the columns that every formula must read

    def allows(self, expression: Expression) -> bool:
        """Return whether a formula that the search did not build may stand beside its own."""
        calls = (node for node in walk(expression) if isinstance(node, Apply))
        return all(map(self._allows_operator, calls)) and self.allows_structure(expression)

    def allows_structure(self, expression: Expression) -> bool:
        """Return whether `expression` obeys `max_nesting` and `required`."""
        return set(self.required) <= set(get_column_names(expression)) and all(
            measure_nesting(expression, names) <= limit for names, limit in self.max_nesting.items()
        )

    def _allows_operator(self, node: Apply) -> bool:
        if self.operators is None:
            return True
        match node:
            case Apply("+" | "-"):  # they differ by the sign of a constant
                return not self.operators.keys().isdisjoint("+-")
            case Apply("^", (_, Number(exponent))) if exponent > 0 and exponent % 1 == 0:
                return not self.operators.keys().isdisjoint("*^")
        is_searchable = node.operator in OPERATORS.keys() - UNSEARCHABLE_OPERATORS - {"neg"}
        return node.operator in self.operators or not is_searchable


def measure_nesting(expression: Expression, names: tuple[str, ...]) -> int:
    """Return the largest count of the operators `names` on a path from the root to a leaf."""

    def compute_depth(node: Expression, depths: list[int]) -> int:
        return max(depths, default=0) + (isinstance(node, Apply) and node.operator in names)

    return fold([expression], compute_depth)[0]


@dataclass(frozen=True, eq=False)
class Problem:
    """Inputs are finite, and keyed by their printed form.

    For the logistic loss the target is 0 or 1, and the template is the logit.
    """

    inputs: Mapping[Expression, Floats]
    target: Floats
    template: Expression | None = None  # None is one unknown function of all inputs
    weights: Floats | None = None
    loss: Loss = "squared"
    constraints: SearchConstraints = field(default_factory=SearchConstraints)
    validation: Booleans | None = None  # rows that the search for a structure must not see
    withheld: Booleans | None = None  # rows that only the final fit of constants uses
    options: SearchOptions = DEFAULT_OPTIONS
    infers_noise: bool = False  # choose the noise model and outliers; for unweighted squared loss
    noise: NoiseModel | None = None  # whose weights and outliers a fit of constants follows
    timeline: Integers | None = None  # for ordered rows: each row's series and its rank in time

    @property
    def relation(self) -> Expression:
        return self.template or Unknown("f", tuple(self.inputs))

    def take(self, rows: Integers | Booleans) -> Problem:
        """Return the problem of fitting just `rows`, with none held out."""
        return replace(
            self,
            inputs={feature: values[rows] for feature, values in self.inputs.items()},
            target=self.target[rows],
            weights=None if self.weights is None else self.weights[rows],
            validation=None,
            withheld=None,
            timeline=None if self.timeline is None else self.timeline[rows],
        )
