"""The state of the pool at one step of a series: its members, their losses and the calibration."""

import msgspec
import numpy as np
from msgspec.structs import replace

from formulant.arrays import Booleans, Floats, Integers
from formulant.config.bounds import Bounds
from formulant.forecast.aggregation import (
    ENSEMBLES,
    compute_member_weights,
    prepend_ensembles,
)
from formulant.forecast.calibration import Calibration
from formulant.forecast.features import RegressorState
from formulant.forecast.member import Backtest, Member, backtest_members
from formulant.forecast.structural_member import StructuralMember

# Each new value multiplies the earlier one-step losses by this factor.
_LOSS_DISCOUNT = 0.999
_OUTLIER_RANGE_FACTOR, _INITIAL_RANGE_COUNT = 5, 12


class Ensemble(msgspec.Struct, frozen=True):
    members: tuple[Member, ...]
    regressor_state: RegressorState = msgspec.field(name="regressors")
    error_scale: float = msgspec.field(name="unit")
    """Errors are divided by it before they are squared, so that they do not overflow."""
    losses: Floats
    """Row j is for j + 1 steps ahead: each member's loss, and then the number of errors.

    Every new value updates the first row. Only validation and testing update the others.
    """
    calibration: Calibration = msgspec.field(name="band")
    value_range: tuple[float, float] = msgspec.field(name="extent")
    selected_index: int = msgspec.field(default=0, name="selected")
    """An index into `names`."""
    trailing_missing_count: int = msgspec.field(default=0, name="gap")
    structural_members: tuple[StructuralMember, ...] = ()
    """A short series has these instead of `members`."""
    log_prior: tuple[float, ...] = ()
    """Of each member's weight; by default they are equal."""
    bounds: Bounds = (None, None)
    is_nonnegative: bool | None = None
    """Whether 0 is a lower bound until a value falls below it. Older runs do not state it."""

    @property
    def pool(self) -> tuple[Member | StructuralMember, ...]:
        return self.members or self.structural_members

    @property
    def names(self) -> tuple[str, ...]:
        """The names of all candidates."""
        return (*ENSEMBLES, *(member.name for member in self.pool))

    @property
    def member_weights(self) -> Floats:
        """The aggregation weights for the next step."""
        return compute_member_weights(self.losses[0, :-1], self.losses[0, -1], self._log_prior)

    def filter_values(
        self, values: Floats, inputs: Floats, horizon: int = 1
    ) -> tuple[Ensemble, Backtest]:
        """Return the ensemble after `values`, and the backtest of all candidates on them.

        With a `horizon` above 1, the paths also update the losses for more than one step ahead.
        """
        regressor_state, regressors = self.regressor_state.generate_regressors(inputs)
        inliers = mask_outliers(values, self.value_range)
        members, backtest = backtest_members(self.pool, inliers, regressors, horizon)
        origins, steps_ahead = backtest.origins, self._count_steps_ahead(inliers)

        running_losses = self._compute_running_losses(backtest)
        multistep_losses = self.losses[np.minimum(steps_ahead[:-1], len(self.losses)) - 1]
        is_one_step = (
            (steps_ahead[:-1] == 1) | (multistep_losses[:, -1] == 0) | (len(self.losses) == 1)
        )
        row_losses = np.where(is_one_step[:, None], running_losses[:-1], multistep_losses)
        path_losses = self.losses[np.minimum(np.arange(horizon), len(self.losses) - 1)]
        path_losses = np.tile(path_losses, (len(origins) + 1, 1, 1))
        final_losses = self.losses
        if horizon > 1:
            path_losses += self._compute_path_losses(backtest)
            final_losses = path_losses[-1]
        path_losses[:-1, 0] = running_losses[origins]

        minima, maxima = _compute_running_extremes(values, self.value_range)
        margins = _compute_ranges(minima, maxima)[:-1]
        one_step = prepend_ensembles(
            backtest.one_step, row_losses[:, :-1], row_losses[:, -1], margins, self._log_prior
        )
        paths = prepend_ensembles(
            backtest.paths,
            path_losses[:-1, :, :-1],
            path_losses[:-1, :, -1],
            margins[origins, None],
            self._log_prior,
        )
        floors = self._compute_floors(minima, is_zero_bound=minima == 0)
        one_step = one_step.clip(floors[:-1, None], self.bounds[1])
        paths = paths.clip(floors[origins, None, None], self.bounds[1])
        updated = replace(
            self,
            **{"members" if self.members else "structural_members": members},
            regressor_state=regressor_state,
            losses=np.concatenate([running_losses[-1:], final_losses[1:]]),
            calibration=self.calibration.add_one_step_errors(
                one_step[:, self.selected_index], inliers
            ),
            value_range=(float(minima[-1]), float(maxima[-1])),
            trailing_missing_count=int(steps_ahead[-1]) - 1,
        )
        return updated, Backtest(values, one_step, origins, paths)

    def compute_intervals(
        self, predictions: Floats, values: Floats, level: float
    ) -> tuple[Floats, Floats]:
        """Return the prediction intervals around the `predictions` of `filter_values(values)`."""
        minima = _compute_running_extremes(values, self.value_range)[0][:-1]
        inliers = mask_outliers(values, self.value_range)
        steps_ahead = self._count_steps_ahead(inliers)[:-1]
        half_widths = self.calibration.compute_half_widths(predictions, inliers, steps_ahead, level)
        floors = self._compute_floors(minima, is_zero_bound=predictions >= 0)
        lower, upper = predictions - half_widths, predictions + half_widths
        return np.maximum(lower, floors), upper.clip(-np.inf, self.bounds[1])

    @property
    def _log_prior(self) -> Floats:
        return np.array(self.log_prior or [0.0])

    def _compute_floors(self, minima: Floats, is_zero_bound: Booleans) -> Floats:
        """Return each row's lower bound. `is_zero_bound` is the rule of older runs."""
        is_nonnegative = is_zero_bound if self.is_nonnegative is None else self.is_nonnegative
        low = -np.inf if self.bounds[0] is None else self.bounds[0]
        return np.where((minima >= 0) & is_nonnegative, 0.0, low)

    def _count_steps_ahead(self, values: Floats) -> Integers:
        """Count the steps from the latest known value to each row, and to one row more."""
        rows, initial_row = np.arange(len(values) + 1), -1 - self.trailing_missing_count
        known_rows = np.append(initial_row, np.where(np.isnan(values), initial_row, rows[:-1]))
        return np.asarray(rows - np.maximum.accumulate(known_rows))

    def _compute_losses(self, predictions: Floats, outcomes: Floats) -> Floats:
        """Return the squared errors and then a count of 1, or zeros where the outcome is NaN."""
        errors = ((predictions - outcomes[..., None]) / self.error_scale).clip(-1e100, 1e100)
        losses = np.concatenate([errors**2, np.ones((*outcomes.shape, 1))], axis=-1)
        return np.where(np.isnan(outcomes)[..., None], 0.0, losses)

    def _compute_running_losses(self, backtest: Backtest) -> Floats:
        """Return the discounted one-step losses before each row, and after the last."""
        new_losses = self._compute_losses(backtest.one_step, backtest.values)
        losses = np.concatenate([self.losses[:1], new_losses])
        for row, is_missing in enumerate(np.isnan(backtest.values)):
            losses[row + 1] += losses[row] * (1 if is_missing else _LOSS_DISCOUNT)
        return losses

    def _compute_path_losses(self, backtest: Backtest) -> Floats:
        """Return the losses up to each step that were known at each origin, and at the end."""
        new_losses = self._compute_losses(backtest.paths, backtest.path_outcomes)
        totals = np.cumsum(np.concatenate([np.zeros_like(new_losses[:1]), new_losses]), axis=0)
        steps = np.arange(new_losses.shape[1])
        times = np.append(backtest.origins, len(backtest.values))
        known_totals = totals[np.searchsorted(backtest.origins, times[:, None] - steps), steps]
        losses: Floats = np.cumsum(known_totals, axis=1)
        # Multistep errors overlap, so their effective sample size is below their count.
        stride = len(backtest.values) / len(backtest.origins)
        losses[..., -1] /= (steps + 1) * np.maximum(np.sqrt(steps + 1) / stride, 1)
        return losses


