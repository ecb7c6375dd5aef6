"""A forecast with its prediction interval."""

import numpy as np
import plotly.graph_objects as go

from formulant.arrays import Floats
from formulant.models.text import format_level
from formulant.report.figures.style import BAND_COLOR, TEXT_COLOR, build_line_style, create_figure
from formulant.tables import Values


def build_forecast_figure(
    times: Values,
    observed: Floats,
    forecast: Floats,
    interval: tuple[Floats, Floats],
    level: float,
    name: str,
) -> go.Figure:
    """Plot `observed` and then `forecast`, which together have one value for each of `times`."""
    figure = create_figure(f"Forecast of {name}", "", name)
    # The forecast starts at the last observation, so that even a single step has a line and a band.
    forecast_times = times[max(len(observed) - 1, 0) :]
    lower, upper, center = (np.append(observed[-1:], values) for values in (*interval, forecast))
    bound_style = {"x": forecast_times, "mode": "lines", "line": {"width": 0}, "hoverinfo": "y"}
    figure.add_scatter(y=lower, showlegend=False, **bound_style)
    figure.add_scatter(
        y=upper,
        fill="tonexty",
        fillcolor=BAND_COLOR,
        name=f"{format_level(level)} interval",
        **bound_style,
    )
    observed_line = {"color": TEXT_COLOR, "width": 1.5}
    figure.add_scatter(
        x=times[: len(observed)], y=observed, mode="lines", line=observed_line, name="observed"
    )
    mode = "lines" if len(center) > 1 else "markers"
    figure.add_scatter(
        x=forecast_times, y=center, mode=mode, line=build_line_style(0), name="forecast"
    )
    return figure.update_layout(hovermode="x unified", legend={"traceorder": "normal"})
