import numpy as np
import pandas as pd
import pytest

from formulant.errors import InputError
from formulant.forecast.calendar import Calendar, Timestamps


def assign_steps(times):
    timestamps = Timestamps(times, None, np.arange(1, len(times) + 1))
    return Calendar.from_timestamps(timestamps).assign_steps(timestamps)


@pytest.mark.parametrize(
    ("frequency", "seasons"),
    [
        ("15min", (96, 672, 35064)),
        ("h", (24, 168, 8766)),
        ("D", (7, 365.25)),
        ("B", (5, 260.89)),
        ("W", (52.18,)),
        ("28D", (13.04,)),
        ("MS", (12,)),
        ("ME", (12,)),
        ("QE", (4,)),
        ("YS", ()),
    ],
)
def test_steps_and_future_dates_match_pandas(frequency, seasons):
    dates = pd.date_range("1969-01-31", periods=60, freq=frequency).to_numpy("datetime64[us]")
    rows = np.delete(np.arange(45), [7, 20, 21])
    calendar, steps = assign_steps(dates[rows])
    assert steps.tolist() == rows.tolist()
    assert calendar.seasons == pytest.approx(seasons, abs=0.01)
    np.testing.assert_array_equal(calendar.compute_times(np.arange(1, 16)), dates[45:])


@pytest.mark.parametrize(
    ("frequency", "weekdays", "hours", "seasons"),
    [
        ("h", range(5), range(8, 18), (10, 50)),
        ("30min", range(7), [*range(6, 12), *range(14, 20)], (24, 168)),
        ("D", range(6), [0], (6,)),
        ("D", [0, 2, 4], [0], (3,)),
        ("D", [1, 4], [0], (2,)),
    ],
)
def test_unobserved_hours_and_days_are_skipped(frequency, weekdays, hours, seasons):
    grid = pd.date_range("2023-01-02", "2023-04-01", freq=frequency)
    times = grid[grid.day_of_week.isin(weekdays) & grid.hour.isin(hours)].to_numpy("datetime64[us]")
    rows = np.delete(np.arange(len(times) - 5), 7)
    timestamps = Timestamps(times[rows], None, rows)
    calendar = Calendar.from_timestamps(timestamps).restrict_to_observed(timestamps)
    calendar, steps = calendar.assign_steps(timestamps)
    assert (steps.tolist(), calendar.seasons[:-1]) == (rows.tolist(), seasons)
    np.testing.assert_array_equal(calendar.compute_times(np.arange(1, 6)), times[-5:])


def test_randomly_missing_hours_stay_steps():
    times = pd.date_range("2023", periods=400, freq="h").to_numpy("datetime64[us]")
    for seed in range(10):
        rows = np.flatnonzero(np.random.default_rng(seed).random(400) < 0.6)
        timestamps = Timestamps(times[rows], None, rows)
        assert not Calendar.from_timestamps(timestamps).restrict_to_observed(timestamps).schedule


def test_samples_on_any_day_of_month_are_monthly():
    days = np.random.default_rng(0).integers(0, 28, 50).astype("timedelta64[D]")
    calendar, steps = assign_steps(pd.date_range("2001", periods=50, freq="MS").to_numpy() + days)
    assert (calendar.seasons, steps.tolist()) == ((12,), list(range(50)))


def test_step_is_recovered_from_rounded_times():
    calendar, steps = assign_steps(np.round(1950 + np.arange(100) / 12, 2))
    assert steps.tolist() == list(range(100))
    assert calendar.compute_times(np.array([12]))[0] == pytest.approx(1959.25, abs=0.01)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 2, 3, 3, 4], r"Row 4 \(3\) is less than one step after row 3"),
        ([1, 2, 3, 4, 1e9], "row 5"),
    ],
)
def test_duplicate_or_distant_time_raises_with_row_number(times, message):
    with pytest.raises(InputError, match=message):
        assign_steps(np.array(times, dtype=float))