def mask_outliers(values: Floats, value_range: tuple[float, float]) -> Floats:
    """Replace values over `_OUTLIER_RANGE_FACTOR` ranges outside the running range with NaN.

    One data-entry error would otherwise corrupt every weight permanently. An outlier still widens
    the range, so a real level shift is followed from its second value on.
    """
    minima, maxima = (bounds[:-1] for bounds in _compute_running_extremes(values, value_range))
    margins = _OUTLIER_RANGE_FACTOR * _compute_ranges(minima, maxima)
    return np.where((values < minima - margins) | (values > maxima + margins), np.nan, values)


def get_value_range(values: Floats) -> tuple[float, float]:
    return float(np.nanmin(values)), float(np.nanmax(values))


def mask_training_outliers(values: Floats) -> Floats:
    """Apply `mask_outliers` after the first few values, and then backwards to those few."""
    known_steps = np.flatnonzero(~np.isnan(values))
    if len(known_steps) <= _INITIAL_RANGE_COUNT:
        return values
    head, tail = np.split(values, [known_steps[_INITIAL_RANGE_COUNT]])
    tail = mask_outliers(tail, get_value_range(head))
    if len(known_steps) >= 2 * _INITIAL_RANGE_COUNT:
        head = mask_outliers(head[::-1], get_value_range(tail))[::-1]
    return np.append(head, tail)


def _compute_ranges(minima: Floats, maxima: Floats) -> Floats:
    """Return `maxima - minima`, or infinity while the series is constant."""
    return np.where(maxima > minima, maxima - minima, np.inf)


def _compute_running_extremes(
    values: Floats, value_range: tuple[float, float]
) -> tuple[Floats, Floats]:
    """Return the minimum and the maximum before each value, and after the last."""
    minima, maxima = (np.append(bound, values) for bound in value_range)
    return np.fmin.accumulate(minima), np.fmax.accumulate(maxima)
