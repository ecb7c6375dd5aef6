"""`ahead` and `lags` in a relation: the columns that they derive, and the refusal of `delay`."""

from dataclasses import replace
from typing import Any

from formulant.config.common import LagConfig
from formulant.errors import InputError
from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    Unknown,
    find_time_terms,
    get_column_names,
    substitute,
    walk,
)
from formulant.formula.parsing import parse_definitions
from formulant.formula.printing import quote_name, to_text
from formulant.formula.relation import Relation
from formulant.symbolic.config import FitConfig
from formulant.tables import Table
from formulant.tables.dataset import Dataset
from formulant.tables.inputs import resolve_date_column
from formulant.tables.names import format_count
from formulant.tables.time.lags import resolve_time_spec
from formulant.tables.time.target_spec import TargetSpec
from formulant.tables.time.timeline import Timeline


def parse_lagged_relation(table: Table, config: FitConfig) -> Relation:
    """Parse a relation that may name lags. One that it does not name joins each function."""
    date, _ = resolve_date_column(table, config, is_required=True)
    series = tuple(map(table.resolve_name, config.series))
    names = (*table.names, *resolve_time_spec(table, date, series, config, ())[0].derived_names)
    definitions = parse_definitions(config.define)
    relation = Relation.parse(
        config.relation, names, config.parameter_options, definitions, is_ahead=bool(config.ahead)
    )
    if find_time_terms(relation.left):
        raise InputError(
            "With `ahead`, `lags` or `season` the left side must have no time term,"
            f" got {to_text(relation.left)}."
        )
    if relation.right is None:
        return relation
    target_columns = get_column_names(relation.left)
    spec, unlagged_columns = resolve_time_spec(table, date, series, config, target_columns)
    named = get_column_names(relation.right)
    unnamed = [name for name in (*unlagged_columns, *spec.derived_names) if name not in named]
    functions: dict[Expression, Expression] = {
        node: replace(node, arguments=(*node.arguments, *map(Column, unnamed)))
        for node in walk(relation.right)
        if isinstance(node, Unknown) and node.arguments
    }
    if unnamed and not functions:
        raise InputError(
            f"The right side of the relation must use each lag:\n  {quote_name(unnamed[0])}"
        )
    return Relation(relation.left, substitute(relation.right, functions))


def add_target_columns(dataset: Dataset) -> Dataset:
    """Make the later target a column and the left side, so that its current value is an input."""
    spec, rows = dataset.target_spec, dataset.source_rows
    columns = spec.derive_target_columns(dataset.source)
    table = dataset.table.with_columns({name: values[rows] for name, values in columns.items()})
    left = Column(spec.ahead_name) if spec.ahead_name else dataset.relation.left
    return replace(dataset, table=table, relation=Relation(left, dataset.relation.right))


def get_lag_options(spec: TargetSpec | None, config: LagConfig) -> dict[str, Any]:
    """Return the options that derive the columns of `spec` from another table."""
    if spec is None:
        return {}
    return {
        "ahead": spec.ahead and str(spec.ahead.period),
        "lags": tuple(f"{lag.column}:{lag.offset.period}" for lag in spec.lags),
        "season": spec.season is not None,
        "tolerance": config.tolerance,
    }


def reject_ambiguous_delays(dataset: Dataset) -> None:
    """Raise `InputError` if `delay` would take a row with the same date as the earlier one."""
    nodes = (node for side in dataset.relation.sides for node in walk(side))
    delays = [node for node in nodes if isinstance(node, Apply) and node.operator == "delay"]
    date, series = dataset.time_spec.date, dataset.time_spec.series
    if not delays or date is None:
        return
    if repeat_count := Timeline.from_table(dataset.source, date, series).count_repeated_rows():
        column = next(iter(get_column_names(delays[0])), "COL")
        raise InputError(
            f"{to_text(delays[0])} counts rows, but {date!r} repeats in"
            f" {format_count(repeat_count, 'row')}{' within a series' * bool(series)}, so the"
            " earlier row may be another sample of the same date. Separate stations or depths"
            f" with `series`, or match samples by date with `lags={column}`."
        )
