"""Formulant's learners and the baselines, configured for `compare`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline

from formulant.comparison.baselines import CompleteColumnImputer, build_baselines
from formulant.config.common import TaskType
from formulant.errors import InputError
from formulant.estimators.arguments import validate_target
from formulant.execution.budget import Budget
from formulant.execution.pool import Jobs, count_workers
from formulant.formula.expression import Column
from formulant.rules.estimators import (
    RISEClassifier,
    RuleClassifier,
    RuleEstimator,
    SunriseClassifier,
)
from formulant.rules.piecewise.estimators import RuleRegressor
from formulant.symbolic.estimators import FormulaClassifier, FormulaEstimator, FormulaRegressor
from formulant.symbolic.search import prepare_kernels
from formulant.tables import as_table
from formulant.tables.targets import infer_task_type

_DEFAULT_SEARCH_SECONDS = 1.0
# Their time is quadratic in the number of rows.
_OPT_IN_LEARNERS = ("rise", "sunrise")


def standard_learners(
    y: Any,
    names: Sequence[str] = (),
    *,
    task: TaskType | None = None,
    time: float | None = None,
    work: int | None = None,
) -> dict[str, Any]:
    """Return Formulant's learners and the baselines, for `compare`.

    Parameters
    ----------
    y : array-like
        The target, which decides between classifiers and regressors.
    names : sequence of str
        Some of `"formula"`, `"rules"`, `"constant"`, `"linear"`, `"tree"` and `"boosting"`; by
        default all of these. For classes there are also `"rise"` and `"sunrise"`.
    task : {"classification", "regression"}, optional
        Overrides what is inferred from `y`.
    time : float, optional
        The seconds of each search for a formula. Without `time` or `work`, one second.
    work : int, optional
        A repeatable budget for each search.

    Returns
    -------
    dict
        Unfitted estimators, by name.
    """
    if task is None:
        values = as_table({"y": validate_target(y, len(y))})["y"]
        task = infer_task_type(Column(str(getattr(y, "name", ""))), values)
    seconds = _DEFAULT_SEARCH_SECONDS if time is None and work is None else time
    options: dict[str, Any] = {"time": seconds, "work": work, "n_jobs": 1}
    if task == "classification":
        learners = {
            "formula": make_pipeline(CompleteColumnImputer(), FormulaClassifier(**options)),
            "rules": RuleClassifier(),
            "rise": RISEClassifier(),
            "sunrise": SunriseClassifier(),
        }
    else:
        learners = {
            "formula": make_pipeline(CompleteColumnImputer(), FormulaRegressor(**options)),
            "rules": make_pipeline(CompleteColumnImputer(), RuleRegressor(folds=0, **options)),
        }
    learners |= build_baselines(task == "classification", len(y))
    defaults = [name for name in learners if name not in _OPT_IN_LEARNERS]
    requested = [name.lower() for name in names] or defaults
    for name in requested:
        if name not in learners:
            raise InputError(
                f"`learners` must be among {', '.join(learners)} for a {task}, got {name!r}."
            )
    return {name: learners[name] for name in requested}


def distribute_budget(
    learners: Mapping[str, Any], budget: Budget, fold_count: int, jobs: Jobs
) -> None:
    """Divide the `budget` of a whole comparison, if it has one, among its formula searches."""
    searches = _find_search_estimators(learners)
    if not searches or budget == Budget():
        return
    task_count, worker_count = len(searches) * fold_count, count_workers(jobs)
    search_budget = budget.split(task_count, worker_count=worker_count, rounding=math.floor)
    for estimator in searches:
        estimator.set_params(time=search_budget.seconds, work=search_budget.work)


def warm_up_learners(learners: Mapping[str, Any]) -> None:
    """Compile or load the kernels now, so that no learner's seconds include it."""
    if _find_search_estimators(learners):
        prepare_kernels()
    for learner in learners.values():
        if isinstance(learner, RuleEstimator):
            clone(learner).fit(np.arange(8.0)[:, None], np.arange(8) // 4)


def _find_search_estimators(learners: Mapping[str, Any]) -> list[Any]:
    last_steps = [learner[-1] for learner in learners.values() if isinstance(learner, Pipeline)]
    return [step for step in last_steps if isinstance(step, FormulaEstimator | RuleRegressor)]
