"""Reading and cleaning of tables, and their preparation for the learners."""

from formulant.tables.columns import (
    Kind,
    Values,
    as_labels,
    encode_labels,
    factorize,
    is_missing,
    order_binary_labels,
)
from formulant.tables.features import features
from formulant.tables.frames import as_table
from formulant.tables.inputs import (
    drop_missing_targets,
    find_date_column,
    get_group_values,
    resolve_group_column,
    select_inputs,
    splitter_for,
)
from formulant.tables.reading import read_chunks, read_table
from formulant.tables.schema import ColumnSchema, Schema
from formulant.tables.table import Table
from formulant.tables.time.terms import add_time_terms
from formulant.tables.time.timeline import Timeline
from formulant.tables.writing import write_csv, write_parquet

__all__ = [
    "ColumnSchema",
    "Kind",
    "Schema",
    "Table",
    "Timeline",
    "Values",
    "add_time_terms",
    "as_labels",
    "as_table",
    "drop_missing_targets",
    "encode_labels",
    "factorize",
    "features",
    "find_date_column",
    "get_group_values",
    "is_missing",
    "order_binary_labels",
    "read_chunks",
    "read_table",
    "resolve_group_column",
    "select_inputs",
    "splitter_for",
    "write_csv",
    "write_parquet",
]
