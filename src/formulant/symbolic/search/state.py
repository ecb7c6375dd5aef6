"""The state of a search, as plain data that can be stored, sent and resumed.

`msgspec.field(name=...)` keeps the keys of stored runs.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from formulant.symbolic.losses import NoiseModel
from formulant.symbolic.search.options.episodes import HallOfFameOptions


class Individual(msgspec.Struct, frozen=True):
    """A tree of `kernels.layout`, field by field, with its scores on the training rows."""

    kind: tuple[int, ...]
    index: tuple[int, ...]
    span: tuple[int, ...]
    free: tuple[bool, ...]
    value: tuple[float, ...]
    structure_hash: str = msgspec.field(name="shape")
    complexity: float = msgspec.field(name="cost")
    deviance: float = msgspec.field(name="misfit")
    has_pole: bool
    is_exact: bool = msgspec.field(name="exact")

    def compute_score(self, parsimony: float) -> float:
        """Return the description length per row; lower is better."""
        return self.deviance + parsimony * self.complexity


class WeightedSearch(msgspec.Struct, frozen=True):
    """The search with the weights that `model` gives to the residuals of `reference`."""

    model: NoiseModel
    reference: Individual
    start_work: int  # identifies these weights
    hall_of_fame: tuple[Individual, ...] = ()


class StrategyRecord(NamedTuple):
    """The work of the episodes that used a strategy, and how many made progress. Both decay."""

    work: float
    successes: float


class SearchState(msgspec.Struct, frozen=True):
    """`is_finished` means that more work would change nothing."""

    seed: int = 0
    hall_of_fame: tuple[Individual, ...] = msgspec.field(default=(), name="pool")
    episode_count: int = msgspec.field(default=0, name="expeditions")
    work: int = 0
    seconds: float = 0.0
    is_finished: bool = msgspec.field(default=False, name="finished")
    weighted: WeightedSearch | None = None  # None while least squares fits best
    strategy_records: dict[str, StrategyRecord] = {}

    @property
    def weighted_individuals(self) -> tuple[Individual, ...]:
        return self.weighted.hall_of_fame if self.weighted else ()

    @property
    def is_exact(self) -> bool:
        return any(individual.is_exact for individual in self.hall_of_fame)


def find_simplest_exact(individuals: Iterable[Individual]) -> Individual | None:
    exact = (individual for individual in individuals if individual.is_exact)
    return min(exact, key=lambda individual: individual.complexity, default=None)


def get_exact_complexity(individuals: Iterable[Individual]) -> float:
    simplest = find_simplest_exact(individuals)
    return simplest.complexity if simplest else math.inf


def update_hall_of_fame(
    hall_of_fame: Iterable[Individual],
    individuals: Iterable[Individual],
    options: HallOfFameOptions,
) -> tuple[Individual, ...]:
    """Return the best few of each complexity, simplest first. In a tie the earlier one stays."""

    def get_rank(individual: Individual) -> tuple[bool, float]:
        return not individual.is_exact, individual.compute_score(options.tie_parsimony)

    by_structure: dict[str, Individual] = {}
    for individual in sorted([*hall_of_fame, *individuals], key=get_rank):
        by_structure.setdefault(individual.structure_hash, individual)
    kept: list[Individual] = []
    min_deviance, rank = math.inf, 0
    for individual in sorted(by_structure.values(), key=lambda entry: int(entry.complexity)):
        is_same_level = kept and int(kept[-1].complexity) == int(individual.complexity)
        rank = rank + 1 if is_same_level else 1
        is_near_best = individual.deviance < min_deviance + options.deviance_margin
        if rank <= options.size_per_complexity and (individual.is_exact or is_near_best):
            kept.append(individual)
            min_deviance = min(min_deviance, individual.deviance)
    return tuple(kept)
