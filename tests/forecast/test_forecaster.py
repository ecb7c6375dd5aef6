import copy
import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from formulant import Forecaster
from formulant.errors import DataWarning, InputError

STEPS = np.arange(1200)
SIGNAL = 50 + 0.1 * STEPS + 5 * np.sin(STEPS * np.pi / 6)
SERIES = SIGNAL + lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=1200))
SERIES[[40, 41, 150, 310, 311, 312]] = np.nan
HISTORY, NEW_VALUES = SERIES[:300], SERIES[300:]

pytestmark = pytest.mark.filterwarnings("ignore::formulant.errors.DataWarning")


def make_forecaster(**settings):
    """Omit formula members, whose search takes long to compile."""
    return Forecaster(work=0, **{"n_jobs": 1} | settings)


@cache
def fit_history(value_count):
    return make_forecaster(season=12).fit(SERIES[:value_count])


@pytest.fixture(scope="module")
def fitted():
    return fit_history(len(HISTORY))


@pytest.mark.parametrize(("start", "max_mse"), [(180, 1.3), (300, 1.15)])
def test_trend_and_season_error_approaches_noise(start, max_mse):
    fitted = fit_history(start)
    assert np.nanmean((fitted.one_step(SERIES[start:]) - SERIES[start:]) ** 2) < max_mse
    assert np.abs(fitted.predict(horizon=24) - SIGNAL[start : start + 24]).max() < 2


@pytest.mark.parametrize("change_index", [0, 11, 60])
@pytest.mark.parametrize("value_count", [180, 300])
def test_predictions_are_independent_of_later_values(value_count, change_index):
    fitted = fit_history(value_count)
    changed = NEW_VALUES[:100].copy()
    changed[change_index:] = -1e3 * np.arange(100 - change_index)
    for method in (fitted.one_step, fitted.one_step_interval):
        before, after = np.array(method(NEW_VALUES[:100])), np.array(method(changed))
        np.testing.assert_allclose(
            after[..., : change_index + 1], before[..., : change_index + 1], 1e-12
        )
        assert not np.allclose(after, before)


@pytest.mark.parametrize("start", [180, 300])  # structural members, and models of the lags
def test_sequential_updates_match_one_step(start):
    values = SERIES[start : start + 16].copy()
    values[10:13] = np.nan
    fitted = fit_history(start)
    online, predictions = copy.deepcopy(fitted), []
    for value in values:
        predictions.append(online.predict(1)[0])
        online.update(value)
    np.testing.assert_allclose(predictions, fitted.one_step(values), 1e-10)


def test_intervals_have_nominal_coverage_and_widen(fitted):
    lower, upper = fitted.one_step_interval(NEW_VALUES)
    assert 0.87 < np.mean((lower <= NEW_VALUES) & (upper >= NEW_VALUES)) < 0.93
    lower, upper = fitted.predict_interval(12)
    assert (upper - lower)[-1] > (upper - lower)[0]


