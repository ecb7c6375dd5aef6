"""Draw the plan of an episode. Each has its own, since no one configuration suits every problem."""

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Integers
from formulant.symbolic.search.adaptation import StrategyRecords, compute_odds_factor
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.kernels.layout import COS, LOG_LOSS, SIN, SQUARED
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.options import SearchOptions
from formulant.symbolic.search.options.kernels import IslandOptions
from formulant.symbolic.search.state import Individual, get_exact_complexity
from formulant.symbolic.search.tree import individuals_to_trees

# The first episode searches for log(y). This one restarts on y itself, which solves the most laws.
_PLAIN_EPISODE = 1


class SearchStatistics:
    """The state of the search at the start of an episode."""

    def __init__(
        self, context: SearchContext, hall_of_fame: tuple[Individual, ...], episode_index: int
    ) -> None:
        options, best = context.options.plan, context.find_best(hall_of_fame)
        self.episode_index, self.objective = episode_index, context.adapt_objective(best)
        self.best_complexity = best.complexity if best else 0.0
        self.exact_complexity = get_exact_complexity(hall_of_fame)
        self.has_exact = self.exact_complexity < math.inf
        # An individual with only parameters has complexity 0, and no structure to continue from.
        self.has_individuals = self.best_complexity > 0
        self.is_late = self.has_individuals and episode_index >= options.simple_episode_count
        self.unexplained_fraction = 0.0  # of the variance, by the best individual
        if best is not None and episode_index >= options.noise_estimate_episode:
            evaluator = context.create_training_evaluator(context.objective)
            loss = evaluator.optimize_constants(individuals_to_trees([best]), 0)[0]
            self.unexplained_fraction = loss / evaluator.null_loss
        # If a complex formula still leaves much unexplained, refining it beats looking for a law.
        self.is_empirical = (
            self.unexplained_fraction >= options.empirical_fraction
            and self.best_complexity > options.empirical_complexity
        )
        self.is_noisy = self.unexplained_fraction >= options.noisy_fraction or self.is_empirical


@dataclass(frozen=True)
class EpisodePlan:
    """The strategies of an episode (see `StrategyWeights`), its rows and its island's options."""

    strategies: frozenset[str]  # those of `StrategyWeights` that are drawn once per episode
    rows: Integers
    objective: Objective  # on those rows
    island: IslandOptions
    parsimony: float
    max_stall: float  # iterations without progress that end a stage
    free_exponent_weight: float  # that of `StrategyWeights.free_exponents`, or 0


def draw_strategy(rng: np.random.Generator, weight: float, is_due: bool = False) -> bool:
    """Return True with probability `weight`; if `is_due`, for any weight but 0."""
    return weight > 0 and (is_due or weight >= 1 or rng.random() < weight)


class _StrategySampler:
    """Draws strategies with odds that follow their records, and collects those drawn."""

    def __init__(
        self, options: SearchOptions, records: StrategyRecords, rng: np.random.Generator
    ) -> None:
        self._options, self._records, self._rng = options, records, rng
        self.drawn: set[str] = set()

    def draw(self, name: str, is_due: bool = False, max_weight: float = 1.0) -> bool:
        weight = min(getattr(self._options.strategies, name), max_weight)
        scaled = weight * compute_odds_factor(self._records, name, self._options.adaptation)
        if is_drawn := draw_strategy(self._rng, scaled / (scaled + 1 - weight), is_due):
            self.drawn.add(name)
        return is_drawn


def draw_plan(
    context: SearchContext,
    statistics: SearchStatistics,
    records: StrategyRecords,
    rng: np.random.Generator,
) -> EpisodePlan:
    options = context.options
    sampler = _StrategySampler(options, records, rng)
    is_restart = _draw_start(context, statistics, sampler)
    is_template_free = is_restart and (
        context.template.is_single_function
        or bool(sampler.drawn & {"subtree_restart", "separable"})
    )
    if is_template_free and statistics.is_late and "periodogram" not in sampler.drawn:
        sampler.draw("subexpressions")
    if is_template_free and statistics.objective.kind == SQUARED:
        # Later, `remainder` finds a useful transform at a fraction of the cost.
        is_probed = statistics.is_late and context.template.is_single_function
        if statistics.episode_index != _PLAIN_EPISODE and (
            not is_probed or "periodogram" in sampler.drawn
        ):
            sampler.draw("target_transform", is_due=statistics.episode_index == 0)
        if statistics.is_late and "periodogram" not in sampler.drawn:
            sampler.draw("power_laws")
    is_noisy = statistics.is_noisy and not (
        is_restart and sampler.draw("small_sample", is_due="periodogram" in sampler.drawn)
    )
    sampler.draw("unit_penalty")
    rows = _draw_rows(context, statistics, is_restart, is_noisy, rng)
    objective = statistics.objective.take(rows)
    objective = _draw_objective(options, statistics, objective, is_noisy, sampler, rng)
    island, parsimony = _draw_island(context, statistics, is_restart, is_noisy, len(rows), rng)
    is_refining_slowly = is_noisy and statistics.unexplained_fraction < options.plan.stall_fraction
    max_stall = math.inf if is_refining_slowly else _draw_max_stall(options, statistics, rng)
    may_free_exponents = not is_noisy and context.operator_complexity["power"] < math.inf
    weight = options.strategies.free_exponents if may_free_exponents else 0.0
    strategies = frozenset(sampler.drawn)
    return EpisodePlan(strategies, rows, objective, island, parsimony, max_stall, weight)


