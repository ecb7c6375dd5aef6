"""Curves with named parameters, through the command and the estimators."""

import pickle
import re
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from export_consumers import execute_module
from scipy.optimize import curve_fit
from sklearn.linear_model import LogisticRegression

import formulant as package
from formulant import Formula, FormulaClassifier, FormulaRegressor
from formulant.errors import DataWarning, InputError
from formulant.formula.parsing import parse_expression, parse_template
from formulant.symbolic.regression.guesses import convert_guess
from formulant.symbolic.regression.problem import CurveProblem, Parameter
from formulant.tables import as_table

SATURATION = "y = Vmax*x/(Km + x)"
HILL = "y = low + (high - low)/(1 + (mid/x)^n)"


def compute_saturation(x, vmax, km):
    return vmax * x / (km + x)


def compute_hill(x, low, high, mid, n):
    return low + (high - low) / (1 + (mid / x) ** n)


def make_frame(function, values, sigma, row_count=24, seed=0):
    x = np.geomspace(0.5, 80, row_count)
    noise = np.random.default_rng(seed).normal(0, sigma, row_count)
    return pd.DataFrame({"x": x, "y": function(x, *values) + noise})


def make_groups(maxima):
    return pd.concat(
        make_frame(compute_saturation, (maximum, 6), 2, 12, label).assign(batch=label)
        for label, maximum in maxima.items()
    )


def fit_scipy(function, frame, start):
    values, covariance = curve_fit(function, frame.x, frame.y, start, xtol=1e-14, ftol=1e-14)
    return values, np.sqrt(np.diag(covariance))


def get_column(estimates, key):
    return [estimate[key] for estimate in estimates]


@pytest.fixture
def assay():
    return make_frame(compute_saturation, (200, 6), 4)


def test_json_has_the_unrounded_optimum_and_the_release_keys(assay, write_csv):
    output = formulant("fit", write_csv(assay), SATURATION, "--parameters=Vmax,Km", "--json").json
    values, errors = fit_scipy(compute_saturation, assay, (200, 6))
    estimates = output["parameters"]
    assert list(estimates[0]) == ["name", "group", "value", "standard_error", "lower", "upper"]
    assert get_column(estimates, "name") == ["Vmax", "Km"]
    assert get_column(estimates, "value") == pytest.approx(values, rel=1e-7)
    assert get_column(estimates, "standard_error") == pytest.approx(errors, rel=1e-5)
    assert get_column(output["constants"], "value") == get_column(estimates, "value")
    assert float(output["functions"]["Km"]) == estimates[1]["value"]
    expected = compute_saturation(assay.x, *values)
    assert Formula.parse(output["formula"]).predict(assay) == pytest.approx(expected, rel=1e-7)
    rss = np.square(assay.y - expected).sum()
    assert output["front"][0]["error"] == pytest.approx(np.sqrt(rss / 24))
    assert output["fitted"]["rows"] == output["validation"]["rows"] == 24
    assert output["validation"]["rmse"] > output["fitted"]["rmse"]
    assert output["aic"] == pytest.approx(24 * (np.log(2 * np.pi * rss / 24) + 1) + 6)


def test_text_rounds_only_the_table(assay, write_csv):
    text = formulant("fit", write_csv(assay), SATURATION, "--parameters=Vmax,Km").out
    value = package.load("data.run").parameters_[1]["value"]
    assert SATURATION in text
    assert text.count(repr(value)) == 1
    assert f" {value:.4g} " in text


