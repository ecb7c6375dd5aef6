"""Confidence intervals of parameters, against profiles that SciPy computes and by simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares, minimize_scalar
from scipy.stats import chi2, linregress

from formulant import FormulaClassifier, FormulaRegressor
from formulant.errors import DataWarning


def fit_estimates(relation, x, y, **options):
    model = FormulaRegressor(relation, random_state=0, **options).fit(pd.DataFrame({"x": x}), y)
    return {item["name"]: item for item in [*model.parameters_, *model.derived_]}


def test_limits_follow_the_profile_of_a_strongly_curved_model():
    x = np.linspace(300, 330, 14)
    y = 1e9 * np.exp(-6000 / x) + np.random.default_rng(0).normal(0, 0.8, 14)
    estimate = fit_estimates("y = A*exp(-E/x)", x, y, parameters="A,E")["A"]

    def compute_profile(factor):
        start = [315 * np.log(factor / y.mean())]
        return 2 * least_squares(lambda energy: factor * np.exp(-energy / x) - y, start).cost

    optimum = compute_profile(estimate["value"])
    lower, upper = (compute_profile(estimate[side]) / optimum - 1 for side in ("lower", "upper"))
    assert lower == pytest.approx(upper, rel=0.03)
    assert 12 * upper == pytest.approx(2.18**2, rel=0.4)
    assert 0 < estimate["lower"] < estimate["value"] / 4 < estimate["upper"] / 16


def test_limits_of_a_classification_are_those_of_the_likelihood_ratio_test(frame, noise):
    z = (frame.a - 2 + 0.3 * noise > 0).to_numpy()
    model = FormulaClassifier("z = logistic(k*(a - m))", parameters="k,m", level=0.9)
    slope = model.fit(frame, z).parameters_[0]

    def compute_profile(k):
        def compute_deviance(m):
            return 2 * np.logaddexp(0, np.where(z, -k, k) * (frame.a - m)).sum()

        return minimize_scalar(compute_deviance).fun

    rises = [
        compute_profile(slope[key]) - compute_profile(slope["value"]) for key in ("lower", "upper")
    ]
    assert rises == pytest.approx([chi2.ppf(0.9, 1)] * 2, rel=0.02)


def test_linear_model_has_nearly_the_classical_interval():
    x = np.linspace(0, 10, 40)
    y = 1 + 2 * x + np.random.default_rng(0).normal(size=40)
    slope, expected = fit_estimates("y = a + b*x", x, y, parameters="a,b")["b"], linregress(x, y)
    assert slope["standard_error"] == pytest.approx(expected.stderr)
    assert (slope["lower"] + slope["upper"]) / 2 == pytest.approx(expected.slope)
    assert slope["upper"] - slope["value"] == pytest.approx(2.024 * expected.stderr, rel=0.1)


def test_derived_interval_is_the_transformed_interval():
    x = np.linspace(0, 8, 12)
    y = 7 * np.exp(-0.4 * x) + np.random.default_rng(0).normal(0, 0.6, 12)
    estimates = fit_estimates("y = A*exp(-k*x)", x, y, parameters="A,k", derive="half = log(2)/k")
    rate, half = estimates["k"], estimates["half"]
    expected = np.log(2) / np.array([rate["value"], rate["upper"], rate["lower"]])
    assert [half["value"], half["lower"], half["upper"]] == pytest.approx(expected, rel=0.005)
    assert half["standard_error"] / half["value"] == pytest.approx(
        rate["standard_error"] / rate["value"]
    )


def test_interval_is_open_where_the_data_set_no_limit():
    x = np.linspace(1, 10, 12)
    y = 200 * x / (100 + x) + 0.8 * (-1) ** np.arange(12)
    with pytest.warns(DataWarning, match="barely determine V and K"):
        estimates = fit_estimates("y = V*x/(K + x)", x, y, parameters="V,K")
    assert estimates["K"]["upper"] is None
    assert 0 < estimates["K"]["lower"] < estimates["K"]["value"]


@pytest.mark.parametrize(
    ("loss", "noise"),
    [
        ("squared", "constant"),
        ("squared", "proportional"),
        ("log", "proportional"),
        ("poisson", "counts"),
        ("robust", "constant"),
        ("absolute", "constant"),
    ],
)
def test_intervals_cover_the_true_values(loss, noise):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": np.tile(np.linspace(0, 6, 24), 500), "run": np.repeat(range(500), 24)})
    mean, normal = 70 * np.exp(-0.4 * X.x), rng.normal(size=len(X))
    y = {
        "constant": mean + 2 * normal,
        "proportional": mean * np.exp(0.05 * normal),
        "counts": rng.poisson(mean),
    }[noise]
    model = FormulaRegressor("y = A*exp(-k*x)", parameters="A,k", loss=loss, random_state=0)
    estimates = pd.DataFrame(model.fit(X, y, by="run").parameters_)
    truth = estimates.name.map({"A": 70, "k": 0.4})
    assert truth.between(estimates.lower, estimates.upper).mean() == pytest.approx(0.95, abs=0.025)
