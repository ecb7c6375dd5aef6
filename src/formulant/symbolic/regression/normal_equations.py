"""Batches of small least-squares systems, with bounds and a block-arrow structure.

LAPACK's overhead per matrix exceeds the arithmetic of so small a system, so the elimination is
vectorised across the batch instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.symbolic.regression.evaluation import Array

# A pivot below this fraction of its diagonal element is rounding error.
_MIN_PIVOT = 1e-15


@dataclass(frozen=True)
class NormalEquations:
    """The Gauss-Newton equations for a step in multiples of `units`.

    Arguments and results have the axes (member, group, parameter), and the fields the reverse.
    """

    matrix: Floats  # (parameter, parameter + 1, group, member); the last column is the gradient
    units: Floats  # (parameter, 1, member)
    is_shared: Booleans

    @property
    def descent(self) -> Floats:
        """The direction in which the loss falls, for each parameter alone."""
        gradient = self.matrix[:, -1]
        total = gradient.sum(axis=1, keepdims=True)
        return np.where(self.is_shared[:, None, None], total, gradient).T

    def solve(
        self, is_free: Booleans, damping: Floats | None = None, undamped: Sequence[int] = ()
    ) -> tuple[Floats, Floats]:
        """Return the step of the free parameters, and each member's smallest relative pivot.

        The `damping` of each member is relative to the diagonal that remains once the `undamped`
        parameters are eliminated. A parameter that depends linearly on others does not move.
        """
        matrix, is_shared = self.matrix.copy(), self.is_shared.tolist()
        diagonal, is_free = np.einsum("ii...->i...", matrix[:, :-1]), is_free.T
        original, pivots = diagonal.copy(), np.ones(diagonal.shape)
        order = sorted(range(len(matrix)), key=lambda i: (is_shared[i], i not in undamped))
        is_summed, shifts = False, None
        for index in order:
            if shifts is None and damping is not None and index not in undamped:
                shifts = damping * np.abs(diagonal)
            if is_shared[index] and not is_summed:
                # The Schur complement of the group blocks: the cost is linear in the group count.
                for part in (matrix, original, *(() if shifts is None else (shifts,))):
                    part[self.is_shared] = part[self.is_shared].sum(axis=-2, keepdims=True)
                is_summed = True
            pivot = diagonal[index]
            if shifts is not None and index not in undamped:
                pivot = pivot + shifts[index]
            np.divide(pivot, original[index], out=pivots[index], where=is_free[index])
            row = np.where(is_free[index] & (pivots[index] > _MIN_PIVOT), matrix[index] / pivot, 0)
            matrix -= matrix[:, index, None] * row
            matrix[index] = row
        return (matrix[:, -1] * self.units).T, pivots.min(axis=(0, 1))

    def solve_within_bounds(
        self,
        values: Floats,
        is_free: Booleans,
        bounds: tuple[Floats, Floats],
        damping: Floats | None = None,
        undamped: Sequence[int] = (),
    ) -> Floats:
        """Return `values` after a step. A parameter that crosses a bound is held there."""
        trial, (lower, upper) = values + self.solve(is_free, damping, undamped)[0], bounds
        if not np.isfinite(bounds).any():
            return trial
        while (is_outside := is_free & ((trial < lower) | (trial > upper))).any():
            is_free = is_free & ~is_outside
            held = np.where(is_free, values, np.clip(trial, lower, upper))
            remainder = NormalEquations(self.matrix.copy(), self.units, self.is_shared)
            remainder.matrix[:, -1] -= self._multiply((held - values).T / self.units)
            trial = held + remainder.solve(is_free, damping, undamped)[0]
        return trial

    def predict_decrease(self, step: Floats) -> Floats:
        step = step.T / self.units
        return np.asarray((step * (2 * self.matrix[:, -1] - self._multiply(step))).sum(axis=(0, 1)))

    def take(self, members: Integers) -> NormalEquations:
        matrix, units = self.matrix.take(members, axis=-1), self.units.take(members, axis=-1)
        return NormalEquations(matrix, units, self.is_shared)

    def update(self, other: NormalEquations, is_updated: Booleans) -> None:
        np.copyto(self.matrix, other.matrix, where=is_updated)
        np.copyto(self.units, other.units, where=is_updated)

    def _multiply(self, step: Floats) -> Array:
        return (self.matrix[:, :-1] * step).sum(axis=1)
