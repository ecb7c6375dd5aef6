"""The formulas that a search starts from, to show while its other kernels compile."""

import numpy as np

from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.problem import Problem
from formulant.symbolic.search.state import SearchState
from formulant.symbolic.search.strategies.initialization import (
    create_constant_seeds,
    create_guess_seeds,
    create_linear_path,
    create_template_power_laws,
)
from formulant.symbolic.search.tree import to_individual


@np.errstate(all="ignore")
def fit_seeds(problem: Problem, seed: int) -> SearchState:
    """Return a state with fitted constants, guesses, power laws and linear models.

    It needs only the kernels that fit and score. The search does not continue from it, so a result
    never depends on whether the kernels were compiled.
    """
    context = SearchContext(problem)
    constants = create_constant_seeds(context, np.random.default_rng(seed))
    trees = np.concatenate(
        [
            constants,
            create_guess_seeds(context),
            create_template_power_laws(context, constants),
            create_linear_path(context, context.objective),
        ]
    )
    evaluator = context.create_training_evaluator(context.objective)
    losses = evaluator.optimize_constants(trees, context.options.rescoring_island.fit_steps)
    trees = trees[np.isfinite(losses)]
    evaluator.score_trees(context.domain, trees)
    trees = trees[np.isfinite(trees["deviance"] + trees["complexity"])]
    return SearchState(seed, tuple(map(to_individual, trees[trees["complexity"].argsort()])))
