"""Online aggregation of the members' predictions, by errors that were observed before them."""

import numpy as np

from formulant.arrays import Floats

ENSEMBLES = ("ensemble by learnt weights", "ensemble by mean", "ensemble by median")
# The mean and the median are taken over this many members, those with the least loss so far.
_TOP_MEMBER_COUNT = 7
# A weight is loss^-(_LEARNING_RATE·√error_count): uniform after few errors, sparse after many.
_LEARNING_RATE = 0.7


def compute_member_weights(
    losses: Floats, error_counts: Floats, log_prior: Floats | float = 0.0
) -> Floats:
    """Return weights along the last axis of `losses`, which are sums of `error_counts` errors."""
    log_losses = np.log(np.clip(losses, 1e-300, 1e300))
    exponents = _LEARNING_RATE * np.sqrt(error_counts)[..., None]
    weights = np.exp(exponents * (log_losses.min(axis=-1, keepdims=True) - log_losses) + log_prior)
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def prepend_ensembles(
    predictions: Floats,
    losses: Floats,
    error_counts: Floats,
    margins: Floats,
    log_prior: Floats | float = 0.0,
) -> Floats:
    """Return all candidates along the last axis: the `ENSEMBLES`, then the members."""
    if not predictions.size:
        return np.empty((*predictions.shape[:-1], len(ENSEMBLES) + predictions.shape[-1]))
    weights = compute_member_weights(losses, error_counts, log_prior)
    bounded = _replace_divergent_predictions(predictions, weights, margins)
    top_indices = np.argsort(losses, axis=-1, kind="stable")[..., :_TOP_MEMBER_COUNT]
    top_indices = np.broadcast_to(top_indices, (*predictions.shape[:-1], top_indices.shape[-1]))
    top = np.take_along_axis(bounded, top_indices, axis=-1)
    ensembles = [np.vecdot(bounded, weights), top.mean(axis=-1), np.median(top, axis=-1)]
    return np.concatenate([np.stack(ensembles, axis=-1), predictions], axis=-1)


def _replace_divergent_predictions(predictions: Floats, weights: Floats, margins: Floats) -> Floats:
    """Replace each prediction that is further than `margins` from the weighted median with it.

    An unstable member can diverge over many missing values or a long horizon before any error has
    lowered its weight, and then even the smallest weight corrupts a mean.
    """
    margins = np.broadcast_to(margins, predictions.shape[:-1])
    is_dispersed = np.ptp(predictions, axis=-1) > margins
    if not is_dispersed.any():
        return predictions
    dispersed = predictions[is_dispersed]
    weights = np.broadcast_to(weights, predictions.shape)[is_dispersed]
    medians = np.quantile(dispersed, 0.5, axis=-1, weights=weights, method="inverted_cdf")[:, None]
    is_divergent = np.abs(dispersed - medians) > margins[is_dispersed, None]
    bounded = predictions.copy()
    bounded[is_dispersed] = np.where(is_divergent, medians, dispersed)
    return bounded
