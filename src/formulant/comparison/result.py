"""The result of a comparison. It holds plain values, and opens without scikit-learn."""

from typing import Any, NoReturn

import msgspec

from formulant.errors import InputError
from formulant.metrics import Scores

SIGNIFICANCE_LEVEL = 0.05


class Failure(msgspec.Struct, frozen=True):
    fold: int
    """Counted from 1."""
    reason: str


class LearnerScore(msgspec.Struct, frozen=True):
    """The scores of one learner. One that failed on any fold has only `fold_scores`.

    Attributes
    ----------
    name : str
    score : float or None
        The measure that ranks the learners, on all held-out predictions.
    interval : tuple of float or None
        The 95% confidence interval of `score`.
    seconds : float
        The time of fitting and predicting, over all folds.
    size : int or None
        The median size of the fitted models.
    scores : dict
        All measures, by name.
    fold_scores : tuple of float or None
        `score` on each fold.
    failures : tuple of Failure
        The `fold` and the `reason` of each error.
    """

    name: str
    score: float | None
    interval: tuple[float, float] | None
    seconds: float
    size: int | None
    scores: Scores
    fold_scores: tuple[float | None, ...]
    failures: tuple[Failure, ...]


class PairTest(msgspec.Struct, frozen=True):
    """The significance tests of two learners on the same folds.

    Attributes
    ----------
    first, second : str
        The learners. `first` has the better score.
    difference : float
        The absolute difference of their scores.
    plain_t, plain_p : float
        The paired t-test over the folds.
    corrected_t, corrected_p : float
        The same, with Nadeau and Bengio's correction.
    p_value : float
        The corrected test, with the variance between held-out rows where that is valid.
    holm_p : float
        `p_value` with Holm's adjustment for the number of pairs. The verdict rests on it.
    """

    first: str
    second: str
    difference: float
    plain_t: float | None
    plain_p: float
    corrected_t: float | None
    corrected_p: float
    p_value: float
    holm_p: float

    @property
    def is_significant(self) -> bool:
        return self.holm_p < SIGNIFICANCE_LEVEL


class Comparison(msgspec.Struct, frozen=True):
    """The ranking of the learners. `CrossValidationResult` describes the fields."""

    measure: str
    split: str
    folds: int
    test_rows: int
    models: tuple[LearnerScore, ...]
    tests: tuple[PairTest, ...]
    winner: str | None
    verdict: str

    def __getitem__(self, name: str) -> LearnerScore:
        return {model.name: model for model in self.models}[name]


class CompareResult(msgspec.Struct, frozen=True):
    """The content of a comparison's `result.json`."""

    target: str
    inputs: tuple[str, ...]
    row_count: int = msgspec.field(name="rows")
    positive: str | None
    """Of two classes, the one that sensitivity and similar measures refer to."""
    comparison: Comparison
    notes: tuple[str, ...]

    @property
    def model(self) -> NoReturn:
        raise InputError(
            "A comparison holds scores, not a model. Train one with `formulant fit` or"
            " `formulant rules`."
        )

    def pick(self, size: int) -> NoReturn:
        raise InputError("A comparison has no Pareto front to pick from.")

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        comparison = fields.pop("comparison")
        return {**fields, **comparison}
