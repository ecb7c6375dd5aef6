"""Prediction intervals, from errors that were observed before the step that is predicted."""

import msgspec
import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats, Integers
from formulant.metrics import conformal_quantile

_MAX_CALIBRATION_ERRORS = 400
# The calibration window of one-step intervals is long enough to expect this many misses.
_EXPECTED_MISSES = 10
# Forecast errors have heavier tails than a normal distribution, however many have been seen.
_MAX_DOF = 8


class ErrorPrior(msgspec.Struct, frozen=True):
    """What a model expects of its own errors, on the scale of those in `Calibration`."""

    stds: Floats
    """For one step ahead, two steps ahead and so on."""
    weight: float
    """The number of observed errors that it is worth."""

    def compute_quantile(self, errors: Floats, level: float) -> float:
        """Return the Student t bound on a one-step error, given the observed `errors`."""
        from scipy.special import stdtrit  # slow to import, and not needed to show a run

        count = self.weight + len(errors)
        std = np.hypot.reduce(errors, initial=self.weight**0.5 * self.stds[0]) / count**0.5
        return float(std * stdtrit(min(count, _MAX_DOF), (1 + level) / 2))


class Calibration(msgspec.Struct, frozen=True):
    """The selected model's absolute errors by step ahead, from which intervals are computed.

    Each error is divided by max(prediction, `min_magnitude`) ** `exponent`, which is from 0 to 1.
    """

    exponent: float = msgspec.field(name="growth")
    min_magnitude: float = msgspec.field(name="least_size")
    one_step_errors: Floats = msgspec.field(name="latest")
    """Oldest first. Each new value adds one."""
    multistep_errors: tuple[Floats, ...] = msgspec.field(default=(), name="ahead")
    """For two steps ahead, three steps ahead and so on."""
    prior: ErrorPrior | None = None
    """Stands in for a conformal quantile until there are enough errors. Older runs have none."""

    def compute_half_widths(
        self, predictions: Floats, values: Floats, steps_ahead: Integers, level: float
    ) -> Floats:
        """Compute each row's half-width from the errors before it. `steps_ahead` counts from 1."""
        new_errors = self._compute_errors(predictions, values)
        is_known = ~np.isnan(new_errors)
        errors = np.concatenate([self.one_step_errors, new_errors[is_known]])
        ends = len(self.one_step_errors) + np.cumsum(is_known) - is_known
        # A shorter window adapts sooner to a change in the size of the errors.
        window = min(round(_EXPECTED_MISSES / max(1 - level, 1e-9)), _MAX_CALIBRATION_ERRORS)
        distinct_ends, end_indices = np.unique(ends, return_inverse=True)
        one_step = np.array(
            [
                self._compute_quantile(errors[max(end - window, 0) : end], window, level)
                for end in distinct_ends
            ]
        )[end_indices]
        if self.prior and len(stds := self.prior.stds) > 1:
            prior_steps = np.minimum(steps_ahead, len(stds))
            growth = stds[prior_steps - 1] / stds[0] * np.sqrt(steps_ahead / prior_steps)
            return np.asarray(one_step * growth * self.compute_scales(predictions))
        by_step = np.array(
            [0, *(conformal_quantile(step, level) for step in self.multistep_errors)]
        )
        by_step = np.maximum.accumulate(by_step[np.isfinite(by_step)])
        # Beyond the last calibrated step, the width grows like that of a random walk.
        calibrated_steps = np.minimum(steps_ahead, len(by_step))
        widths = np.maximum(one_step, by_step[calibrated_steps - 1])
        widths = widths * np.sqrt(steps_ahead / calibrated_steps)
        return np.asarray(widths * self.compute_scales(predictions))

    def add_one_step_errors(self, predictions: Floats, values: Floats) -> Calibration:
        errors = self._compute_errors(predictions, values)
        return replace(self, one_step_errors=_append_errors(self.one_step_errors, errors))

    def add_path_errors(self, paths: Floats, outcomes: Floats) -> Calibration:
        errors = self._compute_errors(paths, outcomes).T[1:]
        previous = [*self.multistep_errors, *[np.empty(0)] * len(errors)][: len(errors)]
        combined = tuple(map(_append_errors, previous, errors, strict=True))
        return replace(self, multistep_errors=combined)

    def compute_scales(self, predictions: Floats) -> Floats:
        return np.maximum(predictions, self.min_magnitude) ** self.exponent

    def _compute_quantile(self, errors: Floats, window: int, level: float) -> float:
        if self.prior and len(errors) < max(window, 1 / (1 - level)):
            return self.prior.compute_quantile(errors, level)
        return conformal_quantile(errors, level)

    def _compute_errors(self, predictions: Floats, values: Floats) -> Floats:
        return np.abs(values - predictions) / self.compute_scales(predictions)


def _append_errors(previous: Floats, errors: Floats) -> Floats:
    return np.concatenate([previous, errors[~np.isnan(errors)]])[-_MAX_CALIBRATION_ERRORS:]
