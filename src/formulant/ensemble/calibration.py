"""Normalized conformal intervals: a difficulty for each row, times a conformal quantile."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from formulant.arrays import Floats, Integers
from formulant.ensemble.aggregation import SPREAD_EXPONENT, build_sum
from formulant.ensemble.config import Interval
from formulant.ensemble.support import TargetSupport
from formulant.ensemble.target_bins import TargetBins, assign_target_bins
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Column, Expression, make_call
from formulant.metrics import conformal_quantile

if TYPE_CHECKING:  # it loads the search
    from formulant.ensemble.designs import Designs

_MAX_RATIO_COUNT = 999
# Each difficulty feature keeps this fraction of the width, whatever the held-out rows suggest.
_MIN_FEATURE_FRACTION = 0.03
# A few held-out errors cannot show where the width may shrink. So a constant width has the weight
# of this many designs.
_PRIOR_DESIGN_COUNT = 100
_ITERATION_COUNT = 50
_FLOOR_EXPONENT = 0.7  # near the 2/3 that makes the errors of counts symmetric
_GAP_FACTOR = 0.5  # the growth of the width, for a prediction with few designs near it
_BOOTSTRAP_COUNT = 400
_SIGNS = {"lower": "-", "upper": "+"}


class ErrorScale(msgspec.Struct, frozen=True):
    """The scale on which intervals are symmetric.

    Near a floor the truth can exceed a prediction by more than it can fall short, so there the
    scale is a power of the height above `floor`.
    """

    floor: float | None = None
    exponent: float = _FLOOR_EXPONENT
    support: TargetSupport | None = None

    def transform_values(self, values: Floats) -> Floats:
        return evaluate(self.build_transform(Column("value")), {"value": values})

    def invert_values(self, values: Floats) -> Floats:
        return evaluate(self.build_inverse(Column("value")), {"value": values})

    def build_transform(self, value: Expression) -> Expression:
        if self.floor is None:
            return value
        return make_call("^", make_call("max", make_call("-", value, self.floor), 0), self.exponent)

    def build_inverse(self, value: Expression) -> Expression:
        if self.floor is None:
            return value
        height = make_call("^", make_call("max", value, 0), 1 / self.exponent)
        return make_call("+", self.floor, height)


class Calibration(msgspec.Struct, frozen=True):
    weights: tuple[float, ...]
    """The weights of a constant and of each difficulty feature."""
    ratios: tuple[float, ...]
    """Held-out errors divided by their difficulty, in ascending order, one for each design."""
    bins: TargetBins | None = None

    def build_limits(
        self, centre: Expression, features: Sequence[Expression], factor: Expression, level: float
    ) -> dict[str, Expression]:
        """Build `lower` and `upper` on the scale of the errors, with the width times `factor`.

        Return neither if there are too few designs for `level`.
        """
        quantile = conformal_quantile(self.ratios, level) if self.ratios else np.inf
        if not np.isfinite(quantile):
            return {}
        intercept, *weights = (float(f"{quantile * weight:.5g}") for weight in self.weights)
        terms = [make_call("*", *factors) for factors in zip(weights, features, strict=True)]
        half_width = make_call("*", make_call("+", intercept, build_sum(terms)), factor)
        limits: dict[str, Expression] = {
            name: make_call(sign, centre, half_width) for name, sign in _SIGNS.items()
        }
        if self.bins is None or not quantile:
            return limits
        # An interval must hold a truth near its centre as well as one near its limit.
        multipliers = self.bins.compute_quantiles(self.ratios, level) / quantile
        at_centre = self.bins.build_interpolation(multipliers, centre)
        for name, sign in _SIGNS.items():
            at_limit = self.bins.build_interpolation(multipliers, limits[name])
            distance = make_call("*", half_width, make_call("max", at_centre, at_limit))
            limits[name] = make_call(sign, centre, distance)
        return limits


def build_gap_factor(gap: Expression) -> Expression:
    return make_call("+", 1, make_call("*", _GAP_FACTOR, gap))


def calibrate_intervals(
    designs: Designs, predictions: Floats, features: Floats, scale: ErrorScale
) -> dict[Interval, Calibration]:
    """Calibrate on cross-fitted `predictions`. A design counts once, however often it was run."""
    centres, means = map(scale.transform_values, (predictions, designs.problem.target))
    rounding_error = 1e-10 * float(np.abs(means).max())  # even of an exact formula
    factors = np.ones(len(centres))
    if scale.support:
        factor = build_gap_factor(scale.support.build_gap(Column("centre")))
        factors = evaluate(factor, {"centre": centres})
    is_usable = np.isfinite(centres) & np.isfinite(features).all(axis=1)

    def calibrate_rows(values: Floats, ids: Integers) -> Calibration:
        errors = np.abs(values - centres[ids]) / factors[ids] + rounding_error
        rows, weights = is_usable[ids], 1 / np.bincount(ids)[ids]
        return fit_calibration(values[rows], errors[rows], features[ids[rows]], weights[rows])

    calibrations: dict[Interval, Calibration] = {
        "run": calibrate_rows(scale.transform_values(designs.run_targets), designs.design_ids)
    }
    if designs.has_replicates:
        calibrations["mean"] = calibrate_rows(means, np.arange(len(means)))
    return calibrations


def fit_calibration(
    targets: Floats, errors: Floats, features: Floats, row_weights: Floats
) -> Calibration:
    """Fit to absolute held-out errors. The `row_weights` of one design's rows sum to 1."""
    features = np.column_stack([np.ones(len(errors)), features])
    means = np.average(features, axis=0, weights=row_weights)
    # Members that never differed on held-out rows may still differ on others.
    means[means == 0] = float(errors.mean() ** SPREAD_EXPONENT) or 1
    mixture = np.full(len(means), 1 / len(means))
    scaled = features / means
    for _ in range(_ITERATION_COUNT):
        # Multiplicative updates toward the maximum-likelihood Laplace scale keep weights positive.
        widths = scaled @ mixture
        numerator = (row_weights * errors / widths**2) @ scaled
        denominator = (row_weights / widths) @ scaled
        mixture *= np.sqrt((numerator + 1e-300) / (denominator + 1e-300))
        mixture = np.maximum(mixture / mixture.sum(), _MIN_FEATURE_FRACTION)
    mixture *= row_weights.sum()
    mixture[0] += _PRIOR_DESIGN_COUNT
    mixture /= mixture.sum()
    count = min(round(row_weights.sum()), _MAX_RATIO_COUNT)
    probabilities = (np.arange(count) + 0.5) / count
    # A systematic sample of the rows, in order of their ratios, leaves one for each design.
    ratios = errors / (scaled @ mixture)
    order = ratios.argsort()
    rows = order[np.searchsorted(row_weights[order].cumsum(), probabilities * row_weights.sum())]
    bins = assign_target_bins(targets[rows], errors[rows])
    return Calibration(tuple((mixture / means).tolist()), tuple(ratios[rows].tolist()), bins)


