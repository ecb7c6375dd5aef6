"""Lowering of a table search to a loop, so that the size of the code is that of the table."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats
from formulant.formula.calculation import TableSearch
from formulant.formula.expression import Column, Expression, make_call

LANGUAGES_WITH_LOOPS = ("python", "c", "javascript", "r", "onnx")


@dataclass(frozen=True)
class Loop:
    """Steps that run once for each row of `table`, whose keys are the identifiers of its cells."""

    table: Mapping[str, Floats]
    variables: Mapping[str, float]
    """The initial value of each identifier that outlives an iteration."""
    steps: Mapping[str, Expression]
    """The assignments in order: to `variables`, or else to new identifiers."""

    def format_rows(self) -> Iterator[str]:
        """Yield the cells of each row, separated by commas."""
        for row in np.column_stack(list(self.table.values())).tolist():
            yield ", ".join(map(repr, row))


def build_loop(search: TableSearch) -> tuple[Loop, dict[str, Expression]]:
    """Return the loop, and the outputs in terms of its variables."""
    results = {
        f"candidate{number}": values for number, values in enumerate(search.results.values())
    }
    best_results = {f"best{number}": name for number, name in enumerate(results)}
    updates = {
        variable: make_call("if", Column("is_better"), Column(value), Column(variable))
        for variable, value in (best_results | {"min_cost": "cost"}).items()
    }
    loop = Loop(
        {**search.parameters, **results},
        dict.fromkeys(updates, math.inf),
        {
            "cost": search.cost,
            "is_better": make_call("<", Column("cost"), Column("min_cost")),
            **updates,
        },
    )
    return loop, dict(zip(search.results, map(Column, best_results), strict=True))
