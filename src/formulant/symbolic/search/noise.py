"""The noise models: the likelihood of a target given its mean, and the weights that fit the mean.

Every model is fitted by iteratively reweighted least squares, so a formula estimates the mean of
the target under all of them. Arrays have one row per formula and one column per observation.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.formula.expression import Expression
from formulant.symbolic.losses import NoiseModel
from formulant.symbolic.search.problem import Problem
from formulant.symbolic.search.template import evaluate_expression

# Not 0: a row of weight 0 would be exempt from the test of an exact fit.
OUTLIER_SQRT_WEIGHT = 1e-9

_MIN_ROWS = 8  # fewer can show neither an outlier nor the shape of the noise
_MAX_OUTLIER_FRACTION = 0.1
_OUTLIER_VALUE_LENGTH = 5.0  # in nats, besides log(n) for its index
_VARIANCE_FLOOR = 1e-20  # relative; smaller residuals are rounding errors
_STUDENT_DEGREES = 4.0
_STUDENT_ITERATIONS = 6
_MAX_STUDENT_BIAS = 2.0  # of the mean residual, in standard errors
_NEGATIVE_BINOMIAL_SHAPES = (1e6, 64.0, 16.0, 4.0, 1.0, 0.25, 0.06)  # the first is Poisson's
_MAX_COUNT = 1e6
_MIN_MEAN_COUNT = 0.02  # relative to the mean count; bounds the weights


@dataclass(frozen=True)
class NoiseFit:
    negative_log_likelihoods: Floats
    parameter_lengths: Floats  # the nats that encode the outliers
    sqrt_weights: Floats  # for the next least-squares step
    is_outlier: Booleans
    autocorrelations: Floats  # 0 unless it shortens the description

    @property
    def lengths(self) -> Floats:
        return self.negative_log_likelihoods + self.parameter_lengths


def apply_noise_model(
    problem: Problem, model: NoiseModel | None, expression: Expression
) -> Problem:
    """Return `problem` with the weights that `model` gives to the residuals of `expression`."""
    if model is None or model not in list_noise_models(problem.target):
        return problem
    weights = np.square(_fit_residuals(problem, model, expression).sqrt_weights[0])
    return replace(
        problem, weights=weights / weights.mean() if np.ptp(weights) else None, noise=None
    )


def find_outliers(problem: Problem, model: NoiseModel, expression: Expression) -> Integers:
    """Return the rows that `apply_noise_model` down-weights as outliers."""
    fit = _fit_residuals(problem, model, expression)
    return np.flatnonzero(fit.is_outlier[0] & (np.ptp(fit.sqrt_weights) > 0))


@np.errstate(all="ignore")
def _fit_residuals(problem: Problem, model: NoiseModel, expression: Expression) -> NoiseFit:
    """Fit `model` to the residuals of `expression` on all rows."""
    outputs = evaluate_expression(expression, problem.inputs, len(problem.target))
    return fit_noise(model, problem.target, outputs[None])


def list_noise_models(target: Floats) -> list[NoiseModel]:
    """Return the models that can have produced `target`."""
    if len(target) < _MIN_ROWS or not np.ptp(target):
        return ["constant"]
    models: list[NoiseModel] = ["constant"]
    if np.median(np.abs(target)) > 0:  # else the scale of Student's t collapses onto the zeros
        models.append("heavy-tailed")
    if target.min() > 0:
        models += ["proportional", "log-normal"]
    if _holds_counts(target) and (target.max() > 1 or _is_mostly_zero(target)):
        models.append("counts")
    return models


def count_allowed_outliers(row_count: int) -> int:
    return max(1, int(_MAX_OUTLIER_FRACTION * row_count)) if row_count >= _MIN_ROWS else 0


@np.errstate(all="ignore")
def fit_noise(
    model: NoiseModel, target: Floats, means: Floats, timeline: Integers | None = None
) -> NoiseFit:
    """Maximize the likelihood over the noise's scale, its outliers and its autocorrelation."""
    unit = float(np.abs(target).max()) or 1.0
    is_outlier = np.zeros(means.shape, bool)
    if model == "counts":
        lengths, sqrt_weights = _fit_negative_binomial(target, means)
        residuals = (target - means) * sqrt_weights
    elif model == "heavy-tailed":
        residuals, timeline = (target - means) / unit, None
        lengths, sqrt_weights = _fit_student(residuals)
        lengths += len(target) * math.log(unit)
    else:
        floor = _compute_variance_floor(target, unit)
        residuals, log_scales, is_outlier = _standardize_residuals(
            model, target, means, unit, floor
        )
        variances = np.maximum(np.mean(np.square(residuals), axis=1, where=~is_outlier), floor)
        # An outlier counts as a typical row here, and is paid for as a parameter.
        lengths = len(target) / 2 * np.log(2 * math.pi * math.e * variances) + log_scales
        sqrt_weights = np.ones(means.shape)
        if model != "constant":
            sqrt_weights = target.min() / np.where((means > 0) & (means < np.inf), means, target)
        if not _is_mostly_zero(target):  # rare events among zeros belong to the mean
            sqrt_weights[is_outlier] *= OUTLIER_SQRT_WEIGHT
    gains, autocorrelations = fit_autocorrelation(np.where(is_outlier, 0, residuals), timeline)
    outlier_counts = is_outlier.sum(axis=1)
    return NoiseFit(
        np.nan_to_num(lengths - gains, nan=np.inf, posinf=np.inf),
        # The first costs only its index, or else a cheap term that fits only that row would win.
        outlier_counts * _get_outlier_length(len(target))
        - _OUTLIER_VALUE_LENGTH * (outlier_counts > 0),
        np.nan_to_num(sqrt_weights, nan=1.0),
        is_outlier,
        autocorrelations,
    )


