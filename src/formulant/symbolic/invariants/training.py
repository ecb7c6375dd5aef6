"""The search for an invariant: screen sums of terms, refine the best, and recommend one."""

import math
from dataclasses import replace
from time import monotonic

import numpy as np

from formulant.errors import InputError
from formulant.execution.blas import limit_blas_threads
from formulant.execution.budget import make_budget
from formulant.formula.expression import Column, Expression, count_nodes, substitute
from formulant.formula.printing import to_bare_text, to_text
from formulant.metrics import find_pareto_front
from formulant.runs import RunContext, Training
from formulant.symbolic.config import FitConfig
from formulant.symbolic.constraints import build_formula_constraints
from formulant.symbolic.invariants.dataset import prepare_invariant_dataset
from formulant.symbolic.invariants.model import LEFT_SIDE, InvariantFormula
from formulant.symbolic.invariants.refinement import CombinationFit, Invariant
from formulant.symbolic.invariants.result import InvariantEntry, InvariantResult
from formulant.symbolic.invariants.subset_search import MIN_DISTANCE, Combination, SubsetSearch
from formulant.symbolic.invariants.terms import build_terms
from formulant.symbolic.invariants.trajectories import get_variable_name
from formulant.symbolic.model import ModelSpec
from formulant.tables import Table
from formulant.tables.names import join_words

_SCREENING_ROW_COUNT = 500
_FITTING_ROW_COUNT = 3000
_REFINED_COUNT = 3  # combinations of each size
_MIN_EXPANSIONS = 200  # whatever the budget; they take a fraction of a second
# An invariant must be this much nearer to the rows than to shuffled ones, or it is trivial.
_MAX_DISTANCE_RATIO = 0.25
# Some curve passes near any smooth path, so deviations that are not noise must be far smaller.
_MAX_SYSTEMATIC_RATIO, _MIN_CROSSING_RATE = 0.03, 0.35
_READABILITY = 0.004  # nats per row for each unit of complexity
_FRONT_TOLERANCE = 0.005


class InvariantTraining(Training[InvariantResult]):
    def __init__(self, table: Table, config: FitConfig) -> None:
        self._dataset = dataset = prepare_invariant_dataset(table, config)
        self.source, self.config = dataset.source, dataset.config
        self._constraints = build_formula_constraints(dataset.config, dataset.variables)
        self._budget = make_budget(config.time, config.work)

    @limit_blas_threads()
    @np.errstate(all="ignore")
    def run(self, context: RunContext) -> InvariantResult:
        rng = np.random.default_rng(self._dataset.config.seed)
        combinations, is_finished = self._search_combinations(rng)
        sample = self._dataset.trajectories.draw_sample(_FITTING_ROW_COUNT, rng)
        shuffled = sample.shuffle_variables(rng)
        refined = (CombinationFit(sample, item).build_invariant(shuffled) for item in combinations)
        invariants = list(filter(self._is_admissible, map(self._name_variables, refined)))
        if not invariants:
            names = join_words(list(map(to_bare_text, self._dataset.variables)))
            hint = "" if self._dataset.config.series else " If there are several, set `series`."
            raise InputError(
                f"No function of {names} was found that is constant along each trajectory.{hint}"
            )
        penalty = math.log(len(sample)) / (2 * len(sample)) + _READABILITY
        best = min(
            invariants,
            key=lambda item: math.log(item.distance + MIN_DISTANCE) + penalty * item.complexity,
        )
        return self._build_result(invariants, best, is_finished)

    def _search_combinations(self, rng: np.random.Generator) -> tuple[list[Combination], bool]:
        """Return the best combinations, and whether the search ended before its budget."""
        trajectories, budget = self._dataset.trajectories, self._budget
        deadline = monotonic() + (budget.seconds or math.inf)
        terms = build_terms(trajectories, replace(self._constraints, required=()))
        search = SubsetSearch(trajectories.draw_sample(_SCREENING_ROW_COUNT, rng), terms, rng)
        for count, _ in enumerate(search.expand_sets(), 1):  # each is about one unit of work
            is_spent = count >= (budget.work or math.inf) or monotonic() > deadline
            if is_spent and count >= _MIN_EXPANSIONS:
                return search.list_best(_REFINED_COUNT), False
        return search.list_best(_REFINED_COUNT), True

    def _name_variables(self, invariant: Invariant) -> Invariant:
        variables: dict[Expression, Expression] = {
            Column(get_variable_name(index)): variable
            for index, variable in enumerate(self._dataset.variables)
        }
        return replace(invariant, expression=substitute(invariant.expression, variables))

    def _is_admissible(self, invariant: Invariant) -> bool:
        is_noise = invariant.crossing_rate > _MIN_CROSSING_RATE
        max_ratio = _MAX_DISTANCE_RATIO if is_noise else _MAX_SYSTEMATIC_RATIO
        return (
            invariant.distance < max_ratio * invariant.shuffled_distance
            and count_nodes(invariant.expression) <= (self._constraints.max_size or math.inf)
            and self._constraints.allows_structure(invariant.expression)
        )

    def _build_result(
        self, invariants: list[Invariant], best: Invariant, is_finished: bool
    ) -> InvariantResult:
        config, table = self._dataset.config, self._dataset.table
        front = find_pareto_front(
            invariants,
            size=lambda item: count_nodes(item.expression),
            error=lambda item: item.distance,
            relative_tolerance=_FRONT_TOLERANCE,
            absolute_tolerance=MIN_DISTANCE,
            keep=lambda item: item is best,
        )
        schema = table.build_schema(self.source.names).restrict_labels({})
        spec = ModelSpec(LEFT_SIDE, schema, date=config.date, series=config.series)
        entries = tuple(
            InvariantEntry(
                count_nodes(item.expression),
                to_text(item.expression),
                item.distance,
                InvariantFormula(spec, (item.expression,)).score_prepared(table),
            )
            for item in front
        )
        size, series_count = count_nodes(best.expression), self._dataset.trajectories.series[-1] + 1
        return InvariantResult(
            spec,
            entries,
            size,
            size,
            int(series_count),
            "finished" if is_finished else "stopped",
            table.notes,
        )
