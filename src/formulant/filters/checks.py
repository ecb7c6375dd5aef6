"""Validation of a filter's arguments, and their conversion to the arrays that the kernels take."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from formulant.arrays import Floats, Integers
from formulant.errors import InputError

_TOLERANCE = 1e-8


def to_array(name: str, values: ArrayLike | None, *, allow_missing: bool = False) -> Floats:
    """Return a new array of finite numbers, or also NaN if `allow_missing`."""
    try:
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(np.ma.array(values, dtype=float), np.nan)
        array = np.array(values, dtype=float, order="C", ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must be an array of numbers: {error}") from error
    invalid = np.isinf(array) if allow_missing else ~np.isfinite(array)
    if np.count_nonzero(invalid):
        index = np.argwhere(invalid)[0].tolist()
        raise InputError(f"`{name}` must be finite, got {array[invalid][0]} at index {index}.")
    return array


def to_vector(name: str, values: ArrayLike) -> Floats:
    array = to_array(name, values)
    if array.ndim != 1 or not len(array):
        raise InputError(f"`{name}` must be a non-empty vector, got shape {array.shape}.")
    return array


def to_matrix(
    name: str, values: ArrayLike, row_count: int | None = None, *, allow_missing: bool = False
) -> Floats:
    """Return a matrix with one row per step. A vector becomes one column."""
    array = to_array(name, values, allow_missing=allow_missing)
    if array.ndim > 2 or row_count not in (None, len(array)):
        raise InputError(f"`{name}` must have one row per step, got shape {array.shape}.")
    return array[:, None] if array.ndim == 1 else array


def factor_covariance(name: str, values: ArrayLike, size: int) -> Floats:
    """Return an upper triangular U with UᵀU the covariance. A scalar or vector is its diagonal."""
    matrix = to_array(name, values)
    if np.ndim(values) == 0 or matrix.shape == (size,):
        matrix = matrix * np.eye(size)
    if matrix.shape != (size, size):
        raise InputError(f"`{name}` must have shape ({size}, {size}), got {matrix.shape}.")
    # As correlations, so that components of any magnitude get the same tolerance and precision.
    deviations = np.sqrt(np.abs(matrix.diagonal()))
    divisors = np.where(deviations > 0, deviations, deviations.max() or 1.0)
    correlations = matrix / divisors / divisors[:, None]
    asymmetry = np.abs(correlations - correlations.T)
    if asymmetry.max() > _TOLERANCE:
        i, j = divmod(int(asymmetry.argmax()), size)
        raise InputError(
            f"`{name}` is not symmetric: [{i}, {j}] is {matrix[i, j]:g} "
            f"but [{j}, {i}] is {matrix[j, i]:g}."
        )
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    if eigenvalues[0] < -_TOLERANCE:
        raise InputError(f"`{name}` is not a covariance matrix: it has a negative eigenvalue.")
    factor = np.sqrt(eigenvalues.clip(0))[:, None] * eigenvectors.T * deviations
    return np.ascontiguousarray(np.linalg.qr(factor, mode="r"))


def to_indices(name: str, values: Sequence[int], size: int) -> Integers:
    for value in values:
        if isinstance(value, bool) or not isinstance(value, int | np.integer):
            raise InputError(f"`{name}` must list integer indices, such as [2], got {value!r}.")
        if not 0 <= value < size:
            raise InputError(f"`{name}` must be between 0 and {size - 1}, got {value}.")
    return np.array(values, dtype=np.int64)


def to_time_steps(time_steps: ArrayLike | None, step_count: int) -> Floats:
    """Return the duration of each step, which is 1 by default."""
    if time_steps is None:
        return np.ones(step_count)
    durations = to_array("time_steps", time_steps)
    if durations.shape not in ((1,), (step_count,)):
        raise InputError(
            f"`time_steps` must be a scalar or have shape ({step_count},), got {durations.shape}."
        )
    if (durations < 0).any():
        raise InputError(f"`time_steps` must not be negative, got {durations.min():g}.")
    return durations * np.ones(step_count)
