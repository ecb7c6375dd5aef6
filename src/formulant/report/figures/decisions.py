"""Response surfaces, trade-off curves, and the samples of calibrated inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from formulant.report.figures.style import (
    build_line_style,
    build_marker_style,
    build_scatter_marker,
    create_figure,
    escape_text,
    get_series_color,
)
from formulant.report.surface_plot import SurfacePlot

_BIN_COUNT = 30
_MAX_POINT_COUNT = 2000


def build_surface_figure(plot: SurfacePlot) -> go.Figure:
    title = f"{plot.z_title} over {plot.x_title} and {plot.y_title}"
    figure = create_figure(title, plot.x_title, plot.y_title, plot.note)
    axes = {"x": plot.x, "y": plot.y}
    figure.add_contour(
        z=plot.z,
        colorscale="Blues",
        line={"width": 0},
        colorbar={"title": {"text": escape_text(plot.z_title), "side": "right"}, "thickness": 14},
        name="",
        **axes,
    )
    labels = [contour.label for contour in plot.contours]
    for index, contour in enumerate(plot.contours):
        figure.add_contour(
            z=contour.values,
            contours={"start": contour.level, "end": contour.level, "coloring": "none"},
            autocontour=False,
            line=build_line_style(1, dash="dash" if contour.is_dashed else "solid"),
            name=contour.label,
            legendgroup=contour.label,
            showlegend=labels.index(contour.label) == index,
            hoverinfo="skip",
            **axes,
        )
    if plot.optimum:
        x, y = plot.optimum
        marker = build_marker_style(1, size=13, line={"color": "white", "width": 1.5})
        figure.add_scatter(
            x=[x], y=[y], mode="markers", marker=marker, name="optimum", cliponaxis=False
        )
    return figure.update_layout(
        showlegend=True, xaxis={"range": plot.x[[0, -1]]}, yaxis={"range": plot.y[[0, -1]]}
    )


def build_trade_off_figure(
    objectives: Mapping[str, NDArray[Any]], flags: Sequence[str]
) -> go.Figure:
    """Plot the second of two objectives against the first."""
    (x_title, x), (y_title, y) = objectives.items()
    note = "An open marker is a flagged prediction." * any(flags)
    figure = create_figure("Trade-off curve", x_title, y_title, note)
    marker = build_marker_style(0, symbol=["circle-open" if flag else "circle" for flag in flags])
    texts = list(map(escape_text, flags))
    return figure.add_scatter(
        x=x, y=y, mode="lines+markers", line=build_line_style(0), marker=marker, text=texts, name=""
    )


def build_sample_figures(
    samples: Mapping[str, NDArray[Any]], ranges: Mapping[str, NDArray[Any]]
) -> list[go.Figure]:
    """Plot the first two inputs of `ranges` against each other, and a histogram of each."""
    figures = []
    if len(ranges) > 1:
        x_name, y_name, *_ = ranges
        x, y = (samples[name][:_MAX_POINT_COUNT] for name in (x_name, y_name))
        figure = create_figure("Combinations that agree", x_name, y_name)
        figure.add_scatter(x=x, y=y, mode="markers", marker=build_scatter_marker(0, len(x)))
        figure.update_layout(xaxis={"range": ranges[x_name]}, yaxis={"range": ranges[y_name]})
        figures.append(figure)
    for name, limits in ranges.items():
        counts, edges = np.histogram(samples[name], _BIN_COUNT, (limits.min(), limits.max()))
        figure = create_figure(f"Values of {name} that agree", name, "samples")
        figure.add_bar(x=(edges[:-1] + edges[1:]) / 2, y=counts, marker_color=get_series_color(0))
        figures.append(figure.update_layout(bargap=0.05))
    return figures
