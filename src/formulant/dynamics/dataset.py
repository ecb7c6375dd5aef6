"""The experiments and the template that a config selects from a table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from formulant.config import OptionError
from formulant.dynamics.config import DynamicsConfig, parse_named_numbers
from formulant.dynamics.parsing import ParsedSystem, parse_system
from formulant.dynamics.records import ExperimentRecord, SystemSpec, convert_times
from formulant.errors import InputError
from formulant.formula.expression import get_column_names
from formulant.symbolic.config import parse_parameter_options
from formulant.symbolic.ode.experiments import Experiment, find_scales
from formulant.symbolic.ode.reading import list_series, read_experiment
from formulant.symbolic.ode.system import System
from formulant.tables import Table, Timeline, find_date_column
from formulant.tables.dataset import describe_dropped_rows
from formulant.tables.names import format_count, format_list
from formulant.tables.time.terms import describe_restarts, split_at_restarts
from formulant.tables.time.timeline import get_time_column

_MAX_STATE_COUNT, _MAX_SEARCHED_FUNCTIONS = 50, 12
_TIME_NAME = re.compile(
    r"t|(time|second|minute|hour|day|week|month|year)s?([ _(\[].*)?", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class SystemDataset:
    source: Table
    config: DynamicsConfig
    """Resolved for `source`, from which it gives the same dataset again."""
    template: System
    experiments: list[Experiment]
    spec: SystemSpec
    notes: tuple[str, ...]


def prepare_system_dataset(table: Table, config: DynamicsConfig) -> SystemDataset:
    options = parse_parameter_options(config.parameters)
    parsed = parse_system(config.system, table, options)
    time = find_time_column(table, config.date or parsed.time)
    series = tuple(map(table.resolve_name, config.series))
    inputs = _resolve_inputs(table, config, parsed, time)
    if conflict := next((name for name in parsed.states if name in (time, *series, *inputs)), None):
        raise InputError(f"The state {conflict!r} cannot also be `date`, `series` or in `inputs`.")
    used_names = {time, *series, *inputs, *parsed.states}
    source = table.select(name for name in table.names if name in used_names)

    instants = source.get_instants(time)
    origin = str(np.fmin.reduce(instants)) if source.get_kind(time) == "date" else None
    times = convert_times(instants, origin)
    timed = source.with_columns({time: times})
    experiments = [
        read_experiment(source, rows, times, parsed.states, inputs)
        for rows in list_series(timed, time, series)
    ]
    usable = [item for item in experiments if not np.isnan(item.observations).all()]
    if not usable:
        raise InputError(f"The table has no value of any state ({format_list(parsed.states)}).")
    template = System(parsed.states, parsed.build_right_sides(inputs), (time, *inputs), options)
    known_initial = _resolve_initial(config, template)
    inert = [name for name in _find_inert_states(template, usable) if name not in known_initial]
    template = replace(template, known_initial=known_initial | dict.fromkeys(inert, 0.0))
    _validate_template(template)

    steps = np.concatenate([np.diff(np.unique(item.times)) for item in usable])
    spec = SystemSpec(
        states=parsed.states,
        time=time,
        origin=origin,
        inputs=inputs,
        series=series,
        columns=source.build_schema(),
        experiments=tuple(
            ExperimentRecord(item.label, float(item.times[0]), float(item.times[-1]), item.inputs)
            for item in usable
        ),
        scales=tuple(find_scales(np.concatenate([e.observations for e in usable])).tolist()),
        time_step=float(np.median(steps)) if len(steps) else 1.0,
    )
    notes = [*source.notes, *_describe_states(spec, usable, inert)]
    notes += describe_dropped_rows(source.row_numbers, ~np.isnan(times), f"{time!r} is missing")
    timeline = Timeline.from_table(timed, time, series)
    notes += describe_restarts(timeline, split_at_restarts(timeline, timed))
    if empty_count := len(experiments) - len(usable):
        notes.append(f"Left out {format_count(empty_count, 'experiment')} without observations.")
    resolved = replace(config, date=time, series=series)
    return SystemDataset(source, resolved, template, usable, spec, tuple(notes))


def find_time_column(table: Table, name: str | None) -> str:
    """Return the table's spelling of `name`, or by default the column that holds the times."""
    name = name or find_date_column(table) or next(filter(_TIME_NAME.fullmatch, table.names), None)
    if name is None:
        message = f"`date` must name the column of times, one of {format_list(table.names, 'or')}."
        raise OptionError(message, "date")
    get_time_column(table, name)
    return table.resolve_name(name)


def _resolve_inputs(
    table: Table, config: DynamicsConfig, parsed: ParsedSystem, time: str
) -> tuple[str, ...]:
    listed = tuple(dict.fromkeys(map(table.resolve_name, config.inputs)))
    if time in listed:
        message = f"`inputs` lists the time {time!r}. Name it in an equation: D(x) = f(x, t)."
        raise OptionError(message, "inputs")
    if parsed.right_sides is None:
        return listed
    if unused := next((name for name in listed if name not in parsed.column_names), None):
        raise OptionError(f"`inputs` lists {unused!r}, which is in no equation.", "inputs")
    return tuple(name for name in parsed.column_names if name != time)


def _resolve_initial(config: DynamicsConfig, template: System) -> dict[str, float]:
    values = parse_named_numbers(config.initial, "initial")
    if unknown := next((name for name in values if name not in template.states), None):
        states = format_list(template.states)
        raise OptionError(f"`initial` names {unknown!r}, but the states are {states}.", "initial")
    return values


def _find_inert_states(template: System, experiments: Sequence[Experiment]) -> list[str]:
    """Return the unobserved states on which no observed one depends, even indirectly."""
    is_observed = np.any([~np.isnan(item.observations).all(axis=0) for item in experiments], axis=0)
    sides = dict(zip(template.states, template.right_sides, strict=True))
    reached = [name for name, flag in zip(template.states, is_observed, strict=True) if flag]
    for state in reached:
        names = get_column_names(sides[state])
        reached.extend(name for name in names if name in sides and name not in reached)
    return [name for name in template.states if name not in reached]


def _validate_template(template: System) -> None:
    template.validate()
    state_count, function_count = len(template.states), len(template.functions)
    if state_count > _MAX_STATE_COUNT or function_count > _MAX_SEARCHED_FUNCTIONS:
        raise InputError(
            f"`system` may have {_MAX_STATE_COUNT} states and {_MAX_SEARCHED_FUNCTIONS} equations"
            f" to search for, got {state_count} and {function_count}."
        )
    if unused := next((name for name in template.options if name not in template.parameters), None):
        raise OptionError(f"`parameters` lists {unused!r}, which is in no equation.", "parameters")


def _describe_states(
    spec: SystemSpec, experiments: Sequence[Experiment], inert: Sequence[str]
) -> Iterator[str]:
    if hidden := [name for name in spec.states if name not in (*spec.observed_states, *inert)]:
        yield f"No column holds {format_list(hidden)}: inferred from the observed states."
    if inert:
        yield (
            f"The data say nothing of the level of {format_list(inert)}, which therefore starts at"
            " 0. `initial` sets another value."
        )
    if spec.origin:
        yield f"Rates are per day, and {spec.time!r} counts days from {spec.format_time(0)}."
    for item in experiments:
        columns = (item.times[~np.isnan(column)] for column in item.observations.T)
        if any((np.diff(times) == 0).any() for times in columns):
            yield (
                f"Values of {spec.time!r} repeat, and count as repeated measurements of one"
                " trajectory. If they come from separate experiments, name the column that says so"
                " with `series`."
            )
            break
