"""The held-out skill of rules against baselines, and the conditions that recur across trials."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import median_low

import msgspec
import numpy as np

from formulant.arrays import Floats, Integers
from formulant.metrics import Confusion, Scores, confusion_matrix
from formulant.rules.conditions import NEGATED_COMPARISONS, Condition
from formulant.rules.dataset import RulesDataset
from formulant.rules.evolved.model import select_largest_within
from formulant.rules.methods import Front
from formulant.rules.model import Rules, predict_classes
from formulant.rules.result import Recurrence, Skill
from formulant.rules.tree import RuleTree
from formulant.tables.splits import Split

_OTHER_LABEL = "(another label)"


class _MemberCounts(msgspec.Struct, frozen=True):
    conditions: int
    confusion: Floats
    jointly_correct: dict[str, Floats]
    """For each baseline and class, the rows that both the rules and the baseline get right."""


class FoldCounts(msgspec.Struct, frozen=True):
    """The sufficient statistics of one fold. Unlike its rules, they reveal no row and no label."""

    members: tuple[_MemberCounts, ...]
    recommended_index: int
    baselines: dict[str, Floats]
    """The confusion matrix of each baseline."""


def score_rules(dataset: RulesDataset, rules: Rules, rows: Integers) -> Scores:
    predicted = predict_classes(rules, dataset.select_inputs(rows))
    return _score_confusion(_count_confusion(dataset.classes[rows], predicted, len(dataset.labels)))


def count_fold_outcomes(dataset: RulesDataset, front: Front, split: Split) -> FoldCounts:
    """Evaluate each member of `front`, and the baselines, on the held-out rows of `split`."""
    inputs, observed = dataset.select_inputs(split.held_out), dataset.classes[split.held_out]
    class_count = len(dataset.labels)
    baselines = _predict_baselines(dataset, split)
    members = []
    for rules in front.members:
        predicted = predict_classes(rules, inputs)
        jointly_correct = {
            name: np.bincount(
                observed, (predicted == observed) & (baseline == observed), class_count
            )
            for name, baseline in baselines.items()
        }
        confusion = _count_confusion(observed, predicted, class_count)
        members.append(_MemberCounts(rules.conditions, confusion, jointly_correct))
    confusions = {
        name: _count_confusion(observed, baseline, class_count)
        for name, baseline in baselines.items()
    }
    return FoldCounts(tuple(members), front.recommended_index, confusions)


def score_baselines(folds: Sequence[FoldCounts]) -> dict[str, Scores]:
    return {
        name: _score_confusion(np.sum([fold.baselines[name] for fold in folds], axis=0))
        for name in folds[0].baselines
    }


def compute_skill(folds: Sequence[FoldCounts], max_conditions: int | None) -> Skill:
    """Pool each fold's largest member within `max_conditions`, or for None its recommended one."""
    members = [
        fold.members[fold.recommended_index]
        if max_conditions is None
        else select_largest_within(fold.members, max_conditions)
        for fold in folds
    ]
    confusion = np.sum([member.confusion for member in members], axis=0)
    is_present = confusion.any(axis=1)
    sizes, correct = confusion.sum(axis=1)[is_present], confusion.diagonal()[is_present]

    def compute_margin(name: str) -> tuple[float, float]:
        """Return the paired difference in balanced accuracy, and its standard error."""
        baseline = np.sum([fold.baselines[name].diagonal() for fold in folds], axis=0)[is_present]
        joint = np.sum([member.jointly_correct[name] for member in members], axis=0)[is_present]
        means = (correct - baseline) / sizes
        variances = (correct + baseline - 2 * joint) / sizes - means**2
        standard_error = np.sqrt(np.sum(variances / np.maximum(sizes - 1, 1))) / len(means)
        return float(means.mean()), float(standard_error)

    margins = {name: compute_margin(name) for name in folds[0].baselines}
    best_baseline = min(margins, key=margins.__getitem__)
    return Skill(_score_confusion(confusion), best_baseline, *margins[best_baseline])


def _predict_baselines(dataset: RulesDataset, split: Split) -> dict[str, Integers]:
    majority = np.full(len(split.held_out), np.bincount(dataset.classes[split.training]).argmax())
    if dataset.persistence_classes is None:
        return {"majority": majority}
    latest = dataset.persistence_classes[split.held_out]
    return {"majority": majority, "last_sample": np.where(latest < 0, majority, latest)}


def _count_confusion(observed: Integers, predicted: Integers, class_count: int) -> Floats:
    return confusion_matrix(observed, predicted, labels=range(class_count)).counts


def _score_confusion(counts: Floats) -> Scores:
    return Confusion(tuple(range(len(counts))), counts).scores()


def normalize_conditions(
    tree: RuleTree,
    visible_labels: Mapping[str, Collection[str]],
    binary_outcomes: Sequence[int] | None = None,
) -> Iterator[Condition]:
    """Orient each condition one way, so that "if cold, no bloom" counts as "if warm, bloom".

    A label that is not among the `visible_labels` of its column is masked.
    """
    for index, rule in enumerate(tree.rules):
        for condition in rule.conditions:
            comparison, value = condition.comparison, condition.value
            is_negative = comparison in ("<=", "!=", "is present")
            if binary_outcomes[index] == 0 if binary_outcomes else is_negative:
                comparison = NEGATED_COMPARISONS[comparison]
            if condition.label and value not in visible_labels.get(condition.column, ()):
                value = _OTHER_LABEL
            yield Condition(condition.column, comparison, value)


def find_recurrences(trial_conditions: Sequence[Sequence[Condition]]) -> tuple[Recurrence, ...]:
    """Count in how many trials each condition occurs, regardless of its threshold."""
    trials: dict[tuple[str, str], set[int]] = defaultdict(set)
    thresholds: dict[tuple[str, str], list[float]] = defaultdict(list)
    for trial, conditions in enumerate(trial_conditions):
        for condition in conditions:
            key = condition.column, str(condition)
            if isinstance(condition.value, float):
                key = condition.column, key[1].rpartition(" ")[0]
                thresholds[key].append(condition.value)
            trials[key].add(trial)
    recurrences = [
        Recurrence(*key, len(indices) / len(trial_conditions), _summarize_range(thresholds[key]))
        for key, indices in trials.items()
    ]
    return tuple(sorted(recurrences, key=lambda item: (-item.fraction, item.condition)))


def _summarize_range(values: list[float]) -> tuple[float, ...]:
    return (min(values), median_low(values), max(values)) if values else ()
