"""The calibration of searched formulas for two classes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from formulant import Formula, FormulaClassifier
from formulant.formula.expression import Column, count_nodes
from formulant.symbolic.calibration import calibrate_constants
from formulant.symbolic.search import Problem, fit_constants

LINEAR = Formula.parse("0.1 + 0.5*a + 0.5*b + 0.2*c + 0.2*d + 0.2*e").expression


def draw_classes(row_count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 5)), columns=list("abcde"))
    return X, 1.0 * (rng.random(row_count) < expit(1.5 * X.a + X.b - 1)).to_numpy()


def fit_and_calibrate(X, y):
    problem = Problem({Column(name): X[name].to_numpy() for name in X}, y, loss="logistic")
    fitted = fit_constants(problem, LINEAR)
    return Formula(fitted), Formula(calibrate_constants(problem, fitted))


def test_calibration_lowers_the_log_loss_on_new_rows_and_keeps_the_structure():
    new_X, new_y = draw_classes(2000, 100)
    losses = []
    for seed in range(8):
        X, y = draw_classes(50, seed)
        formulas = fit_and_calibrate(X, y)
        losses.append([log_loss(new_y, expit(formula.predict(new_X))) for formula in formulas])
        assert count_nodes(formulas[1].expression) == count_nodes(LINEAR)
        assert expit(formulas[1].predict(X)).mean() == pytest.approx(y.mean(), abs=0.05)
    uncalibrated, calibrated = np.mean(losses, axis=0)
    assert calibrated < uncalibrated - 0.02


def test_many_rows_need_no_calibration():
    fitted, calibrated = fit_and_calibrate(*draw_classes(5000, 0))
    assert calibrated == fitted


def test_searched_formula_and_its_refit_are_shrunk_alike():
    X, y = draw_classes(80, 0)
    model = FormulaClassifier(work=20, n_jobs=1, random_state=0).fit(X, y)
    probabilities = model.predict_proba(X)[:, 1]
    # At the maximum of the likelihood, its derivative by the scale of the log-odds would be 0.
    assert (y - probabilities) @ np.log(probabilities / (1 - probabilities)) > 1
    np.testing.assert_allclose(model.refit(X, y).predict_proba(X)[:, 1], probabilities, atol=0.05)


def test_separated_classes_keep_their_sharp_boundary():
    X, _ = draw_classes(300, 0)
    fitted, calibrated = fit_and_calibrate(X, 1.0 * (X.a + X.b > 0).to_numpy())
    assert calibrated == fitted
