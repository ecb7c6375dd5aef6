"""Optimizing and calibrating the inputs of an ensemble or a study."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

from formulant.api.actions.common import IntervalConfig
from formulant.config import Option
from formulant.ensemble.decisions.config import CalibrationConfig, OptimizationConfig
from formulant.runs.action import ActionConfig, ActionContext, ActionOutput, FormHints, RunAction

if TYPE_CHECKING:
    from formulant.ensemble.decisions.decision import Decision
    from formulant.models.protocol import Predictions, Result


class OptimizeConfig(OptimizationConfig, IntervalConfig, ActionConfig):
    pass


class CalibrateConfig(CalibrationConfig, IntervalConfig, ActionConfig):
    observed: Annotated[
        str,
        Option(
            "A table of observed outputs, with any inputs that are known.",
            "OBSERVED",
            label="Observations",
            is_positional=True,
            is_path=True,
        ),
    ]


class _DecisionAction(RunAction):
    requirement = "an ensemble or a study"

    def is_applicable(self, result: Result) -> bool:
        from formulant.ensemble.result import has_ensembles

        return has_ensembles(result)


class OptimizeAction(_DecisionAction):
    name = "optimize"
    config_type = OptimizeConfig
    label = "Optimize"
    description = "Find the best inputs that meet conditions, or a trade-off curve."
    main_options = ("minimise", "maximise", "subject_to", "fix", "limit")

    def build_hints(self, result: Result) -> FormHints:
        return FormHints(["pick"], {"minimise": "prediction"})

    def execute(self, context: ActionContext, config: OptimizeConfig) -> ActionOutput:
        from formulant.ensemble.decisions.optimization import optimize_inputs
        from formulant.ensemble.decisions.surrogate import Surrogate

        surrogate = Surrogate.from_result(context.result, context.directory.read_columns)
        surrogate = surrogate.with_intervals(config.level, config.interval)
        optimization = optimize_inputs(surrogate, config)
        return _build_output(optimization, optimization.table, context)


class CalibrateAction(_DecisionAction):
    name = "calibrate"
    config_type = CalibrateConfig
    label = "Calibrate"
    description = "Find the inputs that agree with observed outputs, as ranges and samples."
    main_options = ("sigma", "fix", "limit", "what_if")

    def build_hints(self, result: Result) -> FormHints:
        return FormHints(["pick"])

    def execute(self, context: ActionContext, config: CalibrateConfig) -> ActionOutput:
        from formulant.ensemble.decisions.history_matching import calibrate_inputs
        from formulant.ensemble.decisions.surrogate import Surrogate
        from formulant.tables import read_table

        surrogate = Surrogate.from_result(context.result, context.directory.read_columns)
        surrogate = surrogate.with_intervals(config.level, config.interval or "run")
        observed = read_table(config.observed, config=config)
        calibration = calibrate_inputs(surrogate, observed, config)
        for note in calibration.observations.notes:
            context.add_note(note)
        return _build_output(calibration, calibration.samples, context)


def _build_output(decision: Decision, table: Predictions, context: ActionContext) -> ActionOutput:
    files = {".html": partial(decision.render_report, context.spell)}
    return ActionOutput(list(decision.build_blocks()), [table], decision.to_dict(), files)


OPTIMIZE, CALIBRATE = OptimizeAction(), CalibrateAction()
