"""Adaptive sampling: execute the planned runs, train on all runs, and plan where it helps most."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
from msgspec.structs import replace

from formulant.emulation.acquisition import CANDIDATE_COUNT, DesignSelector
from formulant.emulation.config import StudyConfig
from formulant.emulation.confirmation import Confirmation, list_confirmations
from formulant.emulation.exchange import import_existing_runs, import_results, write_designs
from formulant.emulation.kind import EMULATE
from formulant.emulation.ledger import LEDGER, Ledger, Run
from formulant.emulation.outputs import compute_relative_error, train_outputs
from formulant.emulation.plan import Plan
from formulant.emulation.result import MIN_DESIGN_COUNT, HistoryEntry, StudyResult
from formulant.emulation.simulation import execute_run, format_outcome, get_run_directory
from formulant.emulation.space import Design
from formulant.ensemble.decisions.surrogate import Surrogate
from formulant.errors import InputError
from formulant.execution.budget import make_budget
from formulant.execution.pool import Jobs, is_executor, run_tasks
from formulant.files import translate_write_errors
from formulant.models.text import format_cell
from formulant.runs import Provenance, RunContext, RunDirectory
from formulant.runs.directory import MANIFEST
from formulant.runs.runner import open_workers
from formulant.tables import Table
from formulant.tables.names import format_count

logger = logging.getLogger(__name__)

_DEFAULT_WORK = 8000
_INTERIM_FRACTION = 0.12  # of the budget, for an ensemble that only chooses the next designs
_BATCH_COUNT = 4
_MIN_GOAL_FIRST_COUNT = 10
_MIN_DESIGNS_TO_STOP = 20  # a low error on fewer may be chance


def run_study(
    plan: Plan,
    config: StudyConfig,
    path: Path,
    provenance: Provenance,
    *,
    jobs: Jobs = None,
    scheduler: str | None = None,
    results_file: Path | None = None,
    next_file: Path | None = None,
) -> SamplingLoop:
    """Start or continue the study in the run directory `path`, and return its finished loop.

    With `results_file` or `next_file` no run is executed: they pass through those files.
    """
    is_external = bool(results_file or next_file)
    with (
        open_workers(jobs, scheduler) as workers,
        _open_directory(path, plan, provenance) as directory,
    ):
        loop = SamplingLoop(plan, config, directory, workers, is_external=is_external)
        try:
            if plan.existing is not None:
                loop.notes += import_existing_runs(loop.ledger, plan, plan.existing, config)
            if results_file:
                loop.read_results(results_file)
            if next_file:
                loop.write_next_runs(next_file)
            if not is_external:
                loop.run()
        finally:
            loop.store_result()
    return loop


class SamplingLoop:
    """All of its state is in the ledger, so a new loop continues where an earlier one ended."""

    def __init__(
        self,
        plan: Plan,
        config: StudyConfig,
        directory: RunDirectory,
        jobs: Jobs,
        *,
        is_external: bool,
    ) -> None:
        self.directory, self._plan, self._config, self._jobs = directory, plan, config, jobs
        has_budget = config.time is not None or config.work is not None
        self._budget = make_budget(config.time, config.work if has_budget else _DEFAULT_WORK)
        # External runs may be in progress elsewhere, so none is ever abandoned.
        self.ledger = Ledger(directory.path / LEDGER, plan.identity, can_restart=not is_external)
        self._runs_directory = directory.path.resolve() / "runs"
        self._archive_runs(self.ledger.abandoned_runs)
        self.result = directory.read_result(StudyResult)
        self.notes: list[str] = []

    def run(self) -> None:
        """Sample until the budget of runs is spent or the error is low enough."""
        while runs := self._plan_next_runs():
            self.ledger.record(runs)
            self._execute_runs(runs)
        self._train_ensembles()

    def read_results(self, path: Path) -> None:
        pending_count = len(self.ledger.pending_runs)
        self.notes += import_results(self.ledger, self._plan, path, self._config)
        logger.info("New results: %d.", pending_count - len(self.ledger.pending_runs))
        self._train_ensembles()

    def write_next_runs(self, path: Path) -> None:
        """Write the next runs to `path`. They become pending only once the file lists them."""
        # It may be the file of an earlier batch, into which results have been typed.
        if path.exists():
            raise InputError(f"{path} exists. Name a new file for the next runs.")
        if not (runs := self._plan_next_runs()):
            logger.info("No run is left to make.")
            return
        write_designs(path, self._plan, runs)
        try:
            self.ledger.record(runs)
        except InputError:
            path.unlink()
            raise
        logger.info("Wrote %d runs to %s. Fill in their outputs to continue.", len(runs), path)

    def store_result(self) -> None:
        runs, pending_count = self.ledger.runs, len(self.ledger.pending_runs)
        self.result = replace(
            self.result,
            finished_count=len(runs) - pending_count,
            failed_count=sum(run.error is not None for run in runs),
            pending_count=pending_count,
            notes=tuple(self.notes),
            goal=self._plan.goal and self._plan.goal.describe(),
            confirmations=tuple(self._list_confirmations(self._list_confirmation_runs())),
        )
        self.directory.update(self.result, table=self.build_table())

    def build_table(self, excluded_runs: Sequence[Run] = ()) -> Table:
        """Build the table of the successful runs."""
        runs = [run for run in self.ledger.successful_runs if run not in excluded_runs]
        outputs = {
            name: np.array([(run.outputs or {}).get(name, np.nan) for run in runs], dtype=float)
            for name in self._list_output_names()
        }
        return self._plan.space.build_table([run.inputs for run in runs]).with_columns(outputs)

    def _plan_next_runs(self) -> list[Run]:
        """Return the pending runs or, if there are none, a new batch that is not yet recorded."""
        budget, goal = self._plan.budget, self._plan.goal
        remaining_count = self._count_remaining_designs()
        if self.ledger.pending_runs or not remaining_count:
            return self.ledger.pending_runs
        sampling_count = remaining_count - self._plan.confirmation_count
        if self._list_answer_runs() and (sampling_count <= 0 or self._is_accurate()):
            return []
        is_interim = budget.error is None and sampling_count > 0
        self._train_ensembles(_INTERIM_FRACTION if is_interim else 1.0, has_all_runs=True)
        if sampling_count > 0 and not self._is_accurate():
            return self._number_runs(self._choose_designs(sampling_count))
        if goal is None:
            return []
        if not self.result.outputs:  # so many runs failed that there is no answer to confirm
            return self._number_runs(self._choose_designs(remaining_count))
        selector, space = self._make_selector(), self._plan.space
        designs = selector.select_answer(goal, min(remaining_count, self._plan.confirmation_count))
        return [
            replace(
                run,
                goal=goal.describe(),
                predicted=selector.surrogate.predict_point(space.build_table([run.inputs]).columns)[
                    0
                ],
            )
            for run in self._number_runs(designs)
        ]

    def _number_runs(self, designs: list[Design]) -> list[Run]:
        runs, replicates = self.ledger.runs, range(self._plan.budget.replicates)
        batch = 1 + max((run.batch for run in runs), default=0)
        # Consecutive seeds, from an offset that the study's seed gives, cannot collide.
        offset = int(np.random.default_rng(self._config.seed).integers(2**30))
        numbered = enumerate((design for design in designs for _ in replicates), len(runs) + 1)
        return [Run(number, batch, design, offset + number) for number, design in numbered]

    def _choose_designs(self, max_count: int) -> list[Design]:
        plan, budget = self._plan, self._plan.budget
        default_count = math.ceil(plan.design_count / 2)
        if plan.goal:  # more of the budget is left for where the goal is decided
            default_count = max(plan.design_count // 3, min(default_count, _MIN_GOAL_FIRST_COUNT))
        first_count = budget.first or max(default_count, MIN_DESIGN_COUNT)
        if not self.ledger.runs:
            return plan.space.sample_maximin(min(first_count, max_count), self._make_rng())
        later_count = max(plan.design_count - first_count - plan.confirmation_count, _BATCH_COUNT)
        count = min(budget.batch or math.ceil(later_count / _BATCH_COUNT), max_count)
        selector = self._make_selector()
        if plan.goal and self.result.outputs and selector.surrogate.has_intervals:
            return selector.select_decisive(plan.goal, count)
        return selector.select_uncertain(count)

    def _make_selector(self) -> DesignSelector:
        space, outputs = self._plan.space, self.result.outputs
        region = space.sample_region(CANDIDATE_COUNT, self._make_rng())
        surrogate = Surrogate.from_result(self.result, lambda _: region)
        return DesignSelector(space, self.ledger.runs, outputs, surrogate, self._make_rng())

    def _list_confirmation_runs(self) -> list[Run]:
        """List the finished runs that were to confirm an answer to the present goal."""
        if self._plan.goal is None or not self.result.outputs:
            return []
        description = self._plan.goal.describe()
        return [run for run in self.ledger.runs if run.goal == description and not run.is_pending]

    def _list_confirmations(self, runs: list[Run]) -> list[Confirmation]:
        if not runs or self._plan.goal is None:
            return []
        surrogate = Surrogate.from_result(self.result, lambda _: None)
        return list_confirmations(runs, surrogate.parse_goal(self._plan.goal), surrogate)

    def _list_answer_runs(self) -> list[Run]:
        """List the runs of the last batch, if that checked a threshold or confirmed an optimum."""
        last_batch = max((run.batch for run in self.ledger.runs), default=0)
        runs = [run for run in self._list_confirmation_runs() if run.batch == last_batch]
        is_threshold = self._plan.goal and not self._plan.goal.objective_count
        is_settled = is_threshold or all(item.confirmed for item in self._list_confirmations(runs))
        return runs if is_settled else []

    def _execute_runs(self, runs: list[Run]) -> None:
        simulator = self._plan.simulator
        assert simulator is not None
        jobs = self._jobs or simulator.default_jobs
        # A thread records its result at once. A remote worker can only return it.
        is_remote = is_executor(jobs)
        on_finish = None if is_remote else self._record_run
        task = partial(execute_run, runs_directory=self._runs_directory, on_finish=on_finish)
        finished_runs = run_tasks(task, simulator, runs, jobs=jobs, ordered=False)
        try:
            for run in finished_runs:
                if is_remote:
                    self._record_run(run)
        except BaseException:
            simulator.stop()
            raise
        if not self.ledger.successful_runs:
            raise InputError(
                f"All {format_count(len(self.ledger.runs), 'run')} failed, so the next attempt"
                f" restarts the study. The last error: {self.ledger.runs[-1].error}"
            )

    def _record_run(self, run: Run) -> None:
        self.ledger.record([run])
        total_count = self._plan.budget.runs + sum(not other.batch for other in self.ledger.runs)
        logger.info("Run %d of %d: %s", run.run, total_count, format_outcome(run))

    def _train_ensembles(self, budget_fraction: float = 1.0, *, has_all_runs: bool = False) -> None:
        """Train on the ledger, unless the stored ensembles already had these runs and budget.

        The runs that settled a goal are left out, so that the stored model is the one they tested.
        """
        table = self.build_table(() if has_all_runs else self._list_answer_runs())
        budget = self._budget.split(fraction=budget_fraction, rounding=math.ceil)
        effort = budget.work or 1000 * (budget.seconds or 0)
        if self._count_designs() < MIN_DESIGN_COUNT or self._is_current(len(table), effort):
            return
        for run in self.ledger.successful_runs:
            self._plan.check_bounds(run.outputs or {}, f"Run {run.run}")
        region = self._plan.space.sample_region(CANDIDATE_COUNT, self._make_rng())
        context, seed = RunContext(self._jobs), self._config.seed
        outputs = train_outputs(self._plan, table, region, budget, seed, context)
        errors = {name: compute_relative_error(output) for name, output in outputs.items()}
        earlier = (entry for entry in self.result.history if entry.runs < len(table))
        history = (*earlier, HistoryEntry(len(table), errors))
        self.result = replace(self.result, outputs=outputs, history=history, effort=effort)
        listed = ", ".join(f"{name} {format_cell(error)}" for name, error in errors.items())
        logger.info("Cross-fitted RMSE / standard deviation, from %d runs: %s", len(table), listed)
        self.store_result()

    def _archive_runs(self, runs: list[Run]) -> None:
        """Keep their files: an expensive run may have failed only in how its output was read."""
        paths = (get_run_directory(self._runs_directory, run) for run in runs)
        if existing_paths := [path for path in paths if path.exists()]:
            with translate_write_errors(self._runs_directory):
                archive = Path(mkdtemp(prefix="failed-", dir=self._runs_directory))
                for path in existing_paths:
                    path.rename(archive / path.name)
            logger.info("Restarting. The files of the failed runs are now in %s.", archive)

    def _is_current(self, run_count: int, effort: float) -> bool:
        stored, get_bounds = self.result, self._plan.get_bounds
        return (
            [entry.runs for entry in stored.history[-1:]] == [run_count]
            and stored.effort >= effort
            and all(item.ensemble.bounds == get_bounds(n) for n, item in stored.outputs.items())
        )

    def _is_accurate(self) -> bool:
        max_error, history = self._plan.budget.error, self.result.history
        if max_error is None or not history or self._count_designs() < _MIN_DESIGNS_TO_STOP:
            return False
        return max(history[-1].errors.values()) <= max_error

    def _list_output_names(self) -> list[str]:
        returned = (name for run in self.ledger.successful_runs for name in run.outputs or ())
        return list(self._plan.outputs or dict.fromkeys(returned))

    def _count_designs(self) -> int:
        return len({frozenset(run.inputs.items()) for run in self.ledger.successful_runs})

    def _count_remaining_designs(self) -> int:
        budget, spent_count = self._plan.budget, sum(run.batch > 0 for run in self.ledger.runs)
        return max(budget.runs - spent_count, 0) // budget.replicates

    def _make_rng(self) -> np.random.Generator:
        return np.random.default_rng([self._config.seed, len(self.ledger.runs)])


@contextmanager
def _open_directory(path: Path, plan: Plan, provenance: Provenance) -> Iterator[RunDirectory]:
    """Lock the study's run directory, which is created if it does not exist."""
    if not (path / MANIFEST).exists():
        RunDirectory.reserve(path).write(
            EMULATE.name, provenance, result=StudyResult(), table=plan.space.build_table([])
        )
    directory = RunDirectory.open(path)
    if (kind := directory.manifest.kind) != EMULATE.name:
        raise InputError(f"{path} holds a run of kind {kind}. Choose another name.")
    with directory.lock():
        yield directory
