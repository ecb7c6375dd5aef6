"""The stored description of a dynamical system."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.symbolic.ode.signals import Signal
from formulant.symbolic.regression.records import ParameterEstimate
from formulant.tables import Schema, Table, Values, as_table

_ONE_DAY = np.timedelta64(1, "D")


class ExperimentRecord(msgspec.Struct, frozen=True):
    label: str
    start: float
    end: float
    inputs: tuple[Signal, ...] = ()
    """Empty in a run that was saved without its data."""


class SystemSpec(msgspec.Struct, frozen=True):
    """What all systems of a front share."""

    states: tuple[str, ...]
    time: str
    origin: str | None
    """If `time` holds dates, the instant from which they are counted in days."""
    inputs: tuple[str, ...]
    series: tuple[str, ...]
    columns: Schema
    experiments: tuple[ExperimentRecord, ...]
    scales: tuple[float, ...]
    """The typical magnitude of each state."""
    time_step: float
    """The median spacing of the rows."""

    @property
    def observed_states(self) -> list[str]:
        return [name for name in self.states if name in self.columns.names]

    def read_times(self, table: Table) -> Floats:
        return convert_times(table.get_instants(self.time), self.origin)

    def parse_times(self, times: Any, option: str) -> Floats:
        """Convert numbers, or dates if the system was fitted on dates."""
        values = np.atleast_1d(np.asarray(times))
        if values.ndim == 1 and values.dtype.kind in "iuf":
            numbers = values.astype(float)
        elif values.ndim == 1:
            numbers = self.read_times(
                as_table({self.time: values}, self.columns.select([self.time]))
            )
        if values.ndim > 1 or not (len(values) and np.isfinite(numbers).all()):
            expected = "dates" if self.origin else "finite numbers"
            raise InputError(f"`{option}` takes {expected}, got {times!r}.")
        return numbers

    def restore_times(self, times: Floats) -> Values:
        """Invert `parse_times`."""
        if self.origin is None:
            return times
        offsets = np.round(times * 86_400e6).astype("m8[us]")
        return np.asarray(np.datetime64(self.origin, "us") + offsets)

    def format_time(self, time: float) -> str:
        if self.origin is None:
            return f"{self.time} = {time:.6g}"
        instant = self.restore_times(np.array([time]))[0]
        return str(np.datetime_as_string(instant, "s")).removesuffix("T00:00:00")

    def find_experiment(self, label: object | None) -> int:
        """Return the index of the experiment with this label, by default the first."""
        labels = [experiment.label for experiment in self.experiments]
        if label is not None and str(label) not in labels:
            known = ", ".join(labels[:10]) if any(labels) else "unnamed"
            raise InputError(f"`series` must be a fitted experiment ({known}), got {label!r}.")
        return 0 if label is None else labels.index(str(label))


class StateScore(msgspec.Struct, frozen=True):
    """Each is None where it is undefined, as after the simulation diverged."""

    state: str
    r2: float | None
    rmse: float | None
    persistence_rmse: float | None = None
    """That of the last fitted value, or in another experiment of its first value."""


class TrajectoryScore(msgspec.Struct, frozen=True):
    rows: int
    states: tuple[StateScore, ...]

    @property
    def r2(self) -> float | None:
        """The mean over the states that vary."""
        if any(score.rmse is None for score in self.states):
            return None
        return _compute_mean([score.r2 for score in self.states if score.r2 is not None])

    @property
    def persistence_ratio(self) -> float | None:
        """The mean over the states of the RMSE over that of persistence."""
        if any(score.rmse is None for score in self.states):
            return None
        pairs = ((score.rmse or 0.0, score.persistence_rmse) for score in self.states)
        return _compute_mean([error / baseline for error, baseline in pairs if baseline])

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "r2": self.r2, "states": msgspec.to_builtins(self.states)}


class SystemEntry(msgspec.Struct, frozen=True):
    """A system of the front."""

    size: int
    right_sides: tuple[str, ...]
    """With the names of `parameters` in place of the fitted numbers."""
    parameters: tuple[ParameterEstimate, ...]
    initial_states: tuple[ParameterEstimate, ...]
    """Of each state in each experiment, experiment by experiment."""
    covariance_roots: tuple[tuple[tuple[float, ...], ...], ...]
    """For each experiment an R with R'R the covariance of its initial state and the parameters."""
    error: float
    """The RMS residual relative to the standard deviation of its state."""
    description_length: float
    gain: float
    """0 for a fit of the free simulation; above 0, that of the filter which followed the data."""
    noise_variances: tuple[float, ...]
    """Of an observation of each state, at the magnitude `scales`."""
    constant_noise_fraction: float
    """The part of those variances that does not shrink with the square of the state."""
    scores: dict[str, TrajectoryScore] = {}
    """Under the keys fitted, validation and test."""


def convert_times(instants: Values, origin: str | None) -> Floats:
    """Return numbers as they are, and dates as days since `origin`."""
    if origin is None:
        return np.where(np.isfinite(instants), instants, np.nan)
    return np.asarray((instants - np.datetime64(origin)) / _ONE_DAY)


def _compute_mean(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None
