"""The variance of the noise as a function of the mean, chosen from the residuals.

Each candidate is a constant plus one term. Candidates are compared by restricted likelihood (REML),
which allows for the fitted parameters, and averaged by posterior probability: on few rows,
selecting just one would make the intervals too narrow.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulant.arrays import Floats
from formulant.formula.derivatives import add_all, build_gradient, multiply
from formulant.formula.evaluation import evaluate_all
from formulant.formula.expression import Expression, Number, Unknown, make_call, substitute
from formulant.symbolic.regression.orthogonalization import OrthogonalFit

MEAN = Unknown("f", ())
"""In a variance function, the fitted value on the scale of the residuals."""

_FLOOR_COUNT = 6
# The normal matrix loses about as many digits as the variances span.
_MAX_VARIANCE_RATIO = 1e10
_MIN_POSTERIOR = 0.02
# Above this posterior probability the variance is constant, and the intervals are the classical.
_CONSTANT_POSTERIOR = 0.75
_CONSTANT_PRIOR = 1.0


@dataclass(frozen=True)
class VarianceTerm:
    expression: Expression
    prior: float
    """The prior odds against constant variance."""


@dataclass(frozen=True)
class VarianceFunction:
    expression: Expression
    log_evidence: float


def list_variance_terms(target: Expression, means: Floats, loss: str) -> list[VarianceTerm]:
    """List the terms to try. `target` is the measured quantity as a function of `MEAN`."""
    (slope,) = build_gradient(target, [MEAN])

    def square(base: Expression) -> Expression:
        return make_call("^", base, 2)

    def rescale(variance: Expression) -> Expression:
        """Convert a variance of `target` to one of the residuals, by the delta method."""
        return variance if target == MEAN else make_call("/", variance, square(slope))

    terms = [
        VarianceTerm(rescale(square(target)), 8.0 if loss == "relative" else 0.8),
        VarianceTerm(rescale(make_call("abs", target)), 8.0 if loss == "poisson" else 0.1),
        # For noise that grows with the distance from a baseline other than 0.
        VarianceTerm(square(make_call("-", MEAN, float(means.min()))), 0.05),
        VarianceTerm(square(make_call("-", MEAN, float(means.max()))), 0.02),
    ]
    return terms if target == MEAN else [*terms, VarianceTerm(rescale(Number(1.0)), 0.4)]


def fit_variance_function(
    orthogonal_fit: OrthogonalFit,
    terms: list[VarianceTerm],
    term_values: list[Floats],
    multipliers: Floats,
) -> VarianceFunction:
    """Fit v such that each residual of `orthogonal_fit` has the variance `multipliers` * v."""
    # A candidate is a row of coefficients: of the constant, and then of each term.
    identity = np.eye(len(terms) + 1)
    candidates, priors = [identity[0]], [_CONSTANT_PRIOR]
    design = np.stack([np.ones(len(multipliers)), *term_values])
    for index, (term, values) in enumerate(zip(terms, term_values, strict=True), 1):
        high = values.max()
        if not (np.isfinite(high) and high > values.min() * 1.001):
            design[index] = 0
            continue
        low = max(values.min() / high / 30, 1 / _MAX_VARIANCE_RATIO)
        floors = np.geomspace(low, 0.3, _FLOOR_COUNT)
        candidates += [floor * identity[0] + identity[index] / high for floor in floors]
        # Half of the prior goes to the term alone, which has the lowest floor.
        priors += [term.prior / 2, *[term.prior / 2 / (_FLOOR_COUNT - 1)] * (_FLOOR_COUNT - 1)]

    variances = np.array(candidates) @ design * multipliers
    log_determinants, squares = orthogonal_fit.solve_weighted(1 / variances)
    freedom = orthogonal_fit.degrees_of_freedom
    deviances = np.log(variances).sum(axis=1) + log_determinants
    deviances += freedom * np.log(np.maximum(squares, np.finfo(float).tiny))
    log_posteriors = np.log(np.array(priors) / sum(priors)) - deviances / 2
    log_evidence = float(np.logaddexp.reduce(log_posteriors))
    posteriors = np.exp(log_posteriors - log_evidence)
    is_constant = posteriors[0] > _CONSTANT_POSTERIOR or not squares[0]
    posteriors = np.eye(len(priors))[0] if is_constant else posteriors
    posteriors[posteriors < _MIN_POSTERIOR] = 0
    coefficients = (posteriors / posteriors.sum() * squares / freedom) @ np.array(candidates)
    expressions = [Number(1.0), *(term.expression for term in terms)]
    products = map(multiply, map(Number, coefficients.tolist()), expressions, strict=True)
    return VarianceFunction(add_all(list(products)), log_evidence)


def evaluate_at_mean(
    expressions: list[Expression], mean: Expression, columns: Mapping[str, Any]
) -> list[Floats]:
    return evaluate_all([substitute(item, {MEAN: mean}) for item in expressions], columns)
