"""REC and ROC curves."""

from collections.abc import Mapping

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from formulant.metrics import RecCurve, auc, describe_leads, format_score, roc_curve
from formulant.report.figures.downsampling import downsample_curve
from formulant.report.figures.style import (
    REFERENCE_LINE,
    build_line_style,
    create_figure,
    escape_text,
)

# The initial x-range ends where every curve reaches this fraction: the rest is a long flat tail.
_VISIBLE_FRACTION = 0.99


def rec_figure(curves: RecCurve | Mapping[str, RecCurve]) -> go.Figure:
    """Plot regression error characteristic (REC) curves, with that of the null model.

    Parameters
    ----------
    curves : RecCurve or mapping of str to RecCurve
        One curve, or a curve per model name. All must be computed on the same rows.

    Returns
    -------
    plotly.graph_objects.Figure
    """
    models = {"model": curves} if isinstance(curves, RecCurve) else dict(curves)
    subtitle = describe_leads(models) if len(models) != 1 else ""
    first_curve = next(iter(models.values()))
    figure = create_figure(
        "REC curves",
        f"Tolerance of {first_curve.error} error",
        "Rows within the tolerance",
        subtitle,
    )
    lines = [
        (name, curve, build_line_style(index)) for index, (name, curve) in enumerate(models.items())
    ]
    lines.append(("null model: the mean", first_curve.null, dict(REFERENCE_LINE)))
    visible_limit = max(_compute_visible_limit(curve) for _, curve, _ in lines) or 1.0
    max_tolerance = max(visible_limit, *(curve.tolerances.max(initial=0) for _, curve, _ in lines))
    for name, curve, line in lines:
        indices = downsample_curve(np.minimum(curve.tolerances, visible_limit), curve.fractions)
        tolerances = np.concatenate([[0], curve.tolerances[indices], [max_tolerance]])
        figure.add_scatter(
            x=tolerances,
            y=np.append(0.0, curve.get_fraction_within(tolerances[1:])),
            mode="lines",
            line={**line, "shape": "hv"},
            name=f"{escape_text(name)} (AOC {format_score(curve.aoc)})",
            hovertemplate="%{y:.1%} within %{x:.4g}",
        )
    return figure.update_layout(
        showlegend=True,
        height=350 + 20 * len(lines),  # one legend line per curve, as the names are long
        xaxis={"range": [-0.005 * visible_limit, visible_limit]},
        yaxis={"range": [0, 1.02], "tickformat": ".0%"},
    )


def roc_figure(is_positive: ArrayLike, scores: ArrayLike | Mapping[str, ArrayLike]) -> go.Figure:
    """Plot receiver operating characteristic (ROC) curves, with each AUC in the legend.

    Parameters
    ----------
    is_positive : array-like of shape (n_samples,)
        Whether each row belongs to the positive class.
    scores : array-like of shape (n_samples,), or mapping of str to array-like
        The scores of one model, or scores per model name. Higher means more likely positive.

    Returns
    -------
    plotly.graph_objects.Figure
    """
    models = scores if isinstance(scores, Mapping) else {"model": scores}
    figure = create_figure("ROC curves", "False alarms (1 − specificity)", "Sensitivity")
    for index, (name, score) in enumerate(models.items()):
        curve = roc_curve(is_positive, score)
        # An undefined curve keeps its legend entry, which reads "AUC undefined".
        false_positive_rates, true_positive_rates = curve or np.full((2, 1), np.nan)
        indices = downsample_curve(false_positive_rates, true_positive_rates)
        figure.add_scatter(
            x=false_positive_rates[indices],
            y=true_positive_rates[indices],
            mode="lines",
            line=build_line_style(index),
            name=f"{escape_text(name)} (AUC {format_score(auc(is_positive, score))})",
            hovertemplate="finds %{y:.1%} with %{x:.1%} false alarms",
        )
    figure.add_scatter(x=[0, 1], y=[0, 1], mode="lines", line=REFERENCE_LINE, name="chance")
    axis = {"range": [-0.01, 1.01], "tickformat": ".0%"}
    return figure.update_layout(xaxis=axis, yaxis=axis)


def _compute_visible_limit(curve: RecCurve) -> float:
    step_count = int(np.searchsorted(curve.fractions, _VISIBLE_FRACTION)) + 1
    return 1.05 * float(curve.tolerances[:step_count].max(initial=0))
