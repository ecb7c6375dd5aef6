"""The time terms of a formula (`D`, `delay`, moving averages and `elapsed`) as columns."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from msgspec import structs

from formulant.arrays import Floats, Integers
from formulant.errors import InputError
from formulant.formula.evaluation import evaluate, get_input_name
from formulant.formula.expression import Apply, Column, Expression, Number, find_time_terms, walk
from formulant.formula.printing import to_text
from formulant.tables.columns import is_missing
from formulant.tables.schema import Schema
from formulant.tables.table import Table
from formulant.tables.time.timeline import Timeline

_MIN_EXPERIMENT_ROWS = 4  # shorter ascending runs occur by chance in an unsorted table
_WINDOW_FUNCTIONS = {
    "delay": Timeline.delay,
    "sma": Timeline.compute_moving_average,
    "wma": Timeline.compute_weighted_average,
    "smm": Timeline.compute_moving_median,
}


def add_time_terms(
    table: Table,
    expressions: Iterable[Expression],
    timeline: Timeline,
    schema: Schema | None = None,
) -> Table:
    """Add a column for each time term, named as the term is printed, for `evaluate` to read.

    `elapsed` counts from the origin in `schema`, which is that of a fitted model. Without one, the
    origin is recorded in the table, so that `build_schema` stores it.
    """
    for term in dict.fromkeys(term for root in expressions for term in find_time_terms(root)):
        if term.operator == "elapsed":
            table = _add_elapsed_days(table, term, schema)
        else:
            table = add_time_terms(table, term.arguments, timeline, schema)
            table = table.with_columns({to_text(term): _compute_term(term, table, timeline)})
    return table


def find_derivatives(expressions: Iterable[Expression]) -> list[Apply]:
    nodes = (node for root in expressions for node in walk(root))
    return [node for node in nodes if isinstance(node, Apply) and node.operator == "D"]


def find_time_axes(expressions: Iterable[Expression]) -> list[str]:
    """Return the columns along which derivatives are taken: `t` for `D(x, t)`."""
    axes = (term.arguments[1] for term in find_derivatives(expressions))
    return list(dict.fromkeys(axis.name for axis in axes if isinstance(axis, Column)))


def split_at_restarts(timeline: Timeline, table: Table) -> Timeline:
    """Split a series where its time restarts, as after the blank row between two experiments."""
    series = []
    for rows in timeline.series:
        listed = np.sort(rows)
        times = timeline.instants[listed]
        starts = np.flatnonzero(times[1:] < times[:-1]) + 1
        is_unsorted = np.diff([0, *starts, len(rows)]).min() < _MIN_EXPERIMENT_ROWS
        parts = [rows] if is_unsorted else np.split(listed, starts)
        series += parts if len(parts) > 1 and _are_experiments(parts, timeline, table) else [rows]
    return replace(timeline, series=series)


def describe_restarts(timeline: Timeline, split: Timeline) -> list[str]:
    """Return a note if `split_at_restarts` found experiments in `timeline`."""
    if len(split.series) == len(timeline.series):
        return []
    return [
        f"Each restart of the time begins a new experiment, which makes {len(split.series):,}."
        " `series` can name a column that labels them."
    ]


def _are_experiments(parts: Sequence[Integers], timeline: Timeline, table: Table) -> bool:
    """Parts that follow each other in time, or that fill different columns, are one experiment."""
    pairs, times = pairwise(parts), timeline.instants
    patterns = {
        tuple(is_missing(values[rows]).all() for values in table.columns.values()) for rows in parts
    }
    return len(patterns) == 1 and all(times[later[-1]] > times[first[0]] for first, later in pairs)


def _compute_term(term: Apply, table: Table, timeline: Timeline) -> Floats:
    operand, *parameters = term.arguments
    values = evaluate(operand, table.columns)
    counts = [int(parameter.value) for parameter in parameters if isinstance(parameter, Number)]
    if term.operator in _WINDOW_FUNCTIONS:
        return _WINDOW_FUNCTIONS[term.operator](timeline, values, counts[0])
    return split_at_restarts(timeline, table).differentiate(
        values, table.get_instants(get_input_name(parameters[0])), *counts
    )


def _add_elapsed_days(table: Table, term: Apply, schema: Schema | None) -> Table:
    name = get_input_name(term.arguments[0])
    if table.get_kind(name) != "date":
        raise InputError(f"{to_text(term)} needs dates, but column {name!r} does not hold dates.")
    instants = table.get_instants(name)
    # A table that was read for a refit has the origin of the model already.
    column = schema[name] if schema else table.build_schema([name])[name]
    if column.origin is None:
        column = structs.replace(
            column, origin=str(np.fmin.reduce(instants)).removesuffix(".000000")
        )
        table = replace(table, column_schemas={**table.column_schemas, name: column})
    days = (instants - np.datetime64(column.origin)) / np.timedelta64(1, "D")
    return table.with_columns({to_text(term): days})
