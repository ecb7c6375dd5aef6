"""`optimize` on given members, against closed forms. Their intervals are 0.18 to either side."""

import numpy as np
import pytest
from given_ensembles import QueryStub, make_ensemble

from formulant.errors import InputError

HALF_WIDTH = 0.18


def test_cheapest_point_meets_condition_on_upper_end():
    queries = QueryStub(make_ensemble("exp(-a) + exp(-b)"))
    result = queries.optimize("4*a + b", subject_to="upper < 1.18")
    # By Lagrange's condition, exp(-a) = 4*exp(-b), and the two sum to 1.
    expected = {"a": -np.log(0.8), "b": -np.log(0.2), "c": 0, "site": "N"}
    assert result.inputs == pytest.approx(expected, abs=5e-3)
    assert result.objectives["4*a + b"] == pytest.approx(-4 * np.log(0.8) - np.log(0.2), abs=1e-3)
    assert queries.what_if(result.inputs)["upper"] == result.outputs["y"].upper < 1.18
    assert str(result.inputs["b"]) in str(result)
    assert "not throughout its interval" not in str(result)
    assert "not throughout its interval" in str(queries.optimize("a", subject_to="y < 1"))


def test_inputs_are_fixed_limited_integer_or_chosen():
    model = make_ensemble('a + b + c + (site == "S")', integer_inputs=("b",), choices={"c": (0, 2)})
    result = QueryStub(model).optimize(
        maximise="y",
        subject_to="b + c < 3.5 and b > 0",
        limit={"a": (None, 1), "b": (-3, 3), "site": ["N"]},
    )
    assert (result.inputs["a"], result.inputs["site"], result.objectives) == (1, "N", {"y": 4})
    assert (result.inputs["b"], result.inputs["c"]) in [(1, 2), (3, 0)]
    fixed = QueryStub(model).optimize("y", fix={"a": 9, "b": 0, "c": 0, "site": "S"})
    assert (fixed.objectives, fixed.flag) == ({"y": 10}, "a outside range")


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("not (y < 1 or a < 0.5)", 1),
        ("lower >= 1", 1 + HALF_WIDTH),
        ("prediction == 2", 2),
        ('(site == "S" and a >= 0) or a > 3', 0),
        ("upper(z) < -2", 1 + HALF_WIDTH / 2),
    ],
)
def test_conditions_combine_outputs_intervals_and_labels(condition, expected):
    queries = QueryStub(make_ensemble("a"), make_ensemble("-2*a", target="z"))
    result = queries.optimize("a", subject_to=condition)
    assert result.inputs["a"] == pytest.approx(expected, abs=1e-3)


def test_equal_costs_are_decided_by_margin():
    result = QueryStub(make_ensemble("a + (b - 1)^2")).optimize("a", subject_to="upper < 5")
    assert (result.inputs["a"], result.inputs["b"]) == pytest.approx((-np.pi, 1), abs=0.1)
    assert "Chosen at no cost: b" in str(result)


def test_trade_off_curve_follows_concave_front():
    result = QueryStub(make_ensemble("1 - a^2 + b^2")).optimize(["a", "y"], limit={"a": (0, 1)})
    a, y = result.table["a"], result.table["y"]
    np.testing.assert_allclose(y, 1 - a**2, atol=2e-3)
    assert (a[0], a[-1]) == (0, 1)
    assert 0 < np.diff(a).min() <= np.diff(a).max() < 0.12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minimise": ()}, "one objective"),
        ({"minimise": "d"}, "`minimise` is invalid"),
        ({"minimise": "f(a)"}, "`minimise` is invalid"),
        ({"subject_to": "upper"}, "must be a comparison"),
        ({"subject_to": "upper < -9"}, "nearest are a -3.142"),
        ({"fix": {"site": "W"}}, "one of 'N' and 'S'"),
        ({"fix": {"a": "nan"}}, "finite"),
        ({"fix": {"y": 1}}, "must name an input"),
        ({"limit": {"a": (2, 1)}}, "no value from 2 to 1"),
        ({"fix": {"a": 1}, "limit": {"a": (0, 1)}}, "in both"),
        ({"subject_to": "upper < 1", "level": 0.99}, "too few designs"),
    ],
)
def test_invalid_or_infeasible_goal_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        QueryStub(make_ensemble("a")).optimize(**{"minimise": "a"} | options)
