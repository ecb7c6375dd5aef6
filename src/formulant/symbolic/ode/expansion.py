"""One task of the structure search: propose the neighbours of a system, and fit them."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Literal

import numpy as np

from formulant.arrays import Floats
from formulant.formula.expression import Number, count_nodes
from formulant.symbolic.ode.constraints import constrain_coefficients
from formulant.symbolic.ode.experiments import Measurements
from formulant.symbolic.ode.fitting import GAINS, TrajectoryFit, TrajectoryFitter, join_unknowns
from formulant.symbolic.ode.library import TermLibrary
from formulant.symbolic.ode.multistart import Multistart
from formulant.symbolic.ode.noise import compute_weights, estimate_noise
from formulant.symbolic.ode.proposals import Linearization, Proposal
from formulant.symbolic.ode.smoothing import estimate_states
from formulant.symbolic.ode.structures import (
    Candidate,
    StructureSpace,
    Term,
    format_key,
    release_coefficients,
)

Seed = Literal["linear", "smoothed", "interpolated"]

_MIN_QUADRATURE_ROWS = 200
_CHILD_COUNT, _SEED_CHILD_COUNT = 14, 24
_PROMISING_NATS = 25.0  # a fit within this of the best gets lower gains
_CONSTRAINED_NATS = 6.0  # and constraints, if they would bring it within this
_RETRY_NATS = 15.0  # a structure is fitted again if it is predicted to be this much better
_LINEAR_SEED_ROUNDS = 4
_WORK_PER_FUNCTION, _WORK_PER_RESPONSE = 6.0, 2e-5


class SearchContext:
    """What all tasks of a search share."""

    def __init__(self, space: StructureSpace, data: Measurements, max_size: float) -> None:
        self.space, self.data, self.max_size = space, data, max_size

    @cached_property
    def library(self) -> TermLibrary:
        return TermLibrary(self.space)

    @cached_property
    def fine_data(self) -> Measurements:
        return self.data.subdivide(_MIN_QUADRATURE_ROWS)


@dataclass(frozen=True)
class ExpansionRequest:
    parent: Candidate | Seed
    known_lengths: Mapping[str, float]
    """By key, the description length that a structure had, or was predicted to have."""
    best_length: float
    seconds: float
    seed: int
    bodies: tuple[Proposal, ...] = ()
    """To try instead of those that the linearisation proposes."""


@dataclass(frozen=True)
class ExpansionResult:
    candidates: list[Candidate]
    known_lengths: dict[str, float]
    work: float


def run_expansion(context: SearchContext, request: ExpansionRequest) -> ExpansionResult:
    expansion = _Expansion(context, request)
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        expansion.run()
    candidates = [item for item in expansion.candidates if item.size <= context.max_size]
    return ExpansionResult(candidates, expansion.known_lengths, expansion.fitter.work)


class _Expansion:
    def __init__(self, context: SearchContext, request: ExpansionRequest) -> None:
        self._context, self._request, self._space = context, request, context.space
        self._deadline = perf_counter() + request.seconds
        self._best_length = request.best_length
        self.fitter = TrajectoryFitter(context.data)
        self.candidates: list[Candidate] = []
        self.known_lengths: dict[str, float] = {}

    def run(self) -> None:
        parent = self._request.parent
        if isinstance(parent, Candidate):
            self._expand_candidate(parent)
        elif parent == "linear":
            self._fit_linear_system()
        else:
            self._expand_smoother(is_smoothed=parent == "smoothed")

    def _fit_linear_system(self) -> TrajectoryFit | None:
        """Fit the system whose functions are linear, which needs no estimate of the states."""
        terms = [
            Term.from_shape(function, shape.text)
            for function, shapes in enumerate(self._space.shapes)
            for shape in shapes
            if shape.text in self._space.arguments
        ]
        rng = np.random.default_rng(self._request.seed)
        search = Multistart(self._space.build_system(terms), self.fitter, rng)
        search.search(lambda: search.round_count >= _LINEAR_SEED_ROUNDS or self._is_timed_out)
        for fit in search.best_fits:
            self.candidates.append(self._space.record_fit(terms, fit))
        return search.best

    def _expand_smoother(self, is_smoothed: bool) -> None:
        context, template = self._context, self._space.template
        data, values = context.fine_data, {}
        if template.parameters:
            if (linear := self._fit_linear_system()) is None:
                return
            values = {name: linear.values[name] for name in template.parameters}
        states = estimate_states(data, is_smoothed=is_smoothed)[0]
        initial_states, gain = states[data.grid.offsets[:-1]], GAINS[int(is_smoothed)]
        zero_system = dataclasses.replace(
            template, right_sides=(Number(0.0),) * len(template.states)
        )
        fit = TrajectoryFitter(data).fit_system(zero_system, initial_states, gain, max_iterations=0)
        if fit is None:
            return
        fraction = estimate_noise(data, states).constant_fraction if is_smoothed else 1.0
        fit = dataclasses.replace(fit, weights=compute_weights(data, states, max(fraction, 0.01)))
        linearization = Linearization.from_smoother(context.library, values, fit, states)
        for proposal in _combine_proposals(self._propose_bodies(linearization)):
            if not (self.candidates and self._is_timed_out):
                start = values | proposal.values
                self._fit_structure(proposal.terms, start, initial_states, gain, None)

    def _expand_candidate(self, parent: Candidate) -> None:
        system, unknowns = self._space.restore_unknowns(parent)
        fit = self.fitter.fit_system(system, unknowns, parent.gain, max_iterations=0)
        if fit is None:
            return
        proposals = list(self._request.bodies) or self._propose_neighbors(parent, fit)
        released, values = release_coefficients(parent)
        child_count = 0
        for proposal in proposals:
            kept = (term for term in released if term.function not in proposal.functions)
            terms = sorted([*kept, *proposal.terms])
            key, predicted = format_key(terms), parent.description_length + proposal.length_change
            known = self.known_lengths.get(key, self._request.known_lengths.get(key, math.inf))
            if predicted > known - _RETRY_NATS or key == parent.key:
                continue
            if child_count == _CHILD_COUNT or self._is_timed_out:
                break
            child_count += 1
            self.known_lengths[key] = predicted
            start = values | proposal.values
            self._fit_structure(terms, start, fit.initial_states, parent.gain, fit)

    def _propose_neighbors(self, parent: Candidate, fit: TrajectoryFit) -> list[Proposal]:
        """Return the proposals in the order in which to try them."""
        fitter = TrajectoryFitter(self._context.fine_data)
        fine = fitter.fit_system(
            fit.system, fit.unknowns, fit.gain, tolerance=fit.tolerance, max_iterations=0
        )
        self.fitter.work += fitter.work
        if fine is None:
            return []
        lists = self._propose_bodies(
            Linearization.from_fit(self._context.library, parent.terms, fine)
        )
        improvements = [items[:1] for items in lists if items and items[0].length_change < 0]
        proposals = _combine_proposals(improvements) if len(improvements) > 1 else []
        # The best smaller body of each function fills the front, and undoes needless terms.
        for function, items in enumerate(lists):
            size = sum(term.function == function for term in parent.terms)
            proposals += [item for item in items if len(item.terms) < size][:1]
        return proposals + sorted((p for items in lists for p in items), key=_get_length_change)

    def _propose_bodies(self, linearization: Linearization) -> list[list[Proposal]]:
        for instances in self._context.library.instances:
            response_count = linearization.states.size * len(instances)
            self.fitter.work += _WORK_PER_FUNCTION + _WORK_PER_RESPONSE * response_count
        return list(map(linearization.propose_bodies, range(len(self._space.shapes))))

    def _fit_structure(
        self,
        terms: Sequence[Term],
        values: dict[str, float],
        initial_states: Floats,
        gain: float,
        reference: TrajectoryFit | None,
    ) -> None:
        space, fitter = self._space, self.fitter
        system = space.build_system(terms)
        # Constraints can remove a coefficient and its product from each term.
        if sum(map(count_nodes, system.right_sides)) - 2 * len(terms) > self._context.max_size:
            return
        unknowns = join_unknowns(system, initial_states, values)
        fit = fitter.fit_system(system, unknowns, gain, reference, max_iterations=8)
        if fit is None and gain < GAINS[0]:
            fit = fitter.fit_system(system, unknowns, GAINS[0], reference, max_iterations=8)
        if fit is None:
            return
        records = [space.record_fit(terms, fit)]
        if records[0].description_length < self._best_length + _PROMISING_NATS * (1 + 2 * fit.gain):
            if records[0].description_length < self._best_length:  # its weights may differ
                fit = fitter.refit_system(fit, fit.gain) or fit
            fits = fitter.lower_gain(fit)
            best = min(fits, key=lambda item: item.description_length)
            records = list(self._record_fits(terms, [best, *(f for f in fits if f.gain == 0)]))
        self.candidates += records
        length, key = min(record.description_length for record in records), format_key(terms)
        if records[0].size <= self._context.max_size:
            self._best_length = min(self._best_length, length)
        self.known_lengths[key] = min(length, self.known_lengths.get(key, math.inf))

    def _record_fits(
        self, terms: Sequence[Term], fits: Sequence[TrajectoryFit]
    ) -> Iterator[Candidate]:
        for fit in dict.fromkeys(fits):
            record = self._space.record_fit(terms, fit)
            excess = record.description_length - self._best_length
            constrained, values, saving = constrain_coefficients(terms, fit)
            if saving > max(excess - _CONSTRAINED_NATS, 0):
                system = self._space.build_system(constrained)
                unknowns = join_unknowns(system, fit.initial_states, values)
                if refitted := self.fitter.fit_system(system, unknowns, fit.gain, fit):
                    other = self._space.record_fit(constrained, refitted)
                    record = min(record, other, key=lambda item: item.description_length)
            yield record

    @property
    def _is_timed_out(self) -> bool:
        return perf_counter() > self._deadline


def _get_length_change(proposal: Proposal) -> float:
    return proposal.length_change


def _combine_proposals(lists: Sequence[Sequence[Proposal]]) -> list[Proposal]:
    """Return the best combinations of one proposal from each list, and the best of each size."""
    combined = [Proposal(0.0, (), (), {})]
    for proposals in filter(None, lists):
        combined = sorted(
            (
                Proposal(
                    first.length_change + second.length_change,
                    first.functions + second.functions,
                    first.terms + second.terms,
                    first.values | second.values,
                )
                for first in combined
                for second in proposals
            ),
            key=_get_length_change,
        )
        best_by_size = {len(item.terms): item for item in reversed(combined)}
        others = (item for item in combined if item is not best_by_size[len(item.terms)])
        combined = [*sorted(best_by_size.values(), key=_get_length_change), *others]
        combined = combined[:_SEED_CHILD_COUNT]
    return combined
