"""Each command once, on a table with a known law, under a path that a shell would have to quote."""

import runpy
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from processes import start_formulant

pytestmark = pytest.mark.windows

TARGET = "débit µ"


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    (directory := tmp_path / "mesures d'été").mkdir()
    monkeypatch.chdir(directory)
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 3, (40, 2)), columns=["a", "b"])
    frame[TARGET] = 2 * frame.a * frame.b
    frame.to_csv("t.csv", index=False, lineterminator="\r\n")
    return frame


def test_formula_is_found_stored_and_used(frame):
    assert formulant("fit", "t.csv", TARGET, "--work", 30).status == 0
    assert formulant("resume", "t.run", "--work", 5).status == 0
    assert formulant("show", "t.run", "--json").json["formula"] == "2*a*b"
    np.testing.assert_allclose(
        formulant("predict", "t.run", "t.csv").frame.prediction, frame[TARGET]
    )
    assert formulant("score", "t.run", "t.csv", "--json").json["r2"] == pytest.approx(1)
    assert formulant("refit", "t.run", "t.csv", "--json").json["formula"] == "2*a*b"
    assert formulant("export", "t.run", "--to", "python", "--out", "model.py").status == 0
    assert formulant("report", "t.run", "--out", "page.html").status == 0
    np.testing.assert_allclose(runpy.run_path("model.py")["predict"](frame), frame[TARGET])
    assert TARGET in Path("page.html").read_text(encoding="utf-8")


def test_new_process_keeps_asterisks_and_writes_utf8():
    Path("b").touch()  # a pattern that matches a file would be expanded
    with start_formulant("fit", "t.csv", f"`{TARGET}` = 2*a*b", stdout=subprocess.PIPE) as process:
        assert f"`{TARGET}` = 2*a*b" in process.communicate()[0].decode()


def test_curve_is_plotted_and_inverted(frame):
    frame.assign(y=3 * frame.a + np.sin(50 * frame.b) / 100).to_csv("line.csv", index=False)
    assert formulant("fit", "line.csv", "y = k*a", "--parameters", "k").status == 0
    assert formulant("plot", "line.run", "--out", "line.png").status == 0
    assert Path("line.png").read_bytes().startswith(b"\x89PNG")
    Path("observed.csv").write_text("y\n6\n")
    assert formulant("solve", "line.run", "observed.csv").frame.a[0] == pytest.approx(2, abs=0.01)


def test_ensemble_is_optimized_and_calibrated(frame):
    frame.assign(y=frame[TARGET]).drop(columns=TARGET).to_csv("t.csv", index=False)
    assert formulant("fit", "t.csv", "y", "--ensemble", "--work", 60).status == 0
    command = "optimize", "t.run", "--minimise", "a", "--fix", "b=2", "--subject-to", "y > 8"
    assert formulant(*command, "--json").json["inputs"]["a"] == pytest.approx(2, abs=0.01)
    Path("observed.csv").write_text("y\n8\n")
    command = "calibrate", "t.run", "observed.csv", "--sigma", 0.01, "--out", "samples.csv"
    assert formulant(*command).status == 0
    samples = pd.read_csv("samples.csv")
    assert (samples.a * samples.b).median() == pytest.approx(4, abs=0.05)


def test_rules_are_learned_and_learners_compared(frame):
    frame.assign(kind=np.where(frame.a > 2, "p", "q")).to_csv("k.csv", index=False)
    assert formulant("rules", "k.csv", "kind", "--work", 20, "--folds", 2).status == 0
    assert (formulant("predict", "k.run", "k.csv").frame.prediction == "p").equals(frame.a > 2)
    assert "formula" in formulant("compare", "t.csv", TARGET, "--work", 10, "--folds", 2).out


def test_trend_is_forecast():
    steps = np.arange(24)
    pd.DataFrame({"y": steps + np.sin(steps**2) / 100}).to_csv("s.csv", index=False)
    assert formulant("forecast", "s.csv", "y", "--horizon", 2, "--work", 5).status == 0
    assert formulant("export", "s.run", "--to", "csv", "--out", "next.csv").status == 0
    np.testing.assert_allclose(pd.read_csv("next.csv").value, [24, 25], atol=0.1)


def test_decay_is_fitted_and_simulated():
    times = np.linspace(0, 4, 30)
    pd.DataFrame({"t": times, "x": np.exp(-times / 2)}).to_csv("decay.csv", index=False)
    assert formulant("dynamics", "decay.csv", "D(x) = -k*x", "--parameters", "k").status == 0
    simulated = formulant("simulate", "decay.run", "--until", 6, "--step", 1).frame
    np.testing.assert_allclose(simulated.x, np.exp(-np.arange(7) / 2), rtol=1e-3)