@pytest.mark.parametrize("value_count", [180, 300])
def test_save_and_pickle_preserve_state(value_count, tmp_path):
    fitted = fit_history(value_count)
    fitted.save(tmp_path / "run")
    expected = copy.deepcopy(fitted).update(NEW_VALUES[:30]).predict_interval(5)
    for restored in (Forecaster.load(tmp_path / "run"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(
            restored.update(NEW_VALUES[:30]).predict_interval(5), expected
        )


def test_result_is_independent_of_thread_count():
    fitted = fit_history(300)
    parallel = clone(fitted).set_params(n_jobs=2).fit(HISTORY)
    np.testing.assert_array_equal(parallel.predict(3), fitted.predict(3))


def test_figures_show_forecast_and_rec_curves(fitted):
    figures = fitted.figures(6)
    np.testing.assert_array_equal(figures["forecast"].data[-1].y[1:], fitted.predict(6))
    assert figures["validation"].data[0].name.startswith(fitted.selected_)


def test_formula_member_is_found_and_stored(tmp_path):
    values = [0.3]
    for _ in range(160):
        values.append(3.9 * values[-1] * (1 - values[-1]))
    Forecaster(work=100, n_jobs=1).fit(np.array(values[:140]) - 0.5).save(tmp_path / "run")
    saved = Forecaster.load(tmp_path / "run")
    assert "formula" in saved.result_.best_member.name
    np.testing.assert_allclose(
        saved.one_step(np.array(values[140:]) - 0.5) + 0.5, values[140:], 1e-4
    )


def test_networks_learn_henon_map():
    values = [0.1, 0.1]
    for _ in range(300):
        values.append(1 - 1.4 * values[-1] ** 2 + 0.3 * values[-2])
    errors = make_forecaster().fit(values[:250]).one_step(values[250:]) - values[250:]
    assert np.mean(errors**2) < 1e-5


def test_inputs_are_used_and_required():
    rng = np.random.default_rng(1)
    inputs = pd.DataFrame({"price": rng.normal(size=130)})
    values = 3 * inputs["price"].to_numpy() + rng.normal(0, 0.1, 130)
    forecaster = make_forecaster().fit(values[:120], inputs[:120])
    np.testing.assert_allclose(forecaster.predict(10, inputs[120:]), values[120:], 0, 0.4)
    with pytest.raises(InputError, match="'price' has none for step 4 of 10"):
        forecaster.predict(10, inputs[120:123])
    with pytest.raises(InputError, match="Give the inputs"):
        forecaster.one_step(values[120:])


def test_date_index_gives_season_missing_steps_and_dates():
    series = pd.Series(SERIES[:100], pd.period_range("2000-01", periods=100, freq="M"))
    forecaster = make_forecaster().fit(series.dropna())
    assert forecaster.result_.seasons == (12,)
    assert str(forecaster.dates(1)[0]).startswith("2008-05-01")
    np.testing.assert_allclose(
        forecaster.predict(3), make_forecaster(season=12).fit(SERIES[:100]).predict(3)
    )


@pytest.mark.parametrize("unit", [1e-30, 1e200])
def test_forecast_is_scale_invariant(unit):
    expected = make_forecaster(season=12).fit(SERIES[:60]).predict(3)
    assert make_forecaster(season=12).fit(SERIES[:60] * unit).predict(3) / unit == pytest.approx(
        expected, 1e-3
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("values", [0.0 * STEPS, 3.0 * STEPS + 1, 1.1 ** -STEPS.astype(float)])
def test_noiseless_series_is_extrapolated(values):
    np.testing.assert_allclose(
        make_forecaster().fit(values[:40]).predict(20), values[40:60], 1e-5, 1e-9
    )


def test_positive_series_is_tracked_below_zero():
    values = np.exp(np.random.default_rng(2).normal(size=100))
    assert make_forecaster().fit(values).one_step(np.full(40, -5.0))[-1] < -3


def test_outlier_does_not_affect_later_predictions():
    values = SERIES[:400].copy()
    values[[250, 330]] = -8765, 1e6
    forecaster = make_forecaster(season=12).fit(values[:300])
    assert np.mean((forecaster.one_step(values[300:]) - values[300:])[31:] ** 2) < 1.5
    assert "row 251" in " ".join(forecaster.result_.notes)


def test_count_intervals_are_nonnegative():
    counts = np.random.default_rng(3).poisson(0.3, 150)
    assert make_forecaster().fit(counts).predict_interval(5)[0].min() == 0


DECLINE = np.linspace(80, 4, 40) + np.random.default_rng(4).normal(0, 1, 40)


@pytest.mark.parametrize(
    ("name", "values", "bounds", "minimum"),
    [
        ("units", DECLINE.round(), None, 0),
        ("level", DECLINE, (-3, 6), -3),
        ("units", DECLINE.round(), (None, None), None),
        ("air_temp", DECLINE.round(), None, None),
        ("balance", DECLINE, None, None),
    ],
)
def test_declining_series_stops_at_its_bound(name, values, bounds, minimum):
    table = make_forecaster(bounds=bounds).fit(pd.Series(values, name=name)).predict_table(12)
    if minimum is None:
        assert table["value"][-1] < -10
    else:
        assert table["value"].min() >= table["lower"].min() == minimum
    assert table["upper"].max() <= ((bounds and bounds[1]) or np.inf)


def test_amount_on_log_scale_stays_nonnegative():
    values = np.exp(np.random.default_rng(5).normal(-0.1, 0.3, 60).cumsum())
    assert make_forecaster().fit(values).predict_interval(24)[0].min() >= 0


def test_intermittent_demand_is_forecast_near_its_mean():
    rng = np.random.default_rng(6)
    counts = (rng.random(200) < 0.2) * rng.integers(5, 15, 200)
    assert make_forecaster(horizon=5).fit(counts).predict() == pytest.approx(
        [counts.mean()] * 5, rel=0.5
    )


def test_short_series_intervals_have_nominal_coverage():
    rng, hits = np.random.default_rng(7), []
    for _ in range(40):
        values = 100 + rng.normal(0.5, 1, 26).cumsum() + rng.normal(0, 0.5, 26)
        lower, upper = make_forecaster(season=1).fit(values[:20]).predict_interval(6)
        hits.append((lower <= values[20:]) & (values[20:] <= upper))
    assert 0.85 < np.mean(hits) < 0.98


def test_only_a_series_with_lag_structure_gets_lag_models():
    rng = np.random.default_rng(8)
    cycle = lfilter([1], [1, -1.2, 0.9], rng.normal(size=90))
    assert make_forecaster(season=1).fit(cycle).model_.ensemble.members
    assert not make_forecaster(season=1).fit(rng.normal(size=90).cumsum()).model_.ensemble.members


@pytest.mark.parametrize(
    ("settings", "history", "message"),
    [
        ({}, [1.0, 2.0, 3.0], "at least 5 training values"),
        ({}, [], "no values"),
        ({}, [np.nan] * 20, "no values"),
        ({}, list("abcdefghijklmnop"), "must hold numbers"),
        ({}, np.ones((20, 2)), "one value for each step"),
        ({"season": 0}, HISTORY, "season"),
        ({"horizon": 0}, HISTORY, "horizon"),
    ],
)
def test_invalid_input_raises(settings, history, message):
    with pytest.raises(InputError, match=message):
        make_forecaster(**settings).fit(history)


def test_unfitted_forecaster_raises():
    with pytest.raises(NotFittedError):
        make_forecaster().predict()


def test_missing_codes_and_masks_equal_nan(fitted):
    coded = np.nan_to_num(SERIES[:320], nan=-9999)
    masked = np.ma.masked_equal(np.nan_to_num(SERIES[:320], nan=55), 55)
    with pytest.warns(DataWarning, match="-9999 read as missing"):
        from_codes = make_forecaster(season=12).fit(coded[:300])
    from_mask = make_forecaster(season=12).fit(masked[:300])
    expected = fitted.one_step(SERIES[300:320])
    np.testing.assert_array_equal(from_codes.one_step(coded[300:]), expected)
    np.testing.assert_array_equal(from_mask.one_step(masked[300:]), expected)
    np.testing.assert_array_equal(from_mask.one_step(list(masked[300:])), expected)
    # A single value gives no evidence of a code, so only the stored rule can identify it.
    expected = fitted.predict(2)[1:]
    np.testing.assert_allclose(from_codes.update(-9999).predict(1), expected)
    np.testing.assert_allclose(from_mask.update(np.ma.masked).predict(1), expected)


def test_missing_option_names_a_code(fitted):
    forecaster = make_forecaster(season=12, missing=[0]).fit(np.nan_to_num(HISTORY))
    np.testing.assert_array_equal(forecaster.predict(3), fitted.predict(3))


def test_pickle_and_shared_run_hold_no_training_values(tmp_path):
    values = SERIES[400:700]
    forecaster = make_forecaster(season=12, test=0.2, horizon=2).fit(values)
    payload = pickle.dumps(forecaster)
    restored = pickle.loads(payload)
    restored.save(tmp_path / "restored")
    forecaster.save(tmp_path / "shared", data=False)
    texts = "".join(path.read_bytes().decode() for path in tmp_path.glob("*/*"))
    for value in np.sort(values)[1:-1]:  # the model keeps the minimum and the maximum
        assert value.tobytes() not in payload
        assert str(value) not in texts
    assert restored.describe() == forecaster.describe()
    assert list(restored.figures()) == ["forecast"]
    np.testing.assert_array_equal(restored.predict_interval(5), forecaster.predict_interval(5))


def test_save_stores_provenance(tmp_path):
    make_forecaster(season=12, random_state=7).fit(HISTORY[:40]).save(tmp_path / "run")
    Forecaster.load(tmp_path / "run").save(tmp_path / "copy")
    for name in ("run", "copy"):
        provenance = json.loads((tmp_path / name / "manifest.json").read_text())["provenance"]
        assert (provenance["seed"], provenance["settings"]["season"]) == (7, 12)


def test_level_is_the_default_coverage(fitted):
    forecaster = make_forecaster(season=12, level=0.5).fit(HISTORY)
    expected = fitted.predict_interval(3, level=0.5)
    np.testing.assert_array_equal(forecaster.predict_interval(3), expected)


def test_frame_options_select_the_series(fitted):
    dates = pd.date_range("1990", periods=310, freq="MS")
    north = pd.DataFrame({"when": dates, "site": "north", "flow": SERIES[:310]})
    frame = pd.concat([north, north.assign(site="south", flow=1.0)]).sort_values("when")
    forecaster = make_forecaster(column="flow", series={"site": "north"}).fit(frame[:600])
    is_north = (frame["site"][600:] == "north").to_numpy()
    predictions = forecaster.one_step(frame[600:])
    np.testing.assert_array_equal(predictions[is_north], fitted.one_step(SERIES[300:310]))
    assert np.isnan(predictions[~is_north]).all()
