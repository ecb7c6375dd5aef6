"""Every strategy and mutation can be disabled through `SearchOptions`."""

from collections import Counter
from dataclasses import replace

import msgspec
import numba
import numpy as np
import pytest
from search_support import (
    encode_formula,
    evaluate_formula,
    make_columns,
    make_evaluator,
    make_problem,
    run_search,
)

from formulant.errors import InputError
from formulant.formula.expression import Column
from formulant.formula.parsing import parse_expression
from formulant.symbolic.search import SearchConstraints, SearchOptions, episode, stages
from formulant.symbolic.search.island import Island
from formulant.symbolic.search.kernels.random_mutation import draw_mutation
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.strategies.relevance import RelevanceTest
from formulant.symbolic.search.strategies.separable import SeparableTemplate
from formulant.symbolic.search.strategies.target_transforms import (
    TRANSFORMS,
    TargetTransform,
    draw_transform,
)
from formulant.symbolic.search.strategies.term_library import DimensionalProducts
from formulant.symbolic.search.strategy import draw_plan

DEFAULTS = SearchOptions()
COLUMNS = make_columns(250, names="abcdefg")
LAW = evaluate_formula("4*a/(1 + b)", COLUMNS)
TARGET = LAW + 0.4 * np.random.default_rng(1).normal(size=250)
CONSTRAINTS = SearchConstraints(
    guesses=(parse_expression("a"),),
    units={Column("a"): (1,), Column("b"): (0,)},
    target_unit=(1,),
)
PROBLEM = make_problem(COLUMNS, TARGET, constraints=CONSTRAINTS)
PRECISE_PROBLEM = make_problem(COLUMNS, LAW + 0.01 * (TARGET - LAW))
TEMPLATE_PROBLEMS = {
    "separable": make_problem(COLUMNS, TARGET, "f0(a)*f1(b)"),
    "template_power_laws": make_problem(COLUMNS, TARGET, "f0(a)/(f1() + b)"),
}

# The function that carries out each strategy.
ENTRY_POINTS = {
    "periodogram": (episode, "WaveScanner"),
    "remainder": (episode, "RemainderSampler"),
    "symmetry": (episode, "find_reduction"),
    "refinement": (episode._Episode, "_refine_hall_of_fame"),
    "subtree_restart": (episode, "draw_subproblem"),
    "subexpressions": (episode, "draw_subexpressions"),
    "derived_features": (episode, "draw_derived_features"),
    "separable": (SeparableTemplate, "split_trees"),
    "target_transform": (TargetTransform, "transform_objective"),
    "power_laws": (stages, "PowerLawSeeder"),
    "template_power_laws": (stages, "create_template_power_laws"),
    "linear_seeds": (stages, "create_linear_seed"),
    "linear_path": (episode, "create_linear_path"),
    "sparse_regression": (Island, "add_sparse_seeds"),
    "free_exponents": (Island, "_free_offspring_exponents"),
    "dimensionless_groups": (DimensionalProducts, "select_products"),
    "relative_error": (Objective, "to_relative"),
    "guesses": (stages, "create_guess_seeds"),
    "relevance": (RelevanceTest, "compute_weights"),
}


@pytest.fixture
def strategy_counts(monkeypatch):
    counts = Counter()

    def make_spy(name, function):
        def count_call(*arguments, **keywords):
            counts[name] += 1
            return function(*arguments, **keywords)

        return count_call

    def count_plan(*arguments):
        plan = draw_plan(*arguments)
        counts.update(plan.strategies - ENTRY_POINTS.keys())
        return plan

    for name, (owner, attribute) in ENTRY_POINTS.items():
        monkeypatch.setattr(owner, attribute, make_spy(name, getattr(owner, attribute)))
    monkeypatch.setattr(episode, "draw_plan", count_plan)
    return counts


def assert_recovers_law(problem, overrides, work):
    problem = replace(problem, options=DEFAULTS.apply_overrides(overrides))
    outputs = evaluate_formula(run_search(problem, work).recommended.expression, COLUMNS)
    assert np.sqrt(np.mean((outputs - LAW) ** 2)) < 0.2  # half the noise


def test_default_search_uses_every_strategy(strategy_counts):
    assert_recovers_law(PROBLEM, {}, work=1000)
    assert_recovers_law(PRECISE_PROBLEM, {}, work=200)
    for problem in TEMPLATE_PROBLEMS.values():
        assert_recovers_law(problem, {}, work=30)
    assert set(+strategy_counts) == set(DEFAULTS.strategies.__struct_fields__)


