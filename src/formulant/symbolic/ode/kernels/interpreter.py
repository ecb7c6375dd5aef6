"""Evaluate a program, with forward-mode derivatives.

A register is `stride` consecutive numbers: a value, then its derivatives by the initial states and
by the parameters. With a stride of 1 there are no derivatives.
"""

import math

import numpy as np

from formulant.arrays import Floats
from formulant.jit.compiler import kernel, routine
from formulant.symbolic.ode import opcodes
from formulant.symbolic.ode.opcodes import Program


@routine
def _apply_function(opcode: int, a: float, b: float) -> tuple[float, float, float]:
    """Return the result, and its partial derivatives by `a` and `b`."""
    if opcode == opcodes.POWER:
        power = a**b
        return power, b * power / a, power * math.log(a)
    if opcode == opcodes.SQRT:
        return math.sqrt(a), 0.5 / math.sqrt(a), 0.0
    if opcode == opcodes.EXP:
        return math.exp(a), math.exp(a), 0.0
    if opcode == opcodes.LOG:
        return math.log(a), 1 / a, 0.0
    if opcode == opcodes.ABS:
        return abs(a), math.copysign(1.0, a), 0.0
    if opcode == opcodes.SIN:
        return math.sin(a), math.cos(a), 0.0
    if opcode == opcodes.COS:
        return math.cos(a), -math.sin(a), 0.0
    if opcode == opcodes.TANH:
        return math.tanh(a), 1 - math.tanh(a) ** 2, 0.0
    if opcode == opcodes.ATAN:
        return math.atan(a), 1 / (1 + a * a), 0.0
    if opcode == opcodes.ASIN:
        return math.asin(a), 1 / math.sqrt(1 - a * a), 0.0
    if opcode == opcodes.ERF:
        return math.erf(a), 2 / math.sqrt(math.pi) * math.exp(-a * a), 0.0
    if opcode == opcodes.FLOOR:
        return np.floor(a), 0.0, 0.0
    if math.isnan(a):
        return a, 0.0, 0.0
    if opcode == opcodes.STEP:
        return (1.0 if a > 0 else 0.0), 0.0, 0.0
    if opcode == opcodes.MAX:
        return (a, 1.0, 0.0) if a >= b else (b, 0.0, 1.0)
    return (b, 0.0, 1.0) if a != 0 else (0.0, 0.0, 0.0)


@routine
def run_program(program: Program, registers: Floats, stride: int) -> None:
    instructions, size = program.instructions, np.uint64(stride)
    for index in range(len(instructions)):
        opcode, result = instructions[index, 0], np.uint64(instructions[index, 1]) * size
        left = np.uint64(instructions[index, 2]) * size
        right = np.uint64(instructions[index, 3]) * size
        a, b = registers[left], registers[right]
        if opcode == opcodes.MULTIPLY:
            value, by_left, by_right = a * b, b, a
        elif opcode == opcodes.ADD:
            value, by_left, by_right = a + b, 1.0, 1.0
        elif opcode == opcodes.SUBTRACT:
            value, by_left, by_right = a - b, 1.0, -1.0
        elif opcode == opcodes.DIVIDE:
            value, by_left, by_right = a / b, 1 / b, -a / b / b
        elif opcode == opcodes.NEGATE:
            value, by_left, by_right = -a, -1.0, 0.0
        else:
            value, by_left, by_right = _apply_function(opcode, a, b)
            # An operand without influence must not pass on a derivative that is not finite.
            if by_left == 0 or not math.isfinite(by_left):
                by_left, left = 0.0, np.uint64(0)
            if by_right == 0 or not math.isfinite(by_right):
                by_right, right = 0.0, np.uint64(0)
        registers[result] = value
        for k in range(np.uint64(1), size):
            registers[result + k] = by_left * registers[left + k] + by_right * registers[right + k]


@kernel
def evaluate_points(program: Program, points: Floats) -> Floats:
    """Return the outputs for each row of `points`, which holds the leading registers."""
    registers = program.registers.copy()
    results = np.empty((len(points), len(program.outputs)))
    for row in range(len(points)):
        for index in range(points.shape[1]):
            registers[index] = points[row, index]
        run_program(program, registers, 1)
        for index in range(len(program.outputs)):
            results[row, index] = registers[program.outputs[index]]
    return results
