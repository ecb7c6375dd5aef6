import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from formulant import RISEClassifier, RuleClassifier, RuleRegressor, SunriseClassifier, load, train
from formulant.errors import DataWarning, InputError
from formulant.rules.config import RulesConfig

pl = pytest.importorskip("polars")

FORMULA_OPTIONS = {"max_rules", "max_size"}
EVOLUTION_OPTIONS = {"max_conditions", "class_weight", "time", "work"}


@parametrize_with_checks(
    [
        RuleClassifier(),
        RISEClassifier(),
        SunriseClassifier(),
        RuleRegressor(work=1, folds=0, n_jobs=1),
    ]
)
def test_passes_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", [RuleClassifier(random_state=0), RISEClassifier()])
@pytest.mark.parametrize("columns", [slice(None), slice(0, 2), slice(2, 4)])
def test_saved_and_pickled_estimators_predict_the_same(model, columns, mixed_data, tmp_path):
    X, y = mixed_data[0].iloc[:, columns], pd.factorize(mixed_data[1])[0]
    model.fit(X, y).save(tmp_path / "run")
    for copy in (load(tmp_path / "run"), pickle.loads(pickle.dumps(model))):
        assert str(copy.rules_) == str(model.rules_)
        for new in (X, X.to_numpy(), pl.from_pandas(X)):
            np.testing.assert_array_equal(copy.predict(new), model.predict(X))
        np.testing.assert_allclose(copy.predict_proba(X), model.predict_proba(X))


def test_regressor_recovers_formula_of_each_regime(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(1, 5, (900, 3)), columns=["a", "b", "c"])
    y = np.where(X.a > 3.5, 2 * X.b * X.c, 10 - X.b)
    model = RuleRegressor(work=210, folds=0, n_jobs=1, random_state=0).fit(X[:600], y[:600])
    assert model.rules_.format_rules([0, 1]) == ["IF a > 3.5 THEN 2*b*c", "ELSE 10 - b"]
    model.save(tmp_path / "run")
    np.testing.assert_allclose(load(tmp_path / "run").predict(X), y)
    np.testing.assert_allclose(model.calculation().evaluate(X)["prediction"], y)


def test_regressor_merges_leaves_with_same_formula():
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.uniform(1, 5, (400, 3)), columns=["a", "b", "c"])
    y = np.where((X.a > 2) & (X.c > 3), 20 + X.b, 3 * X.b) + rng.normal(0, 0.1, 400)
    rules = RuleRegressor(max_rules=3, work=150, folds=0, n_jobs=1, random_state=0).fit(X, y).rules_
    assert (len(rules.formulas), rules.conditions) == (2, 2)
    assert max(rules.errors) < 0.12


def test_smooth_target_gives_no_conditions():
    X = np.random.default_rng(2).uniform(1, 5, (300, 2))
    y = X[:, 0] * X[:, 1] + np.random.default_rng(3).normal(0, 0.1, 300)
    model = RuleRegressor(work=200, folds=0, n_jobs=1, random_state=0)
    assert model.fit(X, y).rules_.conditions == 0


@pytest.mark.parametrize(
    ("estimator", "inapplicable"),
    [
        (RuleClassifier(), {"k", *FORMULA_OPTIONS}),
        (SunriseClassifier(), EVOLUTION_OPTIONS | FORMULA_OPTIONS),
        (RISEClassifier(), {"k", *EVOLUTION_OPTIONS, *FORMULA_OPTIONS}),
        (RuleRegressor(), {"k", "class_weight"}),
    ],
)
def test_parameters_match_config_fields(estimator, inapplicable):
    file_options, fit_arguments = (
        {"sheet", "encoding", "header_row", "exclude_rows"},
        {"target", "group", "date", "series"},
    )
    options = (
        RulesConfig.get_fields().keys() - file_options - fit_arguments - {"method", "task", "seed"}
    )
    assert estimator.get_params().keys() - {"n_jobs", "random_state"} == options - inapplicable


