"""The forward and backward passes, for all four variants.

Conditioning the state x on a quantity y is one reduction. The root of the joint covariance of
(y, x) is [[S, W], [0, U]]: S is the root of y's covariance, U is that of x given y, and the mean
of x moves by Wᵀ·S⁻ᵀ·(y - ŷ). In the filter y is the observation; in the smoother, the next state.
"""

import math

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.filters.kernels.cholesky import triangularize, whiten
from formulant.jit.callbacks import invoke_callback
from formulant.jit.compiler import kernel, routine

# The spread of the sigma points, and the weights of the second differences and the mean's shift.
SigmaRule = tuple[float, float, float]
# A callback's address, and the indices of its outputs that are angles.
KernelCallback = tuple[int, Integers]
# The sigma points, their outputs, the outputs' mean, the stack and its root.
Workspace = tuple[Floats, Floats, Floats, Floats, Floats]

# The transition, the observation, the rule, whether to reduce by QR, and the root of R.
Model = tuple[KernelCallback, KernelCallback, SigmaRule, bool, Floats]
# By row: the root of Q, the context, the observation, and output arrays for the mean and the root.
Rows = tuple[Floats, Floats, Floats, Floats, Floats]

SUCCEEDED, TRANSITION_FAILED, OBSERVE_FAILED = range(3)


@kernel
def filter_rows(model: Model, rows: Rows, mean: Floats, root: Floats) -> tuple[int, int, float]:
    """Predict and update for each row, updating `mean` and `root` in place and recording them.

    There is one root of Q for all rows or one for each; without any, nothing is predicted.
    Return a status, the completed row count and the log-likelihood. After a failure, `mean` and
    `root` are those that the function failed on.
    """
    size, output_count = len(mean), len(model[4])
    prediction, update = (
        _allocate_workspace(size, size, size),
        _allocate_workspace(size, output_count, output_count + size),
    )
    return _filter_rows(model, rows, mean, root, prediction, update)


@routine
def _filter_rows(
    model: Model, rows: Rows, mean: Floats, root: Floats, prediction: Workspace, update: Workspace
) -> tuple[int, int, float]:
    transition, observe, rule, use_qr, noise_root = model
    process_roots, contexts, observations, means, roots = rows
    log_likelihood = 0.0
    for row in range(len(observations)):
        if len(process_roots):
            noise = process_roots[min(row, len(process_roots) - 1)]
            if not _propagate_gaussian(
                transition, rule, mean, root, contexts[row], noise, prediction
            ):
                return TRANSITION_FAILED, row, log_likelihood
            triangularize(prediction[3], root, use_qr)
            for i in range(len(mean)):
                mean[i] = prediction[2][i]
        if _has_observed_value(observations[row]):
            if not _propagate_gaussian(
                observe, rule, mean, root, contexts[row], noise_root, update
            ):
                return OBSERVE_FAILED, row, log_likelihood
            log_likelihood += _condition_state(
                observations[row], observe, mean, root, use_qr, update
            )
        _record_state(mean, root, transition, means[row], roots[row])
    return SUCCEEDED, len(observations), log_likelihood


@kernel
def smooth_rows(model: Model, rows: Rows) -> int:
    """Smooth filtered states in place, backwards from the last row, which is already smoothed.

    Return the row whose transition failed, or 0.
    """
    transition, _, rule, use_qr, _ = model
    process_roots, contexts, _, means, roots = rows
    size = means.shape[1]
    workspace = _allocate_workspace(size, size, 2 * size)
    joint, stack = workspace[4], np.empty((2 * size, size))
    for row in range(len(means) - 1, 0, -1):
        mean, root, noise = means[row - 1], roots[row - 1], process_roots[row % len(process_roots)]
        if not _propagate_gaussian(transition, rule, mean, root, contexts[row], noise, workspace):
            return row
        _condition_state(means[row], transition, mean, root, use_qr, workspace)
        # The smoothed covariance of the next state propagates back through the same gain.
        for i in range(size):
            for j in range(size):
                workspace[2][j] = roots[row, i, j]
                stack[i, j], stack[size + i, j] = root[i, j], 0.0
            _apply_gain(joint, workspace[2], stack[size + i])
        triangularize(stack, root, use_qr)
        _record_state(mean, root, transition, mean, root)
    return 0


