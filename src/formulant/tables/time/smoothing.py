"""Derivatives of noisy, unevenly spaced samples, from a penalised spline.

Restricted maximum likelihood selects the penalty, so exact samples are interpolated and noisy ones
averaged. The time is linear in the number of samples.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from scipy import sparse
from scipy.interpolate import BSpline, make_interp_spline
from scipy.linalg import LinAlgError, cho_solve_banded, cholesky_banded
from scipy.ndimage import median_filter

from formulant.arrays import Booleans, Floats, Integers

_MIN_SPLINE_SAMPLES = 6
_MIN_INDEPENDENT_SAMPLES = 40
_DEGREE = 5
_PENALISED_DERIVATIVE = 4
_PENALTY_WEIGHTS = np.logspace(-8, 8, 33)
# Above this the equations are ill-conditioned, and fewer knots give the same spline.
_MAX_PENALTY_WEIGHT = 1e7
# A step this many times longer than the steps around it starts a new segment.
_SEGMENT_BREAK_STEPS = 30
_NEIGHBOUR_COUNT = 10
# Residuals below this fraction of the range of the values count as no noise.
_NOISE_THRESHOLD = 1e-4
_MAX_MARGIN_FRACTION = 0.02


class _SplineFit(NamedTuple):
    deviance: float
    penalty_weight: float
    spline: BSpline


def estimate_derivative(times: Floats, values: Floats, order: int) -> Floats:
    """Estimate the derivative of `order` at each time.

    Times may repeat and be in any order. Each segment has its own spline. The result is NaN where
    the time or the value is, at the boundaries of noisy segments, and in a segment with at most
    `order` distinct times.
    """
    result = np.full(len(times), np.nan)
    for rows in _split_segments(times, values):
        sample_count = len(np.unique(times[rows]))
        if sample_count <= order:
            continue
        duration, scale = np.ptp(times[rows]), np.ptp(values[rows])
        positions, scaled_values = _normalize_samples(times[rows], values[rows])
        if sample_count < _MIN_SPLINE_SAMPLES:
            cubic = Polynomial.fit(positions, scaled_values, min(sample_count - 1, 3))
            derivatives = cubic.deriv(order)(positions)
        else:
            fit = _fit_spline(positions, scaled_values, sample_count - 1)
            derivatives = fit.spline(positions, order)
            if np.std(fit.spline(positions) - scaled_values) > _NOISE_THRESHOLD:
                margin = _count_boundary_samples(fit, len(rows))
                derivatives[:margin] = derivatives[len(rows) - margin :] = np.nan
        result[rows] = derivatives * scale / duration**order
    return result


def estimate_curve(times: Floats, values: Floats) -> BSpline:
    """Smooth finite `values` at ascending `times`, of which at least two are distinct."""
    distinct, codes = np.unique(times, return_inverse=True)
    if len(distinct) < _MIN_SPLINE_SAMPLES:
        return make_interp_spline(distinct, np.bincount(codes, values) / np.bincount(codes), k=1)
    spline = _fit_spline(*_normalize_samples(times, values), len(distinct) - 1).spline
    knots = times[0] + np.ptp(times) * spline.t
    return BSpline(knots, values.mean() + np.ptp(values) * spline.c, _DEGREE)


def select_independent_samples(times: Floats, values: Floats) -> Booleans:
    """Select evenly spaced samples, about as many as the spline has degrees of freedom.

    The errors of the derivatives between them are correlated, and add no information.
    """
    selected = np.ones(len(times), dtype=bool)
    for rows in _split_segments(times, values):
        if (sample_count := len(np.unique(times[rows]))) > _MIN_INDEPENDENT_SAMPLES:
            fit = _fit_spline(*_normalize_samples(times[rows], values[rows]), sample_count - 1)
            # The spline is a low-pass filter with a cutoff frequency of 1/bandwidth.
            count = np.clip(
                len(rows) / (np.pi * _compute_bandwidth(fit, len(rows))),
                _MIN_INDEPENDENT_SAMPLES,
                len(rows),
            )
            selected[rows] = False
            selected[rows[np.linspace(0, len(rows) - 1, int(count)).round().astype(int)]] = True
    return selected


def _split_segments(times: Floats, values: Floats) -> list[Integers]:
    """Sort the rows with finite values by time, and split them at long steps."""
    rows = np.flatnonzero(np.isfinite(times) & np.isfinite(values))
    rows = rows[np.argsort(times[rows], kind="stable")]
    return np.split(rows, np.searchsorted(times[rows], _find_segment_starts(times[rows])))


def _normalize_samples(times: Floats, values: Floats) -> tuple[Floats, Floats]:
    return (times - times[0]) / np.ptp(times), (values - values.mean()) / (np.ptp(values) or 1)


def _find_segment_starts(times: Floats) -> Floats:
    distinct = np.unique(times)
    steps = np.diff(distinct)
    is_break: Booleans = steps > _SEGMENT_BREAK_STEPS * median_filter(
        steps, 2 * _NEIGHBOUR_COUNT + 1
    )
    return distinct[1:][is_break]


def _fit_spline(positions: Floats, values: Floats, interval_count: int) -> _SplineFit:
    fit = _select_penalty_weight(positions, values, _choose_knots(positions, interval_count))
    if fit.penalty_weight > _MAX_PENALTY_WEIGHT and interval_count > 20:
        return _fit_spline(positions, values, interval_count // 4)
    return fit


def _count_boundary_samples(fit: _SplineFit, sample_count: int) -> int:
    """Count the samples at each boundary that are averaged mostly from one side.

    Their derivatives have several times the usual error, and a search would fit terms to that.
    """
    return min(
        int(2 * _compute_bandwidth(fit, sample_count)), int(_MAX_MARGIN_FRACTION * sample_count)
    )


def _compute_bandwidth(fit: _SplineFit, sample_count: int) -> float:
    """Return the number of samples on either side over which the spline averages."""
    return float(
        fit.penalty_weight ** (1 / (2 * _PENALISED_DERIVATIVE)) * sample_count / len(fit.spline.c)
    )


def _choose_knots(positions: Floats, interval_count: int) -> Floats:
    """Space knots evenly or, if the sampling rate varies as on a log scale, by quantile."""
    distinct = np.unique(positions)
    quartile_widths = np.diff(np.quantile(distinct, np.linspace(0, 1, 5)))
    inner = np.linspace(0, 1, interval_count + 1)
    if quartile_widths.max() > 5 * quartile_widths.min():
        inner = np.interp(inner, np.linspace(0, 1, len(distinct)), distinct)
    return np.pad(inner, _DEGREE, mode="reflect", reflect_type="odd")


def _build_penalty_operator(knots: Floats) -> sparse.csr_array:
    """Map coefficients to those of the penalised derivative, in units of the local spacing."""
    count = len(knots) - _DEGREE - 1
    operator = sparse.eye_array(count, format="csr")
    for order in range(_PENALISED_DERIVATIVE):
        spans = knots[_DEGREE + 1 : count + _DEGREE - order] - knots[order + 1 : count]
        operator = sparse.diags_array((_DEGREE - order) / spans) @ (operator[1:] - operator[:-1])
    centres = np.arange(_PENALISED_DERIVATIVE + 1, count + 1)
    first, last = np.clip(
        [centres - _NEIGHBOUR_COUNT, centres + _NEIGHBOUR_COUNT], 0, len(knots) - 1
    )
    spacing = (knots[last] - knots[first]) / (last - first)
    return sparse.diags_array(spacing**_PENALISED_DERIVATIVE) @ operator


def _select_penalty_weight(positions: Floats, values: Floats, knots: Floats) -> _SplineFit:
    basis = BSpline.design_matrix(positions, knots, _DEGREE, extrapolate=True)
    roughness = _build_penalty_operator(knots)
    gram, penalty = _to_banded(basis.T @ basis), _to_banded(roughness.T @ roughness)
    projection = basis.T @ values
    fits = []
    for penalty_weight in _PENALTY_WEIGHTS:
        try:
            factor = cholesky_banded(gram + penalty_weight * penalty, lower=True)
        except LinAlgError:
            continue
        coefficients = cho_solve_banded((factor, True), projection)
        objective = np.sum((basis @ coefficients - values) ** 2)
        objective += penalty_weight * np.sum((roughness @ coefficients) ** 2)
        deviance = (
            (len(values) - _PENALISED_DERIVATIVE) * np.log(objective + 1e-30)
            + 2 * np.log(factor[0]).sum()
            - roughness.shape[0] * np.log(penalty_weight)
        )
        fits.append(_SplineFit(deviance, penalty_weight, BSpline(knots, coefficients, _DEGREE)))
    return min(fits, key=lambda fit: fit.deviance)


def _to_banded(matrix: sparse.csr_array) -> Floats:
    return np.array([np.pad(matrix.diagonal(band), (0, band)) for band in range(_DEGREE + 1)])
