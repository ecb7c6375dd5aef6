import msgspec
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.runs.serialization import serialize_value
from formulant.tables import (
    ColumnSchema,
    Schema,
    as_table,
)

NAN = np.nan


def store_schema(schema):
    return msgspec.json.decode(msgspec.json.encode(schema), type=Schema)


def test_stored_schema_reads_and_flags_new_rows():
    training = as_table({"x": [0.4, "BDL", 9], "s": ["A", "007", "B"], "d": ["13/1/2024"] * 3})
    schema = msgspec.json.decode(msgspec.json.encode(training.build_schema()), type=Schema)
    new = as_table({"X": ["BDL", 10, None], "s": [7, "a", "C"], "d": ["1/2/2024"] * 3}, schema)
    assert_array_equal(new["x"], [0.2, 10, NAN])
    assert new["s"].tolist() == ["007", "A", "C"]
    assert new["d"][0] == np.datetime64("2024-02-01")
    assert schema.flag_rows(new).tolist() == ["", "x outside range", "x missing; s unseen"]


def test_restricted_schema_neither_holds_nor_flags_unused_labels():
    data = {"client": ["Acme", "Bolt", "Corp"], "zone": ["in", "out", "in"], "y": ["p", "q", "p"]}
    schema = as_table(data).build_schema().restrict_labels({"client": ["Bolt"], "y": ["p", "q"]})
    assert [column.labels for column in schema.columns] == [("Bolt",), (), ("p", "q")]
    assert not any(label in msgspec.json.encode(schema) for label in (b"Acme", b"Corp", b"out"))
    table = as_table(
        data | {"client": ["Acme", "BOLT", ""], "y": ["r", "p", "p"]}, store_schema(schema)
    )
    assert table["client"].tolist() == ["Acme", "Bolt", ""]
    assert schema.flag_rows(table).tolist() == ["y unseen", "", "client missing"]


def test_restricted_schema_keeps_labels_that_differ_in_case_distinct():
    data = {"genotype": ["AA", "Aa", "aa"] * 5}
    schema = as_table(data).build_schema().restrict_labels({"genotype": ["Aa"]})
    assert as_table(data, store_schema(schema))["genotype"].tolist() == data["genotype"]


def test_column_is_not_replaced_by_its_case_variant():
    schema = store_schema(as_table({"T": [1], "t": [2], "Depth": [3]}).build_schema(["T", "Depth"]))
    assert as_table({"T": [4], "depth": [5]}, schema)["Depth"].tolist() == [5]
    with pytest.raises(InputError, match="no column 'T'"):
        as_table({"t": [4], "Depth": [5]}, schema)


def test_notes_on_other_columns_are_dropped():
    cells = ["1", "2", "3", "secret"]
    table = as_table({"x": ["1", "2", "3", "NS"], "x': it's": cells, "z": cells}).with_notes(
        "General."
    )
    expected = ("Column 'x': 'NS' read as missing (row 4).", "General.")
    assert table.get_notes(["x"]) == table.select(["X"]).notes == expected
    assert b"secret" not in serialize_value(table.select(["x"]))


def test_notes_do_not_quote_labels():
    table = as_table({"client": ["Acme", "Acme", "ACME", "Bolt"]})
    assert table.notes == (
        "Column 'client': variant spellings read as the usual spelling of their label (row 3).",
    )


def test_join_keeps_the_rules_of_both_tables():
    table = as_table({"x": [1, 2, 3]}).join(as_table({"y": [1, 2, -9999]}))
    assert table.build_schema()["y"].missing_codes == (-9999,)
    assert len(table.get_notes(["y"])) == 1


SURVEY = {
    "site": ["A", "B", "A", "A", "A"],
    "depth": [1, 2, 9, -9999, 4],
    "y": ["1.5", "broken", "3", "4", "NS"],
}


def test_where_keeps_matching_rows_with_their_row_numbers():
    table = as_table(SURVEY, config=ReadConfig(where='site == "A" and depth < 5'))
    assert table.row_numbers.tolist() == [1, 5]
    assert_array_equal(table["y"], [1.5, NAN])
    assert table.notes == (
        "Dropped 3 of 5 rows by `where`.",
        "Column 'y': 'NS' read as missing (row 5).",
    )


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ('site == "A" or depth < 5', [1, 2, 3, 4, 5]),
        ("not depth < 5", [3]),
        ('site == "B" or site == "A" and depth > 5', [2, 3]),
        ('(site == "B" OR depth > 3) and not (max(depth, 2) == 9)', [2, 5]),
        ("(depth + 1)*2 < (5)", [1]),
        ('site != "A and B"', [1, 2, 3, 4, 5]),
    ],
)
def test_where_follows_three_valued_logic(condition, expected):
    assert as_table(SURVEY, config=ReadConfig(where=condition)).row_numbers.tolist() == expected


def test_where_reads_columns_outside_the_schema():
    schema = Schema((ColumnSchema("y", "number"),))
    table = as_table(SURVEY, schema, config=ReadConfig(where="Depth > 5"))
    assert table.names == ("y",)
    assert table["y"].tolist() == [3]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("depth > 100", "None of the 5 rows meets `where`"),
        ("depth + 1", "`where` must be a condition"),
        ("depth < 5 and", "comparison must come at character 14"),
        ("(depth < 5 or depth > 6", "`where` is invalid"),
        ("1 < 2", "`where` must be a condition"),
        ("height < 5", "`where` is invalid.*height"),
        ("site < 5", "`where` is invalid.*site"),
    ],
)
def test_invalid_where_is_rejected(condition, message):
    with pytest.raises(InputError, match=message):
        as_table(SURVEY, config=ReadConfig(where=condition))
