"""One independent search for candidate members, and the selection among those of many searches."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from formulant.arrays import Floats
from formulant.ensemble.aggregation import Average
from formulant.ensemble.designs import Sample
from formulant.ensemble.link_functions import Link
from formulant.errors import InputError
from formulant.execution.budget import Budget
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Apply, Expression, get_column_names, walk
from formulant.formula.operators import PERIODIC_OPERATORS
from formulant.metrics import find_pareto_front
from formulant.symbolic.model import get_evaluation_columns
from formulant.symbolic.search import (
    DEFAULT_OPERATORS,
    SearchState,
    advance_search,
    build_pareto_front,
    fit_constants,
)
from formulant.symbolic.search import Candidate as FrontEntry
from formulant.validation.cross_validation import Fold

_CANDIDATES_PER_SEARCH = 3

_MAX_MEMBER_COUNT = 9
_MAX_SHORTLIST_LENGTH = 18
# The nats per row by which a member's description may be longer than the best one. In a median, its
# squared error may so be twice the best one's. A mean also gains from weaker members.
_ROW_TOLERANCES = {"median": 0.35, "mean": 1.0}
_MAX_SAMPLING_TOLERANCE = 15  # in nats, and at most half the row count: a lead is partly noise
_RARE_INPUT_FRACTION = 1 / 3  # an input in less of the shortlist must save `_RARE_INPUT_LENGTH`
_RARE_INPUT_LENGTH = 5


@dataclass(frozen=True)
class MemberSearch:
    """The options of one search in each fold."""

    link: Link
    seeds: tuple[int, ...]
    """One for each fold."""
    budget: Budget
    allows_periodic: bool
    """Whether the default operators include the periodic ones, which readily fit noise."""
    guesses: tuple[Expression, ...]


@dataclass(frozen=True)
class Candidate:
    expression: Expression
    residuals: Floats
    description_length: float
    """In nats, by the criterion that also ranks the formulas of `fit`."""


@dataclass(frozen=True)
class MemberSearchResult:
    """The formulas at the knee of one search's Pareto front, for the transformed target."""

    candidates: list[Candidate]
    """Fitted to the fold's training rows only."""
    refitted: list[Candidate]
    """The same formulas, fitted to all rows."""
    front: list[Expression]
    work: int


def search_members(designs: Sample, fold: Fold[MemberSearch]) -> MemberSearchResult:
    search, link = fold.variant, fold.variant.link
    all_rows = Sample(designs.table, link.transform_problem(designs.problem))
    training = all_rows.take(fold.split.training)
    constraints = training.problem.constraints
    constraints = replace(constraints, guesses=constraints.guesses + search.guesses)
    if constraints.operators is None and not search.allows_periodic:
        operators = {
            name: cost for name, cost in DEFAULT_OPERATORS.items() if name not in PERIODIC_OPERATORS
        }
        constraints = replace(constraints, operators=operators)
    problem = replace(training.problem, constraints=constraints)
    state = advance_search(problem, SearchState(search.seeds[fold.index]), search.budget)
    state = _drop_dominated(state)
    entries = _list_front_entries(Sample(training.table, problem), state)
    candidates = refitted = _build_candidates(training, entries)
    if len(training) < len(all_rows):
        refitted = []
        with suppress(InputError):  # every formula may be undefined on a held-out row
            complete = Sample(all_rows.table, replace(all_rows.problem, constraints=constraints))
            refitted = _build_candidates(all_rows, _list_front_entries(complete, state))
    front = [entry.expression for entry in entries]
    return MemberSearchResult(candidates, refitted, front, state.work)


