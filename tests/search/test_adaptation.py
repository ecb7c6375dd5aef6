"""The odds of a strategy follow the successes of the episodes that used it."""

from collections import Counter

import numpy as np
import pytest
from search_support import make_columns, make_problem

from formulant.symbolic.search.adaptation import (
    compute_odds_factor,
    is_front_improved,
    update_records,
)
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.options import AdaptationOptions
from formulant.symbolic.search.state import Individual
from formulant.symbolic.search.strategy import SearchStatistics, draw_plan

OPTIONS = AdaptationOptions(max_odds_factor=3)


def record_episodes(episodes):
    records = {}
    for strategies, is_success in episodes:
        records = update_records(records, strategies, 10.0, is_success, OPTIONS)
    return records


def make_individual(complexity, deviance):
    return Individual((), (), (), (), (), "0", complexity, deviance, False, False)


def test_odds_follow_the_success_rate_within_their_bounds():
    records = record_episodes([(["good"], True), (["bad"], False)] * 20)
    assert compute_odds_factor(records, "good", OPTIONS) == OPTIONS.max_odds_factor
    assert compute_odds_factor(records, "bad", OPTIONS) == 1 / OPTIONS.max_odds_factor


def test_cheaper_strategy_with_as_many_successes_gets_higher_odds():
    records = {}
    for name, work in [("cheap", 10.0), ("costly", 20.0)] * 50:
        records = update_records(records, [name], work, True, OPTIONS)
    assert compute_odds_factor(records, "cheap", OPTIONS) == pytest.approx(2, rel=0.1)


def test_odds_are_unchanged_without_evidence():
    assert compute_odds_factor({}, "restart", OPTIONS) == 1
    records = record_episodes([(["restart"], True), ([], True), (["restart"], False), ([], False)])
    assert compute_odds_factor(records, "restart", OPTIONS) == pytest.approx(1, abs=0.02)


def test_plans_use_a_successful_strategy_more_often():
    columns, rng = make_columns(20), np.random.default_rng(0)
    context = SearchContext(make_problem(columns, columns["a"]))
    records = record_episodes([(["unit_penalty"], True), ([], False)] * 20)
    statistics = SearchStatistics(context, (), 1)
    plans = (draw_plan(context, statistics, records, rng) for _ in range(400))
    counts = Counter(name for plan in plans for name in plan.strategies)
    odds = context.options.adaptation.max_odds_factor  # from even odds
    assert counts["unit_penalty"] / 400 == pytest.approx(odds / (odds + 1), abs=0.06)


def test_correction_term_is_no_progress_but_a_shorter_formula_is():
    hall_of_fame = [make_individual(2, 0), make_individual(20, -8)]
    assert not is_front_improved(hall_of_fame, [make_individual(26, -8.07)], OPTIONS)
    assert is_front_improved(hall_of_fame, [make_individual(18, -8)], OPTIONS)
