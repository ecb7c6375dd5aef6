"""One step of a system and its sensitivities, by an explicit or a linearly implicit method.

The rows of `Workspace.vectors` hold one register for each state. A stepper reads `CURRENT` and its
rates in row 0, and writes `PROPOSED` and the values of `ERROR`.
"""

import math
from typing import NamedTuple

import numpy as np

from formulant.arrays import Floats
from formulant.jit.compiler import routine
from formulant.symbolic.ode.kernels.interpreter import run_program
from formulant.symbolic.ode.opcodes import Program

LAST_STAGE, CURRENT, PROPOSED, ERROR, _SUBSTEP, VECTOR_COUNT = range(6, 12)

# The Dormand-Prince 5(4) pair.
_NODES = np.array([1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_COEFFICIENTS = np.array(
    [
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERROR_WEIGHTS = np.array(
    [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]
)
# Richardson extrapolation of 1 to 5 Euler substeps, and its difference from that of 2 to 5.
_EXTRAPOLATION = np.array([1, -64, 486, -1024, 625]) / 24
_EXTRAPOLATION_ERROR = _EXTRAPOLATION - np.array([0, -8, 81, -192, 125]) / 6


class Workspace(NamedTuple):
    registers: Floats
    vectors: Floats
    matrices: Floats  # the Jacobian by the states, and the inverse of the iteration matrix
    drivers: Floats  # (time or input, power): cubics of the time since the start of the interval
    peaks: Floats  # the largest magnitude of each state so far
    stride: int
    first_driver: int  # the register of the time


@routine
def compute_rates(
    program: Program, workspace: Workspace, time: float, source: int, target: int
) -> None:
    """Evaluate the right sides at the vector `source`, into the vector `target`."""
    registers, vectors, stride = workspace.registers, workspace.vectors, workspace.stride
    for k in range(vectors.shape[1]):
        registers[k] = vectors[source, k]
    for index in range(len(workspace.drivers)):
        value = 0.0
        for power in range(3, -1, -1):
            value = value * time + workspace.drivers[index, power]
        registers[(workspace.first_driver + index) * stride] = value
    run_program(program, registers, stride)
    for state in range(len(program.outputs)):
        start, output = np.uint64(state * stride), np.uint64(program.outputs[state] * stride)
        for offset in range(np.uint64(stride)):
            vectors[target, start + offset] = registers[output + offset]


@routine
def copy_vector(vectors: Floats, source: int, target: int) -> None:
    for k in range(vectors.shape[1]):
        vectors[target, k] = vectors[source, k]


@routine
def take_explicit_step(program: Program, workspace: Workspace, time: float, step: float) -> float:
    """Return `step` times an estimate of the dominant eigenvalue, which reveals stiffness."""
    vectors = workspace.vectors
    for stage in range(LAST_STAGE):
        target = PROPOSED if stage == LAST_STAGE - 1 else _SUBSTEP
        copy_vector(vectors, CURRENT, target)
        for earlier in range(stage + 1):
            factor = step * _COEFFICIENTS[stage, earlier]
            for k in range(vectors.shape[1]):
                vectors[target, k] += factor * vectors[earlier, k]
        compute_rates(program, workspace, time + step * _NODES[stage], target, stage + 1)
    rate_change, state_change = 0.0, 1e-300
    for k in range(0, vectors.shape[1], workspace.stride):
        vectors[ERROR, k] = 0.0
        for stage in range(LAST_STAGE + 1):
            vectors[ERROR, k] += step * _ERROR_WEIGHTS[stage] * vectors[stage, k]
        rate_change += (vectors[LAST_STAGE, k] - vectors[LAST_STAGE - 1, k]) ** 2
        state_change += (vectors[PROPOSED, k] - vectors[_SUBSTEP, k]) ** 2
    return step * math.sqrt(rate_change / state_change)


@routine
def take_implicit_step(program: Program, workspace: Workspace, time: float, step: float) -> None:
    """Extrapolate the linearly implicit Euler method, whose order needs no exact Jacobian."""
    vectors, stride, state_count = workspace.vectors, workspace.stride, len(program.outputs)
    _estimate_jacobian(program, workspace, time)
    for k in range(vectors.shape[1]):
        vectors[PROPOSED, k], vectors[ERROR, k] = vectors[CURRENT, k], 0.0
    for count in range(1, len(_EXTRAPOLATION) + 1):
        substep = step / count
        _invert_iteration_matrix(workspace.matrices, substep)
        copy_vector(vectors, CURRENT, _SUBSTEP)
        for index in range(count):
            compute_rates(program, workspace, time + index * substep, _SUBSTEP, 1)
            for row in range(state_count):
                for column in range(state_count):
                    factor = substep * workspace.matrices[1, row, column]
                    for k in range(stride):
                        change = factor * vectors[1, column * stride + k]
                        vectors[_SUBSTEP, row * stride + k] += change
        for k in range(vectors.shape[1]):
            change = vectors[_SUBSTEP, k] - vectors[CURRENT, k]
            vectors[PROPOSED, k] += _EXTRAPOLATION[count - 1] * change
            vectors[ERROR, k] += _EXTRAPOLATION_ERROR[count - 1] * change
    compute_rates(program, workspace, time + step, PROPOSED, LAST_STAGE)


@routine
def _estimate_jacobian(program: Program, workspace: Workspace, time: float) -> None:
    vectors, stride = workspace.vectors, workspace.stride
    for column in range(len(program.outputs)):
        copy_vector(vectors, CURRENT, _SUBSTEP)
        shift = 1e-8 * abs(vectors[CURRENT, column * stride]) + 1e-12 * workspace.peaks[column]
        vectors[_SUBSTEP, column * stride] += shift
        compute_rates(program, workspace, time, _SUBSTEP, 1)
        for row in range(len(program.outputs)):
            change = vectors[1, row * stride] - vectors[0, row * stride]
            workspace.matrices[0, row, column] = change / shift


@routine
def _invert_iteration_matrix(matrices: Floats, step: float) -> None:
    """Invert I - step*J by Gauss-Jordan. A zero pivot fails the step, and a shorter one follows."""
    size = matrices.shape[1]
    for row in range(size):
        for column in range(size):
            matrices[1, row, column] = (row == column) - step * matrices[0, row, column]
    for pivot in range(size):
        scale, matrices[1, pivot, pivot] = 1 / matrices[1, pivot, pivot], 1.0
        for column in range(size):
            matrices[1, pivot, column] *= scale
        for row in range(size):
            if row != pivot:
                factor, matrices[1, row, pivot] = matrices[1, row, pivot], 0.0
                for column in range(size):
                    matrices[1, row, column] -= factor * matrices[1, pivot, column]
