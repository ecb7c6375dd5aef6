"""Simulating a dynamical system."""

from typing import TYPE_CHECKING, cast

from formulant.dynamics.config import SimulateConfig
from formulant.runs.action import ActionContext, ActionOutput, FormHints, RunAction

if TYPE_CHECKING:
    from formulant.dynamics.result import DynamicsResult
    from formulant.models.protocol import Result


class SimulateAction(RunAction):
    name = "simulate"
    config_type = SimulateConfig
    label = "Simulate"
    description = "Simulate a dynamical system, with a confidence band."
    requirement = "a dynamical system"
    main_options = ("until", "initial")

    def is_applicable(self, result: Result) -> bool:
        from formulant.dynamics.result import DynamicsResult

        return isinstance(result, DynamicsResult)

    def build_hints(self, result: Result) -> FormHints:
        spec = cast("DynamicsResult", result).spec
        labels = [experiment.label for experiment in spec.experiments]
        hidden = [*["series"] * (len(labels) == 1), *["inputs", "constants"] * (not spec.inputs)]
        return FormHints(
            hidden,
            choices={"series": {label: label for label in labels}},
            remark=f"The states are {', '.join(spec.states)}.",
        )

    def execute(self, context: ActionContext, config: SimulateConfig) -> ActionOutput:
        from formulant.dynamics.command import run_simulation

        return run_simulation(cast("DynamicsResult", context.result), config, context.add_note)


SIMULATE = SimulateAction()
