"""Durations such as `7d` or `1mo`."""

import re
from typing import Literal

import msgspec
import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.formula.printing import format_number
from formulant.tables.columns import Values

Unit = Literal["", "s", "min", "h", "d", "mo"]

SECONDS_PER_DAY = 86400.0
_UNIT_SECONDS: dict[Unit, float] = {
    "mo": 30.4375 * SECONDS_PER_DAY,
    "d": SECONDS_PER_DAY,
    "h": 3600.0,
    "min": 60.0,
    "s": 1.0,
}
_UNIT_PATTERNS: dict[str, tuple[int, Unit]] = {
    "": (1, ""),
    "s|sec|second": (1, "s"),
    "min|minute": (1, "min"),
    "h|hour": (1, "h"),
    "d|day": (1, "d"),
    "w|week": (7, "d"),
    "mo|month": (1, "mo"),
    "y|year": (12, "mo"),
}


class Period(msgspec.Struct, frozen=True):
    """A duration. Months are calendar months; without a unit, times are plain numbers."""

    count: float
    unit: Unit = ""

    @classmethod
    def parse(cls, text: str) -> Period:
        for names, (factor, unit) in _UNIT_PATTERNS.items():
            pattern = rf"(\d{{1,6}}(?:\.\d+)?)\s*(?:{names})s?" if unit else r"(\d+(?:\.\d+)?)"
            if match := re.fullmatch(pattern, text.strip().lower()):
                count = float(match[1]) * factor
                if unit != "mo" or count.is_integer():
                    return cls(count, unit)
        raise InputError(f"{text!r} is not a period such as 12h, 7d, 2w, 1mo or 1y.")

    @classmethod
    def approximate(cls, length: float, dated: bool) -> Period:
        """Express `length` (in seconds if `dated`) as an integer count of the largest unit."""
        if not dated:
            return cls(length)
        months = round(length / _UNIT_SECONDS["mo"])
        if months and abs(length - months * _UNIT_SECONDS["mo"]) < 1.5 * SECONDS_PER_DAY:
            return cls(months, "mo")
        for unit in ("d", "h", "min"):
            if length >= _UNIT_SECONDS[unit]:
                return cls(length // _UNIT_SECONDS[unit], unit)
        return cls(length, "s")

    @property
    def length(self) -> float:
        """In seconds or, without a unit, `count` itself."""
        return self.count * _UNIT_SECONDS.get(self.unit, 1.0)

    def shift_times(self, times: Values, sign: int = 1) -> Values:
        """Add `sign` times this period. A day past the end of a month becomes its last day."""
        if not self.unit:
            return times + sign * self.count
        if self.unit != "mo":
            return times + np.timedelta64(round(sign * self.length * 1e6), "us")
        months = times.astype("M8[M]")
        shifted = months + np.timedelta64(sign * int(self.count), "M")
        last_days = (shifted + np.timedelta64(1, "M")).astype(times.dtype) - np.timedelta64(1, "D")
        days = times.astype("M8[D]")
        return np.asarray(np.minimum(shifted + (days - months), last_days) + (times - days))

    def __str__(self) -> str:
        return format_number(self.count) + self.unit


def to_seconds(times: Values) -> Floats:
    """Convert dates to seconds since 1970. Numbers are returned unchanged."""
    if times.dtype.kind != "M":
        return times
    return np.asarray((times - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
