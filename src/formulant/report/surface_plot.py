"""The content of a response surface, which Plotly and Matplotlib both draw."""

from dataclasses import dataclass

from formulant.arrays import Floats


@dataclass(frozen=True)
class Contour:
    """The line on which `values` equal `level`."""

    label: str
    values: Floats
    level: float
    is_dashed: bool


@dataclass(frozen=True)
class SurfacePlot:
    """Each grid has a row for each of `y`, and a column for each of `x`."""

    x_title: str
    y_title: str
    z_title: str
    x: Floats
    y: Floats
    z: Floats
    contours: tuple[Contour, ...]
    note: str
    """Says where the other inputs are held."""
    optimum: tuple[float, float] | None = None
    log_axes: str = ""
