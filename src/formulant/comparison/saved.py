"""Stored models as learners, which are scored unchanged on rows that they have not seen."""

from collections.abc import Iterable
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from formulant.arrays import Integers
from formulant.errors import InputError
from formulant.models.prediction import build_input_table, has_column_names
from formulant.models.protocol import Model
from formulant.rules.model import RuleModel
from formulant.runs import RunContext, RunDirectory
from formulant.tables import Table, as_labels, as_table, encode_labels
from formulant.tables.dataset import Dataset
from formulant.tables.rows import count_shared_rows


class PrecomputedClassifier(ClassifierMixin, BaseEstimator):
    """Looks up each row's prediction by its index, or else predicts the training majority.

    Rules with lags are evaluated on the whole table first, since a fold lacks the earlier rows.
    """

    def __init__(self, predictions: NDArray[Any], has_prediction: NDArray[np.bool_]) -> None:
        self.predictions, self.has_prediction = predictions, has_prediction

    def fit(self, X: Any, y: Any) -> Self:
        self.classes_, counts = np.unique(y, return_counts=True)
        self.majority_ = self.classes_[counts.argmax()]
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        predicted: NDArray[Any] = self.predictions[X.index]
        predicted[~self.has_prediction[X.index]] = self.majority_
        return predicted


class SavedLearner(BaseEstimator):
    """Wraps a stored model. It rejects rows of its own run, on which its score would be biased."""

    def __init__(self, model: Model, directory: RunDirectory, inputs: tuple[str, ...] = ()) -> None:
        if isinstance(model, RuleModel) and model.depends_on_time:
            raise InputError(
                f"The rules of {directory.path} depend on time, so they need the whole table."
                ' Compare them with `formulant.train("compare", data, target=..., saved=[...])`.'
            )
        if not model.is_row_wise:
            raise InputError(
                f"The model of {directory.path} uses earlier rows, which a fold lacks."
                " Use `formulant score` for it."
            )
        self.model, self.directory, self.inputs = model, directory, inputs
        self._training_table = _read_training_table(directory)

    def __sklearn_clone__(self) -> Self:
        return copy(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.model.labels else "regressor"
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Record the labels of this table. The model is not refitted."""
        if self.model.labels:
            self.classes_ = np.unique(y)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        self._reject_training_rows(X)
        outputs = self.model.predict(build_input_table(X, self.model.schema, self.inputs))
        if not self.model.labels:
            return outputs["prediction"]
        names = as_labels(self.classes_).tolist()
        if names == ["0", "1"]:
            # A condition's two labels are words, in the same order.
            names = list(self.model.labels[:2])
        labels = outputs.get("label", outputs["prediction"])
        codes = encode_labels(labels, names)
        if np.any(codes < 0):
            raise InputError(
                f"The prediction {labels[codes.argmin()]!r} is no label of the target."
            )
        return np.take(self.classes_, codes)

    def _reject_training_rows(self, X: Any) -> None:
        # All common columns are matched: in the model's few, rows can be equal by chance.
        names = {*self.model.schema.names, *(X.columns if has_column_names(X) else self.inputs)}
        schema = self._training_table.build_schema(
            name for name in self._training_table.names if name in names
        )
        if shared_count := count_shared_rows(
            build_input_table(X, schema, self.inputs), self._training_table
        ):
            raise InputError(
                f"{self.directory.path} has already seen {shared_count:,} of the fold's rows."
            )


def load_saved_learners(
    paths: Iterable[Path], dataset: Dataset, context: RunContext
) -> dict[str, BaseEstimator]:
    assert context.read_result is not None
    learners: dict[str, BaseEstimator] = {}
    for path in paths:
        directory = RunDirectory.open(path)
        model = context.read_result(directory).model
        if bool(model.labels) != bool(dataset.labels):
            raise InputError(f"The model of {path} is not one for {dataset.task}.")
        name = f"saved {path}" if f"saved {path.name}" in learners else f"saved {path.name}"
        learners[name] = (
            _precompute_predictions(model, directory, dataset)
            if isinstance(model, RuleModel) and model.depends_on_time
            else SavedLearner(model, directory)
        )
    return learners


def _read_training_table(directory: RunDirectory) -> Table:
    if not directory.has_table:
        raise InputError(
            f"{directory.path} does not hold its training rows, so it may have seen these rows."
        )
    return directory.read_table()


def _precompute_predictions(
    model: RuleModel, directory: RunDirectory, dataset: Dataset
) -> PrecomputedClassifier:
    source, training_table = dataset.source, _read_training_table(directory)
    common_names = [name for name in training_table.names if name in source.names]
    rows = as_table(source, training_table.build_schema(common_names))
    if shared_count := count_shared_rows(rows, training_table):
        raise InputError(f"{directory.path} has already seen {shared_count:,} of these rows.")
    classes = model.predict_aligned_classes(as_table(source, model.schema))[dataset.source_rows]
    labels = np.array(dataset.labels, dtype=object)[_match_classes(model, dataset.labels)]
    return PrecomputedClassifier(labels[classes], classes >= 0)


def _match_classes(model: RuleModel, labels: tuple[str, ...]) -> Integers:
    """Return the index in `labels` of each of the model's classes."""
    if model.spec.is_condition and len(labels) == 2:
        return np.arange(2)
    indices = encode_labels(np.array(model.labels, dtype=object), labels)
    if unknown := [outcome for outcome in model.rules.outcomes if indices[outcome] < 0]:
        raise InputError(f"The prediction {model.labels[unknown[0]]!r} is no label of the target.")
    return indices