def fit_autocorrelation(residuals: Floats, timeline: Integers | None) -> tuple[Floats, Floats]:
    """Return the nats that a first-order autoregression saves, and its coefficient.

    Both are 0 where the saving does not pay for the coefficient.
    """
    zeros, row_count = np.zeros(len(residuals)), residuals.shape[1]
    if timeline is None or row_count < _MIN_ROWS:
        return zeros, zeros
    order = np.lexsort(timeline.T[::-1])
    is_continued = np.diff(timeline[order, 0]) == 0
    earlier, later = residuals[:, order[:-1][is_continued]], residuals[:, order[1:][is_continued]]
    products, total = (earlier * later).sum(axis=1), np.square(residuals).sum(axis=1)
    pair_squares = (np.square(earlier) + np.square(later)).sum(axis=1)
    correlations = np.clip(2 * products / pair_squares, 0, 1 - 1e-12)
    # The exact likelihood: the first row of each series has the stationary variance.
    first_squares, damping = total - np.square(later).sum(axis=1), 1 - correlations**2
    innovations = np.square(later - correlations[:, None] * earlier).sum(axis=1)
    gains = row_count / 2 * np.log(total / (innovations + damping * first_squares))
    gains += (row_count - is_continued.sum()) / 2 * np.log(damping) - math.log(row_count) / 2
    return np.where(gains > 0, gains, 0), np.where(gains > 0, correlations, 0)


def _holds_counts(target: Floats) -> bool:
    return bool(target.min() >= 0 and target.max() < _MAX_COUNT and not (target % 1).any())


def _is_mostly_zero(target: Floats) -> bool:
    return bool(0 < np.count_nonzero(target) <= count_allowed_outliers(len(target)))


def _compute_variance_floor(target: Floats, unit: float) -> float:
    """Among zeros, any formula near 0 would otherwise be exact apart from outliers."""
    if not _is_mostly_zero(target):
        return _VARIANCE_FLOOR
    floor = float(np.mean(np.abs(target / unit))) ** 2
    # A count's probability is at most 1.
    return max(floor, unit**-2 / (2 * math.pi * math.e)) if _holds_counts(target) else floor


def _get_outlier_length(row_count: int) -> float:
    return math.log(row_count) + _OUTLIER_VALUE_LENGTH


