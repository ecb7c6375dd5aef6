import numpy as np
import pandas as pd
import pytest
from commands import formulant
from sklearn.metrics import balanced_accuracy_score

from formulant import RuleClassifier, load
from formulant.tables import as_table, splitter_for

METRIC_NAMES = {"accuracy", "error_rate", "balanced_accuracy", "sensitivity", "specificity", "ppv"}


def run_rules(frame, directory, *arguments):
    frame.to_csv(directory / "data.csv", index=False)
    return formulant(
        "rules", directory / "data.csv", *arguments, "--out", directory / "run", "--overwrite"
    )


@pytest.fixture(scope="module")
def week_ahead(lake, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lake")
    options = "--ahead", "7d", "--series", "station", "--season", "--trials", 8, "--json"
    return run_rules(lake, directory, "toxin > 1", *options).json, directory / "run"


def test_recovers_lagged_input_and_beats_both_baselines(week_ahead, lake):
    result, _ = week_ahead
    assert result["rows"] == len(lake) - 2
    assert "IF temp > 22 THEN yes" in result["rules"]
    assert result["conditions"] == 1
    assert set(result["test"]) == METRIC_NAMES
    assert result["test"]["balanced_accuracy"] > 0.98
    assert set(result["baselines"]) == {"majority", "last_sample"}
    assert result["verdict"].startswith("The rules do better")


def test_trials_report_recurring_conditions(week_ahead):
    result, run = week_ahead
    assert len(result["trials"]) == 8
    assert all(
        set(trial["train"]) == set(trial["test"]) == METRIC_NAMES for trial in result["trials"]
    )
    first = result["recurring"][0]
    assert (first["condition"], first["share"]) == ("temp >", 1.0)
    assert first["thresholds"] == pytest.approx([22] * 3, abs=0.3)
    assert "8 trials" in formulant("show", run).out


def test_predict_outputs_series_target_date_and_rule(week_ahead, tmp_path):
    (tmp_path / "new.csv").write_text("Station,Date,Temp\nA,2021-07-05,25\nC,2021-07-06,12\n")
    predictions = formulant("predict", week_ahead[1], tmp_path / "new.csv").frame
    assert predictions.prediction.tolist() == [1, 0]
    assert predictions.station.tolist() == ["A", "C"]
    assert predictions.predicted_for.tolist() == ["2021-07-12", "2021-07-13"]
    assert predictions.rule.tolist() == ["IF temp > 22 THEN yes", "ELSE no"]
    assert predictions.flag.isna().all()


def test_score_and_pick(week_ahead):
    run = week_ahead[1]
    data = run.parent / "data.csv"
    assert formulant("score", run, data, "--json").json["accuracy"] == 1.0
    assert formulant("show", run, "--pick", 0).out.startswith("The rules do no better")
    assert formulant("show", run, "--pick", 99).status == 2


def test_predict_reads_lags_from_history(lake, tmp_path):
    assert (
        run_rules(lake, tmp_path, "toxin > 1", "--series", "station", "--lag", "temp").status == 0
    )
    earlier, new = lake[:-2], lake[-2:].drop(columns="toxin")
    new = pd.concat([new, new[:1].assign(station="C")])
    earlier.to_csv(tmp_path / "earlier.csv", index=False)
    new.to_csv(tmp_path / "new.csv", index=False)
    command = "predict", tmp_path / "run", tmp_path / "new.csv"

    predictions = formulant(*command, "--history", tmp_path / "earlier.csv").frame
    assert predictions.prediction[:2].tolist() == (earlier.temp[-2:] > 22).tolist()
    assert predictions.flag.fillna("").tolist() == ["", "", "lag(temp, 7d) missing"]
    assert load(tmp_path / "run").predict(new, earlier).tolist() == predictions.prediction.tolist()
    without_history = formulant(*command)
    assert without_history.status == 2
    assert "--history" in without_history.err


def test_verdict_is_first_line(lake, tmp_path):
    out = run_rules(lake, tmp_path, "toxin > 1", "--series", "station").out
    assert out.startswith("The rules do no better than")
    assert "the majority class" in out.splitlines()[0]


def test_persistence_is_best_baseline_for_persistent_target(tmp_path):
    rng = np.random.default_rng(0)
    state = np.arange(300) // 25 % 2
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=300), "bloom": state})
    result = run_rules(
        frame.assign(x=state + rng.normal(size=300)), tmp_path, "bloom", "--json"
    ).json
    assert result["verdict"].startswith('The rules do no better than guessing "the same as')
    assert result["baselines"]["last_sample"]["accuracy"] == pytest.approx(1 - 10 / 250, abs=0.01)
    assert "bloom" in result["notes"][0]
    assert "--lag bloom" in formulant("show", tmp_path / "run").out


