"""The stored model of a forecast: an ensemble, its columns and its calendar."""

from typing import NoReturn

import msgspec
import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.forecast.calendar import Calendar
from formulant.forecast.columns import SeriesColumns
from formulant.forecast.config import ForecastConfig
from formulant.forecast.ensemble import Ensemble
from formulant.metrics.regression import REGRESSION_MEASURES
from formulant.models.protocol import Predictions, Score
from formulant.models.scoring import score_regression
from formulant.tables import Schema, Table, is_missing

OUTPUT_NAMES = ("prediction", "lower", "upper")
OLD_ROW_FLAG = "not after the end of the run"


class BaseForecastModel(msgspec.Struct, frozen=True):
    """What the models of one series and of many share."""

    columns: SeriesColumns
    schema: Schema

    @property
    def target_schema(self) -> Schema:
        return Schema()

    @property
    def labels(self) -> tuple[str, ...]:
        return ()

    @property
    def is_row_wise(self) -> bool:
        return False

    def predict(
        self, table: Table, history: Table | None = None, level: float | None = None
    ) -> Predictions:
        raise NotImplementedError

    def score(self, table: Table) -> Score:
        observed, predicted = table[self.columns.target], self.predict(table)["prediction"]
        return score_regression(observed, predicted, REGRESSION_MEASURES)

    def calculation(self) -> NoReturn:
        raise InputError(
            "A forecaster updates its weights at each value, so it cannot be exported as code. Its"
            " forecast can, with `to=csv` or `to=xlsx`."
        )


class ForecastModel(BaseForecastModel, frozen=True):
    ensemble: Ensemble
    calendar: Calendar
    level: float

    @property
    def selected(self) -> str:
        return self.ensemble.names[self.ensemble.selected_index]

    def filter_rows(self, table: Table) -> ForecastModel:
        """Return the model after its filters have processed the rows of `table`."""
        series = self.columns.build_series(table, self.calendar)
        ensemble = self.ensemble.filter_values(series.values, series.inputs)[0]
        return replace(self, ensemble=ensemble, calendar=series.calendar)

    def predict(
        self, table: Table, history: Table | None = None, level: float | None = None
    ) -> Predictions:
        """Predict each row from the values before it: several steps ahead after missing ones."""
        if history is not None:
            return self.filter_rows(history).predict(table, level=level)
        level = self.level if level is None else _validate_option("level", level)
        series = self.columns.build_series(table, self.calendar)
        backtest = self.ensemble.filter_values(series.values, series.inputs)[1]
        predictions = backtest.one_step[:, self.ensemble.selected_index]
        intervals = self.ensemble.compute_intervals(predictions, series.values, level)
        values = np.full((len(OUTPUT_NAMES), len(table)), np.nan)
        values[:, series.rows] = np.array([predictions, *intervals])[:, series.row_steps]
        outputs: Predictions = dict(zip(OUTPUT_NAMES, values, strict=True))
        if not self.columns.has_times(table):
            return outputs
        flags = np.full(len(table), "another series", dtype=object)
        flags[self.columns.find_rows(table)] = OLD_ROW_FLAG
        if self.calendar.schedule:
            timestamps = self.columns.read_timestamps(table).round_down(self.columns.every)
            has_no_tick = np.isnan(self.calendar.compute_ticks(timestamps))
            is_closed = has_no_tick & ~is_missing(timestamps.local) & (flags == OLD_ROW_FLAG)
            flags[is_closed] = "an hour or day that was never observed"
        flags[series.rows] = ""
        time_names = (name for name in self.columns.time_names if name in table.columns)
        times = {name: table[name] for name in time_names if name not in outputs}
        return outputs | times | {"flag": flags}

    def forecast(
        self, horizon: int, future: Table | None = None, level: float | None = None
    ) -> Predictions:
        """Forecast the next `horizon` steps. `future` holds their inputs, if the model has any."""
        horizon = _validate_option("horizon", horizon)
        inputs = select_future_inputs(self.columns, self.calendar, future, horizon)
        columns = {self.columns.target: np.full(horizon, np.nan), **inputs}
        # An input that is also a part of the date must not be read as one.
        undated = replace(self, columns=replace(self.columns, date=None, date_parts={}))
        return undated.predict(Table(columns, np.arange(1, horizon + 1)), level=level)

    def describe(self) -> str:
        return f"Forecasts of {self.columns} by: {self.selected}"


def select_future_inputs(
    columns: SeriesColumns, calendar: Calendar, future: Table | None, horizon: int
) -> dict[str, Floats]:
    """Return the inputs of the `horizon` steps after `calendar`, none of which may be missing."""
    if not columns.inputs:
        return {}
    inputs = np.full((horizon, len(columns.inputs)), np.nan)
    if future is not None:
        rows = future.with_columns({columns.target: np.full(len(future), np.nan)})
        given = columns.build_series(rows, calendar).inputs[:horizon]
        inputs[: len(given)] = given
    if np.isnan(inputs).any():
        step, index = np.argwhere(np.isnan(inputs))[0]
        raise InputError(
            f"The forecast needs the future values of its inputs, but {columns.inputs[index]!r} has"
            f" none for step {step + 1} of {horizon}. Give them in further rows with an empty"
            f" {columns.target!r}, with `future=FILE`, or in Python to `predict`."
        )
    return dict(zip(columns.inputs, inputs.T, strict=True))


def _validate_option[Value](name: str, value: Value) -> Value:
    field = ForecastConfig.get_fields()[name]
    converted: Value = field.convert(value)
    field.validate(converted)
    return converted
