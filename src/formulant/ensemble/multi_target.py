"""The result, the report and the stored model of ensembles for several targets."""

from formulant.ensemble.queries import SavedEnsemble
from formulant.ensemble.report import EnsembleReport
from formulant.ensemble.result import EnsembleResult
from formulant.formula import Formula
from formulant.symbolic.multi_target.report import MultiTargetReport
from formulant.symbolic.multi_target.result import MultiTargetResult
from formulant.symbolic.multi_target.saved import SavedTargetsMixin


class MultiEnsembleResult(MultiTargetResult, frozen=True):
    outputs: dict[str, EnsembleResult]

    @property
    def formulas(self) -> dict[str, Formula]:
        return {name: result.formula for name, result in self.outputs.items()}


class MultiEnsembleReport(MultiTargetReport):
    target_report_type = EnsembleReport
    noun = "Ensembles"


class SavedMultiEnsemble(SavedTargetsMixin, SavedEnsemble):
    """The ensembles of several targets. A query names its target as `output`."""

    target_model_type = SavedEnsemble
