"""Merge the standard curves into the Pareto front of a search."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from formulant.execution.blas import limit_blas_threads
from formulant.formula.expression import Unknown
from formulant.metrics import find_pareto_front
from formulant.symbolic.catalog.fitting import FittedCurve, fit_standard_curves
from formulant.symbolic.config import FitConfig
from formulant.symbolic.regression.searched import estimate_parameters
from formulant.symbolic.result import FrontEntry
from formulant.symbolic.search import Candidate, ParetoFront
from formulant.symbolic.search.noise import apply_noise_model, find_outliers
from formulant.symbolic.task import SearchTask

# In nats. A smaller difference is a Bayes factor below 7.4, which is a statistical tie.
_TIE_LENGTH = 2.0
_SPECIAL_CASE_TIE_LENGTH = 0.5  # smaller, or noise would often get a curve instead of a constant


def is_catalog_applicable(task: SearchTask) -> bool:
    """Whether `task` is the regression on one input, with nothing known of the formula."""
    dataset, problem = task.dataset, task.problems[0]
    if not (isinstance(dataset.config, FitConfig) and dataset.config.catalog):
        return False
    relation = problem.relation
    is_free = isinstance(relation, Unknown) and relation.arguments == tuple(problem.inputs)
    return is_free and len(problem.inputs) == 1 and not dataset.labels and not dataset.by


@limit_blas_threads()
@np.errstate(all="ignore")
def merge_standard_curves(
    task: SearchTask, front: ParetoFront
) -> tuple[ParetoFront, list[FittedCurve]]:
    """Return the front with the curves that belong on it, and all competitive curves."""
    curves = fit_standard_curves(task, front)
    curves.sort(key=lambda curve: curve.candidate.description_length)
    is_special_case = front.is_exact or any(curve.generalizes_recommended for curve in curves)
    winners = (
        curve.candidate
        for curve in curves
        if _is_preferred(curve, front.recommended, is_special_case)
    )
    recommended = next(winners, front.recommended)
    if front.is_exact and recommended is front.recommended:
        return front, []
    candidates = find_pareto_front(
        _select_by_size([recommended, *front.candidates], curves),
        size=lambda candidate: candidate.size,
        error=lambda candidate: candidate.training_error,
        keep=lambda candidate: candidate is recommended,
    )
    if front.noise and recommended is not front.recommended:
        outliers = find_outliers(task.problems[0], front.noise, recommended.expression)
        front = replace(front, outliers=outliers)
    return replace(front, candidates=tuple(candidates), recommended=recommended), curves


def estimate_curve_parameters(task: SearchTask, entry: FrontEntry) -> FrontEntry:
    """Add the estimates of a standard curve's parameters, under the row weights of `task`."""
    dataset, rows = task.dataset, task.holdout.fitted
    problem = task.problems[0]
    weights = apply_noise_model(problem, problem.noise, entry.expressions[0]).weights
    if weights is not None:
        all_weights = np.zeros(len(dataset))
        all_weights[rows] = weights
        dataset = replace(dataset, weights=all_weights)
    # Prediction intervals need the noise model itself, which weights for these rows are not.
    return structs.replace(estimate_parameters(dataset, rows, entry), uncertainty=None)


def _is_preferred(curve: FittedCurve, searched: Candidate, is_special_case: bool) -> bool:
    """Whether `curve` wins or ties. A special case of a standard curve is as cheap to name."""
    gain = searched.description_length - curve.candidate.description_length
    if is_special_case and len(curve.candidate.values) > len(searched.values):
        # Otherwise `3*x^2` would lose to the power law `3.01*x^1.99`.
        excess_length = searched.structure_length - curve.candidate.structure_length
        return gain > max(excess_length, -_SPECIAL_CASE_TIE_LENGTH)
    return gain > -_TIE_LENGTH


def _select_by_size(
    searched: Sequence[Candidate], curves: Sequence[FittedCurve]
) -> list[Candidate]:
    """Return one candidate of each size. The first of `searched` is always among them."""
    by_size = {candidate.size: candidate for candidate in reversed(searched)}
    for curve in reversed(curves):
        current = by_size.get(curve.candidate.size)
        is_better = (
            current is None or curve.candidate.description_length < current.description_length
        )
        if is_better and current is not searched[0]:
            by_size[curve.candidate.size] = curve.candidate
    return list(by_size.values())
