"""The instruction set that `program` emits and `kernels.interpreter` executes.

It imports no formulas, so that a change to those does not invalidate the compiled kernels.
"""

from typing import NamedTuple

from formulant.arrays import Floats, Integers

MULTIPLY, ADD, SUBTRACT, DIVIDE, NEGATE, POWER, SQRT, EXP, LOG, ABS = range(10)
SIN, COS, TANH, ATAN, ASIN, FLOOR, STEP, MAX, ERF, SELECT = range(10, 20)

OPCODES = {
    "*": MULTIPLY,
    "+": ADD,
    "-": SUBTRACT,
    "/": DIVIDE,
    "neg": NEGATE,
    "^": POWER,
    "sqrt": SQRT,
    "exp": EXP,
    "log": LOG,
    "abs": ABS,
    "sin": SIN,
    "cos": COS,
    "tanh": TANH,
    "atan": ATAN,
    "asin": ASIN,
    "floor": FLOOR,
    "step": STEP,
    "max": MAX,
    "erf": ERF,
}


class Program(NamedTuple):
    """The registers are the states, parameters, time, inputs, and then constants and results."""

    instructions: Integers  # rows of (opcode, result register, left register, right register)
    outputs: Integers  # the register of each right side
    registers: Floats  # their initial values, which matter only for constants
