"""Studies that aim at a threshold or an optimum."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from msgspec.structs import replace

from formulant import emulate, load
from formulant.errors import InputError
from formulant.tables.table import format_column_note

INPUTS = {"a": (0, 1), "b": (0, 1)}
OPTIONS = {"work": 20, "random_state": 0, "n_jobs": 1}


def simulate_risk(a, b, seed):
    return 2 - a - b + np.random.default_rng(seed).normal(0, 0.02)


@pytest.fixture(scope="module")
def threshold_study():
    return emulate(simulate_risk, INPUTS, 30, goal={"subject_to": "y < 0.7"}, **OPTIONS)


def test_runs_concentrate_on_threshold_and_test_stored_model(threshold_study):
    study = threshold_study
    later = pd.DataFrame([run.inputs for run in study.ledger if run.batch > 1])
    assert len(later) == 20
    assert np.median(np.abs(later.a + later.b - 1.3)) < 0.05
    assert np.ptp(later.a) > 0.5
    assert (study.model.threshold, study.result.history[-1].runs) == (0.7, 27)
    for item, run in zip(study.result.confirmations, study.ledger[-3:], strict=True):
        assert item.predicted["y"].upper == study.what_if(item.inputs)["upper"]
        assert item.observed == run.outputs == pytest.approx({"y": 0.7}, abs=0.08)
    assert "Of 3 designs on the predicted threshold" in str(study)


def test_shared_study_drops_cell_notes_of_its_outputs(threshold_study, monkeypatch):
    result = threshold_study.result
    output = replace(result.outputs["y"], notes=(format_column_note("a", "'secret' is missing."),))
    monkeypatch.setattr(threshold_study, "result", replace(result, outputs={"y": output}))
    threshold_study.save("shared", data=False)
    assert "secret" not in Path("shared/result.json").read_text()


def test_optimum_is_confirmed_and_retried_through_files():
    Path("study.toml").write_text(
        '[inputs]\na = [0, 1]\nb = {choices = [0, 0.5]}\nsite = ["N", "S"]\n[outputs]\ny = {}\n'
        "[budget]\nruns = 23\nfirst = 16\nbatch = 4\nconfirm = 3\n"
        '[goal]\nminimise = "3*a + b"\nsubject_to = "y < 1"\nfix = {site = "S"}\n'
    )

    def execute_batch(batch, offset=0):
        results = ["--results", f"{batch - 1}.csv"] * (batch > 1)
        options = "--next", f"{batch}.csv", "--work", 100, "--jobs", 1
        printed = formulant("emulate", "study.toml", *results, *options)
        assert printed.status == 0, printed.err
        if not Path(f"{batch}.csv").exists():
            return printed.out
        runs = pd.read_csv(f"{batch}.csv")
        runs["y"] = offset + np.array(
            list(map(simulate_risk, runs.a, runs.b, runs.seed, strict=True))
        )
        runs.to_csv(f"{batch}.csv", index=False)
        return runs

    execute_batch(1)
    assert set(execute_batch(2).site) == {"S"}
    assert execute_batch(3, offset=0.1).a.item() == pytest.approx(0.54, abs=0.04)
    execute_batch(4, offset=-0.05)
    assert "Real runs confirm the last design" in execute_batch(5)
    refuted, confirmed = load("study.run").result.confirmations
    assert (refuted.confirmed, confirmed.confirmed) == (False, True)
    assert (confirmed.inputs["b"], confirmed.inputs["site"]) == (0.5, "S")
    assert confirmed.predicted["y"].upper == pytest.approx(1, abs=1e-3)
    assert load("study.run").minimise() == {"a": 1, "b": 0.5}


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({}, "needs one objective"),
        ({"minimise": "a"}, "must refer to an output"),
        ({"subject_to": "risk < 1"}, "`subject_to` is invalid"),
        ({"minimise": "y", "fix": {"c": 1}}, "no column"),
        ({"threshold": 1}, "Unknown option"),
    ],
)
def test_invalid_goal_is_rejected_before_any_run(goal, message):
    with pytest.raises(InputError, match=message):
        emulate(pytest.fail, INPUTS, 20, outputs={"y": None}, goal=goal)
