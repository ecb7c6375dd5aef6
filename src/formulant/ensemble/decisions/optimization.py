"""Constrained optimization of a surrogate's inputs, and the trade-off curve of two objectives."""

import math
from typing import NamedTuple

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.ensemble.decisions.config import GoalConfig
from formulant.ensemble.decisions.domain import Domain
from formulant.ensemble.decisions.goal import Goal
from formulant.ensemble.decisions.optimization_result import Optimization, Solution
from formulant.ensemble.decisions.surrogate import Surrogate
from formulant.errors import InputError
from formulant.metrics import find_pareto_front
from formulant.models.text import format_cell
from formulant.tables.names import join_words

_SAMPLE_COUNT, _POPULATION_SIZE = 8192, 120
_MAX_GENERATIONS, _MAX_CURVE_GENERATIONS = 400, 80
_STEPS_PER_OBJECTIVE = 8  # of the trade-off curve
# The search extends this far beyond the unit cube and is clipped, so that it reaches the faces.
_OVERHANG = 0.1
_TIE_WEIGHT = 1e-7  # of the second objective and the margins, which decide between equal costs
_INFEASIBLE_SCORE = 2.0  # above the arctangent of any cost


class _Evaluation(NamedTuple):
    costs: Floats
    margins: Floats

    @property
    def is_feasible(self) -> Booleans:
        return np.asarray((self.margins > 0).all(axis=0) & np.isfinite(self.costs).all(axis=0))


def optimize_inputs(surrogate: Surrogate, config: GoalConfig) -> Optimization:
    """Raise `InputError` if no inputs meet the conditions."""
    optimizer = Optimizer(surrogate, config)
    goal = optimizer.goal
    sources = (surrogate.variables[name] for name in goal.names if name in surrogate.variables)
    surrogate.require_intervals(output for output, quantity in sources if quantity != "prediction")
    point = optimizer.find_optimum()
    if not optimizer.is_feasible(point):
        raise InputError(_describe_infeasibility(goal, optimizer.build_solution(point)))
    points = [point] if len(goal.objectives) == 1 else optimizer.trace_front(point)
    solutions = tuple(map(optimizer.build_solution, points))
    return Optimization(solutions, goal, optimizer.domain, optimizer.fixed_names, surrogate)


