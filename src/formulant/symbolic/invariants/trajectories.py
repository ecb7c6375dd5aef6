"""The rows on which an invariant is judged, and their distances from its level sets.

The variance of f along a trajectory rewards any f that is flat. The distance of a row from the
level set of its series, |f - level|/|grad f|, is the same for f as for any rescaling of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.formula.evaluation import evaluate_all
from formulant.formula.expression import Expression

MAX_DISTANCE = 1.0  # in standard deviations; it bounds the influence of an outlier
_DIFFERENCE_STEP = 1e-6
_MIN_ROWS_PER_SERIES = 10  # in a sample


def get_variable_name(index: int) -> str:
    return f"x{index}"


def center_by_series(values: Floats, series: Integers) -> Floats:
    """Return the deviations of `values` from the mean of each series."""
    deviations: Floats = values - (np.bincount(series, values) / np.bincount(series))[series]
    return deviations


def shuffle_within_series(series: Integers, rng: np.random.Generator) -> Integers:
    """Return for each row a random row of the same series, each once."""
    rows = np.empty_like(series)
    rows[np.argsort(series, kind="stable")] = np.lexsort([rng.random(len(series)), series])
    return rows


@dataclass(frozen=True, eq=False)
class Trajectories:
    """Rows in the order of their series, each of which has at least two."""

    states: Floats  # [variable, row]
    series: Integers  # consecutive numbers from 0
    scales: Floats
    """The unit of distance along each variable: its standard deviation within a series."""

    @classmethod
    def from_rows(cls, states: Floats, series: Integers) -> Trajectories:
        order = np.argsort(series, kind="stable")
        states, series = states[:, order], series[order]
        # Subtracting a row of the series makes a parameter of the experiment exactly 0.
        shifted = states - states[:, np.searchsorted(series, series)]
        return cls(states, series, np.array([center_by_series(x, series).std() for x in shifted]))

    def __len__(self) -> int:
        return len(self.series)

    def draw_sample(self, max_row_count: int, rng: np.random.Generator) -> Trajectories:
        """Draw about equally many rows of each series, or of some if they are many."""
        if len(self) <= max_row_count:
            return self
        kept = rng.permutation(len(self._counts))[: max_row_count // _MIN_ROWS_PER_SERIES]
        ranks = np.arange(len(self)) - self._starts[self.series]
        is_drawn = (ranks < max_row_count // len(kept)) & np.isin(self.series, kept)
        rows = np.sort(shuffle_within_series(self.series, rng)[is_drawn])
        series = np.unique(self.series[rows], return_inverse=True)[1]
        return Trajectories(self.states[:, rows], series, self.scales)

    def shuffle_variables(self, rng: np.random.Generator) -> Trajectories:
        """Return rows with the same values in each series, but unrelated variables."""
        states = np.array([x[shuffle_within_series(self.series, rng)] for x in self.states])
        return Trajectories(states, self.series, self.scales)

    def evaluate_with_gradients(self, expressions: Sequence[Expression]) -> Floats:
        """Return [expression, 1 + variable, row]: deviations from the level, then the gradient."""
        outputs = np.array(evaluate_all(expressions, self._stencil))
        values = outputs[:, 0]
        outputs[:, 1:] = (outputs[:, 1:] - values[:, None]) / _DIFFERENCE_STEP
        levels = np.add.reduceat(values, self._starts, axis=1) / self._counts
        corrections = np.sqrt(self._counts / (self._counts - 1))  # for the fitted level
        outputs[:, 0] = (values - levels[:, self.series]) * corrections[self.series]
        return outputs

    @cached_property
    def _stencil(self) -> dict[str, Floats]:
        """Each variable on the rows, and after a step along each variable."""
        steps = _DIFFERENCE_STEP * np.vstack([0 * self.scales, np.diag(self.scales)])
        return {
            get_variable_name(index): values + steps[:, index, None]
            for index, values in enumerate(self.states)
        }

    @cached_property
    def _counts(self) -> Integers:
        return np.bincount(self.series)

    @cached_property
    def _starts(self) -> Integers:
        return np.cumsum(self._counts) - self._counts


def compute_distances(outputs: Floats) -> Floats:
    """Return the signed distance of each row, from outputs of `evaluate_with_gradients`."""
    gradients = outputs[..., 1:, :]
    distances = outputs[..., 0, :] / np.sqrt(np.einsum("...ij,...ij->...j", gradients, gradients))
    clipped: Floats = np.fmax(np.fmin(distances, MAX_DISTANCE), -MAX_DISTANCE)  # NaN too
    return clipped


def compute_mean_distance(outputs: Floats) -> float:
    return float(np.abs(compute_distances(outputs)).mean())
