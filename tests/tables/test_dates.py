import datetime

import msgspec
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.runs.serialization import deserialize_value, serialize_value
from formulant.tables import (
    Schema,
    Table,
    as_table,
)
from formulant.tables.table import concatenate_tables

pl = pytest.importorskip("polars")


def read_column(cells, name="c", **options):
    return as_table({name: cells}, config=ReadConfig(**options))[name]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-03"],
        ["31/01/2024", "03/02/2024"],
        ["1/31/24", "2/3/24"],
        ["31.1.2024", "3.2.2024"],
        ["2024/01/31", "2024/2/3"],
        ["31 Jan 2024", "3-Feb-24"],
        ["January 31st, 2024", "Sat, Feb 3, 2024"],
        ["2024-01-31T00:00+05:30", "2024-02-03 00:00:00-0500"],
        ["1/31/2024 12:00 AM", "2/3/2024 0:00"],
        [20240131, 20240203],
        [45322, 45325],
    ],
)
def test_date_formats(cells):
    assert_array_equal(read_column(cells, "Date"), np.array(["2024-01-31", "2024-02-03"], "M8[us]"))


def test_day_month_order_is_inferred_or_rejected():
    assert str(read_column(["11/1/2023", "12/1/2023", "1/1/2024"])[0]).startswith("2023-11-01")
    with pytest.raises(InputError, match="'13/1/2024' has the day first"):
        read_column(["13/1/2024", "1/13/2024"])


def format_days(pattern, start, stop):
    days = np.arange(start, stop, dtype="M8[D]")
    return [day.strftime(pattern) for day in days.tolist()], days


@pytest.mark.parametrize(
    "pattern", ["%y-%m-%d", "%y/%m/%d", "%d-%m-%y", "%d/%m/%y", "%m-%d-%y", "%d.%m.%y"]
)
@pytest.mark.parametrize("start", ["2023-11-20", "1998-11-20"])
def test_two_digit_years_are_resolved_by_chronology(pattern, start):
    texts, expected = format_days(pattern, start, np.datetime64(start) + np.timedelta64(70, "D"))
    assert_array_equal(read_column(texts), expected)


@pytest.mark.parametrize(
    "texts",
    [["24-01-15"], ["24-01-15", "24-01-16"], ["24/01/15", "24/01/16"], ["24/01/01", "24/02/01"]],
)
def test_leading_two_digit_year_is_never_read_as_a_day(texts):
    with pytest.raises(InputError, match=r"2024-01-\d\d \(`date_order=ymd`\)"):
        read_column(texts)
    assert str(read_column(texts, date_order="ymd")[0]).startswith("2024-01")


@pytest.mark.parametrize(("order", "expected"), [("dmy", "2024-02-01"), ("mdy", "2024-01-02")])
def test_date_order_resolves_the_ambiguity_and_is_stored(order, expected):
    data = {"day": ["01/02/2024", "03/04/2024"], "y": [1, 2]}
    table = as_table(data)
    assert table["y"].tolist() == [1, 2]
    with pytest.raises(InputError, match=r"'day'.*'01/02/2024'.*`date_order=dmy`"):
        table["day"]
    schema = as_table(data, config=ReadConfig(date_order=order)).build_schema()
    assert as_table(data, schema)["day"][0] == np.datetime64(expected)


def test_invalid_date_is_missing_and_does_not_affect_the_order():
    expected = np.array(["2024-01-13", "NaT", "2024-02-01", "2024-03-01"], "M8[us]")
    assert_array_equal(read_column(["13/1/2024", "31/2/2024", "1/2/2024", "1/3/2024"]), expected)


# The clocks go back between the last two, so local order is not chronological order.
ZONED_TEXTS = ["2023-01-01T00:00+01:00", "2023-10-29T02:30+02:00", "2023-10-29T02:10+01:00"]
LOCAL_TIMES = np.array(["2023-01-01T00:00", "2023-10-29T02:30", "2023-10-29T02:10"], "M8[us]")
INSTANTS = np.array(["2022-12-31T23:00", "2023-10-29T00:30", "2023-10-29T01:10"], "M8[us]")


