"""Weka's ARFF files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from io import BufferedReader
from itertools import islice
from typing import Any

import arff
import numpy as np

from formulant.errors import InputError
from formulant.tables.cells import RawColumn, build_cells
from formulant.tables.formats.source import Batch, ColumnSelection, Source
from formulant.tables.formats.text import decode_stream

_BATCH_ROW_COUNT = 20_000
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\w*)\s*(.*)", re.IGNORECASE)
_DATA_FIELD = re.compile(rf"{_QUOTED}|[^\s,]+")
_JAVA_DATE_TOKEN = re.compile(r"'([^']*)'|([A-Za-z])\2*|%")
_STRPTIME_DIRECTIVES = {
    "yy": "%y",
    "y": "%Y",
    "MMMM": "%B",
    "MMM": "%b",
    "M": "%m",
    "d": "%d",
    "D": "%j",
    "EEEE": "%A",
    "E": "%a",
    "H": "%H",
    "h": "%I",
    "a": "%p",
    "m": "%M",
    "s": "%S",
    "S": "%f",
    "Z": "%z",
    "X": "%z",
    "z": "%Z",
    "%": "%%",
}


def open_arff(stream: BufferedReader, encoding: str | None) -> Source:
    text, notes = decode_stream(stream, encoding)
    date_formats: dict[int, str] = {}
    try:
        file = arff.load(_normalize_lines(text, date_formats), return_type=arff.DENSE_GEN)
    except (arff.ArffException, ValueError) as error:
        raise InputError(f"This is not valid ARFF: {error}") from None
    header = [name for name, _ in file["attributes"]]

    def convert_column(rows: Sequence[Sequence[Any]], index: int) -> RawColumn:
        cells = build_cells(row[index] for row in rows)
        if java_format := date_formats.get(index):
            return replace(cells, texts=_to_iso_dates(cells.texts, java_format, header[index]))
        is_label = file["attributes"][index][1] not in ("NUMERIC", "REAL")
        return replace(cells, declared_text=is_label and index not in date_formats)

    def read_batches(selection: ColumnSelection) -> Iterator[Batch]:
        try:
            while rows := list(islice(file["data"], _BATCH_ROW_COUNT)):
                columns = [convert_column(rows, index) for index in selection]
                yield Batch(columns, np.zeros(len(rows), dtype=bool))
        except arff.ArffException as error:
            raise InputError(f"This is not valid ARFF: {error}") from None

    return Source(header, read_batches, notes)


def _normalize_lines(lines: Iterable[str], date_formats: dict[int, str]) -> Iterator[str]:
    """Rewrite what Weka accepts and the library does not, and record the `date_formats`.

    The library rejects dates and tabs, and truncates the fractions in an `integer` attribute.
    """
    attribute_count = 0
    for raw_line in lines:
        line = raw_line.removeprefix("\ufeff").strip()
        if match := _ATTRIBUTE.match(line):
            name, type_name, rest = match[1], match[2].lower(), match[3]
            if type_name == "date":
                date_formats[attribute_count] = rest[1:-1] if rest.startswith(("'", '"')) else rest
            attribute_count += 1
            declared_type = {"date": "string", "integer": "numeric"}.get(type_name, type_name)
            yield f"@attribute {name} {declared_type or rest}"
        elif line.startswith("@"):
            yield line.replace("\t", " ")
        elif "\t" in line and not line.startswith(("%", "{")):
            yield ",".join(_DATA_FIELD.findall(line))
        else:
            yield line


def _to_iso_dates(texts: Sequence[str], java_format: str, name: str) -> list[str]:
    """Convert dates in a `SimpleDateFormat` pattern to ISO 8601."""

    def translate_token(token: re.Match[str]) -> str:
        if token[1] is not None:
            return token[1]
        return _STRPTIME_DIRECTIVES.get(token[0]) or _STRPTIME_DIRECTIVES.get(token[0][0], "%?")

    date_format = _JAVA_DATE_TOKEN.sub(translate_token, java_format.replace("\\'", "'"))
    dates = []
    for text in texts:
        try:
            dates.append(datetime.strptime(text, date_format).isoformat())
        except ValueError, re.PatternError:
            raise InputError(
                f"Column {name!r}: {text!r} does not match the date format {java_format!r}."
            ) from None
    return dates
