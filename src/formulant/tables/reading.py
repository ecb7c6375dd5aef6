"""Reading a table from a file or from standard input, whole or in chunks."""

import csv
import re
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from io import BufferedReader, RawIOBase
from pathlib import Path
from typing import IO, cast

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.config.base import OptionError
from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.tables.assembly import assemble_table, select_columns
from formulant.tables.cells import Cells, ColumnBuilder, RawColumn, ZonedDates
from formulant.tables.formats.source import Batch, ColumnSelection, Source
from formulant.tables.formats.text import PEEK_SIZE, open_gzip
from formulant.tables.limits import check_size, find_exceeded_limit
from formulant.tables.names import apply_renames, fold_text, format_count, make_unique_names
from formulant.tables.schema import ColumnSchema, Schema
from formulant.tables.table import Table

_GZIP_SIGNATURE = b"\x1f\x8b"
_PARQUET_SIGNATURE = b"PAR1\x15"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ARFF_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|%[^\n]*\n)*+@relation", re.IGNORECASE)
_AGGREGATES: dict[str, Callable[[Floats], float]] = {
    **dict.fromkeys(("total", "totals", "grand total", "sum"), np.sum),
    **dict.fromkeys(("mean", "average"), np.mean),
}


def read_table(
    path: str | Path,
    schema: Schema | None = None,
    *,
    config: ReadConfig = ReadConfig(),
    rename: Mapping[str, str] | None = None,
    stdin: IO[bytes] | None = None,
) -> Table:
    """Read delimited text, a workbook, Parquet or ARFF. The content determines the format.

    Parameters
    ----------
    path : str or Path
        The file, or `-` for standard input.
    schema : Schema, optional
        The columns to read, with their stored rules. By default, all columns are read by rules
        that are inferred from their cells.
    config : ReadConfig, optional
        Overrides what is inferred, such as `sheet`, `encoding` and `header_row`.
    rename : mapping of str to str, optional
        New names for columns of the file, applied before they are matched with `schema`.
    stdin : binary file, optional
        What `-` reads instead of standard input.

    Returns
    -------
    Table
        The columns, with a note on everything that was changed or skipped.
    """
    with _open_source(path, config, stdin) as source:
        is_unmodified = not rename and config in (ReadConfig(), ReadConfig(missing=("none",)))
        if source.stored_schema and schema is None and is_unmodified:
            return _restore_table(source, source.stored_schema)
        indices = _find_column_indices(source, schema, config, rename)
        # A summary row is recognized by its first cell, even if that column is not requested.
        selection = {0: None} | _build_selection(indices, schema, config)
        raw, is_empty, comment_count = _read_columns(source, selection)
        # In a single column, an empty row is a missing value of a series.
        is_kept = ~is_empty | (len(source.header) == 1)
        notes = [*source.notes, *_note_comments(comment_count)]
        if not source.stored_schema and (label := _find_summary_label(raw.values())):
            is_kept[-1] = False
            notes.append(f"Skipped the last row, {label!r}, which summarizes the others.")
        rows = slice(None) if is_kept.all() else is_kept
        columns = {
            name: raw.pop(index)[rows]
            for name, index in indices.items()
            if schema or source.header[index].strip() or not _is_blank(raw[index])
        }
        return assemble_table(columns, np.flatnonzero(is_kept) + 1, schema, notes, config)


def read_chunks(
    path: str | Path,
    schema: Schema,
    *,
    config: ReadConfig = ReadConfig(),
    rename: Mapping[str, str] | None = None,
) -> Iterator[Table]:
    """Read a file of any length in chunks. Unlike `read_table`, keep its empty rows."""
    with _open_source(path, config) as source:
        indices = _find_column_indices(source, schema, config, rename)
        first_row_number, notes = 1, list(source.notes)
        batches = source.read_batches(_build_selection(indices, schema, config))
        for batch in _trim_trailing_rows(batches, len(indices)):
            row_numbers = first_row_number + np.arange(len(batch.is_empty))
            raw = dict(zip(indices, batch.columns, strict=True))
            notes += _note_comments(batch.comment_count)
            table = assemble_table(raw, row_numbers, schema, notes, config, allow_empty=True)
            yield table
            # A rule that one chunk determines, such as the date order, holds for the later ones.
            schema = Schema(tuple(table.column_schemas.values()))
            first_row_number, notes = first_row_number + len(row_numbers), []


