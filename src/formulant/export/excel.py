"""Two spreadsheet rows: the headers, and formulas to fill down beside the inputs."""

import io
import re
from collections.abc import Sequence
from datetime import datetime, time
from typing import TYPE_CHECKING

from openpyxl import Workbook
from openpyxl.utils import get_column_letter

from formulant.errors import InputError
from formulant.export.dialect import Dialect, Entries
from formulant.export.guards import NUMBER_SYSTEMS
from formulant.export.inputs import Input
from formulant.export.program import build_program
from formulant.formula.calculation import Calculation, TableSearch

if TYPE_CHECKING:
    from formulant.tables import Schema

_MAX_COLUMN_COUNT = 16_384
_MIN_COLUMNS_PER_CANDIDATE = 2
_MAX_FORMULA_LENGTH = 8_192
_MAX_CHOICE_COUNT = 254
# A string literal holds at most 255 characters, and no control character.
_LITERAL_CHUNK = re.compile(r"[\x00-\x1f]|[^\x00-\x1f]{1,120}")


def _format_string(text: str) -> str:
    chunks = [
        f"CHAR({ord(chunk)})" if chunk < " " else '"' + chunk.replace('"', '""') + '"'
        for chunk in _LITERAL_CHUNK.findall(text)
    ]
    return "&".join(chunks) or '""'


def _format_label_test(cell: str, literals: Sequence[str]) -> str:
    # `=` ignores letter case, and equates an empty cell with 0.
    tests = ", ".join(f"EXACT({cell}, {literal})" for literal in literals)
    return f'IF({cell}="", NA(), IF({tests if len(literals) == 1 else f"OR({tests})"}, 1, 0))'


def _format_lookup(cell: str, entries: Entries, default: str) -> str:
    # MATCH and VLOOKUP ignore letter case, and read `*` and `?` as wildcards.
    tests = "".join(f"IF(EXACT({cell}, {label}), {value}, " for label, value in entries)
    return tests + default + ")" * len(entries)


# Error values represent missing values.
_DIALECT = Dialect(
    "excel",
    _format_string,
    _format_label_test,
    _format_lookup,
    "NA()",
    NUMBER_SYSTEMS["excel"].infinity,
)


def generate_cells(calculation: Calculation, schema: Schema | None = None) -> str:
    """Return tab-separated text to paste at A1."""
    return "".join("\t".join(row) + "\n" for row in _generate_rows(calculation, schema))


def generate_workbook(calculation: Calculation, schema: Schema | None = None) -> bytes:
    """Return the same cells as an xlsx file, which opens in any locale."""
    workbook = Workbook()
    for row in _generate_rows(calculation, schema):
        workbook.worksheets[0].append([cell or None for cell in row])
    file = io.BytesIO()
    workbook.save(file)
    return file.getvalue()


def _generate_rows(calculation: Calculation, schema: Schema | None) -> tuple[list[str], list[str]]:
    """Lay out the inputs, the outputs, the inputs converted to numbers, and the steps."""
    if isinstance(search := calculation.outputs, TableSearch):  # before its formulas are built
        _check_column_count(_MIN_COLUMNS_PER_CANDIDATE * search.row_count)
    program = build_program(calculation, schema, "excel")
    cells = {
        item.identifier: f"{get_column_letter(number)}2"
        for number, item in enumerate(program.inputs, 1)
    }
    conversions = {
        item.identifier: _render_conversion(item, cells[item.identifier])
        for item in program.inputs
        if not item.is_text
    }
    visible_headers = [*(item.column for item in program.inputs), *program.outputs]
    headers = [*visible_headers, *conversions, *program.steps]
    _check_column_count(len(headers))
    for number, name in enumerate([*conversions, *program.steps], len(visible_headers) + 1):
        cells[name] = f"{get_column_letter(number)}2"

    formulas = [_DIALECT.render(output, cells) for output in program.outputs.values()]
    formulas += conversions.values()
    formulas += [_DIALECT.render(step, cells) for step in program.steps.values()]
    if len(program.labels) > _MAX_CHOICE_COUNT:
        raise InputError(
            f"The model has {len(program.labels)} classes, but CHOOSE takes {_MAX_CHOICE_COUNT}."
        )
    if program.labels:
        formulas[0] = f"CHOOSE(1 + {formulas[0]}, {', '.join(map(_format_string, program.labels))})"
    if max(map(len, formulas)) >= _MAX_FORMULA_LENGTH:
        raise InputError(f"The model needs a formula of over {_MAX_FORMULA_LENGTH:,} characters.")
    blanks = [""] * len(program.inputs)
    return list(map(_escape_header, headers)), [*blanks, *(f"={text}" for text in formulas)]


def _check_column_count(count: int) -> None:
    if count > _MAX_COLUMN_COUNT:
        raise InputError(
            f"The model needs at least {count:,} columns, but a sheet has {_MAX_COLUMN_COUNT:,}."
        )


def _render_conversion(item: Input, cell: str) -> str:
    if item.origin:
        origin = datetime.fromisoformat(item.origin)
        date = f"DATE({origin.year}, {origin.month}, {origin.day})"
        seconds = (origin - datetime.combine(origin, time.min)).total_seconds()
        return f"IF(ISNUMBER({cell}), {cell} - {date} - {seconds:.12g}/86400, NA())"
    return f"IF(OR(ISNUMBER({cell}), ISLOGICAL({cell})), {cell} + 0, NA())"


def _escape_header(name: str) -> str:
    """Return a name that a spreadsheet might execute or convert as a formula that yields it."""
    is_plain = name[:1].isalpha() and name.isprintable() and '"' not in name
    return name if is_plain else f"={_format_string(name)}"
