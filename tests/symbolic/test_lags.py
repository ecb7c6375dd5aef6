"""`fit` with `ahead` and `lags`, and the refusal of `delay` among repeated dates."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from commands import formulant

from formulant import FormulaRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore::formulant.errors.DataWarning")
BUDGET = ("--work", "60", "--jobs", "1")


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Two weekly stations, in which y is 0.5 times last week's y plus 2 times last week's x."""
    rng, stations = np.random.default_rng(0), []
    for name in "AB":
        x, y = rng.uniform(1, 5, 40).round(2), [3.0]
        for value in x[:-1]:
            y.append(0.5 * y[-1] + 2 * value)
        dates = pd.date_range("2020-01-06", periods=40, freq="7D")
        stations.append(pd.DataFrame({"date": dates, "site": name, "x": x, "y": y}))
    frame = pd.concat(stations).sort_values(["date", "site"], ignore_index=True)
    monkeypatch.chdir(tmp_path)
    frame.to_csv("t.csv", index=False)
    return frame


def fit_samples(*arguments):
    outcome = formulant("fit", "t.csv", *arguments, "--series", "site", *BUDGET, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


@pytest.mark.parametrize("relation", ["y", "y = f(y, x)", "y = f0()*y + f1()*x"])
def test_ahead_predicts_the_later_sample_from_the_current_one(samples, relation):
    assert fit_samples(relation, "--ahead", "7d")["left"] == "`ahead(y, 7d)`"
    predicted = pd.read_csv(io.StringIO(formulant("predict", "t.run", "t.csv").out))
    np.testing.assert_allclose(predicted.prediction[:-2], samples.y[2:], rtol=1e-6)
    assert predicted.predicted_for.iloc[0] == "2020-01-13"

    score = json.loads(formulant("score", "t.run", "t.csv", "--json").out)
    (persistence,) = score["baselines"]
    assert (score["rows"], persistence["name"]) == (78, "persistence")
    assert persistence["mae"] == pytest.approx(samples.y.diff(2).abs().mean())


@pytest.mark.parametrize("relation", ["y", "y = f(`lag(x, 7d)`)"])
def test_lags_are_read_from_history(samples, relation):
    fit_samples(relation, "--lag", "x,y")
    samples[:-2].to_csv("earlier.csv", index=False)
    samples[-2:].to_csv("now.csv", index=False)
    output = formulant("predict", "t.run", "now.csv", "--history", "earlier.csv").out
    np.testing.assert_allclose(pd.read_csv(io.StringIO(output)).prediction, samples.y[-2:])
    assert "--history" in formulant("predict", "t.run", "now.csv").err


def test_lagged_run_is_refitted_resumed_and_reported(samples):
    fit_samples("y", "--ahead", "7d", "--lag", "x")
    assert formulant("resume", "t.run", "--work", "5").status == 0
    assert formulant("refit", "t.run", "t.csv", "--out", "refitted.run").status == 0
    np.testing.assert_allclose(load("refitted.run").predict(samples)[:-2], samples.y[2:])
    assert formulant("report", "t.run").status == formulant("report", "refitted.run").status == 0


def test_estimator_is_scored_against_the_later_sample(samples):
    model = FormulaRegressor(ahead="7d", lags="y", work=60, n_jobs=1, random_state=0)
    model.fit(samples.drop(columns="y"), samples.y, series="site")
    assert model.score(samples, samples.y) == pytest.approx(1)
    assert model.refit(samples, samples.y).score(samples, samples.y) == pytest.approx(1)


def test_delay_is_refused_among_repeated_dates(samples):
    outcome = formulant("fit", "t.csv", "y = f(delay(x, 1), delay(y, 1))", *BUDGET)
    assert outcome.status == 2
    assert all(text in outcome.err for text in ("40 rows", "--series", "--lag x"))
    assert fit_samples("y = f(delay(x, 1), delay(y, 1))")["status"] == "exact"
