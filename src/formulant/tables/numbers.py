"""Parsing of numbers with decimal commas, thousands separators, detection limits and units."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Literal, NamedTuple

# `None` is excluded: it is a real label in too many tables.
MISSING_WORDS = frozenset({"", "?", "n/a", "nan", "null", "#n/a", "<na>", "nat"})
# Among numbers these are missing values; among labels they may be sodium or Nova Scotia.
_NUMERIC_PLACEHOLDERS = (
    "na n.a. ns n.s. nd n.d. nm nr none missing unknown . .. ... - -- --- * inf -inf +inf infinity"
    " -infinity #div/0! #value! #ref! #num! #name? #null!"
)
NUMERIC_MISSING_WORDS = MISSING_WORDS | set(_NUMERIC_PLACEHOLDERS.split())
_BELOW_LIMIT = re.compile(
    r"b[dq]l|b\.d\.l?\.?|bld|blq|(< ?|below )(the )?(l?lo[dq]|m?[dr]l|detection( limit)?)"
    r"|not detected|non-?detect|undetected"
)
PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_NUMBER = re.compile(
    r"(?P<bound>[<≤>≥]=?)? ?(?P<sign>[-+(]?)(?P<currency>[$€£¥]?) ?"
    r"(?P<digits>\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?|\d[\d.,]*|[.,]\d+)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<close>[-)]?)(?: ?(?:±|\+/-) ?[\d.,]+)?(?P<unit> ?[%€°]\w?| [^\W\d][\w/]{0,7})?"
)
_MAX_SAMPLED_TEXTS = 2_000
_MAX_NUMBER_LENGTH = 60
_GROUPED_DIGITS = {mark: re.compile(rf"[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark in ".,"}


class ParsedNumber(NamedTuple):
    value: float
    form: Literal["exact", "below", "above"] = "exact"
    unit: str = ""


class AmbiguousNumberError(ValueError):
    """A number such as 1,234, whose comma may be a decimal or a thousands separator."""


def is_below_limit(word: str) -> bool:
    return _BELOW_LIMIT.fullmatch(word) is not None


def is_number(text: str) -> bool:
    return parse_number(text, ".") is not None


def infer_decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark of the majority of the unambiguous texts, if there are any."""
    votes = {".": 0, ",": 0}
    for text in islice(texts, _MAX_SAMPLED_TEXTS):
        if match := _match_number(text):
            marks = [mark for mark in votes if _normalize_digits(match["digits"], mark) is not None]
            if len(marks) == 1:
                votes[marks[0]] += 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def has_ambiguous_point(text: str) -> bool:
    """Return whether the point of a number, such as 2.672, may be a thousands separator."""
    match = _match_number(text) if "." in text else None
    if match is None or match["exponent"] or match["digits"].count(".") != 1:
        return False
    return _GROUPED_DIGITS["."].fullmatch(match["digits"]) is not None


def infer_mark_from_format(texts: Sequence[str]) -> str | None:
    """Infer the decimal mark of a column whose points are all ambiguous from its integers."""
    ambiguous_texts = [text for text in texts if has_ambiguous_point(text)]
    integers = [abs(float(text)) for text in texts if text.removeprefix("-").isdecimal()]
    if not ambiguous_texts or not any(integers):
        return None
    if max(integers) >= 1000:
        return "."  # The column has no thousands separators.
    # A format that writes 2.67 as 2.670 would write 988 as 988.000.
    return "," if any(text.endswith("0") for text in ambiguous_texts) else None


def parse_number(text: str, mark: str | None) -> ParsedNumber | None:
    """Parse `text`, or return None. `mark` is the decimal mark, if it is known."""
    if mark != "," and PLAIN_NUMBER.fullmatch(text):
        return ParsedNumber(float(text))
    match = _match_number(text)
    if match is None or (match["sign"] == "(") != (match["close"] == ")"):
        return None
    by_point, by_comma = (_normalize_digits(match["digits"], candidate) for candidate in ".,")
    if mark is None and "," in text and by_point and by_comma and by_point != by_comma:
        raise AmbiguousNumberError(text)
    digits = (by_comma or by_point) if mark == "," else (by_point or by_comma)
    if digits is None:
        return None
    value = float(digits + (match["exponent"] or ""))
    if match["sign"] == "-" or match["close"]:
        value = -value
    unit = (match["currency"] + (match["unit"] or "")).strip()
    unit = unit.removesuffix("s") if len(unit) > 3 else unit
    if not match["bound"]:
        return ParsedNumber(value, "exact", unit)
    return ParsedNumber(value, "below" if match["bound"][0] in "<≤" else "above", unit)


def _match_number(text: str) -> re.Match[str] | None:
    if len(text) > _MAX_NUMBER_LENGTH:
        return None
    return _NUMBER.fullmatch(unicodedata.normalize("NFKC", text).replace("−", "-").strip())


def _normalize_digits(digits: str, mark: str) -> str | None:
    """Return `digits` in Python's syntax, or None if they are invalid with this decimal mark."""
    thousands = "," if mark == "." else "."
    integer_part, _, fraction = re.sub("[ '’]", "", digits).partition(mark)
    if (fraction and not fraction.isdigit()) or (
        thousands in integer_part and not _GROUPED_DIGITS[thousands].fullmatch(integer_part)
    ):
        return None
    return f"{integer_part.replace(thousands, '')}.{fraction}"
