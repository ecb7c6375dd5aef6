"""Convert the kernels' normal form to expressions in conventional notation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from formulant.formula.expression import (
    Apply,
    Call,
    Definition,
    Expression,
    Number,
    count_nodes,
    make_call,
)
from formulant.symbolic.search.customary_form import clear_nested_fractions, merge_square_roots
from formulant.symbolic.search.kernels import layout
from formulant.symbolic.search.kernels.layout import FIRST_DEFINED, FUNCTIONS, SUM, VARIABLE
from formulant.symbolic.search.tree import TreeNode, make_term

_ODD = {SUM, layout.SIN, layout.TAN, layout.TANH, layout.ASIN, layout.ATAN, layout.ERF}
_EVEN = {layout.COS, layout.ABS, layout.LOG_ABS, layout.GAUSS}
_MIRRORED = {layout.MAX: layout.MIN, layout.MIN: layout.MAX}
_PHASE_SHIFTS = {layout.SIN: (layout.COS, -math.pi / 2), layout.COS: (layout.SIN, math.pi / 2)}
_INDICATORS = {"==", "missing"}  # a power changes neither 0 nor 1
_LEADING_SIGN_WEIGHT = 1.5  # a minus sign before a sum outweighs one inside it
_UNIT_COEFFICIENT_SAVING = 3  # digits that omitting a coefficient is worth
_MAX_CUSTOMARY_GROWTH = 2  # nodes: `a*x^2/(k + x^2)` has two more than `a/(1 + k/x^2)`
_MAX_COUNTED_DIGITS = 7  # a constant with more is not round, whatever its last digits are
_MAX_DECADES = 100  # rescaling by more could overflow


class Decoder:
    """`expressions` maps column indices to what the columns hold.

    With `may_grow`, a term may take a few more nodes than necessary to have its customary form.
    """

    def __init__(
        self,
        expressions: Mapping[int, Expression],
        operators: Mapping[str, float],
        may_grow: bool = False,
        definitions: Sequence[Definition] = (),
    ) -> None:
        self._expressions, self._operators, self._definitions = expressions, operators, definitions
        self._max_growth = _MAX_CUSTOMARY_GROWTH * may_grow

    def decode_tree(self, root: TreeNode) -> Expression:
        terms = map(self._select_customary_form, root.children)
        return self._decode_sum(list(map(self._normalize_term, terms)))

    def _select_customary_form(self, term: TreeNode) -> TreeNode:
        factors = (
            replace(factor, children=tuple(map(self._select_customary_form, factor.children)))
            for factor in term.children
        )
        term = replace(term, children=tuple(factors))
        for rewrite in (clear_nested_fractions, merge_square_roots):
            if (rewritten := rewrite(term)) is not None:
                old_size, new_size = (
                    count_nodes(self._decode_term(self._normalize_term(form)))
                    for form in (term, rewritten)
                )
                if new_size <= old_size + self._max_growth:
                    term = replace(rewritten, index=term.index)
        return term

    def _normalize_term(self, term: TreeNode) -> TreeNode:
        """Move the signs and scales of the sums in `term` to where they are most readable."""
        coefficient, factors = term.value, []
        for factor in term.children:
            if factor.kind != VARIABLE:
                factor = replace(factor, children=tuple(map(self._normalize_term, factor.children)))
                if factor.index not in _MIRRORED or {"min", "max"} <= self._operators.keys():
                    factor, sign = _normalize_sign(factor, coefficient)
                    coefficient *= sign
                if factor.index == SUM and term.free:
                    factor, coefficient = _shorten_constants(factor, coefficient, term.children)
            factors.append(factor)
        return replace(term, value=coefficient, children=tuple(factors))

    def _decode_sum(self, terms: Sequence[TreeNode]) -> Expression:
        first, *others = sorted(terms, key=_get_term_key)
        if first.value < 0 and (positive := [term for term in others if term.value > 0]):
            others.remove(positive[0])
            first, others = positive[0], [first, *others]
        result = self._decode_term(first)
        for term in others:
            sign = "-" if term.value < 0 else "+"
            result = make_call(
                sign, result, self._decode_term(replace(term, value=abs(term.value)))
            )
        return result

    def _decode_term(self, term: TreeNode) -> Expression:
        factors = sorted(term.children, key=_get_factor_key)
        is_divisor = [f.value < 0 and not f.free for f in factors]
        numerator = [
            self._decode_factor(f)
            for f, divides in zip(factors, is_divisor, strict=True)
            if not divides
        ]
        denominator = [
            self._decode_factor(f.scale_value(-1))
            for f, divides in zip(factors, is_divisor, strict=True)
            if divides
        ]
        if abs(term.value) != 1 or not numerator:
            numerator.insert(0, Number(term.value))
        elif term.value == -1:
            numerator[0] = make_call("neg", numerator[0])
        return (
            make_call("/", _multiply_factors(numerator), _multiply_factors(denominator))
            if denominator
            else _multiply_factors(numerator)
        )

    def _decode_factor(self, factor: TreeNode) -> Expression:
        base = self._decode_base(factor)
        if isinstance(base, Apply) and base.operator in _INDICATORS and factor.value > 0:
            return base
        if factor.value == 0.5 and "sqrt" in self._operators:
            return make_call("sqrt", base)
        return base if factor.value == 1 else make_call("^", base, factor.value)

    def _decode_base(self, factor: TreeNode) -> Expression:
        if factor.kind == VARIABLE:
            return self._expressions[factor.index]
        if (
            factor.index == layout.EXP
            and "^" in self._operators
            and (power := _match_power(factor))
        ):
            return make_call("^", *(self._decode_sum(terms) for terms in power))
        if factor.index >= FIRST_DEFINED:
            return self._decode_call(factor)
        if factor.index in _PHASE_SHIFTS and FUNCTIONS[factor.index] not in self._operators:
            factor = _shift_phase(factor)
        argument, name = self._decode_sum(factor.children), FUNCTIONS[factor.index]
        if factor.index == SUM:
            return argument
        if factor.index == layout.LOG_ABS:
            return make_call("log", make_call("abs", argument))
        if factor.index in _MIRRORED:
            return make_call(name, argument, 0)
        if factor.index == layout.STEP and name not in self._operators:
            return make_call(">", argument, 0)
        return make_call(name, argument)

    def _decode_call(self, factor: TreeNode) -> Call:
        definition, arguments = self._definitions[factor.index - FIRST_DEFINED], []
        for position in range(len(definition.parameters)):
            terms = [term for term in factor.children if term.index == position]
            arguments.append(self._decode_sum(terms) if terms else Number(0.0))
        return Call(definition.name, tuple(arguments), definition)


def _shift_phase(factor: TreeNode) -> TreeNode:
    """Write a sine as a cosine, or a cosine as a sine."""
    function, phase = _PHASE_SHIFTS[factor.index]
    phase += sum(term.value for term in factor.children if not term.children)
    terms = (term for term in factor.children if term.children)
    return replace(factor, index=function, children=(*terms, make_term(phase, free=True)))


def _multiply_factors(factors: Sequence[Expression]) -> Expression:
    return reduce(lambda a, b: make_call("*", a, b), factors)


def _match_power(exponential: TreeNode) -> tuple[Sequence[TreeNode], Sequence[TreeNode]] | None:
    """Return the base and the exponent of exp(u * log(v)), or None."""
    if len(exponential.children) == 1:
        first_term = exponential.children[0]
        for factor in first_term.children:
            if factor.kind != VARIABLE and factor.index == layout.LOG and factor.value == 1:
                others = tuple(f for f in first_term.children if f is not factor)
                return factor.children, [replace(first_term, children=others)]
    return None


def _get_factor_key(factor: TreeNode) -> tuple[bool, bool, int, int]:
    is_group = factor.kind != VARIABLE
    return is_group, is_group and factor.index != SUM, len(list(factor.walk())), factor.index


def _get_term_key(term: TreeNode) -> tuple[int, list[tuple[int, float]]]:
    variables = [(node.index, abs(node.value)) for node in term.walk() if node.kind == VARIABLE]
    return len(variables), sorted(variables)


def _count_digits(value: float) -> int:
    digit_count = len(f"{abs(value):.9e}".partition("e")[0].rstrip("0"))
    return min(digit_count, _MAX_COUNTED_DIGITS) * (abs(value) != 1)


def _normalize_sign(factor: TreeNode, coefficient: float) -> tuple[TreeNode, int]:
    """Negate the argument if that removes minus signs, and return the sign factored out."""
    if factor.index in _EVEN:
        sign = 1
    elif (factor.index in _ODD or factor.index in _MIRRORED) and factor.value.is_integer():
        sign = -1 if factor.value % 2 else 1
    else:
        return factor, 1
    balance = sum(math.copysign(1, term.value) for term in factor.children)
    if sign < 0 and abs(balance) < len(factor.children):
        balance += _LEADING_SIGN_WEIGHT * math.copysign(1, coefficient)
    elif balance == 0:
        balance = max(factor.children, key=_get_term_key).value
    if balance >= 0:
        return factor, 1
    negated = tuple(term.scale_value(-1) for term in factor.children)
    return replace(factor, index=_MIRRORED.get(factor.index, factor.index), children=negated), sign


def _shorten_constants(
    sum_group: TreeNode, coefficient: float, factors: Sequence[TreeNode]
) -> tuple[TreeNode, float]:
    """Give the coefficient 1 to the term of `sum_group` that leaves the fewest digits.

    In a tie, a denominator's term that is among `factors` gets it, as in `a*x/(k + x)`.
    """
    powers = {(f.index, f.value) for f in factors if f.kind == VARIABLE and sum_group.value < 0}

    def is_in_numerator(term: TreeNode) -> bool:
        parts = term.children
        return bool(parts) and all(
            f.kind == VARIABLE and (f.index, f.value) in powers for f in parts
        )

    def divide_by(pivot: TreeNode) -> tuple[TreeNode, float]:
        scale = abs(pivot.value)
        terms = [replace(p, value=p.value / scale, free=p is not pivot) for p in sum_group.children]
        return replace(sum_group, children=tuple(terms)), coefficient * scale**sum_group.value

    def count_symbols(choice: tuple[TreeNode, float]) -> tuple[int, bool, int]:
        values = [term.value for term in choice[0].children]
        digits = sum(map(_count_digits, [choice[1], *values]))
        return (
            digits - _UNIT_COEFFICIENT_SAVING * (abs(choice[1]) == 1),
            not any(is_in_numerator(term) and not term.free for term in choice[0].children),
            sum(abs(value) < 1 for value in values),
        )

    decades = max(abs(math.log10(abs(term.value) or 1e-300)) for term in sum_group.children)
    may_overflow = decades * max(abs(sum_group.value), 2) > _MAX_DECADES
    if sum(not term.free for term in sum_group.children) != 1 or may_overflow:
        return sum_group, coefficient
    return min(map(divide_by, sum_group.children), key=count_symbols)
