"""Fit the constants of a combination of terms to the distances themselves, and round them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from formulant.arrays import Floats
from formulant.formula.expression import Expression, Number, make_call
from formulant.symbolic.invariants.subset_search import MIN_DISTANCE, Combination
from formulant.symbolic.invariants.terms import Term, multiply_factors
from formulant.symbolic.invariants.trajectories import (
    Trajectories,
    compute_distances,
    compute_mean_distance,
)
from formulant.symbolic.search.constants import round_sequentially

_MAX_EVALUATIONS = 15
_DIFFERENCE_STEP = 1e-5
_OUTLIER_FACTOR = 3.0  # times the median distance; beyond it, the loss is linear
_ROUNDING_ALLOWANCE = 0.25  # in units of chi-square
_MIN_DIGITS = 3


@dataclass(frozen=True)
class Invariant:
    expression: Expression
    distance: float
    shuffled_distance: float
    crossing_rate: float
    """The fraction of consecutive rows on opposite sides of the level set: 0.5 for white noise."""
    complexity: float


class CombinationFit:
    """The first term keeps the coefficient 1, since any multiple of an invariant is one too."""

    def __init__(self, trajectories: Trajectories, combination: Combination) -> None:
        self._trajectories, self._combination = trajectories, combination
        self._terms = terms = combination.terms
        self._fitted = [index for index, term in enumerate(terms) if term.constant is not None]
        coefficients = combination.coefficients[1:] / combination.coefficients[0]
        # The optimizer works on multiples of these, so that its steps do not depend on units.
        self._starts = np.array([*coefficients, *(terms[index].constant for index in self._fitted)])
        self._outputs = trajectories.evaluate_with_gradients([term.expression for term in terms])

    def build_invariant(self, shuffled: Trajectories) -> Invariant:
        coefficients, terms = self._unpack(self._optimize_values() if len(self._starts) else [])
        expression = terms[0].expression
        for value, term in zip(coefficients[1:], terms[1:], strict=True):
            product = term.expression
            if abs(value) != 1:
                product = multiply_factors(Number(abs(value)), product)
            expression = make_call("-" if value < 0 else "+", expression, product)
        distances = compute_distances(self._trajectories.evaluate_with_gradients([expression]))[0]
        return Invariant(
            expression,
            float(np.abs(distances).mean()),
            compute_mean_distance(shuffled.evaluate_with_gradients([expression])),
            float(np.mean(distances[1:] * distances[:-1] < 0)),
            self._combination.complexity,
        )

    def _optimize_values(self) -> list[float]:
        ones = np.ones(len(self._starts))
        scale = _OUTLIER_FACTOR * np.median(np.abs(self._compute_residuals(ones))) + MIN_DISTANCE
        fit = least_squares(
            self._compute_residuals,
            ones,
            loss="soft_l1",
            f_scale=scale,
            gtol=None,
            ftol=1e-5,
            xtol=1e-12,
            diff_step=_DIFFERENCE_STEP,
            max_nfev=_MAX_EVALUATIONS,
        )
        variance = max(2 * fit.cost / len(fit.fun), MIN_DISTANCE**2)
        covariance = np.linalg.pinv(fit.jac.T @ fit.jac) * np.outer(self._starts, self._starts)
        allowance = _ROUNDING_ALLOWANCE * variance
        return round_sequentially(fit.x * self._starts, covariance, allowance, _MIN_DIGITS)

    def _compute_residuals(self, factors: Floats) -> Floats:
        coefficients, terms = self._unpack((factors * self._starts).tolist())
        if self._fitted:
            expressions = [terms[index].expression for index in self._fitted]
            self._outputs[self._fitted] = self._trajectories.evaluate_with_gradients(expressions)
        return compute_distances(np.tensordot(coefficients, self._outputs, 1))

    def _unpack(self, values: Sequence[float]) -> tuple[list[float], list[Term]]:
        terms, count = list(self._terms), len(self._terms) - 1
        for index, constant in zip(self._fitted, values[count:], strict=True):
            terms[index] = replace(terms[index], constant=constant)
        return [1.0, *values[:count]], terms
