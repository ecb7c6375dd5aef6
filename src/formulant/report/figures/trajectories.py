"""Simulated trajectories over their data, against time and in the phase plane."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from formulant.arrays import Floats
from formulant.models.text import format_level
from formulant.report.figures.style import (
    build_line_style,
    build_marker_style,
    build_scatter_marker,
    create_figure,
    escape_text,
    get_series_color,
)
from formulant.tables import Values


class Trajectory(NamedTuple):
    """One experiment. Arrays of values have the axes (time, state)."""

    label: str
    times: Values
    states: Floats
    lower: Floats | None = None
    upper: Floats | None = None
    observed_times: Values | None = None
    observed: Floats | None = None


def build_trajectory_figure(
    trajectories: Sequence[Trajectory], state: int, name: str, time_name: str, level: float
) -> go.Figure:
    """Plot the state with the index `state` against time."""
    has_band = any(item.lower is not None for item in trajectories)
    subtitle = f"Simulation, with its {format_level(level)} confidence band" if has_band else ""
    figure = create_figure(f"Trajectory of {name}", time_name, name, subtitle)
    for index, item in enumerate(trajectories):
        if item.lower is not None and item.upper is not None:
            rows = np.flatnonzero(np.isfinite(item.lower[:, state]))
            figure.add_scatter(
                x=np.append(item.times[rows], item.times[rows[::-1]]),
                y=np.append(item.lower[rows, state], item.upper[rows[::-1], state]),
                mode="none",
                fill="toself",
                fillcolor=get_series_color(index),
                opacity=0.22,
                hoverinfo="skip",
                showlegend=False,
                legendgroup=str(index),
            )
        if item.observed is not None:
            _add_observations(figure, index, item, item.observed_times, item.observed[:, state])
        _add_simulation(figure, index, item, item.times, item.states[:, state])
    return figure


def build_phase_figure(trajectories: Sequence[Trajectory], x_name: str, y_name: str) -> go.Figure:
    """Plot the second state against the first."""
    figure = create_figure("Phase plane", x_name, y_name, "An open marker is the initial state")
    for index, item in enumerate(trajectories):
        if item.observed is not None:
            _add_observations(figure, index, item, *item.observed.T[:2])
        _add_simulation(figure, index, item, *item.states.T[:2])
        figure.add_scatter(
            x=item.states[:1, 0],
            y=item.states[:1, 1],
            mode="markers",
            marker=build_marker_style(index, symbol="circle-open", size=14, line={"width": 2}),
            name="initial state",
            showlegend=False,
            legendgroup=str(index),
        )
    return figure


def _add_simulation(figure: go.Figure, index: int, item: Trajectory, x: Values, y: Floats) -> None:
    name, line = escape_text(item.label or "simulated"), build_line_style(index)
    figure.add_scatter(x=x, y=y, mode="lines", line=line, name=name, legendgroup=str(index))


def _add_observations(
    figure: go.Figure, index: int, item: Trajectory, x: Values | None, y: Floats
) -> None:
    if not np.isnan(y).all():
        figure.add_scatter(
            x=x,
            y=y,
            mode="markers",
            marker=build_scatter_marker(index, len(y)),
            name="observed",
            showlegend=not item.label,
            legendgroup=str(index),
        )
