"""Assembly of a table from raw columns, whether they come from a file or from memory."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from msgspec import structs

from formulant.arrays import Booleans, Integers
from formulant.config.base import OptionError
from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.tables.cells import RawColumn
from formulant.tables.cleaning import CleanedColumn, clean_column
from formulant.tables.conditions import RowCondition
from formulant.tables.names import fold_text, format_count, match_names
from formulant.tables.row_ranges import format_row_ranges, match_row_ranges, validate_exclusions
from formulant.tables.schema import ColumnSchema, Schema
from formulant.tables.table import Table

_MAX_NOTED_RANGES = 20


def select_columns(
    names: Collection[str], schema: Schema | None, config: ReadConfig
) -> dict[str, str]:
    """Map the name of each column that `assemble_table` needs to its name in the data, `names`.

    These are all the columns, or else those of `schema` and of the `where` condition.
    """
    if schema is None:
        return {name: name for name in names}
    variants = {variant for column in schema.columns for variant in column.case_variants}
    matches = match_names(schema.required_names, names, variants)
    for column in schema.columns:
        if column.is_optional:
            with suppress(InputError):
                matches = match_names([*matches, column.name], names, variants)
    if config.where is None:
        return matches
    unmatched_names = [name for name in names if name not in matches.values()]
    condition = RowCondition(config.where, [*matches, *unmatched_names])
    return matches | {name: name for name in condition.column_names if name not in matches}


def assemble_table(
    raw: Mapping[str, RawColumn],
    row_numbers: Integers,
    schema: Schema | None,
    notes: Sequence[str] = (),
    config: ReadConfig = ReadConfig(),
    *,
    allow_empty: bool = False,
) -> Table:
    """Clean the columns by the rules of `schema`, or by inferred rules, and filter the rows.

    `allow_empty` is for one chunk of a file, in which no row need remain.
    """
    schemas = {column.name: column for column in schema.columns} if schema else {}
    if schema is None:
        config = replace(config, categorical=_resolve_categorical(config.categorical, raw))
    if config.exclude_rows:
        is_excluded = match_row_ranges(config.exclude_rows, row_numbers)
        if not allow_empty:
            validate_exclusions(config.exclude_rows, row_numbers, is_excluded)
        notes = [*notes, *_note_exclusions(row_numbers, is_excluded)]
        raw = {name: column[~is_excluded] for name, column in raw.items()}
        row_numbers = row_numbers[~is_excluded]
    if config.where is not None:
        condition = RowCondition(config.where, raw)
        operands = {
            name: clean_column(name, raw[name], row_numbers, schemas.get(name), config)
            for name in condition.column_names
        }
        mask = condition.compute_mask(_build_table(operands, row_numbers))
        if not mask.any() and not allow_empty:
            raise OptionError(
                f"None of the {format_count(len(mask), 'row')} meets `where`: {config.where}",
                "where",
            )
        if dropped_count := int(np.count_nonzero(~mask)):
            note = f"Dropped {dropped_count:,} of {format_count(len(mask), 'row')} by `where`."
            notes = [*notes, note]
        # The other columns' rules are inferred from the remaining rows alone.
        schemas |= {name: column.schema for name, column in operands.items()}
        raw, row_numbers = {name: column[mask] for name, column in raw.items()}, row_numbers[mask]
    cleaned = {
        name: clean_column(name, raw[name], row_numbers, schemas.get(name), config)
        for name in (raw if schema is None else schema.names)
        if name in raw
    }
    table = _build_table(cleaned, row_numbers, notes)
    if schema is None:
        return replace(table, column_schemas=_record_case_variants(table.column_schemas))
    absent_names = [name for name in schema.names if name not in raw]
    table = table.with_columns({name: np.full(len(table), np.nan) for name in absent_names})
    return table.select(schema.names)  # A model uses all of its columns, so errors are raised now.


def _note_exclusions(row_numbers: Integers, is_excluded: Booleans) -> list[str]:
    if not (ranges := format_row_ranges(row_numbers[is_excluded])):
        return []
    listed = ", ".join(ranges[:_MAX_NOTED_RANGES]) + ", …" * (len(ranges) > _MAX_NOTED_RANGES)
    counts = f"{np.count_nonzero(is_excluded):,} of {format_count(len(row_numbers), 'row')}"
    return [f"Left out {counts} by `exclude_rows`: {listed}."]


def _build_table(
    columns: Mapping[str, CleanedColumn], row_numbers: Integers, notes: Sequence[str] = ()
) -> Table:
    items = columns.items()
    return Table(
        columns={name: column.values for name, column in items},
        row_numbers=row_numbers,
        notes=(*notes, *(note for column in columns.values() for note in column.notes)),
        column_schemas={name: column.schema for name, column in items},
        utc_offsets={
            name: column.utc_offsets for name, column in items if column.utc_offsets is not None
        },
        errors={name: column.error for name, column in items if column.error},
    )


def _resolve_categorical(requested: Sequence[str], names: Collection[str]) -> tuple[str, ...]:
    try:
        return tuple(match_names(requested, names).values())
    except InputError as error:
        raise OptionError(f"`categorical` must name columns. {error}", "categorical") from None


def _record_case_variants(schemas: Mapping[str, ColumnSchema]) -> dict[str, ColumnSchema]:
    """Record names such as `T` and `t`, so that one never replaces the other in new data."""
    groups: dict[str, list[str]] = {}
    for name in schemas:
        groups.setdefault(fold_text(name), []).append(name)
    return dict(schemas) | {
        name: structs.replace(schemas[name], case_variants=tuple(sorted(set(group) - {name})))
        for group in groups.values()
        if len(group) > 1
        for name in group
    }
