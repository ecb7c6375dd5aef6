"""Several targets in one run, for formulas and for ensembles."""

import pickle

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from export_consumers import execute_module

from formulant import FormulaEnsemble, FormulaRegressor, load
from formulant.ensemble.training import EnsembleTraining
from formulant.symbolic.training import SearchTraining

X = pd.DataFrame(np.random.default_rng(0).uniform(1, 3, (60, 2)), columns=["a", "b"])
# The second target is a simpler function of the first than of the inputs.
Y = pd.DataFrame({"y1": 2 * X.a * X.b, "y 2": 2 * X.a * X.b + 5})


def run_fit(directory, relation, *options):
    X.join(Y).to_csv(directory / "data.csv", index=False)
    arguments = "--work", 60, "--jobs", 1, "--out", directory / "data.run", *options
    return formulant("fit", directory / "data.csv", relation, *arguments)


@pytest.fixture(scope="module", params=[[], ["--ensemble"]], ids=["fit", "ensemble"])
def run(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("targets")
    assert run_fit(directory, "y1, y 2", *request.param).status == 0
    return directory / "data.run"


def test_no_target_is_an_input_of_another(run):
    outputs = formulant("show", run, "--json").json["outputs"]
    formulas = {name: output["formula"] for name, output in outputs.items()}
    assert formulas == {"y1": "2*a*b", "y 2": "5 + 2*a*b"}
    assert {name: str(formula) for name, formula in load(run).formulas_.items()} == formulas
    assert all(formula in formulant("show", run).out for formula in formulas.values())


def test_every_target_is_predicted_scored_and_exported(run, tmp_path):
    names = ["prediction", "prediction(y 2)"]
    predictions = formulant("predict", run, run.with_suffix(".csv"), "--level", 0.9).frame
    np.testing.assert_allclose(predictions[names], Y)
    assert {"lower", "upper(y 2)", "flag"} <= set(predictions)
    np.testing.assert_allclose(load(run).predict(X), Y)
    np.testing.assert_allclose(load(run).estimators_["y 2"].predict(X), Y["y 2"])
    X.join(Y.add([0, 1])).to_csv(tmp_path / "new.csv", index=False)
    scores = formulant("score", run, tmp_path / "new.csv", "--json").json["outputs"]
    assert [score["rmse"] for score in scores.values()] == pytest.approx([0, 1], abs=1e-9)
    module = execute_module(formulant("export", run, "--to", "python").out)
    np.testing.assert_allclose(pd.DataFrame(module["predict_all"](X))[names], Y)


@pytest.mark.parametrize(
    ("training_type", "options"), [(SearchTraining, []), (EnsembleTraining, ["--ensemble"])]
)
def test_an_interrupted_run_resumes_with_the_remaining_target(
    tmp_path, monkeypatch, training_type, options
):
    def interrupt_second(training, context, run_training=training_type.run):
        if "2" in training.config.relation:
            raise KeyboardInterrupt
        return run_training(training, context)

    with monkeypatch.context() as patch:
        patch.setattr(training_type, "run", interrupt_second)
        assert "has not reached y 2" in run_fit(tmp_path, "y1, y 2", *options).out
    budget = [] if options else ["--work", 60]
    document = formulant("resume", tmp_path / "data.run", *budget, "--jobs", 1, "--json").json
    assert (document["outputs"]["y 2"]["formula"], document["pending"]) == ("5 + 2*a*b", [])


def test_a_right_side_applies_to_each_target(tmp_path):
    result = run_fit(tmp_path, "y1, y 2 = k*a*b + c", "--parameters", "k,c", "--json")
    values = [[p["value"] for p in item["parameters"]] for item in result.json["outputs"].values()]
    np.testing.assert_allclose(values, [[2, 0], [2, 5]], atol=1e-8)


@pytest.mark.parametrize("estimator_type", [FormulaRegressor, FormulaEnsemble])
def test_an_estimator_takes_a_column_for_each_target(tmp_path, estimator_type):
    estimator = estimator_type(work=120, n_jobs=1, random_state=0).fit(X, Y)
    estimator.save(tmp_path / "run")
    for model in (estimator, pickle.loads(pickle.dumps(estimator)), load(tmp_path / "run")):
        np.testing.assert_allclose(model.predict(X), Y)
        assert str(model.estimators_["y 2"].formula_) == "5 + 2*a*b"
    np.testing.assert_allclose(estimator.predict_interval(X), [Y, Y], atol=1e-3)
    assert estimator.score(X, Y.add([0, 1])) == pytest.approx(1 - 0.5 / Y.y1.var(ddof=0))
    with pytest.raises(AttributeError, match=r"use estimators_\[NAME\]"):
        _ = estimator.formula_


@pytest.mark.parametrize(
    ("relation", "message"),
    [
        ("y1, log(y1)", "'y1' occurs twice"),
        ("y1, y3", "there is no column y3"),
        ("y1, y 2 = f(a, y1)", "y1 is what is being modelled"),
    ],
)
def test_an_invalid_list_of_targets_is_explained(tmp_path, relation, message):
    assert message in run_fit(tmp_path, relation).err
