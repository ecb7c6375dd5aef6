"""Parsing of delimited text by Arrow, in blocks of complete rows and on several threads."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from io import StringIO
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from formulant.errors import InputError
from formulant.tables.cells import Cells
from formulant.tables.formats.arrow import (
    contains_long_integer,
    exceeds_exact_integers,
    parse_strings,
    to_floats,
)
from formulant.tables.formats.dialect import parse_rows
from formulant.tables.formats.row_types import CommentSyntax
from formulant.tables.formats.source import Batch, ColumnSelection
from formulant.tables.formats.text import unescape_formula
from formulant.tables.numbers import (
    has_ambiguous_point,
    infer_decimal_mark,
    infer_mark_from_format,
    is_number,
)
from formulant.tables.schema import Schema

# The blocks that are parsed at once. It is constant, so that no result depends on the processor.
_PENDING_BLOCK_COUNT = 4
_MIN_THREADED_BYTES = 1 << 21
_POINT_BEFORE_THREE_DIGITS = re.compile(r"\d\.\d{3}(?!\d)")


def infer_file_decimal_mark(cells: Sequence[str], separator: str) -> str | None:
    has_commas = any("," in cell and is_number(cell) for cell in cells)
    return infer_decimal_mark(cells) or ("," if separator == ";" and has_commas else None)


def _collapse_spaces(block: str) -> str:
    """Leave one space between cells, and none around a line. A regex is ten times slower."""
    block = block.replace("\t", " ")
    while "  " in block:
        block = block.replace("  ", " ")
    return block.replace("\n ", "\n").replace(" \n", "\n").strip(" ")


@dataclass
class BlockParser:
    separator: str
    column_count: int
    comments: CommentSyntax
    decimal_mark: str | None
    arrow_decimal_mark: str  # of the plain numbers, which Arrow parses
    line_count: int  # the lines before the next block
    string_indices: set[int] = field(default_factory=set)  # columns not to parse as floats
    errors: Mapping[int, str] = field(default_factory=dict)  # of the block's ambiguous columns

    def parse_blocks(self, blocks: Iterator[str], selection: ColumnSelection) -> Iterator[Batch]:
        """Yield a batch for each block, in order."""
        self.string_indices.update(
            index for index, schema in selection.items() if schema and schema.kind == "text"
        )

        def parse_task(task: tuple[BlockParser, str]) -> tuple[Batch, set[int]]:
            parser, block = task
            return parser._parse_block(block, selection), parser.string_indices

        tasks = ((self._advance(block, selection), block) for block in blocks)
        with ThreadPoolExecutor(min(pa.cpu_count(), _PENDING_BLOCK_COUNT)) as executor:
            # The first block is parsed alone, to find the columns of text for all the others.
            for group in (islice(tasks, 1), tasks):
                results = executor.map(parse_task, group, buffersize=_PENDING_BLOCK_COUNT)
                for batch, string_indices in results:
                    self.string_indices |= string_indices
                    yield batch

    def _advance(self, block: str, selection: ColumnSelection) -> BlockParser:
        """Move past `block`, and return a parser for it that shares no mutable state."""
        is_undecided = self.separator == ";" and not self.decimal_mark
        errors = {}
        if is_undecided and _POINT_BEFORE_THREE_DIGITS.search(block):
            errors = self._resolve_ambiguous_points(block, selection)
        parser = replace(self, string_indices=set(self.string_indices), errors=errors)
        self.line_count += block.count("\n")
        return parser

    def _parse_block(self, block: str, selection: ColumnSelection) -> Batch:
        regular_block = self._convert_for_arrow(block)
        table = None if regular_block is None else self._read_table(regular_block, selection)
        comment_count = 0
        if table is None or self._has_comments(table, block):
            normalized_block, comment_count = self._normalize_block(block)
            table = self._read_table(normalized_block, selection)
        columns = {
            index: replace(self._build_cells(table, index), error=self.errors.get(index))
            for index in selection
        }
        for index, cells in columns.items():
            if cells.texts and "'" in block:
                schema = selection[index]
                labels = set(schema.labels if schema else ())
                texts = [text if text in labels else unescape_formula(text) for text in cells.texts]
                columns[index] = replace(cells, texts=texts)
        is_empty = np.ones(table.num_rows, dtype=bool)
        for index in chain(selection, range(self.column_count)):
            if not is_empty.any():
                break
            is_empty &= (columns.get(index) or self._build_cells(table, index)).is_empty()
        return Batch(list(columns.values()), is_empty, comment_count)

    def _resolve_ambiguous_points(self, block: str, selection: ColumnSelection) -> dict[int, str]:
        """Infer the decimal mark, or else return an error message for each ambiguous column.

        Between semicolons, the point of 2.672 often marks thousands.
        """
        rows = (row for row, _ in parse_rows(block, ";") if not self.comments.matches(row))
        columns = [
            list(dict.fromkeys(map(str.strip, cells))) for cells in zip_longest(*rows, fillvalue="")
        ]
        marked_cells = (cell for cells in columns for cell in cells if "." in cell or "," in cell)
        marks = {infer_mark_from_format(cells) for cells in columns} - {None}
        self.decimal_mark = (
            infer_file_decimal_mark(
                [cell for cell in marked_cells if not has_ambiguous_point(cell)], ";"
            )
            or (marks.pop() if len(marks) == 1 else None)
            or Schema(tuple(filter(None, selection.values()))).decimal
        )
        if self.decimal_mark:
            self.arrow_decimal_mark = self.decimal_mark
            return {}
        errors = {}
        for index, cells in enumerate(columns):
            cell = next(filter(has_ambiguous_point, cells), None) if index in selection else None
            if cell and 2 * sum(map(is_number, cells)) >= sum(map(bool, cells)):
                line_number = self.line_count + 1 + block.count("\n", 0, block.index(cell))
                errors[index] = (
                    f"the point of {cell!r} in line {line_number} may mark decimals (`decimal=.`)"
                    " or thousands (`decimal=,`)."
                )
        return errors

    def _convert_for_arrow(self, block: str) -> str | None:
        """Return text that Arrow, if it accepts it, parses as `parse_rows` would parse `block`."""
        if self.separator == " ":
            has_markers = any(marker[0] in block for marker in self.comments.markers)
            return None if has_markers or '"' in block else _collapse_spaces(block)
        is_irregular = '"' in block and (block.count('"') % 2 or f'{self.separator} "' in block)
        return None if is_irregular else block

    def _has_comments(self, table: Any, block: str) -> bool:
        """Return whether any comment has the field count of a row, so that Arrow accepted it."""
        if not any(marker[0] in block for marker in self.comments.markers):
            return False
        padding = [""] * (self.column_count - 1)
        texts = self._build_cells(table, 0).texts
        return any(self.comments.matches([text, *padding]) for text in texts)

    def _normalize_block(self, block: str) -> tuple[str, int]:
        """Return `block` with uniform rows and without comments, and the number of comments."""
        output = StringIO()
        writer = csv.writer(output, delimiter=self.separator, lineterminator="\n")
        column_count, comment_count = self.column_count, 0
        line_number = self.line_count + 1
        try:
            for row, last_line in parse_rows(block, self.separator, block.count('"') % 2 == 1):
                if self.comments.matches(row):
                    comment_count += 1
                elif "".join(row[column_count:]).strip():
                    raise InputError(
                        f"Line {line_number} has {len(row)} cells, but the header has"
                        f" {column_count}. Put quotes around cells that contain {self.separator!r},"
                        " or set `header_row`."
                    )
                elif len(row) > 1 or column_count == 1 or "".join(row).strip():
                    writer.writerow(row[:column_count] + [""] * (column_count - len(row)))
                line_number = self.line_count + last_line + 1
        except csv.Error:
            raise InputError(f"A quote that opens in line {line_number} is not closed.") from None
        return output.getvalue(), comment_count

    def _read_table(self, block: str, selection: ColumnSelection) -> Any:
        """Return an Arrow table with floats where possible, or None if row lengths differ."""
        data, has_quotes = pa.py_buffer((block or "\n").encode()), '"' in block
        float_indices = [index for index in selection if index not in self.string_indices]
        table = self._call_arrow(data, float_indices, has_quotes)
        if table is not None:
            large = [i for i in float_indices if exceeds_exact_integers(table.column(i))]
            if not large or not contains_long_integer(data):
                return table
            self.string_indices.update(large)
        return self._call_arrow(data, (), has_quotes) if float_indices else None

    def _call_arrow(self, data: Any, float_indices: Sequence[int], has_quotes: bool) -> Any:
        names = [str(index) for index in range(self.column_count)]
        types = dict.fromkeys(names, pa.string()) | {names[i]: pa.float64() for i in float_indices}
        # Two threads parse one half each. Arrow rejects a row that spans three of its blocks.
        is_large = data.size > _MIN_THREADED_BYTES
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    use_threads=is_large,
                    block_size=data.size // (1 + is_large) + 1,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=has_quotes,
                    # With one column, an empty line is a missing value.
                    ignore_empty_lines=self.column_count > 1,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=types,
                    null_values=[""],
                    check_utf8=False,
                    decimal_point=self.arrow_decimal_mark,
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _build_cells(self, table: Any, index: int) -> Cells:
        column = table.column(index)
        if column.type != pa.string():
            return Cells(to_floats(column), decimal_mark=self.decimal_mark)
        cells = parse_strings(column.combine_chunks(), self.arrow_decimal_mark)
        if cells.texts:
            self.string_indices.add(index)
        return replace(cells, decimal_mark=self.decimal_mark)
