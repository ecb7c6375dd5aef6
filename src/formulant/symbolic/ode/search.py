"""The best-first search for the structure of a system, ranked by description length."""

import math
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter

import msgspec
import numpy as np
from msgspec.structs import replace

from formulant.errors import InputError
from formulant.execution.blas import limit_blas_threads
from formulant.execution.budget import Budget
from formulant.execution.pool import Jobs, TaskPool
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import get_column_names, get_parameter_names
from formulant.formula.parsing import parse_expression
from formulant.symbolic.ode.expansion import (
    ExpansionRequest,
    ExpansionResult,
    SearchContext,
    Seed,
    run_expansion,
)
from formulant.symbolic.ode.experiments import Measurements
from formulant.symbolic.ode.formula_terms import search_formulas
from formulant.symbolic.ode.proposals import Proposal
from formulant.symbolic.ode.structures import Candidate, StructureSpace
from formulant.symbolic.ode.system import System
from formulant.symbolic.ode.terms import Shape, list_shapes
from formulant.symbolic.ode.warm_up import prepare_kernels
from formulant.symbolic.search import SearchConstraints

_ROUND_SIZE = 2  # parents; under a budget of time, at least one for each worker
_ARCHIVE_SIZE = 150
_REVISIT_NATS = 3.0  # added to a parent's priority for each expansion
_MIN_IMPROVEMENT_NATS = 0.5
# Once the best system is adequate, this many expansions without a better one end the search.
_MAX_STALLED_EXPANSIONS = 40
_FORMULA_START_FRACTION, _FORMULA_FRACTION = 0.3, 0.12  # of the budget
_MAX_FORMULA_WORK_PER_STATE = 2000


class SystemSearchState(msgspec.Struct, frozen=True):
    candidates: tuple[Candidate, ...] = ()
    """In ascending order of description length."""
    known_lengths: dict[str, float] = {}
    expansion_counts: dict[str, int] = {}
    searched_shapes: tuple[tuple[int, Shape], ...] | None = None
    """What the formula search added to each function's library. None until it has run."""
    stalled_count: int = 0
    work: float = 0.0
    seconds: float = 0.0

    @property
    def is_stalled(self) -> bool:
        is_adequate = bool(self.candidates) and self.candidates[0].is_adequate
        return is_adequate and self.stalled_count >= _MAX_STALLED_EXPANSIONS


