"""Dates that are split over several columns, and dates with UTC offsets."""

import numpy as np
import pandas as pd
import pytest
from commands import formulant

from formulant import Forecaster
from formulant.errors import InputError
from formulant.forecast.time_columns import find_time_columns, read_timestamps
from formulant.tables import as_table

pytestmark = pytest.mark.filterwarnings("ignore::formulant.errors.DataWarning")


def read_times(columns, date=None):
    table = as_table(pd.DataFrame(columns).assign(y=0.0))
    name, parts = find_time_columns(table, date, None, "y", ())
    return name and read_timestamps(table, name, parts).local


def forecast_trend(directory, times):
    """Forecast the row index of the columns `times`, which are written in a random order."""
    frame = pd.DataFrame(times)
    frame = frame.assign(y=np.arange(len(frame))).sample(frac=1, random_state=0)
    frame.to_csv(directory / "data.csv", index=False)
    options = ("--work", 0, "--jobs", 1, "--out", directory / "run", "--json", "--season", 1)
    return formulant("forecast", directory / "data.csv", "y", *options).json


@pytest.mark.parametrize(
    ("frequency", "formats"),
    [
        ("MS", {"year": "%Y", "month": "%m"}),
        ("MS", {"Month": "%B", "Year": "%Y"}),
        ("ME", {"yr": "%Y", "mon": "%b", "day": "%d"}),
        ("D", {"year": "%Y", "day": "%j"}),
        ("W-MON", {"year": "%G", "week": "%V"}),
        ("h", {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H"}),
        ("h", {"date": "%Y-%m-%d", "hour": "%H"}),
        ("30min", {"Date": "%Y-%m-%d", "Time": "%I:%M %p"}),
        ("10min", {"#YY": "%Y", "MM": "%m", "DD": "%d", "hh": "%H", "mm": "%M"}),
    ],
)
def test_date_parts_are_assembled(frequency, formats):
    dates = pd.date_range("2019-12-30", periods=400, freq=frequency)
    dates = dates[np.random.default_rng(0).permutation(400)]
    times = read_times({name: dates.strftime(pattern) for name, pattern in formats.items()})
    np.testing.assert_array_equal(times, dates.to_numpy("M8[us]"))


def test_quarters_and_epidemiological_weeks_are_assembled():
    times = read_times({"year": [2020, 2020, 2021], "quarter": ["Q3", "Q4", "Q1"]})
    assert times.astype("M8[M]").astype(str).tolist() == ["2020-07", "2020-10", "2021-01"]
    times = read_times({"year": [2014, 2014, 2015], "week": [52, 53, 1]})
    assert times.astype("M8[D]").astype(str).tolist() == ["2014-12-21", "2014-12-28", "2015-01-04"]


def test_date_option_names_parts():
    times = read_times({"Monat": [12, 1], "Jahr": [2020, 2021]}, date="Jahr,Monat")
    assert times.astype("M8[M]").astype(str).tolist() == ["2020-12", "2021-01"]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"year": [2003, 2001, 2002], "month": [4, 3, 4]}, [2003, 2001, 2002]),
        ({"t": [3, 1, 4, 2, 5]}, [3, 1, 4, 2, 5]),
        ({"day": [2, 1, 1], "hour": [0, 12, 0]}, [2, 1.5, 1]),
        ({"time": [9.8, 10.4, 9.9, 12.1, 9.7]}, None),
        ({"hour": [22, 23, 0, 1, 2, 3, 4, 5]}, None),
        ({"year": [2001, 2001, 2002, 2002]}, None),
    ],
)
def test_step_counter_is_detected(columns, expected):
    np.testing.assert_equal(read_times(columns), expected)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"year": [2021] * 4, "month": [2] * 4, "day": [26, 27, 28, 29]}, "valid date in row 4"),
        ({"year": [99, 99, 0, 0], "month": [11, 12, 1, 2]}, "four-digit years"),
        ({"year": [2002, 2002, 2001, 2001]}, "not one series in time order"),
        ({"month": [*range(12, 0, -1)] * 2}, "not one series in time order"),
    ],
)
def test_invalid_times_raise(columns, message):
    with pytest.raises(InputError, match=message):
        read_times(columns)


