"""A sigma-point filter over the weights of a network with one hidden layer and a skip connection.

The weights have no dynamics and the observation is a scalar, so the covariance root needs no
factorisation: Potter's rank-one update keeps a step at O(n²), where the general filter takes O(n³).

The weights are those of the skip connection, of the output layer, and then of each hidden unit.
The root L (P = LLᵀ) has one sigma direction in each column.
"""

import math

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.jit.compiler import kernel, routine, summing_routine

# Innovations are clipped at this many standard deviations, which bounds the effect of an outlier.
_MAX_INNOVATION = 4.0


@kernel
def filter_weights(
    rows: Floats,
    weights: Floats,
    root: Floats,
    rule: tuple[float, float, float],
    settings: tuple[float, float, float, float],
    snapshot_indices: Integers,
    snapshots: Floats,
) -> Floats:
    """Predict the last entry of each row from the others, then update on it unless it is NaN.

    `rule` is from `build_sigma_rule`. Return the predictions, and store the weights before row i in
    `snapshots[snapshot_indices[i]]`.
    """
    noise_variance, forgetting_factor, min_output, max_output = settings
    weight_count = len(weights)
    predictions, workspace = np.empty(len(rows)), np.empty((3, weight_count))
    derivatives, second_differences = workspace[0], workspace[1]
    for row in range(len(rows)):
        for i in range(weight_count):
            snapshots[snapshot_indices[row], i] = weights[i]
        output = _evaluate_sigma_points(rows[row, :-1], weights, root, rule[0], workspace)
        predictions[row] = min(max(output, min_output), max_output)
        if math.isnan(rows[row, -1]):
            continue
        mean_shift, linear_variance, residual_variance = 0.0, 0.0, noise_variance
        for j in range(weight_count):
            mean_shift += second_differences[j] / (2 * rule[0] ** 2)
            linear_variance += derivatives[j] ** 2
            residual_variance += (rule[1] * second_differences[j]) ** 2
        residual_variance += (rule[2] * mean_shift) ** 2
        variance = linear_variance + residual_variance
        if not math.isfinite(variance):
            continue
        limit = _MAX_INNOVATION * math.sqrt(variance)
        step = min(max(rows[row, -1] - output - mean_shift, -limit), limit) / variance
        # Directional forgetting: unobserved directions would otherwise suffer covariance windup.
        root_ratio = math.sqrt(residual_variance / variance / forgetting_factor)
        shrinkage = (1 - root_ratio) / linear_variance if linear_variance > 0 else 0.0
        _update_posterior(weights, root, derivatives, step, shrinkage)
    return predictions


@kernel
def invert_moving_average(rows: Floats, coefficients: Floats) -> Floats:
    """Subtract from each row, in place, `coefficients` times the whitened rows before it.

    The first `len(coefficients)` rows are already whitened. Return the last column's subtrahends.
    """
    ma_terms = np.empty(len(rows) - len(coefficients))
    for row in range(len(ma_terms)):
        ma_terms[row] = 0.0
        for i in range(len(coefficients)):
            if coefficients[i] != 0:
                ma_terms[row] += coefficients[i] * rows[row + i, -1]
                for j in range(rows.shape[1]):
                    rows[row + len(coefficients), j] -= coefficients[i] * rows[row + i, j]
    return ma_terms


@routine
def _evaluate_sigma_points(
    features: Floats, weights: Floats, root: Floats, distance: float, workspace: Floats
) -> float:
    """Return the output, with each direction's derivative and second difference in `workspace`."""
    weight_count, input_count = len(weights), len(features)
    unit_count = (weight_count - input_count) // (input_count + 1)
    derivatives, second_differences, deltas = workspace[0], workspace[1], workspace[2]
    output = _project_features(features, weights, root, 0, derivatives)
    for j in range(weight_count):
        second_differences[j] = 0.0
    for unit in range(unit_count):
        start = input_count + unit_count + unit * input_count
        activation = math.tanh(_project_features(features, weights, root, start, deltas))
        gain, gain_deltas = weights[input_count + unit], root[input_count + unit]
        output += gain * activation
        for j in range(weight_count):
            # tanh(a ± b) follows from tanh(a) and tanh(b), so one approximation serves both points.
            delta, gain_delta = _approximate_tanh(distance * deltas[j]), distance * gain_deltas[j]
            plus = (gain + gain_delta) * (activation + delta) / (1 + activation * delta)
            minus = (gain - gain_delta) * (activation - delta) / (1 - activation * delta)
            derivatives[j] += (plus - minus) * (0.5 / distance)
            second_differences[j] += plus + minus - 2 * gain * activation
    return output


@routine
def _project_features(
    features: Floats, weights: Floats, root: Floats, start: int, deltas: Floats
) -> float:
    """Multiply `features` by the weights from `start`, and into `deltas` by each direction's."""
    total = 0.0
    for j in range(len(deltas)):
        deltas[j] = 0.0
    for i in range(len(features)):
        total += features[i] * weights[start + i]
        factor, row = features[i], np.uintp(start + i)
        for j in range(len(deltas)):
            deltas[j] += factor * root[row, j]
    return total


@routine
def _update_posterior(
    weights: Floats, root: Floats, derivatives: Floats, step: float, shrinkage: float
) -> None:
    for i in range(len(weights)):
        covariance = _compute_dot_product(root[i], derivatives)
        weights[i] += step * covariance
        factor = shrinkage * covariance
        for j in range(len(weights)):
            root[i, j] -= factor * derivatives[j]


@summing_routine
def _compute_dot_product(first: Floats, second: Floats) -> float:
    # `np.dot` would import SciPy, which takes longer than most predictions.
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@routine
def _approximate_tanh(x: float) -> float:
    """Evaluate a Padé approximant, which vectorises: within 1e-8 up to 1.5, and below 1."""
    x = min(max(x, -4.0), 4.0)
    square = x * x
    numerator = 135135 + square * (17325 + square * (378 + square))
    return x * numerator / (135135 + square * (62370 + square * (3150 + 28 * square)))
