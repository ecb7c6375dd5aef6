"""`calibrate` on given members, against closed forms. Their intervals are 0.18 to either side."""

import numpy as np
import pytest
from given_ensembles import QueryStub, make_ensemble
from scipy.stats import kstest, norm

from formulant.errors import DataWarning, InputError

HALF_WIDTH = 0.18


def test_samples_are_uniform_on_inputs_within_interval():
    result = QueryStub(make_ensemble("a^2 + b^2")).calibrate({"y": 4})
    a, b = result.samples["a"], result.samples["b"]
    assert np.abs(a**2 + b**2 - 4).max() == pytest.approx(HALF_WIDTH, abs=0.005)
    assert kstest(np.arctan2(a, b), "uniform", (-np.pi, 2 * np.pi)).statistic < 0.07
    assert result.fraction == pytest.approx(2 * HALF_WIDTH * np.pi / (2 * np.pi) ** 2, rel=0.2)
    assert result.ranges["a"]["upper"] == pytest.approx(np.sqrt(4 + HALF_WIDTH), abs=0.03)
    assert result.ranges["site"]["fractions"] == pytest.approx({"N": 0.5, "S": 0.5}, abs=0.1)


def test_known_inputs_errors_and_several_outputs_set_ranges():
    queries = QueryStub(make_ensemble("a + c"), make_ensemble("b", target="z"))
    observed = {"C": [0, 1], "y": [1, 2], "z": [np.nan, -1], "error": [np.nan, 0.3], "week": [1, 2]}
    with pytest.warns(DataWarning, match="Not used.*'week'"):
        result = queries.calibrate(observed, sigma={"z": "error"})
    cutoff, deviation = norm.ppf((1 + 0.9 ** (1 / 3)) / 2), HALF_WIDTH / norm.ppf(0.95)
    a, b = result.ranges["a"], result.ranges["b"]
    assert [a["lower"], a["upper"]] == pytest.approx(
        1 + cutoff * deviation * np.r_[-1, 1], abs=0.01
    )
    assert b["upper"] == pytest.approx(-1 + cutoff * np.hypot(0.3, deviation), abs=0.01)
    assert set(result.samples["c"]) == {1}


def test_what_if_includes_both_uncertainties():
    result = QueryStub(make_ensemble("a + b")).calibrate({"y": 1}, fix={"b": 0})
    estimate = result.what_if({"b": 2})["y"]
    deviation = np.hypot(HALF_WIDTH / np.sqrt(3), HALF_WIDTH / norm.ppf(0.95))
    assert estimate.prediction == pytest.approx(3, abs=0.02)
    assert estimate.upper - estimate.lower == pytest.approx(2 * 1.645 * deviation, rel=0.06)


@pytest.mark.parametrize(
    ("observed", "options", "message"),
    [
        ({"y": 9}, {}, "No inputs within their limits agree"),
        ({"y": [0, 2]}, {}, "No inputs within their limits agree"),
        ({"w": 1}, {}, "need values of an output"),
        ({"y": ["high"]}, {}, "must hold numbers"),
        ({"y": 1, "a": 1}, {}, "Every input that drives y is given"),
        ({"y": [1, 1], "b": [1, np.nan]}, {}, "'b' is missing"),
        ({"y": 1, "site": "W"}, {}, "one of N, S"),
        ({"y": 1}, {"sigma": -1}, "at least 0"),
        ({"y": 1}, {"level": 0.99}, "too few designs"),
        ({"y": np.ones(200), "b": np.arange(200)}, {}, "100 distinct inputs"),
    ],
)
def test_invalid_or_unmatched_observations_are_explained(observed, options, message):
    with pytest.raises(InputError, match=message):
        QueryStub(make_ensemble("a")).calibrate(observed, **options)
