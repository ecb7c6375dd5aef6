"""A beam search for small sets of terms that have a nearly constant linear combination.

The best combination of a set minimizes the variance along the trajectories over the mean squared
gradient (Taubin's method), which is a generalized eigenvalue problem.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.symbolic.invariants.terms import Term
from formulant.symbolic.invariants.trajectories import Trajectories, compute_mean_distance

TERM_COMPLEXITY = 2.0  # of a coefficient and a sum
MIN_DISTANCE = 1e-9  # below it, distances are rounding errors

_MAX_TERM_COUNT = 8
_MIN_ROWS_PER_TERM = 5
_BEAM_WIDTH = 10
# The search runs on the terms up to each of these complexities in turn. Among all terms at once,
# exotic products would crowd the parts of a simple invariant out of the beam.
_COMPLEXITY_LIMITS = (2.0, 3.4, math.inf)
_USUAL_SHUFFLED_DISTANCE = 0.4  # a larger one is no merit
_SINGLE_TERM_COUNT = 60  # the simplest terms start the search, since none is better than another
_EXTENSION_COUNT = 4  # for each set and each of the two screens
_PARSIMONY = 0.03  # the logarithm of a ratio of distances that a unit of complexity must gain
_RIDGE = 1e-14
_COLLINEARITY_TOLERANCE = 1e-7
_INVERSE_ITERATIONS = 2


@dataclass(frozen=True)
class Combination:
    terms: tuple[Term, ...]
    coefficients: Floats
    distance: float
    shuffled_distance: float
    """That of rows with unrelated variables. It is small for a trivial invariant too."""

    @property
    def complexity(self) -> float:
        return sum(term.complexity + TERM_COMPLEXITY for term in self.terms)

    @cached_property
    def score(self) -> float:
        """Lower is better."""
        ratio = max(self.distance, MIN_DISTANCE) / min(
            self.shuffled_distance, _USUAL_SHUFFLED_DISTANCE
        )
        return math.log(ratio) + _PARSIMONY * self.complexity


class SubsetSearch:
    """Extends and shrinks the best sets of each size, until those have all been expanded."""

    def __init__(
        self, trajectories: Trajectories, terms: Sequence[Term], rng: np.random.Generator
    ) -> None:
        expressions = [term.expression for term in terms]
        observed = trajectories.evaluate_with_gradients(expressions)
        shuffled = trajectories.shuffle_variables(rng).evaluate_with_gradients(expressions)
        norms = np.linalg.norm(observed[:, 1:], axis=(1, 2))
        is_usable = (norms > 0) & np.isfinite(norms + observed.sum((1, 2)) + shuffled.sum((1, 2)))
        self._terms = [terms[index] for index in np.flatnonzero(is_usable).tolist()]
        self._norms = norms[is_usable]
        self._observed = observed[is_usable] / self._norms[:, None, None]
        self._shuffled = shuffled[is_usable] / self._norms[:, None, None]
        # Gram matrices of the deviations, of the gradients and of the shuffled deviations.
        parts = self._observed[:, 0], self._observed[:, 1:], self._shuffled[:, 0]
        vectors = (part.reshape(len(part), -1) for part in parts)
        self._variances, *self._normalizers = (vector @ vector.T for vector in vectors)
        self._complexities = np.array([term.complexity for term in self._terms])
        max_count = min(_MAX_TERM_COUNT, len(trajectories) // _MIN_ROWS_PER_TERM)
        self._sets: list[dict[tuple[int, ...], Combination]] = [{} for _ in range(max_count + 1)]
        for index in range(min(_SINGLE_TERM_COUNT, len(self._terms))):
            self._add_set((index,))

    def expand_sets(self) -> Iterator[None]:
        """Yield after each expansion, so that the caller can stop at any time."""
        for limit in _COMPLEXITY_LIMITS:
            expanded: set[tuple[int, ...]] = set()
            term_count, previous_count = np.count_nonzero(self._complexities <= limit), -1
            while len(expanded) > previous_count:
                previous_count = len(expanded)
                for size in range(1, len(self._sets)):
                    beam = self._rank_sets(size)[: _BEAM_WIDTH if size > 1 else _SINGLE_TERM_COUNT]
                    for indices in beam:
                        if indices not in expanded and indices[-1] < term_count:
                            expanded.add(indices)
                            self._expand_set(indices, int(term_count))
                            yield

    def list_best(self, count: int) -> list[Combination]:
        """Return the best `count` combinations of each size."""
        return [
            sets[indices]
            for size, sets in enumerate(self._sets)
            for indices in self._rank_sets(size)[:count]
        ]

    def _rank_sets(self, size: int) -> list[tuple[int, ...]]:
        return sorted(self._sets[size], key=lambda indices: self._sets[size][indices].score)

    def _expand_set(self, indices: tuple[int, ...], term_count: int) -> None:
        for subset in combinations(indices, len(indices) - 1) if len(indices) > 1 else ():
            self._add_set(subset)
        if len(indices) < len(self._sets) - 1:
            for index in self._screen_extensions(indices, term_count):
                self._add_set(tuple(sorted((*indices, index))))

    def _add_set(self, indices: tuple[int, ...]) -> None:
        if indices in self._sets[len(indices)]:
            return
        rows, block = list(indices), np.ix_(indices, indices)
        values, vectors = np.linalg.eigh(self._normalizers[0][block])
        whitening = vectors / np.sqrt(np.maximum(values, _RIDGE))
        weights = (
            whitening @ np.linalg.eigh(whitening.T @ self._variances[block] @ whitening)[1][:, 0]
        )
        distance, shuffled_distance = (
            compute_mean_distance(np.tensordot(weights, outputs[rows], 1))
            for outputs in (self._observed, self._shuffled)
        )
        terms = tuple(self._terms[index] for index in indices)
        self._sets[len(indices)][indices] = Combination(
            terms, weights / self._norms[rows], distance, max(shuffled_distance, MIN_DISTANCE)
        )

    def _screen_extensions(self, indices: tuple[int, ...], term_count: int) -> Iterator[int]:
        """Yield those of the first `term_count` terms that minimize variance over each normalizer.

        The gradient alone would favor steep terms, and the shuffled rows alone terms that are large
        only where no row is.
        """
        rows = list(indices)
        gradients = self._normalizers[0][:, :term_count]
        projections = np.linalg.lstsq(gradients[np.ix_(rows, rows)], gradients[rows])[0]
        is_new = 1 - (projections * gradients[rows]).sum(axis=0) > _COLLINEARITY_TOLERANCE
        others = np.flatnonzero(is_new)
        sets = np.column_stack([np.tile(rows, (len(others), 1)), others])
        variances = _gather_blocks(self._variances, sets)
        inverses = np.linalg.inv(variances + _RIDGE * np.eye(len(rows) + 1))
        for normalizer in self._normalizers:
            blocks, weights = _gather_blocks(normalizer, sets), inverses[:, -1]
            for _ in range(_INVERSE_ITERATIONS):
                weights = np.matvec(inverses, np.matvec(blocks, weights))
            variance, norm = (
                np.vecdot(weights, np.matvec(m, weights)) for m in (variances, blocks)
            )
            scores = (
                0.5 * np.log(np.maximum(variance / norm, _RIDGE))
                + _PARSIMONY * self._complexities[others]
            )
            yield from others[np.argsort(scores)[:_EXTENSION_COUNT]].tolist()


def _gather_blocks(matrix: Floats, sets: Integers) -> Floats:
    return matrix[sets[:, :, None], sets[:, None, :]]
