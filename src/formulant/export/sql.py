"""A query of the table `data`, in the SQL that SQLite, PostgreSQL and DuckDB share."""

import re
from collections.abc import Sequence
from datetime import datetime, time
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

import numpy as np

from formulant.errors import InputError
from formulant.export.dialect import NOTICE, Dialect, Entries, format_items
from formulant.export.guards import NUMBER_SYSTEMS
from formulant.export.inputs import Input
from formulant.export.program import Program, build_feature_program, build_program
from formulant.formula.calculation import Calculation, TableSearch
from formulant.formula.expression import get_column_names

if TYPE_CHECKING:
    from formulant.tables import Schema

_MAX_COLUMN_COUNT = 1_600  # PostgreSQL's limit; SQLite's is 2,000
_MAX_UNPRUNED_COLUMN_COUNT = 500
_MAX_STEPS_PER_LAYER = 250
_DAYS_FROM_MARCH_TO_JANUARY = 306
_INFINITY = NUMBER_SYSTEMS["sql"].infinity
# SQLite reads 'Infinity' as 0, and PostgreSQL rejects '9e999'.
_INFINITY_DEFINITION = """CAST(CASE WHEN CAST('Infinity' AS DOUBLE PRECISION) > 0
  THEN 'Infinity' ELSE '9e999' END AS DOUBLE PRECISION)"""
# The line breaks of templates, as opposed to those inside quoted text.
_LINE_BREAK = re.compile(r"""('[^']*'|"[^"]*")|\n""")


def _quote_text(text: str, mark: str = "'") -> str:
    return mark + text.replace(mark, 2 * mark) + mark


def _format_label_test(name: str, literals: Sequence[str]) -> str:
    test = f"= {literals[0]}" if len(literals) == 1 else f"IN ({', '.join(literals)})"
    return f"CAST(CAST({name} {test} AS INTEGER) AS DOUBLE PRECISION)"


def _format_lookup(name: str, entries: Entries, default: str) -> str:
    cases = "".join(f"\n  WHEN {label} THEN {value}" for label, value in entries)
    return f"CASE {name}{cases}\n  ELSE CAST({default} AS DOUBLE PRECISION)\nEND"


_DIALECT = Dialect(
    "sql",
    _quote_text,
    _format_label_test,
    _format_lookup,
    "CAST(NULL AS DOUBLE PRECISION)",
    _INFINITY,
)


def generate_query(calculation: Calculation, schema: Schema | None = None) -> str:
    outputs = calculation.outputs
    search = outputs if isinstance(outputs, TableSearch) and outputs.features else None
    program = (
        build_feature_program(search, schema, "sql")
        if search
        else build_program(calculation, schema, "sql")
    )
    # The leading underscore avoids the names of the table's other columns.
    identifiers = [*(item.identifier for item in program.inputs), *program.steps]
    names = {identifier: f"_{identifier}" for identifier in identifiers}
    layers = [{names[item.identifier]: _render_input(item) for item in program.inputs}]
    layers += [
        {names[step]: _DIALECT.render(program.steps[step], names) for step in layer}
        for layer in _group_steps(program)
    ]
    values = [_DIALECT.render(expression, names) for expression in program.outputs.values()]
    codes = [*values, *(code for layer in layers[1:] for code in layer.values())]
    constants = [_INFINITY] if any(re.search(rf"\b{_INFINITY}\b", code) for code in codes) else []
    layers[0] |= dict.fromkeys(constants, _INFINITY_DEFINITION)

    source, tables, retained = "data", [], [["*"]] * len(layers)
    if any(item.case_variants for item in program.inputs):
        tables.append(_format_table("keyed", ["*", "TO_JSON(_data) AS _json"], "data AS _data"))
        source = "keyed AS data"
    # A database may reorder the rows for a subquery, so a search needs their numbers too.
    if is_numbered := bool(search) or len(names) > _MAX_UNPRUNED_COLUMN_COUNT:
        # Steps are dropped after their last use, and the table's columns are joined at the end.
        tables.append(_format_table("numbered", ["*", "ROW_NUMBER() OVER () AS _row"], source))
        source = "numbered AS data"
        live_names = _list_live_names(program, layers)
        retained = [["_row"], *(["_row", *constants, *live] for live in live_names[1:])]
    for number, (layer, items) in enumerate(zip(layers, retained, strict=True), 1):
        items = [*items, *(f"{code} AS {name}" for name, code in layer.items())]
        if len(items) > _MAX_COLUMN_COUNT:
            raise InputError(f"The model needs over {_MAX_COLUMN_COUNT:,} columns in one query.")
        tables.append(_format_table(f"step{number}", items, source))
        source = f"step{number}"
    if search:
        tables += _format_search(search, names, source)
        source = "searched"
        values = [
            f"(SELECT _result{index} FROM candidates WHERE _number = _best)"
            for index in range(len(search.results))
        ]
    if is_numbered:
        source += " JOIN numbered USING (_row) ORDER BY _row"

    if labels := calculation.labels:
        cases = (f"WHEN {index} THEN {_quote_text(label)}" for index, label in enumerate(labels))
        values[0] = f"CASE {values[0]} {' '.join(cases)} END"
    items = [
        value + " AS " + _quote_text(name, '"') for name, value in zip(outputs, values, strict=True)
    ]
    notice = f"-- {NOTICE} The last SELECT may name any other column of the table `data`."
    return f"{notice}\nWITH {', '.join(tables)}\n{_format_select(items, source)};\n"


