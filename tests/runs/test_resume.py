"""Interrupted and resumed runs, compared with the same runs uninterrupted."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import Executor, Future
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from processes import wait_until

from formulant import load
from formulant.ensemble import learner as learning
from formulant.errors import ClusterError, InputError
from formulant.forecast import formula_search, model_selection
from formulant.runs import RunDirectory, journal, runner
from formulant.symbolic.search import Budget

RNG = np.random.default_rng(5)
FRAME = pd.DataFrame(RNG.uniform(1, 3, (60, 2)), columns=["a", "b"])
FRAME["y"] = FRAME.a * np.sin(FRAME.b) + RNG.normal(0, 0.05, 60)
FRAME["site"] = RNG.choice(["north", "NA", "süd", ""], 60)
FRAME.loc[3, "y"] = np.nan
RULES = "rules t.csv y>1.5 --folds 2 --trials 4 --work 70"
FINISHED_RUN_FILES = ["data.parquet", "manifest.json", "result.json"]


class FailingExecutor(Executor):
    """Run each task synchronously, but fail those whose 1-based number is in `failing_tasks`."""

    _max_workers = 2

    def __init__(self, failing_tasks=(), error=None):
        self.failing_tasks, self.error = (
            failing_tasks,
            error or ClusterError("The scheduler is lost."),
        )
        self.submitted_count, self.completed = 0, []

    def submit(self, function, shared, task):
        future, self.submitted_count = Future(), self.submitted_count + 1
        if self.submitted_count in self.failing_tasks:
            future.set_exception(self.error)
        else:
            future.set_result(function(shared, task))
            self.completed.append(task)
        return future


@pytest.fixture(autouse=True)
def _write_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(formula_search, "_MIN_ROWS", 30)
    FRAME.to_csv("t.csv", index=False)


@pytest.fixture
def run_with_executor(monkeypatch):
    def run(executor, command):
        with monkeypatch.context() as patch:
            patch.setattr(runner, "open_workers", lambda *_: nullcontext(executor))
            return formulant(*command.split())

    return run


def select_tasks_after(count):
    return range(count + 1, 10**6)


def read_run(run):
    def drop_time_fields(pairs):
        return {key: value for key, value in pairs if key not in ("seconds", "created")}

    documents = (Path(run, name).read_text() for name in FINISHED_RUN_FILES[1:])
    return (
        sorted(path.name for path in Path(run).iterdir()),
        [json.loads(document, object_pairs_hook=drop_time_fields) for document in documents],
        Path(run, "data.parquet").read_bytes(),
    )


@pytest.mark.parametrize(
    ("command", "first_task_count", "second_task_count"),
    [
        ("fit t.csv y --ensemble --bounds 0,inf --work 60", 2, 4),
        (RULES, 1, 4),
        ("rules t.csv y>1.5 --method rise --folds 2 --trials 3", 2, 2),
        ("compare t.csv y --folds 3 --learners formula,linear --work 30", 1, 4),
        ("compare t.csv y>1.5 --folds 3 --learners tree,linear", 1, 4),
        ("forecast t.csv y --inputs a --future ahead.csv --work 40", 1, 24),
    ],
)
def test_twice_interrupted_run_equals_uninterrupted_run(
    run_with_executor, command, first_task_count, second_task_count
):
    FRAME[:1].to_csv("ahead.csv", index=False)
    executors = (
        FailingExecutor(select_tasks_after(first_task_count)),
        FailingExecutor(select_tasks_after(second_task_count), KeyboardInterrupt()),
        FailingExecutor(),
    )
    assert (
        run_with_executor(uninterrupted := FailingExecutor(), f"{command} --out reference").status
        == 0
    )

    failed = run_with_executor(executors[0], f"{command} --out resumed")
    assert failed.status == 2
    assert failed.err.endswith(
        "Error: The scheduler is lost.\nTo continue: formulant resume resumed\n"
    )
    for table in Path().glob("*.csv"):
        table.unlink()
    stopped = run_with_executor(executors[1], "resume resumed")
    assert stopped.status == 130
    assert "To continue: formulant resume resumed\n" in stopped.err
    assert run_with_executor(executors[2], "resume resumed").status == 0

    assert read_run("resumed") == read_run("reference")
    assert read_run("resumed")[0] == FINISHED_RUN_FILES
    assert all(executor.completed for executor in executors)
    assert sum(len(executor.completed) for executor in executors) == len(uninterrupted.completed)


def test_tasks_completed_after_failed_task_are_kept(run_with_executor):
    run_with_executor(FailingExecutor(failing_tasks=[4]), RULES)
    assert run_with_executor(resumed := FailingExecutor(), "resume t.run").status == 0
    assert len(resumed.completed) == 1


def test_timed_forecast_search_resumes_after_last_finished_stage(monkeypatch):
    advance_search, calls = formula_search.advance_search, []

    def run_stage(problem, state, budget, jobs):
        calls.append((state.work, budget.seconds))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return advance_search(problem, state, Budget(work=12))

    monkeypatch.setattr(formula_search, "advance_search", run_stage)
    monkeypatch.setattr(model_selection, "_LONG_SERIES_VALUES", 0)
    assert formulant("forecast", "t.csv", "y", "--time", 20).status != 0
    assert formulant("resume", "t.run").status == 0
    work, seconds = zip(*calls, strict=True)
    assert work[1] < work[2] == work[3] < work[4]
    assert seconds == (5,) * 5


def test_resumed_ensemble_uses_remaining_time_budget(run_with_executor, monkeypatch):
    class FixedWorkExecutor(FailingExecutor):
        def submit(self, function, shared, task):
            self.seconds = task.variant.budget.seconds
            search = replace(task.variant, budget=Budget(work=2))
            return super().submit(function, shared, replace(task, variant=search))

    # Freeze the clock, so that each stage's time depends on the budget alone.
    monkeypatch.setattr(learning, "perf_counter", lambda: 0.0)
    run_with_executor(
        uninterrupted := FixedWorkExecutor(), "fit t.csv y --ensemble --time 1000 --out reference"
    )
    run_with_executor(
        FixedWorkExecutor(select_tasks_after(uninterrupted.submitted_count - 2)),
        "fit t.csv y --ensemble --time 1000",
    )
    assert run_with_executor(last := FixedWorkExecutor(), "resume t.run").status == 0
    assert last.seconds == pytest.approx(0.2 * 960)


def test_killed_process_can_be_resumed():
    script = """
