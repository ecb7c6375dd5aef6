"""The interpreter of user-defined operators, which are data and so need no compilation."""

import math

from formulant.jit.compiler import routine
from formulant.jit.lanes import Lanes, load, rint, splat, store, where
from formulant.symbolic.search.kernels import elementary
from formulant.symbolic.search.kernels.functions import apply_function, compute_power
from formulant.symbolic.search.kernels.layout import (
    ADD,
    CONSTANT,
    DIVIDE,
    FILL,
    FIRST_DEFINED,
    FIXED_POWER,
    FLOOR,
    FUNCTION,
    MAX_ARITY,
    MULTIPLY,
    POWER,
    SUBTRACT,
    Tree,
    Workspace,
)


@routine
def _compute_variable_power(base: Lanes, exponent: Lanes) -> Lanes:
    """Follow NumPy, in which a negative base needs an integer exponent."""
    magnitude = elementary.exp(where(exponent == 0.0, 0.0, elementary.log(abs(base)) * exponent))
    signed = where(rint(exponent * 0.5) * 2.0 == exponent, magnitude, -magnitude)
    return where(base < 0.0, where(rint(exponent) == exponent, signed, math.nan), magnitude)


@routine
def _run_instructions(workspace: Workspace, program: Tree, call: int, stop: int) -> None:
    """Sum the terms of the GROUP `call` into its arguments, and fill the registers below `stop`."""
    nodes, registers = program.nodes, workspace.registers
    for position in range(MAX_ARITY):
        store(registers, position, splat(0.0))
    term = call + 1
    while term < call + nodes[call].span:
        position = nodes[term].index
        store(registers, position, load(registers, position) + load(workspace.value, term))
        term += nodes[term].span
    instructions = workspace.definitions[nodes[call].index - FIRST_DEFINED].instructions
    for i in range(MAX_ARITY, stop):
        instruction = instructions[i]
        opcode, operands = instruction.opcode, instruction.operands
        value = load(registers, operands[0])
        if opcode == CONSTANT:
            value = splat(instruction.constant)
        elif opcode == ADD:
            value += load(registers, operands[1])
        elif opcode == SUBTRACT:
            value -= load(registers, operands[1])
        elif opcode == MULTIPLY:
            value *= load(registers, operands[1])
        elif opcode == DIVIDE:
            value /= load(registers, operands[1])
        elif opcode == FIXED_POWER:
            value = compute_power(value, instruction.constant)
        elif opcode == POWER:
            value = _compute_variable_power(value, load(registers, operands[1]))
        elif opcode == FUNCTION:
            value = apply_function(int(instruction.constant), value)
        elif opcode == FLOOR:
            value = rint(value) - where(rint(value) > value, 1.0, splat(0.0))
        elif opcode == FILL:
            value = where(value == value, value, load(registers, operands[1]))
        else:
            branch = where(value == 0.0, load(registers, operands[2]), load(registers, operands[1]))
            value = where(value == value, branch, value)
        store(registers, i, value)
    workspace.operation_count += stop - MAX_ARITY


@routine
def evaluate_call(workspace: Workspace, program: Tree, call: int) -> Lanes:
    """Return the value of the GROUP `call`, from those of its terms in `workspace.value`."""
    output = workspace.definitions[program.nodes[call].index - FIRST_DEFINED].output
    _run_instructions(workspace, program, call, max(output + 1, MAX_ARITY))
    return load(workspace.registers, output)


@routine
def backpropagate_call(workspace: Workspace, call: int, adjoint: Lanes) -> None:
    """Set the adjoints of the terms of the GROUP `call`. An infinite derivative counts as 0."""
    nodes = workspace.program.nodes
    definition = workspace.definitions[nodes[call].index - FIRST_DEFINED]
    _run_instructions(workspace, workspace.program, call, definition.instruction_count)
    term = call + 1
    while term < call + nodes[call].span:
        derivative = load(workspace.registers, definition.derivatives[nodes[term].index])
        store(workspace.adjoint, term, adjoint * elementary.zero_nonfinite(derivative))
        term += nodes[term].span