@contextmanager
def _open_source(
    path: str | Path, config: ReadConfig, stdin: IO[bytes] | None = None
) -> Iterator[Source]:
    """Open the file, and prefix its name to any error raised while it is open."""
    from pyarrow import ArrowException

    is_stdin = str(path) == "-"
    label = "Standard input" if is_stdin else str(path)
    try:
        with nullcontext(stdin or sys.stdin.buffer) if is_stdin else Path(path).open("rb") as file:
            # The inner buffer blocks until it fills the outer one, so `peek` works on a pipe.
            stream: BufferedReader = BufferedReader(cast(RawIOBase, file), PEEK_SIZE)
            yield _open_format(stream, config, None if is_stdin else Path(path))
    except UnicodeError as error:
        raise InputError(
            f"{label}: The text is not valid {getattr(error, 'encoding', config.encoding)}"
            " throughout. Set `encoding` to the file's encoding, or save it as UTF-8."
        ) from None
    except OSError as error:
        raise InputError(f"{label}: {error.strerror or error}.") from None
    except (EOFError, zlib.error) as error:
        raise InputError(f"{label}: The compressed data are damaged. {error}.") from None
    except InputError as error:
        error.args = (f"{label}: {error}",)
        raise
    except (ArrowException, csv.Error) as error:
        raise InputError(f"{label}: {error}") from None


def _open_format(stream: BufferedReader, config: ReadConfig, path: Path | None) -> Source:
    """Choose the reader by content, since pipes have no suffix, and import only that reader."""
    head = stream.peek()
    if head.startswith(_WORKBOOK_SIGNATURES):
        from formulant.tables.formats.workbook import open_workbook

        return open_workbook(stream, config)
    if config.sheet is not None:
        raise InputError(f"`sheet` is {config.sheet!r}, but only a workbook has sheets.")
    if head.startswith(_GZIP_SIGNATURE):
        stream, path = open_gzip(stream), None
    is_parquet, is_arff = head.startswith(_PARQUET_SIGNATURE), _ARFF_START.match(stream.peek())
    if config.header_row is not None and (is_parquet or is_arff):
        raise InputError("`header_row` does not apply to Parquet or ARFF, which declare names.")
    if is_parquet:
        from formulant.tables.formats.parquet import open_parquet

        return open_parquet(stream)
    if is_arff:
        from formulant.tables.formats.arff import open_arff

        return open_arff(stream, config.encoding)
    from formulant.tables.formats.delimited import open_delimited

    return open_delimited(stream, config, path)


def _find_column_indices(
    source: Source, schema: Schema | None, config: ReadConfig, rename: Mapping[str, str] | None
) -> dict[str, int]:
    """Map the name of each column to read to its index in the file."""
    file_indices = {name: index for index, name in enumerate(make_unique_names(source.header))}
    old_names = apply_renames(list(file_indices), rename or {})
    try:
        matches = select_columns(old_names, schema, config)
    except OptionError:
        raise
    except InputError as error:
        raise InputError(f"{error} To use another column, set `rename=OLD=NEW`.") from None
    return {name: file_indices[old_names[match]] for name, match in matches.items()}


def _build_selection(
    indices: Mapping[str, int], schema: Schema | None, config: ReadConfig
) -> dict[int, ColumnSchema | None]:
    categorical_keys = set(map(fold_text, config.categorical))
    schemas = {
        name: ColumnSchema(name, "text") for name in indices if fold_text(name) in categorical_keys
    }
    schemas |= {column.name: column for column in schema.columns} if schema else {}
    return {index: schemas.get(name) for name, index in indices.items()}


