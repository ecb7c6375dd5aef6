"""Regression error characteristic (REC) curves: the fraction of rows within each tolerance."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.metrics.rows import validate_numeric_rows

ErrorKind = Literal["absolute", "squared"]

# Fractions are sums of weights, so equal ones can differ by rounding.
_FRACTION_TOLERANCE = 1e-10
_MIN_REPORTED_MARGIN = 0.01
_MAX_REPORTED_CHANGES = 2


@dataclass(frozen=True, eq=False)
class RecCurve:
    """A step curve: `fractions[i]` of the rows have an error of at most `tolerances[i]`.

    A row whose prediction is not finite is within no tolerance: the curve then stops short of 1,
    and `aoc`, the area over it, is infinite. Otherwise that area is the mean error.
    """

    tolerances: Floats
    fractions: Floats
    aoc: float
    error: ErrorKind
    observed: Floats
    weights: Floats | None

    def get_fraction_within(self, tolerance: ArrayLike) -> Floats:
        steps = np.searchsorted(self.tolerances, np.asarray(tolerance), side="right")
        return np.append(0.0, self.fractions)[steps]

    @cached_property
    def null(self) -> RecCurve:
        """The curve of always predicting the mean of the observations."""
        mean = np.full_like(self.observed, np.average(self.observed, weights=self.weights))
        return rec_curve(self.observed, mean, error=self.error, weights=self.weights)

    def dominates(self, other: RecCurve) -> bool:
        """Whether this curve is nowhere below the other, and somewhere above it."""
        _check_comparable([self, other])
        return not _is_ever_above(other, self) and _is_ever_above(self, other)


class Lead(NamedTuple):
    """The model with the highest curve from `tolerance` up to that of the next lead."""

    tolerance: float
    name: str


def rec_curve(
    y: ArrayLike,
    predictions: ArrayLike,
    error: ErrorKind = "absolute",
    weights: ArrayLike | None = None,
) -> RecCurve:
    """Compute the fraction of rows within each error tolerance.

    Parameters
    ----------
    y, predictions : array-like
        The observed and predicted values. `y` must be finite.
    error : {"absolute", "squared"}, default "absolute"
        The error that is compared with the tolerance.
    weights : array-like, optional
        Non-negative row weights.

    Returns
    -------
    RecCurve
        Its `aoc` is the mean error, and its `null` the curve of predicting the mean.
    """
    if error not in ("absolute", "squared"):
        raise InputError(f"`error` must be 'absolute' or 'squared', got {error!r}.")
    y_true, y_pred, weight = validate_numeric_rows(y, predictions, weights)
    if len(y_true) == 0 or not np.isfinite(y_true).all():
        raise InputError("`y` must have at least one value, and none that is missing or infinite.")
    with np.errstate(over="ignore"):
        errors = np.abs(y_true - y_pred) ** (2 if error == "squared" else 1)
    errors[np.isnan(errors)] = np.inf
    aoc = float(np.average(errors, weights=weight))
    if weights is None:
        errors.sort()  # several times as fast as sorting indices
        cumulative_weights = np.cumsum(weight)
    else:
        order = np.argsort(errors)
        errors, cumulative_weights = errors[order], np.cumsum(weight[order])
    steps = np.append(errors[1:] != errors[:-1], True) & np.isfinite(errors)
    return RecCurve(
        tolerances=errors[steps],
        fractions=cumulative_weights[steps] / cumulative_weights[-1],
        aoc=aoc,
        error=error,
        observed=y_true,
        weights=None if weights is None else weight,
    )


def leads(curves: Mapping[str, RecCurve], margin: float = 0.0) -> list[Lead]:
    """Find the best model at the smallest tolerances, and where the best model changes.

    Parameters
    ----------
    curves : mapping of str to RecCurve
        The curves by model name.
    margin : float, default 0
        The fraction of rows by which another model must exceed the best one to replace it.
        Similar curves cross many times; a margin such as 0.01 omits those crossings.

    Returns
    -------
    list of Lead
        In ascending order of tolerance.
    """
    _check_comparable(curves.values())
    tolerances = np.unique(
        np.concatenate([_get_step_tolerances(curve, margin) for curve in curves.values()])
    )
    fractions = np.array([curve.get_fraction_within(tolerances) for curve in curves.values()])
    is_behind = fractions.max(axis=0) - fractions > margin + _FRACTION_TOLERANCE
    # For each model the steps at which it is behind, and then the end of the curve.
    behind_indices = [np.append(np.flatnonzero(row), len(tolerances)) for row in is_behind]
    names, step = list(curves), 0
    segments: list[Lead] = []
    while step < len(tolerances):
        # Of the models that are not behind here, choose the one that remains so longest.
        ends = [int(steps[np.searchsorted(steps, step)]) for steps in behind_indices]
        segments.append(Lead(float(tolerances[step]) if segments else 0.0, names[np.argmax(ends)]))
        step = max(ends)
    return segments


def dominant(curves: Mapping[str, RecCurve]) -> str | None:
    """Find the model whose curve dominates all others.

    Parameters
    ----------
    curves : mapping of str to RecCurve
        The curves by model name.

    Returns
    -------
    str or None
        Its name, or None if no model dominates.
    """
    _check_comparable(curves.values())
    for name, curve in curves.items():
        others = [other for key, other in curves.items() if key != name]
        if all(curve.aoc <= other.aoc for other in others) and all(map(curve.dominates, others)):
            return name
    return None


def describe_leads(curves: Mapping[str, RecCurve]) -> str:
    """Describe which model dominates, or where the best model changes.

    Parameters
    ----------
    curves : mapping of str to RecCurve
        The curves by model name.

    Returns
    -------
    str
        One sentence.
    """
    if (winner := dominant(curves)) is not None:
        return f"{winner} is best at every tolerance."
    segments = leads(curves, _MIN_REPORTED_MARGIN)
    if not segments:
        return "No model has a finite prediction."
    first, *later = segments
    if not later:
        margin = f"{_MIN_REPORTED_MARGIN:.0%}"
        return f"No model is ever more than {margin} of the rows ahead of {first.name}."
    if len(later) > _MAX_REPORTED_CHANGES:
        return f"No model dominates: the best one changes {len(later)} times."
    changes = "".join(f", {lead.name} from {lead.tolerance:.3g}" for lead in later)
    return f"{first.name} is best at small tolerances{changes}."


def _check_comparable(curves: Iterable[RecCurve]) -> None:
    if len({curve.error for curve in curves}) != 1:
        raise InputError("`curves` must be non-empty, and all of absolute or all of squared error.")


def _is_ever_above(curve: RecCurve, other: RecCurve) -> bool:
    return bool(
        np.any(curve.fractions - other.get_fraction_within(curve.tolerances) > _FRACTION_TOLERANCE)
    )


def _get_step_tolerances(curve: RecCurve, margin: float) -> Floats:
    """Return the tolerances at which the curve rises, to within a hundredth of the margin."""
    if margin == 0:
        return curve.tolerances
    return curve.tolerances[np.diff(np.floor(curve.fractions * (100 / margin)), prepend=-1) > 0]
