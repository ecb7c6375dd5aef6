"""The variance of a least-squares estimate when the noise may differ between rows.

A sandwich estimator alone is too noisy on a dozen rows. So variance functions of the prediction
are averaged by their restricted likelihood, and the sandwich takes over as rows accumulate.
"""

from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.symbolic.regression.linearization import Batch, Linearization

# (floor, power, prior): the variance is `floor + level^power`, where `level` is the magnitude of
# the prediction over its maximum.
_VARIANCE_FUNCTIONS = (
    (0.0, 0, 0.5),
    (0.05, 1, 0.05),
    (0.03, 2, 0.15),
    (0.002, 2, 0.25),
    (0.00005, 2, 0.05),
)
# Plain averaging covers too much on a dozen rows. These two are calibrated by simulation: the
# power to which the posterior is raised, and the weight of the functions' disagreement.
_POSTERIOR_POWER, _SPREAD_WEIGHT = 2, 1.5
_MIN_POSTERIOR = 1e-3
# The sandwich gets half the weight when it has this many degrees of freedom.
_PRIOR_DEGREES_OF_FREEDOM = 40


@dataclass(frozen=True)
class NoiseEstimate:
    posterior: Floats  # of each variance function
    variances: Floats  # (function, row)
    squared_residuals: Floats  # studentised, under the most probable function
    degrees_of_freedom: Floats  # of each row's residual variance

    def estimate_variance(
        self, batch: Batch, rows: Integers, influence: Floats
    ) -> tuple[Floats, Floats]:
        """Return the variance of each member's estimate, and its degrees of freedom.

        The estimate is the sum of `influence` times the noise of `rows`.
        """
        terms = self.variances[:, rows] * np.square(influence)
        sums = batch.sum_members(terms)
        logarithms = np.log(sums)
        mean = self.posterior @ logarithms
        spread = self.posterior @ np.square(logarithms - mean)
        best = int(self.posterior.argmax())
        ratio = batch.sum_members(terms[best] * self.squared_residuals[rows]) / sums[best]
        sandwich_count = np.square(sums[best]) / batch.sum_members(np.square(terms[best]))
        weight = sandwich_count / (sandwich_count + _PRIOR_DEGREES_OF_FREEDOM)
        model_count = self.degrees_of_freedom[rows[np.cumsum(batch.member_sizes) - 1]]
        # Satterthwaite: the variance of a log variance is 2 over its degrees of freedom.
        inverse_count = (1 - weight**2) / model_count + weight**2 / sandwich_count
        inverse_count += _SPREAD_WEIGHT * spread / 2
        return np.exp(mean) * (1 - weight + weight * ratio), 1 / inverse_count


def estimate_noise(batch: Batch, linearization: Linearization) -> NoiseEstimate:
    """Each member has its own scale. The variance function is common to all."""
    sizes, magnitude = batch.member_sizes, np.abs(linearization.prediction)
    peaks = np.maximum.reduceat(magnitude, np.cumsum(sizes) - sizes)
    level = magnitude / np.repeat(np.where(peaks > 0, peaks, 1), sizes)
    log_posteriors, variances, fits = [], [], []
    for floor, power, prior in _VARIANCE_FUNCTIONS:
        shape = floor + level**power
        factors = batch.factorize(linearization.matrix / np.sqrt(shape))
        count = sizes - factors.rank
        scale = batch.sum_members(np.square(factors.residual)) / count
        deviance = batch.sum_members(np.log(shape)) + factors.log_determinant
        deviance += count * np.log(scale)
        log_posteriors.append(np.log(prior) - deviance[np.isfinite(deviance)].sum() / 2)
        variances.append(shape * np.repeat(scale, sizes))
        fits.append((factors, scale, count))
    posterior = np.exp(_POSTERIOR_POWER * (np.array(log_posteriors) - max(log_posteriors)))
    factors, scale, count = fits[posterior.argmax()]
    expected = np.repeat(scale, sizes) * (1 - np.square(factors.basis).sum(axis=0))
    # A row with leverage 1 has no residual, and so tells nothing of its variance.
    is_informative = expected > 1e-8 * np.repeat(scale, sizes)
    is_kept = posterior > _MIN_POSTERIOR
    return NoiseEstimate(
        posterior[is_kept] / posterior[is_kept].sum(),
        np.array(variances)[is_kept],
        np.where(is_informative, np.square(factors.residual) / expected, 1.0),
        np.repeat(count, sizes),
    )
