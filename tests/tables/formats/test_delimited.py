import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from formulant.errors import InputError
from formulant.tables import ColumnSchema, Schema, limits, read_chunks, read_table
from formulant.tables.formats import delimited

NUMBERS = "".join(f"{row / 7:.3f},{row}\n" for row in range(100))


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("давление", "cp1251"),
        ("θερμοκρασία", "cp1253"),
        ("圧力の値", "cp932"),
        ("flow (m³/s)", "cp1252"),
        ("Chl µg/L", "cp1252"),
        ("Größe", "cp1252"),
        ("café", "cp1252"),
        ("sıcaklık değişimi", "cp1254"),
        ("T (°C)", "utf-16"),
        ("depth", "utf-16-le"),
    ],
)
def test_legacy_encoding_is_detected_and_noted(write_file, name, encoding):
    table = read_table(write_file(f"{name},y\n{NUMBERS}".encode(encoding)))
    assert table.names == (name, "y")
    assert "`encoding`" in table.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_character_at_the_end_of_the_detection_sample(write_file, encoding):
    table = read_table(write_file(("kind,y\n" + "温度温度温度,1\n" * 70_000).encode(encoding)))
    assert set(table["kind"]) == {"温度温度温度"}
    assert len(table.notes) == (encoding == "utf-16")


def test_encoding_overrides_the_detection(read_columns):
    content = "długość\n1\n".encode("cp1250")
    assert read_columns(content, encoding="cp1250") == {"długość": [1]}
    with pytest.raises(InputError, match=r"not valid utf-8.*`encoding`"):
        read_columns(content, encoding="utf-8")
    for encoding in ("klingon", "zip"):
        with pytest.raises(InputError, match=f"`encoding` must be .*{encoding}"):
            read_columns(content, encoding=encoding)


def test_gzip_reads_like_the_uncompressed_file(read_columns):
    text = f"x,y\n{NUMBERS}"
    assert read_columns(gzip.compress(text.encode())) == read_columns(text)


def test_truncated_gzip_is_rejected(read_columns):
    with pytest.raises(InputError, match="compressed data are damaged"):
        read_columns(gzip.compress(f"x,y\n{NUMBERS}".encode())[:-30])


def test_decompressed_size_is_limited(read_columns, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 2_000_000)
    with pytest.raises(InputError, match="more than 2,000,000 bytes"):
        read_columns(gzip.compress(b"x,y\n1,2\n" + b"\n" * 3_000_000))


def test_long_integer_keys_stay_distinct(read_columns):
    keys = [str(9_100_000_000_000_000_001 + row % 3) for row in range(6)]
    columns = read_columns("key,y\n" + "".join(f"{key},6.02e23\n" for key in keys))
    assert columns == {"key": keys, "y": [6.02e23] * 6}


def test_leading_zeros_are_kept_in_a_categorical_column(read_columns):
    text = "zip,y\n01234,1\n5678,2\n"
    assert read_columns(text, categorical=("ZIP",))["zip"] == ["01234", "5678"]
    schema = Schema((ColumnSchema("zip", "text", labels=("01234", "5678")),))
    assert read_columns(text, schema)["zip"] == ["01234", "5678"]


@pytest.mark.parametrize(
    ("rows", "first"),
    [
        ("2.672;6,5\n2.788;7", 2672),
        ("2.672;6\n1.002.788;7", 2672),
        ("2.672;60\n988;73\n3.240;45", 2672),
        ("2.672;60\n2788;73", 2.672),
        ("2.672;60\n0.788;73", 2.672),
        ("2.672;60\n" * 2_000 + "2.5;73", 2.672),
        ("2.672;60\n" * 2_000 + "988;7,3", 2672),
    ],
    ids=range(7),
)
def test_other_cells_determine_whether_a_point_marks_thousands(read_columns, rows, first):
    assert read_columns(f"visitors;rain\n{rows}\n")["visitors"][0] == first


def test_ambiguous_point_is_an_error_only_in_its_column(write_file, read_columns):
    text = "rain;visitors\n73;988\n60;2.672\n45;3.244\n"
    table = read_table(write_file(text))
    assert table["rain"][0] == 73
    with pytest.raises(InputError, match=r"'visitors': the point of '2\.672' in line 3 may mark"):
        table["visitors"]
    assert read_columns(text, decimal=",")["visitors"] == [988, 2672, 3244]
    assert read_columns(text, decimal=".")["visitors"] == [988, 2.672, 3.244]
    schema = Schema((ColumnSchema("visitors", "number", decimal=","),))
    assert read_columns(text, schema)["visitors"] == [988, 2672, 3244]
    assert not read_table(write_file("visitors;rain\n2.672;6.5\n2.788;7\n")).notes


def test_thousands_of_columns(write_file):
    row = ",".join(["0.1234567890123456"] * 8_000)
    table = read_table(write_file(",".join(f"c{i}" for i in range(8_000)) + f"\n{row}\n"))
    assert (len(table), len(table.names)) == (1, 8_000)


def test_repeated_strings_keep_their_rows(write_file):
    cells = np.random.default_rng(0).choice(["1", " 22", "NS", ""], 3_000)
    path = write_file("y,x\n" + "".join(f"0,{cell}\n" for cell in cells))
    (chunk,) = read_chunks(path, Schema((ColumnSchema("x", "number"),)))
    assert_array_equal(chunk["x"], [{"1": 1, " 22": 22}.get(cell, np.nan) for cell in cells])


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("terminator", ["", "\n"])
def test_rows_of_any_length_span_block_boundaries(write_file, monkeypatch, quote, terminator):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 200)
    monkeypatch.setattr(delimited, "HEAD_SIZE", 20)
    lengths = [1] * 5 + [*np.random.default_rng(0).integers(1, 600, 200)] + [900]
    labels = ["a" * length + ("\nb" if quote else "") for length in lengths]
    lines = [f"{row},{quote}{label}{quote}" for row, label in enumerate(labels)]
    table = read_table(write_file("\n".join(["x,label", *lines]) + terminator))
    assert_array_equal(table["x"], np.arange(len(lines)))
    assert [label.count("a") for label in table["label"]] == lengths


def test_text_in_a_late_block_leaves_the_other_rows_in_order(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 60)
    monkeypatch.setattr(delimited, "HEAD_SIZE", 60)
    lines = [f"{row},{'NS' if row in (150, 151, 290) else row / 4}" for row in range(300)]
    table = read_table(write_file("\n".join(["x,y", *lines])))
    assert_array_equal(table["x"], np.arange(300))
    assert_array_equal(np.flatnonzero(table["y"] != table["x"] / 4), [150, 151, 290])
    lines[250] += ",surplus"
    with pytest.raises(InputError, match="Line 252 has 3 cells"):
        read_table(write_file("\n".join(["x,y", *lines])))


@pytest.mark.parametrize("last_line", ["  7     8 \t", "7 8\n# a comment", '"7" 8'])
def test_runs_of_spaces_are_one_separator(write_file, last_line):
    table = read_table(write_file(f"x y\n   1\t 2\n3   4  \n\n  \n5 6\n{last_line}"))
    assert_array_equal([table["x"], table["y"]], [[1, 3, 5, 7], [2, 4, 6, 8]])


@pytest.mark.parametrize(
    ("cells", "expected"), [("-3 0 -0.0 8 0.5", 0.25), ("-3 0 -1 -2 -1", 0), ("0 0 0 0 0", 0)]
)
def test_nondetect_is_half_the_lowest_positive_value(write_file, cells, expected):
    table = read_table(write_file("\n".join(["x", *cells.split(), "BDL"])))
    assert table["x"][-1] == expected
