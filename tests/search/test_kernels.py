"""Each kernel against NumPy, SciPy or a closed form."""

import numba
import numpy as np
import pytest
from scipy.optimize import least_squares
from search_support import (
    NAMES,
    draw_bounded_expressions,
    encode_formula,
    evaluate_formula,
    make_columns,
    make_evaluator,
)

from formulant.formula.expression import Column
from formulant.jit.lanes import LANES, load, store
from formulant.jit.reciprocals import compute_reciprocal, compute_sqrt
from formulant.symbolic.search import DEFAULT_OPERATORS
from formulant.symbolic.search.decoding import Decoder
from formulant.symbolic.search.kernels import normal_form, screening
from formulant.symbolic.search.kernels.layout import FIRST_INPUT, TERM
from formulant.symbolic.search.kernels.term_library import TermLibrary
from formulant.symbolic.search.tree import get_roots, to_individual

COLUMNS = make_columns(150)
ROW_COUNT = 150


@numba.njit
def normalize_tree(trees):
    normal_form.normalize_tree(trees[0])


@numba.njit
def screen_terms(workspaces, library, buffers, others):
    rank = 0
    for vector in others:
        rank = screening.extend_basis(buffers.basis, rank, vector)
    screening.remove_projection(buffers.residual, buffers.basis, rank)
    error = screening.compute_dot(buffers.residual, buffers.residual)
    screening.screen_terms(workspaces[0], library, buffers, rank, len(library.values), error)


@pytest.mark.parametrize(
    ("formula", "low", "high"),
    [
        ("exp(a)", -700, 700),
        ("log(a)", 1e-9, 10),
        ("log(exp(a))", -600, 600),
        ("log(abs(a))", -5, 5),
        ("sin(a)", -1000, 1000),
        ("cos(a)", -1000, 1000),
        ("tan(a)", -1.5, 1.5),
        ("tanh(a)", -30, 30),
        ("tanh(a)", -1e-9, 1e-9),
        ("asin(a)", -1, 1),
        ("acos(a)", -1, 0.99),
        ("atan(a)", -20, 20),
        ("logistic(a)", -40, 40),
        ("gauss(a)", -5, 5),
        ("erf(a)", -8, 8),
        ("erf(a)", -1e-9, 1e-9),
        ("max(a, b) + min(a, 1) + abs(c) + step(a) + (b >= c) + (a < c)", -3, 3),
        ("a^7 + b^-3", -2, 2),
        ("a^2.5 + b^-0.43 + a^b", 0, 9),
    ],
)
def test_functions_equal_numpy(formula, low, high):
    columns = make_columns(2000, low=low, high=high)
    outputs = make_evaluator(columns, np.ones(2000))[1].predict(encode_formula(formula))[0, :2000]
    np.testing.assert_allclose(outputs, evaluate_formula(formula, columns), rtol=2e-12)


@pytest.mark.parametrize("formula", ["log(a)", "sqrt(a)", "a^0.7", "asin(a)", "1/(a - a)"])
def test_no_operator_is_protected(formula):
    columns = make_columns(low=-3, high=3)
    outputs = make_evaluator(columns, np.ones(200))[1].predict(encode_formula(formula))[0, :200]
    assert (np.isfinite(outputs) == np.isfinite(evaluate_formula(formula, columns))).all()


def test_random_formulas_keep_their_values_through_the_normal_form_and_back():
    evaluator = make_evaluator(COLUMNS, np.ones(ROW_COUNT))[1]
    decoder = Decoder({FIRST_INPUT + k: Column(n) for k, n in enumerate(NAMES)}, DEFAULT_OPERATORS)
    for expression in draw_bounded_expressions(300, COLUMNS):
        expected, tree = evaluate_formula(expression, COLUMNS), encode_formula(expression)
        np.testing.assert_allclose(evaluator.predict(tree)[0, :ROW_COUNT], expected, atol=1e-9)
        normalize_tree(tree)
        np.testing.assert_allclose(evaluator.predict(tree)[0, :ROW_COUNT], expected, atol=1e-9)
        decoded = decoder.decode_tree(get_roots(to_individual(tree[0]))[0])
        np.testing.assert_allclose(evaluate_formula(decoded, COLUMNS), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a*b*a", "b*a^2"),
        ("2*(a + b) + a", "5*b + 3*a"),
        ("exp(a)*exp(b + 2)", "3*exp(b + a)"),
        ("exp(0.7*log(a))", "a^0.3"),
        ("sin(a + 1.5)", "cos(a - 0.1)"),
    ],
)
def test_equivalent_formulas_have_one_structure_hash(first, second):
    trees = [encode_formula(first), encode_formula(second), encode_formula(f"({first})*c")]
    for tree in trees:
        normalize_tree(tree)
    assert trees[0]["structure_hash"] == trees[1]["structure_hash"] != trees[2]["structure_hash"]


