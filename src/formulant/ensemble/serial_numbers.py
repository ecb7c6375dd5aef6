"""Columns that only number the designs or their runs, and so must not become drivers."""

import re
from collections.abc import Sequence

import numpy as np

from formulant.tables import Table, Values, factorize
from formulant.tables.rows import factorize_rows

_SUFFIX = r"([ _.]?(no|nr|num|number|#|index|name|code))?\.?"
_RUN_NAME = re.compile(rf"(run|rep|replicate|replication|(random[ _]?)?seed){_SUFFIX}", re.I)
_DESIGN_NAME = re.compile(
    rf"(design([ _]?point)?|scenario|sim|simulation|config|configuration|setting|point|case|sample"
    rf"|exp|experiment|trial|serial|index){_SUFFIX}",
    re.I,
)
_TIME_NAME = re.compile(r"t|.*(time|step|hour|day|week|month|year|age|cycle|period).*", re.I)
_MIN_DESIGN_COUNT = 5  # fewer values may be the levels of a factor


def find_serial_numbers(table: Table, inputs: Sequence[str]) -> list[str]:
    """Find those of `inputs` that number the runs, or that identify the rest's combinations."""
    candidates = [name for name in inputs if _is_discrete(table[name])]
    found = [name for name in candidates if _RUN_NAME.fullmatch(name) and _counts_runs(table[name])]
    for name in candidates:
        others = [other for other in inputs if other != name and other not in found]
        is_candidate = _DESIGN_NAME.fullmatch(name) or (
            len(others) > 1 and not _TIME_NAME.fullmatch(name) and _counts_blocks(table[name])
        )
        if is_candidate and others and name not in found and _identifies_rows(table, name, others):
            found.append(name)
    return found if len(found) < len(inputs) else []


def _is_discrete(values: Values) -> bool:
    return values.dtype == object or (values.dtype.kind == "f" and not np.any(values % 1))


def _counts_runs(values: Values) -> bool:
    """Repeated integers under such a name have become labels. Words, as for seed types, stay."""
    return values.dtype != object or all(map(str.isdecimal, factorize(values)[0]))


def _counts_blocks(values: Values) -> bool:
    """Whether `values` start at 0 or 1, and rise by 1 after each block of repeated rows."""
    return values.dtype != object and values[0] in (0, 1) and set(np.diff(values)) == {0, 1}


def _identifies_rows(table: Table, name: str, others: Sequence[str]) -> bool:
    """Whether column `name` and the columns `others` each determine the other."""
    counts = {factorize_rows(table, names).max() + 1 for names in ([name], others, [name, *others])}
    return len(counts) == 1 and int(counts.pop()) >= _MIN_DESIGN_COUNT
