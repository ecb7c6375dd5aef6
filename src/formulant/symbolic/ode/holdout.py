"""Simulate a fitted system on rows that its parameters have not seen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.config import ParameterOptions
from formulant.symbolic.ode.experiments import Experiment, Measurements
from formulant.symbolic.ode.fitting import GAINS, TrajectoryFit, TrajectoryFitter, join_unknowns
from formulant.symbolic.ode.reading import Split, take_earlier_rows
from formulant.symbolic.ode.system import System

_STEP_FACTOR = 10
_TOLERANCE = 1e-7


class HeldOutRows(NamedTuple):
    """Arrays with the axes (row, state)."""

    observed: Floats
    simulated: Floats
    persistent: Floats  # the last fitted value, or in another experiment its first value


def refit_earlier_rows(fit: TrajectoryFit, split: Split) -> TrajectoryFit | None:
    """Refit without the held-out rows. Return None if too few observations remain."""
    data = Measurements(take_earlier_rows(fit.data.experiments, split), fit.data.grid.scales)
    unknowns = fit.unknowns[: len(data.experiments)]
    unknown_count = len(fit.system.parameters) + unknowns[:, : len(fit.system.states)].size
    if not unknown_count < data.counts.sum() < fit.data.counts.sum():
        return None
    fitter = TrajectoryFitter(data, _STEP_FACTOR)
    start = fitter.fit_system(fit.system, unknowns, fit.gain, max_iterations=0)
    return start and fitter.refit_system(start, fit.gain)


def simulate_held_out_rows(
    fit: TrajectoryFit, experiments: Sequence[Experiment], split: Split
) -> HeldOutRows | None:
    """Simulate the rows after the cutoffs of `split`, if any, from the `fit` of those before."""
    results = []
    for index, (experiment, cutoff) in enumerate(zip(experiments, split.cutoffs, strict=True)):
        experiment = experiment.insert_knots()
        observed, is_held_out = experiment.observations, experiment.times > cutoff
        if np.isnan(observed[is_held_out]).all():
            continue
        if cutoff == -math.inf:
            typical = np.median(fit.initial_states, axis=0)
            initial_state = estimate_initial_state(fit.system, fit.values, experiment, typical)
            persistent = Measurements([experiment]).first_observations[0]
        else:
            initial_state, earlier = fit.initial_states[index], observed[~is_held_out][::-1]
            persistent = earlier[np.isnan(earlier).argmin(axis=0), np.arange(earlier.shape[1])]
        masked = replace(experiment, observations=np.where(is_held_out[:, None], np.nan, observed))
        fitter = TrajectoryFitter(Measurements([masked], fit.data.grid.scales), _STEP_FACTOR)
        unknowns = join_unknowns(fit.system, initial_state[None], fit.values)
        simulated = fitter.simulate_states(fit.system, unknowns, fit.gain, _TOLERANCE)[is_held_out]
        persistent = np.broadcast_to(persistent, simulated.shape)
        results.append((observed[is_held_out], simulated, persistent))
    return HeldOutRows(*map(np.concatenate, zip(*results, strict=True))) if results else None


def estimate_initial_state(
    system: System, values: Mapping[str, float], experiment: Experiment, typical: Floats
) -> Floats:
    """Fit the initial state of a new experiment, with the parameters held at `values`."""
    options = {name: ParameterOptions(value, value, value) for name, value in values.items()}
    system, data = replace(system, options=options), Measurements([experiment])
    start = np.where(np.isnan(data.first_observations), typical, data.first_observations)
    fitter = TrajectoryFitter(data, _STEP_FACTOR)
    fit = fitter.fit_system(system, join_unknowns(system, start, dict(values)), GAINS[1])
    if fit is None:
        return np.asarray(start[0])
    best = min(fitter.lower_gain(fit), key=lambda item: item.description_length)
    return np.asarray(fitter.converge_fit(best).initial_states[0])
