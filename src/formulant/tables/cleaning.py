"""Conversion of a raw column to values, with a note on every change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from formulant.arrays import Floats, Integers
from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.formula.evaluation import format_number_label
from formulant.tables.cells import Cells, RawColumn, ZonedDates, convert_long_integers
from formulant.tables.columns import DATE_TYPE, OFFSET_TYPE, Kind, Values, as_labels
from formulant.tables.dates import DateOrder, convert_numeric_dates, parse_dates
from formulant.tables.inference import (
    has_colliding_integers,
    infer_kind,
    infer_missing_codes,
    mask_date_codes,
)
from formulant.tables.labels import choose_spellings, is_missing_label, match_spellings
from formulant.tables.names import clean_name, fold_text, format_count, format_list, join_words
from formulant.tables.numbers import (
    PLAIN_NUMBER,
    AmbiguousNumberError,
    infer_decimal_mark,
    is_below_limit,
    parse_number,
)
from formulant.tables.schema import ColumnSchema
from formulant.tables.table import format_column_note

_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_FORMAT_1_DATE_ORDERS: dict[bool | None, DateOrder] = {True: "dmy", False: "mdy"}
_BLOCK_ROWS = 50_000
_READ_AS_MISSING = "read as missing"


class CleanedColumn(NamedTuple):
    values: Values
    schema: ColumnSchema
    notes: Sequence[str] = ()
    utc_offsets: Values | None = None
    error: str | None = None  # an ambiguity, which is raised only if the column is used


class _ParsedTexts(NamedTuple):
    values: Floats  # the value of each text, then a NaN for the code -1
    codes_by_action: dict[str, list[int]]
    nondetect_codes: Sequence[int] = ()
    unit: str = ""  # the unit that most cells have
    error: str | None = None


def clean_column(
    name: str,
    raw: RawColumn,
    row_numbers: Integers,
    stored: ColumnSchema | None,
    config: ReadConfig,
) -> CleanedColumn:
    """Convert a column by the `stored` rules, or else by inferred ones. `config` overrides both."""
    is_categorical = name in config.categorical
    if isinstance(raw, np.ndarray) and raw.dtype.kind in "iu":
        as_text = stored.kind == "text" if stored else is_categorical or has_colliding_integers(raw)
        raw = convert_long_integers(raw, as_text)
    if not isinstance(raw, Cells):
        kind: Kind = "text" if is_categorical else "date"
        schema = stored or ColumnSchema(name, kind, is_local_time=not is_categorical)
        return _convert_typed_dates(raw, schema)
    schema = _apply_config(stored or ColumnSchema(name, "number"), config)
    cells, notes = _clear_missing_labels(raw, row_numbers, schema)
    if stored is None:
        kind = "text" if is_categorical else infer_kind(name, cells)
        keeps_na = cells.declared_text and any(map(is_missing_label, cells.texts))
        schema = structs.replace(
            schema, kind=kind, is_local_time=kind == "date", keeps_na_labels=keeps_na
        )
    if schema.kind == "number":
        column = _clean_numbers(cells, row_numbers, schema, config, is_training=stored is None)
    elif schema.kind == "date":
        column = _clean_dates(cells, row_numbers, schema)
    else:
        column = _clean_labels(cells, row_numbers, schema, cells.declared_text or is_categorical)
    error = cells.error or column.error
    return column._replace(
        notes=[format_column_note(name, note) for note in (*notes, *column.notes)],
        error=error and format_column_note(name, error),
    )


def _apply_config(schema: ColumnSchema, config: ReadConfig) -> ColumnSchema:
    if config.decimal or config.date_order:
        schema = structs.replace(
            schema,
            decimal=config.decimal or schema.decimal,
            date_order=config.date_order or schema.date_order,
        )
    if not config.missing:
        return schema
    labels = () if config.missing == ("none",) else tuple(map(clean_name, config.missing))
    codes = _expand_codes(float(label) for label in labels if PLAIN_NUMBER.fullmatch(label))
    return structs.replace(schema, missing_codes=codes, missing_labels=labels)


def _expand_codes(codes: Iterable[float]) -> tuple[float, ...]:
    """Add each code's other precision: -999.9 is -999.9000244140625 once stored as float32."""
    expanded = []
    for code in codes:
        expanded.append(code)
        # Integers are exempt: 99999999 is 1e8 in float32, which is a plausible value.
        if not format_number_label(code).lstrip("-").isdigit():
            with np.errstate(over="ignore"):
                single = np.float32(code)
            expanded += [float(str(single)), float(single)] if np.isfinite(single) else []
    return tuple(dict.fromkeys(expanded))


