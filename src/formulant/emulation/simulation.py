"""Executing one planned run."""

from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
from msgspec.structs import replace

from formulant.emulation.ledger import Run
from formulant.emulation.plan import Plan
from formulant.emulation.simulators import RunError, Simulator
from formulant.errors import InputError
from formulant.models.text import format_cell


def execute_run(
    simulator: Simulator,
    run: Run,
    runs_directory: Path,
    on_finish: Callable[[Run], None] | None = None,
) -> Run:
    """Return `run` with its outputs or its error."""
    try:
        directory = get_run_directory(runs_directory, run)
        run = replace(run, outputs=simulator.run(run.inputs, run.seed or 0, directory))
    except RunError as error:
        run = replace(run, error=str(error))
    if on_finish is not None:
        on_finish(run)
    return run


def execute_trial_run(plan: Plan, seed: int) -> tuple[Run, Path]:
    """Execute the central design without a ledger, and return it with its directory."""
    assert plan.simulator is not None
    centre = {name: domain.decode(np.array([0.5]))[0] for name, domain in plan.space.inputs.items()}
    directory = Path(mkdtemp(prefix="formulant-"))
    run = execute_run(plan.simulator, Run(1, 1, centre, seed), directory)
    if run.error is not None:
        raise InputError(f"The trial run in {directory} failed. {run.error}")
    plan.check_bounds(run.outputs or {}, f"The trial run in {directory}")
    return run, directory


def get_run_directory(runs_directory: Path, run: Run) -> Path:
    return runs_directory / f"{run.run:05}"


def format_outcome(run: Run) -> str:
    if run.error is not None:
        reason, *lines = run.error.splitlines()
        return " ".join(["failed.", reason, *(f"Its last line: {line}" for line in lines[-1:])])
    return ", ".join(f"{name} {format_cell(value)}" for name, value in (run.outputs or {}).items())
