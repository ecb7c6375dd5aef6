"""Subtree restarts, subexpressions, power-law seeds and separable templates."""

import numpy as np
import pytest
from search_support import (
    NAMES,
    draw_bounded_expressions,
    encode_formula,
    evaluate_formula,
    make_columns,
    make_problem,
    run_search,
)

from formulant.formula.expression import Column
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import to_text
from formulant.symbolic.search import Problem, SearchConstraints
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.encoding import Encoder
from formulant.symbolic.search.feature_matrix import FeatureMatrix
from formulant.symbolic.search.island import Island
from formulant.symbolic.search.kernels.layout import FIRST_INPUT, VARIABLE
from formulant.symbolic.search.strategies.power_laws import PowerLawSeeder
from formulant.symbolic.search.strategies.subexpressions import (
    draw_derived_features,
    draw_subexpressions,
)
from formulant.symbolic.search.strategies.subtree_restart import draw_subproblem
from formulant.symbolic.search.tree import (
    TreeNode,
    get_roots,
    make_group,
    make_term,
    to_individual,
    to_trees,
)

COLUMNS = make_columns(128)
FEATURE_WEIGHTS = np.array([0.0] * FIRST_INPUT + [1.0] * len(NAMES))


def encode_root(formula):
    return get_roots(to_individual(encode_formula(formula)[0]))[0]


def make_context(law, columns=COLUMNS):
    """Return the context, and its rows in the table's order."""
    context = SearchContext(make_problem(columns, evaluate_formula(law, columns)))
    return context, np.argsort(context.table_rows)


def contains_multiple(vector, vectors):
    return any(np.allclose(item / item[0], vector / vector[0]) for item in vectors)


def test_reinserting_the_subtree_restores_the_formula():
    rng, subproblem_count = np.random.default_rng(0), 0
    for expression in draw_bounded_expressions(40, COLUMNS):
        context, rows = make_context(expression)
        if subproblem := draw_subproblem(context, [encode_root(expression)], rng):
            (outputs,) = context.predict_rows(
                subproblem.insert_subtrees(to_trees([[subproblem.subtree]])), rows
            )
            np.testing.assert_allclose(
                outputs, evaluate_formula(expression, COLUMNS), rtol=1e-9, atol=1e-12
            )
            subproblem_count += 1
    assert subproblem_count > 10


def test_subproblem_target_is_the_missing_factor():
    context, rows = make_context("a*b*cos(c)")
    approximation = encode_root("a*b*(1 - 0.5*c^2 + 0.04*c^4)")
    subproblem = draw_subproblem(context, [approximation], np.random.default_rng(0))
    assert subproblem.subtree.columns == {FIRST_INPUT + 2}
    objective = subproblem.derive_objective(context, rows, context.objective.take(rows))
    np.testing.assert_allclose(objective.target, np.cos(COLUMNS["c"]), atol=1e-7)
    np.testing.assert_allclose(objective.sqrt_weights, COLUMNS["a"] * COLUMNS["b"], rtol=1e-6)


def test_repeated_subexpression_becomes_a_column_and_is_expanded():
    context, rows = make_context("a")
    approximation = encode_root(
        "exp(c*(1.02*a - b)) + sin(3*c*(a - 0.97*b)) + 1/(9 + c^2*(a - b)^2)"
    )
    rng = np.random.default_rng(0)
    subexpressions = list(
        {
            subexpression: 0
            for _ in range(8)
            for subexpression in draw_subexpressions(context, [approximation], rng)
        }
    )
    matrix = FeatureMatrix(context, rows, FEATURE_WEIGHTS, subexpressions)
    assert contains_multiple(evaluate_formula("c*(a - b)", COLUMNS), matrix.columns)

    squares = [
        [make_group([make_term(3, TreeNode(VARIABLE, column, 2))])]
        for column in matrix.subexpressions
    ]
    expanded = context.predict_rows(matrix.expand_subexpressions(to_trees(squares)), rows)
    np.testing.assert_allclose(expanded, 3 * matrix.columns[len(NAMES) :] ** 2)


def test_derived_features_include_the_complement_of_a_fraction():
    columns = make_columns(128, low=0.1, high=0.95)
    (context, rows), rng = make_context("a", columns), np.random.default_rng(0)
    subexpressions = [
        subexpression
        for _ in range(5)
        for subexpression in draw_derived_features(context, [encode_root("a")], rng)
    ]
    assert contains_multiple(
        1 - columns["a"], FeatureMatrix(context, rows, FEATURE_WEIGHTS, subexpressions).columns
    )


@pytest.mark.parametrize(
    ("method", "law"),
    [
        ("fit_sums", "(2*a^1.3/b + 0.7*b^0.4*c^2)^0.6"),
        ("fit_corrected_laws", "a^0.8*tanh(0.6*b^1.4/c^0.7)"),
    ],
)
def test_power_law_seeds_fit_fractional_exponents_without_mutation(method, law):
    context, rows = make_context(law)
    matrix, objective = FeatureMatrix(context, rows, FEATURE_WEIGHTS), context.objective.take(rows)
    fit = getattr(PowerLawSeeder(matrix, objective, np.random.default_rng(0)), method)
    assert min(fit()["loss"].min(initial=1) for _ in range(40)) < 1e-22


