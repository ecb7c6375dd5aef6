"""Runs stored by earlier releases still open, and their predictions are unchanged."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from commands import formulant

from formulant import load
from formulant.cli.output import spell_flags
from formulant.registry import RUN_KINDS as KINDS
from formulant.runs import RunDirectory
from formulant.runs.manifest import FORMAT

FIXTURES = Path(__file__).with_name("fixtures")
RUNS = sorted(FIXTURES.glob("*/*"))


def format_test_id(run):
    return f"{run.parent.name}/{run.name}"


def test_every_kind_has_fixture():
    manifests = [RunDirectory.open(run).manifest for run in RUNS]
    assert {manifest.kind for manifest in manifests if manifest.format == FORMAT} == set(KINDS)


@pytest.mark.parametrize("run", RUNS, ids=format_test_id)
def test_stored_run_supports_show_and_report(run, tmp_path):
    assert formulant("show", run).out.strip() == spell_flags(repr(load(run))).strip()
    assert formulant("show", run, "--json").json
    copy = shutil.copytree(run, tmp_path / "run")
    assert formulant("report", copy).status == 0
    assert (copy / "report.html").stat().st_size


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(run, marks=[pytest.mark.windows] * (run.name in ("fit", "rules", "emulate")))
        for run in RUNS
        if run.name != "compare"
    ],
    ids=format_test_id,
)
def test_stored_run_predictions_are_unchanged(run):
    expected = pd.read_csv(run / "predicted.csv", skip_blank_lines=False)
    actual = formulant("predict", run, run / "new.csv").frame
    assert expected["prediction"].notna().all()
    pd.testing.assert_frame_equal(
        actual[expected.columns], expected, check_dtype=False, rtol=1e-9, atol=1e-12
    )
