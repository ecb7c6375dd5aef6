"""Formulas as models: the base class, and the formula of a regression."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal

import msgspec
import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.formula import Formula
from formulant.formula.calculation import Calculation
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import (
    Column,
    Expression,
    depends_on_other_rows,
    find_tested_labels,
    find_time_terms,
    get_column_names,
)
from formulant.formula.lookups import find_lookups
from formulant.formula.printing import quote_name, to_text
from formulant.formula.relation import Relation
from formulant.models.protocol import Predictions, Score
from formulant.models.scoring import add_persistence_baseline, score_regression
from formulant.models.time_series import build_input_schema, build_key_outputs, build_lag_flags
from formulant.tables import Schema, Table, Timeline, add_time_terms
from formulant.tables.table import concatenate_tables
from formulant.tables.targets import encode_classes, evaluate_target
from formulant.tables.time.target_spec import TargetSpec

Link = Literal["step", "logistic"]


class ModelSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the formulas of one search share: all of a model but its fitted right side."""

    left: str
    schema: Schema
    labels: tuple[str, ...] = ()
    link: Link | None = None
    threshold: float = 0.5
    date: str | None = None
    series: tuple[str, ...] = ()
    is_softmax: bool = False
    """Of several classes: if False, each right side is the log-odds against the rest."""
    time: TargetSpec | None = None
    """How `ahead`, `lags` and `season` derive columns. With `ahead`, `left` is one of them."""

    @property
    def source_left(self) -> str:
        """The left side as it was given, in the columns of a file."""
        return to_text(self.time.expression) if self.time else self.left

    def at_threshold(self, threshold: float) -> ModelSpec:
        if len(self.labels) != 2:
            raise InputError("`threshold` applies only to a formula for two classes.")
        if not 0 < threshold < 1:
            raise InputError(f"`threshold` must be above 0 and below 1, got {threshold:g}.")
        return msgspec.structs.replace(self, link="step", threshold=float(threshold))

    def restrict_labels(self, right_sides: Iterable[Expression]) -> ModelSpec:
        """Drop the labels that neither the left side nor any of `right_sides` uses."""
        left = Relation.parse(self.left).left
        used = find_tested_labels([left, *right_sides])
        if isinstance(left, Column):
            used[left.name] = set(self.labels)
        return msgspec.structs.replace(self, schema=self.schema.restrict_labels(used))


def evaluate_left_side(left: Expression, labels: tuple[str, ...], table: Table) -> Floats:
    """Return the left side on each row, or its class's index in `labels`; NaN where undefined."""
    values = evaluate_target(left, table)
    if labels and isinstance(left, Column):
        return encode_classes(left.name, values, labels, table)
    return values if values.dtype.kind == "f" else evaluate(left, table.columns)