def _read_columns(
    source: Source, selection: ColumnSelection
) -> tuple[dict[int, RawColumn], Booleans, int]:
    """Return the selected columns by index, the mask of empty rows and the comment count."""
    capacity = source.row_count
    if source.count_rows:  # The estimate is taken to be within a factor of two.
        check_size(capacity // 2, len(selection))
        is_near_limit = find_exceeded_limit(2 * capacity, len(selection))
        capacity = source.count_rows() if is_near_limit else capacity + capacity // 8
    check_size(capacity, len(selection))
    builders = {index: ColumnBuilder(capacity) for index in selection}
    empty_masks, row_count, comment_count = [], 0, 0
    for batch in _trim_trailing_rows(source.read_batches(selection), len(selection)):
        row_count += len(batch.is_empty)
        check_size(row_count, len(selection))
        empty_masks.append(batch.is_empty)
        comment_count += batch.comment_count
        for builder, column in zip(builders.values(), batch.columns, strict=True):
            builder.add(column)
    columns = {index: builder.build() for index, builder in builders.items()}
    return columns, np.concatenate(empty_masks), comment_count


def _restore_table(source: Source, schema: Schema) -> Table:
    """Rebuild the table that `write_parquet` wrote, without cleaning it again."""
    raw, is_empty, _ = _read_columns(source, dict(enumerate(schema.columns)))
    columns, utc_offsets = {}, {}
    for column, values in zip(schema.columns, raw.values(), strict=True):
        if isinstance(values, ZonedDates):
            columns[column.name], utc_offsets[column.name] = values.local, values.utc_offsets
        elif not isinstance(values, Cells):
            columns[column.name] = values
        elif column.kind == "text":
            columns[column.name] = np.array([*values.texts, ""], dtype=object)[values.text_codes]
        else:
            columns[column.name] = values.numbers
    schemas = {column.name: column for column in schema.columns}
    return Table(columns, np.arange(1, len(is_empty) + 1), (), schemas, utc_offsets)


def _trim_trailing_rows(batches: Iterable[Batch], column_count: int) -> Iterator[Batch]:
    """Drop the empty rows that spreadsheets leave below a table."""
    pending: list[Batch] = []
    has_rows = False
    for batch in batches:
        if batch.is_empty.all():
            pending.append(batch)
            check_size(sum(len(empty.is_empty) for empty in pending), column_count)
            continue
        yield from pending
        has_rows = True
        end = len(batch.is_empty) - int(np.argmin(batch.is_empty[::-1]))
        yield batch.slice_rows(slice(end))._replace(comment_count=batch.comment_count)
        pending = [batch.slice_rows(slice(end, None))] if end < len(batch.is_empty) else []
    if not has_rows:
        raise InputError("There is a header, but no rows of data.")


def _note_comments(comment_count: int) -> Sequence[str]:
    return [f"Skipped {format_count(comment_count, 'comment line')}."] if comment_count else []


def _is_blank(column: RawColumn) -> bool:
    return isinstance(column, Cells) and bool(column.is_empty().all())


def _find_summary_label(raw: Collection[RawColumn]) -> str | None:
    """Return the last row's label if it names an aggregate, such as `Total`, that the row holds."""
    columns = [column for column in raw if isinstance(column, Cells) and len(column) > 3]
    for column in columns:
        if column.codes is None or column.codes[-1] < 0:
            continue
        label = column.texts[int(column.codes[-1])]
        aggregate = _AGGREGATES.get(fold_text(label).rstrip(":"))
        if aggregate is None or np.count_nonzero(column.codes == column.codes[-1]) > 1:
            continue
        if any(_ends_with_aggregate(other.numbers, aggregate) for other in columns):
            return label
    return None


def _ends_with_aggregate(numbers: Floats, aggregate: Callable[[Floats], float]) -> bool:
    others = numbers[:-1][np.isfinite(numbers[:-1])]
    return len(others) > 1 and bool(np.isclose(numbers[-1], aggregate(others), rtol=0.01, atol=0))
