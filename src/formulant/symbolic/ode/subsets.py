"""Beam search for sparse linear regressions, ranked by description length."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from formulant.arrays import Floats, Integers

_BEAM_WIDTH = 24
_MIN_INDEPENDENCE = 1e-9  # the squared fraction of a column that the others must leave unexplained


class Subset(NamedTuple):
    length: float
    columns: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class SubsetSearch:
    """Regresses `target` on few columns of `matrix`, of which each group may give one."""

    matrix: Floats  # (row, column), with columns of unit norm
    target: Floats
    penalties: Floats
    groups: Integers

    def compute_deviance(self, residual_square: Floats | float) -> Floats:
        floor = 1e-12 * (self.target @ self.target) + 1e-300
        return np.asarray(len(self.target) / 2 * np.log(np.maximum(residual_square, 0) + floor))

    def solve_coefficients(self, columns: Sequence[int]) -> Floats:
        indices = np.array([columns], int)
        return self._solve(indices, self._products[indices][..., None])[0, :, 0]

    def find_subsets(self, allowed: Integers, seed: Sequence[int], max_size: int) -> list[Subset]:
        """Return the best subsets of each size. They grow from none, and from parts of `seed`."""
        found = [Subset(float(self.compute_deviance(self.target @ self.target)), ())]
        beam: list[tuple[int, ...]] = [()]
        for size in range(max_size):
            if size >= len(seed) - 2:
                beam = list(dict.fromkeys([*beam, *combinations(sorted(seed), size)]))
            if not beam:
                break
            best = self._extend_subsets(np.array(beam, int).reshape(len(beam), size), allowed)
            found += best
            beam = [subset.columns for subset in best]
        return found

    @cached_property
    def _gram(self) -> Floats:
        return self.matrix.T @ self.matrix

    @cached_property
    def _products(self) -> Floats:
        return self.target @ self.matrix

    def _solve(self, beam: Integers, right: Floats) -> Floats:
        blocks = self._gram[beam[:, :, None], beam[:, None, :]] + 1e-13 * np.eye(beam.shape[1])
        return np.asarray(np.linalg.inv(blocks) @ right)

    def _extend_subsets(self, beam: Integers, allowed: Integers) -> list[Subset]:
        """Return the best distinct subsets that add one of `allowed` to a row of `beam`."""
        right = np.dstack([self._gram[beam][:, :, allowed], self._products[beam]])
        solved = self._solve(beam, right)
        explained = (right * solved[..., -1:]).sum(axis=1)
        remainders = 1 - (right * solved).sum(axis=1)[:, :-1]
        gains = np.square(self._products[allowed] - explained[:, :-1]) / remainders
        lengths = self.compute_deviance(self.target @ self.target - explained[:, -1:] - gains)
        lengths += self.penalties[beam].sum(axis=1, keepdims=True) + self.penalties[allowed]
        is_repeated = (self.groups[beam][..., None] == self.groups[allowed]).any(axis=1)
        lengths[is_repeated | ~(remainders > _MIN_INDEPENDENCE)] = np.inf

        subsets: dict[frozenset[int], Subset] = {}
        members, groups = beam.tolist(), self.groups.tolist()
        for index in np.argsort(lengths, axis=None)[: 6 * _BEAM_WIDTH].tolist():
            member, column = divmod(index, len(allowed))
            if len(subsets) == _BEAM_WIDTH or not lengths[member, column] < np.inf:
                break
            columns = tuple(sorted([*members[member], int(allowed[column])]))
            key = frozenset([groups[item] for item in columns])
            subsets.setdefault(key, Subset(float(lengths[member, column]), columns))
        return list(subsets.values())
