"""Warnings on a fitted curve: convergence, active bounds and identifiability."""

from collections.abc import Iterator, Sequence

import numpy as np

from formulant.arrays import Booleans, Integers
from formulant.symbolic.regression.inference import Inference
from formulant.symbolic.regression.problem import CurveProblem, CurveSolution
from formulant.tables.names import format_count, format_list, join_words


def describe_solution(
    problem: CurveProblem,
    solution: CurveSolution,
    labels: Sequence[str],
    indices: Integers | None = None,
) -> Iterator[str]:
    """Describe disagreeing starts, shrinkage, and active bounds of the parameters at `indices`."""
    if not solution.is_confirmed:
        yield (
            f"The optimiser's starts do not agree: {solution.agreeing_count:,} of"
            f" {solution.start_count:,} reached this fit, so it may be a local minimum. Give"
            " starting values or bounds in `parameters`, or more `time`."
        )
    for side, bounds in zip(("lower", "upper"), problem.bounds, strict=True):
        for index in range(len(bounds)) if indices is None else indices:
            if (is_active := solution.values[:, index] == bounds[index]).any():
                groups = "" if problem.is_shared[index] else _format_groups(labels, is_active)
                yield f"{problem.names[index]}{groups} is at its {side} bound, {bounds[index]:g}."
    if solution.shrinkage is not None and (is_shrunk := solution.shrinkage.any(axis=1)).any():
        yield (
            f"There are too few rows{_format_groups(labels, is_shrunk)}, so the values are shrunk"
            " toward those of the population and have no standard errors."
        )


def describe_problems(
    problem: CurveProblem,
    solution: CurveSolution,
    inference: Inference,
    indices: Integers,
    labels: Sequence[str],
) -> Iterator[str]:
    """Describe what makes the estimates of the parameters at `indices` unreliable."""
    names = [problem.names[index] for index in indices]

    def format_parameters(is_affected: Booleans) -> str:
        affected = [name for name, flags in zip(names, is_affected, strict=True) if flags.any()]
        is_by_group = is_affected[~inference.is_shared[indices]].any(axis=0)
        return join_words(affected) + _format_groups(labels, is_by_group)

    yield from describe_solution(problem, solution, labels, indices)
    if (is_redundant := ~inference.is_identifiable[indices]).any():
        yield (
            f"The data cannot distinguish the values of {format_parameters(is_redundant)}: they are"
            " not identifiable, since others fit equally well. Fix or remove a parameter."
        )
    is_open = np.isinf(inference.lower[indices]) | np.isinf(inference.upper[indices])
    if is_open.any():
        yield (
            f"The data barely determine {format_parameters(is_open)}: values without limit cannot"
            " be distinguished from the estimate, so the confidence interval is open."
        )
    is_saturated = np.isnan(inference.standard_errors[indices]) & ~is_redundant
    if solution.shrinkage is not None:
        is_saturated &= ~solution.shrinkage.any(axis=1)
    if is_saturated.any():
        yield (
            f"There is no standard error for {format_parameters(is_saturated)}: that needs more"
            " rows than parameters."
        )


def _format_groups(labels: Sequence[str], is_affected: Booleans) -> str:
    affected = [label for label, flag in zip(labels, is_affected, strict=False) if flag]
    if not affected:
        return ""
    return f" (in {format_count(len(affected), 'group')}: {format_list(affected)})"
