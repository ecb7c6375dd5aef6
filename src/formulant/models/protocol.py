"""The interfaces of models and results, on which `predict`, `score`, `export` and `load` rely."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, Self

import msgspec
from numpy.typing import NDArray

from formulant.metrics import MEASURES, Scores
from formulant.models.text import Cell, format_cell, format_table
from formulant.tables.names import format_count

if TYPE_CHECKING:
    from formulant.formula.calculation import Calculation
    from formulant.tables import Schema, Table

Predictions = dict[str, NDArray[Any]]
"""Output columns by name: `prediction`, then any others, such as `probability(LABEL)`."""

_MIN_AUC_GAIN = 0.05
_AUC_STANDARD_ERRORS = 1.645  # a one-sided test at the 5% level


def get_probability_name(label: str) -> str:
    return f"probability({label})"


def list_baselines(baselines: Mapping[str, Scores]) -> list[dict[str, Any]]:
    """Return the baselines as `--json` prints them."""
    return [{"name": name, **measures} for name, measures in baselines.items()]


def _format_measures(measures: Scores) -> str:
    return ", ".join(f"{MEASURES[key]} {format_cell(value)}" for key, value in measures.items())


class Score(msgspec.Struct, frozen=True, omit_defaults=True):
    """A model's metrics on a set of rows. An undefined metric is None."""

    rows: int
    measures: Scores
    labels: tuple[str, ...] = ()
    confusion: tuple[tuple[int, ...], ...] = ()
    """The confusion matrix: one row per observed label, one column per predicted label."""
    unpredicted: int = 0
    """The number of rows with a target but no prediction, which `rows` and `measures` exclude."""
    baselines: dict[str, Scores] = {}
    """The metrics of other predictors on the same rows, by name."""
    outputs: dict[str, Score] = {}
    """Of several targets, the score of each. The other fields are then those of the first."""

    def describe_chance_level(self) -> str | None:
        """Return a warning if the AUC is near 0.5, or within its sampling error of 0.5."""
        class_sizes = [size for size in map(sum, self.confusion) if size]
        if (auc := self.measures.get("auc")) is None or len(class_sizes) < 2:
            return None
        # The Mann-Whitney standard error under the null hypothesis, for the average class.
        variances = [(self.rows + 1) / (12 * size * (self.rows - size)) for size in class_sizes]
        standard_error = math.sqrt(sum(variances) / len(variances))
        if auc - 0.5 >= max(_MIN_AUC_GAIN, _AUC_STANDARD_ERRORS * standard_error):
            return None
        return (
            f"Its AUC is {auc:.3f}, and chance gives 0.5: these rows do not show that it separates"
            " the classes."
        )

    def to_dict(self) -> dict[str, Any]:
        counts = {"labels": self.labels, "confusion": self.confusion} if self.confusion else {}
        document = {"rows": self.rows, "unpredicted": self.unpredicted, **self.measures, **counts}
        outputs = {name: score.to_dict() for name, score in self.outputs.items()}
        return (
            document
            | ({"outputs": outputs} if outputs else {})
            | ({"baselines": list_baselines(self.baselines)} if self.baselines else {})
        )

    def describe(self) -> str:
        if self.outputs:
            return "\n".join(f"{name}:\n{score.describe()}" for name, score in self.outputs.items())
        text = f"  {_format_measures(self.measures)}"
        for name, measures in self.baselines.items():
            text += f"\n  Baseline, {name}: {_format_measures(measures)}"
        if self.unpredicted:
            text += (
                f"\n  Not counted: {format_count(self.unpredicted, 'row')} without a prediction."
            )
        if not self.confusion:
            return text
        header = ["", *(f"predicted {label}" for label in self.labels)]
        lines: list[list[Cell]] = [
            [f"observed {label}", *counts]
            for label, counts in zip(self.labels, self.confusion, strict=True)
        ]
        return f"{text}\n{format_table(header, lines)}"


class Model(Protocol):
    """A trained model. It is a frozen `msgspec.Struct`, so it can be serialized and pickled."""

    @property
    def schema(self) -> Schema:
        """The input columns of `predict`, as in training. New tables are parsed with it."""

    @property
    def target_schema(self) -> Schema:
        """The additional columns that `score` requires."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The class labels; empty for regression."""

    @property
    def is_row_wise(self) -> bool:
        """Whether each prediction depends only on its row, so a file can be read in chunks."""

    def predict(self, table: Table, history: Table | None = None) -> Predictions:
        """Predict each row of `table`. `history` supplies earlier rows for lagged inputs."""

    def score(self, table: Table) -> Score:
        """Evaluate the model, without refitting, on the rows that have a target value."""

    def describe(self) -> str:
        """Return a human-readable description."""

    def calculation(self) -> Calculation:
        """Return `predict` as expressions for export, or raise `InputError` if it has none."""


class Result(Protocol):
    """The result of training: a frozen `msgspec.Struct`, stored as `result.json`."""

    @property
    def model(self) -> Model:
        """The chosen model. A result that has none raises `InputError`."""

    def pick(self, size: int) -> Self:
        """Return the result with another model of its Pareto front chosen."""

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with `--json`."""
