"""Resolve where a simulation starts and what drives it, from what a user gives."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from formulant.arrays import Floats, Integers
from formulant.dynamics.records import SystemSpec
from formulant.dynamics.simulation import Simulator
from formulant.dynamics.states import Start, extend_inputs
from formulant.errors import InputError
from formulant.symbolic.ode.reading import SeriesRows, get_numbers, read_experiment
from formulant.symbolic.ode.signals import Signal
from formulant.tables import Schema, Table
from formulant.tables.names import format_list


def build_scenario_schema(spec: SystemSpec) -> Schema:
    """Return the columns of a table of observations or inputs. Only the time is required."""
    optional = spec.columns.select([*spec.observed_states, *spec.inputs]).columns
    optional = tuple(structs.replace(column, is_optional=True) for column in optional)
    return Schema((spec.columns[spec.time], *optional))


def set_state(simulator: Simulator, start: Start, time: float, state: Any) -> Start:
    """Set some states at `time`, by name or all in order. The others continue from `start`."""
    names = simulator.spec.states
    values = _read_state(names, state)
    is_given, count = ~np.isnan(values), len(names)
    if not is_given.all() and time != start.time:
        draws = np.vstack([start.unknowns, start.draw_unknowns(200)])
        draws[:, :count] = simulator.advance_states(start, time, draws)
        deviations = np.nan_to_num(draws[1:] - draws[0]) / np.sqrt(len(draws) - 1)
        start = replace(start, unknowns=draws[0], covariance_root=deviations)
    unknowns, root = start.unknowns.copy(), start.covariance_root.copy()
    unknowns[:count][is_given], root[:, :count][:, is_given] = values[is_given], 0.0
    return Start(time, unknowns, root, start.inputs)


def set_inputs(spec: SystemSpec, start: Start, times: Floats, inputs: Mapping[str, Any]) -> Start:
    """Give each named input a constant, or from the first of `times` a value for each of them."""
    signals, order = dict(start.inputs), np.argsort(times, kind="stable")
    for name, given in inputs.items():
        if name not in spec.inputs:
            known = format_list(spec.inputs) or "none"
            raise InputError(f"The system has no input {name!r}. Its inputs are {known}.")
        values = _to_numbers(given)
        if values.shape not in ((), times.shape) or not np.isfinite(values).any():
            raise InputError(
                f"The input {name!r} needs a number, or one for each of the {len(times):,} times,"
                f" got {given!r}."
            )
        samples = np.broadcast_to(values, times.shape)[order]
        signal = Signal.from_samples(times[order], samples)
        if values.ndim == 0:
            signal = Signal(signal.times[:1], signal.values[:1], True)
        signals = extend_inputs(signals, {name: signal})
    return replace(start, inputs=signals)


def read_inputs(spec: SystemSpec, start: Start, table: Table) -> Start:
    """Take over the inputs that have values in `table`, from their first times."""
    times, rows = _order_rows(spec, table)
    columns = {name: get_numbers(table, name)[rows] for name in spec.inputs}
    signals = {
        name: Signal.from_samples(times[rows], values)
        for name, values in columns.items()
        if not np.isnan(values).all()
    }
    return replace(start, inputs=extend_inputs(start.inputs, signals))


def apply_observations(simulator: Simulator, start: Start, table: Table) -> Start:
    """Return the state at the last observation in `table`, which may also hold inputs."""
    from formulant.dynamics.tracking import update_start  # loads the filters' kernels

    spec = simulator.spec
    times, rows = _order_rows(spec, table)
    experiment = read_experiment(table, SeriesRows("", rows), times, spec.states, ())
    experiment = experiment.take(~np.isnan(experiment.observations).all(axis=1))
    if not len(experiment.times):
        states = format_list(spec.observed_states, "or")
        raise InputError(f"The new observations have no row with a time and a value of {states}.")
    return update_start(simulator, read_inputs(spec, start, table), experiment)


def _order_rows(spec: SystemSpec, table: Table) -> tuple[Floats, Integers]:
    times = spec.read_times(table)
    return times, np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]


def _read_state(names: tuple[str, ...], state: Any) -> Floats:
    """Return a value for each of `names`, with NaN for those that a mapping omits."""
    expected_count = len(names)
    if hasattr(state, "keys"):
        given = dict(state)
        if (unknown := next((name for name in given if name not in names), None)) is not None:
            raise InputError(f"The system has no state {unknown!r}, only {format_list(names)}.")
        values, expected_count = _to_numbers([given.get(k, np.nan) for k in names]), len(given)
    else:
        values = np.atleast_1d(_to_numbers(state))
    if values.shape != (len(names),) or np.isfinite(values).sum() != expected_count:
        raise InputError(
            f"The initial state needs a finite number for {format_list(names)}, got {state!r}."
        )
    return values


def _to_numbers(values: Any) -> Floats:
    try:
        return np.asarray(values, dtype=float)
    except TypeError, ValueError:
        return np.array(np.nan)
