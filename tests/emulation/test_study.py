import json
import pickle
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import dedent

import numpy as np
import pandas as pd
import psutil
import pytest
from commands import formulant
from processes import interrupt_process, start_formulant, wait_until

from formulant import DataWarning, emulate, load
from formulant.emulation.ledger import Ledger, Run
from formulant.emulation.space import Space
from formulant.errors import InputError

EXAMPLE = Path(__file__).parents[2] / "examples/epidemic/study.toml"
FAST_OPTIONS = "--work", 30, "--jobs", 2
PYTHON = json.dumps(sys.executable)
COMMAND = f'[{PYTHON}, "model.py", "{{{{x}}}}", "{{{{seed}}}}", "{{{{here}}}}"]'
SCRIPT_HEADER = """import os, sys
x, seed, here = sys.argv[1:]
run = int(os.getcwd()[-5:]) if os.getcwd()[-5:].isdigit() else 0
"""


def write_study(script, outputs='y = {pattern = "y is (.+)"}', budget="runs = 4", extra_lines=""):
    """Write a study of a Python script, in which `x`, `seed`, `here` and `run` are defined."""
    Path("model.py").write_text(SCRIPT_HEADER + dedent(script))
    Path("study.toml").write_text(
        f"[inputs]\nx = [1, 2]\n[outputs]\n{outputs}\n[budget]\n{budget}\n[simulator]\n"
        f"command = {COMMAND}\n{extra_lines}"
    )
    return "study.toml"


def read_ledger():
    lines = map(json.loads, Path("study.run/ledger.jsonl").read_text().splitlines()[1:])
    return list({line["run"]: line for line in lines}.values())


