"""Interval arithmetic, to detect infinite or undefined values within the ranges of the data."""

import math

from formulant.jit.compiler import routine
from formulant.symbolic.search.kernels.functions import apply_scalar
from formulant.symbolic.search.kernels.layout import (
    ABS,
    ACOS,
    ADD,
    ASIN,
    CONSTANT,
    COS,
    DIVIDE,
    EXP,
    FILL,
    FIRST_DEFINED,
    FIXED_POWER,
    FLOOR,
    FUNCTION,
    GAUSS,
    GROUP,
    LOG,
    LOG_ABS,
    MAX_ARITY,
    MULTIPLY,
    POWER,
    SIN,
    SUBTRACT,
    SUM,
    TAN,
    TERM,
    Columns,
    Workspace,
)
from formulant.symbolic.search.kernels.trees import get_end

Interval = tuple[float, float]
_UNDEFINED = (math.nan, math.nan)
_MAX_PHASE_RANGE = 1e4  # a wider range counts as unbounded


@routine
def _compute_abs_range(low: float, high: float) -> Interval:
    return max(low, -high, 0.0), max(-low, high)


@routine
def _contains_periodic(low: float, high: float, point: float, period: float) -> bool:
    return math.floor((high - point) / period) * period + point >= low


@routine
def _compute_function_range(function: int, low: float, high: float) -> Interval:
    if function == ABS or function == LOG_ABS or function == GAUSS:
        low, high = _compute_abs_range(low, high)
    if (function == LOG or function == LOG_ABS) and low <= 0:
        return _UNDEFINED
    if (function == ASIN or function == ACOS) and max(-low, high) > 1:
        return _UNDEFINED
    if function == TAN and _contains_periodic(low, high, math.pi / 2, math.pi):
        return _UNDEFINED
    first, last = apply_scalar(function, low), apply_scalar(function, high)
    minimum, maximum = min(first, last), max(first, last)
    if function == SIN or function == COS:
        peak = math.pi / 2 if function == SIN else 0.0
        maximum = 1.0 if _contains_periodic(low, high, peak, 2 * math.pi) else maximum
        minimum = -1.0 if _contains_periodic(low, high, peak + math.pi, 2 * math.pi) else minimum
    return minimum, maximum


@routine
def _compute_power_range(low: float, high: float, exponent: float) -> Interval:
    if exponent != math.floor(exponent) and low < 0:
        return _UNDEFINED
    if exponent < 0 and low <= 0 <= high:
        return _UNDEFINED
    if exponent % 2 == 0:
        low, high = _compute_abs_range(low, high)
    first, last = low**exponent, high**exponent
    return min(first, last), max(first, last)


@routine
def _compute_product_range(low: float, high: float, a: float, b: float) -> Interval:
    corners = (low * a, low * b, high * a, high * b)
    return min(corners), max(corners)


@routine
def _compute_call_range(workspace: Workspace, call: int) -> Interval:
    """Run the instructions of a user-defined operator on the intervals of its arguments."""
    program, ranges = workspace.program, workspace.register_interval
    definition = workspace.definitions[program.nodes[call].index - FIRST_DEFINED]
    for position in range(MAX_ARITY):
        ranges[position, 0] = ranges[position, 1] = 0.0
    term = call + 1
    while term < get_end(program, call):
        for end in range(2):
            ranges[program.nodes[term].index, end] += workspace.interval[term, end]
        term = get_end(program, term)
    for i in range(MAX_ARITY, definition.output + 1):
        instruction = definition.instructions[i]
        opcode, constant, operands = instruction.opcode, instruction.constant, instruction.operands
        low, high = ranges[operands[0], 0], ranges[operands[0], 1]
        a, b = ranges[operands[1], 0], ranges[operands[1], 1]
        if opcode == CONSTANT:
            low = high = constant
        elif opcode == ADD or opcode == SUBTRACT:
            low, high = (low + a, high + b) if opcode == ADD else (low - b, high - a)
        elif opcode == MULTIPLY or opcode == DIVIDE:
            a, b = _compute_power_range(a, b, -1.0) if opcode == DIVIDE else (a, b)
            low, high = _compute_product_range(low, high, a, b)
        elif opcode == FIXED_POWER or (opcode == POWER and a == b):
            low, high = _compute_power_range(low, high, a if opcode == POWER else constant)
        elif opcode == POWER:
            low, high = _compute_product_range(math.log(low), math.log(high), a, b)
            low, high = _compute_function_range(EXP, low, high)
        elif opcode == FUNCTION:
            low, high = _compute_function_range(int(constant), low, high)
        elif opcode == FLOOR:
            low -= 1
        else:  # the hull of two alternatives, of which a guard presumably avoids an undefined one
            if opcode != FILL:
                low, high = ranges[operands[2], 0], ranges[operands[2], 1]
            if not math.isnan(a):
                low, high = (a, b) if math.isnan(low) else (min(low, a), max(high, b))
        ranges[i, 0], ranges[i, 1] = low, high
    return ranges[definition.output, 0], ranges[definition.output, 1]


@routine
def has_pole(workspace: Workspace, columns: Columns) -> bool:
    """Return False as a proof; True may be a false positive if a column occurs more than once."""
    program, intervals, found = workspace.program, workspace.interval, False
    for i in range(program.node_count - 1, -1, -1):
        node, child = program.nodes[i], i + 1
        if node.kind == TERM:
            low = high = node.value
            while child < get_end(program, i):
                a, b = intervals[child, 0], intervals[child, 1]
                (low, high), child = (
                    _compute_product_range(low, high, a, b),
                    get_end(program, child),
                )
        else:
            if node.kind == GROUP and node.index >= FIRST_DEFINED:
                low, high = _compute_call_range(workspace, i)
            elif node.kind == GROUP:
                low = high = 0.0
                while child < get_end(program, i):
                    low, high = low + intervals[child, 0], high + intervals[child, 1]
                    child = get_end(program, child)
                if node.index != SUM:
                    low, high = _compute_function_range(node.index, low, high)
            else:
                low, high = columns[node.index].low, columns[node.index].high
            if node.value != 1:
                low, high = _compute_power_range(low, high, node.value)
        found |= not abs(low) + abs(high) < math.inf
        intervals[i, 0], intervals[i, 1] = low, high
    return found


@routine
def count_cycle_doublings(workspace: Workspace) -> float:
    """Sum log2 of the number of cycles of each periodic function, after `has_pole`."""
    program, doublings = workspace.program, 0.0
    for i in range(program.node_count):
        if program.nodes[i].kind == GROUP and SIN <= program.nodes[i].index <= TAN:
            width, term = 0.0, i + 1
            while term < get_end(program, i):
                width = width + workspace.interval[term, 1] - workspace.interval[term, 0]
                term = get_end(program, term)
            if width < _MAX_PHASE_RANGE:
                doublings += math.log2(max(width / (2 * math.pi), 1.0))
            else:
                doublings += workspace.options.penalties.unbounded_doublings
    return doublings
