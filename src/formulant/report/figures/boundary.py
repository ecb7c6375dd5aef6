"""The decision boundary of a classifier over two columns."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.metrics.rows import validate_length
from formulant.report.figures.downsampling import describe_downsampling, downsample_points
from formulant.report.figures.style import (
    build_scatter_marker,
    create_figure,
    escape_text,
    get_series_color,
)

_GRID_SIZE = 200
_MAX_CLASS_COUNT = 50


@dataclass(frozen=True)
class _Axis:
    """Plot coordinates of the rows and of the grid, and the model's input at each grid point."""

    positions: Floats
    grid: Floats
    values: Any
    layout: dict[str, Any]


def boundary_figure(
    predict: Callable[[Any], ArrayLike],
    X: Any,
    y: ArrayLike,
    columns: tuple[Hashable, Hashable] | None = None,
) -> go.Figure:
    """Plot a classifier's decision regions over two columns, with the rows as points.

    Parameters
    ----------
    predict : callable
        Maps rows to class labels. It receives an array if `X` is one, otherwise a pandas DataFrame.
    X : array or DataFrame of shape (n_samples, n_features)
        The inputs. Columns that are not plotted are fixed at their median or mode.
    y : array-like of shape (n_samples,)
        The observed class labels.
    columns : tuple of two column names or array indices, optional
        The columns on the x-axis and the y-axis. By default, the first two.

    Returns
    -------
    plotly.graph_objects.Figure
    """
    is_polars = nw.dependencies.is_polars_dataframe(X)
    frame = X.to_pandas() if is_polars else pd.DataFrame(X)
    names = list(frame.columns[:2] if columns is None else columns)
    if len(set(names)) != 2 or not set(names) <= set(frame.columns):
        raise InputError(f"`columns` must be two of {list(frame.columns)}, got {names}.")
    x_axis, y_axis = (_build_axis(frame[name]) for name in names)
    grid_index = pd.MultiIndex.from_product([y_axis.values, x_axis.values], names=names[::-1])
    grid = _build_typical_row(frame).iloc[np.zeros(len(grid_index), int)].reset_index(drop=True)
    for name in names:
        grid[name] = grid_index.get_level_values(name)
    predicted = np.asarray(predict(grid.to_numpy() if isinstance(X, np.ndarray) else grid))
    observed = validate_length(y, "labels", len(frame))
    codes, labels = pd.factorize(np.concatenate([observed, predicted], dtype=object), sort=True)
    if len(labels) > _MAX_CLASS_COUNT:
        raise InputError(
            f"`y` and `predict` must give at most {_MAX_CLASS_COUNT} class labels,"
            f" got {len(labels):,} distinct values."
        )

    indices = downsample_points(x_axis.positions, y_axis.positions)
    fixed_note = "Other columns are held at typical values. " if frame.shape[1] > 2 else ""
    x_title, y_title = (name if isinstance(name, str) else f"Column {name}" for name in names)
    subtitle = fixed_note + describe_downsampling(len(indices), len(frame))
    figure = create_figure("Decision boundary", x_title, y_title, subtitle)
    regions = codes[len(frame) :].reshape(len(y_axis.grid), len(x_axis.grid))
    for code, label in enumerate(labels):
        _add_region(figure, x_axis, y_axis, regions == code, get_series_color(code))
        class_indices = indices[codes[indices] == code]
        marker = build_scatter_marker(code, len(indices))
        figure.add_scatter(
            x=x_axis.positions[class_indices],
            y=y_axis.positions[class_indices],
            mode="markers",
            marker=marker,
            name=escape_text(label),
        )
    return figure.update_layout(showlegend=True, xaxis=x_axis.layout, yaxis=y_axis.layout)


def _add_region(figure: go.Figure, x_axis: _Axis, y_axis: _Axis, mask: Any, color: str) -> None:
    if mask.any():
        figure.add_contour(
            x=x_axis.grid,
            y=y_axis.grid,
            z=mask.astype(np.uint8),
            contours={"type": "constraint", "operation": "<", "value": 0.5},
            fillcolor=f"{color}2e",
            line={"color": color, "width": 1},
            hoverinfo="skip",
            showlegend=False,
        )


def _build_axis(column: pd.Series) -> _Axis:
    if column.isna().all():
        raise InputError(f"Column {column.name!r} has only missing values.")
    steps = np.linspace(0, 1, _GRID_SIZE)
    if _is_numeric(column):
        rows = column.to_numpy(np.float64, na_value=np.nan)
        low, high = rows[np.isfinite(rows)].min(), rows[np.isfinite(rows)].max()
        margin = 0.03 * ((high - low) or 1.0)
        grid = low - margin + steps * (high - low + 2 * margin)
        # Clip the inputs to the data's range: outside it, a logarithm may be undefined.
        return _Axis(rows, grid, grid.clip(low, high), {"range": grid[[0, -1]], "showgrid": False})
    codes, labels = pd.factorize(column, sort=True)
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(codes))
    grid = steps * len(labels) - 0.5
    layout = {
        "range": grid[[0, -1]],
        "showgrid": False,
        "tickvals": np.arange(len(labels)),
        "ticktext": [escape_text(label) for label in labels],
    }
    nearest = grid.round().clip(0, len(labels) - 1).astype(np.int64)
    return _Axis(np.where(codes < 0, np.nan, codes + jitter), grid, labels[nearest], layout)


def _build_typical_row(frame: pd.DataFrame) -> pd.DataFrame:
    """Build a row of medians and modes. Each is an observed value, which preserves its dtype."""
    row = frame.iloc[:1].copy()
    for name, column in frame.items():
        valid_values = column.dropna()
        if len(valid_values) and _is_numeric(column):
            row.loc[:, name] = valid_values.quantile(interpolation="nearest")
        elif len(valid_values):
            row.loc[:, name] = valid_values.mode().iloc[0]
    return row


def _is_numeric(column: pd.Series) -> bool:
    return bool(pd.api.types.is_any_real_numeric_dtype(column))
