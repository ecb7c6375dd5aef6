"""The registry entry of dynamical systems."""

from typing import TYPE_CHECKING, Any

from formulant.dynamics.config import DynamicsConfig
from formulant.runs import RunKind, Training

if TYPE_CHECKING:
    from formulant.models.protocol import Result
    from formulant.report.base import Report
    from formulant.runs.saved import SavedModel
    from formulant.tables import Table


class DynamicsKind(RunKind):
    name = command = "dynamics"
    config_type = DynamicsConfig
    label = "Dynamical system"
    description = "Find or fit differential equations from trajectories, by default in 10 seconds."
    resume_hint = "It holds no search to continue."

    def get_result_type(self) -> type[Result]:
        from formulant.dynamics.result import DynamicsResult

        return DynamicsResult

    def get_report_type(self) -> type[Report[Any]]:
        from formulant.dynamics.report import DynamicsReport

        return DynamicsReport

    def get_saved_model_type(self) -> type[SavedModel]:
        from formulant.dynamics.queries import SavedSystem

        return SavedSystem

    def prepare(self, table: Table, config: DynamicsConfig) -> Training[Any]:
        from formulant.dynamics.training import DynamicsTraining

        return DynamicsTraining(table, config)


DYNAMICS = DynamicsKind()
