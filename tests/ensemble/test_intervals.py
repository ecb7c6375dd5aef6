"""The scale of the errors, the support of the designs, and the interval of R²."""

import numpy as np
import pytest
from given_ensembles import make_ensemble
from msgspec.structs import replace

from formulant.ensemble.calibration import ErrorScale, estimate_r2_interval, fit_calibration
from formulant.ensemble.support import find_input_support, find_target_support


def calibrate_without_features(targets, errors):
    calibration = fit_calibration(targets, errors, np.zeros((len(errors), 2)), np.ones(len(errors)))
    return replace(calibration, weights=(calibration.weights[0], 0, 0))


def test_interval_is_symmetric_on_power_scale_above_floor():
    outputs = make_ensemble("a", error_scale=ErrorScale(1, 0.5)).what_if({"a": [1.01, 2]})
    np.testing.assert_allclose(outputs["lower"], [1, 1 + 0.82**2])
    np.testing.assert_allclose(outputs["upper"], [1 + 0.28**2, 1 + 1.18**2])


def test_prediction_between_clusters_of_targets_is_wide_and_flagged():
    support = find_target_support(np.r_[np.linspace(-3, -2, 20), 0, np.linspace(2, 3, 20)])
    outputs = make_ensemble("a", error_scale=ErrorScale(support=support)).what_if({"a": [-2, 0, 3]})
    np.testing.assert_allclose(outputs["upper"] - outputs["prediction"], [0.18, 0.27, 0.18])
    assert outputs["flag"].tolist() == ["", "few designs near this prediction", ""]


def test_row_away_from_correlated_designs_is_wide_and_flagged():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-3, 3, 260) + rng.normal(0, 0.1, (2, 260))
    support = find_input_support({"a": a[:60], "b": b[:60]}, {"a": 0.5, "b": 0.5})
    model = make_ensemble("a + b", input_support=support)
    assert not any("few designs" in flag for flag in model.what_if({"a": a, "b": b})["flag"])
    remote = model.what_if({"a": 2, "b": -2})
    assert (remote["flag"], remote["upper"] > 3 * 0.18) == ("few designs near these inputs", True)


def test_interval_covers_targets_on_steep_part_of_response():
    rng = np.random.default_rng(0)
    a = rng.uniform(-3, 3, 5000)
    # The predicted transition is displaced at random, so errors are large only near it.
    y, prediction = (np.tanh(1.5 * x) for x in (a + rng.normal(0, 0.03, 5000), a))
    errors = np.abs(y - prediction) + 1e-3
    calibration = calibrate_without_features(y[:900], errors[:900])

    def compute_coverages(calibration):
        model = replace(make_ensemble("tanh(1.5*a)"), calibrations={"run": calibration})
        outputs = model.what_if({"a": a[900:]})
        is_covered = (outputs["lower"] <= y[900:]) & (y[900:] <= outputs["upper"])
        return is_covered.mean(), is_covered[np.abs(y[900:]) < 0.5].mean()

    assert min(compute_coverages(calibration)) > 0.8
    assert compute_coverages(replace(calibration, bins=None))[1] < 0.65


def test_bins_keep_nominal_interval_where_noise_dominates():
    rng = np.random.default_rng(0)
    a, noise = rng.uniform(-1, 1, 999), rng.normal(size=999)
    calibration = calibrate_without_features(a + noise, np.abs(noise))
    outputs = replace(make_ensemble("a"), calibrations={"run": calibration}).what_if({"a": a})
    assert np.mean(outputs["upper"] - outputs["lower"]) == pytest.approx(2 * 1.645, rel=0.07)


def test_what_if_has_flags_of_predict():
    outputs = make_ensemble("a", threshold=1).what_if({"a": [0, 1.1, 4, np.nan]})
    expected = ["", "threshold within interval", "a outside range", "a missing"]
    assert outputs["flag"].tolist() == expected


def test_r2_interval_covers_population_value_despite_rare_errors():
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        target = rng.normal(size=30)
        prediction = target + rng.normal(size=30) * np.where(rng.random(30) < 0.1, 1, 0.2)
        low, high = estimate_r2_interval(target, prediction, prediction, 0.9)
        covered.append((low <= 1 - (0.1 + 0.9 * 0.04), high - low))
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.3], abs=0.1)
    assert estimate_r2_interval(target, target, target, 0.9) == (1, 1)
