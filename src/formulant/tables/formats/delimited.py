"""CSV, TSV and other delimited text: its header, and its division into blocks of rows."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path
from typing import IO

from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.tables.formats.blocks import BlockParser, infer_file_decimal_mark
from formulant.tables.formats.dialect import (
    align_names,
    detect_comment_markers,
    detect_separator,
    parse_rows,
)
from formulant.tables.formats.layout import HEAD_ROW_COUNT, find_layout
from formulant.tables.formats.source import Source
from formulant.tables.formats.text import decode_stream
from formulant.tables.limits import MAX_LINE_LENGTH, check_size

BLOCK_SIZE = 1 << 22
HEAD_SIZE = 1 << 16
_SAMPLE_CELL_COUNT = 2_000
_MAX_LINES_PER_CELL = 1_000
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)


def open_delimited(stream: BufferedReader, config: ReadConfig, path: Path | None) -> Source:
    """Read the header. `path` is that of an uncompressed file, whose rows can be counted."""
    text, notes = decode_stream(stream, config.encoding)
    head, line_count, separator = _read_head(text, config.header_row)
    separator = separator or detect_separator(head)
    rows, line_offsets = [], [0]
    for row, line_number in islice(parse_rows(head, separator), HEAD_ROW_COUNT):
        check_size(0, len(row))
        rows.append(row)
        line_offsets.append(line_number)
    lines = head.split("\n")
    align_names(rows, [lines[offset] for offset in line_offsets[:-1]], separator)
    header_index = None if config.header_row is None else 0
    layout = find_layout(rows, header_index, detect_comment_markers(head, separator))
    data_offset = line_offsets[layout.data_start]
    sample = list(islice(chain.from_iterable(rows[layout.data_start :]), _SAMPLE_CELL_COUNT))
    decimal_mark = config.decimal or infer_file_decimal_mark(sample, separator)
    # Between commas, an unquoted 1.234 is a decimal fraction, whatever quoted cells suggest.
    arrow_mark = config.decimal or ("," if decimal_mark == "," != separator else ".")
    parser = BlockParser(
        separator,
        len(layout.header),
        layout.comments,
        decimal_mark,
        arrow_mark,
        line_count + data_offset,
    )

    def read_blocks() -> Iterator[str]:
        block = "\n".join(lines[data_offset:]) + _read_block(text, BLOCK_SIZE)
        while block:
            yield block
            block = _read_block(text, BLOCK_SIZE)

    read_batches = partial(parser.parse_blocks, read_blocks())
    source = Source(layout.header, read_batches, notes + layout.notes)
    if path is None or not path.is_file():
        return source
    estimate = path.stat().st_size * head.count("\n") // len(head)
    count_rows = partial(_count_lines, path, parser.line_count)
    return replace(source, row_count=estimate, count_rows=count_rows)


def _read_head(text: IO[str], header_row: int | None) -> tuple[str, int, str | None]:
    """Return the first block, the number of lines skipped before it, and any `sep=` hint."""
    line = _read_block(text, 0).removeprefix("\ufeff")
    hint = _SEPARATOR_HINT.match(line)
    skipped_count = header_row - 1 if header_row else int(hint is not None)
    for _ in range(skipped_count):
        if not (line := line.partition("\n")[2] or text.readline(MAX_LINE_LENGTH)) and header_row:
            raise InputError(f"`header_row` must be a line of the file, got {header_row}.")
    head = line + _read_block(text, HEAD_SIZE)
    if head.count("\n") < 4:
        head += _read_block(text, BLOCK_SIZE)
    return head, skipped_count, hint[1] if hint else None


def _read_block(text: IO[str], size: int) -> str:
    """Read `size` characters, and on to the end of the row."""
    parts = [text.read(size)]
    quote_count = parts[0].count('"') if '"' in parts[0] else 0
    while len(parts) == 1 or (quote_count % 2 and len(parts) < _MAX_LINES_PER_CELL):
        parts.append(text.readline(MAX_LINE_LENGTH))
        quote_count += parts[-1].count('"')
        if len(parts[-1]) == MAX_LINE_LENGTH:
            raise InputError(f"A line is longer than the limit of {MAX_LINE_LENGTH:,} characters.")
    return "".join(parts)


def _count_lines(path: Path, skipped_count: int) -> int:
    with path.open("rb") as file:
        blocks = iter(partial(file.read, BLOCK_SIZE), b"")
        return sum(block.count(b"\n") for block in blocks) - skipped_count
