import io
import zipfile
from datetime import datetime

import openpyxl
import pytest

from formulant.errors import InputError
from formulant.tables import ColumnSchema, Schema, limits, read_table


def build_workbook(rows, *, merged=(), formats=None, xml_replacements=None):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell_range in merged:
        workbook.active.merge_cells(cell_range)
    for address, number_format in (formats or {}).items():
        workbook.active[address].number_format = number_format
    original, edited = io.BytesIO(), io.BytesIO()
    workbook.save(original)
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(edited, "w") as destination:
        for name in source.namelist():
            xml = source.read(name).decode().replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
            for old, new in (xml_replacements or {}).items():
                xml = xml.replace(old, new)
            destination.writestr(name, xml)
    return edited.getvalue()


def test_default_sheet_is_the_first_table(read_columns):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    days = [datetime(2024, 1, day) for day in (2, 3)]
    sheets = {
        "Spring": [["Survey"], [], ["day", "y"], [days[0], 1.5], [days[1], "<1"]],
        "Autumn": [["x", "y"], [1, 2]],
    }
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(stream := io.BytesIO())
    assert read_columns(stream.getvalue()) == {"day": days, "y": [1.5, 0.5]}
    assert read_columns(stream.getvalue(), sheet="autumn") == {"x": [1], "y": [2]}
    with pytest.raises(InputError, match="'Spring' and 'Autumn'"):
        read_columns(stream.getvalue(), sheet="Winter")


def test_header_row_is_the_row_number_in_the_sheet(read_columns):
    content = build_workbook([[], [None, "u", "v"], [None, 10, 20], [None, 1, 2]])
    assert read_columns(content, header_row=3) == {"10": [1], "20": [2]}
    with pytest.raises(InputError, match="`header_row` must be"):
        read_columns(content, header_row=1)


def test_merged_cells_repeat_their_value(read_columns):
    rows = [
        ["Trial"],
        ["plot", "Yield"],
        [None, "wet", "dry"],
        ["P", 4, 1],
        [None, None, 2],
        ["Q", 3],
    ]
    merged = ["B2:D2", "B3:B4", "C3:D3", "B5:B6", "C5:C6", "C7:D7"]
    content = build_workbook([[], *([None, *row] for row in rows)], merged=merged)
    assert read_columns(content) == {"plot": ["P", "P", "Q"], "wet": [4, 4, 3], "dry": [1, 2, 3]}


def test_percentages_agree_with_csv(write_file, read_columns):
    formats = {"A2": "0%", "A3": "0.0%", "B2": '0"%"', "B3": r"0\%"}
    content = build_workbook([["p", "q"], [0.07, 3], [0.07125, 4]], formats=formats)
    text = "p,q\n7%,3%\n7.125%,4%\n"
    expected = {"p": [7, 7.125], "q": [3, 4]}
    assert read_columns(content) == read_columns(text) == expected
    assert read_columns(content, decimal=",") == expected
    assert read_columns(content, read_table(write_file(text)).build_schema()) == expected


def test_model_trained_on_fractions_gets_fractions(read_columns):
    content = build_workbook([["p"], [0.07]], formats={"A2": "0%"})
    assert read_columns(content, Schema((ColumnSchema("p", "number"),))) == {"p": [0.07]}


@pytest.mark.parametrize("cached_xml", ["", "<v></v>", "<v>0</v>"])
def test_formula_without_a_cached_value_is_an_error_in_its_column(write_file, cached_xml):
    rows = [["x", "y"], [1, "=2*A2"], [2, "=2*A3"]]
    table = read_table(write_file(build_workbook(rows, xml_replacements={"<v></v>": cached_xml})))
    assert table["x"].tolist() == [1, 2]
    assert "cell B2 has a formula" in table.notes[0]
    with pytest.raises(InputError, match="'y': cell B2 has a formula"):
        table["y"]


def test_cached_empty_strings_and_errors_are_missing_values(write_file):
    rows = [["x", "y"], [1, "=1"], [2, "=2"], [3, "=3"], [4, "=4"]]
    replacements = {
        "<f>1</f><v></v>": "<f>1</f><v>0</v>",
        "><f>2</f><v></v>": ' t="str"><f>2</f><v></v>',
        "><f>3</f><v></v>": ' t="e"><f>3</f><v>#DIV/0!</v>',
        "<f>4</f><v></v>": "<f>4</f><v>4</v>",
    }
    table = read_table(write_file(build_workbook(rows, xml_replacements=replacements)))
    assert list(map(str, table["y"])) == ["0.0", "nan", "nan", "4.0"]


def test_commented_rows_are_skipped(read_columns):
    content = build_workbook([["x", "y"], [1, 2], ["#2", 9], [3, 4]])
    assert read_columns(content) == {"x": [1, 3], "y": [2, 4]}


def test_decompressed_size_is_limited(read_columns, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 1_000)
    with pytest.raises(InputError, match="more than 1,000 bytes"):
        read_columns(build_workbook([["x"], [1]]))
