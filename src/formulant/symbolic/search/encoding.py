"""Convert expressions to the kernels' normal form."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from formulant.errors import InputError
from formulant.formula.definitions import expand_call
from formulant.formula.expression import (
    Apply,
    Call,
    Definition,
    Expression,
    Number,
    is_exact_exponent,
)
from formulant.symbolic.search.kernels.layout import EXP, FIRST_DEFINED, FUNCTIONS, LOG, STEP, TERM
from formulant.symbolic.search.tree import TreeNode, make_group, make_term

LeafEncoder = Callable[[Expression], TreeNode | None]


class Encoder:
    """`encode_leaf` returns the node of a column or unknown, and None for other expressions.

    With `free`, all numbers except exact exponents are fitted. A call of a user-defined operator
    that is not among `definitions` is expanded.
    """

    def __init__(
        self, leaf: LeafEncoder, free: bool, definitions: Sequence[Definition] = ()
    ) -> None:
        self._encode_leaf, self._free, self._definitions = leaf, free, definitions

    def encode_expression(self, expression: Expression) -> TreeNode:
        return make_group(self._encode_terms(expression))

    def _encode_terms(self, node: Expression) -> list[TreeNode]:
        if (leaf := self._encode_leaf(node)) is not None:
            return [leaf if leaf.kind == TERM else make_term(1, leaf)]
        if isinstance(node, Number):
            return [make_term(node.value, free=self._free)]
        if isinstance(node, Call):
            return self._encode_call(node)
        assert isinstance(node, Apply)
        first, last = node.arguments[0], node.arguments[-1]
        match node.operator:
            case "+":
                return self._encode_terms(first) + self._encode_terms(last)
            case "-":
                return self._encode_difference(first, last)
            case "neg":
                return _negate_terms(self._encode_terms(first))
            case "*":
                return [_multiply_terms(self._encode_terms(first), self._encode_terms(last))]
            case "/":
                return [
                    _multiply_terms(
                        self._encode_terms(first),
                        [make_term(1, _raise_terms(self._encode_terms(last), -1))],
                    )
                ]
            case "sqrt":
                return [make_term(1, _raise_terms(self._encode_terms(first), 0.5))]
            case "^":
                return [make_term(1, self._encode_power(first, last))]
            case "max" | "min":
                hinge = make_group(
                    self._encode_difference(first, last), FUNCTIONS.index(node.operator)
                )
                return [make_term(1, hinge), *self._encode_terms(last)]
            case ">" | "<" | ">=" | "<=":
                ordered = (first, last) if node.operator in (">", "<=") else (last, first)
                step = make_group(self._encode_difference(*ordered), STEP)
                return (
                    [make_term(1), make_term(-1, step)]
                    if "=" in node.operator
                    else [make_term(1, step)]
                )
            case name if name in FUNCTIONS:
                return [make_term(1, make_group(self._encode_terms(first), FUNCTIONS.index(name)))]
        raise InputError(f"An argument of `{node.operator}` cannot contain an unknown.")

    def _encode_call(self, call: Call) -> list[TreeNode]:
        if call.definition not in self._definitions:
            return self._encode_terms(expand_call(call))
        terms = [
            replace(term, index=position)
            for position, argument in enumerate(call.arguments)
            for term in self._encode_terms(argument)
        ]
        code = FIRST_DEFINED + self._definitions.index(call.definition)
        return [make_term(1, make_group(terms, code))]

    def _encode_difference(self, first: Expression, last: Expression) -> list[TreeNode]:
        return self._encode_terms(first) + _negate_terms(self._encode_terms(last))

    def _encode_power(self, base: Expression, exponent: Expression) -> TreeNode:
        terms, power = self._encode_terms(base), self._encode_terms(exponent)
        if len(power) > 1 or power[0].children:
            logarithm = make_term(1, make_group(terms, LOG))
            return make_group([_multiply_terms(power, [logarithm])], EXP)
        constant = power[0]
        free = constant.source >= 0 or (self._free and not is_exact_exponent(constant.value))
        return replace(_raise_terms(terms, constant.value), free=free, source=constant.source)


def _is_literal_term(terms: list[TreeNode]) -> bool:
    """Return whether there is one term, whose coefficient is not a parameter of the template."""
    return len(terms) == 1 and terms[0].source < 0


def _negate_terms(terms: list[TreeNode]) -> list[TreeNode]:
    return [
        term.scale_value(-1) if term.source < 0 else make_term(-1, make_group([term]))
        for term in terms
    ]


def _raise_terms(terms: list[TreeNode], exponent: float) -> TreeNode:
    first_term = terms[0]
    if (
        _is_literal_term(terms)
        and first_term.value == 1
        and not first_term.free
        and len(first_term.children) == 1
    ):
        factor = first_term.children[0]
        if factor.value == 1 and not factor.free:
            return replace(factor, value=exponent)
    return make_group(terms, exponent=exponent)


def _multiply_terms(left: list[TreeNode], right: list[TreeNode]) -> TreeNode:
    a, b = (side[0] if len(side) == 1 else make_term(1, make_group(side)) for side in (left, right))
    if b.source >= 0:
        a, b = b, a
    if a.source < 0:
        return make_term(a.value * b.value, *a.children, *b.children, free=a.free or b.free)
    rest = b.children if b.value == 1 and b.source < 0 else (make_group([b]),)
    return replace(a, children=a.children + rest)
