"""Target columns: classification or regression, class labels, and row weights."""

import re

import numpy as np

from formulant.arrays import Floats
from formulant.config.common import TaskType
from formulant.errors import InputError
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Apply, Column, Expression
from formulant.formula.names import match_names
from formulant.formula.operators import OPERATORS, Precedence
from formulant.formula.printing import to_text
from formulant.tables.cleaning import format_row_numbers
from formulant.tables.columns import (
    Values,
    as_labels,
    encode_labels,
    factorize,
    get_kind,
    is_missing,
    order_binary_labels,
)
from formulant.tables.names import format_list
from formulant.tables.table import Table

MAX_CLASSES = 200
# So few distinct values can be classes, however few rows there are.
FEW_CLASSES = 10
_MAX_NUMERIC_CLASSES = 30
_CLASS_COLUMN_NAME = re.compile(r"(.*[ _.-])?(class|label|category|species|type)", re.IGNORECASE)


def is_condition(expression: Expression) -> bool:
    """Whether `expression` is a comparison, such as `count > 500`."""
    operator = OPERATORS.get(expression.operator) if isinstance(expression, Apply) else None
    return operator is not None and operator.precedence == Precedence.COMPARISON


def evaluate_target(target: Expression, table: Table) -> Values:
    """Return a column as it is, or the values of an expression with NaN where not finite."""
    if isinstance(target, Column):
        return table[target.name]
    values = evaluate(target, table.columns)
    return np.where(np.isfinite(values), values, np.nan)


def infer_task_type(target: Expression, values: Values, prefer: TaskType | None = None) -> TaskType:
    """Decide whether the `values` of `target` are classes. Text and conditions always are.

    Numbers can be class codes or quantities, so `prefer` settles them. With `"regression"` they
    are never classes. With None they are if there are two distinct values, or integers under a
    name such as `class`. With `"classification"` they are also if a few values repeat.
    """
    if get_kind(values) == "text" or is_condition(target):
        return "classification"
    if get_kind(values) == "date" or prefer == "regression":
        return "regression"
    present = values[~is_missing(values)]
    distinct = np.unique(present)
    has_class_name = isinstance(target, Column) and _CLASS_COLUMN_NAME.fullmatch(target.name)
    is_repetitive = len(distinct) <= max(2, min(_MAX_NUMERIC_CLASSES, len(present) / 2))
    is_categorical = (
        len(distinct) == 2
        or (has_class_name and not (distinct % 1).any())
        or (prefer == "classification" and is_repetitive)
    )
    return "classification" if is_categorical else "regression"


def find_class_labels(
    target: Expression, values: Values, positive: str | None = None
) -> tuple[str, ...]:
    """Return the labels in the order of their codes. Of two, the positive class is the second."""
    name = target.name if isinstance(target, Column) else to_text(target)
    labels = as_labels(factorize(values)[0]).tolist()
    if get_kind(values) == "date":
        raise InputError(f"The target {name!r} holds dates, not classes.")
    if len(labels) < 2:
        value = {"0": "false", "1": "true"}[labels[0]] if is_condition(target) else repr(labels[0])
        raise InputError(f"The target {name!r} has only one class: it is {value} in every row.")
    if len(labels) > min(MAX_CLASSES, max(FEW_CLASSES, len(values) / 2)):
        raise InputError(
            f"The target {name!r} has {len(labels):,} different labels in {len(values):,} rows, too"
            f" many to be classes: {format_list(labels, max_items=3)}."
        )
    if len(labels) > 2 and positive is None:
        return tuple(labels)
    binary_labels = order_binary_labels(values, name)
    if positive is None:
        return binary_labels
    if len(matches := match_names(positive, binary_labels)) != 1:
        raise InputError(
            f"`positive` must be {format_list(binary_labels, 'or')}, got {positive!r}."
        )
    return binary_labels if matches[0] == binary_labels[1] else binary_labels[::-1]


def encode_classes(name: str, values: Values, labels: tuple[str, ...], table: Table) -> Floats:
    """Return each row's index in `labels`, or NaN where the target `name` is missing."""
    observed = as_labels(values)
    codes = encode_labels(observed, labels)
    if len(unknown_rows := np.flatnonzero((codes < 0) & (observed != ""))):
        raise InputError(
            f"Column {name!r} holds {observed[unknown_rows[0]]!r} in row "
            f"{table.row_numbers[unknown_rows[0]]}, but the model's classes are {list(labels)}."
        )
    return np.where(codes < 0, np.nan, codes)


def compute_row_weights(table: Table, weights: str | None, sigma: str | None) -> Floats | None:
    """Multiply column `weights` by the inverse square of column `sigma`; either may be None."""

    def check_rows(name: str, is_invalid: Values, requirement: str) -> None:
        if is_invalid.any():
            rows = format_row_numbers(table.row_numbers[is_invalid])
            raise InputError(f"{requirement}: see {name!r} in {rows}.")

    result = None
    if weights is not None:
        result = evaluate(Column(weights), table.columns)
        check_rows(weights, result < 0, "Weights cannot be negative")
    if sigma is not None:
        errors = evaluate(Column(sigma), table.columns)
        check_rows(sigma, errors <= 0, "Standard errors must be above 0")
        # Scaled first, so that the squares of very small or large errors stay in range.
        precisions = (errors / np.fmin.reduce(errors)) ** -2
        result = precisions if result is None else result * precisions
    return result
