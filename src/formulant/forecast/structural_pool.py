"""The pool of a short series, and the test of whether its lags call for the larger pool."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats
from formulant.forecast.calibration import Calibration, ErrorPrior
from formulant.forecast.ensemble import Ensemble, get_value_range, mask_training_outliers
from formulant.forecast.features import RegressorState
from formulant.forecast.identification import TRANSFORM_PENALTY
from formulant.forecast.structural_fit import (
    MAX_HARMONICS,
    StructuralFit,
    fit_structural_member,
    list_harmonics,
)
from formulant.forecast.structural_member import build_loadings
from formulant.tables.time.timeline import build_lag_matrix

# The log prior weight of each power. The evidence for a scale says little about how a trend
# continues, so it is discounted. No member is ruled out, in case the series changes.
_LOG_PRIORS = {1.0: 0.0, 0.5: 0.7, 0.0: -1.5}
_EVIDENCE_POWER, _MIN_LOG_WEIGHT = 0.1, -5.0
_MIN_PRIOR_STEPS, _MAX_PRIOR_WEIGHT = 24, 10
# Errors grow faster with the step than a model expects, most of all without a season.
_STD_GROWTH = 0.15
_TESTED_LAG_COUNT, _MIN_TESTED_ROWS = 3, 12
# Lag models that are fitted on few rows forecast poorly further ahead, so they must gain more.
_FEW_ROWS, _FEW_ROWS_DEVIANCE_GAIN, _DEVIANCE_GAIN = 150, 45, 10


class StructuralPool(NamedTuple):
    ensemble: Ensemble
    fits: list[StructuralFit]

    @property
    def is_transformed(self) -> bool:
        """Whether a square root or a logarithm fits clearly better than the values themselves."""
        evidences = [fit.evidence for fit in self.fits]
        return 2 * (max(evidences) - evidences[0]) > TRANSFORM_PENALTY


def fit_structural_pool(
    values: Floats, seasons: tuple[float, ...], horizon: int, powers: tuple[float, ...]
) -> StructuralPool:
    """Return an ensemble at the end of `values`, with a member for each of `powers`."""
    inliers, step_count = mask_training_outliers(values), max(horizon, _MIN_PRIOR_STEPS)
    periods, season = list_harmonics(seasons, len(values)), max(seasons[:1], default=1.0)
    state = RegressorState(len(values), periods, np.empty(0), np.empty(0), 0, np.empty(0))
    state, regressors = state.generate_regressors(np.empty((len(values), 0)))
    loadings, is_positive = build_loadings(regressors), inliers > 0
    min_positive = float(inliers[is_positive].min()) if is_positive.any() else 1.0
    # Values that came after `powers` were chosen may be outside a transform's domain.
    clipped = np.maximum(inliers, min_positive)
    fits = [
        fit_structural_member(inliers if power == 1 else clipped, loadings, periods, season, power)
        for power in powers
    ]
    if (inliers <= 0).any():
        fits[1:] = [fit._replace(evidence=-np.inf) for fit in fits[1:]]
    log_prior = np.array([_LOG_PRIORS[power] for power in powers])
    log_prior += _EVIDENCE_POWER * np.array([fit.evidence for fit in fits])
    log_prior = np.maximum(log_prior - log_prior.max(), _MIN_LOG_WEIGHT)

    known_steps = np.flatnonzero(~np.isnan(inliers))
    future_regressors = state.generate_regressors(np.empty((step_count, 0)))[1]
    distributions = [fit.member.forecast_distribution(future_regressors) for fit in fits]
    medians, stds = np.average(distributions, axis=0, weights=np.exp(log_prior))
    stds *= season**-0.05 * np.arange(1, step_count + 1) ** (_STD_GROWTH / season**0.4)
    calibration = Calibration(0.5 if len(powers) > 1 else 0.0, min_positive, np.empty(0))
    prior = ErrorPrior(
        np.maximum(stds / calibration.compute_scales(medians), np.finfo(float).tiny),
        min(len(known_steps) / 2, _MAX_PRIOR_WEIGHT),
    )
    ensemble = Ensemble(
        members=(),
        regressor_state=state,
        error_scale=fits[0].member.transform.std,
        losses=np.zeros((1, len(fits) + 1)),
        calibration=replace(calibration, prior=prior),
        value_range=get_value_range(values),
        trailing_missing_count=int(len(values) - 1 - known_steps[-1]),
        structural_members=tuple(fit.member for fit in fits),
        log_prior=tuple(log_prior.tolist()),
    )
    return StructuralPool(ensemble, fits)


def list_powers(values: Floats, may_be_negative: bool) -> tuple[float, ...]:
    return (1.0,) if may_be_negative or np.nanmin(values) <= 0 else tuple(_LOG_PRIORS)


def transfer_validation(validated: Ensemble, refitted: Ensemble) -> Ensemble:
    """Return `refitted` with the losses, errors, selection and bounds of `validated`."""
    old, new = validated.calibration, refitted.calibration
    return replace(
        refitted,
        error_scale=validated.error_scale,
        losses=validated.losses,
        calibration=replace(new, one_step_errors=old.one_step_errors),
        selected_index=validated.selected_index,
        bounds=validated.bounds,
        is_nonnegative=validated.is_nonnegative,
    )


def has_lag_structure(values: Floats, fits: list[StructuralFit], seasonal_lag: int) -> bool:
    """Test whether a quadratic of the last lags clearly improves on the best structural member.

    Cycles and nonlinear dynamics pass this test. Its errors are leave-one-out and absolute, so that
    fitting an outlier gains nothing.
    """
    fit = max(fits, key=lambda fit: fit.evidence)
    scaled, start = fit.member.transform.apply(values), max(_TESTED_LAG_COUNT, seasonal_lag + 1)
    if len(values) < start + _MIN_TESTED_ROWS:
        return False
    lags = build_lag_matrix(scaled, _TESTED_LAG_COUNT)[start - _TESTED_LAG_COUNT : -1]
    products = lags[:, [-1, -1, -2]] * lags[:, [-1, -2, -2]]
    predictions, target = fit.predictions[start:], scaled[start:]
    features = np.column_stack([np.ones(len(target)), predictions, lags, products])
    if seasonal_lag > 2 * MAX_HARMONICS:  # the harmonics may be too few for a sharp pattern
        features = np.column_stack([features, build_lag_matrix(scaled, start)[:-1, :2]])
    is_complete = ~np.isnan(features.sum(axis=1) + target)
    if is_complete.sum() < _MIN_TESTED_ROWS:
        return False
    basis, errors = np.linalg.qr(features[is_complete])[0], (target - predictions)[is_complete]
    leverages = np.minimum(np.sum(basis**2, axis=1), 1 - 1e-6)
    residuals = (errors - basis @ (errors @ basis)) / (1 - leverages)
    error_ratio = (np.abs(errors).mean() + 1e-9) / (np.abs(residuals).mean() + 1e-9)
    min_gain = _FEW_ROWS_DEVIANCE_GAIN if len(errors) < _FEW_ROWS else _DEVIANCE_GAIN
    return bool(2 * len(errors) * np.log(error_ratio) > min_gain)
