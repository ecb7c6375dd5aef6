import operator
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

from formulant.errors import InputError
from formulant.execution.pool import TaskPool, count_workers, run_tasks, spawn_seeds


def draw_sample(scale, seed):
    return scale * np.random.default_rng(seed).random()


def test_results_do_not_depend_on_the_number_of_jobs():
    seeds = spawn_seeds(3, 20)
    expected = [draw_sample(2, seed) for seed in seeds]
    for jobs in (1, 4, None):
        assert list(run_tasks(draw_sample, 2, seeds, jobs=jobs)) == expected


def test_tasks_run_concurrently():
    def wait_at_barrier(barrier, task):
        barrier.wait(timeout=20)
        return task

    assert list(run_tasks(wait_at_barrier, threading.Barrier(3), range(3), jobs=3)) == [0, 1, 2]


def test_given_executor_is_used_and_left_open():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        for _ in range(2):
            assert list(run_tasks(operator.mul, 2, range(3), jobs=executor)) == [0, 2, 4]


def test_unordered_results_do_not_wait_for_earlier_ones():
    def block_first_task(release, task):
        assert task or release.wait(20)
        return task

    release = threading.Event()
    results = run_tasks(block_first_task, release, range(3), jobs=2, ordered=False)
    assert {next(results), next(results)} == {1, 2}
    release.set()
    assert list(results) == [0]


@pytest.mark.parametrize("jobs", [1, 3])
def test_stream_creates_task_only_for_idle_thread(jobs):
    created, results = [], []

    def create_task():
        if len(created) == 20:
            return None
        assert len(created) - len(results) < jobs
        created.append(len(created))
        return created[-1]

    with TaskPool(2, jobs=jobs) as pool:
        for result in pool.stream(operator.mul, create_task, lambda: False):
            results.append(result)
    assert sorted(results) == list(range(0, 40, 2))


def test_stream_continues_past_blocked_task_until_stopped():
    def block_first_task(release, task):
        assert task or release.wait(20)
        return task

    release, tasks, results = threading.Event(), iter(range(9)), []
    with TaskPool(release, jobs=2) as pool:
        for result in pool.stream(
            block_first_task, lambda: next(tasks, None), lambda: len(results) == 8
        ):
            results.append(result)
    release.set()
    assert results == list(range(1, 9))


def test_failure_cancels_unstarted_tasks():
    started, release = [], threading.Event()

    def fail_first(_, task):
        started.append(task)
        if task == 0:
            raise RuntimeError("broken")
        release.wait(20)

    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(RuntimeError, match="broken"):
            list(run_tasks(fail_first, None, range(50), jobs=executor))
        release.set()
    assert len(started) <= 2


def test_seeds_are_distinct_and_stable():
    assert spawn_seeds(0, 100)[:5] == spawn_seeds(0, 5)
    seeds = spawn_seeds(0, 100) + spawn_seeds(1, 100)
    assert len(set(seeds)) == 200
    assert all(0 <= seed < 2**31 for seed in seeds)


def test_count_workers():
    assert count_workers(3) == 3
    assert count_workers(None) == count_workers(-1) >= 1
    assert count_workers(-1000) == 1
    with pytest.raises(InputError, match="cannot be 0"):
        count_workers(0)
    with ThreadPoolExecutor(5) as executor:
        assert count_workers(executor) == 5
    with pytest.raises(InputError, match="integer or an executor, got a str"):
        count_workers("tcp://host:8786")


def test_blas_limit_applies_to_libraries_loaded_later():
    script = """
from threadpoolctl import threadpool_info, threadpool_limits
from formulant.execution.blas import limit_blas_threads
def get_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
with limit_blas_threads():
    pass
import scipy.linalg
with threadpool_limits(2, "blas"):
    with limit_blas_threads():
        assert get_thread_counts() == {1}
    assert get_thread_counts() == {2}
"""
    subprocess.run([sys.executable, "-c", script], check=True)