@pytest.mark.parametrize(
    "parameters",
    ["Vmax=150,Km=0:inf", ["Vmax=150", "Km=0:", "Km=3"], {"Vmax": None, "Km": (0, None)}],
)
def test_parameters_are_a_string_a_list_or_a_dict(assay, parameters):
    model = FormulaRegressor(SATURATION, parameters=parameters).fit(assay[["x"]], assay.y)
    expected = fit_scipy(compute_saturation, assay, (200, 6))[0]
    assert get_column(model.parameters_, "value") == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "list it in `parameters`"),
        ({"parameters": "Vmax,Km,x"}, "'x', which is a column"),
        ({"parameters": "Vmax,Km,n"}, "'n', which is not in the relation"),
        ({"parameters": "Vmax=a,Km"}, "got 'Vmax=a'"),
        ({"parameters": "Vmax=3:1,Km"}, "lower bound of Vmax"),
        ({"parameters": "Vmax=0:5:1,Km"}, "starting value of Vmax"),
        ({"parameters": "Vmax,Km", "shared": "Km"}, "`shared` needs `by`"),
        ({"parameters": "Vmax,Km", "derive": "r = Vmax/x"}, "function of the parameters"),
        ({"parameters": "Vmax,Km", "derive": "Km = 2*Vmax"}, "already the name"),
    ],
)
def test_invalid_options_are_errors(assay, options, message):
    with pytest.raises(InputError, match=message):
        package.train("fit", assay, relation=SATURATION, **options)


def test_repeated_parameter_is_one_quantity_in_errors_refit_and_exports(monkeypatch):
    first, second = (make_frame(compute_hill, (low, 9, 5, 2), 0.2) for low in (1, -2))
    model = FormulaRegressor(HILL, parameters="low,high,mid,n").fit(first[["x"]], first.y)
    refitted = model.refit(second[["x"]], second.y)
    for fitted, frame in ((model, first), (refitted, second)):
        values, errors = fit_scipy(compute_hill, frame, (0, 9, 5, 2))
        assert get_column(fitted.parameters_, "value") == pytest.approx(values, rel=1e-6)
        assert get_column(fitted.parameters_, "standard_error") == pytest.approx(errors, rel=1e-4)
    # The export uses only what JAX has in common with NumPy.
    jax = Mock(numpy=np, Array=np.ndarray)
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setitem(sys.modules, "jax.numpy", np)
    module = execute_module(refitted.export("jax"))
    assert np.asarray(module["CONSTANTS"]) == pytest.approx(values, rel=1e-6)
    predictions = module["predict"](second, module["CONSTANTS"] + 0.5)
    assert np.asarray(predictions) == pytest.approx(compute_hill(second.x, *values + 0.5), rel=1e-5)


@pytest.mark.parametrize(
    ("template", "guess", "expected"),
    [
        ("a*exp(-b*x)", "6*exp(-0.3*x)", [6, 0.3]),
        ("a + b*x", "2 - 3*x", [2, -3]),
        ("a*exp(-b*x)", "exp(-x/4)", [1, 0.25]),
        ("a*x/(2*b + x)", "x*5/(x + 8)", [5, 4]),
    ],
)
def test_guess_is_converted_however_it_is_folded(assay, template, guess, expected):
    inputs = {parse_expression("x"): assay.x.to_numpy()}
    parameters = (Parameter("a"), Parameter("b"))
    problem = CurveProblem(parse_template(template, ["a", "b"]), inputs, np.zeros(24), parameters)
    values = convert_guess(problem, as_table(assay), parse_expression(guess))
    assert list(values.values()) == pytest.approx(expected)


def test_active_bound_is_reported(assay):
    with pytest.warns(DataWarning, match="Km is at its upper bound, 5"):
        model = FormulaRegressor(SATURATION, parameters="Vmax,Km=0:5").fit(assay[["x"]], assay.y)
    assert model.parameters_[1]["value"] == model.parameters_[1]["upper"] == 5
    assert 4 < model.parameters_[1]["lower"] < 5


def test_redundant_parameters_are_named_and_their_product_is_estimated(assay):
    model = FormulaRegressor("y = a*b*x/(Km + x)", parameters="a,b,Km", derive={"Vmax": "a*b"})
    with pytest.warns(DataWarning, match="cannot distinguish the values of a and b:"):
        model.fit(assay[["x"]], assay.y)
    errors = fit_scipy(compute_saturation, assay, (200, 6))[1]
    actual = get_column([*model.parameters_, *model.derived_], "standard_error")
    assert actual == [None, None, *(pytest.approx(error, rel=1e-5) for error in errors[::-1])]


