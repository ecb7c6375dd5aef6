"""What results, reports, journals and pickles must not hold."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant

import formulant as package

RNG = np.random.default_rng(3)
FRAME = pd.DataFrame(
    {"x": RNG.uniform(1, 3, 90), "site": np.tile(["north", "SECRET1", "SECRET2"], 30)}
)
FRAME["y"] = 2 * FRAME.x + 5 * (FRAME.site == "north")
FRAME.loc[7, "site"] = " secret1"
FRAME["hidden"] = [*RNG.uniform(size=88), "SECRET3", "<SECRET4"]
ESTIMATORS = {
    "formula": (package.FormulaRegressor(work=30, n_jobs=1, random_state=0), FRAME.y),
    "classifier": (package.FormulaClassifier(work=30, n_jobs=1, random_state=0), FRAME.x > 2),
    "ensemble": (package.FormulaEnsemble(work=60, n_jobs=1, random_state=0), FRAME.y),
    "rules": (package.RuleClassifier(random_state=0), FRAME.x > 2),
    "formula rules": (package.RuleRegressor(work=30, n_jobs=1, random_state=0), FRAME.y),
}


@pytest.fixture(autouse=True)
def _write_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)


def contains_rows(content):
    """Whether most values of `x` are there, in binary or as text."""
    patterns = ((value.tobytes(), f"{value:.12f}"[:10].encode()) for value in FRAME.x.to_numpy())
    return sum(binary in content or text in content for binary, text in patterns) > 10


@pytest.mark.parametrize(
    "command",
    [
        "fit t.csv y --work 30",
        "fit t.csv y --ensemble --work 60",
        "rules t.csv y>7 --folds 2",
        "compare t.csv y --folds 2 --learners linear",
    ],
)
def test_result_and_report_hold_no_ignored_column_or_unused_label(command):
    assert formulant(*command.split(), "--ignore", "hidden").status == 0
    assert formulant("report", "t.run").status == 0
    result = Path("t.run/result.json").read_text("utf-8")
    for text in (result, Path("t.run/report.html").read_text("utf-8")):
        for secret in ("SECRET3", "SECRET4", "'hidden'"):
            assert secret not in text
        for label in ("SECRET1", "SECRET2"):
            is_used = f'"{label}\\"' in result or f'"value": "{label}"' in result
            assert is_used or label.lower() not in text.lower()
    assert "hidden" not in pd.read_parquet("t.run/data.parquet")


def test_unseen_label_is_flagged_only_while_the_data_is_stored():
    formulant("fit", "t.csv", 'y = 2*x + 5*(site == "north")')
    new_rows = {"x": [2, 2, 2], "site": ["north", "SECRET2", "east"]}
    assert package.load("t.run").outputs(new_rows)["flag"].tolist() == ["", "", "site unseen"]
    Path("t.run/data.parquet").unlink()
    assert package.load("t.run").outputs(new_rows)["flag"].tolist() == ["", "", ""]


@pytest.mark.parametrize(("estimator", "y"), ESTIMATORS.values(), ids=ESTIMATORS)
def test_pickle_and_shared_run_hold_no_rows(estimator, y):
    X = FRAME[["x", "site"]]
    model = estimator.fit(X, y)
    restored = pickle.loads(pickled := pickle.dumps(model))
    assert not contains_rows(pickled)
    assert restored.describe() == model.describe()
    assert np.array_equal(restored.predict(X), model.predict(X))

    model.save("shared.run", data=False)
    restored.save("restored.run")
    X.assign(**{package.load("shared.run").model.target_schema.names[0]: y}).to_csv("new.csv")
    for run in ("shared.run", "restored.run"):
        assert formulant("report", run).status == formulant("score", run, "new.csv").status == 0
        assert not any(contains_rows(path.read_bytes()) for path in Path(run).iterdir())


def test_report_without_data_shows_no_rows_or_cells():
    FRAME.assign(x=["SECRET5", *FRAME.x[1:]]).to_csv("t.csv", index=False)
    formulant("fit", "t.csv", "y = 2*x")
    formulant("report", "t.run", "--out", "full.html")
    formulant("report", "t.run", "--out", "shared.html", "--no-data")
    full, shared = (
        Path(name).read_text("utf-8").split("</main>")[0] for name in ("full.html", "shared.html")
    )
    for row_content in ("customdata", "SECRET5"):
        assert (row_content in full, row_content in shared) == (True, False)
