import math

import msgspec
import numpy as np
import pytest
from search_support import (
    encode_formula,
    evaluate_formula,
    make_columns,
    make_problem,
    make_validation_mask,
    run_search,
)
from threadpoolctl import threadpool_info, threadpool_limits

from formulant.errors import InputError
from formulant.execution.blas import limit_blas_threads
from formulant.execution.budget import Budget
from formulant.formula.expression import Apply, Column, count_nodes, get_column_names, walk
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import to_text
from formulant.symbolic.search import (
    SearchConstraints,
    SearchState,
    advance_search,
    build_pareto_front,
)
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.episode import EpisodeRequest, run_episode
from formulant.symbolic.search.pareto_front import reserve_front_time
from formulant.symbolic.search.postprocessing import DecodedFormula
from formulant.symbolic.search.rescoring import find_exact_fits
from formulant.symbolic.search.scheduler import SearchProgress
from formulant.symbolic.search.state import find_simplest_exact
from formulant.symbolic.search.tree import to_individual

COLUMNS, TEST_COLUMNS = make_columns(400), make_columns(400, seed=9)
NOISE = np.random.default_rng(1).normal(size=400)
VALIDATION = make_validation_mask(400)


def assert_matches_law(candidate, law, tolerance=1e-9):
    actual = evaluate_formula(candidate.expression, TEST_COLUMNS)
    np.testing.assert_allclose(actual, evaluate_formula(law, TEST_COLUMNS), rtol=tolerance)
    assert candidate.size <= count_nodes(parse_expression(law)) + 4, to_text(candidate.expression)


@pytest.mark.parametrize(
    "law",
    ["2.5*a*b^2/c", "3.1*a/(0.6 + a + 0.4*b^2)", "4 + c*exp(-1.3*a*b)", "c*(1 + a^1.7)^0.4", "7"],
)
def test_exact_law_is_recovered_and_terminates_the_search(law):
    problem = make_problem(COLUMNS, evaluate_formula(law, COLUMNS), validation=VALIDATION)
    state = advance_search(problem, SearchState(), Budget(work=20_000))
    assert state.is_exact
    assert state.work < 5000
    assert_matches_law(build_pareto_front(problem, state).recommended, law)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_search_is_invariant_to_column_scales(unit, seed):
    columns = COLUMNS | {"a": COLUMNS["a"] * unit, "b": COLUMNS["b"] / unit}
    target = evaluate_formula("c*a/(1.3 + a*b)", columns)
    best = run_search(make_problem(columns, target), work=3000, seed=seed).recommended
    np.testing.assert_allclose(evaluate_formula(best.expression, columns), target, rtol=1e-9)
    assert best.size <= 13


@pytest.mark.parametrize(
    ("long_form", "short_form"),
    [
        ("c*(1 - 1/(1 + 0.7*a*b))/b", "c*a/(1.4 + a*b)"),
        ("c/b - c/(b + 0.7*a*b^2)", "c*a/(1.4 + a*b)"),
        ("0.5*c*log(a^2)", "c*log(a)"),
        ("(a + 2*b)*(a - 2*b) + 4*b^2 + c", "a^2 + c"),
        ("2*a*exp(b*c) + 3*b*exp(b*c)", "(2*a + 3*b)*exp(b*c)"),
    ],
)
def test_exact_fit_is_rewritten_to_its_short_form(long_form, short_form):
    problem = make_problem(COLUMNS, evaluate_formula(long_form, COLUMNS))
    context, trees = SearchContext(problem), encode_formula(long_form)
    exact = find_exact_fits(context, (), trees, np.random.default_rng(0))
    formula = DecodedFormula(problem, context, find_simplest_exact(exact))
    assert formula.size <= count_nodes(parse_expression(short_form)), to_text(formula.expression)


