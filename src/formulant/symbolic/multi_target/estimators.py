"""Regressors whose y may have several columns."""

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from formulant.arrays import Floats, fill_masked
from formulant.errors import InputError
from formulant.estimators.arguments import make_unique_name, resolve_target_name
from formulant.estimators.base import TableEstimator
from formulant.estimators.mixins import TableRegressorMixin
from formulant.formula import Formula
from formulant.models.multi_output import select_output
from formulant.models.prediction import has_column_names
from formulant.symbolic.multi_target.result import MultiTargetResult
from formulant.tables import Schema, Table
from formulant.tables.names import clean_name


class MultiTargetMixin(TableRegressorMixin, TableEstimator[Any]):
    relation: str | None

    def predict(self, X: Any) -> Floats:
        """Predict y, with a column for each of several targets.

        A prediction is NaN where a needed value is missing or the formula is undefined.
        """
        return select_output(self.model_, self.model_.predict(self._read_inputs(X)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the rows that have a y; of several targets, its mean."""
        if not isinstance(self._get_result(), MultiTargetResult):
            return super().score(X, y, sample_weight)
        estimators, columns = self.estimators_.values(), _split_columns(y)
        if len(columns) != len(estimators):
            raise InputError(f"`y` must have {len(estimators)} columns, got shape {np.shape(y)}.")
        pairs = zip(estimators, columns, strict=True)
        return float(np.mean([item.score(X, column, sample_weight) for item, column in pairs]))

    @property
    def estimators_(self) -> dict[str, Self]:
        """Of several targets, a fitted estimator for each."""
        result, estimators = self._get_result(), {}
        if not isinstance(result, MultiTargetResult):
            raise AttributeError("`estimators_` exists only after a fit of several targets.")
        pairs = zip(result.outputs.items(), self._target_schema.columns, strict=False)
        for (name, output), column in pairs:
            estimator = estimators[name] = copy(self)
            estimator._result, estimator._target_schema = output, Schema((column,))
            # Without the rows, `save` stores the model alone.
            estimator._result_kind, estimator._source = self._kind, None
        return estimators

    @property
    def formulas_(self) -> dict[str, Formula]:
        """Of several targets, the formula of each."""
        return {name: estimator.formula_ for name, estimator in self.estimators_.items()}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _add_targets(self, table: Table, y: Any) -> tuple[Table, list[str]]:
        """Return the table with the columns of y, and their names."""
        if len(columns := _split_columns(y)) < 2:
            name = resolve_target_name(y, table, self.relation)
            return self._add_target(table, name, y), [name]
        labels = list(y.columns) if hasattr(y, "columns") and has_column_names(y) else None
        names = []
        for index, column in enumerate(columns):
            names.append(
                make_unique_name(clean_name(labels[index]) if labels else f"y{index}", table.names)
            )
            table = self._add_column(table, names[-1], column)
        self._target_schema = Schema(tuple(table.column_schemas[name] for name in names))
        return table, names


def _split_columns(y: Any) -> list[Any]:
    """Return the columns of a two-dimensional y, or else nothing."""
    values = np.asarray(fill_masked(y))
    return list(values.T) if values.ndim == 2 else []
