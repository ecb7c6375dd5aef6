"""The Pareto front of error against model size."""

from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go

from formulant.report.figures.style import (
    TEXT_COLOR,
    build_line_style,
    build_marker_style,
    create_figure,
    escape_text,
)

# Errors that span more than this factor are drawn on a logarithmic axis.
_MAX_LINEAR_RATIO = 10


def front_figure(
    sizes: Sequence[int],
    errors: Mapping[str, Sequence[float | None]],
    *,
    descriptions: Sequence[str] | None = None,
    picked: int | None = None,
    measure: str = "Error",
) -> go.Figure:
    """Plot a Pareto front: error against model size.

    Parameters
    ----------
    sizes : sequence of int
        The size of each model, in ascending order.
    errors : mapping of str to sequence of float or None
        One series per key, such as "training" and "validation", with an error for each model.
    descriptions : sequence of str, optional
        The hover text of each model.
    picked : int, optional
        The size to mark with a vertical line.
    measure : str, default="Error"
        The title of the y-axis.

    Returns
    -------
    plotly.graph_objects.Figure
    """
    figure = create_figure("Error against size", "Size", measure)
    values = np.array(list(errors.values()), dtype=np.float64)
    for index, name in enumerate(errors):
        figure.add_scatter(
            x=list(sizes),
            y=values[index],
            text=[escape_text(text) for text in descriptions or [""] * len(sizes)],
            mode="lines+markers",
            line=build_line_style(index, shape="hv"),
            marker=build_marker_style(index),
            name=escape_text(name),
            hovertemplate="%{text}<br>size %{x}, error %{y:.4g}",
        )
    if picked is not None:
        line = {"color": TEXT_COLOR, "width": 1}
        figure.add_vline(picked, line=line, opacity=1, annotation_text=" picked", layer="below")
    finite = values[np.isfinite(values)]
    # A logarithmic axis would hide an error of exactly 0, and with it the best model.
    if len(finite) and 0 < finite.min() * _MAX_LINEAR_RATIO < finite.max():
        has_few_decades = finite.max() < 1000 * finite.min()
        figure.update_yaxes(
            {"tickformat": "~g", "dtick": "D2"} if has_few_decades else {}, type="log"
        )
    else:
        figure.update_yaxes(rangemode="tozero")
    if max(sizes, default=0) <= 12:
        figure.update_xaxes(dtick=1)
    return figure.update_layout(showlegend=True)
