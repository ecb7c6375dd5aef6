"""From the candidates of a search to a result, with the scores and standard errors of each."""

import dataclasses
import math
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Booleans
from formulant.errors import InputError
from formulant.formula.expression import Expression, Number, get_parameter_names
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import to_text
from formulant.symbolic.additive.terms import build_template
from formulant.symbolic.alternatives import Alternative, find_disagreements, select_alternatives
from formulant.symbolic.calibration import calibrate_front, can_calibrate
from formulant.symbolic.catalog.fitting import FittedCurve
from formulant.symbolic.catalog.selection import (
    estimate_curve_parameters,
    is_catalog_applicable,
    merge_standard_curves,
)
from formulant.symbolic.classification_model import build_formula_model
from formulant.symbolic.cross_validation import (
    add_cross_validated_scores,
    make_constant_folds,
    refit_right_sides,
)
from formulant.symbolic.domain_check import recommend_defined_formula
from formulant.symbolic.inputs import find_direct_columns
from formulant.symbolic.logistic_baseline import add_logistic_baseline
from formulant.symbolic.losses import Loss, NoiseModel
from formulant.symbolic.model import ModelSpec
from formulant.symbolic.noise_summary import NoiseSummary
from formulant.symbolic.regression.searched import (
    estimate_parameters,
    parametrize_entry,
)
from formulant.symbolic.regression.uncertainty import estimate_uncertainty
from formulant.symbolic.result import (
    Constant,
    Effort,
    FitResult,
    FrontEntry,
    RowCounts,
    ScoredRows,
    Status,
)
from formulant.symbolic.search import (
    Candidate,
    SearchState,
    build_pareto_front,
    compute_standard_errors,
)
from formulant.symbolic.search.constants import ParameterExtractor
from formulant.symbolic.task import SearchTask
from formulant.tables import Table

# Enough for the two to four digits that are printed. The chosen formula gets all rows.
_MAX_SAMPLED_ROWS = 50_000
# For the validation score. More would cost a copy of the table, and change no digit.
_MAX_REFITTED_ROWS = 1_000_000
# Not a small number: simulated columns may come from that very stream, and would bias the sample.
_SAMPLE_SEED = 738_295_164
_EQUIVALENT_LOSSES: dict[NoiseModel | None, Loss] = {
    "proportional": "relative",
    "log-normal": "relative",
    "counts": "poisson",
}


def build_result(task: SearchTask, states: Sequence[SearchState], status: Status) -> FitResult:
    """Build the front so far. While still searching, constants come from the training rows."""
    fronts = [
        build_pareto_front(problem, state, quick=status == "searching")
        for problem, state in zip(task.problems, states, strict=True)
    ]
    is_compared = len(fronts) == 1 and status != "searching"
    if is_calibrated := is_compared and can_calibrate(task.problems[0]):
        fronts[0] = calibrate_front(task.problems[0], fronts[0])
    fronts = list(map(recommend_defined_formula, task.problems, fronts, strict=True))
    searched = fronts[0].candidates
    curves: list[FittedCurve] = []
    if is_compared and is_catalog_applicable(task):
        fronts[0], curves = merge_standard_curves(task, fronts[0])
    # With several classes, a model takes each class's largest formula within a common limit.
    size_limits = sorted({candidate.size for front in fronts for candidate in front.candidates})
    models = [[_find_largest(front.candidates, limit) for front in fronts] for limit in size_limits]
    models.append([front.recommended for front in fronts])
    entries = {
        entry.size: replace(entry, is_calibrated=is_calibrated)
        for entry in map(_build_entry, models)
    }
    if task.dataset.relation.parameters and is_compared:
        candidates = {candidate.size: candidate for (candidate,) in models}
        entries = {
            size: parametrize_entry(task, entry, candidates[size])
            for size, entry in entries.items()
        }
    for curve in curves:
        if any(curve.candidate is candidate for candidate in fronts[0].candidates):
            size, parametrization = curve.candidate.size, curve.parametrization
            entries[size] = replace(entries[size], name=curve.name, parametrization=parametrization)
    recommended_size = sum(candidate.size for candidate in models[-1])
    if status == "finished" and all(front.is_exact for front in fronts):
        status = "exact"
    expressions = (candidate.expression for model in models for candidate in model)
    first = fronts[0]
    noise = NoiseSummary(first.noise, task.get_row_numbers(first.outliers), first.autocorrelation)
    result = FitResult(
        spec=task.spec.restrict_labels(expressions),
        entries=tuple(entries[size] for size in sorted(entries)),
        recommended=recommended_size,
        chosen=recommended_size,
        status=status,
        loss=task.dataset.loss,
        rows=count_rows(task),
        effort=Effort(sum(state.seconds for state in states), sum(state.work for state in states)),
        notes=(*task.notes, *noise.list_notes()),
        noise=noise,
    )
    if not is_compared or fronts[0].is_exact:
        return result
    rivals = [(curve.candidate, curve.name) for curve in curves]
    return _add_alternatives(result, task, [*rivals, *((item, None) for item in searched)])


