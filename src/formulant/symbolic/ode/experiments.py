"""The measurements of a system: experiments with their observations and driving inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.interpolate import Akima1DInterpolator, PPoly

from formulant.arrays import Booleans, Floats, Integers
from formulant.symbolic.ode.kernels.integration import Grid
from formulant.symbolic.ode.signals import Signal


@dataclass(frozen=True, eq=False)
class Experiment:
    """One trajectory. Its initial state is that at `times[0]`."""

    label: str
    times: Floats  # ascending, perhaps with repeats
    observations: Floats  # (row, state), with NaN where there is none
    inputs: tuple[Signal, ...] = ()

    def take(self, rows: Integers | Booleans | slice) -> Self:
        return replace(self, times=self.times[rows], observations=self.observations[rows])

    def insert_times(self, times: Floats) -> Self:
        """Add rows without observations, each after any existing row of the same time."""
        indices = self.times.searchsorted(times := np.sort(times), "right")
        return replace(
            self,
            times=np.insert(self.times, indices, times),
            observations=np.insert(self.observations, indices, np.nan, axis=0),
        )

    def insert_knots(self) -> Self:
        """Add a row wherever an input changes its polynomial, so that no step crosses one."""
        if not self.inputs:
            return self
        knots = np.setdiff1d(np.concatenate([signal.times for signal in self.inputs]), self.times)
        return self.insert_times(knots[(knots > self.times[0]) & (knots < self.times[-1])])

    def compute_drivers(self) -> Floats:
        """Return the Taylor coefficients (row, time or input, power) that hold after each row."""
        drivers = np.zeros((len(self.times), 1 + len(self.inputs), 4))
        drivers[:, 0, 0], drivers[:, 0, 1] = self.times, 1.0
        for index, signal in enumerate(self.inputs, 1):
            knots, values = np.array(signal.times), np.array(signal.values)
            drivers[:, index, 0] = values[
                np.maximum(knots.searchsorted(self.times, "right") - 1, 0)
            ]
            if not signal.is_stepwise and len(knots) > 1:
                curve: PPoly = Akima1DInterpolator(knots, values, method="makima")
                rows = (self.times >= knots[0]) & (self.times < knots[-1])
                for power, factorial in enumerate((1, 1, 2, 6)):
                    drivers[rows, index, power] = curve(self.times[rows], power) / factorial
        return drivers


def find_scales(observations: Floats) -> Floats:
    """Return the largest magnitude of each state. One without any takes the largest of all."""
    scales = np.abs(np.nan_to_num(observations)).max(axis=0)
    return np.where(scales > 0, scales, scales.max() or 1.0)


class Measurements:
    """Experiments in the form that the kernels read.

    `scales` are the magnitudes of the states, by default the largest that was observed.
    """

    def __init__(self, experiments: Sequence[Experiment], scales: Floats | None = None) -> None:
        self.experiments = tuple(experiment.insert_knots() for experiment in experiments)
        observations = np.concatenate([item.observations for item in self.experiments])
        self.is_observed: Booleans = ~np.isnan(observations)
        self.counts: Integers = self.is_observed.sum(axis=0)
        self.grid = Grid(
            np.concatenate([item.times for item in self.experiments]),
            np.cumsum([0, *(len(item.times) for item in self.experiments)]),
            np.ascontiguousarray(observations),
            np.concatenate([item.compute_drivers() for item in self.experiments]),
            find_scales(observations) if scales is None else scales,
        )

    @cached_property
    def duration(self) -> float:
        return max(float(np.ptp(experiment.times)) for experiment in self.experiments) or 1.0

    @cached_property
    def first_observations(self) -> Floats:
        """The first value (experiment, state), or NaN if the experiment has none."""
        return np.array(
            [
                np.take_along_axis(values, np.isnan(values).argmin(axis=0)[None], axis=0)[0]
                for values in (experiment.observations for experiment in self.experiments)
            ]
        )

    @cached_property
    def consecutive_cells(self) -> tuple[Integers, Integers]:
        """The flat indices (row, state) of each observation and of its state's next one."""
        states, rows = np.nonzero(self.is_observed.T)
        experiments = self.grid.offsets.searchsorted(rows, "right")
        is_pair = (np.diff(states) == 0) & (np.diff(experiments) == 0)
        cells = rows * len(self.counts) + states
        return cells[:-1][is_pair], cells[1:][is_pair]

    def subdivide(self, min_row_count: int) -> Measurements:
        """Add rows for quadrature: one just after each correction, and more in long intervals."""
        spacing = sum(np.ptp(item.times) for item in self.experiments) / min_row_count
        experiments = []
        for item in self.experiments:
            steps = np.diff(item.times)
            counts = np.ceil(steps / spacing).astype(int)
            rows = np.repeat(np.arange(len(steps)), counts)
            ranks = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
            times = item.times[rows] + steps[rows] * ranks / counts[rows]
            experiments.append(item.insert_times(times))
        return Measurements(experiments, self.grid.scales)
