"""A stored run with several targets, for use from Python."""

from typing import ClassVar, cast

from formulant.runs.saved import SavedModel
from formulant.symbolic.multi_target.report import MultiTargetReport
from formulant.symbolic.multi_target.result import MultiTargetResult
from formulant.symbolic.saved import SavedFormula


class SavedTargetsMixin(SavedModel):
    target_model_type: ClassVar[type[SavedModel]]

    @property
    def estimators_(self) -> dict[str, SavedModel]:
        """The model of each target, as `load` returns that of a run with one."""
        report_type = cast(type[MultiTargetReport], self._report_type).target_report_type
        return {
            name: self.target_model_type(result, report_type, self.provenance, self.directory)
            for name, result in cast(MultiTargetResult, self.result).outputs.items()
        }


class SavedMultiFormula(SavedTargetsMixin, SavedFormula):
    """The formulas of several targets. `predict` returns a column for each."""

    target_model_type = SavedFormula
