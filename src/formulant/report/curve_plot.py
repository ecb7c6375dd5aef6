"""The content of the figure of a fitted curve, which Plotly and Matplotlib both draw."""

from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats, Integers

# How far a curve may extend the vertical axis, as a fraction of the range of the data.
_MAX_MARGIN = 0.5


@dataclass(frozen=True)
class Points:
    x: Floats
    y: Floats
    residuals: Floats
    row_numbers: Integers


@dataclass(frozen=True)
class Curve:
    """NaN separates the pieces of a curve."""

    x: Floats
    y: Floats
    band: tuple[Floats, Floats] | None = None


@dataclass(frozen=True)
class Series:
    """The data and the curve of one group."""

    label: str
    curve: Curve
    points: Points | None = None
    is_background: bool = False
    """Whether it stands for many groups, and is drawn faintly."""


@dataclass(frozen=True)
class CurvePlot:
    x_title: str
    y_title: str
    series: tuple[Series, ...]
    legend_title: str = ""
    band_label: str = ""
    log_axes: str = ""
    notes: tuple[str, ...] = ()

    @property
    def point_count(self) -> int:
        return sum(len(series.points.x) for series in self.series if series.points)

    def compute_y_limits(self) -> tuple[float, float] | None:
        """Return limits that cut off a pole or a diverging band, or None if there is neither."""
        if not self.point_count:
            return None
        curves = [series.curve for series in self.series]
        drawn = np.concatenate([y for curve in curves for y in (curve.y, *(curve.band or ()))])
        observed = np.concatenate([series.points.y for series in self.series if series.points])
        if is_logarithmic := "y" in self.log_axes:
            drawn, observed = np.log(drawn[drawn > 0]), np.log(observed)
        span = np.ptp(observed)
        low, high = observed.min() - _MAX_MARGIN * span, observed.max() + _MAX_MARGIN * span
        if not span or not np.any((drawn < low) | (drawn > high)):
            return None
        visible = np.concatenate([drawn.clip(low, high), observed])
        limits = np.array([np.nanmin(visible) - span / 20, np.nanmax(visible) + span / 20])
        low, high = (np.exp(limits) if is_logarithmic else limits).tolist()
        return low, high
