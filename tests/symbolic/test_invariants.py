"""Conserved quantities, against closed-form trajectories."""

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from export_consumers import execute_module

from formulant import FormulaInvariant, InputError, load

TIMES = np.linspace(0, 6, 50)


def make_spring(amplitudes, noise=0.01, seed=0):
    """Return trajectories of x'' = -4*x, whose invariant is x^2 + v^2/4."""
    amplitude, angle = np.repeat(amplitudes, len(TIMES)), 2 * np.tile(TIMES, len(amplitudes))
    errors = np.random.default_rng(seed).normal(0, noise, (2, len(angle)))
    x, v = amplitude * np.cos(angle) + errors[0], -2 * amplitude * np.sin(angle) + errors[1]
    return pd.DataFrame({"run": [f"r{a}" for a in amplitude], "x": x, "v": v})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("invariant")
    frame = make_spring([0.5, 1, 2])
    frame.loc[3, "x"], frame.loc[70, "v"] = np.nan, 3.5
    frame.to_csv(directory / "data.csv", index=False)
    arguments = directory / "data.csv", "constant = f(x, v)", "--series", "run", "--work", 1
    assert formulant("fit", *arguments, "--out", directory / "data.run").status == 0
    return directory / "data.run"


def test_the_energy_is_recovered_despite_an_outlier_and_a_missing_value(run):
    document = formulant("show", run, "--json").json
    assert (document["rows"], document["series"], document["size"]) == (149, 3, 9)
    values = load(run).predict({"x": [1, 0, 3], "v": [0, 2, 4]})
    np.testing.assert_allclose(values, [1, 1, 13], rtol=0.01)
    assert "constant = x^2 + 0.2" in formulant("show", run).out


def test_an_invariant_is_scored_and_exported_on_new_trajectories(run, tmp_path):
    frame = make_spring([0.8, 3], seed=1)
    frame.to_csv(tmp_path / "new.csv", index=False)
    values = formulant("predict", run, tmp_path / "new.csv").frame.prediction
    deviations = values - values.groupby(frame.run).transform("mean")
    score = formulant("score", run, tmp_path / "new.csv", "--json").json
    assert score["rmse"] == pytest.approx(np.sqrt(np.square(deviations).sum() / 98))
    assert score["relative_variation"] < 0.02
    module = execute_module(formulant("export", run, "--to", "python").out)
    np.testing.assert_allclose(module["predict"](frame), values)


def test_one_trajectory_suffices_and_a_parameter_of_the_experiment_is_no_invariant():
    single = FormulaInvariant(work=1, random_state=0).fit(make_spring([1], noise=0)[["x", "v"]])
    assert str(single.formula_) == "x^2 + 0.25*v^2"
    frame = make_spring([1, 1.5, 2]).assign(mass=np.repeat([1.0, 2.5, 7.0], len(TIMES)))
    model = FormulaInvariant(work=1, random_state=0).fit(frame, series="run")
    assert set(model.formula_.columns) == {"x", "v"}


def test_unrelated_columns_have_no_invariant():
    walks = np.random.default_rng(0).normal(size=(150, 2)).cumsum(axis=0)
    with pytest.raises(InputError, match="No function of x0 and x1 was found"):
        FormulaInvariant(work=1, random_state=0).fit(walks)


def test_a_column_named_constant_is_an_ordinary_target(tmp_path):
    make_spring([1]).eval("constant = 3*x").to_csv(tmp_path / "data.csv", index=False)
    result = formulant("fit", tmp_path / "data.csv", "constant = f(x, v)", "--work", 20, "--json")
    assert result.json["formula"] == "3*x"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["constant = f(x)"], "takes 2 to 12 variables, got 1"),
        (["constant = f(x, run)"], "must be numeric columns, got run"),
        (["constant = x + f(v)"], "Write an invariant as constant = f(x, v)"),
        (["constant", "--loss", "absolute"], "--loss does not apply to an invariant"),
    ],
)
def test_an_invalid_request_is_explained(run, tmp_path, arguments, message):
    result = formulant("fit", run.with_suffix(".csv"), *arguments, "--out", tmp_path / "run")
    assert result.status == 2
    assert message in result.err
