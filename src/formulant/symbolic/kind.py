"""The registry entries of symbolic regression: of one target, of several, and of an invariant."""

from typing import TYPE_CHECKING, Any

from formulant.runs import RunKind, Training
from formulant.symbolic.config import FitConfig

if TYPE_CHECKING:
    from formulant.models.protocol import Result
    from formulant.report.base import Report
    from formulant.runs.saved import SavedModel
    from formulant.tables import Table


class FitKind(RunKind):
    name = command = "fit"
    config_type = FitConfig
    label = "Formula"
    description = "Search for formulas by symbolic regression, by default for 10 seconds."
    resume_hint = "It holds no search to continue."

    def get_result_type(self) -> type[Result]:
        from formulant.symbolic.result import FitResult

        return FitResult

    def get_report_type(self) -> type[Report[Any]]:
        from formulant.symbolic.report import FitReport

        return FitReport

    def get_saved_model_type(self) -> type[SavedModel]:
        from formulant.symbolic.saved import SavedFormula

        return SavedFormula

    def select_kind(self, table: Table, config: FitConfig) -> RunKind:
        from formulant.symbolic.invariants.dataset import is_invariant_relation
        from formulant.symbolic.multi_target.targets import has_several_targets

        if is_invariant_relation(table, config.relation):
            return INVARIANT
        return MULTI_FIT if has_several_targets(table, config) else self

    def prepare(self, table: Table, config: FitConfig) -> Training[Any]:
        from formulant.symbolic.training import prepare_fit

        return prepare_fit(table, config)

    def prepare_continuation(self, table: Table, config: FitConfig) -> Training[Any]:
        from formulant.symbolic.training import prepare_fit

        return prepare_fit(table, config, is_new=False)


class MultiFitKind(RunKind):
    name = "multi-fit"
    config_type = FitConfig
    label = "Formulas"
    resume_hint = FitKind.resume_hint

    def get_result_type(self) -> type[Result]:
        from formulant.symbolic.multi_target.result import MultiFitResult

        return MultiFitResult

    def get_report_type(self) -> type[Report[Any]]:
        from formulant.symbolic.multi_target.report import MultiTargetReport

        return MultiTargetReport

    def get_saved_model_type(self) -> type[SavedModel]:
        from formulant.symbolic.multi_target.saved import SavedMultiFormula

        return SavedMultiFormula

    def prepare(self, table: Table, config: FitConfig) -> Training[Any]:
        from formulant.symbolic.multi_target.result import MultiFitResult
        from formulant.symbolic.multi_target.training import MultiTargetTraining

        return MultiTargetTraining(table, config, FIT, MultiFitResult)


class InvariantKind(RunKind):
    name = "invariant"
    config_type = FitConfig
    label = "Invariant"

    def get_result_type(self) -> type[Result]:
        from formulant.symbolic.invariants.result import InvariantResult

        return InvariantResult

    def get_report_type(self) -> type[Report[Any]]:
        from formulant.symbolic.invariants.report import InvariantReport

        return InvariantReport

    def prepare(self, table: Table, config: FitConfig) -> Training[Any]:
        from formulant.symbolic.invariants.training import InvariantTraining

        return InvariantTraining(table, config)


FIT, MULTI_FIT, INVARIANT = FitKind(), MultiFitKind(), InvariantKind()
