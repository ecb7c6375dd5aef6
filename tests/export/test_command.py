"""`formulant export` on real runs."""

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from export_consumers import execute_module


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rules")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"T (°C)": rng.uniform(0, 30, 200), "site": rng.choice(["A", "B"], 200)})
    frame["state"] = np.where((frame["T (°C)"] > 15) & (frame["site"] == "A"), "bloom", "clear")
    frame.loc[::17, "T (°C)"] = frame.loc[::23, "site"] = None
    frame.to_csv(directory / "lake.csv", index=False)
    outcome = formulant("rules", directory / "lake.csv", "state", "--out", directory / "run")
    assert outcome.status == 0, outcome.err
    return directory


def test_exported_rules_give_the_labels_of_predict(rules):
    exported = formulant("export", rules / "run", "--to", "python")
    predicted = formulant("predict", rules / "run", rules / "lake.csv").frame["prediction"]
    labels = execute_module(exported.out)["predict"](pd.read_csv(rules / "lake.csv"))
    assert labels.tolist() == predicted.tolist()
    assert set(labels) == {"bloom", "clear"}
    assert "site only by these spellings" in exported.err


def test_existing_file_requires_overwrite(rules, tmp_path):
    command = ("export", rules / "run", "--to", "onnx", "--out", tmp_path / "model.onnx")
    assert formulant(*command).status == 0
    assert formulant(*command).status == 2
    assert formulant(*command, "--overwrite").status == 0
