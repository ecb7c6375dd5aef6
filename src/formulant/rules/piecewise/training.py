"""The training of formula rules, with cross-validation and trials."""

import math

import msgspec
import numpy as np

from formulant.arrays import Floats
from formulant.execution.budget import DEFAULT_SECONDS, Budget
from formulant.execution.pool import TaskPool, count_workers, is_executor
from formulant.formula.expression import find_tested_labels
from formulant.models.scoring import PERSISTENCE
from formulant.rules.assessment import normalize_conditions
from formulant.rules.base_training import BaseRulesTraining, TestedLabels, TrialResult
from formulant.rules.config import RulesConfig
from formulant.rules.dataset import prepare_rules_dataset
from formulant.rules.piecewise.assessment import assess_folds, predict_rows, score_predictions
from formulant.rules.piecewise.model import FormulaRules
from formulant.rules.piecewise.model_tree import FormulaRuleLearner
from formulant.rules.piecewise.result import FormulaRulesResult
from formulant.runs import RunContext
from formulant.symbolic.search import prepare_kernels
from formulant.tables import Table
from formulant.tables.splits import Split
from formulant.validation.cross_validation import Fold, cross_validate
from formulant.validation.trials import Trial

_MAX_DEFAULT_FOLDS = 5
_MIN_ROWS_FOR_HOLDOUT = 20
# A forecast is so noisy that a longer search gains nothing on held-out rows.
_FORECAST_WORK_PER_FIT = 210


class _Fit(msgspec.Struct, frozen=True):
    rules: FormulaRules
    held_out_predictions: Floats


class FormulaRulesTraining(BaseRulesTraining[FormulaRulesResult]):
    """Trains rules with a formula in each leaf.

    Unless `config.folds` is set, an estimator holds out a quarter of the rows once, and the command
    cross-validates. For an estimator, a table without usable inputs gives a constant.
    """

    def __init__(self, table: Table, config: RulesConfig, is_estimator: bool = False) -> None:
        dataset = prepare_rules_dataset(table, config, "regression")
        if not is_estimator:
            dataset.require_inputs()
        if is_estimator and config.folds is None and not dataset.is_forecast:
            is_large = len(dataset) >= _MIN_ROWS_FOR_HOLDOUT
            folds = [dataset.splitter.hold_out(seed=config.seed)] if is_large else []
        else:
            folds = dataset.make_folds(config, min(dataset.default_fold_count, _MAX_DEFAULT_FOLDS))
        super().__init__(dataset, config, folds)

    def run(self, context: RunContext) -> FormulaRulesResult:
        dataset, config, jobs = self._dataset, self.config, context.jobs
        self._log_plan()
        prepare_kernels()
        worker_count = count_workers(jobs)
        thread_count = 1 if is_executor(jobs) else max(worker_count // self._fit_count, 1)
        learner = FormulaRuleLearner(
            dataset, config, self._split_budget(worker_count), thread_count
        )
        splits = [Split.without_holdout(len(dataset)), *self._folds]
        with TaskPool(learner, jobs=jobs) as pool:
            fits = cross_validate(pool, _fit_split, splits, [None], seeds=config.seed)
            final, *folds = (fit for _, fit in fits)
        labels = find_tested_labels([final.rules.to_expression()])
        result = self._build_result(
            final.rules, labels, [fold.held_out_predictions for fold in folds]
        )
        return self._run_trials(result, (learner, labels), _run_trial, jobs)

    def _split_budget(self, worker_count: int) -> Budget:
        """Return the budget of each fit. By default, trials do not reduce it."""
        budget, fit_count = Budget(self.config.time, self.config.work), self._fit_count
        if budget == Budget():
            if self._dataset.is_forecast:
                return Budget(work=_FORECAST_WORK_PER_FIT)
            budget, fit_count = Budget(DEFAULT_SECONDS), 1 + len(self._folds)
        return budget.split(fit_count, worker_count=worker_count, rounding=math.floor)

    def _build_result(
        self, rules: FormulaRules, labels: TestedLabels, fold_predictions: list[Floats]
    ) -> FormulaRulesResult:
        dataset, rows = self._dataset, np.arange(len(self._dataset))
        skill, validation = (
            assess_folds(dataset, self._folds, fold_predictions) if self._folds else (None, None)
        )
        loses_to_persistence = skill and skill.baseline == PERSISTENCE and skill.margin <= 0
        return FormulaRulesResult(
            rules,
            dataset.build_schema(rules.columns, labels),
            dataset.source.build_schema([dataset.target_name]),
            dataset.notes,
            dataset.spec,
            training=score_predictions(dataset, rules.evaluate(dataset.select_inputs(rows)), rows),
            held_out=skill,
            cross_validation=validation,
            diagnostics=(dataset.describe_absent_lag(),)
            if loses_to_persistence and not dataset.is_autoregressive
            else (),
        )


def _fit_split(learner: FormulaRuleLearner, fold: Fold[None]) -> _Fit:
    split = fold.split
    rules = learner.fit_rows(split.training, fold.seed)
    return _Fit(rules, predict_rows(learner.dataset, rules, split, split.held_out))


def _run_trial(shared: tuple[FormulaRuleLearner, TestedLabels], fold: Fold[None]) -> TrialResult:
    (learner, visible_labels), split = shared, fold.split
    dataset, rules = learner.dataset, learner.fit_rows(split.training, fold.seed)
    scores = (
        score_predictions(dataset, predict_rows(dataset, rules, split, rows), rows)
        for rows in (split.training, split.held_out)
    )
    conditions = tuple(normalize_conditions(rules.tree, visible_labels))
    return TrialResult(Trial(fold.seed, *scores), conditions)
