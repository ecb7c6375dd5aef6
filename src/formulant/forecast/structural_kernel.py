"""A bank of robust Kalman filters for one structural model, which differ in their variances.

The states are the level, the drift, the slope, an autoregressive deviation, and the coefficients
of the seasonal harmonics. The last axis of every array is the filter, so that the loops vectorise.
A covariance is stored as the rows of its lower triangle.
"""

import math

import numpy as np

from formulant.arrays import Floats
from formulant.jit.compiler import kernel, routine

# A squared error raises the running scale by no more than this many outlier thresholds.
_MAX_SCALE_INCREASE = 4.0


@kernel
def filter_states(
    values: Floats,
    loadings: Floats,
    damping: Floats,
    variances: Floats,
    means: Floats,
    covariances: Floats,
    scales: Floats,
    settings: tuple[float, float, float],
) -> tuple[Floats, Floats, Floats]:
    """Predict each of `values`, then update `means`, `covariances` and `scales` unless it is NaN.

    `variances` are those of each state's noise and then of the observation's, in units of `scales`.
    `settings` are the number of values seen so far, the minimum learning rate of `scales`, and the
    squared standardised error above which a value is an outlier. Return the predictions, their
    variances, and the first filter's state before each value.
    """
    seen_count, min_rate, threshold = settings
    state_count, filter_count = means.shape
    predictions, spreads = (
        np.empty((len(values), filter_count)),
        np.empty((len(values), filter_count)),
    )
    states, projections = (
        np.empty((len(values), state_count)),
        np.empty((state_count, filter_count)),
    )
    totals, gains = np.empty(filter_count), np.empty(filter_count)
    for row in range(len(values)):
        for i in range(state_count):
            states[row, i] = means[i, 0]
        _advance_states(means, covariances, damping, variances)
        for k in range(filter_count):
            predictions[row, k], totals[k] = 0.0, variances[state_count, k]
        _project_covariances(covariances, loadings[row], projections)
        for i in range(state_count):
            loading = loadings[row, i]
            for k in range(filter_count):
                predictions[row, k] += loading * means[i, k]
                totals[k] += loading * projections[i, k]
        for k in range(filter_count):
            spreads[row, k] = totals[k] * scales[k]
        value = values[row]
        if math.isnan(value):
            continue
        # The first value only locates the level, so it says nothing about the scale.
        rate = max(1 / (seen_count + 1), min_rate) if seen_count else 0.0
        seen_count += 1
        for k in range(filter_count):
            squared_error, limit = (value - predictions[row, k]) ** 2, threshold * scales[k]
            standardized = min(squared_error / totals[k], _MAX_SCALE_INCREASE * limit)
            scales[k] = max(scales[k] + rate * (standardized - scales[k]), 1e-30)
            # An outlier is a jump of the level or a spike, so it moves neither trend nor season.
            excess = max(squared_error / limit - totals[k], 0.0)
            jump = excess * variances[0, k] / (variances[0, k] + variances[state_count, k])
            covariances[0, k] += jump
            projections[0, k] += jump
            totals[k] += excess
        for i in range(state_count):
            for k in range(filter_count):
                gains[k] = projections[i, k] / totals[k]
                means[i, k] += gains[k] * (value - predictions[row, k])
            for j in range(i + 1):
                entry = _get_entry_index(i, j)
                for k in range(filter_count):
                    covariances[entry, k] -= gains[k] * projections[j, k]
    return predictions, spreads, states


@routine
def _advance_states(means: Floats, covariances: Floats, damping: Floats, variances: Floats) -> None:
    """Add the drift and the slope to the level, damp the states after it, and add the noise."""
    state_count, filter_count = means.shape
    for i in range(1, len(damping)):
        diagonal, factor = _get_entry_index(i, i), damping[i]
        if i < len(damping) - 1:
            cross = _get_entry_index(i, 0)
            for k in range(filter_count):
                means[0, k] += means[i, k]
                covariances[0, k] += 2 * covariances[cross, k] + covariances[diagonal, k]
            for j in range(1, state_count):
                target, source = _get_entry_index(j, 0), _get_entry_index(i, j)
                for k in range(filter_count):
                    covariances[target, k] += covariances[source, k]
        for j in range(state_count):
            entry = _get_entry_index(i, j)
            for k in range(filter_count):
                covariances[entry, k] *= factor
        for k in range(filter_count):
            covariances[diagonal, k] *= factor
            means[i, k] *= factor
    for i in range(state_count):
        diagonal = _get_entry_index(i, i)
        for k in range(filter_count):
            covariances[diagonal, k] += variances[i, k]


@routine
def _project_covariances(covariances: Floats, loadings: Floats, projections: Floats) -> None:
    state_count, filter_count = projections.shape
    for i in range(state_count):
        for k in range(filter_count):
            projections[i, k] = 0.0
        for j in range(state_count):
            entry, loading = _get_entry_index(i, j), loadings[j]
            if loading != 0:
                for k in range(filter_count):
                    projections[i, k] += loading * covariances[entry, k]


@routine
def _get_entry_index(i: int, j: int) -> np.uintp:
    row = max(i, j)
    return np.uintp(row * (row + 1) // 2 + min(i, j))
