"""What all estimators share: their config, training, pickling, saving and display.

A dataclass writes the `__init__` that scikit-learn requires, which only stores its arguments, and
passes its fields on to subclasses. `repr` and equality remain those of scikit-learn.
"""

import os
import warnings
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from formulant.config import Config
from formulant.config.common import ReadConfig
from formulant.errors import INTERRUPTIONS, DataWarning, InputError
from formulant.estimators.arguments import (
    derive_seed,
    make_unique_name,
    validate_inputs,
    validate_target,
)
from formulant.execution.pool import Jobs, is_executor
from formulant.formula.calculation import Calculation
from formulant.models.prediction import build_input_table, has_column_names
from formulant.models.protocol import Model, Result
from formulant.models.selection import drop_cell_notes
from formulant.report.base import Report
from formulant.report.text import render_text
from formulant.runs import Provenance, RunContext, RunDirectory, RunKind, Training
from formulant.runs.manifest import RunState
from formulant.tables import Schema, Table, as_table

_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"


@dataclass(kw_only=True, repr=False, eq=False)
class Estimator[ResultType: Result](BaseEstimator):
    """Trains through the same code as the command. Its fields are options of `_kind`'s config."""

    _kind: ClassVar[RunKind]

    missing: str | Sequence[float | str] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    categorical: str | Sequence[str] | None = None
    where: str | None = None

    @property
    def result_(self) -> ResultType:
        """All that the command reports."""
        return self._get_result()

    @property
    def model_(self) -> Model:
        return self._get_result().model

    def describe(self) -> str:
        """Return what the command prints."""
        return render_text(self._build_report())

    def save(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, data: bool = True
    ) -> None:
        """Write a run directory, which `formulant.load` and the commands open.

        Parameters
        ----------
        path
            The directory to create.
        overwrite
            Whether to replace an earlier run there.
        data
            Whether to store the training rows. Without them the run can be shared, and cannot be
            resumed. An estimator that was unpickled has none.
        """
        result, table = self._get_stored_result(data), self._source if data else None
        RunDirectory.reserve(path, overwrite=overwrite).write(
            self._result_kind.name,
            self._build_provenance(),
            result=result if data else drop_cell_notes(result),
            table=table,
            state=None if table is None else self._build_state(),
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_result")

    def __sklearn_clone__(self) -> Any:
        """A clone shares an executor, which cannot be copied."""
        if not is_executor(jobs := getattr(self, "n_jobs", None)):
            return super().__sklearn_clone__()
        return copy(self).set_params(n_jobs=None).__sklearn_clone__().set_params(n_jobs=jobs)

    def __copy__(self) -> Any:
        duplicate = object.__new__(type(self))
        duplicate.__dict__ = dict(vars(self))
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds neither the training rows nor an executor."""
        state = dict(super().__getstate__())
        if self.__sklearn_is_fitted__():
            state |= {"_result": self._get_stored_result(include_data=False), "_source": None}
        return state | {"n_jobs": None} if is_executor(state.get("n_jobs")) else state

    def _repr_html_(self) -> str:
        from formulant.report.html import render_card

        if not self.__sklearn_is_fitted__():
            return str(super()._repr_html_())
        return render_card(self._build_report())

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _get_result(self) -> ResultType:
        if not self.__sklearn_is_fitted__():  # the full check is too slow for a what-if query
            check_is_fitted(self)
        return self._result

    def _get_stored_result(self, include_data: bool) -> ResultType:
        """Override where the result itself holds training rows."""
        return self.result_

    def _build_config[ConfigType: Config](
        self, config_type: type[ConfigType], **options: Any
    ) -> ConfigType:
        """Build a config from the parameters that share a name with its fields, and `options`."""
        fields, parameters = config_type.get_fields(), self.get_params(deep=False)
        values = {name: value for name, value in parameters.items() if name in fields}
        if "seed" in fields and "random_state" in parameters:
            values["seed"] = derive_seed(parameters["random_state"])
        return config_type.from_values(**values | options)

    def _train(self, table: Table, **options: Any) -> None:
        """Train on a table that includes the target. `options` complete the config."""
        config = self._build_config(self._kind.config_type, **options)
        kind = self._kind.select_kind(table, config)
        self._run(kind, kind.prepare(table, config), config)

    def _run(self, kind: RunKind, training: Training[ResultType], config: Config) -> None:
        """Run `training`. Its result is of `kind`, which the table and the options may decide."""
        result = None
        try:
            result = training.run(RunContext(getattr(self, "n_jobs", 1)))
        except INTERRUPTIONS:
            # The estimator keeps the best so far, and a loop around it still stops.
            result = training.get_partial_result()
            raise
        finally:
            if result is not None:
                self._result_kind = kind
                self._store_result(result, training, config)
        warn_notes(getattr(result, "notes", ()))

    def _store_result(
        self, result: ResultType, training: Training[ResultType], config: Config
    ) -> None:
        self._result, self._config = result, config
        self._source: Table | None = training.source

    def _build_report(self) -> Report[Any]:
        return self._result_kind.get_report_type()(self.result_)

    def _build_provenance(self) -> Provenance:
        config = self._config
        return Provenance(settings=config.to_dict(), seed=getattr(config, "seed", None))

    def _build_state(self) -> RunState | None:
        return None


@dataclass(kw_only=True, repr=False, eq=False)
class TableEstimator[ResultType: Result](Estimator[ResultType]):
    """Takes X as an array or a frame, with text columns and missing values."""

    ignore: str | Sequence[str] | None = None

    @property
    def schema(self) -> Schema:
        check_is_fitted(self)
        return self.model_.schema

    def calculation(self) -> Calculation:
        """Return the model as formulas, which `export` translates."""
        return self.model_.calculation()

    def export(
        self, to: str, path: str | os.PathLike[str] | None = None, *, overwrite: bool = False
    ) -> str | bytes:
        """Return the model as code in another language.

        Parameters
        ----------
        to
            The format, such as `"python"`, `"sql"` or `"latex"`.
        path
            A file to which the code is also written.
        overwrite
            Whether to replace that file.
        """
        from formulant.export import export

        return export(self.model_, to, path, overwrite=overwrite)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _read_training_inputs(self, X: Any) -> Table:
        """Read X as a table of its own: the user's arrays may change before `save` reads it."""
        X = validate_inputs(X)
        validate_data(self, X, skip_check_array=True)
        table = as_table(X, config=self._build_config(ReadConfig))
        self._input_names, self._row_count = table.names, len(X)
        return copy_columns(table)

    def _read_inputs(self, X: Any, schema: Schema | None = None) -> Table:
        """A frame needs only the model's columns, in any order; an array needs all, in theirs."""
        schema = schema or self.model_.schema
        if not has_column_names(X):
            X = validate_inputs(X)
            if X.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
        table = build_input_table(X, schema, self._input_names)
        warn_notes(table.notes)
        return table

    def _select_rows(self, table: Table, values: Any) -> Any:
        """Validate one value for each row of X, and return those of the rows that `where` kept."""
        values = validate_target(values, self._row_count)
        return values if len(table) == len(values) else values[table.row_numbers - 1]

    def _align_targets(self, X: Any, y: NDArray[Any]) -> NDArray[Any]:
        """Return the value of y against which each row of X is scored."""
        return y

    def _add_column(self, table: Table, name: str, values: Any) -> Table:
        """Add a column, such as y, which is cleaned as those of X are."""
        config = self._build_config(ReadConfig, categorical=None, where=None)
        column = as_table({name: validate_target(values, self._row_count)}, config=config)
        if len(table) < len(column):
            column = column.take(table.row_numbers - 1)
        return table.join(copy_columns(column))

    def _add_roles(self, table: Table, **roles: Any) -> tuple[Table, dict[str, Any]]:
        """Each role is the name of a column, None, or values, which become a column."""
        names = dict(roles)
        for role, values in roles.items():
            if values is not None and not isinstance(values, str):
                names[role] = make_unique_name(role, table.names)
                table = self._add_column(table, names[role], values)
        return table, names

    def _build_provenance(self) -> Provenance:
        provenance = super()._build_provenance()
        return Provenance(
            settings=provenance.settings,
            seed=provenance.seed,
            inputs=self._input_names,
            classes=self._get_model_classes(),
        )

    def _get_model_classes(self) -> tuple[Any, ...]:
        """Return the values of y in the order of the model's labels."""
        return tuple(self.classes_.tolist()) if hasattr(self, "classes_") else ()


@dataclass(kw_only=True, repr=False, eq=False)
class SearchEstimator[ResultType: Result](TableEstimator[ResultType]):
    """An estimator that runs formula searches under a budget."""

    time: float | None = None
    work: int | None = None
    n_jobs: Jobs = None
    random_state: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = self.work is None or self.time is not None
        return tags


def warn_notes(notes: Iterable[str]) -> None:
    """Raise the notes that a command would print, attributed to the caller of the estimator."""
    for note in notes:
        warnings.warn(note, DataWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def copy_columns(table: Table) -> Table:
    columns = {name: np.require(values, requirements="O") for name, values in table.columns.items()}
    return replace(table, columns=columns)
