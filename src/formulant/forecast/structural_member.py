"""A member for short series: a Kalman filter of a level, a damped trend and a changing season."""

import math

import msgspec
import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats, Integers
from formulant.forecast.features import PowerTransform

# How much of the level, the drift, the slope and the autoregressive deviation is observed.
_TREND_LOADINGS = (1.0, 0.0, 0.0, 1.0)
TREND_STATE_COUNT = len(_TREND_LOADINGS)


class StructuralMember(msgspec.Struct, frozen=True):
    """One filter of `structural_kernel`, on the scale of `transform`."""

    name: str
    transform: PowerTransform
    damping: Floats
    variances: Floats
    mean: Floats
    covariance: Floats
    scale: float
    """The running factor of `variances` and `covariance`."""
    scale_rate: float
    outlier_threshold: float

    def filter_values(
        self, values: Floats, regressors: Floats, origins: Integers, horizon: int
    ) -> tuple[StructuralMember, Floats, Floats]:
        """Return the member after `values`, their one-step predictions, and a path per origin."""
        loadings = build_loadings(regressors)
        updated, predictions, _, states = self._run_filter(self.transform.apply(values), loadings)
        paths = np.empty((0, horizon))
        if len(origins):
            powers = self.damping ** np.arange(horizon + 1)[:, None]
            rows = np.minimum(origins[:, None] + np.arange(horizon), len(values) - 1)
            path_loadings = loadings[rows]
            path_loadings[..., 1:3] = np.cumsum(powers[:-1, 1:3], axis=0)
            path_loadings[..., 3] = powers[1:, 3]
            paths = np.matvec(path_loadings, states[origins])
        return updated, self.transform.invert(predictions, 0), self.transform.invert(paths, 0)

    def forecast_distribution(self, regressors: Floats) -> tuple[Floats, Floats]:
        """Return the median and the standard deviation of each next step, in the series' units."""
        missing = np.full(len(regressors), np.nan)
        _, means, variances, _ = self._run_filter(missing, build_loadings(regressors))
        stds = np.sqrt(variances)
        lower, median, upper = self.transform.invert(means + np.outer((-1, 0, 1), stds), 0)
        return median, (upper - lower) / 2

    def _run_filter(
        self, scaled: Floats, loadings: Floats
    ) -> tuple[StructuralMember, Floats, Floats, Floats]:
        # Imported here so that showing a stored run does not load Numba.
        from formulant.forecast.structural_kernel import filter_states

        mean, covariance, scales = self.mean.copy(), self.covariance.copy(), np.array([self.scale])
        predictions, variances, states = filter_states(
            scaled,
            loadings,
            self.damping.copy(),  # an unpickled array may be read-only, which is another signature
            self.variances.reshape(-1, 1).copy(),
            mean.reshape(-1, 1),
            covariance.reshape(-1, 1),
            scales,
            (math.inf, self.scale_rate, self.outlier_threshold),
        )
        updated = replace(self, mean=mean, covariance=covariance, scale=float(scales[0]))
        return updated, predictions[:, 0], variances[:, 0], states


def build_loadings(regressors: Floats) -> Floats:
    """Return the observed multiple of each state, from the harmonics among `regressors`."""
    loadings = np.empty((len(regressors), TREND_STATE_COUNT + regressors.shape[1] - 2))
    loadings[:, :TREND_STATE_COUNT] = _TREND_LOADINGS
    loadings[:, TREND_STATE_COUNT:] = regressors[:, 2:]
    return loadings
