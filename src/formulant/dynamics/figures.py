"""The figures of a fitted system, and of a simulation."""

from collections.abc import Iterator, Sequence

import numpy as np

from formulant.arrays import Floats
from formulant.dynamics.records import SystemSpec
from formulant.dynamics.result import DynamicsResult
from formulant.dynamics.states import Simulation
from formulant.report.blocks import Block, Figures, Paragraph
from formulant.report.figures.trajectories import (
    Trajectory,
    build_phase_figure,
    build_trajectory_figure,
)
from formulant.symbolic.ode.reading import list_series, read_experiment
from formulant.tables import Table

_MAX_EXPERIMENTS, _MAX_STATES, _MAX_POINTS = 6, 8, 1500
_MIN_TIMES, _MAX_TIMES, _TIMES_PER_ROW = 300, 1500, 4
_DRAW_COUNT = 100  # for the band of each experiment


def build_fit_figures(
    result: DynamicsResult, table: Table | None, has_band: bool
) -> Iterator[Block]:
    """Draw the simulation of each experiment, over the rows of `table` if there is one."""
    spec, simulator = result.spec, result.model.create_simulator()
    if spec.inputs and (table is None or not spec.experiments[0].inputs):
        yield Paragraph(
            "Without the data of its inputs, the system has no trajectory to draw.", "aside"
        )
        return
    observed = {}
    if table is not None:
        times = spec.read_times(table)
        for series in list_series(table, spec.time, spec.series):
            observed[series.label] = read_experiment(table, series, times, spec.states, ())
    trajectories = []
    for index, record in enumerate(spec.experiments[:_MAX_EXPERIMENTS]):
        count = _TIMES_PER_ROW * (record.end - record.start) / spec.time_step
        times = np.linspace(record.start, record.end, int(np.clip(count, _MIN_TIMES, _MAX_TIMES)))
        level = result.level if has_band else None
        start = simulator.get_fitted_start(index)
        simulation = simulator.simulate(start, times, level, _DRAW_COUNT)
        trajectory = build_trajectory(spec, record.label, times, simulation)
        if experiment := observed.get(record.label):
            experiment = experiment.take(
                slice(None, None, len(experiment.times) // _MAX_POINTS + 1)
            )
            trajectory = trajectory._replace(
                observed_times=spec.restore_times(experiment.times),
                observed=experiment.observations,
            )
        trajectories.append(trajectory)
    yield build_figures(spec, trajectories, result.level)
    if len(spec.experiments) > _MAX_EXPERIMENTS:
        yield Paragraph(f"The figures show the first {_MAX_EXPERIMENTS} experiments.", "aside")


def build_trajectory(
    spec: SystemSpec, label: str, times: Floats, simulation: Simulation
) -> Trajectory:
    return Trajectory(
        label, spec.restore_times(times), simulation.states, simulation.lower, simulation.upper
    )


def build_figures(spec: SystemSpec, trajectories: Sequence[Trajectory], level: float) -> Figures:
    """Draw each state over time, and the phase plane of the first two."""
    figures = [
        build_trajectory_figure(trajectories, index, name, spec.time, level)
        for index, name in enumerate(spec.states[:_MAX_STATES])
    ]
    if len(spec.states) > 1:
        figures.append(build_phase_figure(trajectories, *spec.states[:2]))
    return Figures(figures)
