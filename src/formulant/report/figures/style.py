"""The style that all figures share.

The background is transparent and every color has medium luminance, so one figure suits both light
and dark themes. Series differ in dash or symbol as well as in color.
"""

import html
from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

TEXT_COLOR = "#7a7a7a"
GRID_COLOR = "rgba(128, 128, 128, 0.2)"
TRANSPARENT = "rgba(0, 0, 0, 0)"
REFERENCE_LINE = {"color": TEXT_COLOR, "width": 1.5, "dash": "dot"}

# The Okabe-Ito palette, with lightness adjusted for contrast against both white and black.
_COLORS = ("#1f7fc4", "#d55e00", "#009e73", "#c4679d", "#b8860b", "#3aa0b8")
BAND_COLOR = f"rgba{(*bytes.fromhex(_COLORS[0][1:]), 0.22)}"  # the first color, translucent
_DASHES = ("solid", "9px,4px", "3px,3px", "11px,3px,3px,3px", "18px,5px")
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "x", "triangle-down", "cross")

_AXIS = {
    "gridcolor": GRID_COLOR,
    "linecolor": GRID_COLOR,
    "zeroline": False,
    "automargin": True,
    "exponentformat": "power",
    "minexponent": 6,
    "title": {"standoff": 10},
}
_LAYOUT = {
    "paper_bgcolor": TRANSPARENT,
    "plot_bgcolor": TRANSPARENT,
    "colorway": _COLORS,
    "font": {"family": "system-ui, sans-serif", "size": 13, "color": TEXT_COLOR},
    "title": {"x": 0, "xref": "paper", "font": {"size": 17}},
    "margin": {"l": 60, "r": 20, "t": 80, "b": 50},
    "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"},
    "hoverlabel": {"namelength": -1},
    "modebar": {
        "bgcolor": TRANSPARENT,
        "color": TEXT_COLOR,
        "activecolor": _COLORS[0],
        # sendChartToCloud would upload the user's data.
        "remove": ["sendChartToCloud", "select", "lasso"],
    },
    "xaxis": _AXIS,
    "yaxis": _AXIS,
}


def create_figure(title: str, x_title: str, y_title: str, subtitle: str = "") -> go.Figure:
    """Create an empty figure. All four arguments are plain text, and are escaped."""
    return go.Figure(
        layout={
            "template": {"layout": _LAYOUT},
            "title": {"text": escape_text(title), "subtitle": {"text": escape_text(subtitle)}},
            "xaxis": {"title": {"text": escape_text(x_title)}},
            "yaxis": {"title": {"text": escape_text(y_title)}},
        }
    )


def build_category_layout(names: Sequence[str]) -> dict[str, Any]:
    """Build the layout of a y-axis with one tick per name, the first at the top."""
    axis = {
        "tickvals": list(range(len(names))),
        "ticktext": list(map(escape_text, names)),
        "ticklabelstandoff": 8,
        "range": [len(names) - 0.5, -0.5],
    }
    return {"yaxis": axis, "height": 170 + 32 * len(names)}


def escape_text(text: object) -> str:
    """Escape `text` so that Plotly does not parse it as HTML, TeX (`$`) or a template (`%{`)."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def get_series_color(index: int) -> str:
    return _COLORS[index % len(_COLORS)]


def build_line_style(index: int, **overrides: Any) -> dict[str, Any]:
    dash = _DASHES[index % len(_DASHES)]
    return {"color": get_series_color(index), "dash": dash, "width": 2.2, **overrides}


def build_marker_style(index: int, **overrides: Any) -> dict[str, Any]:
    symbol = _SYMBOLS[index % len(_SYMBOLS)]
    return {"color": get_series_color(index), "symbol": symbol, "size": 8, **overrides}


def build_scatter_marker(index: int, point_count: int) -> dict[str, Any]:
    """Build a marker style that is smaller and more transparent for a large `point_count`."""
    is_dense = point_count > 500
    return build_marker_style(index, size=4.5 if is_dense else 7, opacity=0.55 if is_dense else 0.8)