@dataclass(frozen=True)
class FormulaModel(ABC):
    spec: ModelSpec
    right_sides: tuple[Expression, ...]

    @cached_property
    def relation(self) -> Relation:
        return Relation.parse(self.spec.left)

    @property
    def left(self) -> Expression:
        """The quantity that `formula` predicts."""
        return self.relation.left

    @property
    @abstractmethod
    def formula(self) -> Formula:
        """The whole model, whose values are the predictions."""

    @property
    def labels(self) -> tuple[str, ...]:
        return self.spec.labels

    @property
    def is_row_wise(self) -> bool:
        return not (
            depends_on_other_rows(self.formula.expression) or (self.time and self.time.lags)
        )

    @cached_property
    def time(self) -> TargetSpec | None:
        """`spec.time` without the lags and the season that the formula does not use."""
        names = [name for right in self.right_sides for name in get_column_names(right)]
        return self.spec.time and self.spec.time.restrict_inputs(names)

    @property
    def target_column(self) -> str:
        return Relation.parse(self.spec.source_left).target

    @cached_property
    def schema(self) -> Schema:
        expression = self.formula.expression
        schema = self.spec.schema.select(self.get_required_columns(expression))
        if self.time:
            schema = build_input_schema(self.time, self.spec.schema, get_column_names(expression))
        # A group is a label even if it is written as a number, and any other group is unseen.
        groups = {name: table.labels for name, table in find_lookups(expression).values()}
        return Schema(
            tuple(
                column.with_labels(groups[column.name]) if column.name in groups else column
                for column in schema.columns
            )
        )

    @property
    def target_schema(self) -> Schema:
        names = [
            name for name in self.get_required_columns(self.left) if name not in self.schema.names
        ]
        return self.spec.schema.select(names)

    def get_required_columns(self, *expressions: Expression) -> list[str]:
        """Return the columns that are needed to evaluate `expressions`."""
        is_ordered = any(map(depends_on_other_rows, expressions))
        order_columns = [self.spec.date, *self.spec.series] if is_ordered else []
        names = [*chain(*map(get_column_names, expressions)), *filter(None, order_columns)]
        if (time := self.time) is None:
            return names
        sources = (
            time.target_columns if name == time.ahead_name else [time.get_source_column(name)]
            for name in names
        )
        return [*chain(*sources), *time.time_columns]

    def calculation(self) -> Calculation:
        return self.formula.calculation()

    def predict(self, table: Table, history: Table | None = None) -> Predictions:
        if history is not None and not self.is_row_wise:
            outputs = self.predict(concatenate_tables([history, table]))
            return {name: values[len(history) :] for name, values in outputs.items()}
        table = self.add_time_terms(table, self.formula.expression)
        outputs = self._compute_outputs(table)
        if self.time:
            outputs |= build_key_outputs(self.time, table) | build_lag_flags(self.time, table)
        return outputs

    def score(self, table: Table) -> Score:
        return self.score_prepared(self.add_time_terms(table, self.formula.expression, self.left))

    def score_prepared(self, table: Table) -> Score:
        """As `score`, for a table that already holds the time terms."""
        return self.score_outputs(table, self.calculation().evaluate(get_evaluation_columns(table)))

    def score_outputs(self, table: Table, outputs: dict[str, Floats]) -> Score:
        """Score the `outputs` of a `calculation` on the rows of `table`."""
        observed = evaluate_left_side(self.left, self.labels, table)
        has_target = np.isfinite(observed)
        if not has_target.any():
            raise InputError(f"No row has a value of {to_text(self.left)} to score against.")
        rows = has_target & np.isfinite(outputs["prediction"])
        if not rows.all():
            observed, outputs = (
                observed[rows],
                {name: values[rows] for name, values in outputs.items()},
            )
        score = self._compute_score(observed, outputs)
        if self.time and self.time.is_quantity and self.left == self.relation.left:
            latest = table[self.time.persistence_name][rows]
            score = add_persistence_baseline(score, observed, outputs["prediction"], latest)
        return msgspec.structs.replace(score, unpredicted=int(has_target.sum() - rows.sum()))

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def _compute_score(self, observed: Floats, outputs: dict[str, Floats]) -> Score: ...

    def _compute_outputs(self, table: Table) -> Predictions:
        return self.calculation().evaluate(get_evaluation_columns(table))

    def add_time_terms(self, table: Table, *expressions: Expression) -> Table:
        if self.time:
            table = self.time.derive_inputs(table)
            if self.left in expressions:
                table = table.with_columns(self.time.derive_target_columns(table))
        if not any(map(find_time_terms, expressions)):
            return table
        is_ordered = any(map(depends_on_other_rows, expressions))
        order_columns = (self.spec.date, self.spec.series) if is_ordered else ()
        timeline = Timeline.from_table(table, *order_columns)
        return add_time_terms(table, expressions, timeline, self.spec.schema)


class RegressionFormula(FormulaModel):
    """Predicts the column on the left side or, if that cannot be solved for, the left side."""

    @cached_property
    def _solution(self) -> Expression | None:
        return self.relation.solve(self.right_sides[0])

    @property
    def left(self) -> Expression:
        return self.relation.left if self._solution is None else Column(self.relation.target)

    @property
    def formula(self) -> Formula:
        return Formula(self._solution or self.right_sides[0])

    def describe(self) -> str:
        lines = [f"{self.spec.left} = {to_text(self.right_sides[0])}"]
        target = quote_name(self.relation.target)
        if self._solution is None:
            lines.append(f"This cannot be solved for {target}, so it predicts {self.spec.left}.")
        elif self.left != self.relation.left:
            lines.append(f"{target} = {self.formula}")
        return "\n".join(lines)

    def _compute_score(self, observed: Floats, outputs: dict[str, Floats]) -> Score:
        return score_regression(observed, outputs["prediction"])


def get_evaluation_columns(table: Table) -> dict[str, Floats]:
    """Return the columns; for a constant formula, a placeholder that gives the row count."""
    return dict(table.columns) or {"": np.zeros(len(table))}