def _draw_start(
    context: SearchContext, statistics: SearchStatistics, sampler: _StrategySampler
) -> bool:
    """Draw what the episode starts from. Return False if it continues from the hall of fame."""
    plan, kind, index = context.options.plan, statistics.objective.kind, statistics.episode_index
    is_unsolved = statistics.exact_complexity > plan.max_final_complexity
    is_unsolved |= bool(context.constraints.definitions)  # they may give a shorter form
    has_residuals = (
        context.template.is_single_function and statistics.is_late and not statistics.has_exact
    )
    first_scan = plan.simple_episode_count if statistics.is_noisy else plan.precise_scan_episode
    max_weight = 1.0 if statistics.is_noisy else plan.precise_periodogram
    if (
        has_residuals
        and _can_find_waves(context)
        and sampler.draw("periodogram", index == first_scan, max_weight)
    ):
        return True
    is_smooth = has_residuals and kind == SQUARED and not statistics.is_noisy
    if is_smooth and len(context.columns) > 1 and sampler.draw("symmetry"):
        return True
    max_weight = plan.empirical_restart if statistics.is_empirical else 1.0
    if (
        statistics.has_individuals
        and not (is_unsolved and sampler.draw("restart", index == _PLAIN_EPISODE, max_weight))
        and sampler.draw("refinement")
    ):
        return False
    if context.separable and sampler.draw("separable", is_due=not statistics.is_late):
        return True
    if statistics.is_late and kind == SQUARED and not (has_residuals and sampler.draw("remainder")):
        sampler.draw("subtree_restart")
    return True


def _draw_max_stall(
    options: SearchOptions, statistics: SearchStatistics, rng: np.random.Generator
) -> float:
    """Draw from a range that widens as episodes fail, since hard laws have longer plateaus."""
    plan = options.plan
    max_factor = min(
        1 + statistics.episode_index / plan.stall_growth_episodes, plan.max_stall_factor
    )
    return float(plan.min_stall * max_factor ** rng.random())


def _can_find_waves(context: SearchContext) -> bool:
    has_sine = np.isfinite(context.operator_complexity["function"][[SIN, COS]]).any()
    has_rows = len(context.training_rows) >= context.options.waves.min_rows
    return bool(has_sine) and has_rows and context.objective.kind != LOG_LOSS


def _draw_rows(
    context: SearchContext,
    statistics: SearchStatistics,
    is_restart: bool,
    is_noisy: bool,
    rng: np.random.Generator,
) -> Integers:
    options = context.options.plan
    if is_noisy:
        sizes = options.noisy_restart_rows if is_restart else options.noisy_refinement_rows
    elif is_restart or statistics.unexplained_fraction < options.precise_fraction:
        sizes = options.precise_rows
    else:
        sizes = options.refinement_rows
    row_count = min(len(context.training_rows), int(rng.choice(sizes)))
    return rng.choice(context.training_rows, row_count, replace=False)


def _draw_objective(
    options: SearchOptions,
    statistics: SearchStatistics,
    objective: Objective,
    is_noisy: bool,
    sampler: _StrategySampler,
    rng: np.random.Generator,
) -> Objective:
    plan = options.plan
    if statistics.has_exact:  # exactness is defined by relative errors
        return objective.to_relative()
    is_due, max_weight = statistics.episode_index == 0, plan.noisy_relative_error if is_noisy else 1
    if objective.kind != SQUARED or not sampler.draw("relative_error", is_due, max_weight):
        return objective
    unit = np.abs(objective.target).max() or 1.0  # the squares of a huge target would overflow
    noise = math.sqrt(statistics.unexplained_fraction) * (objective.target / unit).std() * unit
    noise *= "small_sample" not in sampler.drawn and rng.random() < plan.noise_probability
    floor = plan.low_floor if rng.random() < plan.low_floor_probability else plan.high_floor
    return objective.to_relative(floor, plan.noise_factor * noise)


def _draw_island(
    context: SearchContext,
    statistics: SearchStatistics,
    is_restart: bool,
    is_noisy: bool,
    row_count: int,
    rng: np.random.Generator,
) -> tuple[IslandOptions, float]:
    """Return the island's options and its parsimony."""
    options, plan = context.options, context.options.plan
    parsimony = context.compute_parsimony(row_count)
    if not is_noisy:
        base = plan.restart_parsimony if is_restart else plan.refinement_parsimony
        return options.precise_island, max(parsimony, base * plan.parsimony_range ** rng.random())
    if is_restart:
        return options.noisy_island, parsimony
    limit = min(statistics.best_complexity, plan.max_refinement_limit)
    return replace(options.noisy_island, min_complexity_limit=limit), parsimony
