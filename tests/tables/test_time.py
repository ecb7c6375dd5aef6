import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from formulant.formula.evaluation import evaluate
from formulant.formula.parsing import parse_expression
from formulant.tables import Timeline, add_time_terms, as_table


def evaluate_term(text, data, date=None, series=()):
    table, expression = as_table(data), parse_expression(text)
    table = add_time_terms(table, [expression], Timeline.from_table(table, date, series))
    return evaluate(expression, table.columns)


@pytest.mark.parametrize(
    ("text", "oracle"),
    [
        ("delay(x, 2)", lambda x: x.shift(2)),
        ("delay(x, 99)", lambda x: x.shift(99)),
        ("sma(x, 3)", lambda x: x.rolling(3).mean()),
        ("smm(x, 4)", lambda x: x.rolling(4).median()),
        ("wma(x, 3)", lambda x: (3 * x + 2 * x.shift(1) + x.shift(2)) / 6),
        ("sma(delay(2*x, 1), 2)", lambda x: x.shift(1) + x.shift(2).fillna(x.shift(1))),
    ],
)
def test_terms_on_shuffled_series_agree_with_pandas(text, oracle):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "t": rng.permutation(60),
            "site": rng.choice(["a", "b"], 60),
            "depth": rng.choice([1, 5], 60),
            "x": rng.normal(size=60),
        }
    )
    expected = frame.sort_values("t").groupby(["site", "depth"])["x"].transform(oracle).sort_index()
    assert_allclose(evaluate_term(text, frame, "t", ["site", "depth"]), expected)


def test_averages_skip_missing_values():
    data = {"x": [1, None, 3, None, None]}
    for name in ("sma", "wma", "smm"):
        assert_allclose(evaluate_term(f"{name}(x, 2)", data), [np.nan, 1, 3, 3, np.nan])


@pytest.mark.parametrize(("noise", "tolerances"), [(0, (1e-3, 1e-2)), (0.01, (0.02, 0.08))])
def test_derivatives_of_uneven_samples(noise, tolerances):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 20, 500)
    data = {"t": t * 1e-9, "x": 1e20 * (np.sin(t) + noise * rng.normal(size=500))}
    estimates = evaluate_term("D(x, t)", data) / 1e29, evaluate_term("D(x, t, 2)", data) / 1e38
    for estimate, expected, tolerance in zip(
        estimates, (np.cos(t), -np.sin(t)), tolerances, strict=True
    ):
        assert np.sqrt(np.nanmean((estimate - expected) ** 2)) < tolerance
        undefined = t[np.isnan(estimate)]
        assert len(undefined) <= (20 if noise else 0)
        assert (np.abs(undefined - 10) > 9).all()


def test_a_derivative_is_per_day_and_stays_in_its_series():
    days, slopes = np.tile(np.arange(10), 2), np.repeat([2.0, -5.0], 10)
    data = {"day": np.datetime64("2024-01-01") + days, "x": slopes * days, "run": slopes}
    assert_allclose(evaluate_term("D(x, day)", data, "day", ["run"]), slopes, rtol=1e-5)


def test_a_short_series_has_derivatives_but_a_single_sample_has_none():
    data = {"t": [0, 1, 3, 0], "x": [0, 1, 9, 5], "run": [1, 1, 1, 2]}
    assert_allclose(evaluate_term("D(x, t)", data, "t", ["run"]), [0, 2, 6, np.nan], atol=1e-9)
