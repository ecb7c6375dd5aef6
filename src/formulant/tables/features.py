"""Numeric features for the formula search: imputed columns and indicators of labels."""

import math
from collections.abc import Iterable

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.errors import InputError
from formulant.formula.expression import Apply, Column, Expression, Label, Number
from formulant.formula.printing import to_text
from formulant.tables.columns import Values, factorize, get_kind
from formulant.tables.limits import MAX_LABELS
from formulant.tables.table import Table

# Each indicator takes a column of memory, and a readable formula uses only a few.
MAX_INDICATORS = 40


def features(
    table: Table, names: Iterable[str], training: Integers | Booleans | None = None
) -> dict[Expression, Floats]:
    """Convert columns to finite numbers, each under the expression that computes it.

    Parameters
    ----------
    table : Table
        The data.
    names : iterable of str
        The columns to convert.
    training : array of int or bool, optional
        The rows from which imputed values and labels are taken. By default, all rows.

    Returns
    -------
    dict
        The values in all rows of expressions such as `x`, `fill(x, 3.2)` or `site == "A"`.
    """
    training_rows = slice(None) if training is None else training
    result: dict[Expression, Floats] = {}
    for name in names:
        column, values = Column(table.resolve_name(name)), table[name]
        if get_kind(values) == "date":
            raise InputError(
                f"Column {name!r} holds dates, which a formula cannot use as numbers. For the days"
                f" since the first date, write elapsed({to_text(column)})."
            )
        if get_kind(values) == "text":
            result |= _build_indicators(column, values, training_rows)
        elif (missing := np.isnan(values)).any():
            median = _compute_rounded_median(values[training_rows][~missing[training_rows]])
            result[Apply("fill", (column, Number(median)))] = np.where(missing, median, values)
        else:
            result[column] = values
    return result


def _compute_rounded_median(values: Floats) -> float:
    """Return the median, with no more digits than the interquartile range justifies."""
    if not len(values):
        return 0.0
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    scale = min(high - low, abs(median))
    if scale == 0:
        return float(f"{median:.12g}")
    return float(round(median, 1 - math.floor(math.log10(scale))))


def _build_indicators(
    column: Column, values: Values, training_rows: Integers | Booleans | slice
) -> dict[Expression, Floats]:
    labels, codes = factorize(values)
    if len(labels) > MAX_LABELS:
        raise InputError(
            f"Column {column.name!r} has {len(labels):,} different labels;"
            f" the limit for an input is {MAX_LABELS:,}."
        )
    training_codes = codes[training_rows]
    counts = np.bincount(training_codes + 1, minlength=len(labels) + 1)[1:]
    most_frequent = np.argsort(-counts, kind="stable")[:MAX_INDICATORS]
    selected_codes = sorted(code for code in most_frequent.tolist() if counts[code])
    if len(selected_codes) == 2 and training_codes.min() >= 0:
        del selected_codes[0]  # It is the complement of the other.
    indicators: dict[Expression, Floats] = {}
    for code in selected_codes:
        test = Apply("==", (column, Label(labels[code])))
        expression = Apply("fill", (test, Number(0.0))) if codes.min() < 0 else test
        indicators[expression] = (codes == code).astype(np.float64)
    return indicators
