"""Fitting any scikit-learn estimator on a fold or in a trial, and measuring it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import Pipeline
from threadpoolctl import ThreadpoolController

from formulant.arrays import Floats, Integers
from formulant.comparison.dataset import ComparisonData
from formulant.errors import InputError
from formulant.execution.pool import Jobs, TaskPool, is_parallel, spawn_seeds
from formulant.metrics import Scores, auc
from formulant.metrics.rows import validate_length, validate_numbers
from formulant.tables.splits import Split
from formulant.validation.cross_validation import Fold, cross_validate
from formulant.validation.trials import Trial, Trials, run_trials

# The attributes in which searches, target transforms, forests and boosting keep fitted models.
_SUBMODEL_ATTRIBUTES = ("best_estimator_", "regressor_", "estimators_", "_predictors")
# The tests need the variance of squared errors, a fourth power, which must not overflow.
_MAX_PREDICTION = 1e75


@dataclass(frozen=True)
class FoldResult:
    """One learner's predictions of the held-out rows of one fold, or the reason for none."""

    name: str
    fold_index: int
    seconds: float
    predicted: NDArray[Any] | None = None
    positive_scores: Floats | None = None
    size: int | None = None
    failure: str | None = None

    def describe(self, fold_count: int) -> str:
        status = "failed" if self.failure else f"took {self.seconds:.2f} s"
        return f"Fold {self.fold_index + 1} of {fold_count}: {self.name} {status}"


@dataclass(frozen=True)
class _FoldContext:
    learners: Mapping[str, Any]
    unset_seeds: Mapping[str, list[str]]
    data: ComparisonData
    needs_scores: bool
    is_parallel: bool


def run_folds(
    learners: Mapping[str, Any],
    data: ComparisonData,
    splits: Sequence[Split],
    *,
    seed: int | None,
    needs_scores: bool,
    jobs: Jobs = 1,
    warm_up: Callable[[], None] | None = None,
) -> Iterator[FoldResult]:
    """Yield the results by fold and then by learner. A `random_state` of None gets the fold's seed.

    `needs_scores` also computes the scores for AUC, at the cost of predicting twice.
    """
    unset_seeds = {
        name: [
            key for key, value in find_parameters(learner, "random_state").items() if value is None
        ]
        for name, learner in learners.items()
    }
    context = _FoldContext(learners, unset_seeds, data, needs_scores, is_parallel(jobs))
    seeds = spawn_seeds(seed, len(splits))
    with TaskPool(context, jobs=jobs, warm_up=warm_up) as pool:
        for _, result in cross_validate(pool, _fit_fold, splits, list(learners), seeds=seeds):
            yield result


def run_estimator_trials(
    estimator: Any,
    data: ComparisonData,
    count: int,
    *,
    test_fraction: float,
    seed: int | None,
    jobs: Jobs,
) -> Trials:
    split_name = data.splitter.hold_out(test_fraction).name
    with TaskPool((estimator, data, is_parallel(jobs)), jobs=jobs) as pool:
        trials = run_trials(
            pool, _fit_trial, data.splitter, count, seed=seed, test_fraction=test_fraction
        )
        return Trials(split_name, tuple(trials))


def find_parameters(estimator: Any, name: str) -> dict[str, Any]:
    """Return every parameter called `name` of the estimator and of its nested estimators."""
    parameters = estimator.get_params().items()
    return {key: value for key, value in parameters if key.split("__")[-1] == name}


def compute_model_size(model: Any) -> int | None:
    """Return a fitted model's `size_`, else its number of tree nodes or coefficients, if any."""
    if hasattr(model, "size_"):
        return int(model.size_)
    if isinstance(model, Pipeline):
        return compute_model_size(model[-1])
    if isinstance(model, DummyClassifier | DummyRegressor):
        return 1
    if isinstance(model, list | np.ndarray):
        sizes = [compute_model_size(submodel) for submodel in model]
        return None if None in sizes else sum(filter(None, sizes))
    if hasattr(model, "tree_"):
        return int(model.tree_.node_count)
    if hasattr(model, "nodes"):
        return len(model.nodes)
    for name in _SUBMODEL_ATTRIBUTES:
        if hasattr(model, name):
            return compute_model_size(getattr(model, name))
    if hasattr(model, "coef_"):
        return int(np.count_nonzero(model.coef_) + np.size(getattr(model, "intercept_", ())))
    return None


