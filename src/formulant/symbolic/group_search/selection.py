"""Fit a structure to all groups, and select the parameters that vary among them.

The criterion is the deviance of leave-one-out predictions, plus a penalty for the complexity of the
structure and one for each group's constant. Leaving a row out is approximated from its leverage,
which is exact for a linear model and costs no refit.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.errors import InputError
from formulant.execution.budget import Budget
from formulant.formula.definitions import get_operator
from formulant.formula.expression import (
    Apply,
    Expression,
    Unknown,
    count_nodes,
    get_parameter_names,
    walk,
)
from formulant.formula.operators import PERIODIC_OPERATORS
from formulant.formula.printing import to_text
from formulant.symbolic.group_search.probes import ProbedCurves
from formulant.symbolic.group_search.records import GroupModel, GroupSample
from formulant.symbolic.group_search.structures import Structure
from formulant.symbolic.regression.evaluation import Array
from formulant.symbolic.regression.losses import ROBUST_SCALE_FACTOR
from formulant.symbolic.regression.objective import Objective, WorkCounter
from formulant.symbolic.regression.optimizer import fit_curve
from formulant.symbolic.regression.problem import Parameter
from formulant.symbolic.regression.solver import minimize

_GROUP_CONSTANT_PENALTY = 0.5  # in units of deviance
_LOOKUP_COMPLEXITY = 2  # the nodes that a parameter gains by varying
_POLE_PENALTY_PER_ROW = 1.0
_MAX_LEVERAGE = 0.999  # above it, the other rows do not determine the group's constants
_EXACT_ERROR = 1e-11  # relative to the target; smaller errors are rounding
_QUANTILE_SMOOTHING = 0.3  # relative to the median absolute residual


@dataclass(frozen=True)
class _Assessment:
    deviance: float  # with the penalties for the parameters
    loss: float
    validation_loss: float


class StructureFitter:
    """Arrays of values have the axes (group, parameter)."""

    def __init__(self, sample: GroupSample, structure: Structure, work: WorkCounter) -> None:
        self._sample, self._template = sample, structure.template
        self.names = get_parameter_names(structure.template)
        declared = {parameter.name: parameter for parameter in sample.curve.parameters}
        parameters = tuple(declared.get(name, Parameter(name)) for name in self.names)
        self._curve = replace(sample.curve, expression=structure.template, parameters=parameters)
        objective = Objective.from_problem(self._curve)
        self._objective = replace(objective, group_sizes=sample.group_sizes, work=work)
        self._offsets = np.cumsum(sample.group_sizes) - sample.group_sizes
        self.starts = np.empty((len(sample.group_sizes), len(self.names)))
        for index, name in enumerate(self.names):
            self.starts[:, index] = structure.starts[name]
        self._can_vary = ~self._curve.is_shared & (len(self.starts) > 1)

    @np.errstate(all="ignore")
    def select_model(self, *, starts_with_all: bool = False) -> GroupModel | None:
        """Add, remove or swap varying parameters while that improves the criterion.

        Changes are ranked on the linearised structure, and only the best one is fitted.
        """
        is_varying = self._can_vary & (starts_with_all | (np.ptp(self.starts, axis=0) > 0))
        values = self._fit_values(self.starts, is_varying)
        if values is None:
            return None
        while True:
            linearization = self._linearize(values)
            current = self._assess(linearization, is_varying)
            trials = [
                (self._assess(linearization, neighbor).deviance, neighbor)
                for neighbor in self._list_neighbors(is_varying)
            ]
            deviance, neighbor = min(
                trials, key=lambda trial: trial[0], default=(math.inf, is_varying)
            )
            if not deviance < current.deviance:
                break
            refitted = self._fit_values(values, neighbor)
            if refitted is None or not (
                self._assess(self._linearize(refitted), neighbor).deviance < current.deviance
            ):
                break
            values, is_varying = refitted, neighbor
        return self._build_model(values, is_varying, current)

    def fit_groups_globally(self, budget: Budget, seed: int) -> Structure | None:
        """Return the structure with each group's global optimum, which a local fit may miss."""
        guess = dict(zip(self.names, self.starts[0].tolist(), strict=True))
        problem = replace(self._curve, groups=self._sample.groups, guesses=(guess,))
        try:
            solution = fit_curve(problem, budget, seed)
        except InputError:  # undefined for some group
            return None
        if solution.is_interrupted:
            raise KeyboardInterrupt
        return Structure(self._template, dict(zip(self.names, solution.values.T, strict=True)))

    @np.errstate(all="ignore")
    def compute_working_response(self) -> tuple[Floats, Floats]:
        """Return each row moved from its group's curve to the population's, and its weight."""
        objective = self._adapt_loss(self._objective, self.starts)
        fitted, population = objective.predict(np.stack([self.starts, _pool_values(self.starts)]))
        residual, weight = objective.loss.approximate(objective.target, fitted)
        return population + residual, objective.weights * weight

    @cached_property
    def _penalties(self) -> tuple[Floats, Floats]:
        """The deviance that each parameter costs if it varies, and if it is shared."""
        sizes = self._sample.group_sizes
        penalty = _GROUP_CONSTANT_PENALTY * (len(sizes) - 1)
        penalty += _LOOKUP_COMPLEXITY * self._sample.parsimony
        # A frequency is the best of about as many optima as rows, which leverages cannot show.
        periodic = [
            node for node in self._objective.program.nodes if node.operator in PERIODIC_OPERATORS
        ]
        is_periodic = np.array(
            [any(index in node.parameters for node in periodic) for index in range(len(self.names))]
        )
        return penalty + is_periodic * np.log(sizes).sum(), is_periodic * math.log(sizes.sum())

    def _list_neighbors(self, is_varying: Booleans) -> list[Booleans]:
        toggles = np.eye(len(is_varying), dtype=bool)[self._can_vary]
        is_on = is_varying[self._can_vary]
        swaps = [on | off for on in toggles[is_on] for off in toggles[~is_on]]
        return [is_varying ^ change for change in (*toggles, *swaps)]

    def _adapt_loss(self, objective: Objective, values: Floats) -> Objective:
        """Give a robust or quantile loss a scale in proportion to the residuals."""
        factors = {"robust": ROBUST_SCALE_FACTOR, "quantile": _QUANTILE_SMOOTHING}
        if objective.loss.kind not in factors:
            return objective
        residuals = objective.target - objective.predict(values[None])[0]
        scale = factors[objective.loss.kind] * self._estimate_scale(residuals)
        return replace(objective, loss=replace(objective.loss, scale=scale))

    def _estimate_scale(self, residuals: Floats) -> float:
        floor = _EXACT_ERROR * (np.abs(self._objective.target).mean() or 1.0)
        return float(max(np.median(np.abs(residuals)), floor))

    def _fit_values(self, starts: Floats, is_varying: Booleans) -> Floats | None:
        objective = replace(self._objective, is_shared=~is_varying)
        values = np.where(is_varying, starts, _pool_values(starts))
        if not np.isfinite(objective.predict(values[None])).all():
            return None
        for _ in range(2 if objective.loss.kind in ("robust", "quantile") else 1):
            optima, losses = minimize(
                self._adapt_loss(objective, values), values[None], tolerance=1e-4, max_iterations=25
            )
            values = optima[0]
        return values if np.isfinite(losses[0]) and np.isfinite(values).all() else None

    def _linearize(self, values: Floats) -> _Linearization:
        objective = self._adapt_loss(self._objective, values)
        program, results = objective.program, objective.evaluate(values[None])
        shape = (1, len(objective.target))
        prediction = np.broadcast_to(results[program.root], shape)[0]
        columns = program.differentiate(results, range(len(self.names)))
        jacobian = np.stack([np.broadcast_to(column, shape)[0] for column in columns])
        residual, weight = objective.loss.approximate(objective.target, prediction)
        population = _pool_values(values)
        return _Linearization(
            prediction,
            objective.predict(population[None])[0],
            residual,
            np.sqrt(objective.weights * weight),
            np.nan_to_num(jacobian, posinf=0, neginf=0),
            (values - population)[self._sample.groups].T,
        )

    def _assess(self, point: _Linearization, is_varying: Booleans) -> _Assessment:
        """Score the linearised structure with these varying parameters."""
        self._objective.work.add(8 * len(self.names), len(point.residual))
        # The variation of the parameters that become shared returns to the residual.
        variation = (point.jacobian * point.deviations)[~is_varying].sum(axis=0)
        leverage, residual = self._regress_residual(point, point.residual + variation, is_varying)
        working_target = point.prediction + point.residual
        left_out = np.where(
            leverage < _MAX_LEVERAGE, working_target - residual / (1 - leverage), point.population
        )
        validation_loss = self._compute_mean_loss(left_out, point.prediction)
        deviance = self._to_deviance(validation_loss, left_out)
        deviance += float(np.where(is_varying, *self._penalties).sum())
        loss = self._compute_mean_loss(point.prediction, point.prediction)
        return _Assessment(deviance if deviance < math.inf else math.inf, loss, validation_loss)

    def _regress_residual(
        self, point: _Linearization, residual: Floats, is_varying: Booleans
    ) -> tuple[Floats, Floats]:
        """Return the leverage of each row, and the part of `residual` that no parameter explains.

        `BlockStructure.factorize` gives both, but also inverts R, which slows selection by a third.
        """
        groups, remainder = self._sample.groups, residual * point.sqrt_weights
        leverage, basis = np.zeros(len(groups)), list[tuple[Floats, bool]]()

        def project(unit: Floats, column: Floats, is_local: bool) -> Array:
            products = unit * column
            return np.add.reduceat(products, self._offsets)[groups] if is_local else products.sum()

        # Gram-Schmidt: first within each group, and then over all rows for the shared parameters.
        for index in np.argsort(~is_varying, kind="stable"):
            is_local = bool(is_varying[index])
            column = point.jacobian[index] * point.sqrt_weights
            column /= np.abs(column).max() or 1.0
            original_norm = project(column, column, is_local)
            for unit, is_unit_local in basis:
                column -= unit * project(unit, column, is_unit_local)
            norm = project(column, column, is_local)
            column *= np.where(norm > 1e-18 * original_norm, norm**-0.5, 0.0)
            basis.append((column, is_local))
            remainder -= column * project(column, remainder, is_local)
            leverage += column * column
        return leverage, remainder / point.sqrt_weights

    def _compute_mean_loss(self, prediction: Floats, fitted: Floats) -> float:
        objective, loss = self._objective, self._objective.loss
        if loss.kind in ("log", "poisson"):  # a linear step may leave the domain of the loss
            prediction = np.where(
                prediction < fitted / 2, fitted**2 / (4 * (fitted - prediction)), prediction
            )
        losses = (
            np.abs(objective.target - prediction)
            if loss.kind == "robust"
            else loss.compute(objective.target, prediction)
        )
        weights = self._curve.weights
        return float(
            losses @ objective.weights / (len(losses) if weights is None else weights.sum())
        )

    @cached_property
    def _exact_loss(self) -> float:
        """The mean loss of errors that are only rounding, or 1e-14 for a loss that cancels."""
        target, loss = self._objective.target, self._objective.loss
        if loss.kind in ("poisson", "logistic"):
            return 1e-14 * float(target.mean() or 1.0)
        return self._compute_mean_loss(target * (1 + _EXACT_ERROR), target) or 1e-300

    def _to_deviance(self, mean_loss: float, prediction: Floats) -> float:
        target, kind = self._objective.target, self._objective.loss.kind
        if kind == "logistic":
            return len(target) * mean_loss
        if kind == "robust":  # Cauchy's likelihood
            residuals = target - prediction
            scale = self._estimate_scale(residuals)
            return float(2 * np.log(scale + residuals**2 / scale).sum())
        return len(target) * (1 + (kind == "quantile")) * math.log(max(mean_loss, self._exact_loss))

    def _build_model(
        self, values: Floats, is_varying: Booleans, assessment: _Assessment
    ) -> GroupModel | None:
        curves = ProbedCurves(
            self._sample, self._curve, np.vstack([values, _pool_values(values)[0]])
        )
        if not (assessment.deviance < math.inf and curves.is_monotone()):
            return None
        row_count, has_pole = len(self._sample.groups), curves.has_pole()
        overshoot = 1.0 if has_pole else curves.measure_overshoot()
        complexity = self._compute_complexity(self._template)
        score = assessment.deviance + self._sample.parsimony * complexity
        varying = [name for name, varies in zip(self.names, is_varying, strict=True) if varies]
        return GroupModel(
            template=to_text(self._template),
            values={
                name: tuple(values[: None if name in varying else 1, index].tolist())
                for index, name in enumerate(self.names)
            },
            size=_count_printed_nodes(self._template, varying),
            score=float(score + overshoot**2 * _POLE_PENALTY_PER_ROW * row_count),
            loss=assessment.loss,
            validation_loss=assessment.validation_loss,
            has_pole=has_pole,
            is_exact=assessment.validation_loss <= self._exact_loss,
        )

    def _compute_complexity(self, node: Expression) -> float:
        if not isinstance(node, Apply) or node in self._curve.inputs:
            return 1.0
        cost = self._sample.costs.get(node.operator, get_operator(node).cost)
        return cost + sum(map(self._compute_complexity, node.arguments))


@dataclass(frozen=True)
class _Linearization:
    """A structure's values on the rows, as a weighted linear least-squares problem."""

    prediction: Floats
    population: Floats  # the prediction for a new group
    residual: Floats
    sqrt_weights: Floats
    jacobian: Floats  # (parameter, row)
    deviations: Floats  # of each row's parameters from the population's


def _count_printed_nodes(template: Expression, varying_names: Collection[str]) -> int:
    """Return the size of the right side, in which a lookup has three nodes."""
    uses = (node for node in walk(template) if isinstance(node, Unknown))
    return count_nodes(template) + _LOOKUP_COMPLEXITY * sum(
        use.name in varying_names for use in uses
    )


def _pool_values(values: Floats) -> Floats:
    """Return the median over groups, for every group."""
    return np.broadcast_to(np.median(values, axis=0), values.shape)
