"""The baseline learners of a comparison, and the preprocessing that they need."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from formulant.arrays import Floats
from formulant.comparison.dataset import build_frame
from formulant.config.common import ReadConfig
from formulant.formula.evaluation import evaluate_all
from formulant.tables import Table, as_table, features, is_missing

_TOTAL_BIN_COUNT = 25_500  # scikit-learn's default for each of 100 columns
_BIN_COUNT_RANGE = 24, 255


class _TableTransformer(TransformerMixin, BaseEstimator):
    def __init__(self, missing: str | Sequence[float | str] | None = None) -> None:
        self.missing = missing

    def _read_training_table(self, X: Any) -> Table:
        table = as_table(X, config=ReadConfig.from_values(missing=self.missing))
        table = table.select(name for name in table.names if table.get_kind(name) != "date")
        self.schema_ = table.build_schema()
        return table


class FeatureEncoder(_TableTransformer):
    """Converts any table to the numeric features that a formula search would get."""

    def fit(self, X: Any, y: Any = None) -> Self:
        table = self._read_training_table(X)
        columns = features(table, table.names)
        self.means_ = {feature: float(values.mean()) for feature, values in columns.items()}
        return self

    def transform(self, X: Any) -> Floats:
        columns = as_table(X, self.schema_).columns
        matrix = np.column_stack(evaluate_all(list(self.means_), columns))
        # A column that was complete in training may have missing values here.
        return np.where(np.isnan(matrix), list(self.means_.values()), matrix)


class CompleteColumnImputer(_TableTransformer):
    """Imputes the columns that were complete in training, for which a formula has no `fill`."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fill_values_ = {
            name: pd.Series(values).mode()[0] if values.dtype == object else np.median(values)
            for name, values in self._read_training_table(X).columns.items()
            if not is_missing(values).any()
        }
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        table = as_table(X, self.schema_)
        imputed = {
            name: np.where(is_missing(table[name]), value, table[name])
            for name, value in self.fill_values_.items()
        }
        return build_frame(table.with_columns(imputed))


class _BinLimitMixin:
    """Gives a wide table fewer bins: the time of boosting is that of scanning all columns' bins."""

    def fit(self, X: Floats, y: Any) -> Any:
        self.max_bins = int(np.clip(_TOTAL_BIN_COUNT // X.shape[1], *_BIN_COUNT_RANGE))
        return super().fit(X, y)  # type: ignore[misc]


class BoostingClassifier(_BinLimitMixin, HistGradientBoostingClassifier):
    """Gradient boosting for classes."""


class BoostingRegressor(_BinLimitMixin, HistGradientBoostingRegressor):
    """Gradient boosting for a quantity."""


def build_baselines(is_classification: bool, row_count: int) -> dict[str, Any]:
    """Return a constant, a linear model, a decision tree and gradient boosting, by name."""
    # With its default of 20 rows a leaf, boosting could hardly split a small table.
    leaf_size = min(20, max(2, row_count // 20))
    if is_classification:
        return {
            "constant": DummyClassifier(),
            "linear": _encode_inputs(LogisticRegression(max_iter=1000)),
            "tree": _encode_inputs(DecisionTreeClassifier(min_samples_leaf=2)),
            "boosting": _encode_inputs(
                # The stratified split of early stopping would reject a class with a single row.
                BoostingClassifier(min_samples_leaf=leaf_size, early_stopping=False)
            ),
        }
    return {
        "constant": DummyRegressor(),
        "linear": _encode_inputs(RidgeCV(alphas=np.logspace(-6, 4, 11))),
        "tree": _scale_target(DecisionTreeRegressor(min_samples_leaf=min(5, leaf_size))),
        "boosting": _scale_target(BoostingRegressor(min_samples_leaf=leaf_size)),
    }


def _encode_inputs(estimator: Any) -> Any:
    return make_pipeline(FeatureEncoder(), StandardScaler(), estimator)


def _scale_target(regressor: Any) -> Any:
    # Trees have absolute tolerances, under which a tiny target looks constant.
    return _encode_inputs(TransformedTargetRegressor(regressor, transformer=StandardScaler()))
