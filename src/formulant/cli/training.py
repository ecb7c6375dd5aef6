"""The commands that train: one for each command in the registry, `refit` and `resume`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from formulant.api.actions.common import NewRowsConfig
from formulant.cli import options
from formulant.cli.options import Texts, add_options, get_fields
from formulant.config import Option, OptionError, OptionField
from formulant.config.common import BudgetConfig
from formulant.registry import RUN_KINDS, get_kind
from formulant.runs import RunDirectory, RunKind

if TYPE_CHECKING:
    from formulant.runs.runner import Runner


def build_training_commands() -> dict[str, click.Command]:
    kinds_by_command: dict[str, list[RunKind]] = {}
    for kind in RUN_KINDS.values():
        if kind.command:
            kinds_by_command.setdefault(kind.command, []).append(kind)
    return {command: _build_command(kinds) for command, kinds in kinds_by_command.items()}


@click.command
@options.RUN
@add_options(get_fields(NewRowsConfig))
@options.OUT_RUN
@options.OVERWRITE_RUN
@options.JSON
def refit_constants(run: Path, texts: Texts, out: Path | None, overwrite: bool, json: bool) -> None:
    """Fit new constants in the same formula, as a new run."""
    from formulant.symbolic.kind import FIT
    from formulant.symbolic.refit import prepare_stored_refit

    earlier, config = RunDirectory.open(run), NewRowsConfig.from_texts(texts)
    directory = RunDirectory.reserve(out, overwrite=overwrite, data=config.data)
    training, provenance = prepare_stored_refit(
        earlier, config.pick, config.data, config, config.rename
    )
    with _open_runner(directory, None, None, json) as runner:
        runner.start(FIT, training, provenance)


@click.command
@click.argument("run", type=options.PATH, help="An unfinished run, or a formula search.")
@add_options(get_fields(BudgetConfig, "time", "work"))
@options.JOBS
@options.SCHEDULER
@options.JSON
def resume_run(
    run: Path, texts: Texts, jobs: int | None, scheduler: str | None, json: bool
) -> None:
    """Finish an interrupted run, or search on, by default for 10 more seconds."""
    budget = BudgetConfig.from_texts(texts)
    with _open_runner(RunDirectory.open(run), jobs, scheduler, json) as runner:
        runner.resume(get_kind, budget.time, budget.work)


def _build_command(kinds: Sequence[RunKind]) -> click.Command:
    """Build one command for `kinds`: the first is the default, and flags select the others."""
    fields = kinds[0].config_type.get_fields().copy()
    for kind in kinds[1:]:
        assert kind.flag is not None
        fields[kind.flag] = OptionField(kind.flag, bool, False, Option(kind.description))
        fields |= kind.config_type.get_fields()

    @click.command(help=kinds[0].description)
    @options.DATA
    @add_options(fields.values())
    @options.OUT_RUN
    @options.OVERWRITE_RUN
    @options.JOBS
    @options.SCHEDULER
    @options.JSON
    def run_command(
        *,
        data: str,
        texts: Texts,
        out: Path | None,
        overwrite: bool,
        jobs: int | None,
        scheduler: str | None,
        json: bool,
    ) -> None:
        kind = next((kind for kind in kinds if texts.pop(kind.flag or "", None)), kinds[0])
        for name in texts.keys() - kind.config_type.get_fields():
            owner = next(other for other in kinds if name in other.config_type.get_fields())
            relation = f"needs `{owner.flag}`" if owner.flag else f"cannot go with `{kind.flag}`"
            raise OptionError(f"`{name}` {relation}.", name)
        config = kind.config_type.from_texts(texts)
        directory = RunDirectory.reserve(out, overwrite=overwrite, data=data)
        from formulant.api.runs import start_run

        with _open_runner(directory, jobs, scheduler, json) as runner:
            start_run(runner, kind, data, config)

    return run_command


@contextmanager
def _open_runner(
    directory: RunDirectory, jobs: int | None, scheduler: str | None, as_json: bool
) -> Iterator[Runner]:
    from formulant.api.runs import make_runner
    from formulant.cli.progress import TerminalObserver

    with TerminalObserver(as_json) as observer:
        yield make_runner(directory, jobs, scheduler, observer)
