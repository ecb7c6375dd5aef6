"""What a run stores about a formula whose coefficients are shrunk."""

import msgspec


class TermEstimate(msgspec.Struct, frozen=True):
    penalty: float
    """The ridge penalty on the coefficient of the standardized term, in units of rows."""
    importance: float
    """The standard deviation of the term, with its coefficient, on the fitted rows."""
    standard_error: float
    """The posterior standard deviation of the coefficient."""


class Shrinkage(msgspec.Struct, frozen=True, omit_defaults=True):
    terms: tuple[TermEstimate, ...]
    """For each term but the intercepts, in printed order through all right sides."""
    is_additive: bool = False
    """If False, the terms are those of searched formulas, with constants of their own."""
    is_logarithmic: bool = False
    """Whether the right side is the exponential of the sum."""
    excludes_outliers: bool = False
    is_bounded: bool = False
    """Whether a fit wraps the right side in the `min` and `max` that it needs."""
