"""One short, independent search on a sample of rows, whose results are rescored on all rows."""

from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.search.adaptation import StrategyRecords
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.feature_matrix import (
    FeatureMatrix,
    compute_feature_weights,
    discount_covered_columns,
)
from formulant.symbolic.search.inversion import InversionSearch
from formulant.symbolic.search.kernels.layout import FIRST_INPUT, VARIABLE, Trees
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.rescoring import (
    drop_unimproved_trees,
    find_exact_fits,
    rescore_trees,
)
from formulant.symbolic.search.stages import OPERATIONS_PER_WORK, StageRunner
from formulant.symbolic.search.state import Individual
from formulant.symbolic.search.strategies.initialization import (
    create_constant_seeds,
    create_linear_path,
)
from formulant.symbolic.search.strategies.remainder import RemainderSampler, draw_base, fit_robustly
from formulant.symbolic.search.strategies.separable import SeparableTemplate
from formulant.symbolic.search.strategies.subexpressions import (
    draw_derived_features,
    draw_subexpressions,
    filter_allowed,
)
from formulant.symbolic.search.strategies.subtree_restart import draw_subproblem
from formulant.symbolic.search.strategies.symmetry import find_reduction
from formulant.symbolic.search.strategies.waves import WaveScanner
from formulant.symbolic.search.strategy import SearchStatistics, draw_plan, draw_strategy
from formulant.symbolic.search.tree import (
    TreeNode,
    get_root,
    get_roots,
    individuals_to_trees,
    to_trees,
)


@dataclass(frozen=True)
class EpisodeRequest:
    """The episode ends when it has spent either `work` or `seconds`."""

    seed: int
    episode_index: int
    hall_of_fame: tuple[Individual, ...]
    work: float
    seconds: float
    strategy_records: StrategyRecords


@dataclass(frozen=True)
class EpisodeResult:
    individuals: tuple[Individual, ...]
    work: float
    weights_id: int | None = None  # the `start_work` of the weighted search that it belongs to
    strategies: frozenset[str] | None = None  # None if the result says nothing about them


@np.errstate(all="ignore")
def run_episode(context: SearchContext, request: EpisodeRequest) -> EpisodeResult:
    return _Episode(context, request).run()