def test_first_batch_stratifies_every_input_type():
    space = Space.from_mapping(
        {
            "a": (0, 1),
            "b": {"range": (1, 1e4), "log": True},
            "n": {"range": (1, 4), "whole": True},
            "kind": ["p", "q"],
        }
    )
    designs = pd.DataFrame(space.sample_maximin(20, np.random.default_rng(0)))
    assert sorted(20 * designs.a // 1) == sorted(5 * np.log10(designs.b) // 1) == list(range(20))
    assert designs.n.value_counts().tolist() == [5] * 4
    assert designs.kind.value_counts().tolist() == [10] * 2


def test_boolean_input_stays_boolean():
    def simulator(x, closed):
        return x * (1 if closed is True else 3)

    result = emulate(simulator, {"x": (1, 2), "closed": [True, False]}, 12, work=40, n_jobs=1)
    assert result.what_if({"x": 2, "closed": False})["prediction"] == pytest.approx(6)
    np.testing.assert_allclose(result.predict({"x": [2, 2], "closed": [True, False]}), [2, 6])
    file = Path(write_study("assert x == 'false'; print('y is 1')"))
    file.write_text(file.read_text().replace("[1, 2]", "[true, false]"))
    assert formulant("emulate", file, "--check", "--json").json["outputs"] == {"y": 1}


def test_finished_study_retrains_only_for_new_bounds_or_more_work():
    def run_study(**options):
        return emulate(lambda x: x, {"x": (1, 2)}, 6, out="run", n_jobs=1, **options)

    with pytest.raises(InputError, match=r"Run \d gave y = 1\..*outside its bounds"):
        run_study(work=30, outputs={"y": (0, 1)})
    assert run_study(work=30, outputs={"y": (0, 3)}).what_if({"x": 9})["prediction"] == 3
    assert run_study(work=30, outputs={"y": (0, 4)}).what_if({"x": 9})["prediction"] == 4
    assert [run_study(work=w, outputs={"y": (0, 4)}).result.effort for w in (50, 40)] == [50, 50]


def test_bare_number_is_rejected_for_two_outputs():
    assert formulant("emulate", write_study("print(3)", "y = {}"), "--check").status == 0
    assert (
        "several outputs"
        in formulant("emulate", write_study("print(3)", "y = {}\nz = {}"), "--check").err
    )


def test_function_study_keeps_budget_and_records_failures():
    calls = []

    def simulator(x, y, seed):
        calls.append(seed)
        return x * y if len(calls) != 3 else 1 / 0

    result = emulate(simulator, {"x": (1, 2), "y": (1, 3)}, 21, replicates=2, work=40, n_jobs=1)
    assert len(calls) == len(set(calls)) == 20
    assert [run.seed for run in result.ledger] == calls
    assert "ZeroDivisionError" in result.ledger[2].error
    new = pd.DataFrame({"x": [1.5, 1.2], "y": [2, 2.5]})
    np.testing.assert_allclose(pickle.loads(pickle.dumps(result)).predict(new), [3, 3])


def test_study_starts_from_existing_runs_and_stops_at_target_error():
    x = np.linspace(1, 2, 25)
    existing = {"x": x, "up": 2 * x, "down": 1 / x}
    result = emulate(print, {"x": (1, 2)}, 50, existing=existing, error=0.01, work=200, out="run")
    assert (result.result.finished_count, result.result.failed_count) == (25, 0)
    np.testing.assert_allclose(result.predict({"x": [1.25]}), [[2.5, 0.8]])
    assert result.minimise(output="down")["x"] == pytest.approx(2, abs=1e-3)
    Path("new.csv").write_text("x\n1.25\n")
    assert formulant("predict", "run", "new.csv").frame["prediction(down)"][0] == pytest.approx(0.8)


def test_interruption_without_out_loses_and_repeats_no_run(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    calls = []

    def simulator(x):
        calls.append(x)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return x

    with pytest.raises(KeyboardInterrupt) as stop:
        emulate(simulator, {"x": (0, 1)}, 4)
    out = stop.value.__notes__[0].split("'")[1]
    with Path(out, "ledger.jsonl").open("a") as file:
        file.write('{"type":"run","ru')
    result = emulate(simulator, {"x": (0, 1)}, 4, out=out)
    assert result.table["x"].tolist() == calls[:2] + calls[3:]
    assert calls[2] == calls[3]


@pytest.mark.windows
def test_outputs_are_read_from_json_csv_and_text():
    outputs = """
        a = {file = "out.json", key = "totals.a"}
        b = {file = "out.csv"}
        c = {pattern = 'c = (\\S+)'}
        d = {file = "days.dat", column = "ill"}"""
    script = """
        print('{"totals": {"a": 3}}', file=open("out.json", "w"))
        print("day;b", "1;5", "2;7", sep="\\n", file=open("out.csv", "w"))
        print("day,ill", "1,4", sep="\\n", file=open("days.dat", "w"))
        print("c = 0\\nc =", x)"""
    result = formulant("emulate", write_study(script, outputs), "--check", "--json").json
    assert result["outputs"] == {"a": 3, "b": 7, "c": 1.5, "d": 4}
    assert not Path("study.run").exists()


def test_example_runs_as_command_and_as_function():
    by_command = formulant("emulate", EXAMPLE, "--check", "--json").json
    head = EXAMPLE.read_text().split("[simulator]")[0]
    function = json.dumps(f"{EXAMPLE.with_name('epidemic.py')}:simulate")
    Path("study.toml").write_text(f"{head}[simulator]\nfunction = {function}")
    assert formulant("emulate", "study.toml", "--check", "--json").json == by_command
    assert 0 < by_command["outputs"]["peak"] < by_command["outputs"]["attack_rate"] < 1


def test_failures_and_timeouts_are_recorded_and_changed_simulator_is_rejected():
    script = """
        import time
        if run == 2:
            print("no disk", file=sys.stderr)
            sys.exit(3)
        time.sleep(60 * (run == 3))
        print("y is", x)"""
    file = write_study(
        script, budget="runs = 9\nfirst = 7\nbatch = 2", extra_lines="time_limit = 2"
    )
    result = formulant("emulate", file, *FAST_OPTIONS, "--json").json
    assert (result["runs"], result["failed"], result["outputs"]["y"]["formula"]) == (9, 2, "x")
    assert "status 3.\nno disk" in read_ledger()[1]["error"]
    assert "time limit" in read_ledger()[2]["error"]
    before = read_ledger()
    assert formulant("emulate", file, *FAST_OPTIONS, "--json").json == result
    Path("model.py").write_text("print('y is 0')")
    assert "program changed" in formulant("emulate", file).err
    assert read_ledger() == before


@pytest.mark.windows
def test_trial_run_is_stopped_at_the_time_limit():
    file = write_study("import time; time.sleep(100)", extra_lines="time_limit = 0.2")
    assert "time limit of 0.2 s" in formulant("emulate", file, "--check").err


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    "stop", [pytest.param(interrupt_process, marks=pytest.mark.windows), subprocess.Popen.kill]
)
def test_stopped_study_leaves_no_process_and_resumes(stop):
    # The third run starts a child in another session and, on POSIX, an orphan in another group.
    script = """
        import subprocess, time
        print(seed, file=open(f"{here}/calls", "a"))
        if run == 3 and not os.path.exists(f"{here}/pids"):
            sleep = [sys.executable, "-S", "-c", "import time; time.sleep(100)"]
            pids = [os.getpid(), subprocess.Popen(sleep, start_new_session=True).pid]
            if os.name == "posix":
                orphan = f"subprocess.Popen({sleep}, stdout=2, process_group=0)"
                parent = f"import subprocess; print({orphan}.pid)"
                pids.append(int(subprocess.check_output([sys.executable, "-c", parent])))
            print(*pids, file=open("pids", "w"))
            os.rename("pids", f"{here}/pids")
            time.sleep(100)
        print("y is", x)"""
    arguments = "emulate", write_study(script), "--jobs", 1
    with start_formulant(*arguments, stderr=subprocess.DEVNULL) as process:
        wait_until(Path("pids").exists, timeout=180)
        assert "Another process" in formulant("emulate", "study.toml").err
        stop(process)
        wait_until(
            lambda: not any(is_running(int(pid)) for pid in Path("pids").read_text().split())
        )
    assert formulant("emulate", "study.toml", "--json").json["runs"] == 4
    calls = Path("calls").read_text().split()
    assert [calls.count(str(run["seed"])) for run in read_ledger()] == [1, 1, 2, 1]


@pytest.mark.windows
def test_next_and_results_exchange_each_run_once():
    Path("study.toml").write_text(
        'outputs = ["y"]\n[inputs]\nx = [1, 2]\nkind = ["p", "q"]\n[budget]\nruns = 20'
    )
    formulant("emulate", "study.toml", "--next", "first.csv")
    batch = pd.read_csv("first.csv").astype({"failed": object})
    batch.loc[2:, "y"] = 3 * batch.x
    batch.loc[1, "failed"] = "spilt"
    batch.to_csv("first.csv", sep=";", decimal=",", index=False)
    for _ in range(2):
        result = formulant(
            "emulate", "study.toml", "--results", "first.csv", *FAST_OPTIONS, "--json"
        ).json
        assert (result["runs"], result["failed"], result["pending"]) == (9, 1, 1)
    assert result["outputs"]["y"]["formula"] == "3*x"
    assert formulant("emulate", "study.toml", "--next", "first.csv").status == 2
    formulant("emulate", "study.toml", "--next", "second.csv")
    assert pd.read_csv("second.csv").run.tolist() == [1]
    batch.assign(y=0).to_csv("other.csv", index=False)
    assert "another result" in formulant("emulate", "study.toml", "--results", "other.csv").err


@pytest.mark.parametrize(
    ("invalid_cells", "message"), [({"y": 35}, "outside its bounds"), ({"kind": "qq"}, "choices")]
)
def test_invalid_results_file_can_be_corrected(invalid_cells, message):
    Path("study.toml").write_text(
        '[outputs]\ny = {bounds = [0, 1]}\n[inputs]\nkind = ["p", "q"]\n[budget]\nruns = 2'
    )
    formulant("emulate", "study.toml", "--next", "runs.csv")
    batch = pd.read_csv("runs.csv").assign(y=0.35)
    batch.assign(**invalid_cells).to_csv("runs.csv", index=False)
    assert message in formulant("emulate", "study.toml", "--results", "runs.csv").err
    batch.to_csv("runs.csv", index=False)
    assert formulant("emulate", "study.toml", "--results", "runs.csv", "--json").json["runs"] == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[1, 2]", "[2, 1]", "Input 'x': `range` must be finite and increasing"),
        ("[1, 2]", "{range = [0, 1], log = true}", "above 0"),
        ("[1, 2]", "[1, 2, 3]", "{choices = [0, 7, 14]}"),
        (COMMAND, '"sh a"', 'list: ["sh", "a"]'),
        ("runs", "run", "unknown field `run`"),
        ("{{x}}", "{{xx}}", "no input for {{xx}}"),
        ("{{x}}", "1", "has {{x}}"),
        ("(.+)", ".+", "one group"),
        ("[inputs]", "[inputs", "line 1"),
        (PYTHON, '"no-such-program"', "cannot be started"),
    ],
)
def test_invalid_study_file_is_explained(old, new, message):
    file = Path(write_study("print('y is 1')"))
    file.write_text(file.read_text().replace(old, new))
    outcome = formulant("emulate", file)
    assert outcome.status == 2
    assert message in outcome.err


