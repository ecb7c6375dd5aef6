"""Standard errors, confidence intervals and the AIC of a fitted curve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln, ndtri, stdtrit, xlogy

from formulant.arrays import Booleans, Floats, Integers
from formulant.formula.expression import Expression, get_parameter_names
from formulant.symbolic.regression.evaluation import Program
from formulant.symbolic.regression.linearization import Batch
from formulant.symbolic.regression.losses import ROBUST_SCALE_FACTOR, CurveLoss, prepare_loss
from formulant.symbolic.regression.objective import split_batch
from formulant.symbolic.regression.parameter_variance import estimate_noise
from formulant.symbolic.regression.problem import CurveProblem, CurveSolution
from formulant.symbolic.regression.profile import Profiles, Quantities

# With more groups, shared parameters are so well determined that a group's profile holds them.
_MAX_JOINT_GROUPS = 16
# Relative to the target's sum of squares. Below it, rounding errors would dominate a profile.
_MIN_PROFILED_LOSS = 1e-22
_BATCH_ROW_COUNT = 2**14


@dataclass(frozen=True)
class Inference:
    """Arrays with the axes (quantity, group): the parameters, then the derived quantities.

    NaN marks what cannot be estimated, and a limit is infinite where the data set none.
    """

    values: Floats
    standard_errors: Floats
    lower: Floats
    upper: Floats
    is_identifiable: Booleans
    is_shared: Booleans  # of each quantity


@np.errstate(all="ignore")
def infer_quantities(
    problem: CurveProblem,
    solution: CurveSolution,
    derived: Sequence[Expression] = (),
    level: float = 0.95,
    needs_interval: Booleans | bool = True,
) -> Inference:
    """Estimate the uncertainty at the optimum `solution`. `needs_interval` is by quantity.

    An interval is that of the profile likelihood. Its threshold is scaled so that, for a linear
    model, the interval would be the t interval of a heteroscedasticity-consistent variance.
    """
    functions = [Program(replace(problem, expression=item, inputs={})) for item in derived]
    is_shared = np.array(
        [
            *problem.is_shared,
            *({*get_parameter_names(item)} <= {*problem.shared} for item in derived),
        ]
    )
    shape = (len(is_shared), len(solution.values))
    indices, groups = np.indices(shape).reshape(2, -1)
    quantities = Quantities(functions, problem.bounds, indices, np.zeros_like(groups))
    values = quantities.evaluate(solution.values.T[:, groups, None])[0].reshape(shape)
    errors, lower, upper = np.full((3, *shape), np.nan)
    inference = Inference(values, errors, lower, upper, np.ones(shape, bool), is_shared)
    # The values of a group that was shrunk toward the population are not its own estimates.
    is_fitted = np.ones(shape[1], bool)
    if solution.shrinkage is not None:
        is_fitted = ~solution.shrinkage.any(axis=1)
    if len(codes := np.flatnonzero(is_fitted)):
        _IntervalEstimator(problem, solution, codes).fill_inference(
            inference, functions, level, needs_interval
        )
    return inference


class _IntervalEstimator:
    """Holds the groups as the members of a batch, or as one member if they share parameters."""

    def __init__(self, problem: CurveProblem, solution: CurveSolution, codes: Integers) -> None:
        self._problem, self._codes = problem, codes
        self._is_joint = bool(problem.shared) and len(codes) > 1
        sizes = np.array([len(problem.target)])
        if problem.groups is not None:
            order = np.argsort(problem.groups, kind="stable")
            sizes = np.bincount(problem.groups)[codes]
            problem = problem.take(order[np.isin(problem.groups[order], codes)])
        program, (loss, weights) = Program(problem), prepare_loss(problem)
        sizes = sizes[None] if self._is_joint else sizes[:, None]
        self._values = solution.values[codes].T.reshape(-1, *sizes.shape)
        self._has_unit_dispersion = loss.kind in ("logistic", "poisson")
        weights = weights / weights.mean()
        batch = Batch(
            sizes, problem.is_shared, program, loss, program.columns, problem.target, weights
        )
        if loss.kind in ("robust", "quantile"):
            batch = _to_pseudo_observations(batch, self._values, solution.robust_scale)
        self._batch, self._linearization = batch, batch.linearize(self._values)
        self._factors = batch.factorize(self._linearization.matrix)
        self._noise = estimate_noise(batch, self._linearization)

    def fill_inference(
        self,
        inference: Inference,
        functions: Sequence[Program],
        level: float,
        needs_interval: Booleans | bool,
    ) -> None:
        batch, codes = self._batch, self._codes
        errors, variances = self._compute_standard_errors(inference, functions)
        inference.standard_errors[:, codes] = errors
        is_requested = np.isfinite(errors + inference.values[:, codes])
        is_requested &= np.reshape(needs_interval, (-1, 1))
        is_requested[inference.is_shared, 1:] = False
        is_conditional = ~inference.is_shared[:, None]
        is_conditional &= self._is_joint and len(codes) > _MAX_JOINT_GROUPS
        for holds_shared in (False, True):
            indices, groups = np.nonzero(is_requested & (is_conditional == holds_shared))
            if not len(indices):
                continue
            row_count = len(batch.target) // (len(codes) if holds_shared else len(batch.sizes))
            for part in split_batch(len(indices), row_count, _BATCH_ROW_COUNT):
                index, group = indices[part], groups[part]
                quantities = Quantities(functions, self._problem.bounds, index, group)
                limits = self._find_limits(quantities, variances[index, group], level, holds_shared)
                inference.lower[index, codes[group]], inference.upper[index, codes[group]] = limits
        for array in inference.standard_errors, inference.lower, inference.upper:
            array[inference.is_shared] = array[inference.is_shared, codes[0], None]

    def _compute_standard_errors(
        self, inference: Inference, functions: Sequence[Program]
    ) -> tuple[Floats, Floats]:
        """Return the classical standard errors, and the variances under unit noise."""
        batch, factors, codes = self._batch, self._factors, self._codes
        count = batch.member_sizes - factors.rank
        dispersion = np.where(count > 0, self._linearization.loss / count, np.nan)
        # A quantity depends on one group's parameters, so that group's part of R suffices.
        separate = factors.separate_groups()
        values = self._values.reshape(len(self._values), -1, 1)
        variances = np.empty((len(inference.values), len(codes)))
        for index, variance in enumerate(variances):
            indices, groups = np.full(len(codes), index), np.zeros(len(codes), int)
            quantities = Quantities(functions, self._problem.bounds, indices, groups)
            vector, is_estimable = separate.project_gradient(quantities.evaluate(values)[1])
            inference.is_identifiable[index, codes] = is_estimable
            variance[:] = np.where(is_estimable, separate.dot(vector, vector), np.nan)
        return np.sqrt(variances * (1 if self._has_unit_dispersion else dispersion)), variances

    def _find_limits(
        self, quantities: Quantities, variances: Floats, level: float, holds_shared: bool
    ) -> Floats:
        """Return the lower and the upper limit of each of `quantities`."""
        source, values, zeros = self._batch, self._values, np.zeros_like(quantities.groups)
        members = zeros
        if holds_shared or not self._is_joint:
            source = replace(source, sizes=source.sizes.reshape(-1, 1))
            values = values.reshape(len(values), -1, 1)
            members, quantities = quantities.groups, replace(quantities, groups=zeros)
        batch, values = source.take(members), values[:, members]
        is_fixed = source.is_shared if holds_shared else None
        linearization = batch.linearize(values)
        factors = batch.factorize(linearization.matrix, is_fixed)
        estimate, gradient = quantities.evaluate(values)
        direction = factors.project_gradient(gradient)[0]
        curvature = factors.dot(direction, direction)
        dispersion, critical_value = np.ones(len(members)), ndtri((1 + level) / 2)
        if batch.loss.kind != "logistic":
            influence = (factors.basis * batch.expand_groups(direction)).sum(axis=0)
            variance, count = self._noise.estimate_variance(
                batch, source.get_rows(members), influence
            )
            dispersion = np.where(variance > 0, variance / curvature, 0.0)
            critical_value = _compute_critical_values(count, level)
        half_width = np.where(dispersion > 0, critical_value * np.sqrt(dispersion * variances), 0.0)
        limits = np.clip(estimate + [[-1], [1]] * half_width, *quantities.get_bounds())

        threshold = np.square(half_width) / curvature
        scale = batch.sum_members(
            np.square(linearization.matrix[:-1] * batch.expand_groups(values))
        )
        is_profiled = threshold > _MIN_PROFILED_LOSS * scale.sum(axis=0)
        sides, selected = np.nonzero(np.tile(is_profiled, (2, 1)))
        if len(selected):
            side = 2.0 * sides - 1
            profiles = Profiles(
                batch.take(selected),
                quantities.take(selected),
                linearization.loss[selected],
                threshold[selected],
                side,
                is_fixed,
            )
            step = factors.to_parameters(direction * (half_width / curvature)[:, None])
            limits[sides, selected] = profiles.find_limits(
                values[:, selected], step[:, selected] * side[:, None]
            )
        return limits


def _compute_critical_values(degrees_of_freedom: Floats, level: float) -> Floats:
    """Return quantiles of the t distribution, rounding its argument to share evaluations."""
    logarithms, inverse = np.unique(np.log(degrees_of_freedom).round(2), return_inverse=True)
    return np.asarray(stdtrit(np.exp(logarithms), (1 + level) / 2)[inverse])


def _to_pseudo_observations(batch: Batch, values: Floats, robust_scale: float | None) -> Batch:
    """Return a least-squares problem with the optimum and the variance of a robust or quantile fit.

    Its residuals are the scores over their expected slope (Huber, Robust Statistics, 7.10).
    """
    loss, batch = batch.loss, replace(batch, loss=CurveLoss())
    prediction, sizes = batch.linearize(values).prediction, batch.member_sizes
    residual = batch.target - prediction
    if loss.kind == "robust":
        scale = robust_scale or ROBUST_SCALE_FACTOR * np.median(np.abs(residual)) or 1.0
        square = np.square(residual / scale)
        score, slope = residual / (1 + square), np.mean((1 - square) / np.square(1 + square))
    else:
        scale = np.repeat(batch.sum_members(np.abs(residual)) / sizes, sizes)
        is_free = np.abs(residual) > 1e-6 * scale  # the fit interpolates the other rows
        score = np.where(is_free, loss.quantile - (residual < 0), 0.0)
        slope = _estimate_densities(residual / scale, prediction / scale, is_free, loss.quantile)
        slope = slope / np.where(scale > 0, scale, 1.0)
    batch = replace(batch, target=prediction + score / slope, weights=batch.weights * slope)
    remainder = batch.factorize(batch.linearize(values).matrix).residual
    return replace(batch, target=prediction + remainder / np.sqrt(batch.weights))


def _estimate_densities(
    residual: Floats, prediction: Floats, is_free: Booleans, quantile: float
) -> Floats:
    """Estimate each row's noise density at `quantile`, with a scale that is linear in the level."""
    if np.count_nonzero(is_free) < 2:
        return np.ones(len(residual))
    design = np.column_stack([np.ones(len(residual)), np.nan_to_num(np.abs(prediction))])
    scale = np.maximum(design @ np.linalg.lstsq(design[is_free], np.abs(residual[is_free]))[0], 0.2)
    # The bandwidth of Hall and Sheather, for a 95% interval.
    normal = ndtri(quantile)
    ratio = 1.5 * math.exp(-(normal**2)) / (2 * math.pi * (2 * normal**2 + 1))
    bandwidth = (1.96**2 * ratio / np.count_nonzero(is_free)) ** (1 / 3)
    levels = np.clip([quantile - bandwidth, quantile + bandwidth], 0, 1)
    low, high = np.quantile((residual / scale)[is_free], levels)
    return np.asarray((levels[1] - levels[0]) / (high - low or 1.0) / scale)


@np.errstate(all="ignore")
def compute_aic(problem: CurveProblem, solution: CurveSolution) -> float | None:
    """Return -2 log L + 2k as R's `AIC` does, counting a noise scale as a parameter.

    Return None for a loss that is not a likelihood, and for an exact fit.
    """
    (loss, weights), target = prepare_loss(problem), problem.target
    count = len(target)
    parameter_count = int(np.where(problem.is_shared, 1, len(solution.values)).sum())
    match loss.kind:
        case "logistic":
            deviance = solution.loss / weights.mean()
        case "poisson":
            saturated = weights * (xlogy(target, target) - target - gammaln(target + 1))
            deviance = (solution.loss - 2 * saturated.sum()) / weights.mean()
        case "squared" | "log":
            deviance = count * (np.log(2 * np.pi * solution.loss / count) + 1) + 2
            deviance -= np.log(weights / target**2 if loss.kind == "log" else weights).sum()
        case _:
            return None
    return float(deviance + 2 * parameter_count) if np.isfinite(deviance) else None
