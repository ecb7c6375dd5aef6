"""Seeded random numbers (SplitMix64), whose state is one word of the workspace."""

import math

import numpy as np

from formulant.jit.compiler import routine
from formulant.symbolic.search.kernels.layout import Workspace


@routine
def mix_bits(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@routine
def draw_uniform(workspace: Workspace) -> float:
    workspace.random_state += np.uint64(0x9E3779B97F4A7C15)
    return float(mix_bits(workspace.random_state) >> np.uint64(11)) * 2.0**-53


@routine
def draw_index(workspace: Workspace, limit: int) -> int:
    return int(draw_uniform(workspace) * limit)


@routine
def draw_weighted(workspace: Workspace, weights: tuple[float, ...]) -> int:
    """Return an index with probability proportional to its weight, or -1 if all are 0."""
    weight_sum = 0.0
    for weight in weights:
        weight_sum += weight
    threshold, cumulative = weight_sum * draw_uniform(workspace), 0.0
    for index, weight in enumerate(weights):
        cumulative += weight
        if threshold < cumulative:
            return index
    return -1


@routine
def draw_log_uniform(workspace: Workspace, low: float, high: float) -> float:
    return low * math.exp(draw_uniform(workspace) * math.log(high / low))