def test_budget_must_allow_one_design():
    with pytest.raises(InputError, match="fewer runs than replicates"):
        emulate(print, {"x": (0, 1)}, 2, replicates=3)


@pytest.mark.parametrize(
    ("printed", "outcome"),
    [
        ('Model v1\n{"y": 1}\n{\n"y": 2, "z": [\n{"y": 3}]}\nDone', "Outputs: y 2"),
        ('{"y": 1}\n{"y": 2', "has no JSON"),
        ("y: 2", "give the output a pattern"),
        ('{"Y": 2}', "the keys are 'Y', without 'y'"),
    ],
)
def test_json_is_found_among_log_lines(printed, outcome):
    result = formulant("emulate", write_study(f"print({printed!r})", "y = {}"), "--check")
    assert outcome in result.out + result.err


def test_study_restarts_after_all_runs_failed():
    file = write_study("print('y =', x); print('bye')", budget="runs = 2")
    assert "Run 2 of 2: failed. y cannot be read" in formulant("emulate", file, *FAST_OPTIONS).err
    assert "All 2 runs failed" in formulant("emulate", file, *FAST_OPTIONS).err
    write_study("print('y is', x)", budget="runs = 2")
    for _ in range(2):
        assert (
            "2 runs, of which 0 failed. A model needs"
            in formulant("emulate", file, *FAST_OPTIONS).out
        )
    assert len(list(Path("study.run/runs").glob("failed-*/*/stdout.txt"))) == 4
    write_study("print('y is 0')", budget="runs = 2")
    assert "program changed" in formulant("emulate", file).err


