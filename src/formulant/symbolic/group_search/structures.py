"""Turn the formulas of an ordinary search into structures whose constants are parameters."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Floats
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    Number,
    Unknown,
    generate_parameter_names,
    get_column_names,
    get_parameter_names,
    is_exact_exponent,
    make_call,
    rename_parameters,
    substitute,
    walk,
)


@dataclass(frozen=True)
class Structure:
    """A right side with parameters, and a starting value for each: one, or one per group."""

    template: Expression
    starts: Mapping[str, Floats]


@dataclass(frozen=True)
class StructureBuilder:
    """Fills the unknowns of the user's `relation` with formulas in terms of new parameters."""

    relation: Expression
    reserved_names: Collection[str]
    group_columns: Mapping[str, Floats]
    """The inputs that stand for a constant of each group, with their values by group."""

    def build_structures(self, bodies: Mapping[str, Expression]) -> Iterator[Structure]:
        """Yield the formula as it is, and with a common factor, which alone may need to vary.

        `bodies` has the formula of each unknown at its first use.
        """
        factored = {name: _factor_sum(body) for name, body in bodies.items()}
        for variant in [bodies] if factored == bodies else [bodies, factored]:
            yield self._build_structure(variant)

    def _build_structure(self, bodies: Mapping[str, Expression]) -> Structure:
        starts: dict[str, Floats] = {}
        names = generate_parameter_names(self.reserved_names)
        parameters: dict[Expression, Expression] = {}
        functions: dict[str, tuple[Unknown, Expression]] = {}

        def add_parameter(node: Expression) -> Expression:
            # A constant of the group that occurs twice is one parameter; equal numbers are not.
            if node not in parameters or not get_column_names(node):
                starts[name := next(names)] = evaluate(node, self.group_columns or {"": 0.0})
                parameters[node] = Unknown(name, ())
            return parameters[node]

        def parametrize(node: Expression, arguments: Collection[Expression]) -> Expression:
            if node in arguments or node in (Number(0), Number(1)):
                return node
            if self._is_constant(node):
                return add_parameter(node)
            match node:
                case Apply("^", (base, Number(power) as exponent)) if is_exact_exponent(power):
                    return make_call("^", parametrize(base, arguments), exponent)
                case Apply(_, parts):
                    return replace(node, arguments=tuple(parametrize(p, arguments) for p in parts))
            return node

        def expand(node: Expression) -> Expression:
            match node:
                case Unknown(name, ()):
                    starts[name] = evaluate(bodies[name], {})
                case Unknown(name, arguments):
                    if name not in functions:
                        body = bodies[name]
                        if self._is_constant(body):
                            body = add_parameter(body)
                        else:
                            body = parametrize(self._gather_coefficients(body), arguments)
                        functions[name] = node, body
                    first_use, body = functions[name]
                    return substitute(body, dict(zip(first_use.arguments, arguments, strict=True)))
                case Apply(_, parts):
                    return replace(node, arguments=tuple(map(expand, parts)))
            return node

        return Structure(expand(self.relation), starts)

    def _is_constant(self, node: Expression) -> bool:
        return all(name in self.group_columns for name in get_column_names(node))

    def _gather_coefficients(self, node: Expression, is_outermost: bool = True) -> Expression:
        """Give each product one coefficient, and each sum one offset.

        An outermost term gets a coefficient even if the search rounded it to 1.
        """
        if self._is_constant(node):
            return make_call("*", node, 1) if is_outermost else node
        terms = _list_operands(node, "+", "-")
        if len(terms) > 1:
            offsets = [term for term in terms if self._is_constant(term[1])]
            others = [term for term in terms if term not in offsets]
            if len(offsets) > 1:
                terms = [*others, (True, _join_operands(offsets, "+", "-"))]
            terms = [(sign, self._gather_coefficients(term, is_outermost)) for sign, term in terms]
            return _join_operands(terms, "+", "-")
        factors = _list_operands(node, "*", "/")
        if len(factors) > 1:
            constants = [factor for factor in factors if self._is_constant(factor[1])]
            factors = [
                (is_direct, self._gather_coefficients(factor, False))
                for is_direct, factor in factors
                if not self._is_constant(factor)
            ]
        else:
            constants = []
            if isinstance(node, Apply) and _reads_any(node, self.group_columns):
                parts = (self._gather_coefficients(part, False) for part in node.arguments)
                factors = [(True, replace(node, arguments=tuple(parts)))]
        if constants or is_outermost:
            coefficient = _join_operands(constants or [(True, Number(1))], "*", "/")
            factors.insert(0, (True, self._gather_coefficients(coefficient, is_outermost)))
        return _join_operands(factors, "*", "/")


