"""The commands that query one stored ensemble, of risk = R0*(1 - coverage)."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant

from formulant import load
from formulant.ensemble.serial_numbers import find_serial_numbers
from formulant.ensemble.surface import build_response_plot
from formulant.tables import as_table


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("decisions")
    designs = pd.DataFrame({"R0": rng.uniform(1, 3, 60), "coverage": rng.uniform(0, 0.8, 60)})
    runs = designs.loc[designs.index.repeat(2)].assign(replicate=[1, 2] * 60)
    runs["risk"] = runs.R0 * (1 - runs.coverage) + rng.normal(0, 0.01, 120)
    runs.to_csv(directory / "runs.csv", index_label="design")
    options = "--ensemble", "--work", 60, "--jobs", 1, "--threshold", 1, "--out", directory / "run"
    assert formulant("fit", directory / "runs.csv", "risk", *options).status == 0
    return directory / "run"


def test_serial_numbers_are_no_inputs(run):
    result = formulant("show", run, "--json").json
    assert (set(result["importance"]), result["designs"]) == ({"R0", "coverage"}, 60)
    assert "Set aside 'replicate' and 'design': a serial number." in result["notes"]


@pytest.mark.parametrize(
    ("name", "values", "is_serial"),
    [
        ("Versuch", np.repeat(np.arange(1, 9), 3), True),
        ("scenario", np.repeat(list("hgfedcba"), 3), True),
        ("seed", np.arange(24) * 7919, True),
        ("day", np.repeat(np.arange(1, 9), 3), False),
        ("design", np.tile([1, 2, 3], 8), False),
        ("seed", np.tile(["oat", "rye"], 12), False),
        ("dose", np.arange(24), False),
    ],
)
def test_serial_number_is_told_from_factor(name, values, is_serial):
    a, b = np.repeat(np.random.default_rng(0).random((2, 8)), 3, axis=1)
    table = as_table({name: values, "a": a, "b": b})
    assert find_serial_numbers(table, table.names) == [name] * is_serial


def test_optimize_prints_json_csv_and_report(run):
    goal = "--minimise", "coverage", "--subject-to", "upper < 1", "--fix", "R0=2"
    result = formulant("optimize", run, *goal, "--json").json
    assert 0.5 < result["inputs"]["coverage"] < 0.53
    assert result["outputs"]["risk"]["upper"] == pytest.approx(1, abs=1e-3)
    assert "The lowest coverage with upper < 1" in formulant("optimize", run, *goal).out
    formulant("optimize", run, *goal[:4], "--maximize", "R0", "--out", "curve.csv")
    curve = pd.read_csv("curve.csv")
    np.testing.assert_allclose(curve.R0 * (1 - curve.coverage), 1, atol=0.06)
    formulant("optimize", run, *goal[:4], "--out", "optimum.html")
    assert "risk over coverage and R0" in Path("optimum.html").read_text()
    assert "needs an ensemble" in formulant("optimize", run, *goal, "--pick", 1).err


def test_calibrated_samples_predict_observation(run):
    Path("observed.csv").write_text("coverage,risk\n0.2,1.6\n")
    arguments = "calibrate", run, "observed.csv", "--what-if", "coverage=0.5"
    result = formulant(*arguments, "--json", "--out", "samples.csv").json
    assert 1.9 < result["ranges"]["R0"]["lower"] < 2 < result["ranges"]["R0"]["upper"] < 2.1
    assert result["what_if"]["risk"]["prediction"] == pytest.approx(1, abs=0.02)
    predicted = formulant("predict", run, "samples.csv", "--interval", "run").frame
    assert ((predicted.lower < 1.601) & (predicted.upper > 1.599)).all()
    assert "agree with 1 observation of risk" in formulant(*arguments, "--out", "c.html").out
    assert "Values of R0 that agree" in Path("c.html").read_text()


def test_surface_has_contour_of_threshold(run):
    plot = build_response_plot(load(run).model, ["R0", "coverage"], (None, "R0"), {}, None, "")
    np.testing.assert_allclose(plot.z, np.outer(plot.y, 1 - plot.x), atol=0.03)
    assert [(item.level, item.is_dashed) for item in plot.contours] == [(1, 0), (1, 1), (1, 1)]
    assert formulant("plot", run, "--out", "surface.svg", "--threshold", 1.5).status == 0
    assert "prediction = 1.5" in Path("surface.svg").read_text()
    assert formulant("plot", run, "--out", "curve.svg", "--fix", "R0=2").status == 0
    assert "no other axis" in formulant("plot", run, "--out", "a.svg", "--x", "R0", "--y", "R0").err
    formulant("report", run, "--out", "report.html", "--threshold", 1.25)
    assert "prediction = 1.25" in Path("report.html").read_text()
