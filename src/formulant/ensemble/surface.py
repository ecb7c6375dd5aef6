"""The response surface of two inputs, with the contours of a threshold."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from formulant.arrays import Floats
from formulant.config import OptionError
from formulant.ensemble.model import Ensemble
from formulant.errors import InputError
from formulant.models.text import format_level, format_readable
from formulant.report.curve_plot import Curve, CurvePlot, Series
from formulant.report.surface_plot import Contour, SurfacePlot
from formulant.tables.names import find_name

_GRID_SIZE = 51


def list_surface_inputs(model: Ensemble, names: Iterable[str]) -> list[str]:
    """List those of `names` that can be an axis: numbers that the members use."""
    numbers = {column.name for column in model.input_schema.columns if column.kind == "number"}
    return [name for name in names if name in numbers]


def build_response_plot(
    model: Ensemble,
    ranked_names: Sequence[str],
    axes: tuple[str | None, str | None],
    fixed: Mapping[str, float | str],
    threshold: float | None,
    log_axes: str,
) -> SurfacePlot | CurvePlot:
    """Take an axis that is None from `ranked_names`. With only one input, return its curve."""
    named = [name and find_name(name, model.defaults) for name in axes]
    for option, name in zip("xy", named, strict=True):
        if name and (model.columns[name].kind != "number" or named.count(name) > 1):
            message = f"`{option}` must be a numeric input that is on no other axis, got {name!r}."
            raise OptionError(message, option)
    unused_names = (name for name in ranked_names if name not in named and name not in fixed)
    remaining_names = iter(list_surface_inputs(model, unused_names))
    names = list(filter(None, (name or next(remaining_names, None) for name in named)))
    if not names:
        raise InputError(f"{model.target} depends on no numeric input that is left to draw.")
    for axis, name in zip("xy", names, strict=False):
        if axis in log_axes and (low := model.columns[name].low or 0) <= 0:
            raise OptionError(f"`log={log_axes}` needs {name} above 0, got {low:g}.", "log")
    threshold = model.threshold if threshold is None else threshold
    if len(names) > 1:
        return build_surface(model, names[0], names[1], fixed, threshold, log_axes=log_axes)
    x = _build_axis(model, names[0], float(model.defaults[names[0]]), "x" in log_axes)
    outputs = model.predict_inputs({**fixed, names[0]: x})
    series = [Series("", Curve(x, outputs["prediction"], (outputs["lower"], outputs["upper"])))]
    if threshold is not None:
        series.append(Series("threshold", Curve(x, np.full_like(x, threshold))))
    band_label = model.interval_description
    return CurvePlot(names[0], model.target, tuple(series), "", band_label, log_axes)


def build_surface(
    model: Ensemble,
    x_name: str,
    y_name: str,
    fixed: Mapping[str, float | str],
    threshold: float | None,
    *,
    is_marked: bool = False,
    log_axes: str = "",
) -> SurfacePlot:
    """Hold the other inputs at `fixed` or their defaults. `is_marked` marks that as the optimum."""
    inputs = {**model.defaults, **fixed}
    x = _build_axis(model, x_name, float(inputs[x_name]), "x" in log_axes)
    y = _build_axis(model, y_name, float(inputs[y_name]), "y" in log_axes)
    grid = dict(zip((x_name, y_name), np.meshgrid(x, y), strict=True))
    outputs = model.predict_inputs(inputs | grid)
    held = [
        f"{name} {format_readable(inputs[name])}"
        for name in model.input_schema.names
        if name not in grid
    ]
    notes = [f"With {', '.join(held)}."] * bool(held)
    contours = []
    if threshold is not None:
        level = format_readable(threshold)
        ends = f"{format_level(model.level)} interval's ends"
        for key, label in {"prediction": "prediction", "lower": ends, "upper": ends}.items():
            if np.any(outputs[key] < threshold) and np.any(outputs[key] > threshold):
                label = f"{label} = {level}"
                contours.append(Contour(label, outputs[key], threshold, key != "prediction"))
        if not contours or contours[0].is_dashed:
            side = "above" if np.any(outputs["prediction"] > threshold) else "below"
            notes.append(f"The prediction is {side} {level} throughout.")
    optimum = (float(inputs[x_name]), float(inputs[y_name])) if is_marked else None
    z, note = outputs["prediction"], " ".join(notes)
    return SurfacePlot(
        x_name, y_name, model.target, x, y, z, tuple(contours), note, optimum, log_axes
    )


def _build_axis(model: Ensemble, name: str, included_value: float, is_logarithmic: bool) -> Floats:
    column = model.columns[name]
    limits = column.low or 0.0, column.high or 0.0, included_value
    return (np.geomspace if is_logarithmic else np.linspace)(min(limits), max(limits), _GRID_SIZE)
