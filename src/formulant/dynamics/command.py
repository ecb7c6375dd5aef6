"""Carry out `formulant simulate`."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from formulant.arrays import Floats
from formulant.config import OptionError
from formulant.dynamics import scenarios
from formulant.dynamics.config import SimulateConfig, parse_named_numbers
from formulant.dynamics.records import SystemSpec
from formulant.dynamics.result import DynamicsResult
from formulant.dynamics.simulation import MAX_ROW_COUNT, Simulator
from formulant.dynamics.states import Simulation, Start
from formulant.errors import InputError
from formulant.models.protocol import Predictions
from formulant.report.blocks import Block, Graphics
from formulant.runs.action import ActionOutput
from formulant.tables import Table, read_table

_MAX_DEFAULT_ROWS, _FIGURE_ROWS = 10_000, 1000


def run_simulation(
    result: DynamicsResult, config: SimulateConfig, add_note: Callable[[str], None]
) -> ActionOutput:
    spec, simulator = result.spec, result.model.create_simulator()
    index = spec.find_experiment(config.series)
    record, start = spec.experiments[index], simulator.get_fitted_start(index)
    if config.series is None and len(spec.experiments) > 1:
        add_note(f"This is the experiment {record.label!r}. `series` selects another.")
    if config.inputs:
        table = _read_scenario_table(spec, config.inputs, add_note)
        if all(np.isnan(table[name]).all() for name in spec.inputs):
            names = ", ".join(spec.inputs) or "it has none"
            raise OptionError(f"`inputs` holds no input of the system ({names}).", "inputs")
        start = scenarios.read_inputs(spec, start, table)
    if config.observed:
        table = _read_scenario_table(spec, config.observed, add_note)
        start = scenarios.apply_observations(simulator, start, table)
        add_note(f"The observations updated the state at {spec.format_time(start.time)}.")

    first = _parse_time(spec, config.start, "start", start.time)
    last = _parse_time(spec, config.until, "until", first + record.end - record.start)
    times = _list_times(spec, first, last, config.step)
    constants = parse_named_numbers(config.constants, "constants")
    start = scenarios.set_inputs(spec, start, times, constants)
    if initial := parse_named_numbers(config.initial, "initial"):
        start = scenarios.set_state(simulator, start, first, initial)
    level = config.level or result.level
    simulation = simulator.simulate(start, times, level)
    for note in simulation.notes:
        add_note(note)
    figures = Graphics(partial(_build_figures, simulator, start, first, last, level))
    return ActionOutput([figures], chunks=[_build_columns(spec, times, simulation)])


def _read_scenario_table(spec: SystemSpec, path: str, add_note: Callable[[str], None]) -> Table:
    table = read_table(path, scenarios.build_scenario_schema(spec))
    for note in table.notes:
        add_note(note)
    return table


def _parse_time(spec: SystemSpec, text: str | None, option: str, default: float) -> float:
    try:
        return default if text is None else float(spec.parse_times(text, option)[0])
    except InputError:
        expected = "a date" if spec.origin else "a finite number"
        raise OptionError(f"`{option}` must be {expected}, got {text!r}.", option) from None


def _list_times(spec: SystemSpec, first: float, last: float, step: float | None) -> Floats:
    if last < first:
        limits = f"{spec.format_time(first)}, got {spec.format_time(last)}"
        raise OptionError(f"`until` must not be before the start at {limits}.", "until")
    if step is None:
        step = max(spec.time_step, (last - first) / _MAX_DEFAULT_ROWS)
        step = step if spec.origin else float(f"{step:.2g}")
    if (count := (last - first) / step) >= MAX_ROW_COUNT:
        message = f"`step` must give fewer than {MAX_ROW_COUNT:,} rows, got {count:,.0f}."
        raise OptionError(message, "step")
    later = first + step * np.arange(1, math.ceil(count - 1e-9))
    # Rounding makes the third multiple of 0.1 print as 0.3.
    later = later if spec.origin else later.round(9 - math.floor(math.log10(step)))
    return np.unique([first, *later, last])


def _build_columns(spec: SystemSpec, times: Floats, simulation: Simulation) -> Predictions:
    assert simulation.lower is not None
    assert simulation.upper is not None
    columns = {spec.time: spec.restore_times(times)}
    columns |= zip(spec.states, simulation.states.T, strict=True)
    for name, lower, upper in zip(spec.states, simulation.lower.T, simulation.upper.T, strict=True):
        columns |= {f"lower({name})": lower, f"upper({name})": upper}
    return columns


def _build_figures(
    simulator: Simulator, start: Start, first: float, last: float, level: float
) -> Iterator[Block]:
    from formulant.dynamics.figures import build_figures, build_trajectory  # loads Plotly

    spec, times = simulator.spec, np.linspace(first, last, _FIGURE_ROWS)
    trajectory = build_trajectory(spec, "", times, simulator.simulate(start, times, level))
    yield build_figures(spec, [trajectory], level)
