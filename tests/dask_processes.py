"""A real `dask scheduler` and `dask worker` processes, on the loopback address."""

import json
import os
import subprocess
import sys
from pathlib import Path

from processes import wait_until

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class DaskProcesses:
    def __init__(self, directory):
        self._directory, self._processes = Path(directory), []
        self.workers = {}

    def __enter__(self):
        scheduler_file = self._directory / "scheduler.json"
        self.scheduler = self._start_process(
            "scheduler", "--port", "0", "--scheduler-file", scheduler_file
        )
        wait_until(
            lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("}")
        )
        self.address = json.loads(scheduler_file.read_text())["address"]
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def add_worker(self, threads=1, **environment):
        """Start a worker and return its process, without waiting for it to join."""
        arguments = [self.address, "--no-nanny", "--nthreads", threads, "--memory-limit", 0]
        process = self._start_process("worker", *arguments, **environment)
        self.workers[process.pid] = process
        return process

    def _start_process(self, *arguments, **environment):
        with (self._directory / f"dask-{len(self._processes)}.log").open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK_OPTIONS],
                cwd=self._directory,
                env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self._directory)} | environment,
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)
        return process
