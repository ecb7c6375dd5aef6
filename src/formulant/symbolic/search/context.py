"""`SearchContext`: what all episodes of one search share, computed once from the problem."""

import math
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.errors import InputError
from formulant.symbolic.search.domain import describe_columns, draw_probes, pack_probes
from formulant.symbolic.search.evaluator import TreeEvaluator, to_sample
from formulant.symbolic.search.kernels.layout import ROBUST, Trees
from formulant.symbolic.search.kernels.penalties import Domain
from formulant.symbolic.search.objective import Objective, to_fitted_relation
from formulant.symbolic.search.operator_codes import build_nesting_limits, build_operator_complexity
from formulant.symbolic.search.problem import DEFAULT_OPERATORS, Problem, SearchConstraints
from formulant.symbolic.search.state import Individual
from formulant.symbolic.search.strategies.basis_functions import BasisSet
from formulant.symbolic.search.strategies.relevance import RelevanceTest
from formulant.symbolic.search.strategies.separable import SeparableTemplate, match_separable
from formulant.symbolic.search.strategies.term_library import DimensionalProducts
from formulant.symbolic.search.template import CompiledTemplate, TemplateSlot
from formulant.symbolic.search.tree import individuals_to_trees

_WIDTH_DEPENDENT_PROPERTIES = ("training_sample", "domain")


class SearchContext:
    """Holds a copy of the rows that the search uses, so its size does not grow with the table's.

    `training_rows` and `validation_rows` index that copy, and `table_rows` maps them back.
    """

    def __init__(self, problem: Problem) -> None:
        self.constraints, self.relation = problem.constraints, problem.relation
        self.options = options = problem.options
        self.operators = self.constraints.operators or DEFAULT_OPERATORS
        relation = to_fitted_relation(problem, problem.relation)
        self.template = CompiledTemplate(relation, problem.inputs, self.constraints.definitions)
        self.operator_complexity = build_operator_complexity(
            self.constraints, self.template.definitions, options.complexity
        )
        self._nesting_limits = build_nesting_limits(self.constraints, self.template.definitions)

        objective = Objective.from_problem(problem)
        is_used = objective.sqrt_weights > 0
        if problem.withheld is not None:
            is_used &= ~problem.withheld
        is_validation = np.zeros_like(is_used) if problem.validation is None else problem.validation
        training = _subsample_rows(is_used & ~is_validation, options.loss.max_rows)
        validation = _subsample_rows(is_used & is_validation, options.loss.max_rows)
        if not len(training):
            raise InputError("No training row has a weight above 0.")
        self.table_rows = rows = np.concatenate([training, validation])
        self.training_rows, self.validation_rows = np.split(np.arange(len(rows)), [len(training)])
        self.parsimony = self.compute_parsimony(len(training))
        self.objective = objective.take(rows)
        self.infers_noise = problem.infers_noise and problem.loss == "squared"
        self.infers_noise &= problem.weights is None
        self.timeline = None if problem.timeline is None else problem.timeline[rows]

        columns = self.template.evaluate_columns(problem.inputs, len(is_used))
        self.columns = np.array([column[rows] for column in columns], float).reshape(-1, len(rows))
        self._column_info = describe_columns(problem, self.template, columns)
        self._probes = draw_probes(problem, self.template, training)

    def __getstate__(self) -> dict[str, Any]:
        """Omit data in SIMD blocks, since the process that unpickles may have another width."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in _WIDTH_DEPENDENT_PROPERTIES
        }

    @cached_property
    def training_sample(self) -> Floats:
        """All training rows, on which individuals are ranked."""
        rows = self.training_rows
        return to_sample(self.columns[:, rows], self.objective.take(rows))

    @cached_property
    def domain(self) -> Domain:
        probes, has_units = pack_probes(self._probes), bool(self.constraints.units)
        required_mask = (1 << len(self.constraints.required)) - 1
        return Domain(self._column_info, probes, has_units, self._nesting_limits, required_mask)

    @cached_property
    def basis_set(self) -> BasisSet:
        complexity = self.operator_complexity["function"]
        return BasisSet(self.options.library, complexity, self.constraints.definitions)

    @cached_property
    def relevance_test(self) -> RelevanceTest:
        columns = self.columns[:, : len(self.training_rows)]
        return RelevanceTest(columns, self.options.feature_weights)

    @cached_property
    def dimensional_products(self) -> DimensionalProducts:
        return DimensionalProducts(self._column_info, self.options.library)

    @cached_property
    def separable(self) -> SeparableTemplate | None:
        return match_separable(self.template)

    def restrict_to_slot(self, slot: TemplateSlot) -> SearchContext:
        """Return the context of a search for one unknown function, against a derived target."""
        restricted = copy(self)
        restricted.template = self.template.restrict_to_slot(slot)
        restricted.constraints, restricted._probes = SearchConstraints(), self._probes[:, :, :0]
        restricted.training_sample, restricted.basis_set = self.training_sample, self.basis_set
        return restricted

    def with_training_weights(self, sqrt_weights: Floats) -> SearchContext:
        """Return the context of a search with these weights, which no episode replaces."""
        weighted, padded = copy(self), np.pad(sqrt_weights, (0, len(self.validation_rows)))
        weighted.objective = replace(self.objective, sqrt_weights=padded)
        strategies = msgspec.structs.replace(self.options.strategies, relative_error=0.0)
        weighted.options = msgspec.structs.replace(self.options, strategies=strategies)
        weighted.basis_set, weighted.relevance_test = self.basis_set, self.relevance_test
        return weighted  # `__getstate__` has left out the sample with the old weights

    def compute_parsimony(self, row_count: int) -> float:
        """Return the deviance that one unit of complexity is worth, about as in the BIC."""
        return self.options.complexity.parsimony_factor * math.log(row_count + 1) / row_count

    def find_best(self, individuals: Iterable[Individual]) -> Individual | None:
        return min(
            individuals,
            key=lambda individual: individual.compute_score(self.parsimony),
            default=None,
        )

    def adapt_objective(self, best: Individual | None) -> Objective:
        """Return the objective, with the scale of a robust loss from the residuals of `best`."""
        if best is None or self.objective.kind != ROBUST:
            return self.objective
        return self.objective.rescale_to_outputs(self.predict_training_rows(best))

    def create_evaluator(self, columns: Floats, objective: Objective) -> TreeEvaluator:
        return self._create_sample_evaluator(to_sample(columns, objective), objective)

    def create_training_evaluator(self, objective: Objective) -> TreeEvaluator:
        """Return an evaluator on all training rows, with the scale of `objective`'s loss."""
        return self._create_sample_evaluator(self.training_sample, objective)

    def _create_sample_evaluator(self, sample: Floats, objective: Objective) -> TreeEvaluator:
        template, complexity = self.template, self.operator_complexity
        return TreeEvaluator(
            template.tree, sample, objective, self.options, complexity, template.definitions
        )

    def predict_rows(self, trees: Trees, rows: Integers) -> Floats:
        evaluator = self.create_evaluator(self.columns[:, rows], self.objective.take(rows))
        return evaluator.predict(trees)[:, : len(rows)]

    def predict_training_rows(self, individual: Individual) -> Floats:
        evaluator = self.create_training_evaluator(self.objective)
        return evaluator.predict(individuals_to_trees([individual]))[0, : len(self.training_rows)]


def _subsample_rows(mask: Booleans, max_count: int) -> Integers:
    rows = np.flatnonzero(mask)
    return np.random.default_rng(0).choice(rows, min(len(rows), max_count), replace=False)
