"""Confidence and prediction intervals of a formula, as formulas: `predict` and exports share them.

They follow from the delta method: the variance of a fitted value is |L'g|², for the gradient g by
the parameters and a factor L of their covariance.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec
from msgspec.structs import replace

from formulant.errors import InputError
from formulant.formula.calculation import Calculation
from formulant.formula.derivatives import add_all, build_gradient, multiply
from formulant.formula.expression import (
    Apply,
    Expression,
    Number,
    Unknown,
    fold,
    get_column_names,
    make_call,
    substitute,
    walk,
)
from formulant.formula.lookups import make_lookup
from formulant.formula.parsing import parse_template
from formulant.formula.relation import Relation
from formulant.models.text import format_level
from formulant.symbolic.model import RegressionFormula
from formulant.symbolic.regression.variance_function import MEAN
from formulant.tables import Schema

Interval = Literal["mean", "run"]
DEFAULT_LEVEL = 0.95
_INTERVAL_NAMES = {"mean": "confidence interval", "run": "prediction interval"}
# The range of each invertible function, by the operator that inverts it.
_RANGES = {"log": (0.0, None), "sin": (-math.pi / 2, math.pi / 2), "cos": (0.0, math.pi)}


class IntervalOptions(msgspec.Struct, frozen=True):
    level: float = DEFAULT_LEVEL
    interval: Interval = "run"

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise InputError(f"`level` must be above 0 and below 1, as in 0.95, got {self.level}.")
        if self.interval not in _INTERVAL_NAMES:
            raise InputError(f"`interval` must be 'mean' or 'run', got {self.interval!r}.")

    def __str__(self) -> str:
        return f"{format_level(self.level)} {_INTERVAL_NAMES[self.interval]}"


class Uncertainty(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the intervals of a formula need. It holds no training rows.

    Each innermost list has a value for each of `groups`, and then one for any other row.
    """

    template: str
    """The right side, with the parameters `f0()`, `f1()` and so on."""
    values: list[list[float]]
    offsets: list[list[float]]
    """From `values` to the center of the intervals. They undo rounding and the bias of a loss."""
    factor: list[list[list[float]]]
    """The rows of the lower-triangular factor of the parameters' covariance."""
    variance: str
    """Of one observation, as a formula in which `f()` is the fitted value."""
    degrees_of_freedom: int
    quantile: float
    """Of Student's t, for `DEFAULT_LEVEL`. It spares `predict` the import of SciPy."""
    weighted_variance: str | None = None
    """It replaces `variance` in a row that has a weight or a standard error."""
    is_logarithmic: bool = False
    """Whether the residuals are those of the logarithm of the right side."""
    is_quantile: bool = False
    """Whether the formula is a quantile, so that only a prediction interval takes `offsets`."""
    by: str | None = None
    groups: tuple[str, ...] = ()

    def build_bounds(self, relation: Relation, options: IntervalOptions) -> list[Expression]:
        """Build the two ends of the interval, in no particular order, on the target's scale."""
        parameters = list_parameters(len(self.values))
        template = parse_template(self.template, ())
        template = make_call("log", template) if self.is_logarithmic else template
        values = dict(zip(parameters, map(self._build_coefficient, self.values), strict=True))
        mean, *gradient = bind_unknowns([template, *build_gradient(template, parameters)], values)

        def combine(coefficients: Sequence[list[float]], start: int = 0) -> Expression:
            factors = map(self._build_coefficient, coefficients)
            return add_all(list(map(multiply, factors, gradient[start:], strict=True)))

        variances: list[Expression] = [
            make_call("^", combine([row[index] for row in self.factor[index:]], index), 2)
            for index in range(len(parameters))
        ]
        if options.interval == "run":
            variances += bind_unknowns([self._parse_variance()], {MEAN: mean})
        quantile = self.quantile
        if options.level != DEFAULT_LEVEL:
            quantile = compute_t_quantile(self.degrees_of_freedom, options.level)
        half_width = make_call("*", quantile, make_call("sqrt", add_all(variances)))
        has_offsets = options.interval == "run" or not self.is_quantile
        center = add_all([mean, combine(self.offsets)]) if has_offsets else mean
        target = solve_for_target(relation, self.is_logarithmic)
        ends = [make_call(operator, center, half_width) for operator in "-+"]
        return [_transform_bound(target, mean, end) for end in ends]

    def _parse_variance(self) -> Expression:
        variance = parse_template(self.variance, ())
        if self.weighted_variance is None:
            return variance
        return make_call("fill", parse_template(self.weighted_variance, ()), variance)

    def _build_coefficient(self, values: list[float]) -> Expression:
        if self.by is None or len(set(values)) == 1:
            return Number(values[-1])
        return make_lookup(self.by, self.groups, values[:-1], values[-1])


