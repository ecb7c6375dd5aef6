"""From a table to experiments, and their division for held-out scores."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.errors import InputError
from formulant.symbolic.ode.experiments import Experiment
from formulant.symbolic.ode.signals import Signal
from formulant.tables import Table, Timeline, Values, as_labels
from formulant.tables.time.terms import split_at_restarts


class SeriesRows(NamedTuple):
    label: str
    rows: Integers  # in order of time


class Split(NamedTuple):
    cutoffs: list[float]  # the last time of each experiment that may be fitted
    description: str


def list_series(table: Table, date: str, series: Sequence[str]) -> list[SeriesRows]:
    """Return the rows of each experiment that have a time, in the order of the table."""
    timeline = Timeline.from_table(table, date, series)
    parts = sorted(filter(len, split_at_restarts(timeline, table).series), key=np.min)
    first_rows = [rows[0] for rows in parts]
    cells = [as_labels(table[name][first_rows]) for name in series]
    labels = [", ".join(column[index] for column in cells) for index in range(len(parts))]
    if len(parts) > len(timeline.series):
        labels = [f"{label} {number}".strip() for number, label in enumerate(labels, 1)]
    return list(map(SeriesRows, labels, parts, strict=True))


def read_experiment(
    table: Table, series: SeriesRows, times: Floats, states: Sequence[str], inputs: Sequence[str]
) -> Experiment:
    """`times` has a number for each row of `table`. A state without a column is unobserved."""
    times, missing = times[series.rows], np.full(len(table), np.nan)
    columns = [get_numbers(table, name) if name in table.names else missing for name in states]
    signals = []
    for name in inputs:
        if np.isnan(values := get_numbers(table, name)[series.rows]).all():
            location = f" in the experiment {series.label!r}" if series.label else ""
            raise InputError(f"The input {name!r} has no value{location}.")
        signals.append(Signal.from_samples(times, values))
    observations = np.column_stack([column[series.rows] for column in columns])
    return Experiment(series.label, times, observations, tuple(signals))


def get_numbers(table: Table, name: str) -> Floats:
    values: Values = table[name]
    if table.get_kind(name) != "number":
        raise InputError(f"Column {name!r} must hold numbers to be in a differential equation.")
    return np.where(np.isfinite(values), values, np.nan)


def choose_split(experiments: Sequence[Experiment], fraction: float) -> Split:
    """Hold out the last experiments, or later times if `fraction` of them rounds to none."""
    if 0 < (count := round(fraction * len(experiments))) < len(experiments):
        cutoffs = [math.inf] * (len(experiments) - count) + [-math.inf] * count
        return Split(cutoffs, "other experiments")
    cutoffs = []
    for experiment in experiments:
        times = experiment.times[~np.isnan(experiment.observations).all(axis=1)]
        cutoffs.append(float(np.quantile(times, 1 - fraction, method="higher")))
    return Split(cutoffs, "later times")


def take_earlier_rows(experiments: Sequence[Experiment], split: Split) -> list[Experiment]:
    pairs = zip(experiments, split.cutoffs, strict=True)
    return [item.take(item.times <= cutoff) for item, cutoff in pairs if cutoff > -math.inf]