import sys, threading
from formulant.cli import main
from formulant.rules import base_training as job
from formulant.runs import journal
from formulant.symbolic.search import Budget
journal._FIRST_FLUSH_SECONDS = journal._FLUSH_INTERVAL_SECONDS = 0.01
job.run_trials = lambda *_, **__: threading.Event().wait()
main(sys.argv[1:])
"""
    with subprocess.Popen([sys.executable, "-c", script, *RULES.split()]) as process:
        try:
            path = Path("t.run/journal.bin")
            wait_until(lambda: path.exists() and b"_fit_split fold 2" in path.read_bytes())
            for command in ("resume t.run", f"{RULES} --out t.run --overwrite"):
                assert "Another process is writing" in formulant(*command.split()).err
        finally:
            process.kill()
    assert formulant("resume", "t.run").status == formulant(*RULES.split()).status == 0
    assert read_run("t.run") == read_run("t-2.run")


def test_short_run_writes_no_journal(monkeypatch):
    monkeypatch.setattr(journal, "_FIRST_FLUSH_SECONDS", 600)
    monkeypatch.setattr(journal, "append_entries", None)
    assert formulant(*RULES.split()).status == 0
    assert read_run("t.run")[0] == FINISHED_RUN_FILES


def test_existing_run_is_kept_if_no_task_completed(run_with_executor):
    formulant(*RULES.split())
    before = read_run("t.run")
    result = run_with_executor(
        FailingExecutor(select_tasks_after(0)), f"{RULES} --seed 1 --out t.run --overwrite"
    )
    assert (result.status, "resume" in result.err) == (2, False)
    assert "give the same command" in result.err
    assert read_run("t.run") == before


def test_commands_on_unfinished_run_suggest_resume(run_with_executor):
    run_with_executor(FailingExecutor(select_tasks_after(1)), RULES)
    readers = [
        "show t.run",
        "predict t.run t.csv",
        "score t.run t.csv",
        "report t.run --out t.html",
    ]
    for command in [*readers, "export t.run --to python", f"{RULES} --out t.run"]:
        result = formulant(*command.split())
        assert (result.status, result.out) == (2, "")
        assert result.err.endswith("finish it: formulant resume t.run\n")
    with pytest.raises(InputError, match="no result yet"):
        load("t.run")

    run_with_executor(FailingExecutor(select_tasks_after(3)), "resume t.run")
    for command in readers:
        result = formulant(*command.split())
        assert (result.status, "formulant resume t.run" in result.err) == (0, True)
    with pytest.warns(UserWarning, match="is partial"):
        assert len(load("t.run").result.trials.scores) == 1

    assert "keeps its original budget" in formulant("resume", "t.run", "--work", 5).err
    assert formulant(*RULES.split(), "--out", "t.run", "--overwrite").status == 0
    assert read_run("t.run")[0] == FINISHED_RUN_FILES
    assert "no work left" in formulant("resume", "t.run").err


def test_resumed_comparison_resolves_saved_model_from_other_directory(
    run_with_executor, monkeypatch
):
    FRAME.assign(a=FRAME.a + 0.01).to_csv("other.csv", index=False)
    formulant("fit", "other.csv", "y = a*sin(b)")
    run_with_executor(
        FailingExecutor(select_tasks_after(1)),
        "compare t.csv y --folds 2 --learners linear --saved other.run",
    )
    monkeypatch.chdir(shutil.move("t.run", "moved"))
    result = formulant("resume", ".")
    assert (result.status, "saved other.run" in result.out) == (0, True)


def test_truncated_entry_is_recomputed_and_missing_data_is_reported(run_with_executor):
    run_with_executor(FailingExecutor(select_tasks_after(5)), RULES)
    shutil.copytree("t.run", "damaged")
    journal_bytes = Path("t.run/journal.bin").read_bytes()
    Path("t.run/journal.bin").write_bytes(journal_bytes[:-5])
    run_with_executor(FailingExecutor(select_tasks_after(1)), "resume t.run")
    assert run_with_executor(resumed := FailingExecutor(), "resume t.run").status == 0
    assert len(resumed.completed) == 2

    Path("damaged/data.parquet").unlink()
    assert "holds no copy of its data" in formulant("resume", "damaged").err
    manifest = Path("damaged/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": "0.0.1"}))
    assert "begun by Formulant 0.0.1" in formulant("resume", "damaged").err


def test_full_disk_keeps_journaled_tasks(run_with_executor, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    run_with_executor(FailingExecutor(select_tasks_after(1)), RULES)
    with monkeypatch.context() as patch:
        patch.setattr(journal, "append_entries", raise_disk_full)
        assert (
            "are not saved. t.run cannot be written"
            in run_with_executor(FailingExecutor(select_tasks_after(1)), "resume t.run").err
        )
    assert run_with_executor(resumed := FailingExecutor(), "resume t.run").status == 0
    assert (len(resumed.completed), RunDirectory.open("t.run").is_unfinished) == (6, False)
