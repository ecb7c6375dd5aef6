"""The columns of one episode on its rows, and the weights with which they are drawn."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.island import SlotLibrary
from formulant.symbolic.search.kernels.layout import COLUMN, FIRST_INPUT, VARIABLE, Trees
from formulant.symbolic.search.options.episodes import FeatureWeightOptions
from formulant.symbolic.search.state import Individual
from formulant.symbolic.search.tree import (
    TreeNode,
    get_root,
    make_group,
    make_term,
    substitute_columns,
    to_trees,
    to_valid_trees,
)


class FeatureMatrix:
    """The problem's columns, then one per subexpression. `weights` has one entry per column."""

    def __init__(
        self,
        context: SearchContext,
        rows: Integers,
        weights: Floats,
        subexpressions: Sequence[TreeNode] = (),
    ) -> None:
        self.context, self.weights, self.libraries = context, weights, list[SlotLibrary]()
        self.columns, self.domain = context.columns[:, rows], context.domain
        self.slots = list(context.template.slots.values())
        self.subexpressions: dict[int, TreeNode] = {}  # by column index
        if subexpressions:
            trees = to_trees([[make_group([make_term(1, node)])] for node in subexpressions])
            for node, values in zip(subexpressions, context.predict_rows(trees, rows), strict=True):
                if 0 < np.ptp(values) < np.inf:
                    self._add_column(node, values)

    def _add_column(self, subexpression: TreeNode, values: Floats) -> None:
        column = FIRST_INPUT + len(self.columns)
        self.subexpressions[column], self.weights = subexpression, np.append(self.weights, 1.0)
        self.columns = np.vstack([self.columns, values])
        self.slots = [replace(self.slots[0], columns=[*self.slots[0].columns, column])]
        mask = np.bitwise_or.reduce(
            self.domain.columns[list(subexpression.columns)]["required_mask"]
        )
        info = np.array([(values.min(), values.max(), np.nan, values.min() > 0, mask)], COLUMN)
        # Monotonicity is checked later, once the subexpressions have been expanded.
        self.domain = self.domain._replace(
            columns=np.concatenate([self.domain.columns, info]), probes=self.domain.probes[:0]
        )

    @property
    def seed_columns(self) -> Integers:
        """The columns with the largest weights, for linear and power-law seeds."""
        max_count = self.context.options.initialization.max_columns
        order = np.argsort(-self.weights, kind="stable")[:max_count]
        return np.sort(order[self.weights[order] > 0])

    def expand_subexpressions(self, trees: Trees) -> Trees:
        """Return the same formulas in the problem's own columns."""
        if not self.subexpressions:
            return trees
        roots = map(get_root, trees)
        return to_valid_trees([[substitute_columns(root, self.subexpressions)] for root in roots])


def compute_feature_weights(context: SearchContext, hall_of_fame: Sequence[Individual]) -> Floats:
    """Weight columns from 0 to 1 by their use in good individuals and by their relevance."""
    options, relevance = context.options.feature_weights, context.options.strategies.relevance
    column_count, best = len(context.columns), context.find_best(hall_of_fame)
    weights = np.zeros(FIRST_INPUT + column_count)
    dilution = min(1.0, options.base_column_count / max(column_count, 1))
    weights[FIRST_INPUT:] = options.base_weight * dilution
    if relevance and column_count > options.max_unranked_columns:
        outputs = (
            context.predict_training_rows(best) if best else np.zeros(len(context.training_rows))
        )
        residuals = context.objective.compute_residuals(outputs)
        weights[FIRST_INPUT:] += relevance * context.relevance_test.compute_weights(residuals)
    used_columns = [
        column
        for individual in hall_of_fame
        if best is not None and individual.complexity <= best.complexity
        for kind, column in zip(individual.kind, individual.index, strict=True)
        if kind == VARIABLE
    ]
    counts = np.bincount(used_columns, minlength=len(weights))
    return (weights + options.usage_weight * counts).clip(max=1.0)


def discount_covered_columns(
    weights: Floats,
    subexpressions: Sequence[TreeNode],
    options: FeatureWeightOptions,
    rng: np.random.Generator,
) -> Floats:
    """Return `weights`, lowered for the columns of some of the subexpressions."""
    weights = weights.copy()
    for subexpression in subexpressions:
        if rng.random() < options.discount_probability:
            weights[list(subexpression.columns)] *= options.discount_factor
    return weights
