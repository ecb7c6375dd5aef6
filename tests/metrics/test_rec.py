import numpy as np
import pytest

from formulant import rec_curve
from formulant.errors import InputError
from formulant.metrics import dominant, leads


def make_curve(errors, **options):
    return rec_curve(np.zeros(len(errors)), errors, **options)


def test_aoc_equals_hand_computed_values():
    assert make_curve([1, 2, -3, 4]).aoc == 2.5
    assert make_curve([1, 2, -3, 4], error="squared").aoc == 7.5
    assert rec_curve([1, 2, 6], [0, 0, 0]).null.aoc == 2


@pytest.mark.parametrize("seed", range(5))
def test_the_curve_is_the_distribution_of_errors_and_aoc_the_area_over_it(seed):
    rng = np.random.default_rng(seed)
    errors, weights = rng.integers(0, 9, 30), rng.integers(0, 4, 30)
    weighted, repeated = make_curve(errors, weights=weights), make_curve(np.repeat(errors, weights))
    grid = np.arange(9)
    fractions = np.array([weights[errors <= tolerance].sum() / weights.sum() for tolerance in grid])
    for curve in (weighted, repeated):
        assert curve.get_fraction_within(grid) == pytest.approx(fractions)
        assert curve.aoc == pytest.approx(np.sum(1 - fractions))


def test_a_failed_prediction_is_within_no_tolerance():
    curve = make_curve([1, np.nan])
    assert (curve.aoc, curve.get_fraction_within(1e300)) == (np.inf, 0.5)


def test_dominance():
    good, bad, crossing = make_curve([1, 2]), make_curve([1, 3]), make_curve([0, 9])
    assert good.dominates(bad)
    assert not any([bad.dominates(good), good.dominates(good), good.dominates(crossing)])
    assert dominant({"bad": bad, "good": good}) == "good"


def test_leads_mark_where_the_best_model_changes():
    curves = {"steady": make_curve([2, 2, 2, 2]), "sharp": make_curve([0.5, 1, 1, 9])}
    assert leads(curves) == [(0, "sharp"), (2, "steady")]
    assert leads(curves, margin=0.3) == [(0, "sharp")]


@pytest.mark.parametrize("seed", range(5))
def test_each_lead_is_highest_until_the_next(seed):
    errors = np.random.default_rng(seed).integers(0, 30, (3, 25))
    curves = dict(zip("abc", map(make_curve, errors), strict=True))
    segments = leads(curves)
    for tolerance in range(31):
        leader = [lead.name for lead in segments if lead.tolerance <= tolerance][-1]
        best = max(curve.get_fraction_within(tolerance) for curve in curves.values())
        assert curves[leader].get_fraction_within(tolerance) == best


def test_invalid_arguments_raise_input_error():
    with pytest.raises(InputError, match="'absolute' or 'squared'"):
        make_curve([1], error="cubed")
    with pytest.raises(InputError, match="missing"):
        rec_curve([np.nan], [1])
    with pytest.raises(InputError, match="all of squared"):
        leads({"a": make_curve([1]), "b": make_curve([1], error="squared")})
