"""Downsampling of plotted points, which limits a figure's size and preserves its appearance."""

import numpy as np

from formulant.arrays import Floats, Integers

_CURVE_SEGMENT_COUNT = 1500
_SAMPLE_SIZE = 3000
_GRID_SIZE = 50


def downsample_curve(x: Floats, y: Floats) -> Integers:
    """Return indices that approximate a monotone curve within about 0.1% of its extent."""
    if len(x) <= _CURVE_SEGMENT_COUNT:
        return np.arange(len(x))
    x, y = _normalize_range(x), _normalize_range(y)
    path_length = np.abs(x - x[0]) + np.abs(y - y[0])
    segments = (path_length * (_CURVE_SEGMENT_COUNT / 2)).astype(np.int64)
    boundaries = np.flatnonzero(np.diff(segments))
    # Keep both sides of each segment boundary, to preserve discontinuities.
    return np.unique(np.concatenate([[0, len(x) - 1], boundaries, boundaries + 1]))


def downsample_points(x: Floats, y: Floats) -> Integers:
    """Return indices of finite points: a random sample, plus one per grid cell that it misses.

    The sample preserves the density, and the additional points preserve the outliers.
    """
    finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(finite) <= _SAMPLE_SIZE:
        return finite
    column, row = (
        (_normalize_range(axis[finite]) * (_GRID_SIZE - 1)).astype(np.int64) for axis in (x, y)
    )
    cells = column * _GRID_SIZE + row
    sample = np.random.default_rng(0).choice(len(finite), _SAMPLE_SIZE, replace=False)
    representatives = np.full(_GRID_SIZE**2, -1)
    representatives[cells] = np.arange(len(finite))
    representatives[cells[sample]] = -1
    return finite[np.union1d(sample, representatives[representatives >= 0])]


def describe_downsampling(drawn_count: int, row_count: int) -> str:
    return "" if drawn_count == row_count else f"{drawn_count:,} of {row_count:,} rows are drawn."


def _normalize_range(values: Floats) -> Floats:
    return (values - float(values.min())) / (float(np.ptp(values)) or 1.0)
