"""Make the formulas that compete for the front obey `max_nesting` and `required`.

The kernels only charge for an absent column what adding it would cost, since a search could not
start from a constant otherwise. And they see the normal form, not the printed formula.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from formulant.errors import InputError
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.kernels.layout import FIRST_INPUT, VARIABLE, Trees
from formulant.symbolic.search.postprocessing import DecodedFormula
from formulant.symbolic.search.problem import Problem
from formulant.symbolic.search.state import Individual, SearchState
from formulant.symbolic.search.tree import (
    TreeNode,
    get_roots,
    individuals_to_trees,
    make_term,
    to_individual,
    to_valid_trees,
)

_FIT_STEPS = 20
_INITIAL_CONTRIBUTION = 1e-6  # of an added term, relative to the target


def enforce_on_state(problem: Problem, context: SearchContext, state: SearchState) -> SearchState:
    """Return `state` with its individuals completed, and without those that cannot be."""
    if not (problem.constraints.required or problem.constraints.max_nesting):
        return state
    hall_of_fame = _enforce_on_individuals(problem, context, state.hall_of_fame)
    if not hall_of_fame:
        raise InputError(
            "No formula was found that obeys `require` and `max_nesting` with the other options."
        )
    weighted = state.weighted and structs.replace(
        state.weighted,
        hall_of_fame=_enforce_on_individuals(problem, context, state.weighted_individuals),
    )
    return structs.replace(state, hall_of_fame=hall_of_fame, weighted=weighted)


def enforce_on_trees(problem: Problem, context: SearchContext, trees: Trees) -> Trees:
    if not (problem.constraints.required or problem.constraints.max_nesting):
        return trees
    individuals = list(map(to_individual, trees))
    return individuals_to_trees(_enforce_on_individuals(problem, context, individuals))


def _enforce_on_individuals(
    problem: Problem, context: SearchContext, individuals: Sequence[Individual]
) -> tuple[Individual, ...]:
    def is_allowed(individual: Individual) -> bool:
        formula = DecodedFormula(problem, context, individual)
        return problem.constraints.allows_structure(formula.relation)

    completed = (_complete_individual(context, individual) for individual in individuals)
    return tuple(filter(is_allowed, filter(None, completed)))


def _complete_individual(context: SearchContext, individual: Individual) -> Individual | None:
    """Add the absent columns as terms or, where the options forbid that, as factors."""
    roots = get_roots(individual)
    additions = list(_find_absent_columns(context, roots))
    if not additions:
        return individual
    summed, multiplied = list(roots), list(roots)
    for root_index, column in additions:
        variable, root = TreeNode(VARIABLE, column), summed[root_index]
        magnitude = np.abs(context.columns[column - FIRST_INPUT]).max() or 1.0
        start = _INITIAL_CONTRIBUTION * (np.abs(context.objective.target).max() or 1.0) / magnitude
        term = make_term(float(start), variable, free=True)
        summed[root_index] = replace(root, children=(*root.children, term))
        first, *others = multiplied[root_index].children
        first = replace(first, free=True, children=(*first.children, variable))
        multiplied[root_index] = replace(root, children=(first, *others))
    trees = to_valid_trees([summed, multiplied])
    evaluator = context.create_training_evaluator(context.objective)
    evaluator.optimize_constants(trees, _FIT_STEPS)
    evaluator.score_trees(context.domain, trees)
    is_valid = np.isfinite(trees["complexity"] + trees["deviance"])
    if not is_valid.any():
        return None
    # Only a term whose coefficient vanishes leaves an exact fit exact.
    return to_individual(trees[is_valid][0], individual.is_exact and bool(is_valid[0]))


def _find_absent_columns(
    context: SearchContext, roots: Sequence[TreeNode]
) -> Iterator[tuple[int, int]]:
    """Yield the index of a root and one of its columns, for each required column that is absent."""
    template, masks = context.template, context.domain.columns["required_mask"]
    nodes = template.tree["nodes"][: template.tree["node_count"]]
    used = {*nodes["index"][nodes["kind"] == VARIABLE]}.union(*(root.columns for root in roots))
    absent_mask = context.domain.required_mask & ~np.bitwise_or.reduce(masks[list(used)])
    for slot in template.slots.values():
        for column in slot.columns:
            if masks[column] & absent_mask:
                absent_mask &= ~masks[column]
                yield slot.root_index, column
