"""The data with the fitted curve and its band."""

import numpy as np
import plotly.graph_objects as go

from formulant.report.curve_plot import CurvePlot
from formulant.report.figures.style import (
    TEXT_COLOR,
    build_line_style,
    build_scatter_marker,
    create_figure,
    escape_text,
    get_series_color,
)


def build_curve_figure(plot: CurvePlot) -> go.Figure:
    band_note = [f"The band is the {plot.band_label}."] if plot.band_label else []
    subtitle = " ".join([*band_note, *plot.notes])
    figure = create_figure("Fitted curve", plot.x_title, plot.y_title, subtitle)
    limits = plot.compute_y_limits()
    for position, series in enumerate(plot.series):
        index, curve = max(position - plot.series[0].is_background, 0), series.curve
        line, marker = build_line_style(index), build_scatter_marker(index, plot.point_count)
        if series.is_background:
            line, marker = {"color": TEXT_COLOR, "width": 0.6}, marker | {"color": TEXT_COLOR}
        common = {"name": escape_text(series.label), "legendgroup": position, "showlegend": False}
        if curve.band:
            lower, upper = np.clip(curve.band, *limits) if limits else curve.band
            is_finite = np.isfinite(lower) & np.isfinite(upper)
            figure.add_scatter(
                x=np.concatenate([curve.x[is_finite], curve.x[is_finite][::-1]]),
                y=np.concatenate([lower[is_finite], upper[is_finite][::-1]]),
                mode="none",
                fill="toself",
                fillcolor=get_series_color(index),
                opacity=0.2,
                hoverinfo="skip",
                **common,
            )
        if points := series.points:
            figure.add_scatter(
                x=points.x,
                y=points.y,
                customdata=points.row_numbers,
                mode="markers",
                marker=marker,
                hovertemplate="row %{customdata}: %{x:.4g}, %{y:.4g}<extra></extra>",
                **common,
            )
        figure.add_scatter(
            x=curve.x,
            y=curve.y,
            mode="lines",
            line=line,
            opacity=0.5 if series.is_background else 1,
            **common | {"showlegend": bool(series.label)},
        )
    return figure.update_layout(legend_title=escape_text(plot.legend_title), yaxis_range=limits)
