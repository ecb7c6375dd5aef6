import numpy as np
import pandas as pd
import pytest
from commands import formulant

from formulant.models.protocol import Score


def test_scores_match_leave_one_out_least_squares(write_csv):
    rng = np.random.default_rng(3)
    x, w = rng.uniform(1, 9, (2, 10))
    y = 3.7 * x + rng.normal(size=10)
    data = write_csv(pd.DataFrame({"x": x, "w": w, "y": y}))
    arguments = ("fit", data, "y", "--work", 20, "--loss", "squared", "--out", "run")
    stdout = formulant(*arguments).out
    summary = formulant("show", "run", "--pick", 3, "--json").json
    slopes, means = (x @ y - x * y) / (x @ x - x * x), (y.sum() - y) / 9
    errors, score = y - slopes * x, summary["validation"]
    assert (score["rows"], summary["split"]["folds"]) == (10, 10)
    assert score["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.03)
    assert score["r2"] == pytest.approx(1 - score["rmse"] ** 2 / np.mean((y - means) ** 2))
    assert "the training mean" in stdout
    assert "structure was chosen on all rows" in stdout


def test_dated_rows_are_all_scored(write_csv):
    x = np.arange(1.0, 31)
    y = 40 * (1 - np.exp(-x / 6)) + np.random.default_rng(0).normal(size=30)
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=30), "x": x, "y": y})
    stdout = formulant("fit", write_csv(frame), "y", "--work", 60, "--out", "run").out
    score = formulant("show", "run", "--json").json["validation"]
    assert score["rows"] == 30
    assert score["r2"] > 0.9
    assert "errs more" not in stdout


def test_classifier_of_random_labels_gets_a_warning(frame, noise, write_csv):
    data = write_csv(frame.assign(z=np.where(noise > 0, "yes", "no")))
    assert "chance gives 0.5" in formulant("fit", data, "z", "--work", 20, "--out", "run").out
    assert "chance gives 0.5" in formulant("show", "run", "--json").json["warnings"][0]


@pytest.mark.parametrize(
    ("class_size", "auc", "is_expected"),
    [(50_000, 0.52, True), (500, 0.6, False), (10, 0.7, True), (10, 0.75, False)],
)
def test_chance_level_depends_on_the_row_count(class_size, auc, is_expected):
    score = Score(2 * class_size, {"auc": auc}, ("a", "b"), ((class_size, 0), (class_size, 0)))
    assert bool(score.describe_chance_level()) == is_expected