def make_zoned_frame():
    return pd.DataFrame({"t": pd.to_datetime(ZONED_TEXTS, utc=True).tz_convert("Europe/Paris")})


@pytest.mark.parametrize(
    "make_data",
    [
        lambda: {"t": ZONED_TEXTS},
        lambda: {"t": list(map(datetime.datetime.fromisoformat, ZONED_TEXTS))},
        make_zoned_frame,
        lambda: pl.from_pandas(make_zoned_frame()),
    ],
)
def test_dates_keep_local_time_and_instants(make_data):
    table = as_table(make_data())
    for copy in (
        table,
        as_table(table, table.build_schema()),
        deserialize_value(serialize_value(table), Table),
    ):
        assert_array_equal(copy["t"], LOCAL_TIMES)
        assert_array_equal(copy.get_instants("t"), INSTANTS)


def test_instants_survive_table_operations():
    table = as_table({"t": ZONED_TEXTS, "x": [1, 2, 3]})
    naive = as_table({"t": ["2024-01-01"]})
    parts = [table.take(np.array([2, 0])).with_columns({"z": np.zeros(2)}).select(["T"]), naive]
    expected = [INSTANTS[2], INSTANTS[0], np.datetime64("2024-01-01")]
    assert_array_equal(concatenate_tables(parts).get_instants("t"), expected)
    assert_array_equal(table.with_columns({"t": LOCAL_TIMES}).get_instants("t"), LOCAL_TIMES)
    assert table.get_instants("x").tolist() == [1, 2, 3]


def test_format_1_schema_converts_to_utc_and_keeps_its_day_order():
    stored = b'{"columns": [{"name": "t", "kind": "date", "day_first": false}]}'
    schema = msgspec.json.decode(stored, type=Schema)
    for data in ({"t": ZONED_TEXTS}, make_zoned_frame()):
        table = as_table(data, schema)
        assert_array_equal(table["t"], INSTANTS)
        assert_array_equal(table.get_instants("t"), INSTANTS)
    assert as_table({"t": ["1/2/2024"]}, schema)["t"][0] == np.datetime64("2024-01-02")


@pytest.mark.parametrize(
    ("frequency", "second"),
    [("M", "2024-02"), ("Q", "2024-04"), ("Y", "2025"), ("h", "2024-01-01T01")],
)
def test_pandas_periods_are_their_start_times(frequency, second):
    periods = pd.period_range("2024-01-01", periods=2, freq=frequency).insert(2, pd.NaT)
    expected = np.array(["2024-01-01", second, "NaT"], "M8[us]")
    assert_array_equal(as_table(pd.DataFrame({"t": periods}))["t"], expected)


def test_date_order_applies_to_month_names():
    assert read_column(["24-Jan-15"])[0] == np.datetime64("2015-01-24")
    assert read_column(["24-Jan-15"], date_order="ymd")[0] == np.datetime64("2024-01-15")


def test_typo_is_no_evidence_of_a_leading_year():
    expected = np.array(["2024-01-13", "2024-02-03", "2024-03-01", "NaT"], "M8[us]")
    assert_array_equal(read_column(["13/1/24", "3/2/24", "1/3/24", "32/01/24"]), expected)


def test_where_compares_dates_in_local_time():
    data = {"t": [*ZONED_TEXTS, None], "x": [1, 2, 3, 4]}
    table = as_table(data, config=ReadConfig(where='t >= "2023-01-01" and t < "2023-10-29 02:20"'))
    assert_array_equal(table.get_instants("t"), INSTANTS[[0, 2]])
    for condition, message in (
        ('x < "2023-01-01"', "not hold dates"),
        ('t < "2023-02-30"', "valid date"),
    ):
        with pytest.raises(InputError, match=message):
            as_table(data, config=ReadConfig(where=condition))
