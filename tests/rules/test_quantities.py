"""Rules for a quantity: forecasts, their baselines, and the limits of their formulas."""

import io
import json
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from commands import formulant

from formulant import RuleRegressor, load, train
from formulant.rules.piecewise.split_search import find_best_split
from formulant.tables import as_table

pytestmark = pytest.mark.filterwarnings("ignore::formulant.errors.DataWarning")
FORECAST = ("amount", "--ahead", "7d", "--series", "site", "--jobs", "1")


def make_samples(start, week_count, seed):
    """Two weekly sites whose amount triples after a warm week, and otherwise decays."""
    rng, sites = np.random.default_rng(seed), []
    for name in "AB":
        temperature, amounts = rng.uniform(10, 30, week_count).round(1), [20.0]
        for value in temperature[:-1]:
            factor = 9 if value > 22 else 2
            amounts.append(factor * amounts[-1] ** 0.6 * rng.lognormal(0, 0.15))
        dates = pd.date_range(start, periods=week_count, freq="7D")
        columns = {"date": dates, "site": name, "temperature": temperature, "amount": amounts}
        sites.append(pd.DataFrame(columns))
    return pd.concat(sites).sort_values(["date", "site"], ignore_index=True)


@pytest.fixture(scope="module")
def forecast(tmp_path_factory):
    """The directory of a run on four years of samples, and its JSON output."""
    directory = tmp_path_factory.mktemp("forecast")
    make_samples("2015-01-05", 208, 0).to_csv(directory / "t.csv", index=False)
    make_samples("2020-01-06", 30, 1).to_csv(directory / "new.csv", index=False)
    options = ("--folds", "2", "--trials", "1", "--max-rules", "2", "--work", "120", "--json")
    with chdir(directory):
        outcome = formulant("rules", "t.csv", *FORECAST, *options)
    assert outcome.status == 0, outcome.err
    return directory, json.loads(outcome.out)


def test_forecast_finds_the_regimes_and_beats_persistence(forecast):
    directory, document = forecast
    assert document["rules"].startswith("1. IF temperature > 22 THEN")
    assert document["verdict"].startswith("The rules do better than persistence")
    assert document["recurring"][0]["condition"] == "temperature >"

    samples = pd.read_csv(directory / "t.csv")
    held_out_count = load(directory / "t.run").result.cross_validation.held_out_count
    changes = samples.amount.diff(2).to_numpy()[-held_out_count:]
    persistence = document["baselines"][0]
    assert persistence["name"] == "persistence"
    assert persistence["mae"] == pytest.approx(np.abs(changes).mean())
    assert persistence["rmse"] == pytest.approx(np.sqrt(np.mean(changes**2)))
    assert document["test"]["mae"] < 0.3 * persistence["mae"]


def test_predict_score_and_export_agree(forecast, monkeypatch):
    monkeypatch.chdir(forecast[0])
    new = pd.read_csv("new.csv")
    predicted = pd.read_csv(io.StringIO(formulant("predict", "t.run", "new.csv").out))
    assert predicted.predicted_for[:-2].tolist() == new.date[2:].tolist()

    score = json.loads(formulant("score", "t.run", "new.csv", "--json").out)
    errors = predicted.prediction[:-2].to_numpy() - new.amount[2:].to_numpy()
    assert score["mae"] == pytest.approx(np.abs(errors).mean())
    assert score["baselines"][0]["mae"] == pytest.approx(new.amount.diff(2).abs().mean())
    assert "persistence" in formulant("score", "t.run", "new.csv").out

    namespace = {}
    exec(formulant("export", "t.run", "--to", "python").out, namespace)
    exported = namespace["predict"](new)
    np.testing.assert_allclose(exported, predicted.prediction)
    assert formulant("report", "t.run").status == 0


def test_extreme_input_gives_a_bounded_prediction(forecast):
    amounts, new = pd.read_csv(forecast[0] / "t.csv").amount, make_samples("2020-01-06", 2, 1)
    predicted = load(forecast[0] / "t.run").predict(new.assign(amount=1e12))
    assert (predicted <= 2.1 * amounts.max()).all()


def test_random_walk_is_reported_as_no_better_than_persistence():
    walk = 100 + np.random.default_rng(0).normal(size=150).cumsum()
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=150), "level": walk})
    options = {"ahead": "1d", "folds": 2, "max_rules": 1, "work": 15, "n_jobs": 1}
    document = train("rules", frame, target="level", **options).result.to_dict()
    assert "no better than persistence" in document["verdict"]


def test_repeated_dates_are_averaged_and_the_year_is_no_input():
    samples = make_samples("2015-01-05", 120, 0)
    frame = samples.drop(columns="site").assign(year=samples.date.dt.year)
    options = {"ahead": "7d", "folds": 0, "max_rules": 1, "work": 5, "n_jobs": 1}
    saved = train("rules", frame, target="amount", **options)
    means = samples.groupby("date").amount.transform("mean").to_numpy()
    expected = np.abs(saved.predict(frame)[:-2] - means[2:]).mean()
    assert saved.result.training["mae"] == pytest.approx(expected)
    assert "Set aside 'year': it only rises with the date." in saved.result.notes


def test_task_overrides_the_inferred_classes():
    frame = pd.DataFrame({"x": np.arange(40.0) % 8}).assign(y=lambda table: 2 * table.x)
    options = {"target": "y", "folds": 0, "work": 10, "n_jobs": 1}
    assert len(train("rules", frame, **options).result.model.labels) == 8
    regression = train("rules", frame, task="regression", **options)
    assert regression.result.rules.formulas == ("2*x",)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("amount", "--method", "rise"), "--task classification"),
        (("site", "--max-rules", "2"), "--task regression"),
        (("site", "--task", "regression"), "must hold numbers"),
        (("amount > 3", "--task", "regression"), "a column of numbers"),
    ],
)
def test_options_of_the_other_task_are_refused(forecast, monkeypatch, arguments, expected):
    monkeypatch.chdir(forecast[0])
    outcome = formulant("rules", "t.csv", *arguments, "--out", "refused.run")
    assert outcome.status == 2
    assert expected in outcome.err


def test_estimator_has_a_held_out_score_and_reads_lags_from_history():
    X = make_samples("2015-01-05", 40, 0).drop(columns="amount")
    y = 3 * X.temperature.shift(2)
    model = RuleRegressor(lags="temperature", max_rules=1, work=20, n_jobs=1, random_state=0)
    model.fit(X[2:], y[2:].where(X.index[2:] > 3), series="site")
    assert model.result_.held_out.scores["mae"] == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(model.predict(X[-2:], history=X[:-2]), y[-2:])


def test_split_among_many_columns_is_found():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (200, 120))
    y = np.where(X[:, 97] > 2, X[:, 3] - 3, 3 - X[:, 3]) + rng.normal(0, 0.2, 200)
    condition = find_best_split(as_table(X), y, None).condition
    assert (condition.column, condition.value) == ("x97", pytest.approx(2, abs=0.1))
