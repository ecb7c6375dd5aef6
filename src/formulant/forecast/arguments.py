"""The series, frames and inputs that the estimator accepts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from formulant.arrays import fill_masked
from formulant.errors import InputError
from formulant.tables import Schema, Table, Values, as_table


def get_column_names(data: Any) -> list[Any]:
    return list(data if isinstance(data, Mapping) else getattr(data, "columns", ()))


def count_rows(frame: Any) -> int:
    return int(np.size(next(iter(frame.values())))) if isinstance(frame, Mapping) else len(frame)


def get_series_name(values: Any) -> str:
    name = getattr(values, "name", None)
    return name.strip() if isinstance(name, str) and name.strip() else "value"


def get_date_index(values: Any) -> Any:
    """Return a pandas index of dates or periods, or else None."""
    index = getattr(values, "index", None)
    return index if hasattr(index, "to_timestamp") or hasattr(index, "tz_localize") else None


def wrap_series(values: Any, name: str) -> dict[str, Values]:
    array = np.atleast_1d(np.asarray(fill_masked(values)))
    if array.shape[1:] not in ((), (1,)) or isinstance(values, Mapping):
        found = "a dictionary" if isinstance(values, Mapping) else f"shape {array.shape}"
        raise InputError(
            f"A series has one value for each step, got {found}. Name the series of a"
            " frame with `column`."
        )
    if not len(array):
        raise InputError("The series has no values.")
    return {name: array.ravel()}


def wrap_inputs(inputs: Any) -> Any:
    inputs = fill_masked(inputs)
    is_vector = not get_column_names(inputs) and np.ndim(inputs) == 1
    return np.asarray(inputs)[:, None] if is_vector else inputs


def join_rows(table: Table, other: Table, row_count: int) -> Table:
    """Join `other`, which has all `row_count` rows, to the rows that `where` left in `table`."""
    if len(other) != row_count:
        raise InputError(f"There are {row_count} values, but {len(other)} rows of `inputs`.")
    return table.join(other.take(table.row_numbers - 1))


def read_new_dates(index: Any, name: str, schema: Schema) -> Table:
    column = schema[name]
    if column.kind == "date" and not column.is_local_time and getattr(index, "tz", None):
        # The rule of run format 1: midnights keep their local date, and other times become UTC.
        index = index.tz_localize(None) if (index == index.normalize()).all() else index
        return as_table(index.to_frame(index=False, name=name), schema.select([name]))
    return as_table(index.to_frame(index=False, name=name))