@dataclass(frozen=True)
class IntervalFormula(RegressionFormula):
    """A regression formula that also outputs `lower` and `upper`."""

    uncertainty: Uncertainty
    options: IntervalOptions
    is_nonnegative: bool = False

    @property
    def interval_description(self) -> str:
        return str(self.options)

    @cached_property
    def schema(self) -> Schema:
        """The columns of the formula, and the optional ones that give a row's precision."""
        required = RegressionFormula(self.spec, self.right_sides).schema
        names = get_column_names(self._calculation.outputs["upper"])
        optional = self.spec.schema.select(name for name in names if name not in required.names)
        return Schema(
            required.columns
            + tuple(replace(column, is_optional=True) for column in optional.columns)
        )

    def calculation(self) -> Calculation:
        return self._calculation

    @cached_property
    def _calculation(self) -> Calculation:
        prediction = self.formula.expression
        # With the prediction among them, the bounds enclose it, and are missing where it is.
        first, second = self.uncertainty.build_bounds(self.relation, self.options)
        lower, upper = (
            make_call(extremum, prediction, make_call(extremum, first, second))
            for extremum in ("min", "max")
        )
        if self.is_nonnegative:
            lower = make_call("max", lower, make_call("min", prediction, 0))
        return Calculation({"prediction": prediction, "lower": lower, "upper": upper})


def list_parameters(count: int) -> list[Expression]:
    return [Unknown(f"f{index}", ()) for index in range(count)]


def compute_t_quantile(degrees_of_freedom: int, level: float) -> float:
    """Return the half-width of the central interval of Student's t that has probability `level`."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, (1 + level) / 2))


def solve_for_target(relation: Relation, is_logarithmic: bool) -> Expression:
    """Return what the model predicts, as a function of `MEAN`."""
    right = make_call("exp", MEAN) if is_logarithmic else MEAN
    return relation.solve(right) or right


def bind_unknowns(
    expressions: Sequence[Expression], values: dict[Expression, Expression]
) -> list[Expression]:
    """As `substitute`, but a shared subexpression stays shared, and so is computed once."""

    def bind(node: Expression, arguments: list[Expression]) -> Expression:
        if isinstance(node, Apply):
            return dataclasses.replace(node, arguments=tuple(arguments))
        return values[node] if isinstance(node, Unknown) else node

    return fold(expressions, bind)


def _transform_bound(target: Expression, mean: Expression, bound: Expression) -> Expression:
    """Evaluate `target` at `bound`, limited to the monotone branch on which `mean` lies."""
    if target == MEAN:
        return bound
    if not isinstance(target, Apply):
        return target
    arguments = [_transform_bound(argument, mean, bound) for argument in target.arguments]
    match target.operator, target.arguments:
        case ("/", (_, operand)) | ("^", (operand, Number())) if _uses_mean(operand):
            # The bound must not pass a pole, nor the end of the range of a root.
            index = int(target.operator == "/")
            is_positive = make_call(">=", substitute(operand, {MEAN: mean}), 0)
            sign = make_call("if", is_positive, 1, -1)
            magnitude = make_call("max", make_call("*", sign, arguments[index]), 0)
            arguments[index] = make_call("*", sign, make_call("abs", magnitude))
        case name, (operand,) if name in _RANGES and _uses_mean(operand):
            low, high = _RANGES[name]
            limited = make_call("max", arguments[0], low)
            arguments[0] = limited if high is None else make_call("min", limited, high)
    return dataclasses.replace(target, arguments=tuple(arguments))


def _uses_mean(expression: Expression) -> bool:
    return MEAN in walk(expression)
