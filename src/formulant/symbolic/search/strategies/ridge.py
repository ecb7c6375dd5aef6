"""Ridge regression and forward selection, which order the columns of linear formulas."""

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.search.kernels.layout import LOG_LOSS
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.options import RidgeOptions

_MIN_CURVATURE = 1e-4  # keeps the working response finite


def fit_ridge(columns: Floats, objective: Objective, options: RidgeOptions) -> Floats:
    """Return the outputs of a ridge regression, logistic by reweighted least squares."""
    features = _standardize_columns(columns)
    weights: Floats = np.square(objective.sqrt_weights / objective.sqrt_weights.max())
    weights /= weights.mean()
    if objective.kind != LOG_LOSS:
        penalties = np.logspace(*options.log_penalty_range, options.penalty_count)
        return _solve_ridge(features, objective.target, weights, penalties)
    logits, penalties = np.zeros(len(features)), np.array([options.logistic_penalty])
    for _ in range(options.reweighting_steps + 1):
        curvature = 0.25 / np.cosh(logits / 2) ** 2 + _MIN_CURVATURE
        working = logits + objective.compute_residuals(logits) / curvature
        logits = _solve_ridge(features, working, weights * curvature, penalties)
    return logits


def select_forward(columns: Floats, outputs: Floats, max_count: int) -> list[int]:
    """Return the columns in the order of forward selection for `outputs`."""
    vectors = _standardize_columns(columns).T.copy()
    centered, order = outputs / (np.abs(outputs).max() or 1), []
    for _ in range(min(max_count, len(vectors))):
        squared_norms = np.einsum("cr,cr->c", vectors, vectors)
        gains = np.square(vectors @ centered) / np.where(
            squared_norms > 1e-9, squared_norms, np.inf
        )
        if not gains.max() > 0:
            break
        order.append(best := int(gains.argmax()))
        vectors -= np.outer(vectors @ vectors[best], vectors[best] / squared_norms[best])
    return order


def _standardize_columns(columns: Floats) -> Floats:
    deviations = columns.std(axis=1)
    deviations[deviations == 0] = 1
    return np.asarray((columns.T - columns.mean(axis=1)) / deviations)


def _compute_principal_axes(design: Floats) -> tuple[Floats, Floats]:
    """Decompose the smaller of the two Gram matrices, since the time is cubic in its size."""
    if design.shape[1] <= len(design):
        return np.linalg.eigh(design.T @ design)
    eigenvalues, eigenvectors = np.linalg.eigh(design @ design.T)
    kept = eigenvalues > 1e-12 * eigenvalues[-1]
    return eigenvalues[kept], design.T @ (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept]))


def _solve_ridge(features: Floats, target: Floats, weights: Floats, penalties: Floats) -> Floats:
    """Solve with the penalty that has the lowest leave-one-out error."""
    center, mean = weights @ features / weights.sum(), weights @ target / weights.sum()
    sqrt_weights = np.sqrt(weights)
    design, centered = (features - center) * sqrt_weights[:, None], (target - mean) * sqrt_weights
    eigenvalues, axes = _compute_principal_axes(design)
    rotated = design @ axes
    gains = 1 / (eigenvalues.clip(0)[:, None] + penalties)
    solutions = gains * (centered @ rotated)[:, None]
    leverage = np.square(rotated) @ gains + (weights / weights.sum())[:, None]
    errors = (centered[:, None] - rotated @ solutions) / (1 - leverage + 1e-12)
    best = np.hypot.reduce(errors).argmin()
    return np.asarray(mean + (features - center) @ (axes @ solutions[:, best]))
