"""Validation that observations, predictions and weights describe the same rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from formulant.arrays import Floats, fill_masked
from formulant.errors import InputError


def validate_length(values: ArrayLike, name: str, row_count: int | None = None) -> NDArray[Any]:
    """Return a 1-D array: a column vector would silently broadcast against one."""
    array = np.asarray(fill_masked(values))
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"The {name} must have one value per row, got shape {array.shape}.")
    if row_count is not None and len(array) != row_count:
        raise InputError(f"There are {len(array)} {name} for {row_count} rows.")
    return array


def validate_numbers(values: ArrayLike, name: str, row_count: int | None = None) -> Floats:
    array = validate_length(values, name, row_count)
    try:
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} must be numbers: {error}.") from error


def validate_weights(weights: ArrayLike | None, row_count: int) -> Floats:
    if weights is None:
        return np.ones(row_count)
    array = validate_numbers(weights, "weights", row_count)
    if not np.all(np.isfinite(array) & (array >= 0)):
        raise InputError("`weights` must be finite and not negative.")
    return array


def validate_numeric_rows(
    observed: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None
) -> tuple[Floats, Floats, Floats]:
    """Return the observations, predictions and weights of the rows with positive weight."""
    y_true = validate_numbers(observed, "observed values")
    y_pred = validate_numbers(predicted, "predictions", len(y_true))
    if weights is None:
        return y_true, y_pred, np.broadcast_to(1.0, len(y_true))
    weight = validate_weights(weights, len(y_true))
    has_weight = weight > 0
    return y_true[has_weight], y_pred[has_weight], weight[has_weight]
