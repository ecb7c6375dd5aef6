"""Rows in time order, with lags, moving windows and derivatives that stay within a series."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from formulant.arrays import Booleans, Floats, Integers
from formulant.errors import InputError
from formulant.tables.columns import Values, factorize, get_kind, is_missing
from formulant.tables.names import format_list
from formulant.tables.table import Table
from formulant.tables.time.periods import Period, to_seconds

Aggregation = Literal["mean", "any", "last"]
"""How the rows of one series and one time are combined into one sample."""

_MAX_CHUNK_CELLS = 100_000


def build_lag_matrix(values: Floats, lag_count: int) -> Floats:
    """Return a read-only view whose row `i` is `values[i : i + lag_count]`, oldest value first."""
    if len(values) < lag_count:
        return np.empty((0, lag_count))
    return sliding_window_view(values, lag_count)


@dataclass(frozen=True, eq=False)
class Timeline:
    """The time order of a table. Results are in the table's row order, and missing if undefined."""

    series: list[Integers]
    """The row indices of each series in time order. Rows without a date are in no series."""
    times: Values
    """The date column on its local clock or, without one, the position in the series from 1."""
    instants: Values
    """`times` on a common clock, by which rows are ordered and matched."""

    @classmethod
    def from_table(
        cls, table: Table, date: str | None = None, series: Iterable[str] = ()
    ) -> Timeline:
        """Order the rows by column `date`, stably, or else keep their order."""
        if date is None:
            series_rows = _split_series(table, np.arange(len(table)), series)
            positions = np.empty(len(table))
            for rows in series_rows:
                positions[rows] = np.arange(1, len(rows) + 1)
            return cls(series_rows, positions, positions)
        times, instants = get_time_column(table, date), table.get_instants(date)
        order = np.argsort(instants, kind="stable")[: np.count_nonzero(~is_missing(instants))]
        return cls(_split_series(table, order, series), times, instants)

    @property
    def order(self) -> Integers:
        return np.concatenate(self.series)

    def estimate_spacing(self) -> float | None:
        """Return the median time between samples, in seconds for dates; None if there is none."""
        steps = np.concatenate([np.diff(self._seconds[rows]) for rows in self.series])
        return float(np.quantile(steps[steps > 0], 0.5, method="lower")) if steps.any() else None

    def count_repeated_rows(self) -> int:
        """Count the rows that have the series and the time of an earlier row."""
        return sum(int((np.diff(self._seconds[rows]) == 0).sum()) for rows in self.series)

    def delay(self, values: Floats, steps: int) -> Floats:
        """Return the value `steps` rows earlier."""
        if steps < 0:
            raise InputError(f"A delay must not be negative (that is the future), got {steps}.")
        return self._map_series(lambda rows: values[rows[: max(len(rows) - steps, 0)]])

    def find_nearest(
        self,
        values: Values,
        period: Period,
        tolerance: Period,
        sign: Literal[-1, 1],
        aggregation: Aggregation,
    ) -> Values:
        """Return the value `period` earlier (`sign` -1) or later (1), by an as-of join.

        The nearest sample within `tolerance` matches; of two that are equally near, the earlier.
        """
        # Calendar arithmetic is on the local clock, and matching on the instants.
        requested = to_seconds(period.shift_times(self.times, sign) + (self.instants - self.times))

        def match_rows(sample_times: Floats, rows: Integers) -> Integers:
            indices = np.searchsorted((sample_times[1:] + sample_times[:-1]) / 2, requested[rows])
            distances = np.abs(sample_times[indices] - requested[rows])
            return np.where(distances <= tolerance.length, indices, -1)

        return self._join_samples(values, aggregation, match_rows)

    def find_latest(self, values: Values, aggregation: Aggregation, inclusive: bool) -> Values:
        """Return the last value before each row's time (or at it, if `inclusive`), however old."""

        def match_rows(sample_times: Floats, rows: Integers) -> Integers:
            side: Literal["left", "right"] = "right" if inclusive else "left"
            return sample_times.searchsorted(self._seconds[rows], side) - 1

        return self._join_samples(values, aggregation, match_rows)

    def compute_moving_average(self, values: Floats, window: int) -> Floats:
        """Average each row and the `window - 1` before it, skipping missing values."""
        return self._reduce_windows(values, window, _compute_means)

    def compute_weighted_average(self, values: Floats, window: int) -> Floats:
        """Average as `compute_moving_average`, with weights from 1 (oldest row) to `window`."""
        weights = np.arange(1.0, min(window, len(values)) + 1)
        return self._reduce_windows(values, window, lambda chunk: _compute_means(chunk, weights))

    def compute_moving_median(self, values: Floats, window: int) -> Floats:
        return self._reduce_windows(values, window, _compute_medians)

    def differentiate(self, values: Floats, times: Values, order: int = 1) -> Floats:
        """Return the first or second derivative of the smoothed values, per day for dates."""
        if order not in (1, 2):
            raise InputError(f"The order of a derivative must be 1 or 2, got {order}.")
        # Deferred, since SciPy is slow to import.
        from formulant.tables.time.smoothing import estimate_derivative

        days = to_days(times)
        return self._map_series(lambda rows: estimate_derivative(days[rows], values[rows], order))

    def select_independent_rows(self, values: Floats, times: Values) -> Booleans:
        """Select rows far enough apart for the errors of `differentiate` to be independent."""
        from formulant.tables.time.smoothing import select_independent_samples

        days, selected = to_days(times), np.ones(len(values), dtype=bool)
        for rows in self.series:
            selected[rows] = select_independent_samples(days[rows], values[rows])
        return selected

    @cached_property
    def _seconds(self) -> Floats:
        return to_seconds(self.instants)

    def _join_samples(
        self,
        values: Values,
        aggregation: Aggregation,
        match_rows: Callable[[Floats, Integers], Integers],
    ) -> Values:
        """Look up `values` in each series. `match_rows` gives each row's sample index, or -1."""
        missing_value = {"O": "", "M": "NaT"}.get(values.dtype.kind, np.nan)
        result = np.full(len(values), missing_value, dtype=values.dtype)
        has_value = ~is_missing(values)
        for rows in self.series:
            if not len(present := rows[has_value[rows]]):
                continue
            sample_times, starts, sizes = np.unique(
                self._seconds[present], return_index=True, return_counts=True
            )
            if aggregation == "mean":
                samples = np.add.reduceat(values[present], starts) / sizes
            elif aggregation == "any":
                samples = np.maximum.reduceat(values[present], starts)
            else:
                samples = values[present[starts + sizes - 1]]
            indices = match_rows(sample_times, rows)
            result[rows[indices >= 0]] = samples[indices[indices >= 0]]
        return result

    def _reduce_windows(
        self, values: Floats, window: int, reduce: Callable[[Floats], Floats]
    ) -> Floats:
        if window < 1:
            raise InputError(f"A moving window must have at least 1 row, got {window}.")
        values = np.where(np.isfinite(values), values, np.nan)

        def reduce_series(rows: Integers) -> Floats:
            if len(rows) < window:
                return np.empty(0)
            windows = build_lag_matrix(values[rows], window)
            chunks = np.array_split(windows, windows.size // _MAX_CHUNK_CELLS + 1)
            return np.concatenate([reduce(chunk) for chunk in chunks])

        return self._map_series(reduce_series)

    def _map_series(self, compute: Callable[[Integers], Floats]) -> Floats:
        """Apply `compute` to the rows of each series. A shorter result is aligned at the end."""
        result = np.full(len(self.times), np.nan)
        for rows in self.series:
            values = compute(rows)
            result[rows[len(rows) - len(values) :]] = values
        return result


def get_time_column(table: Table, name: str) -> Values:
    """Return column `name`, checked to hold dates or numbers."""
    values = table[name]
    if get_kind(values) == "text":
        examples = format_list(dict.fromkeys(values[:100].tolist()), max_items=3)
        raise InputError(f"Column {name!r} must hold dates or numbers, but it holds {examples}.")
    if is_missing(values).all():
        raise InputError(f"Column {name!r} has no dates.")
    return values


def _split_series(table: Table, order: Integers, series: Iterable[str]) -> list[Integers]:
    keys = np.array([factorize(table[name])[1] for name in series])
    if not len(keys):
        return [order]
    order = order[np.lexsort(keys[::-1, order])]
    return np.split(order, np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1)


def to_days(times: Values) -> Floats:
    if get_kind(times) == "text":
        raise InputError("A derivative must be taken along numbers or dates, not text.")
    if get_kind(times) == "date":
        times = (times - np.datetime64("2000-01-01")) / np.timedelta64(1, "D")
    return times


def _compute_means(windows: Floats, weights: Floats | None = None) -> Floats:
    weights = np.ones(windows.shape[1]) if weights is None else weights
    present = ~np.isnan(windows)
    totals = present @ weights
    means: Floats = np.where(present, windows, 0) @ weights / np.where(totals > 0, totals, np.nan)
    return means


def _compute_medians(windows: Floats) -> Floats:
    ordered = np.sort(windows)  # NaN sorts last.
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    rows = np.arange(len(ordered))
    medians: Floats = (ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2
    return medians
