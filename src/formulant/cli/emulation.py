"""The `emulate` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from formulant.cli import options
from formulant.cli.options import Texts, add_file_option, add_options, get_fields
from formulant.cli.output import escape_controls, print_json, print_message, print_result
from formulant.emulation.config import StudyConfig
from formulant.emulation.kind import EMULATE
from formulant.errors import INTERRUPTIONS, InputError

if TYPE_CHECKING:
    from formulant.emulation.plan import Plan


@click.command
@click.argument(
    "study", type=options.PATH, metavar="STUDY.toml", help="Inputs, outputs, budget, simulator."
)
@click.option(
    "--out",
    type=options.PATH,
    metavar="RUN",
    help="The directory to start or continue.  [default: STUDY.run]",
)
@click.option("--check", is_flag=True, help="Try one run, show its outputs, and stop.")
@click.option(
    "--next",
    "next_file",
    type=options.PATH,
    metavar="FILE",
    help="Write the next designs as CSV; run nothing.",
)
@add_file_option("--results", "Read that file, with its outputs filled in.")
@add_options(get_fields(StudyConfig))
@options.JOBS
@options.SCHEDULER
@options.JSON
def run_study(
    *,
    study: Path,
    out: Path | None,
    check: bool,
    next_file: Path | None,
    results: Path | None,
    texts: Texts,
    jobs: int | None,
    scheduler: str | None,
    json: bool,
) -> None:
    """Sample an expensive simulator and build its surrogate model. Run it again to continue."""
    from formulant.emulation.plan import read_plan

    config, plan = StudyConfig.from_texts(texts), read_plan(study)
    if plan.simulator is None and (check or not (next_file or results)):
        raise InputError(f"{study} names no simulator: use --next FILE and --results FILE.")
    if check:
        _print_trial_run(plan, config.seed, json)
        return

    from formulant.emulation import training
    from formulant.runs import Provenance

    path = out or Path(f"{study.stem}.run")
    try:
        loop = training.run_study(
            plan,
            config,
            path,
            Provenance.from_file(str(study), config.to_dict(), config.seed),
            jobs=jobs,
            scheduler=scheduler,
            results_file=results,
            next_file=next_file,
        )
    except INTERRUPTIONS as interruption:
        interruption.add_note(f"Finished runs are kept in {path}. The same command continues.")
        raise
    print_result(EMULATE, loop.result, json, loop.directory)


def _print_trial_run(plan: Plan, seed: int, as_json: bool) -> None:
    from formulant.emulation.simulation import execute_trial_run, format_outcome
    from formulant.emulation.space import format_value

    run, directory = execute_trial_run(plan, seed)
    print_message(f"The trial run's files are in {directory}.")
    if as_json:
        print_json({"inputs": run.inputs, "outputs": run.outputs})
    else:
        inputs = ", ".join(f"{name} {format_value(value)}" for name, value in run.inputs.items())
        print(escape_controls(f"Inputs:  {inputs}\nOutputs: {format_outcome(run)}"))
