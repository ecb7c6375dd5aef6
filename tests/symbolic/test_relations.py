import re

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from scipy.optimize import curve_fit

from formulant import Formula, FormulaRegressor, load
from formulant.formula.expression import Apply, walk
from formulant.symbolic import assessment


def fit_regressor(X, y, relation=None, *, work=150, **options):
    return FormulaRegressor(relation, work=work, random_state=0, n_jobs=1, **options).fit(X, y)


def get_constants(model):
    return [constant.value for constant in model.result_.entry.constants]


@pytest.mark.parametrize(
    ("relation", "law"),
    [
        ("y = f0()*a/(f1() + b)", "4.2*a/(0.7 + b)"),
        ("y = f0(a) + f1(b, c)", "3*log(a) + b/c"),
        ("y = f0(a)*f1(b)", "(a + 2)*exp(-b)"),
        ("y = a*f(b)/f(c)", "a*(b + 1.5)/(c + 1.5)"),
        ("log(y) = f(a*b, c)", "exp(0.5*a*b - c)"),
        ("1/y = f(a)", "1/(2*a + 3)"),
    ],
)
def test_template_is_recovered_and_predicts_in_target_units(frame, relation, law):
    true_formula = Formula.parse(law)
    model = fit_regressor(frame, true_formula.predict(frame), relation, work=400)
    np.testing.assert_allclose(model.predict(frame + 1), true_formula.predict(frame + 1), rtol=1e-6)
    np.testing.assert_array_equal(
        Formula.parse(str(model.formula_)).predict(frame), model.predict(frame)
    )


def test_non_invertible_left_side_is_reported(frame):
    model = fit_regressor(frame, np.sqrt(3 * frame.a), "y^2 = f(a)")
    assert "cannot be solved for y" in model.describe()
    np.testing.assert_allclose(model.predict(frame), 3 * frame.a)


def test_label_matches_case_insensitively_or_is_reported(frame):
    X = frame.assign(site=["North", "South"] * 60)
    y = frame.a + np.tile([3, 0], 60)
    assert get_constants(fit_regressor(X, y, 'y = a + f0()*(site == "north")', work=15)) == [3]
    assert "has no label 'East'" in fit_regressor(X, y, 'y = a + (site == "East")').describe()


def test_rows_with_undefined_fixed_term_are_reported(frame):
    model = fit_regressor(
        frame.assign(a=[-1, *frame.a[1:]]), 2 * np.log(frame.a), "y = f0()*log(a)"
    )
    assert get_constants(model) == [2]
    assert "log(a) has no value: row 1." in model.describe()


def test_constants_and_standard_errors_match_scipy(frame, noise, write_csv):
    sigma = 0.02 * frame.c**2
    y = 4.2 * frame.a / (0.7 + frame.b) + sigma * noise
    data = write_csv(frame.assign(y=y, error=sigma))
    summary = formulant(
        "fit", data, "y = f0()*a/(f1() + b)", "--sigma", "error", "--work", 30, "--json"
    ).json["constants"]
    values, covariance = curve_fit(lambda X, v, k: v * X.a / (k + X.b), frame, y, sigma=sigma)
    errors = np.sqrt(np.diag(covariance))
    assert np.all(np.abs([constant["value"] for constant in summary] - values) < errors)
    np.testing.assert_allclose(
        [constant["standard_error"] for constant in summary], errors, rtol=0.05
    )


def test_pick_on_large_table_scores_a_sample(monkeypatch):
    monkeypatch.setattr(assessment, "_MAX_SAMPLED_ROWS", 5000)
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (12_000, 1))
    y = 3.3 * X[:, 0] + rng.normal(size=len(X))
    model = fit_regressor(X, y, work=15)
    assert re.search(r"fitted on +12000", model.describe())
    assert "fitted on (a sample)" in model.pick(1).describe()
    (mean,) = model.result_.entry.constants
    assert mean.standard_error == pytest.approx(y.std() / np.sqrt(len(y)), 0.02)


@pytest.mark.parametrize("loss", ["absolute", "robust"])
def test_robust_losses_resist_outliers(frame, noise, loss):
    y = 3 * frame.a + 0.01 * noise + 40 * (np.arange(120) % 10 == 0)
    assert get_constants(fit_regressor(frame, y, "y = f0()*a", work=30, loss=loss)) == [
        pytest.approx(3, 0.02)
    ]


@pytest.mark.parametrize(("loss", "expected"), [("squared", 50.5), ("log", 10), ("relative", 1.01)])
def test_optimal_constant_depends_on_loss(loss, expected):
    X, y = np.arange(2000.0)[:, None], [1, 100] * 1000
    assert fit_regressor(X, y, "y = f0()", work=15, loss=loss).predict(X)[0] == pytest.approx(
        expected, 0.03
    )


def test_zero_weight_rows_are_excluded(frame, write_csv):
    table = frame.assign(y=np.where(frame.b > 2, 99, 3 * frame.a), w=1 * (frame.b <= 2))
    summary = formulant("fit", write_csv(table), "y", "--weights", "w", "--work", 50, "--json").json
    assert (summary["formula"], summary["rows"]) == ("3*a", table.w.sum())


