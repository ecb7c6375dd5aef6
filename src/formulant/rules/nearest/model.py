"""The model of RISE and SUNRISE: a distance metric, and rules of which the nearest applies."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from formulant.arrays import Floats, Integers
from formulant.formula.printing import escape_unprintable, format_number
from formulant.rules.conditions import Condition
from formulant.rules.tree import format_coverage
from formulant.tables import Table, Values, encode_labels
from formulant.tables.names import format_count

if TYPE_CHECKING:
    from formulant.rules.nearest.kernels.distance import Examples, Symbols

# Each label stores one distance for each example. Rarer labels are treated as unseen.
MAX_LABELS = 64
MAX_TICKS = 1e6  # values beyond 100 to 1,000 ranges are clipped
ROUNDING_OFFSET = 0.500001  # rounds 2.675 up in every export, whatever its last binary digit
MIN_DISTANCE = 1e-30  # added to each distance, since a tie-breaking factor cannot change 0

_BATCH_SIZE = 2048  # rows; small enough to stay in the CPU cache
MAX_RULES_SHOWN = 10
NEAREST_RULE_NOTE = "The nearest rule decides. A missing number meets any condition."
# Far above the rounding error of a double-precision distance, which must never break a tie.
_TIE_BREAK_STEP = 1e-10


class NumericScale(msgspec.Struct, frozen=True):
    """The scale of a numeric column.

    Values are rounded to ticks, the fourth significant digit of `range`, so that bounds are short.
    """

    name: str
    low: float
    range: float

    @classmethod
    def from_values(cls, name: str, values: Floats) -> NumericScale:
        finite = values[np.isfinite(values)] if len(values) else values
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
        return cls(name, low, high - low or abs(low) or 1.0)

    @property
    def digits(self) -> int:
        return min(3 - math.floor(math.log10(self.range)), 300)

    @property
    def origin(self) -> float:
        return round(self.low, self.digits)

    @property
    def ticks_in_range(self) -> float:
        return self.range * 10.0**self.digits

    def to_ticks(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            scaled = (values - self.origin) * 10.0**self.digits
        return np.floor(scaled + ROUNDING_OFFSET).clip(-MAX_TICKS, MAX_TICKS)

    def normalize(self, values: Floats) -> Floats:
        return self.to_ticks(values) / self.ticks_in_range

    def denormalize(self, normalized: Floats) -> Floats:
        return np.round(self.origin + self.range * normalized, self.digits)


class LabelCounts(msgspec.Struct, frozen=True):
    """The class counts of each label of a text column. A missing value is a label."""

    name: str
    labels: tuple[str, ...]
    counts: tuple[tuple[int, ...], ...]
    """Shaped (label + 1, class). The last row, for unseen labels, counts all examples."""

    @classmethod
    def from_values(
        cls, name: str, values: Values, classes: Integers, class_count: int
    ) -> tuple[LabelCounts, Integers]:
        """Return the counts, and the index of each row's label."""
        labels = sorted(set(values.tolist()))
        codes = encode_labels(values, labels)
        cells = np.bincount(codes * class_count + classes, minlength=len(labels) * class_count)
        counts = cells.reshape(len(labels), class_count)
        class_sizes = counts.sum(axis=0)
        if len(labels) > MAX_LABELS:
            kept = np.argsort(-counts.sum(axis=1), kind="stable")[:MAX_LABELS]
            labels, counts = [labels[index] for index in kept], counts[kept]
            codes = encode_labels(values, labels)
        count_rows = (*map(tuple, counts.tolist()), tuple(class_sizes.tolist()))
        return cls(name, tuple(labels), count_rows), codes

    def compute_frequencies(self) -> Floats:
        """Return the probability of each class given a label, shaped like `counts`."""
        counts = np.array(self.counts)
        frequencies: Floats = counts / counts.sum(axis=1, keepdims=True)
        return frequencies

    def compute_distances(self) -> Floats:
        """Return the squared simplified value difference metric, shaped (label, label + 1).

        The last column is the distance to an unseen label.
        """
        frequencies = self.compute_frequencies()
        distances: Floats = np.abs(frequencies[:-1, None] - frequencies).sum(axis=2) ** 2
        return distances


