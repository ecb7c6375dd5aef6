import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from formulant.arrays import fill_masked
from formulant.errors import InputError
from formulant.tables import (
    as_table,
)

pl = pytest.importorskip("polars")

NAN = np.nan


def test_pandas_and_polars_frames_agree():
    days = pd.to_datetime(["2024-01-01 01:00+01:00", None, "2024-01-03 01:00+01:00"])
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None, 3], dtype="Int64"),
            "s": ["a", None, "b"],
            "c": pd.Categorical(["1", "2", None]),
            "b": [True, False, True],
            "m": pd.array([True, None, False], dtype="boolean"),
            "d": days.tz_convert("Europe/Paris"),
        }
    )
    expected = {
        "n": [1, NAN, 3],
        "s": ["a", "", "b"],
        "c": ["1", "2", ""],
        "b": [1, 0, 1],
        "m": ["true", "", "false"],
        "d": np.array(["2024-01-01T01", "NaT", "2024-01-03T01"], "M8[us]"),
    }
    for data in (frame, pl.from_pandas(frame)):
        table = as_table(data)
        for name, values in expected.items():
            assert_array_equal(table[name], values)


def test_arrays_are_matched_by_position():
    array = np.arange(6.0).reshape(2, 3)
    assert as_table(array, as_table(array).build_schema(["x2"]))["x2"].tolist() == [2, 5]
    named = as_table({"a": [1], "b": [2], "c": [3]}).build_schema()
    assert as_table(array, named)["b"].tolist() == [1, 4]
    with pytest.raises(InputError, match="2D"):
        as_table(array[0])


def test_masked_elements_are_missing():
    masked = np.ma.array([[1, 7], [7, 4]], mask=[[0, 1], [1, 0]])
    structured = np.ma.array(
        [(1, 7.0), (7, 4.0)], mask=[(0, 1), (1, 0)], dtype=[("x0", "i4"), ("x1", "f8")]
    )
    for data in (
        masked,
        list(masked),
        [list(row) for row in masked],
        {"x0": masked[:, 0], "x1": list(masked[:, 1])},
        structured,
        list(structured),
    ):
        table = as_table(data)
        assert_array_equal([table["x0"], table["x1"]], [[1, NAN], [NAN, 4]])
    assert masked.data.tolist() == [[1, 7], [7, 4]]


def test_masked_labels_and_dates_are_missing():
    labels = np.ma.array(["a", "b"], mask=[0, 1])
    dates = np.ma.array(np.array(["2024-01-01", "2024-01-02"], "M8[D]"), mask=[1, 0])
    table = as_table({"s": labels, "t": dates, "u": ["a", np.ma.masked]})
    assert table["s"].tolist() == table["u"].tolist() == ["a", ""]
    assert np.isnat(table["t"]).tolist() == [True, False]


def test_fill_masked_returns_other_data_unchanged():
    for data in (np.ones(2), [[1, 2]], [1, "a"], pd.DataFrame({"a": [1]})):
        assert fill_masked(data) is data


KEYS = [1234567890123456789, 1234567890123456790, 1234567890123456789]


@pytest.mark.parametrize(
    "data",
    [
        {"key": KEYS},
        {"key": list(map(str, KEYS))},
        {"key": [*KEYS, NAN]},
        {"key": np.ma.array([*KEYS, 0], mask=[0, 0, 0, 1])},
        pd.DataFrame({"key": pd.array([*KEYS, None], dtype="Int64")}),
        pl.DataFrame({"key": [*KEYS, None]}),
    ],
)
def test_long_integer_keys_stay_distinct(data):
    table = as_table(data)
    assert table["key"][:3].tolist() == list(map(str, KEYS))
    assert as_table({"key": KEYS[1:2]}, table.build_schema())["key"].tolist() == [str(KEYS[1])]


def test_long_integers_that_stay_distinct_as_floats_are_numbers():
    assert as_table({"n": [3, 2**60, 2**62]})["n"].tolist() == [3, 2**60, 2**62]


def test_na_is_a_label_in_a_categorical_column():
    frame = pd.DataFrame({"region": pd.Categorical(["NA", "EU", None])})
    for data in (frame, pl.from_pandas(frame)):
        table = as_table(data)
        assert table["region"].tolist() == ["NA", "EU", ""]
        schema = table.build_schema()
        for stored in (schema, schema.restrict_labels({"region": ["EU"]})):
            assert as_table({"region": ["NA", ""]}, stored)["region"].tolist() == ["NA", ""]
