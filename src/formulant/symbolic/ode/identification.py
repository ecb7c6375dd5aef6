"""Identify a system: search for its structure or for its parameters, and build the front."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np
from msgspec.structs import replace

from formulant.errors import InputError
from formulant.execution.blas import limit_blas_threads
from formulant.execution.budget import Budget
from formulant.execution.pool import Jobs
from formulant.metrics import find_pareto_front
from formulant.symbolic.ode import slopes
from formulant.symbolic.ode.experiments import Experiment, Measurements
from formulant.symbolic.ode.fitting import GAINS, TrajectoryFit, TrajectoryFitter, join_unknowns
from formulant.symbolic.ode.identified import IdentifiedSystem
from formulant.symbolic.ode.multistart import Multistart
from formulant.symbolic.ode.pruning import iter_pruned_candidates
from formulant.symbolic.ode.sampling import sample_experiments
from formulant.symbolic.ode.search import SystemSearch, SystemSearchState
from formulant.symbolic.ode.structures import Candidate
from formulant.symbolic.ode.system import System
from formulant.symbolic.ode.warm_up import prepare_kernels
from formulant.symbolic.search import SearchConstraints
from formulant.symbolic.search import prepare_kernels as prepare_formula_kernels

_SEARCH_FRACTION = 0.92  # of a budget of time; the rest is for the front
_FINAL_STEP_FACTOR = 5  # the last fits may take more steps than those of the search
_MIN_FRONT_NATS = 2.0  # by which a system must fit better than the smaller ones
_MAX_FRONT_SIZE = 12
# If the best free simulation leaves a larger error, and a filter is better by these nats, then no
# system follows the data over its whole length, as in chaos.
_MAX_FREE_ERROR, _MIN_FILTER_NATS = 0.45, 10.0
_SLOPE_ROUND = 2  # after this many rounds without agreement, slopes give a start


@dataclass(frozen=True)
class SystemFront:
    systems: list[IdentifiedSystem]  # in ascending order of size
    recommended: IdentifiedSystem


class Identification:
    """Finds the unknown functions and parameters of `template`. `state` can be stored."""

    def __init__(
        self,
        template: System,
        experiments: Sequence[Experiment],
        state: SystemSearchState,
        constraints: SearchConstraints,
    ) -> None:
        self._sample = sample_experiments(experiments)
        self._data = self._sample_data = Measurements(experiments)
        if list(self._sample.values()) != list(experiments):
            self._sample_data = Measurements(list(self._sample.values()), self._data.grid.scales)
        self._template = template
        self._search = SystemSearch(template, self._sample_data, state, constraints)
        self.is_confirmed = True
        """False if the budget ended before enough starts agreed on a template's parameters."""

    @property
    def state(self) -> SystemSearchState:
        return self._search.state

    def run(self, budget: Budget, seed: int, jobs: Jobs, observe: Callable[[], None]) -> None:
        prepare_kernels()
        budget = Budget(budget.seconds and _SEARCH_FRACTION * budget.seconds, budget.work)
        if self._template.functions:
            prepare_formula_kernels()
            self._search.advance(budget, seed, jobs, observe)
        else:
            self._search_parameters(budget, seed)

    @limit_blas_threads()
    @np.errstate(all="ignore")
    def build_front(self, *, prefers_simulation: bool, is_quick: bool = False) -> SystemFront:
        """With `prefers_simulation`, judge by the free simulation if any follows the data.

        If `is_quick`, return only the best system, as the search left it.
        """
        best = self.state.candidates[0]
        if is_quick and (systems := self._complete_candidates([best], best.gain)):
            return SystemFront(systems, systems[0])
        gain = 0.0 if prefers_simulation and self._is_simulation_adequate() else best.gain
        systems = self._complete_candidates(self._list_shortlist(gain), gain)
        if not systems:
            raise InputError("No system that was found can be integrated through all the data.")
        recommended = min(systems, key=lambda system: system.description_length)
        front = find_pareto_front(
            systems,
            size=lambda system: system.size,
            error=lambda system: system.error,
            relative_tolerance=0.01,
            keep=lambda system: system is recommended,
        )
        fitter = TrajectoryFitter(self._data, _FINAL_STEP_FACTOR)
        finished = [system.finalize_constants(fitter, system is recommended) for system in front]
        return SystemFront(finished, finished[front.index(recommended)])

    def _search_parameters(self, budget: Budget, seed: int) -> None:
        template, state, start_time = self._template, self.state, perf_counter()
        fitter = TrajectoryFitter(self._sample_data, _FINAL_STEP_FACTOR)
        search = Multistart(template, fitter, np.random.default_rng([seed, int(state.work)]))

        def is_finished() -> bool:
            seconds = perf_counter() - start_time
            is_timed_out = seconds >= (budget.seconds or math.inf)
            return search.is_confirmed or is_timed_out or fitter.work >= (budget.work or math.inf)

        try:
            for candidate in state.candidates:
                search.descend_from(
                    self._search.space.restore_unknowns(candidate)[1], candidate.gain
                )
            if starts := {k: v.start for k, v in template.options.items() if v.start is not None}:
                search.add_guess(starts)
            search.search(lambda: is_finished() or search.round_count == _SLOPE_ROUND)
            if not is_finished() and (guess := slopes.match_slopes(template, fitter.data, seed)):
                fitter.work += slopes.WORK
                search.add_guess(guess)
            if not is_finished():
                search.search(is_finished)
        finally:
            candidates = tuple(self._search.space.record_fit((), fit) for fit in search.best_fits)
            self._search.state = replace(
                state,
                candidates=candidates or state.candidates,
                work=state.work + fitter.work,
                seconds=state.seconds + perf_counter() - start_time,
            )
        if search.best is None:
            raise InputError(
                "The system is undefined or diverges for all parameter values that were tried."
                " Give starting values or bounds in `parameters`."
            )
        self.is_confirmed = search.is_confirmed

    def _is_simulation_adequate(self) -> bool:
        best = self.state.candidates[0]
        if best.gain == 0:
            return True
        shortlist = self._complete_candidates(self._list_shortlist(0.0)[-3:], 0.0)
        is_close = any(
            item.description_length < best.description_length + _MIN_FILTER_NATS
            for item in self.state.candidates
            if item.gain == 0
        )
        return is_close or any(system.error < _MAX_FREE_ERROR for system in shortlist)

    def _list_shortlist(self, gain: float) -> list[Candidate]:
        """Return the best at `gain`, those that fit best for their size, and the best overall."""
        candidates = self.state.candidates
        best = next((item for item in candidates if item.gain == gain), candidates[0])
        pruned = iter_pruned_candidates(
            self._search.space, TrajectoryFitter(self._sample_data), best
        )
        front = find_pareto_front(
            [*candidates, *pruned],
            size=lambda item: item.size,
            error=lambda item: item.deviance,
            absolute_tolerance=_MIN_FRONT_NATS,
            keep=lambda item: item is best,
        )
        smaller = [item for item in front if item.size < best.size]
        larger = [item for item in front if item.size > best.size][: _MAX_FRONT_SIZE // 4]
        stride = math.ceil(len(smaller) / (_MAX_FRONT_SIZE - len(larger) - 1)) or 1
        overall = [candidates[0]] * (candidates[0].key != best.key)
        return [*smaller[::-stride], *larger, *overall, best]

    def _complete_candidates(
        self, candidates: Sequence[Candidate], gain: float
    ) -> list[IdentifiedSystem]:
        space = self._search.space
        fits = ((item.terms, self._fit_all_rows(item, gain)) for item in candidates)
        return [IdentifiedSystem(space, terms, fit) for terms, fit in fits if fit]

    def _fit_all_rows(self, candidate: Candidate, gain: float) -> TrajectoryFit | None:
        system, unknowns = self._search.space.restore_unknowns(candidate)
        fitter, first_gain = TrajectoryFitter(self._data, _FINAL_STEP_FACTOR), candidate.gain
        if self._sample_data is not self._data:
            sampled, first = np.array(candidate.initial_states), self._data.first_observations
            initial_states = np.where(np.isnan(first), np.median(sampled, axis=0), first)
            initial_states[list(self._sample)] = sampled
            unknowns = join_unknowns(system, initial_states, candidate.values)
            if self._sample_data.duration < 0.9 * self._data.duration:  # the phase may drift
                first_gain = max(first_gain, GAINS[-2])
        # A fit without iterations supplies the weights.
        fit = fitter.fit_system(system, unknowns, max(first_gain, gain), max_iterations=0)
        for next_gain in (item for item in GAINS if gain <= item <= max(first_gain, gain)):
            fit = fit and fitter.refit_system(fit, next_gain)
        return fit