class Optimizer:
    """Differential evolution, started from the best points of a random sample.

    If `is_conservative`, a condition on a prediction must hold throughout its interval.
    """

    def __init__(
        self, surrogate: Surrogate, config: GoalConfig, *, is_conservative: bool = False
    ) -> None:
        self._surrogate, self._is_conservative = surrogate, is_conservative
        self.goal = surrogate.parse_goal(config)
        domain = Domain.from_options(surrogate, config.fix, config.limit)
        self.fixed_names = tuple(domain.constant)
        used_names = surrogate.list_used_inputs(self.goal.names)
        self.domain = domain.restrict(used_names, surrogate.defaults)
        shape = _SAMPLE_COUNT, max(len(self.domain.free), 1)
        self._points = np.random.default_rng(0).uniform(-_OVERHANG, 1 + _OVERHANG, shape)
        self._sampled = self._evaluate_points(self._points)
        self._cost_centres = _compute_medians(self._sampled.costs)
        self._cost_scales, self._margin_scales = map(_compute_scales, self._sampled)

    def find_optimum(self, index: int = 0, max_other_cost: float = math.inf) -> Floats:
        """Minimize the objective at `index`. If no point is feasible, return the nearest."""
        from scipy.optimize import differential_evolution  # `load` must not pay for it

        def compute_scores(points: Floats) -> Floats:
            return self._score_points(self._evaluate_points(points.T), index, max_other_cost)

        ranks = self._score_points(self._sampled, index, max_other_cost).argsort()
        result = differential_evolution(
            compute_scores,
            [(-_OVERHANG, 1 + _OVERHANG)] * self._points.shape[1],
            init=self._points[ranks[:_POPULATION_SIZE]],
            maxiter=_MAX_GENERATIONS if max_other_cost == math.inf else _MAX_CURVE_GENERATIONS,
            recombination=0.9,
            tol=0,
            atol=1e-4 * _TIE_WEIGHT,
            polish=False,
            vectorized=True,
            updating="deferred",
            rng=0,
        )
        return np.asarray(result.x)

    def trace_front(self, first_optimum: Floats) -> list[Floats]:
        """Minimize each objective under evenly spaced limits on the other (ε-constraints)."""
        points = [first_optimum, self.find_optimum(1)]
        extremes = self._evaluate_points(np.array(points)).costs
        for index in (0, 1) if np.ptp(extremes, axis=1).all() else ():
            start, stop = extremes[1 - index].tolist()
            limits = np.linspace(start, stop, _STEPS_PER_OBJECTIVE + 2)[1:-1]
            points += [self.find_optimum(index, limit) for limit in limits]
        evaluation = self._evaluate_points(np.array(points))
        front = find_pareto_front(
            np.flatnonzero(evaluation.is_feasible),
            size=lambda i: evaluation.costs[0, i],
            error=lambda i: evaluation.costs[1, i],
        )
        return [points[i] for i in front]

    def is_feasible(self, point: Floats) -> bool:
        return bool(self._evaluate_points(point[None]).is_feasible[0])

    def build_solution(self, point: Floats) -> Solution:
        columns = self.domain.decode(point[None].clip(0, 1))
        inputs = {name: columns[name].item() for name in self._surrogate.defaults}
        costs = self._evaluate_points(point[None]).costs[:, 0].tolist()
        objectives = {
            objective.text: objective.sign * cost
            for objective, cost in zip(self.goal.objectives, costs, strict=True)
        }
        return Solution(inputs, objectives, *self._surrogate.predict_point(inputs))

    def _evaluate_points(self, points: Floats) -> _Evaluation:
        inputs = self.domain.decode(points.clip(0, 1))
        variables = self._surrogate.evaluate_variables(inputs, self.goal.names)
        costs, margins = self.goal.evaluate(inputs | variables)
        if self._is_conservative:
            margins = self._surrogate.compute_worst_margins(self.goal, inputs)
        return _Evaluation(costs, margins)

    @np.errstate(all="ignore")
    def _score_points(self, evaluation: _Evaluation, index: int, max_other_cost: float) -> Floats:
        """Rank feasible points by their cost, ahead of the others by their violation."""
        costs = np.arctan((evaluation.costs - self._cost_centres) / self._cost_scales)
        margins = evaluation.margins / self._margin_scales
        slack = np.arctan(margins.min(axis=0, initial=np.inf))
        is_feasible = evaluation.is_feasible
        violation = np.maximum(-margins, 0).sum(axis=0)
        if len(costs) == 1:
            scores = costs[0] - _TIE_WEIGHT * slack
        else:
            scores = costs[index] + _TIE_WEIGHT * (costs[1 - index] - 1e-3 * slack)
            excess = (evaluation.costs[1 - index] - max_other_cost) / self._cost_scales[1 - index]
            is_feasible, violation = is_feasible & (excess <= 0), violation + excess.clip(0)
        penalties = np.nan_to_num(np.arctan(violation), nan=math.pi)
        return np.where(is_feasible, scores, _INFEASIBLE_SCORE + penalties)


def _compute_medians(rows: Floats) -> Floats:
    """Return a column with the median of each row's finite values."""
    return np.ma.median(np.ma.masked_invalid(rows), axis=1).filled(0)[:, None]


def _compute_scales(rows: Floats) -> Floats:
    """Return a column with the mean absolute deviation of each row, or 1 where that is 0."""
    deviations = np.ma.masked_invalid(np.abs(rows - _compute_medians(rows)))
    scales = deviations.mean(axis=1).filled(0)[:, None]
    return np.where(scales > 0, scales, 1)


def _describe_infeasibility(goal: Goal, nearest: Solution) -> str:
    if not goal.conditions:
        return f"{join_words(list(nearest.objectives))} has no finite value within the limits."
    conditions = join_words([repr(condition.text) for condition in goal.conditions])
    inputs = ", ".join(f"{name} {format_cell(value)}" for name, value in nearest.inputs.items())
    outputs = "; ".join(
        f"{name} {format_cell(item.prediction)} ({format_cell(item.lower)} to"
        f" {format_cell(item.upper)})"
        for name, item in nearest.outputs.items()
    )
    return (
        f"No inputs within their limits were found to meet {conditions}."
        f" The nearest are {inputs}, which give {outputs}."
    )
