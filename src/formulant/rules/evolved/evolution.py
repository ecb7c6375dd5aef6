"""The evolutionary search for a Pareto front of rule sets, and the selection of one member."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from operator import attrgetter
from time import perf_counter

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.execution.budget import Budget
from formulant.jit.bit_blocks import Bits
from formulant.jit.simd import allocate_aligned_zeros
from formulant.metrics import find_pareto_front
from formulant.rules.evolved.decoding import GenomeDecoder
from formulant.rules.evolved.kernels.evolution import (
    Archive,
    Individual,
    evolve_lineage,
    prune_archive,
    remove_redundant_parts,
)
from formulant.rules.evolved.kernels.genome import NODE_WIDTH, OUTCOME, Genome
from formulant.rules.evolved.kernels.mutation import MUTATION_COUNT, Workspace
from formulant.rules.evolved.kernels.scoring import BitsetSample, NodeMasks
from formulant.rules.evolved.model import RuleSet, select_largest_within
from formulant.rules.evolved.options import INDEPENDENT_OPTIONS, EvolutionOptions
from formulant.rules.evolved.sample import AugmentedSample
from formulant.tables import Table

_PENALTY_FACTORS = (1, 0.5, 1, 2, 0.7)  # Lineages search different parts of the front.

# The nats per condition grow with the row count. On a small table they are far below the code
# length of a literal, since augmentation already limits overfitting.
_NATS_PER_CONDITION = 0.04
_ROW_COUNT_EXPONENT = 0.62
_OPTIMISM = 0.6  # the chance gain of the best literal, as a fraction of its code length


_BASE_GENERATIONS = 350
_GENERATIONS_PER_CONDITION = 25
_WORDS_PER_WORK = 32_000
_RELATIVE_TEMPERATURE = 0.6  # as a fraction of the penalty for one condition


def evolve_rules(
    table: Table,
    classes: Integers,
    labels: Sequence[str],
    weights: Floats,
    *,
    max_conditions: int,
    options: EvolutionOptions = INDEPENDENT_OPTIONS,
    budget: Budget,
    seed: int | None = 0,
) -> tuple[tuple[RuleSet, ...], RuleSet]:
    """Learn `classes`, which are indices into `labels`, from all columns of `table`.

    A `budget` without limits runs `options.lineage_count` lineages. Returns the Pareto front of
    condition count and training error, and its recommended member.
    """
    rng = np.random.default_rng(seed)
    sample = AugmentedSample(table, classes, weights, options, rng)
    decode = GenomeDecoder(table, classes, labels, weights, sample.get_condition).decode
    class_count = int(np.count_nonzero(sample.class_sizes))
    if not sample.groups or class_count < 2:
        majority = decode(np.zeros((1, NODE_WIDTH), dtype=np.int32))
        return (majority,), majority

    bitsets = sample.build_bitsets()
    nats_per_condition = max(
        options.min_nats_per_condition,
        _NATS_PER_CONDITION * sample.effective_size**_ROW_COUNT_EXPONENT,
    )
    criterion = DescriptionLength(sample.effective_size, class_count, nats_per_condition)
    population = Population(bitsets, criterion, max_conditions, rng)
    _run_lineages(population, options.lineage_count, budget)
    genomes, best_size = population.extract_front(), population.best_size
    rule_sets = {
        size: decode(population.simplify_genome(genome, sample.original_mask))
        for size, genome in genomes.items()
    }
    candidates, selected = list(rule_sets.values()), rule_sets[best_size]
    literal_nats = float(np.log(2 * len(bitsets.conditions)))

    def compute_nats(rules: RuleSet, literal_fraction: float) -> float:
        strict_criterion = replace(criterion, nats_per_condition=literal_fraction * literal_nats)
        return float(strict_criterion.compute_nats(rules.training_error, rules.conditions))

    if sample.noise_level:
        # Noise shifts a sharp class boundary. Rules evolved on the original rows are selected
        # instead if they are better by more than chance explains, or are exact and no longer.
        original_criterion = DescriptionLength(sample.original_count, class_count, literal_nats)
        original_population = Population(
            sample.select_original_rows(bitsets), original_criterion, max_conditions, rng
        )
        original_population.add_genome(genomes[best_size], best_size)
        for restart in (False, True, False):
            original_population.run_lineage(restart, penalty_factor=0.5)
        unaugmented = decode(original_population.extract_front()[original_population.best_size])
        is_shorter = compute_nats(unaugmented, 1 + _OPTIMISM) < compute_nats(selected, 1)
        is_exact = unaugmented.training_error < 1e-12 and unaugmented.columns == selected.columns
        is_exact &= unaugmented.conditions <= selected.conditions
        if (is_shorter or is_exact) and unaugmented.training_error <= selected.training_error:
            candidates, selected = [unaugmented, *candidates], unaugmented

    front = find_pareto_front(
        candidates,
        size=attrgetter("conditions"),
        error=attrgetter("training_error"),
        absolute_tolerance=1e-12,
    )
    has_signal = any(
        compute_nats(rules, _OPTIMISM) < compute_nats(front[0], _OPTIMISM) for rules in front
    )
    return tuple(front), select_largest_within(front, selected.conditions if has_signal else 0)


def _run_lineages(population: Population, lineage_count: int, budget: Budget) -> None:
    """Start half of the lineages from the empty rule set, and the others from the best so far."""
    deadline = perf_counter() + (budget.seconds or np.inf)
    for lineage in count() if budget.seconds or budget.work else range(lineage_count):
        restart = lineage % lineage_count < lineage_count // 2
        population.run_lineage(restart, _PENALTY_FACTORS[lineage % len(_PENALTY_FACTORS)])
        if population.work >= (budget.work or np.inf) or perf_counter() > deadline:
            break


@dataclass(frozen=True)
class DescriptionLength:
    """The MDL criterion: the nats that encode a rule set and then its errors."""

    row_count: float
    class_count: int
    nats_per_condition: float

    def compute_nats(self, error_rates: Floats | float, condition_counts: Floats | float) -> Floats:
        rate = self._smooth_error_rate(error_rates)
        entropy = -rate * np.log(rate / (self.class_count - 1)) - (1 - rate) * np.log1p(-rate)
        return np.asarray(self.row_count * entropy + self.nats_per_condition * condition_counts)

    def compute_penalty(self, error_rate: float) -> float:
        """Return the fraction of the rows that one more condition must correct to save nats."""
        rate = min(float(self._smooth_error_rate(error_rate)), 0.3)
        nats_per_error = np.log((1 / rate - 1) * (self.class_count - 1))
        return float(self.nats_per_condition / nats_per_error / self.row_count)

    def _smooth_error_rate(self, error_rates: Floats | float) -> Floats:
        smoothed = (error_rates * self.row_count + 1) / (self.row_count + 2)
        return np.minimum(smoothed, 1 - 1 / self.class_count)


class Population:
    """Lineages of rule sets, and a shared archive of the best genome of each size."""

    def __init__(
        self,
        sample: BitsetSample,
        criterion: DescriptionLength,
        max_conditions: int,
        rng: np.random.Generator,
    ) -> None:
        self._sample, self._criterion, self._rng = sample, criterion, rng
        self._sample_size = int(np.bitwise_count(sample.row_mask).sum())
        # Leave room for a child that is one rule too large, which is then rejected.
        node_count, word_count = 2 * max_conditions + 3, len(sample.row_mask)
        genomes = np.zeros((max_conditions + 1, node_count, NODE_WIDTH), dtype=np.int32)
        self._archive = Archive(genomes, np.full(max_conditions + 1, np.inf))
        self._sizes = np.arange(max_conditions + 1.0)
        self._parent, self._child = (
            Individual(
                np.zeros_like(genomes[0]),
                NodeMasks(
                    allocate_aligned_zeros(np.uint64, node_count, word_count),
                    allocate_aligned_zeros(np.uint64, node_count, word_count),
                    np.zeros(node_count, dtype=np.int64),
                ),
            )
            for _ in range(2)
        )
        self._workspace = Workspace(*allocate_aligned_zeros(np.uint64, 3, word_count))
        self._mutation_rates = np.ones(MUTATION_COUNT)
        self.work = 0.0
        """The work done so far, in units of about a millisecond."""
        genomes[0, 0, OUTCOME] = np.bitwise_count(sample.classes).sum(axis=1).argmax()
        self._evolve(0, penalty=0.0, generations=0)

    @property
    def best_size(self) -> int:
        error_rates = self._archive.losses / self._sample_size
        return int(self._criterion.compute_nats(error_rates, self._sizes).argmin())

    def add_genome(self, genome: Genome, size: int) -> None:
        if size:
            self._archive.genomes[size, : len(genome)] = genome
            self._evolve(size, penalty=0.0, generations=0)

    def run_lineage(self, restart: bool, penalty_factor: float = 1.0) -> None:
        """Evolve from the empty rule set if `restart`, or else from the best under the penalty."""
        best_size, losses = self.best_size, self._archive.losses
        fraction = self._criterion.compute_penalty(losses[best_size] / self._sample_size)
        penalty = penalty_factor * self._sample_size * fraction
        start = 0 if restart else int(np.argmin(losses + penalty * self._sizes))
        self._evolve(start, penalty, _BASE_GENERATIONS + _GENERATIONS_PER_CONDITION * best_size)

    def extract_front(self) -> dict[int, Genome]:
        """Return the pruned genomes of the Pareto front, keyed by size."""
        prune_archive(self._sample, self._archive, self._child)
        losses = self._archive.losses.tolist()
        sizes = find_pareto_front(range(len(losses)), size=int, error=losses.__getitem__)
        return {size: self._archive.genomes[size, : 2 * size + 1] for size in sizes}

    def simplify_genome(self, genome: Genome, rows: Bits) -> Genome:
        """Return `genome` without the rules and literals that correct none of `rows`."""
        self._parent.genome[: len(genome)] = genome
        size = remove_redundant_parts(self._sample, rows, self._parent, self._child)
        return self._parent.genome[: 2 * size + 1].copy()

    def _evolve(self, start: int, penalty: float, generations: int) -> None:
        state = self._archive, self._mutation_rates, self._parent, self._child, self._workspace
        seed = int(self._rng.integers(2**31))
        temperature = _RELATIVE_TEMPERATURE * penalty
        evolve_lineage(self._sample, *state, start, penalty, temperature, generations, seed)
        self.work += generations * len(self._sample.row_mask) / _WORDS_PER_WORK
