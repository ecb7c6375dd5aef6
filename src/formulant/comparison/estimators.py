"""Cross-validation and independent trials of any scikit-learn estimators, from Python."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from msgspec import structs
from sklearn.base import is_classifier

from formulant.comparison.cross_validation import run_estimator_trials, run_folds
from formulant.comparison.dataset import ComparisonData
from formulant.comparison.ranking import rank_learners
from formulant.comparison.report import CompareReport
from formulant.comparison.result import CompareResult, Comparison
from formulant.comparison.saved import SavedLearner
from formulant.comparison.uncertainty import resolve_measure
from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.estimators.base import warn_notes
from formulant.execution.pool import Jobs
from formulant.report.text import render_text
from formulant.runs.saved import SavedModel
from formulant.validation.trials import Trials


class CrossValidationResult(Comparison, frozen=True):
    """The result of `compare`. `result[name]` is a learner's `LearnerScore`.

    Attributes
    ----------
    measure : str
        The measure that ranks the learners.
    split : str
        How the rows were split.
    folds, test_rows : int
        The number of folds, and of held-out rows in all of them.
    models : tuple of LearnerScore
        The best learner first.
    tests : tuple of PairTest
        The significance tests of every pair of learners.
    winner : str or None
        The learner that is significantly better than every other, if there is one.
    verdict : str
        The conclusion, in one sentence.
    observed : ndarray
        `y` on the held-out rows, in the order of `X`.
    predictions : dict of ndarray
        Each learner's predictions of those rows.
    rankings : dict of ndarray
        With `measure="auc"`, each learner's scores for the positive class.
    notes : tuple of str
        The rows and columns that were dropped.
    """

    observed: Any
    predictions: dict[str, Any]
    rankings: dict[str, Any]
    notes: tuple[str, ...]

    def describe(self) -> str:
        """Return what the command would print."""
        return render_text(self._build_report())

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        from formulant.report.html import render_card

        return render_card(self._build_report())

    def _build_report(self) -> CompareReport:
        return CompareReport(CompareResult("y", (), self.test_rows, None, self, self.notes))


def compare(
    estimators: Mapping[str, Any],
    X: Any,
    y: Any,
    folds: int = 10,
    groups: Any = None,
    *,
    dates: Any = None,
    ignore: str | Sequence[str] = (),
    missing: str | Sequence[float | str] | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    measure: str | None = None,
    random_state: int | None = 0,
    n_jobs: Jobs = 1,
    progress: Callable[[str], None] | None = None,
) -> CrossValidationResult:
    """Cross-validate estimators on the same folds, and test whether one is better.

    Parameters
    ----------
    estimators : mapping of str to estimator
        Classifiers or regressors, by name. A run from `load` takes part unchanged.
    X : array-like, DataFrame or sparse matrix
        The inputs, which the estimators get as they are, but with NaN for missing-value codes.
    y : array-like
        The target. Rows in which it is missing are dropped, with a `DataWarning`.
    folds : int, default 10
        The maximum number of folds.
    groups : array-like or str, optional
        A value for each row, or the name of a column of `X`, which is then no input. The rows of a
        group stay on one side of each split.
    dates : array-like or str, optional
        Likewise; by default a frame's first column of dates. Without `groups`, each fold holds out
        a period after its training rows.
    ignore : str or sequence of str
        Columns of `X` to drop.
    missing : sequence of float or "none", optional
        The missing-value codes of `X` and `y`. By default, isolated codes such as -9999.
    date_order : {"dmy", "mdy", "ymd"}, optional
        How to read dates that are text.
    measure : str, optional
        `"r2"` (the default), `"rmse"`, `"mae"` or `"nmse"`; for classes `"accuracy"` (the default),
        `"balanced_accuracy"`, `"error_rate"` or `"auc"`.
    random_state : int or None, default 0
        The seed of the folds, and of the estimators whose `random_state` is None.
    n_jobs : int or Executor, default 1
        Where the fits run. It does not affect the result.
    progress : callable, optional
        Called with a line of text after each fit, as in `progress=print`.

    Returns
    -------
    CrossValidationResult
    """
    if not isinstance(estimators, Mapping):
        raise InputError('`estimators` must map names to estimators, as in {"ridge": Ridge()}.')
    learners = {
        str(name): SavedLearner(estimator.model, estimator.directory, estimator.provenance.inputs)
        if isinstance(estimator, SavedModel) and estimator.directory
        else estimator
        for name, estimator in estimators.items()
    }
    config = ReadConfig.from_values(missing=missing, date_order=date_order)
    data = _read_data(learners.values(), X, y, groups, dates, ignore, config)
    measure = resolve_measure(measure, len(data.labels))
    splits = data.make_folds(folds, random_state)
    results = []
    for result in run_folds(
        learners, data, splits, seed=random_state, needs_scores=measure == "auc", jobs=n_jobs
    ):
        results.append(result)
        if progress is not None:
            progress(result.describe(len(splits)))
    comparison, held_out = rank_learners(results, data, splits, measure)
    return CrossValidationResult(
        **structs.asdict(comparison),
        observed=held_out.observed,
        predictions=held_out.predictions,
        rankings=held_out.positive_scores,
        notes=data.notes,
    )


def independent_trials(
    estimator: Any,
    X: Any,
    y: Any,
    trials: int = 30,
    groups: Any = None,
    *,
    dates: Any = None,
    ignore: str | Sequence[str] = (),
    missing: str | Sequence[float | str] | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    test_fraction: float = 0.25,
    random_state: int | None = 0,
    n_jobs: Jobs = 1,
) -> Trials:
    """Fit an estimator many times, each with its own seed, and score training and test rows.

    Parameters
    ----------
    estimator : estimator
        A trial's seed replaces every `random_state` in it.
    X, y, groups, dates, ignore, missing, date_order, n_jobs
        As in `compare`.
    trials : int, default 30
        The number of fits.
    test_fraction : float, default 0.25
        The fraction of rows that each trial holds out: at random or, with dates, the latest.
    random_state : int or None, default 0
        The seed from which those of the trials are derived.

    Returns
    -------
    Trials
    """
    config = ReadConfig.from_values(missing=missing, date_order=date_order)
    data = _read_data([estimator], X, y, groups, dates, ignore, config)
    return run_estimator_trials(
        estimator, data, trials, test_fraction=test_fraction, seed=random_state, jobs=n_jobs
    )


def _read_data(
    estimators: Iterable[Any],
    X: Any,
    y: Any,
    groups: Any,
    dates: Any,
    ignore: str | Sequence[str],
    config: ReadConfig,
) -> ComparisonData:
    classifier_flags = set()
    for estimator in estimators:
        if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__"):
            raise InputError(
                "A learner must be a scikit-learn estimator, such as Ridge(), got a"
                f" {type(estimator).__name__}."
            )
        classifier_flags.add(is_classifier(estimator))
    if len(classifier_flags) != 1:
        raise InputError("`estimators` must be all classifiers or all regressors, and not empty.")
    data = ComparisonData.from_arrays(
        X,
        y,
        is_classification=classifier_flags.pop(),
        groups=groups,
        dates=dates,
        ignore=ignore,
        config=config,
    )
    warn_notes(data.notes)
    return data
