"""Fitted curves and surfaces in Matplotlib, for print. No other module imports Matplotlib."""

import io
import textwrap
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from formulant.report.curve_plot import CurvePlot, Series
from formulant.report.surface_plot import SurfacePlot

# By suffix, the metadata that would make two files of one figure differ.
_METADATA: dict[str, dict[str, None]] = {
    ".pdf": {"CreationDate": None},
    ".svg": {"Date": None},
    ".png": {},
}
# Journals reject the default Type 3 fonts, so TrueType is embedded. SVG text becomes outlines.
_FILE_STYLE: dict[Any, Any] = {
    "pdf.fonttype": 42,
    "svg.fonttype": "path",
    "svg.hashsalt": "formulant",
    "text.usetex": False,
    "font.size": 9,
    "savefig.dpi": 300,
}
# The Okabe-Ito palette. Series also differ in marker and dash, for printing in gray.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^Dv"
_DASHES = ("-", "--", "-.", ":")
_GRAY = "#666666"
_DENSE_POINT_COUNT = 500
_MAX_INSET_LEGEND_SIZE = 2
_MAX_LABEL_LENGTH = 30
_MAX_NOTE_WIDTH = 70


def render_figure(
    plot: CurvePlot | SurfacePlot, suffix: str, *, has_residuals: bool = True
) -> bytes:
    """Render the format that `suffix` names. It needs no display, and no pyplot."""
    with mpl.rc_context(_FILE_STYLE), io.BytesIO() as buffer:
        figure = Figure()
        if isinstance(plot, SurfacePlot):
            _draw_surface(plot, figure)
        else:
            _draw_figure(plot, figure, has_residuals)
        figure.savefig(buffer, format=suffix[1:], metadata=_METADATA[suffix])
        return buffer.getvalue()


def plot_on_axes(plot: CurvePlot, axes: Axes | None, *, has_residuals: bool) -> Axes:
    """Draw on `axes`, or else on a new pyplot figure, which a notebook or `show` displays."""
    if axes is not None:
        _draw_curves(plot, axes)
        return axes
    from matplotlib import pyplot

    return _draw_figure(plot, pyplot.figure(), has_residuals)


def _draw_figure(plot: CurvePlot, figure: Figure, has_residuals: bool) -> Axes:
    has_residuals = has_residuals and plot.point_count > 0
    width = 6.4 if len(plot.series) > _MAX_INSET_LEGEND_SIZE else 5.0
    figure.set_size_inches(width, 4.4 if has_residuals else 3.5)
    figure.set_layout_engine("constrained")
    ratios = [3, 1] if has_residuals else [1]
    panels = figure.subplots(len(ratios), sharex=True, squeeze=False, height_ratios=ratios)[:, 0]
    axes: Axes = panels[0]
    _draw_curves(plot, axes)
    if has_residuals:
        axes.set_xlabel("")
        _draw_residuals(plot, panels[1])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    figure.align_ylabels()
    return axes


def _draw_surface(plot: SurfacePlot, figure: Figure) -> None:
    figure.set_size_inches(5.2, 4.4)
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    axes.set(**{f"{axis}scale": "log" for axis in plot.log_axes})
    filled = axes.contourf(plot.x, plot.y, plot.z, levels=12, cmap="Blues")
    figure.colorbar(filled).set_label(plot.z_title, parse_math=False)
    handles = {}
    for contour in plot.contours:
        color = _COLORS[1]
        dash: Any = _DASHES[contour.is_dashed]
        axes.contour(plot.x, plot.y, contour.values, [contour.level], colors=color, linestyles=dash)
        handles[contour.label] = Line2D([], [], color=color, linestyle=dash)
    if handles:
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=2, frameon=False)
    note = textwrap.fill(plot.note, _MAX_NOTE_WIDTH)
    axes.set_title(note, loc="left", fontsize="small", color=_GRAY, parse_math=False)
    axes.set_xlabel(plot.x_title, parse_math=False)
    axes.set_ylabel(plot.y_title, parse_math=False)


