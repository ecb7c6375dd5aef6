import numpy as np
import pandas as pd
import pytest

from formulant.errors import InputError
from formulant.rules.config import RulesConfig
from formulant.rules.dataset import prepare_rules_dataset
from formulant.tables import as_table
from formulant.tables.time.lags import Lag, Offset, TimeSpec
from formulant.tables.time.periods import Period


@pytest.mark.parametrize("seed", range(3))
def test_lags_match_pandas_merge_asof(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 200, 150), "D"),
            "site": rng.choice(["a", "b", "c"], 150),
            "x": np.where(rng.random(150) < 0.2, np.nan, rng.normal(size=150)),
        }
    )
    lag = Lag("x", Offset(Period(7, "d"), Period(3, "d")))
    actual = TimeSpec(date="date", series=("site",), lags=(lag,)).derive_columns(as_table(frame))

    samples = frame.dropna().groupby(["date", "site"], as_index=False).x.mean()
    queries = frame[["site"]].assign(date=frame.date - pd.Timedelta(days=7)).sort_values("date")
    matched = pd.merge_asof(
        queries, samples, on="date", by="site", direction="nearest", tolerance=pd.Timedelta(days=3)
    )
    np.testing.assert_allclose(actual["lag(x, 7d)"][queries.index], matched.x)


@pytest.mark.parametrize("months", [1, 6, 12, -1])
def test_month_offsets_match_pandas(months):
    dates = pd.date_range("2019-12-25 06:00", periods=100)
    shifted = Period(abs(months), "mo").shift_times(dates.to_numpy("M8[us]"), np.sign(months))
    np.testing.assert_array_equal(shifted, dates + pd.DateOffset(months=months))


def test_period_parses_common_spellings():
    texts = ["7d", "1 Week", "2 months", "1y", "36h", "3"]
    assert [str(Period.parse(text)) for text in texts] == ["7d", "7d", "2mo", "12mo", "36h", "3"]
    for text in ("-7d", "1m", "1.5mo", ""):
        with pytest.raises(InputError):
            Period.parse(text)


def prepare_rows(frame, **options):
    return prepare_rules_dataset(as_table(frame), RulesConfig(target="x > 5", **options))


@pytest.fixture
def repeated_dates():
    days = pd.to_datetime(["2020-06-01", "2020-06-08", "2020-06-08", "2020-06-16", "2020-07-20"])
    return pd.DataFrame({"date": days, "x": [1.0, 9, 2, 3, 8], "w": [1.5, 2, 3, 4, 5]})


def test_ahead_aggregates_repeated_date_and_counts_unmatched_rows(repeated_dates):
    actual = prepare_rows(repeated_dates, ahead="7d")
    assert actual.classes.tolist() == [1, 0, 0]
    assert actual.persistence_classes.tolist() == [0, 1, 1]
    notes = " ".join(actual.notes)
    assert "7d later, give or take 3d." in notes
    assert "Left out where no such sample has a target: rows 4 and 5" in notes


def test_target_column_is_an_input_only_when_lagged(repeated_dates):
    assert prepare_rows(repeated_dates).inputs == ("w",)
    assert prepare_rows(repeated_dates, ahead="7d").inputs == ("w",)
    assert prepare_rows(repeated_dates, ahead="7d", lags=("x",)).inputs == ("x", "w")
    lagged = prepare_rows(repeated_dates, lags=("x:1w",))
    np.testing.assert_array_equal(lagged.table["lag(x, 7d)"], [np.nan, 1, 1, 5.5, np.nan])
    assert lagged.persistence_classes.tolist() == [-1, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": ("x:0",)}, "the target itself"),
        ({"ahead": "0d"}, "longer than 0"),
        ({"ahead": "7d", "tolerance": "7d"}, "must be shorter"),
        ({"ahead": "2y"}, "No row has a value"),
        ({"lags": ("date",)}, "cannot be lagged"),
    ],
)
def test_leaking_or_unmatched_offsets_raise(repeated_dates, options, message):
    with pytest.raises(InputError, match=message):
        prepare_rows(repeated_dates, **options)
