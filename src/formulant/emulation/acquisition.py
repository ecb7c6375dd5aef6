"""The choice of the next designs: where the surrogate is uncertain, or where a goal is decided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats
from formulant.emulation.ledger import Run
from formulant.emulation.selection import BatchSelector
from formulant.emulation.space import Design, Space
from formulant.ensemble.decisions.config import GoalConfig
from formulant.ensemble.decisions.domain import Domain
from formulant.ensemble.decisions.goal import Goal
from formulant.ensemble.decisions.optimization import Optimizer
from formulant.ensemble.decisions.surrogate import Surrogate
from formulant.ensemble.result import EnsembleResult
from formulant.tables import Values

CANDIDATE_COUNT = 4000
# Added to the members' spread, so that a design far from all runs is chosen even if they agree.
_MIN_UNCERTAINTY = 0.5
_MIN_GOAL_WEIGHT = 1e-3  # likewise, relative to the most promising candidate
_DRAW_COUNT = 64
_BOUNDARY_FRACTION = 0.01  # of the candidates: those that count as on a threshold


@dataclass(frozen=True)
class DesignSelector:
    space: Space
    runs: Sequence[Run]
    outputs: Mapping[str, EnsembleResult]
    surrogate: Surrogate
    """The ensembles of `outputs`, with all their labels."""
    rng: np.random.Generator

    def select_uncertain(self, count: int) -> list[Design]:
        """Select by the members' disagreement, for a surrogate that is accurate everywhere."""
        candidates = self.space.sample(CANDIDATE_COUNT + 2 * count, self.rng)
        table, weights = self.space.build_table(candidates), np.zeros(len(candidates))
        for output in self.outputs.values():
            spread = np.nan_to_num(output.ensemble.predict(table)["spread"])
            weights += spread / (spread.mean() or 1) / len(self.outputs)
        weights += _MIN_UNCERTAINTY
        return self._select_informative(candidates, weights, count, list(self.outputs))

    def select_decisive(self, config: GoalConfig, count: int) -> list[Design]:
        """Select by expected improvement or, without an objective, by uncertain feasibility."""
        goal = self.surrogate.parse_goal(config)
        columns = self._sample_columns(config, CANDIDATE_COUNT + 2 * count)
        if not goal.objectives:
            probabilities = (self._draw_goal_values(goal, columns)[1] > 0).all(axis=0).mean(axis=0)
            weights = _normalize_weights((probabilities * (1 - probabilities)) ** 2)
            candidates = self.space.to_designs(columns, self.rng)
            names = self.surrogate.list_outputs(goal.names)
            return self._select_informative(candidates, weights, count, names)
        optimizer = Optimizer(self.surrogate, config)
        point = optimizer.find_optimum()
        # Uniform candidates rarely come near an optimum, so as many are drawn around it.
        radii = 0.3 * 30 ** -self.rng.random((CANDIDATE_COUNT, 1))
        steps = radii * self.rng.standard_normal((CANDIDATE_COUNT, len(point)))
        nearby = optimizer.domain.decode((point.clip(0, 1) + steps).clip(0, 1))
        columns = {name: np.concatenate([nearby[name], columns[name]]) for name in columns}
        (costs,), margins = self._draw_goal_values(goal, columns)
        gains = (margins > 0).all(axis=0).astype(float)
        if optimizer.is_feasible(point):
            (objective,) = goal.objectives
            best_cost = objective.sign * optimizer.build_solution(point).objectives[objective.text]
            gains *= np.fmax(best_cost - costs, 0)
        return self._select_candidates(columns, gains.mean(axis=0), count)

    def select_answer(self, config: GoalConfig, max_count: int) -> list[Design]:
        """Select the optimum or, without an objective, designs spread along the threshold."""
        goal = self.surrogate.parse_goal(config)
        if goal.objectives:
            # An optimum on the predicted threshold would fail in half of the real runs.
            for is_conservative in (self.surrogate.has_intervals, False):
                optimizer = Optimizer(self.surrogate, config, is_conservative=is_conservative)
                if optimizer.is_feasible(point := optimizer.find_optimum()):
                    break
            columns = optimizer.domain.decode(point[None].clip(0, 1))
            return self.space.to_designs(columns, self.rng)
        columns = self._sample_columns(config, CANDIDATE_COUNT)
        margins = goal.evaluate(columns | self.surrogate.evaluate_variables(columns, goal.names))[1]
        scales = np.nanstd(margins, axis=1, keepdims=True)
        distances = np.abs((margins / np.where(scales > 0, scales, 1)).min(axis=0))
        is_near = distances <= np.nanquantile(distances, _BOUNDARY_FRACTION)
        return self._select_candidates(columns, is_near.astype(float), max_count)

    def _sample_columns(self, config: GoalConfig, count: int) -> dict[str, Values]:
        domain = Domain.from_options(self.surrogate, config.fix, config.limit)
        return domain.decode(self.rng.random((count, len(domain.free))))

    def _draw_goal_values(self, goal: Goal, columns: Mapping[str, Values]) -> tuple[Floats, Floats]:
        """Return costs and margins by formula, draw and candidate, from plausible true outputs."""
        draws = {
            output: self.surrogate.ensembles[output].draw_outputs(columns, _DRAW_COUNT, self.rng)
            for output in self.surrogate.list_outputs(goal.names)
        }
        variables = self.surrogate.assign_variables(draws)
        shape = _DRAW_COUNT, len(next(iter(columns.values())))
        values = {**columns, **variables}
        return goal.evaluate({name: np.broadcast_to(values[name], shape) for name in goal.names})

    def _select_candidates(
        self, columns: Mapping[str, Values], weights: Floats, count: int
    ) -> list[Design]:
        candidates = self.space.to_designs(columns, self.rng)
        return self._make_batch_selector().select_distant(
            candidates, _normalize_weights(weights), count
        )

    def _select_informative(
        self, candidates: list[Design], weights: Floats, count: int, output_names: Sequence[str]
    ) -> list[Design]:
        floors = {name: self.outputs[name].ensemble.error_scale.floor for name in output_names}
        selector = self._make_batch_selector()
        return selector.select_informative(candidates, weights, count, floors, self.rng)

    def _make_batch_selector(self) -> BatchSelector:
        importance = dict.fromkeys(self.space.inputs, 0.0)
        for output in self.outputs.values():
            for name, fraction in output.importance.items():
                importance[name] += fraction / len(self.outputs)
        return BatchSelector(self.space, self.runs, importance)


def _normalize_weights(weights: Floats) -> Floats:
    weights = np.nan_to_num(weights)
    return np.asarray(_MIN_GOAL_WEIGHT + weights / (weights.max() or 1))
