"""A cheap rank test of which columns the residuals depend on, as a guide for wide tables."""

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.search.options.episodes import FeatureWeightOptions


class RelevanceTest:
    def __init__(self, columns: Floats, options: FeatureWeightOptions) -> None:
        self._options = options
        self._features = _compute_rank_features(columns[:, : options.relevance_rows])

    def compute_scores(self, residuals: Floats) -> Floats:
        """Return a chi-square with four degrees of freedom per column, for location and spread."""
        residual_features = _compute_rank_features(residuals[None, : self._options.relevance_rows])[
            :, 0
        ]
        return np.asarray(
            np.square(self._features @ residual_features.T).sum(axis=(0, 2))
            * len(residual_features[0])
        )

    def compute_weights(self, residuals: Floats) -> Floats:
        """Return weights from 0, if chance explains a column's score, to 1."""
        scores, chance_score = self.compute_scores(residuals), self._options.chance_score
        max_score = max(scores.max(), self._options.strong_score_factor * chance_score)
        return np.sqrt(np.maximum(scores - chance_score, 0) / max_score)


def _compute_rank_features(columns: Floats) -> Floats:
    """Return the ranks of each column and their squares, centered and of unit norm."""
    ranks = np.empty(columns.shape)
    for rank, column in zip(ranks, columns, strict=True):
        _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
        rank[:] = (2 * counts.cumsum() - counts - len(column))[inverse]  # equal values share a rank
    features = np.array([ranks, ranks**2])
    features -= features.mean(axis=2, keepdims=True)
    features /= np.linalg.norm(features, axis=2, keepdims=True) + 1e-300
    return features
