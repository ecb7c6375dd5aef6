"""Messages for common user errors, and notes that prevent misreading a result."""

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from sklearn.linear_model import LogisticRegression

from formulant import Forecaster, Formula, FormulaRegressor, RuleClassifier, compare
from formulant.config.parsers import parse_duration
from formulant.errors import InputError
from formulant.tables.columns import as_labels
from formulant.tables.names import match_names


@pytest.fixture(autouse=True)
def lake(tmp_path, monkeypatch):
    """Write ten years of monthly rows, with high `cells` in the first six years only."""
    monkeypatch.chdir(tmp_path)
    rng, dates = np.random.default_rng(0), pd.date_range("2001-01-01", periods=120, freq="MS")
    cells = np.where(dates.year < 2007, 2e5, 1e3) * rng.uniform(1, 2, 120)
    columns = {"date": dates, "year": dates.year, "temp": rng.uniform(5, 25, 120), "cells": cells}
    table = pd.DataFrame(columns)
    table.to_csv("lake.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("arguments", "expected_hint"),
    [
        (["forecast", "cells", "--horizon", "4w"], "must be a number of steps"),
        (["fit", "cells ~ temp"], "write y = f(a, b)"),
        (["fit", "cells = k*temp"], "list it in --parameters"),
        (["fit", "cells = pow(temp, 2)"], "Write x^y"),
        (["rules", "cells > 20,000"], "thousands without a separator"),
        (["rules", "cells = 0"], "write =="),
        (["rules", "cells > 20000", "--ahead", "7d"], "usually 1mo apart"),
    ],
)
def test_invalid_input_suggests_fix(arguments, expected_hint):
    result = formulant(arguments[0], "lake.csv", *arguments[1:])
    assert result.status == 2
    assert expected_hint in result.err


def test_column_suggestions_name_each_unknown_column():
    with pytest.raises(InputError, match=r"mean 'Temp_C' for 'Temp' and 'TP_mg' for 'TP'\?"):
        match_names(["Temp", "wind", "TP"], ["TP_mg", "Temp_C"])


def test_duration_accepts_long_unit_names():
    assert (parse_duration("3min"), parse_duration("20 sec")) == (180, 20)


def test_rules_on_time_column_suggest_ignore():
    stdout = formulant("rules", "lake.csv", "cells > 20000").out
    assert "--ignore year" in stdout
    assert "--series" not in stdout
    assert "Did you mean lake.run?" in formulant("show", "lake").err
    assert "--ignore" not in formulant("rules", "lake.csv", "cells > 20000", "--ignore", "year").out


def test_rules_suggest_series_column(lake):
    sites = pd.concat([lake.assign(sky="clear", site=name) for name in ("bay", "dam")])
    sites.loc[::2, "sky"] = "rain"
    sites.to_csv("sites.csv", index=False)
    assert "--series site" in formulant("rules", "sites.csv", "cells > 20000").out


def test_rules_repr_is_readable(lake):
    rules = RuleClassifier(random_state=0).fit(lake[["temp"]], lake.temp > 15).rules_
    assert repr(rules).startswith("1. IF temp")


@pytest.mark.parametrize("measure", ["accuracy", "auc"])
def test_single_class_early_fold_keeps_learner_score(lake, measure):
    is_warm = (lake.temp > 15) & (lake.year > 2002)
    learners = {"linear": LogisticRegression()}
    comparison = compare(learners, lake[["temp"]], is_warm, dates=lake.date, measure=measure)
    assert comparison["linear"].score > 0.7


def test_scores_state_scale_and_baseline_failure():
    stdout = formulant("fit", "lake.csv", "log(cells) = 0.1*temp").out
    assert "of cells itself, not of log(cells)" in stdout
    assert "more than always predicting" in stdout
    stdout = formulant("fit", "lake.csv", "temp = 0*year + 15.8").out
    assert "itself" not in stdout
    assert "more than always predicting" not in stdout


def test_forecast_compares_with_baseline_and_dates_predictions(lake):
    lake[:60].to_csv("early.csv", index=False)
    stdout = formulant("forecast", "early.csv", "temp", "--work", 0, "--jobs", 1).out
    assert "of the best baseline" in stdout
    predictions = formulant("predict", "early.run", "lake.csv").frame
    assert pd.to_datetime(predictions.date).tolist() == lake.date.tolist()
    is_old = predictions.flag.str.contains("not after the end of the run", na=False)
    assert is_old.tolist() == predictions.prediction.isna().tolist() == [True] * 60 + [False] * 60


@pytest.mark.parametrize("relation", ["D(y, year, 3) = f(temp)", "(y - f(temp))^4 = 0"])
def test_invalid_left_side_is_not_parsed_as_target_name(lake, relation):
    with pytest.raises(InputError, match="Character"):
        FormulaRegressor(relation, work=1).fit(lake[["year", "temp"]], lake.cells)


def test_output_is_utf8_in_ascii_locale(lake):
    lake.rename(columns={"temp": "θ"}).to_csv("greek.csv", index=False)
    result = formulant("fit", "greek.csv", "cells = 2*θ", locale="ascii")
    assert result.status == 0
    assert "2*θ" in result.out


def test_numeric_labels_match_table_formatting():
    doses = np.array([1e-7, -0.0, 2.0])
    labels = as_labels(doses)
    for index, label in enumerate(labels):
        matches = Formula.parse(f'dose == "{label}"').predict({"dose": doses})
        assert matches.tolist() == np.eye(3)[index].tolist()


def test_rules_and_forecaster_describe(lake):
    rules = RuleClassifier().fit(lake[["year"]], lake.cells > 1e5)
    assert "IF year" in rules.describe()
    forecaster = Forecaster(work=0).fit(lake.temp)
    assert forecaster.selected_ in forecaster.describe()
    assert "90% prediction interval" not in forecaster.update([20.0]).describe()
