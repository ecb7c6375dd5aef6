import numpy as np
import pandas as pd
import pytest
from commands import formulant
from scipy.optimize import curve_fit

from formulant import Formula, FormulaRegressor
from formulant.formula.expression import Column
from formulant.symbolic.catalog.curves import CATALOG

pytestmark = pytest.mark.filterwarnings("ignore::formulant.errors.DataWarning")

X = np.concatenate([[0], np.geomspace(0.3, 30, 23)])
NOISE = np.random.default_rng(4).normal(size=len(X))
SATURATION = 12 * X / (2.5 + X) + 0.2 * NOISE


def fit_model(y, x=X, **options):
    model = FormulaRegressor(work=40, n_jobs=1, random_state=0, **options)
    return model.fit(pd.DataFrame({"x": x}), y)


def list_names(model):
    alternatives = [item["name"] for item in model.alternatives_]
    return set(filter(None, [*(entry.name for entry in model.result_.entries), *alternatives]))


def test_parameters_match_scipy_in_every_output(write_csv):
    data = write_csv(pd.DataFrame({"x": X, "y": SATURATION}))
    stdout = formulant("fit", data, "y", "--work", 40, "--out", "run").out
    summary = formulant("show", "run", "--json").json
    assert "Michaelis-Menten model" in stdout
    assert "y = Vmax*x/(Km + x)" in stdout
    assert summary["name"] == "Michaelis-Menten"
    values, covariance = curve_fit(lambda x, top, half: top * x / (half + x), X, SATURATION)
    parameters = pd.DataFrame(summary["parameters"])
    assert parameters.name.tolist() == ["Vmax", "Km"]
    np.testing.assert_allclose(parameters.value, values, rtol=1e-5)
    np.testing.assert_allclose(parameters.standard_error, np.sqrt(np.diag(covariance)), rtol=1e-3)
    assert ((parameters.lower < [12, 2.5]) & (parameters.upper > [12, 2.5])).all()
    sizes = [point["size"] for point in summary["front"]]
    assert sizes == sorted(set(sizes))
    predicted = formulant("predict", "run", data, "--level", 0.9).frame
    assert (predicted.prediction == Formula.parse(summary["formula"]).predict({"x": X})).all()
    assert (predicted.lower < predicted.upper).all()
    assert formulant("refit", "run", data, "--json").json["parameters"][1]["name"] == "Km"
    plain = formulant("fit", data, "y", "--work", 10, "--no-catalog", "--json").json
    assert {point["name"] for point in plain["front"]} == {None}


@pytest.mark.parametrize(
    ("name", "mean"),
    [
        ("Hill", 9 * X**2.6 / (4**2.6 + X**2.6)),
        ("logistic", 9 / (1 + np.exp(-0.45 * (X - 7)))),
        ("two exponentials", 9 * np.exp(-1.3 * X) + 4 * np.exp(-0.08 * X)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_true_curve_is_recommended(name, mean):
    assert fit_model(mean + 0.05 * NOISE).curve_name_ == name


def test_power_law_is_fitted_under_multiplicative_noise():
    x = np.geomspace(0.01, 5000, 60)
    y = 8 * x**0.63 * np.exp(np.random.default_rng(0).normal(0, 0.3, 60))
    model = fit_model(y, x)
    assert model.curve_name_ == "power law"
    slope = np.polyfit(np.log(x), np.log(y), 1)[0]
    assert model.parameters_[1]["value"] == pytest.approx(slope, abs=0.01)
    assert "power law" not in list_names(fit_model(y, x, units={"x": "kg"}))


@pytest.mark.parametrize(
    ("y", "size"), [(3 * X**2, 5), (3 * X + NOISE, 3), (5 + NOISE, 1), (7 / (2 + X), 5)]
)
def test_simpler_formula_wins(y, size):
    model = fit_model(y)
    assert (model.curve_name_, model.size_) == (None, size)


def test_outlier_does_not_hide_the_curve():
    model = fit_model(SATURATION * np.where(np.arange(len(X)) == 15, 10, 1))
    assert model.curve_name_ == "Michaelis-Menten"
    assert model.result_.noise.outlier_rows == (16,)
    assert model.parameters_[0]["value"] == pytest.approx(12, rel=0.03)


def test_constraints_apply_to_curves():
    assert list_names(fit_model(SATURATION, operators="+,*")) <= {"straight line"}
    assert max(point.size for point in fit_model(SATURATION, max_size=6).front_) <= 6
    assert not list_names(fit_model(SATURATION, monotone={"x": "down"}))
    assert not list_names(fit_model(SATURATION, relation="y = x*f(x)"))


def test_parameters_are_not_named_like_columns():
    _, parameters = CATALOG[0].build_template(Column("slope"), ["slope", "y"])
    assert [parameter.name for parameter in parameters] == ["intercept", "slope_"]


def test_equally_good_formulas_differ_beyond_the_data(write_csv):
    x = np.linspace(0, 10, 25)
    y = 10 * x / (9 + x) + np.random.default_rng(2).normal(0, 0.15, 25)
    data = write_csv(pd.DataFrame({"x": x, "y": y}))
    assert "Measure there next" in formulant("fit", data, "y", "--work", 40, "--out", "run").out
    summary = formulant("show", "run", "--json").json
    names = {summary["name"], *(item["name"] for item in summary["alternatives"])}
    assert {"Michaelis-Menten", "exponential rise"} <= names
    formulas = [summary["formula"], *(item["formula"] for item in summary["alternatives"])]
    within, beyond = summary["disagreements"]
    assert 0 <= within["inputs"]["x"] <= 10
    assert (beyond["inputs"], beyond["is_extrapolation"]) == ({"x": 12.5}, True)
    predictions = [Formula.parse(text).predict({"x": [12.5]})[0] for text in formulas]
    assert (beyond["lowest"], beyond["highest"]) == (min(predictions), max(predictions))
