"""Members whose model is a formula of the lags, found by symbolic regression."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats
from formulant.execution.budget import Budget
from formulant.execution.pool import Jobs, JournaledJobs, get_journal, run_tasks
from formulant.forecast.identification import build_imputed_lags
from formulant.forecast.member_spec import MemberSpec
from formulant.forecast.pool import TransformedSeries
from formulant.formula import Formula
from formulant.formula.expression import Column, Expression
from formulant.symbolic.search import (
    Problem,
    SearchState,
    advance_search,
    build_pareto_front,
    prepare_kernels,
)

_MAX_LAGS, _MIN_ROWS, _MAX_ROWS = 5, 90, 1000
_MIN_STAGE_SECONDS, _MAX_STAGES = 5.0, 100


def search_formula_specs(
    series: TransformedSeries, budget: Budget, seed: int, jobs: Jobs
) -> Iterator[MemberSpec]:
    """Yield the recommended formula and, if it differs, the most accurate one without a pole."""
    if series.known_count < _MIN_ROWS:
        return
    lag_count = int(np.clip(series.known_count // 25, 2, _MAX_LAGS))
    state, values = series.regressor_state, series.transformed
    indices = np.concatenate([state.seasonal_indices[:2], state.get_input_indices(1)])
    design = series.build_design(np.eye(lag_count), indices)
    lags, is_usable = build_imputed_lags(values, lag_count)
    features = design.compute_features(lags[:-1], series.regressors[lag_count : len(values)])[1]
    rows = np.flatnonzero(is_usable)[-_MAX_ROWS:]
    target = values[lag_count:][rows]
    if np.ptp(target) == 0:
        return
    inputs: dict[Expression, Floats] = {
        Column(f"f{index}"): column[rows] for index, column in enumerate(features.T)
    }
    prepare_kernels()
    problem = Problem(inputs, target)
    front = build_pareto_front(problem, _run_search(problem, budget, seed, jobs))
    pole_free = [candidate for candidate in front.candidates if not candidate.has_pole]
    by_size = {candidate.size: candidate for candidate in (front.recommended, *pole_free[-1:])}
    for size, candidate in by_size.items():
        name = series.format_name("formula", f"{lag_count} lags", f"size {size}")
        formula = str(Formula(candidate.expression))
        yield MemberSpec(name, replace(design, formula=formula), np.ones(2))


def _run_search(problem: Problem, budget: Budget, seed: int, jobs: Jobs) -> SearchState:
    """Search in stages, each a named task that a resumed run skips.

    Under a work budget one stage suffices, since the search's episodes are named tasks too.
    """
    stage_count = 1
    if budget.seconds and not budget.work:
        stage_count = int(np.clip(budget.seconds // _MIN_STAGE_SECONDS, 1, _MAX_STAGES))
    state, shared = SearchState(seed=seed), (problem, budget.split(stage_count), jobs)
    # A stage runs in the calling thread, and distributes its episodes over `jobs`.
    stage_jobs = JournaledJobs(1, get_journal(jobs))
    for stage in range(stage_count):
        if not state.is_finished:
            (state,) = run_tasks(_run_search_stage, shared, [state], jobs=stage_jobs, names=[stage])
    return state


def _run_search_stage(shared: tuple[Problem, Budget, Jobs], state: SearchState) -> SearchState:
    problem, budget, jobs = shared
    return advance_search(problem, state, budget, jobs=jobs)
