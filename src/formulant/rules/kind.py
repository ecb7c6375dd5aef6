"""The registry entries of rule classifiers and of formula rules."""

from typing import TYPE_CHECKING, Any

from formulant.rules.config import RulesConfig
from formulant.runs import RunKind, Training

if TYPE_CHECKING:
    from formulant.models.protocol import Result
    from formulant.report.base import Report
    from formulant.tables import Table


class RulesKind(RunKind):
    name = command = "rules"
    config_type = RulesConfig
    label = "Rules"
    description = "Learn IF-THEN rules for classes or a quantity, and cross-validate them."

    def get_result_type(self) -> type[Result]:
        from formulant.rules.result import RulesResult

        return RulesResult

    def get_report_type(self) -> type[Report[Any]]:
        from formulant.rules.report import RulesReport

        return RulesReport

    def select_kind(self, table: Table, config: RulesConfig) -> RunKind:
        from formulant.rules.dataset import infer_rules_task

        return FORMULA_RULES if infer_rules_task(table, config) == "regression" else self

    def prepare(self, table: Table, config: RulesConfig) -> Training[Any]:
        from formulant.rules.training import RulesTraining

        return RulesTraining(table, config)


class FormulaRulesKind(RunKind):
    name = "formula rules"
    config_type = RulesConfig

    def get_result_type(self) -> type[Result]:
        from formulant.rules.piecewise.result import FormulaRulesResult

        return FormulaRulesResult

    def get_report_type(self) -> type[Report[Any]]:
        from formulant.rules.piecewise.report import FormulaRulesReport

        return FormulaRulesReport

    def prepare(self, table: Table, config: RulesConfig) -> Training[Any]:
        from formulant.rules.piecewise.training import FormulaRulesTraining

        return FormulaRulesTraining(table, config)


RULES = RulesKind()
FORMULA_RULES = FormulaRulesKind()
