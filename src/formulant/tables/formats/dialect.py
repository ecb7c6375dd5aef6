"""The dialect of delimited text: its separator, its comment markers and its row names."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from io import StringIO
from itertools import islice
from statistics import mode

from formulant.tables.formats.layout import HEAD_ROW_COUNT
from formulant.tables.formats.row_types import (
    DEFAULT_COMMENT_MARKERS,
    has_comment_marker,
    is_value,
    sample_tail,
)
from formulant.tables.numbers import is_number

# Column names such as `%N` start with these too, so they count only if they open the file.
_OPTIONAL_COMMENT_MARKERS = ("%", "//", "!")
_MARKER_TOKEN = re.compile(r"#+|%+|//|!")
# For names that contain spaces: fields between runs of spaces, or a word with its unit in brackets.
_ALIGNED_FIELDS = (
    re.compile(r"(?:[#%!/]+\s+)?\S+(?: \S+)*"),
    re.compile(r"(?:[#%!/]+\s+)?\S+(?: (?:\(.*?\)|\[.*?\]))?"),
)


def parse_rows(text: str, separator: str, strict: bool = False) -> Iterator[tuple[list[str], int]]:
    """Yield each row with the number of its last line. A space stands for any run of whitespace."""
    lines: Iterator[str] = StringIO(text)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    for row in reader:
        if separator == " " and len(row) > 1 and _MARKER_TOKEN.fullmatch(row[0]):
            row[:2] = [f"{row[0]} {row[1]}"]
        yield row, reader.line_num


def detect_separator(head: str) -> str:
    """Return the separator that gives the most rows the same number of fields.

    `csv.Sniffer` is misled by titles and decimal commas, which are the cases that matter.
    """
    scores: dict[str, tuple[int, bool, int]] = {}
    markers = detect_comment_markers(head)
    for separator in "\t;|, ":
        try:
            rows = [row for row, _ in islice(parse_rows(head, separator), HEAD_ROW_COUNT)]
        except csv.Error:
            continue  # Under the wrong separator, a wide row exceeds the field size limit.
        rows = [row for row in rows if "".join(row).strip()]
        rows = [row for row in rows if not has_comment_marker(row, markers)] or rows
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths or (2 * widths.total() < len(rows) and min(map(len, sample_tail(rows))) < 2):
            continue
        width, row_count = widths.most_common(1)[0]
        # Labels contain spaces, and numbers commas, without being several columns.
        if separator == " " and not _is_space_separated(rows, has_alternative=bool(scores)):
            continue
        if (
            separator == ","
            and len(rows[0]) == 1
            and all(is_number(",".join(row)) for row in rows[1:])
        ):
            return ";"
        scores[separator] = (row_count, separator != ",", width)
    return max(scores, key=scores.__getitem__, default=",")


def detect_comment_markers(head: str, separator: str | None = None) -> tuple[str, ...]:
    """Return the default markers, and any other with which the file opens a block of comments."""
    for marker in _OPTIONAL_COMMENT_MARKERS:
        if head.lstrip().startswith(marker):
            is_block = len(re.findall(rf"(?m)^{marker}+\s*\w", head)) > 1
            if is_block or (separator == " " and head.lstrip().startswith(f"{marker} ")):
                return (*DEFAULT_COMMENT_MARKERS, marker)
    return DEFAULT_COMMENT_MARKERS


def align_names(rows: list[list[str]], lines: Sequence[str], separator: str) -> None:
    """Give a header the field count of the data where it differs by convention, in place.

    `lines` holds the first line of each row.
    """
    indices = [index for index, row in enumerate(rows) if "".join(row).strip()]
    if not indices:
        return
    field_count = mode(len(rows[index]) for index in sample_tail(indices))
    for index in indices if separator == " " else ():
        if len(rows[index]) > field_count and not any(map(is_number, rows[index][-1:])):
            splits = (pattern.findall(lines[index]) for pattern in _ALIGNED_FIELDS)
            rows[index] = next((row for row in splits if len(row) == field_count), rows[index])
    indices = [i for i in indices if not has_comment_marker(rows[i], DEFAULT_COMMENT_MARKERS)]
    header, *body = [rows[index] for index in indices] or [[]]
    if not body or len(header) != field_count - 1 or not _has_row_names(body, field_count):
        return
    # Without quotes, a surplus comma or semicolon is more likely an error in the file.
    if lines[indices[1]].startswith('"') or (separator in "\t " and field_count > 2):
        header.insert(0, "")


def _has_row_names(body: Sequence[Sequence[str]], field_count: int) -> bool:
    """Return whether each row starts with a unique name, as R's `write.table` writes them."""
    names = {
        row[0]
        for row in body
        if len(row) == field_count and (row[0].isdigit() or not is_value(row[0]))
    }
    return len(names) == len(body) and any(map(is_value, body[0])) and any(row[-1] for row in body)


def _is_space_separated(rows: Sequence[Sequence[str]], has_alternative: bool) -> bool:
    tail = sample_tail(rows)
    row = max(tail, key=lambda row: sum(map(is_number, row)))
    number_count = sum(is_number(cell) and cell[-1] not in ",;" for cell in row)
    if len(row) < 2 or not number_count:
        return False
    if has_alternative:
        return number_count == len(row) == min(map(len, tail))
    return is_number(row[-1]) or (
        len(rows[0]) > 1 and all(len(other) == len(row) for other in tail)
    )
