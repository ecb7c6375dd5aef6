"""Mondrian conformal calibration: a quantile of the errors for each level of the true target.

One quantile for all designs fails where the response is steep, which is where thresholds lie. A row
that is truly there is often predicted to be elsewhere, so errors are binned by the true target and
not by the prediction.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from formulant.arrays import Floats, Integers
from formulant.ensemble.aggregation import build_sum
from formulant.formula.expression import Expression, make_call

_STEP_COUNT = 10  # between the centres of the first and the last bin
_PRIOR_DESIGN_COUNT = 15  # the weight, in each bin, of the errors of all bins
_BANDWIDTH_LEVEL = 0.9
_MIN_MULTIPLIER = 0.01


class TargetBins(msgspec.Struct, frozen=True):
    """Bins of equal width on the scale of the errors, with the first centred on `start`."""

    start: float
    step: float
    bandwidth: float
    """The distance, in steps, at which the weight of another bin's errors falls to 0."""
    indices: tuple[int, ...]
    """The bin of each of the calibration's ratios."""

    def compute_quantiles(self, ratios: Sequence[float], level: float) -> Floats:
        """Compute each bin's weighted conformal quantile of `ratios`."""
        distances = np.abs(np.subtract.outer(np.arange(_STEP_COUNT + 1), self.indices))
        weights = np.maximum(1 - distances / self.bandwidth, 0) + _PRIOR_DESIGN_COUNT / len(ratios)
        probability = min(level * (1 + 1 / len(ratios)), 1) - 1e-9
        return np.array(
            [
                np.quantile(ratios, probability, weights=row, method="inverted_cdf")
                for row in weights
            ]
        )

    def build_interpolation(self, values: Floats, target: Expression) -> Expression:
        """Interpolate a multiplier between `values`, one for each bin; constant beyond the ends."""
        position = make_call("/", make_call("-", target, self.start), self.step)
        values = np.maximum(values.round(3), _MIN_MULTIPLIER)
        ramps = [
            make_call(
                "*",
                slope,
                make_call("min", make_call("max", make_call("-", position, index), 0), 1),
            )
            for index, slope in enumerate(np.diff(values).round(3).tolist())
            if slope
        ]
        return make_call("+", values[0], build_sum(ramps))


def assign_target_bins(targets: Floats, errors: Floats) -> TargetBins | None:
    """Bin `targets`, whose absolute held-out errors are `errors`."""
    if not (step := float(np.ptp(targets)) / _STEP_COUNT):
        return None
    # Where noise dominates, an extreme target has a large error whatever the inputs. Bins narrower
    # than an interval would take that for a property of the response.
    interval_width = 2 * float(np.quantile(errors, _BANDWIDTH_LEVEL, method="higher"))
    indices: Integers = np.rint((targets - targets.min()) / step).astype(int)
    return TargetBins(
        float(targets.min()), step, max(interval_width / step, 1), tuple(indices.tolist())
    )
