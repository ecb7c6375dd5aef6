import commands
import numpy as np
import pandas as pd
import pytest
from export_consumers import execute_module
from numpy.testing import assert_allclose

import formulant
from formulant import FormulaEnsemble, FormulaRegressor
from formulant.config.common import RoleConfig
from formulant.errors import InputError
from formulant.formula.relation import Relation
from formulant.tables import as_table
from formulant.tables.dataset import default_to_elapsed_time, prepare_dataset

DAYS = np.arange(40) / 4
READINGS = pd.DataFrame(
    {
        "read at": pd.Timestamp("2019-06-03 08:00") + pd.to_timedelta(DAYS, "D"),
        "level": 5 + 3 * np.exp(-DAYS / 2),
    }
)


@pytest.mark.parametrize(
    ("columns", "roles", "expected"),
    [
        ({}, RoleConfig(), "level = f(elapsed(`read at`))"),
        ({"id": np.arange(40), "k": 1}, RoleConfig(), "level = f(elapsed(`read at`))"),
        ({"x": DAYS}, RoleConfig(ignore=("x",)), "level = f(elapsed(`read at`))"),
        ({"x": DAYS}, RoleConfig(), "level"),
        ({}, RoleConfig(ignore=("read at",)), "level"),
    ],
)
def test_elapsed_time_is_the_default_only_without_other_inputs(columns, roles, expected):
    table = as_table(READINGS.assign(**columns))
    table, relation = default_to_elapsed_time(table, Relation.parse("level"), roles)
    assert str(relation) == expected
    assert any("since 2019-06-03 08:00" in note for note in table.notes) == ("f(" in expected)


def test_model_keeps_its_origin_on_later_rows(tmp_path):
    shuffled = READINGS.sample(frac=1, random_state=0)
    model = FormulaRegressor(work=200, n_jobs=1, random_state=0)
    with pytest.warns(formulant.DataWarning, match="The only input is elapsed"):
        model.fit(shuffled[["read at"]], shuffled["level"]).save(tmp_path / "decay.run")
    later = READINGS[25:]
    for predictor in (model, formulant.load(tmp_path / "decay.run")):
        assert_allclose(predictor.predict(later[["read at"]]), later["level"], rtol=1e-6)
    assert model.model_.is_row_wise


def test_score_refit_and_export_count_from_the_stored_origin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    READINGS[:25].to_csv("early.csv", index=False)
    READINGS[25:].to_csv("late.csv", index=False)
    relation = "level = f0() + f1()*exp(-elapsed(`read at`)/2)"
    assert commands.formulant("fit", "early.csv", relation, "--work", 50, "--jobs", 1).status == 0
    assert commands.formulant("score", "early.run", "late.csv", "--json").json["rmse"] < 1e-6
    assert commands.formulant("refit", "early.run", "late.csv", "--out", "late.run").status == 0
    assert_allclose(formulant.load("late.run").predict(READINGS), READINGS["level"], rtol=1e-6)
    module = execute_module(commands.formulant("export", "late.run", "--to", "python").out)
    assert_allclose(module["predict"](pd.read_csv("early.csv")), READINGS["level"][:25], rtol=1e-6)


def test_table_read_with_a_schema_keeps_its_origin():
    relation = "level = f(elapsed(`read at`))"
    schema = prepare_dataset(as_table(READINGS), relation).table.build_schema(READINGS.columns)
    dataset = prepare_dataset(as_table(READINGS[25:], schema), relation)
    assert_allclose(dataset.table["elapsed(`read at`)"], DAYS[25:])


@pytest.mark.parametrize("term", ["elapsed()", "elapsed(2*x)", "elapsed(x, 1)", "elapsed(x)"])
def test_elapsed_needs_one_column_of_dates(term):
    with pytest.raises(InputError, match="dates"):
        prepare_dataset(as_table(READINGS.assign(x=DAYS)), f"level = f({term})")


def test_ensemble_predicts_and_answers_queries_in_elapsed_time(tmp_path):
    term, X, y = "elapsed(`read at`)", READINGS[["read at"]], 2 + 3 * DAYS
    model = FormulaEnsemble(work=30, n_jobs=1, random_state=0)
    with pytest.warns(formulant.DataWarning, match="The only input is elapsed"):
        model.fit(X, y).save(tmp_path / "run")
    for ensemble in (model, formulant.load(tmp_path / "run")):
        assert_allclose(ensemble.predict(X[25:]), y[25:])
        assert_allclose(ensemble.what_if({term: 2})["prediction"], 8)
        assert ensemble.importance_ == {term: 1}
        assert ensemble.maximise()[term] == pytest.approx(DAYS[-1], rel=1e-4)
    later = X[-1:] + pd.Timedelta(days=30)
    exported = execute_module(model.export("python"))["predict_all"](later)
    assert_allclose(exported["upper"], model.predict_interval(later)[1])
    READINGS.assign(level=y).rename(columns={"level": "y"}).to_csv(tmp_path / "t.csv", index=False)
    score = commands.formulant("score", tmp_path / "run", tmp_path / "t.csv", "--json").json
    assert score["rmse"] < 1e-9
    assert commands.formulant("report", tmp_path / "run").status == 0
