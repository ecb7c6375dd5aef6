"""The likelihood of a trajectory, under noise between constant and proportional to the state."""

from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.symbolic.ode.experiments import Measurements

# The fraction of the variance at a state's largest value that does not shrink with the state.
_CONSTANT_FRACTIONS = np.array([1, 0.1, 1e-2, 1e-3, 1e-4])
_PROPORTIONAL_PENALTY = 1.0  # nats
# Below this relative variance a fit is exact: rounding and the errors of solvers earn no terms.
EXACT_VARIANCE = 1e-9


@dataclass(frozen=True)
class Noise:
    """A residual's variance is that of its state over its weight."""

    constant_fraction: float
    variances: Floats  # of each state, relative to its squared scale
    autocorrelations: Floats  # of each state at lag 1; 0 unless it shortens the description
    deviance: float  # the negative log-likelihood, up to a constant


def compute_weights(data: Measurements, states: Floats, constant_fraction: float) -> Floats:
    """Return the weight (row, state) of each observation, and 0 where there is none."""
    squared_scales = np.square(data.grid.scales)
    shapes = constant_fraction * squared_scales + (1 - constant_fraction) * np.square(states)
    return np.where(data.is_observed, 1 / shapes, 0.0)


def estimate_noise(data: Measurements, states: Floats) -> Noise:
    """Return the most likely noise model for the residuals of `states`."""
    counts, scales = data.counts, data.grid.scales
    residuals = np.where(data.is_observed, data.grid.observations - states, 0.0) / scales
    fractions = _CONSTANT_FRACTIONS[:, None, None]
    shapes = fractions + (1 - fractions) * np.square(states / scales)
    variances = (np.square(residuals) / shapes).sum(axis=1) / np.maximum(counts, 1)
    offsets = np.log(shapes[:, data.is_observed]).sum(axis=1) / 2
    offsets[1:] += _PROPORTIONAL_PENALTY
    if (variances[0] < EXACT_VARIANCE).all():
        # The lowest offset, so that no inexact fit wins by its noise model alone.
        deviance = float(offsets[-1]) + _sum_logs(counts, variances[0])
        return Noise(1.0, variances[0], np.zeros_like(scales), deviance)
    best = int(np.argmin(offsets + np.log(variances + EXACT_VARIANCE) @ counts / 2))

    standardized = (residuals / np.sqrt(shapes[best])).ravel()
    earlier, later = data.consecutive_cells
    products = standardized[earlier] * standardized[later]
    covariances = np.bincount(earlier % len(counts), products, len(counts))
    correlations = np.clip(covariances / (counts * variances[best] + 1e-300), 0, 0.99)
    penalties = np.log(np.maximum(counts, 1)) / 2
    is_correlated = -counts / 2 * np.log1p(-np.square(correlations)) > penalties
    correlations *= is_correlated
    deviance = _sum_logs(counts, variances[best] * (1 - np.square(correlations)))
    deviance += offsets[best] + penalties @ is_correlated
    return Noise(float(_CONSTANT_FRACTIONS[best]), variances[best], correlations, float(deviance))


def _sum_logs(counts: Integers, variances: Floats) -> float:
    return float(counts @ np.log(variances + EXACT_VARIANCE)) / 2
