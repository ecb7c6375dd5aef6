"""The regular time grid of a series, and the seasons that its step usually has."""

from dataclasses import dataclass, replace
from datetime import UTC
from typing import Literal
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from msgspec import structs

from formulant.arrays import Booleans, Floats, Integers
from formulant.errors import InputError
from formulant.forecast.config import Period
from formulant.forecast.schedule import DAY_MICROSECONDS, FIRST_MONDAY, Schedule
from formulant.tables import Values, is_missing

DAYS_PER_YEAR = 365.25

_MAX_STEPS = 2_000_000
_ONE_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64("1970-01-01")
_PERIOD_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_PERIOD_MICROSECONDS = {
    "hour": DAY_MICROSECONDS // 24,
    "day": DAY_MICROSECONDS,
    "week": 7 * DAY_MICROSECONDS,
}


@dataclass(frozen=True)
class Timestamps:
    """The times of some rows: numbers, or dates on the local clock."""

    local: Values
    utc_offsets: Values | None
    row_numbers: Integers

    @property
    def instants(self) -> Values:
        return self.local if self.utc_offsets is None else self.local - self.utc_offsets

    @property
    def order(self) -> Integers:
        """The indices of the rows that have a time, from the earliest instant on."""
        return np.argsort(self.instants, kind="stable")[: np.count_nonzero(~is_missing(self.local))]

    def take(self, rows: Integers | Booleans) -> Timestamps:
        utc_offsets = None if self.utc_offsets is None else self.utc_offsets[rows]
        return Timestamps(self.local[rows], utc_offsets, self.row_numbers[rows])

    def round_down(self, period: Period | None) -> Timestamps:
        """Return the start of each `period` on the local clock. A week starts on Monday."""
        if period is None:
            return self
        if period in _PERIOD_MONTHS:
            months = self.local.astype("M8[M]")
            starts = months - months.astype(np.int64) % _PERIOD_MONTHS[period]
        else:
            length = np.timedelta64(_PERIOD_MICROSECONDS[period], "us")
            starts = self.local - (self.local - FIRST_MONDAY) % length
        return replace(self, local=starts.astype("M8[us]"))


