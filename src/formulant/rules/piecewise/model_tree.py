"""Training of model trees: rules with a formula in each leaf.

Leaves are split greedily, and symbolic regression fits a formula to each side. After each split,
rules are also evolved that route each row to its best formula. Growth stops when neither
shortens the description.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.execution.budget import Budget
from formulant.formula.expression import Expression
from formulant.formula.printing import to_text
from formulant.metrics import rmse
from formulant.rules.config import RulesConfig
from formulant.rules.dataset import RulesDataset
from formulant.rules.evolved.evolution import evolve_rules
from formulant.rules.piecewise.leaves import Leaf, LeafFitter, ModelTree
from formulant.rules.piecewise.model import FormulaRules, evaluate_piecewise
from formulant.rules.piecewise.persistence import find_damped_persistence, list_standard_forecasts
from formulant.rules.piecewise.problem import build_problem, find_prediction_bounds, remove_offset
from formulant.rules.piecewise.split_search import MIN_LEAF_ROWS, find_best_split
from formulant.rules.tree import Rule, RuleTree
from formulant.tables import Table

_MIN_REPLACEMENT_ERROR_RATIO = 0.85  # of squared errors, for one formula to replace another
_NEGLIGIBLE_ERROR = 1e-16  # a squared error, as a fraction of the target's variance
_DECISIVE_ERROR_RATIO = 10  # of the excess squared error of the second best formula to the noise
_CONDITIONS_PER_RULE = 3
_SINGLE_RULE = RuleTree((Rule(),))


@dataclass(frozen=True)
class FormulaRuleLearner:
    """What all fits of one training share."""

    dataset: RulesDataset
    config: RulesConfig
    budget: Budget
    """The budget of each fit."""
    thread_count: int = 1
    """The threads of each search."""

    def fit_rows(self, rows: Integers, seed: int) -> FormulaRules:
        dataset, config = self.dataset, self.config
        table, target = dataset.select_inputs(rows), dataset.target[rows]
        max_conditions = config.max_conditions or _CONDITIONS_PER_RULE * config.max_rules
        can_split = len(rows) >= 3 * MIN_LEAF_ROWS and bool(table.names)
        split_count = min(config.max_rules - 1, max_conditions) if can_split else 0
        budget = self.budget.split(1 + 2 * split_count, rounding=math.ceil)
        problem, offset = build_problem(dataset, rows, config.max_size)
        standard_leaves = list_standard_forecasts(dataset.spec, problem, offset)
        fitter = LeafFitter(table, problem, standard_leaves, budget, self.thread_count, seed)
        model = _grow_tree(fitter, split_count, max_conditions)

        tree, formulas = model.tree, [remove_offset(leaf.formula, offset) for leaf in model.leaves]
        predicted = evaluate_piecewise(tree, formulas, table)
        if damped := find_damped_persistence(dataset.spec, problem, target, predicted):
            return _build_rules(_SINGLE_RULE, [damped], table, target, is_median=True)
        return _build_rules(tree, formulas, table, target, is_median=problem.loss == "log")


def _grow_tree(fitter: LeafFitter, split_count: int, max_conditions: int) -> ModelTree:
    root = fitter.search_leaf(np.ones(len(fitter.table), dtype=bool))
    model = best = ModelTree(_SINGLE_RULE, (root,))
    for _ in range(split_count):
        if (grown := _split_best_leaf(fitter, model)) is None:
            break
        candidates = [best, grown, *_evolve_routing(fitter, grown, max_conditions)]
        if (shortest := min(candidates, key=fitter.compute_tree_length)) is best:
            break
        model, best = grown, shortest
    return best


def _build_rules(
    tree: RuleTree, formulas: Sequence[Expression], table: Table, target: Floats, is_median: bool
) -> FormulaRules:
    predicted, rule_indices = (
        evaluate_piecewise(tree, formulas, table),
        tree.find_rule_indices(table),
    )
    if bounds := find_prediction_bounds(target, predicted):
        predicted = np.clip(predicted, *bounds)
    masks = [rule_indices == index for index in range(len(formulas))]
    return FormulaRules(
        tree,
        tuple(map(to_text, formulas)),
        row_counts=tuple(int(mask.sum()) for mask in masks),
        errors=tuple(rmse(target[mask], predicted[mask]) for mask in masks),
        bounds=bounds,
        is_median=is_median,
    )


def _split_best_leaf(fitter: LeafFitter, model: ModelTree) -> ModelTree | None:
    """Return `model` with the most promising leaf split, or None if no split promises a gain."""
    table, target = fitter.table, fitter.to_fitted_scale(fitter.problem.target)
    predicted = fitter.to_fitted_scale(model.evaluate(table))
    rule_indices, splits = model.tree.find_rule_indices(table), {}
    for index in range(len(model.leaves)):
        rows = (rule_indices == index) & np.isfinite(predicted)
        # Except in a forecast, the formula may imitate the step that is sought, and so hide it.
        forecasts = predicted[rows] if fitter.standard_leaves else None
        if split := find_best_split(table.take(rows), target[rows], forecasts):
            splits[index] = split
    if not splits:
        return None
    parent = max(splits, key=lambda index: splits[index].gain)
    rule = Rule((splits[parent].condition,), min_matches=1)
    rows, fired = rule_indices == parent, rule.evaluate(table)
    tree, index, remainder = model.tree.split_rule(parent, rule)
    leaves = list(model.leaves)
    leaves.insert(index, fitter.search_leaf(rows & fired, model.leaves[parent]))
    leaves[remainder] = fitter.search_leaf(rows & ~fired, model.leaves[parent])
    return ModelTree(tree, tuple(leaves))


def _evolve_routing(
    fitter: LeafFitter, model: ModelTree, max_conditions: int
) -> Iterator[ModelTree]:
    """Yield evolved rules that select among the non-redundant formulas of `model`."""
    table, floor = fitter.table, _compute_error_floor(fitter)
    leaves, squared_errors = _drop_redundant_leaves(fitter, model)
    # Only rows on which one formula is clearly best are informative about the rules.
    ranked = np.sort(squared_errors, axis=0)
    margin = _DECISIVE_ERROR_RATIO * max(np.median(ranked[0]), floor)
    is_decisive = ranked[min(1, len(leaves) - 1)] > ranked[0] + margin
    if is_decisive.sum() < MIN_LEAF_ROWS:
        return
    _, rules = evolve_rules(
        table.take(is_decisive),
        squared_errors.argmin(axis=0)[is_decisive],
        [to_text(leaf.formula) for leaf in leaves],
        np.ones(len(leaves)),
        max_conditions=min(max_conditions, _CONDITIONS_PER_RULE * len(model.leaves)),
        budget=Budget(),
        seed=fitter.seed,
    )
    if 1 < len(rules.outcomes) <= len(model.leaves):
        outcomes = np.take(rules.outcomes, rules.find_rule_indices(table))
        refitted = {i: fitter.refit_leaf(leaves[i], outcomes == i) for i in set(rules.outcomes)}
        yield ModelTree(rules.tree, tuple(refitted[outcome] for outcome in rules.outcomes))


def _drop_redundant_leaves(fitter: LeafFitter, model: ModelTree) -> tuple[list[Leaf], Floats]:
    """Return the leaves that no other can replace, and their squared errors on all rows."""
    rule_indices, floor = model.tree.find_rule_indices(fitter.table), _compute_error_floor(fitter)
    with np.errstate(over="ignore"):
        squared_errors = np.square(list(map(fitter.compute_residuals, model.leaves)))
    squared_errors[np.isnan(squared_errors)] = np.inf
    kept = list(range(len(squared_errors)))
    for index in np.argsort(np.bincount(rule_indices)).tolist():
        errors = squared_errors[:, rule_indices == index].mean(axis=1) + floor
        other_errors = errors[[other for other in kept if other != index]]
        if (_MIN_REPLACEMENT_ERROR_RATIO * other_errors <= errors[index]).any():
            kept.remove(index)
    return [model.leaves[index] for index in kept], squared_errors[kept]


def _compute_error_floor(fitter: LeafFitter) -> float:
    return _NEGLIGIBLE_ERROR * float(fitter.to_fitted_scale(fitter.problem.target).var())
