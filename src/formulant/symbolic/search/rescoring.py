"""Judge the results of an episode on all training rows, since it has seen only a sample."""

import math
from collections.abc import Sequence

import numpy as np

from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.evaluator import TreeEvaluator
from formulant.symbolic.search.island import Island
from formulant.symbolic.search.kernels.layout import LOG_LOSS, Tree, Trees
from formulant.symbolic.search.state import Individual
from formulant.symbolic.search.strategies.identities import create_rewritten_trees
from formulant.symbolic.search.strategies.pruning import create_pruned_trees
from formulant.symbolic.search.tree import count_constants, to_individual

EXACT_LOSS = 1e-22  # the squared relative error below which a fit is exact
_NEARLY_EXACT_LOSS = 1e4 * EXACT_LOSS  # on a sample, worth testing on all rows


def find_exact_fits(
    context: SearchContext,
    hall_of_fame: Sequence[Individual],
    trees: Trees,
    rng: np.random.Generator,
) -> list[Individual]:
    """Return the new trees that fit every training row to rounding error, relative to its size."""
    options, rows = context.options, context.training_rows
    known = {(entry.structure_hash, entry.complexity) for entry in hall_of_fame if entry.is_exact}
    trees = trees[trees["loss"] < _NEARLY_EXACT_LOSS]
    trees = trees[[_get_tree_key(tree) not in known for tree in trees]]
    if not len(trees) or context.objective.kind == LOG_LOSS:
        return []
    objective = context.objective.take(rows).to_relative()
    evaluator = context.create_evaluator(context.columns[:, rows], objective)
    parsimony = options.hall_of_fame.exact_parsimony
    island = Island(context, evaluator, options.exact_island, parsimony, rng)
    island.add_seeds(trees)
    _simplify_exact_trees(context, island)
    # Among zeros, a spike fits each other row exactly.
    nonzero_count = np.count_nonzero(objective.target)
    informative_count = nonzero_count if 0 < nonzero_count < len(rows) / 4 else len(rows)
    max_constants = informative_count - options.hall_of_fame.min_degrees_of_freedom
    return [
        to_individual(tree, is_exact=True)
        for tree in island.trees
        if tree["loss"] < EXACT_LOSS and count_constants(tree) <= max_constants
    ]


def _simplify_exact_trees(context: SearchContext, island: Island) -> None:
    """Prune and rewrite the exact trees, simplest first, until a few in a row gain nothing."""
    visited: set[tuple[str, float]] = set()
    min_complexity, failure_count = math.inf, 0
    while True:
        exact = island.trees[island.trees["loss"] < EXACT_LOSS]
        exact = exact[[_get_tree_key(tree) not in visited for tree in exact]]
        if not len(exact):
            return
        tree = exact[exact["complexity"].argmin()]
        failure_count = 0 if tree["complexity"] < min_complexity else failure_count + 1
        if failure_count > context.options.hall_of_fame.max_rewrite_failures:
            return
        visited.add(_get_tree_key(tree))
        min_complexity = min(min_complexity, tree["complexity"])
        variants = create_pruned_trees(context, tree), create_rewritten_trees(tree)
        island.add_seeds(np.concatenate(variants))


def drop_unimproved_trees(
    evaluator: TreeEvaluator, hall_of_fame: Sequence[Individual], trees: Trees
) -> Trees:
    """Omit trees that `hall_of_fame` has with better constants, since refitting them is costly."""
    known = {(entry.structure_hash, entry.complexity): entry.deviance for entry in hall_of_fame}
    limits = [known.get(_get_tree_key(tree), math.inf) for tree in trees]
    return trees[evaluator.to_deviances(evaluator.optimize_constants(trees, 0)) < limits]


def _get_tree_key(tree: Tree) -> tuple[str, float]:
    return f"{tree['structure_hash']:x}", float(tree["complexity"])


def rescore_trees(
    context: SearchContext,
    evaluator: TreeEvaluator,
    hall_of_fame: Sequence[Individual],
    trees: Trees,
    rng: np.random.Generator,
) -> list[Individual]:
    """Refit with `evaluator` those of `trees` that may enter `hall_of_fame`."""
    island = Island(context, evaluator, context.options.rescoring_island, context.parsimony, rng)
    island.set_frontier(hall_of_fame)
    island.add_seeds(trees)
    return [to_individual(tree) for tree in island.trees]
