"""Fit the standard curves that the options allow, under the noise model of a search."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from formulant.arrays import Integers
from formulant.errors import InputError
from formulant.execution.budget import Budget
from formulant.formula.expression import (
    Column,
    Expression,
    bind_parameters,
    count_nodes,
    rename_parameters,
    substitute,
)
from formulant.formula.printing import to_text
from formulant.symbolic.catalog.curves import CATALOG, StandardCurve
from formulant.symbolic.losses import NoiseModel
from formulant.symbolic.regression.evaluation import evaluate_curve
from formulant.symbolic.regression.optimizer import draw_starts, fit_curve
from formulant.symbolic.regression.problem import CurveProblem
from formulant.symbolic.regression.records import Parametrization
from formulant.symbolic.search import (
    Candidate,
    ParetoFront,
    Problem,
    apply_noise_model,
    compute_description_length,
)
from formulant.symbolic.search.constants import ConstantFit
from formulant.symbolic.search.objective import compute_mean_error
from formulant.symbolic.search.template import evaluate_expression
from formulant.symbolic.task import SearchTask

_SAMPLE_SIZE = 300
# A curve that is this many nats behind on the sample cannot catch up on all rows.
_SCREENING_MARGIN = 8.0
_FIT_BUDGET = Budget(work=1)  # one round of starts
_SCREENING_LOSSES: dict[NoiseModel | None, str] = {
    "proportional": "log",
    "log-normal": "log",
    "counts": "poisson",
    "heavy-tailed": "robust",
}
_REWEIGHTING_ROUNDS = 3
_FIT_STEPS = 30
# Of the Jacobian with unit columns. Beyond it, the curve has degenerated into a simpler one.
_MAX_CONDITION_NUMBER = 1e7
_SPECIAL_CASE_TOLERANCE = 1e-5  # of the range of the formula
_MONOTONICITY_GRID_SIZE = 257


@dataclass(frozen=True)
class FittedCurve:
    name: str
    parametrization: Parametrization
    candidate: Candidate
    generalizes_recommended: bool
    """Whether some parameter values give the search's recommended formula."""


@dataclass(frozen=True)
class _ScreenedCurve:
    curve: StandardCurve
    problem: CurveProblem  # on the sample, with the local optimum as its guess
    length: float


def fit_standard_curves(task: SearchTask, front: ParetoFront) -> list[FittedCurve]:
    """Return the curves that come near the recommended formula of a problem with one input."""
    fitter, curves = _CurveFitter(task, front), []
    screened = list(filter(None, map(fitter.screen_curve, _list_allowed_curves(task.problems[0]))))
    best_length = min([fitter.recommended_sample_length, *(item.length for item in screened)])
    for item in screened:
        if item.length <= best_length + _SCREENING_MARGIN:
            with suppress(InputError):  # it is undefined on some row
                curves.append(fitter.fit_curve(item.curve, item.problem))
    return list(filter(None, curves))


def refine_parameters(
    problem: Problem, start: Parametrization, is_exact: bool = False
) -> Parametrization:
    """Fit and round the parameters, as the constants of any searched formula are."""
    values = _fit_values(problem, start.expression, start.names, start.population, is_exact)
    return structs.replace(start, population=tuple(values))


@np.errstate(all="ignore")
def _fit_values(
    problem: Problem,
    template: Expression,
    names: Sequence[str],
    starts: Sequence[float],
    is_exact: bool,
) -> list[float]:
    fit = ConstantFit(problem, _index_parameters(template, names), list(starts), is_exact)
    if fit.optimize_values(_FIT_STEPS) == math.inf:
        raise InputError(f"`{to_text(template)}` is undefined on some rows.")
    return list(fit.round_values())


def _list_allowed_curves(problem: Problem) -> Iterator[StandardCurve]:
    ((argument, values),), constraints = problem.inputs.items(), problem.constraints
    has_unit = any((constraints.units or {}).get(argument, ()))
    for curve in CATALOG:
        if (
            constraints.allows(substitute(curve.expression, {Column("x"): argument}))
            and curve.is_defined_on(values)
            and not (has_unit and curve.needs_pure_number)
        ):
            yield curve


