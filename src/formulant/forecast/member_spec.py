"""The specification of a member, and the batch fit that gives its filter a starting posterior.

The weights have a Gaussian prior whose precision maximises the marginal likelihood (MacKay's
evidence framework), so no rows are held out to tune it.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.optimize import minimize

from formulant.arrays import Booleans, Floats
from formulant.forecast.features import LagDesign
from formulant.forecast.identification import MIN_NOISE_VARIANCE, build_imputed_lags
from formulant.forecast.member import Member, Variant, split_layers
from formulant.forecast.network_kernel import invert_moving_average

_UNBOUNDED = (-1e300, 1e300)
_MAX_ITERATIONS, _MAX_WARM_START_ITERATIONS = 100, 25
_MAX_DAMPING = 1e9
# Only the latest rows are fitted: more would cost time and change little.
_MAX_ROWS, _MAX_NETWORK_ROWS = 50_000, 10_000


class Posterior(NamedTuple):
    weights: Floats
    covariance_root: Floats
    noise_variance: float


@dataclass(frozen=True)
class MemberSpec:
    name: str
    design: LagDesign
    prior_stds: Floats
    """The relative prior standard deviation of each weight of a linear member."""
    variant: Variant = "sr-ukf"
    ma_lags: tuple[int, ...] = ()
    """The lag of each moving-average factor."""
    forgetting_factor: float = 1.0
    unit_count: int = 0
    """The hidden units of a network; 0 for a model that is linear in its weights."""
    seed: int = 0

    def fit(self, values: Floats, regressors: Floats, warm_start: Member | None = None) -> Member:
        """Return the member at the end of `values`. A network continues from `warm_start`."""
        end = 1 + int(np.flatnonzero(~np.isnan(values))[-1])
        lag_count = self.design.lag_count
        start = max(end - lag_count - (_MAX_NETWORK_ROWS if self.unit_count else _MAX_ROWS), 0)
        scaled = self.design.transform.apply(values[start:end])
        lags, is_usable = build_imputed_lags(scaled, lag_count)
        offsets, features = self.design.compute_features(
            lags[:-1], regressors[start + lag_count : end]
        )
        rows = np.column_stack([features, scaled[lag_count:] - offsets])
        rows[~is_usable] = 0
        ma_coefficients = _fit_moving_average(rows, is_usable, self.ma_lags)
        rows = _whiten_rows(rows, ma_coefficients)
        training_rows = rows[len(ma_coefficients) :][is_usable]
        if not len(training_rows):  # missing values can leave no row with all its lags
            training_rows = rows[-1:]
        target = training_rows[:, -1].copy()
        posterior = self._fit_posterior(training_rows[:, :-1], target, warm_start)
        bounds = _UNBOUNDED
        if self.unit_count or self.design.formula is not None:
            # A nonlinear model extrapolates arbitrarily outside the range of its training rows.
            margin = np.ptp(target) / (2 if self.design.transform.power == 1 else 6)
            bounds = (target.min() - margin, target.max() + margin)
        member = Member(
            name=self.name,
            variant=self.variant,
            design=self.design,
            ma_coefficients=ma_coefficients,
            output_bounds=bounds,
            noise_variance=posterior.noise_variance,
            forgetting_factor=self.forgetting_factor,
            weights=posterior.weights,
            covariance_root=posterior.covariance_root,
            lagged_values=lags[-1].copy(),
            whitened_rows=rows[len(is_usable) :].flatten(),
        )
        if end == len(values):
            return member
        return member.filter_values(values[end:], regressors[end:], np.arange(0), 0)[0]

    def _fit_posterior(
        self, features: Floats, target: Floats, warm_start: Member | None
    ) -> Posterior:
        if not self.unit_count:
            return _fit_ridge(features, target, self.prior_stds)
        if warm_start:
            return _fit_network(features, target, warm_start.weights, _MAX_WARM_START_ITERATIONS)
        weights = _initialize_network(features.shape[1], self.unit_count, self.seed)
        return _fit_network(features, target, weights, _MAX_ITERATIONS)


def expand_lag_polynomial(lags: tuple[int, ...], coefficients: Floats) -> Floats:
    """Multiply the factors 1 - coefficient·Bˡᵃᵍ. Omit the leading 1 and put the latest lag last."""
    factors = (
        np.concatenate([[1], np.zeros(lag - 1), [-coefficient]])
        for lag, coefficient in zip(lags, coefficients, strict=True)
    )
    return reduce(np.convolve, factors, np.ones(1))[:0:-1].copy()


def _whiten_rows(rows: Floats, ma_coefficients: Floats) -> Floats:
    """Invert the moving average. The result starts with a row of zeros for each coefficient."""
    padded = np.concatenate([np.zeros((len(ma_coefficients), rows.shape[1])), rows])
    invert_moving_average(padded, ma_coefficients)
    return padded


def _fit_moving_average(rows: Floats, is_usable: Booleans, lags: tuple[int, ...]) -> Floats:
    """Estimate the factors by conditional least squares, profiling out the other weights."""
    if not lags or not is_usable.any():
        return np.empty(0)

    def compute_loss(coefficients: Floats) -> float:
        whitened = _whiten_rows(rows, expand_lag_polynomial(lags, coefficients))
        whitened = whitened[sum(lags) :][is_usable]
        gram = whitened.T @ whitened
        weights = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1])[0]
        errors = whitened[:, -1] - whitened[:, :-1] @ weights
        return float(np.log(np.mean(errors**2) + MIN_NOISE_VARIANCE))

    start = np.linspace(0.5, 0.3, len(lags))
    solution = minimize(compute_loss, start, bounds=[(-0.98, 0.98)] * len(lags), tol=1e-4)
    return expand_lag_polynomial(lags, solution.x)


def _fit_ridge(features: Floats, target: Floats, prior_stds: Floats) -> Posterior:
    left, singular_values, right = np.linalg.svd(features * prior_stds, full_matrices=False)
    projection = left.T @ target
    residual_sum = np.sum((target - left @ projection) ** 2)
    penalties = np.logspace(-14, 4, 55)[:, None]
    shrinkage = penalties / (singular_values**2 + penalties)
    variances = (residual_sum + shrinkage @ projection**2) / len(target)
    variances = np.maximum(variances, MIN_NOISE_VARIANCE)
    best = np.argmin(len(target) * np.log(variances) - np.log(shrinkage).sum(axis=1))
    precision, noise_variance = singular_values**2 + penalties[best], float(variances[best])
    basis = prior_stds[:, None] * right.T
    root = np.zeros((len(prior_stds), len(prior_stds)))
    root[:, : len(singular_values)] = basis * np.sqrt(noise_variance / precision)
    return Posterior(basis @ (singular_values * projection / precision), root, noise_variance)


def _initialize_network(input_count: int, unit_count: int, seed: int) -> Floats:
    rng = np.random.default_rng(seed)
    hidden = rng.normal(0, input_count**-0.5, unit_count * input_count)
    return np.concatenate([np.zeros(input_count), rng.normal(0, 0.1, unit_count), hidden])


def _fit_network(
    features: Floats, target: Floats, weights: Floats, max_iterations: int
) -> Posterior:
    """Run Levenberg-Marquardt from `weights`, and return the Laplace approximation at its end.

    The loop is its own, since each iteration also re-estimates the penalties of the objective.
    """
    row_count, input_count = features.shape
    weight_count, columns = len(weights), np.ascontiguousarray(features.T)
    unit_count = len(split_layers(weights, input_count)[1])
    # Each layer has a separate prior, so that a hidden layer that explains nothing shrinks to 0.
    layers = np.repeat(np.arange(3), [input_count, unit_count, unit_count * input_count])
    jacobian = np.empty((weight_count, row_count))
    jacobian[:input_count] = columns
    output_jacobian = jacobian[input_count : input_count + unit_count]
    hidden_jacobian = jacobian[input_count + unit_count :].reshape(unit_count, -1, row_count)

    def compute_residuals(weights: Floats) -> tuple[Floats, Floats]:
        skip, output, hidden = split_layers(weights, input_count)
        activations = np.tanh(hidden @ columns)
        return target - skip @ columns - output @ activations, activations

    residuals, activations = compute_residuals(weights)
    penalty = np.full(weight_count, max(residuals @ residuals / row_count, 1e-9) * 0.1)
    damping, log_variances = 1.0, []
    for iteration in range(max_iterations):
        derivatives = split_layers(weights, input_count)[1][:, None] * (1 - activations**2)
        output_jacobian[:] = activations
        np.multiply(derivatives[:, None], columns, out=hidden_jacobian)
        hessian = jacobian @ jacobian.T
        # The effective degrees of freedom of each weight.
        dof = 1 - penalty * np.sum(_compute_inverse_root(hessian + np.diag(penalty)) ** 2, axis=1)
        variance = float(residuals @ residuals / max(row_count - dof.sum(), 1))
        variance = max(variance, MIN_NOISE_VARIANCE)
        if iteration >= 5:
            precisions = (np.bincount(layers, dof) + 1) / (np.bincount(layers, weights**2) + 0.1)
            penalty = (variance * np.clip(precisions, 1e-3, 1e4))[layers] + 1e-9
        gradient = jacobian @ residuals - penalty * weights
        loss = residuals @ residuals + penalty @ weights**2
        while damping < _MAX_DAMPING:
            factor, has_failed = dpotrf(hessian + np.diag(penalty + damping))
            trial = weights + cho_solve((factor, False), gradient, check_finite=False)
            trial_residuals, trial_activations = compute_residuals(trial)
            if not has_failed and trial_residuals @ trial_residuals + penalty @ trial**2 < loss:
                weights, residuals, activations = trial, trial_residuals, trial_activations
                damping /= 3
                break
            damping *= 4
        log_variances.append(np.log(variance))
        has_converged = len(log_variances) > 15 and np.ptp(log_variances[-6:]) < 1e-3
        if damping >= _MAX_DAMPING or has_converged:
            break
    # Along poorly determined directions, sigma points would fall where the network is far from its
    # fit. Their variance would then dominate the noise, and the filter's gain would vanish.
    regularizer = np.diag(penalty) + 10 * weight_count * variance**0.5 * np.eye(weight_count)
    root = variance**0.5 * _compute_inverse_root(hessian + regularizer)
    return Posterior(weights, root, variance)


def _compute_inverse_root(matrix: Floats) -> Floats:
    """Return L such that LLᵀ is the inverse of the positive definite `matrix`."""
    jitter = 1e-13 * np.diag(matrix.diagonal())
    return np.ascontiguousarray(dtrtri(dpotrf(matrix + jitter)[0])[0])
