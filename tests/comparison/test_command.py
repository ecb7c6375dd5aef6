import numpy as np
import pandas as pd
import pytest
from commands import formulant

from formulant import compare, load, standard_learners
from formulant.comparison import training
from formulant.comparison.baselines import CompleteColumnImputer
from formulant.comparison.default_learners import distribute_budget
from formulant.execution.budget import Budget

QUICK = ("--learners", "constant,linear,tree", "--folds", "5", "--jobs", "1")


def make_lake_data(seed=0, row_count=90):
    rng = np.random.default_rng(seed)
    temperature = rng.uniform(5, 30, row_count).round(3)
    count = 3 * temperature + rng.normal(size=row_count).round(3)
    site = rng.choice(["north", "south", "east"], row_count)
    return pd.DataFrame({"T (°C)": temperature, "site": site, "count": count})


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(frame, *arguments):
        frame.to_csv("lake.csv", index=False)
        return formulant("compare", "lake.csv", *arguments)

    return run


def test_a_comparison_is_printed_stored_and_shown_again(run):
    outcome = run(make_lake_data(), "COUNT", *QUICK)
    assert outcome.out.startswith("The winner is linear")
    assert "Fold 5 of 5 done" in outcome.err
    assert formulant("show", "lake.run").out == outcome.out
    summary = formulant("show", "lake.run", "--json").json
    assert all({"name", "score", "seconds", "size"} <= set(model) for model in summary["models"])
    assert (summary["rows"], len(summary["tests"]), summary["split"]) == (90, 3, "shuffled")
    assert "scores, not a model" in formulant("predict", "lake.run", "lake.csv").err


def test_default_learners_handle_a_single_missing_value(run):
    frame = make_lake_data()
    frame.loc[3, "T (°C)"], frame.loc[4, "count"] = np.nan, np.nan
    summary = run(frame, "count", "--work", 120, "--folds", 3, "--json").json
    scores = {model["name"]: model["score"] for model in summary["models"]}
    assert set(scores) == {"formula", "rules", "constant", "linear", "tree", "boosting"}
    assert min(scores["formula"], scores["rules"]) > 0.9
    assert summary["rows"] == 89


def test_a_condition_is_a_class_and_its_column_is_no_input(run):
    summary = run(make_lake_data(), "count > 60", *QUICK, "--json").json
    assert (summary["measure"], summary["positive"]) == ("accuracy", "1")
    assert summary["inputs"] == ["T (°C)", "site"]
    assert summary["models"][0]["scores"]["auc"] > 0.9


@pytest.mark.parametrize(
    ("name", "options", "measure"),
    [
        ("class", (), "accuracy"),
        ("grade", (), "r2"),
        ("grade", ("--task", "classification"), "accuracy"),
    ],
)
def test_integers_are_classes_by_column_name_or_task_option(run, name, options, measure):
    frame = make_lake_data()
    frame[name] = frame.pop("count") // 30
    summary = run(frame, name, *QUICK, *options, "--json").json
    assert summary["measure"] == measure
    assert any("--task" in note for note in summary["notes"]) == (measure == "r2")


@pytest.mark.parametrize(
    ("options", "split"),
    [
        ((), "later periods"),
        (("--group", "year(day)"), "by year(day)"),
        (("--group", "site"), "by site"),
    ],
)
def test_the_result_names_its_split(run, options, split):
    frame = make_lake_data().assign(day=pd.date_range("2001-01-01", periods=90, freq="30D"))
    summary = run(frame, "count", *QUICK, *options, "--json").json
    assert summary["split"] == split
    assert summary["inputs"] == (["T (°C)"] if "site" in options else ["T (°C)", "site"])


def test_ctrl_c_keeps_the_finished_folds(run, monkeypatch):
    run_folds = training.run_folds

    def run_folds_until_interrupt(*arguments, **options):
        yield from list(run_folds(*arguments, **options))[:10]
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "run_folds", run_folds_until_interrupt)
    outcome = run(make_lake_data(), "count", *QUICK)
    assert (outcome.status, "Interrupted after 3 of 5 folds" in outcome.out) == (130, True)
    assert formulant("show", "lake.run", "--json").json["test_rows"] == 54


def test_saved_model_is_scored_only_on_unseen_rows(run):
    old, new = make_lake_data(0), make_lake_data(1)
    old.to_csv("old.csv", index=False)
    assert formulant("rules", "old.csv", "count > 60", "--folds", 2, "--out", "old").status == 0

    def get_saved_score(frame):
        models = run(frame, "count > 60", *QUICK, "--saved", "old", "--json").json["models"]
        return next(model for model in models if model["name"] == "saved old")

    expected = np.mean(load("old").predict(new) == (new["count"] > 60))
    assert get_saved_score(new)["score"] == pytest.approx(expected)
    assert "already seen" in get_saved_score(old)["failures"][0]["reason"]
    result = compare({"old": load("old")}, new.drop(columns="count"), new["count"] > 60)
    assert result["old"].score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cuont"], "count"),
        (["count = f(site)"], "target alone"),
        (["site", "--task", "regression"], "must hold numbers"),
        (["count", "--task", "classification"], "too many to be classes"),
        (["count", "--learners", "rise"], "got 'rise'"),
        (["site", "--measure", "auc"], "two classes"),
        (["count > 1000"], "only one class"),
        (["count", "--ignore", "site,T (°C)"], "No column is left"),
    ],
)
def test_invalid_arguments_exit_with_one_message(run, tmp_path, arguments, message):
    outcome = run(make_lake_data(), *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert not (tmp_path / "lake.run").exists()


def test_run_stores_nothing_of_an_ignored_column(run, tmp_path):
    frame = make_lake_data().assign(surname=["Smithers", "SMITHERS", "Burns"] * 30)
    assert run(frame, "count", *QUICK, "--ignore", "surname").status == 0
    assert "surname" not in pd.read_parquet("lake.run/data.parquet")
    for path in (tmp_path / "lake.run").iterdir():
        assert b"smithers" not in path.read_bytes().lower()


def test_date_as_only_input_becomes_elapsed_time(run):
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=60), "y": 2.0 * np.arange(60)})
    summary = run(frame, "y", *QUICK, "--json").json
    assert summary["inputs"] == ["elapsed(day)"]
    assert (summary["models"][0]["name"], round(summary["models"][0]["score"], 6)) == ("linear", 1)


def test_reading_options_reach_the_learners(run):
    plots = np.arange(90) % 3
    x = np.where(np.arange(90) % 10, np.linspace(1, 2, 90), -9999)
    frame = pd.DataFrame({"plot": plots, "x": x, "y": 5 * (plots == 1) + x / 1000})
    summary = run(frame, "y", *QUICK, "--categorical", "plot", "--missing", "none", "--json").json
    scores = {model["name"]: model["score"] for model in summary["models"]}
    assert scores["linear"] == pytest.approx(1)


def test_budget_is_divided_among_all_searches():
    learners = standard_learners(make_lake_data()["count"])
    distribute_budget(learners, Budget(20), fold_count=10, jobs=2)
    assert [learners[name][-1].time for name in ("formula", "rules")] == [2, 2]


def test_imputer_fills_only_columns_that_were_complete():
    training = pd.DataFrame(
        {"complete": [1, 2, 9], "incomplete": [1, 2, np.nan], "site": list("ABB")}
    )
    later = pd.DataFrame({"complete": [np.nan], "incomplete": [np.nan], "site": [None]})
    imputed = CompleteColumnImputer().fit(training).transform(later).iloc[0]
    assert (imputed["complete"], np.isnan(imputed["incomplete"]), imputed["site"]) == (2, True, "B")
