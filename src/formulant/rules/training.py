"""The training of rule classifiers, with cross-validation and trials."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from formulant.execution.budget import Budget
from formulant.execution.pool import Jobs, TaskPool, count_workers
from formulant.rules.assessment import (
    FoldCounts,
    compute_skill,
    count_fold_outcomes,
    normalize_conditions,
    score_baselines,
    score_rules,
)
from formulant.rules.base_training import BaseRulesTraining, TestedLabels, TrialResult
from formulant.rules.config import RulesConfig
from formulant.rules.dataset import RulesDataset, prepare_rules_dataset
from formulant.rules.evolved.model import RuleSet
from formulant.rules.methods import (
    Front,
    RuleLearner,
    estimate_nearest_seconds,
    format_duration_notice,
)
from formulant.rules.model import Rules
from formulant.rules.result import CrossValidation, Entry, RulesResult
from formulant.runs import RunContext
from formulant.tables import Schema, Table
from formulant.tables.names import format_list
from formulant.tables.splits import Split
from formulant.validation.cross_validation import Fold, cross_validate
from formulant.validation.trials import Trial

_MIN_REPORTED_WEIGHT = 1.05


@dataclass(frozen=True)
class EstimatorTarget:
    """The classes of an estimator's y, and their weights by index if given as a mapping."""

    labels: tuple[str, ...]
    class_weights: Mapping[int, float] | None = None


class RulesTraining(BaseRulesTraining[RulesResult]):
    """Trains a rule classifier.

    With an `estimator_target`, it cross-validates only if `config.folds` is set, and a table
    without usable inputs gives the majority class.
    """

    def __init__(
        self, table: Table, config: RulesConfig, estimator_target: EstimatorTarget | None = None
    ) -> None:
        labels = estimator_target.labels if estimator_target else ()
        dataset = prepare_rules_dataset(table, config, "classification", labels)
        self._estimator_target = estimator_target
        if estimator_target is None:
            dataset.require_inputs()
        default_fold_count = 0 if estimator_target else dataset.default_fold_count
        super().__init__(dataset, config, dataset.make_folds(config, default_fold_count))
        self._seconds_per_fit = 0.0
        if config.method != "evolved":
            self._seconds_per_fit = estimate_nearest_seconds(
                config, len(dataset), len(dataset.inputs)
            )

    def estimate_seconds(self, jobs: Jobs) -> float:
        """Estimate the duration of RISE or SUNRISE. For evolved rules, return 0."""
        return self._seconds_per_fit * math.ceil(self._fit_count / count_workers(jobs))

    def run(self, context: RunContext) -> RulesResult:
        dataset, config = self._dataset, self.config
        seconds = self.estimate_seconds(context.jobs)
        self._log_plan(*[format_duration_notice(config, seconds)] if seconds else [])
        budget = Budget(config.time, config.work).split(
            self._fit_count, worker_count=count_workers(context.jobs), rounding=math.floor
        )
        class_weights = self._estimator_target.class_weights if self._estimator_target else None
        learner = RuleLearner(dataset, config, budget, class_weights)
        splits = [Split.without_holdout(len(dataset)), *self._folds]
        with TaskPool(learner, jobs=context.jobs if self._fit_count > 1 else 1) as pool:
            fits = cross_validate(pool, _fit_split, splits, [None], seeds=config.seed)
            front, *folds = (outcome for _, outcome in fits)
        assert isinstance(front, Front)
        result = self._build_result(front, [fold for fold in folds if isinstance(fold, FoldCounts)])
        shared = learner, _find_labels(front.members)
        return self._run_trials(result, shared, _run_trial, context.jobs)

    def _build_result(self, front: Front, folds: Sequence[FoldCounts]) -> RulesResult:
        dataset, validation = self._dataset, None
        entries = list(map(Entry, front.members))
        if folds:
            all_rows = np.arange(len(dataset))
            entries = [
                Entry(
                    rules,
                    score_rules(dataset, rules, all_rows),
                    compute_skill(folds, None if rules is front.recommended else rules.conditions),
                )
                for rules in front.members
            ]
            held_out_count = sum(len(split.held_out) for split in self._folds)
            baselines = score_baselines(folds)
            validation = CrossValidation(
                dataset.splitter.name, len(folds), held_out_count, baselines
            )
        return RulesResult(
            dataset.spec,
            _build_schema(dataset, front.members),
            row_count=len(dataset),
            entries=tuple(entries),
            recommended_size=front.recommended.conditions,
            chosen_size=front.recommended.conditions,
            cross_validation=validation,
            notes=dataset.notes,
            diagnostics=tuple(_diagnose_rules(dataset, entries[front.recommended_index])),
            k=front.k,
            is_from_estimator=self._estimator_target is not None,
        )


