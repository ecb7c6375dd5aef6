"""Formulas as SymPy trees. They are built, never parsed: `N` and `gamma` stay plain symbols."""

import math
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import sympy
from sympy.utilities.lambdify import implemented_function

from formulant.formula.definitions import fold_definition
from formulant.formula.evaluation import get_input_name, get_operands, has_label, look_up_values
from formulant.formula.expression import (
    Apply,
    Call,
    Column,
    Expression,
    Label,
    LookupTable,
    Number,
    fold,
    is_exact_exponent,
)
from formulant.formula.operators import OPERATORS
from formulant.formula.templates import build_from_template

# SymPy would reason about these slowly, in complex numbers, and as if no value could be missing.
UNEVALUATED = ("Abs", "Min", "Max", "sign")

# Operators that SymPy lacks become named functions, which `lambdify` can evaluate.
_IMPLEMENTATIONS = {
    "has_label": lambda cells, label: has_label(np.asarray(cells, dtype=object), label),
    "lookup": lambda cells, *items: look_up_values(
        np.asarray(cells, dtype=object), LookupTable(items[:-1:2], items[1::2], items[-1])
    ),
    "fill": OPERATORS["fill"].value,
    "missing": OPERATORS["missing"].value,
    "if_else": OPERATORS["if"].value,
    "median": OPERATORS["median"].value,
}


def to_sympy(expression: Expression) -> sympy.Expr:
    # `lambdify` cannot print the complex infinity of a division by zero.
    return fold([expression], _convert_node, get_operands)[0].xreplace({sympy.zoo: sympy.oo})


def _convert_node(node: Expression, parts: list[sympy.Expr]) -> sympy.Expr:
    match node:
        case Number(value):
            return _convert_number(value)
        case Call(definition=definition):
            return fold_definition(definition, parts, _convert_node)
        case Apply(operator) if parts and all(part.is_Number for part in parts):
            # In real numbers, where SymPy would give log(-1) a complex value.
            with np.errstate(all="ignore"):
                return _convert_number(
                    float(OPERATORS[operator].value(*np.array(parts, dtype=float)))
                )
        case Apply(operator) if sympy.nan in parts and operator not in ("fill", "if"):
            return sympy.nan
        case Apply(operator, (Column(name), Label(text))):
            test = _make_call("has_label", sympy.Symbol(name), _make_string_literal(text))
            return test if operator == "==" else 1 - test
        case Apply(_, (Column(name), LookupTable(labels, values, default))):
            entries = zip(
                map(_make_string_literal, labels), map(_convert_number, values), strict=True
            )
            items = [*chain.from_iterable(entries), _convert_number(default)]
            return _make_call("lookup", sympy.Symbol(name), *items)
        case Apply("^", (_, Number(exponent))) if is_exact_exponent(exponent):
            return parts[0] ** sympy.Rational(exponent)
        case Apply(operator) if parts:
            return build_from_template(OPERATORS[operator].get_template("sympy"), parts, _make_call)
    return sympy.Symbol(get_input_name(node))


def _make_string_literal(text: str) -> sympy.Symbol:
    """Return a symbol that `lambdify` prints as a Python string, also after `str.format`."""
    return sympy.Symbol(ascii(text).replace("{", r"\x7b").replace("}", r"\x7d"))


def _convert_number(value: float) -> sympy.Expr:
    if value in (0, 1, -1):
        return sympy.Integer(int(value))
    # SymPy prints 15 digits unless a number has a higher precision.
    if not math.isfinite(value) or float(f"{value:.15g}") == value:
        return sympy.Float(value)
    return sympy.Float(repr(float(value)), 17)


def _make_call(name: str, *arguments: Any) -> sympy.Expr:
    # SymPy negates and merges the conditions of a Piecewise, which is wrong for a missing value
    # and can fail on one Piecewise inside the condition of another. Only plain ones are safe.
    match name, arguments:
        case "fill", (sympy.Symbol() as column, default):
            return sympy.Piecewise((column, column >= -sympy.oo), (default, True))
        case "missing", (sympy.Symbol() as column,):
            return sympy.Piecewise((0, column >= -sympy.oo), (1, True))
        case "if_else", (test, then, otherwise) if (
            not test.has(sympy.Piecewise) and sympy.nan not in arguments
        ):
            is_true = sympy.Gt(_make_call("Abs", test), 0, evaluate=False)
            return sympy.Piecewise((otherwise, sympy.Eq(test, 0, evaluate=False)), (then, is_true))
    if name in _IMPLEMENTATIONS:
        return _get_named_function(name)(*arguments)
    options = {"evaluate": False} if name in UNEVALUATED else {}
    return getattr(sympy, name)(*arguments, **options)


@cache
def _get_named_function(name: str) -> Any:
    return implemented_function(name, _IMPLEMENTATIONS[name])
