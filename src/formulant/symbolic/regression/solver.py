"""Local optimisation: Levenberg-Marquardt with variable projection, on a batch of starts.

It is vectorized over starts and groups in NumPy, so that fitting a given curve compiles nothing.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.symbolic.regression.objective import Objective, gather

SEARCH_TOLERANCE = 1e-10
_MIN_DAMPING, _MAX_DAMPING = 1e-14, 1e10
# An optimum at infinity is approached ever more slowly, so the tolerance is relaxed over time.
_SLOW_ITERATION_COUNT, _SLOW_TOLERANCE = 20, 1e-8
# Below this relative pivot, the normal equations lose too many digits for a final result.
_ILL_CONDITIONED_PIVOT = 1e-7


def minimize(
    objective: Objective,
    starts: Floats,
    is_free: Booleans | bool = True,
    *,
    tolerance: float = SEARCH_TOLERANCE,
    max_iterations: int = 200,
    use_projection: bool = True,
    initial_damping: float = 1e-3,
) -> tuple[Floats, Floats]:
    """Return the local optimum from each start, and its loss.

    With `use_projection`, linear parameters are undamped and solved again after each step, which
    is Kaufman's variable projection. A member stops at a relative decrease below `tolerance`.
    """
    program, bounds = objective.program, (objective.lower, objective.upper)
    is_bounded, members = np.isfinite(bounds).any(), np.arange(len(starts))
    values = gather(np.clip(starts, *bounds), members)
    is_free = gather(np.broadcast_to(is_free, starts.shape), members)
    use_projection &= bool(program.linear) and not objective.prior
    undamped = program.linear if use_projection else ()
    is_reweighted = use_projection and objective.loss.kind != "squared"
    results = objective.evaluate(values)
    losses = objective.compute_losses(values, results)
    equations = objective.linearize(values, results)
    optima, optimal_losses = values.copy(), losses.copy()
    damping, growth = np.full(len(values), initial_damping), np.full(len(values), 4.0)

    for iteration in range(max_iterations):
        if iteration >= _SLOW_ITERATION_COUNT:
            tolerance = max(tolerance, min(4 * tolerance, _SLOW_TOLERANCE))
        is_movable = is_free
        if is_bounded:
            is_inward = np.where(equations.descent > 0, values < bounds[1], values > bounds[0])
            is_movable = is_free & is_inward
        trial = equations.solve_within_bounds(values, is_movable, bounds, damping, undamped)
        expected = np.abs(equations.predict_decrease(trial - values))
        is_flat = expected <= tolerance * losses
        # Along a narrow valley, a small step may be due to the damping alone.
        is_converged = is_flat & ((damping < 10 * tolerance**0.5) | (growth > 4))
        is_active = ~is_converged & (damping < _MAX_DAMPING) & np.isfinite(expected + losses)
        if not is_active.all():
            optima[members], optimal_losses[members] = values, losses
            if not len(active := np.flatnonzero(is_active)):
                break
            objective, equations = objective.take_members(active), equations.take(active)
            state = members, values, losses, is_free, damping, growth, trial, expected, is_flat
            members, values, losses, is_free, damping, growth, trial, expected, is_flat = (
                gather(array, active) for array in state
            )

        if is_reweighted:
            prediction = objective.predict(values)
            residual, weight = objective.loss.approximate(objective.target, prediction)
            trial, results = objective.project(trial, is_free, prediction + residual, weight)
        elif use_projection:
            trial, results = objective.project(trial, is_free, objective.target, 1.0)
        else:
            results = objective.evaluate(trial)
        trial_losses = objective.compute_losses(trial, results)
        is_better = trial_losses < losses
        # Nielsen's update of the damping, by the ratio of the actual to the expected decrease.
        gain = 2 * (losses - trial_losses) / expected - 1
        factor = np.where(is_flat, 1e-4, np.maximum(0.1, 1 - gain * gain * gain))
        increased = np.maximum(damping, 1e-6) * growth
        damping = np.where(is_better, np.maximum(damping * factor, _MIN_DAMPING), increased)
        growth = np.where(is_better, 4.0, 2 * growth)
        np.copyto(values, trial, where=is_better[:, None, None])
        losses = np.minimum(trial_losses, losses)
        if is_better.any() and iteration + 1 < max_iterations:
            equations.update(objective.linearize(trial, results), is_better)
    optima[members], optimal_losses[members] = values, losses
    return optima, optimal_losses


def minimize_precisely(
    objective: Objective, starts: Floats, is_free: Booleans | bool = True
) -> tuple[Floats, Floats]:
    """Minimise the exact loss to full precision. A `robust` loss must have its scale."""
    loss = objective.loss
    if loss.kind == "quantile" or (loss.kind == "poisson" and not objective.target.all()):
        # An interior-point path: Newton's method on a sequence of ever less smoothed losses.
        if loss.kind == "quantile":
            first, *scales = estimate_residual_scale(objective, starts) * np.logspace(-0.5, -9, 14)
        else:
            first, *scales = get_pseudocount(objective) * np.logspace(0, -7, 8)
        smoothed = replace(objective, loss=replace(loss, scale=first))
        values, _ = minimize(smoothed, starts, is_free, tolerance=1e-6)
        for scale in scales:
            smoothed = replace(objective, loss=replace(loss, scale=scale, is_newton=True))
            values, _ = minimize(smoothed, values, is_free, max_iterations=40, use_projection=False)
        return values, replace(objective, loss=replace(loss, scale=0.0)).compute_losses(values)
    if loss.kind == "poisson":
        objective = replace(objective, loss=replace(loss, scale=0.0))
    # A large batch is a table of groups or a profile, for which fewer digits suffice.
    tolerance = min(1e-14 * len(starts) ** 2, SEARCH_TOLERANCE)
    values, losses = minimize(objective, starts, is_free, tolerance=tolerance, initial_damping=1e-8)
    if loss.kind != "squared":  # the projection is then inexact
        values, losses = minimize(
            objective,
            values,
            is_free,
            tolerance=tolerance,
            use_projection=False,
            initial_damping=1e-8,
        )
    if objective.group_sizes is None and not objective.prior:
        _refine_ill_conditioned(objective, values, losses, np.broadcast_to(is_free, values.shape))
    return values, losses


def _refine_ill_conditioned(
    objective: Objective, values: Floats, losses: Floats, is_free: Booleans
) -> None:
    """Improve `values` and `losses` in place, by Gauss-Newton steps from the Jacobian's SVD.

    The normal equations square the condition number, which a polynomial in years cannot afford.
    """
    is_free = is_free & (values > objective.lower) & (values < objective.upper)
    _, pivots = objective.linearize(values, objective.evaluate(values)).solve(is_free)
    members = np.flatnonzero((pivots < _ILL_CONDITIONED_PIVOT) & np.isfinite(losses))
    for _ in range(5):
        if not len(members):
            break
        part = objective.take_members(members)
        results = part.evaluate(values[members])
        residual, weight = part.loss.approximate(part.target, results[part.program.root])
        columns = part.program.differentiate(results, range(values.shape[-1]))
        *columns, residual = np.broadcast_arrays(*columns, residual)
        sqrt_weights = (part.sqrt_weights * np.sqrt(weight))[..., None]
        jacobian = np.nan_to_num(np.stack(columns, axis=-1) * sqrt_weights * is_free[members])
        sizes = np.abs(jacobian).max(axis=1, keepdims=True).clip(1e-300)
        step = np.linalg.pinv(jacobian / sizes, rtol=1e-14) @ (residual[..., None] * sqrt_weights)
        trial = values[members] + np.where(is_free[members], step.swapaxes(1, 2) / sizes, 0)
        trial = np.clip(trial, part.lower, part.upper)
        trial_losses = part.compute_losses(trial)
        is_better = trial_losses < losses[members] * (1 - 1e-12)
        members = members[is_better]
        values[members], losses[members] = trial[is_better], trial_losses[is_better]


def scan_thresholds(objective: Objective, values: Floats, indices: Iterable[int]) -> Floats:
    """Return `values` after a compass search, with halving steps, on each of `indices`."""
    values, losses = values.copy(), objective.compute_losses(values)
    for index in indices:
        sizes, bounds = np.abs(values[..., index]), (objective.lower[index], objective.upper[index])
        for factor in np.outer(0.5 ** np.arange(-2, 26), [1, -1]).flat:
            trial = values.copy()
            trial[..., index] = np.clip(values[..., index] + factor * sizes, *bounds)
            trial_losses = objective.compute_losses(trial)
            is_better = trial_losses < losses
            values[is_better], losses[is_better] = trial[is_better], trial_losses[is_better]
    return values


def get_pseudocount(objective: Objective) -> float:
    counts = objective.target[objective.target > 0]
    return 1e-3 * (float(counts.min()) if counts.size else 1.0)


def estimate_residual_scale(objective: Objective, values: Floats) -> float:
    """Return the median absolute residual, bounded below by the rounding error of the target."""
    residuals = np.abs(objective.target - objective.predict(values))
    residuals = residuals[np.isfinite(residuals) & (objective.weights > 0)]
    floor = 1e-12 * float(np.abs(objective.target).mean()) or 1e-12
    return max(float(np.median(residuals)), floor) if residuals.size else floor