@pytest.mark.parametrize("name", DEFAULTS.strategies.__struct_fields__)
def test_disabled_strategy_is_never_used(name, strategy_counts):
    problem = TEMPLATE_PROBLEMS.get(name, PRECISE_PROBLEM if name == "symmetry" else PROBLEM)
    assert_recovers_law(problem, {f"strategies.{name}": 0}, work=120)
    assert strategy_counts[name] == 0


@pytest.mark.parametrize("name", DEFAULTS.transforms.__struct_fields__)
def test_disabled_transform_is_never_drawn(name):
    options, rng = DEFAULTS.apply_overrides({f"transforms.{name}": 0}), np.random.default_rng(0)
    objective = Objective(np.linspace(0.5, 1.5, 20), np.ones(20))
    drawn = {draw_transform(objective, options, rng) for _ in range(250)}
    assert drawn == {*TRANSFORMS.values()} - {TRANSFORMS[name]}


def test_transform_is_drawn_only_if_it_is_invertible_on_the_target():
    objective, rng = Objective(np.linspace(-40, 40, 20), np.ones(20)), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        drawn = {draw_transform(objective, DEFAULTS, rng) for _ in range(100)}
    assert drawn == {TRANSFORMS["log"], TRANSFORMS["reciprocal"]}


@numba.njit
def draw_mutations(workspaces, count):
    return [draw_mutation(workspaces[0]) for _ in range(count)]


MUTATIONS = DEFAULTS.mutations.__struct_fields__
RANDOM_MUTATIONS = MUTATIONS[MUTATIONS.index("edit_node") :]


@pytest.mark.parametrize("name", RANDOM_MUTATIONS)
def test_random_mutations_are_drawn_in_proportion_to_their_weights(name):
    options = DEFAULTS.apply_overrides({f"mutations.{name}": 0})
    _, evaluator = make_evaluator(COLUMNS, LAW, options=options)
    evaluator.workspace["random_state"] = 0
    counts = np.bincount(draw_mutations(evaluator.workspaces, 50_000), minlength=11)
    weights = np.array([getattr(options.mutations, field) for field in RANDOM_MUTATIONS])
    np.testing.assert_allclose(counts, 50_000 * weights / weights.sum(), rtol=0.1)


@pytest.mark.parametrize(
    "name",
    [f"mutations.{name}" for name in MUTATIONS]
    + [f"factor_edits.{name}" for name in DEFAULTS.factor_edits.__struct_fields__],
)
def test_search_works_without_a_mutation(name):
    assert_recovers_law(PROBLEM, {name: 0}, work=40)


@pytest.mark.parametrize("enabled", [None, "guided_insertion", "guided_replacement", "wrap"])
def test_parent_changes_only_by_enabled_mutations(enabled):
    disabled = set(MUTATIONS) - {enabled, "random_count"}
    options = DEFAULTS.apply_overrides({f"mutations.{name}": 0 for name in disabled})
    context, evaluator = make_evaluator(COLUMNS, LAW, options=options)
    island = Island(context, evaluator, options.precise_island, 0.05, np.random.default_rng(0))
    island.add_seeds(encode_formula("2*a/b"))
    library = island.build_library(context.template.slots["f"], np.ones(9))
    for _ in range(10):
        island.mutate_parent(library)
    assert (len(island.trees) > 1) == (enabled is not None)


def test_overrides_change_only_the_named_fields():
    options = DEFAULTS.apply_overrides({"noisy_island.margin": 2, "plan.precise_rows": [32]})
    assert options == SearchOptions(
        noisy_island=msgspec.structs.replace(DEFAULTS.noisy_island, margin=2.0),
        plan=msgspec.structs.replace(DEFAULTS.plan, precise_rows=(32,)),
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("strategies.unknown", 0),
        ("strategies", 0),
        ("strategies.restart", 2),
        ("mutations.wrap", -1),
        ("library.term_count", 1000),
        ("guided_mutation.exponents", [1, 2]),
    ],
)
def test_invalid_override_is_rejected_by_name(name, value):
    with pytest.raises(InputError, match=name):
        DEFAULTS.apply_overrides({name: value})
