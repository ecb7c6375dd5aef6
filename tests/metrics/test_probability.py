import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest, norm
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from formulant.metrics.probability import compute_calibration_curve, score_probabilities


def draw_classes(class_count, row_count=300):
    rng = np.random.default_rng(0)
    logits = rng.integers(-2, 3, (class_count, row_count)).astype(float)  # with ties
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=0), softmax(logits, axis=0)


@pytest.mark.parametrize("class_count", [2, 4])
def test_scores_match_scikit_learn(class_count):
    codes, probabilities = draw_classes(class_count)
    ranked = probabilities[1:] if class_count == 2 else probabilities
    scores = score_probabilities(codes, probabilities, ranked)
    assert scores["log_loss"] == pytest.approx(log_loss(codes, probabilities.T))
    assert scores["brier"] == pytest.approx(brier_score_loss(codes, ranked.T.squeeze()))
    expected_auc = roc_auc_score(codes, ranked.T.squeeze(), multi_class="ovr")
    assert scores["auc"] == pytest.approx(expected_auc)


def test_auc_interval_covers_the_true_area():
    rng, codes = np.random.default_rng(0), np.repeat([0, 1], [60, 30])
    true_area, covered_count = norm.cdf(1.5 / np.sqrt(2)), 0
    for _ in range(400):
        values = rng.normal(1.5 * codes)[None]
        scores = score_probabilities(codes, np.full((2, 90), 0.5), values)
        covered_count += scores["auc_lower"] <= true_area <= scores["auc_upper"]
    assert covered_count / 400 == pytest.approx(0.95, abs=0.03)


def test_separated_classes_have_an_interval_and_one_class_has_no_auc():
    probabilities = np.array([[1.0] * 5 + [0.0] * 5, [0.0] * 5 + [1.0] * 5])
    scores = score_probabilities(np.repeat([0, 1], 5), probabilities, probabilities[1:])
    assert scores["auc_lower"] == pytest.approx(binomtest(5, 5).proportion_ci(method="wilson").low)
    scores = score_probabilities(np.zeros(10, int), probabilities, probabilities[1:])
    assert scores["auc"] is scores["auc_lower"] is None
    assert np.isfinite(scores["log_loss"])


def test_calibration_curve_matches_scikit_learn():
    codes, probabilities = draw_classes(2)
    curve = compute_calibration_curve(codes == 1, probabilities[1], 5)
    observed, predicted = calibration_curve(codes, probabilities[1], n_bins=5, strategy="quantile")
    np.testing.assert_allclose([curve.observed, curve.predicted], [observed, predicted])
    assert np.all((curve.lower < observed) & (observed < curve.upper))
