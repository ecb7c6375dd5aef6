"""The stages that episodes consist of: each seeds one island and evolves it for a while."""

import math
import time
from collections.abc import Sequence

import numpy as np

from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.feature_matrix import FeatureMatrix
from formulant.symbolic.search.island import Island, SlotLibrary
from formulant.symbolic.search.kernels.layout import SQUARED, Trees
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.rescoring import EXACT_LOSS
from formulant.symbolic.search.strategies.initialization import (
    create_constant_seeds,
    create_guess_seeds,
    create_linear_seed,
    create_template_power_laws,
)
from formulant.symbolic.search.strategies.power_laws import PowerLawSeeder
from formulant.symbolic.search.strategies.target_transforms import (
    TRANSFORMS,
    TargetTransform,
    draw_transform,
)
from formulant.symbolic.search.strategy import (
    EpisodePlan,
    SearchStatistics,
    draw_strategy,
)
from formulant.symbolic.search.tree import (
    to_trees,
)

OPERATIONS_PER_WORK = 75_000  # so that a unit of work is about a millisecond on a fast core
_OPERATIONS_PER_STAGE = 100_000  # charged for the Python code that prepares an island


class StageRunner:
    """Spends the budget of one episode. A `fraction` is the part of it at which a stage ends."""

    def __init__(
        self,
        context: SearchContext,
        statistics: SearchStatistics,
        plan: EpisodePlan,
        work: float,
        seconds: float,
        rng: np.random.Generator,
    ) -> None:
        self._options, self._weights = context.options, context.options.strategies
        self._statistics, self._plan, self._rng = statistics, plan, rng
        self._work, self._seconds, self._start_time = work, seconds, time.perf_counter()
        self.operation_count = 0

    def restart_search(self, matrix: FeatureMatrix, objective: Objective, fraction: float) -> Trees:
        """Evolve from scratch, first on a transformed target if the plan has one."""
        context, options, index = matrix.context, self._options, self._statistics.episode_index
        seeds = self.create_base_seeds(context)
        if transform := self.draw_transform(objective):
            first_fraction = options.episode.transform_fraction * fraction
            trees = self.search_transformed(matrix, objective, transform, first_fraction)
            seeds.append(transform.invert_trees(trees))
        if not context.template.is_single_function:
            if self._draw_strategy(self._weights.template_power_laws, is_due=index == 0):
                seeds.append(create_template_power_laws(context, seeds[0]))
        elif index < options.plan.simple_episode_count:
            seeds += self._create_linear_seeds(matrix, in_logarithms=False)
        return self.evolve_with_power_laws(matrix, objective, seeds, fraction)

    def evolve_with_power_laws(
        self, matrix: FeatureMatrix, objective: Objective, seeds: list[Trees], fraction: float
    ) -> Trees:
        """Run an island from `seeds`, and from fitted power laws if the plan has them."""
        power_laws = self._fit_power_laws(matrix, objective, fraction)
        return self.evolve_seeds(matrix, objective, seeds + power_laws, fraction)

    def run_sparse_regression(
        self, matrix: FeatureMatrix, objective: Objective, count: int
    ) -> Trees:
        """Return the best trees of `count` sparse regressions, without any mutation."""
        island = self._create_island(matrix, objective)
        seeds = self._create_linear_seeds(matrix, in_logarithms=True)
        island.add_seeds(np.concatenate([create_constant_seeds(matrix.context, self._rng), *seeds]))
        for _ in range(count if self._weights.sparse_regression else 0):
            island.add_sparse_seeds(self._draw_library(island, matrix))
        self.operation_count += island.evaluator.operation_count + _OPERATIONS_PER_STAGE // 4
        return island.copy_best_trees()

    def search_transformed(
        self,
        matrix: FeatureMatrix,
        objective: Objective,
        transform: TargetTransform,
        fraction: float,
        seeds: Sequence[Trees] = (),
    ) -> Trees:
        """Return trees for the transformed target, or none if that is undefined."""
        options, is_log = self._options, transform is TRANSFORMS["log"]
        if not (transformed := transform.transform_objective(objective, options.episode)):
            return to_trees([])
        starts = [*seeds, create_constant_seeds(matrix.context, self._rng)]
        starts += self._create_linear_seeds(matrix, is_log)
        if not is_log:
            probability = options.episode.transformed_relative_probability
            may_reweight = (
                "small_sample" in self._plan.strategies and self._weights.relative_error > 0
            )
            if may_reweight and self._rng.random() < probability:
                transformed = transformed.to_relative(options.plan.high_floor)
            starts += self._fit_power_laws(matrix, transformed, fraction)
        return self.evolve_seeds(matrix, transformed, starts, fraction)

    def draw_transform(self, objective: Objective) -> TargetTransform | None:
        if "target_transform" not in self._plan.strategies:
            return None
        if self._statistics.episode_index == 0:
            return TRANSFORMS["log"] if self._options.transforms.log else None
        return draw_transform(objective, self._options, self._rng)

    def evolve_seeds(
        self, matrix: FeatureMatrix, objective: Objective, seeds: list[Trees], fraction: float
    ) -> Trees:
        """Run an island from `seeds`, and return its best trees."""
        context, island = matrix.context, self._create_island(matrix, objective)
        evaluator, trees = island.evaluator, np.concatenate(seeds)
        if not context.template.is_single_function:
            max_steps = self._options.initialization.template_fit_steps
            trees = trees[np.argsort(evaluator.optimize_constants(trees, max_steps))]
        island.add_seeds(trees)
        if context.template.slots and len(island.trees):
            self._evolve_island(island, matrix, objective, fraction)
        self.operation_count += evaluator.operation_count + _OPERATIONS_PER_STAGE
        return island.copy_best_trees()

    def create_base_seeds(self, context: SearchContext) -> list[Trees]:
        """Return constant seeds, and possibly the user's guesses."""
        seeds = [create_constant_seeds(context, self._rng)]
        if self._draw_strategy(self._weights.guesses, is_due=self._statistics.episode_index == 0):
            seeds.append(guesses := create_guess_seeds(context))
            if len(guesses):  # an episode's relative weights can lead a guess to a local minimum
                evaluator = context.create_training_evaluator(context.objective)
                evaluator.optimize_constants(guesses, self._options.rescoring_island.fit_steps)
        return seeds

    def get_spent_fraction(self, pending_operations: int = 0) -> float:
        work = (self.operation_count + pending_operations) / OPERATIONS_PER_WORK
        seconds = time.perf_counter() - self._start_time
        return max(work / self._work, seconds / self._seconds)

    def _create_island(self, matrix: FeatureMatrix, objective: Objective) -> Island:
        context, plan = matrix.context, self._plan
        evaluator, domain = context.create_evaluator(matrix.columns, objective), matrix.domain
        if "unit_penalty" not in plan.strategies:
            domain = domain._replace(has_units=False)
        return Island(context, evaluator, plan.island, plan.parsimony, self._rng, domain)

    def _draw_library(self, island: Island, matrix: FeatureMatrix) -> SlotLibrary:
        if not matrix.libraries:
            matrix.libraries = [island.build_library(slot, matrix.weights) for slot in matrix.slots]
        return matrix.libraries[self._rng.integers(len(matrix.libraries))]

    def _create_linear_seeds(self, matrix: FeatureMatrix, in_logarithms: bool) -> list[Trees]:
        if not self._draw_strategy(self._weights.linear_seeds):
            return []
        return [create_linear_seed(matrix.seed_columns, matrix.domain, in_logarithms)]

    def _fit_power_laws(
        self, matrix: FeatureMatrix, objective: Objective, fraction: float
    ) -> list[Trees]:
        if "power_laws" not in self._plan.strategies:
            return []
        options, seeder = self._options.power_laws, PowerLawSeeder(matrix, objective, self._rng)
        seeds, limit = [], fraction - options.reserved_fraction
        for _ in range(options.draw_count):
            if self.get_spent_fraction(seeder.evaluator.operation_count) < limit:
                is_corrected = self._rng.random() < options.correction_probability
                seeds.append(seeder.fit_corrected_laws() if is_corrected else seeder.fit_sums())
        self.operation_count += seeder.evaluator.operation_count
        return seeds

    def _evolve_island(
        self, island: Island, matrix: FeatureMatrix, objective: Objective, fraction: float
    ) -> None:
        """Iterate until the best score stalls, a fit is exact, or `fraction` is spent."""
        plan, options = self._plan, self._options.episode
        is_simplifying = "refinement" in plan.strategies and self._statistics.has_exact
        max_stall = math.inf if is_simplifying else plan.max_stall * len(matrix.slots)
        iteration, limit, min_score = 0, max_stall, island.min_score
        seeks_exact_fit = not is_simplifying
        while (
            iteration < limit
            and self.get_spent_fraction(island.evaluator.operation_count) < fraction
        ):
            if seeks_exact_fit and island.min_loss < EXACT_LOSS:
                complexity = island.trees["complexity"][island.trees["loss"] < EXACT_LOSS].min()
                limit = iteration + int(options.extra_iteration_fraction * iteration)
                if complexity > options.extra_iteration_complexity:
                    limit += options.extra_iterations
                seeks_exact_fit = False
                continue
            self._run_iteration(island, matrix, objective, iteration)
            iteration += 1
            gain = min_score - island.min_score
            if seeks_exact_fit and gain > options.min_progress * plan.parsimony:
                limit, min_score = iteration + max_stall, island.min_score

    def _run_iteration(
        self, island: Island, matrix: FeatureMatrix, objective: Objective, iteration: int
    ) -> None:
        library = self._draw_library(island, matrix)
        is_linear = matrix.context.template.is_single_function and objective.kind == SQUARED
        decay = 1 + iteration / self._options.sparse_regression.decay_iterations
        if is_linear and self._draw_strategy(self._weights.sparse_regression / decay):
            island.add_sparse_seeds(library)
        else:
            island.mutate_parent(library, self._draw_strategy(self._plan.free_exponent_weight))

    def _draw_strategy(self, weight: float, is_due: bool = False) -> bool:
        return draw_strategy(self._rng, weight, is_due)
