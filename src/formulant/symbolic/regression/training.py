"""The fit of a curve, a relation whose only unknowns are parameters."""

import dataclasses
import math
from collections.abc import Mapping
from time import monotonic

import msgspec
import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.execution.budget import make_budget
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import (
    Expression,
    count_nodes,
)
from formulant.formula.parsing import parse_expression
from formulant.runs import RunContext, Training
from formulant.symbolic.config import FitConfig
from formulant.symbolic.cross_validation import add_cross_validated_scores, make_constant_folds
from formulant.symbolic.dataset import RelationDataset
from formulant.symbolic.holdout import split_test_rows
from formulant.symbolic.noise_summary import NoiseSummary
from formulant.symbolic.regression.entries import CurveTask, build_entry
from formulant.symbolic.regression.evaluation import evaluate_curve
from formulant.symbolic.regression.guesses import convert_guess, parse_guess
from formulant.symbolic.regression.losses import to_front_error
from formulant.symbolic.regression.missing_inputs import fill_inputs, select_fitted_rows
from formulant.symbolic.regression.optimizer import fit_curve
from formulant.symbolic.regression.problem import CurveProblem, CurveSolution
from formulant.symbolic.regression.records import Parametrization
from formulant.symbolic.result import Effort, FitResult, FrontEntry, ScoredRows, Status
from formulant.symbolic.search import Problem
from formulant.symbolic.search.criterion import suggest_noise_model
from formulant.symbolic.task import SearchTask
from formulant.symbolic.units import describe_units
from formulant.tables import Table

_MIN_ROWS_PER_PARAMETER = 4  # with fewer, the residuals say little about the noise
_EXACT_ERROR = 1e-10  # relative to the RMS of the target
_ROUNDING_ERROR = 1e-14  # likewise
_MIN_CROSS_VALIDATED_ROWS = 20


