"""Inference from a column's cells: its kind, and its missing-value codes."""

import math
import re
from collections import Counter

import numpy as np

from formulant.arrays import Floats
from formulant.tables.cells import Cells
from formulant.tables.columns import Kind, Values
from formulant.tables.dates import convert_numeric_dates, is_date, is_date_name
from formulant.tables.names import fold_text
from formulant.tables.numbers import (
    MISSING_WORDS,
    NUMERIC_MISSING_WORDS,
    is_below_limit,
    parse_number,
)

# A column holds numbers or dates if this fraction of its non-missing cells does.
_MIN_KIND_FRACTION = 0.75
_MAX_SAMPLED_TEXTS = 500
_MAX_CATEGORY_CODES = 10
_LONG_INTEGER = re.compile(r"[-+]?\d{16,40}")

# Codes are compared at 7 significant digits, since files often store them as float32.
_NINES = re.compile(r"-?9{2,}(\.9+)?")
_OTHER_MISSING_CODES = frozenset(
    f"{code:.7g}"
    for code in (
        *(-6999, -7999, -7777, -8888),  # data loggers and climate archives
        *(-32768, -32767, 32767, 65535, -2147483648, -2147483647),  # limits of integer types
        *(-1e20, 1e20, -1e30, 1e30, -1e34, 9.96921e36),  # netCDF and climate models
        *(-3.4028235e38, 3.4028235e38),  # limits of float32, in rasters
    )
)
# A code is at least this multiple of the nearest value: 999 among bearings, 99 among wind speeds.
_MIN_CODE_RATIO = 2.5
_MIN_REFERENCE_ROWS = 3


def infer_kind(name: str, cells: Cells) -> Kind:
    if cells.declared_text or _has_colliding_texts(cells):
        return "text"
    counts = _count_cell_types(cells)
    if not counts.keys() - {"number", "missing"} and is_date_name(name):
        return "number" if convert_numeric_dates(mask_date_codes(cells.numbers)) is None else "date"
    present_count = counts.total() - counts["missing"]
    if not present_count:
        words = {fold_text(text) for text in cells.texts} - MISSING_WORDS
        return "text" if len(words) > 1 else "number"
    if counts["date"] >= _MIN_KIND_FRACTION * present_count:
        return "date"
    unit_counts = (count for cell_type, count in counts.items() if cell_type.startswith("unit "))
    number_count = max(counts["number"], max(unit_counts, default=0))
    # Without any plain number, `<50` and `>50` are class labels.
    number_count += counts["below"] + (counts["above"] if number_count else 0)
    has_only_bounds = counts["above"] and number_count == counts["below"]
    if number_count < _MIN_KIND_FRACTION * present_count or has_only_bounds:
        return "text"
    return "text" if _has_category_codes(cells, counts["text"], present_count) else "number"


def _count_cell_types(cells: Cells) -> Counter[str]:
    counts = Counter(number=int(np.count_nonzero(~np.isnan(cells.numbers))))
    if cells.texts:
        text_counts = cells.count_texts()
        codes = np.flatnonzero(text_counts)
        stride = len(codes) // _MAX_SAMPLED_TEXTS + 1
        sample = codes[::stride]
        total = counts["number"] + int(text_counts[sample].sum()) * stride
        for code in sample.tolist():
            counts[_classify_text(cells.texts[code])] += int(text_counts[code]) * stride
            if total - counts["text"] < _MIN_KIND_FRACTION * total:
                break  # no other kind can reach its fraction
    return counts


def _classify_text(text: str) -> str:
    word = fold_text(text)
    if word in NUMERIC_MISSING_WORDS:
        return "missing"
    if is_below_limit(word):
        return "below"
    if is_date(text):
        return "date"
    number = parse_number(text, ".")
    if number is None:
        return "text"
    if number.form != "exact":
        return number.form
    return f"unit {number.unit}" if number.unit else "number"


