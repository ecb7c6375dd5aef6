"""Gross errors, such as a misplaced decimal point, which would dominate a least-squares fit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.ode.experiments import Experiment

_MIN_VALUE_COUNT = 12
_MAX_OUTLIER_FRACTION = 0.03  # and at least one value
_RANGE_FACTOR = 1.0  # an outlier is this many ranges outside the range of the other values
_STEP_FACTOR = 2.0  # and this many times as far from both neighbours as any other step is long


def drop_outliers(experiment: Experiment) -> tuple[Experiment, list[tuple[int, float]]]:
    """Make gross errors missing values. Also return the state's index and the value of each."""
    observations, dropped = experiment.observations.copy(), []
    for state, column in enumerate(observations.T):
        rows = np.flatnonzero(~np.isnan(column))
        for row in rows[list(_find_spikes(column[rows]))]:
            dropped.append((state, float(column[row])))
            column[row] = np.nan
    return replace(experiment, observations=observations), dropped


def _find_spikes(values: Floats) -> Iterator[int]:
    """The first and the last value are exempt, since a transient can look the same there."""
    if len(values) < _MIN_VALUE_COUNT:
        return
    before, after = values[1:-1] - values[:-2], values[1:-1] - values[2:]
    heights = np.where(before * after > 0, np.minimum(np.abs(before), np.abs(after)), 0)
    candidates = 1 + np.argsort(-heights)[: max(int(_MAX_OUTLIER_FRACTION * len(values)), 1)]
    others = np.delete(values, candidates)
    margin, max_step = _RANGE_FACTOR * np.ptp(others), np.abs(np.diff(others)).max()
    for index in candidates.tolist():
        is_outside = not others.min() - margin <= values[index] <= others.max() + margin
        if is_outside and heights[index - 1] > _STEP_FACTOR * max_step > 0:
            yield index
