"""The greedy selection of a batch among weighted candidates, given the earlier runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from formulant.arrays import Floats
from formulant.emulation.correction import make_process_scale
from formulant.emulation.gaussian_process import Kernel, fit_kernel
from formulant.emulation.ledger import Run
from formulant.emulation.space import Design, Space

_NEIGHBOUR_COUNT = 3
# Variance reduction takes quadratic memory and cubic time. Beyond this limit, distances replace it.
_MAX_PROCESS_DESIGN_COUNT = 500
_DRAW_COUNT = 800


@dataclass(frozen=True)
class BatchSelector:
    space: Space
    runs: Sequence[Run]
    importance: Mapping[str, float] | None = None
    """Half of a squared distance is weighted by the inputs' importance, and half uniformly."""

    def select_informative(
        self,
        candidates: list[Design],
        weights: Floats,
        count: int,
        floors: Mapping[str, float | None],
        rng: np.random.Generator,
    ) -> list[Design]:
        """Minimize the posterior variance of Gaussian processes, integrated with `weights`.

        `floors` names the outputs to consider, each with its lower bound if it has one.
        """
        earlier = list({frozenset(run.inputs.items()): run.inputs for run in self.runs}.values())
        if not floors or len(earlier) + count > _MAX_PROCESS_DESIGN_COUNT:
            return self.select_distant(candidates, weights, count)
        # Sampling by the root of the weights leaves the other root to integrate with.
        roots = np.sqrt(weights)
        draw_counts = rng.multinomial(_DRAW_COUNT + 2 * count, roots / roots.sum())
        rows = np.flatnonzero(draw_counts)
        candidates = [candidates[row] for row in rows]
        weights = np.asarray(roots * draw_counts, float)[rows]
        points, earlier_points = self._to_points(candidates), self._to_points(earlier)
        covariance, noise = np.zeros((len(points), len(points))), 0.0
        for name, floor in floors.items():
            kernel = self._fit_kernel(name, floor)
            covariance += kernel.compute_posterior_covariance(earlier_points, points)
            noise += kernel.noise
        factors, selected = self._compute_success_factors(candidates), []
        for _ in range(count):
            variances = np.maximum(covariance.diagonal(), 0) + noise
            best = int(np.argmax(factors * (weights @ covariance**2) / variances))
            selected.append(candidates[best])
            covariance -= np.outer(covariance[best], covariance[best] / variances[best])
            factors[best] = 0
        return selected

    def select_distant(self, candidates: list[Design], weights: Floats, count: int) -> list[Design]:
        """Maximize the product of a candidate's weight and its distance from all other designs."""
        points = self.space.encode(candidates, self.importance)
        weights = weights * self._compute_success_factors(candidates)
        distances, selected = self._compute_distances(candidates).min(axis=1), []
        for _ in range(count):
            # Where every design has been tried, as among few choices, some are run again.
            best = int(np.argmax(weights * (distances + 1e-9)))
            selected.append(candidates[best])
            distances = np.minimum(distances, cdist(points, points[[best]])[:, 0])
            weights[best] = 0
        return selected

    def _compute_success_factors(self, candidates: list[Design]) -> Floats:
        """Penalize the candidates near failed runs, although their uncertainty is high."""
        has_failed = np.array([run.error is not None for run in self.runs])
        if not has_failed.any():
            return np.ones(len(candidates))
        neighbours = self._compute_distances(candidates).argsort(axis=1)[:, :_NEIGHBOUR_COUNT]
        return np.asarray((1 - has_failed[neighbours].mean(axis=1)) ** 3 + 1e-3)

    def _compute_distances(self, candidates: list[Design]) -> Floats:
        designs = candidates, [run.inputs for run in self.runs]
        return np.asarray(cdist(*(self.space.encode(item, self.importance) for item in designs)))

    def _fit_kernel(self, output_name: str, floor: float | None) -> Kernel:
        runs = [run for run in self.runs if output_name in (run.outputs or {})]
        values = np.array([(run.outputs or {})[output_name] for run in runs])
        points = self._to_points([run.inputs for run in runs])
        return fit_kernel(points, make_process_scale(floor).transform_values(values))

    def _to_points(self, designs: Sequence[Design]) -> Floats:
        return self.space.to_points(self.space.build_table(designs).columns)
