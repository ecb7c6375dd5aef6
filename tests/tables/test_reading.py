import gzip
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.tables import Schema, limits, read_chunks, read_table, write_parquet
from formulant.tables.formats import delimited

TEXT = "site,T (°C),flow\nnorth,1.5,1200\nsouth,-2.25,3400\nnorth,3,5600\neast,0.125,7800\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "Line 4 has 3 cells"),
        ('a,b\n1,2\n3,"x\n5,6\n', "quote that opens in line 3"),
        (b"PK\x03\x04 truncated", "workbook"),
        (b"PAR1\x15 truncated", "Parquet"),
        (b"\x1f\x8b truncated", "compression"),
        (bytes(range(256)), "not a text file"),
        ("@relation r\n@attribute a numeric\n@data\n1,2\n", "ARFF"),
        ("a," * (limits.MAX_COLUMNS + 1) + "\n1\n", "20,000 columns"),
        ("x" * 3 * limits.MAX_LINE_LENGTH, "longer than the limit"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_error_message_names_the_file(write_file, content, message):
    with pytest.raises(InputError, match=rf"data\.csv: .*{message}"):
        read_table(write_file(content))


def test_option_of_another_format_is_rejected(read_columns):
    with pytest.raises(InputError, match="only a workbook has sheets"):
        read_columns(TEXT, sheet="1")
    with pytest.raises(InputError, match="`header_row` does not apply"):
        read_columns("@relation r\n@attribute a numeric\n@data\n1\n", header_row=1)


def test_row_limit_does_not_apply_to_chunks(write_file, monkeypatch):
    path = write_file(TEXT)
    schema = read_table(path).build_schema()
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="more than 3 rows"):
        read_table(path)
    assert sum(map(len, read_chunks(path, schema))) == 4


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_standard_input_is_read_without_heavy_imports(encode):
    script = (
        "import sys; from formulant.tables import read_table;"
        "print(len(read_table('-')), {'pandas', 'scipy', 'numba'} & set(sys.modules))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], input=encode(TEXT.encode()), capture_output=True
    )
    assert result.stdout.strip() == b"4 set()"


def test_schema_matches_names_and_lists_absent_columns(write_file):
    schema = read_table(write_file(TEXT)).build_schema()
    path = write_file("extra,Q, SITE ,t (°c)\nx,5,North,2\n")
    table = read_table(path, schema, rename={"q": "flow"})
    columns = {name: values.tolist() for name, values in table.columns.items()}
    assert columns == {"site": ["north"], "T (°C)": [2], "flow": [5]}
    with pytest.raises(InputError, match="'site' or 'flow'"):
        read_table(write_file("T (°C)\n1\n"), schema)


def test_training_column_does_not_replace_one_that_differs_in_case(write_file):
    schema = read_table(write_file("P,p\n1,2\n")).build_schema(["P"])
    path = write_file("p\n5\n")
    with pytest.raises(InputError, match="no column 'P'"):
        list(read_chunks(path, schema))
    assert read_table(path, schema, rename={"p": "P"})["P"].tolist() == [5]


def test_chunks_have_one_row_per_input_row(write_file):
    schema = read_table(write_file("x\n1\n2\n")).build_schema()
    for text in ("x,w\n1,a\n,b\n,\n4,c\n,\n", "x\n1\n\n#N/A\n4\n\n"):
        values = np.concatenate([chunk["x"] for chunk in read_chunks(write_file(text), schema)])
        assert_array_equal(values, [1, np.nan, np.nan, 4])


def test_where_may_use_a_column_outside_the_schema(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 50)
    monkeypatch.setattr(delimited, "HEAD_SIZE", 50)
    path = write_file("depth,y\n" + "".join(f"{row},{2 * row}\n" for row in range(60)))
    schema, config = read_table(path).build_schema(["y"]), ReadConfig(where="depth > 56")
    for tables in (
        [read_table(path, schema, config=config)],
        read_chunks(path, schema, config=config),
    ):
        rows = [row for table in tables for row in zip(table.row_numbers, table["y"], strict=True)]
        assert rows == [(58, 114), (59, 116), (60, 118)]


def test_empty_schema_yields_every_row(write_file, tmp_path):
    write_parquet(read_table(write_file(TEXT)), tmp_path / "copy")
    for path in (write_file(TEXT), tmp_path / "copy"):
        assert sum(map(len, read_chunks(path, Schema()))) == 4
