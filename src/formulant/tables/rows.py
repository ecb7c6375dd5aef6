"""Detection of duplicate rows, within a table and between two."""

from collections.abc import Iterable

import numpy as np

from formulant.arrays import Integers
from formulant.tables.columns import factorize
from formulant.tables.table import Table, concatenate_tables


def factorize_rows(table: Table, names: Iterable[str]) -> Integers:
    """Return an integer from 0 for each row, equal for rows that are equal in columns `names`."""
    patterns = np.zeros(len(table), dtype=np.int64)
    for name in names:
        distinct, codes = factorize(table[name])
        patterns = np.unique(patterns * (len(distinct) + 1) + codes, return_inverse=True)[1]
    return patterns


def count_shared_rows(table: Table, other: Table) -> int:
    """Count the rows of `table` that also occur in `other`, which has all of its columns."""
    patterns = factorize_rows(concatenate_tables([other, table]), table.names)
    return int(np.isin(patterns[len(other) :], patterns[: len(other)]).sum())
