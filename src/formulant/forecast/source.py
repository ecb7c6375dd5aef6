"""The rows and columns that a forecast stores and trains on, and the future values of inputs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from formulant.config.common import ReadConfig, RoleConfig
from formulant.forecast.columns import SeriesColumns
from formulant.forecast.config import ForecastConfig
from formulant.formula.expression import Column
from formulant.formula.relation import Relation
from formulant.tables import Schema, Table, as_table, is_missing, read_table
from formulant.tables.dataset import prepare_dataset
from formulant.tables.table import concatenate_tables, format_column_note

# Marks the rows of the `future` file in `source`, so that resuming does not need the file.
_FUTURE_COLUMN = "(from the future file)"
_QUOTED_CELLS = re.compile(r"""^['"].*?(?= (read (as|with)|not a date))""")
_LISTED_ROWS = re.compile(r"\(rows? (\d+(?:(?:, | and )\d+)*)\)")


@dataclass(frozen=True)
class ForecastSource:
    columns: SeriesColumns
    schema: Schema
    table: Table
    future: Table | None

    @classmethod
    def from_table(cls, table: Table, config: ForecastConfig) -> ForecastSource:
        """Select from a user's table, or from one that `to_table` returned."""
        table, future = _split_future_rows(table)
        columns = SeriesColumns.from_config(table, config)
        table = _select_series(table, columns)
        schema = _build_schema(table, columns)
        if config.future is not None:
            future = _read_future(config, columns, schema)
        return cls(columns, schema, table, future)

    def to_table(self) -> Table:
        return self.table if self.future is None else _append_future_rows(self.table, self.future)


def strip_file_options(config: ForecastConfig) -> ForecastConfig:
    """Remove the options that `ForecastSource` has applied."""
    return replace(config, future=None, where=None, categorical=())


def _select_series(table: Table, columns: SeriesColumns) -> Table:
    """Return the rows and columns of the series, with nothing of any other."""
    rows = columns.find_rows(table)
    source = prepare_dataset(
        table.select(columns.names).take(rows),
        Relation(Column(columns.target)),
        RoleConfig(date=None if columns.date_parts else columns.date, series=columns.label_names),
        inputs=[*columns.inputs, *columns.date_parts.values()],
        task="regression",
    ).source
    if len(rows) == len(table):
        return source
    readings = dict(source.column_schemas)
    for name, reading in readings.items():
        # The substitute for `BDL` is half the lowest positive value, which may be another series'.
        if reading.nondetect_value and reading.nondetect_value not in source[name]:
            positive = source[name][source[name] > 0]
            value = float(positive.min()) / 2 if len(positive) else None
            readings[name] = structs.replace(reading, nondetect_value=value)
    return replace(source, notes=tuple(_restrict_notes(source)), column_schemas=readings)


def _restrict_notes(table: Table) -> Iterator[str]:
    """Remove what the notes on reading a whole file say about rows that `table` lacks."""
    prefixes = [format_column_note(name, "") for name in table.names]
    for note in table.notes:
        prefix = next((prefix for prefix in prefixes if note.startswith(prefix)), None)
        listed_rows = re.findall(r"\d+", "".join(_LISTED_ROWS.findall(note)))
        is_kept = [int(row) in table.row_numbers for row in listed_rows]
        if prefix is None or (is_kept and all(is_kept)):
            yield note
        elif any(is_kept) or not is_kept:
            yield prefix + _QUOTED_CELLS.sub("text", note.removeprefix(prefix))


def _build_schema(table: Table, columns: SeriesColumns) -> Schema:
    """A series and its time are expected to take new values, so only inputs are flagged for it."""
    flagged_names = {*columns.inputs, *columns.label_names} - {*columns.time_names}
    return Schema(
        tuple(
            column
            if column.name in flagged_names
            else structs.replace(column.restrict_labels(()), low=None, high=None)
            for column in table.build_schema(columns.names).columns
        )
    )


def _read_future(config: ForecastConfig, columns: SeriesColumns, schema: Schema) -> Table:
    """Read the inputs, and any time and series columns, by the rules of the training table."""
    date_order = schema[columns.date].date_order if columns.date else None
    read_config = ReadConfig(
        encoding=config.encoding, missing=("none",), decimal=config.decimal, date_order=date_order
    )
    table = read_table(str(config.future), config=read_config)
    present_names = set(map(str.casefold, table.names))
    optional_names = (*columns.time_names, *columns.label_names)
    names = [
        *columns.inputs,
        *(name for name in optional_names if name.casefold() in present_names),
    ]
    table = as_table(table, schema.select(names))
    return replace(table.take(columns.find_rows(table)), notes=())


def _append_future_rows(table: Table, future: Table) -> Table:
    """Stack the tables, with `_FUTURE_COLUMN`. Columns that `future` lacks are missing in it."""
    absent_columns = {
        name: np.full(len(future), "" if table.get_kind(name) == "text" else None, values.dtype)
        for name, values in table.columns.items()
        if name not in future.columns
    }
    future = future.with_columns(absent_columns).select(table.names)
    stacked = concatenate_tables([table, replace(future, column_schemas=table.column_schemas)])
    return stacked.with_columns({_FUTURE_COLUMN: np.repeat([0.0, 1.0], [len(table), len(future)])})


def _split_future_rows(table: Table) -> tuple[Table, Table | None]:
    """Invert `_append_future_rows`."""
    if _FUTURE_COLUMN not in table.columns:
        return table, None
    is_future = table[_FUTURE_COLUMN] == 1
    table = table.select(name for name in table.names if name != _FUTURE_COLUMN)
    future = table.take(is_future)
    future = future.select(name for name in future.names if not is_missing(future[name]).all())
    return table.take(~is_future), replace(future, notes=())
