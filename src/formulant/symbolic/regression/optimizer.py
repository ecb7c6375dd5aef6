"""The global fit of a curve's parameters, with no need for starting values."""

from dataclasses import replace

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.errors import InputError
from formulant.execution.budget import Budget
from formulant.formula.printing import to_text
from formulant.symbolic.regression.grouped import GroupSearch, shrink_groups
from formulant.symbolic.regression.multistart import (
    Multistart,
    SearchControl,
    make_search_objective,
)
from formulant.symbolic.regression.objective import Objective, join_groups, split_groups
from formulant.symbolic.regression.problem import CurveProblem, CurveSolution
from formulant.symbolic.regression.refinement import estimate_robust_scale, refine_groups
from formulant.symbolic.regression.solver import scan_thresholds

# The global search sees a sample of about this many rows of each group.
_SAMPLE_SIZE = 1000
_SAMPLE_GROWTH = 6
_ROBUST_SCALE_UPDATE_COUNT = 3


@np.errstate(all="ignore")
def fit_curve(problem: CurveProblem, budget: Budget, seed: int = 0) -> CurveSolution:
    """Return the best optimum of `problem`, once several starts agree or `budget` ends.

    After a keyboard interrupt, return the best so far if there is one.
    """
    objective = Objective.from_problem(problem)
    control = SearchControl(np.random.default_rng(seed), objective.work, budget)
    groups = np.zeros(len(problem.target), int) if problem.groups is None else problem.groups
    is_shared = problem.is_shared & (problem.group_count > 1)
    sizes = np.bincount(groups[objective.weights > 0], minlength=problem.group_count)
    is_small = sizes <= (~is_shared).sum()
    # If no group can be fitted separately, the population is one curve through all rows.
    is_pooled = is_small.all() or is_shared.all()
    rows = np.flatnonzero((objective.weights > 0) & (is_pooled | ~is_small[groups]))
    codes = np.zeros(len(rows), int) if is_pooled else (np.cumsum(~is_small) - 1)[groups[rows]]
    fitted = make_search_objective(objective.take(rows))

    values, search = _search_samples(fitted, codes, problem, is_shared & ~is_pooled, control)
    try:
        values, losses, fitted = _refine_optimum(fitted, codes, values, search.is_shared)
    except KeyboardInterrupt:
        losses, control.is_interrupted = search.losses, True

    population = np.median(values, axis=0)
    solution = CurveSolution(
        values=values,
        population=population,
        loss=float(losses.sum()),
        start_count=search.start_count,
        agreeing_count=search.agreeing_count,
        is_confirmed=search.is_confirmed,
        is_interrupted=control.is_interrupted,
        robust_scale=fitted.loss.scale if fitted.loss.kind == "robust" else None,
    )
    if len(values) == problem.group_count:
        return solution
    objective = replace(objective, loss=fitted.loss)
    return shrink_groups(objective, groups, solution, is_small | is_pooled, is_shared)


def _search_samples(
    objective: Objective,
    groups: Integers,
    problem: CurveProblem,
    is_shared: Booleans,
    control: SearchControl,
) -> tuple[Floats, GroupSearch]:
    """Search a sample of the rows, and a larger one while that cannot rank the optima."""
    sample_size, max_size = _SAMPLE_SIZE, np.bincount(groups).max()
    while True:
        rows, weights = _sample_rows(objective, groups, sample_size, control.rng)
        ratio = max(1.0, max_size / sample_size)
        sample = replace(objective.take(rows), weights=weights, sampling_ratio=ratio)
        search = GroupSearch(control, _list_guesses(problem), is_shared)
        values = search.run(sample, groups[rows])
        if not np.isfinite(search.losses).all():
            raise InputError(
                f"Found no parameter values for which `{to_text(problem.expression)}` has a finite "
                f"`loss={problem.loss}` on every row. Check the domain of its functions, and the "
                "bounds in `parameters`."
            )
        if ratio == 1 or not search.is_ambiguous or control.is_interrupted:
            return values, search
        growth = min(ratio, _SAMPLE_GROWTH)
        if control.spent_fraction * growth > 1:
            search.is_confirmed = False
            return values, search
        sample_size *= _SAMPLE_GROWTH


@np.errstate(all="ignore")
def draw_starts(problem: CurveProblem, count: int, seed: int = 0) -> Floats:
    """Return `count` starting values (start, parameter), each the best of a batch of draws."""
    objective = make_search_objective(Objective.from_problem(problem))
    control = SearchControl(np.random.default_rng(seed), objective.work, Budget())
    rows = np.arange(len(problem.target))[None]
    search = Multistart(objective.take(rows), control, _list_guesses(problem))
    return np.asarray(search.draw_starts(np.arange(1), count, draw_factor=2)[0])


def _list_guesses(problem: CurveProblem) -> Floats:
    """Return the starting values and the guesses, with NaN for the values that they omit."""
    starts = {p.name: p.start for p in problem.parameters if p.start is not None}
    guesses = [guess for guess in (starts, *problem.guesses) if guess]
    values = np.array([[guess.get(name, np.nan) for name in problem.names] for guess in guesses])
    return np.asarray(np.clip(values.reshape(-1, len(problem.names)), *problem.bounds))


def _sample_rows(
    objective: Objective, groups: Integers, size: int, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """Return an importance sample of each large group, and weights that make its loss unbiased.

    Rows far from the median are favoured, so that the sample keeps a narrow peak. The extremes
    of each column are always kept, since they limit the domain of a function such as `log`.
    """
    probabilities, sizes = np.ones(len(groups)), np.bincount(groups)
    order, ends = np.argsort(groups, kind="stable"), np.cumsum(sizes)
    for code in np.flatnonzero(sizes > size):
        rows = order[ends[code] - sizes[code] : ends[code]]
        target = objective.target[rows]
        squares = np.square(target - np.median(target)) * objective.weights[rows]
        density = (1 / len(rows) + squares / (squares.sum() or 1)) / 2
        probabilities[rows] = np.minimum(1, size * density)
        for column in objective.columns.values():
            probabilities[rows[[column[rows].argmin(), column[rows].argmax()]]] = 1
    sample = np.flatnonzero(rng.random(len(groups)) < probabilities)
    return sample, objective.weights[sample] / probabilities[sample]


def _refine_optimum(
    objective: Objective, groups: Integers, values: Floats, is_shared: Booleans
) -> tuple[Floats, Floats, Objective]:
    """Return the optimum on all rows, its losses, and the objective with its robust scale."""
    thresholds = objective.program.thresholds
    if shared := [index for index in thresholds if is_shared[index]]:
        values = scan_thresholds(
            join_groups(objective, groups, is_shared)[1], values[None], shared
        )[0]
    if local := [index for index in thresholds if not is_shared[index]]:
        for codes, padded in split_groups(objective, groups):
            values[codes] = scan_thresholds(padded, values[codes, None], local)[:, 0]
    is_robust = objective.loss.kind == "robust"
    for _ in range(_ROBUST_SCALE_UPDATE_COUNT if is_robust else 1):
        if is_robust:
            scale = estimate_robust_scale(objective, groups, values)
            objective = replace(objective, loss=replace(objective.loss, scale=scale))
        optima, losses = refine_groups(objective, groups, is_shared, values[None])
        values = optima[0]
    return values, losses[0], objective
