"""Each loss as one step of iteratively reweighted least squares."""

import math

from formulant.arrays import Floats
from formulant.jit.compiler import routine
from formulant.jit.lanes import Lanes, load, sqrt, where
from formulant.symbolic.search.kernels import elementary
from formulant.symbolic.search.kernels.layout import (
    ABSOLUTE,
    LOG_LOSS,
    POISSON,
    ROBUST,
    SQUARED,
    TARGET,
    WEIGHT,
    Workspace,
)

_MIN_CURVATURE = 1e-6  # keeps the working residual finite
_SERIES_LIMIT = 1e-8  # below it, log(1 + x) is computed as x


@routine
def compute_residuals(
    workspace: Workspace, sample: Floats, block: int
) -> tuple[Lanes, Lanes, Lanes]:
    """Return each row's loss, Jacobian multiplier and working residual, after `evaluate_forward`.

    The WEIGHT column holds square roots. Near the output, the loss changes as the square of
    (residual - multiplier * change).
    """
    output = load(workspace.value, 0)
    target = load(sample, block * sample.shape[1] + TARGET)
    weight = load(sample, block * sample.shape[1] + WEIGHT)
    if workspace.loss_kind == SQUARED:
        residual = (target - output) * weight
        return residual * residual, weight, residual
    if workspace.loss_kind == LOG_LOSS:
        odds = elementary.exp(-abs(output))
        min_probability = odds / (1.0 + odds)
        error = target - where(output > 0.0, 1.0 - min_probability, min_probability)
        loss = 2.0 * (
            where(output > 0.0, output, 0.0) - target * output - elementary.log(1 - min_probability)
        )
        curvature = min_probability * (1.0 - min_probability) + _MIN_CURVATURE
    elif workspace.loss_kind == POISSON:
        # The quasi-deviance of the variance max(mean, scale), so that a tree can be fitted from
        # a start at which it is negative.
        mean = where(output < workspace.loss_scale, workspace.loss_scale, output)
        log_ratio = elementary.log(where(target > 0.0, target / mean, 1.0))
        curvature = 1.0 / mean
        loss = 2.0 * abs(target * log_ratio - (target - mean))
        loss += (mean - output) * (2.0 * target - mean - output) * curvature
        error = (target - output) * curvature
    else:
        error = (target - output) * (1 / workspace.loss_scale)
        if workspace.loss_kind == ABSOLUTE:
            # sqrt(1 + u^2) + tilt * u, shifted so that its minimum is 0 at an error of 0.
            tilt = workspace.loss_tilt
            minimum = math.sqrt(1.0 - tilt * tilt)
            shifted = error - tilt / minimum
            denominator = sqrt(1.0 + shifted * shifted)
            loss = 2.0 * minimum**2 * error * error / (denominator + minimum - tilt * shifted)
            error = shifted + tilt * denominator
        else:  # Cauchy's; the series keeps tiny errors from rounding to 0
            denominator = 1.0 + error * error
            loss = where(
                denominator < 1 + _SERIES_LIMIT, error * error, elementary.log(denominator)
            )
        loss *= workspace.loss_scale * workspace.loss_scale
        curvature = 1.0 / denominator
        error *= curvature * workspace.loss_scale
    sqrt_curvature = sqrt(curvature)
    return loss * weight * weight, sqrt_curvature * weight, error / sqrt_curvature * weight


@routine
def _get_log_factor(workspace: Workspace) -> float:
    """Return the deviance per unit of the logarithm of the loss.

    Rows say less about an extreme quantile than about the median. The power approximates the
    ratio for normal noise, density^2 / (level * (1 - level)), from the median to the level 0.99.
    """
    if workspace.loss_kind != ABSOLUTE:
        return 1.0
    return 2.0 * math.pow(1.0 - workspace.loss_tilt**2, 2 / 3)


@routine
def to_deviance(workspace: Workspace, loss: float) -> float:
    """Return twice the negative log-likelihood per row, up to a constant."""
    if workspace.loss_kind == LOG_LOSS:
        return loss
    if (
        workspace.loss_kind == ROBUST and 2 * loss > workspace.loss_unit
    ):  # the scale is not too large for it
        return math.log(workspace.loss_unit / 2) + 2 * loss / workspace.loss_unit - 1
    if loss < workspace.poisson_loss:  # counts may be overdispersed, but not underdispersed
        return math.log(workspace.poisson_loss) + loss / workspace.poisson_loss - 1
    return math.log(max(loss, workspace.loss_floor)) * _get_log_factor(workspace)


@routine
def to_loss(workspace: Workspace, deviance: float) -> float:
    """Invert `to_deviance`."""
    if workspace.loss_kind == LOG_LOSS:
        return deviance
    if workspace.loss_kind == ROBUST and deviance > math.log(workspace.loss_unit / 2):
        return (deviance + 1 - math.log(workspace.loss_unit / 2)) * workspace.loss_unit / 2
    if workspace.poisson_loss > 0 and deviance < math.log(workspace.poisson_loss):
        return (deviance + 1 - math.log(workspace.poisson_loss)) * workspace.poisson_loss
    return math.exp(deviance / _get_log_factor(workspace))
