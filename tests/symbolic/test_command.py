import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from processes import interrupt_process, start_formulant
from sklearn.metrics import r2_score

from formulant import Formula, FormulaRegressor, load
from formulant.runs import RunDirectory
from formulant.symbolic.config import FitConfig
from formulant.symbolic.dataset import prepare_relation_dataset
from formulant.symbolic.search import prepare_kernels
from formulant.symbolic.task import build_search_task


@pytest.fixture
def noisy_csv(frame, noise, write_csv):
    return write_csv(frame.assign(y=2.5 * frame.a * frame.b + np.exp(frame.c) + 0.2 * noise))


def test_printed_formulas_match_predictions(noisy_csv):
    summary = formulant("fit", noisy_csv, "y", "--work", 60, "--json").json
    table = pd.read_csv(noisy_csv)
    assert summary["rows"] == 120
    assert summary["fitted"]["r2"] > 0.99
    assert summary["formula"] in [point["formula"] for point in summary["front"]]
    for point in summary["front"]:
        predicted = formulant("predict", summary["run"], noisy_csv, "--pick", point["size"]).frame
        assert (predicted.prediction == Formula.parse(point["formula"]).predict(table)).all()


def test_show_matches_fit_and_keep_stores_pick(noisy_csv):
    stdout = formulant("fit", noisy_csv, "y", "--work", 30, "--out", "run").out
    assert formulant("show", "run").out == stdout
    assert "test" not in stdout.lower()
    assert formulant("show", "run", "--pick", 1, "--json").json["size"] == 1
    assert formulant("show", "run").out == stdout
    formulant("show", "run", "--pick", 1, "--keep")
    assert load("run").formula_.size == 1
    assert "Its sizes are 1, " in formulant("show", "run", "--pick", 999).err


def test_command_and_estimator_agree_for_same_seed(noisy_csv):
    summary = formulant(
        "fit", noisy_csv, "y", "--work", 50, "--seed", 3, "--jobs", 2, "--json"
    ).json
    table = pd.read_csv(noisy_csv)
    model = FormulaRegressor(work=50, random_state=3, n_jobs=1).fit(table[["a", "b", "c"]], table.y)
    assert [str(point.formula) for point in model.front_] == [
        p["formula"] for p in summary["front"]
    ]


def restore_holdout(run):
    directory = RunDirectory.open(run)
    dataset = prepare_relation_dataset(directory.read_table(), directory.read_config(FitConfig))
    return build_search_task(dataset).holdout


def test_test_rows_do_not_affect_front(noisy_csv, write_csv):
    options = ["--work", 30, "--test", 0.25, "--json"]
    first = formulant("fit", noisy_csv, "y", *options).json
    rows = restore_holdout(first["run"]).test
    table = pd.read_csv(noisy_csv)
    predicted = Formula.parse(first["formula"]).predict(table)
    assert len(rows) == first["test"]["rows"] == 30
    assert first["test"]["r2"] == pytest.approx(r2_score(table.y[rows], predicted[rows]))
    table.loc[rows, "y"] = -1e3
    assert formulant("fit", write_csv(table), "y", *options).json["front"] == first["front"]


