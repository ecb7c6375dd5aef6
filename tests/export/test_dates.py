"""Exports compute `elapsed` from dates, as each consumer loads them."""

import numpy as np
import pandas as pd
import pytest
from export_consumers import execute_module, run_export
from random_formulas import MultiOutputModel

from formulant import Formula
from formulant.export import export
from formulant.tables import ColumnSchema, Schema

ORIGIN = "2019-06-03T08:30:15"
MODEL = MultiOutputModel(
    [Formula.parse("2*elapsed(`read at`)").expression],
    schema=Schema((ColumnSchema("read at", "date", origin=ORIGIN),)),
)
CONSUMERS = ["python", "javascript", "sql", "duckdb", "postgresql"] + [
    pytest.param(name, marks=pytest.mark.consumers) for name in ("r", "jax", "pytorch")
]
DATES = ["2020-02-29", "2020-03-01", "1900-03-01", None, "2100-01-31"]
TIMES = ["2019-06-03 08:30:15.0", "2019-12-31 23:59:59.5", None, "2024-01-01 00:00:00.25"]
ZONED_TIMES = ["2023-10-29T02:30:00+02:00", "2023-10-29T02:30:00-03:30", "2023-10-29T02:30:00Z"]


def compute_expected(texts):
    instants = pd.to_datetime(pd.Series(texts), utc=True, format="ISO8601")
    return 2 * (instants - pd.Timestamp(ORIGIN, tz="UTC")) / pd.Timedelta(days=1)


def assert_elapsed(consumer, texts, directory):
    (actual,) = run_export(consumer, MODEL, {"read at": texts}, directory)
    np.testing.assert_allclose(np.array(actual, float), compute_expected(texts), 0, 1e-9)


@pytest.mark.parametrize("consumer", CONSUMERS)
@pytest.mark.parametrize("texts", [DATES, TIMES, ZONED_TIMES])
def test_elapsed_days_agree_with_pandas(consumer, texts, tmp_path):
    assert_elapsed(consumer, texts, tmp_path)


@pytest.mark.consumers
def test_spreadsheet_subtracts_the_origin_from_dates(tmp_path):
    assert_elapsed("excel", ["2020-02-29 12:00:00", None, "2019-06-03 08:30:15"], tmp_path)


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
def test_python_export_takes_parsed_dates(zone):
    times = pd.to_datetime(pd.Series(TIMES)).dt.tz_localize("UTC").dt.tz_convert(zone)
    predicted = execute_module(export(MODEL, "python"))["predict"]({"read at": times})
    np.testing.assert_allclose(predicted, compute_expected(TIMES), 0, 1e-9)


@pytest.mark.parametrize("to", ["c", "sympy", "onnx"])
def test_numeric_input_states_its_origin(to):
    content = export(MODEL, to)
    assert f"days since {ORIGIN}".encode() in (content if to == "onnx" else content.encode())
