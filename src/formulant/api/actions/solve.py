"""Solving a regression formula for one of its inputs."""

from typing import TYPE_CHECKING, Annotated, cast

from formulant.api.actions.common import IntervalConfig, NewRowsConfig, describe_flags
from formulant.config import Option
from formulant.runs.action import ActionContext, ActionOutput, RunAction

if TYPE_CHECKING:
    from formulant.models.protocol import Result
    from formulant.symbolic.result import FitResult


class SolveConfig(IntervalConfig, NewRowsConfig):
    solve_for: Annotated[
        str | None,
        Option("The input to solve for.", "COL", default_text="the only one", flags=("--for",)),
    ] = None


class SolveAction(RunAction):
    name = "solve"
    config_type = SolveConfig
    label = "Solve"
    description = "Find the input that gives each observed target, as from a standard curve."
    requirement = "a single formula"
    main_options = ("solve_for", "level")

    def is_applicable(self, result: Result) -> bool:
        from formulant.symbolic.result import FitResult

        return isinstance(result, FitResult) and result.select_regression() is not None

    def execute(self, context: ActionContext, config: SolveConfig) -> ActionOutput:
        from formulant.symbolic.regression.inverse import InputSolver
        from formulant.tables import read_table

        model = cast("FitResult", context.result).select_regression(config.level, config.interval)
        solver = InputSolver(model, config.solve_for)
        table = read_table(config.data, solver.schema, config=config, rename=config.rename)
        outputs = solver.solve(table)
        if description := getattr(model, "interval_description", None):
            context.add_note(f"`lower` and `upper` come from inverting the {description}.")
        for note in table.notes:
            context.add_note(note)
        if flagged_count := sum(map(bool, outputs["flag"])):
            context.add_note(describe_flags(flagged_count, len(table)))
        return ActionOutput(chunks=[outputs])


SOLVE = SolveAction()
