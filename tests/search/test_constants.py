import numpy as np
import pytest
from scipy.stats import linregress
from search_support import evaluate_formula, make_columns, make_problem
from sklearn.linear_model import LogisticRegression, QuantileRegressor

from formulant.errors import InputError
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import to_text
from formulant.symbolic.search import compute_standard_errors, fit_constants

COLUMNS = make_columns(400)
A, B, C = COLUMNS.values()
NOISE = np.random.default_rng(1).normal(size=400)


def refit_formula(formula, target, **options):
    problem = make_problem(COLUMNS, target, **options)
    expression = fit_constants(problem, parse_expression(formula))
    return expression, compute_standard_errors(problem, expression)


def test_linear_estimates_match_scipy_within_their_standard_errors():
    target = 3.3 + 2.7 * A + 0.1 * NOISE
    _, (intercept, slope) = refit_formula("5 + 5*a", target)
    line = linregress(A, target)
    assert slope.standard_error == pytest.approx(line.stderr, rel=0.01)
    assert intercept.standard_error == pytest.approx(line.intercept_stderr, rel=0.01)
    assert abs(slope.value - line.slope) < line.stderr
    assert len(str(slope.value)) <= 5


def test_exact_constants_are_rounded_and_exact_exponents_stay():
    expression, _ = refit_formula(
        "2*a^2/(3 + b^0.9)", evaluate_formula("0.48*a^2/(2.1 + b^1.3)", COLUMNS)
    )
    assert to_text(expression) == "0.48*a^2/(2.1 + b^1.3)"


def test_a_constant_that_changes_sign_changes_the_operator():
    assert to_text(refit_formula("2*a + 3*b", 4 * A - 5 * B)[0]) == "4*a - 5*b"


def test_redundant_constants_have_no_standard_error():
    _, estimates = refit_formula("2*(3*a) + 4*b", A + B + NOISE)
    assert [estimate.standard_error is None for estimate in estimates] == [True, True, False]


def test_the_logistic_loss_agrees_with_scikit_learn():
    labels = 1.5 * A - 2.5 + 1.6 * NOISE > 0
    _, (intercept, slope) = refit_formula("0.1 + 0.1*a", labels, loss="logistic")
    reference = LogisticRegression(alpha=0, tol=1e-9).fit(A[:, None], labels)
    assert abs(slope.value - reference.coef_[0, 0]) < slope.standard_error
    assert abs(abs(intercept.value) + reference.intercept_[0]) < intercept.standard_error


def test_the_absolute_loss_agrees_with_median_regression():
    target = 3 + 2 * A + np.exp(NOISE)
    expression, _ = refit_formula("5 + 5*a", target, loss="absolute")
    reference = QuantileRegressor(alpha=0).fit(A[:, None], target).predict(A[:, None])
    errors = [
        np.abs(outputs - target).mean()
        for outputs in (evaluate_formula(expression, COLUMNS), reference)
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.003)


def test_undefined_formula_is_rejected():
    with pytest.raises(InputError, match="undefined"):
        refit_formula("2*log(a - b - c)", A)
