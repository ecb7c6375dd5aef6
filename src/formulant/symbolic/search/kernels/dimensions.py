"""Dimensional analysis: count the coefficients of a program that would need a unit."""

import math

from formulant.arrays import Floats
from formulant.jit.compiler import routine
from formulant.symbolic.search.kernels.layout import (
    ABS,
    DIMENSIONS,
    FIRST_DEFINED,
    GROUP,
    LOG,
    LOG_ABS,
    STEP,
    SUM,
    TARGET,
    TERM,
    Columns,
    Workspace,
)
from formulant.symbolic.search.kernels.trees import get_end

_UNIT_TOLERANCE = 1e-6


@routine
def _fill_unit(unit: Floats, exponent: float) -> None:
    for k in range(DIMENSIONS):
        unit[k] = exponent


@routine
def _multiply_unit(unit: Floats, other: Floats, exponent: float) -> None:
    for k in range(DIMENSIONS):
        unit[k] += exponent * other[k]


@routine
def _count_term_mismatches(workspace: Workspace, group: int, expected: Floats) -> int:
    """Count a term without a fitted coefficient twice, since nothing in it could carry a unit."""
    count, term = 0, group + 1
    while term < get_end(workspace.program, group):
        distance = 0.0  # NaN, which is no mismatch, if either unit is unknown
        for k in range(DIMENSIONS):
            distance += abs(workspace.unit[term, k] - expected[k])
        count += (distance > _UNIT_TOLERANCE) * (2 - workspace.program.nodes[term].free)
        term = get_end(workspace.program, term)
    return count


@routine
def _infer_sum_unit(workspace: Workspace, group: int) -> int:
    """Give a sum the unit with the fewest mismatches, or NaN if any remain. Return their count."""
    min_count, best, term = math.inf, group, group + 1
    while term < get_end(workspace.program, group):
        count = _count_term_mismatches(workspace, group, workspace.unit[term])
        if not math.isnan(workspace.unit[term, 0]) and count < min_count:
            min_count, best = count, term
        term = get_end(workspace.program, term)
    exponent = math.nan if min_count else workspace.program.nodes[group].value
    _multiply_unit(workspace.unit[group], workspace.unit[best], exponent)
    return int(min_count) if best != group else 0


@routine
def count_unit_mismatches(workspace: Workspace, columns: Columns) -> int:
    program, count = workspace.program, 0
    for i in range(program.node_count - 1, -1, -1):
        node, unit = program.nodes[i], workspace.unit[i]
        _fill_unit(unit, 0.0)
        if node.kind == TERM:
            factor = i + 1
            while factor < get_end(program, i):
                _multiply_unit(unit, workspace.unit[factor], 1.0)
                factor = get_end(program, factor)
        elif node.kind != GROUP:
            _multiply_unit(unit, columns[node.index].unit, node.value)
        elif i == 0 and not math.isnan(columns[TARGET].unit[0]):
            count += _count_term_mismatches(workspace, i, columns[TARGET].unit)
        elif node.index >= FIRST_DEFINED:  # it accepts any units, and has an unknown one
            _fill_unit(unit, math.nan)
        elif node.index == SUM or ABS <= node.index < STEP:  # these keep the unit
            count += _infer_sum_unit(workspace, i)
        # these accept any unit
        elif node.index == LOG or node.index == LOG_ABS or node.index == STEP:
            count += _infer_sum_unit(workspace, i)
            _fill_unit(unit, 0.0)
        else:
            count += _count_term_mismatches(workspace, i, unit)
    return count
