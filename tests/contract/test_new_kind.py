"""A learner written outside the package gets its command, report and `load` from one entry."""

from typing import Annotated

import msgspec
import numpy as np
from commands import formulant

from formulant import load
from formulant.config import Option
from formulant.config.common import ReadConfig
from formulant.registry import RUN_KINDS
from formulant.report.base import Report
from formulant.report.blocks import Paragraph
from formulant.runs import RunKind, Training
from formulant.tables import Schema
from formulant.tables.dataset import prepare_dataset


class QuantileConfig(ReadConfig):
    target: Annotated[str, Option("A column.", "TARGET", is_positional=True)]
    fraction: Annotated[float, Option("The quantile.", "P", above=0, below=1)] = 0.5


class QuantileResult(msgspec.Struct, frozen=True):
    value: float
    schema = Schema(())

    @property
    def model(self):
        return self

    def predict(self, table, history=None):
        return {"prediction": np.full(len(table), self.value)}

    def to_dict(self):
        return {"value": self.value}


class QuantileTraining(Training):
    def __init__(self, table, config):
        self._dataset = prepare_dataset(table, config.target, inputs=[], task="regression")
        self.source, self.config = self._dataset.source, config

    def run(self, context):
        return QuantileResult(float(np.quantile(self._dataset.target, self.config.fraction)))


class QuantileReport(Report):
    title = "A quantile"

    def build_answer(self, result):
        return [Paragraph(f"It is {result.value:g}.")]

    def build_details(self, result):
        return []


class QuantileKind(RunKind):
    name = command = "quantile"
    config_type = QuantileConfig

    def get_result_type(self):
        return QuantileResult

    def get_report_type(self):
        return QuantileReport

    def prepare(self, table, config):
        return QuantileTraining(table, config)


def test_one_registry_entry_is_enough(tmp_path, monkeypatch):
    monkeypatch.setitem(RUN_KINDS, "quantile", QuantileKind())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text("x,y\n1,10\n2,20\n3,30\n4,40\n5,50\n")
    assert formulant("quantile", "data.csv", "y", "--fraction", 0.75).out == "It is 40.\n"
    assert formulant("show", "data.run", "--json").json == {"value": 40}
    assert formulant("report", "data.run").status == 0
    assert "It is 40." in (tmp_path / "data.run/report.html").read_text("utf-8")
    assert load("data.run").predict({"x": [7, 8]}).tolist() == [40, 40]
