"""Find a plane wave in a signal that is sampled at irregular points, in one or more dimensions."""

import math
from typing import NamedTuple

import numpy as np

from formulant.arrays import Booleans, Floats

_OVERSAMPLING = 1.5  # frequencies per cycle over the window
_MIN_CYCLES = 3.0  # mutations find slower waves
_MIN_AXIS_CYCLES = 1.2  # and slower terms of an angle
_MIN_REPEATS = 3.5  # the effective number of blocks of rows that must show a wave
_MIN_ROWS, _BLOCK_ROWS = 16, 8
# Rows on a regular grid cannot tell a frequency from its aliases. This quantile of the gaps between
# values is the spacing of such a grid, and is tiny for irregular values.
_GAP_QUANTILE = 0.02
# The power of white noise is exponential, so its maximum is about the logarithm of the number of
# frequencies. A peak must exceed that by the first margin, and by the second once it is refined.
_CANDIDATE_MARGIN, _PEAK_MARGIN = 3.0, 8.0
_WINDOW_GROWTH = 1.6
_MAX_GROWTH_STEPS, _FINAL_STEPS = 20, 3


class Peak(NamedTuple):
    """The signal resembles `cos(frequencies @ points + phase)`."""

    frequencies: Floats
    phase: float
    power: float  # about 1 for noise, and half the row count for a pure wave


class Periodogram:
    """The window of `points` [axis, row] that holds `row_fraction` of them most densely.

    A product of columns has long tails, in which a grid of `max_cells` cannot resolve a fast wave.
    """

    def __init__(self, points: Floats, row_fraction: float, max_cells: int) -> None:
        ordered, (axis_count, row_count) = np.sort(points), points.shape
        count = math.ceil(row_count * row_fraction ** (1 / axis_count))
        starts = (ordered[:, count - 1 :] - ordered[:, : row_count - count + 1]).argmin(axis=1)
        windows = [row[start : start + count] for row, start in zip(ordered, starts, strict=True)]
        lows, highs = np.array([(window[0], window[-1]) for window in windows]).T
        self._centers, self._widths = (lows + highs) / 2, highs - lows
        self._points = (points - self._centers[:, None]) / self._widths[:, None]
        self._distances = 2 * np.abs(self._points).max(axis=0)  # at most 1 within the window
        self._max_cycles = np.array(list(map(_compute_nyquist_cycles, windows)))
        cell_counts = np.minimum(4 * self._max_cycles, max_cells ** (1 / axis_count))
        self.shape = [_round_up_size(_OVERSAMPLING * count + 2) for count in cell_counts]

    def find_peak(self, signal: Floats) -> Peak | None:
        """Return the highest peak, refined on all rows, if it is significant."""
        is_inside = self._distances < 1 + 1e-9
        if is_inside.sum() < _MIN_ROWS or self._max_cycles.max() < _MIN_CYCLES:
            return None
        signal = signal / np.abs(signal).max()  # keeps its squares finite
        chance_power = math.log(math.prod(self.shape) / 2)
        cycles, power = self._scan_grid(is_inside, signal[is_inside] - signal[is_inside].mean())
        if not power > chance_power + _CANDIDATE_MARGIN:
            return None
        frequencies, phase, power = self._refine_peak(math.tau * cycles, signal - signal.mean())
        uses_every_axis = np.abs(frequencies).min() > math.tau * _MIN_AXIS_CYCLES
        if not (uses_every_axis and power > chance_power + _PEAK_MARGIN):
            return None
        frequencies /= self._widths
        return Peak(
            frequencies, math.remainder(phase - frequencies @ self._centers, math.tau), power
        )

    def _scan_grid(self, rows: Booleans, signal: Floats) -> tuple[Floats, float]:
        """Round the points to a grid, and return the cycles and the power of its highest peak."""
        shape = np.array(self.shape)[:, None]
        cells = np.rint(self._points[:, rows] * shape / _OVERSAMPLING).astype(int)
        grid = np.zeros(self.shape, np.float32)
        np.add.at(grid, tuple(cells), (signal / np.linalg.norm(signal)).astype(np.float32))
        spectrum = np.abs(np.fft.rfftn(grid, norm="ortho"))  # the default norm computes in double
        slow_indices = []
        for axis, (size, length) in enumerate(zip(self.shape, spectrum.shape, strict=True)):
            last = int(self._max_cycles[axis] * _OVERSAMPLING)
            np.moveaxis(spectrum, axis, 0)[last + 1 : size - last] = 0
            slow = np.arange(1 + int(_MIN_CYCLES * _OVERSAMPLING))
            slow_indices.append((slow if length < size else np.append(slow, -slow)) % length)
        spectrum[np.ix_(*slow_indices)] = 0
        peak = np.array(np.unravel_index(spectrum.argmax(), spectrum.shape))
        signed = np.where(2 * peak > shape[:, 0], peak - shape[:, 0], peak)
        return signed / _OVERSAMPLING, float(spectrum[*peak]) ** 2 * grid.size

    def _refine_peak(self, frequencies: Floats, signal: Floats) -> Peak:
        """Take Gauss-Newton steps on wider and wider windows, so that no cycle is miscounted."""
        radius, max_distance, phase = 1.0, self._distances.max(), 0.0
        for _ in range(
            _FINAL_STEPS + int(min(math.log(max_distance, _WINDOW_GROWTH), _MAX_GROWTH_STEPS))
        ):
            rows = self._distances <= radius + 1e-9
            points, values = self._points[:, rows], signal[rows]
            phasors = np.exp(1j * (frequencies @ points))
            mean = np.vdot(phasors, values) / len(values)
            phase, waves = float(np.angle(mean)), 2 * mean * phasors
            design = np.vstack([np.ones(len(values)), points])
            gram = 2 * abs(mean) ** 2 * (design @ design.T)  # its expectation over the phase
            step = np.linalg.lstsq(gram, design @ (waves.imag * (waves.real - values)))[0]
            frequencies, phase = frequencies + step[1:], phase + step[0]
            radius *= _WINDOW_GROWTH
        return Peak(frequencies, phase, _compute_power(frequencies @ self._points + phase, signal))


def _compute_power(angles: Floats, signal: Floats) -> float:
    """Return the power of `cos(angles)` in `signal`, or 0 if only a few cycles contribute to it.

    A step, a pole or a trend has a broad spectrum too, but only a wave repeats.
    """
    order = np.argsort(angles)
    angles, signal = angles[order], signal[order]
    cycles = angles // math.tau
    blocks = np.searchsorted(cycles, cycles) // _BLOCK_ROWS  # each consists of entire cycles
    means = np.bincount(blocks, signal) / np.bincount(blocks).clip(1)
    scores = np.bincount(blocks, (signal - means[blocks]) * np.cos(angles))
    squared_sum = max(scores.sum(), 0) ** 2
    is_repeated = squared_sum > _MIN_REPEATS * (scores @ scores)
    return float(squared_sum / (signal @ signal)) if is_repeated else 0.0


def _round_up_size(size: float) -> int:
    """Return the next of 4, 5, 6, 8, 10, 12, ..., whose transforms are fast."""
    return min(factor << max(math.ceil(math.log2(size / factor)), 0) for factor in (4, 5, 6))


def _compute_nyquist_cycles(ordered: Floats) -> float:
    gaps = np.diff(ordered)
    gaps = gaps[gaps > 1e-9 * (ordered[-1] - ordered[0])]
    if not len(gaps):
        return 0.0
    rank = int(_GAP_QUANTILE * len(gaps))
    return float(gaps.sum() / (2 * np.partition(gaps, rank)[rank]))
