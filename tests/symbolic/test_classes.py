import numpy as np
import pandas as pd
import pytest
from commands import formulant
from scipy.special import expit, softmax
from sklearn.metrics import confusion_matrix, roc_auc_score

from formulant import Formula, FormulaClassifier, load


def make_classifier(relation=None, **options):
    return FormulaClassifier(relation, work=40, random_state=0, n_jobs=1, **options)


@pytest.fixture
def labeled_frame(frame, noise):
    return frame.assign(z=np.where(frame.a - frame.b + 0.3 * noise > 0, "yes", "no"))


@pytest.mark.parametrize("link", ["step", "logistic"])
def test_links_report_margin_formula_and_positive_label(labeled_frame, write_csv, link):
    stdout = formulant("fit", write_csv(labeled_frame), f"z = {link}(f(a, b))", "--work", 40).out
    summary = formulant("show", "data.run", "--json").json
    assert summary["formula"] == f"{link}({summary['f'][0]})"
    for part in (
        f"z = {summary['formula']}",
        f"f = {summary['f'][0]}",
        "1 is 'yes'",
        "observed no",
    ):
        assert part in stdout
    predicted = formulant("predict", "data.run", "data.csv").frame
    f = Formula.parse(summary["f"][0]).predict(labeled_frame)
    np.testing.assert_allclose(predicted.prediction, f > 0 if link == "step" else expit(f))
    scores = summary["fitted"]
    assert scores["confusion"] == confusion_matrix(labeled_frame.z, predicted.label).tolist()
    assert scores["auc"] == pytest.approx(roc_auc_score(labeled_frame.z, f))
    assert summary["validation"]["rows"] == 120
    assert min(summary["validation"][key] for key in ("sensitivity", "specificity", "ppv")) > 0.6


def test_threshold_converts_logistic_to_step(labeled_frame, write_csv):
    formulant("fit", write_csv(labeled_frame), "z = logistic(3*(a - b))")
    formulant("show", "data.run", "--threshold", 0.2, "--keep")
    expected = expit(3 * (labeled_frame.a - labeled_frame.b)) > 0.2
    np.testing.assert_array_equal(load("data.run").predict(labeled_frame), expected)
    np.testing.assert_array_equal(load("data.run").formula_.predict(labeled_frame), expected)


def test_positive_option_sets_positive_label(labeled_frame, write_csv):
    summary = formulant(
        "fit", write_csv(labeled_frame), "z = step(b - a)", "--positive", "No", "--json"
    ).json
    assert summary["labels"] == ["yes", "no"]
    assert summary["fitted"]["accuracy"] > 0.8


def test_condition_target_excludes_its_column_from_inputs(frame, write_csv):
    data = write_csv(frame.assign(count=100 * frame.a))
    summary = formulant("fit", data, "count > 200", "--work", 30, "--json").json
    assert "count" not in Formula.parse(summary["formula"]).columns
    assert formulant("score", summary["run"], data, "--json").json["accuracy"] > 0.97


def test_logistic_of_proportions_is_regression(frame, write_csv):
    data = write_csv(frame.assign(p=expit(2 * frame.a - 4)))
    summary = formulant("fit", data, "p = logistic(f(a))", "--work", 100, "--json").json
    assert summary["fitted"]["r2"] > 0.9999


def test_multiclass_predictions_are_consistent(frame):
    y = np.array([2, 10, -1])[frame.to_numpy().argmax(axis=1)]
    model = make_classifier().set_params(work=75).fit(frame, y)
    logits = np.column_stack([model.formulas_[k].predict(frame) for k in model.classes_])
    np.testing.assert_allclose(model.predict_proba(frame), softmax(logits, axis=1))
    assert model.score(frame, y) > 0.85
    model.save("run")
    np.testing.assert_array_equal(load("run").predict(frame.to_numpy()), model.predict(frame))
    assert formulant("resume", "run", "--work", 15, "--json").json["labels"] == ["-1", "10", "2"]


@pytest.mark.parametrize("classes", [(False, True), ("yes", "NA"), (2.0, 10.0), ("a", "A")])
def test_labels_keep_values_and_dtype(frame, classes):
    y = np.array(classes)[(frame.a > 2).astype(int)]
    model = make_classifier().set_params(work=15).fit(frame, y)
    model.save("run")
    for predicted in (model.predict(frame), load("run").predict(frame)):
        assert predicted.dtype == y.dtype
        assert np.mean(predicted == y) > 0.95
    np.testing.assert_array_equal(load("run").predict_proba(frame), model.predict_proba(frame))


def test_class_weight_and_threshold_shift_predictions(frame, noise):
    y = frame.a + 0.5 * noise > 2.8
    unweighted = make_classifier("z = logistic(f0()*a + f1())").fit(frame, y)
    balanced = make_classifier(unweighted.relation, class_weight="balanced").fit(frame, y)
    positive_count = unweighted.predict(frame).sum()
    assert balanced.predict(frame).sum() > positive_count
    np.testing.assert_array_equal(
        unweighted.step(0.1).predict(frame), unweighted.predict_proba(frame)[:, 1] > 0.1
    )
    np.testing.assert_array_equal(
        unweighted.predict(frame), unweighted.decision_function(frame) > 0
    )


def test_undefined_row_gets_class_priors(frame):
    model = make_classifier("z = logistic(f(a))").fit(frame, frame.a > 2.5)
    with pytest.warns(UserWarning, match="undefined on 1 of 1 rows"):
        probabilities = model.predict_proba(pd.DataFrame({"a": [np.nan]}))
    assert probabilities[0, 1] == pytest.approx(np.mean(frame.a > 2.5))
