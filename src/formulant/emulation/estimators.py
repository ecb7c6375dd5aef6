"""The Python interface to studies."""

import os
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import msgspec
import numpy as np

from formulant.config.bounds import Bounds, normalize_bounds
from formulant.emulation.config import StudyConfig
from formulant.emulation.kind import EMULATE
from formulant.emulation.ledger import LEDGER, Run
from formulant.emulation.plan import Output, Plan, StudyBudget
from formulant.emulation.result import StudyResult
from formulant.emulation.simulators import FunctionSimulator
from formulant.emulation.space import Space
from formulant.emulation.training import run_study
from formulant.ensemble.decisions.config import StudyGoalConfig
from formulant.ensemble.queries import SavedEnsemble
from formulant.errors import DataWarning, InputError
from formulant.execution.pool import Jobs, spawn_seeds
from formulant.models.selection import drop_cell_notes
from formulant.runs import Provenance, RunDirectory
from formulant.tables import Schema, Table, as_table


class Study(SavedEnsemble):
    """The surrogate model that `emulate` returns. It predicts and answers what-if queries.

    Attributes
    ----------
    result
        `result.outputs` has the members and drivers of each output, and `result.history` the
        error after each batch.
    ledger : list of Run
        Every run, with its inputs, seed, and outputs or error.
    table : Table
        The successful runs.
    """

    def __init__(
        self, result: StudyResult, provenance: Provenance, ledger: list[Run], table: Table
    ) -> None:
        super().__init__(result, EMULATE.get_report_type(), provenance)
        self.ledger, self.table = ledger, table

    def save(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, data: bool = True
    ) -> None:
        """Write a run directory, which `formulant.load` and the commands open.

        Parameters
        ----------
        path
            The directory to create.
        overwrite
            Whether to replace an earlier run there.
        data
            Whether to store the table of runs. Without it the directory can be shared.
        """
        result = self.result if data else drop_cell_notes(self.result)
        RunDirectory.reserve(path, overwrite=overwrite).write(
            EMULATE.name, self.provenance, result=result, table=self.table if data else None
        )

    def _read_training_columns(self, schema: Schema) -> Table:
        return self.table


def emulate(
    simulator: Callable[..., Any],
    inputs: Mapping[str, Any],
    runs: int,
    *,
    replicates: int = 1,
    error: float | None = None,
    outputs: Mapping[str, Bounds | None] | None = None,
    goal: Mapping[str, Any] | None = None,
    existing: Any = None,
    out: str | os.PathLike[str] | None = None,
    time: float | None = None,
    work: int | None = None,
    n_jobs: Jobs = None,
    random_state: int | None = None,
    **read_options: Any,
) -> Study:
    """Sample a simulator adaptively, and build a surrogate model of what it returns.

    Parameters
    ----------
    simulator
        Called as `simulator(**inputs)`. It returns a number, which is named `y`, or a dict of
        numbers. If it has a parameter `seed`, each run gets a different one.
    inputs
        Each is `(low, high)`, a list of labels, `{"range": (1, 1000), "log": True, "whole": True}`
        or `{"choices": [0, 7, 14]}`.
    runs
        The maximum number of calls of `simulator`.
    replicates
        The number of runs of each design.
    error
        Stop once the cross-fitted RMSE is this fraction of each output's standard deviation.
    outputs
        Those to model, each with its bounds or None, as in `{"attack rate": (0, 1)}`.
    goal
        What to aim the runs at, with the arguments `minimise`, `maximise`, `subject_to`, `fix` and
        `limit` of `optimize`. Conditions alone, as in `{"subject_to": "y < 0.05"}`, aim at their
        threshold. The last runs confirm the answer: see `result.confirmations`.
    existing
        A frame of earlier runs to start from, which do not count against `runs`. Unless
        `outputs` are named, they are its other columns.
    out
        A run directory. Each result is stored at once, and the same call continues the study.
    time, work
        The search budget of each output's final ensemble; by default 8000 units of work.
    n_jobs
        Threads, or an executor. By default one run is made at a time, and searches use all cores.
    random_state
        The seed of the designs, of the runs and of the searches.
    **read_options
        How `existing` is read: `missing`, `decimal` and `where`, as for the command.

    Returns
    -------
    Study
        Its notes on the data are also raised as `DataWarning`.
    """
    if not callable(simulator):
        raise InputError(f"`simulator` must be a function, got {simulator!r}.")
    seed = spawn_seeds(random_state, 1)[0]
    config = StudyConfig.from_values(time=time, work=work, seed=seed, **read_options)
    settings = {"runs": runs, "replicates": replicates, "error": error}
    try:
        budget = msgspec.convert(
            msgspec.to_builtins(settings, enc_hook=np.generic.item), StudyBudget
        )
    except (msgspec.ValidationError, TypeError) as cause:
        raise InputError(f"The budget {settings} is invalid: {cause}.") from None
    space = Space.from_mapping(inputs)
    if existing is not None and not outputs:
        outputs = {name: None for name in as_table(existing).names if name not in inputs}
    declared = {
        name: Output(bounds=normalize_bounds(bounds)) for name, bounds in (outputs or {}).items()
    }
    goal_config = None if goal is None else StudyGoalConfig.from_values(**goal)
    function = FunctionSimulator(simulator, tuple(declared))
    plan = Plan(space, declared, budget, function, existing, goal_config)
    provenance = Provenance(settings=settings, seed=random_state, inputs=tuple(inputs))
    with _open_output_path(out) as path:
        loop = run_study(plan, config, path, provenance, jobs=n_jobs)
    result = loop.result
    output_notes = (note for output in result.outputs.values() for note in output.notes)
    for note in dict.fromkeys([*result.notes, *output_notes]):
        warnings.warn(note, DataWarning, stacklevel=2)
    return Study(result, provenance, loop.ledger.runs, loop.build_table())


@contextmanager
def _open_output_path(out: str | os.PathLike[str] | None) -> Iterator[Path]:
    """Without `out`, yield a temporary directory, which is kept if the study does not finish."""
    path = Path(mkdtemp(prefix="formulant-") if out is None else out)
    try:
        yield path
    except BaseException as error:
        if (path / LEDGER).exists():
            error.add_note(f"The finished runs are kept. To continue, give out={str(path)!r}.")
        raise
    if out is None:
        shutil.rmtree(path)
