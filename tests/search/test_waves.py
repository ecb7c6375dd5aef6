"""Periodograms find the frequencies that a signal was built from, and the search its waves."""

import numpy as np
import pytest
from search_support import evaluate_formula, make_columns, make_problem, run_search

from formulant.symbolic.search.strategies.periodogram import Periodogram


@pytest.mark.parametrize("frequencies", [[9.0], [900.0], [11.0, -23.0], [8.0, 5.0, -7.0]])
def test_peak_has_the_frequencies_and_the_phase_of_a_noisy_wave(frequencies):
    rng = np.random.default_rng(0)
    points = rng.uniform(-2, 3, (len(frequencies), 300))
    signal = np.cos(frequencies @ points + 0.8) + rng.normal(0, 0.3, 300)
    peak = Periodogram(points, 1.0, 2**15).find_peak(signal)
    found = np.sign(peak.frequencies[0]) * np.append(peak.frequencies, peak.phase)  # cos is even
    np.testing.assert_allclose(found, [*frequencies, 0.8], atol=0.1)


def test_peak_of_a_dense_window_is_refined_on_the_long_tail():
    points = np.random.default_rng(0).lognormal(0, 2, (1, 400))
    peak = Periodogram(points, 0.5, 256).find_peak(np.cos(40 * points[0]))
    assert peak.frequencies[0] == pytest.approx(40, abs=1e-3)


@pytest.mark.parametrize("frequency", [0.4, 3.0])
def test_regular_rows_give_no_alias(frequency):
    points = np.round(np.arange(500) / 24, 4)[None]
    peak = Periodogram(points, 1.0, 2**15).find_peak(np.sin(24 * frequency * points[0]))
    assert peak.frequencies[0] == pytest.approx(24 * frequency, rel=1e-4)


@pytest.mark.parametrize("formula", ["a", "step(a - 1)", "1/(a - 1.7)", "gauss(20*(a - 2))", "b"])
def test_signal_that_does_not_repeat_has_no_peak(formula):
    columns = make_columns(2000)
    periodogram = Periodogram(columns["a"][None], 1.0, 2**15)
    assert periodogram.find_peak(evaluate_formula(formula, columns)) is None


@pytest.mark.parametrize(
    "formula", ["2*a + sin(310*b + 0.5)", "a*cos(19*a - 31*b)", "3*sin(47*a*b)"]
)
def test_search_recovers_a_fast_wave(formula):
    columns = make_columns(300, names="ab")
    assert run_search(make_problem(columns, evaluate_formula(formula, columns)), 600).is_exact


def test_search_recovers_a_noisy_sum_of_waves():
    law, hours = "2 + sin(0.51*t + 1) + 0.5*sin(0.47*t) + 0.3*cos(0.26*t)", np.arange(720.0)
    target = evaluate_formula(law, {"t": hours}) + np.random.default_rng(0).normal(0, 0.1, 720)
    front = run_search(make_problem({"t": hours}, target), 150)
    later = {"t": hours + 720}
    np.testing.assert_allclose(
        evaluate_formula(front.recommended.expression, later),
        evaluate_formula(law, later),
        atol=0.1,
    )
