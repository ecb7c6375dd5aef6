"""Simulate a fitted system, with a band from the uncertainty of its parameters and its start."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.dynamics.records import SystemEntry, SystemSpec
from formulant.dynamics.states import Simulation, Start, extend_inputs
from formulant.errors import InputError
from formulant.formula.expression import Expression
from formulant.symbolic.ode.experiments import Experiment, Measurements
from formulant.symbolic.ode.holdout import estimate_initial_state
from formulant.symbolic.ode.kernels.integration import Control, integrate_system
from formulant.symbolic.ode.reading import list_series, read_experiment
from formulant.symbolic.ode.system import System
from formulant.symbolic.ode.warm_up import prepare_kernels
from formulant.tables import Table

MAX_ROW_COUNT = 1_000_000
_TOLERANCE, _BAND_TOLERANCE = 1e-10, 1e-6
_MAX_STEPS = 3_000_000  # besides one for each row; a few seconds
_MIN_DRAW_COUNT, _MAX_DRAW_COUNT = 40, 400  # a long simulation gets fewer than the maximum
_MAX_BAND_STEPS, _MAX_BAND_VALUES = 3e6, 5e7


class Simulator:
    def __init__(
        self, spec: SystemSpec, entry: SystemEntry, templates: tuple[Expression, ...]
    ) -> None:
        prepare_kernels()
        self.spec, self.entry = spec, entry
        self._system = System(spec.states, templates, (spec.time, *spec.inputs))
        self._values = {item.name: item.value or 0.0 for item in entry.parameters}
        states = [item.value for item in entry.initial_states]
        self._initial_states = np.array(states, float).reshape(-1, len(spec.states))

    def get_fitted_start(self, index: int) -> Start:
        """Return the start of the experiment with this index."""
        record = self.spec.experiments[index]
        return Start(
            record.start,
            np.append(self._initial_states[index], list(self._values.values())),
            np.array(self.entry.covariance_roots[index]),
            dict(zip(self.spec.inputs, record.inputs, strict=False)),
        )

    def simulate(
        self,
        start: Start,
        times: Floats,
        level: float | None = None,
        max_draw_count: int = _MAX_DRAW_COUNT,
    ) -> Simulation:
        """Integrate from `start` through `times`, which may be in any order."""
        if len(times) > MAX_ROW_COUNT:
            raise InputError(f"A simulation may have {MAX_ROW_COUNT:,} times, got {len(times):,}.")
        data, rows = self._build_grid(start, times)
        states, step_count = self._integrate(data, start.unknowns, _TOLERANCE, _MAX_STEPS)
        notes = [
            f"The input {name!r} is held at its last value after {self.spec.format_time(end)}."
            for name, signal in start.inputs.items()
            if len(signal.times) > 1 and (end := signal.times[-1]) < times.max()
        ]
        if np.isnan(states[-1, 0]):
            notes.append(self._describe_failure(data.grid.times, states, step_count))
        if level is None:
            return Simulation(states[rows], None, None, tuple(notes))

        # A draw that needs many more steps than the estimate counts as diverged.
        step_count = self._integrate(data, start.unknowns, _BAND_TOLERANCE, _MAX_STEPS)[1]
        count = min(_MAX_BAND_STEPS / (step_count + 1), _MAX_BAND_VALUES / states.size)
        if count < _MIN_DRAW_COUNT:
            notes.append("The simulation is too long for a band.")
            undefined = np.full(states[rows].shape, np.nan)
            return Simulation(states[rows], undefined, undefined, tuple(notes))
        draws = start.draw_unknowns(int(min(count, max_draw_count)))
        max_steps = 3 * step_count + 1000
        paths = np.array([self._integrate(data, d, _BAND_TOLERANCE, max_steps)[0] for d in draws])
        tail = int((1 - level) / 2 * len(draws))
        lower = np.sort(np.where(np.isnan(paths), -np.inf, paths), axis=0)[tail]
        upper = np.sort(np.where(np.isnan(paths), np.inf, paths), axis=0)[-1 - tail]
        is_bounded = np.isfinite(lower) & np.isfinite(upper)
        if not is_bounded[np.isfinite(states)].all():
            notes.append("The band ends where plausible parameters make the system diverge.")
        lower = np.where(is_bounded, np.minimum(lower, states), np.nan)
        upper = np.where(is_bounded, np.maximum(upper, states), np.nan)
        return Simulation(states[rows], lower[rows], upper[rows], tuple(notes))

    def advance_states(self, start: Start, end: float, draws: Sequence[Floats] | Floats) -> Floats:
        """Return the state at the time `end` for each of `draws`, which replace the unknowns."""
        return np.array(list(map(self.create_stepper(start, end), draws)))

    def create_stepper(self, start: Start, end: float) -> Callable[[Floats], Floats]:
        """Return the function from the unknowns at `start` to the state at the time `end`."""
        data = self._build_grid(start, np.array([end]))[0]
        max_steps = _MAX_STEPS // 100
        return lambda unknowns: self._integrate(data, unknowns, _BAND_TOLERANCE, max_steps)[0][-1]

    def simulate_rows(self, table: Table) -> Floats:
        """Return the states at each row. Observations, if any, give an experiment its start."""
        spec, states = self.spec, np.full((len(table), len(self.spec.states)), np.nan)
        times = spec.read_times(table)
        for series in list_series(table, spec.time, spec.series):
            experiment = read_experiment(table, series, times, spec.states, spec.inputs)
            start = self._find_start(experiment)
            is_later = experiment.times >= start.time
            if is_later.any():
                states[series.rows[is_later]] = self.simulate(
                    start, experiment.times[is_later]
                ).states
        return states

    def _find_start(self, experiment: Experiment) -> Start:
        inputs = dict(zip(self.spec.inputs, experiment.inputs, strict=True))
        if np.isnan(experiment.observations).all():
            start = self.get_fitted_start(self.spec.find_experiment(experiment.label or None))
            return replace(start, inputs=extend_inputs(start.inputs, inputs))
        typical = np.median(self._initial_states, axis=0)
        system = replace(self._system, known_initial=self._get_known_initial(experiment))
        state = estimate_initial_state(system, self._values, experiment, typical)
        unknowns = np.append(state, list(self._values.values()))
        return Start(float(experiment.times[0]), unknowns, np.zeros((0, len(unknowns))), inputs)

    def _get_known_initial(self, experiment: Experiment) -> dict[str, float]:
        """The values of `initial` hold for the unobserved states of any experiment."""
        is_hidden = np.isnan(experiment.observations).all(axis=0)
        return {
            item.name: item.value or 0.0
            for item, flag in zip(self.entry.initial_states, is_hidden, strict=False)
            if flag and item.standard_error == 0
        }

    def _build_grid(self, start: Start, times: Floats) -> tuple[Measurements, Integers]:
        spec = self.spec
        if times.min() < start.time:
            raise InputError(
                f"The simulation starts at {spec.format_time(start.time)}, so it cannot give"
                f" {spec.format_time(times.min())}. For an earlier start, give every initial state."
            )
        if missing := next((name for name in spec.inputs if name not in start.inputs), None):
            raise InputError(f"The run holds no values of the input {missing!r}: give `inputs`.")
        grid_times = np.unique(np.append(times, start.time))
        observations = np.full((len(grid_times), len(spec.states)), np.nan)
        signals = tuple(start.inputs[name] for name in spec.inputs)
        data = Measurements(
            [Experiment("", grid_times, observations, signals)], np.array(spec.scales)
        )
        return data, data.grid.times.searchsorted(times)

    def _integrate(
        self, data: Measurements, unknowns: Floats, tolerance: float, max_steps: int
    ) -> tuple[Floats, int]:
        count, row_count = len(self.spec.states), len(data.grid.times)
        trajectory = np.empty((row_count, count, 1))
        step_count = integrate_system(
            self._system.program,
            data.grid,
            Control(0.0, tolerance, max_steps + row_count),
            unknowns[None, :count].copy(),
            unknowns[count:].copy(),
            trajectory,
        )
        return trajectory[:, :, 0], step_count

    def _describe_failure(self, times: Floats, states: Floats, step_count: int) -> str:
        row = int(np.isnan(states[:, 0]).argmax())
        interval = " and ".join(self.spec.format_time(time) for time in times[row - 1 : row + 1])
        if step_count >= _MAX_STEPS:
            return (
                f"The simulation stopped between {interval}, at its limit of {_MAX_STEPS:,} steps:"
                " the system oscillates or switches too often for so long a time."
            )
        return f"The solution blows up or becomes undefined between {interval}, and ends there."
