from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from formulant import RISEClassifier, SunriseClassifier
from formulant.errors import InputError
from formulant.rules import estimators, methods


@dataclass(frozen=True)
class NaiveRule:
    low: tuple
    high: tuple
    symbol: str | None
    outcome: int


class NaiveRise:
    """The manual's algorithm, for numbers between 0 and 1 and one text column."""

    def __init__(self, numbers, symbols, y, k):
        self.numbers, self.symbols, self.y = numbers, symbols, y
        self.class_frequencies = {
            s: np.bincount(y[symbols == s], minlength=2) for s in set(symbols)
        }
        self.class_frequencies = {
            s: counts / counts.sum() for s, counts in self.class_frequencies.items()
        }
        self.rules = {
            i: NaiveRule(tuple(x), tuple(x), symbols[i], y[i]) for i, x in enumerate(numbers)
        }
        self.assignments = [(np.inf, 0, 0)] * len(y)
        for index, rule in self.rules.items():
            self.assignments = self.update_assignments(index, rule)
        self.unfrozen = set(self.rules)
        while sum(self.generalize_rule(index, k) for index in sorted(self.unfrozen)):
            pass

    def compute_distances(self, rule, numbers, symbols):
        differences = np.nan_to_num(
            np.maximum(np.maximum(rule.low - numbers, numbers - rule.high), 0)
        )
        if rule.symbol is None:
            return (differences**2).sum(axis=1)
        rule_frequencies = self.class_frequencies[rule.symbol]
        return (differences**2).sum(axis=1) + [
            abs(rule_frequencies - self.class_frequencies[s]).sum() ** 2 for s in symbols
        ]

    def compute_accuracy(self, rule):
        covered = self.y[self.compute_distances(rule, self.numbers, self.symbols) == 0]
        return (np.sum(covered == rule.outcome) + 1) / (len(covered) + 2)

    def update_assignments(self, index, rule):
        distances, rank = (
            self.compute_distances(rule, self.numbers, self.symbols),
            -self.compute_accuracy(rule),
        )
        return [
            (distance, rank, rule.outcome) if i != index and (distance, rank) < old[:2] else old
            for i, (distance, old) in enumerate(zip(distances, self.assignments, strict=True))
        ]

    def generalize_rule(self, index, k):
        rule = self.rules[index]
        distances = self.compute_distances(rule, self.numbers, self.symbols)
        order = np.argsort(distances, kind="stable")
        nearest = [i for i in order if distances[i] > 0 and self.y[i] == rule.outcome][: k or 1]
        if not nearest:
            return 0
        generalized = NaiveRule(
            tuple(np.minimum(rule.low, np.fmin.reduce([rule.low, *self.numbers[nearest]]))),
            tuple(np.maximum(rule.high, np.fmax.reduce([rule.high, *self.numbers[nearest]]))),
            rule.symbol if set(self.symbols[nearest]) == {rule.symbol} else None,
            rule.outcome,
        )
        assignments = self.update_assignments(index, generalized)
        gain = sum(
            int(new[2] == label) - int(old[2] == label)
            for new, old, label in zip(assignments, self.assignments, self.y, strict=True)
        )
        if gain < (1 if k else 0):
            self.unfrozen -= {index} if k else set()
            return 0
        self.assignments = assignments
        is_duplicate = str(generalized) in map(str, self.rules.values())
        self.rules[index] = generalized
        if is_duplicate:
            del self.rules[index]
            self.unfrozen.remove(index)
        return gain

    def predict(self, numbers, symbols):
        rules = sorted(self.rules.values(), key=self.compute_accuracy, reverse=True)
        distances = [self.compute_distances(rule, numbers, symbols) for rule in rules]
        return [rules[index].outcome for index in np.argmin(distances, axis=0)]


@pytest.mark.parametrize("k", [None, 1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_kernel_matches_naive_implementation(seed, k):
    rng = np.random.default_rng(seed)
    numbers = rng.uniform(size=(140, 3)).round(3)
    numbers[:2] = [[0, 0, 0], [1, 1, 1]]
    symbols = rng.choice(["a", "b", "c"], 140)
    y = (numbers[:, 0] + 0.3 * (symbols == "a") + rng.normal(0, 0.2, 140) > 0.6).astype(int)
    numbers[5::9, 1] = np.nan
    order = np.append(np.argsort(y[:60], kind="stable"), np.arange(60, 140))
    numbers, symbols, y = numbers[order], symbols[order], y[order]
    frame = pd.DataFrame(numbers, columns=["u", "v", "w"]).assign(s=symbols)

    naive = NaiveRise(numbers[:60], symbols[:60], y[:60], k)
    model = (SunriseClassifier(k) if k else RISEClassifier()).fit(frame[:60], y[:60])
    assert len(model.rules_.outcomes) == len(naive.rules)
    assert model.predict(frame[60:]).tolist() == naive.predict(numbers[60:], symbols[60:])


@pytest.mark.parametrize("model", [RISEClassifier(), SunriseClassifier(k="auto")])
def test_explain_returns_rule_of_predicted_class(model, mixed_data):
    X, y = mixed_data
    model.fit(X[:450], y[:450])
    assert model.score(X[450:], y[450:]) > 0.75
    new, listing = X[450:].assign(site="never seen"), str(model.rules_)
    for label, rule in zip(model.predict(new), model.explain(new), strict=True):
        assert rule.endswith(f"THEN {label}")
        assert rule in listing


def test_slow_fit_warns_and_row_limit_raises(monkeypatch, mixed_data):
    monkeypatch.setattr(estimators, "_MIN_SECONDS_TO_WARN", 0.0)
    with pytest.warns(UserWarning, match="will take roughly"):
        RISEClassifier().fit(*mixed_data)
    values = np.arange(methods.MAX_NEAREST_ROWS + 1.0)
    with pytest.raises(InputError, match="at most 100,000 rows"):
        SunriseClassifier().fit(values[:, None], values > 5)


@pytest.mark.parametrize("k", [0, 2.5, "best", None])
def test_invalid_k_raises(k, mixed_data):
    with pytest.raises(InputError, match="`k` must be"):
        SunriseClassifier(k).fit(*mixed_data)
