"""Independent seeded tasks on threads, any executor or a cluster.

A task is `function(shared, task)`. For processes and clusters the function must be defined at
module level, and its arguments and result must be picklable. It must not mutate `shared`.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from queue import Empty, SimpleQueue
from typing import Any, Protocol, Self, get_type_hints

import numpy as np

from formulant.errors import InputError

_POLL_INTERVAL_SECONDS = 0.1
# A stream can occupy any number of threads, and an adaptive cluster may have no maximum.
_STREAM_THREAD_REQUEST = 64


class Journal:
    """Results by name, so that a resumed run can skip their tasks. This base class stores none."""

    def put(self, name: str, value: object) -> None:
        """Store `value` without blocking, from any thread. It must not be mutated afterwards."""

    def get[Result](self, name: str, result_type: type[Result]) -> Result | None:
        """Return the last value that an earlier attempt of the run stored under `name`."""
        return None


@dataclass(frozen=True)
class JournaledJobs:
    """Jobs whose named tasks run only once, however often the run is resumed."""

    jobs: Jobs
    journal: Journal


type Jobs = int | Executor | JournaledJobs | None
"""Where tasks run: on this number of threads, or on an executor, which is left open."""


class Dispatcher(Protocol):
    """Workers that hold the same shared data."""

    requested_thread_count: int
    """The demand to report to an adaptive cluster, if fewer tasks than this are pending."""

    @property
    def worker_count(self) -> int:
        """The number of tasks that can currently run concurrently."""

    def submit[Task, Result](
        self, function: Callable[[Any, Task], Result], task: Task
    ) -> Future[Result]: ...

    def close(self) -> None: ...


class SharingExecutor(Executor, ABC):
    """An executor with remote workers, which can send them data once instead of with every task."""

    @property
    @abstractmethod
    def thread_count(self) -> int: ...

    @abstractmethod
    def create_dispatcher(self, shared: Any, warm_up: Callable[[], object] | None) -> Dispatcher:
        """Return a dispatcher, once a worker has `shared` and has called `warm_up`."""


class _ExecutorDispatcher:
    def __init__(self, shared: Any, jobs: Jobs) -> None:
        self.worker_count, self.requested_thread_count = count_workers(jobs), 0
        self._shared, self._owns_executor = shared, not is_executor(jobs)
        self._executor = (
            jobs if isinstance(jobs, Executor) else ThreadPoolExecutor(self.worker_count)
        )

    def submit[Task, Result](
        self, function: Callable[[Any, Task], Result], task: Task
    ) -> Future[Result]:
        return self._executor.submit(function, self._shared, task)

    def close(self) -> None:
        if self._owns_executor:
            # Not waiting for running tasks lets Ctrl-C take effect immediately.
            self._executor.shutdown(wait=False, cancel_futures=True)


class TaskPool[Shared]:
    """Runs tasks over the same shared data. Exiting the block cancels unstarted tasks.

    One job means the calling thread. A cluster's workers call `warm_up` before they get a task.
    """

    def __init__(
        self, shared: Shared, *, jobs: Jobs = 1, warm_up: Callable[[], object] | None = None
    ) -> None:
        self._shared, self._journal, jobs = shared, get_journal(jobs), _unwrap_jobs(jobs)
        self._dispatcher: Dispatcher | None = None
        self.restored_count = 0
        """The number of results that were read from the journal."""
        self.is_remote = is_executor(jobs) and not isinstance(jobs, ThreadPoolExecutor)
        if isinstance(jobs, SharingExecutor):
            self._dispatcher = jobs.create_dispatcher(shared, warm_up)
        elif is_parallel(jobs):
            self._dispatcher = _ExecutorDispatcher(shared, jobs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._dispatcher is not None:
            self._dispatcher.close()

    @property
    def worker_count(self) -> int:
        """The number of tasks that can run concurrently. On a cluster it varies over time."""
        return 1 if self._dispatcher is None else max(self._dispatcher.worker_count, 1)

    def map[Task, Result](
        self,
        function: Callable[[Shared, Task], Result],
        tasks: Iterable[Task],
        *,
        ordered: bool = True,
        names: Iterable[object] | None = None,
    ) -> Iterator[Result]:
        """Yield each result as soon as it is ready and, if `ordered`, all earlier ones are.

        Tasks with `names` are journaled. Within a run, a name must identify one task of `function`
        for any number of workers, and `function` must have a return annotation.
        """
        if names is None:
            submitted = (self._submit(function, task) for task in tasks)
        else:
            result_type = get_type_hints(function)["return"]
            submitted = (
                self._submit_journaled(function, task, f"{function.__name__} {name}", result_type)
                for task, name in zip(tasks, names, strict=True)
            )
        if self._dispatcher is None:
            yield from map(Future.result, submitted)
            return
        futures = list(submitted)
        # Popping from the end releases each result once it has been yielded.
        futures.reverse()
        try:
            if not ordered:
                yield from map(Future.result, as_completed(futures))
            while ordered and futures:
                yield futures.pop().result()
        finally:
            for future in futures:
                future.cancel()

    def stream[Task, Result](
        self,
        function: Callable[[Shared, Task], Result],
        next_task: Callable[[], Task | None],
        should_stop: Callable[[], bool],
    ) -> Iterator[Result]:
        """Yield results in order of completion, calling `next_task` only when a thread is idle.

        Stop when no task is running and `next_task` returns None, or when `should_stop` returns
        True while no result is ready.
        """
        if self._dispatcher is None:
            while (task := next_task()) is not None:
                yield function(self._shared, task)
            return
        running: set[Future[Result]] = set()
        completed: SimpleQueue[Future[Result]] = SimpleQueue()
        self._dispatcher.requested_thread_count = _STREAM_THREAD_REQUEST
        try:
            while True:
                while len(running) < self.worker_count and (task := next_task()) is not None:
                    running.add(future := self._dispatcher.submit(function, task))
                    future.add_done_callback(completed.put)
                if not running or (completed.empty() and should_stop()):
                    return
                with suppress(Empty):
                    running.remove(future := completed.get(timeout=_POLL_INTERVAL_SECONDS))
                    yield future.result()
        finally:
            self._dispatcher.requested_thread_count = 0
            for future in running:
                future.cancel()

    def _submit[Task, Result](
        self, function: Callable[[Shared, Task], Result], task: Task
    ) -> Future[Result]:
        if self._dispatcher is None:
            return _make_completed_future(function(self._shared, task))
        return self._dispatcher.submit(function, task)

    def _submit_journaled[Task, Result](
        self,
        function: Callable[[Shared, Task], Result],
        task: Task,
        name: str,
        result_type: type[Result],
    ) -> Future[Result]:
        if (result := self._journal.get(name, result_type)) is not None:
            self.restored_count += 1
            return _make_completed_future(result)
        future = self._submit(function, task)
        # Journaled on completion, even if an earlier, slower task never completes.
        future.add_done_callback(partial(_journal_result, self._journal, name))
        return future


def _make_completed_future[Result](result: Result) -> Future[Result]:
    future: Future[Result] = Future()
    future.set_result(result)
    return future


def _journal_result(journal: Journal, name: str, future: Future[Any]) -> None:
    if not future.cancelled() and future.exception() is None:
        journal.put(name, future.result())


def run_tasks[Shared, Task, Result](
    function: Callable[[Shared, Task], Result],
    shared: Shared,
    tasks: Iterable[Task],
    *,
    jobs: Jobs = 1,
    ordered: bool = True,
    names: Iterable[object] | None = None,
    warm_up: Callable[[], object] | None = None,
) -> Iterator[Result]:
    """Run one `TaskPool.map` in a new pool. Nothing runs until the results are iterated."""
    with TaskPool(shared, jobs=jobs, warm_up=warm_up) as pool:
        yield from pool.map(function, tasks, ordered=ordered, names=names)


def spawn_seeds(seed: int | None, count: int) -> list[int]:
    """Return independent 31-bit seeds. A larger `count` does not change the first ones."""
    if seed is not None and seed < 0:
        raise InputError(f"`seed` must not be negative, got {seed}.")
    return [int(word) >> 1 for word in np.random.SeedSequence(seed).generate_state(count)]


def count_workers(jobs: Jobs) -> int:
    """Return the concurrency of `jobs`: None and -1 are all usable cores, -2 all but one, etc."""
    jobs = _unwrap_jobs(jobs)
    if isinstance(jobs, SharingExecutor):
        return max(jobs.thread_count, 1)
    if isinstance(jobs, Executor):
        # The standard executors have no public size. Others are assumed to have one per core.
        return count_workers(getattr(jobs, "_max_workers", None))
    if not isinstance(jobs, Integral | None):
        raise InputError(
            f"`jobs` must be an integer or an executor, got a {type(jobs).__name__}. "
            "For Dask, give formulant.Cluster(address) or formulant.Cluster(client)."
        )
    if jobs == 0:
        raise InputError("`jobs` cannot be 0: give 1 or more, or -1 for all cores.")
    if jobs is not None and jobs > 0:
        return jobs
    return max(1, (os.process_cpu_count() or 1) + 1 + (jobs or -1))


def is_executor(jobs: Jobs) -> bool:
    return isinstance(_unwrap_jobs(jobs), Executor)


def is_parallel(jobs: Jobs) -> bool:
    return is_executor(jobs) or count_workers(jobs) > 1


def get_journal(jobs: Jobs) -> Journal:
    return jobs.journal if isinstance(jobs, JournaledJobs) else Journal()


def _unwrap_jobs(jobs: Jobs) -> int | Executor | None:
    return _unwrap_jobs(jobs.jobs) if isinstance(jobs, JournaledJobs) else jobs
