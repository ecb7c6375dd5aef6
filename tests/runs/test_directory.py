import errno
import hashlib
import json
import os
from pathlib import Path

import pytest
from commands import formulant

from formulant import load
from formulant.errors import InputError
from formulant.runs import RunDirectory


@pytest.fixture(autouse=True)
def _write_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lake.csv").write_text("x,unused,y\n1,5,3\n2,6,5\n3,7,7\n")


def run_fit(*options, formula="y = 2*x + 1"):
    return formulant("fit", "lake.csv", formula, *options)


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_run_stores_json_and_used_columns():
    run_fit("--seed", 7)
    assert set(read_files("lake.run")) == {
        "manifest.json",
        "result.json",
        "state.json",
        "data.parquet",
    }
    manifest = json.loads(Path("lake.run/manifest.json").read_text())
    assert (manifest["formulant_run"], manifest["kind"]) == (2, "fit")
    provenance = manifest["provenance"]
    assert (provenance["data"], provenance["seed"]) == ("lake.csv", 7)
    assert provenance["sha256"] == hashlib.sha256(Path("lake.csv").read_bytes()).hexdigest()
    assert RunDirectory.open("lake.run").read_table().names == ("x", "y")


def test_default_name_avoids_existing_paths():
    Path("lake-2.run").write_text("existing")
    assert [run_fit("--json").json["run"] for _ in range(2)] == ["lake.run", "lake-3.run"]
    assert Path("lake-2.run").read_text() == "existing"


@pytest.mark.windows
def test_overwrite_keeps_other_files():
    run_fit("--out", "run")
    Path("run/notes.txt").write_text("existing")
    before = read_files("run")
    rejected = run_fit("--out", "run", formula="y = x")
    assert (rejected.status, read_files("run")) == (2, before)
    assert "--overwrite" in rejected.err
    run_fit("--out", "run", "--overwrite", formula="y = x")
    assert formulant("show", "run", "--json").json["formula"] == "x"
    assert Path("run/notes.txt").read_text() == "existing"


@pytest.mark.parametrize("out", ["lake.csv", ".", "other", "lake.csv/run"])
def test_overwrite_rejects_non_run_paths(out):
    Path("other").mkdir()
    Path("other/manifest.json").write_text('{"name": "a web app"}')
    result = run_fit("--out", out, "--overwrite")
    assert result.status == 2
    assert Path("lake.csv").read_text().startswith("x,")
    assert read_files("other") == {"manifest.json": b'{"name": "a web app"}'}


@pytest.mark.parametrize("successful_write_count", range(4))
def test_full_disk_keeps_existing_run(monkeypatch, successful_write_count):
    run_fit("--out", "run")
    before, remaining_writes = read_files("run"), iter(range(successful_write_count))

    def fsync(_):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    result = run_fit("--out", "run", "--overwrite", formula="y = x")
    assert (result.status, read_files("run")) == (2, before)
    assert "No space left" in result.err


def test_leftover_temporary_files_are_ignored():
    Path("run").mkdir()
    Path("run/.result.json.0123.draft").write_text("{")
    assert run_fit("--out", "run").status == 0


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("manifest.json", '"formulant_run": 2', '"formulant_run": 3', "Upgrade"),
        ("manifest.json", '"fit"', '"os:system"', "Unknown kind of run"),
        ("result.json", '"chosen"', '"chosen', "result.json cannot be read"),
        ("result.json", '"chosen": 5', '"chosen": 6', "result.json cannot be read"),
    ],
)
def test_corrupt_or_newer_run_raises_input_error(name, old, new, message):
    run_fit("--out", "run")
    path = Path("run", name)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load("run")


def test_missing_run_reports_error():
    result = formulant("show", "nowhere")
    assert (result.status, result.out) == (2, "")
    assert result.err == "Error: nowhere is not a run directory: it does not exist.\n"
