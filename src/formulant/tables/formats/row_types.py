"""Classification of cells and rows of text as values, units or comments."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mode
from typing import Literal

from formulant.tables.dates import is_date
from formulant.tables.names import fold_text
from formulant.tables.numbers import (
    NUMERIC_MISSING_WORDS,
    PLAIN_NUMBER,
    is_below_limit,
    parse_number,
)

type Row = Sequence[str]
type CellType = Literal["missing", "text", "number", "quantity", "date"]
DEFAULT_COMMENT_MARKERS = ("#", "```")
SAMPLE_ROW_COUNT = 20
VALUE_TYPES: tuple[CellType, ...] = ("number", "quantity", "date")
_SPREADSHEET_ERROR = re.compile(r"#(N/?[ADV]\b.*|[A-Z/0]+[!?])", re.IGNORECASE)
WORD_PATTERN = re.compile(r"[^\W\d_²³¹]+")
_UNIT_WORD = re.compile(
    r"[pnuµμmcdhkMG]?([msgLlVAWJNK]|Pa|Hz|mol|bar|eV|Wh|rad|Ω)|[nuµμm][MSFHT]|[Chd]"
    r"|(?i:secs?|mins?|hrs?|yrs?|(second|minute|hour|day|week|month|year|count|unit|cell)s"
    r"|deg(rees?|[CFKT])?|celsius|kelvin|percent|pct|pp[mbt]|psi|atm|rpm|dB|ft|lbs?|mph|ha|NTU|PSU"
    r"|(kilo|centi|milli|micro)?(met(er|re)|lit(er|re)|gram|volt|amp|ohm|watt|newton)s?"
    r"|m?AU|arb|USD|EUR|UTC|yyyy|dd|hh|ss|avg|max|std|tot|smp|float|double|int(eger)?|string)"
)


@dataclass(frozen=True)
class CommentSyntax:
    """The rule that separates comment lines from rows of data."""

    markers: tuple[str, ...]
    field_count: int
    is_first_column_numeric: bool

    def matches(self, row: Row) -> bool:
        """Return whether a row below the header is a comment."""
        if not has_comment_marker(row, self.markers):
            return False
        if self.is_first_column_numeric:
            return True
        # `#12` and `#ff0000` are labels, so a comment must also lack the shape of a row.
        if starts_like_prose(row[0]):
            return len(row) != self.field_count or count_filled_cells(row) == 1 < self.field_count
        return len(row) == 1 < self.field_count


def has_comment_marker(row: Row, markers: tuple[str, ...]) -> bool:
    """Return whether `row` starts with a marker, other than as a column name or an error value."""
    first = row[0].strip() if row else ""
    if not first.startswith(markers) or _SPREADSHEET_ERROR.fullmatch(first):
        return False
    # `#` heads a column of row numbers, and `####` is a cell too narrow for its value.
    return bool(first.strip("#%")) or count_filled_cells(row) == 1


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number or a date."""
    return classify_cell(cell) in VALUE_TYPES


def sample_tail[T](rows: Sequence[T]) -> Sequence[T]:
    """Return a sample of the last third of `rows`, which lies below all but a huge preamble."""
    tail = rows[2 * len(rows) // 3 :]
    return tail[:: len(tail) // SAMPLE_ROW_COUNT + 1]


def infer_comment_syntax(rows: Sequence[Row], markers: tuple[str, ...]) -> CommentSyntax:
    unmarked_rows = sample_tail([row for row in rows if not has_comment_marker(row, markers)])
    types = Counter(classify_cell(row[0]) for row in unmarked_rows)
    is_numeric = sum(types[value_type] for value_type in VALUE_TYPES) > types["text"]
    return CommentSyntax(markers, mode(map(len, unmarked_rows or sample_tail(rows))), is_numeric)


def drop_comments(rows: Mapping[int, Row], comments: CommentSyntax) -> dict[int, Row]:
    records: dict[int, Row] = {}
    for index, row in rows.items():
        is_leading = not records and has_comment_marker(row, comments.markers)
        is_preamble = is_leading and (starts_like_prose(row[0]) or not any(map(is_value, row)))
        if not is_preamble and not comments.matches(row):
            records[index] = row
    return records


def classify_cell(cell: str) -> CellType:
    if PLAIN_NUMBER.fullmatch(cell):
        return "number"
    word = fold_text(cell)
    if word in NUMERIC_MISSING_WORDS:
        return "missing"
    if is_date(cell):
        return "date"
    if number := parse_number(cell, "."):
        return "quantity" if number.unit else "number"
    return "number" if is_below_limit(word) else "text"


def is_unit(cell: str) -> bool:
    text, words = cell.strip(), WORD_PATTERN.findall(cell)
    if text[:1] + text[-1:] in ("()", "[]") or text.startswith("°") or text in ("%", "‰", "-", "1"):
        return True
    return bool(words) and all(map(_UNIT_WORD.fullmatch, words))


def is_units_row(row: Row) -> bool:
    return 2 * sum(map(is_unit, row)) > count_filled_cells(row) > 0 and not all(map(is_value, row))


def starts_like_prose(cell: str) -> bool:
    """Return whether the marker at the start of `cell` is doubled or followed by a space."""
    return re.match(r"\s*([^\w\s])(\1|\s|$)", cell) is not None


def strip_marker(row: Row, markers: tuple[str, ...]) -> list[str]:
    first = row[0] if row[0].startswith("# of ") else row[0].lstrip("".join(markers) + " ")
    return [first, *row[1:]]


def count_filled_cells(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)
