"""Metrics of predicted labels, and of scores that rank the rows."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from formulant.arrays import Floats, Integers
from formulant.errors import InputError
from formulant.metrics.measures import Scores, divide_or_none
from formulant.metrics.rows import validate_length, validate_numeric_rows, validate_weights


@dataclass(frozen=True, eq=False)
class Confusion:
    """`counts[i, j]` is the weight of rows observed as `labels[i]` and predicted as `labels[j]`."""

    labels: tuple[Any, ...]
    counts: Floats

    def scores(self, positive: Hashable | None = None) -> Scores:
        """Return accuracy, error rate, balanced accuracy, sensitivity, specificity and PPV.

        The last three are those of the `positive` label, by default the second of two. With more
        labels and none named, they are means over the labels for which they are defined.
        """
        total, true_positives = self.counts.sum(), np.diag(self.counts)
        observed, predicted = self.counts.sum(axis=1), self.counts.sum(axis=0)
        negatives = observed.sum() - observed
        indices = self._get_positive_indices(positive)
        return {
            "accuracy": divide_or_none(true_positives.sum(), total),
            "error_rate": divide_or_none((observed - true_positives).sum(), total),
            # On rows of one class it would only equal that class's recall.
            "balanced_accuracy": (
                _compute_mean_ratio(true_positives, observed)
                if np.count_nonzero(observed) > 1
                else None
            ),
            "sensitivity": _compute_mean_ratio(true_positives[indices], observed[indices]),
            "specificity": _compute_mean_ratio(
                (negatives - (predicted - true_positives))[indices], negatives[indices]
            ),
            "ppv": _compute_mean_ratio(true_positives[indices], predicted[indices]),
        }

    def _get_positive_indices(self, positive: Hashable | None) -> list[int]:
        if positive is None:
            return [1] if len(self.labels) == 2 else list(range(len(self.labels)))
        if positive not in self.labels:
            raise InputError(f"`positive` must be one of {list(self.labels)}, got {positive!r}.")
        return [self.labels.index(positive)]


def confusion_matrix(
    observed: ArrayLike,
    predicted: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    labels: Iterable[Any] | None = None,
) -> Confusion:
    """Count the rows for each pair of observed and predicted labels.

    Parameters
    ----------
    observed, predicted : array-like
        One label per row.
    weights : array-like, optional
        Non-negative row weights.
    labels : iterable, optional
        All classes, in order; by default the sorted labels that occur. Pass them when scoring a
        subset of a table, which may lack some.

    Returns
    -------
    Confusion
    """
    y_true = validate_length(observed, "observed labels")
    y_pred = validate_length(predicted, "predictions", len(y_true))
    names = _sort_labels(y_true, y_pred) if labels is None else tuple(labels)
    cells = _encode_labels(y_true, names) * len(names) + _encode_labels(y_pred, names)
    counts = np.bincount(cells, validate_weights(weights, len(y_true)), minlength=len(names) ** 2)
    return Confusion(names, counts.astype(np.float64).reshape(len(names), len(names)))


def classification_scores(
    observed: ArrayLike,
    predicted: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    labels: Iterable[Any] | None = None,
    positive: Hashable | None = None,
) -> Scores:
    """Compute the metrics of a confusion matrix.

    Parameters
    ----------
    observed, predicted, weights, labels
        As for `confusion_matrix`.
    positive : label, optional
        The class of sensitivity, specificity and PPV; by default the second of two, or the mean
        over more classes.

    Returns
    -------
    dict
        `accuracy`, `error_rate`, `balanced_accuracy`, `sensitivity`, `specificity` and `ppv`;
        None where undefined.
    """
    return confusion_matrix(observed, predicted, weights, labels=labels).scores(positive)


def roc_curve(
    is_positive: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Floats, Floats] | None:
    """Compute the receiver operating characteristic (ROC) curve.

    Parameters
    ----------
    is_positive : array-like of bool
        Whether each row belongs to the positive class.
    scores : array-like
        Higher values predict the positive class.
    weights : array-like, optional
        Non-negative row weights.

    Returns
    -------
    tuple of ndarray or None
        The false and true positive rates by decreasing threshold; None if only one class occurs
        or a score is NaN.
    """
    y_true, score, weight = validate_numeric_rows(is_positive, scores, weights)
    if not np.all((y_true == 0) | (y_true == 1)):
        raise InputError("`is_positive` must be true or false in each row, as in `y == label`.")
    if y_true.all() or not y_true.any() or np.isnan(score).any():
        return None
    order = np.argsort(-score)
    y_true, score, weight = y_true[order], score[order], weight[order]
    last_of_tie = np.append(score[1:] != score[:-1], True)
    false_positives = np.append(0.0, np.cumsum(weight * (1 - y_true))[last_of_tie])
    true_positives = np.append(0.0, np.cumsum(weight * y_true)[last_of_tie])
    return false_positives / false_positives[-1], true_positives / true_positives[-1]


def auc(
    is_positive: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None
) -> float | None:
    """Compute the area under the ROC curve.

    Parameters
    ----------
    is_positive, scores, weights
        As for `roc_curve`.

    Returns
    -------
    float or None
        The probability that a positive row scores above a negative one, with ties counting half.
    """
    curve = roc_curve(is_positive, scores, weights)
    return None if curve is None else float(np.trapezoid(curve[1], curve[0]))


def _sort_labels(y_true: NDArray[Any], y_pred: NDArray[Any]) -> tuple[Any, ...]:
    labels = {*y_true.tolist(), *y_pred.tolist()}
    if labels and labels <= {0, 1}:
        # True is the positive label even where it does not occur.
        return (False, True) if y_true.dtype == bool else (0, 1)
    try:
        return tuple(sorted(labels))
    except TypeError as error:
        raise InputError(f"The labels are missing or of mixed types: {error}.") from error


def _encode_labels(values: NDArray[Any], labels: Sequence[Any]) -> Integers:
    codes = np.full(len(values), -1)
    for code, label in enumerate(labels):
        codes[values == label] = code
    if np.any(codes < 0):
        unknown_label = values[codes < 0].tolist()[0]
        raise InputError(f"The label {unknown_label!r} is missing or not one of {list(labels)}.")
    return codes


def _compute_mean_ratio(numerators: Floats, denominators: Floats) -> float | None:
    defined = denominators > 0
    return divide_or_none(np.sum(numerators[defined] / denominators[defined]), int(defined.sum()))
