"""Schedule search episodes on workers, and merge their individuals into `hall_of_fame`."""

import dataclasses
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from formulant.errors import InputError
from formulant.execution.blas import limit_blas_threads
from formulant.execution.budget import Budget
from formulant.execution.pool import Jobs, TaskPool
from formulant.symbolic.search.adaptation import is_front_improved, update_records
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.episode import EpisodeRequest, EpisodeResult, run_episode
from formulant.symbolic.search.options.episodes import ScheduleOptions
from formulant.symbolic.search.problem import Problem
from formulant.symbolic.search.reweighting import (
    is_reweighting_due,
    reweight_context,
    update_weighted_search,
)
from formulant.symbolic.search.state import SearchState, get_exact_complexity, update_hall_of_fame
from formulant.symbolic.search.warm_up import prepare_kernels

_MIN_SECONDS = 1e-3  # of an episode; no new one starts with less than twice this left
_MAX_OBSERVER_FRACTION = 0.1  # of a time budget; any further time in `observe` extends it
_REPEAT_SHIFT = 40  # bits of an episode index below the count of a task's repeats


def advance_search(
    problem: Problem,
    state: SearchState,
    budget: Budget,
    *,
    jobs: Jobs = 1,
    observe: Callable[[SearchState], None] | None = None,
) -> SearchState:
    """Spend `budget` in addition to what `state` has spent. `observe` receives each new state."""
    with SearchScheduler([problem], jobs) as scheduler:
        return scheduler.advance_search(0, state, budget, observe)


class ContextCache:
    """Computes the context of the current problem, once per process.

    For a large table the contexts are pickled instead, since they hold all rows that a search uses.
    """

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._problems, self._lock = problems, threading.Lock()
        self._cache: dict[int, SearchContext] = {}

    def __getitem__(self, problem_index: int) -> SearchContext:
        with self._lock:
            if problem_index not in self._cache:
                self._cache.clear()
                self._cache[problem_index] = SearchContext(self._problems[problem_index])
            return self._cache[problem_index]

    def __reduce__(self) -> tuple[Any, ...]:
        first = self._problems[0]
        if len(first.target) > 2 * first.options.loss.max_rows * len(self._problems):
            return list, (self._all_contexts,)
        return ContextCache, (self._problems,)

    @cached_property
    def _all_contexts(self) -> list[SearchContext]:
        return list(map(SearchContext, self._problems))


