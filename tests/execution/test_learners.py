"""Every command on a real cluster, against the same command on one thread."""

import json
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import dedent
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from dask_processes import DaskProcesses
from sklearn.base import clone

pytest.importorskip("distributed")

from formulant import Cluster, FormulaClassifier, FormulaRegressor, emulate
from formulant.execution.cluster import connection
from formulant.formula.expression import Column
from formulant.runs.journal import FileJournal
from formulant.runs.runner import Runner
from formulant.symbolic.search import Budget, SearchState, advance_search, prepare_kernels
from formulant.symbolic.search.problem import Problem

RNG = np.random.default_rng(5)
FRAME = pd.DataFrame(RNG.uniform(1, 3, (120, 2)), columns=["a", "b"])
FRAME["y"] = FRAME.a * np.sin(FRAME.b) + RNG.normal(0, 0.05, 120)


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    with DaskProcesses(tmp_path_factory.mktemp("dask")) as processes:
        processes.add_worker(threads=2)
        prepare_kernels()
        yield processes


@pytest.fixture
def cluster(processes):
    with Cluster(processes.address) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def _write_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)
    Path("study.toml").write_text(
        '[inputs]\nx = [1, 2]\n[outputs]\ny = {pattern = "(.+)"}\n[budget]\nruns = 6\n'
        f"[simulator]\ncommand = {json.dumps([sys.executable, 'model.py', '{{x}}', '{{here}}'])}"
    )
    shops = np.arange(510) % 6
    FRAME.sample(510, replace=True, random_state=0).assign(shop=shops).to_csv(
        "long.csv", index=False
    )
    times = np.linspace(0, 6, 40)
    decay = {"t": times, "a": np.exp(-times), "b": times * np.exp(-times)}
    (pd.DataFrame(decay) * [1, 3, 3]).round(2).to_csv("decay.csv", index=False)
    Path("model.py").write_text("import sys; print(sys.argv[1])")


def strip_timings(document):
    if isinstance(document, dict):
        keys = document.keys() - {"seconds", "run"}
        return {key: strip_timings(document[key]) for key in keys}
    return list(map(strip_timings, document)) if isinstance(document, list) else document


