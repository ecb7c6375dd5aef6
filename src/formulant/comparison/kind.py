"""The registry entry of comparisons of learners."""

from typing import TYPE_CHECKING, Any

from formulant.comparison.config import CompareConfig
from formulant.runs import RunKind, Training

if TYPE_CHECKING:
    from formulant.models.protocol import Result
    from formulant.report.base import Report
    from formulant.tables import Table


class CompareKind(RunKind):
    name = command = "compare"
    config_type = CompareConfig
    label = "Compare"
    description = "Cross-validate several learners on the same folds."

    def get_result_type(self) -> type[Result]:
        from formulant.comparison.result import CompareResult

        return CompareResult

    def get_report_type(self) -> type[Report[Any]]:
        from formulant.comparison.report import CompareReport

        return CompareReport

    def prepare(self, table: Table, config: CompareConfig) -> Training[Any]:
        from formulant.comparison.training import CompareTraining

        return CompareTraining(table, config)


COMPARE = CompareKind()