def test_resume_keeps_the_optimum_and_adds_effort(assay, write_csv):
    first = formulant("fit", write_csv(assay), SATURATION, "--parameters=Vmax,Km", "--json").json
    second = formulant("resume", "data.run", "--work=100", "--json").json
    assert second["work"] > first["work"]
    assert second["fitted"]["rmse"] == pytest.approx(first["fitted"]["rmse"])


@pytest.mark.parametrize("period", [3, 100])
def test_rows_with_a_missing_input_are_predicted_but_not_fitted(assay, period):
    X = assay[["x"]].mask(assay.index.to_series() % period == 0)
    with pytest.warns(DataWarning, match="x has no value"):
        model = FormulaRegressor(SATURATION, parameters="Vmax,Km").fit(X, assay.y)
    expected = fit_scipy(compute_saturation, assay[X.x.notna()], (200, 6))[0]
    assert get_column(model.parameters_, "value") == pytest.approx(expected, rel=1e-7)
    imputed = float(re.search(r"fill\(x, (.*?)\)", str(model.formula_))[1])
    assert imputed == pytest.approx(X.x.median(), rel=0.1)
    assert model.predict(X) == pytest.approx(compute_saturation(X.x.fillna(imputed), *expected))
    assert np.isfinite(model.predict_interval(X)).all()
    with pytest.warns(DataWarning, match="x has no value"):
        refitted = model.refit(X, assay.y)
    assert get_column(refitted.parameters_, "value") == pytest.approx(expected, rel=1e-6)


def test_constants_only_template_fills_its_inputs():
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 5, (60, 2)), columns=["a", "b"])
    y = 2 * frame.a * frame.b + 1
    frame.loc[[3, 7], "a"] = np.nan
    with pytest.warns(DataWarning, match="Not fitted"):
        model = FormulaRegressor("y = f0()*a*b + f1()").fit(frame, y)
    assert re.fullmatch(r"2\*fill\(a, [\d.]+\)\*b \+ 1", str(model.formula_))
    assert np.isfinite(model.predict(frame)).all()


def test_groups_match_separate_fits():
    frame = make_groups({10: 100, 2: 200, 3: 300})
    model = FormulaRegressor(SATURATION, parameters="Vmax,Km")
    model.fit(frame[["x", "batch"]], frame.y, by="batch")
    assert get_column(model.parameters_, "group") == ["2", "3", "10"] * 2
    for label, rows in frame.groupby("batch"):
        values, errors = fit_scipy(compute_saturation, rows, (200, 6))
        estimates = [item for item in model.parameters_ if item["group"] == str(label)]
        assert get_column(estimates, "value") == pytest.approx(values, rel=1e-6)
        assert get_column(estimates, "standard_error") == pytest.approx(errors, rel=1e-4)
        assert model.predict(rows) == pytest.approx(compute_saturation(rows.x, *values), rel=1e-6)


@pytest.mark.parametrize("group_count", [3, 20])
def test_shared_parameter_matches_a_joint_fit(group_count):
    frame = make_groups({label: 100 + 10 * label for label in range(group_count)})
    model = FormulaRegressor(SATURATION, parameters="Vmax,Km", shared="Km")
    estimates = model.fit(frame[["x", "batch"]], frame.y, by="batch").parameters_

    def compute_joint(x, *values):
        return compute_saturation(x, np.array(values)[frame.batch], values[-1])

    values, errors = fit_scipy(compute_joint, frame, [100] * group_count + [6])
    assert estimates[-1]["group"] is None
    assert get_column(estimates, "value") == pytest.approx(values, rel=1e-6)
    assert get_column(estimates, "standard_error") == pytest.approx(errors, rel=1e-4)
    widths = np.subtract(get_column(estimates, "upper"), get_column(estimates, "lower"))
    assert widths == pytest.approx(4 * errors, rel=0.2)


