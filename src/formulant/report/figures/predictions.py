"""Observed against predicted values, and residuals."""

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from formulant.arrays import Floats
from formulant.metrics import r2, rmse
from formulant.metrics.rows import validate_numeric_rows
from formulant.models.text import format_readable
from formulant.report.figures.downsampling import describe_downsampling, downsample_points
from formulant.report.figures.style import REFERENCE_LINE, build_scatter_marker, create_figure


def observed_figure(observed: ArrayLike, predicted: ArrayLike, name: str = "value") -> go.Figure:
    """Plot observed against predicted values, with the identity line and R².

    Parameters
    ----------
    observed, predicted : array-like of shape (n_samples,)
        The target's values and the model's predictions.
    name : str, default="value"
        The target's name, for the axis titles.

    Returns
    -------
    plotly.graph_objects.Figure
    """
    y_true, y_pred, _ = validate_numeric_rows(observed, predicted, None)
    score_text = f"R² is {format_readable(r2(y_true, y_pred))}."
    figure = _build_scatter_figure(
        "Observed against predicted", score_text, name, f"Observed {name}", y_pred, y_true
    )
    coordinates = np.concatenate([figure.data[0].x, figure.data[0].y])
    limits = [coordinates.min(), coordinates.max()] if len(coordinates) else []
    return figure.add_scatter(
        x=limits, y=limits, mode="lines", line=REFERENCE_LINE, hoverinfo="skip"
    )


def residual_figure(observed: ArrayLike, predicted: ArrayLike, name: str = "value") -> go.Figure:
    """Plot residuals against predicted values, to reveal bias or heteroscedasticity.

    Parameters
    ----------
    observed, predicted : array-like of shape (n_samples,)
        The target's values and the model's predictions.
    name : str, default="value"
        The target's name, for the axis titles.

    Returns
    -------
    plotly.graph_objects.Figure
    """
    y_true, y_pred, _ = validate_numeric_rows(observed, predicted, None)
    score_text = f"RMSE is {format_readable(rmse(y_true, y_pred))}."
    figure = _build_scatter_figure(
        "Residuals", score_text, name, "Observed − predicted", y_pred, y_true - y_pred
    )
    return figure.add_hline(y=0, line=REFERENCE_LINE, opacity=1)


def _build_scatter_figure(
    title: str, score_text: str, name: str, y_title: str, x: Floats, y: Floats
) -> go.Figure:
    indices = downsample_points(x, y)
    subtitle = f"{score_text} {describe_downsampling(len(indices), len(x))}"
    figure = create_figure(title, f"Predicted {name}", y_title, subtitle)
    figure.add_scatter(
        x=x[indices],
        y=y[indices],
        customdata=indices + 1,
        mode="markers",
        marker=build_scatter_marker(0, len(indices)),
        hovertemplate="row %{customdata}: %{x:.4g}, %{y:.4g}<extra></extra>",
    )
    return figure.update_layout(showlegend=False)
