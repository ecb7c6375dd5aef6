"""Scoring a stored model or a given formula, unchanged, on the rows of a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.models.prediction import get_scoring_schema
from formulant.models.protocol import Model, Score
from formulant.runs import RunDirectory
from formulant.symbolic.classification_model import build_formula_model
from formulant.symbolic.config import FitConfig
from formulant.symbolic.dataset import prepare_relation_dataset
from formulant.tables import read_table
from formulant.tables.names import format_count
from formulant.tables.rows import count_shared_rows


@dataclass(frozen=True)
class Scoring:
    model: Model
    score: Score
    seen_row_count: int | None
    """How many of the rows are also in the run's own table; None if that is unknown."""
    notes: tuple[str, ...]

    @property
    def heading(self) -> str:
        rows = format_count(self.score.rows, "row")
        heading = (
            f"Test on {rows} that the run never saw" if self.seen_row_count == 0 else f"On {rows}"
        )
        if self.seen_row_count:
            heading += (
                f". This is no test: the run's own table has {self.seen_row_count:,} of the"
                " file's rows"
            )
        return heading

    def describe(self) -> str:
        return f"{self.model.describe()}\n\n{self.heading}:\n{self.score.describe()}"

    def to_dict(self) -> dict[str, Any]:
        return {"seen": self.seen_row_count, **self.score.to_dict()}


def score_run(
    directory: RunDirectory, model: Model, data: str, config: ReadConfig, rename: Mapping[str, str]
) -> Scoring:
    schema = get_scoring_schema(model)
    table = read_table(data, schema, config=config, rename=rename)
    if not directory.has_table:
        note = "The run holds no copy of its data, so whether it saw these rows is unknown."
        return Scoring(model, model.score(table), None, (*table.notes, note))
    seen_row_count = count_shared_rows(table, directory.read_table(schema))
    return Scoring(model, model.score(table), seen_row_count, table.notes)


def score_relation(data: str, config: FitConfig, rename: Mapping[str, str]) -> Scoring:
    """Score a complete formula, such as `y = 2*x + 1`."""
    dataset = prepare_relation_dataset(read_table(data, config=config, rename=rename), config)
    if dataset.template is None or not dataset.is_given:
        raise InputError("To be scored, a formula must be complete, as in y = 2*x + 1.")
    model = build_formula_model(dataset.build_spec(), (dataset.template,))
    return Scoring(model, model.score_prepared(dataset.table), None, dataset.table.notes)
