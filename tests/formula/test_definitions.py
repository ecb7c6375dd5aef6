"""User-defined operators in formulas: text, values, derivatives and errors."""

import math
import pickle

import numpy as np
import pytest
import sympy

from formulant import Formula
from formulant.errors import InputError
from formulant.formula.derivatives import build_gradient
from formulant.formula.expression import Column
from formulant.formula.parsing import parse_definitions
from formulant.formula.relation import Relation

TEXT = "2*hill(x/3, n) + twice(x) where hill(u, n) = u^n/(1 + u^n), twice(σ) = 2*hill(σ, 2)"
X, N = np.array([0.0, 0.5, 2.0, 7.0]), np.array([1.0, 2.5, 3.0, 0.5])


def compute_expected(x, n):
    return 2 * (x / 3) ** n / (1 + (x / 3) ** n) + 2 * x**2 / (1 + x**2)


def test_a_formula_prints_its_operators_by_name_and_parses_back():
    formula = Formula.parse(TEXT)
    assert (str(formula), formula.size, formula.columns) == (TEXT, 10, ("x", "n"))
    assert pickle.loads(pickle.dumps(formula)) == formula
    np.testing.assert_allclose(formula.predict({"x": X, "n": N}), compute_expected(X, N))
    assert r"\mathrm{hill}\left(u, n\right) = \frac{u^{n}}{1 + u^{n}}" in formula.to_latex()
    function = sympy.lambdify(sympy.symbols("x n"), formula.to_sympy())
    np.testing.assert_allclose(function(X, N), compute_expected(X, N))


def test_derivatives_equal_finite_differences():
    x, n, step = X[1:], N[1:], 1e-6
    gradient = build_gradient(Formula.parse(TEXT).expression, [Column("x"), Column("n")])
    for derivative, (dx, dn) in zip(gradient, [(step, 0), (0, step)], strict=True):
        difference = compute_expected(x + dx, n + dn) - compute_expected(x - dx, n - dn)
        actual = Formula(derivative).predict({"x": x, "n": n})
        np.testing.assert_allclose(actual, difference / (2 * step), rtol=1e-6)


def test_where_can_be_a_column_or_part_of_a_label():
    formula = Formula.parse('where*(site == "where f(x)") + sq(where) where sq(u) = u^2')
    assert formula.predict({"where": [3], "site": ["where f(x)"]}) == [12]


def test_a_defined_left_side_is_solved_for_its_column():
    relation = Relation.parse("dB(y) = x", definitions=parse_definitions(["dB(u) = 10*log(u)"]))
    assert str(relation) == "dB(y) = x where dB(u) = 10*log(u)"
    assert Formula(relation.solve(relation.right)).predict({"x": [10]}) == pytest.approx(math.e)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hill = u", "write a definition as in"),
        ("g() = 1", "write a definition as in"),
        ("Sin(u) = u", "Sin is reserved"),
        ("f1(u) = u", "f1 is reserved"),
        ("g(u, u) = u", "already in use"),
        ("g(u) = k*u", "k is not an argument of g"),
        ("g(u, v) = u", "does not use its argument v"),
        ("g(u) = g(u)", "there is no function g"),
        ("g(u) = delay(u, 1)", "cannot contain delay"),
        ("g(u) = u, G(u) = 2*u", "G already has another definition"),
        ("g(a, b, c, d, e) = a", "at most 4 arguments, got 5"),
        ("g(u) = u*u*u, h(u) = g(g(g(g(u))))", "h has 161 nodes; the limit is 100"),
    ],
)
def test_an_invalid_definition_is_explained(text, message):
    with pytest.raises(InputError, match=message):
        parse_definitions([text])
