"""The values of an invariant along each trajectory."""

import numpy as np
import plotly.graph_objects as go

from formulant.arrays import Floats, Integers
from formulant.report.figures.style import build_scatter_marker, create_figure

_MAX_POINT_COUNT = 3000
_STYLE_COUNT = 6


def build_invariant_figure(values: Floats, series: Integers, row_numbers: Integers) -> go.Figure:
    """Plot the value on each row, in the colour of its series.

    Parameters
    ----------
    values
        The value of the invariant on each row.
    series
        The number of each row's trajectory.
    row_numbers
        The number of each row in the table.
    """
    note = "Each trajectory should lie on a horizontal line of its own."
    figure = create_figure("The invariant on each row", "row", "value", note)
    rows = np.random.default_rng(0).permutation(len(values))[:_MAX_POINT_COUNT]
    for index in range(min(_STYLE_COUNT, int(series.max()) + 1)):
        shown = np.sort(rows[series[rows] % _STYLE_COUNT == index])
        marker = build_scatter_marker(index, len(rows))
        figure.add_scatter(
            x=row_numbers[shown], y=values[shown], mode="markers", marker=marker, name=""
        )
    return figure.update_layout(showlegend=False)
