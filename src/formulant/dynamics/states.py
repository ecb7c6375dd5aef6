"""Where a simulation starts, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.ode.signals import Signal


@dataclass(frozen=True, eq=False)
class Start:
    """A state at a time, and the inputs from then on."""

    time: float
    unknowns: Floats  # the state, and then the parameters
    covariance_root: Floats  # R'R is the covariance of `unknowns`
    inputs: Mapping[str, Signal]

    def draw_unknowns(self, count: int) -> Floats:
        """Draw antithetic pairs, which centres a small sample."""
        normals = np.random.default_rng(0).normal(size=(count // 2, len(self.covariance_root)))
        return self.unknowns + np.concatenate([normals, -normals]) @ self.covariance_root


@dataclass(frozen=True, eq=False)
class Simulation:
    """Arrays have the axes (time, state), and are NaN from where the integration failed."""

    states: Floats
    lower: Floats | None
    upper: Floats | None
    notes: tuple[str, ...]


def extend_inputs(earlier: Mapping[str, Signal], later: Mapping[str, Signal]) -> dict[str, Signal]:
    """Let each signal of `later` take over from its first time."""
    signals = dict(earlier)
    for name, signal in later.items():
        old = earlier.get(name, signal)
        count = int(np.searchsorted(old.times, signal.times[0]))
        times, values = old.times[:count] + signal.times, old.values[:count] + signal.values
        signals[name] = Signal(times, values, signal.is_stepwise)
    return signals
