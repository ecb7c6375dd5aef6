"""Independent trials of a stochastic learner, and the distribution of their scores."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, get_args

import msgspec
import numpy as np

from formulant.errors import InputError
from formulant.execution.pool import TaskPool, spawn_seeds
from formulant.metrics import MEASURES, Scores
from formulant.models.text import Cell, format_table
from formulant.tables.names import format_count
from formulant.tables.splits import Splitter
from formulant.validation.cross_validation import Fold, cross_validate

Part = Literal["train", "test"]


class Trial(msgspec.Struct, frozen=True):
    """The scores of one model on its training rows and on its test rows."""

    seed: int
    train: Scores
    test: Scores


class Distribution(msgspec.Struct, frozen=True):
    """Summary statistics of a measure over the `count` trials in which it is defined."""

    count: int
    mean: float
    minimum: float
    lower_quartile: float
    median: float
    upper_quartile: float
    maximum: float


class Trials(msgspec.Struct, frozen=True):
    """The result of `independent_trials`. Printing it shows the distribution of each measure.

    Attributes
    ----------
    split : str
        How the rows were split.
    trials : tuple of Trial
        The `seed`, and the `train` and `test` scores by measure, of each trial.
    """

    split: str
    trials: tuple[Trial, ...]

    def __repr__(self) -> str:
        return self.describe()

    def spread(self, part: Part, measure: str) -> Distribution | None:
        """Summarize one measure over the trials.

        Parameters
        ----------
        part : {"train", "test"}
            The rows that were scored.
        measure : str
            A key of the scores, such as `"rmse"`.

        Returns
        -------
        Distribution or None
            Its `count`, `mean`, `minimum`, `lower_quartile`, `median`, `upper_quartile` and
            `maximum`; None if the measure is undefined in every trial.
        """
        return summarize_trials(self.trials, part, measure)

    def describe(self) -> str:
        rows: list[list[Cell]] = []
        for measure in self.trials[0].test:
            for part in get_args(Part):
                distribution = self.spread(part, measure)
                cells = msgspec.structs.astuple(distribution) if distribution else (0, *[None] * 6)
                rows.append([MEASURES[measure], part, *cells])
        header = ["", "rows", "defined in", "mean", "min", "25%", "median", "75%", "max"]
        return (
            f"{format_count(len(self.trials), 'trial')}"
            f" ({self.split}):\n{format_table(header, rows)}"
        )


def run_trials[Shared, Result](
    pool: TaskPool[Shared],
    fit: Callable[[Shared, Fold[None]], Result],
    splitter: Splitter,
    count: int,
    *,
    seed: int | None = 0,
    test_fraction: float = 0.25,
) -> Iterator[Result]:
    """Yield the results of `count` fits, each with its own seed and a holdout drawn with it."""
    if count < 1:
        raise InputError(f"`trials` must be at least 1, got {count}.")
    seeds = spawn_seeds(seed, count)
    splits = [splitter.hold_out(test_fraction, trial_seed) for trial_seed in seeds]
    results = cross_validate(pool, fit, splits, [None], seeds=seeds, name="trial")
    return (result for _, result in results)


def get_defined_values(trials: Sequence[Trial], part: Part, measure: str) -> list[float]:
    scores = ((trial.train if part == "train" else trial.test).get(measure) for trial in trials)
    return [score for score in scores if score is not None]


def summarize_trials(trials: Sequence[Trial], part: Part, measure: str) -> Distribution | None:
    values = get_defined_values(trials, part, measure)
    if not values:
        return None
    quartiles = np.quantile(values, [0, 0.25, 0.5, 0.75, 1]).tolist()
    return Distribution(len(values), float(np.mean(values)), *quartiles)
