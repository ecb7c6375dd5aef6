"""Regressors and classifiers whose y may have missing values, in `score` as in `fit`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import isna
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from formulant.arrays import Booleans
from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.estimators.arguments import (
    encode_class_labels,
    validate_sample_weights,
    validate_target,
)
from formulant.estimators.base import warn_notes
from formulant.tables import Schema, Table, Values, as_table


class TableRegressorMixin(RegressorMixin):
    predict: Callable[..., Any]
    _align_targets: Callable[..., NDArray[Any]]
    _add_column: Callable[..., Table]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the rows that have a y, which is read by the rules of `fit`."""
        predicted, (name,) = self.predict(X), self._target_schema.names
        table = as_table({name: validate_target(y, len(predicted))}, self._target_schema)
        warn_notes(table.notes)
        observed = self._align_targets(X, table[name])
        rows = ~np.isnan(observed)
        weights = _select_weights(sample_weight, rows)
        return float(r2_score(observed[rows], predicted[rows], sample_weight=weights))

    def _add_target(self, table: Table, name: str, y: Any) -> Table:
        table = self._add_column(table, name, y)
        self._target_schema = Schema((table.column_schemas[name],))
        return table


class TableClassifierMixin(ClassifierMixin):
    predict: Callable[..., Any]
    _align_targets: Callable[..., NDArray[Any]]
    _build_config: Callable[..., Any]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a y."""
        predicted = self.predict(X)
        observed = self._align_targets(X, self._mask_codes(validate_target(y, len(predicted))))
        rows = ~isna(observed)
        weights = _select_weights(sample_weight, rows)
        # Booleans and integers are objects when some are missing.
        return float(
            accuracy_score(observed[rows].tolist(), predicted[rows], sample_weight=weights)
        )

    def _encode_target(self, name: str, y: NDArray[Any]) -> tuple[NDArray[Any], list[str], Values]:
        """Find the missing-value codes of y, and encode its other values as classes."""
        config = self._build_config(ReadConfig, categorical=None, where=None)
        self._missing_codes: tuple[Any, ...] = () if config.missing == ("none",) else config.missing
        if y.dtype.kind in "iuf":
            column = as_table({name: y}, config=config)
            self._missing_codes = column.column_schemas[name].missing_codes
            warn_notes(column.notes if self._missing_codes else ())
        return encode_class_labels(self._mask_codes(y))

    def _mask_codes(self, y: NDArray[Any]) -> NDArray[Any]:
        is_code = np.zeros(len(y), dtype=bool)
        for code in self._missing_codes:
            is_code[~isna(y)] |= y[~isna(y)] == code
        return np.where(is_code, np.array(None), y.astype(object)) if is_code.any() else y


def _select_weights(sample_weight: Any, rows: Booleans) -> NDArray[Any] | None:
    if not rows.any():
        raise InputError("`y` is missing in every row, so there is nothing to score against.")
    return (
        None if sample_weight is None else validate_sample_weights(sample_weight, len(rows))[rows]
    )
