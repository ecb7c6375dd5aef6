"""An evolved rule set: a rule tree with a class for each rule."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import msgspec
import numpy as np

from formulant.arrays import Floats, Integers
from formulant.formula.printing import escape_unprintable
from formulant.rules.tree import RuleTree, format_coverage
from formulant.tables import Table


class _HasConditions(Protocol):
    @property
    def conditions(self) -> int: ...


def select_largest_within[Member: _HasConditions](
    front: Sequence[Member], max_conditions: int
) -> Member:
    """Return the last member of `front` with at most `max_conditions`, or else its first."""
    return [front[0], *(member for member in front if member.conditions <= max_conditions)][-1]


class RuleSet(msgspec.Struct, frozen=True, tag="evolved"):
    """IF-THEN rules with exceptions. Print the object to read them."""

    tree: RuleTree
    labels: tuple[str, ...]
    outcomes: tuple[int, ...]
    """For each rule, the index of its class in `labels`."""
    counts: tuple[tuple[int, ...], ...]
    """For each rule and class, the number of training rows to which the rule applies."""
    weights: tuple[float, ...]
    """The training weight of one row of each class."""

    @property
    def conditions(self) -> int:
        """The number of conditions in all rules."""
        return self.tree.condition_count

    @property
    def columns(self) -> tuple[str, ...]:
        return self.tree.columns

    @property
    def training_error(self) -> float:
        """The weighted fraction of the training rows that is misclassified."""
        weighted = np.multiply(self.counts, self.weights)
        correct_weight = weighted[np.arange(len(weighted)), self.outcomes].sum()
        return max(0.0, float(1 - correct_weight / weighted.sum()))

    def iter_labels(self) -> Iterator[tuple[str, str]]:
        """Yield the column and the label of each condition that tests a label."""
        conditions = self.tree.iter_conditions()
        return ((condition.column, condition.label) for condition in conditions if condition.label)

    def find_rule_indices(self, table: Table) -> Integers:
        return self.tree.find_rule_indices(table)

    def format_rules(self, indices: Iterable[int]) -> list[str]:
        lines = self.tree.format_rules(self._format_outcomes())
        return [lines[index].strip() for index in indices]

    def compute_precisions(self) -> Floats:
        """Return, for each rule, the fraction of its training rows that have its class."""
        counts = np.array(self.counts)
        return np.asarray(counts[np.arange(len(counts)), self.outcomes] / counts.sum(axis=1))

    def compute_probabilities(self) -> Floats:
        """Return the weighted, smoothed class frequencies of each rule, shaped (rule, class)."""
        weighted = np.multiply(self.counts, self.weights) + 1 / len(self.labels)
        weighted[np.arange(len(weighted)), self.outcomes] *= 1 + 1e-8  # break ties as `outcomes`
        probabilities: Floats = weighted / weighted.sum(axis=1, keepdims=True)
        return probabilities

    def __repr__(self) -> str:
        return self.describe()

    def describe(self) -> str:
        return self.tree.format_tree(self._format_outcomes(), self.format_annotations())

    def format_annotations(self) -> list[str]:
        row_count = sum(map(sum, self.counts))
        return [
            format_coverage(sum(counts), counts[outcome], row_count)
            for counts, outcome in zip(self.counts, self.outcomes, strict=True)
        ]

    def _format_outcomes(self) -> list[str]:
        return [escape_unprintable(self.labels[outcome]) for outcome in self.outcomes]
