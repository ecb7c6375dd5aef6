"""From the results of the folds to scores, pairwise tests and a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from statistics import fmean, median_low
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from formulant.arrays import Floats
from formulant.comparison.cross_validation import FoldResult
from formulant.comparison.dataset import ComparisonData
from formulant.comparison.result import (
    SIGNIFICANCE_LEVEL,
    Comparison,
    Failure,
    LearnerScore,
    PairTest,
)
from formulant.comparison.uncertainty import HeldOutRows, RowLoss
from formulant.metrics import auc
from formulant.metrics.significance import corrected_t_test, holm, paired_t_test, t_test
from formulant.tables.names import join_words
from formulant.tables.splits import Split


class HeldOutPredictions(NamedTuple):
    """Values on the held-out rows, in the table's order. They are never stored."""

    observed: NDArray[Any]
    predictions: dict[str, NDArray[Any]]
    positive_scores: dict[str, Floats]


def rank_learners(
    results: Sequence[FoldResult], data: ComparisonData, splits: Sequence[Split], measure: str
) -> tuple[Comparison, HeldOutPredictions]:
    """Score and test the learners. `results` has one for each learner and split, by split."""
    held_out = HeldOutRows.from_splits(data.splitter, splits)
    observed, is_auc = data.y[held_out.rows], measure == "auc"
    loss = RowLoss.from_measure(
        measure, observed == data.labels[1] if is_auc else observed, held_out
    )
    by_learner: dict[str, list[FoldResult]] = {}
    for result in results:
        by_learner.setdefault(result.name, []).append(_require_scores(result) if is_auc else result)
    predictions = _concatenate_folds(by_learner, "predicted")
    positive_scores = _concatenate_folds(by_learner, "positive_scores")
    outputs = positive_scores if is_auc else predictions
    losses = {name: loss.compute_losses(values) for name, values in outputs.items()}

    models = []
    for name in sorted(
        by_learner, key=lambda name: losses[name].mean() if name in losses else np.inf
    ):
        folds = by_learner[name]
        model = _summarize_folds(folds, _score_folds(folds, data, splits, measure))
        if name in losses:
            scores = data.compute_scores(held_out.rows, predictions[name])
            if name in positive_scores:
                # Not pooled: the scores of different folds' models need not have one scale.
                areas = [a for a in _score_folds(folds, data, splits, "auc") if a is not None]
                scores["auc"] = fmean(areas) if areas else None
            interval = loss.compute_interval(losses[name])
            model = structs.replace(model, score=scores[measure], interval=interval, scores=scores)
        models.append(model)

    ranked_scores = {model.name: model.score for model in models if model.score is not None}
    tests = run_pair_tests(ranked_scores, losses, held_out, loss.tolerance)
    winner, verdict = _decide_verdict(models, tests)
    comparison = Comparison(
        measure=measure,
        split=data.splitter.name,
        folds=len(splits),
        test_rows=len(held_out.rows),
        models=tuple(models),
        tests=tests,
        winner=winner,
        verdict=verdict,
    )
    order = np.argsort(held_out.rows, kind="stable")
    return comparison, HeldOutPredictions(
        observed[order],
        {name: values[order] for name, values in predictions.items()},
        {name: values[order] for name, values in positive_scores.items()},
    )


def run_pair_tests(
    scores: Mapping[str, float],
    losses: Mapping[str, Floats],
    held_out: HeldOutRows,
    tolerance: float,
) -> tuple[PairTest, ...]:
    """Test every pair of `scores`, which has the best learner first.

    A mean absolute difference in loss of at most `tolerance` counts as none.
    """
    tests = []
    for first, second in combinations(scores, 2):
        differences = losses[second] - losses[first]
        if np.abs(differences).mean() <= tolerance:
            differences = np.zeros_like(differences)
        fold_means = held_out.compute_fold_means(differences)
        plain = paired_t_test(fold_means)
        corrected = corrected_t_test(fold_means, held_out.test_to_train)
        variance = held_out.estimate_variance(differences)
        p_value = t_test(float(differences.mean()), *variance).p_value
        tests.append(
            PairTest(
                first,
                second,
                difference=abs(scores[first] - scores[second]),
                plain_t=plain.statistic,
                plain_p=plain.p_value,
                corrected_t=corrected.statistic,
                corrected_p=corrected.p_value,
                p_value=p_value,
                holm_p=p_value,
            )
        )
    adjusted = holm([test.p_value for test in tests])
    return tuple(structs.replace(test, holm_p=p) for test, p in zip(tests, adjusted, strict=True))


def _decide_verdict(
    models: Sequence[LearnerScore], tests: Sequence[PairTest]
) -> tuple[str | None, str]:
    """Return the learner that is significantly better than all others, if any, and a sentence."""
    failed = [model.name for model in models if model.failures]
    if len(failed) == len(models):
        return None, "Every learner failed."
    best, winner = models[0].name, None
    p_values = {test.second: test.holm_p for test in tests if test.first == best}
    worse = [name for name, p_value in p_values.items() if p_value < SIGNIFICANCE_LEVEL]
    if tied := [name for name in p_values if name not in worse]:
        sentence = f"There is no clear difference between {join_words([best, *tied])}"
        if worse:
            sentence += f", but {best} is better than {join_words(worse)}"
    elif worse:
        winner, sentence = best, f"The winner is {best}, clearly better than {join_words(worse)}"
    else:
        sentence = f"There is nothing to compare {best} with"
    return winner, sentence + (f"; {join_words(failed)} failed." if failed else ".")


def _require_scores(result: FoldResult) -> FoldResult:
    if result.failure or result.positive_scores is not None:
        return result
    return replace(result, failure="AUC needs probabilities or decision values for both labels.")


def _concatenate_folds(
    by_learner: Mapping[str, Sequence[FoldResult]], field: str
) -> dict[str, NDArray[Any]]:
    """Concatenate `field` over the folds, for the learners that have it in every fold."""
    arrays = {name: [getattr(fold, field) for fold in folds] for name, folds in by_learner.items()}
    return {
        name: np.concatenate(parts)
        for name, parts in arrays.items()
        if all(part is not None for part in parts)
    }


def _score_folds(
    folds: Sequence[FoldResult], data: ComparisonData, splits: Sequence[Split], measure: str
) -> tuple[float | None, ...]:
    def score_fold(fold: FoldResult, split: Split) -> float | None:
        if measure == "auc" and fold.positive_scores is not None:
            return auc(data.y[split.held_out] == data.labels[1], fold.positive_scores)
        if fold.failure or fold.predicted is None:
            return None
        return data.compute_score(split.held_out, fold.predicted, measure)

    return tuple(map(score_fold, folds, splits, strict=True))


def _summarize_folds(
    folds: Sequence[FoldResult], fold_scores: tuple[float | None, ...]
) -> LearnerScore:
    """Fill in the fields that are defined even if the learner failed on a fold."""
    sizes = [fold.size for fold in folds if fold.size is not None]
    return LearnerScore(
        name=folds[0].name,
        score=None,
        interval=None,
        seconds=sum(fold.seconds for fold in folds),
        size=median_low(sizes) if sizes else None,
        scores={},
        fold_scores=fold_scores,
        failures=tuple(Failure(f.fold_index + 1, f.failure) for f in folds if f.failure),
    )
