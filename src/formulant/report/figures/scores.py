"""The scores of a comparison, with their confidence intervals."""

from collections.abc import Sequence
from typing import Any, Protocol

import plotly.graph_objects as go

from formulant.metrics import MEASURES
from formulant.report.figures.style import (
    build_category_layout,
    build_marker_style,
    create_figure,
    get_series_color,
)


class RankedLearners(Protocol):
    """What the figure reads of a comparison."""

    @property
    def measure(self) -> str: ...
    @property
    def split(self) -> str: ...
    @property
    def folds(self) -> int: ...
    @property
    def models(self) -> Sequence[Any]: ...


def scores_figure(comparison: RankedLearners) -> go.Figure:
    """Draw each learner's score with its 95% confidence interval, the best at the top.

    Parameters
    ----------
    comparison : CrossValidationResult
        The result of `compare`.

    Returns
    -------
    plotly.graph_objects.Figure
    """
    note = f"{comparison.folds} folds ({comparison.split}), with 95% intervals."
    figure = create_figure("Scores on test rows", MEASURES[comparison.measure], "", note)
    for position, model in enumerate(comparison.models):
        if model.score is None or model.interval is None:
            continue
        lower, upper = model.interval
        figure.add_scatter(
            x=[model.score],
            y=[position],
            mode="markers",
            marker=build_marker_style(0, size=10),
            error_x={
                "array": [upper - model.score],
                "arrayminus": [model.score - lower],
                "color": get_series_color(0),
            },
            hovertemplate=f"%{{x:.4g}} ({lower:.4g} to {upper:.4g})<extra></extra>",
        )
    names = [model.name + " (failed)" * bool(model.failures) for model in comparison.models]
    return figure.update_layout(build_category_layout(names), showlegend=False)
