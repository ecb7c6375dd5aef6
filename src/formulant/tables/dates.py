"""Parsing of the common date formats, for a whole column at once."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from formulant.arrays import Floats
from formulant.tables.columns import DATE_TYPE, OFFSET_TYPE, Values

DateOrder = Literal["dmy", "mdy", "ymd"]

_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
_FIRST_FIELDS = {"dmy": "day", "mdy": "month", "ymd": "year"}
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, 9)
}
_TIME = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<meridiem>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +")
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH_NAME = r"(?P<month>[a-z]{3,9})\.?"
_FORMATS = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<year>\d{{4}})([-/. ])(?P<month>\d\d?|[a-z]{{3,9}})\2{_DAY}",
        rf"(?P<day>\d\d?)(?P<separator>[-/.]) ?(?P<month>\d\d?)(?P=separator) ?{_YEAR}",
        rf"{_DAY}[-/. ]*{_MONTH_NAME}[-/, ]*{_YEAR}",
        rf"{_MONTH_NAME}[-/ ]{_DAY}[-/, ]+{_YEAR}",
        r"(?P<year>[12]\d{3})[-/m](?P<month>\d\d|[a-z]{3,9})",
        r"(?P<month>\d\d?|[a-z]{3,9})[-/ ](?P<year>[12]\d{3})",
        r"(?P<year>[12]\d{3})[- ]?q(?P<quarter>[1-4])",
    )
]
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_DATE_NAME = re.compile(r"(.*[ _])?(date|datum|fecha|datetime)", re.IGNORECASE)
_SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "us")
_MAX_DATE_LENGTH = 60
# Fewer dates may be in chronological order by chance.
_MIN_CHRONOLOGY_LENGTH = 10


class ParsedDates(NamedTuple):
    local: Values  # NaT where the text is not a date
    utc_offsets: Values | None
    order: DateOrder | None
    error: str | None = None  # why the order is ambiguous; `local` is then provisional


class _DateFields(NamedTuple):
    """The fields of a date. If it has a `separator`, they are named as if the order were dmy."""

    year: str
    month: str
    day: str
    separator: str | None  # set only where the order is not evident: 01/02/2024, 24-01-15
    starts_with_day: bool  # in the order dmy; with a month's name, only `date_order` changes that

    def to_datetime(self, order: DateOrder) -> datetime | None:
        year, month, day, separator, starts_with_day = self
        if separator and order == "mdy":
            month, day = day, month
        elif order == "ymd" and starts_with_day and len(day) == len(year) == 2:
            year, day = day, year
        elif order == "ymd" and separator:
            return None
        century = 0 if len(year) > 2 else 2000 if int(year) < 69 else 1900
        month_number = int(month) if month.isdigit() else _MONTHS.get(month, 0)
        try:
            return datetime(century + int(year), month_number, int(day))
        except ValueError:
            return None


def is_date(text: str) -> bool:
    day_text, time_text = _split_timestamp(text)
    fields = _parse_fields(day_text)
    if fields is None or _parse_time(time_text) is None:
        return False
    return any(map(fields.to_datetime, _ORDERS))


def is_date_name(name: str) -> bool:
    return _DATE_NAME.fullmatch(name) is not None


def parse_dates(texts: Sequence[str], default_order: DateOrder | None) -> ParsedDates:
    """Parse `texts` in the order that they imply, or else in `default_order`."""
    shapes = set("\n".join(texts).translate(_DIGITS_TO_ZERO).split("\n"))
    if not texts or all(map(_ISO.fullmatch, shapes)):
        try:
            return ParsedDates(np.array(texts, dtype=DATE_TYPE), None, default_order)
        except ValueError:
            pass  # A day does not exist; the general path turns it into NaT.
    # A logger's timestamps are all distinct, but their days and their times of day repeat.
    days: dict[str, int] = {}
    times: dict[str, int] = {}
    day_codes, time_codes = [], []
    for day_text, time_text in map(_split_timestamp, texts):
        day_codes.append(days.setdefault(day_text, len(days)))
        time_codes.append(times.setdefault(time_text, len(times)))
    fields_by_day = {text: _parse_fields(text) for text in days}
    numeric_dates = {
        text: fields for text, fields in fields_by_day.items() if fields and fields.separator
    }
    order, error = _infer_order(numeric_dates, default_order)
    midnights = [fields and fields.to_datetime(order or "dmy") for fields in fields_by_day.values()]
    parsed_times = [_parse_time(text) or (None, None) for text in times]
    clock_times, offsets = np.array(parsed_times, dtype=OFFSET_TYPE).T
    local = np.array(midnights, dtype=DATE_TYPE)[day_codes] + clock_times[time_codes]
    has_offsets = offsets[~np.isnat(offsets)].any()
    return ParsedDates(local, offsets[time_codes] if has_offsets else None, order, error)


def convert_numeric_dates(numbers: Floats) -> Values | None:
    """Convert dates stored as 20240131, or as spreadsheet serial numbers from 1927 to 2099."""
    present = ~np.isnan(numbers)
    if not present.any():
        return None
    low, high = numbers[present].min(), numbers[present].max()
    dates = np.full(len(numbers), "NaT", dtype=DATE_TYPE)
    if low >= 10_000 and high <= 73_050:
        seconds = np.round(numbers[present] * 86_400).astype("timedelta64[s]")
        dates[present] = _SPREADSHEET_EPOCH + seconds
        return dates
    if low >= 1500_01_01 and high <= 2200_12_31:
        days, codes = np.unique(numbers[present].astype(np.int64), return_inverse=True)
        texts = [f"{day // 10_000}-{day // 100 % 100:02}-{day % 100:02}" for day in days.tolist()]
        dates[present] = parse_dates(texts, None).local[codes]
        return None if np.isnat(dates[present]).any() else dates
    return None


def _infer_order(
    dates: Mapping[str, _DateFields], default_order: DateOrder | None
) -> tuple[DateOrder | None, str | None]:
    """Return the order of the fields of `dates`, and an error message if it is ambiguous."""
    parsed = {order: [fields.to_datetime(order) for fields in dates.values()] for order in _ORDERS}
    valid_dates = {order: list(filter(None, values)) for order, values in parsed.items()}
    if len(valid_dates["ymd"]) < max(map(len, valid_dates.values())):
        del parsed["ymd"]  # A typo such as 32/01/24 is no evidence that the year comes first.
    # A text that is invalid in every order is a typo too.
    valid_indices = [
        index for index, row in enumerate(zip(*parsed.values(), strict=True)) if any(row)
    ]
    candidates = {
        order: valid_dates[order]
        for order in parsed
        if len(valid_dates[order]) == len(valid_indices)
    }
    if default_order and (default_order in candidates or not candidates):
        return default_order, None
    texts = list(dates)
    if not candidates:
        examples = {
            orders[0]: f"{texts[index]!r} has the {_FIRST_FIELDS[orders[0]]} first"
            for index in reversed(valid_indices)
            if len(orders := [order for order in parsed if parsed[order][index]]) < len(parsed)
        }
        conflict = ", but ".join(examples[order] for order in parsed if order in examples)
        return None, f"{conflict}. Correct the dates, or set `date_order`."
    if not valid_indices:
        return None, None
    valid_fields = [dates[texts[index]] for index in valid_indices]
    orders = _narrow_orders(candidates, valid_fields)
    if len(orders) == 1:
        return orders[0], None
    for index in valid_indices:
        if len({parsed[order][index] for order in orders}) > 1:
            alternatives = " or ".join(
                f"{parsed[order][index]:%Y-%m-%d} (`date_order={order}`)" for order in orders
            )
            return None, (
                f"the order of day, month and year is ambiguous: {texts[index]!r} may be"
                f" {alternatives}."
            )
    return None, None  # Every order gives the same dates.


def _narrow_orders(
    candidates: Mapping[DateOrder, Sequence[datetime]], dates: Sequence[_DateFields]
) -> list[DateOrder]:
    """Choose among the orders in which all `dates` are valid, by convention and by chronology."""
    orders = list(candidates)
    separator = dates[0].separator
    if "ymd" in orders and len(orders) > 1:
        if order := _find_chronological_order(candidates):
            return [order]
        # Hyphens often have the year first. Otherwise it is last, unless that field acts as a day.
        last_fields = {fields.year for fields in dates}
        is_day_last = last_fields == {"01"} or len(last_fields) > len({f.day for f in dates})
        if separator == "-" or is_day_last:
            return orders
        orders.remove("ymd")
    if len(orders) > 1 and separator == ".":
        return ["dmy"]  # No locale that separates with points puts the month first.
    if len(orders) > 1 and len({fields.year for fields in dates}) > 1:
        # The first day of each month, rather than the first days of each January.
        monthly_orders = [
            order for order in orders if all(date.day == 1 for date in candidates[order])
        ]
        return monthly_orders or orders
    return orders


def _find_chronological_order(
    candidates: Mapping[DateOrder, Sequence[datetime]],
) -> DateOrder | None:
    """Find the only order that sorts the dates, provided that it also gives the shortest span."""
    sorted_orders = [
        order
        for order, dates in candidates.items()
        if len(dates) >= _MIN_CHRONOLOGY_LENGTH
        and len({earlier < later for earlier, later in pairwise(dates)}) == 1
    ]
    shortest = min(candidates, key=lambda order: max(candidates[order]) - min(candidates[order]))
    return shortest if sorted_orders == [shortest] else None


def _split_timestamp(text: str) -> tuple[str, str]:
    """Split into the day and the time, which starts with the digits before the first colon."""
    colon_index = text.find(":")
    if colon_index < 2:
        return text, "0:00"
    start = colon_index - 1 - text[colon_index - 2].isdigit()
    return text[:start].rstrip("Tt, "), text[start:]


def _parse_fields(text: str) -> _DateFields | None:
    if len(text) > _MAX_DATE_LENGTH:
        return None
    text = _WEEKDAY.sub("", text.strip().lower())
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _FORMATS)), None)
    if match is None:
        return None
    groups = match.groupdict()
    month = groups.get("month") or str(3 * int(groups["quarter"]) - 2)
    starts_with_day = "day" in groups and match.start("day") == 0
    return _DateFields(
        groups["year"], month, groups.get("day", "1"), groups.get("separator"), starts_with_day
    )


def _parse_time(text: str) -> tuple[timedelta, timedelta] | None:
    """Return the time since local midnight, and the UTC offset."""
    match = _TIME.fullmatch(text.strip().lower())
    if match is None:
        return None
    hour = int(match["hour"])
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"] == "pm")
    seconds = float((match["second"] or "0").replace(",", "."))
    time = timedelta(hours=hour, minutes=int(match["minute"]), seconds=seconds)
    offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    return time, -offset if match["sign"] == "-" else offset
