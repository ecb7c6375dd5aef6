"""The formula search on a real Dask scheduler and worker processes, on the loopback address.

python benchmarks/cluster.py speedup        two workers against one; needs two idle cores
python benchmarks/cluster.py coordinator    the cost of a task, and an estimate for many workers
"""

import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from formulant import Cluster
from formulant.execution.budget import Budget
from formulant.execution.cluster.remote import serialize
from formulant.execution.pool import TaskPool
from formulant.formula.expression import Column
from formulant.symbolic.search import SearchOptions, SearchState, scheduler
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.problem import Problem

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from dask_processes import DaskProcesses, wait_until

SECONDS = 10
SCHEDULE = SearchOptions().schedule


def make_noisy_problem(row_count=2000):
    """Add noise, so that no formula is exact and the search never ends early."""
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (10, row_count))
    y = X[0] * X[3] / X[5] + np.sin(X[8] * X[1]) + np.exp(-X[2] * X[4] / 9) + np.log(X[6] + X[7])
    inputs = {Column(f"x{index}"): column for index, column in enumerate(X)}
    return Problem(inputs, y + rng.normal(0, 0.1, row_count))


@contextmanager
def start_cluster():
    with (
        tempfile.TemporaryDirectory() as directory,
        DaskProcesses(directory) as processes,
        Cluster(processes.address) as cluster,
    ):
        yield processes, cluster


def measure_work_rate(search):
    """Return units of work per wall-clock second, including the wait for the last results."""
    start = time.perf_counter()
    state = search.advance_search(0, SearchState(), Budget(SECONDS))
    return state.work / (time.perf_counter() - start)


def measure_speedup():
    problem, rates = make_noisy_problem(), []
    with scheduler.SearchScheduler([problem], 1) as search:
        print(f"no cluster: {measure_work_rate(search):.0f} units of work a second")
    with start_cluster() as (processes, cluster):
        processes.add_worker()
        with scheduler.SearchScheduler([problem], cluster) as search:
            rates.append(measure_work_rate(search))
            processes.add_worker()
            wait_until(lambda: search.worker_count == 2)
            rates.append(measure_work_rate(search))
    print(f"one worker: {rates[0]:.0f}\ntwo workers: {rates[1]:.0f}, {rates[1] / rates[0]:.2f}x")


def record_task(problem):
    """Return a state with a full hall of fame, a task that starts from it, and its result."""
    state = scheduler.advance_search(problem, SearchState(), Budget(work=3000))
    task = scheduler.WorkerTask(
        0,
        state,
        state.episode_count,
        np.inf,
        10,
        duration=problem.options.schedule.remote_task_seconds,
    )
    return state, task, scheduler.run_worker_task(scheduler.ContextCache([problem]), task)


def get_cpu_seconds(*processes):
    return np.array([sum(psutil.Process(pid).cpu_times()[:2]) for pid in processes])


def measure_coordinator(task_count=400):
    """Measure coordination alone: workers return a recorded result immediately."""
    state, task, result = record_task(make_noisy_problem())
    print(
        f"{len(state.hall_of_fame)} individuals: "
        f"task {len(serialize(task)):,} B, result {len(serialize(result)):,} B"
    )
    for row_count in (2000, 1_000_000):
        size = len(serialize(scheduler.ContextCache([make_noisy_problem(row_count)])))
        print(f"{row_count:,} rows of 10 inputs: {size:,} B for each worker")

    progress = scheduler.SearchProgress(
        SearchContext(make_noisy_problem(2000)), state, time.perf_counter(), Budget(), None
    )
    with start_cluster() as (processes, cluster):
        processes.add_worker()
        with TaskPool(result, jobs=cluster) as pool:
            pids = None, processes.scheduler.pid, *processes.workers
            before, latencies = get_cpu_seconds(*pids), []
            for _ in range(task_count):
                start = time.perf_counter()
                for response in pool.map(lambda recorded, _: recorded, [task]):
                    progress.merge_result(response)
                    progress.review_state()
                latencies.append(time.perf_counter() - start)
            costs = (get_cpu_seconds(*pids) - before) / task_count
    latency = statistics.median(latencies)
    print(
        "CPU for a task: coordinator {:.1f} ms, scheduler {:.1f}, worker {:.1f}".format(
            *1e3 * costs
        )
    )
    print(f"round-trip: {1e3 * latency:.1f} ms")
    for worker_count in (100, 1000):
        duration = max(SCHEDULE.remote_task_seconds, SCHEDULE.seconds_per_result * worker_count)
        short, long = (
            estimate_utilization(worker_count, task_seconds, latency, costs[:2])
            for task_seconds in (0.15, duration)
        )
        print(
            f"estimate at {worker_count:,}: {long:.0%} with tasks of {duration:g} s, "
            f"{short:.0%} with single episodes"
        )


def estimate_utilization(worker_count, task_seconds, latency, costs):
    """Estimate the fraction of time that a worker searches, by mean value analysis.

    The coordinator and the scheduler are one queue pid in a closed queueing network.
    """
    queues, network_seconds = np.zeros(len(costs)), max(latency - costs.sum(), 0)
    for count in range(1, worker_count + 1):
        waits = costs * (1 + queues)
        cycle = task_seconds + network_seconds + waits.sum()
        queues = waits * count / cycle
    return task_seconds / cycle


if __name__ == "__main__":
    {"speedup": measure_speedup, "coordinator": measure_coordinator}[sys.argv[1]]()
