"""What the trainings of class rules and of formula rules share: their budget and their trials."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace

import msgspec

from formulant.config.common import ReadConfig
from formulant.execution.pool import Jobs, TaskPool
from formulant.rules.assessment import find_recurrences
from formulant.rules.conditions import Condition
from formulant.rules.config import RulesConfig
from formulant.rules.dataset import RulesDataset
from formulant.rules.piecewise.result import FormulaRulesResult
from formulant.rules.result import RulesResult, RuleTrials
from formulant.runs import Training
from formulant.tables.names import format_count
from formulant.tables.splits import Split
from formulant.validation.cross_validation import Fold
from formulant.validation.trials import Trial, run_trials

_LOGGER = logging.getLogger(__name__)

TestedLabels = Mapping[str, set[str]]
"""The labels that rules test, by column."""


class TrialResult(msgspec.Struct, frozen=True):
    scores: Trial
    conditions: tuple[Condition, ...]


class BaseRulesTraining[ResultType: (RulesResult, FormulaRulesResult)](Training[ResultType]):
    """Trains on all rows, then on `folds`, then in trials. No held-out score affects the rules."""

    config: RulesConfig

    def __init__(self, dataset: RulesDataset, config: RulesConfig, folds: list[Split]) -> None:
        self._dataset, self._folds = dataset, folds
        self.source = dataset.source
        self.config = replace(config, **asdict(dataset.roles) | asdict(ReadConfig()))
        self._fit_count = 1 + len(folds) + config.trials
        self._result: ResultType | None = None
        self._trials: list[TrialResult] = []

    def get_partial_result(self) -> ResultType | None:
        """Return the rules and the finished trials, once all folds are done."""
        if self._result is None or not self.config.trials:
            return self._result
        note = f"Interrupted after {len(self._trials)} of {self.config.trials} trials."
        result: ResultType = self._add_trials(self._result)
        return msgspec.structs.replace(result, diagnostics=(note, *result.diagnostics))

    def _log_plan(self, *remarks: str) -> None:
        plan = (
            f"Learning {format_count(self._fit_count, 'rule set')}"
            f" from {format_count(len(self._dataset), 'row')}"
            f" and {format_count(len(self._dataset.inputs), 'input')}."
        )
        _LOGGER.info(" ".join([plan, *remarks]))

    def _run_trials[Shared](
        self,
        result: ResultType,
        shared: Shared,
        run_trial: Callable[[Shared, Fold[None]], TrialResult],
        jobs: Jobs,
    ) -> ResultType:
        """Return `result` with any trials. From here on, an interruption keeps it."""
        self._result, config, splitter = result, self.config, self._dataset.trial_splitter
        if config.trials:
            with TaskPool(shared, jobs=jobs) as pool:
                for trial in run_trials(pool, run_trial, splitter, config.trials, seed=config.seed):
                    self._trials.append(trial)
        return self._add_trials(result)

    def _add_trials(self, result: ResultType) -> ResultType:
        if not self._trials:
            return result
        trials = RuleTrials(
            f"a quarter held out, {self._dataset.trial_splitter.name}",
            tuple(trial.scores for trial in self._trials),
            find_recurrences([trial.conditions for trial in self._trials]),
        )
        return msgspec.structs.replace(result, trials=trials)