class SearchScheduler(TaskPool[ContextCache]):
    """Workers for several problems, which receive the shared columns only once."""

    def __init__(self, problems: Sequence[Problem], jobs: Jobs) -> None:
        prepare_kernels()
        super().__init__(ContextCache(problems), jobs=jobs, warm_up=prepare_kernels)

    @limit_blas_threads()
    def advance_search(
        self,
        problem_index: int,
        state: SearchState,
        budget: Budget,
        observe: Callable[[SearchState], None] | None = None,
    ) -> SearchState:
        start = perf_counter()
        progress = SearchProgress(self._shared[problem_index], state, start, budget, observe)
        if budget.work is None:
            self._run_asynchronously(problem_index, progress)
        else:
            self._run_rounds(problem_index, progress, state.work + budget.work)
        return progress.state

    def _run_rounds(self, problem_index: int, progress: SearchProgress, final_work: int) -> None:
        """Run reproducibly: every round is merged in a fixed order before the next one starts."""
        options = progress.options.schedule
        while progress.is_running and (
            progress.state.work < final_work or not progress.state.hall_of_fame
        ):
            state = progress.state
            work_left = final_work - state.work
            max_round_size = max(options.round_size, state.work // options.work_per_round_member)
            round_size = max(
                1, min(max_round_size, 1 + state.episode_count, work_left // options.min_length)
            )
            length = _compute_episode_length(options, state.is_exact, state.work, max_round_size)
            work = max(min(length, work_left / round_size), 1)
            seconds = max(
                progress.time_left / math.ceil(round_size / self.worker_count), _MIN_SECONDS
            )
            indices = range(state.episode_count, state.episode_count + round_size)
            tasks = [
                WorkerTask(problem_index, state, episode_index, work, seconds)
                for episode_index in indices
            ]
            for result in self.map(
                run_worker_task, tasks, names=[(problem_index, index) for index in indices]
            ):
                progress.merge_result(result)
            progress.review_state()

    def _run_asynchronously(self, problem_index: int, progress: SearchProgress) -> None:
        """Give each worker its next task as soon as it returns, from the latest hall of fame."""
        options, indices = progress.options.schedule, count(progress.state.episode_count)

        def create_task() -> WorkerTask | None:
            if not progress.is_running:
                return None
            state, worker_count = progress.state, self.worker_count
            duration = min(
                options.remote_task_fraction * state.seconds, options.remote_task_seconds
            )
            duration = max(duration, options.seconds_per_result * worker_count)
            seconds = max(progress.time_left, _MIN_SECONDS)
            return WorkerTask(
                problem_index,
                state,
                next(indices),
                math.inf,
                seconds,
                worker_count,
                duration * self.is_remote,
            )

        def is_overdue() -> bool:
            grace = options.grace_seconds + options.seconds_per_result * self.worker_count
            return bool(progress.state.hall_of_fame) and progress.time_left < -grace

        for result in self.stream(run_worker_task, create_task, is_overdue):
            progress.merge_result(result)
            progress.review_state()
            if progress.state.is_finished:
                break


@dataclass(frozen=True)
class WorkerTask:
    """One episode, or as many as start within `duration` seconds, with a local hall of fame."""

    problem_index: int
    state: SearchState
    episode_index: int
    work: float
    seconds: float
    worker_count: int = 1
    duration: float = 0.0


def run_worker_task(contexts: ContextCache, task: WorkerTask) -> EpisodeResult:
    prepare_kernels()
    start, context, state = perf_counter(), contexts[task.problem_index], task.state
    initial, weights_id = state.hall_of_fame, None
    if (weighted := state.weighted) and task.episode_index % 2 and not state.is_exact:
        context = reweight_context(context, weighted)
        initial, weights_id = weighted.hall_of_fame, weighted.start_work
    hall_of_fame, work = initial, 0.0
    for repeat in count():
        seconds = max(task.seconds - (perf_counter() - start), _MIN_SECONDS)
        if (length := task.work) == math.inf:
            total_work = state.work + task.worker_count * work
            length = _compute_episode_length(
                context.options.schedule, state.is_exact, total_work, task.worker_count
            )
        episode_index = task.episode_index + (repeat << _REPEAT_SHIFT)  # unique among all tasks
        request = EpisodeRequest(
            state.seed, episode_index, hall_of_fame, length, seconds, state.strategy_records
        )
        result = run_episode(context, request)
        if not task.duration:
            return dataclasses.replace(result, weights_id=weights_id)
        hall_of_fame = update_hall_of_fame(
            hall_of_fame, result.individuals, context.options.hall_of_fame
        )
        work += result.work
        is_over = perf_counter() - start >= min(task.duration, task.seconds)
        if is_over or any(individual.is_exact for individual in hall_of_fame):
            break
    known_ids = set(map(id, initial))
    found = tuple(individual for individual in hall_of_fame if id(individual) not in known_ids)
    return EpisodeResult(found, work, weights_id)


def _compute_episode_length(
    options: ScheduleOptions, is_exact: bool, work: float, worker_count: int
) -> float:
    """Return the length of the next episode, which grows with the `work` done."""
    if is_exact:
        return options.simplification_length
    max_length = max(
        options.usual_length, min(options.max_length, work / options.min_episode_count)
    )
    return min(options.min_length + work / (options.ramp_rounds * worker_count), max_length)


class SearchProgress:
    """The state of a running search, with its deadline and its termination rule."""

    def __init__(
        self,
        context: SearchContext,
        state: SearchState,
        start: float,
        budget: Budget,
        observe: Callable[[SearchState], None] | None,
    ) -> None:
        self.options, self._context = context.options, context
        self.state = self._checked_state = state
        self._observe, self._stalled_work = observe, 0
        self._origin = start - state.seconds
        self._deadline = math.inf if budget.seconds is None else start + budget.seconds
        # The first checkpoint of a large table can take longer than the entire budget.
        self._observer_allowance = _MAX_OBSERVER_FRACTION * (budget.seconds or 0.0)
        self._observer_seconds = 0.0

    @property
    def time_left(self) -> float:
        extension = max(self._observer_seconds - self._observer_allowance, 0.0)
        return self._deadline + extension - perf_counter()

    @property
    def is_running(self) -> bool:
        return not self.state.is_finished and (
            self.time_left > 2 * _MIN_SECONDS or not self.state.hall_of_fame
        )

    def merge_result(self, result: EpisodeResult) -> None:
        options, weighted = self.options.hall_of_fame, self.state.weighted
        individuals = result.individuals
        if result.weights_id is not None:  # an exact fit is exact with any weights
            individuals = tuple(entry for entry in individuals if entry.is_exact)
        if weighted and result.weights_id == weighted.start_work and not individuals:
            merged = update_hall_of_fame(weighted.hall_of_fame, result.individuals, options)
            weighted = replace(weighted, hall_of_fame=merged)
        records, adaptation = self.state.strategy_records, self.options.adaptation
        if result.strategies is not None and result.weights_id is None:
            is_success = is_front_improved(self.state.hall_of_fame, individuals, adaptation)
            records = update_records(
                records, result.strategies, result.work, is_success, adaptation
            )
        self.state = state = replace(
            self.state,
            strategy_records=records,
            hall_of_fame=update_hall_of_fame(self.state.hall_of_fame, individuals, options),
            weighted=weighted,
            episode_count=self.state.episode_count + 1,
            work=self.state.work + math.ceil(result.work),
            seconds=perf_counter() - self._origin,
        )
        if self._observe is not None and state.hall_of_fame:
            start = perf_counter()
            self._observe(state)
            self._observer_seconds += perf_counter() - start

    def review_state(self) -> None:
        """Update the noise model when due, and finish once more work would change nothing."""
        options, state, previous = self.options.schedule, self.state, self._checked_state
        is_exhausted = state.episode_count >= options.max_attempts
        if is_exhausted and not state.hall_of_fame:
            raise InputError(
                "The relation is undefined on some rows for every start that was tried."
            )
        complexity = get_exact_complexity(state.hall_of_fame)
        saving = get_exact_complexity(previous.hall_of_fame) - complexity
        is_stalled = not saving >= options.min_simplification  # NaN without an exact fit
        self._stalled_work = self._stalled_work + state.work - previous.work if is_stalled else 0
        if self._context.template.slots:
            excess = max(complexity - options.final_complexity, 0)
            allowance = excess**options.simplification_exponent / options.simplification_divisor
            allowance += options.definition_work * bool(self._context.constraints.definitions)
            is_finished = self._stalled_work >= allowance
        else:
            is_finished = bool(state.hall_of_fame) and (state.is_exact or is_exhausted)
        if is_reweighting_due(self._context, previous, state):
            state = update_weighted_search(self._context, state)
        self.state = self._checked_state = replace(state, is_finished=is_finished)
