"""The three kinds of column, and the operations that they have in common."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from formulant.arrays import Booleans, Integers
from formulant.errors import InputError
from formulant.formula.evaluation import format_number_label
from formulant.tables.names import fold_text, format_list

Kind = Literal["number", "text", "date"]
# Numbers are float64 with NaN, dates datetime64[us] with NaT, and text is str objects with "".
Values = NDArray[Any]
DATE_TYPE = "datetime64[us]"
OFFSET_TYPE = "timedelta64[us]"

_NEGATIVE_WORDS = frozenset(
    ["false", "f", "no", "n", "off", "absent", "negative", "neg", "none", "normal", "-"]
)
_POSITIVE_WORDS = frozenset(["true", "t", "yes", "y", "on", "present", "positive", "pos", "+"])


def get_kind(values: Values) -> Kind:
    return "date" if values.dtype.kind == "M" else "text" if values.dtype == object else "number"


def is_missing(values: Values) -> Booleans:
    missing: Booleans = values == "" if values.dtype == object else np.isnan(values)
    return missing


def factorize(values: Values) -> tuple[Values, Integers]:
    """Return the sorted distinct values, and each row's index into them (-1 where missing)."""
    if values.dtype == object:
        labels = sorted(set(values.tolist()) - {""})
        return np.array(labels, dtype=object), encode_labels(values, labels)
    present = ~is_missing(values)
    codes = np.full(len(values), -1)
    distinct, codes[present] = np.unique(values[present], return_inverse=True)
    return distinct, codes


def encode_labels(values: Values, labels: Sequence[str]) -> Integers:
    """Return each row's index into `labels`, or -1 where it is missing or not in `labels`."""
    indices = {label: index for index, label in enumerate(labels)}
    return np.fromiter(map(indices.get, values.tolist(), repeat(-1)), np.int64, len(values))


def as_labels(values: Values) -> Values:
    """Convert a column of any kind to text."""
    values = np.asarray(values)
    if values.dtype == object:
        return values
    if values.dtype.kind == "U":
        return values.astype(object)
    distinct, codes = factorize(values)
    if get_kind(values) == "date":
        truncations = (distinct.astype(f"M8[{unit}]") for unit in ("D", "s", "us"))
        coarsest = next(dates for dates in truncations if (dates == distinct).all())
        labels = coarsest.astype(str).tolist()
    else:
        labels = [format_number_label(number) for number in distinct.tolist()]
    return np.array([*labels, ""], dtype=object)[codes]


def order_binary_labels(values: Values, name: str) -> tuple[str, str]:
    """Return the labels of classes 0 and 1: no before yes, else in sorted order."""
    distinct = as_labels(factorize(values)[0]).tolist()
    if len(distinct) != 2:
        found = f"{len(distinct):,}: {format_list(distinct)}" if distinct else "none"
        raise InputError(f"Column {name!r} must have two different values, but has {found}.")
    if get_kind(values) == "text":
        distinct.sort(key=lambda label: (_get_polarity(fold_text(label)), fold_text(label)))
    return distinct[0], distinct[1]


def _get_polarity(label: str) -> int:
    is_negative = label in _NEGATIVE_WORDS or label.startswith(("no ", "no-", "no_", "not ", "non"))
    return (label in _POSITIVE_WORDS) - is_negative