class NearestRules(msgspec.Struct, frozen=True, eq=False, tag="nearest"):
    """Rules in descending order of correctly covered rows. Print the object to read them.

    The arrays are shaped (rule, column), with NaN where a rule has no condition on a column.
    """

    labels: tuple[str, ...]
    scales: tuple[NumericScale, ...]
    label_counts: tuple[LabelCounts, ...] = msgspec.field(name="profiles")
    lows: Floats
    highs: Floats
    symbols: Floats
    """Indices into the `labels` of each item of `label_counts`."""
    outcomes: tuple[int, ...]
    covered_counts: tuple[int, ...] = msgspec.field(name="covered")
    correct_counts: tuple[int, ...] = msgspec.field(name="right")
    row_count: int = msgspec.field(name="rows")

    @property
    def conditions(self) -> int:
        """The number of conditions in all rules."""
        return int(np.isfinite(self.lows).sum() + np.isfinite(self.symbols).sum())

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(scale.name for scale in self.scales) + tuple(
            counts.name for counts in self.label_counts
        )

    def iter_labels(self) -> Iterator[tuple[str, str]]:
        """Yield each column and label that the distance metric uses."""
        return ((column.name, label) for column in self.label_counts for label in column.labels)

    def compute_tie_breakers(self) -> Floats:
        """Return a distance factor for each rule that breaks ties by Laplace accuracy."""
        ranks = np.argsort(np.argsort(-self._compute_accuracies(), kind="stable"))
        return 1 + _TIE_BREAK_STEP * ranks.astype(np.float64)

    def find_rule_indices(self, table: Table) -> Integers:
        """Return the index of each row's nearest rule; among ties, the most accurate."""
        from formulant.rules.nearest.kernels.distance import RuleBounds, find_nearest_rules

        lows, highs = np.empty((2, *self.lows.shape))
        for index, scale in enumerate(self.scales):
            lows[:, index] = scale.normalize(self.lows[:, index])
            highs[:, index] = scale.normalize(self.highs[:, index])
        codes = np.where(np.isnan(self.symbols), -1, self.symbols).astype(np.int64)
        bounds = RuleBounds(lows, highs, offset_label_codes(self.label_counts, codes))
        tie_breakers = self.compute_tie_breakers()
        rule_indices = np.empty(len(table), dtype=np.int64)
        for start in range(0, len(table), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            batch = table.take(rows)
            batch_codes = [
                encode_labels(batch[column.name], column.labels) for column in self.label_counts
            ]
            examples = encode_examples(
                self.scales, self.label_counts, batch, batch_codes, np.float64
            )
            rule_indices[rows] = find_nearest_rules(examples, bounds, MIN_DISTANCE, tie_breakers)
        return rule_indices

    def _compute_accuracies(self) -> Floats:
        denominators = np.add(self.covered_counts, len(self.labels))
        accuracies: Floats = np.add(self.correct_counts, 1) / denominators
        return accuracies

    def format_rules(self, indices: Iterable[int]) -> list[str]:
        return [self._format_rule(rule) for rule in indices]

    def compute_precisions(self) -> Floats:
        """Return, for each rule, the fraction of its covered training rows that have its class."""
        return np.divide(self.correct_counts, self.covered_counts)

    def _format_rule(self, rule: int) -> str:
        parts = []
        for scale, low, high in zip(self.scales, self.lows[rule], self.highs[rule], strict=True):
            name = escape_unprintable(scale.name)
            if low < high:
                parts.append(f"{format_number(low)} <= {name} <= {format_number(high)}")
            elif low == high:
                parts.append(f"{name} == {format_number(low)}")
        for column, symbol in zip(self.label_counts, self.symbols[rule], strict=True):
            if not np.isnan(symbol):
                label = column.labels[int(symbol)]
                parts.append(str(Condition(column.name, "==" if label else "is missing", label)))
        outcome = escape_unprintable(self.labels[self.outcomes[rule]])
        return f"IF {' AND '.join(parts)} THEN {outcome}" if parts else f"ALWAYS {outcome}"

    def compute_probabilities(self) -> Floats:
        """Return class probabilities, shaped (rule, class).

        The class of a rule gets its Laplace accuracy, and the others split the remainder equally.
        """
        class_count = len(self.labels)
        outcome_probabilities = np.maximum(self._compute_accuracies(), (1 + 1e-9) / class_count)
        other_probabilities = (1 - outcome_probabilities) / max(class_count - 1, 1)
        probabilities = np.repeat(other_probabilities[:, None], class_count, axis=1)
        rules = np.arange(len(self.outcomes))
        probabilities[rules, self.outcomes] = np.minimum(outcome_probabilities, 1)
        return probabilities

    def format_annotations(self, indices: Iterable[int]) -> list[str]:
        return [
            format_coverage(self.covered_counts[rule], self.correct_counts[rule], self.row_count)
            for rule in indices
        ]

    def describe(self, max_rules: int = MAX_RULES_SHOWN) -> str:
        indices = range(min(max_rules, len(self.outcomes)))
        lines = [
            f"{rule + 1}. {self._format_rule(rule)}   [{annotation}]"
            for rule, annotation in enumerate(self.format_annotations(indices))
        ]
        if omitted_count := len(self.outcomes) - len(indices):
            lines.append(f"... and {format_count(omitted_count, 'rule')} that cover no more rows.")
        return "\n".join([*lines, NEAREST_RULE_NOTE])

    def __str__(self) -> str:
        return self.describe(len(self.outcomes))


def encode_examples(
    scales: Sequence[NumericScale],
    label_counts: Sequence[LabelCounts],
    table: Table,
    codes: Sequence[Integers],
    dtype: type[np.floating[Any]],
) -> Examples:
    from formulant.rules.nearest.kernels.distance import Examples

    empty = np.empty((0, len(table)), dtype=dtype)
    numbers = [scale.normalize(table[scale.name]).astype(dtype) for scale in scales]
    label_distances = [
        column.compute_distances().astype(dtype).take(column_codes, axis=1)
        for column, column_codes in zip(label_counts, codes, strict=True)
    ]
    return Examples(
        np.array(numbers) if numbers else empty, np.concatenate([empty, *label_distances])
    )


def offset_label_codes(label_counts: Sequence[LabelCounts], codes: Integers) -> Symbols:
    """Convert per-column label codes to row indices of `Examples.label_distances`."""
    offsets = np.cumsum([0, *(len(column.labels) for column in label_counts)])[:-1]
    return np.ascontiguousarray(np.where(codes < 0, -1, codes + offsets), dtype=np.int32)