def _clear_missing_labels(
    cells: Cells, row_numbers: Integers, schema: ColumnSchema
) -> tuple[Cells, list[str]]:
    """Empty the cells that `missing` names, so that they do not affect the column's kind."""
    if not schema.missing_labels:
        return cells, []
    codes = [code for code, text in enumerate(cells.texts) if text.strip() in schema.missing_labels]
    is_named = np.isin(cells.text_codes, codes) | np.isin(cells.numbers, schema.missing_codes)
    if not is_named.any():
        return cells, []
    cleared = replace(
        cells,
        numbers=np.where(is_named, np.nan, cells.numbers),
        codes=np.where(is_named, np.int32(-1), cells.text_codes),
    )
    subject = "the values in `missing`"
    return cleared, [_format_note(subject, _READ_AS_MISSING, row_numbers[is_named])]


def _clean_numbers(
    cells: Cells, row_numbers: Integers, schema: ColumnSchema, config: ReadConfig, is_training: bool
) -> CleanedColumn:
    values, notes = cells.numbers, []
    parsed = _ParsedTexts(np.empty(0), {})
    if cells.texts:
        mark = config.decimal or _choose_decimal_mark(cells) or schema.decimal
        parsed = _parse_texts(cells, row_numbers, mark)
        values = np.where(cells.text_codes < 0, values, parsed.values[cells.text_codes])
    low, high = _compute_range(values)
    if low == -np.inf or high == np.inf:
        is_infinite = np.isinf(values)
        notes.append(_format_note("infinity", _READ_AS_MISSING, row_numbers[is_infinite]))
        values = np.where(is_infinite, np.nan, values)
        low, high = _compute_range(values)
    is_inferred = is_training and not config.missing
    if is_inferred and (codes := infer_missing_codes(values, low, high)):
        schema = structs.replace(schema, missing_codes=_expand_codes(codes))
    if schema.missing_codes and (is_code := np.isin(values, schema.missing_codes)).any():
        found = join_words([_format_code(code) for code in np.unique(values[is_code]).tolist()])
        note = _format_note(found, _READ_AS_MISSING, row_numbers[is_code])
        notes.append(f"{note} To keep such codes, set `missing=none`." if is_inferred else note)
        values = np.where(is_code, np.nan, values)
    if is_training:
        schema = structs.replace(
            schema,
            nondetect_value=_compute_nondetect_value(values, low),
            is_percentage=parsed.unit == "%",
        )
    codes_by_action = parsed.codes_by_action
    if parsed.nondetect_codes:
        substitute = schema.nondetect_value or 0.0
        values[np.isin(cells.text_codes, parsed.nondetect_codes)] = substitute
        action = f"read as {substitute:g}, half the lowest positive value"
        codes_by_action[action] = list(parsed.nondetect_codes)
    notes += _format_text_notes(cells, row_numbers, codes_by_action)
    return CleanedColumn(values, schema, notes, error=parsed.error)


def _compute_range(values: Floats) -> tuple[float, float]:
    return np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)


