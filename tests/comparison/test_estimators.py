import pickle
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn import metrics as peer
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestRegressor, VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeRegressor

from formulant import compare, independent_trials
from formulant.comparison.baselines import BoostingRegressor, FeatureEncoder, build_baselines
from formulant.comparison.cross_validation import compute_model_size
from formulant.errors import DataWarning, InputError

pl = pytest.importorskip("polars")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
Y = X @ [2, -1, 0] + RNG.normal(size=120)
LABELS = np.where(Y > 0.5, "bloom", "no bloom")
REGRESSORS = {"mean": DummyRegressor(), "line": LinearRegression()}


class RecordingRegressor(RegressorMixin, BaseEstimator):
    """Records the rows that each fit trains on and predicts."""

    seen: ClassVar[list] = []

    def fit(self, X, y):
        self.training_ = X
        return self

    def predict(self, X):
        self.seen.append((self.training_, X))
        return np.zeros(X.shape[0])


class FailingRegressor(LinearRegression):
    def predict(self, rows):
        if X[0, 0] in rows:
            raise RuntimeError("did not converge\nand more detail")
        return super().predict(rows) * (np.nan if X[1, 0] in rows else 1)


def record_folds(*arguments, **options):
    RecordingRegressor.seen.clear()
    return compare({"spy": RecordingRegressor()}, *arguments, **options), list(
        RecordingRegressor.seen
    )


@pytest.mark.parametrize(
    ("measure", "oracle"),
    [
        ("r2", peer.r2_score),
        ("rmse", peer.root_mean_squared_error),
        ("mae", peer.mean_absolute_error),
    ],
)
def test_a_clear_winner_is_named_and_scored_on_pooled_predictions(measure, oracle):
    result = compare(REGRESSORS, X, Y, measure=measure)
    line = result.models[0]
    assert result.verdict == "The winner is line, clearly better than mean."
    assert (result.winner, line.size, result.split) == ("line", 4, "shuffled")
    assert line.score == pytest.approx(oracle(Y, result.predictions["line"]))
    assert line.interval[0] < line.score < line.interval[1]


def test_predictions_are_those_of_models_that_never_saw_the_row():
    result = compare(REGRESSORS, X[:20], Y[:20], folds=20)
    assert result.predictions["mean"] == pytest.approx((Y[:20].sum() - Y[:20]) / 19)


def test_the_fold_tests_agree_with_scipy():
    learners = {"logit": LogisticRegression(), "tree": DecisionTreeClassifier(max_depth=1)}
    result = compare(learners, X, LABELS, folds=5)
    (test,) = result.tests
    expected = stats.ttest_rel(result[test.first].fold_scores, result[test.second].fold_scores)
    assert (test.plain_t, test.plain_p) == pytest.approx(tuple(expected))
    assert test.corrected_t == pytest.approx(expected.statistic / np.sqrt(1 + 5 / 4))


def test_the_positive_label_is_the_affirmative_one():
    learners = {"never": DummyClassifier(), "logit": LogisticRegression()}
    result = compare(learners, X, LABELS, measure="balanced_accuracy")
    assert (result["never"].scores["ppv"], result["never"].score) == (None, 0.5)
    assert result["logit"].score == pytest.approx(
        peer.balanced_accuracy_score(LABELS, result.predictions["logit"])
    )


def test_ranking_by_auc_needs_scores():
    learners = {
        "votes": VotingClassifier([("logit", LogisticRegression())]),
        "constant": DummyClassifier(),
        "ridge": RidgeClassifier(),
    }
    result = compare(learners, X, LABELS, folds=4, measure="auc")
    assert result.verdict == "The winner is ridge, clearly better than constant; votes failed."
    assert result["constant"].score == 0.5
    assert result["ridge"].interval[0] < result["ridge"].score > 0.85
    assert peer.roc_auc_score(LABELS == "bloom", result.rankings["ridge"]) > 0.85


def test_rounding_error_is_no_difference():
    result = compare({"line": LinearRegression(), "ridge": Ridge(alpha=1e-9)}, X, X @ [1, 2, 3])
    assert result.winner is None
    assert "no clear difference" in result.verdict


