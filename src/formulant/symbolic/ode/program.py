"""Translate right sides into the register program that the kernels interpret."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from formulant.errors import InputError
from formulant.formula.expression import Apply, Column, Expression, Number, Unknown
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import to_text
from formulant.symbolic.ode.opcodes import ADD, MULTIPLY, OPCODES, SELECT, Program

# The operators without an instruction, in terms of their arguments `a` and `b`.
_EXPANSIONS = {
    "tan": "sin(a)/cos(a)",
    "acos": "pi/2 - asin(a)",
    "logistic": "0.5 + 0.5*tanh(0.5*a)",
    "gauss": "exp(-(a*a))",
    "min": "-max(-a, -b)",
    ">": "step(a - b)",
    "<": "step(b - a)",
    ">=": "1 - step(b - a)",
    "<=": "1 - step(a - b)",
    "!=": "step(abs(a - b))",
    "==": "1 - step(abs(a - b))",
}
_parse_expansion = cache(parse_expression)


def compile_program(
    right_sides: Sequence[Expression],
    states: Sequence[str],
    parameters: Sequence[str],
    drivers: Sequence[str],
) -> Program:
    """Compile `right_sides`. `drivers` are the names of the time and then of the inputs."""
    leaves: list[Expression] = [*map(Column, states), *(Unknown(name, ()) for name in parameters)]
    builder = _ProgramBuilder([*leaves, *map(Column, drivers)])
    outputs = [builder.emit_expression(side, builder.leaves) for side in right_sides]
    return Program(
        np.array(builder.instructions, np.int64).reshape(-1, 4),
        np.array(outputs, np.int64),
        np.array(builder.registers),
    )


class _ProgramBuilder:
    """Emits each distinct operation once."""

    def __init__(self, leaves: Sequence[Expression]) -> None:
        self.leaves = {leaf: index for index, leaf in enumerate(leaves)}
        self.registers = [0.0] * len(leaves)
        self.instructions: list[tuple[int, int, int, int]] = []
        self._known: dict[float | tuple[int, int, int], int] = {}

    def emit_expression(self, node: Expression, leaves: dict[Expression, int]) -> int:
        """Return the register that holds the value of `node`."""
        match node:
            case Apply("^", (base, Number(2 | 3 | 4 as exponent))):
                result = factor = self.emit_expression(base, leaves)
                for _ in range(int(exponent) - 1):
                    result = self._emit_instruction(MULTIPLY, result, factor)
                return result
            case Apply(operator, arguments) if operator in OPCODES:
                operands = [self.emit_expression(argument, leaves) for argument in arguments]
                return self._emit_instruction(OPCODES[operator], operands[0], operands[-1])
            case Apply(operator, arguments) if operator in _EXPANSIONS:
                operands = [self.emit_expression(argument, leaves) for argument in arguments]
                bindings = dict[Expression, int](zip(map(Column, "ab"), operands, strict=False))
                return self.emit_expression(_parse_expansion(_EXPANSIONS[operator]), bindings)
            case Apply("if", (condition, then, otherwise)):
                negation = Apply("==", (condition, Number(0.0)))
                first, second = (
                    self._emit_instruction(SELECT, *(self.emit_expression(n, leaves) for n in pair))
                    for pair in ((condition, then), (negation, otherwise))
                )
                return self._emit_instruction(ADD, first, second)
            case Number(value):
                if value not in self._known:
                    self._known[value] = len(self.registers)
                    self.registers.append(value)
                return self._known[value]
        if node not in leaves:
            raise InputError(f"A differential equation cannot contain {to_text(node)}.")
        return leaves[node]

    def _emit_instruction(self, opcode: int, left: int, right: int) -> int:
        key = opcode, left, right
        if key not in self._known:
            self._known[key] = len(self.registers)
            self.instructions.append((opcode, len(self.registers), left, right))
            self.registers.append(0.0)
        return self._known[key]
