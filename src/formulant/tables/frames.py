"""Tables from data in memory: arrays, data frames and dictionaries."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from formulant.arrays import fill_masked, has_inexact_integers
from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.tables.assembly import assemble_table, select_columns
from formulant.tables.cells import RawColumn, ZonedDates, build_cells, to_raw_column
from formulant.tables.columns import DATE_TYPE, Values
from formulant.tables.limits import check_size
from formulant.tables.names import make_unique_names
from formulant.tables.schema import Schema
from formulant.tables.table import Table


class _ColumnSource(NamedTuple):
    keys: list[Any]  # the columns' names, or None for each column of an array
    row_count: int
    get_column: Callable[[int], RawColumn]


def as_table(
    data: Any, schema: Schema | None = None, *, config: ReadConfig = ReadConfig()
) -> Table:
    """Clean data in memory by the same rules as a file.

    Parameters
    ----------
    data : array-like, DataFrame, dict or Table
        A 2D, structured or masked array, a list of rows, a pandas or Polars frame, or a dictionary
        of columns. The columns of a 2D array are named `x0`, `x1` and so on.
    schema : Schema, optional
        The columns to read, with their stored rules. They are matched by name or, in an array
        with as many columns as `schema`, by position.
    config : ReadConfig, optional
        `missing`, `decimal`, `date_order`, `categorical`, `where` and `exclude_rows` apply to data
        in memory.

    Returns
    -------
    Table
    """
    if isinstance(data, Table) and schema is None and config == ReadConfig():
        return data
    keys, row_count, get_column = _open_data(data)
    check_size(row_count, len(keys))
    if all(isinstance(key, str) for key in keys):
        names = make_unique_names(keys)
    else:
        names = [key if isinstance(key, str) else f"x{index}" for index, key in enumerate(keys)]
        required = schema.required_names if schema else ()
        if len(required) == len(names) and not set(required) <= set(names):
            names = list(required)
    indices = {name: index for index, name in enumerate(names)}
    raw = {
        name: get_column(indices[source_name])
        for name, source_name in select_columns(indices, schema, config).items()
    }
    row_numbers = data.row_numbers if isinstance(data, Table) else np.arange(1, row_count + 1)
    return assemble_table(raw, row_numbers, schema, config=config)


def _open_data(data: Any) -> _ColumnSource:
    if isinstance(data, Table):
        names = list(data.names)
        return _ColumnSource(names, len(data), lambda index: _get_table_column(data, names[index]))
    if isinstance(data, Mapping):
        return _open_mapping(data)
    if hasattr(data, "columns"):
        return _open_frame(data)
    array = _to_array(data)
    if array.dtype.names:
        return _open_mapping({name: array[name] for name in array.dtype.names})
    if array.ndim != 2:
        raise InputError(
            f"Expected a 2D array of rows and columns, got shape {array.shape}."
            " Reshape your data: array.reshape(-1, 1) makes a single column."
        )
    keys = [None] * array.shape[1]
    return _ColumnSource(keys, len(array), lambda index: to_raw_column(array[:, index]))


def _get_table_column(table: Table, name: str) -> RawColumn:
    if name in table.utc_offsets:
        return ZonedDates(table[name], table.utc_offsets[name])
    if table.get_kind(name) == "text":
        return replace(build_cells(table[name].tolist()), declared_text=True)
    return to_raw_column(table[name])


def _open_mapping(columns: Mapping[Any, Any]) -> _ColumnSource:
    arrays = [np.atleast_1d(_to_array(values)) for values in columns.values()]
    shapes = list(dict.fromkeys(array.shape for array in arrays))
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise InputError(
            f"The columns must be one-dimensional and of the same length, got shapes {shapes}."
        )
    row_count = len(arrays[0]) if arrays else 0
    return _ColumnSource(list(columns), row_count, lambda index: to_raw_column(arrays[index]))


def _to_array(data: Any) -> Values:
    if hasattr(data, "toarray"):
        raise InputError("Sparse matrices are not supported: call .toarray() first.")
    data = fill_masked(data)
    array = np.asarray(data)
    kind = array.dtype.kind
    if kind == "c":
        raise InputError("Complex data not supported.")
    # In a list of mixed types, NumPy turns numbers into text, or long integers into floats.
    is_rounded = kind == "f" and isinstance(data, list | tuple) and has_inexact_integers(array)
    return np.asarray(data, dtype=object) if kind == "U" or is_rounded else array


def _open_frame(native: Any) -> _ColumnSource:
    import narwhals as nw

    try:
        frame = nw.from_native(native, eager_only=True)
    except (TypeError, nw.exceptions.DuplicateError) as error:
        raise InputError(f"The frame cannot be read: {error}") from None
    keys = frame.columns
    return _ColumnSource(
        keys, len(frame), lambda index: _convert_series(frame.get_column(keys[index]))
    )


def _convert_series(series: Any) -> RawColumn:
    """Convert a Narwhals series."""
    import narwhals as nw

    dtype = series.dtype
    is_categorical = dtype in (nw.Categorical, nw.Enum)
    if series.implementation.is_pandas():
        native = series.to_native()
        if native.dtype.name.startswith("period["):
            return to_raw_column(native.dt.start_time.to_numpy())
        if native.dtype != object and (is_categorical or dtype == nw.String):
            # pandas finds the distinct labels without making a Python string of every cell.
            codes, labels = native.array.factorize()
            return replace(
                build_cells([*labels.tolist(), None])[codes], declared_text=is_categorical
            )
    if is_categorical:
        return replace(build_cells(series.to_list()), declared_text=True)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        local, utc = (
            zoned.dt.replace_time_zone(None).to_numpy().astype(DATE_TYPE)
            for zoned in (series, series.dt.convert_time_zone("UTC"))
        )
        return ZonedDates(local, local - utc)
    values = _to_array(series.to_numpy())
    if dtype.is_integer() and values.dtype.kind == "f" and has_inexact_integers(values):
        return build_cells(series.to_list())  # Nulls made the array float64, which rounds keys.
    return to_raw_column(values)