class SystemSearch:
    """Searches for the unknown functions of `template`. `state` is consistent at any moment."""

    def __init__(
        self,
        template: System,
        data: Measurements,
        state: SystemSearchState,
        constraints: SearchConstraints,
    ) -> None:
        self._template, self._data, self._constraints = template, data, constraints
        self.state = replace(state, stalled_count=0)
        self._library_shapes = [
            [shape for shape in shapes if _is_allowed(shape, constraints)]
            for shapes in _list_library_shapes(template, data)
        ]
        self.space = self._build_space(state.searched_shapes or ())

    @limit_blas_threads()
    def advance(self, budget: Budget, seed: int, jobs: Jobs, observe: Callable[[], None]) -> None:
        """Spend `budget`, or less if the search stalls. Call `observe` after each round."""
        self._budget, self._seed, self._observe = budget, seed, observe
        self._start_time, self._start_state = perf_counter(), self.state
        if self.state.searched_shapes is None:
            self._run_rounds(jobs, _FORMULA_START_FRACTION)
            self._run_rounds(jobs, 1.0, self._search_formulas(jobs))
        else:
            self._run_rounds(jobs, 1.0)

    def _run_rounds(self, jobs: Jobs, end_fraction: float, bodies: Sequence[Proposal] = ()) -> None:
        context = SearchContext(self.space, self._data, self._constraints.max_size or math.inf)
        with TaskPool(context, jobs=jobs, warm_up=prepare_kernels) as pool:
            if not self.state.candidates:
                self._run_round(pool, self._list_seeds())
            if not self.state.candidates:
                raise InputError(
                    "No system that was tried can be integrated through the data"
                    + (" within `max_size`." if self._constraints.max_size else ".")
                )
            for function in sorted({body.functions for body in bodies}):
                function_bodies = tuple(body for body in bodies if body.functions == function)
                self._run_round(pool, self.state.candidates[:1], function_bodies)
            while self._spent_fraction < end_fraction and not self.state.is_stalled:
                size = _ROUND_SIZE if self._budget.work else max(_ROUND_SIZE, pool.worker_count)
                self._run_round(pool, self._select_parents(size))

    def _list_seeds(self) -> list[Seed]:
        is_observed = not np.isnan(self._data.first_observations).any()
        return ["smoothed", "interpolated"] if is_observed else ["linear"]

    def _select_parents(self, count: int) -> list[Candidate]:
        counts = self.state.expansion_counts
        best_by_key = {item.key: item for item in reversed(self.state.candidates)}
        ranked = sorted(
            best_by_key.items(),
            key=lambda pair: (
                pair[1].description_length + _REVISIT_NATS * counts.get(pair[0], 0) ** 2
            ),
        )
        return [candidate for _, candidate in ranked[:count]]

    def _run_round(
        self,
        pool: TaskPool[SearchContext],
        parents: Sequence[Candidate | Seed],
        bodies: tuple[Proposal, ...] = (),
    ) -> None:
        state = self.state
        best_length = state.candidates[0].description_length if state.candidates else math.inf
        seconds = (self._budget.seconds or math.inf) - (perf_counter() - self._start_time)
        seconds /= math.ceil(len(parents) / pool.worker_count)
        requests = [
            ExpansionRequest(parent, state.known_lengths, best_length, seconds, self._seed, bodies)
            for parent in parents
        ]
        state = _merge_results(state, list(pool.map(run_expansion, requests)))
        counts = dict(state.expansion_counts)
        for key in (p.key for p in parents if isinstance(p, Candidate) and not bodies):
            counts[key] = counts.get(key, 0) + 1
        is_improved = any(
            item.description_length < best_length - _MIN_IMPROVEMENT_NATS
            for item in state.candidates[:1]
        )
        self.state = replace(
            state,
            expansion_counts=counts,
            stalled_count=0 if is_improved else state.stalled_count + len(parents),
            seconds=self._start_state.seconds + perf_counter() - self._start_time,
        )
        if state.candidates:
            self._observe()

    def _search_formulas(self, jobs: Jobs) -> list[Proposal]:
        """Extend the library by the terms of searched formulas, and return those formulas."""
        if self._spent_fraction > 1 - _FORMULA_FRACTION:
            return []
        budget = self._budget.split(fraction=_FORMULA_FRACTION)
        max_work = _MAX_FORMULA_WORK_PER_STATE * len(self._template.states)
        budget = Budget(
            budget.seconds and min(budget.seconds, max_work / 1000),
            budget.work and min(budget.work, max_work),
        )
        found = list(
            search_formulas(self.space, self._data, self._constraints, budget, self._seed, jobs)
        )
        shapes = {
            (body.functions[0], shape.text): shape
            for body, body_shapes in found
            for shape in body_shapes
        }
        searched = tuple((function, shape) for (function, _), shape in shapes.items())
        self.space = self._build_space(searched)
        work = self.state.work + (budget.work or 1000 * (budget.seconds or 0))
        self.state = replace(self.state, searched_shapes=searched, work=work)
        return [body for body, _ in found]

    def _build_space(self, searched: Iterable[tuple[int, Shape]]) -> StructureSpace:
        shapes = [{shape.text: shape for shape in items} for items in self._library_shapes]
        known = {text: shape for items in shapes for text, shape in items.items()}
        for function, shape in searched:
            shapes[function].setdefault(shape.text, known.get(shape.text, shape))
        return StructureSpace(self._template, [list(items.values()) for items in shapes])

    @property
    def _spent_fraction(self) -> float:
        seconds, work = perf_counter() - self._start_time, self.state.work - self._start_state.work
        budget = self._budget
        return max(seconds / (budget.seconds or math.inf), work / (budget.work or math.inf))


def _merge_results(
    state: SystemSearchState, results: Sequence[ExpansionResult]
) -> SystemSearchState:
    """Keep the best candidates, and those of each size that run freely, for the front."""
    known_lengths = dict(state.known_lengths)
    for key, length in (pair for result in results for pair in result.known_lengths.items()):
        known_lengths[key] = min(length, known_lengths.get(key, math.inf))
    found = [*state.candidates, *(item for result in results for item in result.candidates)]
    found = [item for item in found if math.isfinite(item.description_length)]
    distinct: dict[tuple[str, bool], Candidate] = {}
    for item in sorted(found, key=lambda item: item.description_length):
        distinct.setdefault((item.key, item.gain == 0), item)
    best_by_size = {(item.size, item.gain == 0): item for item in reversed(distinct.values())}
    candidates = tuple(
        item
        for rank, item in enumerate(distinct.values())
        if rank < _ARCHIVE_SIZE or item is best_by_size[item.size, item.gain == 0]
    )
    work = state.work + sum(result.work for result in results)
    return replace(state, candidates=candidates, known_lengths=known_lengths, work=work)


def _is_allowed(shape: Shape, constraints: SearchConstraints) -> bool:
    return constraints.operators is None or constraints.allows(parse_expression(shape.text))


def _list_library_shapes(template: System, data: Measurements) -> list[list[Shape]]:
    """An argument that cannot be evaluated on the observations may take values of either sign."""
    observations, scales = data.grid.observations, data.grid.scales
    columns = dict(zip(template.states, observations.T, strict=True))
    columns |= zip(template.drivers, data.grid.drivers[:, :, 0].T, strict=True)
    arguments, samples = StructureSpace(template, []).arguments, {}
    for name, argument in arguments.items():
        values = np.array([np.nan])
        if get_column_names(argument) and not get_parameter_names(argument):
            values = evaluate(argument, columns)
        values = values[np.isfinite(values)]
        samples[name] = values if len(values) else np.array([-1, 1]) * scales.max()
    return [
        list_shapes(
            {name: samples[name] for name in arguments if arguments[name] in call.arguments}
        )
        for call in template.functions
    ]
