"""Training an ensemble for a relation on a table."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats
from formulant.config.bounds import Bounds, normalize_bounds
from formulant.ensemble.calibration import ErrorScale, calibrate_intervals, estimate_r2_interval
from formulant.ensemble.config import EnsembleConfig
from formulant.ensemble.correction import Correction
from formulant.ensemble.designs import MAX_DESIGN_COUNT, Designs, Sample
from formulant.ensemble.learner import EnsembleLearner
from formulant.ensemble.model import NO_REPLICATES_MESSAGE, OTHER_LABEL, Ensemble
from formulant.ensemble.result import R2_LEVEL, EnsembleResult, FrontEntry
from formulant.ensemble.sensitivity import compute_sensitivity
from formulant.ensemble.serial_numbers import find_serial_numbers
from formulant.ensemble.support import find_input_support, find_target_support
from formulant.errors import InputError
from formulant.execution.budget import make_budget
from formulant.execution.pool import get_journal
from formulant.formula import Formula
from formulant.formula.expression import (
    Column,
    Expression,
    depends_on_other_rows,
    find_tested_labels,
    make_call,
)
from formulant.formula.printing import to_text
from formulant.metrics import find_pareto_front, rmse
from formulant.models.scoring import score_regression
from formulant.runs import RunContext, Training
from formulant.symbolic.dataset import RelationDataset, prepare_relation_dataset
from formulant.symbolic.lags import reject_ambiguous_delays
from formulant.symbolic.model import get_evaluation_columns
from formulant.symbolic.result import Effort
from formulant.symbolic.search import prepare_kernels
from formulant.symbolic.task import build_search_task
from formulant.tables import ColumnSchema, Schema, Table, Values, factorize, is_missing
from formulant.tables.cleaning import format_row_numbers
from formulant.tables.inputs import format_unusable_inputs
from formulant.tables.names import format_count
from formulant.tables.rows import factorize_rows
from formulant.tables.splits import Split

logger = logging.getLogger(__name__)

_FOLD_COUNT = 5
_MIN_ROW_COUNT = 5
_FRONT_TOLERANCE = 0.01
_MIN_EXACT_R2 = 0.9999

CorrectionFitter = Callable[
    [Designs, Sequence[tuple[Split, Floats]], Floats, float | None],
    tuple[Correction, Floats] | None,
]


class EnsembleTraining(Training[EnsembleResult]):
    """`region` samples the inputs that the ensemble is meant for; by default, the designs do.

    A study also gives `fit_correction`.
    """

    def __init__(
        self,
        table: Table,
        config: EnsembleConfig,
        region: Table | None = None,
        log_level: int = logging.INFO,
        fit_correction: CorrectionFitter | None = None,
    ) -> None:
        self._bounds = normalize_bounds(config.bounds)
        dataset = _prepare_dataset(table, config, has_declared_inputs=region is not None)
        _validate_dataset(dataset, self._bounds)
        reject_ambiguous_delays(dataset)
        self.source, self.config = dataset.source, dataset.config
        self._task = task = build_search_task(dataset)
        self._inputs = [
            to_text(make_call("elapsed", Column(name)))
            if dataset.table.get_kind(name) == "date"
            else name
            for name in dataset.inputs
        ]
        self._fitted_table = dataset.table.take(task.holdout.fitted)
        designs = Designs.from_runs(Sample(self._fitted_table, task.problems[0]), config.seed)
        if config.interval == "mean" and not designs.has_replicates:
            raise InputError(NO_REPLICATES_MESSAGE)
        splitter = dataset.splitter.take(task.holdout.fitted[designs.first_rows])
        folds = splitter.make_folds(_FOLD_COUNT, config.seed)
        self._split_name = f"{len(folds)} folds, {splitter.name}"
        self._learner = EnsembleLearner(designs, folds, self._bounds, config.seed)
        self._designs, self._region = designs, region or designs.table
        self._level, self._interval = config.level, config.interval or designs.default_interval
        self._budget, self._seconds = make_budget(config.time, config.work), 0.0
        self._threshold, self._log_level = config.threshold, log_level
        self._fit_correction = fit_correction

    def run(self, context: RunContext) -> EnsembleResult:
        prepare_kernels()
        journal, logged_quarters = get_journal(context.jobs), {0}
        start = perf_counter() - (journal.get("seconds", float) or 0)

        def record_progress(fraction: float) -> None:
            journal.put("seconds", perf_counter() - start)
            if (quarter := int(4 * fraction)) not in logged_quarters:
                logged_quarters.add(quarter)
                logger.log(self._log_level, "%3.0f%% of the searches are done.", 100 * fraction)

        try:
            self._learner.run_searches(self._budget, context.jobs, record_progress)
        finally:
            self._seconds = perf_counter() - start
        return self._build_result(is_interrupted=False)

    def get_partial_result(self) -> EnsembleResult | None:
        return self._build_result(is_interrupted=True) if self._learner.has_all_folds else None

    def _build_result(self, *, is_interrupted: bool) -> EnsembleResult:
        dataset, designs, learner = self._task.dataset, self._designs, self._learner
        target, means, region = dataset.relation.target, designs.problem.target, self._region
        members = tuple(dict.fromkeys(str(Formula(member)) for member in learner.build_members()))
        front = self._build_front(Formula.parse(members[0]))
        expressions = [Formula.parse(text).expression for text in members]
        floor = self._bounds[0] if learner.link.kind == "identity" else learner.link.floor
        held_out, correction = learner.predict_held_out(learner.link), None
        if self._fit_correction and (
            corrected := self._fit_correction(
                designs, learner.predict_folds(), learner.predict_members(expressions), floor
            )
        ):
            correction, held_out[:, 0] = corrected[0], np.clip(corrected[1], *self._bounds)
            expressions.append(correction.build_process())
        schema = self._build_schema(
            [*expressions, *(Formula.parse(entry.formula).expression for entry in front)]
        )
        is_held_out = np.isfinite(held_out[:, 0])
        score = score_regression(means[is_held_out], held_out[is_held_out, 0])
        # A formula that is exact on held-out designs does not need others near a row.
        is_exact = (score.measures["r2"] or 0) > _MIN_EXACT_R2
        scale = ErrorScale(floor)
        if not is_exact:
            scale = replace(scale, support=find_target_support(scale.transform_values(means)))
        ensemble = Ensemble(
            target=target,
            columns=schema,
            formulas=members,
            calibrations=calibrate_intervals(designs, held_out[:, 0], held_out[:, 2:], scale),
            max_spread=max(float(np.nanmax(held_out[:, 1])), 1e-6 * float(np.ptp(means))),
            defaults={name: _find_default(region[name], schema[name]) for name in self._inputs},
            integer_inputs=tuple(name for name in self._inputs if _is_integer(region[name])),
            bounds=self._bounds,
            level=self._level,
            interval=self._interval,
            threshold=self._threshold,
            error_scale=scale,
            average=learner.link.average,
            correction=correction,
        )
        used_names = ensemble.schema.names
        if factorize_rows(designs.table, used_names).max() + 1 < len(designs):
            unused_names = tuple(name for name in dataset.inputs if name not in used_names)
            ensemble = replace(ensemble, design_inputs=unused_names)
        drivers, interactions = compute_sensitivity(ensemble, region)
        columns = get_evaluation_columns(designs.table)
        fitted = ensemble.compute_outputs(columns)["prediction"]
        if not is_exact:
            totals = {driver.name: driver.total for driver in drivers}
            numbers = {name: columns[name] for name in totals if schema[name].kind == "number"}
            ensemble = replace(ensemble, input_support=find_input_support(numbers, totals))
        test_rows, notes = self._task.holdout.test, self._task.notes
        if skipped_count := len(self._fitted_table) - len(designs.run_targets):
            skipped = format_count(skipped_count, "row")
            notes += (f"Not fitted: {skipped} outside a sample of {MAX_DESIGN_COUNT:,} designs.",)
        return EnsembleResult(
            ensemble=ensemble,
            front=front,
            drivers=tuple(drivers),
            interactions=tuple(interactions),
            row_count=len(dataset),
            fitted_row_count=len(designs.run_targets),
            test_row_count=len(test_rows),
            design_count=len(designs),
            held_out=score,
            r2_interval=estimate_r2_interval(means, held_out[:, 0], fitted, R2_LEVEL),
            split=self._split_name,
            search_count=learner.search_count,
            effort=Effort(self._seconds, learner.work),
            test=ensemble.score(dataset.table.take(test_rows)) if len(test_rows) else None,
            is_interrupted=is_interrupted,
            notes=notes,
        )

    def _build_schema(self, expressions: list[Expression]) -> Schema:
        """Keep only the labels that `expressions` test. The target's range is that of the means."""
        dataset, means = self._task.dataset, self._designs.problem.target
        names = [*dict.fromkeys([*dataset.inputs, *self._inputs]), dataset.relation.target]
        *inputs, target = self._fitted_table.build_schema(names).columns
        if self._region is not self._designs.table:
            inputs = [_widen_range(column, self._region[column.name]) for column in inputs]
        schema = Schema((*inputs, replace(target, low=float(means.min()), high=float(means.max()))))
        return schema.restrict_labels(find_tested_labels(expressions))

    def _build_front(self, best_member: Formula) -> tuple[FrontEntry, ...]:
        columns, means = get_evaluation_columns(self._designs.table), self._designs.problem.target
        entries = [
            FrontEntry(str(formula), formula.size, rmse(means, formula.predict(columns)))
            for formula in [best_member, *map(Formula, self._learner.build_front())]
        ]
        front = find_pareto_front(
            entries,
            size=lambda entry: entry.size,
            error=lambda entry: math.inf if entry.error is None else entry.error,
            relative_tolerance=_FRONT_TOLERANCE,
            keep=lambda entry: entry is entries[0],
        )
        return tuple(front)


