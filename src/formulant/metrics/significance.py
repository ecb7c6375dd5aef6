"""Two-sided significance tests and bootstrap intervals for comparing models."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.metrics import check_level
from formulant.metrics.rows import validate_numbers


class Significance(msgspec.Struct, frozen=True):
    """A t statistic and its p-value. Constant differences have no finite statistic."""

    statistic: float | None
    p_value: float


def paired_t_test(differences: ArrayLike) -> Significance:
    """Test whether paired differences have zero mean.

    The test is anti-conservative on cross-validation folds, whose training rows overlap.

    Parameters
    ----------
    differences : array-like
        At least two finite differences.

    Returns
    -------
    Significance
    """
    return corrected_t_test(differences, test_to_train=0.0)


def corrected_t_test(differences: ArrayLike, test_to_train: float | None = None) -> Significance:
    """Run the paired t-test with Nadeau and Bengio's correction for overlapping training rows.

    Parameters
    ----------
    differences : array-like
        The difference in score on each fold.
    test_to_train : float, optional
        The ratio of test to training rows; by default that of k-fold cross-validation.

    Returns
    -------
    Significance
    """
    values = _validate_differences(differences)
    count = len(values)
    overlap = 1 / (count - 1) if test_to_train is None else test_to_train
    return t_test(values.mean(), values.var(ddof=1) * (1 / count + overlap), count - 1)


def diebold_mariano(losses: ArrayLike, other_losses: ArrayLike, horizon: int = 1) -> Significance:
    """Test whether two forecasts differ in mean loss.

    Parameters
    ----------
    losses, other_losses : array-like
        The losses, such as squared errors, in time order.
    horizon : int, default 1
        The forecast horizon, within which errors may be autocorrelated.

    Returns
    -------
    Significance
        With the small-sample correction of Harvey, Leybourne and Newbold. The statistic is
        negative if the first forecast is better.
    """
    first = validate_numbers(losses, "losses")
    values = _validate_differences(first - validate_numbers(other_losses, "losses", len(first)))
    count = len(values)
    if not 1 <= horizon < count:
        raise InputError(
            f"`horizon` must be from 1 to {count - 1} for {count} losses, got {horizon}."
        )
    centered = values - values.mean()
    lags = np.arange(horizon)
    covariances = np.array([centered[lag:] @ centered[: count - lag] for lag in lags]) / count
    variance = 2 * covariances.sum() - covariances[0]
    if variance <= 0:
        # The plain sum can be negative; with Bartlett's weights it cannot.
        variance = 2 * (1 - lags / horizon) @ covariances - covariances[0]
    effective_count = count + 1 - 2 * horizon + horizon * (horizon - 1) / count
    return t_test(values.mean(), variance / effective_count, count - 1)


def t_test(mean: float, variance_of_mean: float, degrees_of_freedom: float) -> Significance:
    if variance_of_mean <= 0:
        return Significance(0.0, 1.0) if mean == 0 else Significance(None, 0.0)
    statistic = float(mean / math.sqrt(variance_of_mean))
    return Significance(statistic, float(2 * stdtr(degrees_of_freedom, -abs(statistic))))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by Holm's method, which controls the family-wise error rate.

    Parameters
    ----------
    p_values : sequence of float
        One per hypothesis.

    Returns
    -------
    list of float
        The adjusted p-values, in the same order.
    """
    values = np.asarray(p_values, dtype=np.float64)
    order = np.argsort(values)
    adjusted = np.empty_like(values)
    adjusted[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    return [min(1.0, float(value)) for value in adjusted]


def bootstrap_interval(
    measure: Callable[..., float | None],
    *columns: ArrayLike,
    level: float = 0.95,
    resamples: int = 1000,
    seed: int | None = 0,
) -> tuple[float, float] | None:
    """Compute the bootstrap percentile interval of `measure(*columns)`.

    Parameters
    ----------
    measure : callable
        A metric, which may return None.
    *columns : array-like
        Its arguments, whose rows are resampled together.
    level : float, default 0.95
        The confidence level.
    resamples : int, default 1000
        The number of bootstrap samples.
    seed : int or None, default 0
        The random seed.

    Returns
    -------
    tuple of float or None
        None if `measure` is undefined on more than `1 - level` of the samples.
    """
    check_level(level)
    arrays: list[Any] = [np.asarray(column) for column in columns]
    row_count = len(arrays[0])
    if row_count == 0 or any(len(array) != row_count for array in arrays):
        raise InputError("`columns` must have equal lengths of at least 1.")
    rng = np.random.default_rng(seed)
    draws = (rng.integers(row_count, size=row_count) for _ in range(resamples))
    values = np.array([measure(*(array[draw] for array in arrays)) for draw in draws], dtype=float)
    defined = values[np.isfinite(values)]
    if len(defined) < level * resamples:
        return None
    lower, upper = np.quantile(defined, [(1 - level) / 2, (1 + level) / 2])
    return float(lower), float(upper)


def _validate_differences(differences: ArrayLike) -> Floats:
    values = validate_numbers(differences, "differences")
    if len(values) < 2 or not np.isfinite(values).all():
        raise InputError("`differences` must have two or more values, all finite.")
    return values
