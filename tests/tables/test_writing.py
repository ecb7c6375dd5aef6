import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from formulant.config.common import ReadConfig
from formulant.tables import (
    ColumnSchema,
    Schema,
    Table,
    read_chunks,
    read_table,
    write_csv,
    write_parquet,
)
from formulant.tables.formats import delimited

FORMULAS = ["=1+1", "@x", "+A1", "-2+3", "+SUM(B:B)", "-cmd|x!y", "'=quoted", "'+ve"]
PLAIN_LABELS = ["-2.5", "-", "a", "+ve", "-N", "++", "+/-", "-80 °C", "'tis"]


def format_csv(columns):
    stream = io.StringIO()
    write_csv(stream, {name: np.array(values) for name, values in columns.items()})
    return stream.getvalue()


def test_formulas_are_escaped_and_plain_labels_are_not():
    lines = format_csv({"=h": [*FORMULAS, " +A1", *PLAIN_LABELS]}).splitlines()
    assert lines == ["'=h", *(f"'{text}" for text in FORMULAS), "' +A1", *PLAIN_LABELS]


def test_reading_undoes_the_escaping(read_columns):
    labels = ["=1+1", "@x", "+A1", "'=quoted", "+ve", "-ve", "'tis"]
    assert read_columns(format_csv({"=h": labels})) == {"=h": labels}


def test_stored_label_keeps_its_apostrophe(read_columns):
    schema = Schema((ColumnSchema("k", "text", labels=("'+ve", "a")),))
    assert read_columns("k\n'+ve\n", schema) == {"k": ["'+ve"]}


@pytest.mark.parametrize("seed", range(5))
def test_csv_round_trips_across_blocks(write_file, monkeypatch, seed):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 200)
    monkeypatch.setattr(delimited, "HEAD_SIZE", 300)
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=200) * 10.0 ** rng.integers(-30, 30, 200)
    numbers[rng.random(200) < 0.1] = np.nan
    labels = rng.choice(["a, b", 'say "hi"', "two\nlines", "12", "é"], 200).astype(object)
    path = write_file(format_csv({"x": numbers, "label": labels}))
    table = read_table(path)
    chunks = list(read_chunks(path, table.build_schema()))
    assert len(chunks) > 5
    expected = {"x": numbers, "label": [label.replace("\n", " ") for label in labels]}
    for name, values in expected.items():
        assert_array_equal(table[name], values)
        assert_array_equal(np.concatenate([chunk[name] for chunk in chunks]), values)


def test_parquet_round_trips_and_agrees_with_pandas(write_file, tmp_path):
    text = "d,s,x\n2024-01-31,a,1e-30\n,7,\n2024-02-01 10:30,,1e30\n,b,2\n"
    table = read_table(write_file(text))
    write_parquet(table, tmp_path / "formulant")
    frame = pd.read_parquet(tmp_path / "formulant")
    assert frame.isna().sum().tolist() == [2, 1, 1]
    frame.astype({"s": "str"}).to_parquet(tmp_path / "pandas")
    for writer in ("formulant", "pandas"):
        for name, values in read_table(tmp_path / writer).columns.items():
            assert_array_equal(values, table[name])


def test_parquet_copy_is_not_cleaned_again(tmp_path):
    columns = {
        "kind": np.array(["NA", "oak", "Oak ", "Total"], dtype=object),
        "amount": np.array([1.0, 2, 3, 6]),
        "level": np.array([1.5, -9999, 2.5, np.inf]),
        "date": np.array([20240101.0, 20240102, 20240103, np.nan]),
        "empty": np.array([""] * 4, dtype=object),
    }
    write_parquet(Table(columns, np.arange(1, 5)), tmp_path / "copy")
    table = read_table(tmp_path / "copy")
    assert (table.names, table.notes) == (tuple(columns), ())
    for name, values in columns.items():
        assert_array_equal(table[name], values, strict=True)


def test_parquet_copy_keeps_time_zones_and_reading_rules(write_file, tmp_path):
    path = write_file("t,x\n2024-01-01T00:00+01:00,1\n,-7\n2024-07-01T00:00+05:45,2\n")
    table = read_table(path, config=ReadConfig(missing=("-7",)))
    write_parquet(table, tmp_path / "copy")
    for schema in (None, table.build_schema()):
        copy = read_table(tmp_path / "copy", schema)
        assert copy.build_schema() == table.build_schema()
        assert_array_equal(copy["t"], table["t"])
        assert_array_equal(copy.get_instants("t"), table.get_instants("t"))
