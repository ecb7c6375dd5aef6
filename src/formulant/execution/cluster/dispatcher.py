"""Dispatches tasks to the workers of a cluster as their threads become idle.

By default, Dask queues tasks on the worker that has their data, and drops replicas that are briefly
unused. So each worker deserializes a private copy, and each task is pinned to one worker. All
coroutines run in the event loop of Dask's client.
"""

import asyncio
import logging
import operator
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import dask.config
from distributed import KilledWorker
from distributed.comm.core import CommClosedError

from formulant.errors import ClusterError
from formulant.execution.cluster.remote import (
    DeferredCall,
    TaskRunner,
    find_incompatibility,
    get_worker_threads,
    make_connection_error,
    serialize,
)

_POLL_INTERVAL_SECONDS = 0.25
_MAX_WORKER_FAILURES = 5
# Demand is the peak of this many polls, so that a pause between batches cancels no request.
_DEMAND_WINDOW = 20
_PLACEHOLDER_NAME = "formulant-backlog"

_logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Job:
    payload: bytes = b""
    future: Future[Any] = field(default_factory=Future)
    worker_failure_count: int = 0


class _Backlog:
    """Placeholder tasks that make an adaptive cluster grow, by one thread for each.

    Dask scales by the tasks that wait in its scheduler, but the real ones wait in the dispatcher.
    A placeholder never runs, since it requires a resource that no worker has.
    """

    def __init__(self, client: Any) -> None:
        self._client, self._placeholders = client, list[Any]()

    async def register_duration(self) -> None:
        """Declare placeholders to be long tasks: Dask would let short ones share a thread."""
        scheduler_config = {"default-task-durations": {_PLACEHOLDER_NAME: "1h"}}
        await self._client.run_on_scheduler(
            dask.config.update_defaults, {"distributed": {"scheduler": scheduler_config}}
        )

    def resize(self, size: int) -> None:
        while len(self._placeholders) > size:
            self._placeholders.pop().release()
        while len(self._placeholders) < size:
            key, resources = f"{_PLACEHOLDER_NAME}-{uuid4().hex}", {_PLACEHOLDER_NAME: 1}
            self._placeholders.append(self._client.submit(int, key=key, resources=resources))


