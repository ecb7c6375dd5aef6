import subprocess
import sys
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from processes import IS_WINDOWS

from formulant.errors import InputError
from formulant.tables import read_table


def test_arff_keeps_declared_labels_and_reads_dates(read_columns):
    header = "% c\n@relation r\n@attribute 'a b' integer\n@attribute k {1,2}\n"
    text = header + "@attribute d date\n@data\n1.5,2,2024-01-31T00:00:00\n2,?,?\n"
    expected = {"a b": [1.5, 2], "k": ["2", ""], "d": [datetime(2024, 1, 31), None]}
    assert read_columns(text) == expected


@pytest.mark.parametrize(
    ("java_format", "cell", "expected"),
    [
        ("MM/dd/yyyy", "02/03/2024", datetime(2024, 2, 3)),
        ("dd/MM/yyyy", "02/03/2024", datetime(2024, 3, 2)),
        ("yy-MM-dd", "24-01-15", datetime(2024, 1, 15)),
        ("yyyyMMdd", "20240115", datetime(2024, 1, 15)),
        ("d MMM yyyy 'at' h:mm a", "5 Mar 2024 at 1:30 PM", datetime(2024, 3, 5, 13, 30)),
    ],
)
def test_arff_date_format_is_applied(read_columns, java_format, cell, expected):
    text = f'@relation r\n@attribute d date "{java_format}"\n@data\n"{cell}"\n'
    assert read_columns(text) == {"d": [expected]}
    with pytest.raises(InputError, match="'soon' does not match the date format"):
        read_columns(f"{text}soon\n")


def test_arff_accepts_tabs(read_columns):
    header = (
        "@RELATION\tr\n\t@ATTRIBUTE\tx\tREAL\n@attribute\tk\t{a,\t'b c'}\n@attribute s string\n"
    )
    columns = read_columns(header + "@data\n1\ta\t007\n2,\t'b c',\t8\n")
    assert columns == {"x": [1, 2], "k": ["a", "b c"], "s": ["007", "8"]}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["01234", "5678", "99"], ["01234", "5678", "99"]),
        (["10115", "20095", None], ["10115", "20095", ""]),
        (["NA", "EU", "1.50"], ["NA", "EU", "1.50"]),
        (["1.5", "<1", "3"], [1.5, 0.5, 3]),
        (["2024-01-31"], [datetime(2024, 1, 31)]),
        ([2**62 + 1, 2**62 + 2, 2**62 + 1], [str(2**62 + offset) for offset in (1, 2, 1)]),
        (pd.PeriodIndex(["2024Q2", None], freq="Q"), [datetime(2024, 4, 1), None]),
    ],
    ids=["zero-padded", "digits", "labels", "measurements", "dates", "keys", "periods"],
)
def test_parquet_column_types(read_columns, values, expected):
    assert read_columns(pd.DataFrame({"c": values}).to_parquet()) == {"c": expected}


def test_parquet_periods_are_read_before_pandas_is_imported():
    content = pd.DataFrame({"c": pd.period_range("2024-03", periods=1, freq="M")}).to_parquet()
    script = "from formulant.tables import read_table; print(read_table('-')['c'][0])"
    result = subprocess.run([sys.executable, "-c", script], input=content, capture_output=True)
    assert result.stdout.startswith(b"2024-03-01T")


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.Index([7, 3, 4]), {}),
        (pd.MultiIndex.from_arrays([[1, 1, 2], list("aba")]), {}),
        (pd.Index([7, 3, 4], name="depth"), {"depth": [7, 3, 4]}),
        (pd.RangeIndex(2000, 2015, 5, name="year"), {"year": [2000, 2005, 2010]}),
        (pd.date_range("2024", periods=3), {"date": [datetime(2024, 1, day) for day in (1, 2, 3)]}),
    ],
    ids=["unnamed", "levels", "named", "named range", "dates"],
)
def test_pandas_index_is_a_column_only_if_named_or_dates(read_columns, index, expected):
    content = pd.DataFrame({"y": [1, 2, 3]}, index=index).to_parquet()
    assert read_columns(content) == {"y": [1, 2, 3]} | expected


@pytest.mark.xfail(IS_WINDOWS, reason="Wine lacks the time zone database of Windows", strict=False)
def test_parquet_time_zone_keeps_local_time_and_instant(write_file):
    times = pd.to_datetime(["2024-01-01", "2024-07-01", None]).tz_localize("Europe/Oslo")
    table = read_table(write_file(pd.DataFrame({"t": times}).to_parquet()))
    assert table["t"].tolist() == [datetime(2024, 1, 1), datetime(2024, 7, 1), None]
    np.testing.assert_array_equal(table.get_instants("t"), times.tz_convert(None).to_numpy())
