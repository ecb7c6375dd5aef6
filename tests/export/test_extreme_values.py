"""Exports equal `predict` through infinities, overflow and underflow."""

from itertools import product

import numpy as np
import pytest
from export_consumers import CONSUMERS, run_export
from random_formulas import MultiOutputModel

from formulant import Formula
from formulant.export import export

MONOD = "0.397*exp(0.06505*x)/(1 + 88/y)"
VALUES = [0, 1, -1, 2, -3, 0.5, 700, -650, 800, -800, 1e-200, -1e-200, 1e200, -1e200, np.nan]
COLUMNS = dict(zip("xy", np.array(list(product(VALUES, repeat=2))).T, strict=True))
# Each takes one of the next terms, which are infinite, zero or missing in some rows.
OUTER_TERMS = [
    *("1/(1 + {})", "1/({} - y)", "atan(y - {})", "atan(1e-5*{})", "atan({}*y)", "atan({}/y)"),
    *("y/{}", "1/sqrt({})", "1/log(abs({}))", "tanh({})", "logistic({})", "gauss({})"),
    *(
        "exp(-abs({}))",
        "1/{}^2",
        "{}^-1",
        "atan({}^3)",
        "missing(sin(min({}, 9)*(x == 0)))",
        "missing(asin({}))",
    ),
    *("{} > 1e250", "min({}, 5)", "1/floor({})", "0.5^abs({})", "1/median({}, 2/y, 3)"),
]
INNER_TERMS = ["(1/x)", "exp(x)", "log(x)", "(-2/x)"]
FORMULAS = [
    *(outer.format(inner) for outer, inner in product(OUTER_TERMS, INNER_TERMS)),
    *(MONOD, "x/y", "x*y", "x^2", "x^-3", "abs(x)^2.5", "abs(x)^y", "exp(x)*exp(y)", "1/x + 1/y"),
    *("1/x - 1/y", "fill(1/x - 1/y, 7)", "fill(x/y, 7)", "fill(1/x*y, 7)", "(1/x)/(1/y) > 0"),
    *("gauss(x)*gauss(y/30)", "1e200*x", "1e-200*x", "1e200/x", "1e-200/x", "x/1e200", "x/0"),
    *("exp(x)/(1 + exp(x))", "log(1 + exp(x))", "exp(5/(-2*x))", "1/(1 + x^2 + y^2)"),
    *("missing(1e108*abs(x) + 1e108*abs(y))", "x^(y > 1)", "(x > 0)^(1/y)", "1/(inf + x)"),
    *("1/median(1/x, abs(y))", "if(1/x, 1, 2)", "(1/x == 1/y)"),
]


@pytest.mark.parametrize("consumer", [name for name in CONSUMERS if name != "sympy"])
def test_export_follows_ieee_arithmetic(consumer, tmp_path):
    formulas = [Formula.parse(text) for text in FORMULAS]
    model = MultiOutputModel([formula.expression for formula in formulas])
    mismatches = []
    outputs = run_export(consumer, model, COLUMNS, tmp_path)
    for formula, values in zip(formulas, outputs, strict=True):
        actual, expected = np.array(values, float), formula.predict(COLUMNS)
        if consumer == "excel":  # an infinite result is an error value
            expected[np.isinf(expected)] = np.nan
        differs = ~np.isclose(actual, expected, rtol=1e-9, atol=1e-300, equal_nan=True)
        rows = np.column_stack([*COLUMNS.values(), actual, expected])[differs]
        mismatches += [f"{formula}: x, y, actual, expected = {row}" for row in rows[:2].tolist()]
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_saturation_curve_is_zero_at_its_pole(consumer, tmp_path):
    (values,) = run_export(consumer, Formula.parse(MONOD), {"x": [0, 0], "y": [0, 88]}, tmp_path)
    assert np.array(values, float).tolist() == [0, 0.397 / 2]


@pytest.mark.parametrize("consumer", ["sql", "duckdb", "postgresql"])
def test_sql_pole_has_the_sign_of_its_zero(consumer, tmp_path):
    columns = {"x": [0, 0], "y": [2, -2]}
    (values,) = run_export(consumer, Formula.parse("1/(x*y)"), columns, tmp_path)
    assert np.array(values, float).tolist() == [np.inf, -np.inf]


def test_sql_has_no_guard_where_none_is_needed():
    query = export(Formula.parse("2.5*x - 0.3*sin(w) + 1/(2 + abs(x))"), "sql")
    expected = '2.5 * _x_ - 0.3 * SIN(_w_) + 1.0 / (2.0 + ABS(_x_)) AS "prediction"\nFROM step1;\n'
    assert query.endswith(expected)
