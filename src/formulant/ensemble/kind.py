"""The registry entry of ensembles of formulas."""

from typing import TYPE_CHECKING, Any

from formulant.ensemble.config import EnsembleConfig
from formulant.runs import RunKind, Training

if TYPE_CHECKING:
    from formulant.models.protocol import Result
    from formulant.report.base import Report
    from formulant.runs.saved import SavedModel
    from formulant.tables import Table


class EnsembleKind(RunKind):
    name = flag = "ensemble"
    command = "fit"
    config_type = EnsembleConfig
    label = "Ensemble"
    description = "Fit an ensemble of formulas, with prediction intervals and drivers."

    def get_result_type(self) -> type[Result]:
        from formulant.ensemble.result import EnsembleResult

        return EnsembleResult

    def get_report_type(self) -> type[Report[Any]]:
        from formulant.ensemble.report import EnsembleReport

        return EnsembleReport

    def get_saved_model_type(self) -> type[SavedModel]:
        from formulant.ensemble.queries import SavedEnsemble

        return SavedEnsemble

    def select_kind(self, table: Table, config: EnsembleConfig) -> RunKind:
        from formulant.symbolic.multi_target.targets import has_several_targets

        return MULTI_ENSEMBLE if has_several_targets(table, config) else self

    def prepare(self, table: Table, config: EnsembleConfig) -> Training[Any]:
        from formulant.ensemble.training import EnsembleTraining

        return EnsembleTraining(table, config)


class MultiEnsembleKind(RunKind):
    name = "multi-ensemble"
    config_type = EnsembleConfig
    label = "Ensembles"

    def get_result_type(self) -> type[Result]:
        from formulant.ensemble.multi_target import MultiEnsembleResult

        return MultiEnsembleResult

    def get_report_type(self) -> type[Report[Any]]:
        from formulant.ensemble.multi_target import MultiEnsembleReport

        return MultiEnsembleReport

    def get_saved_model_type(self) -> type[SavedModel]:
        from formulant.ensemble.multi_target import SavedMultiEnsemble

        return SavedMultiEnsemble

    def prepare(self, table: Table, config: EnsembleConfig) -> Training[Any]:
        from formulant.ensemble.multi_target import MultiEnsembleResult
        from formulant.symbolic.multi_target.training import MultiTargetTraining

        return MultiTargetTraining(table, config, ENSEMBLE, MultiEnsembleResult)


ENSEMBLE, MULTI_ENSEMBLE = EnsembleKind(), MultiEnsembleKind()
