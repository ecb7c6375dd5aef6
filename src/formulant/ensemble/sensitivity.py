"""Global sensitivity analysis of an ensemble: Sobol indices and pairwise interactions."""

from itertools import combinations

import msgspec
import numpy as np

from formulant.arrays import Floats
from formulant.ensemble.model import Ensemble
from formulant.formula import Formula
from formulant.tables import Table, Values, is_missing

_SAMPLE_COUNT = 4096
_MAX_PAIRED_DRIVERS = 5  # interactions are measured only among the strongest drivers
_MIN_INTERACTION_FRACTION = 0.005


class Driver(msgspec.Struct, frozen=True):
    """An input that the members use.

    Attributes
    ----------
    name : str
        The input.
    presence : float
        The fraction of the members that use it.
    first : float
        Its first-order Sobol index: the fraction of the variance that it causes alone.
    total : float
        Its total Sobol index, which includes its interactions.
    """

    name: str
    presence: float
    first: float
    total: float


class Interaction(msgspec.Struct, frozen=True):
    """Two inputs whose effects are not additive.

    Attributes
    ----------
    names : tuple of str
        The inputs.
    fraction : float
        The fraction of the variance that needs both: their total interaction index.
    """

    names: tuple[str, str]
    fraction: float = msgspec.field(name="share")


def compute_sensitivity(model: Ensemble, table: Table) -> tuple[list[Driver], list[Interaction]]:
    """Vary each input independently over its values in `table`. The strongest comes first."""
    names, rng = model.input_schema.names, np.random.default_rng(0)
    if not names:
        return [], []
    prediction = Formula(model.calculation().outputs["prediction"])
    base, other = ({name: _sample_values(table[name], rng) for name in names} for _ in range(2))
    target = model.columns[model.target]
    low, high = target.low or 0.0, target.high or 0.0

    def predict_resampled(*resampled_names: str) -> Floats:
        values = prediction.predict(base | {name: other[name] for name in resampled_names})
        # With correlated inputs, some combinations lie far from all data and may diverge.
        return np.clip((values - low) / (high - low or 1), -1, 2)

    unchanged, all_changed = predict_resampled(), predict_resampled(*names)
    variance = float(np.var([unchanged, all_changed])) or 1.0
    effects = {name: predict_resampled(name) - unchanged for name in names}
    member_inputs = [member.calculation().inputs for member in model.members]
    drivers = []
    for name, effect in effects.items():
        # The estimators of Jansen and of Saltelli.
        total = min(float(np.mean(effect**2)) / 2 / variance, 1.0)
        first = float(np.mean((all_changed - all_changed.mean()) * effect)) / variance
        presence = float(np.mean([name in inputs for inputs in member_inputs]))
        drivers.append(Driver(name, presence, min(max(first, 0.0), total), total))
    drivers.sort(key=lambda driver: -driver.total)
    pairs = []
    for a, b in combinations([driver.name for driver in drivers[:_MAX_PAIRED_DRIVERS]], 2):
        joint_effect = predict_resampled(a, b) - unchanged - effects[a] - effects[b]
        pairs.append(Interaction((a, b), float(np.mean(joint_effect**2)) / 4 / variance))
    pairs.sort(key=lambda pair: -pair.fraction)
    return drivers, [pair for pair in pairs if pair.fraction >= _MIN_INTERACTION_FRACTION]


def _sample_values(values: Values, rng: np.random.Generator) -> Values:
    """Draw every value about equally often, in random order."""
    present = rng.permutation(values[~is_missing(values)])
    return rng.permutation(np.resize(present, _SAMPLE_COUNT))
