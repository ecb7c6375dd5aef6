"""The local fit of a system's parameters and initial states to its measurements."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.ode.experiments import Measurements
from formulant.symbolic.ode.kernels.integration import Control, integrate_system
from formulant.symbolic.ode.kernels.least_squares import minimize_deviance
from formulant.symbolic.ode.noise import Noise, compute_weights, estimate_noise
from formulant.symbolic.ode.system import System

GAINS = (0.9, 0.4, 0.1, 0.0)
"""The gains of the filter, from one that follows the data to the free-running simulation."""

_STEPS_PER_ROW, _EXTRA_STEPS = 6, 600  # the step limit at a tolerance of `_MAX_TOLERANCE`
_MIN_TOLERANCE, _MAX_TOLERANCE = 1e-10, 1e-4
_TOLERANCE_PER_NOISE = 1e-3
_SETTLED_NATS = 0.02
FILTER_PENALTY = 5.0  # nats, for a gain above 0
_PRIOR_WIDTH = 2.0  # of a parameter, relative to its value
# A unit of work is about a millisecond.
_WORK_PER_CALL, _WORK_PER_OPERATION = 0.5, 2.4e-6


@dataclass(frozen=True, eq=False)
class TrajectoryFit:
    system: System
    data: Measurements
    gain: float
    unknowns: Floats  # (experiment, initial states and then parameters)
    trajectory: Floats  # (row, state, the value and then its derivative by each unknown)
    information: Floats  # (experiment, unknown, unknown)
    noise: Noise
    weights: Floats  # (row, state), as `noise` gives them along the trajectory

    @property
    def states(self) -> Floats:
        return self.trajectory[:, :, 0]

    @property
    def initial_states(self) -> Floats:
        return self.unknowns[:, : len(self.system.states)]

    @property
    def values(self) -> dict[str, float]:
        values = self.unknowns[0, len(self.system.states) :].tolist()
        return dict(zip(self.system.parameters, values, strict=True))

    @property
    def tolerance(self) -> float:
        """The accuracy of integration that this level of noise needs."""
        deviation = math.sqrt(self.noise.variances[self.data.counts > 0].min())
        return min(max(_TOLERANCE_PER_NOISE * deviation, _MIN_TOLERANCE), _MAX_TOLERANCE)

    @property
    def description_length(self) -> float:
        """The nats of the data and the unknowns, by Laplace's approximation of the evidence."""
        return self.noise.deviance + self._posterior[0] + FILTER_PENALTY * (self.gain > 0)

    @property
    def covariance(self) -> Floats:
        """The covariance of the parameters under the weak prior of `description_length`."""
        return self._posterior[1]

    @cached_property
    def _posterior(self) -> tuple[float, Floats]:
        count = len(self.system.states)
        widths = np.append(self.data.grid.scales, _PRIOR_WIDTH * np.abs(self.unknowns[0, count:]))
        widths[self.system.bounds[0] == self.system.bounds[1]] = 0
        blocks = self.information * np.outer(widths, widths)
        blocks *= 1 + 1e-12 * np.eye(len(widths))  # rounding must not make them indefinite
        local, coupling = blocks[:, :count, :count] + np.eye(count), blocks[:, :count, count:]
        reduced = blocks[:, count:, count:] - coupling.mT @ np.linalg.solve(local, coupling)
        shared = reduced.sum(axis=0) + np.eye(len(widths) - count)
        penalty = (np.linalg.slogdet(local)[1].sum() + np.linalg.slogdet(shared)[1]) / 2
        return float(penalty), np.linalg.inv(shared) * np.outer(widths[count:], widths[count:])


