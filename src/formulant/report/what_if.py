"""Sliders for a model's inputs. The browser computes with the model's JavaScript export."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from formulant.export import javascript
from formulant.formula.calculation import Calculation
from formulant.report.blocks import Block, Paragraph
from formulant.tables import ColumnSchema, Schema, Table, Values, factorize, is_missing

OTHER_LABEL = "(other)"
"""A placeholder for the labels that a model does not use, which a report must not show."""

_SLIDER_STEP_COUNT = 101
_MAX_LINEAR_RATIO = 1000
_MAX_SAMPLED_ROWS = 10_000


@dataclass(frozen=True)
class Control:
    name: str
    values: list[float] | list[str]
    """The slider's positions, at which the response curve is also evaluated."""
    initial_value: float | str
    is_logarithmic: bool = False


@dataclass(frozen=True)
class WhatIf(Block):
    name: str
    source: str
    controls: list[Control]
    plotted: str | None
    interval: str
    labels: tuple[str, ...]


def build_what_if(
    name: str,
    calculation: Calculation,
    schema: Schema,
    table: Table | None,
    *,
    plotted: str | None = None,
    interval: str = "",
    start: Mapping[str, float | str] | None = None,
) -> list[Block]:
    """Build the sliders, unless an input has no range in the schema or in the table.

    The curves show the output `plotted`; by default the prediction, or the probability of the
    predicted label. The outputs `lower` and `upper` are the bounds of `interval`. The
    inputs start near their median or at their most frequent label, unless `start` sets them.
    Where an output `flag(TEXT)` is 1, the text is shown as a warning.
    """
    controls = []
    for column in calculation.inputs:
        source_table = table if table is not None and column in table.names else None
        if source_table is None and column not in schema.names:
            return []
        range_schema = (
            schema
            if source_table is None or column in schema.names
            else source_table.build_schema([column])
        )
        values = None if source_table is None else source_table[column]
        control = _build_control(range_schema[column], values, start[column] if start else None)
        if control is None:
            return []
        controls.append(control)
    if not controls:
        return []
    hint = "Move a slider or type a value. The other inputs stay where you left them."
    code = javascript.generate_source(calculation)
    block = WhatIf(name, code, controls, plotted, interval, calculation.labels)
    return [Paragraph(hint, "aside"), block]


def _build_control(
    column: ColumnSchema, values: Values | None, start: float | str | None
) -> Control | None:
    sample = np.empty(0) if values is None else values[:: len(values) // _MAX_SAMPLED_ROWS + 1]
    sample = sample[~is_missing(sample)]
    if choices := [*column.labels, *[OTHER_LABEL] * column.has_unlisted_labels]:
        labels, codes = factorize(sample)
        most_frequent = labels[np.bincount(codes).argmax()] if len(sample) else choices[0]
        label = most_frequent if start is None else start
        return Control(column.name, choices, str(label) if label in choices else choices[-1])
    if column.low is None or column.high is None:
        return None
    low, high = column.low, column.high
    center = (
        float(start) if start is not None else float(np.median(sample)) if len(sample) else None
    )
    # Evenly spread values may come close to 0 by chance: only skewed ones get a logarithmic scale.
    is_skewed = center is None or center < high / 10
    is_logarithmic = is_skewed and 0 < low * _MAX_LINEAR_RATIO < high
    grid = (np.geomspace if is_logarithmic else np.linspace)(low, high, _SLIDER_STEP_COUNT)
    is_integer = len(sample) > 0 and bool(np.all(sample == sample.round()))
    rounded = [
        round(value, 0 if is_integer else _count_decimals(step))
        for value, step in zip(grid.tolist(), np.gradient(grid), strict=True)
    ]
    values_in_range = sorted({low, high, *(value for value in rounded[1:-1] if low < value < high)})
    initial_value = values_in_range[len(values_in_range) // 2] if center is None else center
    return Control(
        column.name,
        values_in_range,
        min(values_in_range, key=lambda value: abs(value - initial_value)),
        is_logarithmic,
    )


def _count_decimals(step: float) -> int:
    return -math.floor(math.log10(step)) if step > 0 else 0
