"""The likelihoods of generalized linear models. Arrays have a row for each output of the model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.symbolic.search import Problem
from formulant.symbolic.search.objective import Objective

_MAX_EXPONENT = 50.0
_MIN_MEAN = 1e-300
_NONPOSITIVE_PREDICTOR = -5.0  # under the log link, so that one such output has a finite loss


@dataclass(frozen=True)
class Likelihood(ABC):
    """The link is canonical, so the gradient by a linear predictor is the weighted residual."""

    target: Floats
    weights: Floats
    """Their sum is the effective number of rows."""
    offset: float = 0.0
    scale: float = 1.0
    """A formula's sum of terms is `offset + scale*predictor`."""
    has_dispersion: ClassVar[bool] = False
    has_identity_link: ClassVar[bool] = False
    is_logarithmic: ClassVar[bool] = False
    """Whether a formula is the exponential of its sum."""

    @cached_property
    def row_count(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def target_means(self) -> Floats:
        return np.asarray(self.target @ self.weights / self.row_count)

    @abstractmethod
    def compute_intercepts(self) -> Floats:
        """Return the linear predictors of the best constant model."""

    @abstractmethod
    def compute_means(self, predictors: Floats) -> Floats: ...

    @abstractmethod
    def compute_variances(self, means: Floats) -> Floats:
        """Return the variance of the target, at a dispersion of 1."""

    @abstractmethod
    def compute_losses(self, predictors: Floats) -> Floats:
        """Return half the unit deviance of each row."""

    def compute_loss(self, predictors: Floats) -> float:
        return float(self.compute_losses(predictors) @ self.weights)

    @cached_property
    def null_loss(self) -> float:
        return self.compute_loss(self.compute_intercepts()[:, None] + np.zeros_like(self.target))

    def to_predictors(self, outputs: Floats) -> Floats:
        """Convert the values of the right sides to linear predictors."""
        if self.is_logarithmic:
            return np.where(outputs <= 0, _NONPOSITIVE_PREDICTOR, np.log(outputs) - self.offset)
        return (outputs - self.offset) / self.scale

    def compute_divergence(self, predictors: Floats, others: Floats) -> float:
        """Return the loss of `others` beyond that of `predictors`, if the latter were true."""
        expected = replace(self, target=self.compute_means(predictors))
        return expected.compute_loss(others) - expected.compute_loss(predictors)

    def compute_derivatives(self, means: Floats, dispersion: float) -> tuple[Floats, Floats]:
        """Return the gradient and the curvature of the log-likelihood by each linear predictor."""
        precisions = self.weights / dispersion
        return (self.target - means) * precisions, self.compute_variances(means) * precisions

    def estimate_dispersion(self, loss: float, degrees_of_freedom: float) -> float:
        residual_freedom = max(self.row_count - degrees_of_freedom, 1.0)
        return 2 * loss / residual_freedom if self.has_dispersion else 1.0

    def to_length(self, loss: float) -> float:
        """Return the negative log-likelihood at the best dispersion, up to a constant."""
        return self.row_count / 2 * math.log(max(loss, 1e-300)) if self.has_dispersion else loss


class NormalLikelihood(Likelihood):
    has_dispersion = has_identity_link = True

    def compute_intercepts(self) -> Floats:
        return self.target_means

    def compute_means(self, predictors: Floats) -> Floats:
        return predictors

    def compute_variances(self, means: Floats) -> Floats:
        return np.ones_like(means)

    def compute_losses(self, predictors: Floats) -> Floats:
        return np.asarray(np.square(self.target - predictors)[0] / 2)


class PoissonLikelihood(Likelihood):
    """A quasi-likelihood with the log link, for any target that is not negative."""

    has_dispersion = is_logarithmic = True

    def compute_intercepts(self) -> Floats:
        return np.log(self.target_means)

    def compute_means(self, predictors: Floats) -> Floats:
        return np.exp(np.minimum(predictors, _MAX_EXPONENT))

    def compute_variances(self, means: Floats) -> Floats:
        return means

    def compute_losses(self, predictors: Floats) -> Floats:
        log_ratios = np.log(np.where(self.target > 0, self.target, 1)) - predictors
        return np.asarray((self.target * (log_ratios - 1) + self.compute_means(predictors))[0])


class SoftmaxLikelihood(Likelihood):
    """`target` has an indicator for each class. A single one is the second of two classes."""

    def compute_intercepts(self) -> Floats:
        # Half a row of each class keeps the intercept of an absent class finite.
        counts = self.target_means * self.row_count + 0.5
        if len(counts) == 1:
            return np.log(counts / (self.row_count + 1 - counts))
        return np.asarray(np.log(counts) - np.log(counts).mean())

    def compute_means(self, predictors: Floats) -> Floats:
        return np.exp(predictors - self._compute_normalizers(predictors))

    def compute_variances(self, means: Floats) -> Floats:
        return means * (1 - means)

    def compute_losses(self, predictors: Floats) -> Floats:
        observed = (self.target * predictors).sum(axis=0)
        return np.asarray(self._compute_normalizers(predictors) - observed)

    @staticmethod
    def _compute_normalizers(predictors: Floats) -> Floats:
        if len(predictors) == 1:
            return np.asarray(np.logaddexp(0, predictors[0]))
        maxima = predictors.max(axis=0)
        return np.asarray(maxima + np.log(np.exp(predictors - maxima).sum(axis=0)))


def build_likelihood(
    problems: Sequence[Problem], mean_weight: float = 1.0, has_log_link: bool = False
) -> Likelihood:
    """Build the likelihood of one problem, or of one for each class, on a standardized target."""
    problem, target = problems[0], np.array([problem.target for problem in problems], float)
    sqrt_weights = Objective.from_problem(problem).sqrt_weights
    weights = np.square(sqrt_weights / sqrt_weights.max())
    weights *= mean_weight / weights.mean()
    if problem.loss == "logistic":
        return SoftmaxLikelihood(target, weights)
    unit = float(np.abs(target).max()) or 1.0  # keeps the squares finite
    target /= unit
    mean = float(np.average(target[0], weights=weights))
    if has_log_link or problem.loss == "poisson":
        if (minimum := problem.target.min()) < 0:
            raise InputError(
                "The formula is an exponential, so its constants cannot be fitted to a target"
                f" below 0, got {minimum:g}."
            )
        mean = max(mean, _MIN_MEAN)
        return PoissonLikelihood(target / mean, weights, math.log(mean * unit))
    deviation = math.sqrt(np.average(np.square(target[0] - mean), weights=weights)) or 1.0
    return NormalLikelihood((target - mean) / deviation, weights, mean * unit, deviation * unit)
