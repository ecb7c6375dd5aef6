"""The columns that give the time of each row: dates, a step counter, or the parts of a date."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.config.parsers import parse_names
from formulant.errors import InputError
from formulant.forecast.calendar import Timestamps
from formulant.forecast.config import Period
from formulant.tables import Table, Values, find_date_column, is_missing
from formulant.tables.names import format_list
from formulant.tables.time.timeline import get_time_column

type DateParts = dict[str, str]
"""The column of each unit, from the largest unit to the smallest."""

_NAME_PATTERNS = {
    "year": "year|yr|yy|yyyy",
    "quarter": "quarter|qtr",
    "month": "month|mon|mo|mm",
    "iso_week": "week|wk|isoweek",
    "epi_week": "week|wk|epiweek",
    "day_of_year": "dayofyear|doy|yday|jday|julianday|day",
    "day": "day|dd|dy|dayofmonth",
    "hour": "hour|hr|hh|time|timeofday",
    "minute": "minute|min|mn|mm",
    "second": "second|sec|ss",
}
_SUBUNITS = {
    "year": ("month", "day_of_year", "iso_week", "epi_week", "quarter"),
    "month": ("day",),
    **dict.fromkeys(("date", "day", "day_of_year"), ("hour",)),
    "hour": ("minute",),
    "minute": ("second",),
}
# The minimum and maximum of each unit. Some loggers count hours from 1 to 24.
_RANGES = {
    "year": (0, 9999), "quarter": (1, 4), "month": (1, 12), "iso_week": (0, 53),
    "epi_week": (0, 53), "day_of_year": (1, 366), "day": (1, 31), "hour": (0, 24),
    "minute": (0, 60), "second": (0, 60),
}  # fmt: skip
_SECONDS = {"hour": 3600, "minute": 60, "second": 1}
_WEEK_STARTS = {"iso_week": "Mon", "epi_week": "Sun"}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?")
_COUNTER_NAME = re.compile(r"t|time|step|year|yr|quarter|month|week|day|hour|period", re.IGNORECASE)


def find_time_columns(
    table: Table, date: str | None, period: Period | None, target: str, inputs: Collection[str]
) -> tuple[str | None, DateParts]:
    """Return the column that orders the rows, and all the parts if it holds only part of the time.

    `date` names one column, or the parts separated by commas.
    """
    table = _drop_columns(table, [target])
    if date and date not in table.columns and len(names := parse_names(date)) > 1:
        parts = _assign_units(table, [table.resolve_name(name) for name in names])
        return next(iter(parts.values())), parts
    if name := (date and table.resolve_name(date)) or find_date_column(table):
        return name, _find_parts(table, name, period)

    year = next(_find_columns(table, "year"), None)
    parts = _find_parts(table, year, period) if year else {}
    if parts and _is_unique(_assemble_times(table, parts)[0]):
        return year, parts
    table = _drop_columns(table, inputs)
    if counter := next((name for name in table.names if _is_step_counter(table, name)), None):
        return counter, {}
    if parts and year not in inputs:
        return year, parts  # the repeated times are averaged, or else reported
    day, month = (next(_find_columns(table, unit), None) for unit in ("day", "month"))
    if day and not month and (parts := _find_parts(table, day, period)):
        return day, parts
    _check_row_order(table, year)
    return None, {}


def read_timestamps(table: Table, date: str, parts: DateParts) -> Timestamps:
    """Read the `parts` if `table` has them, or else the column `date`."""
    if not parts or not set(parts.values()) <= set(table.names):
        get_time_column(table, date)  # validates the column
        return Timestamps(table[date], table.utc_offsets.get(date), table.row_numbers)
    times, is_invalid = _assemble_times(table, parts)
    if is_invalid.any():
        raise InputError(
            f"Columns {format_list(parts.values())} do not form a valid date in row"
            f" {table.row_numbers[np.argmax(is_invalid)]}."
        )
    if "year" in parts:
        years = np.unique(table[date][~is_missing(times)])
        if (years < 100).all() and (np.diff(years) > 50).any():
            raise InputError(f"Column {date!r} spans two centuries, so it needs four-digit years.")
    return Timestamps(times, None, table.row_numbers)


def _drop_columns(table: Table, names: Collection[str]) -> Table:
    """Unlike `Table.select`, this does not raise the errors of ambiguous columns."""
    columns = {name: values for name, values in table.columns.items() if name not in names}
    return replace(table, columns=columns)


def _matches_unit(name: str, unit: str) -> bool:
    return re.fullmatch(_NAME_PATTERNS[unit], re.sub(r"[\W_]", "", name).lower()) is not None


def _find_columns(table: Table, unit: str) -> Iterator[str]:
    for name in table.names:
        # A number in a column `time` is more often a duration than an hour.
        is_duration = name.lower() == "time" and table.get_kind(name) == "number"
        is_readable = table.get_kind(name) != "date" and name not in table.errors
        is_day_of_month = (
            unit == "day_of_year"
            and _matches_unit(name, "day")
            and any(_find_columns(table, "month"))
        )
        if _matches_unit(name, unit) and is_readable and not (is_duration or is_day_of_month):
            yield name


def _get_leading_unit(table: Table, name: str) -> str | None:
    if table.get_kind(name) == "date":
        return "date"
    return next((unit for unit in ("year", "day") if _matches_unit(name, unit)), None)


def _assign_units(table: Table, names: list[str]) -> DateParts:
    """Assign each column the unit that its name suggests, or else the next smaller one."""
    unit = _get_leading_unit(table, names[0]) or "year"
    parts = {unit: names[0]}
    for name in names[1:]:
        if not (subunits := _SUBUNITS.get(unit)):
            raise InputError(f"`date` has no unit for {name!r} after {parts[unit]!r}.")
        unit = next((unit for unit in subunits if _matches_unit(name, unit)), subunits[0])
        parts[unit] = name
    return parts


def _find_parts(table: Table, name: str, period: Period | None) -> DateParts:
    """Return the columns that resolve the most times within column `name`, or none."""
    unit = _get_leading_unit(table, name)
    if unit is None or name in table.utc_offsets or _is_unique(table[name]):
        return {}

    def generate_candidates(parts: DateParts) -> Iterator[DateParts]:
        yield parts
        for subunit in _SUBUNITS.get(list(parts)[-1], ()):
            if subunit not in _SECONDS or period in (None, "hour"):
                for column in _find_columns(table, subunit):
                    if column not in parts.values():
                        yield from generate_candidates(parts | {subunit: column})

    def rank(parts: DateParts) -> tuple[int, bool, int]:
        times = _assemble_times(table, parts)[0]
        return len(np.unique(times[~is_missing(times)])), "day" in parts, -len(parts)

    parts = max(generate_candidates({unit: name}), key=rank)
    return parts if len(parts) > 1 else {}


def _assemble_times(table: Table, parts: Mapping[str, str]) -> tuple[Values, Booleans]:
    """Return the times, and a mask of the rows whose parts are all present but invalid.

    Without a year or a date, the times are numbers of days.
    """
    values = {unit: _read_part(table, name, unit) for unit, name in parts.items() if unit != "date"}
    is_present = np.logical_and.reduce([~is_missing(table[name]) for name in parts.values()])
    is_valid = is_present.copy()
    for unit, numbers in values.items():
        low, high = _RANGES[unit] if unit != next(iter(parts)) or unit == "year" else (0, np.inf)
        is_valid &= (low <= numbers) & (numbers <= high) & ((numbers % 1 == 0) | (unit in _SECONDS))
    values = {unit: np.where(is_valid, numbers, 1) for unit, numbers in values.items()}
    seconds = sum(values.get(unit, np.zeros(len(table))) * size for unit, size in _SECONDS.items())
    if not parts.keys() & {"date", "year"}:
        return np.where(is_valid, values["day"] + seconds / 86_400, np.nan), is_present & ~is_valid
    if "date" in parts:
        days = table[parts["date"]]
    else:
        days, is_existing = _assemble_days(values)
        is_valid &= is_existing
    times = days.astype("M8[us]") + np.round(1e6 * np.asarray(seconds)).astype("m8[us]")
    return np.where(is_valid, times, np.datetime64("NaT", "us")), is_present & ~is_valid


def _assemble_days(values: Mapping[str, Floats]) -> tuple[Values, Booleans]:
    """Return the first day that the parts denote, and whether it exists."""

    def get_offset(unit: str) -> Values:
        return np.asarray(values.get(unit, 1), np.int64) - 1

    years = (values["year"].astype(np.int64) - 1970).astype("M8[Y]")
    months = years + (get_offset("month") + 3 * get_offset("quarter")).astype("m8[M]")
    days = months + (get_offset("day") + get_offset("day_of_year")).astype("m8[D]")
    is_existing = (
        days.astype("M8[M]") == months if "day" in values else days.astype("M8[Y]") == years
    )
    for unit in values.keys() & _WEEK_STARTS.keys():
        # Week 1 contains 4 January.
        january_4 = days + np.timedelta64(3, "D")
        days = np.busday_offset(january_4, get_offset(unit), "backward", _WEEK_STARTS[unit])
    return days, is_existing


def _read_part(table: Table, name: str, unit: str) -> Floats:
    if table.get_kind(name) == "number":
        return table[name]
    labels, indices = np.unique(table[name].astype(str), return_inverse=True)
    return np.array([_parse_part(label.strip().lower(), unit) for label in labels], float)[indices]


def _parse_part(text: str, unit: str) -> float:
    """Parse `03`, `March`, `Q1` or `13:30`. Return NaN for anything else."""
    if unit == "month" and text[:3] in _MONTHS:
        return _MONTHS.index(text[:3]) + 1
    if unit == "hour" and (match := _TIME_OF_DAY.fullmatch(text)):
        hours = int(match[1]) % 12 + 12 * (match[4] == "pm") if match[4] else int(match[1])
        return hours + int(match[2]) / 60 + float(match[3] or 0) / 3600
    match = re.fullmatch(r"[qwm]?(\d+)", text)
    return int(match[1]) if match else np.nan


def _is_unique(values: Values) -> bool:
    present = values[~is_missing(values)]
    return len(np.unique(present)) == len(present) > 1


def _is_step_counter(table: Table, name: str) -> bool:
    is_numeric = table.get_kind(name) == "number" and name not in table.errors
    if not (_COUNTER_NAME.fullmatch(name) and is_numeric and _is_unique(table[name])):
        return False
    values = table[name][~np.isnan(table[name])]
    descent_count = np.count_nonzero(np.diff(values) < 0)
    if descent_count in (0, len(values) - 1) or _matches_unit(name, "year"):
        return True
    # A shuffled counter is evenly spaced, unlike a measured duration. With a single descent, it is
    # an hour or a day that wraps around.
    intervals = np.diff(np.sort(values))
    is_cyclic = any(_matches_unit(name, unit) for unit in ("month", "iso_week", "day", "hour"))
    is_even = np.mean(np.isclose(intervals, np.median(intervals), 0.01, 0)) > 0.8
    return bool(is_even) and not (is_cyclic and descent_count == 1)


def _check_row_order(table: Table, year: str | None) -> None:
    """Raise `InputError` if calendar columns, too coarse to sort by, contradict the row order."""
    for unit in ("year", "quarter", "month", "iso_week", "day", "hour"):
        for name in _find_columns(table, unit):
            changes = np.diff(_read_part(table, name, unit))
            # Any smaller unit wraps around, but it still rises more often than it falls.
            max_descents = 0 if name == year else np.count_nonzero(changes > 0) + 1
            if np.count_nonzero(changes < 0) > max_descents:
                raise InputError(
                    f"By column {name!r} the rows are not one series in time order, and its values"
                    " repeat. Sort the rows, name the columns of the full date with `date`, or"
                    " the column that separates several series with `series=COL`."
                )
            if np.any(changes > 0):
                return
