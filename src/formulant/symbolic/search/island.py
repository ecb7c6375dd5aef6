"""`Island`: an archive of trees on one sample of rows, and the steps that improve it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import astuple

from formulant.arrays import Floats, Integers
from formulant.jit.lanes import LANES
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.evaluator import TreeEvaluator, lease_array
from formulant.symbolic.search.kernels.archive import (
    LEVELS_PER_COMPLEXITY,
    MANDATORY,
    evaluate_offspring,
)
from formulant.symbolic.search.kernels.guided_mutation import mutate_guided
from formulant.symbolic.search.kernels.layout import (
    GROUP,
    MAX_CONSTANTS,
    MAX_NODES,
    NEAR_ZERO_EXPONENT,
    SUM,
    TREE,
    VARIABLE,
    Trees,
)
from formulant.symbolic.search.kernels.penalties import Domain
from formulant.symbolic.search.kernels.random_mutation import mutate_randomly
from formulant.symbolic.search.kernels.screening import ScreeningBuffers
from formulant.symbolic.search.kernels.sparse_regression import create_sparse_seeds
from formulant.symbolic.search.kernels.term_library import TermLibrary, evaluate_library
from formulant.symbolic.search.options.kernels import IslandOptions
from formulant.symbolic.search.state import Individual
from formulant.symbolic.search.strategies.term_library import draw_term_specs
from formulant.symbolic.search.strategy import draw_strategy
from formulant.symbolic.search.template import TemplateSlot

_ARCHIVE_SIZE = 256
_OFFSPRING_SIZE = 256


@dataclass(frozen=True)
class SlotLibrary:
    """The term library of one unknown function, evaluated on the rows of a sample."""

    slot: TemplateSlot
    terms: TermLibrary
    monomial_count: int  # the leading terms, which have no basis function
    mutation_columns: Integers  # those that random mutations may insert


class Island:
    """Evolves trees on the sample of `evaluator`, whose workspace it takes over."""

    def __init__(
        self,
        context: SearchContext,
        evaluator: TreeEvaluator,
        options: IslandOptions,
        parsimony: float,
        rng: np.random.Generator,
        domain: Domain | None = None,
    ) -> None:
        self._context, self._options, self._parsimony, self._rng = context, options, parsimony, rng
        self._domain, self.evaluator = domain or context.domain, evaluator
        self._kernel_inputs = evaluator.workspaces, evaluator.sample
        self._workspace = workspace = evaluator.workspace
        workspace["island"], workspace["parsimony"] = astuple(options), parsimony
        workspace["random_state"] = rng.integers(1 << 62)
        workspace["frontier"], workspace["attempt_counts"] = np.inf, 0
        workspace["archive_size"] = workspace["offspring_count"] = 0
        self._archive = lease_array([_ARCHIVE_SIZE], TREE)
        self._offspring = lease_array([_OFFSPRING_SIZE], TREE)

    @property
    def trees(self) -> Trees:
        return self._archive[: self._workspace["archive_size"]]

    @property
    def min_loss(self) -> float:
        return float(self.trees["loss"].min(initial=np.inf))

    @property
    def min_score(self) -> float:
        """The lowest deviance plus parsimony times complexity, up to a constant."""
        return float(self._workspace["frontier"][-1])

    def build_library(self, slot: TemplateSlot, feature_weights: Floats) -> SlotLibrary:
        """Draw and evaluate a library. It depends only on the inputs, so islands can share it."""
        context, options, columns = self._context, self._context.options, np.array(slot.columns)
        weights, products = feature_weights[columns], None
        if context.domain.has_units and draw_strategy(
            self._rng, options.strategies.dimensionless_groups
        ):
            products = context.dimensional_products.select_products(columns)
        specs, monomial_count = draw_term_specs(
            self._rng, options.library, columns, weights, context.basis_set, products
        )
        term_count, row_count = options.library.term_count, len(self.evaluator.sample) * LANES
        values = lease_array((term_count // LANES, row_count, LANES))
        terms = TermLibrary(context.basis_set.trees, specs, values)
        evaluate_library(*self._kernel_inputs, terms, 0, term_count - LANES)
        min_weight = options.feature_weights.min_mutation_fraction * weights.max()
        return SlotLibrary(slot, terms, monomial_count, columns[weights >= min_weight])

    def set_frontier(self, individuals: Sequence[Individual]) -> None:
        """Admit only trees whose deviance is near that of `individuals`."""
        frontier = self._workspace["frontier"]
        complexities = np.array([individual.complexity for individual in individuals])
        levels = (complexities * LEVELS_PER_COMPLEXITY).astype(int).clip(max=len(frontier) - 1)
        np.minimum.at(frontier, levels, [individual.deviance for individual in individuals])
        np.minimum.accumulate(frontier, out=frontier)

    def add_seeds(self, trees: Trees) -> None:
        for start in range(0, len(trees), _OFFSPRING_SIZE):
            batch = trees[start : start + _OFFSPRING_SIZE]
            self._offspring[: len(batch)] = batch
            self._offspring["priority"][: len(batch)] = MANDATORY
            self._workspace["offspring_count"], self._workspace["attempt_counts"] = len(batch), 0
            self._evaluate_offspring()

    def add_sparse_seeds(self, library: SlotLibrary) -> None:
        """Add sums and ratios of a few library terms. Requires a relation without a template."""
        options, rng = self._context.options.sparse_regression, self._rng
        selected = np.zeros(rng.integers(options.min_terms, options.max_terms + 1), np.int64)
        max_chunks = len(library.terms.values) - 1  # the last chunk holds the parent's subtrees
        if rng.random() < options.monomial_probability:
            max_chunks = min(-(-library.monomial_count // LANES), max_chunks)
        chunk_count = int(rng.integers(1, max_chunks + 1))
        arguments = *self._kernel_inputs, library.terms, self._buffers, self._offspring
        create_sparse_seeds(*arguments, selected, chunk_count)
        self._evaluate_offspring()

    def mutate_parent(self, library: SlotLibrary, frees_exponents: bool = False) -> None:
        """Select one parent, and fit its guided and random mutations."""
        trees, root_index = (self._archive, self._offspring), library.slot.root_index
        arguments = *self._kernel_inputs, library.terms, self._buffers, *trees, root_index
        mutate_guided(*arguments)
        mutate_randomly(*arguments, library.mutation_columns)
        if frees_exponents:
            self._free_offspring_exponents()
        self._evaluate_offspring()

    def copy_best_trees(self) -> Trees:
        """Return the trees that no simpler one beats by much, in ascending order of complexity."""
        trees, options = self.trees, self._context.options.archive
        order = np.lexsort([trees["deviance"], trees["complexity"].round()])
        complexities, parsimony = trees["complexity"][order], self._parsimony
        scores = (
            trees["deviance"][order] + options.output_parsimony_factor * parsimony * complexities
        )
        margin, levels = options.output_margin_factor * self._options.margin, complexities.round()
        ranks = np.arange(len(order)) - np.searchsorted(levels, levels)
        is_near_best = scores <= np.minimum.accumulate(scores) + margin
        return trees[order[is_near_best & (ranks < options.outputs_per_complexity)]]

    def _free_offspring_exponents(self) -> None:
        """Let the fit move the exponents of positive columns and of sums. Rounding fixes them."""
        offspring = self._offspring[: self._workspace["offspring_count"]]
        nodes = offspring["nodes"][:, : offspring["node_count"].max(initial=0)]
        kinds, indices, values = nodes["kind"], nodes["index"], nodes["value"]
        is_positive = self._domain.columns["is_positive"].take(indices, mode="clip")
        is_power = (kinds == GROUP) & (indices == SUM) & (values != 1)
        nodes["free"] |= is_power | (kinds == VARIABLE) & is_positive
        values[is_power] += NEAR_ZERO_EXPONENT  # the fit rounds it again if the sum is negative

    def _evaluate_offspring(self) -> None:
        evaluate_offspring(*self._kernel_inputs, self._domain, self._archive, self._offspring)

    @cached_property
    def _buffers(self) -> ScreeningBuffers:
        row_count = len(self.evaluator.sample) * LANES
        vector_counts = 2 * [MAX_NODES] + 3 * [MAX_CONSTANTS + 3]
        shapes = [[count, row_count] for count in vector_counts] + 2 * [[row_count]]
        shapes += 2 * [[self._context.options.library.term_count]]
        return ScreeningBuffers(*map(lease_array, shapes))