class Calendar(msgspec.Struct, frozen=True, omit_defaults=True):
    """A time grid. A tick is a time as a number of `unit`s."""

    unit: Literal["number", "microsecond", "weekday", "month"]
    step: float
    last_tick: float = msgspec.field(name="last")
    day: int = 1
    """The day of the month, where `unit` is a month; 31 is the last day of any month."""
    utc_offset: int | None = None
    """That of the last row, in microseconds, if the grid is in UTC; None for the local clock."""
    time_zone: str | None = None
    """The IANA zone, if it is known, which gives the UTC offsets of future steps."""
    schedule: Schedule | None = None
    """If some hours or days are never observed, a tick is one of the others instead."""

    @classmethod
    def from_timestamps(cls, timestamps: Timestamps, period: Period | None = None) -> Calendar:
        """Return the grid one step before `timestamps`, which are sorted.

        The step is `period`, or else it is inferred.
        """
        if period in _PERIOD_MONTHS:
            calendar = cls("month", float(_PERIOD_MONTHS[period]), 0.0)
        elif period:
            is_utc = period == "hour" and timestamps.utc_offsets is not None
            step = float(_PERIOD_MICROSECONDS[period])
            calendar = cls("microsecond", step, 0.0, utc_offset=0 if is_utc else None)
        elif timestamps.local.dtype.kind == "M":
            calendar = _infer_date_unit(timestamps)
        else:
            calendar = cls("number", 1.0, 0.0)
        ticks = calendar.compute_ticks(timestamps.round_down(period))
        step = calendar.step if period else _infer_step(ticks, calendar.unit == "number")
        return structs.replace(calendar, step=step, last_tick=float(ticks.min()) - step)

    def restrict_to_observed(self, observed: Timestamps) -> Calendar:
        """Drop from the grid the hours and days that the sorted `observed` times never include."""
        if self.unit not in ("microsecond", "weekday"):
            return self
        step = self.step * (DAY_MICROSECONDS if self.unit == "weekday" else 1)
        schedule = Schedule.from_times(np.unique(observed.local), step)
        if schedule is None or (self.unit == "weekday" and len(schedule.slots) == 5):
            return self
        last_tick = float(schedule.compute_ticks(observed.local[:1])[0]) - 1
        return Calendar("microsecond", 1.0, last_tick, schedule=schedule)

    @property
    def seasons(self) -> tuple[float, ...]:
        """A day, a week and a year in steps, where they span at least two."""
        lengths: list[float] = {
            "number": [0.0],
            "microsecond": [days * DAY_MICROSECONDS for days in (1, 7, DAYS_PER_YEAR)],
            "weekday": [5, DAYS_PER_YEAR * 5 / 7],
            "month": [12.0],
        }[self.unit]
        if self.schedule:
            lengths = self.schedule.season_lengths
            lengths.append(lengths[-1] * DAYS_PER_YEAR / 7)
        return tuple(length / self.step for length in lengths if length >= 2 * self.step)

    def compute_ticks(self, timestamps: Timestamps) -> Floats:
        times = timestamps.local
        if self.schedule:
            return self.schedule.compute_ticks(times)
        if self.utc_offset is not None:
            has_offsets = timestamps.utc_offsets is not None
            times = timestamps.instants if has_offsets else times - self._offset
        if self.unit == "weekday":
            times = np.busday_count(_EPOCH, times.astype("M8[D]"))
        elif self.unit != "number":
            times = times.astype("M8[M]" if self.unit == "month" else "M8[us]")
        return times.astype(np.float64)

    def find_off_grid_rows(self, timestamps: Timestamps) -> Integers:
        """Return the numbers of the sorted rows that are a fractional number of steps apart."""
        distances = np.diff(self.compute_ticks(timestamps)) / self.step
        return timestamps.row_numbers[1:][np.abs(distances - np.round(distances)) > 0.2]

    def assign_steps(self, timestamps: Timestamps) -> tuple[Calendar, Integers]:
        """Return the calendar after the sorted `timestamps`, and the step of each, from 0."""
        ticks, row_numbers = self.compute_ticks(timestamps), timestamps.row_numbers
        distances = np.round(np.diff(ticks, prepend=self.last_tick) / self.step)
        if (distances < 1).any():
            index = int(np.argmax(distances < 1))
            time = format_times(timestamps.local[index : index + 1])[0]
            previous = f"row {row_numbers[index - 1]}" if index else "the last training row"
            averaging = ", or average the rows of each period, as with `every=month`"
            raise InputError(
                f"Row {row_numbers[index]} ({time}) is less than one step after {previous}. A"
                " forecast needs one series with a regular time step. Name the column that"
                f" separates several with `series=COL`{averaging * (self.unit != 'number')}."
            )
        if distances.sum() > min(_MAX_STEPS, 1000 + 10 * len(ticks)):
            index = int(np.argmax(distances))
            raise InputError(
                f"The rows span {distances.sum():,.0f} steps, which is too many: row "
                f"{row_numbers[index]} is {distances[index]:,.0f} steps after the previous one."
            )
        calendar = structs.replace(self, last_tick=float(ticks[-1]))
        if self.utc_offset is not None and timestamps.utc_offsets is not None:
            utc_offset = int(timestamps.utc_offsets[-1] / np.timedelta64(1, "us"))
            calendar = structs.replace(calendar, utc_offset=utc_offset)
        return calendar, np.cumsum(distances).astype(np.int64) - 1

    def advance(self, step_count: int) -> Calendar:
        return structs.replace(self, last_tick=self.last_tick + step_count * self.step)

    def compute_times(self, steps_ahead: Integers) -> Values:
        """Return the local times that lie `steps_ahead` after the last row."""
        ticks = self.last_tick + steps_ahead * self.step
        if self.unit == "number":
            return ticks
        integer_ticks = np.round(ticks).astype(np.int64)
        if self.schedule:
            return self.schedule.compute_times(integer_ticks)
        if self.unit == "microsecond":
            return self._convert_to_local(integer_ticks.astype("M8[us]"))
        if self.unit == "weekday":
            return np.busday_offset(_EPOCH, integer_ticks).astype("M8[us]")
        starts, ends = ((integer_ticks + shift).astype("M8[M]").astype("M8[D]") for shift in (0, 1))
        return np.asarray(np.minimum(starts + self.day * _ONE_DAY, ends) - _ONE_DAY, "M8[us]")

    @property
    def _offset(self) -> np.timedelta64:
        return np.timedelta64(self.utc_offset or 0, "us")

    def _convert_to_local(self, times: Values) -> Values:
        if self.utc_offset is None or self.time_zone is None:
            return np.asarray(times + self._offset)
        zone = ZoneInfo(self.time_zone)
        offsets = [time.replace(tzinfo=UTC).astimezone(zone).utcoffset() for time in times.tolist()]
        return np.asarray(times + np.array(offsets, "m8[us]"))


