"""A search for one structure for all groups, which can be interrupted and continued."""

import math
from collections.abc import Iterable
from functools import partial
from time import monotonic

import msgspec
import numpy as np
from msgspec import structs

from formulant.arrays import Integers
from formulant.errors import InputError
from formulant.execution.budget import Budget, make_budget
from formulant.execution.pool import TaskPool
from formulant.formula.expression import get_parameter_names
from formulant.runs import RunContext, Training
from formulant.symbolic.config import FitConfig
from formulant.symbolic.dataset import RelationDataset
from formulant.symbolic.group_search.episodes import (
    VIEWS,
    Episode,
    EpisodeResult,
    GroupProblem,
    run_episode,
)
from formulant.symbolic.group_search.front import build_group_result
from formulant.symbolic.group_search.records import GroupModel, GroupSample
from formulant.symbolic.regression.problem import CurveProblem, Parameter
from formulant.symbolic.result import Effort, FitResult, Status
from formulant.symbolic.search import prepare_kernels
from formulant.symbolic.task import SearchTask, build_search_task
from formulant.tables import factorize

# Structures are compared on a sample. The models of the front are then fitted to all rows.
_MAX_SAMPLED_GROUPS = 48
_MAX_SAMPLED_ROWS = 2_000
# The work of a round grows with that already done, so that a long search has long episodes.
_MIN_ROUND_WORK = 1_600
_ROUND_GROWTH = 0.4
_FINAL_FIT_FRACTION = 0.1  # of the time, kept for the fits to all rows


class GroupSearchState(msgspec.Struct, frozen=True):
    models: tuple[GroupModel, ...] = ()
    """The best of each size, in ascending order of size."""
    visited: frozenset[int] = frozenset()
    episode_count: int = 0
    work: int = 0
    seconds: float = 0.0

    @property
    def best(self) -> GroupModel | None:
        return min(self.models, key=lambda model: model.score, default=None)


class GroupSearchTraining(Training[FitResult]):
    def __init__(self, dataset: RelationDataset) -> None:
        config = dataset.config
        assert isinstance(config, FitConfig)
        self.source, self.config = dataset.source, config
        self._budget, self._seed = make_budget(config.time, config.work), config.seed
        self._max_size = config.max_size or math.inf
        self._task = build_search_task(dataset)
        self._shared, self._labels = _build_group_problem(self._task, config)
        self._state = GroupSearchState()

    def run(self, context: RunContext) -> FitResult:
        prepare_kernels()
        start, initial = monotonic(), self._state
        seconds = self._budget.seconds and self._budget.seconds * (1 - _FINAL_FIT_FRACTION)
        with TaskPool(self._shared, jobs=context.jobs, warm_up=prepare_kernels) as pool:
            while True:
                previous = self._state
                remaining = Budget(
                    seconds and seconds - (monotonic() - start),
                    self._budget.work and self._budget.work - (previous.work - initial.work),
                )
                episodes = self._plan_round(remaining, pool.worker_count)
                for result in pool.map(run_episode, episodes):
                    self._merge_result(result, initial.seconds + monotonic() - start)
                    if self._state.models:
                        context.checkpoint(partial(self._build_result, "searching"))
                if (best := self._state.best) is None:
                    raise InputError("No formula that was found is defined for every group.")
                if best.is_exact and best == previous.best:
                    return self._build_result("exact")
                if not episodes:
                    return self._build_result("exact" if best.is_exact else "finished")

    def get_partial_result(self) -> FitResult | None:
        return self._build_result("interrupted") if self._state.models else None

    def get_search_state(self) -> GroupSearchState:
        return self._state

    def restore(self, search_state: msgspec.Raw, result: FitResult) -> None:
        self._state = msgspec.json.decode(search_state, type=GroupSearchState)

    def _plan_round(self, remaining: Budget, worker_count: int) -> list[Episode]:
        """Return an episode for each view, or none once the budget is spent."""
        state = self._state
        work = max(_MIN_ROUND_WORK, round(_ROUND_GROWTH * state.work))
        is_spent = (remaining.work is not None and remaining.work < _MIN_ROUND_WORK / 8) or (
            remaining.seconds is not None and remaining.seconds < _MIN_ROUND_WORK / 8_000
        )
        if is_spent and state.models:
            return []
        budget = Budget(
            None if remaining.seconds is None else max(remaining.seconds, 0.01),
            min(work, remaining.work or work),
        ).split(len(VIEWS), worker_count=worker_count)
        return [
            Episode(index, _derive_seed(self._seed, index), budget, state.best, state.visited)
            for index in range(state.episode_count, state.episode_count + len(VIEWS))
        ]

    def _merge_result(self, result: EpisodeResult, seconds: float) -> None:
        state = self._state
        self._state = GroupSearchState(
            models=_select_best_by_size([*state.models, *result.models], self._max_size),
            visited=state.visited | result.visited,
            episode_count=state.episode_count + 1,
            work=state.work + math.ceil(result.work),
            seconds=seconds,
        )

    def _build_result(self, status: Status) -> FitResult:
        state = self._state
        result = build_group_result(self._task, state.models, self._labels, status)
        return structs.replace(result, effort=Effort(state.seconds, state.work))


def _derive_seed(seed: int, index: int) -> int:
    return int(np.random.default_rng([seed, index]).integers(2**31))


def _select_best_by_size(models: Iterable[GroupModel], max_size: float) -> tuple[GroupModel, ...]:
    best: dict[int, GroupModel] = {}
    for model in sorted(models, key=lambda model: (model.size, model.score)):
        if model.size <= max_size or not best:
            best.setdefault(model.size, model)
    return tuple(best.values())


def _build_group_problem(task: SearchTask, config: FitConfig) -> tuple[GroupProblem, list[str]]:
    """Return the problem on a sample of the fitted rows, and the labels of its groups."""
    problem, dataset = task.problems[0], task.dataset
    labels, codes = factorize(dataset.table[config.by or ""][task.holdout.fitted])
    is_usable = np.ones(len(codes), bool) if problem.weights is None else problem.weights > 0
    rows = _sample_rows(codes, np.flatnonzero(is_usable), config.seed)
    sampled_codes, groups = np.unique(codes[rows], return_inverse=True)
    pooled = problem.take(rows)
    curve = CurveProblem(
        pooled.relation,
        pooled.inputs,
        pooled.target,
        tuple(
            Parameter(name, options.start, options.lower, options.upper)
            for name, options in config.parameter_options.items()
        ),
        pooled.weights,
        pooled.loss,
        shared=config.shared,
    )
    constraints = pooled.constraints
    sample = GroupSample(curve, groups, constraints.operators or {}, constraints.monotone or {})
    reserved_names = frozenset([*dataset.source.names, *get_parameter_names(pooled.relation)])
    return GroupProblem(pooled, sample, reserved_names), labels[sampled_codes].tolist()


def _sample_rows(codes: Integers, rows: Integers, seed: int) -> Integers:
    """Return rows in the order of their groups. Larger groups are more likely to be drawn."""
    rng, sizes = np.random.default_rng(seed), np.bincount(codes[rows])
    count = min(_MAX_SAMPLED_GROUPS, int(np.count_nonzero(sizes)))
    drawn = np.sort(rng.choice(len(sizes), count, replace=False, p=sizes / sizes.sum()))
    rows = rng.permutation(rows[np.isin(codes[rows], drawn)])
    limit = None if len(rows) <= _MAX_SAMPLED_ROWS else _MAX_SAMPLED_ROWS // count
    return np.concatenate([np.sort(rows[codes[rows] == code][:limit]) for code in drawn])