def _compute_nondetect_value(values: Floats, low: float) -> float | None:
    """Return half the lowest positive value. `low` is the lowest value before codes are removed."""
    if low <= 0:
        # As unsigned integers, positive floats keep their order, and lie below negative ones and
        # NaN. Subtracting 1 wraps zero around. A mask of the signs would take ten times as long.
        blocks = np.array_split(values.view(np.uint64), len(values) // _BLOCK_ROWS + 1)
        bits = np.array([(block - np.uint64(1)).min() for block in blocks]).min(keepdims=True)
        low = (bits + np.uint64(1)).view(np.float64)[0]
    return float(low) / 2 if 0 < low < np.inf else None


def _choose_decimal_mark(cells: Cells) -> str | None:
    mark = infer_decimal_mark(cells.texts) or cells.decimal_mark
    return "." if mark is None and (cells.numbers > np.floor(cells.numbers)).any() else mark


def _parse_texts(cells: Cells, row_numbers: Integers, mark: str | None) -> _ParsedTexts:
    if all(map(str.isdecimal, cells.texts)):  # such as a million timestamps in nanoseconds
        return _ParsedTexts(np.array([*map(float, cells.texts), np.nan]), {})
    values = np.full(len(cells.texts) + 1, np.nan)
    codes_by_action: dict[str, list[int]] = {}
    codes_by_unit: dict[str, list[int]] = {}
    nondetect_codes, majority_unit, error = [], "", None
    counts = cells.count_texts()
    for code in np.flatnonzero(counts).tolist():
        text = cells.texts[code]
        try:
            number = parse_number(text, mark)
        except AmbiguousNumberError:
            error = (
                f"the comma of {text!r} in row {row_numbers[np.argmax(cells.text_codes == code)]}"
                " may mark decimals (`decimal=,`) or thousands (`decimal=.`)."
            )
            number = parse_number(text, mark := ".")
        if number is None:
            word = fold_text(text)
            values[code] = _BOOLEAN_VALUES.get(word, np.nan)
            if is_below_limit(word):
                nondetect_codes.append(code)
            elif word not in _BOOLEAN_VALUES:
                codes_by_action.setdefault(_READ_AS_MISSING, []).append(code)
            continue
        values[code] = number.value
        if number.form == "below":
            values[code] = number.value - abs(number.value) / 2
            codes_by_action.setdefault("read as half the limit", []).append(code)
        elif number.form == "above":
            codes_by_action.setdefault("read as the limit", []).append(code)
        if number.unit:
            codes_by_unit.setdefault(number.unit, []).append(code)
        elif mark == "," and abs(number.value) >= 1000 and "." in text and "," not in text:
            codes_by_action.setdefault("read with the point marking thousands", []).append(code)
    number_count = np.count_nonzero(~np.isnan(cells.numbers)) + counts[~np.isnan(values[:-1])].sum()
    for unit, codes in codes_by_unit.items():
        # A unit that only a minority of cells has may differ from the unit of the others.
        is_majority = 2 * counts[codes].sum() > number_count
        action = "read without the unit" if is_majority else _READ_AS_MISSING
        codes_by_action.setdefault(action, []).extend(codes)
        if is_majority:
            majority_unit = unit
        else:
            values[codes] = np.nan
    return _ParsedTexts(values, codes_by_action, nondetect_codes, majority_unit, error)


def _clean_dates(cells: Cells, row_numbers: Integers, schema: ColumnSchema) -> CleanedColumn:
    default_order = schema.date_order or _FORMAT_1_DATE_ORDERS.get(schema.day_first)
    parsed = parse_dates(cells.texts, default_order)
    values = np.append(parsed.local, np.array("NaT", DATE_TYPE))[cells.text_codes]
    invalid_codes = np.flatnonzero(np.isnat(parsed.local)).tolist()
    action = f"not a date, and {_READ_AS_MISSING}"
    notes = _format_text_notes(cells, row_numbers, {action: invalid_codes})
    if (is_number := ~np.isnan(cells.numbers)).any():
        numeric_dates = convert_numeric_dates(mask_date_codes(cells.numbers))
        if numeric_dates is not None:
            values[is_number] = numeric_dates[is_number]
        if (is_invalid := is_number & np.isnat(values)).any():
            action = f"not dates, and {_READ_AS_MISSING}"
            notes.append(_format_note("numbers", action, row_numbers[is_invalid]))
    dates: Values | ZonedDates = values
    if parsed.utc_offsets is not None:
        offsets = np.append(parsed.utc_offsets, np.zeros(1, OFFSET_TYPE))[cells.text_codes]
        dates = ZonedDates(values, offsets)
    column = _convert_typed_dates(dates, structs.replace(schema, date_order=parsed.order))
    return column._replace(notes=notes, error=parsed.error)


def _convert_typed_dates(dates: Values | ZonedDates, schema: ColumnSchema) -> CleanedColumn:
    if schema.kind == "number":
        raise InputError(f"Column {schema.name!r} must hold numbers, but it holds dates.")
    if isinstance(dates, ZonedDates):
        if schema.is_local_time:
            return CleanedColumn(dates.local, schema, utc_offsets=dates.utc_offsets)
        dates = dates.local - dates.utc_offsets
    return CleanedColumn(as_labels(dates) if schema.kind == "text" else dates, schema)


def _clean_labels(
    cells: Cells, row_numbers: Integers, schema: ColumnSchema, keep_digits: bool
) -> CleanedColumn:
    is_number = ~np.isnan(cells.numbers)
    numbers, number_codes = np.unique(cells.numbers[is_number], return_inverse=True)
    texts = [*map(clean_name, cells.texts), *map(format_number_label, numbers.tolist())]
    codes = cells.text_codes.copy()
    codes[is_number] = len(cells.texts) + number_codes
    if schema.labels:
        spellings = match_spellings(
            texts, schema.labels, schema.keeps_na_labels, schema.exact_labels
        )
    else:
        counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
        spellings = choose_spellings(texts, counts, schema.keeps_na_labels, keep_digits)
    labels = [spellings.get(text, text) for text in texts]
    changed_codes = [code for code, text in enumerate(texts) if text != labels[code]]
    missing_codes = [code for code in changed_codes if not labels[code]]
    encoded = Cells(cells.numbers, codes, texts)
    notes = _format_text_notes(encoded, row_numbers, {_READ_AS_MISSING: missing_codes})
    merged_codes = [code for code in changed_codes if labels[code]]
    if merged_codes and len(merged_rows := row_numbers[np.isin(codes, merged_codes)]):
        # The labels are not quoted: a result must hold none that its model does not use.
        action = "read as the usual spelling of their label"
        notes.append(_format_note("variant spellings", action, merged_rows))
    return CleanedColumn(np.array([*labels, ""], dtype=object)[codes], schema, notes)


def _format_text_notes(
    cells: Cells, row_numbers: Integers, codes_by_action: Mapping[str, list[int]]
) -> list[str]:
    notes = []
    for action, codes in codes_by_action.items():
        if codes and (is_affected := np.isin(cells.text_codes, codes)).any():
            # `texts` also has those of the rows that `where` dropped.
            found_codes = np.flatnonzero(cells[is_affected].count_texts()).tolist()
            texts = format_list((cells.texts[code].strip() for code in found_codes), max_items=3)
            notes.append(_format_note(texts, action, row_numbers[is_affected]))
    return notes


def _format_code(code: float) -> str:
    return f"{code:.0f}" if code.is_integer() and abs(code) < 1e15 else f"{code:.7g}"


def _format_note(subject: str, action: str, row_numbers: Integers) -> str:
    return f"{subject} {action} ({format_row_numbers(row_numbers)})."


def format_row_numbers(row_numbers: Integers) -> str:
    """Format as `row 4`, `rows 4 and 9` or `25 rows, the first is row 4`."""
    if len(row_numbers) > 3:
        return f"{format_count(len(row_numbers), 'row')}, the first is row {row_numbers[0]}"
    return f"row{'s' * (len(row_numbers) > 1)} {format_list(row_numbers.tolist())}"
