import numpy as np
import pandas as pd
import pytest
from commands import formulant


@pytest.fixture
def data(write_csv):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 9, 40)
    y = 3.7 * x + rng.normal(0, 0.2, 40)
    y[12] *= 10
    return write_csv(pd.DataFrame({"x": x, "y": y}))


def test_outlier_is_named_and_stays_in_the_scores(data):
    stdout = formulant("fit", data, "y", "--work", 40, "--out", "run").out
    assert "The noise model that fits best is constant" in stdout
    summary, table = formulant("show", "run", "--json").json, pd.read_csv(data)
    (row_number,) = summary["noise"]["outlier_rows"]
    assert any(f"row {row_number}." in note for note in summary["notes"])
    ((slope, error),) = (constant.values() for constant in summary["constants"])
    assert slope == pytest.approx(3.7, abs=0.02)
    assert error == pytest.approx(0.2 / np.linalg.norm(table.x), rel=0.3)
    rmse = np.sqrt(np.mean((table.y - slope * table.x) ** 2))
    assert summary["fitted"]["rmse"] == pytest.approx(rmse)
    refitted = formulant("refit", "run", data, "--json").json
    assert refitted["constants"][0]["value"] == pytest.approx(slope, abs=0.02)


def test_loss_fixes_the_noise_model(data):
    summary = formulant("fit", data, "y", "--work", 20, "--loss", "squared", "--json").json
    assert summary["noise"] == {"model": None, "outlier_rows": [], "autocorrelation": 0}


def test_curve_stays_least_squares_with_a_note(data):
    summary, table = formulant("fit", data, "y = f0()*x", "--json").json, pd.read_csv(data)
    expected = table.x @ table.y / (table.x @ table.x)
    assert summary["parameters"][0]["value"] == pytest.approx(expected)
    assert any("robust" in note for note in summary["notes"])
