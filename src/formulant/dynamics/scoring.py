"""Scores of simulated trajectories."""

from collections.abc import Sequence

import numpy as np

from formulant.arrays import Floats
from formulant.dynamics.records import StateScore, TrajectoryScore
from formulant.metrics import r2, rmse


def score_trajectory(
    states: Sequence[str], observed: Floats, simulated: Floats, persistent: Floats | None = None
) -> TrajectoryScore:
    """Score each state that has observations. All arrays have the axes (row, state)."""
    scores = []
    for index, name in enumerate(states):
        if not len(rows := np.flatnonzero(~np.isnan(observed[:, index]))):
            continue
        target, values = observed[rows, index], simulated[rows, index]
        is_defined = bool(np.isfinite(values).all())
        baseline = None if persistent is None else persistent[rows, index]
        scores.append(
            StateScore(
                name,
                r2(target, values) if is_defined else None,
                rmse(target, values) if is_defined else None,
                None if baseline is None or np.isnan(baseline).any() else rmse(target, baseline),
            )
        )
    return TrajectoryScore(int((~np.isnan(observed)).any(axis=1).sum()), tuple(scores))
