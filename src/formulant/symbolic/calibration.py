"""Calibrate a searched formula for two classes, whose log-odds are too extreme for new rows.

A search fits some of the noise, which Efron's optimism measures: the covariance of the log-odds
with the classes. So the log-odds are shrunk until the training rows pull them outward by that much.
"""

from dataclasses import replace

import numpy as np

from formulant.arrays import Floats
from formulant.formula.expression import Expression, Unknown, count_nodes
from formulant.symbolic.additive.likelihood import Likelihood, build_likelihood
from formulant.symbolic.additive.shrinkage import evaluate_terms
from formulant.symbolic.search import Candidate, ParetoFront, Problem, fit_constants
from formulant.symbolic.search.constants import ParameterExtractor

_NODE_OPTIMISM = 0.6  # in nats; a constant has Akaike's 1 as well
_MIN_LOSS_FRACTION = 0.05  # of a constant's loss
_SCALES = 0.97 ** np.arange(1, 150)


def can_calibrate(problem: Problem) -> bool:
    """Whether the log-odds are one unknown function, with no constant or part that a user wrote."""
    relation = problem.relation
    return problem.loss == "logistic" and isinstance(relation, Unknown) and bool(relation.arguments)


def calibrate_front(problem: Problem, front: ParetoFront) -> ParetoFront:
    def calibrate_candidate(candidate: Candidate) -> Candidate:
        expression = calibrate_constants(problem, candidate.expression)
        functions = dict.fromkeys(candidate.functions, expression)
        return replace(candidate, expression=expression, functions=functions)

    candidates = tuple(map(calibrate_candidate, front.candidates))
    recommended = candidates[front.candidates.index(front.recommended)]
    return replace(front, candidates=candidates, recommended=recommended)


@np.errstate(all="ignore")
def calibrate_constants(problem: Problem, expression: Expression) -> Expression:
    """Refit the constants to the calibrated probabilities, which keeps the structure."""
    parameters = ParameterExtractor(problem)
    parameters.extract_parameters(expression)
    log_odds = evaluate_terms(problem, [expression])
    if not (parameters.values and np.isfinite(log_odds).all() and np.ptp(log_odds)):
        return expression
    likelihood = build_likelihood([problem])
    # Separated classes have no noise to fit, and label smoothing already limits their log-odds.
    if likelihood.compute_loss(log_odds) < _MIN_LOSS_FRACTION * likelihood.null_loss:
        return expression
    optimism = len(parameters.values) + _NODE_OPTIMISM * count_nodes(expression)
    probabilities = _shrink_log_odds(likelihood, log_odds, optimism)
    if probabilities is None:
        return expression
    return fit_constants(replace(problem, target=probabilities), expression)


def _shrink_log_odds(likelihood: Likelihood, log_odds: Floats, optimism: float) -> Floats | None:
    """Return the calibrated probabilities, or None if the shrinkage is negligible."""
    curvatures = likelihood.compute_derivatives(likelihood.compute_means(log_odds), 1.0)[1]
    # Shrinking toward this center keeps the mean probability.
    center = np.vdot(curvatures, log_odds) / (curvatures.sum() or 1.0)
    probabilities, previous_slope = None, -np.inf
    for scale in _SCALES:
        deviations = scale * (log_odds - center)
        means = likelihood.compute_means(center + deviations)
        # Of the log-likelihood by log(scale). A weak formula peaks below `optimism`.
        slope = np.vdot(likelihood.compute_derivatives(means, 1.0)[0], deviations)
        if not previous_slope <= slope < optimism:
            break
        probabilities, previous_slope = means[0], slope
    return probabilities
