"""Lagged inputs, a target taken ahead and the season: from their options to columns."""

from collections.abc import Collection, Iterator
from typing import Self

import msgspec
import numpy as np

from formulant.config.common import LagConfig
from formulant.errors import InputError
from formulant.formula.names import match_names
from formulant.tables.columns import Values, get_kind, is_missing
from formulant.tables.names import format_count
from formulant.tables.table import Table, concatenate_tables
from formulant.tables.time.periods import Period
from formulant.tables.time.timeline import Aggregation, Timeline

_MONTH = Period(1, "mo")
_SHORTEST_MONTH_FRACTION = 28 / 30.4375
_DATES_REQUIRED = "needs a column of dates. Name it with `date`."


class Offset(msgspec.Struct, frozen=True):
    """The nearest sample counts as `period` away if it is off by at most `tolerance`."""

    period: Period
    tolerance: Period

    def describe(self, direction: str) -> str:
        tolerance = f", give or take {self.tolerance}" if self.tolerance.count else ""
        return f"{self.period} {direction}{tolerance}"


class Lag(msgspec.Struct, frozen=True):
    column: str
    offset: Offset

    @property
    def name(self) -> str:
        return f"lag({self.column}, {self.offset.period})"

    def compute_values(self, table: Table, timeline: Timeline) -> Values:
        values, offset = table[self.column], self.offset
        aggregation: Aggregation = "last" if values.dtype == object else "mean"
        return timeline.find_nearest(values, offset.period, offset.tolerance, -1, aggregation)