def count_executed_tasks(cluster):
    return sum(cluster.client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize(
    "command",
    [
        "fit t.csv y --work 150",
        "fit t.csv y --ensemble --work 100",
        "rules t.csv y>1.5 --folds 2 --trials 3 --work 60",
        "compare t.csv y --folds 3 --learners formula,linear --work 60",
        "forecast long.csv y --work 30",
        "forecast long.csv y --series shop",
        "dynamics decay.csv a,b --work 150",
        "emulate study.toml --work 30",
    ],
)
def test_cluster_result_equals_single_thread_result(command, cluster):
    local = formulant(*command.split(), "--json", "--out", "local", "--jobs", 1).json
    before = count_executed_tasks(cluster)
    remote = formulant(
        *command.split(), "--json", "--out", "remote", "--scheduler", cluster.address
    )
    assert strip_timings(remote.json) == strip_timings(local)
    assert count_executed_tasks(cluster) >= before + 6


def test_time_limited_search_recovers_exact_formula(cluster):
    model = FormulaRegressor(time=60, n_jobs=cluster, random_state=0)
    model.fit(FRAME[["a", "b"]], FRAME.a * FRAME.b)
    assert model.result_.status == "exact"
    assert clone(model).n_jobs is cluster
    restored = pickle.loads(pickle.dumps(model))
    assert (restored.n_jobs, model.n_jobs) == (None, cluster)
    np.testing.assert_allclose(restored.predict(FRAME), FRAME.a * FRAME.b)


def test_multiclass_searches_share_one_dispatcher(cluster, monkeypatch):
    create_dispatcher = Mock(wraps=cluster.create_dispatcher)
    monkeypatch.setattr(cluster, "create_dispatcher", create_dispatcher)
    X, labels = FRAME[["a", "b"]], np.digitize(FRAME.a, [1.6, 2.4])
    remote, local = (
        FormulaClassifier(work=90, n_jobs=jobs, random_state=0).fit(X, labels)
        for jobs in (cluster, 1)
    )
    assert np.array_equal(remote.predict_proba(X), local.predict_proba(X))
    assert create_dispatcher.call_count == 1


def test_python_simulator_runs_on_workers(cluster, processes):
    def simulator(x):
        return {"y": 3 * x, "process": os.getpid()}

    study = emulate(simulator, {"x": (1, 2)}, runs=4, work=30, n_jobs=cluster, random_state=0)
    assert set(study.table["process"]) == set(processes.workers)
    np.testing.assert_allclose(study.table["y"], 3 * study.table["x"])


def test_time_limited_search_merges_every_result():
    problem = Problem({Column(name): FRAME[name].to_numpy() for name in "ab"}, FRAME.y.to_numpy())
    states = []

    def observe(state):
        states.append(state)
        if len(states) == 8:
            raise KeyboardInterrupt

    with ThreadPoolExecutor(3) as executor, pytest.raises(KeyboardInterrupt):
        advance_search(problem, SearchState(), Budget(seconds=60), jobs=executor, observe=observe)
    assert [state.episode_count for state in states] == list(range(1, 9))
    best = [
        min(individual.deviance + 1e-4 * individual.complexity for individual in state.hall_of_fame)
        for state in states
    ]
    assert best == sorted(best, reverse=True)


def test_rules_resume_on_another_scheduler(cluster, tmp_path, monkeypatch):
    command = ["rules", "t.csv", "y>1.5", "--folds", 2, "--trials", 12, "--work", 150, "--json"]
    expected = formulant(*command, "--jobs", 1).json
    journaled_names, put = [], FileJournal.put

    def put_and_kill_scheduler(journal, name, value):
        put(journal, name, value)
        journaled_names.append(name)
        if len(journaled_names) == 6:
            failing.scheduler.kill()
            failing.scheduler.wait()

    with DaskProcesses(tmp_path) as failing, monkeypatch.context() as patch:
        failing.add_worker()
        patch.setattr(FileJournal, "put", put_and_kill_scheduler)
        patch.setattr(connection, "_CONNECT_TIMEOUT_SECONDS", 2)
        interrupted = formulant(*command, "--out", "my run", "--scheduler", failing.address)
    assert interrupted.status == 2
    assert interrupted.err.replace('"', "'").endswith(  # Windows has the other quotes
        f"is lost.\nTo continue: formulant resume 'my run' --scheduler {failing.address}\n"
    )
    before = count_executed_tasks(cluster)
    resumed = formulant("resume", "my run", "--scheduler", cluster.address, "--json").json
    assert strip_timings(resumed) == strip_timings(expected)
    # For the folds and again for the trials, two of Dask's tasks transfer the shared data.
    assert (len(journaled_names), count_executed_tasks(cluster) - before) == (6, 4 + 15 - 6)


def test_study_and_search_resume_after_scheduler_failure(processes, monkeypatch):
    """Must be last in this module: the study's fourth run kills the scheduler that both use."""
    monkeypatch.setattr(connection, "_CONNECT_TIMEOUT_SECONDS", 2)
    script = f"""
        import os, sys, psutil
        x, here = sys.argv[1:]
        print(x, file=open(f"{{here}}/calls", "a"))
        print(x)
        if os.getcwd().endswith("00004") and not os.path.exists(f"{{here}}/once"):
            os.mkdir(f"{{here}}/once")
            psutil.Process({processes.scheduler.pid}).kill()"""
    Path("model.py").write_text(dedent(script))
    studies, store = [], Runner._store_checkpoint

    def store_and_run_study(*arguments):
        store(*arguments)
        if not studies:
            studies.append(formulant("emulate", "study.toml", "--scheduler", processes.address))

    monkeypatch.setattr(Runner, "_store_checkpoint", store_and_run_study)
    search = formulant("fit", "t.csv", "y", "--time", 600, "--scheduler", processes.address)
    for outcome in (search, *studies):
        assert outcome.status == 2
        assert f"the scheduler at {processes.address} is lost.\n" in outcome.err
    assert search.err.endswith(f"formulant resume t.run --scheduler {processes.address}\n")
    assert "formulant resume" in search.out

    def read_work():
        return json.loads(Path("t.run/state.json").read_text())["searches"][0]["work"]

    spent = read_work()
    assert formulant("resume", "t.run", "--work", 20).status == 0
    assert read_work() >= spent + 20 > 20
    assert formulant("emulate", "study.toml", "--work", 30, "--json").json["runs"] == 6
    # Only the two runs that were in progress are repeated.
    assert 7 <= len(Path("calls").read_text().split()) <= 8
