import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from formulant import Formula
from formulant.errors import InputError
from formulant.formula.calculation import Calculation
from formulant.formula.expression import Column, make_call
from formulant.formula.operators import OPERATORS

pl = pytest.importorskip("polars")

DATA = {"n": [1, None, 3, 4], "site": ["A", "B", None, "B"], "wet": [True, False, True, None]}


@pytest.mark.parametrize(
    "make", [dict, pd.DataFrame, lambda data: pd.DataFrame(data).convert_dtypes(), pl.DataFrame]
)
def test_frames_with_missing_values_in_every_column_type(make):
    data = make(DATA)
    assert_array_equal(Formula.parse("n/2").predict(data), [0.5, nan, 1.5, 2])
    assert_array_equal(Formula.parse('site == "B"').predict(data), [0, 1, nan, 1])
    assert_array_equal(Formula.parse('fill(Site != "B", 7)').predict(data), [1, 0, 7, 0])
    assert_array_equal(Formula.parse('n == "3"').predict(data), [0, nan, 1, 0])
    assert_array_equal(Formula.parse('missing(site == "A")').predict(data), [0, 0, 1, 0])
    assert_array_equal(Formula.parse("-wet").predict(data), [-1, 0, -1, nan])
    assert_array_equal(Formula.parse('wet == "true"').predict(data), [1, 0, 1, nan])
    assert_array_equal(Formula.parse("2").predict(data), [2, 2, 2, 2])


def test_masked_elements_are_missing_values():
    array = np.ma.masked_equal([[1, 2], [-9999, 4]], -9999)
    for data in (array, list(array), {"x0": array[:, 0], "x1": array[:, 1]}):
        assert_array_equal(Formula.parse("x0 + x1").predict(data), [3, nan])
    site = np.ma.masked_array(["A", "A"], [False, True])
    assert_array_equal(Formula.parse('site == "A"').predict({"site": site}), [1, nan])


@pytest.mark.parametrize("row_count", [0, 1, 70_001])
def test_any_number_of_rows(row_count):
    x = np.arange(row_count)
    data = {"x": x, "site": np.array(["A", "B", ""])[x % 3], "k": 3}
    predicted = Formula.parse('k*x + (site == "B")').predict(data)
    assert_array_equal(predicted, np.where(x % 3 == 2, nan, 3 * x + x % 3))


def test_array_columns_are_numbered():
    array = np.array([[1, 2], [3, 4]])
    for data in (array, array.tolist(), pd.DataFrame(array)):
        assert_array_equal(Formula.parse("x0^-1*x1").predict(data), [2, 4 / 3])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("gauss(x)", math.exp(-0.25)),
        ("logistic(x)", 1 / (1 + math.exp(-0.5))),
        ("step(x) + 2*step(0) + 4*step(-x)", 1),
        ("median(9, x, 2) + median(1, 2, 4, 8)", 5),
        ("if(x, 1, log(-1)) + if(0, 2, 4)", 5),
        ("log(-x)", nan),
        ("x/0", math.inf),
    ],
)
def test_values(text, value):
    assert Formula.parse(text).predict({"x": [0.5]})[0] == pytest.approx(value, nan_ok=True)


@pytest.mark.parametrize("name", sorted(set(OPERATORS) - {"fill", "missing", "if"}))
def test_a_missing_argument_gives_a_missing_value(name):
    arity = OPERATORS[name].arity
    for missing_index in range(arity):
        formula = Formula(
            make_call(name, *(Column("x") if i == missing_index else 0.5 for i in range(arity)))
        )
        assert np.isnan(formula.predict({"x": [nan]})).all()


def test_a_time_term_is_read_from_the_column_of_its_name():
    assert Formula.parse("2*delay(x,1)").predict({"delay(x, 1)": [4]}) == [8]


def test_the_result_does_not_share_memory_with_the_data():
    x = np.ones(3)
    assert not np.shares_memory(Formula.parse("x").predict({"x": x}), x)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"Depht": [1]}, "no column depth, w. Did you mean Depht"),
        ({"depth": ["deep"], "w": [1]}, "depth must hold numbers.*deep"),
        ({"depth": [1, 2], "w": [1]}, "differ in length"),
        ({"depth": np.array(["2020-01-01"], "M8[D]"), "w": [1]}, "not real numbers"),
        (pd.DataFrame([[1, 2]], columns=["w", "w"]), "same name"),
        ([1, 2], "two-dimensional"),
    ],
)
def test_invalid_data_raises_input_error(data, message):
    with pytest.raises(InputError, match=message):
        Formula.parse("depth*w").predict(data)


def test_shared_subexpressions_are_computed_once_at_any_depth():
    part = Column("x")
    for _ in range(2000):
        part = make_call("max", part, make_call("-", part, 1))
    assert Calculation({"prediction": part}).evaluate({"x": [3]})["prediction"] == [3]


def test_prediction_needs_numpy_alone():
    script = (
        "import sys; from formulant import Formula; Formula.parse('x').predict({'x': [1]});"
        "assert not {'sympy', 'pandas', 'numba', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
