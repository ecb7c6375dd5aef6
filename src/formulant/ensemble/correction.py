"""The Gaussian process that corrects a study's members, as a formula that can be exported.

Its kernel is a product of one factor for each input. The centres of its terms lie on a grid, so
they are not the training rows, and terms share their factors.
"""

from functools import partial, reduce

import msgspec

from formulant.ensemble.aggregation import build_sum
from formulant.ensemble.calibration import ErrorScale
from formulant.formula.expression import Column, Expression, Label, make_call
from formulant.tables.names import format_count

MIN_LOG_ARGUMENT = 1e-300


class KernelFactor(msgspec.Struct, frozen=True):
    """`1 - amplitude + amplitude * correlation`, for one input and one centre.

    The correlation of a label is whether it equals the centre. That of a number is
    `1 / (1 + distance^2)^2`, with the distance `(input / step - centre) / length`.
    """

    name: str
    amplitude: float
    length: float
    """In steps of the grid."""
    step: float
    is_log: bool = msgspec.field(default=False, name="log")
    """Whether the grid is on the logarithm of the input."""

    def build_expression(self, centre: int | str) -> Expression:
        value: Expression = Column(self.name)
        if isinstance(centre, str):
            term = make_call("*", self.amplitude, make_call("==", value, Label(centre)))
        else:
            if self.is_log:
                value = make_call("log", make_call("max", value, MIN_LOG_ARGUMENT))
            offset = make_call("-", make_call("/", value, self.step), centre)
            base = make_call("+", 1, make_call("^", make_call("/", offset, self.length), 2))
            term = make_call("/", self.amplitude, make_call("^", base, 2))
        return make_call("+", 1 - self.amplitude, term)


class Correction(msgspec.Struct, frozen=True):
    """On `scale`, the prediction is `member_weight * aggregate + intercept + terms`."""

    scale: ErrorScale
    member_weight: float
    intercept: float
    factors: tuple[KernelFactor, ...]
    centres: tuple[tuple[int | str, ...], ...]
    """For each term and each of `factors`, a grid index or a label."""
    weights: tuple[float, ...]
    """One for each term, which is the product of `factors` at its centre."""

    @property
    def input_names(self) -> list[str]:
        return [factor.name for factor in self.factors]

    def describe_prediction(self, aggregate: str) -> str:
        process = f"a Gaussian process of {format_count(len(self.weights), 'term')}"
        scale = ", on a square-root scale" * (self.scale.floor is not None)
        return f"{self.member_weight:g} times {aggregate} plus {process}{scale}"

    def build_prediction(self, aggregate: Expression) -> Expression:
        """Build the corrected prediction from `aggregate`, the members' median or mean."""
        trend = make_call("*", self.member_weight, self.scale.build_transform(aggregate))
        return self.scale.build_inverse(make_call("+", trend, self.build_process()))

    def build_process(self) -> Expression:
        columns = []
        for factor, centres in zip(self.factors, zip(*self.centres, strict=True), strict=True):
            expressions = {centre: factor.build_expression(centre) for centre in set(centres)}
            columns.append([expressions[centre] for centre in centres])
        terms = [
            make_call("*", weight, reduce(partial(make_call, "*"), factors))
            for weight, *factors in zip(self.weights, *columns, strict=True)
        ]
        return make_call("+", self.intercept, build_sum(terms))
