import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as peer

from formulant import metrics
from formulant.errors import InputError


def make_random_weights(rng, row_count):
    return rng.integers(0, 4, row_count) * 0.3 if rng.random() < 0.5 else None


@pytest.mark.parametrize("seed", range(8))
def test_regression_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y, predicted = rng.normal(size=(2, 40)) * 10.0 ** rng.integers(-30, 31)
    weights = make_random_weights(rng, 40)
    r2 = peer.r2_score(y, predicted, sample_weight=weights)
    expected = {
        "r2": r2,
        "rmse": peer.root_mean_squared_error(y, predicted, sample_weight=weights),
        "mae": peer.mean_absolute_error(y, predicted, sample_weight=weights),
        "nmse": 1 - r2,
    }
    scores = metrics.regression_scores(y, predicted, weights)
    assert scores == pytest.approx(expected, rel=1e-10, abs=0)


def test_mase_scales_by_the_seasonal_naive_error_and_skips_missing_values():
    history = [1, 10, 3, 14, np.nan, 20]
    assert metrics.mase([5, 5], [6, 8], history, season=2) == pytest.approx(2 / 4)
    assert metrics.mase([5], [6], [2, 2, 2]) is None
    assert metrics.mase([5], [6], [2, 3], season=12) is None


def test_undefined_regression_metrics_are_none():
    assert metrics.r2([0.1] * 3, [0.1, 0.2, 0.3]) is None
    for non_finite in (np.nan, np.inf):
        assert set(metrics.regression_scores([1, 2], [1, non_finite]).values()) == {None}
    assert set(metrics.regression_scores([], []).values()) == {None}
    assert metrics.mae([1, 2], [2, np.nan], weights=[1, 0]) == 1


def test_a_column_of_predictions_is_not_broadcast():
    assert metrics.rmse([1, 2, 3], [[1], [2], [3]]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1]), "1 predictions for 2 rows"),
        (([1, 2], ["a", "b"]), "must be numbers"),
        (([1, 2], [1, 2], [1, -1]), "not negative"),
        (([[1, 2]], [1, 2]), "one value per row"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        metrics.rmse(*arguments)


@pytest.mark.parametrize("seed", range(8))
def test_classification_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = ["a", "b", "c"][: 2 + seed % 2]
    y, predicted = rng.choice(labels, size=(2, 60))
    weights = make_random_weights(rng, 60)
    weighted = {"sample_weight": weights}
    mean = {"average": "macro"} if len(labels) > 2 else {"pos_label": "b"}
    specificities = [
        peer.recall_score(y != label, predicted != label, **weighted)
        for label in (labels if len(labels) > 2 else ["b"])
    ]
    confusion = metrics.confusion_matrix(y, predicted, weights)
    assert confusion.counts == pytest.approx(peer.confusion_matrix(y, predicted, **weighted))
    assert confusion.scores() == pytest.approx(
        {
            "accuracy": peer.accuracy_score(y, predicted, **weighted),
            "error_rate": peer.zero_one_loss(y, predicted, **weighted),
            "balanced_accuracy": peer.balanced_accuracy_score(y, predicted, **weighted),
            "sensitivity": peer.recall_score(y, predicted, **mean, **weighted),
            "specificity": np.mean(specificities),
            "ppv": peer.precision_score(y, predicted, **mean, **weighted),
        }
    )
    tied_scores = rng.integers(0, 6, 60)
    assert metrics.auc(y == "a", tied_scores, weights) == pytest.approx(
        peer.roc_auc_score(y == "a", tied_scores, **weighted)
    )


def test_no_predicted_positives_leaves_ppv_undefined():
    scores = metrics.classification_scores([0, 1, 1], [0, 0, 0])
    assert scores["ppv"] is None
    assert scores["sensitivity"] == 0
    assert metrics.format_score(scores["ppv"]) == "undefined"


def test_rows_without_positives_leave_sensitivity_undefined():
    scores = metrics.classification_scores([False] * 2, [False] * 2)
    assert (scores["sensitivity"], scores["balanced_accuracy"]) == (None, None)
    assert scores["specificity"] == 1
    assert metrics.auc([0, 0], [0.1, 0.2]) is None


def test_the_positive_label_can_be_named():
    scores = metrics.classification_scores(list("aab"), list("abb"), positive="a")
    assert (scores["sensitivity"], scores["ppv"]) == (0.5, 1)


@pytest.mark.parametrize("observed", [["a", None], [1.0, np.nan]])
def test_missing_labels_raise_input_error(observed):
    with pytest.raises(InputError, match="missing"):
        metrics.confusion_matrix(observed, [observed[0]] * 2)


def test_conformal_quantile_takes_the_exact_rank():
    assert metrics.conformal_quantile(np.arange(1, 10), 0.9) == 9
    assert metrics.conformal_quantile(np.arange(1, 9), 0.9) == np.inf
    assert metrics.conformal_quantile(np.arange(1, 100), 0.07) == 7


def test_conformal_bounds_cover_new_rows_at_their_level():
    draws = np.random.default_rng(0).exponential(size=(3000, 20))
    covered = [row[0] <= metrics.conformal_quantile(row[1:], 0.8) for row in draws]
    assert np.mean(covered) == pytest.approx(0.8, abs=0.02)


def test_metrics_import_only_numpy():
    script = "import sys, formulant.metrics; print({'scipy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
