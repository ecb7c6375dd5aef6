"""The search problem of formula rules: its scale, its operators and the limits of its output."""

import math
from dataclasses import replace

import numpy as np
from msgspec import structs

from formulant.arrays import Floats, Integers
from formulant.formula.expression import Apply, Expression, Number, make_call
from formulant.rules.dataset import RulesDataset
from formulant.symbolic.search import DEFAULT_OPERATORS, Problem, SearchConstraints
from formulant.symbolic.search.problem import DEFAULT_OPTIONS
from formulant.tables import features

# Non-smooth behavior is modeled by the rules.
_SMOOTH_OPERATORS = {
    name: cost for name, cost in DEFAULT_OPERATORS.items() if name not in ("abs", "max", "min")
}
# Later samples often leave the training range, where these grow no faster than a power.
_FORECAST_OPERATORS = {
    name: DEFAULT_OPERATORS[name] for name in ("+", "-", "*", "/", "^", "sqrt", "log")
}
# The rows of a time series share drifts and seasons, so they are less evidence than they seem.
_FORECAST_SYMBOL_FACTOR = 2.5
_CRITERION = DEFAULT_OPTIONS.criterion
_FORECAST_OPTIONS = structs.replace(
    DEFAULT_OPTIONS,
    criterion=structs.replace(
        _CRITERION,
        symbol=_FORECAST_SYMBOL_FACTOR * _CRITERION.symbol,
        linear_symbol=_FORECAST_SYMBOL_FACTOR * _CRITERION.linear_symbol,
    ),
)
_OFFSET_FRACTION = 0.1  # of the median positive target


def build_problem(dataset: RulesDataset, rows: Integers, max_size: int) -> tuple[Problem, float]:
    """Return the problem of `rows`, and the offset that was added to its target.

    A forecast is judged by its MAE, which the median minimizes. So a skewed amount is fitted on a
    log scale. Any other target gets the noise model that `fit` would infer.
    """
    inputs = {
        key: values[rows] for key, values in features(dataset.table, dataset.inputs, rows).items()
    }
    target = dataset.target[rows]
    if not dataset.is_forecast:
        constraints = SearchConstraints(_SMOOTH_OPERATORS, max_size)
        return Problem(inputs, target, constraints=constraints, infers_noise=True), 0.0
    constraints = SearchConstraints(_FORECAST_OPERATORS, max_size)
    problem = Problem(inputs, target, constraints=constraints, options=_FORECAST_OPTIONS)
    if (offset := _find_log_offset(target)) is None:
        return replace(problem, infers_noise=True), 0.0
    return replace(problem, target=target + offset, loss="log"), offset


def remove_offset(formula: Expression, offset: float) -> Expression:
    if not offset:
        return formula
    match formula:
        case Number(value):
            return Number(float(f"{value - offset:.12g}"))
        case Apply("+", (term, Number(value))) if value == offset:
            return term
        case Apply("+" | "-" as operator, (Number() as constant, term)):
            return make_call(operator, remove_offset(constant, offset), term)
    return make_call("-", formula, offset)


def find_prediction_bounds(target: Floats, predicted: Floats) -> tuple[float, float] | None:
    """Return the target's range, widened by its width on each side but not across 0.

    A precise fit may be a law that holds far beyond the data, so it gets no bounds.
    """
    low, high, width = float(target.min()), float(target.max()), float(np.ptp(target))
    if not width:
        return None
    unexplained = np.square((target - predicted) / width).mean() / (target / width).var()
    if unexplained < _CRITERION.precise_fraction:
        return None
    digits = 1 - math.floor(math.log10(width))
    lower = max(low - width, 0.0) if low >= 0 else low - width
    return round(lower, digits), round(high + width, digits)


def _find_log_offset(target: Floats) -> float | None:
    """Return c if `log(target + c)` is more nearly normal than `target`, and otherwise None."""
    if target.min() < 0 or not np.ptp(target):
        return None
    offset = 0.0
    if target.min() == 0:
        offset = float(f"{_OFFSET_FRACTION * np.median(target[target > 0]):.1g}")
    scaled = (target + offset) / target.max()
    logarithms = np.log(scaled)
    # The two normal likelihoods, with the Jacobian of the logarithm.
    return offset if logarithms.std() * np.exp(logarithms.mean()) < scaled.std() else None
