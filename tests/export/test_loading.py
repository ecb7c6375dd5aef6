"""Exports equal `predict` on values that a consumer's CSV reader converts or renames."""

import numpy as np
import pandas as pd
import pytest
from export_consumers import CONSUMERS, execute_module, run_export
from random_formulas import MultiOutputModel

from formulant import Formula, RISEClassifier, load
from formulant.export import export
from formulant.tables import ColumnSchema, Schema

NAN = np.nan


def assert_outputs(consumer, expected, columns, directory, schema=None):
    model = MultiOutputModel([Formula.parse(text).expression for text in expected], schema=schema)
    outputs = run_export(consumer, model, columns, directory)
    for (text, values), actual in zip(expected.items(), outputs, strict=True):
        np.testing.assert_allclose(np.array(actual, float), values, rtol=1e-12, err_msg=text)


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_labels_match_after_type_inference(consumer, tmp_path):
    columns = {
        "smoker": ["yes", "no", None, "yes"],
        "sex": ["F", "F", "F", None],
        "treated": ["T", "F", "T", "F"],
        "wet": ["TRUE", "FALSE", None, "TRUE"],
        "plot": ["007", "012", "100000", None],
        "dose": ["1.0", "2.50", "1.0", "3"],
        "answer": ["yes", "true", "maybe", "no"],
    }
    expected = {
        'smoker == "yes"': [1, 0, NAN, 1],
        'smoker != "no"': [1, 0, NAN, 1],
        'sex == "F"': [1, 1, 1, NAN],
        'sex == "M"': [0, 0, 0, NAN],
        '(treated == "T") - (treated == "F")': [1, -1, 1, -1],
        'wet == "TRUE"': [1, 0, NAN, 1],
        '(plot == "007") + 2*(plot == "100000")': [1, 0, 2, NAN],
        '(dose == "1.0") + 2*(dose == "2.50") + 3*(dose == "3")': [1, 2, 1, 3],
        '(answer == "yes") + 2*(answer == "true")': [1, 2, 0, 0],
    }
    for text, values in expected.items():
        np.testing.assert_array_equal(Formula.parse(text).predict(columns), values)
    assert_outputs(consumer, expected, columns, tmp_path)


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_boolean_labels_match_in_every_common_spelling(consumer, tmp_path):
    columns = {"wet": ["true", "TRUE", "True", "FALSE", "false"]}
    text = '(wet == "true") + 2*(wet != "false")'
    assert Formula.parse(text).predict(columns).tolist() == [3, 3, 3, 0, 0]
    assert_outputs(consumer, {text: [3, 3, 3, 0, 0]}, columns, tmp_path)


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_boolean_inputs_are_numbers(consumer, tmp_path):
    columns = {"a": [True, False, None], "b": ["TRUE", "FALSE", "TRUE"]}
    expected = {"2*a + 1": [3, 1, NAN], "b/(b + b + a)": [1 / 3, NAN, NAN]}
    assert_outputs(consumer, expected, columns, tmp_path)


# SQLite cannot hold both columns.
@pytest.mark.parametrize("consumer", [name for name in CONSUMERS if name != "sql"])
@pytest.mark.parametrize("order", ["Tt", "tT"])
def test_names_that_differ_only_in_case_stay_distinct(consumer, order, tmp_path):
    values = {"T": [300.5, 310, NAN], "t": [1, NAN, 3]}
    expected = {"T": values["T"], "t": values["t"]}
    assert_outputs(consumer, expected, {name: values[name] for name in order}, tmp_path)


@pytest.mark.parametrize("consumer", ["duckdb", "postgresql"])
@pytest.mark.parametrize("order", ["Tt", "tT"])
def test_unused_case_variant_is_not_read(consumer, order, tmp_path):
    values = {"T": [300, 310], "t": [1, 2]}
    schema = Schema((ColumnSchema("t", "number", case_variants=("T",)),))
    columns = {name: values[name] for name in order}
    assert_outputs(consumer, {"2*t": [2, 4]}, columns, tmp_path, schema)


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_stored_missing_value_codes_are_missing(consumer, tmp_path):
    schema = Schema(
        (
            ColumnSchema("x", "number", missing_codes=(-9999.0, -999.9)),
            ColumnSchema("w", "number"),
            ColumnSchema("site", "text", ("A", "B"), missing_labels=("none given",)),
        )
    )
    columns = {
        "x": [1, -9999, -999.9, -9998],
        "delay(x, 1)": [-9999, 1, 2, 3],
        "w": [-9999, 0, 0, 0],
        "site": ["A", "none given", "B", "A"],
    }
    expected = {
        "2*x": [2, NAN, NAN, -19996],
        "fill(x, 5) + w": [-9998, 5, 5, -9998],
        "delay(x, 1)": [NAN, 1, 2, 3],
        'site != "A"': [0, NAN, 1, 0],
    }
    assert_outputs(consumer, expected, columns, tmp_path, schema)


@pytest.mark.parametrize("consumer", ["sql", "duckdb", "postgresql"])
def test_na_text_is_missing_in_databases(consumer, tmp_path):
    schema = Schema((ColumnSchema("x", "number"), ColumnSchema("site", "text", ("A", "B"))))
    columns = {"x": ["1.5", "NA"], "site": ["NA", "A"]}
    assert_outputs(consumer, {"x": [1.5, NAN], 'site == "A"': [NAN, 1]}, columns, tmp_path, schema)


@pytest.mark.filterwarnings("ignore:.*read as missing")
def test_estimator_and_loaded_model_export_their_missing_value_codes(tmp_path):
    depth = np.linspace(1, 40, 40)
    frame = pd.DataFrame({"depth": np.where(np.arange(40) % 9, depth, -9999)})
    estimator = RISEClassifier().fit(frame, np.where(depth > 20, "deep", "shallow"))
    estimator.save(tmp_path / "run")
    assert estimator.model_.schema["depth"].missing_codes
    for source in (
        estimator.export("python"),
        export(estimator, "python"),
        export(load(tmp_path / "run"), "python"),
    ):
        assert "depth_ == (-9999.0)" in source
        predictions = execute_module(source)["predict"](frame)
        assert predictions.tolist() == estimator.predict(frame).tolist()
