"""Results, reports and pickles hold no training rows, ignored columns or unused labels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from commands import formulant

from formulant import RISEClassifier, RuleClassifier, RuleRegressor, load
from formulant.errors import DataWarning

UNUSED_CLINICS = ("Brixham", "Calder", "Dunmore")


@pytest.fixture(scope="module")
def patients():
    """Only the clinic Ashby and the dose affect `outcome`."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "clinic": rng.choice(["Ashby", *UNUSED_CLINICS], 400),
            "dose": (rng.uniform(0, 3, 400) + rng.choice([0, 5], 400)).round(5),
            "surname": rng.choice(["Zeller", "Quinlan"], 400),
        }
    )
    return frame.assign(outcome=np.where((frame.clinic == "Ashby") & (frame.dose > 4), "yes", "no"))


def write_report(run, *options):
    path = run.with_suffix(".html")
    assert formulant("report", run, "--out", path, "--overwrite", *options).status == 0
    return path.read_text(encoding="utf-8")


def test_run_omits_ignored_column_and_unused_labels(patients, tmp_path):
    patients.to_csv(tmp_path / "data.csv", index=False)
    run, options = tmp_path / "run", ("--ignore", "surname", "--max-conditions", 2, "--trials", 3)
    assert formulant("rules", tmp_path / "data.csv", "outcome", *options, "--out", run).status == 0
    for text in ((run / "result.json").read_text(), write_report(run)):
        assert "Ashby" in text
        assert not [word for word in (*UNUSED_CLINICS, "Zeller", "Quinlan") if word in text]
    assert "surname" not in pd.read_parquet(run / "data.parquet")
    predictions = formulant("predict", run, tmp_path / "data.csv").frame
    assert (predictions.prediction == patients.outcome).mean() > 0.99
    assert "unseen" not in predictions.to_csv()


def test_trials_mask_labels_that_the_front_does_not_use(patients):
    X, y = patients[["surname", "clinic"]], np.random.default_rng(1).random(400) < 0.15
    y |= patients.clinic.isin(["Ashby", "Calder"]) & (np.arange(400) % 2 == 0)
    result = RuleClassifier(max_conditions=1, trials=12, random_state=0).fit(X, y).result_
    (used_label,) = result.schema["clinic"].labels
    tested = {item.condition.partition("= ")[2] for item in result.trials.recurring}
    assert tested == {f'"{used_label}"', '"(another label)"'}


def test_report_omits_unused_labels_of_a_lagged_column(patients, tmp_path):
    frame = patients.assign(outcome=np.where(patients.clinic.shift() == "Ashby", "yes", "no"))
    frame.to_csv(tmp_path / "data.csv", index=False)
    options = "--lag", "clinic", "--max-conditions", 1, "--out", tmp_path / "run"
    assert formulant("rules", tmp_path / "data.csv", "outcome", *options).status == 0
    text = write_report(tmp_path / "run")
    assert "Move a slider" in text
    assert not [word for word in UNUSED_CLINICS if word in text]


@pytest.mark.parametrize("is_regression", [False, True])
def test_pickle_holds_no_rows_and_still_saves(is_regression, patients, tmp_path):
    X, y = patients[["clinic", "dose"]], patients.outcome
    model = RuleClassifier(max_conditions=2, random_state=0)
    if is_regression:
        y = (X.dose * np.where(X.clinic == "Ashby", 3, -1)).rename("response")
        model = RuleRegressor(max_rules=2, work=100, n_jobs=1, random_state=0)
    pickled = pickle.dumps(model.fit(X, y))
    assert not [dose for dose in np.sort(X.dose)[1:-1] if dose.tobytes() in pickled]
    assert not [word for word in UNUSED_CLINICS if word.encode() in pickled]

    restored, run = pickle.loads(pickled), tmp_path / "run"
    assert restored.describe() == model.describe()
    restored.save(run)
    assert not (run / "data.parquet").exists()
    X.assign(**{y.name: y}).to_csv(tmp_path / "data.csv", index=False)
    scores = formulant("score", run, tmp_path / "data.csv", "--json").json
    assert scores["r2" if is_regression else "accuracy"] > 0.99
    assert "Move a slider" in write_report(run)


def test_rise_without_data_warns_and_reports_no_rules(patients, tmp_path):
    X, run = patients[["dose"]], tmp_path / "run"
    model = RISEClassifier().fit(X, patients.outcome)
    with pytest.warns(DataWarning, match="rules of RISE are training rows"):
        model.save(run, data=False)
    np.testing.assert_array_equal(load(run).predict(X), model.predict(X))
    assert "THEN" in write_report(run)
    assert "THEN" not in write_report(run, "--no-data")


def test_new_series_is_not_flagged_when_no_rule_tests_it(tmp_path):
    dates = pd.date_range("2021-01-01", periods=40).repeat(2)
    x = np.random.default_rng(0).uniform(size=80)
    frame = pd.DataFrame({"station": ["A", "B"] * 40, "date": dates, "x": x})
    data, run = tmp_path / "data.csv", tmp_path / "run"
    frame.assign(y=np.roll(x, 2) > 0.5).to_csv(data, index=False)
    formulant("rules", data, "y", "--series", "station", "--ahead", "1d", "--out", run)
    frame[10:11].assign(station="C").to_csv(data, index=False)
    assert formulant("predict", run, data, "--json").json["flag"] == [""]