class CurveTraining(Training[FitResult]):
    """Fits all rows that are not held out for a test. Resuming tries further starts."""

    # With fewer groups inference is cheap, and `fit` can warn of what it finds.
    _min_deferred_group_count: float = 100

    def __init__(
        self,
        dataset: RelationDataset,
        held: Mapping[str, float] | None = None,
        original_relation: str | None = None,
    ) -> None:
        assert dataset.template is not None
        assert isinstance(dataset.config, FitConfig)
        self.source, self.config = dataset.source, dataset.config
        holdout = split_test_rows(dataset, dataset.config.test or 0)
        template = fill_inputs(dataset, dataset.template, holdout.fitted)
        relation = original_relation or dataset.config.relation
        self._holdout = select_fitted_rows(dataset, holdout, template, relation)
        self._task = CurveTask(dataset, self._holdout.fitted, template, dataset.config.shared, held)
        self.defers_assessment = False
        """If True, a result has no scores or bands until it is given to `assess`."""
        self._fitted_table = dataset.table.take(self._holdout.fitted)
        self._guesses = [parse_guess(text, dataset) for text in dataset.config.guesses]
        self._earlier: FitResult | None = None
        self._result: FitResult | None = None
        self._pending: CurveSolution | None = None  # if its inference is deferred

    def run(self, context: RunContext) -> FitResult:
        task, start_time = self._task, monotonic()
        earlier_effort = self._earlier.effort if self._earlier else Effort()
        solution = self._find_solution(task.config.seed + earlier_effort.work)
        effort = Effort(
            earlier_effort.seconds + monotonic() - start_time,
            earlier_effort.work + solution.start_count,
        )
        if self.defers_assessment and len(solution.values) >= self._min_deferred_group_count:
            self._pending = solution
        result = replace(self._build_result(solution), effort=effort)
        self._result = result if self.defers_assessment else self.assess(result)
        if solution.is_interrupted:
            raise KeyboardInterrupt
        return self._result

    def get_partial_result(self) -> FitResult | None:
        return self._result

    def get_search_state(self) -> list[Effort]:
        """The stored result has all that `restore` needs. An empty state could not be resumed."""
        return [self._result.effort] if self._result else []

    def restore(self, search_state: msgspec.Raw, result: FitResult) -> None:
        self._earlier = result

    def infer_parameters(self, result: FitResult) -> FitResult:
        """Add the standard errors and the confidence intervals, if they were deferred."""
        if (solution := self._pending) is None:
            return result
        parametrization = self._task.build_parametrization(solution)[0]
        entry = replace(result.entry, parametrization=parametrization)
        notes = (*result.notes, *parametrization.warnings, *self._suggest_noise_model(solution))
        self._pending = None
        return replace(result, entries=(entry,), notes=tuple(dict.fromkeys(notes)))

    def assess(self, result: FitResult) -> FitResult:
        result = self.infer_parameters(result)
        entry, tables = result.entry, dict[ScoredRows, Table](fitted=self._fitted_table)
        parametrization = entry.parametrization
        assert parametrization is not None
        if not entry.right_sides:  # deferred, since it prints the values of every group
            printed = build_entry(self._task, parametrization, has_bands=False)
            entry = replace(printed, training_error=entry.training_error)
        if len(self._holdout.test):
            tables["test"] = self._task.dataset.table.take(self._holdout.test)
        scores = {rows: result.model.score_prepared(table) for rows, table in tables.items()}
        uncertainty = self._task.estimate_uncertainty(parametrization)
        result = replace(result, entries=(replace(entry, scores=scores, uncertainty=uncertainty),))
        if result.status == "refitted" or len(self._task.rows) < _MIN_CROSS_VALIDATED_ROWS:
            return result
        problem = Problem({}, self._task.problem.target)
        task = SearchTask(self._task.dataset, self._holdout, (problem,))
        return add_cross_validated_scores(result, task, make_constant_folds(task))

    def _find_solution(self, seed: int) -> CurveSolution:
        task, problem = self._task, self._task.problem
        guesses = [convert_guess(problem, self._fitted_table, guess) for guess in self._guesses]
        earlier_values = self._get_earlier_values()
        if earlier_values is not None:
            medians = np.median(earlier_values, axis=0).tolist()
            guesses.append(dict(zip(problem.names, medians, strict=True)))
        problem = dataclasses.replace(problem, guesses=tuple(filter(None, guesses)))
        solution = fit_curve(problem, make_budget(task.config.time, task.config.work), seed)
        if earlier_values is not None and task.dataset.by and solution.shrinkage is None:
            earlier = task.refine_solution(earlier_values)
            # In a tie, as where a group has too few rows, stay near the earlier values.
            margin = _EXACT_ERROR**2 * np.square(problem.target).sum()
            if problem.loss != "robust" and earlier.loss <= solution.loss + margin:
                solution = dataclasses.replace(
                    solution,
                    values=earlier.values,
                    population=earlier.population,
                    loss=earlier.loss,
                )
        if not math.isfinite(solution.loss):
            raise InputError(
                "The relation is undefined on some rows for all parameter values that were tried."
                " Give starting values in `parameters`."
            )
        return _remove_rounding_errors(problem, solution)

    def _get_earlier_values(self) -> Floats | None:
        """Return the values of the earlier result, with the axes (group, parameter)."""
        if self._earlier is None:
            return None
        entry, task = self._earlier.entry, self._task
        values: Mapping[str, Expression]
        if entry.parametrization:
            values = entry.parametrization.get_values()
        else:  # run format 1
            values = {name: parse_expression(text) for name, text in entry.functions.items()}
        labels = np.array(task.groups[0] or [""], object)
        columns = {task.dataset.by or "": labels}
        return np.column_stack([evaluate(values[name], columns) for name in task.problem.names])

    def _build_parametrization(self, solution: CurveSolution) -> Parametrization:
        return self._task.build_parametrization(solution)[0]

    def _build_result(self, solution: CurveSolution) -> FitResult:
        dataset, holdout = self._task.dataset, self._holdout
        if self._pending:
            parametrization = self._task.list_values(solution)
            size = count_nodes(parametrization.expression)
            entry = FrontEntry(size, right_sides=(), parametrization=parametrization)
        else:
            parametrization = self._build_parametrization(solution)
            entry = build_entry(self._task, parametrization, has_bands=False)
        spec = dataset.build_spec(self._fitted_table).restrict_labels(entry.expressions)
        if self._earlier:  # it has any threshold that was chosen since
            spec = replace(
                spec, link=self._earlier.spec.link, threshold=self._earlier.spec.threshold
            )
        entry = replace(entry, training_error=self._compute_error(solution))
        return FitResult(
            spec=spec,
            entries=(entry,),
            recommended=entry.size,
            chosen=entry.size,
            status=self._get_status(solution),
            loss=dataset.loss,
            rows=holdout.count_rows(len(dataset)),
            notes=(
                *dataset.notes,
                *describe_units(dataset.config.units),
                *holdout.notes,
                *parametrization.warnings,
                *(() if self._pending else self._suggest_noise_model(solution)),
            ),
        )

    def _suggest_noise_model(self, solution: CurveSolution) -> list[str]:
        dataset, problem = self._task.dataset, self._task.problem
        is_default = not (dataset.config.loss or dataset.labels) and problem.weights is None
        has_residuals = len(problem.target) >= _MIN_ROWS_PER_PARAMETER * solution.values.size
        if not (is_default and has_residuals) or self._get_status(solution) != "finished":
            return []
        means = evaluate_curve(problem, solution.values)[0]
        model, outliers = suggest_noise_model(problem.target, means)
        row_numbers = dataset.table.row_numbers[self._holdout.fitted[outliers]]
        return list(NoiseSummary(model, tuple(row_numbers.tolist())).list_suggestions())

    def _compute_error(self, solution: CurveSolution) -> float:
        """Return the error that a front shows for the loss."""
        problem = self._task.problem
        if problem.loss == "robust":
            errors = np.abs(problem.target - evaluate_curve(problem, solution.values)[0])
            return float(np.average(errors, weights=problem.weights))
        total = len(problem.target) if problem.weights is None else problem.weights.sum()
        return to_front_error(problem.loss, float(solution.loss / total))

    def _get_status(self, solution: CurveSolution) -> Status:
        if solution.is_interrupted:
            return "interrupted"
        problem = self._task.problem
        weights = 1.0 if problem.weights is None else problem.weights
        total = np.sum(weights * np.square(problem.target))
        is_exact = problem.loss == "squared" and solution.loss <= _EXACT_ERROR**2 * total
        return "exact" if is_exact else "finished"


def _remove_rounding_errors(problem: CurveProblem, solution: CurveSolution) -> CurveSolution:
    """In an exact fit, prefer 3 to 2.9999999999999996 if it fits as exactly."""
    tolerance = _ROUNDING_ERROR * np.abs(problem.target).max()

    def is_exact(values: Floats) -> bool:
        errors = np.abs(evaluate_curve(problem, values)[0] - problem.target)
        return bool(errors.max() <= tolerance)

    if problem.groups is not None or not is_exact(solution.values):
        return solution
    values = np.clip([float(f"{value:.12g}") for value in solution.values[0]], *problem.bounds)
    if not is_exact(values):
        return solution
    return dataclasses.replace(solution, values=values[None], population=values)
