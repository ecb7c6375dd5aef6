"""The calibration plot of a classifier."""

import plotly.graph_objects as go

from formulant.arrays import Booleans, Floats
from formulant.metrics.probability import compute_calibration_curve
from formulant.report.figures.style import REFERENCE_LINE, build_marker_style, create_figure

_MAX_BINS = 10
_MIN_BIN_ROWS = 15


def build_calibration_figure(is_positive: Booleans, probabilities: Floats, event: str) -> go.Figure:
    """Plot how often `event` occurs against its predicted probability, in bins of equal size."""
    bin_count = min(max(len(probabilities) // _MIN_BIN_ROWS, 2), _MAX_BINS)
    curve = compute_calibration_curve(is_positive, probabilities, bin_count)
    subtitle = "Calibrated probabilities lie on the diagonal, within the 95% intervals."
    figure = create_figure(
        "Calibration", f"Predicted probability of {event}", "Observed frequency", subtitle
    )
    figure.add_scatter(x=[0, 1], y=[0, 1], mode="lines", line=REFERENCE_LINE, hoverinfo="skip")
    figure.add_scatter(
        x=curve.predicted,
        y=curve.observed,
        mode="markers",
        marker=build_marker_style(0),
        error_y={"array": curve.upper - curve.observed, "arrayminus": curve.observed - curve.lower},
        hovertemplate="predicted %{x:.1%}, observed %{y:.1%}<extra></extra>",
    )
    axis = {"range": [-0.02, 1.02], "tickformat": ".0%"}
    return figure.update_layout(xaxis=axis, yaxis=axis, showlegend=False)
