import pickle

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from sklearn.utils.estimator_checks import parametrize_with_checks

from formulant import FormulaClassifier, FormulaEnsemble, FormulaRegressor, load
from formulant.errors import InputError
from formulant.symbolic import training

pl = pytest.importorskip("polars")


@parametrize_with_checks(
    [FormulaRegressor(work=12, n_jobs=1), FormulaClassifier(work=12, n_jobs=1)]
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def make_regressor(relation=None):
    return FormulaRegressor(relation, work=60, random_state=0, n_jobs=1)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame])
def test_dataframe_columns_are_matched_by_name(frame, convert):
    columns = {
        "lambda": [None, *frame.a[1:]],
        "site": ["A", "B"] * 60,
        "N": frame.b.tolist(),
    }
    y = 2 * frame.a + np.tile([0, 5], 60)
    model = make_regressor().fit(convert(columns), y)
    assert set(model.formula_.columns) == {"lambda", "site"}
    predicted = model.predict(convert({name: columns[name] for name in ("site", "lambda")}))
    np.testing.assert_allclose(predicted[1:], y[1:])
    assert np.isfinite(predicted[0])


def test_pick_survives_pickle_and_save(frame, write_csv):
    X = frame.to_numpy()
    model = make_regressor().fit(X, 2 * X[:, 2] * X[:, 1] + 5)
    point = model.front_[-2]
    expected = point.formula.predict(X)
    model.pick(point.size).save("run")
    for copy in (model, pickle.loads(pickle.dumps(model)), pickle.loads(pickle.dumps(load("run")))):
        np.testing.assert_array_equal(copy.predict(X), expected)
    data = write_csv(frame.set_axis(["x0", "x1", "x2"], axis=1))
    np.testing.assert_array_equal(formulant("predict", "run", data).frame.prediction, expected)
    with pytest.raises(InputError, match="already holds a run"):
        model.save("run")


@pytest.mark.parametrize("estimator_type", [FormulaRegressor, FormulaEnsemble])
def test_numpy_integer_parameters_can_be_saved(estimator_type, frame):
    model = estimator_type(
        max_size=np.int64(5), operators={"*": np.int64(1)}, work=np.int64(30), n_jobs=1
    )
    model.fit(frame, 3 * frame.a).save("run")
    np.testing.assert_array_equal(load("run").predict(frame), model.predict(frame))


def test_input_may_be_named_y(frame):
    X = frame.rename(columns={"a": "y"})
    assert str(make_regressor().fit(X, 3 * X.y).formula_) == "3*y"


@pytest.mark.parametrize("relation", ["t = f(T)", "yield % = f(T)", "log(t/b) = f(T, b)"])
def test_target_name_does_not_shadow_inputs(frame, relation):
    X = frame.rename(columns={"a": "T"})
    np.testing.assert_allclose(make_regressor(relation).fit(X, 3 * X["T"]).predict(X), 3 * X["T"])


def test_mutating_data_after_fit_has_no_effect(frame):
    X, y = frame.to_numpy(copy=True), 3 * frame.a.to_numpy()
    model = make_regressor().fit(X, y)
    X[:], y[:] = 1, 0
    assert model.result_.entry.scores["fitted"].measures["r2"] == pytest.approx(1)


def test_keyboard_interrupt_keeps_partial_result_and_propagates(frame, noise, monkeypatch):
    advance = training.SearchScheduler.advance_search

    def advance_then_interrupt(*arguments):
        advance(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(training.SearchScheduler, "advance_search", advance_then_interrupt)
    model = make_regressor()
    with pytest.raises(KeyboardInterrupt):
        model.fit(frame, frame.a + 0.01 * noise)
    assert model.score(frame, frame.a) > 0.99