def _prepare_dataset(
    table: Table, config: EnsembleConfig, *, has_declared_inputs: bool
) -> RelationDataset:
    """Set serial numbers aside, unless a relation or a study names the inputs."""
    config = dataclasses.replace(config, test=config.test or 0)
    dataset = prepare_relation_dataset(table, config)
    if has_declared_inputs or dataset.relation.right is not None:
        return dataset
    if not (names := find_serial_numbers(dataset.table, dataset.inputs)):
        return dataset
    notes = format_unusable_inputs(dict.fromkeys(names, "a serial number"))
    config = dataclasses.replace(config, ignore=(*config.ignore, *names))
    return prepare_relation_dataset(table.with_notes(*notes), config)


def _validate_dataset(dataset: RelationDataset, bounds: Bounds) -> None:
    relation = dataset.relation
    is_row_wise = not any(map(depends_on_other_rows, relation.sides))
    if dataset.labels or not isinstance(relation.left, Column) or not is_row_wise:
        raise InputError(
            "An ensemble predicts a column of numbers from other columns of the same row, "
            'as in "y" or "y = f(x, w)". It takes no classes, lags or derivatives.'
        )
    if dataset.is_given:
        raise InputError(f"An ensemble needs a relation with an unknown part, got {relation}.")
    if len(dataset) < _MIN_ROW_COUNT:
        # scikit-learn's checks look for the words "1 sample".
        raise InputError(f"An ensemble needs {_MIN_ROW_COUNT} rows, got {len(dataset)} sample(s).")
    dataset.require_inputs()
    if (is_outside := np.clip(dataset.target, *bounds) != dataset.target).any():
        rows = format_row_numbers(dataset.table.row_numbers[is_outside])
        raise InputError(f"Column {relation.target!r} is outside its bounds in {rows}.")


def _widen_range(column: ColumnSchema, values: Values) -> ColumnSchema:
    if column.low is None or column.high is None:
        return column
    low, high = min(column.low, float(values.min())), max(column.high, float(values.max()))
    return replace(column, low=low, high=high)


def _find_default(values: Values, column: ColumnSchema) -> float | str:
    """Find the median or the most frequent label, without revealing an unlisted label."""
    present = values[~is_missing(values)]
    if not len(present):
        return 0.0
    if values.dtype != object:
        return float(np.quantile(present, 0.5, method="lower"))
    labels, codes = factorize(present)
    label = str(labels[np.bincount(codes).argmax()])
    return label if label in column.labels else OTHER_LABEL


def _is_integer(values: Values) -> bool:
    return values.dtype != object and not np.any(values % 1 > 0)
