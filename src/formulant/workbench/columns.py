"""The summary of each column on a table's page."""

from dataclasses import dataclass

import numpy as np

from formulant.models.text import format_readable
from formulant.tables import Table, factorize, is_missing
from formulant.tables.names import format_count

ROLES = {
    "ignore": "ignore",
    "weights": "weight",
    "sigma": "standard error",
    "group": "group",
    "by": "fit by",
    "date": "date",
    "series": "series",
    "categorical": "label",
}
"""The options that a column's menu sets, with the word for each."""
_BAR_COUNT = 24
_MAX_NAMED_LABELS = 3
_MAX_HISTOGRAM_ROWS = 50_000


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    kind: str
    missing_count: int
    range_text: str
    bars: list[float]
    """A histogram, or the counts of the most frequent labels, relative to the tallest."""


def summarize_column(table: Table, name: str) -> ColumnSummary:
    kind, values = table.get_kind(name), table.columns[name]
    is_absent = is_missing(values)
    present = values[~is_absent] if is_absent.any() else values
    counts, range_text = np.empty(0, dtype=np.int64), "no values"
    if len(present) and kind == "text":
        labels, codes = factorize(present)
        sizes = np.bincount(codes)
        order = np.argsort(-sizes, kind="stable")
        counts, named_labels = (
            sizes[order[:_BAR_COUNT]],
            ", ".join(labels[order[:_MAX_NAMED_LABELS]]),
        )
        ellipsis = ", …" * (len(labels) > _MAX_NAMED_LABELS)
        range_text = f"{format_count(len(labels), 'label')}: {named_labels}{ellipsis}"
    elif len(present):
        low, high = present.min(), present.max()
        sample = present
        if len(present) > _MAX_HISTOGRAM_ROWS:
            rows = np.random.default_rng(0).integers(len(present), size=_MAX_HISTOGRAM_ROWS)
            sample = np.append(present[rows], [low, high])
        offsets = (sample / 2 - low / 2) if kind == "number" else (sample - low).astype(np.float64)
        # More bars than integers would show empty bins that the data does not have.
        has_few_integers = (
            kind == "number" and offsets.max() < _BAR_COUNT / 2 and (sample % 1 == 0).all()
        )
        bins = int(high - low) + 1 if has_few_integers else _BAR_COUNT
        counts = np.histogram(offsets / (offsets.max() or 1), bins, (0, 1))[0]
        ends = (
            format_readable(end) if kind == "number" else np.datetime_as_string(end, "D")
            for end in (low, high)
        )
        range_text = " to ".join(map(str, ends)) if low < high else f"always {next(ends)}"
    bars = (counts / counts.max(initial=1)).round(3).tolist()
    return ColumnSummary(name, kind, len(values) - len(present), range_text, bars)
