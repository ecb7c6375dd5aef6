"""Computation of a `Score` from predictions."""

from collections.abc import Iterable

import numpy as np
from msgspec import structs

from formulant.arrays import Floats
from formulant.metrics import Confusion
from formulant.metrics.regression import REGRESSION_MEASURES
from formulant.models.protocol import Score

PERSISTENCE = "persistence"
LOGISTIC_REGRESSION = "logistic regression"


def score_regression(
    observed: Floats, predicted: Floats, measures: Iterable[str] = ("r2", "rmse", "mae")
) -> Score:
    """Score the rows that have a target. Those without a prediction count as `unpredicted`."""
    has_target = np.isfinite(observed)
    is_scored = has_target & np.isfinite(predicted)
    if not is_scored.all():
        observed, predicted = observed[is_scored], predicted[is_scored]
    values = {name: REGRESSION_MEASURES[name](observed, predicted) for name in measures}
    return Score(len(observed), values, unpredicted=int(has_target.sum()) - len(observed))


def add_persistence_baseline(
    score: Score, observed: Floats, predicted: Floats, latest: Floats
) -> Score:
    """Score `latest` on the rows of `score`. Where it is missing, it ties with `predicted`."""
    is_tied = np.isnan(latest) | ~np.isfinite(predicted)
    baseline = score_regression(observed, np.where(is_tied, predicted, latest), score.measures)
    return structs.replace(score, baselines=score.baselines | {PERSISTENCE: baseline.measures})


def score_classification(
    confusion: Confusion, labels: tuple[str, ...], **extra_measures: float | None
) -> Score:
    """Score a confusion matrix. `extra_measures` are those it cannot give, such as AUC."""
    counts = tuple(map(tuple, confusion.counts.astype(int).tolist()))
    return Score(sum(map(sum, counts)), confusion.scores() | extra_measures, labels, counts)
