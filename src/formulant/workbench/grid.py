"""The pages of rows that a scrolling grid requests."""

from functools import lru_cache
from typing import Any

import numpy as np

from formulant.arrays import Booleans, Integers
from formulant.tables import Table, Values, as_labels, factorize
from formulant.workbench.forms import Form, get_integer, get_value

MAX_COLUMN_COUNT = 500
_MAX_PAGE_SIZE = 200


def build_page(
    table: Table, form: Form, marks: dict[str, Booleans], digit_count: int = 12
) -> dict[str, Any]:
    """Return `count` rows from `start`, in the order of `sort`, each with its `marks` that hold."""
    start = get_integer(form, "start")
    stop = min(start + min(get_integer(form, "count"), _MAX_PAGE_SIZE), len(table))
    indices = np.arange(start, stop)
    if (name := next(iter(form.get("sort", ())), "")) in table.columns:
        indices = _sort_rows(table, name, bool(get_value(form, "descending")))[indices]
    names = table.names[:MAX_COLUMN_COUNT]
    columns = [_format_cells(table.columns[name][indices], digit_count) for name in names]
    rows = [
        {
            "number": int(table.row_numbers[index]),
            "cells": cells,
            "marks": [mark for mark, mask in marks.items() if mask[index]],
        }
        for index, *cells in zip(indices, *columns, strict=True)
    ]
    return {"rows": rows}


@lru_cache(maxsize=1)
def _sort_rows(table: Table, name: str, is_descending: bool) -> Integers:
    """Order the rows, with the missing values last in both directions."""
    distinct, codes = factorize(table.columns[name])
    keys = np.where(codes < 0, len(distinct), -codes if is_descending else codes)
    return np.argsort(keys, kind="stable")


def _format_cells(values: Values, digit_count: int) -> list[str]:
    if values.dtype.kind != "f":
        return list(map(str, as_labels(values)))
    # A whole number, such as an identifier, keeps all its digits.
    return [
        "" if np.isnan(value) else f"{value:.{15 if value.is_integer() else digit_count}g}"
        for value in values.tolist()
    ]
