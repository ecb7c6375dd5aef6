"""A JavaScript module with a function of one row."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from formulant.export.dialect import NOTICE, Dialect, Entries, format_items, select_helpers
from formulant.export.inputs import Input
from formulant.export.loop import Loop
from formulant.export.program import build_program
from formulant.formula.calculation import Calculation
from formulant.formula.error_function import DENOMINATOR, NUMERATOR, SATURATION

if TYPE_CHECKING:
    from formulant.tables import Schema


def _format_string(text: str) -> str:
    return json.dumps(text).replace("<", "\\u003c")  # "</script>" would end a page's script


def _format_label_test(name: str, literals: Sequence[str]) -> str:
    tests = " || ".join(f"{name} === {literal}" for literal in literals)
    return f"({name} ? Number({tests}) : NaN)"


def _format_lookup(name: str, entries: Entries, default: str) -> str:
    cases = "".join(f"\n    case {label}: return {value};" for label, value in entries)
    return f"(() => {{ switch ({name}) {{{cases}\n    default: return {default};\n  }} }})()"


_DIALECT = Dialect(
    "javascript", _format_string, _format_label_test, _format_lookup, "NaN", "Infinity"
)
_HELPERS = {
    "toNumber": """function toNumber(cell) {
  const text = toText(cell).trim().toLowerCase();
  if (text === "true" || text === "false") return Number(text === "true");
  return text ? Number(cell) : NaN;
}""",
    "toDays": r"""function toDays(cell, origin) {
  const text = toText(cell instanceof Date ? cell.toJSON() : cell).replace(" ", "T");
  if (!/^\d{4}-/.test(text)) return NaN;
  // Date.parse would take a time without a zone as local.
  const time = Date.parse(/T[\d:.]+$/.test(text) ? `${text}Z` : text);
  return (time - Date.parse(`${origin}Z`)) / 864e5;
}""",
    "power": """function power(base, exponent) {
  // Math.pow returns NaN for these, unlike IEEE 754.
  if (base === 1 || (base === -1 && Math.abs(exponent) === Infinity)) return 1;
  return Math.pow(base, exponent);
}""",
    "erf": f"""function erf(u) {{
  const x = Math.min(Math.max(u, -{SATURATION}), {SATURATION});
  const sumSeries = (terms) => terms.reduceRight((sum, term) => sum * x * x + term);
  const numerator = sumSeries({list(NUMERATOR)});
  const denominator = sumSeries({list(DENOMINATOR)});
  return Math.tanh(x * numerator / denominator);
}}""",
    "median": """function median(...values) {
  if (values.some(isNaN)) return NaN;
  const sorted = Float64Array.from(values).sort();
  const middle = sorted.length >> 1;
  return sorted.length % 2 ? sorted[middle] : (sorted[middle - 1] + sorted[middle]) / 2;
}""",
}
_PREAMBLE = f"""// {NOTICE} `predict` takes one row, as an object. A missing value is null.

function getColumn(row, name) {{
  if (!Object.hasOwn(row, name)) throw new Error(`There is no column ${{name}}`);
  return row[name];
}}

function toText(cell) {{
  return Number.isNaN(cell) ? "" : String(cell ?? "");
}}"""


def _render_input(item: Input) -> str:
    cell = f"getColumn(row, {_format_string(item.column)})"
    if item.origin:
        return f"toDays({cell}, {_format_string(item.origin)})"
    return f"{'toText' if item.is_text else 'toNumber'}({cell})"


def _render_loop(loop: Loop) -> Iterator[str]:
    for name, value in loop.variables.items():
        yield f"let {name} = {_DIALECT.format_number(value)};"
    yield f"for (const [{', '.join(loop.table)}] of TABLE) {{"
    for name, step in loop.steps.items():
        yield f"  {'' if name in loop.variables else 'const '}{name} = {_DIALECT.render(step)};"
    yield "}"


def generate_source(calculation: Calculation, schema: Schema | None = None) -> str:
    program = build_program(calculation, schema, "javascript")
    lines = [f"const {item.identifier} = {_render_input(item)};" for item in program.inputs]
    lines += [f"const {name} = {_DIALECT.render(step)};" for name, step in program.steps.items()]
    tables = []
    if program.loop:
        lines += _render_loop(program.loop)
        rows = (f"[{row}]" for row in program.loop.format_rows())
        tables.append(f"const TABLE = [{format_items(rows, '  ')}\n];")
    values = [_DIALECT.render(expression) for expression in program.outputs.values()]
    if program.labels:
        values[0] = f"[{', '.join(map(_format_string, program.labels))}][{values[0]}] ?? null"
    if len(values) == 1:
        code = _format_function("predict", [*lines, f"return {values[0]};"])
    else:
        names = [_format_string(name) for name in program.outputs]
        items = [f"  {name}: {value}," for name, value in zip(names, values, strict=True)]
        code = _format_function("predictAll", [*lines, "return {", *items, "};"])
        code += "\n\n" + _format_function("predict", [f"return predictAll(row)[{names[0]}];"])
    return "\n\n".join([_PREAMBLE, *tables, *select_helpers(_HELPERS, code), code]) + "\n"


def _format_function(name: str, lines: list[str]) -> str:
    return "\n  ".join([f"export function {name}(row) {{", *lines]) + "\n}"
