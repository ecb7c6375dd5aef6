"""Solve small positive definite systems in the workspace."""

import math

from formulant.arrays import Floats
from formulant.jit.compiler import routine
from formulant.symbolic.search.kernels.layout import Workspace

MIN_DAMPING = 1e-14  # keeps redundant constants from making a system singular
FROZEN = math.inf  # as a damping: the step of this unknown is 0


@routine
def factorize_gram(workspace: Workspace, gram: Floats, count: int) -> None:
    """Compute the LDL' factors of `gram`, with its diagonal scaled by 1 + `workspace.damping`."""
    factor = workspace.ldl
    for i in range(count):
        if workspace.damping[i] == FROZEN:
            for j in range(i + 1):
                factor[i, j] = factor[j, i] = 0.0
            continue
        pivot = gram[i, i] * (1 + workspace.damping[i])
        for j in range(i):
            entry = gram[i, j]
            for k in range(j):
                entry -= factor[k, i] * factor[j, k]
            factor[j, i] = entry  # above the diagonal: L times D
            factor[i, j] = entry * factor[j, j]
            pivot -= entry * factor[i, j]
        factor[i, i] = 1 / pivot if pivot > 0.5 * MIN_DAMPING * gram[i, i] + 1e-300 else 0.0


@routine
def solve_factorized(workspace: Workspace, right_side: Floats, count: int) -> float:
    """Write the solution to `workspace.step`, and return its dot product with `right_side`."""
    factor, step = workspace.ldl, workspace.step
    product = 0.0
    for i in range(count):
        entry = right_side[i]
        for k in range(i):
            entry -= factor[i, k] * step[k]
        step[i] = entry
        product += entry * entry * factor[i, i]
    for i in range(count - 1, -1, -1):
        entry = step[i] * factor[i, i]
        for k in range(i + 1, count):
            entry -= factor[k, i] * step[k]
        step[i] = entry
    return product
