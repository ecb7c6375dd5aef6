from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.formula.evaluation import evaluate
from formulant.formula.printing import to_text
from formulant.tables import (
    ColumnSchema,
    Schema,
    as_table,
    drop_missing_targets,
    features,
    order_binary_labels,
    select_inputs,
)
from formulant.tables.assembly import assemble_table
from formulant.tables.cells import build_cells

NAN = np.nan


def read_column(cells, name="c", **options):
    return as_table({name: cells}, config=ReadConfig(**options))[name]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "NS", "n/a", "2", "#DIV/0!", "inf"], [1, NAN, NAN, 2, NAN, NAN]),
        (["<0.1", "3", ">50"], [0.05, 3, 50]),
        (["BDL", "0.4", "0", "bdl", "BDL"], [0.2, 0.4, 0, 0.2, 0.2]),
        (["5 kg", "6.5 kg"], [5, 6.5]),
        (["1", "2", "3", "4 g"], [1, 2, 3, NAN]),
        (["1.234,5", "12,5", "2.000"], [1234.5, 12.5, 2000]),
        (["2778.75 ± 294", "1"], [2778.75, 1]),
        ([1, None, np.inf, 2], [1, NAN, NAN, 2]),
        (["<50", ">50", "<50", "<50", "<50"], ["<50", ">50", "<50", "<50", "<50"]),
        (["1 day", "2 weeks"], ["1 day", "2 weeks"]),
        (["1", "2", "3", "2", "U"] * 3, ["1", "2", "3", "2", "U"] * 3),
        (["Yes", " yes", "yes.", "yes", "no", "N/A"], ["yes"] * 4 + ["no", ""]),
        (["AA", "Aa", "aa"] * 5, ["AA", "Aa", "aa"] * 5),
        (["Na", "K", "NA", "None"], ["Na", "K", "", "None"]),
    ],
)
def test_cell_conversion(cells, expected):
    assert_array_equal(read_column(cells), expected)


def test_notes_name_the_column_the_text_and_the_rows():
    table = drop_missing_targets(as_table({"y": ["1", "NS", "<2", "4"]}), "Y")
    assert table.notes == (
        "Column 'y': 'NS' read as missing (row 2).",
        "Column 'y': '<2' read as half the limit (row 3).",
        "Left out where 'y' is missing: row 2.",
    )
    assert table.row_numbers.tolist() == [1, 3, 4]
    with pytest.raises(InputError, match="must hold numbers"):
        drop_missing_targets(as_table({"y": ["a", "b"]}), "y", numeric=True)


@pytest.mark.parametrize(
    "labels", [(0, 1), (2, 10), ("no", "Yes"), ("false", "true"), ("-", "+"), ("no bloom", "bloom")]
)
def test_binary_label_order(labels):
    assert order_binary_labels(read_column(labels[::-1]), "z") == tuple(map(str, labels))


def test_ambiguous_comma_raises_only_when_its_column_is_used():
    table = as_table({"cost": ["1,234", "2,500"], "y": [1, 2]})
    assert table.get_kind("cost") == "number"
    assert table.take(slice(1)).select(["y"]).build_schema().names == ("y",)
    for use in (
        table.__getitem__,
        table.get_instants,
        lambda name: table.select([name]),
        lambda name: table.take(slice(1)).build_schema([name]),
    ):
        with pytest.raises(InputError, match=r"'cost'.*'1,234' in row 1.*`decimal=,`"):
            use("cost")
    with pytest.raises(InputError, match="decimal"):
        as_table({"cost": ["1,234"]}, Schema((ColumnSchema("cost", "number"),)))


@pytest.mark.parametrize(("decimal", "expected"), [(",", [1.234, 2.5]), (".", [1234, 2500])])
def test_decimal_option_resolves_the_ambiguity_and_is_stored(decimal, expected):
    data = {"cost": ["1,234", "2,500"]}
    table = as_table(data, config=ReadConfig(decimal=decimal))
    assert table["cost"].tolist() == expected
    assert as_table(data, table.build_schema())["cost"].tolist() == expected


def test_categorical_option_reads_numbers_as_labels():
    table = as_table(
        {"Site": [1, 2, None, 999], "x": [1, 2, 3, 4]}, config=ReadConfig(categorical=("site",))
    )
    assert table["Site"].tolist() == ["1", "2", "", "999"]
    assert table.get_kind("x") == "number"
    assert as_table({"Site": [2.0]}, table.build_schema(["Site"]))["Site"].tolist() == ["2"]
    with pytest.raises(InputError, match=r"`categorical`.*no column 'zone'"):
        read_column([1], categorical=("zone",))


def test_schema_records_percentages():
    schema = as_table({"a": ["5%", "7%"], "b": [0.05, 0.07]}).build_schema()
    assert [column.is_percentage for column in schema.columns] == [True, False]


def test_identifiers_are_excluded_but_not_times_or_doses():
    count = np.arange(30)
    kept = {"t": count, "dose": count * 5, "n": count, "NO": count / 7, "acid": count}
    excluded = {"ID": count, "plot_id": count // 3, "row": count, "tag": [f"s{i}" for i in count]}
    inputs, notes = select_inputs(as_table(kept | excluded | {"k": np.ones(30), "y": count}), ["y"])
    assert inputs == list(kept)
    assert all(repr(name) in " ".join(notes) for name in [*excluded, "k"])


def test_features_come_from_training_rows_and_equal_their_printed_form():
    table = as_table(
        {
            "x": [1.234, 3.21, 5.5, 1000, NAN],
            "s": ["A", "B", "A", "C", "B"],
            "g": ["u", None, "u", "u", "u"],
        }
    )
    found = features(table, table.names, np.arange(3))
    assert list(map(to_text, found)) == ["fill(x, 3.2)", 's == "B"', 'fill(g == "u", 0)']
    for expression, values in found.items():
        assert_array_equal(evaluate(expression, table.columns), values)


def test_declared_codes_keep_leading_zeros():
    codes = ["01234", "1234", "1234"]
    assert read_column(codes, categorical=("c",)).tolist() == codes
    assert as_table(pd.DataFrame({"c": pd.Categorical(codes)}))["c"].tolist() == codes


@pytest.mark.parametrize("text", ["1", "label", "2024-01-01"])
def test_reader_error_is_deferred_in_every_kind_of_column(text):
    cells = replace(build_cells([text]), error="a formula has no value.")
    table = assemble_table({"c": cells}, np.array([1]), None)
    with pytest.raises(InputError, match="Column 'c': a formula has no value"):
        table["c"]
