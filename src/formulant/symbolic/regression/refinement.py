"""The local optimum of a curve's parameters, for any number of groups and starts."""

from dataclasses import replace

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.symbolic.regression.losses import ROBUST_SCALE_FACTOR
from formulant.symbolic.regression.objective import (
    Objective,
    join_groups,
    split_batch,
    split_groups,
)
from formulant.symbolic.regression.problem import CurveProblem
from formulant.symbolic.regression.solver import estimate_residual_scale, minimize_precisely


@np.errstate(all="ignore")
def refine_curve(
    problem: CurveProblem,
    starts: Floats,
    fixed: Booleans | bool = False,
    robust_scale: float | None = None,
) -> tuple[Floats, Floats]:
    """Return the local optimum from each of `starts`, and its loss.

    `starts` has the axes (start, parameter), or (start, group, parameter) for a problem with
    groups; the losses have the same axes but the last. `fixed` broadcasts to `starts`, and marks
    the values to hold. Without `robust_scale`, it is estimated from the residuals at `starts`.
    """
    shape = np.shape(starts)
    values = np.array(starts, float).reshape(-1, problem.group_count, shape[-1])
    is_free = ~np.broadcast_to(fixed, shape).reshape(values.shape)
    objective = Objective.from_problem(problem)
    groups = np.zeros(len(problem.target), int) if problem.groups is None else problem.groups
    if objective.loss.kind == "robust":
        scale = robust_scale or estimate_robust_scale(objective, groups, values[0])
        objective = replace(objective, loss=replace(objective.loss, scale=scale))
    values, losses = refine_groups(objective, groups, problem.is_shared, values, is_free)
    return values.reshape(shape), losses.reshape(shape[:-1])


def estimate_robust_scale(objective: Objective, groups: Integers, values: Floats) -> float:
    codes, joint = join_groups(objective, groups, objective.is_shared)
    return ROBUST_SCALE_FACTOR * estimate_residual_scale(joint, values[None, codes])


def refine_groups(
    objective: Objective,
    groups: Integers,
    is_shared: Booleans,
    starts: Floats,
    is_free: Booleans | bool = True,
) -> tuple[Floats, Floats]:
    """Optimize `starts` (start, group, parameter), jointly if a shared parameter is free."""
    values, is_free = starts.copy(), np.broadcast_to(is_free, starts.shape).copy()
    losses = np.zeros(values.shape[:2])
    if values.shape[1] > 1 and is_free[..., is_shared].any():
        codes, joint = join_groups(objective, groups, is_shared)
        is_free[..., is_shared] = is_free[..., is_shared].all(axis=1, keepdims=True)
        offsets = np.searchsorted(np.sort(groups), codes)
        for batch in split_batch(len(values), len(groups)):
            index = np.ix_(batch, codes)
            values[index], _ = minimize_precisely(joint, values[index], is_free[index])
            row_losses = joint.compute_row_losses(joint.predict(values[index]))
            losses[index] = np.add.reduceat(row_losses, offsets, axis=1)
    else:
        for codes, padded in split_groups(objective, groups):
            for batch in split_batch(len(values) * len(codes), padded.target.shape[1]):
                start, member = np.divmod(batch, len(codes))
                index = (start, codes[member])
                optima, losses[index] = minimize_precisely(
                    padded.take(member), values[index][:, None], is_free[index][:, None]
                )
                values[index] = optima[:, 0]
    return values, np.where(np.isnan(losses), np.inf, losses)
