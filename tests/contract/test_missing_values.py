"""Every estimator, and `compare`, treats codes and masks as missing values, in y too."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score

import formulant
from formulant.metrics import rmse

pl = pytest.importorskip("polars")

pytestmark = pytest.mark.filterwarnings("ignore::formulant.DataWarning")

X = np.random.default_rng(0).uniform(1, 3, (40, 1))
IS_MISSING = np.arange(40) % 10 == 3
WEIGHTS = np.linspace(1, 2, 40)
BUDGET = {"work": 5, "n_jobs": 1, "random_state": 0}


def list_spellings(y):
    """Return `y` with a code, with a mask over that code, and with None."""
    coded = np.where(IS_MISSING, -9999, y)
    return coded, np.ma.masked_array(coded, IS_MISSING), np.where(IS_MISSING, None, y)


@pytest.mark.parametrize(
    "estimator", [formulant.FormulaRegressor, formulant.FormulaEnsemble, formulant.RuleRegressor]
)
def test_regressor_scores_the_rows_that_have_a_target(estimator):
    y, rows = 2 * X[:, 0] + np.sin(np.arange(40)) / 10, ~IS_MISSING
    model = estimator(**BUDGET).fit(X, list_spellings(y)[0])
    expected = r2_score(y[rows], model.predict(X[rows]), sample_weight=WEIGHTS[rows])
    for spelling in list_spellings(y):
        assert model.score(X, spelling, WEIGHTS) == pytest.approx(expected)


@pytest.mark.parametrize(
    "estimator",
    [formulant.FormulaClassifier(**BUDGET), formulant.RuleClassifier(), formulant.RISEClassifier()],
)
def test_missing_value_code_is_no_class(estimator):
    y, rows = (X[:, 0] > 2).astype(int), ~IS_MISSING
    with pytest.warns(formulant.DataWarning, match="-9999 read as missing"):
        model = clone(estimator).fit(X, list_spellings(y)[0])
    assert model.classes_.tolist() == [0, 1]
    y[:3] = 1 - y[:3]
    expected = np.average(model.predict(X[rows]) == y[rows], weights=WEIGHTS[rows])
    for spelling in list_spellings(y):
        assert model.score(X, spelling, WEIGHTS) == pytest.approx(expected)


def test_missing_option_decides_which_values_are_classes():
    y = np.where(X[:, 0] > 2, 1, 0)
    kept = formulant.RuleClassifier(missing="none").fit(X, list_spellings(y)[0])
    assert kept.classes_.tolist() == [-9999, 0, 1]
    labels = np.where(IS_MISSING, "unknown", np.array(["low", "high"])[y])
    named = formulant.RuleClassifier(missing=["unknown"]).fit(X, labels)
    assert named.classes_.tolist() == ["high", "low"]


def test_metric_does_not_read_under_a_mask():
    assert rmse(np.ma.masked_array([1, 2, 1e6], [0, 0, 1]), [1, 2, 3]) is None


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_comparison_recognizes_a_code_that_only_a_held_out_row_has(container):
    y, is_coded = 2 * X[:, 0], np.arange(40)[:, None] == 7
    learners = formulant.standard_learners(y, ["linear"])
    with pytest.warns(formulant.DataWarning, match="-9999 read as missing"):
        coded = formulant.compare(learners, container(np.where(is_coded, -9999, X)), y, 3)
    expected = formulant.compare(learners, np.where(is_coded, np.nan, X), y, 3)
    np.testing.assert_allclose(coded.predictions["linear"], expected.predictions["linear"])


def test_comparison_takes_no_code_for_a_class():
    y = (X[:, 0] > 2).astype(int)
    learners = formulant.standard_learners(y, ["tree"])
    assert set(formulant.compare(learners, X, list_spellings(y)[0], 3).observed) == {0, 1}