def test_failed_learner_is_reported_and_the_others_continue():
    result = compare({"failing": FailingRegressor(), **REGRESSORS}, X, Y)
    failing = result.models[-1]
    assert {failure.reason for failure in failing.failures} == {
        "RuntimeError: did not converge",
        "InputError: 12 of 12 predictions are undefined or overflow.",
    }
    assert (failing.score, failing.fold_scores.count(None)) == (None, 2)
    assert result.verdict == "The winner is line, clearly better than mean; failing failed."
    assert "failing failed on 2 of 10 folds" in str(result)
    assert "Every learner failed." in str(compare({"failing": FailingRegressor()}, X, Y))


def test_one_seed_gives_one_result_for_any_number_of_jobs():
    learners = {"random": make_pipeline(StandardScaler(), ExtraTreeRegressor())}
    serial, parallel = (compare(learners, X, Y, n_jobs=jobs).predictions for jobs in (1, 3))
    assert np.array_equal(serial["random"], parallel["random"])
    assert learners["random"][-1].random_state is None


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_frame_with_dates_holds_out_later_periods(kind):
    days = np.random.default_rng(1).permutation(120) * 30.0
    dates = np.datetime64("2001-01-01") + days.astype("m8[D]")
    with pytest.warns(DataWarning, match="'when' holds dates"):
        result, folds = record_folds(kind({"when": dates.astype(str), "day": days}), Y)
    assert result.split == "later periods"
    for training, held_out in folds:
        assert list(training.columns) == ["day"]
        assert training["day"].max() < held_out["day"].min()


@pytest.mark.parametrize("by_name", [True, False])
def test_groups_stay_on_one_side(by_name):
    sites = np.arange(120) % 6
    frame = pd.DataFrame({"x": X[:, 0], "copy": sites, "site": sites})
    result, folds = record_folds(frame, Y, groups="site" if by_name else sites)
    assert result.folds == 6
    for training, held_out in folds:
        assert ("site" in training) != by_name
        assert not set(training["copy"]) & set(held_out["copy"])


def test_ignored_columns_are_neither_inputs_nor_dates():
    frame = pd.DataFrame({"born": pd.date_range("1950", periods=120, freq="ME"), "x": X[:, 0]})
    result, folds = record_folds(frame, Y, ignore="born")
    assert (result.split, list(folds[0][0].columns)) == ("shuffled", ["x"])


@pytest.mark.parametrize(
    "y",
    [np.r_[np.nan, Y[1:]], np.r_[-9999, Y[1:]], np.ma.masked_array(Y, np.arange(120) == 0)],
)
def test_rows_with_a_missing_target_are_dropped_with_a_warning(y):
    with pytest.warns(DataWarning) as caught:
        result = compare(REGRESSORS, X, y)
    assert str(caught[-1].message) == "Left out where `y` is missing: row 1."
    assert result["line"].score == compare(REGRESSORS, X[1:], Y[1:])["line"].score


@pytest.mark.parametrize("labels", [LABELS, Y > 0.5])
def test_rows_with_a_missing_class_are_dropped(labels):
    with pytest.warns(DataWarning, match="row 1"):
        result = compare({"logit": LogisticRegression()}, X, [None, *labels[1:].tolist()], 3)
    assert result.observed.tolist() == labels[1:].tolist()
    assert result["logit"].score > 0.8


def test_missing_none_keeps_codes_in_the_target():
    assert compare(REGRESSORS, X, np.r_[-9999, Y[1:]], missing="none").test_rows == 120


def test_result_renders_as_text_and_html():
    result = compare(REGRESSORS, X, Y, 3)
    for rendering in (str(result), result._repr_html_()):
        assert result.verdict in rendering
        assert "Scores on 120 test rows in 3 folds (shuffled)" in rendering


