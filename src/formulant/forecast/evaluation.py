"""The scores of every candidate and baseline on the validation period and the test period."""

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats, Integers
from formulant.forecast.aggregation import ENSEMBLES
from formulant.forecast.columns import RegularSeries
from formulant.forecast.ensemble import Ensemble, mask_training_outliers
from formulant.forecast.member import backtest_members
from formulant.forecast.model_selection import Selection, refit_structural_members
from formulant.forecast.pool import BASELINES, fit_baselines
from formulant.forecast.result import BacktestSample, ModelScores
from formulant.metrics import mase
from formulant.metrics.significance import diebold_mariano

_MAX_SAMPLE_SIZE, _MAX_TESTED_STEPS = 2000, 1000


@dataclass(frozen=True)
class Evaluation:
    ensemble: Ensemble
    """After the test period, if there is one."""
    scores: tuple[ModelScores, ...]
    validation: BacktestSample
    test: BacktestSample | None = None
    coverage: float | None = None
    p_value: float | None = None


def evaluate_selection(
    selection: Selection, series: RegularSeries, split: int, horizon: int, level: float
) -> Evaluation:
    """Score the validation backtest, and then test on the steps of `series` from `split` on."""
    ensemble, names = selection.ensemble, selection.ensemble.names
    selected_index = ensemble.selected_index
    outcomes, predictions, _ = selection.validation.select_forecasts(
        horizon, selection.warm_up_count
    )
    with np.errstate(over="ignore"):  # the area over a REC curve is the mean error
        areas = np.mean((predictions - outcomes[:, None]) ** 2, axis=0).tolist()
    scores = [
        ModelScores(
            name, "ensemble" if name in ENSEMBLES else "member", area if area < math.inf else None
        )
        for name, area in zip(names, areas, strict=True)
    ]
    scores += [ModelScores(name, "baseline", None) for name in BASELINES]

    def draw_sample(
        values: Floats, outcomes: Floats, predictions: Floats, *indices: int
    ) -> BacktestSample:
        rows = np.random.default_rng(0).permutation(len(outcomes))[:_MAX_SAMPLE_SIZE]
        columns = {scores[index].name: predictions[rows, index] for index in indices}
        return BacktestSample(int(np.count_nonzero(~np.isnan(values))), outcomes[rows], columns)

    best_member_index = len(ENSEMBLES) + int(np.argmin(areas[len(ENSEMBLES) :]))
    indices = (selected_index, *range(len(ENSEMBLES)), best_member_index)
    validation = draw_sample(selection.validation.values, outcomes, predictions, *indices)
    values, inputs = series.values[split:], series.inputs[split:]
    if not len(values):
        return Evaluation(ensemble, tuple(scores), validation)

    path_length = max(len(ensemble.losses), min(horizon, len(values), _MAX_TESTED_STEPS))
    path_length = path_length if horizon > 1 else 1
    history = mask_training_outliers(series.values[:split])
    baselines = fit_baselines(history, ensemble.regressor_state, selection.seasonal_lag)
    updated, backtest = ensemble.filter_values(values, inputs, path_length)
    regressors = ensemble.regressor_state.generate_regressors(inputs)[1]
    backtests = backtest, backtest_members(baselines, values, regressors, path_length)[1]
    outcomes, _, origins = backtest.select_forecasts(horizon)
    predictions = np.hstack([backtest.select_forecasts(horizon)[1] for backtest in backtests])
    is_known, scale = ~np.isnan(values), ensemble.error_scale
    one_step = np.hstack([backtest.one_step for backtest in backtests])[is_known]
    errors = np.abs(predictions - outcomes[:, None]) / scale
    mean_errors = scale * errors.mean(axis=0)
    # All models share the divisor of the MASE.
    mase_factor = mase([0], [scale], series.values[:split], selection.seasonal_lag)
    measures = np.column_stack(
        [
            _compute_nmse(outcomes / scale, predictions / scale),
            mean_errors / scale * (mase_factor or np.nan),
            mean_errors,
            _compute_nmse(values[is_known] / scale, one_step / scale),
        ]
    )
    test_scores = tuple(
        ModelScores(item.name, item.role, item.validation_aoc, *row)
        for item, row in zip(scores, np.ma.masked_invalid(measures).tolist(), strict=True)
    )
    lower, upper = ensemble.compute_intervals(backtest.one_step[:, selected_index], values, level)
    coverage = float(np.mean(((lower <= values) & (values <= upper))[is_known]))
    if updated.structural_members:
        # A short series cannot spare its latest values for the test alone.
        updated = refit_structural_members(updated, series.values, selection.seasons, horizon)
    elif path_length > 1:
        paths = backtest.paths[..., selected_index]
        calibration = updated.calibration.add_path_errors(paths, backtest.path_outcomes)
        updated = replace(updated, calibration=calibration)
    indices = (selected_index, 0, best_member_index, *range(len(names), len(scores)))
    test = draw_sample(values, outcomes, predictions, *indices)
    baseline_index = len(names) + int(np.argmin(mean_errors[len(names) :]))
    p_value = _compare_errors(errors[:, [selected_index, baseline_index]], origins, horizon)
    return Evaluation(updated, test_scores, validation, test, coverage, p_value)


def _compute_nmse(outcomes: Floats, predictions: Floats) -> Floats:
    """Return that of each column of `predictions`; NaN if `outcomes` are constant."""
    variance = outcomes.var() if np.ptp(outcomes) else np.nan
    with np.errstate(over="ignore"):
        return np.asarray(np.mean((predictions - outcomes[:, None]) ** 2, axis=0) / variance)


def _compare_errors(errors: Floats, origins: Integers, horizon: int) -> float:
    """Return the p-value of a Diebold-Mariano test that both columns have the same mean."""
    indices = np.unique(origins, return_inverse=True)[1]
    first, second = (np.bincount(indices, column) / np.bincount(indices) for column in errors.T)
    if len(first) < 2 or np.allclose(first, second, 1e-6, 1e-9):
        return 1.0
    # Forecasts overlap for a whole horizon, but few origins cannot estimate so many covariances.
    overlap = np.count_nonzero(origins[0] + horizon > np.unique(origins))
    return diebold_mariano(first, second, int(np.clip(len(first) // 4, 1, overlap))).p_value
