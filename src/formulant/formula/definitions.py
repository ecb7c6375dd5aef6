"""User-defined operators: finding them in a formula, and reducing them to built-in ones."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from formulant.formula.expression import (
    Apply,
    Call,
    Column,
    Definition,
    Expression,
    Number,
    fold,
    iter_postorder,
    substitute,
)
from formulant.formula.operators import OPERATORS, Operator

MAX_DEFINITIONS = 16
MAX_ARITY = 4
DEFINITION_COST = 0.25  # so low that a call is cheaper than any way to write it out


def find_definitions(expressions: Iterable[Expression]) -> tuple[Definition, ...]:
    """Return the definitions that `expressions` need, each after those that its body calls."""
    calls = (node for node in iter_postorder(expressions) if isinstance(node, Call))
    found: list[Definition] = []
    for definition in dict.fromkeys(call.definition for call in calls):
        found += [*find_definitions([definition.body]), definition]
    return tuple(dict.fromkeys(found))


def expand_call(call: Call) -> Expression:
    """Return the body of the called operator, with the arguments for its parameters."""
    parameters = map(Column, call.definition.parameters)
    return substitute(call.definition.body, dict(zip(parameters, call.arguments, strict=True)))


def fold_definition[Value](
    definition: Definition,
    arguments: Sequence[Value],
    combine: Callable[[Expression, list[Value]], Value],
) -> Value:
    """Fold the body, in which each parameter has the value of its argument."""
    values = dict(zip(definition.parameters, arguments, strict=True))

    def combine_node(node: Expression, parts: list[Value]) -> Value:
        return values[node.name] if isinstance(node, Column) else combine(node, parts)

    return fold([definition.body], combine_node)[0]


def get_operator(node: Apply) -> Operator:
    """Return the built-in or user-defined operator of `node`."""
    return _build_operator(node.definition) if isinstance(node, Call) else OPERATORS[node.operator]


@lru_cache
def _build_operator(definition: Definition) -> Operator:
    def compute_value(*arguments: Any) -> Any:
        return fold_definition(definition, arguments, _compute_node)

    return Operator(definition.name, len(definition.parameters), DEFINITION_COST, compute_value, {})


def _compute_node(node: Expression, operands: list[Any]) -> Any:
    if isinstance(node, Number):
        return np.float64(node.value)
    assert isinstance(node, Apply)
    return get_operator(node).value(*operands)
