"""One episode: an ordinary search on a view of the groups, and the fit of its front to all groups.

The kernels fit one set of constants, so each view hides the differences among the groups in
another way. Later views build on the best model so far.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.execution.blas import limit_blas_threads
from formulant.execution.budget import Budget
from formulant.formula.expression import Apply, Column, Expression, Unknown
from formulant.formula.printing import to_text
from formulant.symbolic.group_search.records import GroupModel, GroupSample
from formulant.symbolic.group_search.selection import StructureFitter
from formulant.symbolic.group_search.structures import (
    Structure,
    StructureBuilder,
    add_offset,
    remove_parameter,
    renumber_parameters,
)
from formulant.symbolic.regression.objective import WorkCounter
from formulant.symbolic.search import Problem, SearchState, advance_search, build_pareto_front

_SEARCH_FRACTION = 0.5  # of an episode's budget; the rest is for the fits to all groups
_GLOBAL_FIT_FRACTION = 0.2
_MAX_PARAMETER_COUNT = 12


@dataclass(frozen=True)
class GroupProblem:
    """What all episodes share. `pooled` has the rows of `sample`, without their groups."""

    pooled: Problem
    sample: GroupSample
    reserved_names: frozenset[str]


@dataclass(frozen=True)
class Episode:
    index: int
    seed: int
    budget: Budget
    best: GroupModel | None
    visited: frozenset[int]
    """The checksums of the structures that have been fitted."""


@dataclass(frozen=True)
class EpisodeResult:
    models: tuple[GroupModel, ...]
    visited: frozenset[int]
    work: float


@dataclass(frozen=True)
class _View:
    problem: Problem
    group_columns: Mapping[str, Floats]
    is_single_group: bool = False


def _build_pooled_view(shared: GroupProblem, episode: Episode) -> _View:
    """Move every row from its group's curve to the population's, once there is a model."""
    pooled, best = shared.pooled, episode.best
    if best is None:
        return _View(pooled, {})
    fitter = StructureFitter(shared.sample, best.structure, WorkCounter())
    target, weights = fitter.compute_working_response()
    if not np.isfinite(target * weights).all():
        return _View(pooled, {})
    return _View(replace(pooled, target=target, weights=weights, loss="squared"), {})


def _build_scaled_view(shared: GroupProblem, _: Episode) -> _View:
    """Divide each group by its mean magnitude, with weights that keep the loss the same."""
    pooled, groups = shared.pooled, shared.sample.groups
    scales = _average_by_group(shared.sample, np.abs(pooled.target))
    if pooled.loss == "logistic" or not scales.all():
        return _View(pooled, {})
    factors = (scales / np.median(scales))[groups]
    power = {"squared": 2, "log": 0, "relative": 0}.get(pooled.loss, 1)
    weights = factors**power * (1.0 if pooled.weights is None else pooled.weights)
    return _View(replace(pooled, target=pooled.target / factors, weights=weights), {})


def _build_constants_view(shared: GroupProblem, episode: Episode) -> _View:
    """Add constants of each group as inputs, so that the search finds where they belong."""
    pooled, sample, best = shared.pooled, shared.sample, episode.best
    if best and best.varying_names:
        constants = [np.array(best.values[name]) for name in best.varying_names]
    else:
        constants = [_average_by_group(sample, pooled.target)]
    # No column of a table has such a name.
    columns = {f"\0{index}": values for index, values in enumerate(constants)}
    inputs: dict[Expression, Floats] = {
        Column(name): values[sample.groups] for name, values in columns.items()
    }

    def extend_arguments(node: Expression) -> Expression:
        match node:
            case Unknown(name, arguments) if arguments:
                return Unknown(name, (*arguments, *inputs))
            case Apply(_, arguments):
                return replace(node, arguments=tuple(map(extend_arguments, arguments)))
        return node

    template = extend_arguments(pooled.relation)
    return _View(replace(pooled, inputs={**pooled.inputs, **inputs}, template=template), columns)


def _build_single_group_view(shared: GroupProblem, episode: Episode) -> _View:
    """Take one group, for when no pooled curve resembles any, as with different frequencies."""
    sizes = shared.sample.group_sizes
    group = np.random.default_rng(episode.seed).choice(len(sizes), p=sizes**2 / (sizes @ sizes))
    return _View(shared.pooled.take(shared.sample.groups == group), {}, is_single_group=True)


VIEWS: tuple[Callable[[GroupProblem, Episode], _View], ...] = (
    _build_scaled_view,
    _build_constants_view,
    _build_single_group_view,
    _build_pooled_view,
)


def _average_by_group(sample: GroupSample, values: Floats) -> Floats:
    return np.bincount(sample.groups, values) / sample.group_sizes


@limit_blas_threads()
def run_episode(shared: GroupProblem, episode: Episode) -> EpisodeResult:
    """Return the models that the episode fitted. Without an earlier one, it overruns if it must."""
    start, budget = perf_counter(), episode.budget
    view = VIEWS[episode.index % len(VIEWS)](shared, episode)
    work, visited, models = WorkCounter(), set(episode.visited), list[GroupModel]()

    def fit_structure(structure: Structure, *, is_edit: bool = False) -> GroupModel | None:
        starts_with_all = view.is_single_group and not is_edit
        structure = renumber_parameters(structure, shared.reserved_names)
        varying = [name for name, values in structure.starts.items() if np.ptp(values)]
        key = zlib.crc32(f"{to_text(structure.template)} {varying} {starts_with_all}".encode())
        is_spent = (budget.work and work.total >= budget.work) or (
            budget.seconds and perf_counter() - start >= budget.seconds
        )
        is_eligible = 0 < len(structure.starts) <= _MAX_PARAMETER_COUNT and key not in visited
        if not is_eligible or (is_spent and not is_edit and (models or episode.best)):
            return None
        visited.add(key)
        fitter = StructureFitter(shared.sample, structure, work)
        if model := fitter.select_model(starts_with_all=starts_with_all):
            models.append(model)
        return model

    for structure in _propose_structures(shared, view, episode, work):
        fit_structure(structure)
    best = min(models, key=lambda model: model.score, default=None)
    # A new best model is simplified even beyond the budget, since it may be the answer.
    while best and not (episode.best and episode.best.score <= best.score):
        structures = _edit_structure(shared, best.structure)
        edited = filter(None, (fit_structure(structure, is_edit=True) for structure in structures))
        previous, best = best, min(edited, key=lambda model: model.score, default=None)
        if best and best.score >= previous.score:
            break
    return EpisodeResult(tuple(models), frozenset(visited - episode.visited), work.total)


def _propose_structures(
    shared: GroupProblem, view: _View, episode: Episode, work: WorkCounter
) -> Iterator[Structure]:
    """Yield the structures of the view's front, from the recommended one outwards."""
    try:
        budget = episode.budget.split(fraction=_SEARCH_FRACTION)
        state = advance_search(view.problem, SearchState(episode.seed), budget)
        front = build_pareto_front(view.problem, state, quick=True)
    except InputError:
        if view.problem is shared.pooled:
            raise
        return  # the user's relation need not be defined on a transformed target
    work.total += state.work
    builder = StructureBuilder(shared.pooled.relation, shared.reserved_names, view.group_columns)
    if view.is_single_group:  # its constants may be far from those of the other groups
        structure = next(builder.build_structures(front.recommended.functions))
        if 0 < len(structure.starts) <= _MAX_PARAMETER_COUNT:
            budget = episode.budget.split(fraction=_GLOBAL_FIT_FRACTION)
            work.total += budget.work or 0
            fitter = StructureFitter(shared.sample, structure, work)
            yield from filter(None, [fitter.fit_groups_globally(budget, episode.seed)])
    for candidate in sorted(front.candidates, key=lambda c: abs(c.size - front.recommended.size)):
        yield from builder.build_structures(candidate.functions)


def _edit_structure(shared: GroupProblem, structure: Structure) -> Iterator[Structure]:
    """Yield the structure with one parameter fewer, and with an offset if the relation allows."""
    for name in structure.starts:
        if name not in shared.reserved_names and (
            template := remove_parameter(structure.template, name)
        ):
            yield Structure(template, structure.starts)
    if isinstance(shared.pooled.relation, Unknown):
        yield add_offset(structure, shared.reserved_names)
