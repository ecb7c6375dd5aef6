"""Formulas that have no value near the data are not recommended."""

import numpy as np
import pytest

from formulant import Formula
from formulant.formula.expression import Column
from formulant.symbolic.domain_check import recommend_defined_formula
from formulant.symbolic.search import Candidate, ParetoFront, Problem

X = np.linspace(2, 10, 200)
NOISE = np.random.default_rng(0).normal(size=200)


def is_recommended(text, target, *, inputs=X, loss="squared", lead=10, has_pole=False):
    """Return whether `text` stays, if its description is `lead` nats shorter than a line's."""

    def build_candidate(text, length, has_pole):
        expression = Formula.parse(text).expression
        return Candidate(expression, {}, [], expression, len(text), 0, 0, has_pole, length, 0)

    line, best = build_candidate("x - 5", lead, False), build_candidate(text, 0, has_pole)
    front = ParetoFront((line, best), best, False, None, np.arange(0), 0)
    problem = Problem({Column("x"): inputs}, target, loss=loss)
    return recommend_defined_formula(problem, front).recommended is best


@pytest.mark.parametrize(("text", "expected"), [("sqrt(x - 1.9)", False), ("log(x)", True)])
def test_classifier_must_be_defined_whatever_its_lead(text, expected):
    assert is_recommended(text, 1.0 * (X > 5), loss="logistic", lead=1000) == expected


@pytest.mark.parametrize(("minimum", "expected"), [(1, False), (2, True)])
def test_count_from_1_can_be_0(minimum, expected):
    counts = minimum + np.arange(200.0) % 20
    assert is_recommended("1/x", 1.0 * (X > 5), inputs=counts, loss="logistic") == expected


def test_quantity_keeps_a_bounded_domain_only_if_it_fits_precisely_or_much_better():
    text, mean = "sqrt(x - 1.9)", np.sqrt(X - 1.9)
    assert not is_recommended(text, mean + NOISE)
    assert is_recommended(text, mean + NOISE, lead=30)
    assert is_recommended(text, mean + 0.01 * NOISE)


def test_noisy_quantity_has_no_pole_between_its_rows():
    assert not is_recommended("x + 0.01/(x - 5)", X + NOISE, has_pole=True)
