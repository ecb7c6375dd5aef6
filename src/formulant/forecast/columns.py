"""The columns and rows of a table that form one series, and its values on a regular time grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from formulant.arrays import Floats, Integers
from formulant.errors import InputError
from formulant.forecast.calendar import Calendar, Timestamps
from formulant.forecast.config import ForecastConfig, Period
from formulant.forecast.time_columns import find_time_columns, read_timestamps
from formulant.tables import Table, as_labels, is_missing
from formulant.tables.labels import match_spellings
from formulant.tables.names import format_list
from formulant.tables.rows import factorize_rows

Labels = tuple[str, ...]
"""The label of one series in each column that separates several."""


class NoNewRowsError(InputError):
    """All rows of a series are as old as those that its model has seen."""


@dataclass(frozen=True)
class RegularSeries:
    """A table on a time grid. A step without a row has missing values."""

    values: Floats
    inputs: Floats
    rows: Integers
    """The indices of the table's rows that are used."""
    row_steps: Integers
    """The step of each of `rows`."""
    calendar: Calendar
    """After the last step."""


class SeriesColumns(msgspec.Struct, frozen=True):
    target: str
    date: str | None = None
    inputs: tuple[str, ...] = ()
    series: dict[str, str] = {}
    """The label that the series' rows have in each of these columns."""
    every: Period | None = None
    """If given, a step is the mean of the rows of such a period."""
    date_parts: dict[str, str] = {}
    """If the time is split over several columns, the column of each unit. `date` is the first."""
    groups: tuple[str, ...] = ()
    """The columns whose labels separate several series, which are all forecast."""

    @classmethod
    def from_config(cls, table: Table, config: ForecastConfig) -> SeriesColumns:
        target = table.resolve_name(config.column)
        inputs = tuple(dict.fromkeys(map(table.resolve_name, config.inputs)))
        series = dict(_parse_series_label(table, text) for text in config.series if "=" in text)
        groups = tuple(dict.fromkeys(map(table.resolve_name, config.group_columns)))
        names = [target, *inputs, *series, *groups]
        if config.date and config.date.lower() in map(str.lower, table.names):
            names.append(table.resolve_name(config.date))
        if len(set(names)) < len(names):
            raise InputError(
                f"The series {target!r}, `date`, `series` and `inputs` must be different columns."
            )
        table = table.take(cls(target, series=series).find_rows(table))
        if not len(table):
            raise InputError(f"No row has {format_list(config.series)}.")
        if groups:  # times repeat between series, so the time columns are found in the longest
            series_rows = group_rows(table, groups).values()
            table = table.take(max(series_rows, key=len, default=np.arange(len(table))))
            table = replace(
                table,
                columns={
                    name: values for name, values in table.columns.items() if name not in groups
                },
            )
        date, date_parts = find_time_columns(table, config.date, config.every, target, inputs)
        columns = cls(target, date, inputs, series, config.every, date_parts, groups)
        if config.every and columns.read_timestamps(table).local.dtype.kind != "M":
            raise InputError(f"`every={config.every}` needs a column of dates.")
        return columns

    def __str__(self) -> str:
        details = [f"{name} = {label}" for name, label in self.series.items()]
        details += [f"mean of each {self.every}"] if self.every else []
        return f"{self.target} ({', '.join(details)})" if details else self.target

    @property
    def time_names(self) -> tuple[str, ...]:
        return tuple(self.date_parts.values() or filter(None, [self.date]))

    @property
    def label_names(self) -> tuple[str, ...]:
        return (*self.series, *self.groups)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys([*self.time_names, *self.label_names, self.target, *self.inputs])
        )

    def find_rows(self, table: Table) -> Integers:
        """Return the rows of this series: all of them, if `table` has no `series` column."""
        is_selected = np.ones(len(table), dtype=bool)
        for name in self.series.keys() & table.columns.keys():
            is_selected &= as_labels(table[name]) == self.series[name]
        return np.flatnonzero(is_selected)

    def has_times(self, table: Table) -> bool:
        if self.date is None or self.date not in table.columns:
            return False
        return set(self.time_names) <= set(table.names) or table.get_kind(self.date) == "date"

    def read_timestamps(self, table: Table) -> Timestamps:
        """Return the time of each row, or its position from 1 if `table` has no times."""
        if self.date and self.has_times(table):
            return read_timestamps(table, self.date, self.date_parts)
        return Timestamps(np.arange(1.0, len(table) + 1), None, table.row_numbers)

    def build_series(self, table: Table, calendar: Calendar) -> RegularSeries:
        """Put the rows that are later than `calendar` on its grid; without times, all in order."""
        rows = self.find_rows(table)
        if self.has_times(table) and len(rows):
            indices, steps, calendar = self._assign_steps(table.take(rows), calendar)
            rows = rows[indices]
        else:
            steps, calendar = np.arange(len(rows)), calendar.advance(len(rows))
        grid = np.full((1 + len(self.inputs), steps.max(initial=-1) + 1), np.nan)
        for column, name in zip(grid, (self.target, *self.inputs), strict=True):
            if table.get_kind(name) == "number":
                column[:] = _average_by_step(table[name][rows], steps)
            elif len(labels := table[name][~is_missing(table[name])]):
                advice = " Encode each label as a column of 0 and 1." * (name in self.inputs)
                raise InputError(
                    f"Column {name!r} must hold numbers, but it holds '{labels[0]}'.{advice}"
                )
        return RegularSeries(grid[0], grid[1:].T, rows, steps, calendar)

    def _assign_steps(
        self, table: Table, calendar: Calendar
    ) -> tuple[Integers, Integers, Calendar]:
        """Return the rows that are later than `calendar`, their steps, and the new calendar."""
        timestamps = self.read_timestamps(table)
        rows = timestamps.order
        timestamps = timestamps.take(rows).round_down(self.every)
        ticks = calendar.compute_ticks(timestamps)
        # The local clock can run backwards where the UTC offset changes.
        order = np.argsort(ticks, kind="stable")
        order = order[ticks[order] > calendar.last_tick + calendar.step / 2]
        if not len(order):
            raise NoNewRowsError("No row is later than the last one that the forecaster has seen.")
        starts_step = np.append(True, (np.diff(ticks[order]) > 0) | (self.every is None))
        calendar, steps = calendar.assign_steps(timestamps.take(order[starts_step]))
        return rows[order], steps[np.cumsum(starts_step) - 1], calendar


