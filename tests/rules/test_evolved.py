import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from formulant import RuleClassifier
from formulant.errors import InputError
from formulant.rules.conditions import compute_thresholds
from formulant.rules.tree import Rule, RuleTree
from formulant.tables import as_table


@pytest.fixture(scope="module")
def classifier(mixed_data):
    return RuleClassifier(random_state=0).fit(*mixed_data)


def evaluate_condition(text, row):
    if missing_test := re.fullmatch(r"(.+) is (missing|present)", text):
        return pd.isna(row[missing_test[1]]) == (missing_test[2] == "missing")
    or_missing = text.endswith(" or missing)")
    text = text[1 : -len(" or missing)")] if or_missing else text
    name, comparison = re.fullmatch(r"(.+?) ((?:>|<=|==|!=) .+)", text).groups()
    return or_missing if pd.isna(row[name]) else eval(f"{row[name]!r} {comparison}")


def evaluate_rule(text, row):
    if m_of_n := re.fullmatch(r"at least (\d) of \((.+)\)", text):
        return sum(evaluate_condition(part, row) for part in m_of_n[2].split(", ")) >= int(
            m_of_n[1]
        )
    return any(
        all(evaluate_condition(part, row) for part in conjunction.split(" AND "))
        for conjunction in text.split(" OR ")
    )


def interpret_rules(rules_text, row):
    """Predict `row` by parsing the printed rules."""
    outcome, depth = None, 0
    pattern = r" *\d+\. ( *)(?:(?:ELSE |EXCEPT )?IF (.+) THEN|ELSE|ALWAYS) (\w+)   \["
    for indent, condition, then in re.findall(pattern, rules_text):
        if len(indent) // 4 < depth:
            break
        if len(indent) // 4 == depth and (not condition or evaluate_rule(condition, row)):
            outcome, depth = then, depth + 1
    return outcome


def test_printed_rules_match_predictions_for_whole_front(mixed_data):
    model = RuleClassifier(random_state=1).fit(*mixed_data)
    new = mixed_data[0].sample(120, random_state=0).assign(wet=["dry", "wet", "icy", None] * 30)
    new.iloc[::7, 0] = np.nan
    for rules in model.front_:
        expected = [interpret_rules(str(rules), row) for row in new.to_dict("records")]
        assert model.pick(rules.conditions).predict(new).tolist() == expected


def test_exceptions_match_in_text_and_export():
    X = pd.DataFrame(np.random.default_rng(0).uniform(size=(2500, 4)), columns=list("abcd"))
    y = np.where(X.a > 0.5, np.where(X.b > 0.5, "p", "q"), np.where(X.c > 0.5, "r", "s"))
    y[(X.a > 0.5) & (X.b > 0.5) & (X.d > 0.6)] = "t"
    model = RuleClassifier(random_state=0).fit(X, y)
    assert "EXCEPT" in str(model.rules_)
    assert [interpret_rules(str(model.rules_), row) for row in X[:200].to_dict("records")] == list(
        y[:200]
    )
    assert (model.classes_[model.calculation().evaluate(X)["prediction"].astype(int)] == y).all()


@pytest.mark.parametrize("row_count", [400, 60_000])
def test_recovers_planted_rule_with_round_thresholds(row_count):
    rng = np.random.default_rng(row_count)
    X = pd.DataFrame({"temp": rng.uniform(5, 30, row_count), "pH": rng.uniform(7, 9.5, row_count)})
    X = X.assign(wind=rng.normal(size=row_count))
    model = RuleClassifier(random_state=0).fit(X, (X.temp > 20) & (X.pH > 8.5))
    assert model.rules_.format_rules([0, 1]) == [
        "IF temp > 20 AND pH > 8.5 THEN True",
        "ELSE False",
    ]


def test_learns_xor():
    X = np.random.default_rng(0).uniform(-1, 1, (1000, 5))
    y = (X[:, 1] > 0) ^ (X[:, 3] > 0)
    model = RuleClassifier(random_state=0).fit(X[:500], y[:500])
    assert model.score(X[500:], y[500:]) > 0.98
    assert model.rules_.conditions == 3


def test_class_weight_raises_recall_of_rare_class():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(3000, 2))
    y = (X[:, 0] > 0.9) & (rng.random(3000) < 0.3)
    assert RuleClassifier(random_state=0).fit(X, y).predict(X)[y].mean() > 0.9
    assert RuleClassifier(class_weight=None, random_state=0).fit(X, y).predict(X)[y].mean() < 0.5
    weighted = RuleClassifier(class_weight={True: 30}, random_state=0)
    assert weighted.fit(X, y).predict(X)[y].mean() > 0.9


