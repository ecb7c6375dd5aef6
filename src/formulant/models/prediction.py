"""Applying a model of any kind to new rows, from a file or from Python."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.models.protocol import Model, Predictions
from formulant.tables import Schema, Table, as_table, is_missing, read_chunks, read_table
from formulant.tables.table import concatenate_tables


def predict_file(
    model: Model,
    data: str,
    config: ReadConfig = ReadConfig(),
    *,
    schema: Schema | None = None,
    history: str | None = None,
    rename: Mapping[str, str] | None = None,
) -> Iterator[tuple[Predictions, tuple[str, ...]]]:
    """Yield the predictions chunk by chunk, each with the notes on reading its rows.

    `schema` is the model's, perhaps with the labels from `restore_labels`.
    """
    schema = schema or model.schema
    earlier_rows = None
    if history is not None:
        history_config = replace(config, sheet=None, header_row=None, exclude_rows=())
        earlier_rows = read_table(history, schema, config=history_config, rename=rename)
    tables = read_chunks(data, schema, config=config, rename=rename)
    for table in tables if model.is_row_wise else [concatenate_tables(list(tables))]:
        yield predict_with_flags(model, table, earlier_rows, schema), table.notes


def predict_with_flags(
    model: Model, table: Table, history: Table | None = None, schema: Schema | None = None
) -> Predictions:
    """Return the model's outputs and `flag`: for each row, any reasons not to trust it."""
    return add_flags(model.predict(table, history), table, schema or model.schema)


def add_flags(outputs: Predictions, table: Table, schema: Schema) -> Predictions:
    """Join the flags of `schema` on the rows of `table` with any that `outputs` has."""
    flags = schema.flag_rows(table)
    if (model_flags := outputs.get("flag")) is not None:
        flags[(flags != "") & (model_flags != "")] += "; "
        flags += model_flags
    values = np.asarray(outputs["prediction"])
    is_undefined = ~np.isfinite(values) if values.dtype.kind == "f" else is_missing(values)
    unexplained = [row for row in np.flatnonzero(is_undefined) if "missing" not in flags[row]]
    flags[unexplained] = [
        f"{flag}; no prediction".removeprefix("; ") for flag in flags[unexplained]
    ]
    return outputs | {"flag": flags}


def restore_labels(schema: Schema, read_columns: Callable[[Schema], Table | None]) -> Schema:
    """Complete the labels that a result omits from its training rows, if those are at hand.

    A result lists only the labels that its models use, but a new label can be flagged as unseen
    only against all of them.
    """
    restricted = Schema(tuple(column for column in schema.columns if column.has_unlisted_labels))
    if not restricted.columns or (table := read_columns(restricted)) is None:
        return schema
    labels = {name: tuple(sorted(set(table[name].tolist()) - {""})) for name in restricted.names}
    return Schema(
        tuple(
            structs.replace(column, labels=labels[column.name], has_unlisted_labels=False)
            if column.name in labels
            else column
            for column in schema.columns
        )
    )


def get_scoring_schema(model: Model) -> Schema:
    columns = Schema(model.target_schema.columns + model.schema.columns)
    return columns.select(columns.names)


def build_input_table(X: Any, schema: Schema, input_names: tuple[str, ...]) -> Table:
    """Read the schema's columns by name, or by their positions among `input_names`."""
    if not is_matched_by_position(X, schema, input_names):
        return as_table(X, schema)
    if has_column_names(X):
        warnings.warn(
            "X has feature names, but the model was fitted without feature names", stacklevel=4
        )
    array = X.to_numpy() if hasattr(X, "to_numpy") else X
    if isinstance(array, list | tuple) and any(map(np.ma.isMaskedArray, array)):
        array = np.ma.vstack(array)
    array = array if isinstance(array, np.ndarray) else np.asarray(array, dtype=object)
    if array.ndim != 2 or array.shape[1] != len(input_names):
        raise InputError(f"X must have {len(input_names)} columns, got shape {array.shape}.")
    return as_table(dict(zip(input_names, array.T, strict=True)), schema)


def is_matched_by_position(X: Any, schema: Schema, input_names: tuple[str, ...]) -> bool:
    """As in scikit-learn, a model that was fitted on an array takes a frame as an array."""
    if not input_names or isinstance(X, dict):
        return False
    if not has_column_names(X):
        return True
    was_array = input_names == tuple(f"x{index}" for index in range(len(input_names)))
    return was_array and not set(schema.required_names) <= set(X.columns)


def has_column_names(X: Any) -> bool:
    names = X if isinstance(X, dict) else getattr(X, "columns", [None])
    return all(isinstance(name, str) for name in names)
