"""Additive formulas on the front of a search, in its report and in stored runs."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from formulant import Formula, FormulaClassifier, FormulaRegressor, load
from formulant.cli import main
from formulant.errors import InputError
from formulant.formula.expression import Apply, walk
from formulant.symbolic import training
from formulant.symbolic.holdout import split_rows
from formulant.symbolic.search import Budget

OPTIONS = {"work": 1000, "n_jobs": 1, "random_state": 0}


@pytest.fixture(scope="module", autouse=True)
def _shorten_searches():
    """Leave additive formulas their budget, and the search just enough for a short formula."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "reserve_budget", lambda *_: Budget(work=24))
        yield


def draw_table(row_count, seed):
    """Return inputs, and a mean of many weak effects."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 7)), columns=list("abcdefg"))
    X["site"] = rng.choice(["north", "<b>south", "west"], row_count)
    mean = 1.5 * (X.a > 0) + np.maximum(X.b, 0) + X[list("cdefg")] @ [0.5, -0.5, 0.4, -0.4, 0.3]
    return X, mean + (X.site == "<b>south"), rng


@pytest.fixture(scope="module")
def regressor(_shorten_searches):
    X, mean, rng = draw_table(250, 0)
    return FormulaRegressor(**OPTIONS).fit(X, (mean + rng.normal(0, 0.5, 250)).rename("y"))


def draw_classes(row_count, seed):
    X, _, rng = draw_table(row_count, seed)
    logits = np.column_stack([2 * (X.a > 0) + X.b, X.c - X.d, X.e + X.f])
    codes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return X.drop(columns="site"), pd.Series(np.array(["p", "q", "r"])[codes], name="kind"), logits


@pytest.fixture(scope="module")
def classifier(_shorten_searches):
    return FormulaClassifier(test=0.25, **OPTIONS).fit(*draw_classes(600, 0)[:2])


def test_weak_effects_get_an_additive_formula_that_predicts_as_printed(regressor):
    X, mean, _ = draw_table(2000, 1)
    assert regressor.terms_
    assert np.std(regressor.predict(X) - mean) < 0.25
    bounded, total = regressor.describe().split("  y = ")[1].split("\nIt is")[0].split("  f = ")
    assert len(total.strip().splitlines()) == len(regressor.terms_) + 1
    expected = Formula.parse(bounded).predict({"f": Formula.parse(total).predict(X)})
    np.testing.assert_array_equal(regressor.predict(X), expected)


def test_prediction_far_from_the_data_stays_near_the_range_of_the_target(regressor):
    X, mean, _ = draw_table(250, 0)
    predictions = regressor.predict(X.assign(b=1e3 * X.b, c=1e3 * X.c))
    assert np.abs(predictions - mean.mean()).max() < np.ptp(mean)


def test_skewed_amount_gets_the_log_link_also_in_a_refit():
    X, mean, rng = draw_table(250, 0)
    y = np.exp(mean / 2) * rng.gamma(20, 1 / 20, 250)
    model = FormulaRegressor(**OPTIONS).fit(X, y.rename("y"))
    assert "exp(f)" in model.describe()
    new_X, new_mean, _ = draw_table(500, 1)
    for fitted, factor in ((model, 1), (model.refit(X, 3 * y), 3)):
        assert np.std(np.log(fitted.predict(new_X) / factor) - new_mean / 2) < 0.15
    with pytest.raises(InputError, match="target below 0"):
        model.refit(X, y - 2)


def test_trend_in_time_is_not_bounded():
    X, mean, rng = draw_table(250, 0)
    X["date"] = pd.date_range("2020-01-01", periods=250)
    model = FormulaRegressor(**OPTIONS).fit(X, mean + rng.normal(0, 0.5, 250), date="date")
    assert model.terms_
    assert model.predict(X.assign(c=1e3)).min() > 100


def test_importance_is_the_standard_deviation_of_the_term(regressor):
    X = draw_table(250, 0)[0]
    for term in regressor.terms_:
        values = term["coefficient"] * Formula.parse(term["term"]).predict(X)
        assert term["importance"] == pytest.approx(values.std())


def test_refit_keeps_the_terms_and_the_shrinkage(regressor):
    X, mean, rng = draw_table(250, 0)
    refitted = regressor.refit(X, mean + rng.normal(0, 0.5, 250))
    assert refitted.formula_ == regressor.formula_
    doubled = regressor.refit(X, 2 * mean)
    assert [term["term"] for term in doubled.terms_] == [term["term"] for term in regressor.terms_]
    assert np.std(doubled.predict(X) - 2 * mean) < 0.4


def test_prediction_intervals_cover_new_rows(regressor):
    X, mean, rng = draw_table(2000, 1)
    lower, upper = regressor.predict_interval(X, level=0.9)
    y = mean + rng.normal(0, 0.5, 2000)
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.05)


def test_stored_run_predicts_alike_and_its_report_has_a_curve_for_each_term(regressor, tmp_path):
    X = draw_table(20, 1)[0]
    regressor.save("additive.run")
    np.testing.assert_array_equal(load("additive.run").predict(X), regressor.predict(X))
    with pytest.raises(SystemExit, match="0"):
        main(["report", "additive.run", "--out", "report.html"])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("Contribution to y") >= len(regressor.formula_.columns)
    assert "<b>south" not in page


def test_short_law_stays_recommended():
    X, _, rng = draw_table(250, 0)
    model = FormulaRegressor(**OPTIONS).fit(X, 2 * X.a - 3 * X.b + rng.normal(0, 1, 250))
    assert not model.terms_
    assert set(model.formula_.columns) == {"a", "b"}


def test_front_obeys_operators_size_and_required_columns():
    X, mean, rng = draw_table(250, 0)
    model = FormulaRegressor(operators="+,*,max", max_size=36, require=["e"], **OPTIONS)
    model.fit(X.drop(columns="site"), mean + rng.normal(0, 0.5, 250))
    assert any(model.pick(point.size).terms_ for point in model.front_)
    for point in model.front_:
        used = {node.operator for node in walk(point.formula.expression) if isinstance(node, Apply)}
        assert used <= {"+", "-", "neg", "*", "^", "max"}
        assert point.size <= 36
        assert "e" in point.formula.columns


def test_template_has_no_additive_formula():
    X, mean, _ = draw_table(250, 0)
    model = FormulaRegressor("y = f0(a, b)*f1(c, d)", **OPTIONS).fit(X, mean)
    assert not any(model.pick(point.size).terms_ for point in model.front_)


def test_classes_form_one_calibrated_softmax(classifier):
    X, y, logits = draw_classes(4000, 1)
    probabilities = classifier.predict_proba(X)
    values = np.column_stack([formula.predict(X) for formula in classifier.formulas_.values()])
    np.testing.assert_allclose(probabilities, softmax(values, axis=1))
    assert log_loss(y, probabilities) < log_loss(y, softmax(logits, axis=1)) + 0.05
    accuracy = np.mean(classifier.predict(X) == y)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


def test_logistic_regression_is_scored_on_the_same_rows(classifier):
    X, y, _ = draw_classes(600, 0)
    holdout = split_rows(classifier._training._task.dataset)
    peer = make_pipeline(StandardScaler(), LogisticRegression())
    peer.fit(X.iloc[holdout.fitted], y[holdout.fitted])
    scores = classifier.result_.to_dict()["test"]
    for model, actual in ((classifier, scores), (peer, scores["baselines"][0])):
        expected = log_loss(y[holdout.test], model.predict_proba(X.iloc[holdout.test]))
        assert actual["log_loss"] == pytest.approx(expected, rel=1e-3)
    assert scores["auc_lower"] < scores["auc"] < scores["auc_upper"]
    assert "logistic regression has accuracy" in classifier.describe()