def _has_category_codes(cells: Cells, word_count: int, present_count: int) -> bool:
    """Detect a few integers beside a word too frequent for a typo, as in grades 1, 2, 3 and U."""
    if word_count < max(3, present_count / 100):
        return False
    parsed = (parse_number(text, ".") for text in cells.texts[:_MAX_SAMPLED_TEXTS])
    values = np.append(
        cells.numbers[np.isfinite(cells.numbers)], [number.value for number in parsed if number]
    )
    return not (values % 1).any() and len(np.unique(values)) <= _MAX_CATEGORY_CODES


def has_colliding_integers(integers: Values) -> bool:
    """Detect keys: distinct integers that would become equal in float64."""
    ordered = np.sort(integers)
    return bool((np.diff(ordered).astype(bool) & (np.diff(ordered.astype(np.float64)) == 0)).any())


def _has_colliding_texts(cells: Cells) -> bool:
    if not any(map(_LONG_INTEGER.fullmatch, cells.texts[:_MAX_SAMPLED_TEXTS])):
        return False
    # The texts are distinct, so any two equal floats are a collision.
    floats = np.fromiter(map(float, filter(_LONG_INTEGER.fullmatch, cells.texts)), np.float64)
    return bool((np.diff(np.sort(floats)) == 0).any())


def infer_missing_codes(values: Floats, low: float, high: float) -> list[float]:
    """Find the customary missing-value codes, such as -9999, that are isolated from `values`.

    `low` and `high` are the extremes of `values`. Only an extreme can be isolated, so most columns
    need no further pass.
    """
    if not (_is_customary_code(low) or _is_customary_code(high)):
        return []
    present = values[~np.isnan(values)]
    distinct, counts = np.unique(present, return_counts=True)
    # A column may have several codes, and at both ends.
    start, stop = 0, len(distinct)
    while start < stop and distinct[start] < 0 and _is_customary_code(distinct[start]):
        start += 1
    while start < stop and distinct[stop - 1] > 0 and _is_customary_code(distinct[stop - 1]):
        stop -= 1
    while stop < len(distinct) and not (
        counts[start:stop].sum() >= _MIN_REFERENCE_ROWS
        and _is_isolated(distinct[stop], distinct[start:stop])
    ):
        stop += 1
    # Where no other value is negative, a negative code needs no isolation.
    while 0 < start < stop and distinct[start] < 0:
        if _is_isolated(-distinct[start - 1], -distinct[start:stop][::-1]):
            break
        start -= 1
    return [*distinct[:start].tolist(), *distinct[stop:].tolist()]


def mask_date_codes(numbers: Floats) -> Floats:
    """Replace by NaN the codes that cannot be numeric dates, such as -9999 and 99999999."""
    extremes = np.unique(numbers[(numbers < 10_000) | (numbers > 2200_12_31)])
    if not all(map(_is_customary_code, extremes)):
        return numbers
    return np.where(np.isin(numbers, extremes), np.nan, numbers)


def _is_customary_code(value: float) -> bool:
    text = f"{value:.7g}"
    return text in _OTHER_MISSING_CODES or any(
        _NINES.fullmatch(spelling) for spelling in (text, f"{value:.12g}")
    )


def _is_isolated(code: float, others: Floats) -> bool:
    """Test whether `code` is far above the sorted, distinct `others`, linearly and in log scale."""
    if len(others) < 2 or code - others[-1] <= others[-1] - others[0]:
        return False
    logs = np.log(others[others > 0])
    if not len(logs):
        return True
    # The largest values of a heavy tail or of a geometric series are far apart in any case.
    tail_length = logs[-1] - np.median(logs)
    last_step = logs[-1] - logs[-2:][0]
    min_distance = max(math.log(_MIN_CODE_RATIO), 0.75 * tail_length, 1.5 * last_step)
    return bool(math.log(code) - logs[-1] > min_distance)
