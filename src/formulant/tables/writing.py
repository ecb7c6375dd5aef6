"""Writing tables: CSV that is safe to open in a spreadsheet, workbooks and Parquet."""

import csv
import io
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from formulant.errors import InputError
from formulant.tables.columns import Values, as_labels, factorize
from formulant.tables.formats.text import escape_formula
from formulant.tables.table import Table

_NEEDS_QUOTES = re.compile('[",\r\n]')
_MAX_WORKBOOK_ROWS = 1_048_575


def write_csv(stream: IO[str], columns: Mapping[str, Values], header: bool = True) -> None:
    """Write numbers at full precision, missing values as empty cells, and formulas escaped."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    if header:
        csv.writer(stream, lineterminator="\n").writerow(map(escape_formula, columns))
    arrays = [_to_csv_array(np.asarray(values)) for values in columns.values()]
    dictionaries = (array.dictionary for array in arrays if pa.types.is_dictionary(array.type))
    # Arrow quotes either all text or none.
    needs_quotes = any(_NEEDS_QUOTES.search("".join(labels.to_pylist())) for labels in dictionaries)
    options = arrow_csv.WriteOptions(
        include_header=False, quoting_style="needed" if needs_quotes else "none"
    )
    buffer = io.BytesIO()
    arrow_csv.write_csv(pa.Table.from_arrays(arrays, names=list(columns)), buffer, options)
    stream.write(buffer.getvalue().decode())


def render_workbook(columns: Mapping[str, Values]) -> bytes:
    """Return an xlsx file of one sheet, in which dates are dates and text is never a formula."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from openpyxl.utils import get_column_letter

    if (row_count := len(next(iter(columns.values())))) > _MAX_WORKBOOK_ROWS:
        raise InputError(
            f"A workbook holds at most {_MAX_WORKBOOK_ROWS:,} rows, got {row_count:,}."
        )
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def convert_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return None if isinstance(value, float) and not math.isfinite(value) else value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", value))
        cell.data_type = "s"
        return cell

    for index in range(1, len(columns) + 1):  # a date in a narrower column shows as ###
        sheet.column_dimensions[get_column_letter(index)].width = 19
    for row in (columns, *zip(*map(_to_cell_values, columns.values()), strict=True)):
        sheet.append([convert_cell(value) for value in row])
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def write_parquet(table: Table, destination: Path | IO[bytes]) -> None:
    """Write a copy that `read_table` restores exactly, with its reading rules and time zones."""
    from pyarrow import parquet

    from formulant.tables.formats.parquet import to_arrow_table

    text_names = [name for name in table.names if table.get_kind(name) == "text"]
    parquet.write_table(to_arrow_table(table), destination, use_dictionary=text_names)


def _to_cell_values(values: Values) -> Any:
    if values.dtype.kind != "M":
        return values.tolist()
    has_time_of_day = (values > values.astype("M8[D]")).any()
    return values.astype("M8[us]" if has_time_of_day else "M8[D]").tolist()


def _to_csv_array(values: Values) -> Any:
    from formulant.tables.formats.arrow import build_dictionary_array, to_arrow

    if values.dtype.kind not in "MUO":
        return to_arrow(values)
    labels, codes = factorize(as_labels(values))
    return build_dictionary_array(map(escape_formula, labels), codes)
