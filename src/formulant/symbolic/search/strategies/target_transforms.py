"""Transforms of the target under which a product, a ratio or a root becomes a sum."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats
from formulant.symbolic.search.kernels.layout import (
    ACOS,
    ASIN,
    EXP,
    GROUP,
    LOG,
    MAX_NODES,
    SUM,
    TERM,
    Trees,
)
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.options import SearchOptions
from formulant.symbolic.search.options.episodes import EpisodeOptions

_MAX_EXP_ARGUMENT = 30


@dataclass(frozen=True)
class TargetTransform:
    """A search for `forward(y)` gives a tree f, and y is then `function(f) ^ exponent`."""

    forward: Callable[[Floats], Floats]
    derivative: Callable[[Floats], Floats]  # of y by forward(y); it weights the rows
    function: int
    exponent: float
    has_floor: bool = False  # whether `derivative` needs |y| to be kept away from 0

    def transform_objective(
        self, objective: Objective, options: EpisodeOptions
    ) -> Objective | None:
        """Return None if too many targets are outside the domain of `forward`."""
        with np.errstate(all="ignore"):
            y = objective.target
            target = self.forward(y)
            if self.has_floor:
                y = np.abs(y) + options.transform_floor * float(np.median(np.abs(y)))
            sqrt_weights = objective.sqrt_weights * np.abs(self.derivative(y))
        return Objective.from_defined_rows(target, sqrt_weights, options.min_defined_fraction)

    def invert_trees(self, trees: Trees) -> Trees:
        trees = trees[trees["node_count"] < MAX_NODES - 3]
        nodes, counts = trees["nodes"], trees["node_count"]
        nodes[:, 2:] = nodes[:, :-2].copy()
        nodes["index"][:, 2], nodes["value"][:, 2] = self.function, self.exponent
        nodes["kind"][:, 1], nodes["value"][:, 1], nodes["free"][:, 1] = TERM, 1.0, True
        nodes["kind"][:, 0], nodes["index"][:, 1] = GROUP, 0
        nodes["span"][:, 0], nodes["span"][:, 1] = counts + 2, counts + 1
        counts += 2
        return trees


def _apply_sin(y: Floats) -> Floats:
    return np.where(np.abs(y) < np.pi / 2, np.sin(y), np.nan)


def _apply_cos(y: Floats) -> Floats:
    return np.where(np.abs(y) < np.pi, np.cos(y), np.nan)


def _apply_exp(y: Floats) -> Floats:
    return np.where(np.abs(y) < _MAX_EXP_ARGUMENT, np.exp(y), np.nan)


TRANSFORMS = {  # keyed by the fields of `TransformWeights`
    "log": TargetTransform(lambda y: np.log(np.abs(y)), lambda y: y, EXP, 1),
    "reciprocal": TargetTransform(np.reciprocal, np.square, SUM, -1),
    "square": TargetTransform(np.square, np.reciprocal, SUM, 0.5, has_floor=True),
    "inverse_square": TargetTransform(lambda y: y**-2.0, lambda y: y**3, SUM, -0.5),
    "sqrt": TargetTransform(np.sqrt, np.sqrt, SUM, 2),
    "exp": TargetTransform(_apply_exp, lambda y: np.exp(-y), LOG, 1),
    "sin": TargetTransform(_apply_sin, np.ones_like, ASIN, 1),
    "cos": TargetTransform(_apply_cos, np.ones_like, ACOS, 1),
}


def draw_transform(
    objective: Objective, options: SearchOptions, rng: np.random.Generator
) -> TargetTransform | None:
    """Draw a transform that is defined for the target. Prefer those that shorten its tails."""
    kurtosis, episode = _compute_kurtosis(objective.target), options.episode
    weights = np.array([getattr(options.transforms, name) for name in TRANSFORMS])
    has_both_signs = objective.target.min() < 0 < objective.target.max()
    for index, transform in enumerate(TRANSFORMS.values()):
        target = transform.forward(objective.target)
        is_defined = np.isfinite(target)
        if is_defined.mean() < episode.min_defined_fraction or (
            has_both_signs and transform.exponent % 1
        ):
            weights[index] = 0
        elif transform.function == SUM:
            ratio = np.nan_to_num(kurtosis / _compute_kurtosis(target[is_defined]), nan=1.0)
            weights[index] *= np.clip(ratio, 1, episode.max_transform_preference)
    if not weights.any():
        return None
    return list(TRANSFORMS.values())[rng.choice(len(weights), p=weights / weights.sum())]


def _compute_kurtosis(values: Floats) -> np.float64:
    deviations = values - values.mean()
    squares = np.square(deviations / np.abs(deviations).max())
    return np.float64(np.square(squares).mean() / squares.mean() ** 2)
