"""Distinguish noise from the error of a formula that only approximates the rows.

Noise is independent from row to row, whereas nearby rows share an approximation error. A noise
model that was inferred from such an error would down-weight the rows that reveal the law.
"""

import math

import numpy as np

from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.kernels.layout import FIRST_INPUT
from formulant.symbolic.search.state import Individual
from formulant.symbolic.search.tree import get_roots, individuals_to_trees


def is_noise_free(context: SearchContext, best: Individual) -> bool:
    """Return whether `best` fits closely, and the rest is mostly its approximation error."""
    null_loss = context.create_training_evaluator(context.objective).null_loss
    is_close = math.exp(best.deviance) < context.options.criterion.noise_free_fraction * null_loss
    return is_close and has_lack_of_fit(context, best)


def has_lack_of_fit(context: SearchContext, individual: Individual) -> bool:
    """Return whether the residuals of least squares correlate between nearest neighbors.

    The correlation is Pearson's, so an outlier, which no neighbor shares, lowers it.
    """
    options = context.options.criterion
    rows = context.training_rows[: options.neighbor_rows]
    used = sorted(frozenset().union(*(root.columns for root in get_roots(individual))))
    if not used:
        return False
    outputs = context.predict_rows(individuals_to_trees([individual]), rows)[0]
    residuals = context.objective.target[rows] - outputs
    residuals /= np.abs(residuals).max()
    columns = context.columns[np.ix_(np.subtract(used, FIRST_INPUT), rows)]
    ranks = np.array([np.searchsorted(np.sort(column), column) for column in columns], np.float32)
    distances = (-2 * ranks.T) @ ranks
    distances += np.square(ranks).sum(axis=0)
    np.fill_diagonal(distances, np.inf)
    products = residuals * residuals[distances.argmin(axis=1)]
    return bool(
        products.sum() > options.neighbor_correlation * np.square(residuals).sum()
        and products.sum() > options.neighbor_z_score * np.linalg.norm(products)
    )
