"""The stored model of many series: the model of each, by its labels."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Integers
from formulant.errors import InputError
from formulant.forecast.columns import Labels, NoNewRowsError, group_rows
from formulant.forecast.model import OLD_ROW_FLAG, OUTPUT_NAMES, BaseForecastModel, ForecastModel
from formulant.models.protocol import Predictions
from formulant.tables import Table


class PanelModel(BaseForecastModel, frozen=True):
    models: dict[Labels, ForecastModel]

    @property
    def selected(self) -> dict[str, str]:
        return {join_labels(labels): model.selected for labels, model in self.models.items()}

    def filter_rows(self, table: Table) -> PanelModel:
        """Return the model after each series' filters have processed its rows of `table`."""
        models = dict(self.models)
        for labels, rows in self.generate_series_rows(table):
            with suppress(NoNewRowsError):
                models[labels] = models[labels].filter_rows(table.take(rows))
        return replace(self, models=models)

    def predict(
        self, table: Table, history: Table | None = None, level: float | None = None
    ) -> Predictions:
        """Predict each row from the earlier values of its series."""
        if history is not None:
            return self.filter_rows(history).predict(table, level=level)
        outputs: Predictions = {name: np.full(len(table), np.nan) for name in OUTPUT_NAMES}
        flags = np.full(len(table), "a series without a model", dtype=object)
        for labels, rows in self.generate_series_rows(table):
            try:
                series_outputs = self.models[labels].predict(table.take(rows), level=level)
            except NoNewRowsError:
                flags[rows] = OLD_ROW_FLAG
                continue
            flags[rows] = series_outputs.get("flag", "")
            for name in OUTPUT_NAMES:
                outputs[name][rows] = series_outputs[name]
        names = (*self.columns.groups, *self.columns.time_names)
        keys = {name: table[name] for name in names if name in table.columns.keys() - outputs}
        return outputs | keys | {"flag": flags}

    def forecast(
        self, horizon: int, future: Table | None = None, level: float | None = None
    ) -> Predictions:
        """Return outputs with a row for each series and a column for each step."""
        futures = split_future(future, self.columns.groups, list(self.models))
        forecasts = [
            model.forecast(horizon, series_future, level)
            for model, series_future in zip(self.models.values(), futures, strict=True)
        ]
        return {name: np.array([outputs[name] for outputs in forecasts]) for name in OUTPUT_NAMES}

    def describe(self) -> str:
        return f"Forecasts of {self.columns} in {len(self.models):,} series"

    def generate_series_rows(self, table: Table) -> Iterator[tuple[Labels, Integers]]:
        """Yield the labels and the rows in `table` of each series that has a model."""
        if absent_names := [name for name in self.columns.groups if name not in table.columns]:
            raise InputError(f"The new rows need the column {absent_names[0]!r} of their series.")
        selected_rows = self.columns.find_rows(table)
        for labels, rows in group_rows(table.take(selected_rows), self.columns.groups).items():
            if labels in self.models:
                yield labels, selected_rows[rows]


def join_labels(labels: Labels) -> str:
    return ", ".join(labels)


def split_future(
    future: Table | None, names: tuple[str, ...], series_labels: list[Labels]
) -> list[Table | None]:
    """Return each series' rows of `future`. They are shared across any of `names` that it lacks."""
    indices = [index for index, name in enumerate(names) if future and name in future.columns]
    if future is None or not indices:
        return [future] * len(series_labels)
    rows = group_rows(future, [names[index] for index in indices])
    keys = (tuple(labels[index] for index in indices) for labels in series_labels)
    return [future.take(rows.get(key, slice(0))) for key in keys]
