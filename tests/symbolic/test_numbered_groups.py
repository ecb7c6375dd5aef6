import numpy as np
import pandas as pd
import pytest
from commands import formulant

from formulant import FormulaRegressor
from formulant.errors import DataWarning
from formulant.symbolic.config import FitConfig
from formulant.symbolic.dataset import prepare_relation_dataset
from formulant.tables import as_table

BATCHES, DOSES = np.repeat([1.0, 2.0, 3.0], 12), np.tile(np.arange(1.0, 13), 3)
RESPONSES = 2 * DOSES + 7 * (BATCHES == 2)


def prepare(name, relation="y", values=BATCHES, **options):
    table = as_table({name: values, "dose": DOSES, "y": RESPONSES})
    return prepare_relation_dataset(table, FitConfig(relation=relation, **options))


@pytest.mark.parametrize("name", ["Subject", "run", "BATCH", "plate_no", "Replicate"])
def test_repeated_integers_under_a_group_name_are_labels(name):
    dataset = prepare(name)
    assert set(dataset.table[name]) == {"1", "2", "3"}
    assert dataset.table.get_kind("dose") == "number"
    assert [f"`by={name}`" in note for note in dataset.notes] == [True]
    resumed = prepare_relation_dataset(dataset.source, dataset.config)
    assert (resumed.inputs, resumed.notes) == (dataset.inputs, dataset.notes)
    assert (resumed.table[name] == dataset.table[name]).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("day", {}),
        ("batch_size", {}),
        ("Run", {"values": BATCHES / 2}),
        ("Run", {"relation": "y = f(Run, dose)"}),
        ("Run", {"relation": "y/Run"}),
        ("Run", {"guesses": ("Run*dose",)}),
        ("Run", {"monotone": {"Run": "up"}}),
        ("Run", {"weights": "run"}),
    ],
)
def test_other_columns_stay_quantities(name, options):
    dataset = prepare(name, **options)
    assert dataset.table.get_kind(name) == "number"
    assert not dataset.notes


def test_stored_and_resumed_runs_read_numbers_as_labels(write_csv):
    frame = pd.DataFrame({"Batch": BATCHES.astype(int), "dose": DOSES, "y": RESPONSES})
    summary = formulant("fit", write_csv(frame), "y", "--work", 100, "--json").json
    assert 'Batch == "2"' in summary["formula"]
    resumed = formulant("resume", summary["run"], "--work", 5, "--json").json
    assert (resumed["formula"], resumed["notes"]) == (summary["formula"], summary["notes"])
    new_rows = write_csv(pd.DataFrame({"Batch": [2.0, 3.0, 4.0], "dose": 5}), "new.csv")
    predicted = formulant("predict", summary["run"], new_rows).frame
    assert predicted.prediction.tolist() == [17, 10, 10]
    assert predicted.flag[2] == "Batch unseen"


def test_estimator_reads_numbers_as_labels():
    inputs = pd.DataFrame({"Batch": BATCHES, "dose": DOSES})
    with pytest.warns(DataWarning, match="group labels"):
        model = FormulaRegressor(work=100, random_state=0).fit(inputs, RESPONSES)
    np.testing.assert_allclose(model.predict(inputs), RESPONSES)
