"""From the models of a search by group to a result, with parameters fitted to all rows."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median

import numpy as np
from msgspec import structs

from formulant.arrays import Integers
from formulant.errors import InputError
from formulant.execution.budget import Budget
from formulant.formula.lookups import bind_group_values
from formulant.formula.printing import to_text
from formulant.metrics import find_pareto_front
from formulant.models.protocol import Score
from formulant.symbolic.classification_model import build_formula_model
from formulant.symbolic.group_search.records import GroupModel
from formulant.symbolic.regression.entries import CurveTask, build_entry
from formulant.symbolic.regression.losses import to_front_error
from formulant.symbolic.regression.optimizer import fit_curve
from formulant.symbolic.regression.problem import CurveSolution
from formulant.symbolic.regression.records import ParameterEstimate, Parametrization
from formulant.symbolic.result import FitResult, FrontEntry, ScoredRows, Status
from formulant.symbolic.task import SearchTask

_MIN_GAIN = 0.05  # of the leave-one-out loss, for a larger model to join the front
_MAX_ENTRY_COUNT = 6  # each costs a fit to all rows, with confidence intervals
_GLOBAL_FIT_BUDGET = Budget(work=200)
_MAX_GUESS_COUNT = 8


def build_group_result(
    task: SearchTask, models: Sequence[GroupModel], labels: Sequence[str], status: Status
) -> FitResult:
    """`labels` are of the sampled groups. While still searching, only those have values."""
    builder, entries = _EntryBuilder(task, labels), {}
    for model in _select_front(models):
        # A model that is undefined outside the sample must not cost the user the others.
        with suppress(InputError):
            entries[model.score] = builder.build_entry(model, is_final=status != "searching")
    if not entries:
        raise InputError("No formula that was found is defined for every group.")
    recommended = entries[min(entries)].size
    return FitResult(
        spec=task.spec.restrict_labels(entry.expressions[0] for entry in entries.values()),
        entries=tuple(entries.values()),
        recommended=recommended,
        chosen=recommended,
        status=status,
        loss=task.dataset.loss,
        rows=task.holdout.count_rows(len(task.dataset)),
        notes=task.notes,
    )


def _select_front(models: Sequence[GroupModel]) -> list[GroupModel]:
    """Return the best-scoring models of the Pareto front, in ascending order of size."""
    best = min(models, key=lambda model: model.score)
    front = find_pareto_front(
        [model for model in models if not best.is_exact or model.size <= best.size],
        size=lambda model: model.size,
        error=lambda model: model.validation_loss,
        relative_tolerance=_MIN_GAIN,
        keep=lambda model: model is best,
    )
    kept = sorted(front, key=lambda model: model.score)[:_MAX_ENTRY_COUNT]
    return sorted(kept, key=lambda model: model.size)


class _EntryBuilder:
    def __init__(self, task: SearchTask, labels: Sequence[str]) -> None:
        self._task, self._labels = task, labels

    def build_entry(self, model: GroupModel, *, is_final: bool) -> FrontEntry:
        if is_final:
            curve, solution = self._fit_rows(model, self._task.holdout.fitted)
            entry = build_entry(curve, curve.build_parametrization(solution)[0])
            entry = structs.replace(entry, scores=self._compute_scores(model, entry))
        else:
            parametrization = self._parametrize(model)
            right_side = to_text(parametrization.bind_values())
            entry = FrontEntry(model.size, (right_side,), parametrization=parametrization)
        loss = self._task.dataset.loss
        return structs.replace(
            entry,
            size=model.size,
            functions={},
            training_error=to_front_error(loss, model.loss),
            validation_error=to_front_error(loss, model.validation_loss),
            has_pole=model.has_pole,
        )

    def _fit_rows(self, model: GroupModel, rows: Integers) -> tuple[CurveTask, CurveSolution]:
        """Refine the sample's values, or search globally if some group has none or too few rows."""
        shared = [name for name in model.values if name not in model.varying_names]
        curve = CurveTask(self._task.dataset, rows, model.structure.template, shared)
        problem, (labels, codes) = curve.problem, curve.groups
        sampled = np.column_stack(
            [np.broadcast_to(model.values[name], len(self._labels)) for name in problem.names]
        )
        indices = {label: index for index, label in enumerate(self._labels)}
        assert codes is not None
        if indices.keys() >= set(labels) and np.bincount(codes).min() > len(model.varying_names):
            solution = curve.refine_solution(sampled[[indices[label] for label in labels]])
            if math.isfinite(solution.loss):
                return curve, solution
        starts = [np.median(sampled, axis=0), *sampled[: _MAX_GUESS_COUNT - 1]]
        guesses = tuple(dict(zip(problem.names, start.tolist(), strict=True)) for start in starts)
        solution = fit_curve(replace(problem, guesses=guesses), _GLOBAL_FIT_BUDGET)
        if solution.is_interrupted:
            raise KeyboardInterrupt
        # The search, and not the agreement of starts, is the evidence for this optimum.
        return curve, replace(solution, is_confirmed=True)

    def _parametrize(self, model: GroupModel) -> Parametrization:
        """Return the record of the values on the sample, without their uncertainty."""
        labels = self._labels
        estimates = (
            ParameterEstimate(name, label, value)
            for name, values in model.values.items()
            for label, value in zip(labels if len(values) > 1 else [None], values, strict=True)
        )
        return Parametrization(
            template=model.template,
            names=tuple(model.values),
            population=tuple(map(median, model.values.values())),
            by=self._task.dataset.by,
            shared=tuple(name for name in model.values if name not in model.varying_names),
            estimates=tuple(estimates),
        )

    def _compute_scores(self, model: GroupModel, entry: FrontEntry) -> dict[ScoredRows, Score]:
        task, holdout = self._task, self._task.holdout
        fitted = build_formula_model(task.spec, entry.expressions)
        scores: dict[ScoredRows, Score] = {
            "fitted": fitted.score_prepared(task.select_fitted_rows())
        }
        if len(holdout.test):
            scores["test"] = fitted.score_prepared(task.dataset.table.take(holdout.test))
        elif len(holdout.validation):  # with parameters that these rows had no part in
            with suppress(InputError):
                curve, solution = self._fit_rows(model, holdout.training)
                names = curve.problem.names
                right_side = bind_group_values(
                    curve.template,
                    task.dataset.by or "",
                    curve.groups[0],
                    {name: solution.values[:, names.index(name)] for name in model.varying_names},
                    dict(zip(names, solution.population, strict=True)),
                )
                scores["validation"] = build_formula_model(task.spec, (right_side,)).score_prepared(
                    task.dataset.table.take(holdout.validation)
                )
        return scores
