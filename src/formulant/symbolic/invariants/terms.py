"""The library of terms whose sums are the candidate invariants."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, combinations, product

import numpy as np

from formulant.arrays import Floats
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import (
    Apply,
    Call,
    Column,
    Definition,
    Expression,
    Number,
    make_call,
    substitute,
)
from formulant.formula.parsing import parse_expression
from formulant.symbolic.invariants.trajectories import Trajectories, get_variable_name
from formulant.symbolic.search.problem import SearchConstraints

_MAX_PRODUCT_COUNT = 1000
_FITTED_COMPLEXITY = 2.0  # of a constant inside a term
_DEFINED_COMPLEXITY = 1.5
_MAX_ANGLE_RANGE = 60  # radians
# With their complexities: functions of a variable `a`, and of two variables `a` and `b`.
_MONOMIALS = {"a": 1.0, "a^2": 1.3}
_FACTORS = {"a^3": 1.8, "1/a": 1.8, "cos(a)": 2.0, "sin(a)": 2.0, "log(a)": 2.0, "1/a^2": 2.3}
_UNMULTIPLIED = {"a^4": 2.0, "sqrt(a)": 2.3, "exp(a)": 2.5, "abs(a)": 2.5, "log(abs(a))": 3.0}
_PAIR_FACTORS = {"cos(a - b)": 3.3, "1/sqrt(a^2 + b^2)": 4.0, "sin(a - b)": 4.0, "cos(a + b)": 4.3}
# Functions with a fitted constant `k`, and its starting values for a variable whose range is 1.
_FITTED = {
    "cos(k*a)": (1.5, 2.5, 3.5, 4.5, 6.0),
    "sin(k*a)": (1.5, 3.0, 4.5, 6.0),
    "exp(k*a)": (-8.0, -4.0, -2.0, 2.0, 4.0, 8.0),
    "log(1 + k*a)": (1.0, 5.0),
}
_FITTED_EXPONENTS = (-1.5, -0.5, 0.3, 0.7, 1.4, 2.5)
_CALL_SCALES = (0.5, 2.0, 8.0)

FITTED_CONSTANT = Column("k")


@dataclass(frozen=True)
class Term:
    """A function of the variables `x0`, `x1` and so on, with at most one fitted constant."""

    template: Expression
    variables: frozenset[int]
    complexity: float
    constant: float | None = None  # the value of `FITTED_CONSTANT`

    @property
    def expression(self) -> Expression:
        if self.constant is None:
            return self.template
        return substitute(self.template, {FITTED_CONSTANT: Number(self.constant)})


def build_terms(trajectories: Trajectories, constraints: SearchConstraints) -> list[Term]:
    """Return the allowed terms that are defined on every row, the simplest first."""
    states, variables = trajectories.states, range(len(trajectories.states))
    extremes = np.array([states.min(axis=1), np.abs(states).min(axis=1), states.max(axis=1)]).T
    spans = np.ptp(states, axis=1)

    def select_valid(terms: Iterator[Term]) -> list[Term]:
        allowed = (term for term in terms if constraints.allows(term.expression))
        return [term for term in allowed if _is_regular(term, extremes)]

    def list_functions(table: dict[str, float], arity: int = 1) -> list[Term]:
        pairs = product(table.items(), combinations(variables, arity))
        return select_valid(_make_term(text, indices, cost) for (text, cost), indices in pairs)

    monomials = list_functions(_MONOMIALS)
    factors = [*monomials, *list_functions(_FACTORS), *list_functions(_PAIR_FACTORS, 2)]
    fitted = (
        _list_fitted_terms(i, spans[i], constraints.definitions) for i in variables if spans[i]
    )
    terms = [*factors, *list_functions(_UNMULTIPLIED), *select_valid(chain(*fitted))]
    terms += select_valid(_list_products(monomials, factors))
    # A function of the parameters of an experiment alone would be a trivial invariant.
    varying = (term for term in terms if trajectories.scales[list(term.variables)].any())
    return sorted(varying, key=lambda term: term.complexity)


def _make_term(
    text: str, indices: Sequence[int], complexity: float, constant: float | None = None
) -> Term:
    variables = (Column(get_variable_name(index)) for index in indices)
    template = substitute(
        parse_expression(text), dict(zip(map(Column, "ab"), variables, strict=False))
    )
    return Term(template, frozenset(indices), complexity, constant)


def _list_fitted_terms(
    index: int, span: float, definitions: Sequence[Definition]
) -> Iterator[Term]:
    for text, starts in _FITTED.items():
        yield from (_make_term(text, [index], 2 + _FITTED_COMPLEXITY, k / span) for k in starts)
    yield from (_make_term("a^k", [index], 1.3 + _FITTED_COMPLEXITY, k) for k in _FITTED_EXPONENTS)
    variable = Column(get_variable_name(index))
    for definition in definitions:
        others = [FITTED_CONSTANT] * (len(definition.parameters) - 1)
        arguments: Sequence[tuple[Sequence[Expression], float | None]]
        if others:
            arguments = [([variable, *others], k * s) for k in _CALL_SCALES for s in (1, span / 4)]
        else:
            scaled: Expression = make_call("*", FITTED_CONSTANT, variable)
            arguments = [([variable], None), *(([scaled], k / span) for k in _CALL_SCALES)]
        for parts, constant in arguments:
            complexity = _DEFINED_COMPLEXITY + _FITTED_COMPLEXITY * (constant is not None)
            call = Call(definition.name, tuple(parts), definition)
            yield Term(call, frozenset([index]), complexity, constant)


def _list_products(monomials: Sequence[Term], factors: Sequence[Term]) -> Iterator[Term]:
    """Yield the simplest products of two factors, and of two monomials and a factor.

    `factors` starts with `monomials`.
    """
    triples = (
        (monomials[i], monomials[j], factor)
        for i, j in combinations(range(len(monomials)), 2)
        for factor in factors[j + 1 :]
    )
    disjoint = (
        parts
        for parts in chain(combinations(factors, 2), triples)
        if all(a.variables.isdisjoint(b.variables) for a, b in combinations(parts, 2))
    )

    def sum_complexities(parts: Sequence[Term]) -> float:
        return sum(part.complexity for part in parts)

    for parts in heapq.nsmallest(_MAX_PRODUCT_COUNT, disjoint, key=sum_complexities):
        template = reduce(multiply_factors, (part.template for part in parts))
        variables = frozenset[int]().union(*(part.variables for part in parts))
        yield Term(template, variables, sum_complexities(parts))


def multiply_factors(left: Expression, right: Expression) -> Expression:
    """Return a product from left to right, with `a/b` for `a*(1/b)`."""
    match right:
        case Number(1):
            return left
        case Apply("*" | "/" as operator, (first, last)):
            return make_call(operator, multiply_factors(left, first), last)
    return make_call("*", left, right)


@np.errstate(all="ignore")
def _is_regular(term: Term, extremes: Floats) -> bool:
    """Whether `term` has no pole within the ranges of the rows, and no more cycles than a wave."""
    match term.template:
        case Apply("sin" | "cos") if term.constant is None:
            return bool(np.ptp(extremes[list(term.variables)]) < _MAX_ANGLE_RANGE)
        case Apply("/", (Number(), _)) if len(term.variables) == 1:
            low, _, high = extremes[min(term.variables)]
            return bool(low * high > 0)
    columns = {get_variable_name(index): extremes[index] for index in term.variables}
    return len(term.variables) > 1 or bool(np.isfinite(evaluate(term.expression, columns)).all())