def test_rules_are_independent_of_folds_trials_and_jobs(mixed_data, tmp_path):
    frame = mixed_data[0].assign(state=mixed_data[1])
    first = run_rules(frame, tmp_path, "state", "--json", "--jobs", 1).json
    second = run_rules(
        frame, tmp_path, "state", "--json", "--jobs", 2, "--folds", 3, "--trials", 2
    ).json
    assert first["rules"] == second["rules"]


@pytest.mark.parametrize("method", ["rise", "sunrise"])
def test_nearest_methods_train_predict_and_export(method, mixed_data, tmp_path):
    outcome = run_rules(
        mixed_data[0].assign(state=mixed_data[1]), tmp_path, "state", "--method", method, "--json"
    )
    assert "will take roughly" in outcome.err
    assert outcome.json["test"]["accuracy"] > 0.8
    predictions = formulant("predict", tmp_path / "run", tmp_path / "data.csv").frame
    assert (predictions.prediction == mixed_data[1]).mean() > 0.85
    assert "def predict(" in formulant("export", tmp_path / "run", "--to", "python").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["toxin", "--task", "classification"], "too many to be classes"),
        (["toxin > 99"], "only one class"),
        (["toxin + 1"], "must be a column, or a condition"),
        (["toxn > 1"], "toxin"),
        (["toxin > 1", "--ahead", "soon"], "not a period"),
        (["toxin > 1", "--ignore", "temp,wind,station"], "No column is left"),
        (["toxin > 1", "--k", "many"], "--k"),
    ],
)
def test_invalid_arguments_exit_with_message(arguments, message, lake, tmp_path):
    outcome = run_rules(lake, tmp_path, *arguments)
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("timing", [["--ahead", "7d"], ["--lag", "temp"]])
def test_compare_aligns_saved_predictions_with_target_rows(timing, lake, tmp_path):
    old, new = lake[:300], lake[300:]
    assert run_rules(old, tmp_path, "toxin > 1", "--series", "station", *timing).status == 0

    def run_compare(frame):
        frame.to_csv(tmp_path / "new.csv", index=False)
        options = "--learners", "constant", "--folds", 3, "--saved", tmp_path / "run", "--json"
        return formulant(
            "compare", tmp_path / "new.csv", "toxin > 1", *options, "--out", tmp_path / "compared"
        )

    assert "already seen" in run_compare(lake).err
    best, constant = run_compare(new.sample(frac=1, random_state=0)).json["models"]
    assert best["name"].startswith("saved")
    assert best["score"] > 0.98 > 0.8 > constant["score"]


def test_cross_validation_matches_independent_fits(lake, tmp_path):
    frame = lake.assign(toxin=lake.temp + 3 * np.sin(lake.wind * 9) > 20)
    result = run_rules(frame, tmp_path, "toxin", "--series", "station", "--folds", 4, "--json").json
    X, y = frame.drop(columns="toxin"), frame.toxin.to_numpy()
    predictions, observations = [], []
    for split in splitter_for(as_table(X), ["temp", "wind"], classes=y).make_folds(4):
        model = RuleClassifier(random_state=0).fit(
            X.iloc[split.training], y[split.training], series="station"
        )
        predictions += model.predict(X.iloc[split.held_out]).tolist()
        observations += y[split.held_out].tolist()
    expected = balanced_accuracy_score(observations, predictions)
    assert result["test"]["balanced_accuracy"] == pytest.approx(expected)

    text = formulant("show", tmp_path / "run").out
    assert f"trained on all {len(frame)} rows" in text
    assert f"{len(observations)} of them were predicted" in text
    assert f"The other {len(frame) - len(observations)} are in the first period" in text


def test_margin_and_standard_error_match_paired_differences(mixed_data):
    X, y = mixed_data
    skill = RuleClassifier(folds=3, random_state=0).fit(X, y).result_.entry.held_out
    gains = np.empty(len(y))
    for split in splitter_for(
        as_table(X), list(X), classes=np.unique(y, return_inverse=True)[1]
    ).make_folds(3):
        model = RuleClassifier(random_state=0).fit(X.iloc[split.training], y[split.training])
        observed, majority = y[split.held_out], pd.Series(y[split.training]).mode()[0]
        is_correct = model.predict(X.iloc[split.held_out]) == observed
        gains[split.held_out] = is_correct * 1.0 - (observed == majority)
    by_class = pd.Series(gains).groupby(y)
    assert skill.margin == pytest.approx(by_class.mean().mean())
    assert skill.standard_error == pytest.approx(np.sqrt((by_class.sem() ** 2).sum()) / 3)
