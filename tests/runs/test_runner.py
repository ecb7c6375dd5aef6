"""Locks, overwriting and atomic files."""

import errno
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant

from formulant.rules.training import RulesTraining
from formulant.runs import RunDirectory, journal, runner

RULES = ["rules", "t.csv", "y > 1", "--folds", "2", "--out", "run"]


@pytest.fixture(autouse=True)
def _write_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).uniform(size=40)
    pd.DataFrame({"x": x, "name": "SECRET", "y": 2 * x + x % 0.01}).to_csv("t.csv", index=False)


def test_overwritten_run_stays_until_the_new_one_has_a_result(monkeypatch):
    formulant("fit", "t.csv", "y = 2*x", "--out", "run")

    def interrupt_after_one_task(self, context):
        context.jobs.journal.put("task", 1)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RulesTraining, "run", interrupt_after_one_task)
        outcome = formulant(*RULES, "--overwrite", "--ignore", "name")
    assert (outcome.status, outcome.err) == (130, "To continue: formulant resume run\n")
    assert formulant("show", "run", "--json").json["formula"] == "2*x"
    stored_files = [path for path in Path("run").rglob("*") if path.is_file()]
    assert not any(b"SECRET" in path.read_bytes() for path in stored_files)

    assert formulant("resume", "run").status == 0
    assert RunDirectory.open("run").manifest.kind == "rules"
    assert {path.name for path in Path("run").iterdir()} == {
        "data.parquet",
        "manifest.json",
        "result.json",
    }


@pytest.mark.windows
def test_search_is_written_by_one_process_at_a_time(monkeypatch):
    formulant("fit", "t.csv", "y", "--work", 5, "--out", "run")
    commands = ["resume run", "show run --pick 1 --keep", "fit t.csv y=x --out run --overwrite"]
    open_workers, errors = runner.open_workers, []

    def run_others_meanwhile(*arguments):
        errors.extend(formulant(*command.split()).err for command in commands)
        return open_workers(*arguments)

    monkeypatch.setattr(runner, "open_workers", run_others_meanwhile)
    assert formulant("resume", "run", "--work", 5).status == 0
    assert errors == ["Error: Another process is writing to run.\n"] * len(commands)


@pytest.mark.parametrize("command", ["export run --to python", "report run"])
def test_full_disk_keeps_the_earlier_file(monkeypatch, command):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    formulant("fit", "t.csv", "y = 2*x", "--out", "run")
    Path("file").write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    outcome = formulant(*command.split(), "--out", "file", "--overwrite")
    assert (outcome.status, Path("file").read_text()) == (2, "earlier")
    assert sorted(path.name for path in Path().iterdir()) == ["file", "run", "t.csv"]


def test_resumed_notes_cite_the_rows_of_the_file():
    frame = pd.read_csv("t.csv")
    frame.loc[35, "y"] = np.nan
    frame.assign(index=range(40)).to_csv("t.csv", index=False)
    first = formulant("fit", "t.csv", "y", "--where", "index > 9", "--work", 5, "--json").json
    assert any("row 36" in note for note in first["notes"])
    assert RunDirectory.open("t.run").read_table().row_numbers.tolist() == list(range(11, 41))
    assert formulant("resume", "t.run", "--work", 5, "--json").json["notes"] == first["notes"]


@pytest.mark.parametrize("command", ["fit t.csv y --out run --overwrite", "resume run"])
def test_search_with_a_work_budget_writes_no_journal(command, monkeypatch):
    formulant("fit", "t.csv", "y", "--work", 5, "--out", "run")
    names = []
    monkeypatch.setattr(journal.FileJournal, "put", lambda self, name, value: names.append(name))
    assert formulant(*command.split(), "--work", 5).status == 0
    assert names == []


def test_full_disk_while_building_a_workbook_is_an_input_error(monkeypatch):
    def raise_full_disk(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    formulant("fit", "t.csv", "y = 2*x", "--out", "run")
    monkeypatch.setattr("openpyxl.Workbook.save", raise_full_disk)
    outcome = formulant("export", "run", "--to", "xlsx", "--out", "model.xlsx")
    assert outcome.err == "Error: The export cannot be written: No space left on device.\n"