def _draw_curves(plot: CurvePlot, axes: Axes) -> None:
    if "x" in plot.log_axes:
        axes.set_xscale("log", nonpositive="mask")
    if "y" in plot.log_axes:
        axes.set_yscale("log")
    limits = plot.compute_y_limits()
    handles: list[Any] = []
    for index, series in enumerate(plot.series):
        curve, line_style = series.curve, _get_line_style(plot, index)
        if curve.band:
            lower, upper = (_clip(end, limits) for end in curve.band)
            color, alpha = line_style["color"], 0.2 if len(plot.series) < 3 else 0.12
            axes.fill_between(curve.x, lower, upper, color=color, alpha=alpha, linewidth=0)
        axes.plot(curve.x, curve.y, **line_style)
        marker_style = _get_marker_style(plot, index) if series.points else {}
        if series.points:
            axes.plot(series.points.x, series.points.y, linestyle="none", **marker_style)
        if series.label:
            style: dict[str, Any] = {**line_style, **marker_style, "alpha": 1}
            handles.append(Line2D([], [], label=_shorten_label(series), **style))
    if limits:
        axes.set_ylim(limits)
    if plot.band_label:
        color = _GRAY if len(plot.series) > 1 else _COLORS[0]
        color = _COLORS[0] if plot.series[0].is_background else color
        handles.append(Patch(color=color, alpha=0.2, linewidth=0, label=plot.band_label))
    axes.set_xlabel(plot.x_title, parse_math=False)
    axes.set_ylabel(plot.y_title, parse_math=False)
    if handles:
        _draw_legend(plot, axes, handles)


def _draw_legend(plot: CurvePlot, axes: Axes, handles: list[Any]) -> None:
    is_inset = len(plot.series) <= _MAX_INSET_LEGEND_SIZE
    position = {"loc": "best"} if is_inset else {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    legend = axes.legend(
        handles,
        [handle.get_label() for handle in handles],
        title=plot.legend_title,
        frameon=False,
        fontsize="small",
        alignment="left",
        handlelength=2.8,
        **position,
    )
    for text in (legend.get_title(), *legend.get_texts()):
        text.set_parse_math(False)


def _draw_residuals(plot: CurvePlot, axes: Axes) -> None:
    axes.axhline(0, color=_GRAY, linewidth=0.8)
    for index, series in enumerate(plot.series):
        if points := series.points:
            style = _get_marker_style(plot, index)
            axes.plot(points.x, points.residuals, linestyle="none", **style)
    extent = max(map(abs, axes.get_ylim())) * 1.1
    axes.set_ylim(-extent, extent)
    axes.set_xlabel(plot.x_title, parse_math=False)
    axes.set_ylabel("Residual")


def _get_line_style(plot: CurvePlot, index: int) -> dict[str, Any]:
    if plot.series[index].is_background:
        return {"color": _GRAY, "linewidth": 0.5, "alpha": 0.3}
    index -= plot.series[0].is_background
    color, dash = _COLORS[index % len(_COLORS)], _DASHES[index % len(_DASHES)]
    return {"color": color, "linestyle": dash, "linewidth": 1.4, "zorder": 3}


def _get_marker_style(plot: CurvePlot, index: int) -> dict[str, Any]:
    is_dense = plot.point_count > _DENSE_POINT_COUNT
    return {
        "color": _get_line_style(plot, index)["color"],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 2 if is_dense else 4,
        "markeredgewidth": 0,
        "alpha": 0.35 if is_dense else 0.85,
    }


def _shorten_label(series: Series) -> str:
    label = series.label
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 1]}…"


def _clip(values: Any, limits: tuple[float, float] | None) -> Any:
    """Matplotlib would leave out the part of a band that has an infinite end."""
    return values if limits is None else np.clip(values, *limits)
