"""The curve optimiser, against SciPy started at the truth and against exact solutions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import least_squares, linprog, minimize
from scipy.special import xlogy

from formulant.errors import InputError
from formulant.execution.budget import Budget
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Apply, Column, Unknown, make_call
from formulant.formula.operators import OPERATORS
from formulant.formula.parsing import parse_expression, parse_template
from formulant.symbolic.regression import multistart
from formulant.symbolic.regression.evaluation import Program, evaluate_curve
from formulant.symbolic.regression.optimizer import fit_curve
from formulant.symbolic.regression.problem import CurveProblem, Parameter
from formulant.symbolic.regression.refinement import refine_curve

BUDGET = Budget(work=10_000)
X = np.linspace(0, 10, 60)
DECAY = "a*exp(-k*x) + c"


def make_problem(formula, truth, x=X, noise=0.02, **options):
    """Return a noisy problem, and its curve as a function that does not use the optimiser."""
    expression = parse_expression(formula)

    def predict(values):
        return evaluate(expression, {"x": x, **dict(zip(truth, values, strict=True))})

    exact = predict(list(truth.values()))
    target = exact + np.random.default_rng(0).normal(0, noise * exact.std(), len(x))
    template, parameters = parse_template(formula, truth), tuple(map(Parameter, truth))
    return CurveProblem(template, {Column("x"): x}, target, parameters, **options), predict


def fit_with_scipy(compute_residuals, start, **options):
    scale = np.where(start, np.abs(start), 1)
    options |= {"xtol": 1e-14, "ftol": 1e-14, "gtol": None, "jac": "3-point"}
    result = least_squares(lambda v: compute_residuals(v * scale), start / scale, **options)
    return result.x * scale, 2 * result.cost


@pytest.mark.parametrize("name", OPERATORS)
def test_derivatives_match_finite_differences(name):
    a, b, x = Unknown("a", ()), Unknown("b", ()), Column("x")
    arguments = [make_call("*", a, x), make_call("+", b, x), make_call("*", a, b)]
    expression = make_call("*", a, Apply(name, tuple(arguments[: OPERATORS[name].arity])))
    inputs, values = {x: np.linspace(0.11, 0.93, 7)}, np.array([0.9, -0.05])
    problem = CurveProblem(expression, inputs, np.zeros(7), (Parameter("a"), Parameter("b")))
    expected = [
        evaluate_curve(problem, values + step)[0] - evaluate_curve(problem, values - step)[0]
        for step in 1e-6 * np.eye(2)
    ]
    assert (
        pytest.approx(np.array(expected) / 2e-6, abs=1e-6) == evaluate_curve(problem, values)[1].T
    )


def test_derivatives_are_finite_at_a_zero_dose():
    problem, _ = make_problem("a/(1 + (x/c)^h)", {"a": 2, "c": 3, "h": 0.5})
    assert evaluate_curve(problem, [2, 3, 0.5])[1][0].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("a + (b - a)/(1 + x/c)", (0, 1)), ("a*(b + c*x)", (1, 2)), ("exp(a + b*x)/c", ())],
)
def test_linear_parameters_are_detected(formula, expected):
    assert Program(make_problem(formula, dict.fromkeys("abc", 1))[0]).linear == expected


@pytest.mark.parametrize(
    ("formula", "truth", "x"),
    [
        ("a*exp(-e/x)", {"a": 2e11, "e": 9000}, 300 + 8 * X),
        ("a/(1 + (c/x)^h)", {"a": 4e5, "c": 3e-8, "h": 1.7}, np.geomspace(1e-10, 1e-5, 30)),
        ("a*log(x - c)", {"a": 2, "c": 999.9}, 1000 + X),
        ("a*b^x", {"a": 2, "b": 1.07}, 5 * X),
        ("if(x < c, a, a*exp(-k*(x - c)))", {"a": 5, "c": 3.1, "k": 0.7}, X),
        # These have symmetric optima, of which the truth is the customary one.
        ("a*sin(w*x + p)", {"a": 1.4, "w": 2.3, "p": -2}, np.arange(300.0)),
        ("a*exp(-k*x) + b*exp(-l*x)", {"a": 2, "k": 2e-4, "b": 5, "l": 2e-3}, 1000 * X),
        ("a/(v*(a - e))*(exp(-e*x) - exp(-a*x))", {"a": 2, "v": 3e4, "e": 0.2}, X),
        (
            "a*gauss((x - m)/s) + b*gauss((x - n)/t)",
            {"a": 9, "m": 560, "s": 20, "b": 2, "n": 710, "t": 12},
            500 + 30 * X,
        ),
    ],
)
def test_optimum_is_reached_without_starting_values(formula, truth, x):
    problem, predict = make_problem(formula, truth, x)
    start = np.array(list(truth.values()), float)
    expected, loss = fit_with_scipy(lambda v: predict(v) - problem.target, start)
    solution = fit_curve(problem, BUDGET)
    assert solution.loss == pytest.approx(loss, rel=1e-8)
    assert solution.values[0] == pytest.approx(expected, rel=1e-3, abs=0)
    assert solution.is_confirmed


def test_growth_by_calendar_year_does_not_overflow():
    years = 1990 + 3 * X
    problem, _ = make_problem("a*exp(k*x)", {"a": 1e-200, "k": 0.23}, years)
    (_, rate), loss = fit_with_scipy(
        lambda v: v[0] * np.exp(v[1] * (years - 2020)) - problem.target, np.array([60, 0.23])
    )
    solution = fit_curve(problem, BUDGET)
    assert [solution.values[0, 1], solution.loss] == pytest.approx([rate, loss])


def test_ill_conditioned_polynomial_is_solved():
    x = 1990 + 3 * X
    problem, _ = make_problem(
        "a + b*x + c*x^2 + d*x^3", {"a": -8e9, "b": 1.2e7, "c": -6e3, "d": 1}, x
    )
    residuals = problem.target - np.polynomial.Polynomial.fit(x, problem.target, 3)(x)
    assert fit_curve(problem, BUDGET).loss == pytest.approx(residuals @ residuals, rel=1e-6)


def test_starting_values_select_among_symmetric_optima():
    truth = {"a": 5, "k": 2, "b": 2, "l": 0.2}
    problem, _ = make_problem("a*exp(-k*x) + b*exp(-l*x)", truth, noise=0)
    solution = fit_curve(replace(problem, guesses=({"k": 3},)), BUDGET)
    assert solution.values[0] == pytest.approx(list(truth.values()), rel=1e-10)


def test_bounds_and_weights_are_honoured():
    weights = np.arange(60.0) % 4
    problem, predict = make_problem(DECAY, {"a": 3, "k": 0.3, "c": -0.1}, weights=weights)
    parameters = (Parameter("a"), Parameter("k", upper=0.32), Parameter("c", lower=0))
    expected, _ = fit_with_scipy(
        lambda v: np.sqrt(weights) * (predict([v[0], 0.32, 0]) - problem.target), np.ones(1)
    )
    solution = fit_curve(replace(problem, parameters=parameters), BUDGET)
    assert solution.values[0] == pytest.approx([expected[0], 0.32, 0])


@pytest.mark.parametrize("loss", ["relative", "log", "robust"])
def test_loss_matches_scipy(loss):
    problem, predict = make_problem(DECAY, {"a": 30, "k": 0.6, "c": 2}, loss=loss)
    y = problem.target
    y[20] *= 1e4 if loss == "robust" else 1
    solution = fit_curve(problem, BUDGET)
    compute_residuals, options = {
        "relative": (lambda v: predict(v) / y - 1, {}),
        "log": (lambda v: np.log(predict(v) / y), {}),
        "robust": (lambda v: predict(v) - y, {"loss": "cauchy", "f_scale": solution.robust_scale}),
    }[loss]
    expected, total = fit_with_scipy(compute_residuals, np.array([30, 0.6, 2]), **options)
    assert solution.values[0] == pytest.approx(expected, rel=1e-5)
    assert solution.loss == pytest.approx(total)


@pytest.mark.parametrize(("loss", "costs"), [("absolute", (1, 1)), ("quantile:0.9", (0.9, 0.1))])
def test_quantile_loss_matches_linear_programming(loss, costs):
    problem, _ = make_problem("a + b*x", {"a": 1, "b": 2}, noise=0.3, loss=loss)
    expected = linprog(
        np.r_[0, 0, np.repeat(costs, len(X))],
        A_eq=np.column_stack([np.ones(len(X)), X, np.eye(len(X)), -np.eye(len(X))]),
        b_eq=problem.target,
        bounds=[(None, None)] * 2 + [(0, None)] * 2 * len(X),
    )
    assert fit_curve(problem, BUDGET).loss == pytest.approx(expected.fun, rel=1e-8)


def test_poisson_optimum_on_the_boundary_is_reached():
    counts = np.random.default_rng(1).poisson(20 * np.exp(-X)).astype(float)
    problem, predict = make_problem(DECAY, {"a": 20, "k": 1, "c": 0}, loss="poisson")

    def compute_deviance(values):  # with a mean of 0 on the last row
        mean = predict([*values, 0])
        mean -= mean[-1]
        return 2 * (xlogy(counts, counts) - xlogy(counts, mean) - counts + mean).sum()

    solution = fit_curve(replace(problem, target=counts), BUDGET)
    expected = minimize(compute_deviance, [20, 1], method="Nelder-Mead", tol=1e-9)
    assert solution.loss == pytest.approx(expected.fun, rel=1e-7)
    assert predict(solution.values[0]).min() >= 0


@pytest.mark.parametrize(
    ("formula", "truth"),
    [
        ("a*gauss((x - m)/s) + c", {"a": 1, "m": 3.3, "s": 0.005, "c": 1}),
        ("a*sin(w*x)", {"a": 1, "w": 4000}),
        ("a + b*(x > c)", {"a": 1, "b": 2, "c": 6.3}),
    ],
)
def test_sampling_of_rows_keeps_fine_structure(formula, truth):
    problem, predict = make_problem(formula, truth, np.linspace(0, 10, 30_000), noise=0.2)
    true_loss = np.square(problem.target - predict(truth.values())).sum()
    assert fit_curve(problem, BUDGET).loss <= true_loss


def test_fixed_values_are_held():
    problem, _ = make_problem(DECAY, {"a": 3, "k": 0.5, "c": 1})
    rates = [0.2, 0.5, 0.9]
    values, losses = refine_curve(problem, [[1, k, 0] for k in rates], [False, True, False])
    for rate, actual, loss in zip(rates, values, losses, strict=True):
        basis = np.column_stack([np.exp(-rate * X), np.ones(len(X))])
        (a, c), (expected_loss,), *_ = np.linalg.lstsq(basis, problem.target)
        assert [*actual, loss] == pytest.approx([a, rate, c, expected_loss])


def test_work_budget_is_deterministic_and_reports_an_early_end():
    problem, _ = make_problem(DECAY, {"a": 3, "k": 0.5, "c": 1})
    first, second = (fit_curve(problem, Budget(work=1), seed=3) for _ in range(2))
    assert first.values.tolist() == second.values.tolist()
    assert not first.is_confirmed


def test_interrupt_returns_the_best_so_far(monkeypatch):
    problem, _ = make_problem(DECAY, {"a": 3, "k": 0.5, "c": 1}, noise=0)
    original, calls = multistart.minimize, []

    def interrupt_second_call(*arguments, **options):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return original(*arguments, **options)

    monkeypatch.setattr(multistart, "minimize", interrupt_second_call)
    solution = fit_curve(problem, BUDGET)
    assert solution.is_interrupted
    assert solution.values[0] == pytest.approx([3, 0.5, 1])


def test_undefined_formula_is_an_error():
    problem, _ = make_problem("log(a - x)", {"a": 11})
    with pytest.raises(InputError, match="no parameter values"):
        fit_curve(replace(problem, parameters=(Parameter("a", upper=5),)), BUDGET)


def make_grouped_problem(formula, truths, sizes, **options):
    """Return a problem with shuffled rows, and its predictions as a function of all values."""
    rng = np.random.default_rng(0)
    order = rng.permutation(sum(sizes))
    groups = np.repeat(np.arange(len(sizes)), sizes)[order]
    x = np.concatenate([np.linspace(1, 10, size) for size in sizes])[order]
    problem, predict = make_problem(
        formula, {name: values[groups] for name, values in truths.items()}, x, 0.01, **options
    )
    return replace(problem, groups=groups), lambda values: predict(values[groups].T)


@pytest.mark.parametrize("group_count", [5, 80])
def test_each_group_reaches_its_optimum(group_count):
    truths = np.random.default_rng(1).uniform([1, 2, 0.3], [5, 9, 0.6], (group_count, 3))
    sizes = [32 + code % 9 for code in range(group_count - 1)] + [70]
    problem, _ = make_grouped_problem(
        "a*gauss((x - m)/s)", dict(zip("ams", truths.T, strict=True)), sizes
    )
    solution = fit_curve(problem, BUDGET)
    for code, truth in enumerate(truths):
        rows = problem.groups == code
        x, y = problem.inputs[Column("x")][rows], problem.target[rows]
        expected, _ = fit_with_scipy(
            lambda v, x=x, y=y: v[0] * np.exp(-(((x - v[1]) / v[2]) ** 2)) - y, truth
        )
        assert solution.values[code] == pytest.approx(expected, rel=1e-5)


def test_shared_parameter_matches_a_joint_fit():
    truths = {"a": np.array([3.0, 7, 5]), "k": np.full(3, 0.4), "c": np.array([1.0, -2, 4])}
    problem, predict = make_grouped_problem(DECAY, truths, [8, 20, 11], shared=("k",))

    def unpack(vector):
        return np.column_stack([vector[:3], np.full(3, vector[3]), vector[4:]])

    expected, loss = fit_with_scipy(
        lambda v: predict(unpack(v)) - problem.target, np.r_[truths["a"], 0.4, truths["c"]]
    )
    solution = fit_curve(problem, BUDGET)
    assert solution.values == pytest.approx(unpack(expected), rel=1e-6)
    assert solution.loss == pytest.approx(loss)


def test_only_a_small_group_is_shrunk():
    truths = {"a": np.array([1.0, 2, 3, 4, 3]), "b": np.array([5.0, 7, 6, 8, 7])}
    problem, _ = make_grouped_problem("a + b*x", truths, [9, 9, 9, 9, 1])
    solution = fit_curve(problem, BUDGET)
    assert not solution.shrinkage[:4].any()
    penalty = np.diag(solution.shrinkage[4])  # the group's only row is at x = 1
    right_side = problem.target[problem.groups == 4] + penalty @ solution.population
    assert solution.values[4] == pytest.approx(np.linalg.solve(1 + penalty, right_side))