def test_groups_are_disjoint_and_excluded_from_inputs(frame, write_csv):
    data = write_csv(frame.assign(site=np.arange(120) // 12, y=np.arange(120) // 12))
    summary = formulant("fit", data, "y", "--group", "SITE", "--work", 20, "--json").json
    holdout = restore_holdout(summary["run"])
    assert set(holdout.training // 12).isdisjoint(holdout.validation // 12)
    assert not any("site" in point["formula"] for point in summary["front"])


def test_formula_handles_quoted_names_text_and_missing_values(frame, write_csv):
    site = np.where(frame.b > 2, "A", "B")
    table = pd.DataFrame({"ID": range(120), "T (°C)": frame.a, "site": site}).astype(object)
    table["yield %"] = (3e-30 * frame.a + 2e-30 * (site == "B")).astype(object)
    table.loc[[3, 4], "T (°C)"] = ["NS", "n/a"]
    table.loc[7, "yield %"] = ""
    summary = formulant("fit", write_csv(table), "yield %", "--work", 100, "--json").json
    assert (summary["rows"], summary["status"]) == (119, "exact")
    assert "fill(`T (°C)`, " in summary["formula"]
    assert 'site == "B"' in summary["formula"]
    notes = " ".join(summary["notes"])
    assert all(part in notes for part in ("'NS'", "'ID'", "row 8", "rows 4 and 5"))


def test_resume_keeps_problem_and_split(frame, noise, write_csv):
    table = frame.assign(site=np.where(frame.c > 2, "7", "x"), y=frame.a + noise)
    data = write_csv(table.assign(b=frame.b.mask(frame.b > 2.5), ID=range(120)))
    first = formulant("fit", data, "y", "--ignore", "c", "--work", 20, "--json").json
    Path(data).unlink()
    second = formulant("resume", first["run"], "--work", 20, "--json").json
    assert second["work"] >= first["work"] + 20
    assert (second["split"], second["notes"]) == (first["split"], first["notes"])
    assert second["front"][0] == first["front"][0]


@pytest.mark.parametrize(
    "stop", [pytest.param(interrupt_process, marks=pytest.mark.windows), subprocess.Popen.kill]
)
def test_interrupted_search_is_saved(noisy_csv, stop):
    prepare_kernels()
    arguments = "fit", noisy_csv, "y", "--time", "5m", "--json"
    with start_formulant(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            while not Path("data.run/manifest.json").exists() and process.poll() is None:
                time.sleep(0.02)
            stop(process)
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()
    assert b"Traceback" not in err
    stored = formulant("show", "data.run", "--json").json
    if stop is interrupt_process:
        assert (process.returncode, json.loads(out)["formula"]) == (130, stored["formula"])
    assert formulant("resume", "data.run", "--work", 15, "--json").json["work"] > stored["work"]


def test_result_is_printed_when_saving_fails(noisy_csv):
    result = formulant("fit", noisy_csv, "y", "--work", 15, "--out", f"{noisy_csv}/run")
    assert result.status == 2
    assert "Recommended" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["yy"], "Did you mean y?"),
        (["site", "--loss", "squared"], "must hold numbers"),
        (["y = f(a, bb)"], "y = f(a, bb)\n"),
        (["y = site*f(a)"], "holds text"),
        (["y = f(a)", "--ignore", "a"], "is ignored"),
        (["y = f(a)", "--group", "a"], "gives the groups"),
        (["y = step(f(a))"], "too many to be classes"),
        (["y", "--time", "soon"], "must be a duration"),
        (["y", "--test", "1.5"], "--test must be at least 0 and below 1, got 1.5"),
        (["y", "--operators", "+,sine"], "Did you mean sin?"),
        (["y = f0(f1(a)*b)"], "cannot hold unknowns"),
        (["y", "--operators", "+,if"], "cannot add it"),
        (["y", "--operators", "+:free"], "must be a number"),
        (["y", "--units", "a=smoots"], "not a unit"),
        (["y", "--monotone", "a=sideways"], "up or down"),
        (["y = f(a)", "--guess", "b"], "not an input"),
        (["y", "--loss", "log"], "above 0"),
        (["y", "--weights", "y"], "cannot be negative"),
        (["y", "--threshold", "0.3"], "two classes"),
    ],
)
def test_invalid_input_reports_error_and_writes_nothing(frame, write_csv, arguments, message):
    data = write_csv(frame.assign(y=frame.a - 2, site=["A", "B"] * 60))
    result = formulant("fit", data, *arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert [path.name for path in Path().iterdir()] == [data]


def test_commands_import_only_required_libraries(noisy_csv):
    script = f"""
import sys
from formulant.cli import main
def run_command(*arguments):
    try:
        main(arguments)
    except SystemExit as error:
        assert not error.code
    print(*{{"numpy", "numba", "sklearn"}} & set(sys.modules), file=loaded)
with open("loaded", "w") as loaded:
    run_command("--help")
    run_command("predict", "run", "{noisy_csv}")
    run_command("fit", "{noisy_csv}", "y = a")
"""
    formulant("fit", noisy_csv, "y = a", "--out", "run")
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    loaded = [set(line.split()) for line in Path("loaded").read_text().splitlines()]
    assert loaded == [set(), {"numpy"}, {"numpy", "numba"}]


def test_log_has_no_two_lines_with_the_same_size_and_errors(noisy_csv, monkeypatch):
    monkeypatch.setattr("formulant.runs.runner._DISPLAY_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("formulant.runs.runner._MAX_OVERHEAD_FRACTION", np.inf)
    lines = formulant("fit", noisy_csv, "y", "--work", 100).err.splitlines()
    summaries = [line.partition(":")[0] for line in lines if line.startswith("size")]
    assert len(summaries) == len(set(summaries)) > 0
