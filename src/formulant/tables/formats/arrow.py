"""Conversions between Arrow arrays and columns.

Arrow's own conversions to and from NumPy and Python import pandas, which takes longer than the
rest of a small prediction, so these use the buffers directly.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from formulant.arrays import MAX_EXACT_INTEGER, Booleans, Floats, Integers
from formulant.tables.cells import Cells, RawColumn, ZonedDates, build_cells
from formulant.tables.columns import DATE_TYPE, Values, factorize, get_kind, is_missing

_PLAIN_NUMBER_PATTERNS = {
    mark: rf"^-?(0|[1-9][0-9]{{0,14}})([{mark}][0-9]+)?([eE][-+]?[0-9]{{1,3}})?$" for mark in ".,"
}


def from_arrow(array: Any) -> RawColumn:
    """Convert an array of any type. Strings and dictionaries become labels."""
    data_type = array.type
    if pa.types.is_timestamp(data_type) or pa.types.is_date(data_type):
        timestamps = array.cast(pa.timestamp("us", getattr(data_type, "tz", None)), safe=False)
        if timestamps.type.tz in (None, "UTC"):
            return _to_dates(timestamps)
        local = pc.local_timestamp(timestamps)
        offsets = _view_buffer(local, DATE_TYPE) - _view_buffer(timestamps, DATE_TYPE)
        return ZonedDates(
            _to_dates(local), np.where(_is_null(local), np.timedelta64(0, "us"), offsets)
        )
    if pa.types.is_floating(data_type):
        return Cells(to_floats(array))
    if pa.types.is_integer(data_type) or pa.types.is_decimal(data_type):
        if exceeds_exact_integers(array):
            return parse_strings(array.cast(pa.string()), ".")
        return Cells(to_floats(array))
    if is_string_type(data_type):
        array = array.cast(pa.string()).dictionary_encode()
    if pa.types.is_dictionary(array.type):
        texts = array.dictionary.cast(pa.string()).to_pylist()
        indices = _view_buffer(array.indices.cast(pa.int32()), "int32")
        codes = np.where(_is_null(array), -1, indices)
        return Cells(np.full(len(array), np.nan), codes, texts, declared_text=True)
    return build_cells(array.to_pylist())


def is_string_type(data_type: Any) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def parse_strings(strings: Any, decimal_mark: str) -> Cells:
    """Parse the plain numbers in `strings`, and leave all other text to cleaning."""
    # Labels and dates repeat, so a column of them is parsed by its distinct values.
    sample = strings[:1_000]
    if len(strings) > 1_000 and not strings.null_count:
        is_plain = _to_booleans(pc.match_substring_regex(sample, r"^-?[0-9]*[.,][0-9]+$"))
        if not is_plain.any():
            encoded = strings.dictionary_encode()
            cells = _parse_each_string(encoded.dictionary, decimal_mark)
            return cells[_view_buffer(encoded.indices, "int32")]
    return _parse_each_string(strings, decimal_mark)


def _parse_each_string(strings: Any, decimal_mark: str) -> Cells:
    strings = pc.ascii_trim_whitespace(strings)
    is_plain = pc.match_substring_regex(strings, _PLAIN_NUMBER_PATTERNS[decimal_mark])
    plain_strings = strings.filter(is_plain)
    if decimal_mark == ",":
        plain_strings = pc.replace_substring(plain_strings, ",", ".")
    numbers = np.full(len(strings), np.nan)
    numbers[_to_booleans(is_plain)] = to_floats(plain_strings)
    is_text = pc.and_not(pc.binary_length(strings).cast(pa.bool_()), is_plain)
    texts = strings.filter(is_text).dictionary_encode()
    if not len(texts):
        return Cells(numbers)
    codes = np.full(len(strings), -1, dtype=np.int32)
    codes[_to_booleans(is_text)] = _view_buffer(texts.indices, "int32")
    return Cells(numbers, codes, texts.dictionary.to_pylist())


def exceeds_exact_integers(array: Any) -> bool:
    """Return whether a numeric array has a magnitude at which floats lose integer digits."""
    return any(
        (np.abs(_view_floats(chunk)) >= MAX_EXACT_INTEGER).any() for chunk in _get_chunks(array)
    )


def contains_long_integer(data: Any) -> bool:
    """Return whether the UTF-8 buffer `data` contains an integer of 16 or more digits."""
    offsets = pa.py_buffer(np.array([0, data.size], dtype=np.int32))
    text = pa.StringArray.from_buffers(1, offsets, data)
    return bool(_to_booleans(pc.match_substring_regex(text, r"(^|[^0-9.])[0-9]{16}"))[0])


def to_floats(array: Any) -> Floats:
    """Return a writable copy of `array`, with NaN for nulls."""
    return np.concatenate([np.empty(0), *map(_view_floats, _get_chunks(array))])


def to_arrow(values: Values) -> Any:
    """Convert a column, with nulls for missing values."""
    if get_kind(values) == "text":
        return build_dictionary_array(*factorize(values))
    is_valid = ~is_missing(values)
    if get_kind(values) == "date":
        return _build_array(pa.timestamp("us"), values.astype(DATE_TYPE).view(np.int64), is_valid)
    return _build_array(pa.float64(), values.astype(np.float64, copy=False), is_valid)


def build_dictionary_array(labels: Iterable[str], codes: Integers) -> Any:
    """Build an array of `labels[code]`, with a null where the code is -1."""
    encoded = [label.encode() for label in labels]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    dictionary = pa.StringArray.from_buffers(
        len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    )
    indices = _build_array(pa.int32(), np.maximum(codes, 0).astype(np.int32), codes >= 0)
    return pa.DictionaryArray.from_arrays(indices, dictionary)


def _build_array(data_type: Any, values: Values, is_valid: Booleans) -> Any:
    buffers = np.packbits(is_valid, bitorder="little"), np.ascontiguousarray(values)
    return pa.Array.from_buffers(data_type, len(values), list(map(pa.py_buffer, buffers)))


def _view_buffer(array: Any, dtype: str) -> Values:
    """Return a view of a fixed-width array. The values at its nulls are arbitrary."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + array.offset)[array.offset :]


def _get_chunks(array: Any) -> Any:
    return array.chunks if isinstance(array, pa.ChunkedArray) else [array]


def _view_floats(array: Any) -> Floats:
    floats = array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
    values = _view_buffer(floats, "float64")
    return np.where(_is_null(array), np.nan, values) if array.null_count else values


def _to_dates(timestamps: Any) -> Values:
    dates = _view_buffer(timestamps, DATE_TYPE)
    return np.where(_is_null(timestamps), np.datetime64("NaT", "us"), dates)


def _is_null(array: Any) -> Booleans:
    if not array.null_count:
        return np.zeros(len(array), dtype=bool)
    return _view_buffer(array.is_null().cast(pa.uint8()), "bool")


def _to_booleans(array: Any) -> Booleans:
    return _view_buffer(array.cast(pa.uint8()), "bool") & ~_is_null(array)
