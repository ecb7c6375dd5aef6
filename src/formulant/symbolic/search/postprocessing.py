"""An individual as an expression, before and after the final fit of its constants."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from formulant.formula.expression import (
    Apply,
    Expression,
    Number,
    Unknown,
    count_nodes,
    make_call,
    substitute,
    walk,
)
from formulant.symbolic.search.constants import ConstantFit, ParameterExtractor
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.decoding import Decoder
from formulant.symbolic.search.problem import Problem
from formulant.symbolic.search.state import Individual
from formulant.symbolic.search.tree import get_roots


class DecodedFormula:
    """`relation` has `Unknown(str(index), ())` in place of each of `values`."""

    relation: Expression
    values: list[float]
    size: int

    def __init__(self, problem: Problem, context: SearchContext, individual: Individual) -> None:
        self._problem, self._is_exact = problem, individual.is_exact
        template, roots = context.template, get_roots(individual)
        self._parameter_names = template.parameters
        uses = {node for node in walk(problem.relation) if isinstance(node, Unknown)}
        self._first_uses: dict[str, Unknown] = {}
        expressions, bodies = dict(template.expressions), {}
        for name, slot in template.slots.items():
            arguments = tuple(expressions[column] for column in slot.columns)
            first_use = self._first_uses[name] = Unknown(name, arguments)
            if any(use.name == name and use != first_use for use in uses):
                # An argument such as `2` or `x^2` can also occur in the body as something else.
                placeholders = map(_make_placeholder, range(len(arguments)))
                expressions.update(zip(slot.columns, placeholders, strict=True))
            may_grow = problem.constraints.max_size is None
            decoder = Decoder(expressions, context.operators, may_grow, template.definitions)
            bodies[name] = decoder.decode_tree(roots[slot.root_index])
        self._set_unknowns([root.value for root in roots], bodies)

    @property
    def expression(self) -> Expression:
        return ConstantFit.substitute_values(self.relation, self.values)

    @property
    def functions(self) -> dict[str, Expression]:
        """The value of each parameter, and the body of each unknown function at its first use."""
        bodies = self._functions | {
            name: self._expand_unknowns(use) for name, use in self._first_uses.items()
        }
        return {
            name: ConstantFit.substitute_values(body, self.values) for name, body in bodies.items()
        }

    def finalize_constants(self, quick: bool) -> None:
        """Round the constants, and unless `quick` refit them on all rows first."""
        if quick:
            self.values = [float(f"{value:.6g}") for value in self.values]
        elif self.values:
            fit = ConstantFit(self._problem, self.relation, self.values, self._is_exact)
            if fit.optimize_values(self._problem.options.final_fit.refit_steps) < math.inf:
                self.values = fit.round_values()
        bodies = {
            name: ConstantFit.substitute_values(self._functions[name], self.values)
            for name in self._first_uses
        }
        simplified = {name: self._remove_unit_constants(body) for name, body in bodies.items()}
        if simplified != bodies:
            self._set_unknowns(self.values, simplified)

    def _set_unknowns(self, values: Sequence[float], bodies: Mapping[str, Expression]) -> None:
        """`values` starts with those of the relation's parameters."""
        extractor = ParameterExtractor(self._problem)
        self._functions: dict[str, Expression] = {
            name: extractor.add_parameter(value)
            for name, value in zip(self._parameter_names, values, strict=False)
        }
        self._functions |= {name: extractor.extract_parameters(bodies[name]) for name in bodies}
        self.values = extractor.values
        self.relation = self._expand_unknowns(self._problem.relation)
        self.size = count_nodes(self.relation)

    def _remove_unit_constants(self, node: Expression) -> Expression:
        """Rewrite `1*u` and `u^1` as `u`, and `-1*u` as `-u`."""
        if not isinstance(node, Apply) or node in self._problem.inputs:
            return node
        match node.operator, tuple(map(self._remove_unit_constants, node.arguments)):
            case ("*", (Number(1), operand)) | ("^", (operand, Number(1))):
                return operand
            case "*", (Number(-1), operand):
                return make_call("neg", operand)
            case _, arguments:
                return replace(node, arguments=arguments)

    def _expand_unknowns(self, node: Expression) -> Expression:
        if isinstance(node, Unknown):
            arguments = {
                _make_placeholder(k): argument for k, argument in enumerate(node.arguments)
            }
            return substitute(self._functions[node.name], arguments)
        if isinstance(node, Apply):
            return replace(node, arguments=tuple(map(self._expand_unknowns, node.arguments)))
        return node


def _make_placeholder(position: int) -> Expression:
    return Unknown(f"argument {position}", ())
