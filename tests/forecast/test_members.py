import numpy as np
import pytest
from msgspec.structs import replace
from scipy.signal import lfilter

from formulant.filters import SigmaPointFilter
from formulant.filters.variants import build_sigma_rule
from formulant.forecast.aggregation import compute_member_weights, prepend_ensembles
from formulant.forecast.features import PowerTransform, RegressorState
from formulant.forecast.identification import detect_seasons, rank_powers, select_harmonics
from formulant.forecast.member import Backtest, evaluate_network
from formulant.forecast.model_selection import select_candidate
from formulant.forecast.network_kernel import filter_weights, invert_moving_average
from formulant.forecast.pool import (
    TransformedSeries,
    generate_linear_specs,
    generate_network_specs,
)

STEPS = np.arange(300)
NOISE = lfilter([1, 0.5], [1, -0.6], np.random.default_rng(0).normal(0, 0.3, 300))
SERIES = 10 + np.sin(STEPS * np.pi / 3) + NOISE
NO_ORIGINS = np.arange(0)


def build_series(values, split, periods, power):
    state = RegressorState.from_inputs(np.empty((split, 0)), periods)
    regressors = state.generate_regressors(np.empty((len(values), 0)))[1]
    transform = PowerTransform.from_values(values[:split], power)
    return TransformedSeries(values[:split], state, regressors, transform)


@pytest.mark.parametrize("variant", ["sr-ukf", "sr-cdkf"])
def test_weight_filter_step_matches_general_filter(variant):
    rng = np.random.default_rng(1)
    weights, root = rng.normal(size=11), np.tril(rng.normal(0, 0.03, (11, 11)))
    features = rng.normal(size=3)

    def compute_output(weights):
        return evaluate_network(weights[None], features[None])[0]

    prior_output = compute_output(weights)
    target = prior_output + 0.2
    model = SigmaPointFilter(lambda state: state, compute_output, 0, 0.05, variant, compile=False)
    expected = model.start(weights, root @ root.T).update(target)
    rows, settings = np.array([[*features, target]]), (0.05, 1.0, -99.0, 99.0)
    rule, snapshots = build_sigma_rule(variant, 11), np.empty((1, 11))
    predictions = filter_weights(rows, weights, root, rule, settings, np.array([0]), snapshots)
    assert predictions[0] == pytest.approx(prior_output)
    np.testing.assert_allclose(weights, expected.mean, 0, 1e-9)
    np.testing.assert_allclose(root @ root.T, expected.covariance, 0, 1e-9)


def test_moving_average_inversion_recovers_innovations():
    innovations = np.random.default_rng(2).normal(size=(30, 2))
    rows = np.vstack([np.zeros((3, 2)), lfilter([1, 0.5, 0, -0.2], [1], innovations, axis=0)])
    invert_moving_average(rows, np.array([-0.2, 0, 0.5]))
    np.testing.assert_allclose(rows[3:], innovations)


def test_forecast_path_equals_imputation_of_missing_values():
    series = build_series(SERIES, 250, (6.0,), power=0.5)
    regressors = series.regressors[250:]
    truncated = np.append(SERIES[250:260], np.full(9, np.nan))
    for spec in (*generate_linear_specs([series], 6), *generate_network_specs([series], 0)):
        member = spec.fit(series.values, series.regressors)
        path = member.filter_values(SERIES[250:], regressors, np.array([3, 10]), 9)[2][1]
        imputed = member.filter_values(truncated, regressors, NO_ORIGINS, 0)[1]
        np.testing.assert_allclose(path, imputed[10:], 1e-10, err_msg=spec.name)


def test_forgetting_factor_tracks_level_shift():
    values = np.random.default_rng(3).normal(size=600) + 3.0 * (np.arange(600) > 400)
    series = build_series(values, 400, (), power=1)
    spec = next(spec for spec in generate_linear_specs([series], 1) if spec.forgetting_factor < 1)
    member = spec.fit(series.values, series.regressors)

    def compute_mse(member):
        predictions = member.filter_values(values[400:], series.regressors[400:], NO_ORIGINS, 0)[1]
        return np.mean((predictions[-80:] - 3) ** 2)

    assert compute_mse(member) < compute_mse(replace(member, forgetting_factor=1.0)) / 2


def test_ensembles_weight_members_by_loss():
    losses, predictions = np.arange(1.0, 11), np.arange(10.0) ** 2
    assert compute_member_weights(losses, np.array(0.0)) == pytest.approx(np.full(10, 0.1))
    assert compute_member_weights(losses, np.array(1000.0))[0] > 0.99
    combined = prepend_ensembles(predictions, losses, np.array(0.0), np.array(100.0))
    assert combined[:3] == pytest.approx([predictions.mean(), predictions[:7].mean(), 9])


def test_ensembles_ignore_divergent_member():
    predictions = np.array([[1.0, 2, 3, 4, 5], [1, 2, 3, 4, 1e9], [1e6, 1e6, 1e6, 1e6, 4]])
    combined = prepend_ensembles(predictions, np.ones(5), np.array(0.0), np.array(10.0))
    np.testing.assert_allclose(combined[:, 0], [3, 2.6, 1e6])
    np.testing.assert_array_equal(combined[:, 3:], predictions)


@pytest.mark.parametrize(("error_std", "expected_index"), [(0.3, 2), (0.97, 0)])
def test_candidate_is_selected_only_if_significantly_better(error_std, expected_index):
    predictions = np.random.default_rng(4).normal(size=(200, 3)) * [1, 2, error_std]
    backtest = Backtest(np.zeros(200), predictions, NO_ORIGINS, np.empty((0, 1, 3)))
    assert select_candidate(backtest, 1, 0, 1.0) == expected_index


def test_exponential_growth_selects_log_transform():
    values = np.exp(np.cumsum(np.random.default_rng(5).normal(0.02, 0.1, 300)))
    assert rank_powers(values, np.ones((300, 1)))[0] == 0
    assert rank_powers(SERIES - 10, np.ones((300, 1))) == [1]


def test_season_of_52_weeks_is_refined_to_a_year():
    weeks = np.arange(1500)
    values = np.sin(2 * np.pi * weeks * 7 / 365.25) + np.random.default_rng(6).normal(0, 0.3, 1500)
    assert select_harmonics(values, (52,)) == pytest.approx((52.18,), abs=0.01)


def test_season_is_detected_without_false_positives():
    rng = np.random.default_rng(7)
    assert detect_seasons(np.sin(STEPS * np.pi / 10) + rng.normal(0, 0.5, 300)) == (20,)
    for _ in range(10):
        assert not detect_seasons(lfilter([1], [1, -1.2, 0.6], rng.normal(size=300)))
