"""Estimates of the states and their rates that need no system."""

import numpy as np
from scipy.interpolate import PchipInterpolator

from formulant.arrays import Floats
from formulant.symbolic.ode.experiments import Experiment, Measurements
from formulant.tables.time.smoothing import estimate_curve

_MIN_LOGARITHMIC_RATIO = 10  # positive values that span more are smoothed as logarithms


def estimate_states(data: Measurements, *, is_smoothed: bool = True) -> tuple[Floats, Floats]:
    """Return the states and their rates (row, state), with NaN for an unobserved state.

    Unless `is_smoothed`, interpolate: a smoother takes an undersampled oscillation for noise.
    """
    parts = [
        [_estimate_state(experiment, state, is_smoothed) for state in range(len(data.counts))]
        for experiment in data.experiments
    ]
    states, rates = np.concatenate(parts, axis=2).transpose(1, 2, 0)
    return np.ascontiguousarray(states), rates


def _estimate_state(experiment: Experiment, state: int, is_smoothed: bool) -> Floats:
    is_known = ~np.isnan(experiment.observations[:, state])
    times, values = experiment.times[is_known], experiment.observations[is_known, state]
    distinct, codes = np.unique(times, return_inverse=True)
    if len(distinct) < 2:
        return np.full((2, len(is_known)), [[values.mean() if len(values) else np.nan], [np.nan]])
    is_logarithmic = 0 < _MIN_LOGARITHMIC_RATIO * values.min() < values.max()
    values = np.log(values) if is_logarithmic else values
    if is_smoothed:
        curve = estimate_curve(times, values)
    else:
        curve = PchipInterpolator(distinct, np.bincount(codes, values) / np.bincount(codes))
    positions = np.clip(experiment.times, times[0], times[-1])
    levels, slopes = curve(positions, 0), curve(positions, 1)
    return (
        np.exp(levels) * [np.ones(len(levels)), slopes]
        if is_logarithmic
        else np.array([levels, slopes])
    )
