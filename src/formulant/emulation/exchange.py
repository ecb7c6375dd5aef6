"""Runs that are executed elsewhere: designs are written as CSV, and results read from a table."""

import dataclasses
import io
import math
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from formulant.config.common import ReadConfig
from formulant.emulation.ledger import Ledger, Run
from formulant.emulation.plan import Plan
from formulant.emulation.space import Design
from formulant.errors import InputError
from formulant.files import write_file
from formulant.tables import (
    ColumnSchema,
    Schema,
    Table,
    as_labels,
    as_table,
    is_missing,
    read_table,
    write_csv,
)
from formulant.tables.cleaning import format_row_numbers

_NO_FAILURE_TEXTS = ("", "0", "no", "false")


class _Row(NamedTuple):
    number: int
    inputs: Design
    outputs: dict[str, float] | None
    """None unless the row has all of them."""


def write_designs(path: Path, plan: Plan, runs: Sequence[Run]) -> None:
    """Write `runs` to a new file, with empty columns for the results."""
    columns: dict[str, list[Any]] = {
        "run": [run.run for run in runs],
        "seed": [run.seed for run in runs],
    }
    columns |= {name: [run.inputs[name] for run in runs] for name in plan.space.inputs}
    columns |= {name: [""] * len(runs) for name in [*plan.outputs, "failed"]}
    stream = io.StringIO()
    write_csv(stream, {name: np.array(list(map(str, cells))) for name, cells in columns.items()})
    write_file(path, stream.getvalue(), overwrite=False)


def import_existing_runs(ledger: Ledger, plan: Plan, data: Any, config: ReadConfig) -> list[str]:
    """Record the runs from before the study that the ledger lacks, and return notes."""
    table = _read_runs(data, plan, config)
    recorded = Counter(_make_key(run.inputs, run.outputs) for run in ledger.runs if not run.batch)
    new_runs: list[Run] = []
    first_number, rows = len(ledger.runs) + 1, _list_rows(plan, table)
    for _, inputs, outputs in rows:
        recorded[key := _make_key(inputs, outputs)] -= 1
        if outputs is not None and recorded[key] < 0:
            new_runs.append(Run(first_number + len(new_runs), 0, inputs, None, outputs))
    ledger.record(new_runs)
    skipped = [row.number for row in rows if row.outputs is None]
    return [*table.notes, *_describe_rows("Existing runs left out", skipped)]


def import_results(ledger: Ledger, plan: Plan, data: Any, config: ReadConfig) -> list[str]:
    """Record the results of planned runs, and return notes. Incomplete rows stay pending.

    The inputs are recorded as they are in the table: a laboratory may deviate from the design.
    """
    table = _read_runs(data, plan, config, ColumnSchema("run", "number"))
    planned = {run.run: run for run in ledger.runs}
    failures = as_labels(table["failed"]) if "failed" in table.names else [""] * len(table)
    finished: dict[int, Run] = {}
    skipped = []
    rows = zip(_list_rows(plan, table), table["run"].tolist(), failures, strict=True)
    for (row_number, inputs, outputs), number, failure in rows:
        if number not in planned:
            raise InputError(f"Row {row_number} is for run {number:g}, which was not planned.")
        run = finished.get(number) or planned[number]
        if outputs is None and failure.lower() in _NO_FAILURE_TEXTS:
            skipped += [row_number] * run.is_pending
        elif run.is_pending:
            error = None if outputs else failure
            finished[run.run] = replace(run, inputs=inputs, outputs=outputs, error=error)
        elif not _are_outputs_equal(run.outputs, outputs):
            raise InputError(
                f"Run {run.run} already has another result than that in row {row_number}."
            )
    ledger.record(finished.values())
    return [*table.notes, *_describe_rows("Still pending", skipped)]


def _read_runs(data: Any, plan: Plan, config: ReadConfig, *declared: ColumnSchema) -> Table:
    """Read a file or a frame, and infer missing-value codes in the outputs only.

    The inputs have the types that the study declares, so 9999 or `+1` stays a valid choice.
    """
    # The data are read twice, which standard input does not allow.
    piped = sys.stdin.buffer.read() if isinstance(data, Path) and str(data) == "-" else b""

    def read_columns(schema: Schema | None, config: ReadConfig) -> Table:
        if isinstance(data, Path):
            return read_table(data, schema, config=config, stdin=io.BytesIO(piped))
        return as_table(data, schema, config=config)

    inferred = read_columns(None, config)
    output_schema = Schema(tuple(ColumnSchema(name, "number") for name in plan.outputs))
    outputs = as_table(inferred, output_schema)
    input_schema = Schema((*plan.space.schema.columns, *declared))
    table = read_columns(input_schema, dataclasses.replace(config, missing=())).join(outputs)
    if "failed" in inferred.names:
        table = table.with_columns({"failed": inferred["failed"]})
    output_notes = inferred.get_notes([inferred.resolve_name(name) for name in plan.outputs])
    return dataclasses.replace(table, notes=tuple(dict.fromkeys([*output_notes, *table.notes])))


def _list_rows(plan: Plan, table: Table) -> list[_Row]:
    for name, domain in plan.space.inputs.items():
        if (is_absent := is_missing(table[name])).any():
            numbers = format_row_numbers(table.row_numbers[is_absent])
            raise InputError(f"Input {name!r} is missing in {numbers}.")
        choices = domain.to_column(domain.choices)
        if domain.is_text and (is_unknown := ~np.isin(table[name], choices)).any():
            numbers = format_row_numbers(table.row_numbers[is_unknown])
            raise InputError(f"Input {name!r} is not one of its choices in {numbers}.")
    names, rows = [*plan.space.inputs, *plan.outputs], []
    columns = (table[name].tolist() for name in names)
    for number, *cells in zip(table.row_numbers.tolist(), *columns, strict=True):
        inputs = dict(zip(names, cells, strict=True))
        outputs = {name: inputs.pop(name) for name in plan.outputs}
        # A typing error can be corrected only before it is in the ledger.
        plan.check_bounds(outputs, f"Row {number}")
        is_complete = all(map(math.isfinite, outputs.values()))
        rows.append(_Row(number, inputs, outputs if is_complete else None))
    return rows


def _describe_rows(outcome: str, row_numbers: list[int]) -> list[str]:
    if not row_numbers:
        return []
    return [f"{outcome} where an output is missing: {format_row_numbers(np.array(row_numbers))}."]


def _make_key(inputs: Design, outputs: dict[str, float] | None) -> frozenset[Any]:
    return frozenset((inputs | (outputs or {})).items())


def _are_outputs_equal(old: dict[str, float] | None, new: dict[str, float] | None) -> bool:
    """Compare to the precision that a spreadsheet keeps."""
    if old is None or new is None:
        return old is new
    return all(math.isclose(old[name], value, rel_tol=1e-8) for name, value in new.items())
