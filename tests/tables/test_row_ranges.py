"""Filtering rows by `exclude_rows`, alone and with `where`."""

import numpy as np
import pytest

from formulant.config import OptionError
from formulant.config.common import ReadConfig
from formulant.tables import read_chunks, read_table
from formulant.tables.row_ranges import format_row_ranges, match_row_ranges


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "data.csv").write_text("x,y\n1,1\n2,junk\n,\n4,junk\n5,5\n6,6\n")
    return path


def test_overlapping_ranges_match_their_union():
    numbers = np.arange(1, 30)
    matched = numbers[match_row_ranges(["20-25", "4", "9 - 12", "10-11", "24-26", "5"], numbers)]
    assert matched.tolist() == [4, 5, *range(9, 13), *range(20, 27)]
    assert format_row_ranges(matched) == ("4-5", "9-12", "20-26")
    assert not match_row_ranges([], numbers).any()


def test_rows_are_left_out_before_inference_and_keep_their_numbers(path):
    config = ReadConfig(exclude_rows=("2", "4"), where="x < 6")
    table = read_table(path, config=config)
    assert table["y"].tolist() == table.row_numbers.tolist() == [1, 5]
    assert "Left out 2 of 5 rows by `exclude_rows`: 2, 4." in table.notes
    (chunk,) = read_chunks(path, table.build_schema(), config=config)
    assert chunk.row_numbers.tolist() == [1, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [("0", "from 1"), ("5-2", "got '5-2'"), ("7", "the last row is 6"), ("1-6", "leaves no row")],
)
def test_invalid_rows_are_rejected(path, text, message):
    with pytest.raises(OptionError, match=message):
        read_table(path, config=ReadConfig.from_texts({"exclude_rows": [text]}))


@pytest.mark.parametrize(
    ("where", "expected"),
    [("x == 1 or x == 2 or x == 6", [1, 2, 6]), ("x > 1 and x != 2 and x != 4 and x < 6", [5])],
)
def test_where_joins_more_than_two_comparisons(path, where, expected):
    assert read_table(path, config=ReadConfig(where=where))["x"].tolist() == expected
