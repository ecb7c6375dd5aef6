"""Gaussian process regression with a constant mean, on points whose coordinates span about 1.

The kernel is a product of `1 - amplitude + amplitude * correlation` over the coordinates. With
small amplitudes it is nearly additive, and with amplitudes of 1 all inputs interact.
"""

import math
from dataclasses import dataclass, replace
from time import monotonic

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize
from scipy.special import expit

from formulant.arrays import Floats

# The hyperparameters are log lengths, logit amplitudes and the log noise. The first two have
# normal priors, without which the likelihood of a few dozen points has many poor maxima.
_PRIOR_MEANS, _PRIOR_DEVIATIONS = (0.2, 0.0), (1.0, 2.0)
_LENGTH_BOUNDS, _AMPLITUDE_BOUNDS, _NOISE_BOUNDS = (-3, 5), (-12, 8), (-20, 2)
_INITIAL_LOG_NOISE = -6.0
_OPTIMIZER_OPTIONS = {"maxiter": 40, "ftol": 1e-5}
MAX_LIKELIHOOD_POINT_COUNT = 150
_MIN_INPUT_EVIDENCE = 1.0  # in nats: a coordinate that explains less is dropped
_JITTER = 1e-9


@dataclass(frozen=True)
class Kernel:
    """A covariance function with a variance of 1."""

    lengths: Floats
    amplitudes: Floats
    noise: float
    """The variance of an observation's error."""

    def compute_covariance(self, first: Floats, second: Floats) -> Floats:
        covariance = np.ones((len(first), len(second)))
        for index in np.flatnonzero(self.amplitudes):
            distances = np.subtract.outer(first[:, index], second[:, index]) / self.lengths[index]
            amplitude = self.amplitudes[index]
            covariance *= 1 - amplitude + amplitude / (1 + distances**2) ** 2
        return covariance

    def compute_observed_covariance(self, points: Floats) -> Floats:
        return self.compute_covariance(points, points) + self.noise * np.eye(len(points))

    def fit_terms(self, points: Floats, values: Floats, centres: Floats) -> tuple[Floats, Floats]:
        """Return an intercept, and weights of the kernel at `centres`, for each column of `values`.

        Their sum interpolates the posterior mean at `centres`.
        """
        cholesky = cho_factor(self.compute_observed_covariance(points))
        precisions = cho_solve(cholesky, np.ones(len(points)))
        intercepts = precisions @ values / precisions.sum()
        means = self.compute_covariance(centres, points) @ cho_solve(cholesky, values - intercepts)
        covariance = replace(self, noise=_JITTER).compute_observed_covariance(centres)
        return intercepts, cho_solve(cho_factor(covariance), means)

    def compute_posterior_covariance(self, points: Floats, candidates: Floats) -> Floats:
        """Compute the covariance of `candidates`, given observations at `points`."""
        cholesky = np.linalg.cholesky(self.compute_observed_covariance(points))
        cross = solve_triangular(cholesky, self.compute_covariance(points, candidates), lower=True)
        return np.asarray(self.compute_covariance(candidates, candidates) - cross.T @ cross)


def fit_kernel(points: Floats, values: Floats, max_seconds: float = math.inf) -> Kernel:
    """Find the hyperparameters of maximum posterior density, or the best within `max_seconds`.

    The variance is profiled out.
    """
    deadline = monotonic() + max_seconds
    rows = np.random.default_rng(0).permutation(len(points))[:MAX_LIKELIHOOD_POINT_COUNT]
    points, values = points[rows], values[rows] - values.mean()
    values = values / (np.abs(values).max() or 1)
    dimension = points.shape[1]
    squares = (points.T[:, :, None] - points.T[:, None]) ** 2
    means, deviations = np.repeat(_PRIOR_MEANS, dimension), np.repeat(_PRIOR_DEVIATIONS, dimension)

    def build_kernel(parameters: Floats) -> Kernel:
        log_lengths, logits = parameters[:-1].reshape(2, dimension)
        return Kernel(np.exp(log_lengths), expit(logits), float(np.exp(parameters[-1])))

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        kernel = build_kernel(parameters)
        amplitudes = kernel.amplitudes[:, None, None]
        bases = 1 / (1 + squares / kernel.lengths[:, None, None] ** 2)
        correlations = bases**2
        factors = 1 - amplitudes + amplitudes * correlations
        covariance = factors.prod(axis=0)
        loss, gradient = _compute_deviance(covariance + kernel.noise * np.eye(len(values)), values)
        by_correlation = gradient * covariance * amplitudes / factors
        by_length = (by_correlation * 4 * correlations * (1 - bases)).sum(axis=(1, 2))
        by_logit = (by_correlation * (correlations - 1)).sum(axis=(1, 2)) * (1 - kernel.amplitudes)
        scores = (parameters[:-1] - means) / deviations
        by_kernel = np.concatenate([by_length, by_logit]) + scores / deviations
        return loss + scores @ scores / 2, np.append(by_kernel, kernel.noise * gradient.trace())

    def check_deadline(intermediate_result: object) -> None:
        if monotonic() >= deadline:
            raise StopIteration

    solution = minimize(
        compute_loss,
        np.append(means, _INITIAL_LOG_NOISE),
        jac=True,
        method="L-BFGS-B",
        bounds=[_LENGTH_BOUNDS] * dimension + [_AMPLITUDE_BOUNDS] * dimension + [_NOISE_BOUNDS],
        callback=check_deadline,
        options=_OPTIMIZER_OPTIONS,
    )
    return _drop_irrelevant_inputs(build_kernel(solution.x), points, values)


def _drop_irrelevant_inputs(kernel: Kernel, points: Floats, values: Floats) -> Kernel:
    """Zero each amplitude that the likelihood hardly needs, except the largest."""

    def compute_loss(kernel: Kernel) -> float:
        return _compute_deviance(kernel.compute_observed_covariance(points), values)[0]

    loss = compute_loss(kernel)
    for index in kernel.amplitudes.argsort()[:-1]:
        amplitudes = np.where(np.arange(len(kernel.amplitudes)) == index, 0, kernel.amplitudes)
        reduced = replace(kernel, amplitudes=amplitudes)
        if (reduced_loss := compute_loss(reduced)) < loss + _MIN_INPUT_EVIDENCE:
            kernel, loss = reduced, reduced_loss
    return kernel


def _compute_deviance(covariance: Floats, values: Floats) -> tuple[float, Floats]:
    """Return the negative log restricted likelihood, and its gradient by `covariance`."""
    cholesky, freedom = cho_factor(covariance, check_finite=False), len(values) - 1
    inverse = cho_solve(cholesky, np.eye(len(values)), check_finite=False)
    precisions = inverse.sum(axis=1)
    projection = inverse - np.outer(precisions, precisions) / precisions.sum()
    weights = projection @ values
    square_sum = max(values @ weights, 1e-300)
    log_determinant = 2 * np.log(cholesky[0].diagonal()).sum() + np.log(precisions.sum())
    gradient = projection - freedom * np.outer(weights, weights / square_sum)
    return float(freedom * np.log(square_sum) + log_determinant) / 2, gradient / 2