def test_refit_adds_a_new_group_and_keeps_the_others(write_csv):
    old, new = make_groups({1: 100, 2: 200}), make_groups({7: 400})
    options = "--parameters=Vmax,Km", "--by=batch", "--shared=Km", "--json"
    before = formulant("fit", write_csv(old), SATURATION, *options).json["parameters"]
    assert "unseen" in formulant("predict", "data.run", write_csv(new, "new.csv")).out
    after = formulant("refit", "data.run", "new.csv", "--out=new.run", "--json").json["parameters"]
    assert [*after[:2], after[3]] == before
    shape = compute_saturation(new.x, 1, before[2]["value"])
    assert (after[2]["group"], after[2]["value"]) == (
        "7",
        pytest.approx(shape @ new.y / (shape @ shape)),
    )


def test_parameters_inside_logistic_match_logistic_regression(frame, noise):
    z = frame.a - 2 + 0.5 * noise > 0
    model = FormulaClassifier("z = logistic(b0 + b1*a)", parameters="b0,b1").fit(frame, z)
    oracle = LogisticRegression(alpha=0, tol=1e-12).fit(frame[["a"]], z)
    expected = [*oracle.intercept_, *oracle.coef_[0]]
    assert get_column(model.parameters_, "value") == pytest.approx(expected, rel=1e-5)
    design, probability = np.c_[np.ones(120), frame.a], oracle.predict_proba(frame[["a"]])[:, 1]
    covariance = np.linalg.inv(design.T * (probability * (1 - probability)) @ design)
    errors = get_column(model.parameters_, "standard_error")
    assert errors == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-4)


@pytest.mark.filterwarnings("ignore::formulant.errors.DataWarning")
@pytest.mark.parametrize(("parameters", "expected"), [("k=1", 0.7), ("k=0:0.6", 0.6)])
def test_parameters_work_beside_an_unknown_function(frame, noise, parameters, expected):
    y = 3 * frame.b * np.exp(-0.7 * frame.a) + 0.01 * noise
    model = FormulaRegressor(
        "y = f(b)*exp(-k*a)", parameters=parameters, guesses="2*b*exp(-0.5*a)", work=60, n_jobs=1
    )
    (estimate,) = model.set_params(random_state=0).fit(frame, y).parameters_
    assert estimate["value"] == pytest.approx(expected, abs=0.01)
    assert estimate["lower"] < estimate["value"] <= estimate["upper"]
    assert f"exp(-{expected}" in str(model.formula_) or "exp(-0.69" in str(model.formula_)
    assert model.refit(frame, y).parameters_[0]["value"] == pytest.approx(expected, abs=0.01)


@pytest.mark.filterwarnings("error")
def test_deferred_inference_of_many_groups_matches_separate_fits():
    frame = make_groups({label: 100 + label for label in range(120)})
    model = FormulaRegressor(SATURATION, parameters="Vmax,Km", derive="ratio = Vmax/Km")
    predictions = model.fit(frame[["x", "batch"]], frame.y, by="batch").predict(frame)
    restored = pickle.loads(pickle.dumps(model))
    values, errors = fit_scipy(compute_saturation, frame[frame.batch == 7], (200, 6))
    estimates = [item for item in restored.parameters_ if item["group"] == "7"]
    assert get_column(estimates, "value") == pytest.approx(values, rel=1e-4)
    assert get_column(estimates, "standard_error") == pytest.approx(errors, rel=1e-3)
    assert len(model.derived_) == 120
    assert model.result_.entry.right_sides == (str(model.formula_),)
    assert restored.predict(frame) == pytest.approx(predictions)


def test_deferred_inference_warns_on_first_use():
    frame = make_groups({label: 100 + label for label in range(120)})
    model = FormulaRegressor("y = a*b*x/(Km + x)", parameters="a,b,Km")
    model.fit(frame[["x", "batch"]], frame.y, by="batch")
    with pytest.warns(DataWarning, match="not identifiable"):
        assert len(model.parameters_) == 360
