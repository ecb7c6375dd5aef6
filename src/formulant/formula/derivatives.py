"""Differentiation in reverse mode: the chain rules, and gradients as formulas."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np

from formulant.formula.evaluation import get_operands
from formulant.formula.expression import (
    Apply,
    Call,
    Column,
    Expression,
    Number,
    fold,
    make_call,
    substitute,
)
from formulant.formula.operators import OPERATORS
from formulant.formula.parsing import parse_expression

# By operator: the adjoint of each of the arguments `a`, `b` and `c`, given the result `r` and its
# adjoint `d`. An operator is piecewise constant in an argument that has no rule.
_CHAIN_RULES = {
    "+": ("d", "d"),
    "-": ("d", "-1*d"),
    "*": ("d*b", "d*a"),
    "/": ("d/b", "-1*d/b*r"),
    "^": ("d*b*a^(b - 1)", "d*r*log(a)"),
    "neg": ("-1*d",),
    "sqrt": ("0.5*d/r",),
    "exp": ("d*r",),
    "log": ("d/a",),
    "abs": ("d*(2*step(a) - 1)",),
    "sin": ("d*cos(a)",),
    "cos": ("-1*d*sin(a)",),
    "tan": ("d*(1 + r^2)",),
    "tanh": ("d*(1 - r^2)",),
    "asin": ("d/sqrt(1 - a^2)",),
    "acos": ("-1*d/sqrt(1 - a^2)",),
    "atan": ("d/(1 + a^2)",),
    "erf": ("1.1283791670955126*d*gauss(a)",),  # 2/sqrt(pi)
    "logistic": ("d*r*(1 - r)",),
    "gauss": ("-2*d*a*r",),
    "min": ("d*(a <= b)", "d*(a > b)"),
    "max": ("d*(a >= b)", "d*(a < b)"),
    "fill": ("d*(1 - missing(a))", "d*missing(a)"),
    "if": (None, "d*(a != 0)", "d*(a == 0)"),
}
_ZERO, _ONE = Number(0.0), Number(1.0)

type ChainRule = Callable[[Sequence[Any]], Any]
"""Maps (the adjoint, the result, *the arguments) of an operator to the adjoint of one argument."""


@cache
def compile_chain_rules(operator: str, arity: int) -> tuple[ChainRule | None, ...]:
    """Return each argument's rule for arrays, or None where `operator` is piecewise constant."""

    def compile_node(node: Expression, parts: list[ChainRule]) -> ChainRule:
        if isinstance(node, Column):
            return itemgetter(int(node.name))
        if isinstance(node, Number):
            value = np.float64(node.value)
            return lambda _: value
        assert isinstance(node, Apply)
        function, first, last = OPERATORS[node.operator].value, parts[0], parts[-1]
        if len(parts) == 1:
            return lambda operands: function(first(operands))
        return lambda operands: function(first(operands), last(operands))

    rules = _list_rules(operator, arity)
    return tuple(fold([rule], compile_node)[0] if rule else None for rule in rules)


def build_gradient(expression: Expression, variables: Sequence[Expression]) -> list[Expression]:
    """Differentiate `expression` by each of `variables`, which are leaves of it.

    A term of the form 0*inf counts as 0. That is its limit where the formula itself is defined,
    as for `x^n` by `n` at x = 0, or in the branch of `if` that is not taken.
    """
    terms: dict[Expression, list[Expression]] = {variable: [] for variable in variables}
    stack: list[tuple[Expression, Expression]] = [(expression, _ONE)]
    while stack:
        node, adjoint = stack.pop()
        if get_operands(node):
            assert isinstance(node, Apply)
            stack += _iter_adjoints(node, adjoint)
        elif node in terms:
            is_leaf = not get_operands(adjoint)
            terms[node].append(adjoint if is_leaf else make_call("fill", adjoint, 0))
    return [add_all(terms[variable]) for variable in variables]


def multiply(left: Expression, right: Expression) -> Expression:
    """Build a product, without a factor of 1. A factor of 0 makes it 0."""
    if _ZERO in (left, right):
        return _ZERO
    return right if left == _ONE else left if right == _ONE else make_call("*", left, right)


def add_all(terms: Sequence[Expression]) -> Expression:
    """Build a sum, without terms of 0."""
    nonzero = [term for term in terms if term != _ZERO]
    return reduce(partial(make_call, "+"), nonzero) if nonzero else _ZERO


def _iter_adjoints(node: Apply, adjoint: Expression) -> Iterator[tuple[Expression, Expression]]:
    """Yield each argument that `node` varies with, and its adjoint."""
    if isinstance(node, Call):
        parameters = [Column(name) for name in node.definition.parameters]
        values = dict[Expression, Expression](zip(parameters, node.arguments, strict=True))
        gradient = build_gradient(node.definition.body, parameters)
        for argument, derivative in zip(node.arguments, gradient, strict=True):
            yield argument, multiply(adjoint, substitute(derivative, values))
        return

    operands = (adjoint, node, *node.arguments)

    def bind_operands(part: Expression, arguments: list[Expression]) -> Expression:
        match part:
            case Column(index):
                return operands[int(index)]
            case Apply("*"):
                return multiply(*arguments)
            case Apply(operator):
                return Apply(operator, tuple(arguments))
        return part

    rules = _list_rules(node.operator, len(node.arguments))
    for argument, rule in zip(node.arguments, rules, strict=True):
        if rule and adjoint != _ZERO:
            yield argument, fold([rule], bind_operands)[0]


@cache
def _list_rules(operator: str, arity: int) -> list[Expression | None]:
    """Return each argument's rule, whose columns are indices into the input of a `ChainRule`."""
    operands = [Column(str(index)) for index in range(2 + arity)]
    if operator == "median":
        return [_build_median_rule(operands[0], operands[2:], index) for index in range(arity)]
    names = dict[Expression, Expression](zip(map(Column, "drabc"), operands, strict=False))
    texts = _CHAIN_RULES.get(operator, [None] * arity)
    return [substitute(parse_expression(text), names) if text else None for text in texts]


def _build_median_rule(adjoint: Column, members: Sequence[Column], index: int) -> Expression:
    """Divide `adjoint` among the one or two members of middle rank. Ties are ranked by index."""
    member, count = members[index], len(members)
    rank = add_all(
        [make_call("<=", other, member) for other in members[:index]]
        + [make_call("<", other, member) for other in members[index + 1 :]]
    )
    is_middle = make_call("<", make_call("abs", make_call("-", rank, (count - 1) / 2)), 1)
    return make_call("/", make_call("*", adjoint, is_middle), 2 - count % 2)
