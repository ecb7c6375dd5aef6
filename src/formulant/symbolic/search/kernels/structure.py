"""Checks of a linked program against the limits on nesting and the required columns."""

from formulant.arrays import Integers
from formulant.jit.compiler import routine
from formulant.symbolic.search.kernels.layout import (
    DIVISION_CODE,
    GROUP,
    POWER_CODE,
    ROOT_CODE,
    TERM,
    VARIABLE,
    Columns,
    Node,
    Workspace,
)
from formulant.symbolic.search.kernels.trees import get_end


@routine
def _count_operators(factor: Node, code_mask: int) -> int:
    """Count the operators of `code_mask` among the function and the exponent of `factor`."""
    count = code_mask >> factor.index & 1 if factor.kind == GROUP else 0
    magnitude = abs(factor.value) if not factor.free else factor.value
    if magnitude != 1:
        count += code_mask >> (ROOT_CODE if magnitude == 0.5 else POWER_CODE) & 1
    return int(count)


@routine
def exceeds_nesting(workspace: Workspace, limits: Integers) -> bool:
    """Each row of `limits` is a mask of operator codes, and their maximum count on any path."""
    program, depths = workspace.program, workspace.nesting
    for row in range(len(limits)):
        code_mask = limits[row, 0]
        for i in range(program.node_count - 1, -1, -1):
            depth, has_divisor, child = 0, False, i + 1
            while child < get_end(program, i):
                has_divisor |= program.nodes[child].value < 0 and not program.nodes[child].free
                depth, child = max(depth, depths[child]), get_end(program, child)
            if program.nodes[i].kind == TERM:
                depths[i] = depth + has_divisor * (code_mask >> DIVISION_CODE & 1)
            else:
                depths[i] = depth + _count_operators(program.nodes[i], code_mask)
        if depths[0] > limits[row, 1]:
            return True
    return False


@routine
def count_absent_columns(workspace: Workspace, columns: Columns, required_mask: int) -> int:
    """Count the required columns that the program does not read."""
    program, absent_mask, count = workspace.program, required_mask, 0
    for i in range(program.node_count):
        if program.nodes[i].kind == VARIABLE:
            absent_mask &= ~columns[program.nodes[i].index].required_mask
    while absent_mask:
        count, absent_mask = count + 1, absent_mask & absent_mask - 1
    return count
