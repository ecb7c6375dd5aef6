"""Rules whose outcomes are formulas, and the model that applies them to a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.formula.calculation import Calculation
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import (
    Expression,
    Number,
    count_nodes,
    get_column_names,
    make_call,
)
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import escape_unprintable, format_number
from formulant.metrics.regression import REGRESSION_MEASURES
from formulant.models.protocol import Predictions, Score
from formulant.models.scoring import add_persistence_baseline, score_regression
from formulant.models.text import format_cell
from formulant.models.time_series import build_input_schema, build_key_outputs, build_lag_flags
from formulant.rules.tree import RuleTree, build_rule_outputs
from formulant.symbolic.model import get_evaluation_columns
from formulant.tables import Schema, Table
from formulant.tables.names import format_count
from formulant.tables.time.target_spec import TargetSpec


class FormulaRules(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """IF-THEN rules with a formula as each outcome. Print the object to read them."""

    tree: RuleTree
    formulas: tuple[str, ...]
    """The formula of each rule."""
    row_counts: tuple[int, ...] = msgspec.field(name="rows")
    """For each rule, the number of training rows to which it applies."""
    errors: tuple[float | None, ...]
    """For each rule, its RMSE on those rows."""
    bounds: tuple[float, float] | None = None
    """The interval to which predictions are clipped."""
    is_median: bool = False
    """Whether the formulas estimate the median of the target, rather than its mean."""

    @cached_property
    def expressions(self) -> tuple[Expression, ...]:
        return tuple(map(parse_expression, self.formulas))

    @property
    def conditions(self) -> int:
        return self.tree.condition_count

    @property
    def size(self) -> int:
        """The number of conditions plus the node count of the distinct formulas."""
        return self.conditions + sum(map(count_nodes, set(self.expressions)))

    @property
    def columns(self) -> tuple[str, ...]:
        in_formulas = (name for formula in self.expressions for name in get_column_names(formula))
        return tuple(dict.fromkeys([*self.tree.columns, *in_formulas]))

    def evaluate(self, table: Table) -> Floats:
        values = evaluate_piecewise(self.tree, self.expressions, table)
        return np.clip(values, *self.bounds) if self.bounds else values

    def to_expression(self) -> Expression:
        expression = self.tree.to_expression(self.expressions)
        if self.bounds is None:
            return expression
        return make_call("min", make_call("max", expression, self.bounds[0]), self.bounds[1])

    def format_rules(self, indices: Sequence[int]) -> list[str]:
        lines = self.tree.format_rules(self.formulas)
        return [lines[index].strip() for index in indices]

    def __repr__(self) -> str:
        tree = self.tree.format_tree(self.formulas, self.format_annotations())
        return "\n".join([tree, *self.describe_output()])

    def describe_output(self) -> Iterator[str]:
        if self.is_median:
            yield "Predictions estimate the median, which has the lowest MAE, and not the mean."
        if self.bounds and not all(isinstance(formula, Number) for formula in self.expressions):
            low, high = map(format_number, self.bounds)
            yield f"Predictions are limited to the range from {low} to {high}."

    def format_annotations(self) -> list[str]:
        return [
            f"covers {format_count(row_count, 'row')}, {row_count / sum(self.row_counts):.0%};"
            f" RMSE {format_cell(error)}"
            for row_count, error in zip(self.row_counts, self.errors, strict=True)
        ]


def evaluate_piecewise(tree: RuleTree, formulas: Sequence[Expression], table: Table) -> Floats:
    values, rule_indices = np.empty(len(table)), tree.find_rule_indices(table)
    for index, formula in enumerate(formulas):
        rows = rule_indices == index
        values[rows] = evaluate(formula, get_evaluation_columns(table.take(rows)))
    return values


@dataclass(frozen=True)
class FormulaRuleModel:
    rules: FormulaRules
    spec: TargetSpec
    """With only the lags and the season that the rules use."""
    training_schema: Schema
    target_schema: Schema

    @property
    def schema(self) -> Schema:
        return build_input_schema(self.spec, self.training_schema, self.rules.columns)

    @property
    def labels(self) -> tuple[str, ...]:
        return ()

    @property
    def is_row_wise(self) -> bool:
        return not self.spec.lags

    def predict(self, table: Table, history: Table | None = None) -> Predictions:
        rules, spec, inputs = self.rules, self.spec, self.spec.derive_inputs(table, history)
        return (
            {"prediction": rules.evaluate(inputs)}
            | build_key_outputs(spec, table)
            | build_rule_outputs(rules.format_rules, rules.tree.find_rule_indices(inputs))
            | build_lag_flags(spec, inputs)
        )

    def score(self, table: Table) -> Score:
        spec, observed = self.spec, self.spec.compute_targets(table)
        if np.isnan(observed).all():
            raise InputError(f"No row has a value for the target, {spec}.")
        predicted = self.rules.evaluate(spec.derive_inputs(table))
        score = score_regression(observed, predicted, REGRESSION_MEASURES)
        if not spec.depends_on_time:
            return score
        return add_persistence_baseline(score, observed, predicted, spec.compute_persistence(table))

    def describe(self) -> str:
        return f"Rules for {escape_unprintable(str(self.spec))}:\n{self.rules}"

    def calculation(self) -> Calculation:
        """Return the rules as a formula, in which a lag or the season is an input."""
        return Calculation({"prediction": self.rules.to_expression()})
