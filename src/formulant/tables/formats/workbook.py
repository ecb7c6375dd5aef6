"""Excel and OpenDocument workbooks.

Calamine reads the values. It exposes neither number formats nor formulas, so the slower openpyxl
reads those from an XLSX file that needs them.
"""

import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetVisibleEnum,
)

from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.formula.evaluation import format_number_label
from formulant.tables.cells import Cells, build_cells
from formulant.tables.formats.layout import HEAD_ROW_COUNT, find_layout
from formulant.tables.formats.source import Batch, ColumnSelection, Source
from formulant.tables.formats.text import unescape_formula
from formulant.tables.limits import check_decompressed_size, check_size
from formulant.tables.names import fold_text, format_list
from formulant.tables.numbers import infer_decimal_mark
from formulant.tables.schema import ColumnSchema

type Grid = list[list[Any]]

# 9 and 10 are the built-in percentage formats.
_PERCENT_STYLE = re.compile(rb'numFmtId="(9|10)"|formatCode="[^"]*%')
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].')
# A formula whose cached value is absent, empty, or the 0 that XlsxWriter stores instead.
_UNCACHED_FORMULA = re.compile(rb"(?:</f>|<f [^>]*/>)\s*(?:</c>|<v\s*/>|<v>0?</v>)")
_UNCACHED_MESSAGE = (
    "cell {} has a formula, but the file does not store its value. Open the workbook in a"
    " spreadsheet program and save it."
)


class _Percentage(float):
    """A fraction that the sheet displays as a percentage."""


class _UncachedFormula(str):
    """The address of a formula whose value the file does not store."""


def open_workbook(stream: IO[bytes], config: ReadConfig) -> Source:
    data = stream.read()
    try:
        archive = ZipFile(BytesIO(data)) if is_zipfile(BytesIO(data)) else None
        check_decompressed_size(sum(item.file_size for item in archive.filelist) if archive else 0)
        workbook = CalamineWorkbook.from_filelike(BytesIO(data))
        names = workbook.sheet_names
        name = _find_sheet(names, config.sheet) if config.sheet else _find_default_sheet(workbook)
        is_opendocument = archive is not None and "content.xml" in archive.namelist()
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=not is_opendocument)
        check_size(sheet.height, sheet.width)
        rows: Grid = sheet.to_python(preserve_errors=True, empty_as_none=True)
        if archive and rows and "xl/styles.xml" in archive.namelist():
            _apply_cell_metadata(rows, sheet, archive, data)
    except (CalamineError, BadZipFile) as error:
        raise InputError(f"This is not a workbook that can be read: {error}.") from None
    if rows and not is_opendocument:
        _fill_merged_cells(rows, sheet)
    header_index = None
    if config.header_row is not None:
        header_index = config.header_row - 1 - (sheet.start or (0, 0))[0]
    head = [[_format_cell(cell) for cell in row] for row in rows[:HEAD_ROW_COUNT]]
    layout = find_layout(head, header_index)
    body = [
        row
        for row in rows[layout.data_start :]
        if not (isinstance(row[0], str) and row[0].startswith("#"))
        or not layout.comments.matches(list(map(_format_cell, row)))
    ]
    texts = (cell for row in body[:HEAD_ROW_COUNT] for cell in row if isinstance(cell, str))
    decimal_mark = config.decimal or infer_decimal_mark(texts)
    if formula := next((c for row in body for c in row if type(c) is _UncachedFormula), None):
        layout.notes.append(f"In the sheet {name!r}, {_UNCACHED_MESSAGE.format(formula)}")
    if config.sheet is None and len(names) > 1:
        layout.notes.append(f"Read the sheet {name!r}; choose another with `sheet`.")

    def read_batches(selection: ColumnSelection) -> Iterator[Batch]:
        yield Batch(
            [
                _convert_column([row[index] for row in body], schema, decimal_mark)
                for index, schema in selection.items()
            ],
            np.array([all(cell in (None, "") for cell in row) for row in body], dtype=bool),
            len(rows) - layout.data_start - len(body),
        )

    return Source(layout.header, read_batches, layout.notes)


