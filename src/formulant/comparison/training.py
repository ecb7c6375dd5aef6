"""The training of the `compare` command: every learner on the same folds."""

import logging
import warnings
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

from formulant.comparison.config import CompareConfig
from formulant.comparison.cross_validation import FoldResult, find_parameters, run_folds
from formulant.comparison.dataset import ComparisonData
from formulant.comparison.default_learners import (
    distribute_budget,
    standard_learners,
    warm_up_learners,
)
from formulant.comparison.ranking import rank_learners
from formulant.comparison.result import CompareResult
from formulant.comparison.saved import load_saved_learners
from formulant.comparison.uncertainty import resolve_measure
from formulant.errors import DataWarning, InputError
from formulant.execution.budget import Budget
from formulant.formula.printing import to_text
from formulant.formula.relation import Relation
from formulant.runs import RunContext, Training
from formulant.tables import Table
from formulant.tables.dataset import Dataset, default_to_elapsed_time, prepare_dataset
from formulant.tables.targets import FEW_CLASSES

logger = logging.getLogger(__name__)


class CompareTraining(Training[CompareResult]):
    config: CompareConfig

    def __init__(self, table: Table, config: CompareConfig) -> None:
        self._dataset = dataset = _prepare_dataset(table, config)
        self._data = data = ComparisonData.from_dataset(dataset)
        self._measure = resolve_measure(config.measure, len(data.labels))
        self._splits = data.make_folds(config.folds, config.seed)
        self._learners = standard_learners(data.y, config.learners, task=dataset.task)
        for learner in self._learners.values():
            # Missing-value codes were decided on the whole table, and not again in each fold.
            learner.set_params(**dict.fromkeys(find_parameters(learner, "missing"), "none"))
        self._results: list[FoldResult] = []
        self.source = dataset.source
        # Absolute, so that the run can be resumed from another directory.
        saved = tuple(str(Path(path).absolute()) for path in config.saved)
        self.config = replace(config, **asdict(dataset.roles), saved=saved)

    def run(self, context: RunContext) -> CompareResult:
        self._learners |= load_saved_learners(map(Path, self.config.saved), self._dataset, context)
        # The result has the notes on the table, which the estimators would repeat for each fold.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            self._run_folds(context)
        return self._build_result(len(self._splits))

    def get_partial_result(self) -> CompareResult | None:
        """Compare on the folds that every learner has finished, if there are two."""
        fold_count = len(self._results) // len(self._learners)
        if fold_count < 2:
            return None
        note = f"Interrupted after {fold_count} of {len(self._splits)} folds."
        return self._build_result(fold_count, note)

    def _run_folds(self, context: RunContext) -> None:
        config, learners, fold_count = self.config, self._learners, len(self._splits)
        warm_up_learners(learners)
        distribute_budget(learners, Budget(config.time, config.work), fold_count, context.jobs)
        split_name = self._data.splitter.name
        logger.info("Comparing %s on %d folds (%s)", ", ".join(learners), fold_count, split_name)
        start = perf_counter()
        for result in run_folds(
            learners,
            self._data,
            self._splits,
            seed=config.seed,
            needs_scores=True,
            jobs=context.jobs,
            warm_up=partial(warm_up_learners, learners),
        ):
            self._results.append(result)
            if result.failure:
                logger.info("%s", result.describe(fold_count))
            if len(self._results) % len(learners) == 0:
                number, seconds = result.fold_index + 1, perf_counter() - start
                logger.info("Fold %d of %d done after %.1f s", number, fold_count, seconds)

    def _build_result(self, fold_count: int, *notes: str) -> CompareResult:
        data, results = self._data, self._results[: fold_count * len(self._learners)]
        return CompareResult(
            target=self._dataset.target_name,
            inputs=tuple(data.X.columns),
            row_count=len(data.y),
            positive=data.labels[1] if len(data.labels) == 2 else None,
            comparison=rank_learners(results, data, self._splits[:fold_count], self._measure)[0],
            notes=(*data.notes, *notes),
        )


def _prepare_dataset(table: Table, config: CompareConfig) -> Dataset:
    relation = Relation.parse(config.target, table.names)
    if relation.right is not None:
        raise InputError(f"Give the target alone, without `=`: {to_text(relation.left)}")
    table, relation = default_to_elapsed_time(table, relation, config)
    dataset = prepare_dataset(table, relation, config, task=config.task)
    dataset.require_inputs()
    values = np.unique(dataset.target)
    if config.task or dataset.labels or len(values) > FEW_CLASSES or (values % 1).any():
        return dataset
    return dataset.with_notes(
        f"{dataset.target_name!r} was taken as a quantity. For classes, set `task=classification`."
    )
