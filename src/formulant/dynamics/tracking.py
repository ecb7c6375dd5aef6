"""Update the state of a fitted system from new observations, with an unscented Kalman filter."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.linalg import block_diag

from formulant.arrays import Floats
from formulant.dynamics.simulation import Simulator
from formulant.dynamics.states import Start
from formulant.errors import InputError
from formulant.filters import Estimates, ModelError, SigmaPointFilter
from formulant.symbolic.ode.experiments import Experiment

_PRIOR_DRAW_COUNT = 200
# The variance that a state gains in one typical time step, relative to its squared scale.
_PROCESS_NOISES = (1e-12, 1e-6, 1e-4, 1e-2, 1.0)
_MIN_RELATIVE_VARIANCE = 1e-12


def update_start(simulator: Simulator, start: Start, observed: Experiment) -> Start:
    """Return the filtered state at the last time of `observed`. The parameters stay as fitted.

    The process noise is that under which the observations are most likely. So the filter trusts
    the equations while they predict well, and follows the observations after a disturbance.
    """
    spec, count = simulator.spec, len(simulator.spec.states)
    prior = simulator.advance_states(
        start, observed.times[0], start.draw_unknowns(_PRIOR_DRAW_COUNT)
    )
    prior = prior[np.isfinite(prior).all(axis=1)]
    scales = np.array(spec.scales)
    if len(prior) <= count:  # the old state is of no use
        prior = np.nan_to_num(observed.observations[0]) + np.vstack(
            [np.diag(scales), -np.diag(scales)]
        )
    covariance = np.atleast_2d(np.cov(prior.T)) + np.diag(_MIN_RELATIVE_VARIANCE * scales**2)

    results = []
    for variance in _PROCESS_NOISES:
        with suppress(ModelError):
            noise = np.diag(variance * scales**2)
            results.append(
                _run_filter(simulator, start, observed, prior.mean(axis=0), covariance, noise)
            )
    if not results:
        raise InputError("The system diverges between the times of `observed`.")
    best = max(results, key=lambda estimates: estimates.log_likelihood)
    variances, axes = np.linalg.eigh(best.covariances[-1] / np.outer(scales, scales))
    state_root = (axes * np.sqrt(np.maximum(variances, 0))).T * scales
    return Start(
        float(observed.times[-1]),
        np.append(best.means[-1], start.unknowns[count:]),
        block_diag(state_root, start.covariance_root[:, count:]),
        start.inputs,
    )


def _run_filter(
    simulator: Simulator,
    start: Start,
    observed: Experiment,
    mean: Floats,
    covariance: Floats,
    process_noise: Floats,
) -> Estimates:
    """A step's control is its row. Observations are divided by their standard deviation."""
    spec, entry, times = simulator.spec, simulator.entry, observed.times
    scales, fraction = np.array(spec.scales), entry.constant_noise_fraction
    shapes = fraction + (1 - fraction) * np.square(np.nan_to_num(observed.observations) / scales)
    deviations = np.sqrt(entry.noise_variances * shapes + _MIN_RELATIVE_VARIANCE * scales**2)
    parameters = start.unknowns[len(scales) :]

    @lru_cache(maxsize=1)  # all sigma points of a row share its grid
    def get_stepper(row: int) -> Callable[[Floats], Floats]:
        return simulator.create_stepper(replace(start, time=times[max(row - 1, 0)]), times[row])

    def advance_state(state: Floats, control: Floats, _step: float) -> Floats:
        return get_stepper(int(control[0]))(np.concatenate([state, parameters]))

    def observe_state(state: Floats, control: Floats) -> Floats:
        return np.asarray(state / deviations[int(control[0])])

    steps = np.diff(times, prepend=times[0] - spec.time_step) / spec.time_step
    return SigmaPointFilter(
        advance_state, observe_state, process_noise, 1.0, "sr-ukf", compile=False
    ).filter(
        observed.observations / deviations,
        mean,
        covariance,
        controls=np.arange(len(times), dtype=float),
        time_steps=steps,
    )