def list_sheets(path: Path) -> list[str]:
    """Return the names of a workbook's sheets, and none for any other file."""
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            return workbook.sheet_names
    except CalamineError:
        return []


def _find_sheet(names: list[str], requested: str) -> str:
    """Return the sheet with the `requested` name, or else with that 1-based number."""
    choices = {str(number): name for number, name in enumerate(names, 1)}
    choices |= {fold_text(name): name for name in names}
    if fold_text(requested) not in choices:
        raise InputError(
            f"There is no sheet {requested!r}. The sheets are {format_list(names, max_items=20)}."
        )
    return choices[fold_text(requested)]


def _find_default_sheet(workbook: CalamineWorkbook) -> str:
    """Return the first visible sheet with several columns, since sheets of notes have one."""
    heights = {}
    for metadata in workbook.sheets_metadata:
        if metadata.visible == SheetVisibleEnum.Visible:
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            if sheet.width > 1 and sheet.height > 1:
                return metadata.name
            heights[metadata.name] = sheet.height
    return max(heights, key=heights.__getitem__, default=workbook.sheet_names[0])


def _apply_cell_metadata(rows: Grid, sheet: CalamineSheet, archive: ZipFile, data: bytes) -> None:
    """Mark the percentages and the uncached formulas in `rows`, in place."""
    parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
    if not _PERCENT_STYLE.search(archive.read("xl/styles.xml")) and not any(
        _UNCACHED_FORMULA.search(archive.read(name)) for name in parts
    ):
        return
    from openpyxl import load_workbook

    (top, left), (bottom, right) = sheet.start or (0, 0), sheet.end or (0, 0)
    formula_cells = []
    # openpyxl warns about each feature that it would drop if it saved the file.
    with warnings.catch_warnings(action="ignore"):
        worksheet = load_workbook(BytesIO(data), read_only=True)[sheet.name]
        cell_rows = worksheet.iter_rows(top + 1, bottom + 1, left + 1, right + 1)
        for row, cells in zip(rows, cell_rows, strict=False):
            for index, cell in enumerate(cells):
                if cell.data_type == "f":
                    formula_cells.append((row, index, cell.coordinate))
                is_number = type(row[index]) in (int, float)
                if is_number and "%" in _FORMAT_LITERAL.sub("", cell.number_format or ""):
                    row[index] = _Percentage(row[index])
    has_placeholders = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml") and all(
        row[index] == 0 for row, index, _ in formula_cells
    )
    for row, index, address in formula_cells:
        if has_placeholders or row[index] is None:
            row[index] = _UncachedFormula(address)


def _fill_merged_cells(rows: Grid, sheet: CalamineSheet) -> None:
    """Copy the value of each merged range to all its cells, in place."""
    top, left = sheet.start or (0, 0)
    for (first_row, first_column), (last_row, last_column) in sheet.merged_cell_ranges:
        if not (0 <= first_row - top < len(rows) and 0 <= first_column - left < sheet.width):
            continue
        value = rows[first_row - top][first_column - left]
        # Text across several columns is a title or a footnote, not a value of each.
        end = first_column + 1 if isinstance(value, str) else last_column + 1
        for row in rows[first_row - top : last_row + 1 - top]:
            for index in range(first_column - left, min(end - left, sheet.width)):
                row[index] = value


def _format_cell(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, _UncachedFormula):
        return "0"
    return (
        format_number_label(cell) if isinstance(cell, float) else "" if cell is None else str(cell)
    )


def _convert_column(
    values: list[Any], schema: ColumnSchema | None, decimal_mark: str | None
) -> Cells:
    # A model that was trained on fractions gets fractions.
    is_percentage_text = schema is None or schema.is_percentage
    error = None
    for index, value in enumerate(values):
        if isinstance(value, _UncachedFormula):
            error, values[index] = error or _UNCACHED_MESSAGE.format(value), None
        elif isinstance(value, CellError):
            values[index] = "#N/A"
        elif isinstance(value, _Percentage) and is_percentage_text:
            values[index] = f"{100 * value:.15g}%".replace(".", decimal_mark or ".")
    cells = build_cells(values)
    texts = list(map(unescape_formula, cells.texts))
    return replace(cells, texts=texts, decimal_mark=decimal_mark, error=error)
