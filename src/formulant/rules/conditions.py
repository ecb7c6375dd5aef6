"""Conditions, each a comparison of one column with one value, and their candidate thresholds."""

from typing import Literal

import msgspec
import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.formula.expression import Column, Expression, Label, Number, make_call
from formulant.formula.printing import escape_unprintable, format_number, to_text
from formulant.tables import Values, is_missing

Comparison = Literal[">", "<=", "==", "!=", "is missing", "is present"]

NEGATED_COMPARISONS: dict[Comparison, Comparison] = {
    ">": "<=",
    "<=": ">",
    "==": "!=",
    "!=": "==",
    "is missing": "is present",
    "is present": "is missing",
}

_ANY_LABEL = Label("any")

MAX_THRESHOLDS = 254
# Precision level i rounds to the i-th of 1, 0.5, 0.1, ... times the power of ten above the spread.
_LEVELS = np.arange(36)


class Condition(msgspec.Struct, frozen=True, omit_defaults=True):
    """A comparison that is false for a missing value unless `or_missing` is set."""

    column: str
    comparison: Comparison
    value: float | str | None = None
    """A threshold or a label. A missing-value test has "" for text and None for numbers."""
    or_missing: bool = False

    @property
    def is_missing_test(self) -> bool:
        return self.comparison in ("is missing", "is present")

    @property
    def label(self) -> str:
        """The label that it tests, or "" if it tests none."""
        return self.value if isinstance(self.value, str) else ""

    def evaluate(self, values: Values) -> Booleans:
        if self.is_missing_test:
            return is_missing(values) ^ (self.comparison == "is present")
        mask: Booleans
        if self.comparison == "!=":
            mask = (values != self.value) & ~is_missing(values)
        elif self.comparison == "==":
            mask = values == self.value
        else:
            mask = values > self.value if self.comparison == ">" else values <= self.value
        return mask | is_missing(values) if self.or_missing else mask

    def to_expression(self) -> Expression:
        """Return an expression that evaluates to 0 or 1, never to a missing value."""
        column = Column(self.column)
        if self.is_missing_test:
            # The label comparison types the column as text, and propagates a missing value.
            missing = make_call(
                "missing", column if self.value is None else make_call("==", column, _ANY_LABEL)
            )
            return missing if self.comparison == "is missing" else make_call("-", 1, missing)
        value = Label(self.value) if isinstance(self.value, str) else Number(self.value or 0.0)
        return make_call("fill", make_call(self.comparison, column, value), self.or_missing)

    def __str__(self) -> str:
        name = escape_unprintable(self.column)
        if self.is_missing_test:
            return f"{name} {self.comparison}"
        value = self.value
        literal = to_text(Label(value)) if isinstance(value, str) else format_number(value or 0.0)
        text = f"{name} {self.comparison} {literal}"
        return f"({text} or missing)" if self.or_missing else text


def compute_thresholds(values: Floats, max_count: int = MAX_THRESHOLDS) -> tuple[Floats, Integers]:
    """Return ascending thresholds between the finite `values`, and the precision level of each.

    The thresholds are round numbers before training, so the printed rule is the one that predicts.
    """
    sorted_values = np.sort(values)
    is_first = np.append(True, sorted_values[1:] != sorted_values[:-1])
    distinct = sorted_values[is_first[: len(values)]]
    if len(distinct) < 2:
        return np.empty(0), np.empty(0, dtype=np.int64)
    spread = distinct[-1 - len(distinct) // 10] - distinct[len(distinct) // 10]
    if len(distinct) > max_count + 1:
        distinct = _select_quantiles(sorted_values, distinct, max_count)
    thresholds, precision_levels = find_roundest_numbers(distinct[:-1], distinct[1:], spread)
    # Two significant digits count as round at any magnitude, as in a column of skewed counts.
    with np.errstate(divide="ignore"):
        decades_below_spread = np.floor(np.log10(spread)) - np.floor(np.log10(np.abs(thresholds)))
    discount = 2 * (decades_below_spread + 1).clip(0, len(_LEVELS)).astype(np.int64)
    return thresholds, precision_levels - discount


def _select_quantiles(sorted_values: Floats, distinct: Floats, max_count: int) -> Floats:
    indices = np.linspace(0, len(sorted_values) - 1, max_count).astype(np.int64)
    # Keep the second value, so that "above the detection limit" is always a candidate.
    return np.unique(np.append(sorted_values[indices], distinct[1]))


def find_roundest_numbers(low: Floats, high: Floats, spread: float) -> tuple[Floats, Integers]:
    """Return the roundest number in each interval [`low`, `high`), and its precision level.

    A margin is excluded at both ends of an interval that is wide relative to `spread`.
    """
    exponents = np.clip(np.floor(np.log10(spread)) + 1 - (_LEVELS + 1) // 2, -300, 300)[:, None]
    digit = np.where(_LEVELS % 2, 5.0, 1.0)[:, None]
    # Dividing by an exact power of ten gives 0.3, where multiplying by 0.1 would not.
    numerators = digit * 10.0 ** np.maximum(exponents, 0)
    denominators = 10.0 ** np.maximum(-exponents, 0)
    margin = np.maximum(0.25 * (high - low) - 0.02 * spread, 0)
    numbers, precision_levels = low.copy(), np.full(len(low), len(_LEVELS))
    for start in range(0, len(_LEVELS), 9):
        levels = slice(start, start + 9)
        pending = np.flatnonzero(precision_levels == len(_LEVELS))
        if not len(pending):
            break
        lower, upper = low[pending], high[pending]
        with np.errstate(over="ignore", invalid="ignore"):
            midpoints = (lower + upper) / 2
            multiples = np.ceil(midpoints * denominators[levels] / numerators[levels] - 0.500001)
            rounded = multiples * numerators[levels] / denominators[levels] + 0.0
        is_inside = (rounded >= lower + margin[pending]) & (rounded < upper - margin[pending])
        found = np.flatnonzero(is_inside.any(axis=0))
        level = is_inside.argmax(axis=0)[found]
        numbers[pending[found]] = rounded[level, found]
        precision_levels[pending[found]] = start + level
    return numbers, precision_levels