def test_operators_and_max_size_constrain_front(frame):
    model = fit_regressor(
        frame, np.exp(frame.a) / frame.b, operators=["+", "-", "*"], max_size=9, work=60
    )
    nodes = [node for point in model.front_ for node in walk(point.formula.expression)]
    assert {node.operator for node in nodes if isinstance(node, Apply)} <= {
        "+",
        "-",
        "*",
        "neg",
        "^",
    }
    assert 1 < max(point.size for point in model.front_) <= 9


def test_guess_constants_are_optimized(frame):
    y = np.sin(2.1 * frame.a * frame.b + frame.c**2) / (1.3 + frame.a**2 * frame.c)
    model = fit_regressor(frame, y, guesses="sin(2.05*a*b + c^2)/(1.5 + a^2*c)", work=30)
    np.testing.assert_allclose(model.predict(frame), y, atol=1e-8)


def test_constraints_map_to_search_inputs(frame):
    X = frame.assign(c=frame.c.mask(frame.c > 2.5), unused=0)
    units = {"A": "km", "b": "1/h", "c": "pH", "unused": "K", "y": "m/s"}
    model = fit_regressor(X, frame.a, "y = f(a*b, c)", units=units, monotone={"c": -1}, work=15)
    constraints = model._training._task.problems[0].constraints
    product, filled = constraints.units
    assert constraints.units == {product: (1, 0, -1, 0, 0, 0, 0), filled: (0,) * 7}
    assert (constraints.target_unit, constraints.monotone) == (
        constraints.units[product],
        {filled: -1},
    )
    assert str(Formula(filled)).startswith("fill(c, ")


def test_derivative_is_computed_per_series(write_csv):
    t = np.sort(np.random.default_rng(0).uniform(0, 4, 80))
    runs = [pd.DataFrame({"flask": x, "t": t, "x": x * np.exp(-0.7 * t)}) for x in (5, 1)]
    data = write_csv(pd.concat(runs).sample(frac=1, random_state=0))
    summary = formulant(
        "fit", data, "D(x, t) = f(x)", "--series", "flask", "--work", 30, "--json"
    ).json
    assert summary["left"] == "D(x, t)"
    assert summary["split"]["validation_split"].startswith("later")
    assert Formula.parse(summary["formula"]).predict({"x": [2.0]}) == pytest.approx(-1.4, 1e-3)
    assert "--series" in formulant("fit", data, "D(x, t) = -0.7*x").out


def test_noisy_derivative_is_subsampled():
    t = np.linspace(0, 30, 3000)
    X = pd.DataFrame({"t": t, "c": np.cos(t)})
    x = np.sin(t) + 0.01 * np.random.default_rng(0).normal(size=3000)
    model = fit_regressor(X, x, "D(x, t) = f0()*c", loss="squared", work=15)
    assert 40 <= model.result_.rows.training + model.result_.rows.validation < 150
    errors = model.result_.entry.scores["fitted"].measures
    assert errors["rmse"] < 0.01


def test_delays_use_date_order(frame, write_csv):
    dates = pd.date_range("2020-01-01", periods=120).strftime("%d/%m/%Y")
    table = frame.assign(day=dates, y=2 * frame.a.shift(2) + frame.b.rolling(3).mean())
    shuffled = table.fillna(0).sample(frac=1, random_state=0)
    relation = "y = f(delay(a, 2), sma(b, 3))"
    summary = formulant(
        "fit", write_csv(shuffled), relation, "--date", "day", "--work", 80, "--json"
    ).json
    assert (summary["rows"], summary["status"]) == (118, "exact")
    np.testing.assert_allclose(load(summary["run"]).predict(table), table.y)


def test_refit_keeps_structure_and_reports_earlier_constants(frame, noise, write_csv):
    old = write_csv(frame.assign(y=2.5 * frame.a**2 + 4 + 0.01 * noise), "old.csv")
    new = write_csv(pd.DataFrame({"a": frame.a, "y": 7 * frame.a**2.05 + 3}), "new.csv")
    formulant("fit", old, "y", "--work", 30, "--guess", "2*a^2 + 3", "--max-size", 7)
    before = formulant("show", "old.run", "--json").json
    after = formulant("refit", "old.run", new, "--json").json
    assert after["earlier_constants"] == before["constants"]
    assert "a^2" in after["formula"]
    coefficients = np.polyfit(frame.a**2, 7 * frame.a**2.05 + 3, 1)
    values = sorted(constant["value"] for constant in after["constants"])
    np.testing.assert_allclose(values, sorted(coefficients), rtol=0.01)
    assert formulant("show", "old.run", "--json").json == before
    assert "no search to continue" in formulant("resume", "new.run").err
    assert formulant("refit", "new.run", old, "--json").json["formula"] == before["formula"]


def test_refit_keeps_fixed_constants(frame):
    model = fit_regressor(frame, 3 * np.sin(2.5 * frame.a) + 4, "y = f0()*sin(2.5*a) + 4", work=15)
    refitted = model.refit(frame[["a"]], 5 * np.sin(2.5 * frame.a) + 4)
    assert (get_constants(model), get_constants(refitted)) == ([3], [5])
