import msgspec
import numpy as np
import pytest
from scipy import special, stats
from search_support import evaluate_formula, make_columns, make_problem

from formulant.execution.budget import Budget
from formulant.formula.expression import get_column_names
from formulant.symbolic.search import (
    SearchState,
    advance_search,
    build_pareto_front,
    compute_description_length,
)
from formulant.symbolic.search.noise import fit_autocorrelation, fit_noise


def search_front(columns, target, work=100, **options):
    problem = make_problem(columns, target, infers_noise=True, **options)
    return build_pareto_front(problem, advance_search(problem, SearchState(), Budget(work=work)))


def make_timeline(row_count):
    return np.column_stack([np.zeros(row_count, int), np.arange(row_count)])


@pytest.mark.parametrize("model", ["constant", "proportional", "log-normal", "counts"])
def test_likelihood_matches_scipy(model):
    means = np.linspace(200, 900, 200)
    target = np.random.default_rng(0).poisson(means).astype(float)
    ratios = target / means
    variance = 2 * (np.sqrt(1 + np.mean(np.log(ratios) ** 2)) - 1)
    log_densities = {
        "constant": stats.norm.logpdf(target, means, np.sqrt(np.mean((target - means) ** 2))),
        "proportional": stats.norm.logpdf(target, means, means * np.mean((ratios - 1) ** 2) ** 0.5),
        "log-normal": stats.lognorm.logpdf(target, variance**0.5, 0, means / np.exp(variance / 2)),
        "counts": stats.poisson.logpmf(target, means),
    }
    (length,) = fit_noise(model, target, means[None]).lengths
    assert length == pytest.approx(-log_densities[model].sum(), abs=0.1)


def test_autoregression_saves_its_likelihood_ratio():
    indices = np.arange(80)
    lags = np.abs(indices - indices[:, None])
    residuals = np.linalg.cholesky(0.8**lags) @ np.random.default_rng(1).normal(size=80)
    (gain,), (correlation,) = fit_autocorrelation(residuals[None], make_timeline(80))
    matrix = correlation**lags
    covariance = matrix * (residuals @ np.linalg.solve(matrix, residuals)) / 80
    expected = stats.multivariate_normal.logpdf(residuals, cov=covariance)
    expected -= stats.norm.logpdf(residuals, 0, np.sqrt(np.mean(residuals**2))).sum()
    assert gain == pytest.approx(expected - np.log(80) / 2)


@pytest.mark.parametrize("model", ["constant", "log-normal", "counts", "heavy-tailed"])
def test_noise_model_is_inferred_and_the_formula_estimates_the_mean(model):
    columns, rng = make_columns(300, names=("a",)), np.random.default_rng(2)
    means = 2.7 * columns["a"] ** 2
    target = {
        "constant": means + rng.normal(0, 0.2, 300),
        "log-normal": means * rng.lognormal(-0.32, 0.8, 300),
        "counts": rng.poisson(means),
        "heavy-tailed": means + 0.3 * rng.standard_t(3, 300),
    }[model]
    front = search_front(columns, target, work=40)
    assert front.noise == model
    outputs = evaluate_formula(front.recommended.expression, columns)
    assert outputs.mean() == pytest.approx(means.mean(), rel=0.1)


@pytest.mark.parametrize("column", ["y", "a"])
def test_misplaced_decimal_point_is_an_outlier(column):
    columns = make_columns(50)
    expected = 4 * columns["a"] * np.exp(-0.6 * columns["b"])
    values = {name: column_values.copy() for name, column_values in columns.items()}
    values["y"] = expected + np.random.default_rng(3).normal(0, 0.03, 50)
    values[column][7] *= 10
    target = values.pop("y")
    front = search_front(values, target, work=150)
    assert front.outliers.tolist() == [7]
    outputs = evaluate_formula(front.recommended.expression, columns)
    np.testing.assert_allclose(outputs, expected, atol=0.1)


def test_approximation_error_is_not_read_as_noise():
    columns = make_columns(400)
    target = special.gamma(columns["a"]) * special.iv(0.3, columns["b"])
    front = search_front(columns, target, work=40)
    assert (front.noise, len(front.outliers)) == (None, 0)


