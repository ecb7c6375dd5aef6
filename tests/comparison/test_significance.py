import numpy as np
import pytest
from scipy import stats

from formulant.comparison.significance import (
    bootstrap_interval,
    corrected_t_test,
    diebold_mariano,
    holm,
    paired_t_test,
)
from formulant.errors import InputError
from formulant.metrics import auc


def get_statistic_and_p_value(test):
    return test.statistic, test.p_value


def test_worked_values():
    differences = [0.02, 0.01, 0.03, 0, 0.04]
    assert get_statistic_and_p_value(paired_t_test(differences)) == pytest.approx(
        (2.828, 0.047), abs=5e-4
    )
    assert get_statistic_and_p_value(corrected_t_test(differences)) == pytest.approx(
        (1.886, 0.132), abs=5e-4
    )


@pytest.mark.parametrize("seed", range(5))
def test_paired_and_one_step_forecast_tests_agree_with_scipy(seed):
    first, second = np.random.default_rng(seed).exponential(size=(2, 12))
    expected = tuple(stats.ttest_rel(first, second))
    assert get_statistic_and_p_value(paired_t_test(first - second)) == pytest.approx(expected)
    assert get_statistic_and_p_value(diebold_mariano(first, second)) == pytest.approx(expected)


def test_diebold_mariano_follows_the_published_formula():
    differences = np.convolve(np.random.default_rng(0).normal(0.2, 1, 42), [1, 1, 1], "valid")
    n, h = 40, 3
    centred = differences - differences.mean()
    variance = sum(centred[i] * centred[j] for i in range(n) for j in range(n) if abs(i - j) < h)
    correction = np.sqrt((n + 1 - 2 * h + h * (h - 1) / n) / n)
    statistic = differences.mean() / np.sqrt(variance / n**2) * correction
    expected = statistic, 2 * stats.t.sf(abs(statistic), n - 1)
    assert get_statistic_and_p_value(diebold_mariano(differences, np.zeros(n), h)) == pytest.approx(
        expected
    )


def test_diebold_mariano_survives_a_negative_variance_estimate():
    assert diebold_mariano([1, -1] * 10 + [1], np.zeros(21), horizon=2).p_value > 0.1


def test_differences_that_never_vary():
    assert get_statistic_and_p_value(corrected_t_test([0, 0, 0])) == (0, 1)
    assert get_statistic_and_p_value(corrected_t_test([1, 1, 1])) == (None, 0)
    with pytest.raises(InputError, match="two or more"):
        paired_t_test([1])


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.9]) == [1, 1]
    assert holm([]) == []


def test_bootstrap_interval_agrees_with_scipy():
    values = np.random.default_rng(0).exponential(size=80)
    peer = stats.bootstrap([values], np.mean, method="percentile", rng=1).confidence_interval
    assert bootstrap_interval(np.mean, values, resamples=4000) == pytest.approx(peer, abs=0.02)


def test_bootstrap_interval_of_an_often_undefined_measure_is_undefined():
    assert bootstrap_interval(auc, [1] + [0] * 9, np.arange(10), resamples=100) is None
