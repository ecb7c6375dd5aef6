"""Let a search follow the noise model that its best formulas imply.

Least squares bends every formula toward an outlier, or toward the rows with the most noise. So
while another noise model fits better, half of the episodes use that model's weights, for a
hall of fame of their own. The other episodes can still explain what looks like noise so far.
"""

import math

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Integers
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.criterion import infer_noise_model, select_inference_trees
from formulant.symbolic.search.island import Island
from formulant.symbolic.search.kernels.layout import Trees
from formulant.symbolic.search.lack_of_fit import has_lack_of_fit
from formulant.symbolic.search.likelihood import LikelihoodFitter
from formulant.symbolic.search.noise import OUTLIER_SQRT_WEIGHT
from formulant.symbolic.search.state import (
    Individual,
    SearchState,
    WeightedSearch,
    update_hall_of_fame,
)
from formulant.symbolic.search.strategies.pruning import create_pruned_trees
from formulant.symbolic.search.tree import individuals_to_trees, to_individual


def is_reweighting_due(context: SearchContext, earlier: SearchState, state: SearchState) -> bool:
    """Return whether the work passed the next term of a geometric series between two states."""
    options = context.options.schedule

    def count_terms(work: int) -> int:
        ratio = max(work, 1) / options.first_reweighting
        return max(-1, math.floor(math.log(ratio, options.reweighting_growth)))

    is_possible = context.infers_noise and bool(state.hall_of_fame) and not state.is_exact
    return is_possible and count_terms(state.work) > count_terms(earlier.work)


@np.errstate(all="ignore")
def update_weighted_search(context: SearchContext, state: SearchState) -> SearchState:
    """Infer the noise model on the training rows, and exchange the best trees between the halls."""
    plain = select_inference_trees(context, state.hall_of_fame)
    weighted = select_inference_trees(context, state.weighted_individuals)
    state = replace(state, hall_of_fame=_merge_trees(context, state.hall_of_fame, weighted.copy()))
    best = context.find_best(state.hall_of_fame)
    assert best is not None
    if has_lack_of_fit(context, best):
        return replace(state, weighted=None)
    rows = context.training_rows[: context.options.criterion.inference_rows]
    fitter = LikelihoodFitter(context, context.objective, rows)
    trees = np.concatenate([plain, weighted])
    if len(suspects := fitter.find_extreme_rows("constant")):
        trees = np.concatenate([trees, _prune_without_rows(context, best, suspects, state.seed)])
    ranking = infer_noise_model(fitter, trees)
    if ranking.model is None or ranking.is_least_squares:
        return replace(state, weighted=None)
    reference = to_individual(trees[ranking.best])
    search = WeightedSearch(ranking.model, reference, state.work)
    hall_of_fame = _merge_trees(reweight_context(context, search), (), trees)
    return replace(state, weighted=replace(search, hall_of_fame=hall_of_fame))


@np.errstate(all="ignore")
def reweight_context(context: SearchContext, search: WeightedSearch) -> SearchContext:
    fitter = LikelihoodFitter(context, context.objective, context.training_rows)
    fit = fitter.evaluate_trees(individuals_to_trees([search.reference]), search.model)
    return context.with_training_weights(fit.sqrt_weights[0])


def _prune_without_rows(
    context: SearchContext, best: Individual, rows: Integers, seed: int
) -> Trees:
    """Return `best` less one term or factor, which it may need only for `rows`."""
    sqrt_weights = np.ones(len(context.training_rows))
    sqrt_weights[rows] = OUTLIER_SQRT_WEIGHT
    trimmed = context.with_training_weights(sqrt_weights)
    evaluator = trimmed.create_training_evaluator(trimmed.objective)
    options, rng = context.options.rescoring_island, np.random.default_rng(seed)
    island = Island(trimmed, evaluator, options, context.parsimony, rng)
    island.add_seeds(create_pruned_trees(context, individuals_to_trees([best])[0]))
    return island.trees.copy()


def _merge_trees(
    context: SearchContext, hall_of_fame: tuple[Individual, ...], trees: Trees
) -> tuple[Individual, ...]:
    evaluator = context.create_training_evaluator(context.objective)
    evaluator.optimize_constants(trees, context.options.criterion.fit_steps)
    evaluator.score_trees(context.domain, trees)
    individuals = map(to_individual, trees[np.isfinite(trees["deviance"] + trees["complexity"])])
    return update_hall_of_fame(hall_of_fame, individuals, context.options.hall_of_fame)