def _format_search(search: TableSearch, names: dict[str, str], source: str) -> list[str]:
    """Return the table `candidates`, and `source` with the `_number` of its best as `_best`."""
    parameters = {name: f"_{name}" for name in search.parameters}
    results = [f"_result{index}" for index in range(len(search.results))]
    columns = [*parameters.values(), *results]
    cells = np.column_stack([*search.parameters.values(), *search.results.values()])
    # With an exponent, DuckDB reads a literal as a float and not as a DECIMAL.
    rows = (
        f"({number}, {', '.join(text if 'e' in text else f'{text}e0' for text in map(repr, row))})"
        for number, row in enumerate(cells.tolist())
    )
    casts = [f"CAST({name} AS DOUBLE PRECISION) AS {name}" for name in columns]
    # SQLite allows no outer column in the ORDER BY of a subquery.
    costs = f"SELECT _number, {_DIALECT.render(search.cost, names | parameters)} AS _cost"
    best = f"(SELECT _number FROM ({costs} FROM candidates) AS costs ORDER BY _cost LIMIT 1)"
    return [
        f"literals(_number, {', '.join(columns)}) AS (VALUES{format_items(rows, '  ')}\n)",
        _format_table("candidates", ["_number", *casts], "literals"),
        _format_table("searched", ["*", f"{best} AS _best"], source),
    ]


def _render_input(item: Input) -> str:
    # Without the table's name, SQLite reads a nonexistent "column" as a string literal.
    text = "CAST(data." + _quote_text(item.column, '"') + " AS TEXT)"
    if item.case_variants:
        # DuckDB ignores the case of names, and loads `T` and `t` as `T` and `t_1`. JSON keys are
        # case-sensitive, so they identify the column in either order.
        suffixes = ["", *(f"_{number + 1}" for number in range(len(item.case_variants)))]
        keys = [_quote_text(item.column + suffix) for suffix in suffixes]
        cases = (f"WHEN (_json -> {key}) IS NOT NULL THEN _json ->> {key}" for key in keys)
        text = f"CASE {' '.join(cases)} END"
    if item.origin:
        return _render_elapsed_days(text, datetime.fromisoformat(item.origin))
    if item.is_text:
        for label in ("", *item.missing_labels):
            text = f"NULLIF({text}, {_quote_text(label)})"
        return text
    # Through text, since PostgreSQL cannot cast a Boolean to a float. The first test is needed
    # because an imported '' or 'NA' is text, which SQLite would cast to 0.
    return f"""CASE
  WHEN SUBSTR(LTRIM({text}, ' +-.'), 1, 1) BETWEEN '0' AND '9'
    THEN CAST({text} AS DOUBLE PRECISION)
  ELSE CASE LOWER({text}) WHEN 'true' THEN 1.0 WHEN 'false' THEN 0.0 END
END"""


