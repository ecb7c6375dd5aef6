"""Levenberg-Marquardt on integrated trajectories, with an unknown noise variance for each state.

The unknowns of an experiment are its initial states and then the shared parameters. Eliminating
the former makes an iteration linear in the number of experiments. The loop is compiled with the
integrator: in `regression.solver`, NumPy's overhead per iteration would exceed an integration.
"""

import math

import numpy as np

from formulant.arrays import Floats
from formulant.jit.compiler import kernel, routine
from formulant.symbolic.ode.kernels.integration import Control, Grid, integrate_system
from formulant.symbolic.ode.opcodes import Program

_MIN_VARIANCE = 1e-18  # of weighted residuals, which are relative to the scale of their state
_MAX_DAMPING = 1e6


@kernel
def minimize_deviance(
    program: Program,
    grid: Grid,
    control: Control,
    weights: Floats,
    bounds: Floats,
    unknowns: Floats,
    max_iterations: int,
    min_improvement: float,
) -> tuple[Floats, Floats, int]:
    """Improve `unknowns` (experiment, unknown) in place, within `bounds` (lower or upper, unknown).

    Return the trajectory with its sensitivities, the normal equations of each experiment with the
    gradient as their last column, and the number of integration steps.
    """
    (experiment_count, size), state_count = unknowns.shape, len(program.outputs)
    trajectory = np.empty((len(grid.times), state_count, size + 1))
    trial_trajectory, trial = np.empty_like(trajectory), unknowns.copy()
    blocks = np.zeros((experiment_count, size, size + 1))
    factors, reduced = np.empty_like(blocks), np.empty((1, size, size + 1))
    initial_states, variances = np.empty((experiment_count, state_count)), np.empty(state_count)
    deviance, damping, step_count = math.inf, 1e-3, 0
    for iteration in range(max_iterations + 1):
        _copy_columns(trial, initial_states)
        parameters = trial[0, state_count:]
        step_count += integrate_system(
            program, grid, control, initial_states, parameters, trial_trajectory
        )
        trial_deviance = _compute_deviance(grid, weights, trial_trajectory, variances)
        if iteration == 0 or trial_deviance < deviance:
            deviance, damping = trial_deviance, max(damping / 10, 1e-12)
            trajectory, trial_trajectory = trial_trajectory, trajectory
            _copy_columns(trial, unknowns)
            if not math.isfinite(deviance):
                break
            _accumulate_blocks(grid, weights, trajectory, variances, blocks)
        else:
            damping = max(damping * 10, 1e-5)
        # The undamped step tells what is left to gain; a damped one would stop in a long valley.
        arguments = blocks, factors, reduced, bounds, unknowns, trial, state_count
        if damping > _MAX_DAMPING or not _solve_step(*arguments, 1e-12) > min_improvement:
            break
        _solve_step(*arguments, damping)
    return trajectory, blocks, step_count


@routine
def _copy_columns(source: Floats, target: Floats) -> None:
    for row in range(target.shape[0]):
        for column in range(target.shape[1]):
            target[row, column] = source[row, column]


@routine
def _compute_deviance(grid: Grid, weights: Floats, trajectory: Floats, variances: Floats) -> float:
    """Fill `variances`, and return the negative log-likelihood at them, up to a constant."""
    deviance = 0.0
    for state in range(len(variances)):
        total, count = 0.0, 0
        for row in range(len(weights)):
            if weights[row, state] > 0:
                residual = grid.observations[row, state] - trajectory[row, state, 0]
                total, count = total + weights[row, state] * residual**2, count + 1
        variances[state] = total / max(count, 1) + _MIN_VARIANCE
        deviance += count / 2 * math.log(variances[state])
    return deviance


@routine
def _accumulate_blocks(
    grid: Grid, weights: Floats, trajectory: Floats, variances: Floats, blocks: Floats
) -> None:
    size = blocks.shape[1]
    for experiment in range(len(blocks)):
        block = blocks[experiment]
        for i in range(size):
            for j in range(size + 1):
                block[i, j] = 0.0
        for row in range(grid.offsets[experiment], grid.offsets[experiment + 1]):
            for state in range(len(variances)):
                if weights[row, state] > 0:
                    gradient = trajectory[row, state, 1:]
                    residual = grid.observations[row, state] - trajectory[row, state, 0]
                    weight = weights[row, state] / variances[state]
                    for i in range(size):
                        factor = weight * gradient[i]
                        for j in range(size):
                            block[i, j] += factor * gradient[j]
                        block[i, size] += factor * residual


@routine
def _solve_step(
    blocks: Floats,
    factors: Floats,
    reduced: Floats,
    bounds: Floats,
    unknowns: Floats,
    trial: Floats,
    state_count: int,
    damping: float,
) -> float:
    """Write the damped Gauss-Newton step's end to `trial`, and return its predicted improvement."""
    size, improvement = blocks.shape[1], 0.0
    for experiment in range(len(blocks)):
        _copy_columns(blocks[experiment], factors[experiment])
        for i in range(size):
            factors[experiment, i, i] *= 1 + damping
        improvement += _eliminate(factors[experiment], bounds, unknowns[experiment], 0, state_count)
        for i in range(state_count, size):
            for j in range(state_count, size + 1):
                total = reduced[0, i, j] if experiment else 0.0
                reduced[0, i, j] = total + factors[experiment, i, j]
    improvement += _eliminate(reduced[0], bounds, unknowns[0], state_count, size)
    for experiment in range(len(blocks)):
        for i in range(size - 1, -1, -1):
            row = factors[experiment, i] if i < state_count else reduced[0, i]
            step = row[size]
            for j in range(i + 1, size):
                step -= row[j] * (trial[experiment, j] - unknowns[experiment, j])
            value = unknowns[experiment, i] + step / row[i]
            trial[experiment, i] = min(max(value, bounds[0, i]), bounds[1, i])
    return improvement


@routine
def _eliminate(block: Floats, bounds: Floats, values: Floats, start: int, end: int) -> float:
    """Eliminate the unknowns from `start` to `end`. One at an active bound gets no step."""
    size, improvement = len(block), 0.0
    for i in range(start, end):
        gradient = block[i, size]
        is_active = values[i] <= bounds[0, i] if gradient < 0 else values[i] >= bounds[1, i]
        if is_active or not block[i, i] > 0:
            block[i, i] = math.inf
            continue
        improvement += gradient**2 / block[i, i] / 2
        for row in range(i + 1, size):
            factor = block[row, i] / block[i, i]
            for column in range(i + 1, size + 1):
                block[row, column] -= factor * block[i, column]
    return improvement
