"""Integrate a system through the rows of its experiments, with adaptive steps.

With a gain above 0 this is a constant-gain filter: each observation moves its state by that
fraction of the residual. That keeps a poor system near the data, and smooths the loss.
"""

import math
from typing import NamedTuple

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.jit.compiler import kernel, routine
from formulant.symbolic.ode.kernels import steppers
from formulant.symbolic.ode.kernels.steppers import CURRENT, ERROR, PROPOSED, Workspace
from formulant.symbolic.ode.opcodes import Program

# The explicit method is stable up to about 3.3. After this many steps near that, it is replaced.
_STABILITY_LIMIT, _MAX_UNSTABLE_STEPS = 2.5, 25
_IMPLICIT_STEP_COST = 3


class Grid(NamedTuple):
    """The rows of all experiments, each in order of time."""

    times: Floats
    offsets: Integers  # the first row of each experiment, and then the row count
    observations: Floats  # (row, state), with NaN where there is none
    drivers: Floats  # (row, time or input, power): the cubic from this row to the next
    scales: Floats  # the typical magnitude of each state


class Control(NamedTuple):
    gain: float
    tolerance: float  # relative, for each step
    max_steps: int


@kernel
def integrate_system(
    program: Program,
    grid: Grid,
    control: Control,
    initial_states: Floats,
    parameters: Floats,
    trajectory: Floats,
) -> int:
    """Fill `trajectory` (row, state, stride) with the states before each row's correction.

    Return the number of steps. After a failure the remaining states are NaN.
    """
    state_count, stride = trajectory.shape[1:]
    workspace = Workspace(
        np.zeros(len(program.registers) * stride),
        np.zeros((steppers.VECTOR_COUNT, state_count * stride)),
        np.empty((2, state_count, state_count)),
        np.empty(grid.drivers.shape[1:]),
        np.empty(state_count),
        stride,
        state_count + len(parameters),
    )
    for index in range(len(program.registers)):
        workspace.registers[index * stride] = program.registers[index]
    for index in range(state_count, workspace.first_driver):
        workspace.registers[index * stride] = parameters[index - state_count]
        if stride > 1:
            workspace.registers[index * stride + 1 + index] = 1.0
    for row in range(len(trajectory)):
        for state in range(state_count):
            trajectory[row, state, 0] = np.nan
    step_count, max_scale = 0, 0.0
    for scale in grid.scales:
        max_scale = max(max_scale, scale)
    for experiment in range(len(initial_states)):
        for state in range(state_count):
            for k in range(1, stride):
                workspace.vectors[CURRENT, state * stride + k] = k == 1 + state
            workspace.vectors[CURRENT, state * stride] = initial_states[experiment, state]
            workspace.peaks[state] = max(abs(initial_states[experiment, state]), 1e-6 * max_scale)
        step_count, is_complete = _integrate_experiment(
            program, grid, control, workspace, experiment, step_count, trajectory
        )
        if not is_complete:
            break
    return step_count


@routine
def _integrate_experiment(
    program: Program,
    grid: Grid,
    control: Control,
    workspace: Workspace,
    experiment: int,
    step_count: int,
    trajectory: Floats,
) -> tuple[int, bool]:
    vectors, end = workspace.vectors, grid.offsets[experiment + 1]
    step_size, unstable_count = math.inf, 0
    for row in range(grid.offsets[experiment], end):
        _record_row(grid, control.gain, workspace, row, trajectory)
        time, duration = 0.0, grid.times[min(row + 1, end - 1)] - grid.times[row]
        if duration > 0:
            steppers.compute_rates(program, workspace, time, CURRENT, 0)
        while time < duration:
            step = min(step_size, duration - time)
            if step_count >= control.max_steps or time + step == time or step < 1e-30 * duration:
                return step_count, False
            stiffness = 0.0
            if unstable_count < _MAX_UNSTABLE_STEPS:
                stiffness = steppers.take_explicit_step(program, workspace, time, step)
                step_count += 1
            else:
                steppers.take_implicit_step(program, workspace, time, step)
                step_count += _IMPLICIT_STEP_COST
            error = _compute_error_norm(workspace) / control.tolerance
            next_size = step * min(max(0.9 * (error + 1e-10) ** -0.2, 0.1), 5.0)
            if error > 1:
                step_size = next_size
                continue
            unstable_count += stiffness > _STABILITY_LIMIT
            # A step that the row cut short says little about the size that is possible.
            step_size = max(next_size, step_size) if step < step_size else next_size
            time = duration if step == duration - time else time + step
            steppers.copy_vector(vectors, PROPOSED, CURRENT)
            steppers.copy_vector(vectors, steppers.LAST_STAGE, 0)
    return step_count, True


@routine
def _record_row(
    grid: Grid, gain: float, workspace: Workspace, row: int, trajectory: Floats
) -> None:
    """Store the current state, correct it toward the row's observations, and load its drivers."""
    vectors, stride = workspace.vectors, workspace.stride
    for state in range(trajectory.shape[1]):
        for k in range(stride):
            trajectory[row, state, k] = vectors[CURRENT, state * stride + k]
        workspace.peaks[state] = max(workspace.peaks[state], abs(trajectory[row, state, 0]))
        if gain > 0 and not math.isnan(grid.observations[row, state]):
            for k in range(stride):
                vectors[CURRENT, state * stride + k] *= 1 - gain
            vectors[CURRENT, state * stride] += gain * grid.observations[row, state]
    for index in range(len(workspace.drivers)):
        for power in range(4):
            workspace.drivers[index, power] = grid.drivers[row, index, power]


@routine
def _compute_error_norm(workspace: Workspace) -> float:
    """Return the largest relative error of a state, or infinity if one is undefined."""
    vectors, norm = workspace.vectors, 0.0
    for state in range(len(workspace.peaks)):
        k = state * workspace.stride
        if not math.isfinite(vectors[PROPOSED, k] + vectors[ERROR, k]):
            return math.inf
        magnitude = max(abs(vectors[CURRENT, k]), abs(vectors[PROPOSED, k]))
        norm = max(norm, abs(vectors[ERROR, k]) / (magnitude + 1e-3 * workspace.peaks[state]))
    return norm


@kernel
def propagate_forcings(
    grid: Grid, gain: float, transitions: Floats, loads: Floats, forcings: Floats
) -> Floats:
    """Return the first-order response (state, row, forcing) to each column of `forcings`.

    From a row to the next, the response is multiplied by `transitions`, and gains `loads` times the
    mean of the forcing at both rows.
    """
    row_count, state_count = loads.shape
    responses = np.zeros((state_count, row_count, forcings.shape[1]))
    for experiment in range(len(grid.offsets) - 1):
        for row in range(grid.offsets[experiment], grid.offsets[experiment + 1] - 1):
            for state in range(state_count):
                target, load = responses[state, row + 1], loads[row, state] / 2
                for k in range(len(target)):
                    target[k] = load * (forcings[row, k] + forcings[row + 1, k])
                for other in range(state_count):
                    factor, source = transitions[row, state, other], responses[other, row]
                    if not math.isnan(grid.observations[row, other]):
                        factor *= 1 - gain
                    for k in range(len(target)):
                        target[k] += factor * source[k]
    return responses