def test_lowest_rows_of_a_noisy_column_do_not_buy_a_negative_power():
    rng = np.random.default_rng(6)
    a, b = rng.uniform(1, 9, 120), np.r_[4, 4.3, 4.6, rng.uniform(20, 900, 117)]
    target = 3 * a + rng.normal(0, 3, 120) + 1500 / b**3
    front = search_front({"a": a, "b": b}, target, work=60)
    new_rows = {"a": np.array([5.0]), "b": np.array([1.0])}
    assert abs(evaluate_formula(front.recommended.expression, new_rows)[0]) < 10 * target.max()


def test_exact_formula_does_not_spend_a_term_on_an_outlier():
    a, b = np.random.default_rng(0).uniform(1, 9, (2, 60))
    target, row = 2 * a + 3 * b, b.argmin()
    target[row] *= 10
    front = search_front({"a": a, "b": b}, target, work=40)
    assert (front.recommended.size, front.outliers.tolist()) == (7, [row])


def test_threshold_with_several_rows_is_no_outlier():
    x = np.linspace(0, 10, 80)
    expected = 1 + 12 * np.maximum(x - 9.2, 0)
    front = search_front({"x": x}, expected + np.random.default_rng(4).normal(0, 0.1, 80), 200)
    assert not len(front.outliers)
    outputs = evaluate_formula(front.recommended.expression, {"x": x})
    np.testing.assert_allclose(outputs, expected, atol=0.6)


def test_single_nonzero_row_gives_the_mean():
    columns = make_columns(40)
    front = search_front(columns, np.arange(40) == 11)
    assert not front.is_exact
    assert evaluate_formula(front.recommended.expression, columns) == pytest.approx(1 / 40, rel=0.1)


def test_shared_trend_is_no_law_but_a_calibration_is():
    rng = np.random.default_rng(5)
    x, walk = 20 + rng.normal(0.2, 1, (2, 100)).cumsum(axis=1)
    spurious = search_front({"x": x}, walk, timeline=make_timeline(100))
    assert not get_column_names(spurious.recommended.expression)
    assert spurious.autocorrelation > 0.9
    real = search_front({"x": x}, 3 * x + rng.normal(size=100), timeline=make_timeline(100))
    outputs = evaluate_formula(real.recommended.expression, {"x": x})
    np.testing.assert_allclose(outputs, 3 * x, rtol=0.02)


def test_exact_formula_is_pruned_among_collinear_columns():
    feet = np.linspace(3, 40, 30)
    front = search_front({"feet": feet, "depth": 0.3048 * feet + 17}, 0.3048 * feet * 1.5 + 25.5)
    assert (front.is_exact, front.recommended.size) == (True, 3)


def test_fast_wave_is_found():
    x = np.arange(400.0)
    expected = 5 + 0.8 * np.sin(0.731 * x + 2)
    front = search_front({"x": x}, expected + np.random.default_rng(6).normal(0, 0.2, 400))
    outputs = evaluate_formula(front.recommended.expression, {"x": x})
    np.testing.assert_allclose(outputs, expected, atol=0.15)


def test_huge_target_is_fitted():
    columns = make_columns(40)
    expected = 3e200 * columns["a"] * columns["b"]
    front = search_front(columns, expected * np.random.default_rng(7).normal(1, 0.01, 40), 40)
    outputs = evaluate_formula(front.recommended.expression, columns)
    np.testing.assert_allclose(outputs, expected, rtol=0.02)
    assert front.recommended.training_error < 3e199


def test_weighted_search_is_stored_and_repeatable_and_lengths_agree():
    columns = make_columns(60)
    target = 5.3 * columns["a"] ** 3 * np.random.default_rng(8).lognormal(0, 0.1, 60)
    problem = make_problem(columns, target, infers_noise=True)
    state = advance_search(problem, SearchState(), Budget(work=40))
    assert state.weighted
    restored = msgspec.json.decode(msgspec.json.encode(state), type=SearchState)
    first = advance_search(problem, state, Budget(work=40))
    second = advance_search(problem, restored, Budget(work=40), jobs=2)
    assert (first.hall_of_fame, first.weighted) == (second.hall_of_fame, second.weighted)
    front = build_pareto_front(problem, first)
    best = front.recommended
    length = compute_description_length(
        problem, best.expression, front.noise, best.structure_length
    )
    assert length == pytest.approx(best.description_length, abs=0.5)
