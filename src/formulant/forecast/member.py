"""A member of the pool, a model of the lags whose weights are filtered online, and its backtest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats, Integers
from formulant.forecast.features import LagDesign
from formulant.tables.time.timeline import build_lag_matrix

# A plain filter would give the same numbers as its square-root form.
Variant = Literal["sr-ukf", "sr-cdkf"]

# The distance of the unscented points in standard deviations, for any number of weights.
_SIGMA_DISTANCE = 1.0
# Rows per kernel call: few enough that Ctrl-C is handled promptly.
_CHUNK_SIZE = 4096
# On the standardised scale. It keeps an explosive model finite at any horizon.
_MAX_PREDICTION = 1e12
_MAX_ORIGINS = 250


class Member(msgspec.Struct, frozen=True):
    """A model, the Gaussian posterior of its weights, and the lags that it needs to continue."""

    name: str
    variant: Variant
    design: LagDesign
    ma_coefficients: Floats = msgspec.field(name="carry")
    """The moving-average coefficient of each recent error, latest last."""
    output_bounds: tuple[float, float] = msgspec.field(name="bounds")
    noise_variance: float = msgspec.field(name="noise")
    forgetting_factor: float = msgspec.field(name="forgetting")
    weights: Floats
    covariance_root: Floats = msgspec.field(name="root")
    lagged_values: Floats = msgspec.field(name="recent")
    whitened_rows: Floats = msgspec.field(name="unwound")
    """The latest rows of features and target with the moving average inverted, flattened.

    The recent errors are computed from them with the current weights.
    """

    def filter_values(
        self, values: Floats, regressors: Floats, origins: Integers, horizon: int
    ) -> tuple[Member, Floats, Floats]:
        """Return the member after `values`, their one-step predictions, and a path per origin.

        An origin is the index of the first value that its forecast has not seen. A missing value
        is imputed with its prediction.
        """
        # Imported here so that showing a stored run does not load Numba.
        from formulant.filters.variants import build_sigma_rule
        from formulant.forecast.network_kernel import filter_weights, invert_moving_average

        design, row_count = self.design, len(values)
        lag_count, ma_order = design.lag_count, len(self.ma_coefficients)
        scaled = np.concatenate([self.lagged_values, design.transform.apply(values)])
        whitened = np.empty((ma_order + row_count, design.feature_count + 1))
        whitened[:ma_order] = self.whitened_rows.reshape(ma_order, design.feature_count + 1)
        # A view, so that imputed values become the lags of later rows.
        lags = build_lag_matrix(scaled, lag_count)
        weights, root = self.weights.copy(), self.covariance_root.copy()
        alpha = _SIGMA_DISTANCE / len(weights) ** 0.5
        rule = build_sigma_rule(self.variant, len(weights), alpha=alpha)
        # The weights at each origin are recorded; all other rows write to a last, spare snapshot.
        snapshots = np.empty((len(origins) + 1, len(weights)))
        snapshot_indices = np.full(row_count + 1, len(origins))
        snapshot_indices[origins] = np.arange(len(origins))
        settings = (self.noise_variance, self.forgetting_factor, *self.output_bounds)
        predictions, start = np.empty(row_count), 0
        missing_rows = np.flatnonzero(np.isnan(values))
        for stop in np.union1d(missing_rows + 1, np.arange(row_count, 0, -_CHUNK_SIZE)):
            offsets, features = design.compute_features(lags[start:stop], regressors[start:stop])
            rows = whitened[ma_order + start : ma_order + stop]
            rows[:, :-1] = features
            rows[:, -1] = scaled[lag_count + start : lag_count + stop] - offsets
            offsets += invert_moving_average(
                whitened[start : ma_order + stop], self.ma_coefficients
            )
            outputs = filter_weights(
                rows, weights, root, rule, settings, snapshot_indices[start:], snapshots
            )
            predictions[start:stop] = (offsets + outputs).clip(-_MAX_PREDICTION, _MAX_PREDICTION)
            if np.isnan(values[stop - 1]):
                scaled[lag_count + stop - 1], rows[-1, -1] = predictions[stop - 1], outputs[-1]
            start = int(stop)
        snapshots[snapshot_indices[row_count]] = weights
        past_rows = whitened[origins[:, None] + np.arange(ma_order)]
        errors = past_rows[..., -1] - np.vecdot(
            past_rows[..., :-1], snapshots[:-1, None, : design.feature_count]
        )
        paths = self._forecast_paths(
            lags[origins], errors, snapshots[:-1], regressors, origins, horizon
        )
        updated = replace(
            self,
            weights=weights,
            covariance_root=root,
            lagged_values=scaled[row_count:].copy(),
            whitened_rows=whitened[row_count:].flatten(),
        )
        invert = design.transform.invert
        return updated, invert(predictions, self.noise_variance), invert(paths, self.noise_variance)

    def _forecast_paths(
        self,
        lags: Floats,
        errors: Floats,
        weights: Floats,
        regressors: Floats,
        origins: Integers,
        horizon: int,
    ) -> Floats:
        """Forecast recursively from all `origins` at once, feeding predictions back as lags."""
        lag_count, coefficients = self.design.lag_count, self.ma_coefficients
        paths = np.concatenate([lags, np.empty((len(origins), horizon))], axis=1)
        for step in range(horizon if len(origins) else 0):
            rows = np.minimum(origins + step, len(regressors) - 1)
            offsets, features = self.design.compute_features(
                paths[:, step : step + lag_count], regressors[rows]
            )
            changes = evaluate_network(weights, features).clip(*self.output_bounds)
            ma_terms = errors[:, step:] @ coefficients[: max(len(coefficients) - step, 0)]
            predictions = offsets + changes + ma_terms
            paths[:, lag_count + step] = predictions.clip(-_MAX_PREDICTION, _MAX_PREDICTION)
        return paths[:, lag_count:]


def split_layers(weights: Floats, input_count: int) -> tuple[Floats, Floats, Floats]:
    """Split the last axis of `weights` into the skip connection, output and hidden layers."""
    unit_count = (weights.shape[-1] - input_count) // (input_count + 1)
    hidden_start = input_count + unit_count
    hidden = weights[..., hidden_start:].reshape(*weights.shape[:-1], unit_count, input_count)
    return weights[..., :input_count], weights[..., input_count:hidden_start], hidden


def evaluate_network(weights: Floats, features: Floats) -> Floats:
    """Return the output for each row of `features` under the same row of `weights`."""
    if weights.shape[-1] == features.shape[1]:
        return np.asarray(np.vecdot(weights, features))
    skip, output, hidden = split_layers(weights, features.shape[1])
    activations = np.tanh(np.einsum("rhi,ri->rh", hidden, features))
    return np.asarray(np.vecdot(skip, features) + np.vecdot(output, activations))


@dataclass(frozen=True)
class Backtest:
    """Out-of-sample predictions of `values`. The last axis of the predictions is the model."""

    values: Floats
    one_step: Floats
    """By row."""
    origins: Integers
    paths: Floats
    """By origin and step."""

    @property
    def path_outcomes(self) -> Floats:
        """The observed values by origin and step; NaN where missing or past the end."""
        rows = self.origins[:, None] + np.arange(self.paths.shape[1])
        return np.append(self.values, np.nan).take(rows, mode="clip")

    def select_forecasts(self, horizon: int, start: int = 0) -> tuple[Floats, Floats, Integers]:
        """Return the outcome, predictions and origin of each forecast that can be scored.

        These are the forecasts of up to `horizon` steps whose origin is `start` or later.
        """
        origins = np.arange(len(self.values))
        outcomes, paths = self.values[:, None], self.one_step[:, None]
        if horizon > 1:
            origins, outcomes, paths = self.origins, self.path_outcomes, self.paths
        is_scored = ~np.isnan(outcomes) & (origins >= start)[:, None]
        is_scored[:, horizon:] = False
        return outcomes[is_scored], paths[is_scored], origins[np.nonzero(is_scored)[0]]


class _Filter(Protocol):
    def filter_values(
        self, values: Floats, regressors: Floats, origins: Integers, horizon: int
    ) -> tuple[Self, Floats, Floats]: ...


def backtest_members[Filter: _Filter](
    members: Sequence[Filter], values: Floats, regressors: Floats, horizon: int = 1
) -> tuple[tuple[Filter, ...], Backtest]:
    """Return the members after `values`, and their backtest from evenly spaced origins."""
    origin_count = min(len(values), _MAX_ORIGINS) if horizon > 1 else 0
    origins = np.arange(origin_count) * len(values) // max(origin_count, 1)
    outputs = [member.filter_values(values, regressors, origins, horizon) for member in members]
    updated, one_step, paths = zip(*outputs, strict=True)
    return updated, Backtest(values, np.stack(one_step, axis=-1), origins, np.stack(paths, axis=-1))
