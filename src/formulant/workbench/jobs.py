"""Running jobs. Each has its own process, so that no search can block a page."""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock, Thread

import msgspec

from formulant.errors import InputError
from formulant.execution.processes import NEW_PROCESS_GROUP
from formulant.workbench import worker as worker_module
from formulant.workbench.orders import Order
from formulant.workbench.worker import READY_MESSAGE

_MAX_LOG_LINES = 12
_RESPAWN_DELAY_SECONDS = 4
_SHUTDOWN_TIMEOUT_SECONDS = 5


class Worker:
    def __init__(self, directory: Path) -> None:
        self._process = subprocess.Popen(
            # Without -P, a file such as numpy.py among the tables would be imported.
            [sys.executable, "-P", "-m", worker_module.__name__],
            cwd=directory,
            env={**os.environ, "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            **NEW_PROCESS_GROUP,  # Ctrl-C in the terminal is meant for the server alone
        )
        self.log = deque(["Loading the search."], maxlen=_MAX_LOG_LINES)
        self.is_ready = False
        self._reader = Thread(target=self._read_log, daemon=True)
        self._reader.start()

    @property
    def is_alive(self) -> bool:
        return self._reader.is_alive()

    @property
    def has_failed(self) -> bool:
        return not self.is_alive and self._process.returncode != 0

    def send_line(self, line: str) -> None:
        with suppress(OSError, ValueError):  # it has just ended
            print(line, file=self._process.stdin, flush=True)

    def close_input(self) -> None:
        with suppress(OSError):
            assert self._process.stdin is not None
            self._process.stdin.close()

    def wait(self, seconds: float) -> None:
        self._reader.join(seconds)

    def _read_log(self) -> None:
        with self._process as process:
            for line in process.stderr or ():
                if not self.is_ready and line.strip() == READY_MESSAGE:
                    self.log.clear()
                    self.is_ready = True
                else:
                    self.log.append(line.rstrip())


@dataclass
class Job:
    order: Order
    worker: Worker


class JobManager:
    """The latest job of each run, and a worker that is kept warm for the next."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = Lock()
        self._is_closed = False
        self.latest: dict[str, Job] = {}
        self.idle_worker: Worker | None = None

    def warm_up(self) -> None:
        with self._lock:
            if not self._is_closed and not (self.idle_worker and self.idle_worker.is_alive):
                self.idle_worker = Worker(self._directory)

    def is_running(self, run: str) -> bool:
        return run in self.latest and self.latest[run].worker.is_alive

    def start_run(self, names: Iterable[str], make_order: Callable[[str], Order]) -> str:
        """Start a new run under the first of the names that no job has, which is returned."""
        with self._lock:
            run = next(name for name in names if not self.is_running(name))
            # Some runs are stored only when they end. Until then no other may take the name.
            (self._directory / run).mkdir()
            self._dispatch(make_order(run))
        return run

    def resume_run(self, order: Order) -> None:
        with self._lock:
            self.check_idle(order.run)
            self._dispatch(order)

    def forget_run(self, run: str) -> None:
        """Drop the ended job of a run whose name is about to become free."""
        with self._lock:
            self.check_idle(run)
            self.latest.pop(run, None)

    def check_idle(self, run: str) -> None:
        if self.is_running(run):
            raise InputError(f"{run} is still running. Stop it first.")

    def stop_run(self, run: str) -> None:
        if self.is_running(run):
            self.latest[run].worker.send_line("stop")

    def close(self) -> list[str]:
        """Stop the workers, and return the runs that are not saved within a few seconds."""
        with self._lock:
            self._is_closed = True
        workers = [*filter(None, [self.idle_worker]), *(job.worker for job in self.latest.values())]
        for worker in workers:
            worker.close_input()
        for worker in workers:
            worker.wait(_SHUTDOWN_TIMEOUT_SECONDS)
        return list(filter(self.is_running, self.latest))

    def _dispatch(self, order: Order) -> None:
        worker = (
            self.idle_worker
            if self.idle_worker and self.idle_worker.is_alive
            else Worker(self._directory)
        )
        self.idle_worker, self.latest[order.run] = None, Job(order, worker)
        worker.send_line(msgspec.json.encode(order).decode())

        def respawn() -> None:
            # Loading another at once would compete with the first formulas, or compile twice.
            worker.wait(_RESPAWN_DELAY_SECONDS)
            while worker.is_alive and not worker.is_ready:
                worker.wait(1)
            self.warm_up()

        Thread(target=respawn, daemon=True).start()