def test_script_as_study_file_prints_runnable_example():
    Path("model.py").write_text("def simulate(x):\n    return 2 * x")
    Path("study.toml").write_text(formulant("emulate", "model.py").err.split("\n", 1)[1])
    assert formulant("emulate", "study.toml", "--check", "--json").json["outputs"] == {"y": 10}


def write_external_study(inputs, run_count):
    text = f'outputs = ["y"]\n[inputs]\n{inputs}\n[budget]\nruns = {run_count}\nfirst = {run_count}'
    Path("study.toml").write_text(text)


def fill_results(path, values):
    """Fill in the empty column `y`, and leave every other cell as it was written."""
    header, *lines = Path(path).read_text().splitlines()
    rows = (f"{line[:-1]}{value}," for line, value in zip(lines, values, strict=True))
    Path(path).write_text("\n".join([header, *rows]))


@contextmanager
def limit_file_size(byte_count):
    """Make a write beyond `byte_count` fail, as on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "choices", [["+N", "-N"], ["+1", "-1"], ["=a", "@b"], ["NA", "none"], ["01", "1"], [1, 9999]]
)
def test_results_accepts_every_choice_that_next_wrote(choices):
    write_external_study(f"dose = {{choices = {json.dumps(choices)}}}", 4)
    formulant("emulate", "study.toml", "--next", "runs.csv")
    planned = [run["inputs"] for run in read_ledger()]
    fill_results("runs.csv", [1, 2, 3, 4])
    assert formulant("emulate", "study.toml", "--results", "runs.csv", "--json").json["runs"] == 4
    assert [run["inputs"] for run in read_ledger()] == planned


def test_results_are_read_from_standard_input(monkeypatch):
    write_external_study("dose = [0, 1]", 4)
    formulant("emulate", "study.toml", "--next", "runs.csv")
    fill_results("runs.csv", [1, 2, 3, 4])
    with Path("runs.csv").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert formulant("emulate", "study.toml", "--results", "-", "--json").json["runs"] == 4


def test_missing_value_code_in_results_stays_pending_with_notes_until_declared_real():
    write_external_study("x = [1, 2]", 12)
    formulant("emulate", "study.toml", "--next", "runs.csv")
    fill_results("runs.csv", [*range(1, 12), -9999])
    command = "emulate", "study.toml", "--results", "runs.csv", *FAST_OPTIONS, "--json"
    result = formulant(*command).json
    assert (result["runs"], result["pending"]) == (11, 1)
    assert "-9999" in result["notes"][0]
    assert "--missing none" in result["notes"][0]
    assert result["notes"][1].startswith("Still pending")
    assert formulant(*command, "--missing", "none").json["notes"] == []
    assert read_ledger()[-1]["outputs"] == {"y": -9999}


def test_simulator_output_is_never_a_missing_value_code():
    study = emulate(lambda x: -9999 if x > 1.9 else x, {"x": (1, 2)}, 20, work=30, out="run")
    assert -9999 in study.table["y"]
    assert study.result.outputs["y"].fitted_row_count == 20
    assert load("run").directory.read_table()["y"].tolist() == study.table["y"].tolist()


def test_existing_run_without_output_is_left_out_with_warning():
    existing = {"x": [1, 1.5, 2], "y": np.ma.masked_equal([1.0, 7.0, 2.0], 7)}
    with pytest.warns(DataWarning, match="Existing runs left out.*2"):
        study = emulate(lambda x: x, {"x": (1, 2)}, 1, existing=existing)
    assert [run.batch for run in study.ledger] == [0, 0, 1]


@pytest.mark.parametrize("byte_count", [5_000, 30_000], ids=["file", "ledger"])
def test_full_disk_leaves_neither_next_file_nor_planned_runs(byte_count):
    write_external_study("x = [1, 2]", 600)
    with limit_file_size(byte_count):
        outcome = formulant("emulate", "study.toml", "--next", "runs.csv")
    assert "cannot be written" in outcome.err
    assert sorted(path.name for path in Path().iterdir()) == ["study.run", "study.toml"]
    assert formulant("show", "study.run", "--json").json["pending"] == 0
    formulant("emulate", "study.toml", "--next", "runs.csv")
    assert len(pd.read_csv("runs.csv")) == len(read_ledger()) == 600


def test_failed_append_does_not_corrupt_ledger():
    path = Path("ledger.jsonl")
    ledger, runs = Ledger(path, {}), [Run(number, 1, {"x": 1}) for number in range(1, 50)]
    with limit_file_size(200), pytest.raises(InputError, match="cannot be written"):
        ledger.record(runs)
    ledger.record(runs[:1])
    assert Ledger(path, {}).runs == runs[:1]


def test_format_1_study_continues():
    shutil.copytree(Path(__file__).parents[1] / "runs/fixtures/format-1/emulate", "run")
    earlier = Path("run/ledger.jsonl").read_text()

    # The ledger holds a hash of this source.
    def growth(light, temperature):
        return temperature * light / (light + 90)

    ranges = {"light": (10, 600), "temperature": (5, 28)}
    study = emulate(growth, ranges, runs=18, work=40, random_state=0, out="run")
    assert Path("run/ledger.jsonl").read_text().startswith(earlier)
    assert load("run").result.finished_count == len(study.table) == 18


def test_study_saved_without_data_holds_only_tested_labels():
    def simulator(x, site):
        return {"p": x * (2 if site == "north" else 1), "q": x + (site == "south")}

    inputs = {"x": (1, 2), "site": ["north", "south", "secret1", "secret2"]}
    study = emulate(simulator, inputs, 24, work=300, n_jobs=1, random_state=0)
    study.save("run", data=False)
    assert formulant("report", "run").status == 0
    assert not any(b"secret" in path.read_bytes() for path in Path("run").iterdir())
    new = {"x": [1.5] * 3, "site": ["NORTH", "SOUTH", "secret1"]}
    np.testing.assert_allclose(load("run").predict(new), [[3, 1.5], [1.5, 2.5], [1.5, 1.5]])
    assert sorted(study.response("site", output="p")[0]) == sorted(inputs["site"])
