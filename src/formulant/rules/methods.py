"""One fit by any method, the selection of SUNRISE's `k`, and estimates of the training time.

The learners are imported on first use, since importing them loads Numba.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from formulant.arrays import Integers
from formulant.errors import InputError
from formulant.execution.budget import Budget
from formulant.execution.pool import TaskPool
from formulant.rules.config import RulesConfig
from formulant.rules.dataset import RulesDataset
from formulant.rules.evolved.options import Weighting, compute_class_weights
from formulant.rules.model import Rules, predict_classes
from formulant.tables import Table
from formulant.tables.splits import Splitter
from formulant.validation.cross_validation import Fold, cross_validate

MAX_NEAREST_ROWS = 100_000

_K_CANDIDATES = (3, 2, 1)  # A tie goes to the largest, which is the fastest.
_INNER_FOLDS = 5
_SECONDS_PER_DISTANCE_TERM = 1.5e-10

_Examples = tuple[Table, Integers, tuple[str, ...]]
"""The inputs, the class indices and the class labels."""


class Front(msgspec.Struct, frozen=True):
    """The rule sets of one fit, in ascending size. RISE and SUNRISE give one."""

    members: tuple[Rules, ...]
    recommended_index: int = 0
    k: int | None = None

    @property
    def recommended(self) -> Rules:
        return self.members[self.recommended_index]


@dataclass(frozen=True)
class RuleLearner:
    """What all fits of one training share."""

    dataset: RulesDataset
    config: RulesConfig
    budget: Budget
    """The budget of each fit."""
    class_weights: Mapping[int, float] | None = None
    """Weights by class index, which replace `config.class_weight`."""

    def fit_rows(self, rows: Integers, seed: int) -> Front:
        dataset = self.dataset
        examples = dataset.select_inputs(rows), dataset.classes[rows], dataset.labels
        if self.config.method == "evolved":
            return self._evolve_rules(examples, seed)
        from formulant.rules.nearest.rise import learn_nearest_rules

        k = None
        if self.config.method == "sunrise":
            k = _select_k(examples, seed) if self.config.k == "auto" else self.config.k
        return Front((learn_nearest_rules(*examples, k),), k=k)

    def _evolve_rules(self, examples: _Examples, seed: int) -> Front:
        from formulant.rules.evolved.evolution import evolve_rules

        _, classes, labels = examples
        options = self.dataset.evolution_options
        weighting: Weighting = self.class_weights or self.config.class_weight
        if weighting == "auto" and not self.dataset.detects_events:
            weighting = "none"
        members, recommended = evolve_rules(
            *examples,
            compute_class_weights(classes, len(labels), weighting),
            max_conditions=self.config.max_conditions or options.max_conditions,
            options=options,
            budget=self.budget,
            seed=seed,
        )
        return Front(members, members.index(recommended))


def _select_k(examples: _Examples, seed: int) -> int:
    """Return the `k` with the highest cross-validated accuracy."""
    inputs, classes, _ = examples
    correct_counts = dict.fromkeys(_K_CANDIDATES, 0)
    if len(inputs) > 1:
        splits = Splitter(len(inputs), classes=classes).make_folds(_INNER_FOLDS, seed)
        with TaskPool(examples) as pool:
            for fold, count in cross_validate(
                pool, _count_correct, splits, _K_CANDIDATES, seeds=seed
            ):
                correct_counts[fold.variant] += count
    return max(correct_counts, key=correct_counts.__getitem__)


def _count_correct(examples: _Examples, fold: Fold[int]) -> int:
    from formulant.rules.nearest.rise import learn_nearest_rules

    inputs, classes, labels = examples
    training, held_out = fold.split.training, fold.split.held_out
    rules = learn_nearest_rules(inputs.take(training), classes[training], labels, fold.variant)
    return int(np.sum(predict_classes(rules, inputs.take(held_out)) == classes[held_out]))


def estimate_nearest_seconds(config: RulesConfig, row_count: int, column_count: int) -> float:
    """Estimate the time of one RISE or SUNRISE fit on one core. Too many rows raise an error."""
    if row_count > MAX_NEAREST_ROWS:
        raise InputError(
            "RISE and SUNRISE compare every row with every other, and take at most"
            f" {MAX_NEAREST_ROWS:,} rows, got {row_count:,}. Use a sample, or evolved rules."
        )
    # The pass counts are those of noisy tables, which need the most.
    if config.method == "rise":
        pass_count = 3.5 * row_count**0.25
    else:
        pass_count = 3 * (1 + len(_K_CANDIDATES) * (_INNER_FOLDS - 1) * (config.k == "auto"))
    return float(_SECONDS_PER_DISTANCE_TERM * row_count**2 * (column_count + 15) * pass_count)


def format_duration_notice(config: RulesConfig, seconds: float) -> str:
    duration = f"{max(seconds, 1):.0f} s" if seconds < 100 else f"{seconds / 60:.0f} minutes"
    return (
        f"This will take roughly {duration}: the time of {config.method.upper()} grows with the"
        f" square of the row count, which is limited to {MAX_NEAREST_ROWS:,}."
    )