class TimeSpec(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The resolved options, which a model stores to derive the same columns from new rows."""

    date: str | None = None
    series: tuple[str, ...] = ()
    ahead: Offset | None = None
    lags: tuple[Lag, ...] = ()
    season: str | None = None
    """`month` or `day_of_year`."""

    @property
    def time_columns(self) -> tuple[str, ...]:
        return (*self.series, self.date) if self.date else self.series

    @property
    def season_name(self) -> str | None:
        return self.season and f"{self.season}({self.date})"

    @property
    def derived_names(self) -> tuple[str, ...]:
        return (*(lag.name for lag in self.lags), *filter(None, [self.season_name]))

    @property
    def is_ordered(self) -> bool:
        return bool(self.time_columns or self.lags or self.ahead)

    @property
    def depends_on_time(self) -> bool:
        """Whether new rows need their series and their date."""
        return bool(self.lags or self.ahead or self.season or self.series)

    def get_source_column(self, name: str) -> str:
        """Return the column from which input `name` is read or derived."""
        if self.date and name == self.season_name:
            return self.date
        return next((lag.column for lag in self.lags if lag.name == name), name)

    def restrict_inputs(self, names: Collection[str]) -> Self:
        """Return the spec without the lags and the season that are not among `names`."""
        lags = tuple(lag for lag in self.lags if lag.name in names)
        season = self.season if self.season_name in names else None
        return msgspec.structs.replace(self, lags=lags, season=season)

    def build_timeline(self, table: Table) -> Timeline:
        return Timeline.from_table(table, self.date, self.series)

    def estimate_step(self, table: Table) -> Period:
        """Estimate the usual time between two samples of a series."""
        timeline = self.build_timeline(table)
        if (spacing := timeline.estimate_spacing()) is None:
            raise InputError("No series has samples from two different times.")
        return Period.approximate(spacing, dated=get_kind(timeline.times) == "date")

    def derive_columns(self, table: Table) -> dict[str, Values]:
        """Compute the lagged columns and the season, by name."""
        columns = {}
        if self.lags:
            timeline = self.build_timeline(table)
            columns = {lag.name: lag.compute_values(table, timeline) for lag in self.lags}
        if self.season_name and self.date:
            dates, unit = table[self.date], "M" if self.season == "month" else "D"
            ordinals = (dates.astype(f"M8[{unit}]") - dates.astype("M8[Y]")).astype(int) + 1.0
            columns[self.season_name] = np.where(np.isnat(dates), np.nan, ordinals)
        return columns

    def derive_inputs(self, table: Table, history: Table | None = None) -> Table:
        """Add the lagged columns and the season to new rows. `history` holds earlier rows."""
        rows = table if history is None else concatenate_tables([history, table])
        start = len(rows) - len(table)
        derived = {name: values[start:] for name, values in self.derive_columns(rows).items()}
        for lag in self.lags:
            if len(table) and is_missing(derived[lag.name]).all():
                raise InputError(
                    f"The model needs {lag.column!r} from {lag.offset.describe('earlier')}, and no"
                    " row has such a sample. Put the earlier samples in the same table, or pass"
                    " them as `history`."
                )
        return table.with_columns(derived)

    def look_ahead(self, table: Table, values: Values, aggregation: Aggregation) -> Values:
        """Return for each row the element of `values` in the sample that the row predicts."""
        if self.ahead is None:
            return values
        period, tolerance = self.ahead.period, self.ahead.tolerance
        return self.build_timeline(table).find_nearest(values, period, tolerance, 1, aggregation)

    def describe_lags(self, table: Table) -> Iterator[str]:
        """Yield a note for each lag. `table` must have the columns of `derive_columns`."""
        for lag in self.lags:
            unmatched = format_count(int(is_missing(table[lag.name]).sum()), "row")
            offset = lag.offset.describe("earlier")
            yield f"{lag.name} is from the sample {offset}. Unmatched: {unmatched}."


def resolve_time_spec(
    table: Table,
    date: str | None,
    series: tuple[str, ...],
    options: LagConfig,
    target_columns: Collection[str],
) -> tuple[TimeSpec, list[str]]:
    """Resolve `options` against the sampling step of `table`.

    Also return the columns that have a lag of 0, which makes a target column an input.
    """
    spec = TimeSpec(date=date, series=series)
    if not options.uses_time:
        return spec, []
    if options.season and (date is None or table.get_kind(date) != "date"):
        raise InputError(f"`season` {_DATES_REQUIRED}")
    step = spec.estimate_step(table)
    ahead = None
    if options.ahead:
        if not (period := _parse_period(options.ahead, step)).count:
            raise InputError(f"`ahead` must be longer than 0, got {options.ahead!r}.")
        ahead = _build_offset(period, step, options.tolerance)

    lags, unlagged_columns = [], []
    for request in options.lags:
        column, period = _parse_lag(request, table, step, target_columns if ahead else ())
        if period.count:
            lags.append(Lag(column, _build_offset(period, step, options.tolerance)))
        elif column in target_columns and not ahead:
            raise InputError(f"Without `ahead`, {column!r} at a lag of 0 is the target itself.")
        else:
            unlagged_columns.append(column)
    season = "month" if step.length >= _MONTH.length else "day_of_year"
    spec = msgspec.structs.replace(
        spec,
        ahead=ahead,
        lags=tuple(dict.fromkeys(lags)),
        season=season if options.season else None,
    )
    return spec, unlagged_columns


def _parse_period(text: str, step: Period) -> Period:
    """Parse a period. Among dates, a bare number is a multiple of the sampling `step`."""
    period = Period.parse(text)
    if period.unit and not step.unit:
        raise InputError(f"The period {text!r} {_DATES_REQUIRED}")
    if step.unit and not period.unit:
        return Period.parse(str(Period(period.count * step.count, step.unit)))
    return period


def _parse_lag(
    request: str, table: Table, step: Period, future_columns: Collection[str]
) -> tuple[str, Period]:
    """Parse `COL[:PERIOD]`. The default is the latest value that is not an input already."""
    name, colon, text = request.rpartition(":")
    if not colon or match_names(request, table.names):
        name, text = request, "0" if table.resolve_name(request) in future_columns else ""
    column = table.resolve_name(name)
    if table.get_kind(column) == "date":
        raise InputError(f"Column {column!r} holds dates, which cannot be lagged.")
    return column, _parse_period(text, step) if text else step


def _build_offset(period: Period, step: Period, tolerance_text: str | None) -> Offset:
    if tolerance_text is None:
        half_step = min(period.length, step.length) / 2
        return Offset(period, Period.approximate(half_step, dated=bool(period.unit)))
    tolerance = _parse_period(tolerance_text, step)
    if tolerance.length >= period.length * (_SHORTEST_MONTH_FRACTION if period.unit == "mo" else 1):
        raise InputError(
            f"`tolerance` must be shorter than {period}, got {tolerance}: a sample could match its"
            " own past or future."
        )
    return Offset(period, tolerance)