def test_front_is_pareto_optimal_without_redundant_conditions(classifier, mixed_data):
    for smaller, larger in pairwise(classifier.front_):
        assert smaller.conditions < larger.conditions
        assert smaller.training_error > larger.training_error
    for rules in classifier.front_[1:]:
        assert rules.outcomes[-1] != rules.outcomes[-2] or rules.tree.rules[-2].depth
        for rule in rules.tree.rules:
            bounds = [(c.column, c.comparison) for c in rule.conditions if c.comparison in "><="]
            assert len(bounds) == len(set(bounds))


def test_rule_counts_match_training_rows(classifier, mixed_data):
    X, y = mixed_data
    table = as_table(X)
    for rules in classifier.front_:
        rule_indices = rules.find_rule_indices(table)
        for index, counts in enumerate(rules.counts):
            assert sum(counts) > 0
            assert list(counts) == [
                np.sum(y[rule_indices == index] == c) for c in classifier.classes_
            ]


def test_probabilities_agree_with_predictions(classifier, mixed_data):
    probabilities = classifier.predict_proba(mixed_data[0])
    assert (
        classifier.classes_[probabilities.argmax(axis=1)] == classifier.predict(mixed_data[0])
    ).all()


def test_same_seed_gives_same_front(mixed_data):
    first, second = (RuleClassifier(work=30, random_state=5).fit(*mixed_data) for _ in range(2))
    assert first.front_ == second.front_


@pytest.mark.parametrize("seed", range(6))
def test_every_condition_affects_a_training_prediction(seed, mixed_data):
    X, y = (part[80 * seed : 80 * seed + 80] for part in mixed_data)
    table = as_table(X)
    for rules in RuleClassifier(random_state=seed).fit(X, y).front_:
        predicted = np.take(rules.outcomes, rules.find_rule_indices(table))
        for tree in iter_simplified_trees(rules.tree):
            assert (np.take(rules.outcomes, tree.find_rule_indices(table)) != predicted).any(), str(
                rules
            )


def iter_simplified_trees(tree):
    """Yield `tree` with each condition in turn replaced by true and by false."""
    for index, rule in enumerate(tree.rules):
        for slot in range(len(rule.conditions)):
            others = rule.conditions[:slot] + rule.conditions[slot + 1 :]
            for min_matches in (rule.min_matches - 1, rule.min_matches):
                simplified = Rule(others, min_matches, rule.depth)
                yield RuleTree((*tree.rules[:index], simplified, *tree.rules[index + 1 :]))


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e20])
def test_thresholds_separate_all_values_with_few_digits(scale):
    values = np.random.default_rng(0).normal(size=100) * scale
    thresholds, _ = compute_thresholds(values)
    ordered = np.sort(values)
    assert (ordered[:-1] <= thresholds).all()
    assert (thresholds < ordered[1:]).all()
    digits = [
        len(f"{abs(threshold):.12e}".split("e")[0].rstrip("0")) - 1 for threshold in thresholds
    ]
    assert np.median(digits) <= 3


def test_noise_gives_majority_rule_despite_class_weights():
    rng = np.random.default_rng(0)
    for positive_rate in (0.11, 0.17, 0.23):
        X, y = rng.normal(size=(400, 5)), rng.random(400) < positive_rate
        assert RuleClassifier(random_state=0).fit(X, y).rules_.format_rules([0]) == ["ALWAYS False"]


def test_constant_inputs_give_majority_rule():
    model = RuleClassifier().fit(np.ones((10, 2)), ["a"] * 7 + ["b"] * 3)
    assert model.rules_.format_rules([0]) == ["ALWAYS a"]


@pytest.mark.parametrize(
    "options",
    [{"max_conditions": 0}, {"time": -1}, {"class_weight": "even"}, {"class_weight": {"x": 2}}],
)
def test_invalid_options_raise(options, mixed_data):
    with pytest.raises(InputError):
        RuleClassifier(**options).fit(*mixed_data)


def test_two_significant_digits_are_round_at_any_magnitude():
    values = np.array([0.26, 26, 2600, 2653])
    thresholds, precision_levels = compute_thresholds(np.append(values * 0.99999, values * 1.00001))
    *short_levels, long_level = precision_levels[np.isin(thresholds, values)]
    assert short_levels == [2, 2, 2]
    assert long_level > 2


def test_recovers_rule_with_minimum_threshold_count(monkeypatch):
    monkeypatch.setattr("formulant.rules.evolved.sample._MAX_CONDITION_BITS", 1)
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(4000), "site": rng.integers(100, size=4000)})
    X["site"] = "s" + X.site.where(rng.random(4000) < 0.7, 7).astype(str)
    y = (X.x > 0.6) & (X.site == "s7")
    model = RuleClassifier(random_state=0).fit(X, y)
    assert set(model.rules_.columns) == {"x", "site"}
    assert model.score(X, y) > 0.99
