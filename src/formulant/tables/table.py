"""A cleaned table: named columns of numbers, text or dates."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs

from formulant.arrays import Booleans, Integers
from formulant.errors import InputError
from formulant.tables.columns import OFFSET_TYPE, Kind, Values, get_kind
from formulant.tables.limits import MAX_LABELS
from formulant.tables.names import find_name
from formulant.tables.schema import ColumnSchema, Schema

# The `repr` of the column's name, in a note that `format_column_note` wrote.
_COLUMN_NOTE = re.compile(r"""Column ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"): """)


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length, with a record of how they were read.

    `table[name]` returns a column, and tolerates differences in letter case and padding.

    Attributes
    ----------
    columns : mapping of str to ndarray
        Numbers are float64 with NaN, dates are datetime64 in local time with NaT, and labels are
        str objects with "".
    row_numbers : ndarray of int
        The position of each row in the user's data, from 1.
    notes : tuple of str
        What was changed or dropped while reading.
    column_schemas : mapping of str to ColumnSchema
        The rules by which each column was read.
    utc_offsets : mapping of str to ndarray
        Local time minus UTC in each row, for the date columns that have a time zone.
    errors : mapping of str to str
        The error message of each ambiguous column. `table[name]`, `select` and `build_schema`
        raise it, so it stops only a run that uses the column. The column's values are provisional.
    """

    columns: Mapping[str, Values]
    row_numbers: Integers
    notes: tuple[str, ...] = ()
    column_schemas: Mapping[str, ColumnSchema] = field(default_factory=dict)
    utc_offsets: Mapping[str, Values] = field(default_factory=dict)
    errors: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, name: str) -> Values:
        name = self.resolve_name(name)
        if name in self.errors:
            raise InputError(self.errors[name])
        return self.columns[name]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def resolve_name(self, name: str) -> str:
        """Return the table's spelling of `name`."""
        return name if name in self.columns else find_name(name, self.columns)

    def get_kind(self, name: str) -> Kind:
        return get_kind(self.columns[self.resolve_name(name)])

    def get_instants(self, name: str) -> Values:
        """Return a column for ordering and elapsed time: in UTC if its dates have a time zone."""
        offsets = self.utc_offsets.get(self.resolve_name(name))
        return self[name] if offsets is None else self[name] - offsets

    def get_notes(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return the notes on the whole table and on the columns in `names`.

        Notes quote cells, so those on any other column must not reach a result.
        """
        quoted_names = set(map(repr, names))
        return tuple(
            note
            for note in self.notes
            if not (match := _COLUMN_NOTE.match(note)) or match[1] in quoted_names
        )

    def take(self, rows: Integers | Booleans | slice) -> Table:
        return replace(
            self,
            columns={name: values[rows] for name, values in self.columns.items()},
            row_numbers=self.row_numbers[rows],
            utc_offsets={name: offsets[rows] for name, offsets in self.utc_offsets.items()},
        )

    def select(self, names: Iterable[str]) -> Table:
        """Return the columns in `names`, with no trace of the others."""
        columns = {self.resolve_name(name): self[name] for name in names}
        return Table(
            columns,
            self.row_numbers,
            self.get_notes(columns),
            _filter_keys(self.column_schemas, columns),
            _filter_keys(self.utc_offsets, columns),
        )

    def with_columns(self, columns: Mapping[str, Values]) -> Table:
        """Add or replace columns. A replaced column loses its time zone."""
        unchanged_names = self.columns.keys() - columns.keys()
        return replace(
            self,
            columns={**self.columns, **columns},
            utc_offsets=_filter_keys(self.utc_offsets, unchanged_names),
            errors=_filter_keys(self.errors, unchanged_names),
        )

    def join(self, other: Table) -> Table:
        """Add the columns of `other`, which has the same rows, with their schemas and notes."""
        table = self.with_columns(other.columns)
        return replace(
            table,
            notes=table.notes + other.notes,
            column_schemas={**table.column_schemas, **other.column_schemas},
            utc_offsets={**table.utc_offsets, **other.utc_offsets},
            errors={**table.errors, **other.errors},
        )

    def with_notes(self, *notes: str) -> Table:
        return replace(self, notes=self.notes + notes)

    def build_schema(self, names: Iterable[str] | None = None) -> Schema:
        """Return the columns' reading rules, with the labels and ranges of these rows."""
        resolved_names = self.names if names is None else map(self.resolve_name, names)
        return Schema(tuple(map(self._build_column_schema, dict.fromkeys(resolved_names))))

    def _build_column_schema(self, name: str) -> ColumnSchema:
        values, kind = self[name], self.get_kind(name)
        schema = self.column_schemas.get(name)
        if schema is None or schema.kind != kind:
            schema = ColumnSchema(name, kind, is_local_time=kind == "date")
        if kind == "text":
            labels = set(values.tolist()) - {""}
            listed_labels = sorted(labels) if len(labels) <= MAX_LABELS else []
            return structs.replace(schema, labels=tuple(listed_labels), has_unlisted_labels=False)
        if kind == "date" or not np.isfinite(values).any():
            return schema
        return structs.replace(schema, low=float(np.nanmin(values)), high=float(np.nanmax(values)))


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Stack the rows of `tables`, in the columns of the last one."""
    last = tables[-1]

    def get_offsets(table: Table, name: str) -> Values:
        return table.utc_offsets.get(table.resolve_name(name), np.zeros(len(table), OFFSET_TYPE))

    zoned_names = [
        name
        for name in last.names
        if any(table.resolve_name(name) in table.utc_offsets for table in tables)
    ]
    return Table(
        {name: np.concatenate([table[name] for table in tables]) for name in last.names},
        np.concatenate([table.row_numbers for table in tables]),
        tuple(note for table in tables for note in table.get_notes(last.names)),
        last.column_schemas,
        {
            name: np.concatenate([get_offsets(table, name) for table in tables])
            for name in zoned_names
        },
    )


def is_column_note(note: str) -> bool:
    return re.match(r"""Column ('.*'|".*"): """, note) is not None


def format_column_note(name: str, text: str) -> str:
    """Format a note so that `Table.get_notes` attributes it to the column `name`."""
    return f"Column {name!r}: {text}"


def _filter_keys[Value](mapping: Mapping[str, Value], keys: Collection[str]) -> dict[str, Value]:
    return {key: value for key, value in mapping.items() if key in keys}