def test_run_with_date_parts_forecasts_and_predicts(tmp_path):
    dates = pd.date_range("2001", periods=40, freq="MS")
    result = forecast_trend(tmp_path, {"year": dates.year, "month": dates.strftime("%b")})
    step = result["forecast"][0]
    assert step["date"] == "2004-05-01"
    assert step["value"] == pytest.approx(40)
    (tmp_path / "new.csv").write_text("year,month,y\n2004,Jul,\n2004,May,40\n")
    predicted = formulant("predict", tmp_path / "run", tmp_path / "new.csv").frame
    assert predicted["prediction"].tolist() == pytest.approx([42, 40])
    assert predicted["month"].tolist() == ["Jul", "May"]


@pytest.mark.parametrize(
    ("end", "frequency", "expected"),
    [
        ("2022-12-01", "MS", "2023-01-01"),
        ("2022-11-05", "D", "2022-11-06"),
        ("2022-03-27 12:00", "h", "2022-03-27T13:00"),
        ("2022-10-30 12:00", "h", "2022-10-30T13:00"),
        ("2022-10-30 04:00", "15min", "2022-10-30T04:15"),
    ],
)
def test_forecast_dates_follow_local_clock(tmp_path, end, frequency, expected):
    dates = pd.date_range(end=end, periods=40, freq=frequency, tz="Europe/Berlin")
    result = forecast_trend(tmp_path, {"date": dates.map(pd.Timestamp.isoformat)})
    assert (result["forecast"][0]["date"], result["notes"]) == (expected, [])
    assert result["forecast"][0]["value"] == pytest.approx(40)


def test_samples_scheduled_by_local_clock_stay_regular(tmp_path):
    dates = pd.date_range(end="2022-03-28 11:00", periods=40, freq="2h").tz_localize(
        "Europe/Berlin"
    )
    result = forecast_trend(tmp_path, {"date": dates.map(pd.Timestamp.isoformat)})
    assert (result["forecast"][0]["date"], result["notes"]) == ("2022-03-28T13:00", [])


@pytest.mark.parametrize(
    ("every", "rule", "frequency", "count"),
    [("hour", "h", "20min", 90), ("day", "D", "h", 500), ("month", "MS", "D", 500)],
)
def test_every_matches_pandas_across_daylight_saving(every, rule, frequency, count):
    dates = pd.date_range(end="2022-10-31", periods=count, freq=frequency, tz="Europe/Berlin")
    series = pd.Series(np.random.default_rng(0).normal(size=count), dates)
    forecaster = Forecaster(work=0, n_jobs=1, every=every).fit(series)
    expected = series.resample(rule).mean()
    np.testing.assert_allclose(forecaster.result_.recent_values, expected)
    next_date = pd.date_range(expected.index[-1], periods=2, freq=rule)[1]
    assert forecaster.dates(1)[0] == next_date.tz_localize(None)


@pytest.mark.parametrize("start", ["2022-03-25 18:00", "2022-10-28 18:00"])
def test_hourly_forecaster_crosses_daylight_saving(start):
    dates = pd.date_range(start, periods=50, freq="h", tz="Europe/Berlin")
    series = pd.Series(np.arange(50.0), dates)
    forecaster = Forecaster(work=0, n_jobs=1).fit(series[:30])
    np.testing.assert_array_equal(forecaster.dates(20), dates[30:].tz_localize(None))
    np.testing.assert_allclose(forecaster.one_step(series[30:]), series[30:], 1e-6)
    assert forecaster.update(series[30:45]).dates(1)[0] == dates[45].tz_localize(None)
