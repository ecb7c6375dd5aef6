from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from sklearn.metrics import mean_absolute_error, r2_score

from formulant import load
from formulant.cli.output import escape_controls
from formulant.models.prediction import predict_file


@pytest.fixture
def run():
    Path("old.csv").write_text("x,site,w,y\n1,A,0,5\n2,B,0,4\n4,A,0,11\n0.5,B,0,1\n")
    return formulant("fit", "old.csv", 'y = 2*x + 3*(site == "A")', "--json").json["run"]


def test_each_row_gets_prediction_or_flag(run):
    Path("new.csv").write_text("Site;X;other\na;1,5;q\nC;1;q\n;;\nB;9;q\nB;BDL;q\nB;NS;q\n")
    result = formulant("predict", run, "new.csv")
    np.testing.assert_array_equal(result.frame.prediction, [6, 2, np.nan, 18, 0.5, np.nan])
    assert result.frame.flag.fillna("").tolist() == [
        "",
        "site unseen",
        "x missing; site missing",
        "x outside range",
        "x outside range",
        "x missing",
    ]
    assert "Flagged 5 of 6 rows" in result.err


def test_missing_columns_are_listed_and_can_be_renamed(run):
    Path("new.csv").write_text("depth,location\n1,A\n")
    rejected = formulant("predict", run, "new.csv")
    assert (rejected.status, rejected.out) == (2, "")
    assert "'x' or 'site'" in rejected.err
    renames = ["--rename", "depth=x", "--rename", "location=site"]
    assert formulant("predict", run, "new.csv", *renames, "--json").json["prediction"] == [5]


def test_large_file_is_predicted_in_chunks(run):
    x = np.arange(400_000) / 7
    Path("long.csv").write_text("x,site\n" + "".join(f"{value},B\n" for value in x.tolist()))
    chunks = [outputs["prediction"] for outputs, _ in predict_file(load(run).model, "long.csv")]
    assert len(chunks) > 1
    np.testing.assert_array_equal(np.concatenate(chunks), 2 * x)


def test_constant_model_requires_no_columns(write_csv):
    data = write_csv(pd.DataFrame({"x": [1, 2, 3], "y": [4, 4, 4]}))
    formulant("fit", data, "y = 4")
    assert formulant("predict", "data.run", data).frame.prediction.tolist() == [4, 4, 4]
    assert load("data.run").predict(pd.DataFrame({"other": [1, 2]})).tolist() == [4, 4]


def test_score_reports_overlap_with_training_rows(run):
    Path("new.csv").write_text("x,site,y\n3,A,10\n5,B,9\n6,A,15\n7,A,\n,A,2\n")
    scores = formulant("score", run, "new.csv", "--json").json
    assert (scores["rows"], scores["unpredicted"], scores["seen"]) == (3, 1, 0)
    assert scores["r2"] == pytest.approx(r2_score([10, 9, 15], [9, 10, 15]))
    assert "Test on 3 rows" in formulant("score", run, "new.csv").out
    assert "This is no test" in formulant("score", run, "old.csv").out


def test_given_formula_is_scored_in_target_units(frame, write_csv):
    y = np.exp(frame.a) + frame.b
    scores = formulant("score", "log(y) = a", write_csv(frame.assign(y=y)), "--json").json
    assert scores["mae"] == pytest.approx(mean_absolute_error(y, np.exp(frame.a)))
    assert "must be complete" in formulant("score", "y = f(a)", "data.csv").err


def test_history_supplies_lagged_values(write_csv):
    old = write_csv(pd.DataFrame({"date": ["2024-01-02", "2024-01-01"], "x": [2, 1], "y": [1, 0]}))
    new = write_csv(pd.DataFrame({"date": ["2024-01-04", "2024-01-03"], "x": [4, 3]}), "new.csv")
    formulant("fit", old, "y = delay(x, 1)")
    without_history = formulant("predict", "data.run", new).frame
    assert without_history.flag[1].endswith("no prediction")
    assert formulant("predict", "data.run", new, "--history", old).frame.prediction.tolist() == [
        3,
        2,
    ]


def test_labels_are_escaped_for_spreadsheets_and_terminals(write_csv):
    data = write_csv(pd.DataFrame({"x": [1, -1], "z": ["=cmd()", "+cmd()"]}))
    formulant("fit", data, "z = step(x)")
    assert formulant("predict", "data.run", data).frame.label.tolist() == ["'=cmd()", "'+cmd()"]
    assert escape_controls("a\x1b[2J\nb") == "a\\x1b[2J\nb"