def format_times(times: Values) -> list[str]:
    """Format numbers, or ISO dates that have a time of day only if one of them needs it."""
    if times.dtype.kind != "M":
        return [f"{time:.12g}" for time in times]
    unit = next(unit for unit in ("D", "m", "s", "us") if all(times.astype(f"M8[{unit}]") == times))
    return [str(time) for time in times.astype(f"M8[{unit}]")]


def _infer_date_unit(timestamps: Timestamps) -> Calendar:
    times = np.unique(timestamps.local)
    days, months = times.astype("M8[D]"), times.astype("M8[M]")
    spacing = np.median(np.diff(times) / _ONE_DAY) if len(times) > 1 else 0.0
    is_weekly = (np.diff(days).astype(int) % 7 == 0).all()
    if spacing > 29 and len(np.unique(months)) == len(times) and not is_weekly:
        is_month_end = ((days + _ONE_DAY).astype("M8[M]") != months).all()
        day = 31 if is_month_end else int(np.median((days - months).astype(int))) + 1
        return Calendar("month", 1.0, 0.0, day)
    if spacing == 1 and len(times) > 10 and np.is_busday(days).all():
        return Calendar("weekday", 1.0, 0.0)
    # Daylight saving time makes steps within a day irregular on one of the two clocks. That is the
    # local clock, unless the samples were scheduled by it.
    is_utc = (
        timestamps.utc_offsets is not None
        and spacing < 1
        and _count_irregular(timestamps.instants) <= _count_irregular(timestamps.local)
    )
    return Calendar("microsecond", 1.0, 0.0, utc_offset=0 if is_utc else None)


def _count_irregular(times: Values) -> int:
    """Count the intervals between `times` that are not a positive multiple of the median one."""
    intervals = np.diff(times).astype(np.int64)
    median = max(int(np.median(intervals)), 1) if len(intervals) else 1
    return int(np.count_nonzero((intervals <= 0) | (intervals % median != 0)))


def _infer_step(ticks: Floats, may_be_rounded: bool) -> float:
    intervals = np.sort(np.diff(np.unique(ticks)))
    if not len(intervals):
        return 1.0
    step, multiples = intervals[(len(intervals) - 1) // 2], intervals / intervals[0]
    # Missing rows make intervals multiples of the step, but a few off-grid rows must not shrink it.
    if np.allclose(multiples, np.round(multiples), 0, 1e-6) and np.mean(multiples < 1.5) > 0.1:
        step = intervals[0]
    if may_be_rounded:
        # Times such as 1950.08 for February give an accurate step only over the whole span.
        step = intervals.sum() / np.round(intervals / step).sum()
    return float(step)