@pytest.mark.parametrize(
    ("law", "guess"),
    [("c*log(a)", "c*1e5*(a^1e-5 - 1)"), ("c*exp(a*b)", "c*(1 + a*b/400)^400")],
)
def test_asymptotic_rewrite_recovers_log_and_exp(law, guess):
    constraints = SearchConstraints(guesses=(parse_expression(guess),))
    best = run_search(
        make_problem(COLUMNS, evaluate_formula(law, COLUMNS), constraints=constraints)
    ).recommended
    assert to_text(best.expression) in (law, law.replace("c*", "") + "*c")


@pytest.mark.parametrize("law", ["sqrt(a^2 + 3*b*c) - a", "a*b/(a^2 + b + c*a)", "a/(b - c)"])
def test_sparse_regression_finds_ratios_and_roots_of_quadratics(law):
    context, _ = make_context(law)
    evaluator = context.create_training_evaluator(context.objective)
    options, rng = context.options.precise_island, np.random.default_rng(0)
    island = Island(context, evaluator, options, 0.1, rng)
    island.add_seeds(encode_formula("a"))
    library = island.build_library(context.template.slots["f"], FEATURE_WEIGHTS)
    for _ in range(60):
        island.add_sparse_seeds(library)
    assert island.min_loss < 1e-22


def test_a_label_counts_towards_the_size_limit_as_it_is_printed():
    rng = np.random.default_rng(0)
    indicators = {
        parse_expression(f'{name} == "yes"'): 1.0 * (rng.random(128) < 0.5) for name in "uvw"
    }
    inputs = indicators | {Column("a"): COLUMNS["a"]}
    target = sum(rng.uniform(1, 2) * vector for vector in inputs.values()) + rng.normal(0, 0.1, 128)
    front = run_search(
        Problem(inputs, target, constraints=SearchConstraints(max_size=14)), work=150
    )
    assert 7 <= max(candidate.size for candidate in front.candidates) <= 14


def test_six_precise_rows_give_a_short_formula():
    columns = {"a": np.array([0.4, 0.7, 1.0, 1.5, 5.2, 9.5])}
    target = evaluate_formula("3*a^1.5", columns) * np.random.default_rng(0).normal(1, 0.003, 6)
    assert run_search(make_problem(columns, target)).recommended.size <= 7


@pytest.mark.parametrize(
    ("relation", "compatible", "incompatible"),
    [
        ("f0(a, b)/f1(b, c)", "-2*a^2*exp(a*b)/(c*sqrt(1 + b*c))", "exp(a*c)"),
        ("f0(a)*f1(b, c)", "3*a*sin(a)/(b + c)", "a + b"),
        ("f0(a, b) - f1(c)", "2 + a*b - 3*sin(c) + c^2", "b*c"),
    ],
)
def test_tree_is_split_among_the_unknowns_of_a_separable_template(
    relation, compatible, incompatible
):
    context = SearchContext(make_problem(COLUMNS, COLUMNS["a"], relation))
    template, rows = context.separable, np.argsort(context.table_rows)
    column_indices = {
        context.template.expressions[column]: column for column in template.union_slot.columns
    }
    encoder = Encoder(
        {name: TreeNode(VARIABLE, column) for name, column in column_indices.items()}.get, free=True
    )
    trees = to_trees(
        [[encoder.encode_expression(parse_expression(text))] for text in (compatible, incompatible)]
    )
    (outputs,) = context.predict_rows(template.normalize_scales(template.split_trees(trees)), rows)
    np.testing.assert_allclose(outputs, evaluate_formula(compatible, COLUMNS))


@pytest.mark.parametrize(
    "relation", ["f(a)/f(b)", "a*f0(b) + f1(c)", "f0(a)*f1(b)^2", "f0()*f1(a)"]
)
def test_other_templates_are_not_separable(relation):
    assert SearchContext(make_problem(COLUMNS, COLUMNS["a"], relation)).separable is None


def test_subexpressions_with_zero_constants_are_finite():
    a, b = (TreeNode(VARIABLE, FIRST_INPUT + i, 0.0, free=True) for i in range(2))
    root = make_group(
        [
            make_term(
                1, make_group([make_term(0.0, a, b, free=True), make_term(2.0, a, b, free=True)])
            )
        ]
    )
    context, rng = make_context("a")[0], np.random.default_rng(0)
    subexpressions = [
        subexpression
        for _ in range(5)
        for subexpression in draw_subexpressions(context, [root], rng)
    ]
    assert np.isfinite(
        [node.value for subexpression in subexpressions for node in subexpression.walk()]
    ).all()
