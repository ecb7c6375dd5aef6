import numpy as np
import pytest
import sympy
from random_formulas import make_random_columns, make_random_expression

from formulant import Formula
from formulant.formula.expression import Column, make_call
from formulant.formula.operators import OPERATORS

NAMES = ("x0", "x1", "x2")
COLUMNS = make_random_columns(np.random.default_rng(0), 60, NAMES)


def evaluate_tree(tree, columns):
    symbols = [sympy.Symbol(name) for name in columns]
    function = sympy.lambdify(symbols, tree, ["scipy", "numpy"])
    with np.errstate(all="ignore"):
        return function(*columns.values())


@pytest.mark.parametrize("name", sorted(set(OPERATORS) - {"median"}))
def test_operator_round_trips_through_sympy_text(name):
    formula = Formula(make_call(name, *map(Column, NAMES[: OPERATORS[name].arity])))
    tree = sympy.parse_expr(str(formula.to_sympy()))
    np.testing.assert_allclose(evaluate_tree(tree, COLUMNS), formula.predict(COLUMNS), rtol=1e-12)


def test_random_formulas_keep_their_values():
    rng = np.random.default_rng(1)
    names = ("N", "lambda", "yield %", "µ")
    columns = make_random_columns(rng, 30, names)
    # SymPy simplifies powers and logarithms as if they were defined everywhere.
    operators = sorted(set(OPERATORS) - {"^", "sqrt", "log", "asin", "acos"})
    for _ in range(25):
        formula = Formula(make_random_expression(rng, 3, names, operators))
        expected = formula.predict(columns)
        actual = np.broadcast_to(evaluate_tree(formula.to_sympy(), columns), 30)
        rows = np.isfinite(expected)
        np.testing.assert_allclose(actual[rows], expected[rows], 1e-7, err_msg=str(formula))


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("x^2 + y^-1.5 + sqrt(z)", "x**2 + sqrt(z) + y**(-3/2)"),
        ("2*x^0.3", "2.0*x**0.3"),
        ("-a/b - 1/c", "-a/b - 1/c"),
        ("gauss(x)", "exp(-x**2)"),
        ("0.30000000000000004*x", "0.30000000000000004*x"),
    ],
)
def test_exponents_are_exact_and_constants_keep_every_digit(text, printed):
    assert str(Formula.parse(text).to_sympy()) == printed


def test_symbols_are_the_column_names():
    tree = Formula.parse("N*E*I*S*gamma*lambda*`yield %`").to_sympy()
    names = ["N", "E", "I", "S", "gamma", "lambda", "yield %"]
    assert tree == sympy.Mul(*map(sympy.Symbol, names))
