"""The distances from a rule to many examples, and the nearest rule of each example."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from formulant.arrays import Booleans, Floats, Integers
from formulant.jit.compiler import kernel, routine

Float32s = NDArray[np.float32]
Reals = NDArray[np.floating[Any]]  # single precision in training, and double in prediction
Symbols = NDArray[np.int32]

ANY_SYMBOL = -1


class Examples(NamedTuple):
    """Rows in column-major layout, so that a condition is evaluated with vector instructions."""

    numbers: Reals  # (column, example), scaled to a range of 1; NaN where missing
    label_distances: Reals  # (symbol, example), squared; symbols are numbered across columns


class RuleArrays(NamedTuple):
    """One rule in each row. A NaN bound or `ANY_SYMBOL` means no condition on that column."""

    lows: Float32s
    highs: Float32s
    symbols: Symbols
    outcomes: Integers
    accuracies: Float32s  # the Laplace estimate on the covered examples
    active: Booleans


class RuleBounds(NamedTuple):
    """The conditions of trained rules, laid out as in `RuleArrays`."""

    lows: Floats
    highs: Floats
    symbols: Symbols


class Assignments(NamedTuple):
    """For each example, its nearest rule so far."""

    rules: Integers
    distances: Float32s
    accuracies: Float32s


def make_empty_assignments(example_count: int) -> Assignments:
    infinite = np.full((2, example_count), np.inf, dtype=np.float32)
    return Assignments(np.zeros(example_count, dtype=np.int64), *infinite)


@routine
def compute_distances(
    examples: Examples, rules: RuleArrays | RuleBounds, rule: int, distances: Reals
) -> None:
    """Set `distances` to the squared Euclidean distance from `rule` to each example."""
    zero = np.float32(0)
    for example in range(distances.size):
        distances[example] = zero
    for column in range(len(examples.numbers)):
        low, high = rules.lows[rule, column], rules.highs[rule, column]
        if np.isnan(low):
            continue
        values = examples.numbers[column]
        for example in range(distances.size):
            # Both comparisons are false for NaN, so a missing value adds no distance.
            below, above = low - values[example], values[example] - high
            difference = below if below > zero else zero
            difference = above if above > difference else difference
            distances[example] += difference * difference
    for column in range(rules.symbols.shape[1]):
        if rules.symbols[rule, column] != ANY_SYMBOL:
            label_distances = examples.label_distances[rules.symbols[rule, column]]
            for example in range(distances.size):
                distances[example] += label_distances[example]


@routine
def is_nearer(distance: float, accuracy: float, best_distance: float, best_accuracy: float) -> bool:
    return bool(
        (distance < best_distance) | ((distance == best_distance) & (accuracy > best_accuracy))
    )


@routine
def update_assignments(
    rule: int, accuracy: float, distances: Float32s, assignments: Assignments
) -> None:
    """Assign to `rule` the examples to which it is the nearest rule."""
    for example in range(distances.size):
        if is_nearer(
            distances[example],
            accuracy,
            assignments.distances[example],
            assignments.accuracies[example],
        ):
            assignments.rules[example] = rule
            assignments.distances[example] = distances[example]
            assignments.accuracies[example] = accuracy


@kernel
def find_nearest_rules(
    examples: Examples, bounds: RuleBounds, min_distance: float, tie_breakers: Floats
) -> Integers:
    """Return each example's rule that minimizes `tie_breaker * (min_distance + distance)`."""
    example_count = examples.numbers.shape[1]
    nearest, best_distance = np.zeros(example_count, dtype=np.int64), np.full(example_count, np.inf)
    distances = np.empty(example_count)
    for rule in range(len(tie_breakers)):
        compute_distances(examples, bounds, rule, distances)
        for example in range(example_count):
            distance = tie_breakers[rule] * (min_distance + distances[example])
            if distance < best_distance[example]:
                nearest[example], best_distance[example] = rule, distance
    return nearest
