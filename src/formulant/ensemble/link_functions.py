"""Link functions, which make a target smooth that stays near a floor and then rises steeply."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from formulant.config.bounds import Bounds
from formulant.ensemble.aggregation import Average, clip_expression
from formulant.formula.expression import Expression, make_call
from formulant.symbolic.search import Problem, SearchConstraints

_CEILING_FACTOR = 1.15  # the ceiling of a logit, relative to the maximum target
_MIN_FRACTION = 1e-4  # replaces a target on the floor, as a fraction of the span
_SKEWED_MEDIAN_FRACTION = 0.25  # a skewed target has its median in this fraction of its range
# Beyond this decimal exponent, sums of squared errors approach overflow or underflow.
_MAX_EXPONENT = 100


@dataclass(frozen=True)
class Link:
    """A transform of `(target - floor) / span`. The log link omits the division."""

    kind: Literal["identity", "log", "logit"]
    floor: float = 0.0
    span: float = 1.0
    can_overshoot: bool = False
    """Whether it may err between the designs by more than a few held-out ones can reveal."""

    @property
    def average(self) -> Average:
        """A median is robust to a divergent member. A logit has none, so it takes the mean."""
        return "mean" if self.kind == "logit" else "median"

    def transform_problem(self, problem: Problem) -> Problem:
        """Weight rows by the inverse link's derivative, the variance of counts and proportions."""
        if self.kind == "identity":
            return replace(problem, target=problem.target / self.span)
        fractions = (problem.target - self.floor) / self.span
        fractions = np.clip(fractions, _MIN_FRACTION, 1 - _MIN_FRACTION)
        if self.kind == "log":
            target, derivatives = np.log(fractions * self.span), fractions
        else:
            target, derivatives = np.log(fractions / (1 - fractions)), fractions * (1 - fractions)
        weights = derivatives if problem.weights is None else derivatives * problem.weights
        return replace(problem, target=target, weights=weights)

    def apply_inverse(self, expression: Expression, bounds: Bounds) -> Expression:
        """Return a formula for the untransformed target, within `bounds`."""
        if self.kind == "log":
            expression, bounds = make_call("exp", expression), (None, bounds[1])
        else:
            if self.kind == "logit":
                expression, bounds = make_call("logistic", expression), (None, None)
            expression = expression if self.span == 1 else make_call("*", self.span, expression)
        expression = make_call("+", self.floor, expression) if self.floor else expression
        return clip_expression(expression, bounds)


def list_candidate_links(problem: Problem, bounds: Bounds) -> list[Link]:
    """Return the identity, followed by any other links that are worth a trial."""
    target, constraints = problem.target, problem.constraints
    # A template or a guess refers to the target in its original unit.
    is_rescalable = problem.template is None and not constraints.guesses
    exponent = math.floor(math.log10(float(np.abs(target).max()) or 1))
    is_extreme = abs(exponent) > _MAX_EXPONENT
    identity = Link("identity", span=float(f"1e{exponent}") if is_extreme and is_rescalable else 1)
    # Likewise, a loss and all other prior knowledge refer to the untransformed target.
    unconstrained = SearchConstraints(
        constraints.operators, constraints.max_size, definitions=constraints.definitions
    )
    if (problem.template, problem.loss, constraints) != (None, "squared", unconstrained):
        return [identity]
    if not constraints.allows(make_call("exp", 0)):  # both links are exponential
        return [identity]
    floor, ceiling = bounds[0] or 0.0, bounds[1]
    height = float(target.max()) - floor
    if target.min() < floor or height <= 0:
        return [identity]
    span = float(f"{_CEILING_FACTOR * height:.2g}")
    span = span if ceiling is None else min(span, ceiling - floor)
    is_skewed = float(np.median(target)) - floor < _SKEWED_MEDIAN_FRACTION * height
    logit = Link("logit", floor, span)
    if None not in bounds:
        return [replace(identity, can_overshoot=is_skewed), logit]
    if is_skewed:
        return [identity, logit, Link("log", floor, span, can_overshoot=True)]
    return [identity]
