import msgspec
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from formulant.config.common import ReadConfig
from formulant.tables import (
    Schema,
    as_table,
    read_table,
)

NAN = np.nan


def read_column(cells, name="c", **options):
    return as_table({name: cells}, config=ReadConfig(**options))[name]


def store_schema(schema):
    return msgspec.json.decode(msgspec.json.encode(schema), type=Schema)


def sample_uniform(low, high):
    return np.random.default_rng(0).uniform(low, high, 200).round(2)


def sample_lognormal(median, sigma):
    return np.random.default_rng(0).lognormal(np.log(median), sigma, 200).round(2)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (sample_uniform(-20, 35), [-9999]),
        (sample_uniform(-20, 35), [-999.9, -9999, 9999]),
        (sample_uniform(0, 50_000), [-999]),
        (sample_uniform(0, 20), [99.0]),
        (sample_uniform(0, 360), [999]),
        (sample_uniform(990, 1030), [9999]),
        (sample_lognormal(1.2, 0.6), [99.0]),
        (sample_uniform(270, 300), [9.969209968386869e36, -3.4028234663852886e38]),
        (np.tile([1.0, 2, 3, 4, 5], 4), [99]),
        (np.tile([0.0, 1], 4), [-99]),
    ],
)
def test_isolated_codes_are_missing(values, codes):
    expected = np.append(values, [NAN] * len(codes))
    assert_array_equal(read_column(np.append(values, codes)), expected)


@pytest.mark.parametrize(
    "values",
    [
        np.append(sample_uniform(0, 95), 99),
        np.append(sample_uniform(40, 70), 99.9),
        np.append(sample_lognormal(200, 1.3), 9999),
        np.append(sample_uniform(-80, 80), -99),
        np.append(sample_uniform(0, 1), 5000),
        [99, 199, 499, 999, 1999, 4999, 9999],
        [1, 10, 100, 1000, 9999],
        [0, 99, 0, 99, 0],
        [99, 99, 99],
    ],
)
def test_plausible_values_are_kept(values):
    table = as_table({"c": values})
    assert_array_equal(table["c"], values)
    assert table.notes == ()


def test_real_extreme_is_kept_beside_a_code():
    values = np.append(sample_uniform(0, 95), 99)
    assert_array_equal(read_column(np.append(values, 999)), np.append(values, NAN))


def test_codes_are_found_in_files_frames_and_arrays(tmp_path):
    values = [1.5, -999.9, 2.5, 3.0]
    path = tmp_path / "data.csv"
    path.write_text("x0;y\n" + "".join(f"{value};1\n".replace(".", ",") for value in values))
    for table in (
        read_table(path),
        as_table(pd.DataFrame({"x0": values})),
        as_table({"x0": list(map(str, values))}),
        as_table(np.array(values, dtype=np.float32)[:, None]),
    ):
        assert_array_equal(table["x0"], [1.5, NAN, 2.5, 3])
        assert table.notes == (
            "Column 'x0': -999.9 read as missing (row 2). To keep such codes, set `missing=none`.",
        )


def test_new_rows_follow_the_stored_codes_only():
    training = as_table({"a": [1, 2, 3, -999.9], "b": [1, 2, 3, 4]})
    schema = store_schema(training.build_schema())
    assert schema["a"].low == 1
    new = np.array([-999.9, -9999, 2], dtype=np.float32)
    table = as_table({"a": new, "b": new}, schema)
    assert_array_equal(table["a"], [NAN, -9999, 2])
    assert_array_equal(table["b"], new)


def test_missing_none_disables_detection():
    assert read_column([1, 2, 3, -9999], missing=("none",)).tolist() == [1, 2, 3, -9999]


def test_named_codes_replace_detection_in_every_kind_of_column():
    data = {
        "x": [-1, 2, 3, -9999],
        "y": ["M", "M", "1.5", "-1.0"],
        "site": ["M", "A", -1, "B"],
        "date": [20240131, -1, 20240201, 20240202],
    }
    table = as_table(data, config=ReadConfig(missing=("-1", "M")))
    for copy in (table, as_table(data, store_schema(table.build_schema()))):
        assert_array_equal(copy["x"], [NAN, 2, 3, -9999])
        assert_array_equal(copy["y"], [NAN, NAN, 1.5, NAN])
        assert copy["site"].tolist() == ["", "A", "", "B"]
        assert np.isnat(copy["date"]).tolist() == [False, True, False, False]


@pytest.mark.parametrize("code", [-9999, 99999999])
@pytest.mark.parametrize("days", [[20240131, 20240201], [45322, 45323]])
def test_code_among_numeric_dates_is_a_missing_date(days, code):
    data = {"date": [days[0], code, days[1]]}
    table = as_table(data)
    for copy in (table, as_table(data, store_schema(table.build_schema()))):
        assert_array_equal(copy["date"], np.array(["2024-01-31", "NaT", "2024-02-01"], "M8[us]"))
        assert "read as missing (row 2)" in copy.notes[0]
