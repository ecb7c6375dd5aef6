"""Split-conformal calibration: from errors on held-out rows to intervals of stated coverage."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from formulant.errors import InputError
from formulant.metrics.rows import validate_numbers


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"`level` must be between 0 and 1, such as 0.9, got {level}.")


def compute_normal_quantile(level: float) -> float:
    """Return the half-width of a central interval of the standard normal distribution."""
    return NormalDist().inv_cdf((1 + level) / 2)


def conformal_quantile(errors: ArrayLike, level: float) -> float:
    """Compute a bound on the error of a new row that holds with probability at least `level`.

    Parameters
    ----------
    errors : array-like
        Absolute residuals, scaled or not, of rows that the model was not trained on.
    level : float
        The coverage, between 0 and 1.

    Returns
    -------
    float
        Infinite if there are too few errors: 90% requires 9, and 95% requires 19.
    """
    check_level(level)
    values = validate_numbers(errors, "errors")
    # Rounding keeps a product such as 100 * 0.07 = 7.000000000000001 from taking the next rank.
    rank = max(1, math.ceil(round((len(values) + 1) * level, 9)))
    if rank > len(values):
        return math.inf
    bound = float(np.partition(values, rank - 1)[rank - 1])
    return math.inf if math.isnan(bound) else bound