class _Episode:
    """Chains the stages that the plan calls for."""

    def __init__(self, context: SearchContext, request: EpisodeRequest) -> None:
        self._context, self._request, self._options = context, request, context.options
        self._weights = context.options.strategies
        self._rng = np.random.default_rng([request.seed, request.episode_index])
        self._statistics = SearchStatistics(context, request.hall_of_fame, request.episode_index)
        self._plan = draw_plan(context, self._statistics, request.strategy_records, self._rng)
        self._stages = StageRunner(
            context, self._statistics, self._plan, request.work, request.seconds, self._rng
        )

    def run(self) -> EpisodeResult:
        context, plan, hall_of_fame = self._context, self._plan, self._request.hall_of_fame
        weights = compute_feature_weights(context, hall_of_fame)
        matrix = FeatureMatrix(context, plan.rows, weights)
        if "periodogram" in plan.strategies:
            trees = self._search_waves(matrix)
        elif "separable" in plan.strategies and context.separable:
            seeds = self._stages.create_base_seeds(context)
            seeds.append(self._search_without_template(weights, context.separable))
            trees = self._stages.evolve_seeds(matrix, plan.objective, seeds, 1.0)
        elif "symmetry" in plan.strategies and (reduced := self._search_reduced()) is not None:
            trees = self._stages.evolve_seeds(matrix, plan.objective, [reduced], 1.0)
        elif "remainder" in plan.strategies:
            seeds = [self._search_remainders(weights)]
            trees = self._stages.evolve_seeds(matrix, plan.objective, seeds, 1.0)
        elif plan.strategies & {"subtree_restart", "subexpressions"}:
            seeds = [self._search_subproblem(weights)]
            trees = self._stages.evolve_seeds(matrix, plan.objective, seeds, 1.0)
        elif "refinement" in plan.strategies:
            trees = self._refine_hall_of_fame(matrix)
        else:
            trees = self._stages.restart_search(matrix, plan.objective, 1.0)
        if context.separable:
            trees = context.separable.normalize_scales(trees)
        exact = find_exact_fits(context, hall_of_fame, trees, self._rng)
        evaluator = context.create_training_evaluator(self._statistics.objective)
        if "refinement" in plan.strategies:
            trees = drop_unimproved_trees(evaluator, hall_of_fame, trees)
        individuals = (*exact, *rescore_trees(context, evaluator, hall_of_fame, trees, self._rng))
        work = (self._stages.operation_count + evaluator.operation_count) / OPERATIONS_PER_WORK
        strategies = plan.strategies if self._statistics.is_late else None
        if not len(trees) and "periodogram" in plan.strategies:
            strategies = frozenset(["periodogram"])  # the others had no turn
        return EpisodeResult(individuals, work, strategies=strategies)

    def _draw_base(self) -> TreeNode:
        trees = draw_base(self._context, self._request.hall_of_fame, self._rng)
        self._stages.operation_count += fit_robustly(self._context, trees)
        return get_root(trees[0])

    def _search_waves(self, matrix: FeatureMatrix) -> Trees:
        """Restart with the strongest wave in the residuals as further columns, if there is one."""
        context, stages, objective = self._context, self._stages, self._plan.objective
        options, transform = self._options.waves, stages.draw_transform(objective)
        if transform and (
            transformed := transform.transform_objective(context.objective, self._options.episode)
        ):
            trees = stages.search_transformed(matrix, objective, transform, options.base_fraction)
            if not len(trees):
                return trees
            base = get_root(self._sort_by_score(trees)[0])
        else:
            transform, transformed, base = None, context.objective, self._draw_base()
        scanner = WaveScanner(context, transformed, base, matrix.weights, self._rng)
        is_noisy = self._statistics.is_noisy
        limit = options.scan_fraction if is_noisy else options.precise_scan_fraction
        limit += stages.get_spent_fraction()
        wave = scanner.find_strongest_wave(
            lambda: stages.get_spent_fraction(scanner.operation_count) > limit
        )
        sums = scanner.fit_sums(wave) if wave else to_trees([])
        stages.operation_count += scanner.operation_count
        if not wave:
            return sums
        features = filter_allowed(context, scanner.draw_features(wave))
        extended = FeatureMatrix(context, self._plan.rows, matrix.weights, features)
        fraction = (1 + min(stages.get_spent_fraction(), limit)) / 2  # half of what is left
        seeds = [to_trees([[base]])]
        if transform:
            trees = stages.search_transformed(extended, objective, transform, fraction, seeds)
            trees, sums = (transform.invert_trees(part) for part in (trees, sums))
        else:
            seeds.append(create_constant_seeds(context, self._rng))
            trees = stages.evolve_seeds(extended, objective, seeds, fraction)
        trees = extended.expand_subexpressions(self._sort_by_score(trees))
        # Only now are the frequencies fitted, which moves any poles past some rows.
        refitted = trees[: options.robust_tree_count].copy()
        stages.operation_count += fit_robustly(context, refitted)
        trees = stages.evolve_seeds(matrix, objective, [trees, refitted, sums], 1.0)
        return np.concatenate([trees, sums])

    def _refine_hall_of_fame(self, matrix: FeatureMatrix) -> Trees:
        context, statistics = self._context, self._statistics
        seeds = self._stages.create_base_seeds(context)
        seeds.append(individuals_to_trees(self._request.hall_of_fame))
        offset = self._options.initialization.path_offset
        decay = self._options.initialization.path_decay
        probability = offset / (offset + statistics.episode_index) ** decay
        if statistics.is_noisy and draw_strategy(
            self._rng, self._weights.linear_path * probability
        ):
            seeds.append(create_linear_path(context, statistics.objective))
        is_limited = not (statistics.is_empirical or statistics.has_exact)
        fraction = self._options.episode.refinement_fraction if is_limited else 1.0
        return self._stages.evolve_seeds(matrix, self._plan.objective, seeds, fraction)

    def _search_subproblem(self, weights: Floats) -> Trees:
        """Restart inside a subtree of a good individual, or with subexpressions, or both."""
        context, plan, donors = self._context, self._plan, self._draw_donors()
        is_subtree_restart = "subtree_restart" in plan.strategies
        subproblem = draw_subproblem(context, donors[0], self._rng) if is_subtree_restart else None
        if subproblem and (
            objective := subproblem.derive_objective(context, plan.rows, plan.objective)
        ):
            weights = np.zeros(len(weights))
            weights[list(subproblem.columns)] = 1.0
            restricted = context.restrict_to_slot(subproblem.slot)
            trees = self._search_with_features(restricted, weights, [subproblem.subtree], objective)
            return subproblem.insert_subtrees(trees)
        if not context.template.is_single_function:
            return np.concatenate(self._stages.create_base_seeds(context))
        roots = [root for (root,) in donors]
        return self._search_with_features(context, weights, roots, plan.objective)

    def _search_reduced(self) -> Trees | None:
        """Restart on the features that the symmetries of the best individual leave, if any."""
        context, rows, rng = self._context, self._plan.rows, self._rng
        best = context.find_best(self._request.hall_of_fame)
        assert best is not None
        if not (reduction := find_reduction(context, get_roots(best)[0], rows, rng)):
            return None
        weights = np.zeros(FIRST_INPUT + len(context.columns))
        weights[[node.index for node in reduction.features if node.kind == VARIABLE]] = 1.0
        groups = [node for node in reduction.features if node.kind != VARIABLE]
        restricted = context.restrict_to_slot(*context.template.slots.values())
        matrix = FeatureMatrix(restricted, rows, weights, groups)
        if not matrix.weights.any():
            return None
        remainders = [reduction.remainder] * self._options.inversion.symmetry_probe_count
        return InversionSearch(self._stages, self._plan, matrix, rng).search_remainders(remainders)

    def _search_remainders(self, weights: Floats) -> Trees:
        context, options, rng = self._context, self._options.inversion, self._rng
        base = self._draw_base()
        sampler = RemainderSampler(context, base, self._request.hall_of_fame)
        restricted = context.restrict_to_slot(*context.template.slots.values())
        matrix = self._add_features(restricted, weights, [base])
        remainders = (sampler.draw_remainder(rng) for _ in range(options.probe_count))
        return InversionSearch(self._stages, self._plan, matrix, rng).search_remainders(remainders)

    def _search_without_template(self, weights: Floats, template: SeparableTemplate) -> Trees:
        slot, slot_weights = template.union_slot, np.zeros(len(weights))
        slot_weights[list(slot.columns)] = weights[list(slot.columns)]
        restricted = self._context.restrict_to_slot(slot)
        trees = self._search_with_features(restricted, slot_weights, [], self._plan.objective)
        return template.split_trees(trees)

    def _search_with_features(
        self, context: SearchContext, weights: Floats, roots: list[TreeNode], objective: Objective
    ) -> Trees:
        matrix = self._add_features(context, weights, roots)
        fraction = self._options.episode.subproblem_fraction
        return matrix.expand_subexpressions(
            self._stages.restart_search(matrix, objective, fraction)
        )

    def _add_features(
        self, context: SearchContext, weights: Floats, roots: list[TreeNode]
    ) -> FeatureMatrix:
        """Return the columns, with subexpressions of `roots` if the plan has them."""
        plan, options, rng = self._plan, self._options, self._rng
        features: list[TreeNode] = []
        if "subexpressions" in plan.strategies:
            features = draw_subexpressions(context, roots, rng)
            if draw_strategy(self._rng, self._weights.derived_features):
                features += draw_derived_features(context, roots, rng)
        features = list(dict.fromkeys(features))
        weights = discount_covered_columns(weights, features, options.feature_weights, rng)
        return FeatureMatrix(context, plan.rows, weights, features)

    def _draw_donors(self) -> list[tuple[TreeNode, ...]]:
        options, parsimony = self._options.episode, self._context.parsimony
        ranked = sorted(
            self._request.hall_of_fame, key=lambda individual: individual.compute_score(parsimony)
        )
        best = ranked[: 1 + int(options.donor_fraction * len(ranked))]
        return [get_roots(best[i]) for i in self._rng.integers(len(best), size=options.donor_count)]

    def _sort_by_score(self, trees: Trees) -> Trees:
        return trees[np.argsort(trees["deviance"] + self._plan.parsimony * trees["complexity"])]