def _fit_split(learner: RuleLearner, fold: Fold[None]) -> Front | FoldCounts:
    """Return the rules of the fit to all rows, which is the first, or the counts of a fold."""
    front = learner.fit_rows(fold.split.training, fold.seed)
    return count_fold_outcomes(learner.dataset, front, fold.split) if fold.index else front


def _run_trial(shared: tuple[RuleLearner, TestedLabels], fold: Fold[None]) -> TrialResult:
    learner, visible_labels = shared
    training, held_out = fold.split.training, fold.split.held_out
    rules = learner.fit_rows(training, fold.seed).recommended
    scores = (score_rules(learner.dataset, rules, rows) for rows in (training, held_out))
    conditions = (
        normalize_conditions(
            rules.tree, visible_labels, rules.outcomes if len(rules.labels) == 2 else None
        )
        if isinstance(rules, RuleSet)
        else ()
    )
    return TrialResult(Trial(fold.seed, *scores), tuple(conditions))


def _find_labels(front: Iterable[Rules]) -> TestedLabels:
    labels = defaultdict(set)
    for rules in front:
        for column, label in rules.iter_labels():
            labels[column].add(label)
    return labels


def _build_schema(dataset: RulesDataset, front: Sequence[Rules]) -> Schema:
    inputs = (name for rules in front for name in rules.columns)
    return dataset.build_schema(inputs, _find_labels(front))


def _diagnose_rules(dataset: RulesDataset, entry: Entry) -> Iterator[str]:
    rules, skill = entry.rules, entry.held_out
    loses_to_persistence = skill and skill.best_baseline == "last_sample" and skill.margin <= 0
    if loses_to_persistence and not dataset.is_autoregressive:
        yield dataset.describe_absent_lag()
    if not isinstance(rules, RuleSet):
        return
    for name in filter(dataset.is_time_proxy, rules.columns):
        yield (
            f"{name!r} only rises with the date, so a condition on it says when, not why."
            f" To exclude it, set `ignore={name}`."
        )
    weights = dict(zip(rules.labels, rules.weights, strict=True))
    if upweighted := [label for label, weight in weights.items() if weight > _MIN_REPORTED_WEIGHT]:
        yield (
            f"Rows of {format_list(upweighted)} had a higher weight in training (up to"
            f" {max(weights.values()):.1f} times): fewer are missed, with more false positives."
            " `class_weight=none` weights all rows equally."
        )
    elif missed := _find_missed_labels(rules):
        yield (
            f"The rules miss most rows of {format_list(missed)}. With `class_weight=balanced` they"
            " miss fewer, with more false positives."
        )


def _find_missed_labels(rules: RuleSet) -> list[str]:
    """Return the classes of which the rules find under half of the training rows."""
    counts = np.array(rules.counts)
    is_predicted = np.array(rules.outcomes)[:, None] == np.arange(len(rules.labels))
    is_missed = 2 * (counts * is_predicted).sum(axis=0) < counts.sum(axis=0)
    return [label for label, missed in zip(rules.labels, is_missed, strict=True) if missed]
