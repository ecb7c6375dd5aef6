"""Where the training designs lie, as formulas for a row's distance from them.

It holds cluster centres and ranges, and no single design, so that a model can be shared.
"""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

import msgspec
import numpy as np

from formulant.arrays import Floats
from formulant.ensemble.aggregation import build_sum
from formulant.formula.expression import Column, Expression, make_call
from formulant.tables import Schema

# A value of the target is supported by this many designs within this fraction of its range.
_MIN_NEIGHBOUR_COUNT, _WINDOW_FRACTION = 3, 0.1
_MAX_CLUSTER_COUNT, _DESIGNS_PER_CLUSTER, _MAX_CLUSTERED_INPUT_COUNT = 12, 6, 4
_MAX_CLUSTERED_DESIGN_COUNT = 2000
_RADIUS_LEVEL = 0.99  # the fraction of the designs within the radius of a centre
_MIN_RADIUS_FRACTION = 0.2  # of the diagonal of the ranges


class TargetSupport(msgspec.Struct, frozen=True):
    """The ranges of the target, on the scale of its errors, that have several designs near."""

    ranges: tuple[tuple[float, float], ...]
    window: float

    def build_gap(self, value: Expression) -> Expression:
        """Build the distance of `value` from the ranges, in windows, and at most 1."""
        distances = (_build_excess(value, low, high) for low, high in self.ranges)
        nearest = reduce(partial(make_call, "min"), distances, make_call("abs", self.window))
        return make_call("/", nearest, self.window)


class InputSupport(msgspec.Struct, frozen=True):
    """Balls around clusters of the designs, in the coordinates `(input - offset) * factor`."""

    names: tuple[str, ...]
    offsets: tuple[float, ...]
    factors: tuple[float, ...]
    centres: tuple[tuple[float, ...], ...]
    """In units of the balls' radius."""

    def build_gap(self, time_terms: Mapping[str, Expression]) -> Expression:
        """Build the distance of a row from the nearest ball, in radii."""
        coordinates = [
            make_call("*", make_call("-", time_terms.get(name, Column(name)), offset), factor)
            for name, offset, factor in zip(self.names, self.offsets, self.factors, strict=True)
        ]

        def build_squared_distance(centre: Sequence[float]) -> Expression:
            steps = (make_call("-", *pair) for pair in zip(coordinates, centre, strict=True))
            return build_sum([make_call("*", step, step) for step in steps])

        nearest = reduce(partial(make_call, "min"), map(build_squared_distance, self.centres))
        excess = make_call("max", make_call("-", make_call("sqrt", nearest), 1), 0)
        return make_call("fill", excess, 0)


def find_target_support(values: Floats) -> TargetSupport | None:
    if not (window := _round_number(_WINDOW_FRACTION * float(np.ptp(values)))):
        return None
    # On a grid, the ends of the ranges reveal no design's value.
    grid, values = values.min() + window * np.linspace(-1, 11, 121), np.sort(values)
    counts = np.searchsorted(values, grid + window, "right") - np.searchsorted(
        values, grid - window
    )
    edges = np.flatnonzero(np.diff(counts >= _MIN_NEIGHBOUR_COUNT, prepend=False, append=False))
    ranges = zip(grid[edges[::2]].tolist(), grid[edges[1::2] - 1].tolist(), strict=True)
    return TargetSupport(tuple(ranges), window)


def find_input_support(
    columns: Mapping[str, Floats], importance: Mapping[str, float]
) -> InputSupport | None:
    """Cluster the designs by the numeric `columns` of most `importance`, weighted by that."""
    from scipy.cluster.hierarchy import cut_tree, ward  # predicting must not load SciPy

    ranked = (name for name in importance if name in columns and importance[name] > 0)
    if not (names := tuple(ranked)[:_MAX_CLUSTERED_INPUT_COUNT]):
        return None
    points = np.column_stack([columns[name] for name in names])
    points = np.random.default_rng(0).permutation(points[np.isfinite(points).all(axis=1)])
    points = points[:_MAX_CLUSTERED_DESIGN_COUNT]
    cluster_count = min(len(points) // _DESIGNS_PER_CLUSTER, _MAX_CLUSTER_COUNT)
    if not cluster_count or not (widths := np.ptp(points, axis=0)).all():
        return None
    offsets, factors = points.min(axis=0), np.sqrt([importance[name] for name in names]) / widths
    points = (points - offsets) * factors
    labels = cut_tree(ward(points), cluster_count).ravel()
    sizes = np.bincount(labels)
    kept = np.flatnonzero(sizes >= _MIN_NEIGHBOUR_COUNT)
    centres = np.array([points[labels == label].mean(axis=0) for label in kept])
    distances = np.linalg.norm(points[:, None] - centres, axis=2)
    # A design attracts its own centre. Without it, that would be as far as for a new row.
    distances *= np.where(labels[:, None] == kept, sizes[kept] / (sizes[kept] - 1), 1)
    radius = np.quantile(distances.min(axis=1), _RADIUS_LEVEL, method="higher")
    # Designs on a few levels coincide with the centres, which would make the radius 0.
    radius = max(radius, _MIN_RADIUS_FRACTION * np.linalg.norm(widths * factors))
    return InputSupport(
        names,
        tuple(offsets.tolist()),
        tuple(map(_round_number, factors / radius)),
        tuple(tuple(map(_round_number, centre / radius)) for centre in centres),
    )


def build_extrapolation_distance(
    schema: Schema, time_terms: Mapping[str, Expression]
) -> Expression:
    """Build the distance of a row from the training ranges, in widths of those ranges."""
    terms: list[Expression] = []
    for column in schema.columns:
        if column.low is not None and column.high is not None and column.low < column.high:
            x = time_terms.get(column.name, Column(column.name))
            excess = _build_excess(x, column.low, column.high)
            terms.append(make_call("/", excess, column.high - column.low))
    return build_sum([make_call("fill", term, 0) for term in terms])


def _build_excess(value: Expression, low: float, high: float) -> Expression:
    excess = make_call("max", make_call("-", low, value), make_call("-", value, high))
    return make_call("max", excess, 0)


def _round_number(value: float) -> float:
    return float(f"{value:.4g}")
