"""Metrics of predicted probabilities. An array of them has a row for each class."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.metrics.measures import Scores

_MIN_PROBABILITY = 1e-15  # keeps the log loss finite
_Z = NormalDist().inv_cdf(0.975)


class CalibrationCurve(NamedTuple):
    """For each bin, the mean probability and the observed frequency with its 95% interval."""

    predicted: Floats
    observed: Floats
    lower: Floats
    upper: Floats


def score_probabilities(codes: Integers, probabilities: Floats, ranking_scores: Floats) -> Scores:
    """Compute the AUC with its 95% interval, the log loss and the Brier score.

    `codes` are the observed classes. `ranking_scores` rise with the probabilities, and have one row
    for the second of two classes. With more classes the AUC is the mean over those that occur, each
    against the rest, and the Brier score is the sum over all.
    """
    is_observed = codes == np.arange(len(probabilities))[:, None]
    scores: Scores = dict.fromkeys(["auc", "auc_lower", "auc_upper", "log_loss", "brier"])
    if not len(codes):
        return scores
    ranked = slice(-len(ranking_scores), None)
    scores |= _estimate_auc(is_observed[ranked], ranking_scores)
    if np.isfinite(probabilities).all():
        scores["log_loss"] = float(
            np.log(1 / probabilities[is_observed].clip(_MIN_PROBABILITY)).mean()
        )
        scores["brier"] = float(np.square(probabilities - is_observed)[ranked].sum() / len(codes))
    return scores


def compute_calibration_curve(
    is_positive: Booleans, probabilities: Floats, bin_count: int
) -> CalibrationCurve:
    """Bin the rows by their quantile of `probabilities`. Equal probabilities share a bin."""
    edges = np.quantile(probabilities, np.linspace(0, 1, bin_count + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, probabilities), return_inverse=True)[1]
    counts = np.bincount(bins)
    observed = np.bincount(bins, is_positive) / counts
    lower, upper = np.array(
        list(map(_compute_wilson_interval, observed, counts.tolist(), strict=True))
    ).T
    return CalibrationCurve(np.bincount(bins, probabilities) / counts, observed, lower, upper)


def _estimate_auc(is_observed: Booleans, ranking_scores: Floats) -> Scores:
    """Use DeLong's variance in Wilson's interval, which stays within 0 and 1."""
    areas, influences, min_count = [], np.zeros(is_observed.shape[1]), math.inf
    for is_positive, values in zip(is_observed, ranking_scores, strict=True):
        positives, negatives = values[is_positive], values[~is_positive]
        if len(positives) and len(negatives) and not np.isnan(values).any():
            placements = _compute_placements(positives, negatives)
            areas.append(area := float(placements.mean()))
            influences[is_positive] += (placements - area) / len(positives)
            influences[~is_positive] += (
                1 - _compute_placements(negatives, positives) - area
            ) / len(negatives)
            min_count = min(min_count, len(positives), len(negatives))
    if not areas:
        return {}
    area, variance = float(np.mean(areas)), float(influences @ influences) / len(areas) ** 2
    # Separated classes show no variance. Its upper bound is that of the smaller class.
    count = area * (1 - area) / variance if variance > 0 and min_count > 1 else min_count
    lower, upper = _compute_wilson_interval(area, count)
    return {"auc": area, "auc_lower": lower, "auc_upper": upper}


def _compute_placements(values: Floats, others: Floats) -> Floats:
    """Return the fraction of `others` below each value, with ties counting half."""
    others = np.sort(others)
    ranks = np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")
    return np.asarray(ranks / (2 * len(others)))


def _compute_wilson_interval(proportion: float, count: float) -> tuple[float, float]:
    center = (count * proportion + _Z**2 / 2) / (count + _Z**2)
    radius = _Z * math.sqrt(count * proportion * (1 - proportion) + _Z**2 / 4) / (count + _Z**2)
    return max(center - radius, 0.0), min(center + radius, 1.0)