class TrajectoryFitter:
    """Fits systems to `data`, and counts the work that it does."""

    def __init__(self, data: Measurements, step_factor: float = 1.0) -> None:
        self.data, self.work = data, 0.0
        self._max_steps = step_factor * (_STEPS_PER_ROW * len(data.grid.times) + _EXTRA_STEPS)
        self._constant_weights = compute_weights(data, np.zeros(data.is_observed.shape), 1.0)

    def simulate_states(
        self, system: System, unknowns: Floats, gain: float, tolerance: float = _MAX_TOLERANCE
    ) -> Floats:
        """Return the states (row, state), with NaN from where the integration failed."""
        count = len(system.states)
        trajectory = np.empty((len(self.data.grid.times), count, 1))
        step_count = integrate_system(
            system.program,
            self.data.grid,
            self._create_control(gain, tolerance),
            np.ascontiguousarray(unknowns[:, :count]),
            unknowns[0, count:].copy(),
            trajectory,
        )
        self._count_work(system, step_count, 0, 0.05)
        return trajectory[:, :, 0]

    @np.errstate(all="ignore")
    def fit_system(
        self,
        system: System,
        unknowns: Floats,
        gain: float,
        reference: TrajectoryFit | None = None,
        *,
        tolerance: float = _MAX_TOLERANCE,
        max_iterations: int = 15,
        min_improvement: float = 0.03,
    ) -> TrajectoryFit | None:
        """Descend from `unknowns`, with the weights and the tolerance of `reference`.

        Return None if the system cannot be integrated from there.
        """
        unknowns = np.clip(unknowns, *system.bounds)
        trajectory, blocks, step_count = minimize_deviance(
            system.program,
            self.data.grid,
            self._create_control(gain, reference.tolerance if reference else tolerance),
            reference.weights if reference else self._constant_weights,
            system.bounds,
            unknowns,
            max_iterations,
            min_improvement,
        )
        self._count_work(system, step_count, unknowns.shape[1], _WORK_PER_CALL)
        if not (np.abs(trajectory).max() < 1e100 and np.isfinite(blocks).all()):
            return None
        noise = estimate_noise(self.data, trajectory[:, :, 0])
        weights = compute_weights(self.data, trajectory[:, :, 0], noise.constant_fraction)
        return TrajectoryFit(
            system, self.data, gain, unknowns, trajectory, blocks[..., :-1], noise, weights
        )

    def refit_system(self, fit: TrajectoryFit, gain: float) -> TrajectoryFit | None:
        return self.fit_system(fit.system, fit.unknowns, gain, fit)

    def lower_gain(self, fit: TrajectoryFit) -> list[TrajectoryFit]:
        """Return `fit` and its continuation through the lower gains, as far as that succeeds."""
        fits = [fit]
        for gain in GAINS[GAINS.index(fit.gain) + 1 :]:
            if (lowered := self.refit_system(fits[-1], gain)) is None:
                break
            fits.append(lowered)
        return fits

    def converge_fit(self, fit: TrajectoryFit) -> TrajectoryFit:
        """Converge fully, with weights that agree with the trajectory."""
        for _ in range(4):
            refitted = self.fit_system(
                fit.system, fit.unknowns, fit.gain, fit, max_iterations=60, min_improvement=1e-5
            )
            if refitted is None:
                break
            fit, previous = refitted, fit
            if abs(fit.noise.deviance - previous.noise.deviance) < _SETTLED_NATS:
                break
        return fit

    def _create_control(self, gain: float, tolerance: float) -> Control:
        return Control(gain, tolerance, int(self._max_steps * (_MAX_TOLERANCE / tolerance) ** 0.2))

    def _count_work(self, system: System, step_count: int, width: int, overhead: float) -> None:
        size = len(system.program.instructions) + 6 * len(system.states)
        self.work += overhead + _WORK_PER_OPERATION * step_count * size * (width + 14)


def join_unknowns(system: System, initial_states: Floats, values: dict[str, float]) -> Floats:
    """Return the unknowns (experiment, unknown) for the parameter `values`."""
    parameters = np.tile([values[name] for name in system.parameters], (len(initial_states), 1))
    return np.hstack([initial_states, parameters])
