"""Model identification: the power transform, seasons and lag order of a training series."""

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.forecast.calendar import DAYS_PER_YEAR
from formulant.forecast.features import PowerTransform, build_fourier_terms
from formulant.tables.time.timeline import build_lag_matrix

# On the standardised scale: the noise variance of a series that is exactly predictable.
MIN_NOISE_VARIANCE = 1e-18
# In units of deviance: a series stays untransformed unless a transform is clearly better.
TRANSFORM_PENALTY = 3

_MAX_HARMONICS, _MAX_SEASONAL_LAG = 12, 2016
# In units of deviance. A detected season is the best of many lengths, so it must gain more.
_HARMONIC_PENALTY, _DETECTION_PENALTY, _FRACTIONAL_SEASON_PENALTY = 6, 24, 8
_PERIODOGRAM_PADDING, _MIN_CYCLES = 32, 3


def build_imputed_lags(scaled: Floats, lag_count: int) -> tuple[Floats, Booleans]:
    """Return the lags (latest last) of each step from `lag_count` on, and which can be fitted.

    Missing values are interpolated linearly. The value after a missing one is then not fitted,
    since it would leak into its lags. If that leaves too few, they are forward-filled instead.
    """
    steps, is_known = np.arange(len(scaled)), ~np.isnan(scaled)
    is_usable = is_known[lag_count:] & is_known[lag_count - 1 : -1]
    if 2 * is_usable.sum() > is_known[lag_count:].sum():
        imputed = np.interp(steps, steps[is_known], scaled[is_known])
    else:
        source_steps = np.maximum.accumulate(np.where(is_known, steps, np.argmax(is_known)))
        imputed, is_usable = scaled[source_steps], is_known[lag_count:]
    return build_lag_matrix(imputed, lag_count), is_usable


