"""Scores for a small table: the constants of each formula are cross-validated over all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.execution.pool import TaskPool
from formulant.formula.expression import Expression
from formulant.metrics.regression import REGRESSION_MEASURES
from formulant.models.protocol import Score
from formulant.symbolic.additive.shrinkage import refit_shrunk_formula
from formulant.symbolic.calibration import calibrate_constants
from formulant.symbolic.catalog.fitting import refine_parameters
from formulant.symbolic.classification_model import build_formula_model
from formulant.symbolic.model import ModelSpec, evaluate_left_side, get_evaluation_columns
from formulant.symbolic.regression.searched import refit_parametrization
from formulant.symbolic.result import FitResult, FrontEntry
from formulant.symbolic.search import fit_constants
from formulant.symbolic.task import SearchTask
from formulant.tables import Table
from formulant.tables.splits import Split
from formulant.validation.cross_validation import Fold, cross_validate

_MIN_ROWS = 5
# From here on, a fifth of the rows gives a stable score.
_MAX_ROWS = 999
_FOLD_COUNT = 10

_Outputs = dict[str, Floats]


@dataclass(frozen=True)
class _Front:
    task: SearchTask
    table: Table
    """The fitted rows, which the splits index."""
    spec: ModelSpec
    entries: Sequence[FrontEntry]


def make_constant_folds(task: SearchTask) -> list[Split]:
    """Split the fitted rows into folds. Return none for many rows, a test or `by`."""
    rows = task.holdout.fitted
    if len(task.holdout.test) or task.dataset.by or not _MIN_ROWS <= len(rows) <= _MAX_ROWS:
        return []
    splitter = task.dataset.splitter.take(rows)
    if splitter.groups is None and splitter.times is not None:
        # Training only on earlier rows would score extrapolation from a tenth of the table.
        ranks = np.searchsorted(np.sort(splitter.times), splitter.times)
        blocks = ranks * _FOLD_COUNT // len(rows)
        splitter = replace(splitter, groups=blocks, group_name="period")
    if splitter.cluster_ids.max() == 0:
        return []
    splits = splitter.make_folds(_FOLD_COUNT, task.dataset.config.seed)
    return splits if all(len(split.training) for split in splits) else []


def add_cross_validated_scores(
    result: FitResult, task: SearchTask, splits: Sequence[Split]
) -> FitResult:
    """Give each entry the `validation` score of its pooled out-of-fold predictions."""
    if not splits:
        return result
    front = _Front(task, task.select_fitted_rows(), result.spec, result.entries)
    with TaskPool(front) as pool:
        folds = [result for _, result in cross_validate(pool, _fit_fold, splits, [None], seeds=0)]
    entries = []
    for entry, outputs in zip(result.entries, zip(*folds, strict=True), strict=True):
        scores = dict(entry.scores)
        if all(outputs):
            scores["validation"] = _score_entry(front, splits, entry, outputs)
        entries.append(structs.replace(entry, scores=scores))
    rows = structs.replace(result.rows, folds=len(splits), fold_split=splits[0].name)
    return structs.replace(result, entries=tuple(entries), rows=rows)


def refit_right_sides(task: SearchTask, entry: FrontEntry) -> tuple[Expression, ...]:
    """Fit the constants of `entry` on the rows of `task`."""
    if entry.shrinkage:
        return refit_shrunk_formula(task.problems, entry.expressions, entry.shrinkage).right_sides
    if entry.parametrization and entry.name:
        return (refine_parameters(task.problems[0], entry.parametrization).bind_values(),)
    if entry.parametrization:  # its parameters may have bounds
        refitted = refit_parametrization(task.dataset, task.holdout.fitted, entry.parametrization)
        return (refitted.bind_values(),)
    right_sides = tuple(map(fit_constants, task.problems, entry.expressions, strict=True))
    if entry.is_calibrated:
        return (calibrate_constants(task.problems[0], right_sides[0]),)
    return right_sides


def _fit_fold(front: _Front, fold: Fold[None]) -> list[_Outputs]:
    """Return each entry's outputs on the held-out rows; none if its constants cannot be fitted."""
    is_training = np.zeros(len(front.task.dataset), dtype=bool)
    is_training[front.task.holdout.fitted[fold.split.training]] = True
    task = front.task.restrict(is_training)
    columns = get_evaluation_columns(front.table.take(fold.split.held_out))

    def predict_held_out(entry: FrontEntry) -> _Outputs:
        try:
            right_sides = refit_right_sides(task, entry)
        except InputError:
            return {}
        return build_formula_model(front.spec, right_sides).calculation().evaluate(columns)

    return list(map(predict_held_out, front.entries))


def _score_entry(
    front: _Front, splits: Sequence[Split], entry: FrontEntry, fold_outputs: Sequence[_Outputs]
) -> Score:
    model = build_formula_model(front.spec, entry.expressions)
    rows = np.concatenate([split.held_out for split in splits])
    outputs = {
        name: np.concatenate([part[name] for part in fold_outputs]) for name in fold_outputs[0]
    }
    score = model.score_outputs(front.table.take(rows), outputs)
    if score.measures.get("r2") is None or (rmse := score.measures["rmse"]) is None:
        return score
    # The out-of-sample R²: the baseline, like the constants, knows only the training rows.
    observed = evaluate_left_side(model.left, (), front.table)
    means = [np.full(len(s.held_out), np.nanmean(observed[s.training])) for s in splits]
    is_scored = np.isfinite(outputs["prediction"]) & np.isfinite(observed[rows])
    baseline = REGRESSION_MEASURES["rmse"](
        observed[rows][is_scored], np.concatenate(means)[is_scored]
    )
    r2 = 1 - (rmse / baseline) * (rmse / baseline) if baseline else None
    return structs.replace(score, measures=score.measures | {"r2": r2})
