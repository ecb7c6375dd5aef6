"""A stored model of any kind, for use from Python."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from formulant.arrays import Floats
from formulant.errors import DataWarning, InputError
from formulant.formula.calculation import Calculation
from formulant.models.multi_output import select_output
from formulant.models.prediction import (
    build_input_table,
    get_scoring_schema,
    predict_with_flags,
    restore_labels,
)
from formulant.models.protocol import Model, Predictions, Result, Score, get_probability_name
from formulant.models.selection import select_model
from formulant.report.base import Report
from formulant.report.text import render_text
from formulant.runs.directory import RunDirectory
from formulant.runs.manifest import Provenance
from formulant.tables import Schema, Table, as_table, encode_labels


class SavedModel:
    """The model of a run, as `formulant.load` and `formulant.train` return it.

    It predicts with NumPy alone. A name with a trailing underscore, such as `formula_`, gives that
    attribute of the model or the result, and `print` shows what the command printed.

    Attributes
    ----------
    result
        The content of `result.json`.
    provenance
        The data, settings and seed of the run.
    directory
        The run directory, or None for a run that was not stored.
    """

    def __init__(
        self,
        result: Result,
        report_type: type[Report[Any]],
        provenance: Provenance,
        directory: RunDirectory | None = None,
    ) -> None:
        self.result = result
        self.provenance = provenance
        self.directory = directory
        self._report_type = report_type

    @property
    def model(self) -> Model:
        return self.result.model

    def pick(self, size: int) -> Self:
        """Use the model of this size from the Pareto front from now on."""
        self.result = select_model(self.result, pick=size)
        return self

    def step(self, threshold: float = 0.5) -> Self:
        """Predict the second of two classes above this probability from now on."""
        self.result = select_model(self.result, threshold=threshold)
        return self

    def outputs(self, X: Any, history: Any = None) -> Predictions:
        """Return all the columns that `formulant predict` writes.

        Parameters
        ----------
        X
            A frame or a dictionary with the model's columns, or an array with all the columns that
            the estimator was fitted on.
        history
            Earlier rows, for a model with lags.
        """
        schema = restore_labels(self.model.schema, self._read_training_columns)
        table = self._read_inputs(X, schema)
        return predict_with_flags(self.model, table, self._read_history(history), schema)

    def predict(self, X: Any, history: Any = None) -> NDArray[Any]:
        """Return what the estimator that saved the run would predict, or else the command.

        The parameters are those of `outputs`.
        """
        outputs = self.model.predict(self._read_inputs(X), self._read_history(history))
        if not self.provenance.classes:
            return select_output(self.model, outputs)
        codes = encode_labels(outputs.get("label", outputs["prediction"]), self.model.labels)
        undefined_class = [None] if np.any(codes < 0) else []
        return np.array([*self.provenance.classes, *undefined_class])[codes]

    def predict_proba(self, X: Any) -> Floats:
        """Return a column for each class, in the order of `classes_` if an estimator saved it."""
        outputs = self.model.predict(self._read_inputs(X))
        names = [get_probability_name(label) for label in self.model.labels]
        if not names or not set(names) <= set(outputs):
            raise InputError("This model gives no probabilities.")
        return np.column_stack([outputs[name] for name in names])

    def score(self, data: Any) -> Score:
        """Score the model on a frame that also holds the target."""
        return self.model.score(as_table(data, get_scoring_schema(self.model)))

    @property
    def schema(self) -> Schema:
        """The columns that `predict` and the exports read."""
        return self.model.schema

    def calculation(self) -> Calculation:
        """Return the model as formulas, which `formulant.export.export` translates."""
        return self.model.calculation()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not name.endswith("_"):
            raise AttributeError(f"A saved model has no attribute {name!r}.")
        stem = name.removesuffix("_")
        return getattr(self.model if hasattr(self.model, stem) else self.result, stem)

    def __repr__(self) -> str:
        return render_text(self._report_type(self.result))

    def _repr_html_(self) -> str:
        from formulant.report.html import render_card

        return render_card(self._report_type(self.result))

    def _read_inputs(self, X: Any, schema: Schema | None = None) -> Table:
        table = build_input_table(X, schema or self.model.schema, self.provenance.inputs)
        for note in table.notes:
            warnings.warn(note, DataWarning, stacklevel=3)
        return table

    def _read_training_columns(self, schema: Schema) -> Table | None:
        return None if self.directory is None else self.directory.read_columns(schema)

    def _read_history(self, history: Any) -> Table | None:
        return None if history is None else self._read_inputs(history)