def group_rows(table: Table, names: Sequence[str]) -> dict[Labels, Integers]:
    """Return the rows of each combination of labels, by first row, if none is empty."""
    codes = factorize_rows(table, names)
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(table) else []
    groups.sort(key=lambda rows: rows[0])
    first_rows = [rows[0] for rows in groups]
    labels = zip(*(as_labels(table[name][first_rows]).tolist() for name in names), strict=True)
    return {key: rows for key, rows in zip(labels, groups, strict=True) if all(key)}


def _parse_series_label(table: Table, selector: str) -> tuple[str, str]:
    name, _, requested = selector.rpartition("=")
    name, requested = table.resolve_name(name.strip()), requested.strip()
    labels = [label for label in dict.fromkeys(as_labels(table[name]).tolist()) if label]
    label = match_spellings([requested], labels)[requested]
    if label not in labels:
        raise InputError(
            f"No row has {requested!r} in column {name!r}. Give `series={name}=LABEL`, "
            f"where LABEL is {format_list(labels, 'or', max_items=20)}."
        )
    return name, label


def _average_by_step(values: Floats, steps: Integers) -> Floats:
    is_known = ~np.isnan(values)
    counts = np.bincount(steps, is_known)
    totals = np.bincount(steps, np.where(is_known, values, 0))
    return totals / np.where(counts > 0, counts, np.nan)
