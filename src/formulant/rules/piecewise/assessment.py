"""The held-out errors of formula rules, against those of persistence and of constants."""

import math
from collections.abc import Sequence

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.metrics import Scores
from formulant.models.scoring import PERSISTENCE, score_regression
from formulant.rules.dataset import RulesDataset
from formulant.rules.piecewise.model import FormulaRules
from formulant.rules.piecewise.result import HeldOutErrors
from formulant.rules.result import CrossValidation
from formulant.tables.splits import Split

_MEASURES = ("mae", "rmse", "r2")
_PERMUTATIONS = 999
_MAX_CLUSTERS = 1000


def score_predictions(dataset: RulesDataset, predicted: Floats, rows: Integers) -> Scores:
    return score_regression(dataset.target[rows], predicted, _MEASURES).measures


def predict_rows(
    dataset: RulesDataset, rules: FormulaRules, split: Split, rows: Integers
) -> Floats:
    """Predict `rows`. The baseline replaces an undefined value, so that every row is scored."""
    predicted = rules.evaluate(dataset.select_inputs(rows))
    baseline = next(iter(_predict_baselines(dataset, split, rows).values()))
    return np.where(np.isfinite(predicted), predicted, baseline)


def assess_folds(
    dataset: RulesDataset, splits: Sequence[Split], fold_predictions: Sequence[Floats]
) -> tuple[HeldOutErrors, CrossValidation]:
    """Pool the predictions of the held-out rows of `splits`."""
    rows = np.concatenate([split.held_out for split in splits])
    observed, predicted = dataset.target[rows], np.concatenate(fold_predictions)
    folds = [_predict_baselines(dataset, split, split.held_out) for split in splits]
    baselines = {name: np.concatenate([fold[name] for fold in folds]) for name in folds[0]}
    reference = next(iter(baselines))
    gains = np.abs(baselines[reference] - observed) - np.abs(predicted - observed)
    p_value = _test_gains(dataset, gains, rows)
    skill = HeldOutErrors(
        score_predictions(dataset, predicted, rows), reference, float(gains.mean()), p_value
    )
    scores = {name: score_predictions(dataset, values, rows) for name, values in baselines.items()}
    return skill, CrossValidation(dataset.splitter.name, len(splits), len(rows), scores)


def _predict_baselines(dataset: RulesDataset, split: Split, rows: Integers) -> dict[str, Floats]:
    """Return the predictions of each baseline, first those of the one to beat."""
    training = dataset.target[split.training]
    median, mean = np.full(len(rows), np.median(training)), np.full(len(rows), training.mean())
    baselines = {"median": median, "mean": mean}
    if not dataset.spec.is_ordered:
        return baselines
    latest = dataset.persistence_values[rows]
    return {PERSISTENCE: np.where(np.isnan(latest), median, latest)} | baselines


def _test_gains(dataset: RulesDataset, gains: Floats, rows: Integers) -> float:
    """Return the one-sided p value of a sign-flip test, with one sign for each date.

    Unlike a t test, it keeps its power when one extreme sample dominates the errors.
    """
    date = dataset.spec.date
    keys = rows if date is None else dataset.table[date][rows]
    clusters = np.unique(keys, return_inverse=True)[1]
    totals = np.bincount(clusters // math.ceil((clusters.max() + 1) / _MAX_CLUSTERS), gains)
    is_flipped = np.random.default_rng(0).random((_PERMUTATIONS, len(totals))) < 0.5
    return (1 + np.count_nonzero(is_flipped @ totals <= 0)) / (1 + _PERMUTATIONS)
