"""The training of the forecast of one series, which the command and the estimator share."""

import math
import re
from collections.abc import Iterator

import numpy as np
from msgspec import structs

from formulant.config.bounds import Bounds, normalize_bounds
from formulant.errors import InputError
from formulant.execution.budget import Budget
from formulant.forecast.calendar import Calendar
from formulant.forecast.config import DEFAULT_WORK, ForecastConfig
from formulant.forecast.ensemble import mask_training_outliers
from formulant.forecast.evaluation import evaluate_selection
from formulant.forecast.model import ForecastModel, select_future_inputs
from formulant.forecast.model_selection import SelectionOptions, select_model
from formulant.forecast.result import MAX_RECENT_VALUES, ForecastResult
from formulant.forecast.source import ForecastSource, strip_file_options
from formulant.runs import RunContext, Training
from formulant.tables import is_missing
from formulant.tables.cleaning import format_row_numbers
from formulant.tables.names import format_list

# Whole degrees look like counts, so only the name tells that they may fall below 0.
_TEMPERATURE_NAME = re.compile(r"temp(erature?|(?![a-z]))|celsius|fahrenheit|°", re.IGNORECASE)


class ForecastTraining(Training[ForecastResult]):
    """A forecast of one series of a table.

    If `has_future` is False, the future inputs are given later, so a model with inputs makes no
    forecast yet. `time_zone` is the IANA zone of the dates, if it is known.
    """

    def __init__(
        self,
        source: ForecastSource,
        config: ForecastConfig,
        *,
        has_future: bool = True,
        time_zone: str | None = None,
    ) -> None:
        self.source = source.to_table()
        self.config: ForecastConfig = strip_file_options(config)
        self._columns, self._schema = source.columns, source.schema
        columns, table, future = source.columns, source.table, source.future

        timestamps = columns.read_timestamps(table)
        order = timestamps.order
        known_positions = np.flatnonzero(~np.isnan(table[columns.target][order]))
        if not len(known_positions):
            raise InputError(f"No row has both a time and a value of {columns.target!r}.")
        rows = order[known_positions[0] :]
        if columns.inputs and has_future and future is None:
            end = known_positions[-1] + 1
            rows = order[known_positions[0] : end]
            future = table.take(order[end:]) if end < len(order) else None
        self._history, self._future = table.take(rows), future
        history_times = columns.read_timestamps(self._history)
        calendar = Calendar.from_timestamps(history_times, columns.every)
        observed_times = timestamps.take(order[known_positions]).round_down(columns.every)
        calendar = calendar.restrict_to_observed(observed_times)
        calendar = structs.replace(calendar, time_zone=time_zone)
        self._series = columns.build_series(self._history, calendar)
        self._is_forecast = has_future or not columns.inputs
        if self._is_forecast:
            select_future_inputs(columns, self._series.calendar, future, config.horizon)

        self._notes = list(table.notes)
        if len(undated := table.row_numbers[is_missing(timestamps.local)]):
            names = format_list(columns.time_names, "or")
            self._notes.append(f"Left out where {names} is missing: {format_row_numbers(undated)}.")
        if not columns.every and len(off_grid := calendar.find_off_grid_rows(history_times)):
            self._notes.append(
                f"Unevenly spaced, so moved to the nearest step: {format_row_numbers(off_grid)}."
            )
        if calendar.schedule:
            self._notes.append(
                "Hours and days that are never observed are not steps, so a week has"
                f" {len(calendar.schedule.slots):,}."
            )

    def run(self, context: RunContext) -> ForecastResult:
        config, series = self.config, self._series
        known_steps = np.flatnonzero(~np.isnan(series.values))
        test_count = math.ceil(round(config.test * len(known_steps), 9))
        split = int(known_steps[-test_count]) if test_count else len(series.values)
        seasons = series.calendar.seasons or None
        if config.season is not None:
            seasons = () if config.season == 1 else (float(config.season),)
        work = DEFAULT_WORK if config.work is None and config.time is None else config.work
        options = SelectionOptions(
            seasons, config.horizon, self._get_bounds(), Budget(config.time, work), config.seed
        )
        selection = select_model(
            series.values[:split], series.inputs[:split], options, context.jobs
        )
        evaluation = evaluate_selection(selection, series, split, config.horizon, config.level)

        notes = [*self._notes, *self._describe_values()]
        if test_count and selection.seasons and selection.seasonal_lag == 1:
            notes.append("The series has too few seasons, so seasonal naive equals naive.")
        result = ForecastResult(
            model=ForecastModel(
                self._columns, self._schema, evaluation.ensemble, series.calendar, config.level
            ),
            value_count=len(known_steps),
            seasons=selection.seasons,
            horizon=config.horizon,
            scores=evaluation.scores,
            validation=evaluation.validation,
            test=evaluation.test,
            coverage=evaluation.coverage,
            recent_values=series.values[-MAX_RECENT_VALUES:],
            notes=tuple(notes),
            p_value=evaluation.p_value,
        )
        return result.with_forecast(self._future) if self._is_forecast else result

    def _get_bounds(self) -> Bounds | None:
        if self.config.bounds is None and not _TEMPERATURE_NAME.search(self._columns.target):
            return None
        return normalize_bounds(self.config.bounds)

    def _describe_values(self) -> Iterator[str]:
        series, values = self._series, self._series.values
        row_numbers = self._history.row_numbers[series.rows]
        if missing_count := np.count_nonzero(np.isnan(values)):
            yield f"Steps without a value: {missing_count:,} of {len(values):,}."
        is_outlier = np.isnan(mask_training_outliers(values)) & ~np.isnan(values)
        if is_outlier.any():
            rows = format_row_numbers(row_numbers[is_outlier[series.row_steps]])
            yield f"Outliers, far outside the other values, so not trained on: {rows}."
        lower, upper = normalize_bounds(self.config.bounds)
        is_outside = np.abs(values - np.clip(values, lower, upper)) > 0
        if is_outside.any():
            rows = format_row_numbers(row_numbers[is_outside[series.row_steps]])
            yield f"Outside `bounds`, which limit only the forecasts: {rows}."
