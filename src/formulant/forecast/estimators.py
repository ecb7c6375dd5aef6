"""The estimator for forecasts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from formulant.arrays import Floats
from formulant.config.bounds import Bounds
from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.estimators.arguments import make_unique_name
from formulant.estimators.base import Estimator, copy_columns, warn_notes
from formulant.execution.pool import Jobs
from formulant.forecast.arguments import (
    count_rows,
    get_column_names,
    get_date_index,
    get_series_name,
    join_rows,
    read_new_dates,
    wrap_inputs,
    wrap_series,
)
from formulant.forecast.config import DEFAULT_WORK, ForecastConfig, Period
from formulant.forecast.kind import FORECAST, PANEL_FORECAST
from formulant.forecast.model import ForecastModel
from formulant.forecast.panel_model import PanelModel
from formulant.forecast.panel_result import PanelResult
from formulant.forecast.panel_training import PanelTraining
from formulant.forecast.report import plot_forecast, plot_rec_curves
from formulant.forecast.result import ForecastResult, ModelScores
from formulant.forecast.source import ForecastSource
from formulant.forecast.training import ForecastTraining
from formulant.models.protocol import Predictions
from formulant.runs import Provenance, RunDirectory, Training
from formulant.tables import Table, Values, as_table


@dataclass(repr=False, eq=False)
class Forecaster(Estimator[ForecastResult | PanelResult]):
    """Forecast one or many time series, each with a pool of Kalman filters.

    A series is a list, an array, or a pandas or Polars series, whose pandas index may hold its
    dates. With `column`, it is a frame or a dictionary, which is read as the command reads a file.
    NaN, masked elements and missing-value codes are missing values.

    Parameters
    ----------
    season : float, optional
        The length of a season in steps; 1 means none. By default it comes from the dates or is
        detected in the values.
    horizon : int
        The model is selected for forecasts of up to this many steps.
    work : int or None
        The repeatable budget of the search for formula members, about a millisecond a unit. 0
        leaves them out, and None leaves the limit to `time`.
    n_jobs : int or executor, optional
        The number of threads, by default one for each core, or an executor such as a `Cluster`.
    random_state : int, RandomState or None
        The seed of all random choices.
    level : float
        The default coverage of prediction intervals.
    test : float
        The fraction of the values, at the end, that is held out to score the model and baselines.
    time : float, optional
        The seconds after which the search for formula members ends, even with `work` left.
    every : {"hour", "day", "week", "month", "quarter", "year"}, optional
        Average the values of each such period.
    column, date : str, optional
        The columns of a frame that hold the series and its time.
    series : str, sequence of str or mapping, optional
        The columns of a frame whose labels separate several series, which are all forecast. The
        arrays of `predict`, `predict_interval` and `dates` then have a row for each of `series_`.
        A mapping of columns to labels selects one series.
    bounds : (float or None, float or None), optional
        The range of forecasts and intervals. By default counts and amounts stay at or above 0.
    inputs : sequence of str, optional
        The columns of a frame that are inputs.
    missing, decimal, date_order, categorical, where : optional
        How values are read, as for the other estimators.

    Attributes
    ----------
    selected_ : str
        The name of the selected model. With many series, a dictionary by series.
    models_ : tuple of ModelScores
        The validation and test errors of every candidate and baseline, or such a dictionary.
    series_ : tuple of str
        With many series, the names of those that have a forecast.
    failures_ : dict of str to str
        Why each other series has none.
    """

    _kind = FORECAST

    season: float | None = None
    horizon: int = 1
    work: int | None = DEFAULT_WORK
    n_jobs: Jobs = None
    random_state: Any = 0
    _: KW_ONLY
    level: float = 0.9
    test: float = 0.0
    time: float | None = None
    every: Period | None = None
    column: str | None = None
    date: str | None = None
    series: Mapping[str, Any] | str | Sequence[str] | None = None
    inputs: str | Sequence[str] | None = None
    bounds: Bounds | None = None

    @property
    def model_(self) -> ForecastModel | PanelModel:
        return self.result_.model

    @property
    def selected_(self) -> str | dict[str, str]:
        return self.model_.selected

    @property
    def models_(self) -> tuple[ModelScores, ...] | dict[str, tuple[ModelScores, ...]]:
        if isinstance(result := self.result_, PanelResult):
            return {series.name: series.result.scores for series in result.series}
        return result.scores

    @property
    def series_(self) -> tuple[str, ...]:
        return tuple(series.name for series in getattr(self.result_, "series", ()))

    @property
    def failures_(self) -> dict[str, str]:
        return {item.name: item.message for item in getattr(self.result_, "failures", ())}

    def fit(self, history: Any, inputs: Any = None) -> Self:
        """Select and train a model.

        Parameters
        ----------
        history : series or frame
            The values so far.
        inputs : array-like or frame, optional
            A row of numbers for each value. Every other method then needs them for its steps.

        Returns
        -------
        Forecaster
        """
        target = self.column or get_series_name(history)
        is_frame = self.column is not None and bool(get_column_names(history))
        data = history if is_frame else wrap_series(history, target)
        table = as_table(data, config=self._build_config(ReadConfig))
        row_count = count_rows(data)
        read_config = self._build_config(ReadConfig, categorical=None, where=None)
        options: dict[str, Any] = {"column": target}
        if isinstance(self.series, Mapping):
            options["series"] = [f"{name}={label}" for name, label in self.series.items()]
        if inputs is not None:
            if self.inputs:
                raise InputError("Give `inputs` either as column names or to `fit`, not both.")
            input_table = as_table(wrap_inputs(inputs), config=read_config)
            if shared_names := set(input_table.names) & set(table.names):
                raise InputError(f"An input cannot be called {shared_names.pop()!r}.")
            table, options["inputs"] = join_rows(table, input_table, row_count), input_table.names
        index = get_date_index(history) if self.date not in table.names else None
        if index is not None:
            options["date"] = self.date or make_unique_name("date", table.names)
            dates = as_table(index.to_frame(index=False, name=options["date"]))
            table = join_rows(table, dates, row_count)

        config = self._build_config(ForecastConfig, **options)
        time_zone = getattr(getattr(index, "tz", None), "key", None)
        source = ForecastSource.from_table(copy_columns(table), config)
        kind = FORECAST.select_kind(table, config)
        training_type = PanelTraining if kind is PANEL_FORECAST else ForecastTraining
        training: Training[Any] = training_type(
            source, config, has_future=False, time_zone=time_zone
        )
        self._stored_provenance: Provenance | None = None
        self._run(kind, training, config)
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a forecast that `save` or `formulant forecast` wrote.

        Parameters
        ----------
        path : path-like
            The run directory.

        Returns
        -------
        Forecaster
        """
        directory = RunDirectory.open(path)
        kinds, name = (
            {kind.name: kind for kind in (FORECAST, PANEL_FORECAST)},
            directory.manifest.kind,
        )
        if name not in kinds:
            raise InputError(f"{path} holds a run of kind {name!r}, not a forecast.")
        result = directory.read_result(kinds[name].get_result_type())
        assert isinstance(result, ForecastResult | PanelResult)
        columns = result.model.columns
        forecaster = cls(horizon=result.horizon, level=result.level, every=columns.every)
        forecaster._result, forecaster._result_kind, forecaster._source = result, kinds[name], None
        forecaster._stored_provenance = directory.manifest.provenance
        return forecaster

    def predict(self, horizon: int | None = None, inputs: Any = None) -> Floats:
        """Forecast the next values.

        Parameters
        ----------
        horizon : int, optional
            The number of steps; by default, the one that the model was selected for.
        inputs : array-like or frame, optional
            A row for each step, if the model has inputs.

        Returns
        -------
        ndarray of shape (horizon,)
        """
        return self._forecast(horizon, inputs)["prediction"]

    def predict_interval(
        self, horizon: int | None = None, inputs: Any = None, level: float | None = None
    ) -> tuple[Floats, Floats]:
        """Return the prediction intervals of `predict`.

        Parameters
        ----------
        horizon, inputs
            As for `predict`.
        level : float, optional
            The coverage; by default, the forecaster's.

        Returns
        -------
        lower, upper : ndarray of shape (horizon,)
        """
        outputs = self._forecast(horizon, inputs, level)
        return outputs["lower"], outputs["upper"]

    def predict_table(self, horizon: int | None = None, inputs: Any = None) -> Predictions:
        """Return the forecast as the table that `formulant export` writes.

        Parameters
        ----------
        horizon, inputs
            As for `predict`.

        Returns
        -------
        dict of str to ndarray
            Any columns of `series`, then `step`, any `date`, `value`, `lower` and `upper`.
        """
        return self.result_.with_forecast(self._read_future(inputs), horizon).build_table()

    def one_step(self, new_values: Any, inputs: Any = None) -> Floats:
        """Predict each of `new_values` from those before it, without changing the forecaster.

        Parameters
        ----------
        new_values : series or frame
            The values that follow the history.
        inputs : array-like or frame, optional
            A row for each value, if the model has inputs.

        Returns
        -------
        ndarray
            One prediction for each value.
        """
        return self.model_.predict(self._read_rows(new_values, inputs))["prediction"]

    def one_step_interval(
        self, new_values: Any, inputs: Any = None, level: float | None = None
    ) -> tuple[Floats, Floats]:
        """Return the prediction intervals of `one_step`.

        Parameters
        ----------
        new_values, inputs
            As for `one_step`.
        level : float, optional
            The coverage; by default, the forecaster's.

        Returns
        -------
        lower, upper : ndarray
        """
        outputs = self.model_.predict(self._read_rows(new_values, inputs), level=level)
        return outputs["lower"], outputs["upper"]

    def update(self, new_values: Any, inputs: Any = None) -> Self:
        """Filter new values without refitting, so that forecasts start after them.

        Parameters
        ----------
        new_values, inputs
            As for `one_step`.

        Returns
        -------
        Forecaster
        """
        self._result = self.result_.filter_rows(self._read_rows(new_values, inputs))
        return self

    def dates(self, horizon: int | None = None) -> Values:
        """Return the local times of the next steps, or their row numbers if there are no times.

        Parameters
        ----------
        horizon : int, optional
            As for `predict`.

        Returns
        -------
        ndarray of shape (horizon,)
        """
        model, steps = self.model_, np.arange(1, self._get_horizon(horizon) + 1)
        if isinstance(model, PanelModel):
            return np.array([item.calendar.compute_times(steps) for item in model.models.values()])
        return model.calendar.compute_times(steps)

    def figures(self, horizon: int | None = None, inputs: Any = None) -> dict[str, Any]:
        """Plot the forecast, and the REC curves if the forecaster still holds its data.

        Parameters
        ----------
        horizon, inputs
            As for `predict`.

        Returns
        -------
        dict of str to plotly.graph_objects.Figure
            `"forecast"`, `"validation"` and, with a test, `"test"`. With many series, the
            forecast of each.
        """
        result = self.result_.with_forecast(self._read_future(inputs), horizon)
        if isinstance(result, PanelResult):
            return {
                series.name: plot_forecast(series.result, series.name) for series in result.series
            }
        return {"forecast": plot_forecast(result), **plot_rec_curves(result)}

    def _get_stored_result(self, include_data: bool) -> ForecastResult | PanelResult:
        return self.result_ if include_data else self.result_.without_data()

    def _build_provenance(self) -> Provenance:
        return self._stored_provenance or super()._build_provenance()

    def _get_horizon(self, horizon: int | None) -> int:
        return self.result_.horizon if horizon is None else horizon

    def _forecast(
        self, horizon: int | None, inputs: Any, level: float | None = None
    ) -> dict[str, Floats]:
        return self.model_.forecast(self._get_horizon(horizon), self._read_future(inputs), level)

    def _read_future(self, inputs: Any) -> Table | None:
        if inputs is None:
            return None
        groups = [name for name in self.model_.columns.groups if name in get_column_names(inputs)]
        future = self._read_inputs(inputs, groups)
        warn_notes(future.notes)
        return future

    def _read_inputs(self, inputs: Any, label_names: Sequence[str] = ()) -> Table:
        model = self.model_
        if not model.columns.inputs:
            raise InputError("This forecaster was fitted without `inputs`.")
        return as_table(
            wrap_inputs(inputs), model.schema.select([*model.columns.inputs, *label_names])
        )

    def _read_rows(self, values: Any, inputs: Any) -> Table:
        """Read new rows by the rules that were stored in training."""
        model = self.model_
        schema, columns = model.schema, model.columns
        is_frame = columns.target in get_column_names(values)
        data = values if is_frame else wrap_series(values, columns.target)
        present_names = [name for name in schema.names if name in get_column_names(data)]
        table = as_table(data, schema.select(present_names))
        if inputs is not None:
            table = join_rows(table, self._read_inputs(inputs), len(table))
        if absent_names := [name for name in columns.inputs if name not in table.columns]:
            raise InputError(f"Give the inputs of these steps too: {', '.join(absent_names)}.")
        index = get_date_index(values)
        is_dated = isinstance(model, PanelModel) or model.calendar.unit != "number"
        if index is not None and columns.date and is_dated and columns.date not in table.columns:
            table = table.join(read_new_dates(index, columns.date, schema))
        warn_notes(table.notes)
        return table