def test_repeated_rows_neither_leak_nor_narrow_the_interval():
    learners = {"nearest": KNeighborsRegressor(1), "mean": DummyRegressor()}
    noise = np.random.default_rng(1).normal(size=120)
    once = compare(learners, X, noise, measure="mae")
    tenfold = compare(learners, np.repeat(X, 10, axis=0), np.repeat(noise, 10), measure="mae")
    assert tenfold["nearest"].score > 0.9
    assert np.ptp(tenfold["mean"].interval) > 0.7 * np.ptp(once["mean"].interval)


def test_sparse_inputs_progress_and_pickling():
    lines = []
    result = compare({"ridge": Ridge()}, sparse.csr_array(X), list(Y), 3, progress=lines.append)
    assert [line[:18] for line in lines] == [f"Fold {fold} of 3: ridge" for fold in (1, 2, 3)]
    assert pickle.loads(pickle.dumps(result))["ridge"].score == result["ridge"].score > 0.7


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"estimators": [Ridge()]}, "must map names"),
        ({"estimators": {"a": Ridge}}, "scikit-learn estimator"),
        ({"estimators": {"a": Ridge(), "b": DummyClassifier()}}, "all classifiers"),
        ({"y": Y[1:]}, "119 target values for 120 rows"),
        ({"y": np.ones(120)}, "the same in all"),
        ({"y": LABELS}, "must be numbers"),
        ({"folds": 1}, "`folds` must be at least 2"),
        ({"groups": [1, 2]}, "2 groups for 120 rows"),
        ({"measure": "accuracy"}, "must be one of r2"),
    ],
)
def test_invalid_arguments_raise_input_error(changes, message):
    with pytest.raises(InputError, match=message):
        compare(**{"estimators": REGRESSORS, "X": X, "y": Y, **changes})


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_baselines_handle_text_missing_values_and_any_scale(scale):
    frame = pd.DataFrame({"x": X[:, 0] * scale, "site": np.where(X[:, 1] > 0, "A", "B")})
    frame.loc[0, "x"], frame.loc[1, "site"], frame.loc[2, "site"] = np.nan, None, "only here"
    result = compare(build_baselines(False, 120), frame, Y * scale, folds=2)
    assert all(model.score > 0.3 and model.size > 1 for model in result.models[:3])
    assert result.models[-1].name == "constant"


def test_encoder_uses_only_training_rows():
    encoder = FeatureEncoder().fit(pd.DataFrame({"x": [1, 2, 9, np.nan], "site": list("ABCA")}))
    later = pd.DataFrame({"x": [np.nan, 1000], "site": ["B", "new"]})
    assert encoder.transform(later).tolist() == [[2, 0, 1, 0], [1000, 0, 0, 0]]


def test_model_size():
    assert compute_model_size(RandomForestRegressor(4, max_depth=1).fit(X, Y)) == 12
    assert compute_model_size(KNeighborsRegressor().fit(X, Y)) is None


def test_trials_have_their_own_seeds_and_do_not_depend_on_jobs():
    tree = DecisionTreeClassifier(max_features=1, random_state=5)
    result, in_parallel = (independent_trials(tree, X, LABELS, 8, n_jobs=jobs) for jobs in (1, 3))
    assert result == in_parallel
    assert len({trial.seed for trial in result.trials}) == 8
    accuracies = [trial.test["accuracy"] for trial in result.trials]
    assert result.spread("train", "accuracy").minimum == 1 > max(accuracies) > min(accuracies)
    assert result.spread("test", "accuracy").median == np.median(accuracies)


def test_trials_show_undefined_measures_as_undefined():
    result = independent_trials(DummyClassifier(), X, LABELS, 3)
    assert result.spread("test", "ppv") is None
    assert "3 trials (stratified)" in str(result)
    assert "undefined" in str(result)


@pytest.mark.parametrize(("column_count", "expected"), [(100, 255), (500, 51), (1100, 24)])
def test_boosting_has_fewer_bins_on_a_wide_table(column_count, expected):
    wide = np.random.default_rng(0).normal(size=(10, column_count))
    assert BoostingRegressor(max_iter=1).fit(wide, wide[:, 0]).max_bins == expected
