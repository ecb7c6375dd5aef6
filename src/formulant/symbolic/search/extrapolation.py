"""The prior against formulas that fit the rows, but diverge between or just beyond them."""

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.symbolic.search.kernels.layout import Trees
from formulant.symbolic.search.likelihood import LikelihoodFitter
from formulant.symbolic.search.objective import Objective

_PROBE_COUNT = 512
_TAIL_LEVEL = 0.1  # about the probability that a probe is below a column's range, and above it
_TAIL_GAP_COUNT = 3  # between the outermost rows
_EDGE_GAP_COUNT = 2  # over which the change beyond the rows is compared with the noise
_MIN_MAGNITUDE_RATIO = 0.6  # keeps a column's sign, and its reciprocal within the allowed range


def compute_extrapolation_lengths(
    fitter: LikelihoodFitter, trees: Trees, gains: Floats, is_typical: Booleans
) -> Floats:
    """Return the nats for each tree, which saves `gains` nats per row over a constant.

    The ranges are those of the typical rows, since an outlier's input may be its mistake.
    """
    context, target = fitter.context, fitter.objective.target[is_typical]
    options, ones = context.options.criterion, np.ones(_PROBE_COUNT)
    unit, ordered = np.ptp(target) or np.inf, np.sort(fitter.columns[:, is_typical], axis=1)
    probes = _draw_probes(ordered)
    outputs, clipped_outputs = (
        context.create_evaluator(inputs, Objective(ones, ones)).predict(trees) / unit
        for inputs in (probes, probes.clip(ordered[:, :1], ordered[:, -1:]))
    )

    def to_log_factors(factors: Floats) -> Floats:
        return np.log(np.nan_to_num(factors, nan=np.inf).clip(1, options.max_excursion))

    center = (target.max() + target.min()) / (2 * unit)
    spans = 2 * np.abs(np.hstack([outputs, clipped_outputs]) - center).max(axis=1)
    noisiness = np.minimum(np.exp(-2 * gains) / options.precise_fraction, 1)
    lengths = options.excursion * noisiness * to_log_factors(spans / options.allowed_range)
    noise_levels = (np.std(target / unit) or 1.0) * np.exp(-gains)
    changes = _EDGE_GAP_COUNT * np.sqrt(np.square(outputs - clipped_outputs).mean(axis=1))
    return np.asarray(lengths + options.edge * to_log_factors(1 + changes / noise_levels))


def _draw_probes(ordered: Floats) -> Floats:
    """Return new combinations of the sorted columns' values, and of the next value at each end."""
    lows, highs = _predict_next_minima(ordered), -_predict_next_minima(-ordered[:, ::-1])
    shape = len(ordered), _PROBE_COUNT
    levels = np.random.default_rng(0).uniform(-_TAIL_LEVEL, 1 + _TAIL_LEVEL, shape)
    ranks = np.rint(levels.clip(0, 1) * (ordered.shape[1] - 1)).astype(int)
    observed = np.take_along_axis(ordered, ranks, axis=1)
    return np.select([levels < 0, levels > 1], [lows, highs], observed)


def _predict_next_minima(ordered: Floats) -> Floats:
    """Subtract the mean gap between the lowest rows or, if it is larger, that between all rows."""
    minima, last = ordered[:, :1], ordered.shape[1] - 1
    ranks = np.array([min(_TAIL_GAP_COUNT, last), last])
    gaps = ((ordered[:, ranks] - minima) / ranks.clip(1)).max(axis=1, keepdims=True)
    floors = np.where(minima >= 0, _MIN_MAGNITUDE_RATIO * minima, -np.inf)
    return np.asarray(np.maximum(minima - gaps, floors))
