import numpy as np
import pytest
from scipy.linalg import block_diag

from formulant.forecast.structural_kernel import filter_states
from formulant.forecast.structural_pool import fit_structural_pool

STEPS = np.arange(80)
SERIES = 30 + 0.2 * STEPS + 3 * np.sin(STEPS * np.pi / 2) + np.random.default_rng(0).normal(size=80)


def test_bank_matches_textbook_kalman_filters():
    rng = np.random.default_rng(1)
    values, damping = rng.normal(size=20), np.array([1, 0.99, 0.6, 0.8])
    values[7] = np.nan
    loadings = np.column_stack([np.tile([1, 0, 0, 1], (20, 1)), rng.normal(size=(20, 2))])
    variances, covariances = rng.uniform(0.1, 1, (7, 3)), np.eye(6)[np.tril_indices(6)]
    predictions, spreads, _ = filter_states(
        values,
        loadings,
        damping,
        variances,
        np.zeros((6, 3)),
        np.repeat(covariances[:, None], 3, axis=1),
        np.ones(3),
        (np.inf, 0.0, 1e9),
    )
    transition = block_diag(np.diag(damping), np.eye(2))
    transition[0, 1:3] = 1
    for index, (*state_noise, noise) in enumerate(variances.T):
        mean, covariance = np.zeros(6), np.eye(6)
        for row, (value, loading) in enumerate(zip(values, loadings, strict=True)):
            mean = transition @ mean
            covariance = transition @ covariance @ transition.T + np.diag(state_noise)
            variance = loading @ covariance @ loading + noise
            actual = predictions[row, index], spreads[row, index]
            assert actual == pytest.approx((loading @ mean, variance))
            if not np.isnan(value):
                gain = covariance @ loading / variance
                mean = mean + gain * (value - loading @ mean)
                covariance = covariance - variance * np.outer(gain, gain)


def test_forecast_path_equals_imputation_of_missing_values():
    ensemble = fit_structural_pool(SERIES[:60], (4.0,), 1, (1.0, 0.5, 0.0)).ensemble
    regressors = ensemble.regressor_state.generate_regressors(np.empty((20, 0)))[1]
    truncated = np.where(STEPS < 65, SERIES, np.nan)[60:]
    for member in ensemble.structural_members:
        path = member.filter_values(SERIES[60:], regressors, np.array([2, 5]), 9)[2][1]
        imputed = member.filter_values(truncated, regressors, np.arange(0), 0)[1]
        np.testing.assert_allclose(path, imputed[5:14], 1e-10)


def test_steep_trend_of_weekly_series_is_extrapolated():
    line = 200 - 3.0 * STEPS[:44]
    values = line[:36] + np.random.default_rng(3).normal(size=36)
    ensemble = fit_structural_pool(values, (52.0,), 1, (1.0,)).ensemble
    forecast = ensemble.filter_values(np.full(8, np.nan), np.empty((8, 0)))[1].one_step[:, 0]
    assert forecast == pytest.approx(line[36:], abs=2)


def test_level_shift_is_not_extrapolated_as_trend():
    values = np.random.default_rng(2).normal(0, 0.3, 30).cumsum() + 20 * (STEPS[:30] > 24)
    ensemble = fit_structural_pool(values, (), 1, (1.0,)).ensemble
    forecast = ensemble.filter_values(np.full(6, np.nan), np.empty((6, 0)))[1].one_step[:, 0]
    assert forecast == pytest.approx([values[-1]] * 6, abs=1.5)
