"""Search for the sum inside the outer function of a remainder, by inverting that function.

Which terms to subtract, and which function is left, are both unknown. A wrong pair gains nothing,
while the right one often leaves a plain sum. So sparse regression probes many pairs, at a small
fraction of the cost of evolving each, and only the best are evolved.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from formulant.symbolic.search.feature_matrix import FeatureMatrix
from formulant.symbolic.search.kernels.layout import Trees
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.rescoring import EXACT_LOSS
from formulant.symbolic.search.stages import StageRunner
from formulant.symbolic.search.strategies.remainder import Remainder
from formulant.symbolic.search.strategies.target_transforms import TargetTransform, draw_transform
from formulant.symbolic.search.strategy import EpisodePlan
from formulant.symbolic.search.tree import to_trees


@dataclass(frozen=True)
class _Probe:
    remainder: Remainder
    transform: TargetTransform | None
    objective: Objective  # the transformed remainder
    trees: Trees  # for that objective

    def complete_trees(self, trees: Trees) -> Trees:
        """Return formulas for the original target."""
        inverted = self.transform.invert_trees(trees) if self.transform else trees
        return self.remainder.insert_subtrees(inverted)


class InversionSearch:
    """`matrix` belongs to a context without a template."""

    def __init__(
        self,
        stages: StageRunner,
        plan: EpisodePlan,
        matrix: FeatureMatrix,
        rng: np.random.Generator,
    ) -> None:
        self._stages, self._plan, self._matrix, self._rng = stages, plan, matrix, rng
        self._context, self._options = matrix.context, matrix.context.options.inversion
        self._evaluator = matrix.context.create_evaluator(matrix.columns, plan.objective)

    def search_remainders(self, remainders: Iterable[Remainder]) -> Trees:
        """Probe each of `remainders` under a random transform. Return formulas for the target."""
        options, stages, scored = self._options, self._stages, []
        probed: set[tuple[Remainder, TargetTransform | None]] = set()
        for remainder in remainders:
            if probe := self._run_probe(remainder, probed):
                scored.append((self._score_probe(probe), probe))
                if probe.trees["loss"].min() < EXACT_LOSS:
                    return self._matrix.expand_subexpressions(probe.complete_trees(probe.trees))
            if stages.get_spent_fraction() > options.probe_fraction:
                break
        found, fraction = [to_trees([])], self._context.options.episode.subproblem_fraction
        for _, probe in sorted(scored, key=lambda pair: pair[0])[: options.evolved_count]:
            trees = stages.evolve_with_power_laws(
                self._matrix, probe.objective, [probe.trees], fraction
            )
            found.append(probe.complete_trees(trees))
            if (trees["loss"] < EXACT_LOSS).any() or stages.get_spent_fraction() > fraction:
                break
        return self._matrix.expand_subexpressions(np.concatenate(found))

    def _run_probe(
        self, remainder: Remainder, probed: set[tuple[Remainder, TargetTransform | None]]
    ) -> _Probe | None:
        """Return None if the pair is undefined on too many rows, or is in `probed`."""
        options, rng, transform = self._context.options, self._rng, None
        if not (objective := remainder.derive_objective(self._context, self._plan.rows, rng)):
            return None
        if (
            options.strategies.target_transform
            and rng.random() < self._options.transform_probability
        ):
            transform = draw_transform(objective, options, rng)
        if (remainder, transform) in probed:
            return None
        probed.add((remainder, transform))
        if transform:
            if not (objective := transform.transform_objective(objective, options.episode)):
                return None
            if (
                options.strategies.relative_error
                and rng.random() < self._options.relative_probability
            ):
                objective = objective.to_relative(options.plan.high_floor)
        trees = self._stages.run_sparse_regression(
            self._matrix, objective, self._options.regression_count
        )
        return _Probe(remainder, transform, objective, trees) if len(trees) else None

    def _score_probe(self, probe: _Probe) -> float:
        """Score by a quantile of the errors, since an inverse may be undefined on a few rows."""
        objective, parsimony = self._plan.objective, self._plan.parsimony
        best = np.argmin(probe.trees["deviance"] + parsimony * probe.trees["complexity"])
        if not len(trees := probe.complete_trees(probe.trees[[best]])):
            return np.inf
        self._evaluator.optimize_constants(trees, 1)
        outputs = self._evaluator.predict(trees)[0, : len(objective.target)]
        errors = np.sort(np.abs(objective.compute_residuals(outputs) * objective.sqrt_weights))
        error = np.nan_to_num(errors[int(self._options.quantile * len(errors))], nan=np.inf)
        self._evaluator.score_trees(self._matrix.domain, trees)
        return float(2 * np.log(error) + parsimony * trees["complexity"][0])
