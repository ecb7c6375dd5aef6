"""Subtract the simple terms of a good formula, so that an episode can search for the remainder.

In `a + b*sqrt(c + d/e)` the first term is found at once, but it hides the root from the transforms
of the target. The square of the remainder is a plain sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.kernels.layout import ROBUST, VARIABLE, Trees
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.state import Individual
from formulant.symbolic.search.strategies.identities import expand_products
from formulant.symbolic.search.tree import (
    TreeNode,
    get_root,
    get_roots,
    individuals_to_trees,
    make_group,
    make_term,
    to_trees,
    to_valid_trees,
)


@dataclass(frozen=True)
class Remainder:
    terms: tuple[TreeNode, ...]  # those that are subtracted
    factors: tuple[TreeNode, ...] = ()  # those by which the difference is divided

    def derive_objective(
        self, context: SearchContext, rows: Integers, rng: np.random.Generator
    ) -> Objective | None:
        objective, options = context.objective.take(rows), context.options
        sums = self.terms or [make_term(0)], [make_term(1, *self.factors)]
        offsets, scales = context.predict_rows(to_trees([[make_group(s)] for s in sums]), rows)
        remainder = Objective.from_defined_rows(
            (objective.target - offsets) / scales,
            objective.sqrt_weights * np.abs(scales),
            options.episode.min_defined_fraction,
        )
        if remainder and rng.random() < options.strategies.relative_error:
            return remainder.to_relative(options.plan.high_floor)
        return remainder

    def insert_subtrees(self, subtrees: Trees) -> Trees:
        products = (make_term(1, *self.factors, get_root(tree), free=True) for tree in subtrees)
        return to_valid_trees([[make_group([*self.terms, product])] for product in products])


class RemainderSampler:
    """Draws remainders of `base`, which subtract the terms that it shares with simpler formulas.

    A term of the law keeps its constants as a formula grows, whereas an approximation changes.
    """

    def __init__(
        self, context: SearchContext, base: TreeNode, hall_of_fame: Sequence[Individual]
    ) -> None:
        self._options = options = context.options.remainder
        self._terms = expand_products(base.children)
        rows = context.training_rows[: options.comparison_rows]

        def evaluate_terms(terms: Sequence[TreeNode]) -> Floats:
            return context.predict_rows(to_trees([[make_group([term])] for term in terms]), rows)

        values = evaluate_terms(self._terms)[:, None]
        self._shared_masks = []
        for parsimony in options.reference_parsimonies:
            (root,) = get_roots(min(hall_of_fame, key=lambda i: i.compute_score(parsimony)))
            errors = np.abs(evaluate_terms(expand_products(root.children)) / values - 1)
            self._shared_masks.append((np.median(errors, axis=2) < options.tolerance).any(axis=1))

    def draw_remainder(self, rng: np.random.Generator) -> Remainder:
        """Draw the terms to subtract, and perhaps divide by the columns of one that is left."""
        options, subtracted, others = self._options, [], []
        mask = self._shared_masks[rng.integers(len(self._shared_masks))]
        max_nodes = rng.choice(options.max_term_nodes)
        for term, is_shared in zip(self._terms, mask, strict=True):
            probability = (
                options.term_probability if term.children else options.constant_probability
            )
            if is_shared and term.node_count <= max_nodes and rng.random() < probability:
                is_unit = abs(abs(term.value) - 1) < options.tolerance
                subtracted.append(replace(term, value=round(term.value)) if is_unit else term)
            elif term.children:
                others.append(term)
        factors: list[TreeNode] = []
        if others and rng.random() < options.factor_probability:
            factors = [f for f in others[rng.integers(len(others))].children if f.kind == VARIABLE]
            factors = [factor for factor in factors if rng.random() < options.column_probability]
        return Remainder(tuple(subtracted), tuple(factors))


def draw_base(
    context: SearchContext, hall_of_fame: Sequence[Individual], rng: np.random.Generator
) -> Trees:
    """Return the best individual under a random parsimony, which may be far above the usual one."""
    ratio = max(context.options.remainder.max_parsimony / context.parsimony, 1)
    parsimony = context.parsimony * ratio ** rng.random()
    best = min(hall_of_fame, key=lambda individual: individual.compute_score(parsimony))
    return individuals_to_trees([best])


def fit_robustly(context: SearchContext, trees: Trees) -> int:
    """Refit each tree to the rows that it explains best. Return the count of operations.

    Under least squares, the rows near a missing or misplaced pole determine every constant.
    """
    options = context.options.remainder
    rows = context.training_rows[: options.robust_rows]
    objective = replace(context.objective.take(rows), kind=ROBUST)
    evaluator = context.create_evaluator(context.columns[:, rows], objective)
    for index in range(len(trees)):
        tree = trees[index : index + 1]
        for _ in range(options.robust_rounds):
            errors = objective.compute_residuals(evaluator.predict(tree)[0, : len(rows)])
            if not (scale := float(np.median(np.abs(errors)))) > 0:
                break
            evaluator.workspace["loss_scale"] = scale
            evaluator.optimize_constants(tree, options.robust_steps)
    return evaluator.operation_count
