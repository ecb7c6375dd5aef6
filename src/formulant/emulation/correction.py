"""Fitting a Gaussian process to what a study's formulas miss.

As in co-kriging, the output is a multiple of the members' aggregate plus a process. Formulas fit
their own rows too well to show that multiple, so it is estimated from held-out designs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.emulation.gaussian_process import MAX_LIKELIHOOD_POINT_COUNT, Kernel, fit_kernel
from formulant.emulation.space import Space
from formulant.ensemble.calibration import ErrorScale
from formulant.ensemble.correction import Correction, KernelFactor
from formulant.ensemble.designs import Designs
from formulant.tables.splits import Split

_MIN_DESIGN_COUNT = 15  # on fewer, held-out errors cannot show a gain
_MAX_POINT_COUNT, _MAX_CENTRE_COUNT = 1500, 250
_MIN_GRID_STEP_COUNT, _GRID_STEPS_PER_SPACING = 16, 3
_MAX_ERROR_RATIO = 0.95  # of the held-out RMSE with the correction to that without
_MAX_EXACT_ERROR = 1e-4  # the members' training RMSE, as a fraction of the target's range
_NOISE_FREE_ERROR_RATIO = 0.5  # of the training RMSE with the correction to that without
_HOLDOUT_INFLATION = 1.25  # of the RMSE of a process, from the designs that a fold withholds
_FIXED_SECONDS, _SECONDS_PER_ENTRY_AND_INPUT, _LIKELIHOOD_PASS_COUNT = 0.1, 1e-7, 300


@dataclass(frozen=True)
class _Process:
    """The terms of several functions, which share a kernel and centres."""

    kernel: Kernel
    centres: Floats
    intercepts: Floats
    weights: Floats

    def predict_values(self, points: Floats) -> Floats:
        return self.intercepts + self.kernel.compute_covariance(points, self.centres) @ self.weights


def make_process_scale(floor: float | None) -> ErrorScale:
    """An output that stays near a floor and then rises is smoother as a square root."""
    return ErrorScale(floor, 0.5)


def estimate_correction_seconds(design_count: int, input_count: int) -> float:
    """Estimate the time of `fit_correction`, most of which goes into covariance matrices."""
    if design_count < _MIN_DESIGN_COUNT:
        return 0.0
    entry_count = _LIKELIHOOD_PASS_COUNT * min(design_count, MAX_LIKELIHOOD_POINT_COUNT) ** 2
    entry_count += min(design_count, _MAX_POINT_COUNT) ** 2
    return _FIXED_SECONDS + _SECONDS_PER_ENTRY_AND_INPUT * entry_count * input_count


def fit_correction(
    space: Space,
    designs: Designs,
    folds: Sequence[tuple[Split, Floats]],
    fitted: Floats,
    floor: float | None,
    max_seconds: float = math.inf,
) -> tuple[Correction, Floats] | None:
    """Return the correction and its cross-fitted predictions, or None if it does not help.

    Each of `folds` has the predictions of its members for all designs, and `fitted` those of the
    final members. `max_seconds` limits the optimization of the kernels.
    """
    target, scale = designs.problem.target, make_process_scale(floor)
    weights = np.ones(len(target)) if designs.problem.weights is None else designs.problem.weights
    unit = float(np.ptp(target))
    if len(designs) < _MIN_DESIGN_COUNT or not unit:
        return None
    points, values = space.to_points(designs.table.columns), scale.transform_values(target)
    step_count = _count_grid_steps(*points.shape)

    def fit_process(rows: Integers, predictions: Floats) -> _Process:
        functions = np.column_stack([values, scale.transform_values(predictions)])
        seconds = max_seconds / (len(folds) + 1)
        return _fit_process(points[rows], functions[rows], step_count, seconds)

    def compute_error(predictions: Floats) -> float:
        return math.sqrt(np.average(((predictions - target) / unit) ** 2, weights=weights))

    if compute_error(fitted) < _MAX_EXACT_ERROR:
        return None
    held_out, smoothed = np.full(len(target), np.nan), np.full((len(target), 2), np.nan)
    for split, predictions in folds:
        rows = split.held_out
        held_out[rows] = predictions[rows]
        smoothed[rows] = fit_process(split.training, predictions).predict_values(points[rows])
    # The prediction is linear in the members' weight, which scales the part of them that the
    # process cannot follow.
    details = scale.transform_values(held_out) - smoothed[:, 1]
    member_weight = _fit_member_weight(details, values - smoothed[:, 0], weights)
    # The final members had more searches than those of the folds, so their error on new designs is
    # taken to lie midway between the training and the held-out error. If that is the least, the
    # process fits only their residuals.
    member_error = math.sqrt(compute_error(fitted) * compute_error(held_out))
    corrected = scale.invert_values(smoothed[:, 0] + member_weight * details)
    if _HOLDOUT_INFLATION * member_error < compute_error(corrected):
        member_weight, corrected = 1.0, scale.invert_values(smoothed[:, 0] + details)
    process = fit_process(np.arange(len(target)), fitted)
    refitted = process.predict_values(points) @ [1, -member_weight]
    refitted = scale.invert_values(refitted + member_weight * scale.transform_values(fitted))
    # Residuals that the process reproduces are not noise, and every design then improves it.
    is_noise_free = compute_error(refitted) < _NOISE_FREE_ERROR_RATIO * compute_error(fitted)
    max_ratio = _HOLDOUT_INFLATION if is_noise_free else _MAX_ERROR_RATIO
    if not compute_error(corrected) < max_ratio * compute_error(held_out):
        return None
    return _build_correction(space, process, step_count, scale, member_weight), corrected


def _count_grid_steps(design_count: int, input_count: int) -> int:
    spacing_count = design_count ** (1 / input_count)
    return max(_MIN_GRID_STEP_COUNT, math.ceil(_GRID_STEPS_PER_SPACING * spacing_count))


def _fit_process(
    points: Floats, functions: Floats, step_count: int, max_seconds: float
) -> _Process:
    """Fit the kernel to the first column of `functions`, and terms to each column."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(points))[:_MAX_POINT_COUNT]
    points, functions = points[rows], functions[rows]
    kernel = fit_kernel(points, functions[:, 0], max_seconds)
    nodes = np.unique(np.round(points * step_count) * (kernel.amplitudes > 0), axis=0)
    centres = rng.permutation(nodes)[:_MAX_CENTRE_COUNT] / step_count
    return _Process(kernel, centres, *kernel.fit_terms(points, functions, centres))


def _fit_member_weight(details: Floats, residuals: Floats, weights: Floats) -> float:
    unit = float(np.abs(details).max()) or 1.0
    weighted = weights * details / unit
    slope = weighted @ (residuals / unit) / (weighted @ (details / unit) or 1)
    return round(float(np.clip(slope, 0, 1)), 2)


def _build_correction(
    space: Space, process: _Process, step_count: int, scale: ErrorScale, member_weight: float
) -> Correction:
    kernel, factors, columns = process.kernel, [], []
    for index, (name, domain) in enumerate(space.inputs.items()):
        if amplitude := float(kernel.amplitudes[index]):
            length, step = float(kernel.lengths[index]) * step_count, domain.span / step_count
            factors.append(KernelFactor(name, amplitude, length, step, domain.log))
            columns.append(domain.to_grid_nodes(process.centres[:, index], step_count))
    combination = np.array([1, -member_weight])
    return Correction(
        scale,
        member_weight,
        float(process.intercepts @ combination),
        tuple(factors),
        tuple(zip(*columns, strict=True)),
        tuple((process.weights @ combination).tolist()),
    )