def _render_elapsed_days(text: str, origin: datetime) -> str:
    """Count the days from `origin` to an ISO 8601 `text`. The databases share no date function."""

    def to_number(digits: str) -> str:
        return f"CAST('0' || {digits} AS DOUBLE PRECISION)"

    year, month, day, hour, minute = (
        to_number(f"SUBSTR({text}, {span})") for span in ("1, 4", "6, 2", "9, 2", "12, 2", "15, 2")
    )
    # Years start in March here, so that a leap day is the last of its year.
    year = f"({year} + FLOOR(({month} - 3) / 12))"
    month = f"({month} - 3 - 12 * FLOOR(({month} - 3) / 12))"
    zone = f"LTRIM(SUBSTR({text}, 17), ':.0123456789')"
    second = to_number(f"SUBSTR(REPLACE(SUBSTR({text}, 17), {zone}, ''), 2)")
    zone_hours, zone_minutes = (
        to_number(f"SUBSTR(REPLACE({zone}, ':', ''), {i}, 2)") for i in (2, 4)
    )
    origin_day = origin.toordinal() + _DAYS_FROM_MARCH_TO_JANUARY
    origin_seconds = (origin - datetime.combine(origin, time.min)).total_seconds()
    return f"""CASE WHEN {text} LIKE '____-__-__%' THEN
  365 * {year} + FLOOR({year} / 4) - FLOOR({year} / 100) + FLOOR({year} / 400)
  + FLOOR((153 * {month} + 2) / 5) + {day} - {origin_day}
  + (3600 * {hour} + 60 * {minute} + {second} - {origin_seconds:.12g}
    - CASE WHEN {zone} LIKE '-%' THEN -60 ELSE 60 END * (60 * {zone_hours} + {zone_minutes})
  ) / 86400
END"""


def _group_steps(program: Program) -> list[list[str]]:
    """Return layers of steps that depend only on earlier ones: a SELECT cannot use its aliases."""
    dependencies = {
        name: [used for used in get_column_names(step) if used in program.steps]
        for name, step in program.steps.items()
    }
    sorter = TopologicalSorter(dependencies)
    sorter.prepare()
    indices = {name: index for index, name in enumerate(program.steps)}
    layers: list[list[str]] = []
    ready: list[str] = []
    while sorter.is_active():
        # Newly ready steps go first, which minimizes the number of live columns.
        ready = sorted(sorter.get_ready(), key=indices.__getitem__) + ready
        layers.append(ready[:_MAX_STEPS_PER_LAYER])
        sorter.done(*layers[-1])
        del ready[:_MAX_STEPS_PER_LAYER]
    return layers


def _list_live_names(program: Program, layers: list[dict[str, str]]) -> list[list[str]]:
    """Return, for each layer, the earlier columns that later layers still use."""
    steps = {f"_{name}": step for name, step in program.steps.items()}
    outputs = program.outputs.values()
    live = {f"_{name}": None for output in outputs for name in get_column_names(output)}
    live_names = []
    for layer in reversed(layers):
        live = {name: None for name in live if name not in layer}
        live_names.append(list(live))
        for name in layer:
            if name in steps:
                live |= {f"_{used}": None for used in get_column_names(steps[name])}
    return live_names[::-1]


def _format_table(name: str, items: list[str], source: str) -> str:
    # Otherwise a database inlines each step into all its uses, which can double with each layer.
    return f"{name} AS MATERIALIZED (\n{_format_select(items, source, '  ')}\n)"


def _format_select(items: list[str], source: str, indent: str = "") -> str:
    body = _LINE_BREAK.sub(lambda match: match[1] or f"\n{indent}  ", "\n" + ",\n".join(items))
    return f"{indent}SELECT{body}\n{indent}FROM {source}"
