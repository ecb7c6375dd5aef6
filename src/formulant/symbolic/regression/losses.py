"""The losses of a curve, each with the weighted least-squares problem that approximates it."""

import math
from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.symbolic.losses import get_loss_family, get_quantile_level
from formulant.symbolic.regression.evaluation import Array
from formulant.symbolic.regression.problem import CurveProblem

MAD_TO_STANDARD_DEVIATION = 1 / 0.6745  # for normal noise
# The Cauchy scale with 95% efficiency under normal noise, over the median absolute residual.
ROBUST_SCALE_FACTOR = 2.385 * MAD_TO_STANDARD_DEVIATION


@dataclass(frozen=True)
class CurveLoss:
    """A loss per row. `absolute` and `relative` are `quantile` and `squared` with weights."""

    kind: str = "squared"  # squared, log, poisson, logistic, robust or quantile
    quantile: float = 0.5
    # The scale of the Cauchy loss, the width over which the quantile loss is smoothed, or the
    # pseudocount of the Poisson loss.
    scale: float = 0.0
    is_newton: bool = False  # use the quantile loss's own curvature, not that of its majorant

    def compute(self, target: Floats, prediction: Array) -> Floats:
        """Return the loss of each row; NaN where `prediction` is outside the loss's domain."""
        residual: Floats = target - prediction
        match self.kind:
            case "log":
                return np.asarray(np.square(np.log(prediction / target)))
            case "poisson":
                target, prediction = self._add_pseudocount(target, prediction)
                residual = target - prediction
                log_term = np.where(target > 0, target * np.log1p(residual / prediction), 0)
                return np.where(prediction < 0, np.nan, 2 * (log_term - residual))
            case "logistic":
                return np.asarray(2 * (np.logaddexp(0, prediction) - target * prediction))
            case "robust":
                return self.scale**2 * np.log1p(np.square(residual / self.scale))
            case "quantile":
                size = np.sqrt(residual * residual + self.scale**2)
                return (size + (2 * self.quantile - 1) * residual) / 2
        return residual * residual

    def approximate(self, target: Floats, prediction: Array) -> tuple[Floats, Array]:
        """Return the working residual and weight.

        For a small change of the prediction, the loss is `weight * (residual - change)^2` plus
        a constant.
        """
        residual = target - prediction
        match self.kind:
            case "log":
                return prediction * np.log(target / prediction), prediction**-2.0
            case "poisson":
                if not self.scale:
                    return residual, 1 / np.maximum(prediction, 1e-12)
                # The barrier is more curved than the Fisher information suggests.
                counts, mean = self._add_pseudocount(target, prediction)
                factor = np.where(target > 0, 1, np.maximum(1, counts / mean))
                return (counts - mean) / factor, factor / mean
            case "logistic":
                probability = 1 / (1 + np.exp(-prediction))
                variance = np.maximum(probability * (1 - probability), 1e-12)
                return (target - probability) / variance, variance
            case "robust":
                return residual, 1 / (1 + np.square(residual / self.scale))
            case "quantile":
                size = np.sqrt(residual * residual + self.scale**2)
                curvature = (np.square(self.scale / size) if self.is_newton else 1) / size
                return (residual / size + 2 * self.quantile - 1) / curvature, curvature / 4
        return residual, 1.0

    def approximate_at_target(self, target: Floats) -> tuple[Floats, Array]:
        """Return a working target and weight that need no prediction."""
        match self.kind:
            case "log":
                return target, target**-2.0
            case "poisson":
                shifted = target + 0.1 * (target[target > 0].min() if target.any() else 1.0)
                return shifted, 1 / shifted
            case "logistic":
                return 4 * target - 2, 1.0
            case "robust":
                return target, self.approximate(target, np.median(target, -1, keepdims=True))[1]
        return target, 1.0

    def _add_pseudocount(self, target: Floats, prediction: Array) -> tuple[Floats, Array]:
        """Give zero counts a logarithmic barrier against a negative mean, but allow a mean of 0."""
        return np.where(target > 0, target, self.scale), prediction + 1e-6 * self.scale


def prepare_loss(problem: CurveProblem) -> tuple[CurveLoss, Floats]:
    """Return the loss of `problem` and the weight of each row. Validate the target."""
    target = problem.target
    weights = np.ones(len(target)) if problem.weights is None else problem.weights
    kind = get_loss_family(problem.loss)
    if kind == "relative":
        if not target.all():
            raise InputError("`loss=relative` is undefined where the target is 0.")
        return CurveLoss(), weights / np.square(target)
    if kind == "absolute":
        return CurveLoss("quantile"), 2 * weights
    if kind == "log" and target.min() <= 0:
        raise InputError(f"`loss=log` needs a target above 0, got {target.min():g}.")
    if kind == "poisson" and target.min() < 0:
        raise InputError(f"`loss=poisson` needs a target of at least 0, got {target.min():g}.")
    return CurveLoss(kind, get_quantile_level(problem.loss) or 0.5), weights


def to_front_error(loss: str, mean_loss: float) -> float:
    """Convert the mean of a `CurveLoss` to the error that a front shows for `loss`."""
    if loss in ("squared", "relative", "log"):
        return math.sqrt(mean_loss)
    return mean_loss / 2 if loss == "logistic" else mean_loss  # a deviance is twice the log loss
