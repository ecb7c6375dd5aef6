"""The features of a member: the transform of the series, its lags, and the other regressors."""

from functools import lru_cache

import msgspec
import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats, Integers
from formulant.formula.evaluation import evaluate
from formulant.formula.parsing import parse_expression

INTERCEPT_INDEX, TREND_INDEX = 0, 1
MAX_INPUT_LAG = 2
TRANSFORM_PREFIXES = {1.0: "", 0.5: "sqrt ", 0.0: "log "}

_parse_cached = lru_cache(maxsize=64)(parse_expression)


class PowerTransform(msgspec.Struct, frozen=True):
    """A standardised power of the values, where `power` 0 is the logarithm."""

    power: float
    floor: float
    """Replaces values that are not positive, unless `power` is 1."""
    mean: float = msgspec.field(default=0.0, name="centre")
    std: float = msgspec.field(default=1.0, name="spread")

    @classmethod
    def from_values(cls, values: Floats, power: float) -> PowerTransform:
        known = values[~np.isnan(values)]
        floor = float(known.min()) / 2 if power == 0 else 0.0
        powers = cls(power, floor).apply(known)
        magnitude = float(np.abs(powers).max()) or 1.0  # so that squares do not overflow
        std = float((powers / magnitude).std())
        return cls(power, floor, float(powers.mean()), magnitude * (std if std > 1e-14 else 1))

    def apply(self, values: Floats) -> Floats:
        if self.power != 1:
            values = np.where(values <= 0, self.floor, values)
            values = np.sqrt(values) if self.power else np.log(values)
        return (values - self.mean) / self.std

    def invert(self, scaled: Floats, variance: float) -> Floats:
        """Return the mean, in the series' units, of a Gaussian on the transformed scale."""
        powers = self.mean + self.std * scaled
        if self.power == 1:
            return powers
        variance = variance * self.std * self.std
        if self.power:
            return np.asarray(np.maximum(powers, 0) ** 2 + variance)
        return np.asarray(np.exp(np.minimum(powers + variance / 2, self.mean + 50)))


class LagDesign(msgspec.Struct, frozen=True):
    """Linear combinations of the transformed lags (latest last) and of the regressors.

    The first combination is the offset from which the member predicts a change, such as the last
    value. The others are its features or, if there is a `formula`, its columns f0, f1, ...
    """

    transform: PowerTransform = msgspec.field(name="scale")
    lag_weights: Floats = msgspec.field(name="lags")
    regressor_weights: Floats = msgspec.field(name="regressors")
    formula: str | None = None

    @property
    def lag_count(self) -> int:
        return int(self.lag_weights.shape[1])

    @property
    def feature_count(self) -> int:
        return len(self.lag_weights) - 1 if self.formula is None else 2

    def compute_features(self, lags: Floats, regressors: Floats) -> tuple[Floats, Floats]:
        """Return the offset and the features of each row."""
        combined = (
            np.ascontiguousarray(lags) @ self.lag_weights.T + regressors @ self.regressor_weights.T
        )
        if self.formula is None:
            return combined[:, 0], combined[:, 1:]
        columns = {f"f{index}": column for index, column in enumerate(combined.T[1:])}
        features = np.ones((len(combined), 2))
        features[:, 0] = np.nan_to_num(evaluate(_parse_cached(self.formula), columns)).clip(-10, 10)
        return combined[:, 0], features


class RegressorState(msgspec.Struct, frozen=True):
    """Generates the regressors that are not lags of the series.

    The columns are the intercept, the trend, a sine and a cosine of each of `periods`, and the
    standardised inputs at each lag up to `MAX_INPUT_LAG`.
    """

    training_length: int = msgspec.field(name="span")
    periods: tuple[float, ...]
    input_means: Floats = msgspec.field(name="centres")
    input_stds: Floats = msgspec.field(name="spreads")
    step: int
    lagged_inputs: Floats = msgspec.field(name="recent")
    """The standardised inputs of the steps just before `step`, flattened."""

    @classmethod
    def from_inputs(cls, inputs: Floats, periods: tuple[float, ...]) -> RegressorState:
        """Return the state at step 0, standardised on the training rows `inputs`."""
        masked = np.ma.masked_invalid(inputs)
        means, stds = np.ma.filled(masked.mean(axis=0), 0), np.ma.filled(masked.std(axis=0), 0)
        stds = np.where(stds > 1e-12 * np.abs(means), stds, np.abs(means) + 1)
        return cls(len(inputs), periods, means, stds, 0, np.zeros(MAX_INPUT_LAG * len(means)))

    @property
    def column_count(self) -> int:
        return 2 + 2 * len(self.periods) + (MAX_INPUT_LAG + 1) * len(self.input_means)

    @property
    def seasonal_indices(self) -> Integers:
        return np.arange(2, 2 + 2 * len(self.periods))

    def get_input_indices(self, max_lag: int = MAX_INPUT_LAG) -> Integers:
        return 2 + 2 * len(self.periods) + np.arange((max_lag + 1) * len(self.input_means))

    def generate_regressors(self, inputs: Floats) -> tuple[RegressorState, Floats]:
        """Return the state after `inputs`, and their regressors, with NaN forward-filled."""
        row_count = len(inputs)
        previous = self.lagged_inputs.reshape(MAX_INPUT_LAG, len(self.input_means))
        scaled = np.concatenate([previous, (inputs - self.input_means) / self.input_stds])
        source_rows = np.where(np.isnan(scaled), 0, np.arange(len(scaled))[:, None])
        scaled = np.take_along_axis(scaled, np.maximum.accumulate(source_rows, axis=0), axis=0)
        steps = self.step + np.arange(row_count)
        columns = [
            np.ones(row_count),
            2 * steps / self.training_length - 1,
            build_fourier_terms(steps, self.periods),
            *(scaled[MAX_INPUT_LAG - lag :][:row_count] for lag in range(MAX_INPUT_LAG + 1)),
        ]
        state = replace(
            self, step=self.step + row_count, lagged_inputs=scaled[row_count:].flatten()
        )
        return state, np.column_stack(columns)


def build_fourier_terms(steps: Integers, periods: tuple[float, ...]) -> Floats:
    """Return a sine and a cosine column for each of `periods`."""
    angles = 2 * np.pi * steps[:, None] / np.array(periods)
    return np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(steps), 2 * len(periods))
