"""Express a loss in the kernels' terms: a target, row weights and a kind of loss."""

from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.errors import InputError
from formulant.formula.expression import Expression, make_call
from formulant.symbolic.losses import get_loss_family, get_quantile_level
from formulant.symbolic.search.kernels import layout
from formulant.symbolic.search.problem import Problem

_KINDS = {
    "absolute": layout.ABSOLUTE,
    "quantile": layout.ABSOLUTE,
    "robust": layout.ROBUST,
    "logistic": layout.LOG_LOSS,
}
_POISSON_FLOOR = 1e-3  # the least variance, relative to the mean or to the least positive target
_QUANTILE_SMOOTHING = 0.01  # of the final fit, relative to the median absolute residual
_EXACTNESS_FLOOR = 1e-3  # keeps relative errors finite where the target is 0
_MIN_SCALE_RATIO = 1e-9  # keeps the robust scale positive for an exact fit


@dataclass(frozen=True)
class Objective:
    target: Floats
    sqrt_weights: Floats  # up to a common factor
    kind: int = layout.SQUARED
    scale: float = 1.0  # the residual at which an absolute or robust loss stops being quadratic
    quantile: float = 0.5  # the level of an absolute loss
    is_count: bool = False  # whether the noise is at least that of a Poisson distribution

    @classmethod
    def from_problem(cls, problem: Problem) -> Objective:
        target = np.asarray(problem.target, float)
        sqrt_weights = np.ones(len(target)) if problem.weights is None else np.sqrt(problem.weights)
        if problem.loss == "relative":
            if not target.all():
                raise InputError("`loss=relative` is undefined where the target is 0.")
            sqrt_weights = sqrt_weights / np.abs(target)
        elif problem.loss == "log":
            if (target <= 0).any():
                raise InputError(
                    f"`loss=log` needs a target above 0 on every row, got {target.min():g}."
                )
            target = np.log(target)
        elif problem.loss == "logistic":
            # Label smoothing keeps the constants finite for separable classes.
            smoothing = problem.options.loss.label_smoothing / (len(target) + 2)
            target = target * (1 - 2 * smoothing) + smoothing
        elif problem.loss == "poisson":
            is_count = problem.weights is None and not (target % 1).any()
            floor = _compute_poisson_floor(target)
            return cls(target, sqrt_weights, layout.POISSON, floor, is_count=is_count)
        kind = _KINDS.get(get_loss_family(problem.loss), layout.SQUARED)
        level = get_quantile_level(problem.loss) or 0.5
        objective = cls(target, sqrt_weights, kind, quantile=level)
        if objective.kind in (layout.ABSOLUTE, layout.ROBUST):
            spread = _estimate_scale(target - np.median(target))
            return replace(
                objective,
                scale=spread
                * (1 if problem.loss == "robust" else problem.options.loss.absolute_smoothing),
            )
        return objective

    @classmethod
    def from_defined_rows(
        cls, target: Floats, sqrt_weights: Floats, min_fraction: float
    ) -> Objective | None:
        """Return a squared loss on the finite rows, or None if they are below `min_fraction`."""
        is_defined = np.isfinite(target) & np.isfinite(sqrt_weights)
        if is_defined.mean() < min_fraction or not sqrt_weights[is_defined].any():
            return None
        return cls(np.where(is_defined, target, 0), np.where(is_defined, sqrt_weights, 0))

    def apply_inverse_link(self, outputs: Floats) -> Floats:
        return (1 + np.tanh(outputs / 2)) / 2 if self.kind == layout.LOG_LOSS else outputs

    def compute_residuals(self, outputs: Floats) -> Floats:
        """Return the residuals of `outputs`, which are those of the first rows."""
        return self.target[: len(outputs)] - self.apply_inverse_link(outputs)

    def rescale_to_outputs(self, outputs: Floats) -> Objective:
        """Shrink the scale to the residuals, so that it is relative to the model's errors."""
        median = _estimate_scale(self.compute_residuals(outputs))
        if self.kind == layout.ABSOLUTE:
            median *= _QUANTILE_SMOOTHING
        return replace(self, scale=min(self.scale, max(median, _MIN_SCALE_RATIO * self.scale)))

    def take(self, rows: Integers) -> Objective:
        return replace(self, target=self.target[rows], sqrt_weights=self.sqrt_weights[rows])

    def to_relative(self, floor: float = _EXACTNESS_FLOOR, offset: float = 0.0) -> Objective:
        """Return the squared loss of errors divided by |y| + `floor` * median |y| + `offset`."""
        magnitudes = np.abs(self.target)
        median = np.median(magnitudes[magnitudes > 0]) if magnitudes.any() else 1.0
        return Objective(
            self.target, (self.sqrt_weights > 0) / (magnitudes + floor * median + offset)
        )


def to_fitted_relation(problem: Problem, relation: Expression) -> Expression:
    """Return the expression that is compared with the objective's target."""
    return make_call("log", relation) if problem.loss == "log" else relation


def compute_mean_error(problem: Problem, outputs: Floats, rows: Integers) -> float:
    """Return the reported error, from the outputs of the fitted relation on `rows`."""
    target = problem.target[rows]
    weights = None if problem.weights is None else problem.weights[rows]
    with np.errstate(all="ignore"):
        if problem.loss == "logistic":
            return float(np.average(_compute_log_losses(target, outputs), weights=weights))
        if problem.loss == "poisson":
            deviances = _compute_poisson_deviances(
                target, outputs, _compute_poisson_floor(problem.target)
            )
            return float(np.average(deviances, weights=weights))
        if level := get_quantile_level(problem.loss):
            return float(
                np.average((target - outputs) * (level - (target < outputs)), weights=weights)
            )
        errors = np.abs(outputs - (np.log(target) if problem.loss == "log" else target))
        if problem.loss in ("absolute", "robust"):
            return float(np.average(errors, weights=weights))
        errors = errors / np.abs(target) if problem.loss == "relative" else errors
        unit = errors.max() or 1.0  # keeps the squares finite
        return float(unit * np.sqrt(np.average(np.square(errors / unit), weights=weights)))


def _compute_log_losses(target: Floats, logits: Floats) -> Floats:
    return np.logaddexp(0, logits) - target * logits


def _compute_poisson_floor(target: Floats) -> float:
    return _POISSON_FLOOR * float(target[target > 0].min(initial=target.mean()) or 1.0)


def _compute_poisson_deviances(target: Floats, outputs: Floats, floor: float) -> Floats:
    """Return the deviances, continued as in the kernels where a mean is not positive."""
    means = np.where(outputs > 0, outputs, floor)
    deviances = 2 * (target * np.log(np.where(target > 0, target / means, 1)) - target + means)
    return np.asarray(deviances + (means - outputs) * (2 * target - means - outputs) / means)


def _estimate_scale(errors: Floats) -> float:
    return float(np.median(np.abs(errors)) or np.abs(errors).mean() or 1.0)