def _add_alternatives(
    result: FitResult, task: SearchTask, rivals: Sequence[tuple[Candidate, str | None]]
) -> FitResult:
    """`rivals` are the formulas that competed, each with its name in the catalog."""
    if (best_length := result.entry.description_length) is None:
        return result
    formulas = (
        Alternative(
            to_text(item.expression), item.size, item.description_length - best_length, name
        )
        for item, name in rivals
    )
    recommended, table = result.entry.right_sides[0], task.select_fitted_rows()
    alternatives = select_alternatives(formulas, recommended, table)
    right_sides = [recommended, *(item.formula for item in alternatives)]
    names = [name for text in right_sides for name in find_direct_columns(parse_expression(text))]
    disagreements = (
        find_disagreements(result.spec, right_sides, table, names) if alternatives else ()
    )
    return replace(result, alternatives=alternatives, disagreements=disagreements)


def count_rows(task: SearchTask) -> RowCounts:
    return task.holdout.count_rows(len(task.dataset))


def assess_result(result: FitResult, task: SearchTask) -> FitResult:
    """Add standard errors and scores to every entry, so that a later pick needs no search."""
    task = task.with_noise(result.noise)
    splits = make_constant_folds(task)
    full = sampled = _Assessor(task, is_cross_validated=bool(splits))
    if (fraction := _MAX_SAMPLED_ROWS / len(task.holdout.fitted)) < 1:
        sampled = _Assessor(task.restrict(_sample_rows(task, fraction)), fraction)
    entries = tuple(
        (full if entry.size == result.chosen else sampled).assess_entry(entry, result.spec)
        for entry in result.entries
    )
    result = add_cross_validated_scores(replace(result, entries=entries), task, splits)
    result = add_logistic_baseline(result, task, splits)
    weighted = _adapt_for_intervals(task, result.noise)
    unweighted = _adapt_for_intervals(task, replace(result.noise, model=None))
    entries = tuple(
        add_uncertainty(entry, unweighted if entry.additive else weighted)
        for entry in result.entries
    )
    return replace(result, entries=entries)


def _adapt_for_intervals(task: SearchTask, noise: NoiseSummary) -> SearchTask:
    """Intervals describe the rows other than outliers, under the loss with the same weights."""
    dataset = task.dataset
    if noise.outlier_rows:
        task = task.restrict(~np.isin(dataset.table.row_numbers, noise.outlier_rows))
    config = dataclasses.replace(
        dataset.config, loss=_EQUIVALENT_LOSSES.get(noise.model, dataset.config.loss)
    )
    return dataclasses.replace(task, dataset=dataclasses.replace(dataset, config=config))


def add_uncertainty(entry: FrontEntry, task: SearchTask) -> FrontEntry:
    """Add what the intervals of a regression formula need. Its constants are the parameters."""
    if task.dataset.labels or entry.uncertainty:
        return entry
    if entry.parametrization:
        template, values = entry.parametrization.expression, entry.parametrization.get_values()
    elif entry.additive:
        template, values = build_template(entry.expressions[0], entry.additive)
    else:
        extractor = ParameterExtractor(task.problems[0])
        template = extractor.extract_parameters(entry.expressions[0])
        numbers = map(Number, extractor.values)
        values = dict(zip(get_parameter_names(template), numbers, strict=True))
    uncertainty = estimate_uncertainty(task.dataset, task.holdout.fitted, template, values)
    return replace(entry, uncertainty=uncertainty)


