"""The interface that every format reader implements."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from formulant.arrays import Booleans
from formulant.tables.cells import RawColumn
from formulant.tables.schema import ColumnSchema, Schema

# The indices of the columns to read, each with its schema if that is known.
type ColumnSelection = Mapping[int, ColumnSchema | None]


class Batch(NamedTuple):
    """Consecutive rows of the selected columns."""

    columns: list[RawColumn]
    is_empty: Booleans  # rows without a value in any column, selected or not
    comment_count: int = 0  # comment lines skipped among these rows

    def slice_rows(self, rows: slice) -> Batch:
        return Batch([column[rows] for column in self.columns], self.is_empty[rows])


@dataclass(frozen=True)
class Source:
    """An open file whose header has been read."""

    header: Sequence[str]
    read_batches: Callable[[ColumnSelection], Iterator[Batch]]
    notes: Sequence[str] = ()
    row_count: int = 0  # exact or estimated, to reject an oversized file before parsing it
    count_rows: Callable[[], int] | None = None  # refines an estimate without parsing
    stored_schema: Schema | None = None  # present if `write_parquet` wrote the cleaned values
