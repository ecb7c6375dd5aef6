"""The kernels' interpreter of user-defined operators, and searches that use them."""

import numpy as np
import pytest
from search_support import evaluate_formula, make_columns, make_evaluator, make_problem, run_search

from formulant.formula.expression import Call, walk
from formulant.formula.parsing import parse_definitions, parse_expression
from formulant.symbolic.operator_options import resolve_operators
from formulant.symbolic.search import SearchConstraints
from formulant.symbolic.search.kernels.layout import TERM
from formulant.symbolic.search.strategies.initialization import create_guess_seeds

DEFINITIONS = parse_definitions(
    [
        "hill(u, n) = u^n/(1 + u^n)",
        "bell(x, m, s) = exp(-(x - m)^2/(2*s^2))",
        "safe(u) = if(u > 0, log(u), 0) + fill(sqrt(u), 1) + missing(asin(u))",
        "saw(u, v) = u - floor(u) + max(u, v)*min(u, v) + (u <= v) + (u == v) + erf(hill(v^2, 2))",
        "power(u, n) = u^n",
    ]
)
ROW_COUNT = 100


def make_constraints(operators=None, guess=None):
    guesses = (parse_expression(guess, None, DEFINITIONS),) if guess else ()
    costs = resolve_operators(operators, DEFINITIONS)
    return SearchConstraints(costs, guesses=guesses, definitions=DEFINITIONS)


def encode_guess(text, low):
    """Return the context, an evaluator, the tree of `text` and its values according to NumPy."""
    columns, constraints = make_columns(ROW_COUNT, low=low), make_constraints(guess=text)
    context, evaluator = make_evaluator(columns, np.ones(ROW_COUNT), constraints=constraints)
    expected = evaluate_formula(constraints.guesses[0], columns)
    return context, evaluator, create_guess_seeds(context), expected


@pytest.mark.parametrize(
    ("text", "low"),
    [
        ("2*hill(a/3 + b, 1.5 + c)^2", 0.1),
        ("bell(hill(2*a, 2.5), 0.3*b, 1.2 + c)", 0.1),
        ("safe(0.7*a) + saw(1.1*a, b - 0.4)", -3),
    ],
)
def test_values_equal_numpy_and_derivatives_equal_finite_differences(text, low):
    _, evaluator, tree, expected = encode_guess(text, low)
    np.testing.assert_allclose(evaluator.predict(tree)[0, :ROW_COUNT], expected, atol=1e-12)
    evaluator.optimize_constants(tree, 0, with_jacobian=True)
    count = evaluator.workspace["constant_count"]
    gram = evaluator.workspace["trial"]["gram"][:count, :count].copy()
    vectors = []
    for index in evaluator.workspace["constant_node"][:count].copy():
        node, moved = tree["nodes"][0, index], tree.repeat(2)
        step = 1e-7 * (node["value"] if node["kind"] == TERM else 1)
        moved["nodes"]["value"][:, index] += [step, -step]
        vectors.append(np.subtract(*evaluator.predict(moved))[:ROW_COUNT] / 2e-7)
    expected_gram = np.array(vectors) @ np.array(vectors).T / ROW_COUNT
    np.testing.assert_allclose(gram, expected_gram, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("text", ["power(a, 3)", "power(a, -2)", "power(a, 0.3)", "power(a, 0)"])
def test_a_negative_base_follows_numpy(text):
    _, evaluator, tree, expected = encode_guess(text, -3)
    np.testing.assert_allclose(evaluator.predict(tree)[0, :ROW_COUNT], expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "has_pole"),
    [("hill(a, b)", False), ("bell(a, 1, b - 4)", False), ("bell(a, 1, b - 2)", True)],
)
def test_a_pole_inside_an_operator_is_detected(text, has_pole):
    context, evaluator, tree, _ = encode_guess(text, 0.5)
    evaluator.optimize_constants(tree, 0)
    evaluator.score_trees(context.domain, tree)
    assert tree["has_pole"][0] == has_pole


@pytest.mark.parametrize("law", ["3*hill(a/1.7, 2.6) + b", "4*bell(a, 2.2, 0.5)*c"])
def test_the_search_builds_a_law_from_a_defined_operator(law):
    columns, expression = make_columns(), parse_expression(law, None, DEFINITIONS)
    constraints = make_constraints({"+": None, "*": None})
    problem = make_problem(columns, evaluate_formula(expression, columns), constraints=constraints)
    found = run_search(problem).recommended.expression
    calls = [node.operator for node in walk(found) if isinstance(node, Call)]
    assert calls == [law[2:6]]
    new_rows = make_columns(seed=1, low=0.1, high=5)
    expected = evaluate_formula(expression, new_rows)
    np.testing.assert_allclose(evaluate_formula(found, new_rows), expected, atol=1e-8)
