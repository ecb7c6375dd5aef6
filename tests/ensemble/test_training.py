import pickle
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from sklearn.base import clone

from formulant import DataWarning, Formula, FormulaEnsemble, load
from formulant.ensemble.config import EnsembleConfig
from formulant.errors import InputError


def make_designs(count, seed, input_count=3):
    X = pd.DataFrame(np.random.default_rng(seed).uniform(1, 3, (count, input_count))).add_prefix(
        "x"
    )
    return X, X.x0 * X.x1


def make_noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def make_estimator(**options):
    return FormulaEnsemble(**{"work": 100, "random_state": 0, "n_jobs": 1} | options)


@pytest.fixture(scope="module")
def replicated():
    """Nine runs of each design: a run is off by 0.3, and a mean by 0.1."""
    X, y = make_designs(150, 0, input_count=12)
    return make_estimator().fit(X.loc[X.index.repeat(9)], y.repeat(9) + 0.3 * make_noise(1350))


def test_members_use_only_relevant_inputs(replicated):
    assert {name for member in replicated.members_ for name in member.columns} == {"x0", "x1"}
    assert replicated.importance_["x0"] == pytest.approx(0.5, abs=0.1)
    assert sum(replicated.importance_.values()) == pytest.approx(1)
    assert len(replicated.importance_) == 12


@pytest.mark.parametrize(("interval", "deviation"), [(None, 0.1), ("run", 0.3)])
def test_intervals_cover_means_or_single_runs(replicated, interval, deviation):
    X, y = make_designs(3000, 1, input_count=12)
    lower, upper = replicated.predict_interval(X, 0.9, interval)
    assert 0.85 < (y + deviation * make_noise(3000, 2)).between(lower, upper).mean() < 0.97


def test_errors_and_calibration_count_designs(replicated):
    assert replicated.result_.held_out.rows == 150
    assert replicated.result_.held_out.measures["rmse"] < 0.15
    assert {len(item.ratios) for item in replicated.model_.calibrations.values()} == {150}


def test_designs_differing_in_unused_inputs_are_scored_separately():
    X = pd.DataFrame([(a, b) for a in (1, 2, 3) for b in range(8)] * 2, columns=["a", "b"])
    y = pd.Series(10 * X.a + 0.01 * make_noise(48), name="y")
    make_estimator().fit(X, y).save("run")
    assert load("run").model.schema.names == ("a",)
    assert load("run").score(X.join(y)).rows == 24


def test_printed_saved_and_pickled_models_predict_equally(replicated):
    X, _ = make_designs(20, 3, input_count=12)
    printed = [Formula.parse(str(member)).predict(X) for member in replicated.members_]
    replicated.save("run")
    for model in replicated, load("run"), pickle.loads(pickle.dumps(replicated)):
        np.testing.assert_allclose(model.predict(X.to_numpy()), np.median(printed, axis=0))
        np.testing.assert_allclose(
            model.predict_interval(X, 0.8), replicated.predict_interval(X, 0.8)
        )
        assert model.what_if({"x0": 2, "x1": 2})["prediction"] == pytest.approx(4, abs=0.1)
        assert model.importance_ == replicated.importance_


def test_held_out_score_of_noise_is_low_and_independent_of_threads():
    X, _ = make_designs(40, 0, input_count=10)
    model = make_estimator().fit(X, make_noise(40))
    assert model.result_.held_out.measures["r2"] < 0.1
    assert clone(model).set_params(n_jobs=3).fit(X, make_noise(40)).members_ == model.members_


def test_steep_proportion_is_fitted_within_bounds():
    def compute_proportion(X):
        return 0.6 / (1 + np.exp(14 - 2.5 * X.x0 * X.x1))

    (X, _), (new, _) = make_designs(50, 0), make_designs(300, 1)
    model = make_estimator(bounds=(0, 1)).fit(
        X, compute_proportion(X) * np.exp(0.05 * make_noise(50))
    )
    assert model.score(new, compute_proportion(new)) > 0.95
    outputs = model.outputs(5 * new - 8)
    assert 0 <= outputs["lower"].min() <= outputs["upper"].max() <= 1
    assert "outside range" in outputs["flag"][np.argmax(new.x0)]


def test_equivalent_formulas_are_one_member():
    X, y = make_designs(30, 0)
    X["form"] = ["gel", "pill"] * 15
    assert len(make_estimator().fit(X, y * np.where(X.form == "gel", 1.5, 1)).members_) == 1


def test_exact_formula_is_kept_for_skewed_bounded_target():
    X, y = make_designs(30, 0)
    model = make_estimator(bounds=(0, 1)).fit(X, y**4 / 9**4)
    assert model.what_if({"x0": 3, "x1": 3})["prediction"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": (0, 2)}, "outside its bounds"),
        ({"bounds": (1, 0)}, "below the upper"),
        ({"level": 90}, "above 0 and below 1"),
        ({"interval": "mean"}, "no design was run twice"),
        ({"relation": "log(y) = f(x0)"}, "column of numbers"),
    ],
)
def test_invalid_options_are_rejected_before_search(settings, message):
    with pytest.raises(InputError, match=message):
        make_estimator(**settings).fit(*make_designs(30, 0))


