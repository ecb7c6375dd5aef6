"""History matching: the inputs at which every observed output is within the surrogate's interval.

The intervals are widened for the number of observations. So the set of such inputs is a confidence
set, even though the surrogate's errors at different observations are correlated.
"""

from collections.abc import Callable, Mapping

import numpy as np

from formulant.arrays import Floats
from formulant.ensemble.decisions.calibration_result import InputCalibration
from formulant.ensemble.decisions.config import CalibrationConfig
from formulant.ensemble.decisions.domain import Domain, parse_fixed_inputs
from formulant.ensemble.decisions.observations import Observations
from formulant.ensemble.decisions.surrogate import Surrogate
from formulant.errors import InputError
from formulant.metrics.conformal import compute_normal_quantile
from formulant.models.text import format_cell
from formulant.tables import Table, Values
from formulant.tables.names import join_words

_MIN_POPULATION_SIZE = 2000
_SURVIVOR_FRACTION, _MOVE_COUNT, _MAX_LEVEL_COUNT = 0.4, 8, 40
# As a fraction of an output's range, so that the inputs that match an exact formula have a volume.
_MIN_TOLERANCE = 2e-4


def calibrate_inputs(
    surrogate: Surrogate, observed: Table, config: CalibrationConfig
) -> InputCalibration:
    """Raise `InputError` if no inputs agree with `observed`."""
    observations = Observations.from_table(observed, surrogate, config.sigma)
    scenario = parse_fixed_inputs(surrogate, config.what_if, "what_if")
    domain = Domain.from_options(surrogate, config.fix, config.limit)
    if repeated := [name for name in observations.inputs if name in domain.constant]:
        raise InputError(f"{repeated[0]} is both in `fix` and a column of the observations.")
    unknown = {name: item for name, item in domain.free.items() if name not in observations.inputs}
    domain = Domain(unknown, domain.constant)
    if unknown.keys().isdisjoint(surrogate.list_used_inputs(observations.values)):
        raise InputError(
            f"Every input that drives {join_words(list(observations.values))} is given."
            " Leave those to calibrate out of the observations and out of `fix`."
        )
    surrogate.require_intervals(observations.values)

    def compute_scores(points: Floats) -> Floats:
        return _compute_implausibility(surrogate, observations, domain.decode(points))

    # Šidák's correction.
    cutoff = compute_normal_quantile(surrogate.first.level ** (1 / observations.count))
    rng = np.random.default_rng(config.seed)
    points = rng.random((max(config.samples, _MIN_POPULATION_SIZE), len(unknown)))
    points, scores, fraction = _sample_sublevel_set(compute_scores, cutoff, points, rng)
    if not fraction:
        raise InputError(
            "No inputs within their limits agree with the observations: the nearest are off by"
            f" {format_cell(float(scores.min()))} standard deviations, and {format_cell(cutoff)}"
            " are allowed. Give the observations' error with `sigma`, or widen `limit`."
        )
    columns = domain.decode(points[: config.samples])
    # The samples continue from the last observation, as a what-if query does.
    columns |= {
        name: np.repeat(values[observations.setting_ids[-1:]], config.samples)
        for name, values in observations.inputs.items()
    }
    samples = {name: columns[name] for name in surrogate.defaults}
    return InputCalibration(samples, fraction, observations, domain, surrogate, scenario)


@np.errstate(all="ignore")
def _compute_implausibility(
    surrogate: Surrogate, observations: Observations, candidates: Mapping[str, Values]
) -> Floats:
    """Return each candidate's greatest distance from an observation, in standard deviations."""
    candidate_count = len(next(iter(candidates.values())))
    worst = np.zeros(candidate_count)
    for setting_id in np.unique(observations.setting_ids):
        known = {
            name: np.full(candidate_count, values[setting_id], values.dtype)
            for name, values in observations.inputs.items()
        }
        for name, values in observations.values.items():
            ensemble = surrogate.ensembles[name]
            outputs = ensemble.compute_outputs({**candidates, **known})
            centre, quantile = outputs["prediction"], compute_normal_quantile(ensemble.level)
            floor = _MIN_TOLERANCE * (ensemble.target_range[1] - ensemble.target_range[0])
            below, above = (np.abs(outputs[end] - centre) / quantile for end in ("lower", "upper"))
            rows = (observations.setting_ids == setting_id) & np.isfinite(values)
            for value, error in zip(values[rows], observations.errors[name][rows], strict=True):
                deviation = np.hypot(np.where(value < centre, below, above), max(error, floor))
                worst = np.maximum(worst, np.abs(value - centre) / deviation)
    return np.where(np.isnan(worst), np.inf, worst)


def _sample_sublevel_set(
    compute_scores: Callable[[Floats], Floats],
    cutoff: float,
    points: Floats,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, float]:
    """Sample the part of the unit cube with scores up to `cutoff`, by subset simulation.

    Return the points, their scores and the part's volume, which is 0 if it was not reached.
    """
    scores, threshold, volume = compute_scores(points), np.inf, 1.0
    for _ in range(_MAX_LEVEL_COUNT):
        if not len(lower_scores := scores[scores < threshold]):
            break
        threshold = max(np.quantile(lower_scores, _SURVIVOR_FRACTION, method="lower"), cutoff)
        accepted_indices = np.flatnonzero(scores <= threshold)
        volume *= len(accepted_indices) / len(points)
        indices = rng.permutation(np.resize(accepted_indices, len(points)))
        points, scores = points[indices], scores[indices]
        for _ in range(_MOVE_COUNT):
            proposals = _propose_moves(points, rng)
            proposal_scores = compute_scores(proposals)
            is_accepted = proposal_scores <= threshold
            points[is_accepted] = proposals[is_accepted]
            scores[is_accepted] = proposal_scores[is_accepted]
        if threshold == cutoff:
            return points, scores, volume
        if 0 < threshold - scores.min() < 1e-3 * (threshold - cutoff):  # converged above the cutoff
            break
    return points, scores, 0.0


def _propose_moves(points: Floats, rng: np.random.Generator) -> Floats:
    """Step along the difference of two other points, in all coordinates or a random subset."""
    count = len(points)
    steps = (rng.permutation(points) - rng.permutation(points)) * 30 ** -rng.random((count, 1))
    steps *= rng.random(points.shape) < rng.uniform(0.2, 1.8, (count, 1))
    moved = points + steps
    # Rejecting a step that leaves the cube keeps the proposal symmetric.
    return np.where(((moved >= 0) & (moved <= 1)).all(axis=1, keepdims=True), moved, points)
