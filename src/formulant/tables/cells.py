"""Raw columns: what a reader found, before the column's kind is inferred."""

import datetime
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from formulant.arrays import MAX_EXACT_INTEGER, Booleans, Floats, Integers, has_inexact_integers
from formulant.tables.columns import DATE_TYPE, Values


@dataclass(frozen=True)
class Cells:
    """Plain numbers, and all other cells dictionary-encoded, so that each text is parsed once.

    Integers that float64 cannot represent are texts, since they may be keys.
    """

    numbers: Floats  # NaN where the cell is empty or text
    codes: NDArray[np.int32] | None = None  # indices into `texts`, or -1; None if all are -1
    texts: Sequence[str] = field(default_factory=list)
    decimal_mark: str | None = None  # as inferred from the rest of the file
    declared_text: bool = False  # the format declares these to be labels
    error: str | None = None  # an ambiguity that the reader found, raised if the column is used

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Booleans | Integers | slice) -> Cells:
        codes = None if self.codes is None else self.codes[rows]
        return replace(self, numbers=self.numbers[rows], codes=codes)

    @property
    def text_codes(self) -> NDArray[np.int32]:
        return np.full(len(self), -1, dtype=np.int32) if self.codes is None else self.codes

    def count_texts(self) -> Integers:
        """Count the cells that hold each of `texts`."""
        return np.bincount(self.text_codes + 1, minlength=len(self.texts) + 1)[1:]

    def is_empty(self) -> Booleans:
        return np.isnan(self.numbers) & (self.text_codes < 0)


@dataclass(frozen=True)
class ZonedDates:
    """Dates in local time, with each one's offset: local time minus UTC."""

    local: Values
    utc_offsets: Values

    def __len__(self) -> int:
        return len(self.local)

    def __getitem__(self, rows: Booleans | Integers | slice) -> ZonedDates:
        return ZonedDates(self.local[rows], self.utc_offsets[rows])


# An array holds dates without a time zone or, from data in memory, integers beyond float64.
RawColumn = Cells | ZonedDates | Values


def build_cells(values: Iterable[object]) -> Cells:
    """Build cells from Python objects of any types."""
    values = list(values)
    types = set(map(type, values))
    if str not in types or not types <= {str, float, type(None)}:
        return _encode_objects(values)
    # Labels repeat, so only the distinct values are examined.
    indices = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return _encode_objects(indices)[np.fromiter(map(indices.get, values), np.int64, len(values))]


def _encode_objects(values: Iterable[object]) -> Cells:
    numbers, codes = [], []
    texts: dict[str, int] = {}
    for value in values:
        number, code = np.nan, -1
        if isinstance(value, str):
            pass  # the commonest type skips the other checks
        elif isinstance(value, bool | np.bool_):
            value = "true" if value else "false"
        elif isinstance(value, np.timedelta64):  # NumPy derives it from its integers
            value = value / np.timedelta64(1, "s")
        elif isinstance(value, int | np.integer) and abs(int(value)) >= MAX_EXACT_INTEGER:
            value = str(value)
        if isinstance(value, str):
            code = texts.setdefault(value, len(texts)) if value.strip() else -1
        elif isinstance(value, Real | Decimal):
            number = float(value)
        elif isinstance(value, datetime.timedelta):
            number = value.total_seconds()
        elif value is not None and str(value) not in ("<NA>", "NaT"):
            code = texts.setdefault(str(value), len(texts))
        numbers.append(number)
        codes.append(code)
    text_codes = np.array(codes, dtype=np.int32) if texts else None
    return Cells(np.array(numbers, dtype=np.float64), text_codes, list(texts))


def to_raw_column(values: Values) -> RawColumn:
    """Convert a NumPy array of any dtype. What is not copied is a view, so it owns no data."""
    values = values.view()
    if values.dtype.kind in "iu" and has_inexact_integers(values):
        return values
    if values.dtype.kind in "fiub":
        return Cells(np.ascontiguousarray(values, dtype=np.float64))
    if values.dtype.kind == "M":
        return values.astype(DATE_TYPE, copy=False)
    if values.dtype.kind == "m":
        return Cells(values / np.timedelta64(1, "s"))
    return build_cells(values.tolist())


def convert_long_integers(values: Values, as_text: bool) -> Cells:
    if not as_text:
        return Cells(values.astype(np.float64))
    integers, codes = np.unique(values, return_inverse=True)
    texts = list(map(str, integers.tolist()))
    return Cells(np.full(len(values), np.nan), codes.astype(np.int32), texts, declared_text=True)


class ColumnBuilder:
    """Concatenates batches in buffers that are resized in place, so no column is held twice."""

    def __init__(self, expected_row_count: int) -> None:
        self._last_batch: RawColumn = Cells(np.empty(0))
        # Preallocated, since the process keeps the memory that a growing buffer frees.
        self._values = np.empty(expected_row_count)
        self._codes = bytearray()
        self._texts: dict[str, int] = {}
        self._utc_offsets: list[Values] = []
        self._error: str | None = None
        self._row_count = 0

    def add(self, batch: RawColumn) -> None:
        self._last_batch = batch
        if isinstance(batch, ZonedDates):
            self._utc_offsets.append(batch.utc_offsets)
            batch = batch.local
        end = self._row_count + len(batch)
        if end > len(self._values):
            self._values.resize(end + end // 8, refcheck=False)
        values = batch.numbers if isinstance(batch, Cells) else batch.view(np.float64)
        self._values[self._row_count : end] = values
        if isinstance(batch, Cells):
            self._error = self._error or batch.error
            if batch.texts or self._texts:
                self._append_codes(batch)
        self._row_count = end

    def _append_codes(self, batch: Cells) -> None:
        if not self._texts:
            self._codes += np.full(self._row_count, -1, dtype=np.int32).tobytes()
        indices = [self._texts.setdefault(text, len(self._texts)) for text in batch.texts]
        self._codes += np.array([*indices, -1], dtype=np.int32)[batch.text_codes].tobytes()

    def build(self) -> RawColumn:
        self._values.resize(self._row_count, refcheck=False)
        if not isinstance(self._last_batch, Cells):
            dates = self._values.view(DATE_TYPE)
            offsets = self._utc_offsets
            return ZonedDates(dates, np.concatenate(offsets)) if offsets else dates
        return replace(
            self._last_batch,
            numbers=self._values,
            codes=np.frombuffer(self._codes, np.int32) if self._texts else None,
            texts=list(self._texts),
            error=self._error,
        )
