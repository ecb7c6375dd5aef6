"""Find waves in the residuals of a formula, since a fast wave is invisible to a gradient.

The angle of a wave is a sum of up to three products of columns or of subtrees of the formula.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.kernels.layout import (
    COS,
    FIRST_INPUT,
    GROUP,
    SIN,
    TAN,
    VARIABLE,
    Trees,
)
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.strategies.periodogram import Peak, Periodogram
from formulant.symbolic.search.strategies.term_library import draw_indices
from formulant.symbolic.search.tree import (
    TreeNode,
    get_root,
    make_group,
    make_term,
    to_trees,
    to_valid_trees,
)

type Product = tuple[TreeNode, ...]
type Powers = tuple[tuple[int, float], ...]  # a product, as the index and exponent of each atom

_MAX_MAGNITUDE = 1e100  # of a product; the range of a larger one could overflow
# These calibrate the measure of work.
_OPERATIONS_PER_SCAN, _OPERATIONS_PER_ROW, _CELLS_PER_OPERATION = 15_000, 4, 3


@dataclass(frozen=True)
class Wave:
    products: tuple[Product, ...]  # one for each axis of the periodogram
    periodogram: Periodogram
    peak: Peak
    is_in_magnitude: bool  # the magnitude of a sine has twice its frequency

    def make_factor(self, function: int, phase: float, multiple: float = 1.0) -> TreeNode:
        """Return `function` of `multiple` times the angle, with `phase` for that of the peak."""
        pairs = zip(self.peak.frequencies.tolist(), self.products, strict=True)
        terms = [make_term(multiple * value, *product, free=True) for value, product in pairs]
        return make_group([*terms, make_term(phase, free=True)] if phase else terms, function)


class WaveScanner:
    """Scans the residuals of `base`, as ranks, so that no pole or outlier dominates them."""

    def __init__(
        self,
        context: SearchContext,
        objective: Objective,
        base: TreeNode,
        weights: Floats,
        rng: np.random.Generator,
    ) -> None:
        self._base, self._rng = base, rng
        self._options, rows = context.options.waves, context.training_rows
        self._objective = objective = objective.take(rows)
        self._evaluator = context.create_evaluator(context.columns[:, rows], objective)
        self._scan_operation_count = 0
        order = np.argsort(-weights[FIRST_INPUT:], kind="stable")[: self._options.max_columns]
        columns = context.columns[order, : len(rows)]
        groups = (node for term in base.children for node in term.walk() if node.kind == GROUP)
        self._subtrees = list(dict.fromkeys(replace(g, value=1.0, free=False) for g in groups))
        variables = [TreeNode(VARIABLE, FIRST_INPUT + int(column)) for column in order]
        # The factors of the products, with their values and the weights that they are drawn by.
        self._atoms = variables + self._subtrees
        forests = [[make_group([make_term(1, subtree)])] for subtree in self._subtrees]
        self._values = np.vstack([columns, self._predict_trees(to_trees(forests))])
        subtree_weights = np.full(len(forests), self._options.subtree_weight / max(len(forests), 1))
        self._weights = np.append(weights[FIRST_INPUT + order], subtree_weights)
        self._signs = np.sign(columns[(columns.min(axis=1) < 0) & (columns.max(axis=1) > 0)])
        residuals = self._compute_residuals(to_trees([[base]]))
        signals = residuals, _divide_by_power_law(residuals, columns)
        self._signed_signals = [_to_ranks(signal) for signal in signals]
        self._magnitude_signals = [np.abs(signal) for signal in self._signed_signals]

    @property
    def operation_count(self) -> int:
        return self._scan_operation_count + self._evaluator.operation_count

    def find_strongest_wave(self, is_budget_spent: Callable[[], bool]) -> Wave | None:
        """Scan until the budget is spent or a peak leaves no doubt."""
        waves, clear_power = [], self._options.clear_power * self._values.shape[1]
        for wave in self._scan_angles():
            if wave:
                waves.append(wave)
            if is_budget_spent() or (wave and wave.peak.power > clear_power):
                break
        return max(waves, key=lambda wave: wave.peak.power, default=None)

    def _scan_angles(self) -> Iterator[Wave | None]:
        """Yield the result of one periodogram after another: of columns, then of random angles."""
        options, rng = self._options, self._rng
        columns = [((index, 1.0),) for index in range(len(self._atoms) - len(self._subtrees))]
        for listed in (*zip(columns), *combinations(columns[: options.max_paired_columns], 2)):
            yield from self._scan_angle(listed, 1.0)
        while True:
            axis_count = 1 + int(draw_indices(rng, np.array(options.axis_weights), 1)[0])
            is_quadratic = axis_count > 1 and rng.random() < options.quadratic_probability
            draw = self._draw_quadratic if is_quadratic else partial(self._draw_product, axis_count)
            axes = tuple({draw(): None for _ in range(axis_count)})
            yield from self._scan_angle(axes, options.min_row_fraction ** rng.random())

    def _scan_angle(self, axes: Sequence[Powers], row_fraction: float) -> Iterator[Wave | None]:
        points = np.array([math.prod(self._values[i] ** p for i, p in axis) for axis in axes])
        self._scan_operation_count += _OPERATIONS_PER_SCAN + _OPERATIONS_PER_ROW * points.size
        if not np.abs(points).max() < _MAX_MAGNITUDE:
            yield None
            return
        cell_count = self._options.cells_per_row * points.size
        if len(axes) > 1:
            cell_count = int(self._rng.choice(self._options.grid_cells))
        periodogram = Periodogram(points, row_fraction, cell_count)
        products = tuple(tuple(replace(self._atoms[i], value=p) for i, p in axis) for axis in axes)
        signed = self._signed_signals[self._rng.integers(2)]
        signals = [(signed, False), (self._magnitude_signals[self._rng.integers(2)], True)]
        if len(self._signs):  # a factor that changes its sign would cancel the wave
            signs = self._rng.permutation(self._signs)[: self._rng.geometric(0.75)]
            signals.append((signed * signs.prod(axis=0), False))
        for signal, is_in_magnitude in signals:
            peak = self._find_peak(periodogram, signal)
            yield peak and Wave(products, periodogram, peak, is_in_magnitude)

    def draw_features(self, wave: Wave) -> list[TreeNode]:
        """Draw periodic functions of the angle of `wave`, and add those that the base has."""
        options, rng = self._options, self._rng
        phase = math.remainder(wave.peak.phase, math.pi / 2)
        if abs(phase) < options.phase_tolerance:
            phase = half_phase = 0.0
        else:
            half_phase = phase / 2 + math.pi / 4 * int(rng.integers(2))
        is_halved = wave.is_in_magnitude != (rng.random() < options.harmonic_probability)
        angle = (half_phase, 0.5) if is_halved else (phase, 1.0)
        features = [wave.make_factor(function, *angle) for function in (SIN, COS)]
        if rng.random() < options.tangent_probability:
            features.append(wave.make_factor(TAN, half_phase, 0.5))
        periodic = [node for node in self._subtrees if node.index in (SIN, COS, TAN)]
        return features + periodic[: options.max_known_waves]

    def fit_sums(self, wave: Wave) -> Trees:
        """Add waves of the same products to the base, for as long as the residuals have a peak."""
        root, sums = self._base, [to_trees([])]
        for _ in range(self._options.max_wave_count):
            residuals = self._compute_residuals(to_trees([[root]]))
            if not (peak := self._find_peak(wave.periodogram, residuals)):
                break
            term = make_term(1, replace(wave, peak=peak).make_factor(COS, peak.phase), free=True)
            term = term.scale_value(float(residuals.std()))
            trees = to_valid_trees([[replace(root, children=(*root.children, term))]])
            losses = self._evaluator.optimize_constants(trees, self._options.fit_steps)
            if not np.isfinite(losses).any():
                break
            sums.append(trees)
            root = get_root(trees[0])
        return np.concatenate(sums)

    def _draw_product(self, axis_count: int) -> Powers:
        """Draw one product of an angle. The more the angle has, the simpler each is."""
        options, rng = self._options, self._rng
        factor_count = rng.geometric(1 - options.factor_probability / axis_count)
        atoms = np.argsort(rng.exponential(size=len(self._atoms)) / self._weights)[:factor_count]
        exponents, weights = np.array(options.exponents).T
        powers = exponents[draw_indices(rng, weights ** math.sqrt(axis_count), len(atoms))]
        return tuple(sorted(zip(atoms.tolist(), powers.tolist(), strict=True)))

    def _draw_quadratic(self) -> Powers:
        """Draw a column, its square or a product of two: a term of the phase of a chirp."""
        weights = self._weights[: len(self._atoms) - len(self._subtrees)]
        degree = 1 + (self._rng.random() < self._options.second_degree_probability)
        counts = Counter(draw_indices(self._rng, weights, degree).tolist())
        return tuple(sorted((index, float(count)) for index, count in counts.items()))

    def _find_peak(self, periodogram: Periodogram, signal: Floats) -> Peak | None:
        self._scan_operation_count += math.prod(periodogram.shape) // _CELLS_PER_OPERATION
        return periodogram.find_peak(signal)

    def _predict_trees(self, trees: Trees) -> Floats:
        return self._evaluator.predict(trees)[:, : len(self._objective.target)]

    def _compute_residuals(self, trees: Trees) -> Floats:
        return np.nan_to_num(self._objective.compute_residuals(self._predict_trees(trees)[0]))


def _to_ranks(values: Floats) -> Floats:
    """Return the ranks of the magnitudes, with the signs of `values`."""
    magnitudes = np.abs(values)
    return np.asarray(np.sign(values) * np.searchsorted(np.sort(magnitudes), magnitudes))


def _divide_by_power_law(residuals: Floats, columns: Floats) -> Floats:
    """Remove the amplitude of a wave, as far as it is a power law of `columns`."""
    logs = np.nan_to_num(np.log(np.abs([*columns, residuals])), neginf=0.0)
    logs -= logs.mean(axis=1, keepdims=True)
    return np.asarray(residuals * np.exp(-np.linalg.lstsq(logs[:-1].T, logs[-1])[0] @ logs[:-1]))