class ClusterDispatcher:
    """A `Dispatcher` on Dask. The constructor returns once a worker is ready for tasks."""

    def __init__(
        self,
        client: Any,
        scheduler_address: str,
        shared: Any,
        warm_up: Callable[[], object] | None,
    ) -> None:
        self.worker_count = self.requested_thread_count = 0
        self._client, self._scheduler_address = client, scheduler_address
        self._loop: asyncio.AbstractEventLoop = client.loop.asyncio_loop
        self._queue: asyncio.Queue[_Job] = asyncio.Queue()
        self._ready_workers: set[str] = set()
        self._startup = _Job()
        self._pending = {self._startup.future}
        self._startup.future.add_done_callback(self._pending.discard)
        self._failure: BaseException | None = None
        if not client.sync(get_worker_threads, client, scheduler_address):
            _logger.warning("Waiting for a worker to join %s.", scheduler_address)
        with warnings.catch_warnings():
            # Scattered data is lost with its workers, but the scheduler can recompute a task.
            warnings.filterwarnings("ignore", "Sending large graph")
            payload = serialize(DeferredCall(TaskRunner, shared, warm_up))
            self._shared_payload = client.submit(bytes, payload, pure=False)
        self._monitor = asyncio.run_coroutine_threadsafe(self._monitor_workers(), self._loop)
        try:
            self._startup.future.result()
        except BaseException:
            self.close()
            raise

    def submit[Task, Result](
        self, function: Callable[[Any, Task], Result], task: Task
    ) -> Future[Result]:
        job = _Job(serialize((function, task)))
        self._pending.add(job.future)
        job.future.add_done_callback(self._pending.discard)
        if self._failure is None:
            self._loop.call_soon_threadsafe(self._queue.put_nowait, job)
        else:
            _resolve_future(job.future.set_exception, self._failure)
        return job.future

    def close(self) -> None:
        self._monitor.cancel()
        self._shared_payload.release()

    async def _monitor_workers(self) -> None:
        """Serve each worker from when it joins until it leaves, and request more for a backlog."""
        servers: dict[str, asyncio.Task[str | None]] = {}
        backlog, demands = _Backlog(self._client), deque[int](maxlen=_DEMAND_WINDOW)
        try:
            await backlog.register_duration()
            while True:
                threads = await get_worker_threads(self._client, self._scheduler_address)
                for address in servers.keys() - threads.keys():
                    servers.pop(address).cancel()
                    _logger.warning("The worker at %s has left. Its tasks are reassigned.", address)
                for address in threads.keys() - servers.keys():
                    server = self._serve_worker(address, threads[address])
                    servers[address] = asyncio.create_task(server)
                demands.append(max(len(self._pending), self.requested_thread_count))
                # At most doubling keeps a short job from starting many workers. Dask already counts
                # one task for each worker that is warming up.
                target = min(max(demands), 2 * self.worker_count)
                warming_count = len(threads.keys() - self._ready_workers)
                backlog.resize(max(target - self.worker_count - warming_count, 0))
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                rejections = [server.result() for server in servers.values() if server.done()]
                if servers and len(rejections) == len(servers) and all(rejections):
                    raise ClusterError(rejections[0])
        except Exception as error:
            self._fail_pending(error)
        finally:
            for task in servers.values():
                task.cancel()
            backlog.resize(0)

    async def _serve_worker(self, address: str, thread_count: int) -> str | None:
        """Run jobs on a worker. Return only if it cannot be used, with the reason."""
        try:
            if (rejection := await find_incompatibility(self._client, address)) is None:
                with self._submit_to(address, pickle.loads, self._shared_payload) as runner:
                    if (rejection := await self._find_load_error(address, runner)) is None:
                        await self._run_threads(address, thread_count, runner)
        except Exception as error:
            self._fail_pending(error)
            return None
        if self.worker_count:
            _logger.warning("Excluded: %s", rejection)
        return rejection

    async def _find_load_error(self, address: str, runner: Any) -> str | None:
        try:
            error = await runner.exception()
        except asyncio.CancelledError:
            self._record_worker_failure(self._startup)
            raise
        return error and f"The worker at {address} cannot load the shared data: {error!r}."

    async def _run_threads(self, address: str, thread_count: int, runner: Any) -> None:
        self.worker_count += thread_count
        self._ready_workers.add(address)
        try:
            _resolve_future(self._startup.future.set_result, None)
            await asyncio.gather(*(self._run_jobs(address, runner) for _ in range(thread_count)))
        finally:
            self.worker_count -= thread_count
            self._ready_workers.discard(address)

    async def _run_jobs(self, address: str, runner: Any) -> None:
        while True:
            job = await self._queue.get()
            if job.future.done():
                continue
            try:
                with self._submit_to(address, operator.call, runner, job.payload) as response:
                    _resolve_future(job.future.set_result, pickle.loads(await response))
            except asyncio.CancelledError:
                self._record_worker_failure(job)
                self._queue.put_nowait(job)
                raise
            except KilledWorker:
                self._record_worker_failure(job)
                self._queue.put_nowait(job)
                await asyncio.sleep(2 * _POLL_INTERVAL_SECONDS)
            except Exception as error:
                if self._is_connection_error(error):
                    self._fail_pending(error)
                _resolve_future(job.future.set_exception, error)

    @contextmanager
    def _submit_to(
        self, address: str, function: Callable[..., Any], *arguments: Any
    ) -> Iterator[Any]:
        """Yield Dask's future of a call on one worker, and release it when the block ends."""
        future = self._client.submit(function, *arguments, workers=[address], pure=False)
        try:
            yield future
        finally:
            future.release()

    def _is_connection_error(self, error: BaseException) -> bool:
        return (
            isinstance(error, CancelledError | CommClosedError) or self._client.status != "running"
        )

    def _record_worker_failure(self, job: _Job) -> None:
        job.worker_failure_count += 1
        count = job.worker_failure_count
        if count >= _MAX_WORKER_FAILURES and not job.future.done() and not self._monitor.done():
            hint = "It may need more memory than they have: see their logs."
            self._fail_pending(ClusterError(f"{count} workers died on the same task. {hint}"))

    def _fail_pending(self, error: BaseException) -> None:
        if self._failure is not None:
            return
        if self._is_connection_error(error):
            error = make_connection_error(self._scheduler_address)
        self._failure = error
        for future in self._pending.copy():
            _resolve_future(future.set_exception, error)


def _resolve_future(setter: Callable[[Any], None], outcome: Any) -> None:
    # The caller's thread may have cancelled the future.
    with suppress(InvalidStateError):
        setter(outcome)
