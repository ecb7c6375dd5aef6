"""The hours and days of the week at which a series is observed, such as opening hours."""

import msgspec
import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.tables import Values

DAY_MICROSECONDS = 86_400_000_000
FIRST_MONDAY = np.datetime64("1970-01-05", "us")

_WEEK_MICROSECONDS = 7 * DAY_MICROSECONDS
_MAX_SLOTS_PER_DAY, _MAX_SLOTS_PER_VALUE = 1440, 100
# The greatest expected number of slots that missing values alone would leave unobserved.
_MAX_CHANCE_SLOTS = 0.05


class Schedule(msgspec.Struct, frozen=True):
    """The observed slots of a week on the local clock. A tick counts such slots."""

    slot_length: int
    """In microseconds, like `phase`, the time of slot 0 after midnight on Monday."""
    phase: int
    slots: tuple[int, ...]

    @classmethod
    def from_times(cls, times: Values, step: float) -> Schedule | None:
        """Return the schedule of sorted `times`, or None if no slot is clearly never observed."""
        length = min(round(step), DAY_MICROSECONDS)
        day_slot_count, remainder = divmod(DAY_MICROSECONDS, length)
        if remainder or day_slot_count > _MAX_SLOTS_PER_DAY or step > 5 * DAY_MICROSECONDS:
            return None
        offsets = (times - FIRST_MONDAY).astype(np.int64)
        phases, counts = np.unique(offsets % length, return_counts=True)
        phase = int(phases[np.argmax(counts)])
        indices = np.round((offsets - phase) / length).astype(np.int64)
        intervals = np.diff(indices)
        is_uneven = len(intervals) > 1 and intervals.min() < intervals.max()
        if not is_uneven or not 0 < intervals.min() <= intervals.mean() < _MAX_SLOTS_PER_VALUE:
            return None
        is_open = np.ones(7 * day_slot_count, dtype=bool)
        for cycle in (day_slot_count, 7 * day_slot_count):
            is_open &= ~np.resize(_find_closed_slots(indices, cycle, is_open), len(is_open))
        return (
            None if is_open.all() else cls(length, phase, tuple(np.flatnonzero(is_open).tolist()))
        )

    @property
    def season_lengths(self) -> list[float]:
        """The steps in a day, if all observed days have equally many, and in a week."""
        days = np.array(self.slots) // (DAY_MICROSECONDS // self.slot_length)
        counts = set(np.unique(days, return_counts=True)[1].tolist())
        return [*(counts if len(counts) == 1 else ()), len(self.slots)]

    def compute_ticks(self, times: Values) -> Floats:
        """Return NaN for a time whose nearest slot is not observed."""
        offsets = (times - FIRST_MONDAY).astype(np.int64) - self.phase
        indices = np.round(offsets / self.slot_length).astype(np.int64)
        weeks, slots = np.divmod(indices, _WEEK_MICROSECONDS // self.slot_length)
        ticks = weeks * len(self.slots) + np.searchsorted(self.slots, slots)
        return np.where(np.isin(slots, self.slots), ticks, np.nan)

    def compute_times(self, ticks: Integers) -> Values:
        weeks, indices = np.divmod(ticks, len(self.slots))
        offsets = weeks * _WEEK_MICROSECONDS + np.take(self.slots, indices) * self.slot_length
        return np.asarray(FIRST_MONDAY + (offsets + self.phase).astype("m8[us]"))


def _find_closed_slots(indices: Integers, cycle: int, is_open: Booleans) -> Booleans:
    """Mark the slots of `cycle` that `indices` pass at least twice, and miss beyond chance."""
    passed = np.arange(indices[0], indices[-1] + 1)
    pass_counts = np.bincount(passed[is_open[passed % len(is_open)]] % cycle, minlength=cycle)
    hit_counts = np.bincount(indices % cycle, minlength=cycle)
    is_closed = (hit_counts == 0) & (pass_counts >= 2)
    missing_rate = 1 - len(indices) / (pass_counts[hit_counts > 0].sum() + 1)
    chance_count = np.sum(missing_rate ** pass_counts[pass_counts >= 2])
    return np.asarray(is_closed & (chance_count < _MAX_CHANCE_SLOTS))
