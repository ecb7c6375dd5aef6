"""Translate user-defined operators, with their derivatives, to the kernels' instructions."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from formulant.errors import InputError
from formulant.formula.definitions import fold_definition, get_operator
from formulant.formula.derivatives import build_gradient
from formulant.formula.expression import Apply, Call, Column, Definition, Expression, Number
from formulant.formula.parsing import parse_expression
from formulant.symbolic.search.kernels import layout
from formulant.symbolic.search.kernels.layout import FUNCTIONS, MAX_ARITY, MAX_INSTRUCTIONS

_OPCODES = {
    "+": layout.ADD,
    "-": layout.SUBTRACT,
    "*": layout.MULTIPLY,
    "/": layout.DIVIDE,
    "^": layout.POWER,
    "floor": layout.FLOOR,
    "fill": layout.FILL,
    "if": layout.SELECT,
}
# The operators that the kernels lack, in terms of others and of the arguments `a` and `b`.
_REWRITES = {
    "neg": "-1*a",
    "sqrt": "a^0.5",
    ">": "step(a - b)",
    "<": "b > a",
    ">=": "1 - (a < b)",
    "<=": "1 - (a > b)",
    "!=": "step(abs(a - b))",
    "==": "1 - (a != b)",
    "max": "if(a > b, a, b)",
    "min": "if(a < b, a, b)",
    "missing": "fill(if(a, 0, 0), 1)",
}

type Operand = int | Number  # a register, or a constant that has none yet
type Instruction = tuple[float, int, tuple[int, ...]]  # the fields of `layout.INSTRUCTION`


@lru_cache
def compile_definitions(definitions: tuple[Definition, ...]) -> NDArray[Any]:
    """Return a `layout.DEFINITION` record for each definition."""
    records = np.zeros(len(definitions), layout.DEFINITION)
    for record, definition in zip(records, definitions, strict=True):
        assembler, arity = _Assembler(), len(definition.parameters)
        gradient = build_gradient(definition.body, list(map(Column, definition.parameters)))
        output, *derivatives = (
            assembler.add_body(Definition(definition.name, definition.parameters, body))
            for body in (definition.body, *gradient)
        )
        count = MAX_ARITY + len(assembler.registers)
        if count > MAX_INSTRUCTIONS:
            raise InputError(f"The definition of {definition.name} is too long to search with.")
        record["arity"], record["output"], record["instruction_count"] = arity, output, count
        record["derivatives"][:arity] = derivatives
        record["instructions"][MAX_ARITY:count] = list(assembler.registers)
    return records


class _Assembler:
    """Emits each distinct instruction once, and folds constants."""

    def __init__(self) -> None:
        self.registers: dict[Instruction, int] = {}

    @np.errstate(all="ignore")
    def add_body(self, definition: Definition) -> int:
        """Return the register of the value of `definition`."""
        arguments: Sequence[Operand] = range(len(definition.parameters))
        return self._to_register(fold_definition(definition, arguments, self._add_node))

    def _add_node(self, node: Expression, operands: list[Operand]) -> Operand:
        if isinstance(node, Number):
            return node
        assert isinstance(node, Apply)
        constants = [operand.value for operand in operands if isinstance(operand, Number)]
        if len(constants) == len(operands):
            return Number(float(get_operator(node).value(*np.array(constants))))
        if isinstance(node, Call):
            return fold_definition(node.definition, operands, self._add_node)
        if node.operator in _REWRITES:
            rewrite = _parse_rewrite(node.operator, len(operands))
            return fold_definition(rewrite, operands, self._add_node)
        if node.operator == "^" and isinstance(exponent := operands[1], Number):
            return self._emit(layout.FIXED_POWER, operands[:1], exponent.value)
        if node.operator in _OPCODES:
            return self._emit(_OPCODES[node.operator], operands)
        return self._emit(layout.FUNCTION, operands, FUNCTIONS.index(node.operator))

    def _emit(self, opcode: int, operands: Sequence[Operand], constant: float = 0.0) -> int:
        sources = (*map(self._to_register, operands), 0, 0, 0)[:3]
        next_register = MAX_ARITY + len(self.registers)
        return self.registers.setdefault((constant, opcode, sources), next_register)

    def _to_register(self, operand: Operand) -> int:
        return (
            self._emit(layout.CONSTANT, (), operand.value)
            if isinstance(operand, Number)
            else operand
        )


@cache
def _parse_rewrite(operator: str, arity: int) -> Definition:
    return Definition(operator, ("a", "b")[:arity], parse_expression(_REWRITES[operator]))
