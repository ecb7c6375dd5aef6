"""The variance of a cross-validated score, and its confidence interval.

The variance between ten folds is imprecise, and a test that rests on it has little power. The
variance between held-out rows is precise, and valid as long as the folds differ no more than their
rows explain. So it is used unless a chi-squared test rejects that, as it does for a stochastic
learner. Either variance gets Nadeau and Bengio's correction for overlapping training sets.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, stdtrit
from scipy.stats import rankdata

from formulant.arrays import Floats, Integers
from formulant.comparison.result import SIGNIFICANCE_LEVEL
from formulant.errors import InputError
from formulant.tables.splits import Split, Splitter

# With fewer folds the chi-squared test has no power, so the variance between rows is not used.
_MIN_FOLDS_FOR_ROW_VARIANCE = 5
# Relative to the loss of predicting the mean, a smaller difference is rounding error.
_NEGLIGIBLE_LOSS = 1e-12
# Each function converts a mean loss to the measure. The first measure is the default.
_REGRESSION_MEASURES: dict[str, Callable[[float], float]] = {
    "r2": lambda loss: 1 - loss,
    "rmse": math.sqrt,
    "mae": float,
    "nmse": float,
}
_CLASSIFICATION_MEASURES: dict[str, Callable[[float], float]] = {
    "accuracy": lambda loss: 1 - loss,
    "balanced_accuracy": lambda loss: 1 - loss,
    "error_rate": float,
    "auc": lambda loss: 1 - loss,
}


def resolve_measure(measure: str | None, class_count: int) -> str:
    choices = list(_CLASSIFICATION_MEASURES if class_count else _REGRESSION_MEASURES)
    name = (measure or choices[0]).lower()
    if name not in choices:
        task = "classification" if class_count else "regression"
        raise InputError(
            f"`measure` must be one of {', '.join(choices)} for a {task}, got {measure!r}."
        )
    if name == "auc" and class_count != 2:
        raise InputError(f"`measure=auc` needs two classes, but the target has {class_count}.")
    return name


class Variance(NamedTuple):
    value: float
    degrees_of_freedom: int

    @property
    def critical_t(self) -> float:
        return float(stdtrit(self.degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2))


@dataclass(frozen=True)
class HeldOutRows:
    """The held-out rows of all folds, concatenated, with the fold and the cluster of each.

    The rows of a cluster, such as a group, are dependent and count as one observation.
    """

    rows: Integers
    fold_ids: Integers
    cluster_ids: Integers
    cluster_count: int
    test_to_train: float

    @classmethod
    def from_splits(cls, splitter: Splitter, splits: Sequence[Split]) -> Self:
        rows_by_fold = [split.held_out for split in splits]
        rows = np.concatenate(rows_by_fold)
        fold_ids = np.repeat(np.arange(len(splits)), list(map(len, rows_by_fold)))
        is_by_time = splitter.groups is None and splitter.times is not None
        cluster_ids = fold_ids if is_by_time else splitter.cluster_ids[rows]
        cluster_count = int(np.count_nonzero(np.bincount(cluster_ids)))
        test_to_train = len(rows) / sum(len(split.training) for split in splits)
        return cls(rows, fold_ids, cluster_ids, cluster_count, test_to_train)

    @property
    def fold_count(self) -> int:
        return int(self.fold_ids[-1]) + 1

    @property
    def correction(self) -> float:
        return 1 + self.fold_count * self.test_to_train

    def compute_fold_means(self, values: Floats) -> Floats:
        totals = np.bincount(self.fold_ids, values)
        return np.divide(totals, np.bincount(self.fold_ids), dtype=np.float64)

    def estimate_variance(self, values: Floats) -> Variance:
        """Estimate the variance of the mean of `values`."""
        centred = values - values.mean()
        by_cluster = _compute_cluster_variance(self.cluster_ids, self.cluster_count, centred)
        by_fold = _compute_cluster_variance(self.fold_ids, self.fold_count, centred)
        variance = by_cluster if _are_folds_homogeneous(by_fold, by_cluster) else by_fold
        return Variance(variance.value * self.correction, variance.degrees_of_freedom)

    def compute_wilson_interval(self, proportion: float, variance: Variance) -> tuple[float, float]:
        """Return Wilson's interval, which has a width even if `proportion` is 0 or 1."""
        bernoulli_variance = proportion * (1 - proportion)
        if bernoulli_variance > 0 and variance.value > 0:
            effective_size = bernoulli_variance / variance.value
        else:
            effective_size = self.cluster_count / self.correction
        shrinkage = variance.critical_t**2 / effective_size
        centre = (proportion + shrinkage / 2) / (1 + shrinkage)
        radius = math.sqrt(shrinkage * bernoulli_variance + shrinkage**2 / 4) / (1 + shrinkage)
        return max(0.0, centre - radius), min(1.0, centre + radius)


