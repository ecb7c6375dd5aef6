"""The Sobol indices of an ensemble, and the learning curve of a study."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import plotly.graph_objects as go

from formulant.report.figures.style import (
    TEXT_COLOR,
    build_category_layout,
    build_line_style,
    build_marker_style,
    create_figure,
    escape_text,
    get_series_color,
)


class Driver(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def presence(self) -> float: ...
    @property
    def first(self) -> float: ...
    @property
    def total(self) -> float: ...


def build_drivers_figure(drivers: Sequence[Driver]) -> go.Figure:
    """Plot the Sobol indices of each driver, and the fraction of the members that use it.

    Parameters
    ----------
    drivers
        The `drivers_` of a `FormulaEnsemble`. The first is at the top.
    """
    figure = create_figure("How much each input matters", "fraction of variance or members", "")
    positions = list(range(len(drivers)))
    parts = {
        "alone": [driver.first for driver in drivers],
        "through interactions": [driver.total - driver.first for driver in drivers],
    }
    for index, (name, fractions) in enumerate(parts.items()):
        marker = {"color": get_series_color(index), "pattern": {"shape": "/" * index}}
        figure.add_bar(x=fractions, y=positions, orientation="h", name=name, marker=marker)
    figure.add_scatter(
        x=[driver.presence for driver in drivers],
        y=positions,
        mode="markers",
        marker=build_marker_style(1, color=TEXT_COLOR),
        name="members that use it",
    )
    return figure.update_layout(
        build_category_layout([driver.name for driver in drivers]),
        barmode="stack",
        legend={"traceorder": "normal"},
        xaxis={"tickformat": ".0%", "range": [0, 1.03]},
    )


def build_progress_figure(errors: Mapping[str, Sequence[float]], runs: Sequence[int]) -> go.Figure:
    """Plot the error of a study against its number of runs.

    Parameters
    ----------
    errors
        For each output, the relative RMSE at each of `runs`.
    runs
        The number of runs after each batch.
    """
    note = "Cross-fitted: each design is predicted by formulas that did not see it."
    figure = create_figure("Error as runs are added", "runs", "RMSE / standard deviation", note)
    for index, (name, values) in enumerate(errors.items()):
        style = {"line": build_line_style(index), "marker": build_marker_style(index)}
        figure.add_scatter(x=list(runs), y=list(values), name=escape_text(name), **style)
    return figure.update_layout(yaxis={"rangemode": "tozero"})
