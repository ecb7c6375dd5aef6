"""Box plots of independent trials."""

from collections.abc import Sequence
from textwrap import wrap

import plotly.graph_objects as go

from formulant.metrics import MEASURES
from formulant.report.figures.style import TRANSPARENT, build_marker_style, create_figure
from formulant.validation.trials import Part, Trial, get_defined_values

_CLASSIFICATION_MEASURES = ("error_rate", "sensitivity", "specificity", "ppv")
_REGRESSION_MEASURES = ("rmse", "mae")
_LABEL_WIDTH = 12  # on a narrow page, Plotly drops a label that is wider
_PARTS: dict[Part, str] = {"train": "training rows", "test": "test rows"}


def trials_figure(trials: Sequence[Trial], measures: Sequence[str] | None = None) -> go.Figure:
    """Draw box plots of the training and the test scores of independent trials.

    Parameters
    ----------
    trials : sequence of Trial
        The `trials` attribute of the result of `independent_trials`.
    measures : sequence of str, optional
        The measures to show, which should have a common scale. By default RMSE and MAE, or the
        error rate, sensitivity, specificity and positive predictive value.

    Returns
    -------
    plotly.graph_objects.Figure
    """
    if measures is None:
        measures = _REGRESSION_MEASURES if "rmse" in trials[0].test else _CLASSIFICATION_MEASURES
    figure = create_figure(f"{len(trials):,} independent trials", "", "")
    for index, (part, name) in enumerate(_PARTS.items()):
        values = [get_defined_values(trials, part, measure) for measure in measures]
        figure.add_box(
            x=[position for position, column in enumerate(values) for _ in column],
            y=[value for column in values for value in column],
            name=name,
            marker=build_marker_style(index, size=5),
            # Hollow and filled boxes are distinguishable without colour.
            fillcolor=TRANSPARENT if part == "train" else None,
            yhoverformat=".4g",
        )
    labels = [_format_axis_label(trials, measure) for measure in measures]
    positions = list(range(len(measures)))
    return figure.update_layout(
        boxmode="group",
        xaxis={"tickvals": positions, "ticktext": labels, "showgrid": False},
        xaxis_range=[-0.5, len(measures) - 0.5],
    )


def _format_axis_label(trials: Sequence[Trial], measure: str) -> str:
    lines = wrap(MEASURES[measure], _LABEL_WIDTH)
    for part in _PARTS:
        if undefined_count := len(trials) - len(get_defined_values(trials, part, measure)):
            lines.append(f"({part}: undefined in {undefined_count})")
    return "<br>".join(lines)