@dataclass(frozen=True)
class RowLoss:
    """A measure as a function of the mean of a loss on each row, which the tests work on."""

    measure: str
    observed: NDArray[Any]
    """For AUC, whether each row is positive."""
    held_out: HeldOutRows
    denominators: Floats
    """Each row's term in the denominator of the measure."""

    @classmethod
    def from_measure(cls, measure: str, observed: NDArray[Any], held_out: HeldOutRows) -> Self:
        denominators = np.ones(len(observed))
        if measure in ("r2", "nmse"):
            denominators = (observed - observed.mean()) ** 2 * (np.ptp(observed) > 0)
        elif measure == "balanced_accuracy":
            _, classes, counts = np.unique(observed, return_inverse=True, return_counts=True)
            denominators = (len(counts) > 1) / counts[classes]
        elif measure == "auc":
            prevalences = held_out.compute_fold_means(observed)
            has_both_classes = (prevalences > 0) & (prevalences < 1)
            denominators = (has_both_classes / np.bincount(held_out.fold_ids))[held_out.fold_ids]
        if not denominators.any():
            rows = "the held-out rows of each fold" if measure == "auc" else "all held-out rows"
            raise InputError(f"The target is the same in {rows}: {measure} is undefined.")
        return cls(measure, observed, held_out, denominators)

    @property
    def tolerance(self) -> float:
        """The largest difference in mean loss that counts as none."""
        if self.measure in _CLASSIFICATION_MEASURES:
            return _NEGLIGIBLE_LOSS
        return _NEGLIGIBLE_LOSS * float(self.compute_losses(self.observed.mean()).mean())

    def compute_losses(self, predicted: NDArray[Any]) -> Floats:
        """For AUC, `predicted` holds scores, and the measure is the mean over the folds."""
        if self.measure == "auc":
            starts = np.flatnonzero(np.diff(self.held_out.fold_ids)) + 1
            folds = zip(np.split(self.observed, starts), np.split(predicted, starts), strict=True)
            losses = np.concatenate([_compute_auc_losses(*fold) for fold in folds])
            losses *= self.denominators
        elif self.measure in _CLASSIFICATION_MEASURES:
            losses = (self.observed != predicted) * self.denominators
        else:
            losses = np.abs(self.observed - predicted) ** (1 if self.measure == "mae" else 2)
        return np.asarray(losses / self.denominators.mean(), dtype=np.float64)

    def compute_interval(self, losses: Floats) -> tuple[float, float]:
        """Return the confidence interval of the measure, given one learner's `losses`."""
        mean = float(losses.mean())
        # The denominator is a sample too, so the ratio is linearized by the delta method.
        linearized = losses - mean * self.denominators / self.denominators.mean()
        variance = self.held_out.estimate_variance(linearized)
        if self.measure in _CLASSIFICATION_MEASURES:
            bounds = self.held_out.compute_wilson_interval(float(np.clip(mean, 0, 1)), variance)
        else:
            bounds = _compute_log_interval(mean, variance)
        to_measure = (_CLASSIFICATION_MEASURES | _REGRESSION_MEASURES)[self.measure]
        lower, upper = sorted(map(to_measure, bounds))
        return lower, upper


def _compute_log_interval(mean: float, variance: Variance) -> tuple[float, float]:
    """Return an interval symmetric in the logarithm, since a mean error is skewed and positive."""
    if mean == 0:
        return 0.0, 0.0
    factor = math.exp(variance.critical_t * math.sqrt(variance.value) / mean)
    return mean / factor, mean * factor


def _compute_cluster_variance(cluster_ids: Integers, count: int, centred: Floats) -> Variance:
    """Return the variance of the mean if the `count` clusters are independent."""
    contributions = np.bincount(cluster_ids, centred) / len(centred)
    return Variance(float(contributions @ contributions) * count / (count - 1), count - 1)


def _are_folds_homogeneous(by_fold: Variance, by_cluster: Variance) -> bool:
    """Whether the folds vary no more than their clusters explain. Few must agree more closely."""
    fold_count = by_fold.degrees_of_freedom + 1
    if fold_count < _MIN_FOLDS_FOR_ROW_VARIANCE or by_cluster.value == 0:
        return False
    p_value = chdtrc(fold_count - 1, (fold_count - 1) * by_fold.value / by_cluster.value)
    return bool(p_value > max(SIGNIFICANCE_LEVEL, 0.5 / fold_count))


def _compute_auc_losses(is_positive: NDArray[Any], scores: Floats) -> Floats:
    """Return values whose mean is 1 - AUC, and whose variance of the mean is DeLong's."""
    losses = np.zeros(len(scores))
    if is_positive.all() or not is_positive.any():
        return losses
    for in_class, signed in ((is_positive, -scores), (~is_positive, scores)):
        # For each row, the fraction of the other class that is ranked on its wrong side.
        errors = (rankdata(signed)[in_class] - rankdata(signed[in_class])) / np.sum(~in_class)
        losses[in_class] = errors.mean() + (errors - errors.mean()) / in_class.mean()
    return losses