class _CurveFitter:
    def __init__(self, task: SearchTask, front: ParetoFront) -> None:
        self._task, self._front, self._problem = task, front, task.problems[0]
        ((self._argument, self._values),) = self._problem.inputs.items()
        # Evenly spaced ranks of the input, so that the sample has its extremes.
        ranks = np.linspace(0, len(self._values) - 1, _SAMPLE_SIZE).astype(int)
        self._sample = self._problem.take(np.unique(np.argsort(self._values, kind="stable")[ranks]))
        self._distinct_count = len(np.unique(self._values))
        best = front.recommended
        self._max_size = best.size if front.is_exact else self._problem.constraints.max_size
        self.recommended_sample_length = compute_description_length(
            self._sample, best.expression, front.noise, best.structure_length
        )
        rows = self._sample
        if front.noise == "constant":  # without the outliers
            rows = apply_noise_model(rows, "constant", best.expression)
        self._screening = replace(rows, loss=_SCREENING_LOSSES.get(front.noise, rows.loss))

    def screen_curve(self, curve: StandardCurve) -> _ScreenedCurve | None:
        """Fit `curve` locally on the sample, in a fraction of the time of a global fit."""
        template, parameters = curve.build_template(self._argument, self._task.dataset.table.names)
        rows, count = self._screening, len(parameters)
        problem = CurveProblem(
            template, rows.inputs, rows.target, parameters, rows.weights, rows.loss
        )
        size = count_nodes(_bind_values(problem, [1.0] * count))
        # The curve must be able to miss, and leave a degree of freedom for the noise.
        max_count = min(self._distinct_count - 1, len(rows.target) - 2)
        if count > max_count or size > (self._max_size or math.inf):
            return None
        starts, fits = draw_starts(problem, max(count - 1, 1), self._task.dataset.config.seed), []
        for start in starts.tolist():
            with suppress(InputError):
                values = self._refine_values(rows, problem, start)
                if (values > problem.bounds[0]).all():
                    length = self._compute_length(self._sample, problem, values)
                    fits.append((length, values))
        if not fits:
            return None
        length, values = min(fits)
        # The search's formula may have bent toward an outlier, which only this curve reveals.
        rows = apply_noise_model(self._sample, self._front.noise, _bind_values(problem, values))
        if self._front.noise and rows.weights is not None:
            with suppress(InputError):
                values = self._refine_values(rows, problem, values)
                length = self._compute_length(self._sample, problem, values)
                problem = replace(problem, weights=rows.weights, loss=rows.loss)
        guess = dict(zip(problem.names, values, strict=True))
        return _ScreenedCurve(
            curve, replace(problem, guesses=(guess,)), length + curve.structure_length
        )

    def fit_curve(self, curve: StandardCurve, problem: CurveProblem) -> FittedCurve | None:
        solution = fit_curve(problem, _FIT_BUDGET, self._task.dataset.config.seed)
        if solution.is_interrupted:
            raise KeyboardInterrupt
        values = solution.population.tolist()
        for _ in range(_REWEIGHTING_ROUNDS if self._front.noise else 1):
            expression = _bind_values(problem, values)
            weighted = apply_noise_model(self._problem, self._front.noise, expression)
            values = self._refine_values(weighted, problem, values)
        if not self._is_admissible(problem, values):
            return None
        training_error, validation_error = self._compute_errors(weighted, problem, values)
        length = self._compute_length(self._problem, problem, values)
        candidate = replace(
            self._front.recommended,
            expression=_bind_values(problem, values),
            functions={},
            values=values,
            template=_index_parameters(problem.expression, problem.names),
            size=count_nodes(_bind_values(problem, values)),
            training_error=training_error,
            validation_error=validation_error,
            has_pole=False,
            description_length=length + curve.structure_length,
            structure_length=curve.structure_length,
        )
        is_general = self._generalizes_recommended(problem, values)
        parametrization = Parametrization(to_text(problem.expression), problem.names, tuple(values))
        return FittedCurve(curve.name, parametrization, candidate, is_general)

    def _generalizes_recommended(self, curve: CurveProblem, values: list[float]) -> bool:
        recommended, inputs = self._front.recommended, self._sample.inputs
        if len(values) <= len(recommended.values):
            return False
        target = evaluate_expression(recommended.expression, inputs, len(curve.target))
        if not np.ptp(target):
            return True
        values = self._refine_values(Problem(inputs, target), curve, values)
        outputs, _ = evaluate_curve(curve, np.array(values))
        return bool(np.abs(outputs - target).max() <= _SPECIAL_CASE_TOLERANCE * np.ptp(target))

    def _compute_length(self, rows: Problem, curve: CurveProblem, values: list[float]) -> float:
        expression = _bind_values(curve, values)
        return compute_description_length(
            rows, expression, self._front.noise, constant_count=len(values)
        )

    def _refine_values(
        self, rows: Problem, curve: CurveProblem, values: list[float]
    ) -> list[float]:
        return _fit_values(rows, curve.expression, curve.names, values, self._front.is_exact)

    def _is_admissible(self, curve: CurveProblem, values: list[float]) -> bool:
        """Whether the parameters are determined and within bounds, and `monotone` holds."""
        _, jacobian = evaluate_curve(curve, np.array(values))
        jacobian = jacobian / np.abs(jacobian).max(axis=0)
        if not np.isfinite(jacobian).all() or np.linalg.cond(jacobian) > _MAX_CONDITION_NUMBER:
            return False
        grid = np.linspace(self._values.min(), self._values.max(), _MONOTONICITY_GRID_SIZE)
        on_grid = replace(curve, inputs={self._argument: grid}, target=grid)
        steps = np.diff(evaluate_curve(on_grid, np.array(values))[0])
        direction = (self._problem.constraints.monotone or {}).get(self._argument, 0)
        return bool((values > curve.bounds[0]).all() and (direction * steps >= 0).all())

    def _compute_errors(
        self, weighted: Problem, curve: CurveProblem, values: list[float]
    ) -> tuple[float, float | None]:
        """Return the training and validation errors of parameters fitted on the training rows."""
        problem, holdout = self._problem, self._task.holdout
        training, validation = (
            np.searchsorted(holdout.fitted, rows) for rows in (holdout.training, holdout.validation)
        )
        values = self._refine_values(weighted.take(training), curve, values)
        on_all_rows = replace(curve, inputs=problem.inputs, target=problem.target)
        outputs, _ = evaluate_curve(on_all_rows, np.array(values))
        outputs = np.log(outputs) if problem.loss == "log" else outputs

        def compute_error(rows: Integers) -> float:
            return compute_mean_error(problem, outputs[rows], rows)

        return compute_error(training), compute_error(validation) if len(validation) else None


def _index_parameters(expression: Expression, names: Sequence[str]) -> Expression:
    """Name each parameter by its index, as the search does."""
    return rename_parameters(expression, {name: str(index) for index, name in enumerate(names)})


def _bind_values(curve: CurveProblem, values: Sequence[float]) -> Expression:
    return bind_parameters(curve.expression, dict(zip(curve.names, values, strict=True)))
