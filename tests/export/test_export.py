import io
import sqlite3

import openpyxl
import pytest
from export_consumers import execute_module

from formulant import Formula
from formulant.errors import InputError
from formulant.export import FORMATS, export
from formulant.export.inputs import make_identifiers
from formulant.formula.calculation import Calculation
from formulant.formula.expression import Column, make_call

FORMULA = Formula.parse("2*x + 1")


def test_file_is_replaced_only_with_overwrite(tmp_path):
    path = tmp_path / "model.c"
    path.write_text("mine")
    with pytest.raises(InputError, match="exists"):
        export(FORMULA, "c", path)
    assert path.read_text() == "mine"
    assert export(FORMULA, "C", path, overwrite=True) == path.read_text()


def test_invalid_arguments_raise_input_error(tmp_path):
    with pytest.raises(InputError, match="`to` must be one of python"):
        export(FORMULA, "cobol")
    with pytest.raises(InputError, match="cannot be written"):
        export(FORMULA, "c", tmp_path / "absent" / "model.c")
    with pytest.raises(InputError, match="both as text and as a number"):
        export(Formula.parse('x*(x == "3")'), "c")


def test_identifiers_are_distinct_in_any_letter_case():
    names = ["N", "n", "N2", "é", "温", "度", "2x", "NA_real"]
    assert make_identifiers(names) == ["N_", "n2_", "N22_", "e_", "v_", "v2_", "v2x_", "NA_real2_"]


def test_cells_equal_the_workbook_and_headers_stay_text(tmp_path):
    formula = Formula.parse("-x^2 + `=cmd()` + `a\\tb`")
    export(formula, "excel", tmp_path / "model.xlsx")
    sheet = openpyxl.load_workbook(io.BytesIO((tmp_path / "model.xlsx").read_bytes())).active
    rows = [line.split("\t") for line in export(formula, "excel").splitlines()]
    assert rows == [[cell or "" for cell in row] for row in sheet.values]
    assert rows[0][:4] == ["x", '="=cmd()"', '="a"&CHAR(9)&"b"', "prediction"]


def test_sql_converts_imported_text_and_rejects_a_missing_column():
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE data (x TEXT)")
    database.execute("INSERT INTO data VALUES ('-.5'), (''), ('NA'), ('3')")
    assert database.execute(export(FORMULA, "sql")).fetchall() == [(0,), (None,), (None,), (7,)]
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        database.execute(export(Formula.parse("w"), "sql"))
    database.close()


def test_time_term_is_a_separate_input():
    names = execute_module(export(Formula.parse("x - delay(x, 1)"), "python"))
    assert names["predict"]({"x": [5], "delay(x, 1)": [3]}) == [2]


@pytest.mark.parametrize("to", FORMATS)
def test_shared_subexpressions_are_written_once(to):
    class DoublingModel:
        def calculation(self):
            part = Column("x")
            for _ in range(50):
                part = make_call("max", part, make_call("sin", part))
            return Calculation({"prediction": part})

    assert len(export(DoublingModel(), to)) < 20_000
