"""The fit of structural members, by Bayesian averaging over a bank of Kalman filters.

A few dozen values cannot identify the variances of a level, a trend and a season, so none is
estimated. Each filter has one draw from their prior, and is weighted by its predictive likelihood.
The mixture is then collapsed to one filter with the same mean and covariance. Exponential
smoothing, the damped trend and the Theta method are special cases of the model.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from formulant.arrays import Floats
from formulant.forecast.features import TRANSFORM_PREFIXES, PowerTransform
from formulant.forecast.structural_kernel import filter_states
from formulant.forecast.structural_member import (
    TREND_STATE_COUNT,
    StructuralMember,
)

MAX_HARMONICS = 12

_MIN_CYCLES, _TIME_SCALES_PER_SERIES = 1.5, 25
_DIFFUSE_VARIANCE = 1e6
# Among many zeros, the other values are what is forecast, and not outliers.
_MAX_ZERO_FRACTION, _GAUSSIAN_DOF = 0.2, 1000.0

# The prior, tuned on the M1 and Tourism competitions. A range is that of a uniform log variance.
_FILTER_COUNT = 64
_PRIOR_RANGES = {
    "observation": (-3, 6.5),
    "deviation": (-6, 4),
    "slope": (-8, -1),
    "drift": (-5.5, 3),
    "season": (-3, 6),
    "season change": (-4, 0.5),
}
# These are per step of a yearly series; see `get_time_scale`.
_DRIFT_DECAY, _SLOPE_DECAY, _DEVIATION_DECAY, _SCALE_RATE = 0.01, 0.45, 0.25, 0.08
# The degrees of freedom of the Student t errors.
_DOF = 5.0
# Below 1, because no filter is the true model.
_LIKELIHOOD_POWER = 0.6


class StructuralFit(NamedTuple):
    member: StructuralMember
    evidence: float
    """The log likelihood of the values in their own units, up to a constant."""
    predictions: Floats
    """Of each training value from the earlier ones, on the member's scale."""


class _Bank(NamedTuple):
    damping: Floats
    variances: Floats
    covariances: Floats
    scale_rate: float


def list_harmonics(seasons: tuple[float, ...], step_count: int) -> tuple[float, ...]:
    """Return the periods of the harmonics of each season that `step_count` steps can show."""
    periods = (
        season / order
        for season in seasons
        if _MIN_CYCLES * season <= step_count
        for order in range(1, min(int(season // 2), MAX_HARMONICS) + 1)
    )
    return tuple(dict.fromkeys(periods))


def get_time_scale(season: float, step_count: int) -> float:
    """Return the steps in which a trend changes as much as that of a yearly series does in one."""
    return max(season, step_count // _TIME_SCALES_PER_SERIES)


def fit_structural_member(
    values: Floats, loadings: Floats, periods: tuple[float, ...], season: float, power: float
) -> StructuralFit:
    """Fit on the scale `power`. `season` is 1 if there is none."""
    time_scale = get_time_scale(season, len(values))
    bank = _draw_bank(periods, season, time_scale)
    transform = PowerTransform.from_values(values, power)
    scaled, filter_count = transform.apply(values), bank.variances.shape[1]
    means, covariances = np.zeros((loadings.shape[1], filter_count)), bank.covariances.copy()
    rows = np.flatnonzero(~np.isnan(values))
    dof = _GAUSSIAN_DOF if np.mean(values[rows] == 0) > _MAX_ZERO_FRACTION else _DOF
    means[0], threshold = scaled[rows[0]], 0.4 * dof * time_scale**0.4
    scales = np.full(filter_count, _estimate_scale(scaled[rows], round(season)))
    settings = (0.0, bank.scale_rate, threshold)
    predictions, variances, _ = filter_states(
        scaled, loadings, bank.damping, bank.variances, means, covariances, scales, settings
    )
    rows = rows[1:]
    ratios = (scaled[rows, None] - predictions[rows]) ** 2 / (dof * variances[rows])
    likelihoods = -0.5 * (np.log(variances[rows]) + (dof + 1) * np.log1p(ratios)).sum(axis=0)
    weights = np.exp(_LIKELIHOOD_POWER * (likelihoods - likelihoods.max()))
    evidence = likelihoods.max() + np.log(weights.sum()) / _LIKELIHOOD_POWER
    evidence += len(rows) * np.log((power or 1) / transform.std)
    evidence += (power - 1) * np.log(values[rows]).sum() if power < 1 else 0

    weights /= weights.sum()
    mean = means @ weights
    deviations = means - mean[:, None]
    between = ((deviations * weights) @ deviations.T)[np.tri(len(mean), dtype=bool)]
    member = StructuralMember(
        name=f"{TRANSFORM_PREFIXES[power]}structural model",
        transform=transform,
        damping=bank.damping,
        variances=bank.variances @ (weights * scales),
        mean=mean,
        covariance=covariances @ (weights * scales) + between,
        scale=1.0,
        scale_rate=bank.scale_rate,
        outlier_threshold=threshold,
    )
    return StructuralFit(member, float(evidence), predictions @ weights)


def _estimate_scale(scaled: Floats, seasonal_lag: int) -> float:
    """Return a starting noise variance, from the errors of the better naive forecast."""
    lags = {1, seasonal_lag if seasonal_lag + 2 < len(scaled) else 1}
    error = min(np.abs(scaled[lag:] - scaled[:-lag]).mean() for lag in lags)
    return float(error**2 / 2 + 1e-20)


@lru_cache(maxsize=32)
def _draw_bank(periods: tuple[float, ...], season: float, time_scale: float) -> _Bank:
    """Draw the variances, relative to the sum of the level's, the deviation's and the noise's."""
    low, high = np.array([*_PRIOR_RANGES.values(), (0, 2)]).T[..., None]
    points = _generate_quasirandom_points(len(low), _FILTER_COUNT)
    draws = low + (high - low) * points
    observation, deviation, slope, drift, amplitude, change = np.exp(draws[:-1])
    total = 1 + observation + deviation
    damping = 1 - np.array(
        [0, _DRIFT_DECAY / time_scale, _SLOPE_DECAY / time_scale**0.5, _DEVIATION_DECAY]
    )
    # A season is smooth to an unknown degree: its harmonics fall with a power from 0 to 2.
    spectrum = np.repeat(periods, 2)[:, None] ** draws[-1]
    spectrum = 2 * spectrum / spectrum.sum(axis=0)
    # A finer series drifts less in a step, but the largest draws remain, for a steep trend.
    drift /= time_scale ** (1.5 * (1 - points[3] ** 8))
    trend = np.array([1 / total, drift, slope, deviation / total])
    trend[1:3] *= 1 - damping[1:3, None] ** 2
    variances = np.vstack([trend, spectrum * change / season, observation / total])
    stationary = trend[1:] / (1 - damping[1:, None] ** 2)
    initial = np.vstack([np.full_like(total, _DIFFUSE_VARIANCE), stationary, spectrum * amplitude])
    rows, columns = np.tril_indices(TREND_STATE_COUNT + 2 * len(periods))
    covariances = initial[rows] * (rows == columns)[:, None]
    return _Bank(damping, variances, covariances, _SCALE_RATE / time_scale**0.5)


def _generate_quasirandom_points(dimension_count: int, point_count: int) -> Floats:
    """Return an additive recurrence in the unit cube, which covers it more evenly than chance."""
    increments = np.sqrt([2, 3, 5, 7, 11, 13, 17][:dimension_count])
    return np.asarray((0.5 + np.outer(increments, np.arange(point_count))) % 1)