def renumber_parameters(structure: Structure, reserved_names: Collection[str]) -> Structure:
    """Name the parameters that are not the user's `c1`, `c2` and so on, in printed order."""
    new_names = generate_parameter_names(reserved_names)
    names = {
        name: name if name in reserved_names else next(new_names)
        for name in get_parameter_names(structure.template)
    }
    starts = {new: structure.starts[old] for old, new in names.items()}
    return Structure(rename_parameters(structure.template, names), starts)


def add_offset(structure: Structure, reserved_names: Collection[str]) -> Structure:
    name = next(generate_parameter_names({*reserved_names, *structure.starts}))
    template = make_call("+", structure.template, Unknown(name, ()))
    return Structure(template, {**structure.starts, name: np.zeros(())})


def remove_parameter(template: Expression, name: str) -> Expression | None:
    """Return `template` without the term, factor or exponent `name`; None if it is none."""
    parameter = Unknown(name, ())

    def remove(node: Expression) -> Expression:
        match node:
            case Apply("+" | "-" | "*" | "/" | "^", (left, right)) if right == parameter:
                return remove(left)
            case Apply("+" | "*", (left, right)) if left == parameter:
                return remove(right)
            case Apply(_, parts):
                return replace(node, arguments=tuple(map(remove, parts)))
        return node

    reduced = remove(template)
    return None if name in get_parameter_names(reduced) else reduced


# An operand, and whether it is added or multiplied, rather than subtracted or divided by.
_Operand = tuple[bool, Expression]


def _list_operands(node: Expression, operator: str, inverse: str) -> list[_Operand]:
    if not (isinstance(node, Apply) and node.operator in (operator, inverse)):
        return [(True, node)]
    left, right = (_list_operands(part, operator, inverse) for part in node.arguments)
    return left + [(is_direct == (node.operator == operator), part) for is_direct, part in right]


def _join_operands(operands: list[_Operand], operator: str, inverse: str) -> Expression:
    (is_direct, result), *others = operands
    if not is_direct:
        result = make_call("neg", result) if operator == "+" else make_call("/", 1, result)
    for is_direct, operand in others:
        result = make_call(operator if is_direct else inverse, result, operand)
    return result


def _reads_any(node: Expression, names: Collection[str]) -> bool:
    return any(isinstance(part, Column) and part.name in names for part in walk(node))


def _factor_sum(node: Expression) -> Expression:
    """Rewrite `2*u + 6*v - 4` as `2*(u + 3*v - 2)`."""
    terms = [
        (sign, _list_operands(term, "*", "/")) for sign, term in _list_operands(node, "+", "-")
    ]
    if len(terms) < 2:
        return node
    split = [
        (sign, first.value, rest) if isinstance(first, Number) else (sign, 1.0, factors)
        for sign, factors in terms
        for (_, first), *rest in [factors]
    ]
    common = split[0][1] or 1.0
    scaled = []
    for sign, value, rest in split:
        ratio = value / common
        coefficient: list[_Operand] = (
            [] if abs(ratio) == 1 and rest else [(True, Number(abs(ratio)))]
        )
        scaled.append((sign == (ratio > 0), _join_operands([*coefficient, *rest], "*", "/")))
    return make_call("*", common, _join_operands(scaled, "+", "-"))
