"""Parameter estimation: without a hidden state, by a joint filter, or by dual filters.

Parameters follow a random walk whose covariance per step is `drift`; 0 means constant. With
`time_steps`, it is per unit of time.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.filters import checks
from formulant.filters.filter import SigmaPointFilter
from formulant.filters.model import Function, count_positional_parameters
from formulant.filters.tracker import Estimates
from formulant.filters.variants import Kind

Gaussian = tuple[ArrayLike, ArrayLike]  # a mean and a covariance

_RELATIVE_PERTURBATION = 1e-6


def estimate_parameters(
    model: Function,
    inputs: ArrayLike,
    outputs: ArrayLike,
    parameters: Gaussian,
    R: ArrayLike,
    *,
    drift: ArrayLike = 0.0,
    time_steps: ArrayLike | None = None,
    kind: Kind = "ukf",
) -> Estimates:
    """Estimate the parameters p of `output = model(p, input) + noise` recursively.

    Parameters
    ----------
    model : callable
        `model(p, input)` returns the expected output.
    inputs, outputs : array_like
        One row per step. NaN marks a missing output.
    parameters : tuple of (mean, covariance)
        The prior of the parameters.
    R : array_like
        The covariance of the output noise.
    drift : array_like, default 0
        The covariance of the parameters' random walk, per unit of time. 0 means constant.
    time_steps : float or array_like, optional
        The duration of each step, which is 1 by default.
    kind : {"ukf", "cdkf", "sr-ukf", "sr-cdkf"}, default "ukf"
        The filter variant.

    Returns
    -------
    Estimates
        The parameters after each row.
    """
    kalman = SigmaPointFilter(_identity, model, drift, R, kind)
    return kalman.filter(outputs, *parameters, controls=inputs, time_steps=time_steps)


def estimate_jointly(
    model: SigmaPointFilter,
    observations: ArrayLike,
    state: Gaussian,
    parameters: Gaussian,
    *,
    drift: ArrayLike = 0.0,
    controls: ArrayLike | None = None,
    time_steps: ArrayLike | None = None,
) -> tuple[Estimates, Estimates]:
    """Estimate states and parameters with one filter, which tracks their cross-covariance.

    Parameters
    ----------
    model : SigmaPointFilter
        Its functions are `transition(x, p)` and `observe(x)` or `observe(x, p)`, where p holds the
        parameters and then any controls. With `time_steps`, the first is `transition(x, p, dt)`.
    observations : array_like
        One row per step. NaN marks a missing value.
    state, parameters : tuple of (mean, covariance)
        The priors of the state and of the parameters.
    drift : array_like, default 0
        The covariance of the parameters' random walk, per unit of time. 0 means constant.
    controls, time_steps : array_like, optional
        The control input and the duration of each step.

    Returns
    -------
    states, parameters : Estimates
        The marginal estimates after each row.
    """
    means = checks.to_vector("state", state[0]), checks.to_vector("parameters", parameters[0])
    size, parameter_count = len(means[0]), len(means[1])
    transition, observe = _adapt_signatures(model, time_steps is not None)

    def joint_transition(augmented: Floats, context: Floats, dt: float) -> Floats:
        next_state = augmented.copy()
        next_state[:size] = transition(
            augmented[:size], np.concatenate((augmented[size:], context[1:])), dt
        )
        return next_state

    def joint_observe(augmented: Floats, context: Floats) -> Any:
        return observe(augmented[:size], np.concatenate((augmented[size:], context[1:])))

    def build_block_diagonal(*blocks: tuple[str, ArrayLike]) -> Floats:
        root = np.zeros((size + parameter_count, size + parameter_count))
        root[:size, :size] = checks.factor_covariance(*blocks[0], size)
        root[size:, size:] = checks.factor_covariance(*blocks[1], parameter_count)
        return root.T @ root

    def compute_noise(dt: float) -> Floats:
        process_noise = model.Q(dt) if callable(model.Q) else model.Q
        return build_block_diagonal(
            ("Q", process_noise), ("drift", dt * checks.to_array("drift", drift))
        )

    values = checks.to_matrix("observations", observations, allow_missing=True)
    noise = compute_noise if callable(model.Q) else compute_noise(1.0)
    joint = replace(model, transition=joint_transition, observe=joint_observe, Q=noise).filter(
        values,
        np.concatenate(means),
        build_block_diagonal(("state[1]", state[1]), ("parameters[1]", parameters[1])),
        # A leading column keeps the calls the same with and without controls.
        controls=np.column_stack([np.zeros(len(values)), _to_controls(controls, len(values))]),
        time_steps=checks.to_time_steps(time_steps, len(values)),
    )
    states, estimates = (
        replace(joint, means=joint.means[:, part], covariances=joint.covariances[:, part, part])
        for part in (slice(size), slice(size, None))
    )
    return states, estimates


def estimate_dually(
    model: SigmaPointFilter,
    observations: ArrayLike,
    state: Gaussian,
    parameters: Gaussian,
    *,
    drift: ArrayLike = 0.0,
    controls: ArrayLike | None = None,
    time_steps: ArrayLike | None = None,
) -> tuple[Estimates, Estimates]:
    """Estimate states and parameters with two filters, each given the other's latest mean.

    Parameters
    ----------
    model, observations, state, parameters, drift, controls, time_steps
        As for `estimate_jointly`.

    Returns
    -------
    states, parameters : Estimates
        The estimates of the two filters after each row, each with that filter's log-likelihood.
    """
    transition, observe = _adapt_signatures(model, time_steps is not None)
    model = replace(model, transition=transition)
    states, prior_mean = model.start(*state), checks.to_vector("parameters", parameters[0])
    size, parameter_count = len(states.mean), len(prior_mean)
    # A parameter also acts through the earlier states. A copy of the state filter for each
    # parameter, run with that parameter perturbed, gives the sensitivity by finite differences.
    perturbed_filters = [model.start(*state) for _ in range(parameter_count)]
    root = checks.factor_covariance("parameters[1]", parameters[1], parameter_count)
    perturbations = _RELATIVE_PERTURBATION * (np.linalg.norm(root, axis=0) + np.abs(prior_mean))
    perturbations[perturbations == 0] = _RELATIVE_PERTURBATION

    def predict_observation(candidate: Floats, context: Floats) -> Any:
        """`context` holds the last state, its sensitivities, and the arguments of `transition`."""
        state_mean = context[:size].copy()
        arguments = context[size * (parameter_count + 1) : -1].copy()
        for i in range(parameter_count):
            state_mean += (candidate[i] - arguments[i]) * context[size * (i + 1) : size * (i + 2)]
            arguments[i] = candidate[i]
        state_mean[:] = transition(state_mean, arguments, context[-1])
        return observe(state_mean, arguments)

    parameter_filter = replace(
        model, transition=_identity, observe=predict_observation, Q=drift, state_angles=()
    ).start(*parameters)
    values = checks.to_matrix("observations", observations, allow_missing=True)
    angles = list(model.state_angles)
    history: list[list[Floats]] = [[], [], [], []]
    durations = checks.to_time_steps(time_steps, len(values))
    for value, control, dt in zip(
        values, _to_controls(controls, len(values)), durations, strict=True
    ):
        arguments = np.concatenate([parameter_filter.mean, control])
        offsets = np.array([perturbed.mean for perturbed in perturbed_filters]) - states.mean
        offsets[:, angles] = np.sin(offsets[:, angles])  # small angles, modulo 2π
        sensitivities = offsets / perturbations[:, None]
        parameter_filter.step(
            value, np.concatenate([states.mean, *sensitivities, arguments, [dt]]), dt
        )
        states.step(value, arguments, dt)
        for perturbed, perturbation in zip(
            perturbed_filters,
            perturbations[:, None] * np.eye(parameter_count, len(arguments)),
            strict=True,
        ):
            perturbed.step(value, arguments + perturbation, dt)
        latest = states.mean, states.covariance, parameter_filter.mean, parameter_filter.covariance
        for column, item in zip(history, latest, strict=True):
            column.append(item)
    columns = [np.array(column) for column in history]
    return (
        Estimates(columns[0], columns[1], states.log_likelihood, states.paths),
        Estimates(columns[2], columns[3], parameter_filter.log_likelihood, parameter_filter.paths),
    )


def _identity(parameters: Floats) -> Floats:
    return parameters


def _adapt_signatures(model: SigmaPointFilter, has_time_steps: bool) -> tuple[Function, Function]:
    """Return the model's functions as `transition(x, p, dt)` and `observe(x, p)`."""
    transition, observe = model.transition, model.observe
    if count_positional_parameters(transition)[1] < 2 + has_time_steps:
        expected = "x, p" + ", dt" * has_time_steps
        raise InputError(f"`transition` takes too few arguments: write transition({expected}).")
    return (
        transition if has_time_steps else lambda x, p, _dt: transition(x, p),
        observe if count_positional_parameters(observe)[0] > 1 else lambda x, _p: observe(x),
    )


def _to_controls(controls: ArrayLike | None, row_count: int) -> Floats:
    return (
        np.empty((row_count, 0))
        if controls is None
        else checks.to_matrix("controls", controls, row_count)
    )
