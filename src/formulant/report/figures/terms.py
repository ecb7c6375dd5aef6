"""The contribution of the terms of an additive formula, against their inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from formulant.arrays import Floats
from formulant.report.figures.style import (
    build_line_style,
    build_marker_style,
    create_figure,
    escape_text,
)

_MAX_POINTS = 200


def build_term_figure(
    inputs: Mapping[str, NDArray[Any]], curves: Mapping[str, Floats], y_title: str
) -> go.Figure:
    """Plot each of `curves`, a value for each row, against the first numeric input if any.

    The curves of one numeric input are lines. An interaction has a point for each row, which is
    shaded by the other input.
    """
    x_name, *others = sorted(inputs, key=lambda name: inputs[name].dtype.kind != "f")
    x_values = inputs[x_name]
    is_numeric = x_values.dtype.kind == "f"
    rows = np.arange(len(x_values)) if others else np.unique(x_values, return_index=True)[1]
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, _MAX_POINTS).round().astype(int))]
    x_points = x_values[rows] if is_numeric else list(map(escape_text, x_values[rows]))
    shades: Floats | float = 1.0
    subtitle = ""
    if others:
        levels, codes = np.unique(inputs[others[0]][rows], return_inverse=True)
        shades = 0.25 + 0.75 * codes / max(len(levels) - 1, 1)
        darkest = (
            f"the highest {others[0]}"
            if levels.dtype.kind == "f"
            else f"{others[0]} “{levels[-1]}”"
        )
        subtitle = f"Each point is a row. The darkest have {darkest}."
    figure = create_figure(" × ".join(inputs), x_name, y_title, subtitle)
    for index, (name, values) in enumerate(curves.items()):
        figure.add_scatter(
            x=x_points,
            y=values[rows],
            name=escape_text(name),
            mode="lines" if is_numeric and not others else "markers",
            line=build_line_style(index),
            marker=build_marker_style(index, opacity=shades),
        )
    return figure.update_layout(showlegend=True, xaxis_type="linear" if is_numeric else "category")
