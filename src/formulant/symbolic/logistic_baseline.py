"""Logistic regression, scored on the same held-out rows as the formulas of a classifier."""

import warnings
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats, Integers
from formulant.formula.evaluation import evaluate_all
from formulant.metrics import Scores, confusion_matrix
from formulant.metrics.probability import score_probabilities
from formulant.models.scoring import LOGISTIC_REGRESSION
from formulant.symbolic.additive.candidates import standardize_terms
from formulant.symbolic.result import FitResult, ScoredRows
from formulant.symbolic.task import SearchTask
from formulant.tables.splits import Split

_MAX_CELLS = 1_000_000  # of all folds' training rows; more would take seconds
_MIN_TRAINING_ROWS = 200
_MAX_ITERATIONS = 200


def add_logistic_baseline(
    result: FitResult, task: SearchTask, splits: Sequence[Split]
) -> FitResult:
    """Add it to each entry's held-out score. `splits` are any folds of the fitted rows."""
    holdout = task.holdout
    rows: ScoredRows = "test" if len(holdout.test) else "validation"
    if not (task.dataset.labels and task.problems[0].inputs and rows in result.entry.scores):
        return result
    pairs = [(holdout.fitted[split.training], holdout.fitted[split.held_out]) for split in splits]
    if not pairs:
        pairs = [
            (holdout.fitted, holdout.test)
            if rows == "test"
            else (holdout.training, holdout.validation)
        ]
    max_count = max(_MAX_CELLS // len(task.problems[0].inputs) // len(pairs), _MIN_TRAINING_ROWS)
    rng = np.random.default_rng(task.dataset.config.seed)
    probabilities = np.hstack(
        [
            _predict_probabilities(task, rng.permutation(training)[:max_count], held_out)
            for training, held_out in pairs
        ]
    )
    codes = task.dataset.target[np.concatenate([held_out for _, held_out in pairs])].astype(int)
    baseline = {LOGISTIC_REGRESSION: _score_baseline(codes, probabilities, result.spec.threshold)}
    entries = tuple(
        replace(
            entry,
            scores=entry.scores | {rows: replace(score, baselines=score.baselines | baseline)},
        )
        if (score := entry.scores.get(rows))
        else entry
        for entry in result.entries
    )
    return replace(result, entries=entries)


def _predict_probabilities(task: SearchTask, training: Integers, held_out: Integers) -> Floats:
    """Fit scikit-learn's default model on standardized inputs. A missing one is the mean."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    dataset, features = task.dataset, list(task.problems[0].inputs)
    inputs, new_inputs = (
        np.array(evaluate_all(features, dataset.table.take(rows).columns))
        for rows in (training, held_out)
    )
    codes, probabilities = (
        dataset.target[training].astype(int),
        np.zeros((len(dataset.labels), len(held_out))),
    )
    if not np.ptp(codes):
        probabilities[codes[0]] = 1
        return probabilities
    design, means, scales = standardize_terms(inputs)
    weights = (
        None if dataset.weights is None else dataset.weights[training] / dataset.weights.mean()
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LogisticRegression(max_iter=_MAX_ITERATIONS).fit(
            np.nan_to_num(design.T), codes, weights
        )
    new_design = np.nan_to_num((new_inputs.T - means) / scales, posinf=0, neginf=0)
    probabilities[model.classes_] = model.predict_proba(new_design).T
    return probabilities


def _score_baseline(codes: Integers, probabilities: Floats, threshold: float) -> Scores:
    is_binary = len(probabilities) == 2
    predicted = probabilities[1] > threshold if is_binary else probabilities.argmax(axis=0)
    confusion = confusion_matrix(codes, predicted, labels=range(len(probabilities)))
    ranking_scores = probabilities[1:] if is_binary else probabilities
    return confusion.scores() | score_probabilities(codes, probabilities, ranking_scores)
