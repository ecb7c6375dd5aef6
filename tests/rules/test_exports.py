"""Exported rules equal `predict` in every language, with text and missing values."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from export_consumers import (
    CONSUMERS,
    DEFAULT_CONSUMERS,
    OPTIONAL_CONSUMERS,
    compile_latex,
    run_export,
)

from formulant import RISEClassifier, RuleClassifier, RuleRegressor, SunriseClassifier
from formulant.errors import InputError
from formulant.export import excel, export
from formulant.rules.nearest import export as nearest_export
from formulant.tables import as_table


@pytest.fixture(scope="module")
def unseen_rows(mixed_data):
    """Rows with an unseen label, and missing values in columns that had none."""
    frame = mixed_data[0][:60].assign(wet=["dry", "wet", "icy", None] * 15)
    frame.iloc[::7, 0] = np.nan
    return frame


@pytest.fixture(scope="module")
def classifier(mixed_data):
    model = RuleClassifier(random_state=0, max_conditions=14).fit(*mixed_data)
    return model.pick(model.front_[-1].conditions).model_


@pytest.fixture(scope="module")
def regressor(mixed_data):
    X = mixed_data[0]
    y = np.where(X.site == "north", 2 * X["T (°C)"], 9 * X.pH.fillna(X.pH.median()))
    model = RuleRegressor(max_rules=2, work=300, n_jobs=1, random_state=0).fit(X, y)
    assert {"site", "pH"} <= set(model.rules_.columns)
    return model.model_


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_export_matches_classes_and_rule_numbers(consumer, classifier, unseen_rows, tmp_path):
    table = as_table(unseen_rows, classifier.schema)
    labels, numbers = run_export(consumer, classifier, table.columns, tmp_path)
    outputs = classifier.predict(table)
    assert list(labels) == outputs["prediction"].tolist()
    assert np.array(numbers, dtype=float).tolist() == outputs["rule_number"].tolist()


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_export_matches_leaf_formulas(consumer, regressor, unseen_rows, tmp_path):
    table = as_table(unseen_rows, regressor.schema)
    (values,) = run_export(consumer, regressor, table.columns, tmp_path)
    expected = regressor.predict(table)["prediction"]
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(np.array(values, dtype=float), expected, rtol=1e-9)


def make_discrete_data(seed, row_count):
    """Return rows with few distinct values, so that many rules tie in distance."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "year": rng.integers(2001, 2008, row_count).astype(float),
            "dose %": rng.integers(0, 4, row_count) / 10,
            "T (°C)": rng.choice([0.1, 0.2675, 0.55, 0.8345, 1.2], row_count),
            "site": rng.choice(["north", 'say "hi"', "south", None], row_count),
        }
    )
    signal = (
        frame.year % 2 + 5 * frame["dose %"] + frame.site.isna() + rng.normal(0, 0.6, row_count)
    )
    frame.loc[rng.random(row_count) < 0.1, "dose %"] = np.nan
    return frame, np.digitize(signal, [1, 2])


@pytest.fixture(scope="module")
def unusual_rows():
    frame = make_discrete_data(1, 60)[0]
    frame.loc[::7, "site"] = "unseen"
    frame.loc[::9, "year"] = np.nan
    frame.loc[::13, "T (°C)"] = -9999
    return frame


@pytest.fixture(scope="module", params=["rise", "sunrise"])
def nearest_model(request):
    X, y = make_discrete_data(0, 60)
    if request.param == "rise":
        return RISEClassifier().fit(X, np.array(["low", "mid", "high"])[y]).model_
    return SunriseClassifier().fit(X, 10 * y - 5).model_


def assert_nearest_rules_agree(consumer, model, frame, directory):
    table = as_table(frame, model.schema)
    labels, numbers = run_export(consumer, model, table.columns, directory)
    outputs = model.predict(table)
    assert np.array(labels, outputs["prediction"].dtype).tolist() == outputs["prediction"].tolist()
    assert np.array(numbers, dtype=float).tolist() == outputs["rule_number"].tolist()


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_export_matches_nearest_rule(consumer, nearest_model, unusual_rows, tmp_path):
    assert_nearest_rules_agree(consumer, nearest_model, unusual_rows, tmp_path)


@pytest.mark.parametrize(
    "consumer",
    [
        name if name == "sql" else pytest.param(name, marks=pytest.mark.consumers)
        for name in DEFAULT_CONSUMERS + OPTIONAL_CONSUMERS
    ],
)
def test_export_of_more_rules_than_sql_column_limit(consumer, mixed_data, unseen_rows, tmp_path):
    X, y = (pd.concat([mixed_data[0]] * 2), np.tile(mixed_data[1], 2))
    X["pH"] += np.arange(len(X)) / 1000
    model = SunriseClassifier().fit(X, y).model_
    assert len(model.rules.outcomes) > 1000
    assert_nearest_rules_agree(consumer, model, unseen_rows, tmp_path)


def test_tie_breaking_matches_exact_arithmetic():
    X, y = make_discrete_data(0, 60)
    rules = SunriseClassifier().fit(X[["year", "dose %"]], y).rules_
    rows = make_discrete_data(1, 200)[0][["year", "dose %"]] + [0.5, 0.05]
    to_fractions = np.vectorize(lambda x: None if np.isnan(x) else Fraction(f"{x:.3f}"), [object])
    lows, highs, spans = to_fractions(rules.lows), to_fractions(rules.highs), [6, Fraction(3, 10)]
    expected, tie_count = [], 0
    for row in to_fractions(rows.to_numpy()):
        ranking = []
        for rule, bounds in enumerate(zip(lows, highs, strict=True)):
            known = [part for part in zip(row, *bounds, spans, strict=True) if None not in part]
            distance = sum((max(low - x, x - high, 0) / span) ** 2 for x, low, high, span in known)
            accuracy = Fraction(rules.correct_counts[rule] + 1, rules.covered_counts[rule] + 3)
            ranking.append((distance, -accuracy, rule))
        first, second = sorted(ranking)[:2]
        expected.append(first[2])
        tie_count += first[0] == second[0] > 0
    assert tie_count > 20
    assert rules.find_rule_indices(as_table(rows)).tolist() == expected


def test_schema_omits_unused_column():
    X = pd.DataFrame({"x": np.arange(40.0), "shift": ["early", "late"] * 20})
    assert RISEClassifier().fit(X, X.x > 19).model_.schema.names == ("x",)


def test_condition_limit_applies_only_to_formats_without_loops(nearest_model, monkeypatch):
    monkeypatch.setattr(nearest_export, "MAX_UNROLLED_CONDITIONS", 10)
    with pytest.raises(InputError, match="holds at most 10"):
        export(nearest_model, "excel")
    assert export(nearest_model, "c").count("pow(") == len(nearest_model.schema.names)
    assert export(nearest_model, "sql").count("POWER(") == len(nearest_model.schema.names)


@pytest.mark.consumers
def test_nearest_rules_compile_as_latex(nearest_model, tmp_path):
    text = export(nearest_model, "latex")
    assert text.count(" then ") == len(nearest_model.rules.outcomes)
    assert "Output written" in compile_latex(text, tmp_path)


def test_too_many_rules_for_a_sheet_are_rejected_before_their_formulas_are_built(
    nearest_model, monkeypatch
):
    monkeypatch.setattr(excel, "_MAX_COLUMN_COUNT", 10)
    monkeypatch.setattr(nearest_export, "MAX_UNROLLED_CONDITIONS", 0)
    with pytest.raises(InputError, match="but a sheet has 10"):
        export(nearest_model, "excel")
