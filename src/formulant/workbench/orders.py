"""What a worker is asked to do: train a new run, refit a formula, or resume a run."""

from contextlib import suppress
from typing import Annotated

import msgspec

from formulant.api.actions.common import NewRowsConfig
from formulant.api.runs import make_runner, read_result, start_run
from formulant.config import Config, Option
from formulant.config.common import BudgetConfig
from formulant.errors import InputError
from formulant.models.protocol import Result
from formulant.registry import RUN_KINDS, get_kind
from formulant.runs import RunDirectory, RunKind
from formulant.workbench.forms import Form, Submission, build_arguments, get_value
from formulant.workbench.history import record_command

TRAINABLE_KINDS = {name: kind for name, kind in RUN_KINDS.items() if kind.command}
"""A study has no command of this sort, so the workbench never starts a simulator."""


class ThreadConfig(Config):
    """It is no part of a task's config, since it does not affect what a run is."""

    jobs: Annotated[
        int | None,
        Option("How many cores to use.", "N", label="Threads", default_text="all", minimum=1),
    ] = None


class Order(msgspec.Struct, frozen=True, tag=True):
    """A form that the server has validated. The worker's directory is the workspace."""

    run: str
    arguments: list[str]
    """The equivalent command, without `--out`, so that repeating it makes a new run."""
    form: dict[str, list[str]]

    def execute(self) -> None:
        raise NotImplementedError

    def record(self, directory: RunDirectory) -> None:
        """Store the command with the run, after the order has ended or was stopped."""
        record_command(directory, self.arguments)


class TrainOrder(Order, frozen=True):
    def execute(self) -> None:
        kind = get_task(self.form)
        jobs = Submission.from_form(ThreadConfig, self.form).build_config(None).jobs
        config = Submission.from_form(kind.config_type, self.form).build_config(None)
        runner = make_runner(RunDirectory.reserve(self.run), jobs)
        start_run(runner, kind, get_value(self.form, "table"), config)

    def record(self, directory: RunDirectory) -> None:
        record_command(directory, self.arguments, self.form)


class RefitOrder(Order, frozen=True):
    def execute(self) -> None:
        from formulant.symbolic.kind import FIT
        from formulant.symbolic.refit import prepare_stored_refit

        config = Submission.from_form(NewRowsConfig, self.form).build_config(None)
        earlier = RunDirectory.open(get_value(self.form, "run"))
        refit = prepare_stored_refit(earlier, config.pick, config.data, config, config.rename)
        make_runner(RunDirectory.reserve(self.run)).start(FIT, *refit)


class ResumeOrder(Order, frozen=True):
    pick: int | None = None
    """The size that the user had picked in place of the recommended one."""

    def execute(self) -> None:
        budget = Submission.from_form(BudgetConfig, self.form).build_config(None)
        make_runner(RunDirectory.open(self.run)).resume(get_kind, budget.time, budget.work)

    def record(self, directory: RunDirectory) -> None:
        notice = self.pick and (
            f"You had picked size {self.pick}, which is no longer on the Pareto front, so the"
            " recommended model is shown."
        )
        record_command(directory, self.arguments, notice=notice or "")
        if self.pick is not None:
            with suppress(InputError):
                notice = f"Your pick stays: this is the best model of size {self.pick} so far."
                keep_pick(directory, self.pick, notice)


AnyOrder = TrainOrder | RefitOrder | ResumeOrder


def get_task(form: Form) -> RunKind:
    if (name := get_value(form, "task")) not in TRAINABLE_KINDS:
        raise InputError(f"There is no task {name!r}.")
    return TRAINABLE_KINDS[name]


def keep_pick(directory: RunDirectory, size: int, notice: str = "") -> Result:
    """Save the model of this size as the run's, and return the result."""
    with directory.lock():
        directory.update(result := read_result(directory).pick(size))
    arguments = build_arguments("show", [directory.path.name], [f"--pick={size}", "--keep"])
    record_command(directory, arguments, notice=notice)
    return result
