"""Limit a sum of terms to the range of its target, for the rows that are far from the data."""

import numpy as np

from formulant.arrays import Floats
from formulant.formula.expression import Expression, make_call, walk
from formulant.symbolic.additive.basis import round_within
from formulant.symbolic.search import Problem
from formulant.symbolic.search.template import evaluate_expression

_TARGET_MARGINS = (0.05, 0.15)  # of the target's range; a bound is a round number between them
_INPUT_MARGIN = 0.5  # of an input's range
_MIN_MAGNITUDE_RATIO = 0.25  # keeps the sign of an input
_BASE_ROW_COUNT = 64
_MAX_RANKED_ROWS = 50_000  # from which the base rows are taken


def add_bounds(problem: Problem, right_side: Expression) -> Expression:
    """Apply each bound that `right_side` passes when one input of a row is far out of range."""
    lowest, highest = _compute_extremes(problem, right_side)
    if lowest < (low := _compute_lower_bound(problem.target)):
        right_side = make_call("max", right_side, low)
    if highest > (high := 0.0 - _compute_lower_bound(-problem.target)):
        right_side = make_call("min", right_side, high)
    return right_side


def _compute_lower_bound(target: Floats) -> float:
    """Return a round number somewhat below the minimum, but not below 0 unless the target is."""
    minimum = float(target.min())
    high, low = (minimum - margin * float(np.ptp(target)) for margin in _TARGET_MARGINS)
    return 0.0 if low <= 0 <= minimum else round_within((low + high) / 2, low, high)


def _compute_extremes(problem: Problem, right_side: Expression) -> tuple[float, float]:
    """Return the least and the greatest value as each input in turn leaves its range."""
    nodes = set(walk(right_side))
    inputs = {feature: values for feature, values in problem.inputs.items() if feature in nodes}
    step = -(-len(problem.target) // _MAX_RANKED_ROWS)
    sample = {feature: values[::step] for feature, values in inputs.items()}
    order = np.argsort(evaluate_expression(right_side, sample, len(problem.target[::step])))
    rows = step * order[np.linspace(0, len(order) - 1, _BASE_ROW_COUNT).astype(int)]
    probes = {}
    for index, (feature, values) in enumerate(inputs.items()):
        grid = np.tile(values[rows], (len(inputs), 2, 1))
        grid[index] = [[_extend_minimum(values)], [-_extend_minimum(-values)]]
        probes[feature] = grid.ravel()
    outputs = evaluate_expression(right_side, probes, 2 * len(inputs) * len(rows))
    return float(np.fmin.reduce(outputs)), float(np.fmax.reduce(outputs))


def _extend_minimum(values: Floats) -> float:
    low, high = float(values.min()), float(values.max())
    if ((values == low) | (values == high)).all():  # an indicator
        return low
    extended = low - _INPUT_MARGIN * (high - low)
    return max(extended, _MIN_MAGNITUDE_RATIO * low) if low >= 0 else extended
