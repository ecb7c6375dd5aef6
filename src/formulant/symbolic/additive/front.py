"""Put additive formulas on the front of a result, and fit several classes as one softmax."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Booleans
from formulant.errors import InputError
from formulant.execution.blas import limit_blas_threads
from formulant.formula.expression import Expression, count_nodes, make_call
from formulant.formula.printing import to_text
from formulant.metrics import find_pareto_front
from formulant.symbolic.additive.budget import allows_sums
from formulant.symbolic.additive.candidates import compute_skewness
from formulant.symbolic.additive.learner import AdditiveModel, AdditivePath, learn_additive_path
from formulant.symbolic.additive.likelihood import build_likelihood
from formulant.symbolic.additive.options import OPTIONS
from formulant.symbolic.additive.records import Shrinkage
from formulant.symbolic.additive.selection import compute_gain, leaves_room
from formulant.symbolic.additive.shrinkage import (
    ShrunkFormula,
    evaluate_terms,
    fit_softmax,
    fit_terms,
    sample_problems,
    take_rows,
)
from formulant.symbolic.additive.terms import build_right_sides
from formulant.symbolic.result import FitResult, FrontEntry
from formulant.symbolic.search import Problem
from formulant.symbolic.search.objective import compute_mean_error
from formulant.symbolic.task import SearchTask

_MAX_SCORED_ROWS = 50_000
_CLASS_SIZE_RATIO = 1.2  # between neighbors on the front of several classes

_Fitter = Callable[[Sequence[Problem]], ShrunkFormula]


@limit_blas_threads()
@np.errstate(all="ignore")
def join_classes(result: FitResult, task: SearchTask) -> FitResult:
    """Refit the formulas that were searched for each class against the rest, as one softmax."""
    problem = task.problems[0]
    if len(task.problems) == 1 or problem.constraints.monotone or not allows_sums(problem):
        return result
    builder = _EntryBuilder(task.problems)
    joined: dict[int, FrontEntry] = {}
    for entry in _thin_by_size(
        [result.entry, *result.entries], lambda entry: entry.size, _CLASS_SIZE_RATIO
    ):
        with suppress(InputError):
            refitted = builder.build_entry(partial(fit_softmax, right_sides=entry.expressions))
            if _is_allowed(problem, refitted.expressions):
                joined[entry.size] = replace(refitted, has_pole=entry.has_pole)
    # The intercepts and coefficients that were added can exceed `max_size`.
    if not (sizes := [size for size in joined if size <= result.recommended]):
        return result
    result = replace(result, spec=replace(result.spec, is_softmax=True))
    return _replace_entries(result, task, joined.values(), [joined[max(sizes)]])


@limit_blas_threads()
@np.errstate(all="ignore")
def add_additive_formulas(result: FitResult, task: SearchTask, row_count: int) -> FitResult:
    """Learn from `row_count` rows, and recommend an additive formula if it predicts better."""
    if not row_count or result.status == "exact":
        return result
    if len(task.problems) > 1 and not result.spec.is_softmax:
        return result
    problems: Sequence[Problem] = task.problems
    searched, noise = result.entry, result.noise
    if noise.outlier_rows:
        is_inlier = ~np.isin(task.dataset.table.row_numbers, noise.outlier_rows)
        problems = _restrict_problems(problems, is_inlier[task.holdout.fitted])
    sample = sample_problems(problems, row_count)
    # Rows with autocorrelated errors count as this many independent ones each.
    mean_weight = (1 - noise.autocorrelation) / (1 + noise.autocorrelation)
    likelihood, problem = build_likelihood(sample, mean_weight), sample[0]
    if not leaves_room(problem, likelihood, searched):
        return result
    # Later rows of a series with a trend leave the range of the target, and stay close to a line.
    is_stationary = not (task.dataset.labels or task.dataset.time_spec.is_ordered)
    likelihoods = [likelihood]
    if is_stationary and _allows_log_link(problem):
        likelihoods.append(build_likelihood(sample, mean_weight, has_log_link=True))
    path = learn_additive_path(problem, likelihoods)
    if not (path and (models := _select_models(problem, path))):
        return result
    has_log_link = path.reference.likelihood.is_logarithmic
    form = Shrinkage(
        terms=(),
        is_additive=True,
        is_logarithmic=has_log_link,
        excludes_outliers=bool(noise.outlier_rows),
        is_bounded=is_stationary and _allows_bounds(problem, models[0], has_log_link),
    )
    builder = _EntryBuilder(problems, task.problems)
    entries = [
        builder.build_entry(
            partial(fit_terms, summands=model.summands, penalties=model.penalties, form=form)
        )
        for model in models
    ]
    allowed = [entry for entry in entries if _is_allowed(problem, entry.expressions)]
    is_better = compute_gain(problem, searched, path, models[0]) > 0
    kept = [entries[0], searched] if is_better and entries[0] in allowed else [searched]
    return _replace_entries(result, task, [*result.entries, *allowed], kept)


class _EntryBuilder:
    """Fits on the rows of `problems`, and measures errors on those of `scored`."""

    def __init__(
        self, problems: Sequence[Problem], scored: Sequence[Problem] | None = None
    ) -> None:
        self._problems, self._training = problems, _split_problems(problems)[0]
        self._scored = _split_problems(scored or problems)

    def build_entry(self, fit: _Fitter) -> FrontEntry:
        formula = fit(self._problems)
        trained = fit(self._training) if len(self._scored) > 1 else formula
        errors = [_compute_error(part, trained.right_sides) for part in self._scored]
        return FrontEntry(
            sum(map(count_nodes, formula.right_sides)),
            tuple(map(to_text, formula.right_sides)),
            errors[0],
            errors[1] if len(errors) > 1 else None,
            shrinkage=formula.shrinkage,
        )


def _restrict_problems(problems: Sequence[Problem], is_kept: Booleans) -> list[Problem]:
    """Take rows as `take_rows` does, but keep their roles."""
    first = problems[0]
    validation, withheld = (
        None if mask is None else mask[is_kept] for mask in (first.validation, first.withheld)
    )
    return [
        dataclasses.replace(problem, validation=validation, withheld=withheld)
        for problem in take_rows(problems, np.flatnonzero(is_kept))
    ]


def _split_problems(problems: Sequence[Problem]) -> list[Sequence[Problem]]:
    """Return the training rows and any validation rows, or samples of them."""
    first = problems[0]
    if first.validation is None or not first.validation.any():
        return [sample_problems(problems, _MAX_SCORED_ROWS)]
    is_training = (
        ~first.validation if first.withheld is None else ~(first.validation | first.withheld)
    )
    parts = (np.flatnonzero(mask) for mask in (is_training, first.validation))
    return [take_rows(problems, rows[:: -(-len(rows) // _MAX_SCORED_ROWS)]) for rows in parts]


def _compute_error(problems: Sequence[Problem], right_sides: Sequence[Expression]) -> float | None:
    outputs = evaluate_terms(problems[0], right_sides)
    if len(problems) == 1:
        error = compute_mean_error(problems[0], outputs[0], np.arange(outputs.shape[1]))
    else:
        likelihood = build_likelihood(problems)
        error = likelihood.compute_loss(outputs) / likelihood.row_count
    return error if math.isfinite(error) else None


def _select_models(problem: Problem, path: AdditivePath) -> list[AdditiveModel]:
    """Return the best model that the constraints allow, and then others of well-spaced sizes."""
    likelihood = path.reference.likelihood
    intercepts, has_link = [1.0] * len(likelihood.target), likelihood.is_logarithmic
    models = [
        model
        for model in path.models
        if _is_allowed(problem, build_right_sides(intercepts, model.summands, has_link))
    ]
    best = sorted(models, key=lambda model: model.excess_length)[:1]
    return _thin_by_size([*best, *models], lambda model: len(model.summands), OPTIONS.size_ratio)


def _thin_by_size[Item](
    items: Iterable[Item], get_size: Callable[[Item], int], min_ratio: float
) -> list[Item]:
    """Keep each item whose size differs by `min_ratio` from those of all that were kept before."""
    kept: list[Item] = []
    for item in items:
        ratios = (get_size(item) / get_size(other) for other in kept)
        if all(max(ratio, 1 / ratio) >= min_ratio for ratio in ratios):
            kept.append(item)
    return kept


def _allows_log_link(problem: Problem) -> bool:
    """Whether the target is a skewed amount, whose effects tend to multiply."""
    operators = problem.constraints.operators
    has_exp = operators is None or "exp" in operators
    if not (problem.infers_noise and has_exp and problem.target.min() >= 0):
        return False
    return compute_skewness(problem.target) > OPTIONS.min_skewness


def _allows_bounds(problem: Problem, model: AdditiveModel, has_log_link: bool) -> bool:
    (right_side,) = build_right_sides([1.0], model.summands, has_log_link)
    return _is_allowed(problem, [make_call("min", make_call("max", right_side, 0), 1)])


def _is_allowed(problem: Problem, right_sides: Iterable[Expression]) -> bool:
    constraints = problem.constraints
    max_size = constraints.max_size or math.inf
    return all(
        count_nodes(right) <= max_size and constraints.allows(right) for right in right_sides
    )


def _replace_entries(
    result: FitResult, task: SearchTask, entries: Iterable[FrontEntry], kept: Sequence[FrontEntry]
) -> FitResult:
    """Keep the Pareto front of `entries`, and all of `kept`. The first of those is recommended."""
    recommended = kept[0]
    front = find_pareto_front(
        [recommended, *(entry for entry in entries if entry.size != recommended.size)],
        size=lambda entry: entry.size,
        error=lambda entry: math.inf if entry.training_error is None else entry.training_error,
        keep=lambda entry: any(entry is other for other in kept),
    )
    expressions = (expression for entry in front for expression in entry.expressions)
    spec = replace(result.spec, schema=task.spec.restrict_labels(expressions).schema)
    if recommended is not result.entry:  # they are rivals of the searched formula
        result = replace(result, alternatives=None, disagreements=())
    size = recommended.size
    return replace(result, spec=spec, entries=tuple(front), recommended=size, chosen=size)
