"""The `X` and `y` that the compared estimators get, from a dataset or from the user's arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing

from formulant.arrays import Integers, fill_masked
from formulant.config.common import ReadConfig, RoleConfig
from formulant.errors import InputError
from formulant.execution.pool import spawn_seeds
from formulant.formula.expression import find_time_terms
from formulant.formula.printing import to_text
from formulant.metrics import Scores, classification_scores, regression_scores
from formulant.metrics.regression import REGRESSION_MEASURES
from formulant.metrics.rows import validate_length, validate_numbers
from formulant.tables import (
    Table,
    Values,
    as_labels,
    as_table,
    is_missing,
    order_binary_labels,
    resolve_group_column,
    splitter_for,
)
from formulant.tables.cleaning import format_row_numbers
from formulant.tables.dataset import Dataset, describe_dropped_rows
from formulant.tables.inputs import resolve_date_column
from formulant.tables.splits import Split, Splitter


@dataclass(frozen=True, eq=False)
class ComparisonData:
    X: Any
    """Any container that the estimators accept."""
    y: NDArray[Any]
    labels: tuple[Any, ...]
    """Empty for a regression. Of two classes, the second is the positive one."""
    splitter: Splitter
    notes: tuple[str, ...]

    def __post_init__(self) -> None:
        if np.all(self.y == self.y[0]):
            raise InputError("The target is the same in all rows: there is nothing to learn.")

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> ComparisonData:
        right = dataset.relation.right
        # The only right side is `f(elapsed(date))`, whose input is the term and not the date.
        names = map(to_text, find_time_terms(right)) if right else dataset.inputs
        labels = np.array(dataset.labels, dtype=object)
        y = labels[dataset.classes] if dataset.labels else dataset.target
        notes = (*dataset.notes, *_describe_undated_rows(dataset.splitter, dataset.table))
        frame = build_frame(dataset.table.select(names))
        return cls(frame, y, dataset.labels, dataset.splitter, notes)

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        *,
        is_classification: bool,
        groups: Any = None,
        dates: Any = None,
        ignore: str | Sequence[str] = (),
        config: ReadConfig = ReadConfig(),
    ) -> ComparisonData:
        """Take the arguments of `compare`. A missing-value code in `X` becomes NaN."""
        X = fill_masked(X)
        row_count = X.shape[0] if hasattr(X, "shape") else len(X)
        if row_count < 2:
            raise InputError(f"`X` must have at least 2 rows, got {row_count}.")
        target, has_target, notes = _read_target(y, row_count, is_classification, config)
        # Sparse matrices and lists of documents are read by the estimators alone.
        is_frame = nw.dependencies.is_into_dataframe(X)
        if is_frame or (isinstance(X, np.ndarray) and X.ndim == 2):
            table = as_table(X, config=config)
        else:
            table = Table({}, np.arange(1, row_count + 1))
        column_names = table.names
        table, group = _add_key_column(table, groups, "groups", config)
        table, date = _add_key_column(table, dates, "dates", config)

        ignored = tuple(map(table.resolve_name, [ignore] if isinstance(ignore, str) else ignore))
        roles = RoleConfig(ignore=ignored, group=group, date=date)
        date, date_notes = resolve_date_column(table, roles) if date or is_frame else (None, [])
        if date and dates is None:
            date_notes.append(
                f"Column {date!r} holds dates, so it orders the rows and is no input."
            )
        keys = list(filter(None, [group and resolve_group_column(table, group), date]))
        inputs = [name for name in column_names if name not in (*keys, *ignored)]
        # A learner that sees only its fold could not recognize a code in the held-out rows.
        coded_names = [name for name in inputs if _has_missing_codes(table, name)]
        if coded_names:
            X = _replace_columns(X, {column_names.index(n): table.columns[n] for n in coded_names})
            notes += table.get_notes(coded_names)
        if len(inputs) < len(column_names):
            X = _safe_indexing(X, [column_names.index(name) for name in inputs], axis=1)
        notes += [*(table.select(keys).notes if keys else ()), *date_notes]

        if not has_target.all():
            rows = np.flatnonzero(has_target)
            X, target, table = _safe_indexing(X, rows), target[rows], table.take(rows)
        columns = {name: table.columns[name] for name in (*inputs, *keys)}
        splitter = splitter_for(
            replace(table, columns=columns),
            inputs,
            group,
            date,
            target if is_classification else None,
        )
        labels = _order_labels(target) if is_classification else ()
        return cls(X, target, labels, splitter, (*notes, *_describe_undated_rows(splitter, table)))

    def make_folds(self, count: int, seed: int | None) -> list[Split]:
        splits = self.splitter.make_folds(count, spawn_seeds(None, 1)[0] if seed is None else seed)
        if len(splits) < 2:
            raise InputError(
                f"A comparison needs at least 2 folds, got 1 from the split ({self.splitter.name})."
            )
        return splits

    def copy_inputs(self, rows: Integers) -> Any:
        """Copy rows of `X`, so that an estimator that modifies them cannot affect another."""
        if isinstance(self.X, np.ndarray | pd.DataFrame):
            return self.X.take(rows, axis=0)  # faster than `_safe_indexing`
        return _safe_indexing(self.X, rows)

    def compute_scores(self, rows: Integers, predicted: NDArray[Any]) -> Scores:
        if self.labels:
            return classification_scores(self.y[rows], predicted, labels=self.labels)
        return regression_scores(self.y[rows], predicted)

    def compute_score(self, rows: Integers, predicted: NDArray[Any], measure: str) -> float | None:
        if self.labels:
            return self.compute_scores(rows, predicted)[measure]
        return REGRESSION_MEASURES[measure](self.y[rows], predicted)


def build_frame(table: Table) -> pd.DataFrame:
    """Convert a table to a frame. Text is categorical, so labels such as `1` remain labels."""
    return pd.DataFrame(
        {
            name: pd.Categorical(pd.Series(values).mask(values == ""))
            if values.dtype == object
            else values
            for name, values in table.columns.items()
        }
    )


def _read_target(
    y: Any, row_count: int, is_classification: bool, config: ReadConfig
) -> tuple[NDArray[Any], NDArray[np.bool_], list[str]]:
    """Return the values of `y`, the mask of those that are not missing, and notes on the others."""
    validate = validate_length if is_classification else validate_numbers
    target = validate(fill_masked(y), "target values", row_count)
    if target.dtype.kind not in "iuf":
        has_target, notes = ~pd.isna(target), []
    else:
        cleaned = as_table({"y": target}, config=config)
        has_target, notes = ~is_missing(cleaned["y"]), list(cleaned.notes)
    notes += describe_dropped_rows(np.arange(1, row_count + 1), has_target, "`y` is missing")
    if target.dtype == object and not any(isinstance(value, str) for value in target):
        # Booleans and integers arrive as objects when some are missing.
        target = np.array(np.where(has_target, target, target[has_target][0]).tolist())
    return target, has_target, notes


def _has_missing_codes(table: Table, name: str) -> bool:
    codes = table.get_kind(name) == "number" and table.column_schemas[name].missing_codes
    return bool(codes and np.isnan(table.columns[name]).any())


def _replace_columns(X: Any, columns: Mapping[int, Values]) -> Any:
    """Return a copy of an array or a frame, with new values in the columns at these indices."""
    if isinstance(X, np.ndarray):
        array = X.astype(np.result_type(X, np.float32))
        array[:, list(columns)] = np.column_stack(list(columns.values()))
        return array
    frame = nw.from_native(X, eager_only=True)
    return frame.with_columns(
        nw.new_series(frame.columns[index], values, backend=frame.implementation)
        for index, values in columns.items()
    ).to_native()


def _add_key_column(
    table: Table, key: Any, parameter: str, config: ReadConfig
) -> tuple[Table, str | None]:
    """Return a table that has the groups or dates `key` as a column, and that column's name."""
    if key is None or isinstance(key, str):
        return table, key
    validate_length(key, parameter, len(table))
    name = f"the given {parameter}"
    return table.join(as_table({name: key}, config=config)), name


def _order_labels(target: NDArray[Any]) -> tuple[Any, ...]:
    labels = np.array(sorted(set(target.tolist())), dtype=target.dtype)
    if len(labels) == 2 and labels.dtype.kind in "OU":
        positive = order_binary_labels(labels.astype(object), "the target")[1]
        labels = labels[np.argsort(as_labels(labels.astype(object)) == positive)]
    return tuple(labels.tolist())


def _describe_undated_rows(splitter: Splitter, table: Table) -> list[str]:
    if splitter.times is None or not (is_undated := is_missing(splitter.times)).any():
        return []
    rows = format_row_numbers(table.row_numbers[is_undated])
    return [f"In no fold, since the date is missing: {rows}."]
