"""Parquet files, with the index and the period columns that pandas declares in their metadata."""

import json
import re
from collections.abc import Iterator
from io import BytesIO
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from formulant.errors import InputError
from formulant.tables.cells import Cells, RawColumn, ZonedDates
from formulant.tables.columns import DATE_TYPE, OFFSET_TYPE, Values
from formulant.tables.formats.arrow import (
    from_arrow,
    is_string_type,
    parse_strings,
    to_arrow,
    to_floats,
)
from formulant.tables.formats.row_types import is_value
from formulant.tables.formats.source import Batch, ColumnSelection, Source
from formulant.tables.schema import ColumnSchema, Schema
from formulant.tables.table import Table

_SCHEMA_KEY = b"formulant.schema"
# A date column's UTC offsets, in seconds, are stored under this prefix and the column's name.
_OFFSET_PREFIX = "__utc_offset__"
_BATCH_CELL_COUNT = 1_000_000
_SAMPLE_SIZE = 200
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def open_parquet(stream: IO[bytes]) -> Source:
    file = parquet.ParquetFile(stream if stream.seekable() else BytesIO(stream.read()))
    schema = file.schema_arrow
    offset_names = {
        name.removeprefix(_OFFSET_PREFIX): name
        for name in schema.names
        if name.startswith(_OFFSET_PREFIX)
    }
    # An unnamed index numbers the rows of a frame, unless it holds their dates.
    fields = [
        field
        for field in schema
        if not (_UNNAMED_INDEX.fullmatch(field.name) or field.name in offset_names.values())
        or pa.types.is_temporal(field.type)
        or _get_period_frequency(field)
    ]
    # pandas stores an evenly spaced index, such as consecutive years, in the metadata alone.
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = [index for index in indexes if isinstance(index, dict) and index.get("name")]
    header = ["date" if _UNNAMED_INDEX.fullmatch(field.name) else field.name for field in fields]

    def read_batches(selection: ColumnSelection) -> Iterator[Batch]:
        names = [fields[index].name for index in selection if index < len(fields)]
        names += [offset_names[name] for name in names if name in offset_names]
        batch_size = max(1_000, _BATCH_CELL_COUNT // max(len(names), 1))
        is_parsed = {i: False for i, known in selection.items() if known and known.kind == "text"}
        row_offset = 0

        def convert_column(batch: Any, index: int) -> RawColumn:
            if index >= len(fields):
                index_range = ranges[index - len(fields)]
                rows = row_offset + np.arange(batch.num_rows, dtype=np.float64)
                return Cells(index_range["start"] + index_range["step"] * rows)
            array = batch.column(fields[index].name)
            if offset_name := offset_names.get(fields[index].name):
                offsets = np.round(to_floats(batch.column(offset_name)) * 1e6).astype(OFFSET_TYPE)
                return ZonedDates(np.asarray(from_arrow(array)), offsets)
            if frequency := _get_period_frequency(fields[index]):
                return _convert_periods(array, frequency)
            if is_string_type(array.type):
                if index not in is_parsed and array.null_count < len(array):
                    is_parsed[index] = _has_unparsed_values(array)
                if is_parsed.get(index):
                    return parse_strings(array.cast(pa.string()), ".")
            return from_arrow(array)

        # Given all row groups at once, Arrow keeps those that it has read in memory.
        for row_group in range(file.num_row_groups):
            for batch in file.iter_batches(batch_size, [row_group], names):
                columns = [convert_column(batch, index) for index in selection]
                yield Batch(columns, np.zeros(batch.num_rows, dtype=bool))
                row_offset += batch.num_rows

    return Source(
        header + [str(index["name"]) for index in ranges],
        read_batches,
        row_count=file.metadata.num_rows,
        stored_schema=_decode_stored_schema(schema, header),
    )


def to_arrow_table(table: Table) -> Any:
    """Convert `table`, with its reading rules in the metadata and its UTC offsets as columns."""
    columns = {name: table[name] for name in table.names} | {
        _OFFSET_PREFIX + name: offsets / np.timedelta64(1, "s")
        for name, offsets in table.utc_offsets.items()
    }
    schemas = []
    for name in table.names:
        schema, kind = table.column_schemas.get(name), table.get_kind(name)
        is_current = schema is not None and schema.kind == kind
        schemas.append(
            schema if is_current else ColumnSchema(name, kind, is_local_time=kind == "date")
        )
    metadata = {_SCHEMA_KEY: msgspec.json.encode({"columns": schemas})}
    arrays = list(map(to_arrow, columns.values()))
    return pa.Table.from_arrays(arrays, names=list(columns), metadata=metadata)


def _decode_stored_schema(arrow_schema: Any, header: list[str]) -> Schema | None:
    if (encoded := (arrow_schema.metadata or {}).get(_SCHEMA_KEY)) is None:
        return None
    try:
        schema = msgspec.json.decode(encoded, type=Schema)
    except msgspec.DecodeError as error:
        raise InputError(f"The schema in the file's metadata is invalid: {error}.") from None
    # Other programs keep the metadata when they add or drop columns.
    return schema if list(schema.names) == header else None


def _has_unparsed_values(strings: Any) -> bool:
    """Return whether `strings` holds dates or measurements such as `<0.1`, rather than labels."""
    sample = strings.cast(pa.string()).drop_null()[:_SAMPLE_SIZE].to_pylist()
    values = [text for text in sample if is_value(text)]
    digit_strings = [text for text in values if text.isdigit()]
    is_zero_padded = any(len(text) > 1 and text[0] == "0" for text in digit_strings)
    return 2 * len(values) > len(sample) and len(digit_strings) < len(values) and not is_zero_padded


def _get_period_frequency(field: Any) -> str | None:
    # Arrow resolves the extension type only if pandas has registered it.
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def _convert_periods(array: Any, frequency: str) -> Values:
    """Return the start of each period."""
    import pandas as pd

    ordinals = getattr(array, "storage", array).fill_null(pd.NaT.value).to_numpy()
    starts: Values = pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).start_time.to_numpy()
    return starts.astype(DATE_TYPE)