def _fit_fold(context: _FoldContext, fold: Fold[str]) -> FoldResult:
    name, data = fold.variant, context.data
    training, held_out = fold.split.training, fold.split.held_out
    model = clone(context.learners[name])
    model.set_params(**dict.fromkeys(context.unset_seeds[name], fold.seed))
    X_train, X_test, y_train = (
        data.copy_inputs(training),
        data.copy_inputs(held_out),
        data.y[training],
    )
    # The first years of a series may lack a rare class, and many estimators reject one class.
    has_one_class = bool(data.labels) and bool(np.all(y_train == y_train[0]))
    tied_scores = np.zeros(len(held_out)) if has_one_class and context.needs_scores else None
    with _limit_threads(context.is_parallel):
        start = perf_counter()
        try:
            model.fit(X_train, y_train)
            predicted = model.predict(X_test)
            seconds = perf_counter() - start
            predicted = _validate_predictions(predicted, len(held_out), data)
            scores = (
                _predict_positive_scores(model, data, held_out) if context.needs_scores else None
            )
        except Exception as error:
            seconds = perf_counter() - start
            if has_one_class:
                predicted = np.repeat(data.y[training[:1]], len(held_out))
                return FoldResult(name, fold.index, seconds, predicted, tied_scores)
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            return FoldResult(name, fold.index, seconds, failure=reason)
    scores = tied_scores if scores is None else scores
    return FoldResult(name, fold.index, seconds, predicted, scores, compute_model_size(model))


def _fit_trial(context: tuple[Any, ComparisonData, bool], fold: Fold[None]) -> Trial:
    estimator, data, is_parallel = context
    seeds = dict.fromkeys(find_parameters(estimator, "random_state"), fold.seed)
    model, training = clone(estimator).set_params(**seeds), fold.split.training
    with _limit_threads(is_parallel):
        model.fit(data.copy_inputs(training), data.y[training])
        train, test = (_score_model(model, data, rows) for rows in (training, fold.split.held_out))
    return Trial(fold.seed, train, test)


def _score_model(model: Any, data: ComparisonData, rows: Integers) -> Scores:
    scores = data.compute_scores(rows, model.predict(data.copy_inputs(rows)))
    if (positive_scores := _predict_positive_scores(model, data, rows)) is not None:
        scores["auc"] = auc(data.y[rows] == data.labels[1], positive_scores)
    return scores


def _limit_threads(is_parallel: bool) -> AbstractContextManager[Any]:
    """Keep concurrent fits from each starting a thread per core."""
    return _find_openmp_libraries().limit(limits=1) if is_parallel else nullcontext()


@cache
def _find_openmp_libraries() -> Any:
    # Cached, since the scan takes milliseconds. OpenMP's limit applies to the calling thread only.
    return ThreadpoolController().select(user_api="openmp")


def _validate_predictions(predicted: Any, row_count: int, data: ComparisonData) -> NDArray[Any]:
    if data.labels:
        labels = validate_length(predicted, "predictions", row_count)
        if unknown_labels := set(labels.tolist()) - set(data.labels):
            raise InputError(f"The prediction {unknown_labels.pop()!r} is no label of the target.")
        return labels
    values = validate_numbers(predicted, "predictions", row_count)
    if invalid_count := np.count_nonzero(~(np.abs(values) < _MAX_PREDICTION)):
        raise InputError(
            f"{invalid_count:,} of {row_count:,} predictions are undefined or overflow."
        )
    return values


def _predict_positive_scores(model: Any, data: ComparisonData, rows: Integers) -> Floats | None:
    """Return scores that increase with the probability of the positive class, if there are any."""
    classes = list(getattr(model, "classes_", ()))
    if len(data.labels) != 2 or len(classes) != 2:
        return None
    index, inputs = classes.index(data.labels[1]), data.copy_inputs(rows)
    if hasattr(model, "predict_proba"):
        scores = np.asarray(model.predict_proba(inputs))[:, index]
    elif hasattr(model, "decision_function"):
        scores = model.decision_function(inputs) * (1 if index else -1)
    else:
        return None
    return None if np.isnan(scores).any() else validate_numbers(scores, "scores", len(rows))
