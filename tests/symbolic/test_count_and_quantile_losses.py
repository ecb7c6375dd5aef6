"""The Poisson and quantile losses of a formula search, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.linear_model import PoissonRegressor, QuantileRegressor
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

import formulant
from formulant import Formula, FormulaRegressor
from formulant.errors import InputError
from formulant.formula.expression import Column
from formulant.symbolic.search import Problem, compute_standard_errors, fit_constants

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.uniform(0, 3, 800), "b": RNG.uniform(-1, 1, 800)})
MEANS = np.exp(1.3 * X.a - 1.5).to_numpy()
COUNTS = RNG.poisson(MEANS).astype(float)
SPREAD = (2 + 3 * X.a + X.a * RNG.normal(size=800)).to_numpy()
INPUTS = {Column("a"): X.a.to_numpy()}


def fit_formula(text, target, loss):
    problem = Problem(INPUTS, target, loss=loss)
    expression = fit_constants(problem, Formula.parse(text).expression)
    return compute_standard_errors(problem, expression)


def test_poisson_constants_are_those_of_the_log_linear_model():
    reference = PoissonRegressor(alpha=0, tol=1e-10).fit(X[["a"]], COUNTS)
    slope, intercept = fit_formula("exp(0.5*a - 0.1)", COUNTS, "poisson")
    design = np.column_stack([X.a, np.ones(len(X))])
    errors = np.sqrt(np.diag(np.linalg.inv(design.T * MEANS @ design)))
    assert slope.value == pytest.approx(reference.coef_[0], abs=0.6 * errors[0])
    assert -intercept.value == pytest.approx(reference.intercept_, abs=0.6 * errors[1])
    assert [slope.standard_error, intercept.standard_error] == pytest.approx(errors, rel=0.1)


@pytest.mark.parametrize("level", [0.05, 0.5, 0.9])
def test_quantile_constants_are_those_of_linear_quantile_regression(level):
    target = 100 * X.a.to_numpy() + np.random.default_rng(1).normal(size=len(X))
    reference = QuantileRegressor(quantile=level, alpha=0).fit(X[["a"]], target)
    slope, intercept = fit_formula("50*a + 2", target, f"quantile:{level}")
    error = np.sqrt(level * (1 - level) / len(X)) / norm.pdf(norm.ppf(level)) / X.a.std()
    assert slope.value == pytest.approx(reference.coef_[0], abs=0.5 * error)
    assert abs(intercept.value) == pytest.approx(abs(reference.intercept_), abs=2 * error)
    assert slope.standard_error == pytest.approx(error, rel=0.3)


def test_a_search_finds_the_mean_of_counts():
    model = FormulaRegressor(loss="poisson", work=600, n_jobs=1).fit(X, COUNTS)
    reference = PoissonRegressor(alpha=0).fit(X, COUNTS)
    deviance = mean_poisson_deviance(COUNTS, model.predict(X))
    assert deviance == pytest.approx(mean_poisson_deviance(COUNTS, reference.predict(X)), rel=0.02)
    assert model.formula_.columns == ("a",)
    assert model.result_.entry.training_error == pytest.approx(deviance, rel=0.1)
    assert "mean Poisson deviance" in model.describe()


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_a_search_finds_a_quantile(level):
    model = FormulaRegressor(loss=f"quantile:{level}", work=600, n_jobs=1).fit(X, SPREAD)
    reference = QuantileRegressor(quantile=level, alpha=0).fit(X, SPREAD).predict(X)
    loss = mean_pinball_loss(SPREAD, model.predict(X), alpha=level)
    assert loss == pytest.approx(mean_pinball_loss(SPREAD, reference, alpha=level), rel=0.02)
    assert np.mean(model.predict(X) > SPREAD) == pytest.approx(level, abs=0.02)
    assert model.formula_.columns == ("a",)
    assert model.result_.entry.training_error == pytest.approx(loss, rel=0.1)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("poisson", "needs y to be at least 0"),
        ("quantile", "quantile:LEVEL"),
        ("quantile:90", "above 0 and below 1"),
        ("quantile:nan", "above 0 and below 1"),
        ("poisson:2", "one of squared"),
    ],
)
def test_an_invalid_loss_or_count_is_refused(loss, message):
    with pytest.raises(InputError, match=message):
        FormulaRegressor(loss=loss, work=10).fit(X, COUNTS - 1)


@pytest.mark.parametrize("loss", ["poisson", "quantile:0.9"])
def test_an_ensemble_refuses_the_loss(loss):
    with pytest.raises(InputError, match="An ensemble"):
        formulant.train("ensemble", X.assign(y=COUNTS), relation="y", loss=loss, work=10)
