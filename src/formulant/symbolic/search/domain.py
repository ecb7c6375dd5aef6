"""The ranges and units of the columns, and the probe points on which monotonicity is checked."""

import math
from collections.abc import Sequence

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.errors import InputError
from formulant.formula.expression import get_column_names
from formulant.formula.printing import to_text
from formulant.jit.lanes import LANES
from formulant.jit.simd import allocate_aligned_zeros
from formulant.symbolic.search.kernels.layout import (
    COLUMN,
    DIMENSIONS,
    FIRST_INPUT,
    TARGET,
    Columns,
)
from formulant.symbolic.search.problem import Problem
from formulant.symbolic.search.template import CompiledTemplate

_INTEGER_TEST_ROWS = 1024


def describe_columns(
    problem: Problem, template: CompiledTemplate, columns: Sequence[Floats]
) -> Columns:
    """Return the widened range, the sign and the unit of each column of a sample."""
    units, target_unit = problem.constraints.units or {}, problem.constraints.target_unit
    options = problem.options.penalties
    info = np.zeros(FIRST_INPUT + len(columns), COLUMN)
    info["unit"] = np.nan
    for (index, expression), values in zip(template.expressions.items(), columns, strict=True):
        low, high = float(values.min()), float(values.max())
        if not math.isfinite(low + high):
            raise InputError(f"`{to_text(expression)}` is undefined or infinite on some rows.")
        margin, fraction = options.box_margin * (high - low), options.box_sign_fraction
        # A quantity that keeps its sign in the data is assumed to keep it outside them too.
        info[index]["low"] = low - (min(margin, fraction * low) if low >= 0 else margin)
        info[index]["high"] = high + (min(margin, -fraction * high) if high <= 0 else margin)
        info[index]["is_positive"] = low > 0
        if low == 1 and not (values[:_INTEGER_TEST_ROWS] % 1).any():  # but a count can be 0
            info[index]["low"] = 0
        for bit, name in enumerate(problem.constraints.required):
            info[index]["required_mask"] |= (name in get_column_names(expression)) << bit
        if expression in units:
            info[index]["unit"] = _pad_unit(units[expression])
    if target_unit is not None and problem.loss != "log":
        info[TARGET]["unit"] = _pad_unit(target_unit)
    return info


def _pad_unit(unit: tuple[float, ...]) -> Floats:
    return np.pad(unit, (0, DIMENSIONS - len(unit)))


def draw_probes(problem: Problem, template: CompiledTemplate, training_rows: Integers) -> Floats:
    """Return pairs of points that differ in one monotone input, as an array [column, end, pair].

    The other inputs are those of one row, or drawn from different rows, or at their extremes.
    """
    directions, options = problem.constraints.monotone, problem.options.penalties
    if not directions:
        return np.zeros((len(template.expressions), 2, 0))
    rng, count = np.random.default_rng(0), options.probe_count
    rows, styles = rng.choice(training_rows, count), rng.random(count)
    is_row = styles < options.probe_row_fraction
    is_interior = styles < options.probe_interior_fraction
    varied_input, inputs = rng.integers(len(directions), size=count), {}
    for name, values in problem.inputs.items():
        low, high = values.min(), values.max()
        starts = values[np.where(is_row, rows, rng.choice(training_rows, count))]
        starts = np.where(is_interior, starts, rng.choice([low, high], count))
        points = np.array([starts, starts])
        if name in directions:
            is_uniform = rng.random(count) < options.probe_uniform_fraction
            centers = np.where(is_uniform, rng.uniform(low, high, count), starts)
            log_steps = rng.uniform(-options.probe_step_decades, 0, count)
            steps = (high - low) * 10**log_steps * directions[name]
            ends = (centers + steps * [[-1], [1]]).clip(low, high)
            points = np.where(varied_input == list(directions).index(name), ends, points)
        inputs[name] = points.ravel()
    return np.array(template.evaluate_columns(inputs, 2 * count), float).reshape(-1, 2, count)


def pack_probes(probes: Floats) -> Floats:
    """Return a sample in this process's SIMD width, whose blocks alternate between the two ends."""
    column_count, _, pair_count = probes.shape
    block_count = -(-pair_count // LANES)
    sample = allocate_aligned_zeros(np.float64, 2 * block_count, FIRST_INPUT + column_count, LANES)
    blocks = probes.take(np.arange(block_count * LANES).reshape(-1, LANES), axis=2, mode="wrap")
    sample[0::2, FIRST_INPUT:], sample[1::2, FIRST_INPUT:] = blocks.transpose(1, 2, 0, 3)
    return sample
