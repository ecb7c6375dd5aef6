"""The registry entry of simulator studies."""

from typing import TYPE_CHECKING, Any

from formulant.emulation.config import StudyConfig
from formulant.runs import RunKind

if TYPE_CHECKING:
    from formulant.models.protocol import Result
    from formulant.report.base import Report
    from formulant.runs.saved import SavedModel


class StudyKind(RunKind):
    name = "emulate"
    config_type = StudyConfig
    resume_hint = "To continue the study, give its `formulant emulate` command again."

    def get_result_type(self) -> type[Result]:
        from formulant.emulation.result import StudyResult

        return StudyResult

    def get_report_type(self) -> type[Report[Any]]:
        from formulant.emulation.report import StudyReport

        return StudyReport

    def get_saved_model_type(self) -> type[SavedModel]:
        from formulant.ensemble.queries import SavedEnsemble

        return SavedEnsemble


EMULATE = StudyKind()
