"""Compile the kernels of the search, or load them from the cache, before any timing starts."""

from collections.abc import Callable

import numpy as np

from formulant.formula.expression import Column
from formulant.jit.warm_up import WarmUp
from formulant.symbolic.search import kernels
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.island import Island
from formulant.symbolic.search.options import SearchOptions
from formulant.symbolic.search.options.library import LibraryOptions
from formulant.symbolic.search.problem import Problem
from formulant.symbolic.search.strategies.initialization import create_constant_seeds


def _call_every_kernel() -> None:
    rng, x = np.random.default_rng(0), np.linspace(1, 2, 8)
    options = SearchOptions(library=LibraryOptions(term_count=128))
    context = SearchContext(Problem({Column("x"): x}, np.sin(x), options=options))
    evaluator = context.create_training_evaluator(context.objective)
    seeds = create_constant_seeds(context, rng)
    evaluator.to_deviances(evaluator.optimize_constants(seeds, 1))
    evaluator.predict(seeds)
    island = Island(context, evaluator, options.precise_island, context.parsimony, rng)
    island.add_seeds(seeds)
    library = island.build_library(
        context.template.slots["f"], np.ones(context.domain.columns.shape)
    )
    island.add_sparse_seeds(library)
    island.mutate_parent(library)
    # Last, so that the second process compiles it while `fit_seeds` waits for the other kernels.
    evaluator.score_trees(context.domain, seeds)


_WARM_UP = WarmUp(kernels, _call_every_kernel, "the search", is_parallel=True)


def prepare_kernels(on_compile: Callable[[], None] | None = None) -> bool:
    """Load the kernels, or else log a message, call `on_compile`, compile them and return True."""
    return _WARM_UP.prepare_kernels(on_compile)