def test_jacobian_equals_finite_differences():
    target = evaluate_formula("a*b", COLUMNS)
    evaluator = make_evaluator(COLUMNS, target)[1]
    for expression in draw_bounded_expressions(100, COLUMNS, seed=1):
        tree = encode_formula(expression)
        evaluator.optimize_constants(tree, 0, with_jacobian=True)
        count = evaluator.workspace["constant_count"]
        gram = evaluator.workspace["trial"]["gram"][: count + 1, : count + 1].copy()
        node_indices = evaluator.workspace["constant_node"][:count].copy()
        vectors = []
        for node_index in node_indices:
            node = tree["nodes"][0, node_index]
            moved = tree.repeat(2)
            step = 1e-6 * (node["value"] if node["kind"] == TERM else 1)
            moved["nodes"]["value"][:, node_index] += [step, -step]
            vectors.append(np.subtract(*evaluator.predict(moved))[:ROW_COUNT] / 2e-6)
        vectors = np.array(
            [*vectors, target - evaluate_formula(expression, COLUMNS)]
        ) / np.linalg.norm(target)
        np.testing.assert_allclose(gram, vectors @ vectors.T, rtol=1e-4, atol=1e-7)


def test_the_fit_reaches_scipys_weighted_optimum():
    rng = np.random.default_rng(0)
    a, b, c = COLUMNS.values()
    target = 2 * a**1.3 / (1 + 0.6 * b) + 3 * np.exp(-0.8 * c) + rng.normal(0, 0.05, ROW_COUNT)
    weights = rng.uniform(0.1, 2, ROW_COUNT)
    evaluator = make_evaluator(COLUMNS, target, weights=weights)[1]
    tree = encode_formula("1.1*a^0.8/(1.1 + 1.1*b) + 1.1*exp(-0.3*c)")
    evaluator.optimize_constants(tree, 50)

    def predict(p):
        return p[0] * a ** p[1] / (1 + p[2] * b) + p[3] * np.exp(p[4] * c)

    best = least_squares(lambda p: (predict(p) - target) * np.sqrt(weights), [1, 1, 1, 1, -1]).x
    np.testing.assert_allclose(evaluator.predict(tree)[0, :ROW_COUNT], predict(best), rtol=1e-4)


def test_screening_equals_one_least_squares_fit_for_each_term():
    rng, row_count = np.random.default_rng(0), 2 * LANES
    terms, others = rng.normal(size=(2, row_count, LANES)), rng.normal(size=(3, row_count))
    residual, sensitivity = rng.normal(size=(2, row_count))
    vectors, results = np.zeros((5, 8, row_count)), np.zeros((2, 2 * LANES))
    buffers = screening.ScreeningBuffers(*vectors, residual.copy(), sensitivity, *results)
    screen_terms(
        make_evaluator(COLUMNS, np.ones(ROW_COUNT))[1].workspaces,
        TermLibrary(terms, terms, terms),
        buffers,
        others,
    )

    before = np.linalg.lstsq(others.T, residual)[1][0]
    for term_index, vector in enumerate(terms.transpose(0, 2, 1).reshape(-1, row_count)):
        solution, after, *_ = np.linalg.lstsq(np.vstack([others, sensitivity * vector]).T, residual)
        assert buffers.coefficients[term_index] == pytest.approx(solution[-1])
        assert buffers.scores[term_index] == pytest.approx(np.log(before / after[0]), abs=1e-12)


def detect_pole(context, evaluator, formula):
    tree = encode_formula(formula)
    evaluator.optimize_constants(tree, 0)
    evaluator.score_trees(context.domain, tree)
    return tree["has_pole"][0]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("1/(a - 1.7)", True),
        ("1/(3.05 - a)", True),  # a little outside the rows
        ("log(a - b + 1)", True),
        ("tan(a)", True),
        ("1/sin(2*a)", True),
        ("1/(3.5 - a) + log(b)/c + 1/(2 + sin(5*a))", False),
    ],
)
def test_known_poles(formula, expected):
    assert detect_pole(*make_evaluator(COLUMNS, np.ones(ROW_COUNT)), formula) == expected


def test_a_formula_without_a_pole_is_defined_throughout_the_box():
    training_columns, test_columns = (
        make_columns(6),
        make_columns(20_000, seed=1, low=1.0, high=2.0),
    )
    training_columns = {
        name: np.append(column, [1.0, 2.0]) for name, column in training_columns.items()
    }
    context, evaluator = make_evaluator(training_columns, np.ones(8))
    pole_free = [
        e
        for e in draw_bounded_expressions(300, training_columns, seed=2)
        if not detect_pole(context, evaluator, e)
    ]
    assert 150 < len(pole_free) < 300
    assert all(
        np.isfinite(evaluate_formula(expression, test_columns)).all() for expression in pole_free
    )


@numba.njit
def apply_reciprocals(values, reciprocals, roots):
    for block in range(len(values) // LANES):
        store(reciprocals, block, compute_reciprocal(load(values, block)))
        store(roots, block, compute_sqrt(load(values, block)))


def test_reciprocals_and_roots_are_within_one_unit_in_the_last_place():
    values = 10 ** np.random.default_rng(0).uniform(-300, 300, 64 * LANES)
    values[::3] *= -1
    values[:7] = 0.0, -0.0, np.inf, -np.inf, np.nan, 4.0, 1.0
    reciprocals, roots = np.empty((2, len(values)))
    apply_reciprocals(values, reciprocals, roots)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose([reciprocals, roots], [1 / values, np.sqrt(values)], 2.3e-16)