def get_max_order(values: Floats) -> int:
    return int(np.clip(np.count_nonzero(~np.isnan(values)) // 5, 1, 60))


def select_order(scaled: Floats, regressors: Floats, max_order: int, penalty: float) -> int:
    """Return the lag count that minimises an information criterion; `penalty` 2 gives the AIC."""
    deviances = _compute_nested_deviances(*_build_regression(scaled, regressors, max_order))
    deviances = deviances[regressors.shape[1] + 1 :]
    return 1 + int(np.argmin(deviances + penalty * np.arange(len(deviances))))


def rank_powers(values: Floats, regressors: Floats) -> list[float]:
    """Rank the powers that `values` allow by the likelihood of an autoregression on their scale."""
    minimum, maximum, order = np.nanmin(values), np.nanmax(values), min(get_max_order(values), 8)
    if minimum < 0 or minimum == maximum:
        return [1.0]
    # Zeros would make the Jacobian of the square root infinite.
    mean_log = np.nanmean(np.log(np.maximum(values[order:], maximum / 100 * (not minimum))))
    deviances = {}
    for power in (1.0, 0.5, 0.0) if minimum > 0 else (1.0, 0.5):
        transform = PowerTransform.from_values(values, power)
        features, target = _build_regression(transform.apply(values), regressors, order)
        log_jacobian = (power - 1) * mean_log + np.log((power or 1) / transform.std)
        deviance = _compute_nested_deviances(features, target)[-1]
        deviances[power] = deviance - 2 * len(target) * log_jacobian
    deviances[1.0] -= TRANSFORM_PENALTY
    return sorted(deviances, key=deviances.__getitem__)


def select_seasonal_lag(values: Floats, seasons: tuple[float, ...]) -> int:
    """Return the season with the least seasonal naive error among those seen twice, or else 1."""
    errors = {
        lag: np.abs(values[lag:] - values[:-lag])
        for lag in map(round, seasons)
        if 2 * lag <= len(values) - 4 and lag <= _MAX_SEASONAL_LAG
    }
    means = {lag: np.nanmean(error) for lag, error in errors.items() if not np.isnan(error).all()}
    return min(means, key=means.__getitem__, default=1)


def detect_seasons(scaled: Floats) -> tuple[float, ...]:
    """Find at most one season: a cycle whose phase is too stable for the lags alone to explain."""
    steps, order = np.arange(len(scaled)), min(get_max_order(scaled), 12)
    trend = np.column_stack([steps**0, steps / len(steps)])
    features, target = _build_regression(scaled, trend, order)
    if len(target) < 3 * features.shape[1] + 20:
        return ()
    rows, peaks = steps[order:][build_imputed_lags(scaled, order)[1]], set()
    first_bin = _MIN_CYCLES * _PERIODOGRAM_PADDING
    # Removing the trend exposes the largest cycle; removing one lag too exposes the sharpest.
    for removed in (features[:, :2], features[:, :3]):
        residuals = np.zeros(_PERIODOGRAM_PADDING * len(steps))
        residuals[rows] = target - removed @ np.linalg.lstsq(removed, target)[0]
        amplitudes = np.abs(np.fft.rfft(residuals))[first_bin:]
        peaks.add(len(residuals) / (first_bin + int(np.argmax(amplitudes))))
    threshold = _compute_nested_deviances(features, target)[-1] - _DETECTION_PENALTY
    candidates = []
    for length in {peak * multiple for peak in peaks for multiple in (1, 2, 3)}:
        if _MIN_CYCLES * length > len(steps):
            continue
        # An integer number of steps is far more probable, so it needs less evidence.
        for season, penalty in ((round(length), 0), (length, _FRACTIONAL_SEASON_PENALTY)):
            harmonics = tuple(season / k for k in range(1, min(int(season // 2), 4) + 1))
            extended = np.column_stack([features, build_fourier_terms(rows, harmonics)])
            deviances = _compute_nested_deviances(extended, target)[features.shape[1] + 2 :: 2]
            criteria = deviances + _HARMONIC_PENALTY * np.arange(len(harmonics))
            candidates.append((criteria.min() + penalty, float(season)))
    criterion, season = min(candidates, default=(threshold, 0.0))
    return (season,) if criterion < threshold else ()


def select_harmonics(scaled: Floats, seasons: tuple[float, ...]) -> tuple[float, ...]:
    """Return the periods of the harmonics of `seasons` that lower the penalised deviance."""
    steps, order = np.arange(len(scaled)), min(get_max_order(scaled), 3)
    periods: tuple[float, ...] = ()
    for season in (season for season in seasons if 1.5 * season <= len(scaled)):
        columns = [np.ones(len(steps)), steps / len(steps), build_fourier_terms(steps, periods)]
        features, target = _build_regression(scaled, np.column_stack(columns), order)
        rows = steps[order:][build_imputed_lags(scaled, order)[1]]
        harmonic_count = int(min(season // 2, _MAX_HARMONICS, len(target) // 6))
        # 52 weeks and 365 days usually stand for a year, against which they would drift.
        years = (year for year in (DAYS_PER_YEAR / 7, DAYS_PER_YEAR) if int(year) == season)
        candidates = []
        for length in (season, *years):
            harmonics = tuple(length / k for k in range(1, harmonic_count + 1))
            extended = np.column_stack([features, build_fourier_terms(rows, harmonics)])
            deviances = _compute_nested_deviances(extended, target)[features.shape[1] :: 2]
            candidates += [
                (deviance + _HARMONIC_PENALTY * k, harmonics[:k])
                for k, deviance in enumerate(deviances)
            ]
        periods += min(candidates)[1]
    return periods


def _build_regression(scaled: Floats, regressors: Floats, order: int) -> tuple[Floats, Floats]:
    """Return the features (`regressors`, then lags 1 to `order`) and target of the usable rows."""
    lags, is_usable = build_imputed_lags(scaled, order)
    features = np.column_stack([regressors[order : len(scaled)], lags[:-1, ::-1]])
    return features[is_usable], scaled[order:][is_usable]


def _compute_nested_deviances(features: Floats, target: Floats) -> Floats:
    """Return -2 log-likelihood of the regressions on the first 0, 1, 2, ... columns."""
    # The small ridge keeps a column that is collinear with earlier ones from explaining anything.
    ridge = 1e-7 * np.eye(features.shape[1], features.shape[1] + 1)
    augmented = np.vstack([np.column_stack([features, target]), ridge])
    residual_sums = np.cumsum(np.asarray(np.linalg.qr(augmented, mode="r"))[::-1, -1] ** 2)[::-1]
    variances: Floats = np.maximum(residual_sums / max(len(target), 1), 1e4 * MIN_NOISE_VARIANCE)
    return len(target) * np.log(variances)