def test_command_handles_labels_and_missing_values():
    X, y = make_designs(60, 0)
    X["site"] = ["A", "B"] * 30
    X["y"] = y + 3 * (X.site == "B") + 0.1 * make_noise(60)
    X.loc[3, "x0"] = np.nan
    X.to_csv("data.csv", index=False)
    options = "--ensemble", "--work", 100, "--jobs", 1, "--bounds", "0,", "--test", 0.2, "--json"
    result = formulant("fit", "data.csv", "y", *options).json
    assert {name for name, fraction in result["importance"].items() if fraction} == {
        "x0",
        "x1",
        "site",
    }
    assert (result["rows"], result["test"]["rows"]) == (60, 12)
    assert result["formula"] == result["members"][0]
    wide, narrow = (formulant("predict", "data.run", "data.csv", "--level", p) for p in (0.9, 0.5))
    assert "90% interval for a single run" in wide.err
    assert (wide.frame.upper > narrow.frame.upper).all()
    assert wide.frame.flag[3].startswith("x0 missing")
    assert formulant("score", "data.run", "data.csv", "--json").json["coverage"] > 0.8
    simplest = result["front"][0]
    picked = formulant("predict", "data.run", "data.csv", "--pick", simplest["size"]).frame
    np.testing.assert_allclose(picked.prediction, Formula.parse(simplest["formula"]).predict(X))
    assert "median of" in formulant("show", "data.run").out


def test_estimator_has_every_option():
    file_options = {"sheet", "encoding", "header_row", "exclude_rows"}
    fit_arguments = {"weights", "sigma", "group", "date", "series"}
    names = {field.name for field in fields(EnsembleConfig)} - set(FormulaEnsemble().get_params())
    assert names == {*file_options, *fit_arguments, "seed"}


@pytest.mark.parametrize("argument", ["sample_weight", "sigma"])
def test_weights_discount_corrupted_rows(argument):
    X, y = make_designs(40, 0)
    is_corrupted = np.arange(40) % 2 == 0
    values = np.where(is_corrupted, 1e-12 if argument == "sample_weight" else 1e6, 1)
    model = make_estimator().fit(X, y + 5 * is_corrupted, **{argument: values})
    np.testing.assert_allclose(model.predict(X), y, rtol=1e-3)


def test_masked_target_is_dropped_with_warning():
    X, y = make_designs(30, 0)
    masked = np.ma.masked_array(np.where(np.arange(30) == 4, 1e6, y), np.arange(30) == 4)
    with pytest.warns(DataWarning, match="is missing"):
        model = make_estimator().fit(X, masked)
    assert model.result_.row_count == 29
    assert np.isnan(model.what_if({"x0": np.ma.masked_equal([2, 9], 9)})["prediction"][1])


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_extreme_targets_are_fitted_and_scored(scale):
    X, y = make_designs(40, 0)
    model = make_estimator().fit(X, scale * (y + 0.01 * make_noise(40)))
    np.testing.assert_allclose(model.predict(X), scale * y, rtol=0.02)
    assert model.result_.held_out.measures["rmse"] / scale == pytest.approx(0.01, rel=0.6)
    lower, upper = model.predict_interval(X)
    assert np.median(upper - lower) < 0.2 * scale


def test_row_counts_add_up():
    X, y = make_designs(20, 0)
    X, y = X.loc[X.index.repeat(3)], y.repeat(3) + 0.1 * make_noise(60)
    model = make_estimator(test=0.25).fit(X, y)
    assert (
        "Of 60 usable rows: 45 fitted as the means of 15 designs and 15 for the test."
        in model.describe()
    )
    assert (model.result_.held_out.rows, model.result_.test.rows) == (15, 5)


def test_shared_model_holds_no_rows_ignored_columns_or_unused_labels():
    X, y = make_designs(60, 0)
    X["site"] = ["gel", "secret1", "secret1", "secret2"] * 15
    X["owner"] = ["secret3", "secret4"] * 30
    y = pd.Series(y + 5 * (X.site == "gel"), name="y")
    model = make_estimator(ignore=["owner"], work=300).fit(X, y)
    assert model.outputs(X[:1].assign(site="new"))["flag"][0] == "site unseen"
    assert model.minimise()["site"].startswith("secret")
    pickled = pickle.dumps(model)
    assert b"secret" not in pickled
    assert pickle.loads(pickled).describe() == model.describe()
    pickle.loads(pickled).save("unpickled")
    model.save("shared", data=False)
    model.save("private")
    assert load("private").outputs(X[:1].assign(site="new"))["flag"][0] == "site unseen"
    assert formulant("report", "shared").status == formulant("report", "private").status == 0
    paths = [*Path("shared").iterdir(), *Path("unpickled").iterdir(), Path("private/report.html")]
    assert not any(b"secret" in path.read_bytes() for path in paths)
    assert load("shared").score(X.join(y)).measures["r2"] == pytest.approx(1)
    assert load("shared").minimise()["site"] == "(other)"
    assert load("shared").what_if({"x0": 2, "x1": 2})["prediction"] == pytest.approx(4)
