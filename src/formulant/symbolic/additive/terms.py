"""A right side as a sum of terms, each a coefficient times a basis function."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from formulant.formula.expression import (
    Apply,
    Expression,
    Number,
    Unknown,
    get_column_names,
    make_call,
)
from formulant.formula.printing import to_text
from formulant.symbolic.additive.records import Shrinkage


class Summand(NamedTuple):
    output: int
    """The index of its right side."""
    coefficient: float
    basis: Expression

    @property
    def expression(self) -> Expression:
        return _multiply_basis(self.coefficient, self.basis)


def get_sums(right_sides: Sequence[Expression]) -> list[Expression]:
    """Return the sums of terms of an additive formula, without any bounds or log link."""
    return [_unwrap_sum(right_side) for right_side in right_sides]


def split_terms(sums: Iterable[Expression]) -> list[Summand]:
    """Return the terms of `sums` in printed order, without their intercepts."""
    summands = []
    for output, expression in enumerate(sums):
        for sign, node in _iterate_addends(expression):
            if get_column_names(node):
                coefficient, basis = _extract_coefficient(node)
                summands.append(Summand(output, sign * coefficient, basis))
    return summands


def build_right_sides(
    intercepts: Sequence[float], summands: Iterable[Summand], is_logarithmic: bool
) -> tuple[Expression, ...]:
    """Build the sums that `split_terms` takes apart into the same terms, and apply the link."""
    sums: list[Expression] = [Number(intercept) for intercept in intercepts]
    for output, coefficient, basis in summands:
        operator = "-" if coefficient < 0 else "+"
        sums[output] = make_call(operator, sums[output], _multiply_basis(abs(coefficient), basis))
    return (make_call("exp", sums[0]),) if is_logarithmic else tuple(sums)


def build_template(
    right_side: Expression, shrinkage: Shrinkage
) -> tuple[Expression, dict[str, Expression]]:
    """Return a template with the intercept and coefficients as parameters, and their values.

    It has no bounds, so that intervals widen where the formula extrapolates.
    """
    total = _unwrap_sum(right_side)
    template: Expression = Unknown("0", ())
    values = {"0": next(_iterate_addends(total))[1]}
    for index, summand in enumerate(split_terms([total]), start=1):
        template = make_call("+", template, make_call("*", Unknown(str(index), ()), summand.basis))
        values[str(index)] = Number(summand.coefficient)
    return make_call("exp", template) if shrinkage.is_logarithmic else template, values


def format_lines(expression: Expression) -> tuple[str, ...]:
    """Print a sum that `build_right_sides` built, with a term on each line."""
    (_, first), *others = _iterate_addends(expression)
    return to_text(first), *(f"{'-' if sign < 0 else '+'} {to_text(node)}" for sign, node in others)


def _unwrap_sum(node: Expression) -> Expression:
    match node:
        case Apply("min" | "max" | "exp", (operand, *_)):
            return _unwrap_sum(operand)
    return node


def _iterate_addends(node: Expression, sign: int = 1) -> Iterator[tuple[int, Expression]]:
    match node:
        case Apply("+" | "-" as operator, (left, right)):
            yield from _iterate_addends(left, sign)
            yield from _iterate_addends(right, -sign if operator == "-" else sign)
        case _:
            yield sign, node


def _extract_coefficient(node: Expression) -> tuple[float, Expression]:
    """Take the leading number out of a product. Of a quotient, it leaves `1/x`."""
    match node:
        case Apply("*", (Number(value), factor)):
            return value, factor
        case Apply("/", (Number(value), divisor)):
            return value, make_call("/", 1, divisor)
        case Apply("*" | "/", (first, second)):
            value, basis = _extract_coefficient(first)
            return value, replace(node, arguments=(basis, second))
        case Apply("neg", (argument,)):
            value, basis = _extract_coefficient(argument)
            return -value, basis
    return 1.0, node


def _multiply_basis(coefficient: float, basis: Expression) -> Expression:
    match basis:
        case Apply("/", (Number(1.0), divisor)):
            return make_call("/", coefficient, divisor)
        case Apply("*" | "/", (first, second)):
            return replace(basis, arguments=(_multiply_basis(coefficient, first), second))
    return make_call("*", coefficient, basis)
