"""The registry entries of forecasts, of one series and of many."""

from typing import TYPE_CHECKING, Any

from formulant.forecast.config import ForecastConfig
from formulant.runs import RunKind, Training

if TYPE_CHECKING:
    from formulant.models.protocol import Result
    from formulant.report.base import Report
    from formulant.tables import Table


class ForecastKind(RunKind):
    name = command = "forecast"
    config_type = ForecastConfig
    main_option = "horizon"
    label = "Forecast"
    description = "Forecast one or many time series with ensembles of Kalman filters."

    def get_result_type(self) -> type[Result]:
        from formulant.forecast.result import ForecastResult

        return ForecastResult

    def get_report_type(self) -> type[Report[Any]]:
        from formulant.forecast.report import ForecastReport

        return ForecastReport

    def select_kind(self, table: Table, config: ForecastConfig) -> RunKind:
        return PANEL_FORECAST if config.group_columns else self

    def prepare(self, table: Table, config: ForecastConfig) -> Training[Any]:
        from formulant.forecast.source import ForecastSource
        from formulant.forecast.training import ForecastTraining

        return ForecastTraining(ForecastSource.from_table(table, config), config)


class PanelForecastKind(RunKind):
    name = "panel forecast"
    config_type = ForecastConfig

    def get_result_type(self) -> type[Result]:
        from formulant.forecast.panel_result import PanelResult

        return PanelResult

    def get_report_type(self) -> type[Report[Any]]:
        from formulant.forecast.panel_report import PanelReport

        return PanelReport

    def prepare(self, table: Table, config: ForecastConfig) -> Training[Any]:
        from formulant.forecast.panel_training import PanelTraining
        from formulant.forecast.source import ForecastSource

        return PanelTraining(ForecastSource.from_table(table, config), config)


FORECAST = ForecastKind()
PANEL_FORECAST = PanelForecastKind()
