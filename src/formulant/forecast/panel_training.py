"""The training of many series of one table, each as a task of its own."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from formulant.errors import InputError
from formulant.execution.blas import limit_blas_threads
from formulant.execution.pool import run_tasks
from formulant.forecast.columns import Labels, SeriesColumns, group_rows
from formulant.forecast.config import ForecastConfig
from formulant.forecast.panel_model import join_labels, split_future
from formulant.forecast.panel_result import PanelResult, SeriesFailure, SeriesForecast
from formulant.forecast.result import BacktestSample
from formulant.forecast.source import ForecastSource, strip_file_options
from formulant.forecast.training import ForecastTraining
from formulant.runs import RunContext, Training
from formulant.tables import Schema, Table
from formulant.tables.cleaning import format_row_numbers
from formulant.tables.names import format_list

logger = logging.getLogger(__name__)

_MAX_RECENT_VALUES = 100

type _Task = tuple[Labels, Table, Table | None]


@dataclass(frozen=True)
class _SharedSettings:
    columns: SeriesColumns
    schema: Schema
    config: ForecastConfig
    has_future: bool
    time_zone: str | None


class PanelTraining(Training[PanelResult]):
    """The parameters are those of `ForecastTraining`."""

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
        self._input, self._rows = source, group_rows(source.table, source.columns.groups)
        if not self._rows:
            raise InputError(f"No row has a label in {format_list(source.columns.groups)}.")
        columns = structs.replace(source.columns, series={}, groups=())
        schema = source.schema.select(columns.names)
        self._settings = _SharedSettings(columns, schema, self.config, has_future, time_zone)

    def run(self, context: RunContext) -> PanelResult:
        source, columns = self._input, self._input.columns
        table = replace(source.table.select(self._settings.columns.names), notes=())
        futures = split_future(source.future, columns.groups, list(self._rows))
        tasks = (
            (labels, table.take(rows), future)
            for (labels, rows), future in zip(self._rows.items(), futures, strict=True)
        )
        with limit_blas_threads():
            names = range(len(self._rows))
            outcomes = list(
                run_tasks(_train_series, self._settings, tasks, jobs=context.jobs, names=names)
            )
        forecasts = tuple(outcome for outcome in outcomes if isinstance(outcome, SeriesForecast))
        failures = tuple(outcome for outcome in outcomes if isinstance(outcome, SeriesFailure))
        if not forecasts:
            raise InputError(
                f"None of the {len(failures):,} series can be forecast. For {failures[0].name!r}:"
                f" {failures[0].message}"
            )
        notes = list(source.table.notes)
        unlabeled = np.delete(table.row_numbers, np.concatenate(list(self._rows.values())))
        if len(unlabeled):
            names_text = format_list(columns.groups, "or")
            notes.append(
                f"Left out where {names_text} is missing: {format_row_numbers(unlabeled)}."
            )
        notes += (failure.description for failure in failures)
        return PanelResult(columns, source.schema, forecasts, failures, tuple(notes))


def _train_series(settings: _SharedSettings, task: _Task) -> SeriesForecast | SeriesFailure:
    labels, table, future = task
    source = ForecastSource(settings.columns, settings.schema, table, future)
    try:
        result = ForecastTraining(
            source, settings.config, has_future=settings.has_future, time_zone=settings.time_zone
        ).run(RunContext(jobs=1))
    except InputError as error:
        return SeriesFailure(labels, str(error))
    except (ArithmeticError, LookupError, ValueError) as error:
        logger.debug("Series %s failed.", join_labels(labels), exc_info=True)
        return SeriesFailure(labels, f"Internal error: {error!r}")
    # The samples serve only the REC curves, which the report of a single series draws.
    result = structs.replace(
        result,
        validation=BacktestSample(result.validation.value_count, np.empty(0), {}),
        test=result.test and BacktestSample(result.test.value_count, np.empty(0), {}),
        recent_values=result.recent_values[-_MAX_RECENT_VALUES:],
    )
    return SeriesForecast(labels, result)
