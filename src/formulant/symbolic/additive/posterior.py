"""Fit the coefficients of given terms: a generalized linear model with a normal prior on each."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.symbolic.additive.likelihood import Likelihood

INTERCEPT_VARIANCE = 1e3  # finite, since a softmax does not determine the intercepts' sum
_MAX_HALVINGS = 12
_TOLERANCE = 1e-3  # in nats


@dataclass(frozen=True)
class Posterior:
    """A Laplace approximation. The first terms are the intercepts, one for each output."""

    likelihood: Likelihood
    dispersion: float
    design: Floats
    """The standardized values of each term on each row."""
    outputs: Integers
    """The output that each term belongs to."""
    coefficients: Floats
    prior_variances: Floats

    @classmethod
    def from_intercepts(cls, likelihood: Likelihood, dispersion: float) -> Posterior:
        count, design = len(likelihood.target), np.ones(likelihood.target.shape)
        intercepts, variances = likelihood.compute_intercepts(), np.full(count, INTERCEPT_VARIANCE)
        return cls(likelihood, dispersion, design, np.arange(count), intercepts, variances)

    @property
    def output_count(self) -> int:
        return len(self.likelihood.target)

    @cached_property
    def predictors(self) -> Floats:
        weights = np.zeros((self.output_count, len(self.outputs)))
        weights[self.outputs, np.arange(len(self.outputs))] = self.coefficients
        return weights @ self.design

    @cached_property
    def means(self) -> Floats:
        return self.likelihood.compute_means(self.predictors)

    @cached_property
    def loss(self) -> float:
        return self.likelihood.compute_loss(self.predictors)

    @cached_property
    def derivatives(self) -> tuple[Floats, Floats]:
        return self.likelihood.compute_derivatives(self.means, self.dispersion)

    @property
    def gradient(self) -> Floats:
        """Of the log-likelihood, by each coefficient."""
        return np.asarray(np.vecdot(self.design, self.derivatives[0][self.outputs]))

    @cached_property
    def precision(self) -> Floats:
        if self.output_count == 1:
            scaled = self.design * np.sqrt(self.derivatives[1])
            hessian = scaled @ scaled.T
        else:
            scaled = self.design * np.sqrt(self.likelihood.weights)
            products = scaled * self.means[self.outputs]
            hessian = -(products @ products.T)
            for output in range(self.output_count):
                terms = np.flatnonzero(self.outputs == output)
                hessian[np.ix_(terms, terms)] += products[terms] @ scaled[terms].T
        return np.asarray(hessian + np.diag(1 / self.prior_variances))

    @cached_property
    def covariance(self) -> Floats:
        return np.linalg.inv(self.precision)

    @property
    def degrees_of_freedom(self) -> Floats:
        """Of each term: 1 without shrinkage, and 0 if the prior alone determines it."""
        return np.asarray((1 - np.diag(self.covariance) / self.prior_variances).clip(0, 1))

    @property
    def objective(self) -> float:
        """The negative logarithm of the posterior density, up to a constant."""
        penalty = np.square(self.coefficients) @ (0.5 / self.prior_variances)
        return self.loss / self.dispersion + float(penalty)

    def add_terms(self, design: Floats, outputs: Integers, prior_variances: Floats) -> Posterior:
        """Append terms whose coefficients are 0."""
        return replace(
            self,
            design=np.vstack([self.design, design]),
            outputs=np.append(self.outputs, outputs),
            coefficients=np.append(self.coefficients, np.zeros(len(outputs))),
            prior_variances=np.append(self.prior_variances, prior_variances),
        )

    def select_terms(self, is_kept: Booleans) -> Posterior:
        """Drop terms, and move the other coefficients to their conditional means."""
        dropped = np.flatnonzero(~is_kept)
        columns = self.covariance[:, dropped]
        shifts = columns @ np.linalg.solve(columns[dropped], self.coefficients[dropped])
        return replace(
            self,
            design=self.design[is_kept],
            outputs=self.outputs[is_kept],
            coefficients=(self.coefficients - shifts)[is_kept],
            prior_variances=self.prior_variances[is_kept],
        )

    def optimize_coefficients(self, max_steps: int) -> Posterior:
        """Take damped Newton steps toward the mode.

        The objective is convex, with an exact Hessian, so it needs no Levenberg-Marquardt solver.
        """
        posterior = self
        for _ in range(max_steps):
            gradient = posterior.gradient - posterior.coefficients / posterior.prior_variances
            step = posterior.covariance @ gradient
            if not gradient @ step > _TOLERANCE:
                break
            steps = (step / 2**halvings for halvings in range(_MAX_HALVINGS))
            start = posterior
            trials = (replace(start, coefficients=start.coefficients + item) for item in steps)
            posterior = next(
                (trial for trial in trials if trial.objective < start.objective), start
            )
        return posterior
