"""A sample of long or many experiments, on which a search is quick."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.ode.experiments import Experiment
from formulant.symbolic.ode.signals import Signal

_MAX_ROW_COUNT = 600
_MIN_EXPERIMENT_ROWS = 50
# A stride may add this fraction of a column's variance to half its mean squared step.
_MAX_SEMIVARIANCE = 0.1


def sample_experiments(experiments: Sequence[Experiment]) -> dict[int, Experiment]:
    """Return some experiments by index. Each is thinned while that resolves it, and then cut."""
    lengths = np.array([len(experiment.times) for experiment in experiments])
    if lengths.sum() <= _MAX_ROW_COUNT:
        return dict(enumerate(experiments))
    count = int(_MAX_ROW_COUNT / np.minimum(lengths, _MIN_EXPERIMENT_ROWS).mean())
    indices = np.unique(np.linspace(0, len(experiments) - 1, count).round().astype(int))
    row_count = max(_MAX_ROW_COUNT // len(indices), _MIN_EXPERIMENT_ROWS)
    return {index: _thin_experiment(experiments[index], row_count) for index in indices.tolist()}


def _thin_experiment(experiment: Experiment, row_count: int) -> Experiment:
    """Thin the observations of each state separately, since they may be in different rows."""
    inputs = experiment.compute_drivers()[:, 1:, 0].T
    known_rows = [np.flatnonzero(~np.isnan(column)) for column in experiment.observations.T]
    is_kept, end = np.arange(len(experiment.times)) == 0, len(experiment.times)
    for rows, column in zip(known_rows, experiment.observations.T, strict=True):
        stride = math.ceil(len(rows) / row_count) or 1
        while stride > 1 and not _is_resolved(column[rows], stride):
            stride //= 2
        is_kept[rows[::stride]] = True
        if len(rows) > stride * row_count:
            end = min(end, rows[stride * row_count])
    thinned = experiment.take(np.flatnonzero(is_kept[:end]))
    # Each knot of an input costs a step, so a smooth input is thinned too.
    stride = math.ceil(end / len(thinned.times))
    signals = [
        Signal.from_samples(thinned.times, values[:end][is_kept[:end]], False)
        if not signal.is_stepwise and _is_resolved(values, stride, has_noise=False)
        else signal
        for signal, values in zip(experiment.inputs, inputs, strict=True)
    ]
    return replace(thinned, inputs=tuple(signals))


def _is_resolved(values: Floats, stride: int, has_noise: bool = True) -> bool:
    """Shorter lags are tested too, since a stride can be a multiple of a period."""
    lags = np.unique(np.geomspace(1, stride, 8).astype(int))
    semivariances = np.array([np.mean(np.square(values[k:] - values[:-k])) / 2 for k in lags])
    excess = semivariances.max() - has_noise * semivariances[0]
    return bool(excess <= _MAX_SEMIVARIANCE * values.var())
