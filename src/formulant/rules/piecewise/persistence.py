"""The standard forecasts: persistence, and forms of its regression to the mean."""

import math

import numpy as np

from formulant.arrays import Floats
from formulant.formula.expression import Expression, get_column_names, make_call
from formulant.rules.piecewise.leaves import Leaf
from formulant.symbolic.search import Problem
from formulant.tables.time.target_spec import TargetSpec

_START = 0.7  # of a fitted constant; any value that does not count as exact
_MAX_LEVERAGE_QUANTILE = 0.95
_MAX_TARGET_QUANTILE = 0.99
_MIN_GAIN = 0.05  # in training MAE, over damped persistence


def list_standard_forecasts(spec: TargetSpec, problem: Problem, offset: float) -> tuple[Leaf, ...]:
    """Return persistence and its regression to the mean, for each earlier value of the target.

    As for a standard curve of `fit`, their structure costs only the logarithm of their number.
    """
    forms = []
    for feature in _find_earlier_targets(spec, problem):
        base = make_call("+", feature, offset) if offset else feature
        if problem.loss == "log":
            regression = make_call("*", _START, make_call("^", base, _START))
        else:
            regression = make_call("+", _START, make_call("*", _START, feature))
        forms += [(base, 0), (regression, 3 if offset else 2)]
    return tuple(Leaf(formula, count, math.log(len(forms))) for formula, count in forms)


def find_damped_persistence(
    spec: TargetSpec, problem: Problem, target: Floats, predicted: Floats
) -> Expression | None:
    """Return a multiple of the last amount, unless `predicted` has a clearly lower MAE.

    A multiple assumes no long-run level, so it still holds after that level has drifted.
    """
    features = _find_earlier_targets(spec, problem)
    if not features or (latest := problem.inputs[features[0]]).min() < 0 or not latest.any():
        return None
    # One extreme sample must not decide the factor, or the comparison.
    is_positive = latest > 0
    limit = np.quantile(latest[is_positive], _MAX_LEVERAGE_QUANTILE)
    weights = limit / np.maximum(latest, limit)
    ratios, ratio_weights = (
        target[is_positive] / latest[is_positive],
        (weights * latest)[is_positive],
    )
    factor = float(f"{np.quantile(ratios, 0.5, weights=ratio_weights, method='inverted_cdf'):.2g}")
    target = np.minimum(target, np.quantile(target, _MAX_TARGET_QUANTILE))
    damped_error, error = (
        weights @ np.abs(target - values) for values in (factor * latest, predicted)
    )
    if not factor or error <= (1 - _MIN_GAIN) * damped_error:
        return None
    return features[0] if factor == 1 else make_call("*", factor, features[0])


def _find_earlier_targets(spec: TargetSpec, problem: Problem) -> list[Expression]:
    return [
        feature
        for feature in problem.inputs
        if spec.get_source_column(get_column_names(feature)[0]) == spec.target
    ]
