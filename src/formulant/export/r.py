"""An R function of a data frame, in base R."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from formulant.export.dialect import NOTICE, Dialect, Entries, format_items
from formulant.export.inputs import Input
from formulant.export.loop import Loop
from formulant.export.program import build_program
from formulant.formula.calculation import Calculation

if TYPE_CHECKING:
    from formulant.tables import Schema


def _format_string(text: str) -> str:
    is_plain = [" " <= c <= "~" and c not in '"\\' for c in text]
    pairs = zip(text, is_plain, strict=True)
    return '"' + "".join(c if plain else f"\\U{{{ord(c):x}}}" for c, plain in pairs) + '"'


def _format_label_test(name: str, literals: Sequence[str]) -> str:
    tests = " | ".join(f"{name} == {literal}" for literal in literals)
    return f'ifelse({name} == "", NA, as.numeric({tests}))'


def _format_lookup(name: str, entries: Entries, default: str) -> str:
    labels, values = zip(*entries, strict=True)
    indices = f"match({name}, c({format_items(labels, '    ')}), nomatch = {len(entries) + 1})"
    return f"c({format_items([*values, default], '    ')})[{indices}]"


DIALECT = Dialect("r", _format_string, _format_label_test, _format_lookup, "NaN", "Inf")
_PREAMBLE = f"""# {NOTICE} Read files with check.names = FALSE, which keeps the columns' names.
formulant_predict <- function(data) formulant_predict_all(data)[[1]]

formulant_predict_all <- function(data) suppressWarnings({{
  get_column <- function(name) {{
    if (is.null(data[[name]])) stop("There is no column ", name)
    if (is.factor(data[[name]])) as.character(data[[name]]) else data[[name]]
  }}
  get_text <- function(name) {{
    values <- get_column(name)
    if (!is.numeric(values)) return(as.character(values))
    ifelse(is.na(values), NA, sprintf("%.15g", as.numeric(values)))
  }}
  get_numbers <- function(name) {{
    values <- get_column(name)
    numbers <- as.numeric(values)
    ifelse(is.na(numbers), as.numeric(as.logical(values)), numbers)
  }}
  row_count <- max(lengths(data))"""
_GET_DAYS = """get_days <- function(name, origin) {
    to_seconds <- function(values) {
      if (inherits(values, "POSIXt")) return(as.numeric(values))
      text <- sub("([+-]..):(..)$", "\\\\1\\\\2", sub("T", " ", as.character(values)))
      seconds <- rep(NA_real_, length(text))
      for (format in c("%F %H:%M:%OS%z", "%F %H:%M:%OS", "%F %H:%M%z", "%F %H:%M", "%F")) {
        rest <- is.na(seconds)
        seconds[rest] <- as.numeric(as.POSIXct(text[rest], "UTC", format = format))
      }
      seconds
    }
    (to_seconds(get_column(name)) - to_seconds(origin)) / 86400
  }"""


def _render_input(item: Input) -> str:
    name = _format_string(item.column)
    if item.origin:
        return f"get_days({name}, {_format_string(item.origin)})"
    return f"get_{'text' if item.is_text else 'numbers'}({name})"


def _render_loop(loop: Loop) -> Iterator[str]:
    cells = format_items(loop.format_rows(), " " * 4)
    yield f"rows <- matrix(c({cells}), ncol = {len(loop.table)}, byrow = TRUE)"
    for name, value in loop.variables.items():
        yield f"{name} <- {DIALECT.format_number(value)}"
    yield "for (i in seq_len(nrow(rows))) {"
    yield from (f"  {name} <- rows[i, {number}]" for number, name in enumerate(loop.table, 1))
    yield from (f"  {name} <- {DIALECT.render(step)}" for name, step in loop.steps.items())
    yield "}"


def generate_source(calculation: Calculation, schema: Schema | None = None) -> str:
    program = build_program(calculation, schema, "r")
    lines = [_GET_DAYS] if any(item.origin for item in program.inputs) else []
    lines += [f"{item.identifier} <- {_render_input(item)}" for item in program.inputs]
    lines += [f"{name} <- {DIALECT.render(step)}" for name, step in program.steps.items()]
    lines += _render_loop(program.loop) if program.loop else []
    values = [f"rep_len({DIALECT.render(e)}, row_count)" for e in program.outputs.values()]
    if program.labels:
        labels = ", ".join(map(_format_string, program.labels))
        values[0] = f"c({labels})[1 + {values[0]}]"
    lines += [
        "outputs <- data.frame(",
        *(f"  {value}," for value in values),
        "  stringsAsFactors = FALSE, fix.empty.names = FALSE",
        ")",
        f"setNames(outputs, c({', '.join(map(_format_string, program.outputs))}))",
    ]
    return "\n  ".join([_PREAMBLE, *lines]) + "\n})\n"