def estimate_r2_interval(
    target: Floats, held_out: Floats, fitted: Floats, level: float
) -> tuple[float, float] | None:
    """Bound the final ensemble's R² on new designs, by a Bayesian bootstrap of the designs.

    The lower end is from the cross-fitted predictions `held_out`, and one more design that stands
    for the errors too rare to have been seen. The upper end is from the training fit, since the
    final ensemble has more designs and searches than those of the folds.
    """
    rows = np.isfinite(held_out) & np.isfinite(fitted)
    if not rows.any() or not (width := np.ptp(target[rows])):
        return None
    target, held_out, fitted = (
        (x[rows] - target.min()) / width for x in (target, held_out, fitted)
    )
    held_out_errors, fitted_errors = (target - held_out) ** 2, (target - fitted) ** 2
    rare_error = min(target.var(), 4 * held_out_errors.max())
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=(_BOOTSTRAP_COUNT, len(target)))
    totals = weights @ target**2 - (weights @ target) ** 2 / weights.sum(axis=1)
    rare_sums = rare_error * rng.exponential(size=_BOOTSTRAP_COUNT)
    pessimistic = 1 - (weights @ held_out_errors + rare_sums) / totals
    optimistic = 1 - np.minimum(weights @ fitted_errors, weights @ held_out_errors) / totals
    tail = (1 - level) / 2
    return float(np.quantile(pessimistic, tail)), float(np.quantile(optimistic, 1 - tail))
