"""Many short searches under one budget, and the members and held-out errors that they yield.

Most searches hold out one fold of the designs. Those that hold out the same fold form a smaller
ensemble, whose errors on that fold calibrate the intervals.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, islice
from time import perf_counter

import numpy as np

from formulant.arrays import Floats
from formulant.config.bounds import Bounds
from formulant.ensemble.aggregation import aggregate_members
from formulant.ensemble.designs import Designs, Sample
from formulant.ensemble.link_functions import Link, list_candidate_links
from formulant.ensemble.member_search import (
    MemberSearch,
    MemberSearchResult,
    search_members,
    select_members,
)
from formulant.execution.budget import Budget
from formulant.execution.pool import Jobs, TaskPool, count_workers, spawn_seeds
from formulant.formula.evaluation import evaluate_all
from formulant.formula.expression import Expression
from formulant.symbolic.model import get_evaluation_columns
from formulant.symbolic.search import prepare_kernels
from formulant.tables.splits import Split
from formulant.validation.cross_validation import cross_validate

_NO_HOLDOUT = -1  # the fold index of a search on all designs
# Each stage's fraction of the budget: a trial of the links, more searches of the folds, new
# searches of all designs, and two stages of searches that start from the best formulas so far.
_STAGE_FRACTIONS = (0.15, 0.3, 0.15, 0.2, 0.2)
_FIRST_STAGE_WITHOUT_HOLDOUT = 2
# The searches per fold in each stage. Each has an overhead of some hundredths of a second, so a
# small budget has fewer.
_SEARCH_COUNTS, _SMALL_BUDGET_SEARCH_COUNTS = (1, 2, 4, 2, 2), (1, 0, 1, 1, 0)
_SMALL_BUDGET_WORK, _WORK_PER_SECOND = 1000, 500
_SMALL_DESIGN_COUNT = 40
_RESERVED_TIME_FRACTION = 0.04  # for the work that follows the searches
_MIN_SEARCH_SECONDS = 0.005


class EnsembleLearner:
    """Whatever interrupts `run_searches`, the finished searches are kept."""

    def __init__(
        self, designs: Designs, folds: Sequence[Split], bounds: Bounds, seed: int = 0
    ) -> None:
        self.search_count = self.work = 0
        self._designs, self._folds, self._bounds = designs, folds, bounds
        self._links = list_candidate_links(designs.problem, bounds)
        self._results: dict[tuple[Link, int], list[MemberSearchResult]] = defaultdict(list)
        self._seeds = iter(spawn_seeds(seed, 1000))

    @property
    def link(self) -> Link:
        return self._links[0]

    @property
    def has_all_folds(self) -> bool:
        return all(self._results[self.link, index] for index in range(len(self._folds)))

    def run_searches(
        self, budget: Budget, jobs: Jobs, record_progress: Callable[[float], None]
    ) -> None:
        """Spend `budget`. After each search, `record_progress` gets the fraction that is done."""
        worker_count, overhead_seconds = count_workers(jobs), 0.0
        work = budget.work or _WORK_PER_SECOND * worker_count * (budget.seconds or 0)
        counts = _SEARCH_COUNTS if work >= _SMALL_BUDGET_WORK else _SMALL_BUDGET_SEARCH_COUNTS
        fractions = np.where(counts, _STAGE_FRACTIONS, 0)
        fractions /= fractions.sum()
        with TaskPool[Sample](self._designs, jobs=jobs, warm_up=prepare_kernels) as pool:
            deadline = perf_counter() + (budget.seconds or 0) * (1 - _RESERVED_TIME_FRACTION)
            for stage in np.flatnonzero(counts).tolist():
                has_holdout = stage < _FIRST_STAGE_WITHOUT_HOLDOUT
                splits = self._folds if has_holdout else [Split.without_holdout(len(self._designs))]
                task_count = len(self._links) * len(splits) * counts[stage]
                fraction, done = float(fractions[stage]), float(fractions[:stage].sum())
                start, batch_count = perf_counter(), math.ceil(task_count / worker_count)
                stage_seconds = (deadline - start) * fraction / (1 - done)
                seconds = max(stage_seconds / batch_count - overhead_seconds, _MIN_SEARCH_SECONDS)
                task_budget = Budget(
                    budget.seconds and seconds, budget.split(task_count, fraction=fraction).work
                )
                searches = self._plan_searches(stage, counts[stage], len(splits), task_budget)
                restored_before = pool.restored_count
                results = cross_validate(
                    pool, search_members, splits, searches, seeds=0, name=f"stage {stage}"
                )
                for finished_count, (fold, result) in enumerate(results, start=1):
                    index = fold.index if has_holdout else _NO_HOLDOUT
                    self._results[fold.variant.link, index].append(result)
                    self.search_count, self.work = self.search_count + 1, self.work + result.work
                    record_progress(done + fraction * finished_count / task_count)
                # Searches restored from the journal have already used their time.
                deadline -= stage_seconds * (pool.restored_count - restored_before) / task_count
                overhead_seconds = max((perf_counter() - start) / batch_count - seconds, 0)
                if len(self._links) > 1:
                    self._links = [min(self._links, key=self._compute_held_out_error)]

    def build_members(self) -> list[Expression]:
        members = self._apply_inverse(self.link, self._select_members())
        best, *others = evaluate_all(members, self._designs.resampled_columns)
        are_equivalent = all(np.allclose(values, best, rtol=1e-9, atol=0) for values in others)
        return members[:1] if are_equivalent else members

    def build_front(self) -> list[Expression]:
        """Return the Pareto front of the last search on all designs, if there is one."""
        results = self._results[self.link, _NO_HOLDOUT]
        return self._apply_inverse(self.link, results[-1].front if results else [])

    def predict_held_out(self, link: Link) -> Floats:
        """Return each design's cross-fitted prediction, spread and two difficulty features."""
        outputs = np.full((len(self._designs), 4), np.nan)
        for index, split in enumerate(self._folds):
            outputs[split.held_out] = self._predict_fold(link, index)[split.held_out]
        return outputs

    def predict_folds(self) -> list[tuple[Split, Floats]]:
        """Return each fold with its members' predictions for all designs."""
        folds = enumerate(self._folds)
        return [(split, self._predict_fold(self.link, index)[:, 0]) for index, split in folds]

    def predict_members(self, members: Sequence[Expression]) -> Floats:
        return self._compute_outputs(self.link, members)[:, 0]

    def _plan_searches(
        self, stage: int, count: int, split_count: int, budget: Budget
    ) -> list[MemberSearch]:
        """Plan `count` searches for each link. They divide the best formulas so far as guesses."""
        has_guesses = (
            stage > _FIRST_STAGE_WITHOUT_HOLDOUT and self._designs.problem.template is None
        )
        guesses = tuple(self._select_members()) if has_guesses else ()
        searches = []
        for link in self._links:
            seeds = tuple(islice(self._seeds, split_count * count))
            searches += [
                MemberSearch(
                    link, seeds[i::count], budget, i % 2 == 0, guesses[i::count] or guesses
                )
                for i in range(count)
            ]
        return searches

    def _select_members(self) -> list[Expression]:
        indices = _NO_HOLDOUT, *range(len(self._folds))
        # One formula per search: its neighbours on that front have correlated errors.
        candidates = [
            min(result.refitted, key=lambda candidate: candidate.description_length)
            for result in chain.from_iterable(self._results[self.link, i] for i in indices)
            if result.refitted
        ]
        return select_members(candidates, self.link.average)

    def _compute_held_out_error(self, link: Link) -> float:
        errors = np.abs(self.predict_held_out(link)[:, 0] - self._designs.problem.target)
        penalty = link.can_overshoot * _SMALL_DESIGN_COUNT / len(errors)
        return float(np.nanmean(errors)) * (1 + penalty)

    def _predict_fold(self, link: Link, index: int) -> Floats:
        candidates = [item for result in self._results[link, index] for item in result.candidates]
        members = self._apply_inverse(link, select_members(candidates, link.average))
        return self._compute_outputs(link, members)

    def _compute_outputs(self, link: Link, members: Sequence[Expression]) -> Floats:
        target = self._designs.problem.target
        low, high = float(target.min()), float(target.max())
        prediction, spread, features = aggregate_members(members, low, high, link.average)
        columns = get_evaluation_columns(self._designs.table)
        return np.column_stack(evaluate_all([prediction, spread, *features], columns))

    def _apply_inverse(self, link: Link, expressions: Sequence[Expression]) -> list[Expression]:
        return [link.apply_inverse(expression, self._bounds) for expression in expressions]