def select_members(candidates: Sequence[Candidate], average: Average) -> list[Expression]:
    """Select the best candidate, then those near it with the least correlated residuals."""
    if not candidates:
        raise InputError(
            "No formula has a finite error on these rows. If the target is extremely large,"
            " express it in a larger unit."
        )
    ranked = _rank_candidates({item.expression: item for item in candidates}.values())
    # A search that found nothing returns a constant, whose residuals look the most diverse of all.
    ranked[1:] = [item for item in ranked[1:] if get_column_names(item.expression)]
    row_count = len(ranked[0].residuals)
    tolerance = _ROW_TOLERANCES[average] * row_count + min(_MAX_SAMPLING_TOLERANCE, row_count / 2)
    shortlist = _build_shortlist(_drop_rare_inputs(ranked, tolerance), tolerance)
    residuals = np.array([candidate.residuals for candidate in shortlist])
    residuals /= np.abs(residuals).max(axis=1, keepdims=True) + 1e-300
    residuals /= np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-300
    similarities = residuals @ residuals.T
    selected = [0]
    while len(selected) < min(_MAX_MEMBER_COUNT, len(shortlist)):
        max_similarities = similarities[selected].max(axis=0)
        max_similarities[selected] = np.inf
        selected.append(int(max_similarities.argmin()))
    return [shortlist[index].expression for index in sorted(selected)]


def _drop_dominated(state: SearchState) -> SearchState:
    """Drop dominated individuals, whose post-processing would outlast a short search.

    An individual with a pole dominates none, since it cannot be a member.
    """
    front = find_pareto_front(
        (individual for individual in state.hall_of_fame if not individual.has_pole),
        size=lambda individual: individual.complexity,
        error=lambda individual: individual.deviance,
    )
    hall_of_fame = tuple(
        individual
        for individual in state.hall_of_fame
        if individual.is_exact
        or not any(
            other.complexity <= individual.complexity and other.deviance < individual.deviance
            for other in front
        )
    )
    return msgspec.structs.replace(state, hall_of_fame=hall_of_fame)


def _list_front_entries(sample: Sample, state: SearchState) -> list[FrontEntry]:
    """Rank the search's formulas on `sample`, and keep those that are safe between its rows."""
    entries = build_pareto_front(sample.problem, state, quick=True).candidates
    return [
        entry
        for entry in entries
        if not entry.has_pole and not _is_aliased(sample, entry.expression)
    ] or [entries[0]]


@np.errstate(all="ignore")
def _build_candidates(sample: Sample, entries: Sequence[FrontEntry]) -> list[Candidate]:
    """Refit and round the constants of the entries with the least description length."""
    problem, columns = sample.problem, get_evaluation_columns(sample.table)
    sqrt_weights = 1.0 if problem.weights is None else np.sqrt(problem.weights)
    ranked = sorted(entries, key=lambda entry: entry.description_length)
    candidates = []
    for entry in ranked[:_CANDIDATES_PER_SEARCH]:
        expression = entry.expression
        with suppress(InputError):
            expression = fit_constants(problem, expression)
        residuals = (evaluate(expression, columns) - problem.target) * sqrt_weights
        if np.isfinite(residuals).all():
            candidates.append(Candidate(expression, residuals, entry.description_length))
    return candidates


def _is_aliased(sample: Sample, expression: Expression) -> bool:
    """Whether `expression` oscillates faster than the rows can resolve."""
    columns = get_evaluation_columns(sample.table)
    return any(
        np.ptp(evaluate(node.arguments[0], columns)) > len(sample)
        for node in walk(expression)
        if isinstance(node, Apply) and node.operator in PERIODIC_OPERATORS
    )


def _rank_candidates(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.description_length)


def _build_shortlist(ranked: Sequence[Candidate], tolerance: float) -> list[Candidate]:
    max_length = ranked[0].description_length + tolerance
    return [
        item for item in ranked[:_MAX_SHORTLIST_LENGTH] if item.description_length <= max_length
    ]


def _drop_rare_inputs(ranked: list[Candidate], tolerance: float) -> list[Candidate]:
    """Drop the candidates with a rarely used input, while the best of the rest fits as well."""
    shortlist = _build_shortlist(ranked, tolerance)
    counts = Counter(name for item in shortlist for name in get_column_names(item.expression))
    unused = {name for item in ranked for name in get_column_names(item.expression)} - set(counts)
    max_length = ranked[0].description_length + _RARE_INPUT_LENGTH
    min_count = _RARE_INPUT_FRACTION * len(shortlist)
    rare = [{name} for name, count in counts.most_common()[::-1] if count < min_count]
    for names in [unused, *rare]:
        rest = [item for item in ranked if names.isdisjoint(get_column_names(item.expression))]
        if rest and rest[0].description_length <= max_length:
            ranked = rest
    return ranked