def estimate_constants(
    task: SearchTask, right_sides: Sequence[Expression], row_fraction: float = 1.0
) -> tuple[Constant, ...]:
    """`task` has `row_fraction` of the rows that the constants were fitted on."""
    scale = math.sqrt(row_fraction)
    return tuple(
        Constant(float(estimate.value), estimate.standard_error and estimate.standard_error * scale)
        for problem, right in zip(task.problems, right_sides, strict=True)
        for estimate in compute_standard_errors(problem, right)
    )


class _Assessor:
    def __init__(
        self, task: SearchTask, row_fraction: float = 1.0, is_cross_validated: bool = False
    ) -> None:
        self._task, self._row_fraction = task, row_fraction
        table, holdout = task.dataset.table, task.holdout
        self._tables: dict[ScoredRows, Table] = {"fitted": task.select_fitted_rows()}
        if len(holdout.test):
            self._tables["test"] = table.take(holdout.test)
        elif len(holdout.validation) and not is_cross_validated:
            self._tables["validation"] = table.take(holdout.validation)
            is_training = np.zeros(len(table), bool)
            is_training[holdout.training] = True
            is_training &= _sample_rows(task, _MAX_REFITTED_ROWS / len(holdout.training))
            self._training_task = task.restrict(is_training)

    def assess_entry(self, entry: FrontEntry, spec: ModelSpec) -> FrontEntry:
        right_sides, scores = entry.expressions, {}
        for rows, table in self._tables.items():
            # A formula that cannot be refitted must not cost the user the rest of the front.
            with suppress(InputError):
                scored = right_sides
                if rows == "validation":  # with constants that these rows had no part in
                    scored = refit_right_sides(self._training_task, entry)
                scores[rows] = build_formula_model(spec, scored).score_prepared(table)
        if entry.additive:  # its terms have the standard errors
            return replace(entry, scores=scores)
        if entry.name:
            return replace(estimate_curve_parameters(self._task, entry), scores=scores)
        if entry.parametrization:
            if not entry.parametrization.estimates:
                entry = estimate_parameters(self._task.dataset, self._task.holdout.fitted, entry)
            return replace(entry, scores=scores)
        constants = estimate_constants(self._task, right_sides, self._row_fraction)
        return replace(entry, constants=constants, scores=scores)


def _sample_rows(task: SearchTask, fraction: float) -> Booleans:
    return np.random.default_rng(_SAMPLE_SEED).random(len(task.dataset)) < fraction


def _find_largest(candidates: Sequence[Candidate], max_size: int) -> Candidate:
    fitting = (candidate for candidate in reversed(candidates) if candidate.size <= max_size)
    return next(fitting, candidates[0])


def _build_entry(candidates: Sequence[Candidate]) -> FrontEntry:
    functions = candidates[0].functions if len(candidates) == 1 else {}
    return FrontEntry(
        size=sum(candidate.size for candidate in candidates),
        right_sides=tuple(to_text(candidate.expression) for candidate in candidates),
        training_error=_average_errors([candidate.training_error for candidate in candidates]),
        validation_error=_average_errors([candidate.validation_error for candidate in candidates]),
        functions={name: to_text(function) for name, function in sorted(functions.items())},
        has_pole=any(candidate.has_pole for candidate in candidates),
        description_length=_sum_lengths(candidates),
    )


def _sum_lengths(candidates: Sequence[Candidate]) -> float | None:
    length = sum(candidate.description_length for candidate in candidates)
    return length if math.isfinite(length) else None


def _average_errors(errors: Sequence[float | None]) -> float | None:
    finite = [error for error in errors if error is not None and math.isfinite(error)]
    return fmean(finite) if len(finite) == len(errors) else None
