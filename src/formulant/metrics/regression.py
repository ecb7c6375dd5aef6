"""Metrics of numeric predictions.

A prediction that is not finite makes a metric undefined: omitting its row would bias the metric in
favor of the model that failed on it.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.metrics.measures import Scores, divide_or_none
from formulant.metrics.rows import validate_numbers, validate_numeric_rows


def rmse(
    observed: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> float | None:
    """Compute the root mean squared error.

    Parameters
    ----------
    observed, predicted : array-like
        One number per row.
    weights : array-like, optional
        Non-negative row weights.

    Returns
    -------
    float or None
        None if there are no rows or a value is not finite.
    """
    y_true, y_pred, weight = validate_numeric_rows(observed, predicted, weights)
    y_true, y_pred, scale = _rescale_extreme_values(y_true, y_pred)
    mean_square = _compute_mean_error(y_true, y_pred, weight, power=2)
    return None if mean_square is None else scale * math.sqrt(mean_square)


def mae(
    observed: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> float | None:
    """Compute the mean absolute error.

    Parameters
    ----------
    observed, predicted : array-like
        One number per row.
    weights : array-like, optional
        Non-negative row weights.

    Returns
    -------
    float or None
        None if there are no rows or a value is not finite.
    """
    return _compute_mean_error(*validate_numeric_rows(observed, predicted, weights), power=1)


def nmse(
    observed: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> float | None:
    """Compute the mean squared error divided by the variance of `observed`.

    Parameters
    ----------
    observed, predicted : array-like
        One number per row.
    weights : array-like, optional
        Non-negative row weights.

    Returns
    -------
    float or None
        None if there are no rows or a value is not finite, or `observed` is constant.
    """
    y_true, y_pred, weight = validate_numeric_rows(observed, predicted, weights)
    y_true, y_pred, _ = _rescale_extreme_values(y_true, y_pred)
    mean_square = _compute_mean_error(y_true, y_pred, weight, power=2)
    # The variance of equal values can be rounding error instead of zero.
    if mean_square is None or np.ptp(y_true) == 0:
        return None
    variance = _compute_mean_error(y_true, np.average(y_true, weights=weight), weight, power=2)
    return None if variance is None else divide_or_none(mean_square, variance)


def r2(observed: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None) -> float | None:
    """Compute the coefficient of determination, R².

    Parameters
    ----------
    observed, predicted : array-like
        One number per row.
    weights : array-like, optional
        Non-negative row weights.

    Returns
    -------
    float or None
        None if there are no rows or a value is not finite, or `observed` is constant.
    """
    normalized_error = nmse(observed, predicted, weights)
    return None if normalized_error is None else 1 - normalized_error


def mase(
    observed: ArrayLike,
    predicted: ArrayLike,
    history: ArrayLike,
    season: int = 1,
    weights: ArrayLike | None = None,
) -> float | None:
    """Compute the mean absolute scaled error: the MAE relative to a seasonal naive forecast.

    Parameters
    ----------
    observed, predicted : array-like
        One number per row.
    history : array-like
        The training series, on which the naive forecast is scored. It may have missing values.
    season : int, default 1
        The lag of the naive forecast.
    weights : array-like, optional
        Non-negative row weights.

    Returns
    -------
    float or None
        None if a value is not finite, or the naive error is zero or undefined.
    """
    if season < 1:
        raise InputError(f"`season` must be at least 1, got {season}.")
    past = validate_numbers(history, "earlier values")
    naive_errors = np.abs(past[season:] - past[:-season])
    naive_errors = naive_errors[np.isfinite(naive_errors)]
    error = mae(observed, predicted, weights)
    return None if error is None else divide_or_none(error * len(naive_errors), naive_errors.sum())


REGRESSION_MEASURES = {"r2": r2, "rmse": rmse, "mae": mae, "nmse": nmse}


def regression_scores(
    observed: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> Scores:
    metrics = REGRESSION_MEASURES.items()
    return {name: metric(observed, predicted, weights) for name, metric in metrics}


def _rescale_extreme_values(y_true: Floats, y_pred: Floats) -> tuple[Floats, Floats, float]:
    """Divide by the largest observation, if squares of that size would overflow or underflow."""
    scale = float(max(y_true.max(initial=0), -y_true.min(initial=0)))
    if not (0 < scale < 1e-100 or 1e100 < scale < math.inf):
        return y_true, y_pred, 1.0
    with np.errstate(over="ignore"):
        return y_true / scale, y_pred / scale, scale


def _compute_mean_error(
    y_true: Floats, y_pred: Floats | float, weight: Floats, power: int
) -> float | None:
    with np.errstate(over="ignore", invalid="ignore"):
        errors = y_true - y_pred
        # In-place operations, since there may be millions of rows.
        np.abs(errors, out=errors)
        errors **= power
        errors *= weight
        return divide_or_none(errors.sum(), weight.sum())
