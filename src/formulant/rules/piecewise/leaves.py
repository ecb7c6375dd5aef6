"""The formulas of a model tree's leaves, and the description length of the whole tree.

Both use the criterion of `symbolic.search.criterion`. A tree is one piecewise formula, whose
structure is that of its leaves and its conditions.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.errors import InputError
from formulant.execution.budget import Budget
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Column, Expression, Number, count_nodes
from formulant.rules.piecewise.model import evaluate_piecewise
from formulant.rules.tree import RuleTree
from formulant.symbolic.inputs import find_leaves
from formulant.symbolic.losses import NoiseModel
from formulant.symbolic.model import get_evaluation_columns
from formulant.symbolic.search import (
    Candidate,
    ParetoFront,
    Problem,
    SearchState,
    advance_search,
    build_pareto_front,
    compute_description_length,
    fit_constants,
)
from formulant.symbolic.search.noise import list_noise_models
from formulant.tables import Table

_SYMBOLS_PER_CONDITION = 2  # the branch and the comparison
_PREDICTION = Column("prediction")


@dataclass(frozen=True)
class Leaf:
    formula: Expression
    constant_count: int = 1
    structure_length: float = 0.0
    noise: NoiseModel | None = None

    @classmethod
    def from_candidate(cls, candidate: Candidate, noise: NoiseModel | None) -> Leaf:
        return cls(candidate.expression, len(candidate.values), candidate.structure_length, noise)


@dataclass(frozen=True)
class ModelTree:
    tree: RuleTree
    leaves: tuple[Leaf, ...]  # one for each rule; rules may share one

    def evaluate(self, table: Table) -> Floats:
        return evaluate_piecewise(self.tree, [leaf.formula for leaf in self.leaves], table)


@dataclass(frozen=True)
class LeafFitter:
    """Fits formulas to subsets of the rows of `problem`, which are the rows of `table`."""

    table: Table
    problem: Problem
    standard_leaves: tuple[Leaf, ...]
    budget: Budget
    """The budget of one search."""
    thread_count: int
    seed: int

    def search_leaf(self, rows: Booleans, parent: Leaf | None = None) -> Leaf:
        """Return the formula of `rows` with the shortest description.

        The searched formulas compete with `standard_leaves` and `parent`, whose constants are
        refitted. A formula with a pole is returned only if it is exact.
        """
        problem = self._select_rows(rows)
        if not problem.inputs or np.ptp(problem.target) == 0:
            mean = self.from_fitted_scale(self.to_fitted_scale(problem.target).mean())
            return Leaf(Number(float(f"{mean:.12g}")))
        known_leaves = [
            leaf
            for leaf in (*self.standard_leaves, *filter(None, [parent]))
            if all(feature in problem.inputs for feature in find_leaves(leaf.formula))
        ]
        front = self._search_front(problem, tuple(leaf.formula for leaf in known_leaves))
        max_size = problem.constraints.max_size or math.inf
        if front.is_exact and front.recommended.size <= max_size:
            return Leaf.from_candidate(front.recommended, front.noise)
        # On a log scale, `has_pole` also marks a formula that approaches 0.
        lengths = {
            Leaf.from_candidate(candidate, front.noise): candidate.description_length
            for candidate in front.candidates
            if candidate.size <= max_size and (problem.loss == "log" or not candidate.has_pole)
        }
        for known in known_leaves:
            leaf = self.refit_leaf(replace(known, noise=front.noise), rows)
            if count_nodes(leaf.formula) <= max_size:
                lengths[leaf] = compute_description_length(
                    problem, leaf.formula, leaf.noise, leaf.structure_length, leaf.constant_count
                )
        return min(
            lengths,
            key=lengths.__getitem__,
            default=Leaf.from_candidate(front.candidates[0], front.noise),
        )

    def refit_leaf(self, leaf: Leaf, rows: Booleans) -> Leaf:
        """Fit the constants of `leaf` to `rows`, unless it is undefined on one of them."""
        if not leaf.constant_count:
            return leaf
        try:
            problem = replace(self.problem.take(rows), noise=leaf.noise)
            return replace(leaf, formula=fit_constants(problem, leaf.formula))
        except InputError:
            return leaf

    def compute_tree_length(self, model: ModelTree) -> float:
        """Return the nats that encode `model` and, under the best noise model, all rows."""
        problem, leaves, row_count = self.problem, set(model.leaves), len(self.table)
        options = problem.options.criterion
        symbol_length = options.symbol + options.readability * row_count
        # A condition also selects one column, and one of the thresholds between the rows.
        condition_length = _SYMBOLS_PER_CONDITION * symbol_length
        condition_length += math.log(len(self.table.names) * row_count)
        structure_length = model.tree.condition_count * condition_length
        structure_length += sum(leaf.structure_length for leaf in leaves)
        constant_count = sum(leaf.constant_count for leaf in leaves)
        if not np.isfinite(self.to_fitted_scale(predicted := model.evaluate(self.table))).all():
            return math.inf
        problem = replace(problem, inputs={_PREDICTION: predicted})
        return min(
            compute_description_length(
                problem, _PREDICTION, noise, structure_length, constant_count
            )
            for noise in (list_noise_models(problem.target) if problem.infers_noise else [None])
        )

    def compute_residuals(self, leaf: Leaf) -> Floats:
        """Return the residuals of all rows on the scale of the loss; NaN where undefined."""
        predicted = evaluate(leaf.formula, get_evaluation_columns(self.table))
        return self.to_fitted_scale(self.problem.target) - self.to_fitted_scale(predicted)

    @np.errstate(all="ignore")
    def to_fitted_scale(self, values: Floats) -> Floats:
        return np.log(values) if self.problem.loss == "log" else values

    def from_fitted_scale(self, value: float) -> float:
        return math.exp(value) if self.problem.loss == "log" else value

    def _select_rows(self, rows: Booleans) -> Problem:
        problem = self.problem.take(rows)
        varying = {key: values for key, values in problem.inputs.items() if np.ptp(values) > 0}
        return replace(problem, inputs=varying)

    def _search_front(self, problem: Problem, guesses: tuple[Expression, ...]) -> ParetoFront:
        constraints = problem.constraints
        guided = replace(problem, constraints=replace(constraints, guesses=guesses))
        state = advance_search(guided, SearchState(self.seed), self.budget, jobs=self.thread_count)
        # Filtering the front by size is much faster than decoding every tree of the search for it.
        return build_pareto_front(
            replace(problem, constraints=replace(constraints, max_size=None)), state
        )
