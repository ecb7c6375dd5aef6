"""Header detection for delimited text and worksheets.

The last rows of the sample give the type of each column. The data start at the first row that has
those types, and the header is the nearest row of names above it that does not annotate another.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice, zip_longest
from statistics import median_low, mode
from string import ascii_uppercase
from typing import NamedTuple

from formulant.errors import InputError
from formulant.tables.formats.row_types import (
    DEFAULT_COMMENT_MARKERS,
    SAMPLE_ROW_COUNT,
    VALUE_TYPES,
    WORD_PATTERN,
    CellType,
    CommentSyntax,
    Row,
    classify_cell,
    count_filled_cells,
    drop_comments,
    infer_comment_syntax,
    is_unit,
    is_units_row,
    is_value,
    sample_tail,
    starts_like_prose,
    strip_marker,
)
from formulant.tables.formats.text import unescape_formula
from formulant.tables.names import format_count, format_list

# The number of leading rows that are examined.
HEAD_ROW_COUNT = 1_000
_MAX_ANNOTATION_ROWS = 3


class Layout(NamedTuple):
    header: list[str]
    data_start: int  # the index of the first row of data
    comments: CommentSyntax
    notes: list[str]


def find_layout(
    rows: Sequence[Row],
    header_index: int | None = None,
    markers: tuple[str, ...] = DEFAULT_COMMENT_MARKERS,
) -> Layout:
    """Locate the header and the data in `rows`. `header_index` overrides the detection."""
    filled = {index: row for index, row in enumerate(rows) if count_filled_cells(row)}
    if not filled:
        raise InputError("The file is empty.")
    if header_index is not None:
        filled = {index: row for index, row in filled.items() if index >= header_index}
        if header_index not in filled:
            raise InputError("`header_row` must be the number of a line that is not blank.")
    comments = infer_comment_syntax(list(filled.values()), markers)
    records = drop_comments(filled, comments) or filled
    body = _Body(list(records.values()))
    if header_index is None:
        header_index = _find_header(filled, records, body, markers)
        is_headerless = header_index in records and _is_headerless(records, header_index)
    else:
        is_headerless = False
    notes = []
    if line_count := sum(index < header_index for index in filled):
        notes.append(f"Skipped {format_count(line_count, 'line')} above the table.")
    if is_headerless:
        header = [f"x{index}" for index in range(len(rows[header_index]))]
        notes.append(
            f"There is no header, so the columns are called {format_list(header, max_items=3)}."
        )
        return Layout(header, header_index, comments, notes)
    uncommented = {
        index: records.get(index) or strip_marker(row, markers)
        for index, row in filled.items()
        if index >= header_index
    }
    header = [unescape_formula(name) for name in uncommented.pop(header_index)]
    annotation_indices = _find_annotations(uncommented, records, body)
    if annotation_indices:
        units = format_list(
            (cell for cell in uncommented[annotation_indices[0]] if cell.strip()), max_items=3
        )
        row_count = format_count(len(annotation_indices), "row")
        notes.append(f"Skipped {row_count} of units below the header: {units}.")
    return Layout(header, max([header_index, *annotation_indices]) + 1, comments, notes)


class _Body:
    """The shape of the data rows."""

    def __init__(self, records: Sequence[Row]) -> None:
        # Footnotes are narrower than the data.
        rows = records[-max(len(records) // 2, 1) :]
        min_filled = median_low(map(count_filled_cells, rows[: 2 * SAMPLE_ROW_COUNT]))
        self.rows = sample_tail(
            [row for row in records if 2 * count_filled_cells(row) > min_filled]
        )
        self.max_field_count = max(map(len, self.rows))
        self.min_field_count = min(map(len, self.rows))
        self.filled_count = median_low(map(count_filled_cells, self.rows))
        self.value_types: dict[int, CellType] = {}
        self.labels: dict[int, set[str]] = {}
        for index, cells in enumerate(zip_longest(*self.rows, fillvalue="")):
            types = [classify_cell(cell) for cell in cells]
            value_types = [cell_type for cell_type in types if cell_type in VALUE_TYPES]
            if len(value_types) > types.count("text"):
                self.value_types[index] = mode(value_types)
            else:
                self.labels[index] = {cell for cell in cells if classify_cell(cell) == "text"}
        self._value_count = median_low(self._count_types(row)["match"] for row in self.rows)

    def is_data(self, row: Row) -> bool:
        """Return whether `row` has the types of the data, in most columns and against none."""
        counts = self._count_types(row if len(row) >= self.min_field_count else ())
        return 2 * counts["match"] > self._value_count and counts.keys() <= {"match", "missing"}

    def is_full_width(self, row: Row) -> bool:
        # A column of row names has no name itself.
        return count_filled_cells(row) + (not row[0].strip()) >= self.filled_count

    def find_words(self, row: Row) -> list[int]:
        """Return the indices of the value columns in which `row` has text."""
        indices = (index for index in self.value_types if index < len(row))
        return [index for index in indices if classify_cell(row[index]) == "text"]

    def is_names(self, row: Row) -> bool:
        """Return whether `row` could be the header: wide, with words and no values."""
        cells = [cell.strip() for cell in row if cell.strip()]
        return (
            2 * len(cells) > self.filled_count - (not row[0].strip())
            and not (cells[0].endswith((":", "=")) and not cells[-1].endswith((":", "=")))
            and any(map(WORD_PATTERN.search, cells))
            and not any(map(is_value, cells))
        )

    def is_annotation(self, row: Row, later_rows: Sequence[Row]) -> bool:
        """Return whether a row below the header holds units, types or descriptions."""
        cells = [row[index].strip() for index in self.value_types if index < len(row)]
        pairs = (pair for later in later_rows for pair in zip(row, later, strict=False))
        if not later_rows or any(cell == below and cell.strip("-1 ") for cell, below in pairs):
            return False
        word_count = len(self.find_words(row))
        if self.max_field_count == 1:
            return word_count > 0 and is_units_row(cells)
        if any(map(is_value, row)):
            # `1` is the unit of a dimensionless quantity.
            return {cell.strip() for cell in row if is_value(cell)} == {"1"} and is_units_row(cells)
        if not word_count:
            return "-" in cells and {cell.strip() for cell in row} <= {"", "-", "nm", "ns"}
        is_mostly_words = 2 * word_count > sum(cell not in ("", "-") for cell in cells)
        return is_units_row(cells) or (is_mostly_words and len(later_rows) > 1)

    def has_known_label(self, row: Row) -> bool:
        return any(cell in self.labels.get(index, ()) for index, cell in enumerate(row))

    def _count_types(self, row: Row) -> Counter[str]:
        """Count the cells in value columns by type, with "match" for the expected type."""
        types = (
            (classify_cell(row[index]), expected)
            for index, expected in self.value_types.items()
            if index < len(row)
        )
        return Counter("match" if actual == expected else actual for actual, expected in types)


def _find_header(
    filled: Mapping[int, Row], records: Mapping[int, Row], body: _Body, markers: tuple[str, ...]
) -> int:
    """Return the index of the header, or of the first row of data if no row has names."""
    wide_indices = [index for index, row in records.items() if body.is_full_width(row)]
    start = _find_data_start(records, body) if body.value_types else wide_indices[0]
    preamble = {index: row for index, row in records.items() if index < start}
    # Below the first line, a row with no text above the values is data with missing values.
    candidates = {
        index: row
        for index, row in preamble.items()
        if body.is_names(row)
        and (body.find_words(row) or index == wide_indices[0])
        and (len(row) >= body.min_field_count or index == start - 1)
    }
    if candidates:
        return _select_header(candidates, preamble, body)
    # Names may be numbers, such as years or wavelengths, so take the top of the last block.
    upper_indices = [index for index in wide_indices if index < start]
    block_starts = [index for index in upper_indices if index - 1 not in filled]
    first = (block_starts[-1:] or upper_indices or [start])[0]
    # NumPy, gnuplot and many instruments write the header as the last lines of a comment.
    for index in reversed([index for index in filled if index < first]):
        row = strip_marker(filled[index], markers)
        if not any(map(WORD_PATTERN.search, row)):
            continue
        is_complete = count_filled_cells(row) == len(row) == len(records[first])
        if index in records or not is_complete or any(map(is_value, row)):
            break
        if body.value_types or not starts_like_prose(filled[index][0]):
            candidates = {index: row} | candidates
    if candidates and (any(map(is_value, records[first])) or not body.value_types):
        return _select_header(candidates, {}, body)
    return first


def _find_data_start(records: Mapping[int, Row], body: _Body) -> int:
    start = next((index for index in records if body.is_data(records[index])), min(records))
    # Metadata such as `Scans,3` can pass for data. If so, names follow in a new block, or below
    # lines of which most are not data.
    for index in islice((index for index in records if index > start), SAMPLE_ROW_COUNT):
        row, next_row = records[index], records.get(index + 1, ())
        if is_value(records[start][0]) or is_value(row[0]) or row == records[min(records)]:
            break
        is_names = body.is_names(row) and body.is_full_width(row) and body.find_words(row)
        if is_names and body.is_data(next_row):
            upper_is_data = [body.is_data(records[upper]) for upper in records if upper < index]
            if index - 1 not in records or 2 * sum(upper_is_data) < len(upper_is_data):
                return index + 1
    return start


def _select_header(candidates: Mapping[int, Row], preamble: Mapping[int, Row], body: _Body) -> int:
    """Return the lowest candidate that is neither an annotation of the one above it nor data."""
    *upper_indices, index = candidates
    for upper_index in reversed(upper_indices):
        row, upper_row = candidates[index], candidates[upper_index]
        if len(upper_row) > max(len(row), body.max_field_count):
            break
        is_same_block = all(between in preamble for between in range(upper_index, index))
        is_full_width = count_filled_cells(upper_row) >= count_filled_cells(row)
        should_yield = (
            (is_units_row(row) and (is_full_width or is_units_row(upper_row)))
            or ((is_same_block or not preamble) and _count_names(upper_row) > _count_names(row))
            or (is_same_block and is_full_width and _is_weak_header(index, preamble, body))
        )
        if not should_yield:
            break
        index = upper_index
    return index


def _is_weak_header(index: int, preamble: Mapping[int, Row], body: _Body) -> bool:
    """Return whether a candidate should yield to an equally wide row of names above it."""
    row = preamble[index]
    upper_rows = [
        upper for other, upper in preamble.items() if other < index and body.is_full_width(upper)
    ]
    word_indices = body.find_words(row)
    if len(word_indices) > 1:
        # One known unit marks a row of units, but `V` or `N` is as likely to be a name.
        return len(upper_rows) == 1 and any(
            is_unit(cell) and cell not in ascii_uppercase for cell in row
        )
    # A row of data with one text cell resembles names, so only key-value pairs may precede it.
    if len(row) != 2 or not 2 <= len(upper_rows) < SAMPLE_ROW_COUNT or body.has_known_label(row):
        return True
    cells = [other[index] for other in (*upper_rows, row) for index in word_indices if other[1:]]
    return len(set(cells)) < len(cells) or "missing" in map(classify_cell, cells)


def _is_headerless(records: Mapping[int, Row], first_index: int) -> bool:
    """Return whether the row at `first_index` is data: all values, or values and usual labels."""
    row = records[first_index]
    cells = [cell for cell in row if cell.strip()]
    # pandas names unnamed columns 0, 1, 2 and so on.
    if len(cells) > 1 and cells == [str(index) for index in range(len(cells))]:
        return False
    later_rows = [later for index, later in records.items() if index > first_index and later != row]
    return any(map(is_value, cells)) and all(
        not cell.strip() or is_value(cell) or any(cell in later[i : i + 1] for later in later_rows)
        for i, cell in enumerate(row)
    )


def _find_annotations(
    rows: Mapping[int, Row], records: Mapping[int, Row], body: _Body
) -> list[int]:
    """Return the indices of the rows of units among the first `rows` below the header."""
    indices = []
    for index in islice(rows, _MAX_ANNOTATION_ROWS):
        later_rows = (row for later, row in records.items() if later > index)
        if body.is_annotation(rows[index], list(islice(later_rows, SAMPLE_ROW_COUNT))):
            indices.append(index)
        elif index in records:
            break
    return indices


def _count_names(row: Row) -> int:
    """Count the distinct cells, with a blank first cell as the name of the row labels."""
    return len({cell.strip() for cell in row} - {""}) + (not row[0].strip())
