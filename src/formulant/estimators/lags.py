"""The base of the estimators that can predict ahead, or from lags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import isna

from formulant.config.common import RoleConfig
from formulant.errors import InputError
from formulant.estimators.base import TableEstimator
from formulant.models.protocol import Result
from formulant.tables import Table
from formulant.tables.time.target_spec import TargetSpec


@dataclass(kw_only=True, repr=False, eq=False)
class LagEstimator[ResultType: Result](TableEstimator[ResultType]):
    """Has the fields of `LagConfig` as parameters."""

    ahead: str | None = None
    lags: str | Sequence[str] | None = None
    tolerance: str | None = None
    season: bool = False

    def _get_target_spec(self) -> TargetSpec | None:
        raise NotImplementedError

    def _derive_inputs(self, X: Any, history: Any) -> Table:
        """Read X, and add its lags and its season. `history` holds earlier rows."""
        table, spec = self._read_inputs(X), self._get_target_spec()
        earlier_rows = None if history is None else self._read_inputs(history)
        return spec.derive_inputs(table, earlier_rows) if spec else table

    def _list_ignored_columns(self, *targets: str) -> tuple[str, ...]:
        """Ignore the current value of y unless `lags` names it, since `predict` gets only X."""
        return (*self._build_config(RoleConfig).ignore, *targets * bool(self.ahead))

    def _align_targets(self, X: Any, y: NDArray[Any]) -> NDArray[Any]:
        """With `ahead`, return the y that each row predicts; it is missing if there is none."""
        if (spec := self._get_target_spec()) is None or spec.ahead is None:
            return y
        values = y if spec.is_quantity else np.where(isna(y), np.nan, np.arange(len(y)))
        values = spec.look_ahead(self._read_inputs(X), values, spec.aggregation)
        if (is_unmatched := np.isnan(values)).all():
            raise InputError(f"No row has a value for the target, {spec}.")
        if spec.is_quantity:
            return values
        return np.where(is_unmatched, np.array(None), y[np.nan_to_num(values).astype(np.int64)])