def test_constant_that_rounds_to_one_is_not_printed():
    problem = make_problem(COLUMNS, evaluate_formula("exp(0.7*a) + 2.5*b", COLUMNS))
    individual = to_individual(encode_formula("1.01*exp(0.7*a) + 2.5*b")[0])
    formula = DecodedFormula(problem, SearchContext(problem), individual)
    formula.finalize_constants(quick=False)
    assert to_text(formula.expression) == "exp(0.7*a) + 2.5*b"
    assert (formula.size, formula.values) == (8, [0.7, 2.5])


def test_slow_observer_does_not_consume_the_time_budget(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("formulant.symbolic.search.scheduler.perf_counter", lambda: clock[0])

    def advance_clock(state):
        clock[0] += 500 if state.episode_count == 1 else 1

    context = SearchContext(make_problem(COLUMNS, NOISE))
    progress = SearchProgress(context, SearchState(), 0.0, Budget(seconds=100), advance_clock)
    progress.merge_result(run_episode(context, EpisodeRequest(0, 0, (), 1, math.inf, {})))
    assert progress.time_left == pytest.approx(90)


def test_stage_on_precise_data_ends_when_it_stalls():
    context = SearchContext(make_problem(COLUMNS, evaluate_formula("floor(5*a)", COLUMNS)))
    result = run_episode(context, EpisodeRequest(0, 1, (), 10_000, math.inf, {}))
    assert result.individuals
    assert result.work < 500


def test_time_budget_leaves_part_of_itself_for_the_front():
    problems = [make_problem(COLUMNS, NOISE)]
    assert reserve_front_time(problems, Budget(work=100)) == Budget(work=100)
    assert reserve_front_time(problems, Budget(seconds=1)).seconds == pytest.approx(0.85)
    assert 59 < reserve_front_time(problems, Budget(seconds=60)).seconds < 60


def test_a_noisy_law_is_found_without_the_irrelevant_column():
    law = "4.2*a/(1.3 + b)"
    problem = make_problem(
        COLUMNS, evaluate_formula(law, COLUMNS) + 0.02 * NOISE, validation=VALIDATION
    )
    front = run_search(problem)
    assert_matches_law(front.recommended, law, tolerance=0.01)
    assert front.recommended.validation_error == pytest.approx(0.02, rel=0.25)
    sizes = [candidate.size for candidate in front.candidates]
    assert (
        sizes == sorted(set(sizes)) == [count_nodes(item.expression) for item in front.candidates]
    )


@pytest.mark.parametrize("row_count", [15, 60, 400])
def test_pure_noise_gives_a_constant(row_count):
    problem = make_problem(
        make_columns(row_count), 5 + NOISE[:row_count], validation=make_validation_mask(row_count)
    )
    assert not get_column_names(run_search(problem, work=200).recommended.expression)


def test_one_seed_gives_one_result_for_any_number_of_jobs():
    problem = make_problem(COLUMNS, evaluate_formula("a*sin(b*c)", COLUMNS) + NOISE)
    halls_of_fame = [
        advance_search(problem, SearchState(3), Budget(work=150), jobs=n).hall_of_fame
        for n in (1, 2, 5)
    ]
    assert halls_of_fame[0] == halls_of_fame[1] == halls_of_fame[2]
    assert (
        advance_search(problem, SearchState(4), Budget(work=150)).hall_of_fame != halls_of_fame[0]
    )


def test_a_stored_state_resumes_like_the_original():
    problem = make_problem(COLUMNS, evaluate_formula("a*sin(b*c)", COLUMNS) + NOISE)
    state = advance_search(problem, SearchState(), Budget(work=60))
    stored = msgspec.json.decode(msgspec.json.encode(state), type=SearchState)
    resumed = [advance_search(problem, item, Budget(work=60)) for item in (state, stored)]
    assert resumed[0].hall_of_fame == resumed[1].hall_of_fame
    assert resumed[0].work >= state.work + 60


def test_validation_rows_do_not_affect_the_search():
    target = evaluate_formula("a*b", COLUMNS) + NOISE
    problems = (
        make_problem(COLUMNS, y, validation=VALIDATION) for y in (target, target + VALIDATION)
    )
    first, second = (
        advance_search(problem, SearchState(), Budget(work=80)) for problem in problems
    )
    assert first.hall_of_fame == second.hall_of_fame


def test_rows_of_weight_zero_are_ignored():
    is_corrupted = NOISE > 1
    target = evaluate_formula("2*a/b", COLUMNS) + 50 * is_corrupted
    assert_matches_law(
        run_search(make_problem(COLUMNS, target, weights=1.0 - is_corrupted)).recommended, "2*a/b"
    )


@pytest.mark.parametrize("loss", ["robust", "absolute"])
def test_robust_losses_recover_the_law_despite_outliers(loss):
    law = "4.2*a/(1.3 + b)"
    target = evaluate_formula(law, COLUMNS) + 0.01 * NOISE + 30 * (np.arange(400) % 13 == 0)
    actual = run_search(make_problem(COLUMNS, target, loss=loss), work=600).recommended.expression
    np.testing.assert_allclose(
        evaluate_formula(actual, TEST_COLUMNS), evaluate_formula(law, TEST_COLUMNS), rtol=0.1
    )


@pytest.mark.parametrize(
    ("relation", "law"),
    [
        ("f0(a)*f1(b)", "(1 + 2*a^2)*exp(-0.7*b)"),
        ("f0(a) + f1(b, c)", "3*log(a) + b/c"),
        ("f0()*a^f1()/(f2() + b)", "3*a^1.4/(0.2 + b)"),
        ("a*f(b)/f(c)", "a*(2 + b^2)/(2 + c^2)"),
        ("c*f(a*b)", "c/(1.5 + a*b)"),
    ],
)
def test_unknowns_of_a_template_are_recovered(relation, law):
    best = run_search(
        make_problem(COLUMNS, evaluate_formula(law, COLUMNS), relation), work=3000
    ).recommended
    assert_matches_law(best, law)
    if relation == "f0(a)*f1(b)":
        assert [get_column_names(best.functions[name]) for name in ("f0", "f1")] == [("a",), ("b",)]


@pytest.mark.parametrize("relation", ["f(2)*f1()", "f(2)", "f(0, -1) + f1(2*3)", "f(2) + f(3)"])
def test_unknown_functions_of_constants_are_fitted_without_any_input(relation):
    problem = make_problem({}, 5 + 0.1 * NOISE, relation, validation=VALIDATION)
    best = run_search(problem, work=40).recommended
    np.testing.assert_allclose(evaluate_formula(best.expression, COLUMNS), 5, atol=0.02)


@pytest.mark.parametrize(
    ("relation", "law"),
    [
        ("a*f(2)", "3*a"),
        ("f(2)*b + f(a)", "(1 + 3*2^2)*b + 1 + 3*a^2"),
        ("f(a, a^2) + f(b, c)", "a^2*a^2 + b^2*c"),
        ("f(a, a) + f(b, c)", "a^3 + b^2*c"),
    ],
)
def test_constant_or_repeated_arguments_are_substituted_by_position(relation, law):
    best = run_search(
        make_problem(COLUMNS, evaluate_formula(law, COLUMNS), relation), work=3000
    ).recommended
    np.testing.assert_allclose(
        evaluate_formula(best.expression, TEST_COLUMNS),
        evaluate_formula(law, TEST_COLUMNS),
        rtol=1e-9,
    )


def test_nested_unknown_is_rejected():
    with pytest.raises(InputError, match="another unknown"):
        run_search(make_problem(COLUMNS, NOISE, "f0(f1(a)*b)"))


def test_the_logistic_loss_finds_a_curved_boundary():
    boundary = "(a - 1.7)^2 + (b - 1.7)^2 - 1"
    problem = make_problem(COLUMNS, evaluate_formula(boundary, COLUMNS) > 0, loss="logistic")
    logits = evaluate_formula(run_search(problem).recommended.expression, TEST_COLUMNS)
    assert np.mean((logits > 0) == (evaluate_formula(boundary, TEST_COLUMNS) > 0)) > 0.97


def test_operator_and_size_constraints_hold():
    constraints = SearchConstraints(operators={"+": 1, "-": 1, "*": 1, "cos": 1}, max_size=15)
    front = run_search(
        make_problem(
            COLUMNS, evaluate_formula("exp(-a)/b + sqrt(c)", COLUMNS), constraints=constraints
        )
    )
    for candidate in front.candidates:
        assert candidate.size <= 15
        for node in walk(candidate.expression):
            if isinstance(node, Apply) and node.operator == "^":  # a repeated product
                assert node.arguments[1].value in range(2, 15)
            elif isinstance(node, Apply):
                assert node.operator in ("+", "-", "neg", "*", "cos")


def test_monotonicity_constraint_holds_on_non_monotone_data():
    target = evaluate_formula("b*(a + 0.5*sin(4*a))", COLUMNS)
    front = run_search(
        make_problem(COLUMNS, target, constraints=SearchConstraints(monotone={Column("a"): 1}))
    )
    assert "a" in get_column_names(front.recommended.expression)
    lower = make_columns(400, seed=5, high=2.9)
    for candidate in front.candidates:
        before = evaluate_formula(candidate.expression, lower)
        assert (
            evaluate_formula(candidate.expression, lower | {"a": lower["a"] + 0.05}) > before - 1e-3
        ).all()


def test_units_select_between_identical_columns():
    columns = COLUMNS | {"c": COLUMNS["b"]}
    for expected_column in "bc":
        units = {
            Column("a"): (1, 0),
            Column("b"): (0, 1),
            Column("c"): (0, 1),
            Column(expected_column): (1, 0),
        }
        target = evaluate_formula("a*exp(-2*a/b)", columns) * (1 + 0.01 * NOISE)
        problem = make_problem(
            columns, target, constraints=SearchConstraints(units=units, target_unit=(1, 0))
        )
        assert set(get_column_names(run_search(problem).recommended.expression)) == {
            "a",
            expected_column,
        }


def test_guess_seeds_the_first_episode():
    law = "a*sin(1.6*atan(9*b))*(1 - (1 - exp(-c))^2.4)"
    guess = parse_expression("a*sin(1.5*atan(7*b))*(1 - (1 - exp(-c))^2.1)")
    problem = make_problem(
        COLUMNS, evaluate_formula(law, COLUMNS), constraints=SearchConstraints(guesses=(guess,))
    )
    assert advance_search(problem, SearchState(), Budget(work=15)).is_exact


@pytest.mark.parametrize("relation", ["f0()*sin(f1()*a)", "f0(b)*sin(f1(a))"])
def test_a_guess_may_have_the_form_of_the_template(relation):
    constraints = SearchConstraints(guesses=(parse_expression("2*sin(31*a)"),))
    problem = make_problem(
        COLUMNS, evaluate_formula("1.7*sin(31.2*a)", COLUMNS), relation, constraints=constraints
    )
    assert advance_search(problem, SearchState(), Budget(work=10)).is_exact


def test_guess_that_does_not_match_the_template_is_rejected():
    constraints = SearchConstraints(guesses=(parse_expression("a + b"),))
    problem = make_problem(COLUMNS, NOISE, "f0()*a", constraints=constraints)
    with pytest.raises(InputError, match="form of the relation"):
        run_search(problem)


def test_a_fit_is_not_exact_if_validation_rows_disagree():
    law = evaluate_formula("2*a*b", COLUMNS)
    assert run_search(make_problem(COLUMNS, law, validation=VALIDATION)).is_exact
    assert not run_search(make_problem(COLUMNS, law + VALIDATION, validation=VALIDATION)).is_exact


def test_overlapping_searches_restore_the_blas_thread_count():
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        first, second = limit_blas_threads(), limit_blas_threads()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert threadpool_info() != before
        second.__exit__(None, None, None)
        assert threadpool_info() == before
