"""Model selection: fit the pool, compare its candidates on a validation period, and refit."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats
from formulant.config.bounds import Bounds
from formulant.errors import InputError
from formulant.execution.blas import limit_blas_threads
from formulant.execution.budget import Budget
from formulant.execution.pool import Jobs, run_tasks
from formulant.forecast.calibration import Calibration, ErrorPrior
from formulant.forecast.ensemble import Ensemble, get_value_range, mask_training_outliers
from formulant.forecast.features import PowerTransform, RegressorState
from formulant.forecast.identification import (
    detect_seasons,
    rank_powers,
    select_harmonics,
    select_seasonal_lag,
)
from formulant.forecast.member import Backtest, Member
from formulant.forecast.member_spec import MemberSpec
from formulant.forecast.pool import (
    TransformedSeries,
    generate_linear_specs,
    generate_network_specs,
)
from formulant.forecast.structural_pool import (
    fit_structural_pool,
    has_lag_structure,
    list_powers,
    transfer_validation,
)
from formulant.metrics import rec_curve
from formulant.metrics.significance import diebold_mariano

_MIN_STRUCTURAL_VALUES, _MIN_LAG_MODEL_VALUES = 5, 12
# From this length on, models of the lags repay their cost without further evidence. Half as many
# suffice for a single step, where they do best.
_LONG_SERIES_VALUES = 400
_VALIDATION_FRACTION, _MAX_VALIDATION_VALUES = 0.3, 5000
_MAX_CALIBRATED_STEPS = 1000
_MAX_DETECTION_VALUES = 10_000
_MIN_ORIGINS_TO_TEST = 20
_NEGLIGIBLE_LOSS = 1e-20

type _FitTask = tuple[MemberSpec, Member | None]


@dataclass(frozen=True)
class Selection:
    ensemble: Ensemble
    seasons: tuple[float, ...]
    seasonal_lag: int
    """The lag of the seasonal naive baseline."""
    validation: Backtest
    warm_up_count: int
    """The first rows of the validation period, on which the aggregation weights are untrained."""


@dataclass(frozen=True)
class SelectionOptions:
    seasons: tuple[float, ...] | None
    """If None, they are detected."""
    horizon: int
    bounds: Bounds | None
    """If None, counts and transformed series are bounded by 0."""
    budget: Budget
    seed: int


def select_model(
    values: Floats, inputs: Floats, options: SelectionOptions, jobs: Jobs
) -> Selection:
    """Train on `values`, of which the first is known."""
    value_count, has_inputs = np.count_nonzero(~np.isnan(values)), inputs.shape[1] > 0
    if value_count < (min_count := _MIN_LAG_MODEL_VALUES if has_inputs else _MIN_STRUCTURAL_VALUES):
        raise InputError(
            f"A forecast{' with `inputs`' * has_inputs} needs at least {min_count} training values,"
            f" got {value_count}."
        )
    inliers = mask_training_outliers(values)
    known_steps = np.flatnonzero(~np.isnan(inliers))
    validation_count = min(round(_VALIDATION_FRACTION * len(known_steps)), _MAX_VALIDATION_VALUES)
    split = int(known_steps[-validation_count])
    long_count = _LONG_SERIES_VALUES // (2 if options.horizon == 1 else 1)
    is_short = value_count < long_count and len(values) < 10 * long_count
    selection = None
    if value_count < _MIN_LAG_MODEL_VALUES or (is_short and not has_inputs):
        selection = _select_structural_model(values, inliers, split, options)
    return selection or _select_lag_model(values, inliers, inputs, split, options, jobs)


def refit_structural_members(
    ensemble: Ensemble, values: Floats, seasons: tuple[float, ...], horizon: int
) -> Ensemble:
    """Fit the structural members of `ensemble` again, on all `values` that it has filtered."""
    powers = tuple(member.transform.power for member in ensemble.structural_members)
    refitted = fit_structural_pool(values, seasons, horizon, powers).ensemble
    return transfer_validation(ensemble, refitted)


def _select_structural_model(
    values: Floats, inliers: Floats, split: int, options: SelectionOptions
) -> Selection | None:
    """Return None if the series calls for models of its lags."""
    seasons, horizon = _find_seasons(inliers, options), options.horizon
    may_be_negative = options.bounds is not None and (
        options.bounds[0] is None or options.bounds[0] < 0
    )
    powers = list_powers(inliers, may_be_negative)
    pool = fit_structural_pool(values, seasons, horizon, powers)
    seasonal_lag = select_seasonal_lag(inliers, seasons)
    if has_lag_structure(inliers, pool.fits, seasonal_lag):
        return None
    ensemble = fit_structural_pool(values[:split], seasons, 1, powers).ensemble
    ensemble = _set_bounds(ensemble, inliers, pool.is_transformed, options.bounds)
    held_out = inliers[split:]
    no_inputs, path_length = np.empty((len(held_out), 0)), min(horizon, len(held_out))
    ensemble, validation, warm_up_count = _validate(
        ensemble, held_out, no_inputs, path_length, horizon
    )
    ensemble = transfer_validation(ensemble, pool.ensemble)
    return Selection(ensemble, seasons, seasonal_lag, validation, warm_up_count)


def _select_lag_model(
    values: Floats,
    inliers: Floats,
    inputs: Floats,
    split: int,
    options: SelectionOptions,
    jobs: Jobs,
) -> Selection:
    training, held_out, horizon = inliers[:split], inliers[split:], options.horizon
    standardization = PowerTransform.from_values(training, 1)
    seasons = _find_seasons(training, options)
    seasonal_lag = select_seasonal_lag(training, seasons)
    periods = select_harmonics(standardization.apply(training), seasons)
    regressor_state = RegressorState.from_inputs(inputs[:split], periods)
    regressors = regressor_state.generate_regressors(inputs)[1]
    power = rank_powers(training, regressors[:split])[0]
    # The next milder transform is included, because errors are scored in the series' units.
    powers = [1.0] if power == 1 else [power, power + 0.5]

    def transform_series(values: Floats, power: float) -> TransformedSeries:
        transform = PowerTransform.from_values(values, power)
        return TransformedSeries(values, regressor_state, regressors, transform)

    training_series = [transform_series(training, power) for power in powers]
    nonlinear_specs = list(generate_network_specs(training_series, options.seed))
    if options.budget.work != 0:
        # Imported here so that a forecast without formula members does not load the search.
        from formulant.forecast.formula_search import search_formula_specs

        nonlinear_specs += search_formula_specs(
            training_series[-1], options.budget, options.seed, jobs
        )
    specs = [*generate_linear_specs(training_series, seasonal_lag), *nonlinear_specs]
    min_magnitude = float(np.nanquantile(training[training > 0], 0.1)) if power < 1 else 1
    path_length = min(max(horizon, min(seasonal_lag, 60), 12), _MAX_CALIBRATED_STEPS, len(held_out))
    ensemble = Ensemble(
        members=_fit_members(training, regressors, [(spec, None) for spec in specs], jobs),
        regressor_state=regressor_state.generate_regressors(inputs[:split])[0],
        error_scale=standardization.std,
        losses=np.zeros((1, len(specs) + 1)),
        calibration=Calibration(
            1 - power, min_magnitude, np.empty(0), prior=ErrorPrior(np.zeros(1), 0.0)
        ),
        value_range=get_value_range(values[:split]),
        trailing_missing_count=int(np.argmax(~np.isnan(training[::-1]))),
    )
    ensemble = _set_bounds(ensemble, inliers, power < 1, options.bounds)
    ensemble, validation, warm_up_count = _validate(
        ensemble, held_out, inputs[split:], path_length, horizon
    )

    full_series = [transform_series(inliers, power) for power in powers]
    specs = [*generate_linear_specs(full_series, seasonal_lag), *nonlinear_specs]
    tasks: list[_FitTask] = list(zip(specs, ensemble.members, strict=True))
    members = _fit_members(inliers, regressors, tasks, jobs)
    ensemble = replace(ensemble, members=members, value_range=get_value_range(values))
    return Selection(ensemble, seasons, seasonal_lag, validation, warm_up_count)


def _find_seasons(values: Floats, options: SelectionOptions) -> tuple[float, ...]:
    if options.seasons is not None:
        return options.seasons
    scaled = PowerTransform.from_values(values, 1).apply(values)
    return detect_seasons(scaled[-_MAX_DETECTION_VALUES:])


def _set_bounds(
    ensemble: Ensemble, values: Floats, is_transformed: bool, bounds: Bounds | None
) -> Ensemble:
    """Without `bounds`, keep counts, amounts that reach 0 and transformed series at or above 0."""
    known = values[~np.isnan(values)]
    is_amount = is_transformed or known.min() == 0 or (known % 1 == 0).all()
    is_nonnegative = bool(bounds is None and is_amount and known.min() >= 0)
    return replace(ensemble, bounds=bounds or (None, None), is_nonnegative=is_nonnegative)


def _validate(
    ensemble: Ensemble, held_out: Floats, inputs: Floats, path_length: int, horizon: int
) -> tuple[Ensemble, Backtest, int]:
    """Return the selected and calibrated ensemble, its backtest and the rows of its warm-up."""
    validated, validation = ensemble.filter_values(held_out, inputs, path_length)
    warm_up_count = int(np.clip((len(held_out) - horizon - 12) // 4, 0, 20))
    index = select_candidate(validation, horizon, warm_up_count, ensemble.error_scale)
    is_warm = validation.origins >= warm_up_count
    calibration = ensemble.calibration.add_one_step_errors(
        validation.one_step[warm_up_count:, index], held_out[warm_up_count:]
    )
    if ensemble.members:
        paths, outcomes = validation.paths[is_warm, :, index], validation.path_outcomes[is_warm]
        calibration = calibration.add_path_errors(paths, outcomes)
    validated = replace(validated, selected_index=index, calibration=calibration)
    return validated, validation, warm_up_count


def select_candidate(
    validation: Backtest, horizon: int, warm_up_count: int, error_scale: float
) -> int:
    """Return the index of the candidate with the least REC area if it is significantly better.

    The minimum of dozens of scores is optimistically biased, so the default is 0, the weighted
    ensemble. The test uses the second half of `validation`, where its weights have converged.
    """
    outcomes, predictions, origins = validation.select_forecasts(horizon, warm_up_count)
    is_late = 2 * origins >= len(validation.values)
    late_origins, origin_indices = np.unique(origins[is_late], return_inverse=True)
    overlap = int(np.count_nonzero(late_origins < late_origins[:1] + horizon))
    if len(late_origins) < max(_MIN_ORIGINS_TO_TEST, 3 * overlap):
        return 0
    outcomes, predictions = outcomes / error_scale, predictions / error_scale
    areas = [rec_curve(outcomes, column, "squared").aoc for column in predictions.T]
    best_index = int(np.argmin(areas))
    best_losses, default_losses = (
        np.bincount(origin_indices, (predictions[is_late, index] - outcomes[is_late]) ** 2)
        for index in (best_index, 0)
    )
    is_better = default_losses.sum() > max(best_losses.sum(), _NEGLIGIBLE_LOSS)
    p_value = diebold_mariano(best_losses, default_losses, overlap).p_value
    return best_index if is_better and p_value * len(areas) < 0.05 else 0


def _fit_members(
    values: Floats, regressors: Floats, tasks: list[_FitTask], jobs: Jobs
) -> tuple[Member, ...]:
    names = [(len(values), index) for index in range(len(tasks))]
    with limit_blas_threads():
        return tuple(run_tasks(_fit_member, (values, regressors), tasks, jobs=jobs, names=names))


def _fit_member(series: tuple[Floats, Floats], task: _FitTask) -> Member:
    spec, warm_start = task
    return spec.fit(*series, warm_start)
