"""The scatter plot of two columns, and the rows in a box that is drawn on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.errors import InputError
from formulant.formula.expression import Label
from formulant.formula.printing import quote_name, to_text
from formulant.report.figures.downsampling import describe_downsampling, downsample_points
from formulant.report.figures.style import build_scatter_marker, create_figure, escape_text
from formulant.tables import Table, Values, factorize

_MAX_TICK_COUNT = 30
_MILLISECOND = np.timedelta64(1, "ms")
_EPOCH = np.datetime64(0, "ms")


@dataclass(frozen=True)
class Axis:
    """A column as Plotly's coordinates: milliseconds for dates, and indices for labels."""

    name: str
    kind: str
    coordinates: Floats
    labels: Values | None = None

    @classmethod
    def from_column(cls, table: Table, name: str) -> Axis:
        name = table.resolve_name(name)
        values, kind = table.columns[name], table.get_kind(name)
        if kind == "text":
            labels, codes = factorize(values)
            return cls(name, kind, np.where(codes < 0, np.nan, codes), labels)
        return cls(name, kind, (values - _EPOCH) / _MILLISECOND if kind == "date" else values)

    def build_layout(self) -> dict[str, Any]:
        if self.labels is None:
            return {"type": "date" if self.kind == "date" else "linear"}
        ticks = range(0, len(self.labels), len(self.labels) // _MAX_TICK_COUNT + 1)
        return {"tickvals": [*ticks], "ticktext": [escape_text(self.labels[i]) for i in ticks]}

    def match_range(self, bounds: tuple[str, str]) -> Booleans:
        """Return the mask of the rows between two of Plotly's coordinates, in either order."""
        try:
            low, high = sorted(map(self._parse_coordinate, bounds))
        except ValueError:
            raise InputError(f"{bounds} is not a range of {self.name!r}.") from None
        return (low <= self.coordinates) & (self.coordinates <= high)

    def format_outside_condition(self, is_inside: Booleans) -> str:
        """Return the condition for `where` that holds beyond the range of the rows `is_inside`."""
        name, inside = quote_name(self.name), self.coordinates[is_inside]
        low, high = float(inside.min()), float(inside.max())
        # A comparison with a missing value is not true, but such a row is not in the box.
        if self.labels is not None:
            labels = map(to_text, map(Label, self.labels[int(low) : int(high) + 1]))
            return " and ".join(f"fill({name} != {label}, 1)" for label in labels)
        if self.kind == "date":
            first, last = (np.datetime64(round(bound * 1000), "us") for bound in (low, high))
            tests = f'{name} < "{first}" or {name} > "{last}"'
        else:
            tests = f"{name} < {low!r} or {name} > {high!r}"
        return tests + f" or missing({name})" * bool(np.isnan(self.coordinates).any())

    def _parse_coordinate(self, text: str) -> float:
        is_date = self.kind == "date"
        return float((np.datetime64(text) - _EPOCH) / _MILLISECOND if is_date else text)


def build_scatter_plot(table: Table, x: Axis, y: Axis, is_left_out: Booleans) -> dict[str, str]:
    """Return the figure as JSON, with a trace of the used rows and one of the others."""
    figure, drawn_count = create_figure("", x.name, y.name), 0
    for index, (label, mask) in enumerate({"used": ~is_left_out, "left out": is_left_out}.items()):
        rows = np.flatnonzero(mask)
        rows = rows[downsample_points(x.coordinates[rows], y.coordinates[rows])]
        drawn_count += len(rows)
        figure.add_scatter(
            x=x.coordinates[rows],
            y=y.coordinates[rows],
            customdata=table.row_numbers[rows].tolist(),
            name=label,
            mode="markers",
            marker=build_scatter_marker(index, len(table)) | ({"symbol": "x"} if index else {}),
            hovertemplate="row %{customdata}: %{x}, %{y}<extra></extra>",
        )
    figure.update_layout(xaxis=x.build_layout(), yaxis=y.build_layout(), showlegend=True)
    figure.update_layout(template_layout_modebar_remove=["sendChartToCloud", "lasso"])
    return {"figure": figure.to_json(), "note": describe_downsampling(drawn_count, len(table))}
