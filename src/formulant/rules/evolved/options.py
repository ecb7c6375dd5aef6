"""Hyperparameters of the evolutionary search, and class weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.errors import InputError

Weighting = Literal["auto", "balanced", "none"] | Mapping[int, float]


@dataclass(frozen=True)
class EvolutionOptions:
    """Regularization and effort. Time series need more regularization than independent rows."""

    max_conditions: int
    """The default of the `max_conditions` option."""
    min_nats_per_condition: float
    """The lower bound on the description length of a condition."""
    jitter: float
    """The maximum shift of a number in a noisy copy, as a fraction of the column's thresholds."""
    lineage_count: int
    min_sample_size: int
    """Original rows plus noisy copies. More give stabler thresholds, and take longer."""
    vote_weight_exponent: float
    """The exponent of the class weights in the vote on a copy. At 1, few rare events are missed."""
    m_of_n_penalty: float
    """The penalty for a rule such as "at least 2 of", in misclassified rows."""


INDEPENDENT_OPTIONS = EvolutionOptions(
    max_conditions=40,
    min_nats_per_condition=3.0,
    jitter=0.2,
    lineage_count=12,
    min_sample_size=2048,
    vote_weight_exponent=0.6,
    m_of_n_penalty=0.1,
)

# Autocorrelated rows determine a threshold less precisely than their count suggests. These rules
# are warnings that people act on, so they are restricted to plain AND and OR.
TIME_SERIES_OPTIONS = EvolutionOptions(
    max_conditions=6,
    min_nats_per_condition=1.25,
    jitter=0.35,
    lineage_count=8,
    min_sample_size=8192,
    vote_weight_exponent=1.0,
    m_of_n_penalty=1e9,
)

# One threshold on the lagged target explains most of it, so further conditions cost more.
AUTOREGRESSIVE_OPTIONS = replace(TIME_SERIES_OPTIONS, min_nats_per_condition=4.0, jitter=0.2)


def compute_class_weights(classes: Integers, class_count: int, weighting: Weighting) -> Floats:
    """Return the weight of one row of each class. "auto" raises only those of rare classes."""
    class_sizes = np.bincount(classes, minlength=class_count)
    if weighting == "none":
        return np.ones(class_count)
    if isinstance(weighting, Mapping):
        weights = np.array([weighting.get(label, 1.0) for label in range(class_count)], dtype=float)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights @ class_sizes > 0):
            raise InputError(
                "`class_weight` must be finite, non-negative and not all zero,"
                f" got {weights.tolist()}."
            )
        return weights
    if weighting == "balanced":
        return np.asarray(class_sizes.max() / np.maximum(class_sizes, 1))
    mean_other_sizes = (len(classes) - class_sizes) / max(int(np.count_nonzero(class_sizes)) - 1, 1)
    rarity = mean_other_sizes / np.maximum(class_sizes, 1)
    # In a binary problem the minority is an event to detect: its weight rises below 40% of the
    # rows, and is balanced below 25%. With more classes, each is raised to a third of the mean size
    # of the others, so that mistyped labels keep a low weight.
    is_binary = np.count_nonzero(class_sizes) == 2
    weights = np.minimum(rarity, 2 * rarity - 3) if is_binary else rarity / 3
    return np.asarray(np.maximum(weights, 1))
