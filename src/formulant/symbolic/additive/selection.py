"""Choose between the searched formula and an additive one, by their expected loss on new rows."""

import math

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.additive.learner import AdditiveModel, AdditivePath
from formulant.symbolic.additive.likelihood import Likelihood
from formulant.symbolic.additive.options import OPTIONS
from formulant.symbolic.additive.shrinkage import evaluate_terms
from formulant.symbolic.result import FrontEntry
from formulant.symbolic.search import Problem
from formulant.symbolic.search.constants import ParameterExtractor


def leaves_room(problem: Problem, likelihood: Likelihood, searched: FrontEntry) -> bool:
    """Whether the loss of `searched` is enough to pay for the nodes of any larger formula."""
    predictors = likelihood.to_predictors(evaluate_terms(problem, searched.expressions))
    return (
        not likelihood.compute_loss(predictors) < OPTIONS.min_loss_fraction * likelihood.null_loss
    )


def compute_gain(
    problem: Problem, searched: FrontEntry, path: AdditivePath, model: AdditiveModel
) -> float:
    """Return the nats by which `model` is expected to predict new rows better than `searched`.

    It is the lesser of two estimates. One compares their divergences from the reference model, and
    is 0 if they make the same predictions. The other compares their held-out losses, and for a
    quantity takes the upper confidence limit for `searched`. Each node that `model` has beyond
    those of `searched` is then charged.
    """
    reference, likelihood = path.reference, path.reference.likelihood
    held_out_predictors = reference.compute_held_out_predictors()
    held_out_loss = likelihood.compute_loss(held_out_predictors)

    def estimate_length(predictors: Floats) -> float:
        divergence = likelihood.compute_divergence(reference.predictors, predictors)
        return likelihood.to_length(held_out_loss + divergence)

    predictors = likelihood.to_predictors(evaluate_terms(problem, searched.expressions))
    searched_length = likelihood.to_length(likelihood.compute_loss(predictors))
    if not math.isfinite(searched_length):
        return math.inf
    optimism = _estimate_optimism(problem, searched)
    if likelihood.has_dispersion:
        optimism = _bound_optimism(likelihood, optimism, predictors, held_out_predictors)
    searched_length += optimism - reference.selection_length
    gain = min(searched_length, estimate_length(predictors)) - estimate_length(model.predictors)
    min_gain = OPTIONS.min_gain if likelihood.has_dispersion else OPTIONS.class_min_gain
    node_length = OPTIONS.extra_node_fraction * path.node_length + min_gain / model.size
    return gain - node_length * max(model.size - searched.size, 0)


def _bound_optimism(
    likelihood: Likelihood, optimism: float, predictors: Floats, held_out_predictors: Floats
) -> float:
    """Return an upper limit that holds when a few rows have most of the loss.

    A search can then gain more by chance, and a difference of two losses is less certain.
    """
    losses = np.array(
        [likelihood.compute_losses(item) for item in (predictors, held_out_predictors)]
    )
    losses *= likelihood.weights
    searched, held_out = losses / losses.mean(axis=1, keepdims=True)
    tail_ratio = max(held_out.std() / math.sqrt(2), 1)  # 1 for normal errors
    standard_error = math.sqrt(likelihood.row_count) / 2 * np.std(searched - held_out)
    return float(tail_ratio * optimism + OPTIONS.standard_error_count * standard_error)


def _estimate_optimism(problem: Problem, searched: FrontEntry) -> float:
    """Return Akaike's nat for each constant, and a part of one for each node that was searched."""
    parameters = ParameterExtractor(problem)
    for expression in searched.expressions:
        parameters.extract_parameters(expression)
    return len(parameters.values) + OPTIONS.search_optimism * searched.size