@kernel
def _allocate_workspace(size: int, output_count: int, column_count: int) -> Workspace:
    point_count = 2 * size + 1
    return (
        np.empty((point_count, size)),
        np.empty((point_count, output_count)),
        np.empty(output_count),
        np.empty((point_count + output_count, column_count)),
        np.empty((column_count, column_count)),
    )


@routine
def _compute_sigma_points(mean: Floats, root: Floats, spread: float, points: Floats) -> None:
    size = len(mean)
    for j in range(size):
        points[0, j] = mean[j]
    for i in range(size):
        for j in range(size):
            points[1 + i, j] = mean[j] + spread * root[i, j]
            points[1 + size + i, j] = mean[j] - spread * root[i, j]


@routine
def _propagate_gaussian(
    function: KernelCallback,
    rule: SigmaRule,
    mean: Floats,
    root: Floats,
    context: Floats,
    noise_root: Floats,
    workspace: Workspace,
) -> bool:
    """Propagate a Gaussian and add noise. Write the mean and the first columns of the stack."""
    address, angles = function
    spread, curvature, centre = rule
    points, outputs, expected, stack, _ = workspace
    size, output_count = len(mean), len(expected)
    _compute_sigma_points(mean, root, spread, points)
    if not invoke_callback(address, points, outputs, context):
        return False
    for j in angles:
        for i in range(1, len(outputs)):
            outputs[i, j] = outputs[0, j] + _wrap_angle(outputs[i, j] - outputs[0, j])
    difference_weight = 0.5 / spread
    for j in range(output_count):
        expected[j] = 0.0
    for i in range(size):
        for j in range(output_count):
            plus, minus = (
                outputs[1 + i, j] - outputs[0, j],
                outputs[1 + size + i, j] - outputs[0, j],
            )
            stack[i, j] = difference_weight * (plus - minus)
            stack[size + i, j] = curvature * (plus + minus)
            expected[j] += plus + minus
    for j in range(output_count):
        shift = expected[j] * difference_weight / spread
        if not math.isfinite(shift * shift):
            return False
        stack[2 * size, j] = centre * shift
        expected[j] = outputs[0, j] + shift
    for i in range(output_count):
        for j in range(output_count):
            stack[2 * size + 1 + i, j] = noise_root[i, j]
    return True


@routine
def _condition_state(
    value: Floats,
    function: KernelCallback,
    mean: Floats,
    root: Floats,
    use_qr: bool,
    workspace: Workspace,
) -> float:
    """Condition the state on `value` of the last transformed output. Return its log-density."""
    _, _, innovation, stack, joint = workspace
    size, output_count = len(mean), len(value)
    for i in range(len(stack)):
        for j in range(size):
            stack[i, np.uintp(output_count + j)] = root[i, j] if i < size else 0.0
    for j in range(output_count):
        innovation[j] = value[j] - innovation[j]
        if math.isnan(value[j]):
            innovation[j] = 0.0
            for i in range(len(stack)):
                stack[i, j] = 0.0
    for j in function[1]:
        innovation[j] = _wrap_angle(innovation[j])
    triangularize(stack, joint, use_qr)
    _apply_gain(joint, innovation, mean)
    for i in range(size):
        for j in range(size):
            root[i, j] = joint[output_count + i, np.uintp(output_count + j)]
    log_density = 0.0
    for j in range(output_count):
        if joint[j, j] > 0:
            log_density -= 0.5 * innovation[j] ** 2 + math.log(math.sqrt(math.tau) * joint[j, j])
    return log_density


@routine
def _apply_gain(joint: Floats, innovation: Floats, state: Floats) -> None:
    """Add the Kalman gain times the innovation to the state. Whitens `innovation` in place."""
    whiten(joint, innovation)
    output_count = len(innovation)
    for i in range(output_count):
        for j in range(len(state)):
            state[j] += innovation[i] * joint[i, np.uintp(output_count + j)]


@routine
def _record_state(
    mean: Floats, root: Floats, transition: KernelCallback, mean_copy: Floats, root_copy: Floats
) -> None:
    for j in transition[1]:
        mean[j] = _wrap_angle(mean[j])
    for i in range(len(mean)):
        mean_copy[i] = mean[i]
        for j in range(len(mean)):
            root_copy[i, j] = root[i, j]


@routine
def _has_observed_value(observation: Floats) -> bool:
    observed = False
    for value in observation:
        observed |= not math.isnan(value)
    return observed


@routine
def _wrap_angle(angle: float) -> float:
    return float(angle - math.tau * np.floor(angle / math.tau + 0.5))
