import numpy as np
import pytest
from scipy import stats

from formulant.comparison.ranking import run_pair_tests
from formulant.comparison.uncertainty import HeldOutRows, RowLoss, Variance
from formulant.metrics import auc
from formulant.tables.splits import Splitter

ROW_COUNT = 300
SPLITTER = Splitter(ROW_COUNT)
HELD_OUT = HeldOutRows.from_splits(SPLITTER, SPLITTER.make_folds(10))


def estimate_rejection_rate(draw_differences, held_out=HELD_OUT):
    rng, rejections = np.random.default_rng(0), []
    for _ in range(1000):
        losses = {"a": np.zeros(ROW_COUNT), "b": draw_differences(rng)}
        rejections.append(run_pair_tests({"a": 1, "b": 0}, losses, held_out, 0)[0].holm_p < 0.05)
    return np.mean(rejections)


@pytest.mark.parametrize("folds", [3, 5, 10])
@pytest.mark.parametrize("fold_bias", [0, 0.25, 2])
def test_false_positive_rate_is_below_the_level_for_any_fold_bias(fold_bias, folds):
    held_out = HeldOutRows.from_splits(SPLITTER, SPLITTER.make_folds(folds))

    def draw_differences(rng):
        return rng.normal(size=ROW_COUNT) + fold_bias * rng.normal(size=folds)[held_out.fold_ids]

    assert estimate_rejection_rate(draw_differences, held_out) <= 0.05


def test_rows_of_a_group_count_as_one():
    groups = np.arange(ROW_COUNT) // 10
    splitter = Splitter(ROW_COUNT, groups=groups)
    held_out = HeldOutRows.from_splits(splitter, splitter.make_folds(10))
    assert held_out.cluster_count == 30
    rows = groups[held_out.rows]
    assert estimate_rejection_rate(lambda rng: rng.normal(size=30)[rows], held_out) <= 0.05


def test_difference_of_four_standard_errors_is_detected():
    assert (
        estimate_rejection_rate(lambda rng: rng.normal(4 / np.sqrt(ROW_COUNT), 1, ROW_COUNT)) >= 0.8
    )


def test_intervals_cover_the_true_score():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        signal, noise = rng.standard_t(6, size=(2, ROW_COUNT))
        loss = RowLoss.from_measure("r2", signal + noise, HELD_OUT)
        lower, upper = loss.compute_interval(loss.compute_losses(signal))
        covered.append(lower < 0.5 < upper < 0.8)
    assert np.mean(covered) >= 0.95


def test_interval_of_a_proportion_is_wilsons():
    expected = stats.binomtest(30, 40).proportion_ci(method="wilson")
    interval = HELD_OUT.compute_wilson_interval(0.75, Variance(0.75 * 0.25 / 40, 10**9))
    assert interval == pytest.approx(expected)
    assert 0.95 < HELD_OUT.compute_wilson_interval(1, Variance(0, 9))[0] < 0.99


def test_auc_as_row_losses_has_the_right_mean_and_variance():
    rng, means, variances = np.random.default_rng(0), [], []
    is_positive = np.arange(ROW_COUNT) % 3 == 0
    loss = RowLoss.from_measure("auc", is_positive, HELD_OUT)
    for _ in range(150):
        scores = rng.normal(is_positive).round()
        losses = loss.compute_losses(scores)
        means.append(losses.mean())
        variances.append(HELD_OUT.estimate_variance(losses).value / HELD_OUT.correction)
    folds = (HELD_OUT.fold_ids == fold for fold in range(10))
    areas = [auc(is_positive[rows], scores[rows]) for rows in folds]
    assert 1 - means[-1] == pytest.approx(np.mean(areas))
    assert np.mean(variances) == pytest.approx(np.var(means), rel=0.3)
