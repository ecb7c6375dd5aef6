"""The steps of RISE and SUNRISE. Rule i starts as example i; examples are sorted by class.

Routines that take a `rule` expect `state.distances` to hold its distances to the examples.
"""

from typing import NamedTuple

import numpy as np

from formulant.arrays import Integers
from formulant.jit.compiler import kernel, routine
from formulant.rules.nearest.kernels.distance import (
    ANY_SYMBOL,
    Assignments,
    Examples,
    Float32s,
    RuleArrays,
    Symbols,
    compute_distances,
    is_nearer,
    update_assignments,
)


class RiseState(NamedTuple):
    """The training state. `rules` ends with one spare row for the candidate generalization."""

    examples: Examples
    symbols: Symbols  # (example, column)
    class_starts: Integers
    rules: RuleArrays
    assignments: Assignments  # leave-one-out: example i is never assigned to rule i
    covered_counts: Integers  # for each rule, the number of examples that it covers
    correct_counts: Integers  # for each rule, the number of covered examples of its class
    neighbors: Integers  # for each rule, the k nearest uncovered examples of its class, or -1
    distances: Float32s


@routine
def update_coverage(state: RiseState, rule: int) -> None:
    """Count the examples that `rule` covers, and update its Laplace accuracy."""
    rules, outcome = state.rules, state.rules.outcomes[rule]
    class_distances = state.distances[state.class_starts[outcome] : state.class_starts[outcome + 1]]
    covered = correct = 0
    for example in range(state.distances.size):
        covered += state.distances[example] == 0
    for example in range(class_distances.size):
        correct += class_distances[example] == 0
    state.covered_counts[rule], state.correct_counts[rule] = covered, correct
    rules.accuracies[rule] = (correct + 1) / (covered + len(state.class_starts) - 1)


@routine
def update_neighbors(state: RiseState, rule: int) -> None:
    """Find the nearest examples of the class of `rule` that it does not cover."""
    neighbors, outcome = state.neighbors[rule], state.rules.outcomes[rule]
    start = state.class_starts[outcome]
    class_distances = state.distances[start : state.class_starts[outcome + 1]]
    for index in range(neighbors.size):
        neighbors[index] = -1
    farthest = np.float32(np.inf)
    for example in range(class_distances.size):
        if class_distances[example] < farthest and class_distances[example] > 0:
            index = neighbors.size - 1
            while index and (
                neighbors[index - 1] < 0
                or class_distances[neighbors[index - 1] - start] > class_distances[example]
            ):
                neighbors[index] = neighbors[index - 1]
                index -= 1
            neighbors[index] = start + example
            if neighbors[-1] >= 0:
                farthest = class_distances[neighbors[-1] - start]


@routine
def copy_rule(state: RiseState, source: int, target: int) -> None:
    rules = state.rules
    for column in range(rules.lows.shape[1]):
        rules.lows[target, column] = rules.lows[source, column]
        rules.highs[target, column] = rules.highs[source, column]
    for column in range(rules.symbols.shape[1]):
        rules.symbols[target, column] = rules.symbols[source, column]
    rules.outcomes[target] = rules.outcomes[source]
    rules.accuracies[target] = rules.accuracies[source]
    state.covered_counts[target] = state.covered_counts[source]
    state.correct_counts[target] = state.correct_counts[source]


@routine
def cover_example(state: RiseState, rule: int, example: int) -> None:
    """Generalize `rule` minimally so that it covers `example`."""
    rules = state.rules
    for column in range(rules.lows.shape[1]):
        value = state.examples.numbers[column, example]
        if value < rules.lows[rule, column]:
            rules.lows[rule, column] = value
        if value > rules.highs[rule, column]:
            rules.highs[rule, column] = value
    for column in range(rules.symbols.shape[1]):
        if rules.symbols[rule, column] != state.symbols[example, column]:
            rules.symbols[rule, column] = ANY_SYMBOL


@routine
def compute_accuracy_change(state: RiseState, rule: int) -> int:
    """Return the change in the number of correctly classified examples if `rule` is added."""
    assignments, outcomes = state.assignments, state.rules.outcomes
    accuracy, change = state.rules.accuracies[rule], 0
    for example in range(state.distances.size):
        if is_nearer(
            state.distances[example],
            accuracy,
            assignments.distances[example],
            assignments.accuracies[example],
        ):
            change += outcomes[example] == outcomes[rule]
            change -= outcomes[example] == outcomes[assignments.rules[example]]
    return change


@routine
def find_duplicate(state: RiseState, rule: int) -> int:
    """Return another active rule with the same conditions and outcome, or -1."""
    rules, outcome = state.rules, state.rules.outcomes[rule]
    for other in range(state.class_starts[outcome], state.class_starts[outcome + 1]):
        if (
            state.covered_counts[other] != state.covered_counts[rule]
            or not rules.active[other]
            or other == rule
        ):
            continue
        is_equal = True
        column = 0
        while is_equal and column < rules.symbols.shape[1]:
            is_equal = rules.symbols[other, column] == rules.symbols[rule, column]
            column += 1
        column = 0
        while is_equal and column < rules.lows.shape[1]:
            is_equal = rules.lows[other, column] == rules.lows[rule, column]
            is_equal &= rules.highs[other, column] == rules.highs[rule, column]
            is_equal |= np.isnan(rules.lows[other, column]) and np.isnan(rules.lows[rule, column])
            column += 1
        if is_equal:
            return other
    return -1


@routine
def drop_if_duplicate(state: RiseState, rule: int) -> None:
    duplicate = find_duplicate(state, rule)
    if duplicate >= 0:
        state.rules.active[rule] = False
        for example in range(state.distances.size):
            if state.assignments.rules[example] == rule:
                state.assignments.rules[example] = duplicate


@kernel
def initialize_rules(state: RiseState, start: int, stop: int) -> None:
    """Evaluate the rules from `start` to `stop`, and assign their nearest examples to them."""
    for rule in range(start, stop):
        compute_distances(state.examples, state.rules, rule, state.distances)
        update_coverage(state, rule)
        update_neighbors(state, rule)
        state.distances[rule] = np.inf
        update_assignments(rule, state.rules.accuracies[rule], state.distances, state.assignments)
        if state.correct_counts[rule] > 1:
            drop_if_duplicate(state, rule)


@kernel
def generalize_rules(state: RiseState, start: int, stop: int, strict: bool) -> int:
    """Try to generalize the rules from `start` to `stop`. Returns the gain in correct examples.

    If `strict`, a change must raise the accuracy, and a rule whose change fails is frozen.
    """
    rules, spare = state.rules, len(state.distances)
    total_change = 0
    for rule in range(start, stop):
        if not rules.active[rule] or state.neighbors[rule, 0] < 0:
            continue
        copy_rule(state, rule, spare)
        for example in state.neighbors[rule]:
            if example >= 0:
                cover_example(state, spare, example)
        compute_distances(state.examples, rules, spare, state.distances)
        update_coverage(state, spare)
        state.distances[rule] = np.inf
        change = compute_accuracy_change(state, spare)
        if change >= strict:
            copy_rule(state, spare, rule)
            update_assignments(rule, rules.accuracies[rule], state.distances, state.assignments)
            update_neighbors(state, rule)
            drop_if_duplicate(state, rule)
            total_change += change
        elif strict:
            state.neighbors[rule, 0] = -1
    return total_change