@pytest.mark.filterwarnings("ignore::formulant.errors.DataWarning")
def test_estimator_matches_command_on_time_series(lake):
    frame = lake.assign(toxin=np.where(lake.toxin > 1, "yes", "no"))
    options = {"ahead": "7d", "lags": "wind", "season": True, "folds": 3, "trials": 2}
    expected = train("rules", frame, target="toxin", series="station", **options).result.to_dict()
    X, y = frame.drop(columns="toxin"), frame.toxin
    model = RuleClassifier(random_state=0, **options).fit(X, y, series="station")
    assert model.result_.to_dict() == expected
    assert model.describe().startswith("The rules do better")
    assert model.score(X, y) == 1
    np.testing.assert_array_equal(model.predict(X)[:-2], y[2:])


@pytest.mark.filterwarnings("ignore::formulant.errors.DataWarning")
def test_lags_are_read_from_history(lake):
    X, y = lake.drop(columns="toxin"), lake.toxin > 1
    model = RuleClassifier(lags="temp", random_state=0).fit(X, y, series="station")
    assert model.predict(X[-2:], history=X[:-2]).tolist() == y[-2:].tolist()
    with pytest.raises(InputError, match="history"):
        model.predict(X[-2:])


def test_groups_are_held_out_and_probabilities_are_saved(mixed_data, tmp_path):
    X, y = mixed_data
    model = RuleClassifier(folds=10, random_state=0).fit(X, y, groups=np.arange(len(y)) % 3)
    assert model.result_.cross_validation.fold_count == 3
    model.save(tmp_path / "run")
    np.testing.assert_allclose(load(tmp_path / "run").predict_proba(X), model.predict_proba(X))


def test_date_column_is_dropped_unless_a_time_option_is_set(mixed_data):
    X, y = mixed_data
    dated = X.assign(born=pd.date_range("1990-01-01", periods=len(X)))
    with pytest.warns(DataWarning, match="Set aside 'born'"):
        model = RuleClassifier(random_state=0).fit(dated, y)
    assert model.front_ == RuleClassifier(random_state=0).fit(X, y).front_
    assert model.result_.cross_validation is None


@pytest.mark.parametrize("estimator", [RuleClassifier(), RISEClassifier(), RuleRegressor(work=10)])
def test_notes_are_raised_as_data_warnings(estimator):
    X = pd.DataFrame({"x": [*map(str, np.arange(59) % 7), "two"], "constant": 1.0})
    y = np.append(np.nan, np.arange(59) % 2)
    with pytest.warns(DataWarning) as caught:
        estimator.fit(X, y)
    messages = " ".join(str(warning.message) for warning in caught)
    for expected in ("'two'", "Set aside 'constant'", "'y' is missing: row 1"):
        assert expected in messages


@pytest.mark.filterwarnings("ignore::formulant.errors.DataWarning")
@pytest.mark.parametrize("estimator", [RuleClassifier(random_state=0), RISEClassifier()])
def test_masked_cells_are_missing(estimator):
    rng = np.random.default_rng(0)
    values, mask = rng.normal(size=(200, 2)), rng.random((200, 2)) < 0.2
    X = np.ma.array(np.where(mask, 1e20, values), mask=mask)
    y = np.ma.array((values[:, 0] > 0).astype(int), mask=np.arange(200) < 5)
    expected = clone(estimator).fit(X.filled(np.nan)[5:], y.data[5:])
    assert str(estimator.fit(X, y).rules_) == str(expected.rules_)
    np.testing.assert_array_equal(estimator.predict(X), expected.predict(X.filled(np.nan)))


def test_auto_class_weight_applies_only_to_events():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(1000), "day": np.arange(1000.0)})
    is_common, is_rare = (rng.random(1000) < rate * X.x for rate in (0.4, 0.06))

    def fit_weights(y, **roles):
        return RuleClassifier(random_state=0).fit(X, y, **roles).rules_.weights

    assert fit_weights(is_common) == (1, 1)
    assert fit_weights(is_common, date="day")[1] == pytest.approx(1000 / is_common.sum() - 1)
    assert fit_weights(is_rare)[1] == pytest.approx(1000 / is_rare.sum() - 1)
    assert "`class_weight=balanced`" in RuleClassifier().fit(X, is_common).result_.diagnostics[0]
