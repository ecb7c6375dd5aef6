"""The global fit of a system's parameters, with no need for starting values."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.config import ParameterOptions
from formulant.symbolic.ode.fitting import FILTER_PENALTY, GAINS, TrajectoryFit, TrajectoryFitter
from formulant.symbolic.ode.system import System

_DRAWS_PER_ROUND, _STARTS_PER_ROUND = 48, 3
_SLOW_FRACTION = 0.25  # of the first round's draws, by their step counts, that may be starts
_SCREENING_STEP_FACTOR, _SCREENING_TOLERANCE = 1.0, 1e-2
_AGREEMENT_NATS = 0.5
# The starts that must reach the best optimum. Correlated residuals suggest a better one elsewhere.
_MIN_AGREEING, _MIN_AGREEING_IF_CORRELATED = 3, 12
_POSITIVE_PROBABILITY = 0.9


@dataclass
class Multistart:
    """Screens random draws, and follows the best from a high gain down to the free simulation."""

    system: System
    fitter: TrajectoryFitter
    rng: np.random.Generator
    best: TrajectoryFit | None = None
    """The best fit at any gain."""
    best_free: TrajectoryFit | None = None
    """The best fit at gain 0."""
    agreeing_count: int = 0
    round_count: int = 0
    _paths: deque[list[TrajectoryFit]] = field(default_factory=lambda: deque(maxlen=8))

    @property
    def best_fits(self) -> list[TrajectoryFit]:
        """`best` and `best_free`, as far as they exist and differ."""
        return list(dict.fromkeys(filter(None, [self.best, self.best_free])))

    @property
    def is_confirmed(self) -> bool:
        if self.best is None:
            return False
        has_lack_of_fit = self.best.gain > 0 or self.best.noise.autocorrelations.max() > 0.5
        return self.agreeing_count >= (
            _MIN_AGREEING_IF_CORRELATED if has_lack_of_fit else _MIN_AGREEING
        )

    def search(self, is_exhausted: Callable[[], bool]) -> None:
        """Run at least one round, and more until enough starts agree or `is_exhausted`."""
        self.run_round()
        while not (self.is_confirmed or is_exhausted()):
            self.run_round()

    @np.errstate(all="ignore")
    def run_round(self) -> None:
        data = self.fitter.data
        draws, gain = self._draw_unknowns(), GAINS[self.round_count % 2]
        screener, paths, totals = TrajectoryFitter(data, _SCREENING_STEP_FACTOR), [], [0.0]
        for draw in draws:
            paths.append(screener.simulate_states(self.system, draw, gain, _SCREENING_TOLERANCE))
            totals.append(screener.work)
        states, costs = np.array(paths), np.diff(totals)
        self.fitter.work += screener.work
        residuals = np.where(data.is_observed, states - data.grid.observations, 0.0)
        errors = np.log(np.square(residuals).sum(axis=1) + 1e-300) @ data.counts
        if self.round_count == 0:
            # The filter hides the error of a draw that is far too fast, whose descent is slow.
            errors[costs > 1.001 * np.quantile(costs, _SLOW_FRACTION)] = np.inf
        for index in np.argsort(errors)[:_STARTS_PER_ROUND]:
            if not self.is_confirmed:
                self.descend_from(draws[index], gain)
        self.round_count += 1

    def descend_from(self, unknowns: Floats, gain: float) -> None:
        fit = self.fitter.fit_system(self.system, unknowns, gain, max_iterations=40)
        if fit is None:
            return
        fits = next((known for known in self._paths if _is_same_fit(known[0], fit)), None)
        if fits is None:
            self._paths.append(fits := self.fitter.lower_gain(fit))
            if fits[-1].gain == 0:
                fits[-1] = self.fitter.refit_system(fits[-1], 0.0) or fits[-1]
                self.best_free = min(fits[-1], self.best_free or fits[-1], key=_rank_fit)
        fit = min(fits, key=_rank_fit)
        improvement = _rank_fit(self.best) - _rank_fit(fit) if self.best else math.inf
        if improvement > -_AGREEMENT_NATS:
            self.agreeing_count = 1 if improvement > _AGREEMENT_NATS else self.agreeing_count + 1
        self.best = min(fit, self.best or fit, key=_rank_fit)

    def add_guess(self, values: Mapping[str, float]) -> None:
        """Descend from `values`, with any other parameter drawn."""
        unknowns = self._draw_unknowns()[0]
        for index, name in enumerate(self.system.parameters, len(self.system.states)):
            unknowns[:, index] = values.get(name, unknowns[0, index])
        for gain in (GAINS[0], 0.0):
            self.descend_from(unknowns, gain)

    def _draw_unknowns(self) -> Floats:
        """Draw (draw, experiment, unknown). A parameter has the units of a random monomial."""
        system, data, rng = self.system, self.fitter.data, self.rng
        shape = _DRAWS_PER_ROUND, len(system.parameters)
        inputs = np.abs(data.grid.drivers[:, 1:, 0]).max(axis=0)
        scales = np.append(data.grid.scales, inputs[inputs > 0])
        rates = np.exp(rng.uniform(0, math.log(30), shape)) / data.duration
        values = rates ** rng.choice([0, 1, 2], shape, p=[0.3, 0.65, 0.05])
        values *= rng.choice(scales, shape) ** rng.choice([0.0, 1.0], shape, p=[0.6, 0.4])
        values /= rng.choice(scales, shape) ** rng.choice([0, 1, 2], shape, p=[0.55, 0.4, 0.05])
        values *= np.exp(rng.normal(0, min(0.7 + 0.1 * self.round_count, 3), shape))
        values *= np.where(rng.random(shape) < _POSITIVE_PROBABILITY, 1, -1)
        for column, name in zip(values.T, system.parameters, strict=True):
            options = system.options.get(name, ParameterOptions())
            is_outside = (column < options.lower) | (column > options.upper)
            if math.isfinite(options.upper - options.lower):
                column[is_outside] = rng.uniform(options.lower, options.upper, is_outside.sum())
            else:
                bound, sign = (
                    (options.lower, 1) if options.upper == math.inf else (options.upper, -1)
                )
                column[is_outside] = bound + sign * np.abs(column[is_outside])

        shape = _DRAWS_PER_ROUND, len(system.states)
        hidden = data.grid.scales * np.exp(rng.normal(0, 1.5, shape)) * (rng.random(shape) < 0.7)
        first = data.first_observations
        initial_states = np.where(np.isnan(first), hidden[:, None], first)
        parameters = np.repeat(values[:, None], len(first), axis=1)
        draws = np.concatenate([initial_states, parameters], axis=2)
        return np.asarray(np.clip(draws, *system.bounds))


def _is_same_fit(first: TrajectoryFit, second: TrajectoryFit) -> bool:
    return first.gain == second.gain and np.allclose(first.unknowns, second.unknowns, 0.03, 0)


def _rank_fit(fit: TrajectoryFit) -> float:
    """Of equivalent optima, such as mirror images, prefer that with fewer negative unknowns."""
    return (
        fit.noise.deviance
        + FILTER_PENALTY * (fit.gain > 0)
        + 0.05 * np.count_nonzero(fit.unknowns[0] < 0)
    )
