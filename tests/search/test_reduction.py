"""Remainders and symmetries, which reduce a target to a simpler one."""

import math

import numpy as np
import pytest
from search_support import encode_formula, evaluate_formula, make_columns, make_problem

from formulant.symbolic.search import SearchOptions
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.episode import EpisodeRequest, run_episode
from formulant.symbolic.search.strategies.remainder import RemainderSampler
from formulant.symbolic.search.strategies.symmetry import find_reduction
from formulant.symbolic.search.tree import get_root, make_group, make_term, to_individual, to_trees

COLUMNS = make_columns(128)


def make_context(law, **options):
    """Return the context, and its rows in the table's order."""
    context = SearchContext(make_problem(COLUMNS, evaluate_formula(law, COLUMNS), **options))
    return context, np.argsort(context.table_rows)


def fit_individual(context, formula):
    trees = encode_formula(formula)
    evaluator = context.create_training_evaluator(context.objective)
    evaluator.optimize_constants(trees, 0)
    evaluator.score_trees(context.domain, trees)
    return to_individual(trees[0])


def is_monotone(x, y):
    signs = np.sign(np.diff(y[np.argsort(x)]))
    return abs(signs.sum()) == len(signs)


@pytest.mark.parametrize(
    ("law", "argument"),
    [
        ("c*atan(a - 2*b)", "a - 2*b"),
        ("c^1.7*log(1 + a^2/b)", "a^2/b"),
        ("3*c + atan(a*b)", "a*b"),
        ("2*log(c) + atan(a + b)", "a + b"),
        ("atan((a - b)/c)", "(a - b)/c"),
    ],
)
def test_symmetry_leaves_a_function_of_one_feature(law, argument):
    context, rows = make_context(law)
    rng = np.random.default_rng(0)
    reduction = find_reduction(context, get_root(encode_formula(law)[0]), rows, rng)
    (feature,) = reduction.features
    (values,) = context.predict_rows(to_trees([[make_group([make_term(1, feature)])]]), rows)
    expected = evaluate_formula(argument, COLUMNS)
    assert is_monotone(expected, values) or is_monotone(expected, 1 / values)
    assert is_monotone(expected, reduction.remainder.derive_objective(context, rows, rng).target)


@pytest.mark.parametrize("law", ["sin(a)*b + exp(b*c)*a + c^2", "2*a*b/c", "sin(a)"])
def test_no_reduction_without_a_symmetry_or_without_a_remaining_feature(law):
    context, rows = make_context(law)
    base = get_root(encode_formula(law)[0])
    assert find_reduction(context, base, rows, np.random.default_rng(0)) is None


def test_remainder_subtracts_only_the_terms_that_a_simpler_formula_shares():
    context, rows = make_context("40*a + log(b + c)")
    base = get_root(encode_formula("40*a + 0.3*b + 0.3*c")[0])
    sampler = RemainderSampler(context, base, [fit_individual(context, "40.5*a + 0.6*b")])
    rng = np.random.default_rng(0)
    remainder = max((sampler.draw_remainder(rng) for _ in range(20)), key=lambda r: len(r.terms))
    (subtracted,) = context.predict_rows(to_trees([[make_group(remainder.terms)]]), rows)
    np.testing.assert_allclose(subtracted, 40 * COLUMNS["a"])


def test_remainder_episodes_find_a_sum_inside_a_logarithm():
    overrides = {"strategies.remainder": 1, "strategies.restart": 1, "strategies.symmetry": 0}
    options = SearchOptions().apply_overrides(overrides | {"strategies.periodogram": 0})
    context, _ = make_context("40*a + log(b^2 + 3*c + a*b)", options=options)
    hall_of_fame = (fit_individual(context, "40*a + 2"),)
    requests = (EpisodeRequest(0, index, hall_of_fame, 20, math.inf, {}) for index in range(3, 12))
    results = (run_episode(context, request) for request in requests)
    assert any(individual.is_exact for result in results for individual in result.individuals)
