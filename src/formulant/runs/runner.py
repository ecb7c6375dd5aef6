"""The one runner: it owns the workers, the lock, checkpoints, interruption, saving and resuming."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import msgspec

from formulant.errors import INTERRUPTIONS, InputError
from formulant.execution.pool import Jobs, JournaledJobs
from formulant.models.protocol import Result
from formulant.runs.commands import format_resume_command
from formulant.runs.directory import JOURNAL, STATE, RunDirectory, build_state, get_version
from formulant.runs.journal import FileJournal
from formulant.runs.kind import RunKind
from formulant.runs.manifest import Provenance
from formulant.runs.training import RunContext, Training

logger = logging.getLogger(__name__)

_DISPLAY_INTERVAL_SECONDS = 0.25
_CHECKPOINT_INTERVAL_SECONDS = 0.5
_MAX_OVERHEAD_FRACTION = 0.05


class RunObserver:
    """Receives the results of a run. This base class ignores them."""

    def show_progress(self, kind: RunKind, result: Result) -> None:
        """Called with intermediate results, a few times a second."""

    def show_result(self, kind: RunKind, result: Result, directory: RunDirectory | None) -> None:
        """Called with the final or partial result. `directory` is None if it could not be saved."""


@dataclass
class Runner:
    """Runs one training into `directory`. An interruption is raised after the work is saved."""

    directory: RunDirectory
    jobs: Jobs = None
    scheduler: str | None = None
    observer: RunObserver = field(default_factory=RunObserver)
    read_result: Callable[[RunDirectory], Result] | None = None

    def __post_init__(self) -> None:
        self._locks, self._is_locked = ExitStack(), False

    def start(self, kind: RunKind, training: Training[Any], provenance: Provenance) -> Result:
        self._kind, self._training, self._provenance = kind, training, provenance
        self._journal = FileJournal(self._create_journal)
        with self._locks:
            if self.directory.is_replacing:
                self._lock_directory()
            return self._run()

    def resume(
        self,
        get_kind: Callable[[str], RunKind],
        time: float | None = None,
        work: int | None = None,
    ) -> Result:
        """Finish an unfinished run, or give a finished search a further budget."""
        with self._locks:
            self._lock_directory()  # before reading, so that the state is the latest
            stored = self.directory
            if (replacement := stored.get_replacement()).is_stored:
                stored, self.directory = replacement, RunDirectory(stored.path, overwrite=True)
            manifest = stored.manifest
            self._kind, self._provenance = get_kind(manifest.kind), manifest.provenance
            if stored.is_unfinished:
                self._restore_journal(stored, has_budget=bool(time or work))
            else:
                self._restore_search(stored, time, work)
            return self._run()

    def _restore_journal(self, stored: RunDirectory, *, has_budget: bool) -> None:
        path, version = self.directory.path, stored.manifest.version
        if has_budget:
            raise InputError(f"{path} keeps its original budget: give no `time` or `work`.")
        if version != get_version():
            raise InputError(f"{path} was begun by Formulant {version}, which must finish it.")
        config = stored.read_config(self._kind.config_type)
        self._training = self._kind.prepare(stored.read_table(), config)
        self._journal = FileJournal(stored.path / JOURNAL)

    def _restore_search(self, stored: RunDirectory, time: float | None, work: int | None) -> None:
        kind, searches = self._kind, stored.read_state().searches
        if not msgspec.json.decode(searches):
            raise InputError(f"{stored.path} holds a run of kind {kind.name}. {kind.resume_hint}")
        config: Any = stored.read_config(kind.config_type)
        config = replace(config, time=time, work=work)
        self._training = kind.prepare_continuation(stored.read_table(), config)
        self._training.restore(searches, stored.read_result(kind.get_result_type()))
        self._journal = FileJournal(self._create_journal)

    def _run(self) -> Result:
        show = _Throttle(
            partial(self.observer.show_progress, self._kind), _DISPLAY_INTERVAL_SECONDS
        )
        store = _Throttle(self._store_checkpoint, _CHECKPOINT_INTERVAL_SECONDS)

        def checkpoint(build_result: Callable[[], Result]) -> None:
            store(build_result)
            show(build_result)

        with open_workers(self.jobs, self.scheduler) as workers:
            # A search resumes from its checkpoints, which a journal would replace.
            has_checkpoints = self._training.get_search_state() is not None
            jobs = workers if has_checkpoints else JournaledJobs(workers, self._journal)
            try:
                with self._journal.record():
                    result: Result = self._training.run(
                        RunContext(jobs, checkpoint, self.read_result)
                    )
            except INTERRUPTIONS as interruption:
                if (partial_result := self._training.get_partial_result()) is not None:
                    self._finish(partial_result, is_complete=False)
                interruption.add_note(self._describe_recovery())
                raise
        self._finish(result, is_complete=True)
        return result

    def _finish(self, result: Result, *, is_complete: bool) -> None:
        try:
            self._store(result, is_complete=is_complete)
        except InputError:
            self.observer.show_result(self._kind, result, None)
            raise
        self.observer.show_result(self._kind, result, self.directory)

    def _store_checkpoint(self, result: Result) -> None:
        try:
            self._store(result, is_complete=False)
        except InputError as error:
            logger.warning("No checkpoint was saved, but the search continues. %s", error)

    def _store(self, result: Result, *, is_complete: bool) -> None:
        training, searches = self._training, self._training.get_search_state()
        journal_path = None if is_complete else self._journal.path
        is_resumable = searches is not None or journal_path is not None
        state = build_state(training.config, training.source, searches) if is_resumable else None
        if self.directory.is_stored:
            removed = (*[JOURNAL] * is_complete, *[STATE] * (state is None))
            self.directory.update(result, state=state, removed=removed)
            return
        self.directory.write(
            self._kind.name,
            self._provenance,
            result=result,
            table=training.source,
            state=state,
            journal=partial(shutil.copyfile, journal_path) if journal_path else None,
        )
        if not is_complete:  # importing filelock would slow down a quick run
            self._lock_directory()

    def _create_journal(self) -> Path:
        """Store the run as unfinished. An earlier run stays until this one has a result."""
        training, directory = self._training, self.directory
        if directory.is_replacing:
            directory = directory.get_replacement()
        state = build_state(training.config, training.source)
        directory.write(
            self._kind.name,
            self._provenance,
            table=training.source,
            state=state,
            journal=Path.touch,
        )
        self._lock_directory()
        return directory.path / JOURNAL

    def _lock_directory(self) -> None:
        if not self._is_locked:
            self._locks.enter_context(self.directory.lock())
            self._is_locked = True

    def _describe_recovery(self) -> str:
        if self._journal.path is None and not self.directory.has_state:
            return "Nothing was saved. To start again, give the same command."
        return f"To continue: {format_resume_command(self.directory.path, self.scheduler)}"


@contextmanager
def open_workers(jobs: Jobs, scheduler: str | None) -> Iterator[Jobs]:
    """Yield `jobs`, or a connection to the Dask `scheduler`."""
    if scheduler is None:
        yield jobs
        return
    if jobs is not None:
        raise InputError("Give `jobs` or `scheduler`, not both: a cluster uses all its threads.")
    from formulant.execution.cluster import Cluster

    with Cluster(scheduler) as cluster:
        # Dask logs a traceback for every failure that ends in a message of ours.
        for name in ("distributed", "tornado", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        yield cluster


class _Throttle:
    """Limits a consumer of intermediate results to one call an interval and a small overhead."""

    def __init__(self, consume: Callable[[Result], None], interval_seconds: float) -> None:
        self._consume = consume
        self._interval_seconds = interval_seconds
        self._next_time = 0.0

    def __call__(self, build_result: Callable[[], Result]) -> None:
        if (start := monotonic()) >= self._next_time:
            self._consume(build_result())
            duration = monotonic() - start
            self._next_time = start + max(self._interval_seconds, duration / _MAX_OVERHEAD_FRACTION)