def _standardize_residuals(
    model: NoiseModel, target: Floats, means: Floats, unit: float, floor: float
) -> tuple[Floats, Floats | float, Booleans]:
    """Return residuals of equal variance, the log-Jacobian of that transform, and the outliers."""
    if model == "constant":
        residuals = (target - means) / unit
        return residuals, len(target) * math.log(unit), _mark_outliers(residuals, floor)
    log_ratios = np.log(target / means)
    if model == "proportional":
        residuals = target / means - 1
        is_outlier = _mark_outliers(residuals, floor)
        log_scales = np.log(target).sum() - np.sum(log_ratios, axis=1, where=~is_outlier)
        return residuals, log_scales, is_outlier
    is_outlier = _mark_outliers(log_ratios, floor)
    # The mean of a log-normal variable is exp(variance / 2) times its median.
    mean_squares = np.mean(np.square(log_ratios), axis=1, where=~is_outlier, keepdims=True)
    half_variances = mean_squares / (np.sqrt(1 + mean_squares) + 1)
    return log_ratios + half_variances, float(np.log(target).sum()), is_outlier


def _mark_outliers(residuals: Floats, floor: float) -> Booleans:
    """Mark as many of the largest residuals as give the shortest description."""
    row_count, squares = residuals.shape[1], np.square(residuals)
    counts = np.arange(count_allowed_outliers(row_count) + 1)
    ascending = np.sort(squares, axis=1)
    sums = np.cumsum(ascending, axis=1)[:, row_count - 1 - counts]
    lengths = row_count / 2 * np.log(np.maximum(sums / (row_count - counts), floor))
    best = np.argmin(lengths + counts * _get_outlier_length(row_count), axis=1)
    return np.asarray(squares > np.take_along_axis(ascending, row_count - 1 - best[:, None], 1))


def _fit_student(residuals: Floats) -> tuple[Floats, Floats]:
    """Return the negative log-likelihoods and the square roots of the weights, by EM steps."""
    row_count, squares, degrees = residuals.shape[1], np.square(residuals), _STUDENT_DEGREES
    variances = np.abs(residuals).mean(axis=1, keepdims=True) ** 2 + _VARIANCE_FLOOR
    for _ in range(_STUDENT_ITERATIONS):
        weights = (degrees + 1) / (degrees + squares / variances)
        variances = np.average(squares, 1, weights, keepdims=True) + _VARIANCE_FLOOR
    log_normalizer = math.lgamma(degrees / 2) - math.lgamma((degrees + 1) / 2)
    lengths = (degrees + 1) / 2 * np.log1p(squares / (degrees * variances)).sum(axis=1)
    lengths += row_count * (log_normalizer + np.log(degrees * math.pi * variances[:, 0]) / 2)
    # With skewed noise this fit would estimate the mode, not the mean.
    is_biased = np.abs(residuals.sum(axis=1)) > _MAX_STUDENT_BIAS * np.sqrt(squares.sum(axis=1))
    return np.where(is_biased, np.inf, lengths), np.sqrt(weights)


def _fit_negative_binomial(counts: Floats, means: Floats) -> tuple[Floats, Floats]:
    """Return the negative log-likelihoods, and the reciprocals of the standard deviations."""
    values, frequencies = np.unique(counts, return_counts=True)
    log_gamma = np.vectorize(math.lgamma)
    log_means = np.where(means >= 0, counts * np.log(means + 1e-300), np.nan).sum(axis=1)
    lengths = [
        ((counts + shape) * np.log1p(means / shape)).sum(axis=1)
        - log_means
        + counts.sum() * math.log(shape)
        - frequencies @ (log_gamma(values + shape) - math.lgamma(shape) - log_gamma(values + 1))
        for shape in _NEGATIVE_BINOMIAL_SHAPES
    ]
    shapes = np.take(_NEGATIVE_BINOMIAL_SHAPES, np.argmin(lengths, axis=0))
    floored = np.fmax(means, _MIN_MEAN_COUNT * counts.mean())
    return np.min(lengths, axis=0), (floored + floored**2 / shapes[:, None]) ** -0.5
