"""The result of a run that forecasts many series, as it is stored."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from formulant.forecast.columns import Labels, NoNewRowsError, SeriesColumns
from formulant.forecast.panel_model import PanelModel, join_labels, split_future
from formulant.forecast.result import ForecastResult
from formulant.models.protocol import Predictions
from formulant.tables import Schema, Table
from formulant.tables.names import make_unique_names


class SeriesForecast(msgspec.Struct, frozen=True):
    labels: Labels
    result: ForecastResult

    @property
    def name(self) -> str:
        return join_labels(self.labels)


class SeriesFailure(msgspec.Struct, frozen=True):
    labels: Labels
    message: str

    @property
    def name(self) -> str:
        return join_labels(self.labels)

    @property
    def description(self) -> str:
        return f"No forecast for {self.name!r}: {self.message}"


class PanelResult(msgspec.Struct, frozen=True):
    columns: SeriesColumns
    schema: Schema
    series: tuple[SeriesForecast, ...]
    """At least one."""
    failures: tuple[SeriesFailure, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def model(self) -> PanelModel:
        models = {series.labels: series.result.model for series in self.series}
        return PanelModel(self.columns, self.schema, models)

    @property
    def horizon(self) -> int:
        return self.series[0].result.horizon

    @property
    def level(self) -> float:
        return self.series[0].result.level

    def with_forecast(self, future: Table | None = None, horizon: int | None = None) -> PanelResult:
        futures = split_future(future, self.columns.groups, [item.labels for item in self.series])
        return self._with_results(
            series.result.with_forecast(series_future, horizon)
            for series, series_future in zip(self.series, futures, strict=True)
        )

    def filter_rows(self, table: Table) -> PanelResult:
        """Return the result after each series' new rows of `table`, without its forecast."""
        results = {series.labels: series.result for series in self.series}
        for labels, rows in self.model.generate_series_rows(table):
            with suppress(NoNewRowsError):
                results[labels] = results[labels].filter_rows(table.take(rows))
        return self._with_results(replace(result, forecast=()) for result in results.values())

    def without_data(self) -> PanelResult:
        return self._with_results(
            replace(series.result, recent_values=np.empty(0)) for series in self.series
        )

    def build_table(self) -> Predictions:
        """Return the forecasts as columns, after those of the series' labels."""
        tables = [series.result.build_table() for series in self.series]
        labels = np.array([series.labels for series in self.series], dtype=object)
        labels = np.repeat(labels, [len(table["step"]) for table in tables], axis=0)
        columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        label_names = make_unique_names([*columns, *self.columns.groups])[len(columns) :]
        return dict(zip(label_names, labels.T, strict=True)) | columns

    def pick(self, size: int) -> NoReturn:
        self.series[0].result.pick(size)

    def to_dict(self) -> dict[str, Any]:
        documents: list[dict[str, Any]] = [
            {"series": series.name} | series.result.to_dict() for series in self.series
        ]
        forecast = [
            {"series": document["series"]} | asdict(step)
            for document in documents
            for step in document.pop("forecast")
        ]
        return {
            "horizon": self.horizon,
            "level": self.level,
            "forecast": forecast,
            "series": documents,
            "failures": [{"series": item.name, "message": item.message} for item in self.failures],
            "notes": self.notes,
        }

    def _with_results(self, results: Iterable[ForecastResult]) -> PanelResult:
        pairs = zip(self.series, results, strict=True)
        return replace(self, series=tuple(replace(item, result=result) for item, result in pairs))
