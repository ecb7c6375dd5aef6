"""Computing the curves, bands and points that show how a regression formula fits its data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.errors import InputError
from formulant.formula.evaluation import evaluate, get_input_name
from formulant.formula.expression import Column, find_time_terms
from formulant.formula.lookups import find_lookups
from formulant.formula.printing import to_text
from formulant.report.curve_plot import Curve, CurvePlot, Points, Series
from formulant.report.figures.downsampling import downsample_points
from formulant.report.what_if import OTHER_LABEL
from formulant.symbolic.model import RegressionFormula, evaluate_left_side, get_evaluation_columns
from formulant.symbolic.regression.inverse import build_grid
from formulant.tables import Table, Values, as_labels, encode_labels, factorize, is_missing
from formulant.tables.names import find_name, format_count, format_list

_GRID_SIZE, _BACKGROUND_GRID_SIZE = 200, 40
# With more groups, bands hide each other; then colors repeat; then curves merge.
_MAX_BANDS, _MAX_SERIES, _MAX_BACKGROUND_CURVES = 6, 12, 100
# The levels of a continuous second input.
_LEVEL_QUANTILES = (1 / 6, 1 / 2, 5 / 6)


def build_plot_data(
    model: RegressionFormula, table: Table | None, x: str | None = None, log: str | None = None
) -> CurvePlot:
    """Plot against `x`, by default against an input if there are at most two, else the prediction.

    `table` holds the training rows, or is None to draw no data.
    """
    if log not in (None, "x", "y", "xy"):
        raise InputError(f"`log` must be 'x', 'y' or 'xy', got {log!r}.")
    builder = _PlotBuilder(model, table, log or "")
    if x is not None:
        names = builder.numeric_inputs or builder.other_columns
        try:
            x = find_name(x, names)
        except InputError:
            choices = format_list(names, "or") if names else "a numeric input"
            raise InputError(f"`x` must be {choices}, got {x!r}.") from None
    with np.errstate(all="ignore"):
        x = x or builder.select_x()
        return builder.plot_observed() if x is None else builder.plot_curves(x)


def has_curve(model: RegressionFormula) -> bool:
    """Whether there is a numeric input and at most one more, besides the groups of `by`."""
    group_names = {name for name, _ in find_lookups(model.formula.expression).values()}
    inputs = model.formula.calculation().inputs
    return not all(inputs.values()) and len(inputs.keys() - group_names) <= 2


@dataclass(frozen=True)
class _Group:
    label: str
    inputs: Mapping[str, Any]
    """The values at which its curve holds the inputs that define it."""
    rows: Booleans | None = None


class _PlotBuilder:
    def __init__(self, model: RegressionFormula, table: Table | None, log_axes: str) -> None:
        self._model, self._log_axes = model, log_axes
        inputs = model.formula.calculation().inputs
        self.numeric_inputs = [name for name, is_text in inputs.items() if not is_text]
        self._text_inputs = [name for name, is_text in inputs.items() if is_text]
        excluded = model.get_required_columns(model.left)
        self.other_columns = [
            column.name
            for column in model.spec.schema.columns
            if column.low is not None and column.name not in excluded
        ]
        self._notes: list[str] = []
        self._row_levels: dict[str, Floats] = {}
        self._table = None if table is None else self._select_rows(table)

    def select_x(self) -> str | None:
        if not self._text_inputs and not self.numeric_inputs and len(self.other_columns) == 1:
            return self.other_columns[0]
        if not has_curve(self._model):
            return None
        if self._table is None:
            return self.numeric_inputs[0]
        return max(self.numeric_inputs, key=lambda name: len(np.unique(self._get_values(name))))

    def plot_observed(self) -> CurvePlot:
        if self._table is None:
            choices = format_list(self.numeric_inputs, "or") or "an input"
            raise InputError(f"Without data, `x` must name the horizontal axis: {choices}.")
        is_shown = self._find_shown_rows(self._predicted, self._observed)
        points = self._build_points(self._predicted, self._observed, is_shown)
        values = np.concatenate([points.x, points.y])
        diagonal = self._build_grid(values.min(), values.max(), _BACKGROUND_GRID_SIZE)
        name = self._get_target_name()
        series = Series("", Curve(diagonal, diagonal), points)
        return self._build_plot(f"Predicted {name}", f"Observed {name}", [series])

    def plot_curves(self, x: str) -> CurvePlot:
        others = [name for name in (*self._text_inputs, *self.numeric_inputs) if name != x]
        groups = self._list_groups(others) if others else [_Group("", {})]
        held = {name: self._get_typical_value(name) for name in others[1:]}
        varying = {name: value for name, value in held.items() if name not in groups[0].inputs}
        observed = is_shown = None
        if self._table is not None:
            observed = self._adjust_observed(varying | self._row_levels)
            is_shown = self._find_shown_rows(self._get_values(x), observed)
        if varying:
            values = ", ".join(f"{name} = {_format(value)}" for name, value in varying.items())
            adjustment = ", to which the points are adjusted" * (self._table is not None)
            self._notes.append(f"The curves are at {values}{adjustment}.")

        def build_points(rows: Booleans | None) -> Points | None:
            if observed is None or is_shown is None:
                return None
            rows = is_shown if rows is None else rows & is_shown
            return self._build_points(self._get_values(x), observed, rows)

        low, high = self._get_range(x, is_shown)
        grid = self._build_grid(low, high, _GRID_SIZE)
        if len(groups) <= _MAX_SERIES:
            has_band = len(groups) <= _MAX_BANDS
            series = [
                Series(
                    group.label,
                    self._compute_curve(x, grid, {**held, **group.inputs}, has_band),
                    build_points(group.rows),
                )
                for group in groups
            ]
        else:
            coarse_grid = self._build_grid(low, high, _BACKGROUND_GRID_SIZE)
            curve = self._compute_background(x, coarse_grid, held, groups)
            population = self._compute_curve(x, grid, held | {others[0]: OTHER_LABEL}, True)
            series = [
                Series(format_count(len(groups), "group"), curve, build_points(None), True),
                Series("a new group", population),
            ]
        is_adjusted = observed is not None and bool(varying or self._row_levels)
        y_title = self._get_target_name() + ", adjusted" * is_adjusted
        return self._build_plot(x, y_title, series, others[0] if others else "")

    def _select_rows(self, table: Table) -> Table:
        model = self._model
        table = model.add_time_terms(table, model.formula.expression, model.left)
        observed = evaluate_left_side(model.left, (), table)
        predicted = evaluate(model.formula.expression, get_evaluation_columns(table))
        is_defined = np.isfinite(observed) & np.isfinite(predicted)
        self._observed, self._predicted = observed[is_defined], predicted[is_defined]
        return table.take(is_defined)

    def _get_values(self, name: str) -> Values:
        assert self._table is not None
        if name in self._text_inputs:
            # Labels that the formula does not use share a curve, and may be confidential.
            labels = as_labels(self._table[name])
            is_used = encode_labels(labels, ["", *self._model.schema[name].labels]) >= 0
            return np.where(is_used, labels, OTHER_LABEL)
        return evaluate(Column(name), self._table.columns)

    def _get_target_name(self) -> str:
        left = self._model.left
        return left.name if isinstance(left, Column) else to_text(left)

    def _get_range(self, name: str, rows: Booleans | None = None) -> tuple[float, float]:
        if self._table is not None:
            values = self._get_values(name)[slice(None) if rows is None else rows]
            return float(np.nanmin(values)), float(np.nanmax(values))
        if name in map(get_input_name, find_time_terms(self._model.formula.expression)):
            raise InputError(f"The range of {name} is unknown without the training data.")
        column = self._model.spec.schema[name]
        return column.low or 0.0, column.high or 0.0

    def _get_typical_value(self, name: str) -> Any:
        if name not in self._text_inputs:
            values = self._get_range(name) if self._table is None else self._get_values(name)
            return float(np.nanmedian(values))
        if self._table is None:
            return self._model.schema[name].labels[0]
        labels, counts = np.unique_counts(self._get_values(name))
        return labels[counts.argmax()]

    def _list_groups(self, names: list[str]) -> list[_Group]:
        """List the labels or levels of the first input, with the inputs that they determine."""
        name, *other_names = names
        if self._table is None:
            if name in self._text_inputs:
                column = self._model.schema[name]
                labels = sorted(column.labels, key=_to_natural_key)
                labels += [OTHER_LABEL] * column.has_unlisted_labels
                return [_Group(label, {name: label}) for label in labels]
            levels = np.quantile(self._get_range(name), _LEVEL_QUANTILES)
            return [_Group(_format(level), {name: level}) for level in _round_levels(levels)]
        values = self._get_values(name)
        distinct, codes = factorize(values)
        if name not in self._text_inputs and len(distinct) > _MAX_SERIES:
            levels = _round_levels(np.nanquantile(values, _LEVEL_QUANTILES))
            codes = np.abs(values[:, None] - levels).argmin(axis=1)
            # Unadjusted points would scatter far outside the band of their level.
            self._row_levels[name] = levels[codes]
            self._notes.append(f"Each point is adjusted to the nearest level of {name}.")
            return [
                _Group(_format(level), {name: level}, codes == code)
                for code, level in enumerate(levels)
            ]
        first_rows = np.unique(np.where(codes < 0, len(distinct), codes), return_index=True)[1]
        columns = {name: values}
        for other_name in other_names:
            other_values = self._get_values(other_name)
            if np.all((other_values == other_values[first_rows[codes]]) | is_missing(values)):
                columns[other_name] = other_values
        groups = [
            _Group(
                _format(value),
                {key: column[first_rows[code]] for key, column in columns.items()},
                codes == code if len(distinct) <= _MAX_SERIES else None,
            )
            for code, value in enumerate(distinct)
        ]
        if name in self._text_inputs:
            groups.sort(key=lambda group: _to_natural_key(group.label))
        return groups

    def _adjust_observed(self, held: Mapping[str, Any]) -> Floats:
        """Return partial residuals: the target, moved to where the curves hold these inputs."""
        assert self._table is not None
        if not held:
            return self._observed
        adjusted = evaluate(self._model.formula.expression, {**self._table.columns, **held})
        return self._observed - self._predicted + adjusted

    def _find_shown_rows(self, x: Floats, y: Floats) -> Booleans:
        is_shown = np.isfinite(x) & np.isfinite(y)
        for axis, values in (("x", x), ("y", y)):
            if axis in self._log_axes and (count := int(np.sum(is_shown & (values <= 0)))):
                rows = format_count(count, "row")
                self._notes.append(f"The logarithmic {axis} axis omits {rows} at or below 0.")
                is_shown &= values > 0
        if not is_shown.any():
            raise InputError("No row can be drawn. With `log`, values must be above 0.")
        return is_shown

    def _build_points(self, x: Floats, y: Floats, is_shown: Booleans) -> Points:
        assert self._table is not None
        rows = np.flatnonzero(is_shown)
        rows = rows[downsample_points(x[rows], y[rows])]
        note = "A sample of the rows is drawn, with all outlying ones."
        if len(rows) < is_shown.sum() and note not in self._notes:
            self._notes.append(note)
        residuals = self._observed[rows] - self._predicted[rows]
        return Points(x[rows], y[rows], residuals, self._table.row_numbers[rows])

    def _build_grid(self, low: float, high: float, size: int) -> Floats:
        if "x" not in self._log_axes:
            return build_grid(low, high, size)
        if high <= 0:
            raise InputError(f"With `log`, x must reach above 0, but its maximum is {high:g}.")
        return np.geomspace(low if low > 0 else high / 1000, high, size)

    def _compute_curve(
        self, x: str, grid: Floats, inputs: Mapping[str, Any], has_band: bool
    ) -> Curve:
        calculation = (self._model if has_band else self._model.formula).calculation()
        # An input that has no value here is the optional precision of a row.
        columns = dict.fromkeys(calculation.inputs, np.nan) | {**inputs, x: grid}
        outputs = calculation.evaluate(columns)
        band = (outputs["lower"], outputs["upper"]) if "lower" in outputs else None
        return Curve(grid, outputs["prediction"], band)

    def _compute_background(
        self, x: str, grid: Floats, held: Mapping[str, Any], groups: list[_Group]
    ) -> Curve:
        drawn = groups[:: -(-len(groups) // _MAX_BACKGROUND_CURVES)]
        if len(drawn) < len(groups):
            self._notes.append(f"The curves of {len(drawn)} of {len(groups):,} groups are drawn.")
        grid = np.append(grid, np.nan)
        inputs = {
            name: np.array([group.inputs[name] for group in drawn], object).repeat(len(grid))
            for name in drawn[0].inputs
        }
        return self._compute_curve(x, np.tile(grid, len(drawn)), {**held, **inputs}, False)

    def _build_plot(
        self, x_title: str, y_title: str, series: list[Series], legend_title: str = ""
    ) -> CurvePlot:
        plot = CurvePlot(x_title, y_title, tuple(series), legend_title, "", self._log_axes)
        has_band = any(item.curve.band for item in series)
        band_label = getattr(self._model, "interval_description", "") if has_band else ""
        return replace(plot, band_label=band_label, notes=tuple(self._notes))


def _format(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.6g}"


def _round_levels(levels: Floats) -> Floats:
    """Round to about a tenth of their range."""
    return np.unique(levels.round(1 - int(np.floor(np.log10(np.ptp(levels) or 1)))))


def _to_natural_key(label: str) -> list[str | int]:
    """Order `S2` before `S10`."""
    parts = re.split(r"([0-9]{1,18})", label)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
