"""Several models of the same rows as one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Never, cast

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from formulant.errors import InputError
from formulant.formula.calculation import Calculation
from formulant.models.protocol import Model, Predictions, Score
from formulant.tables import ColumnSchema, Schema, Table


@dataclass(frozen=True)
class MultiOutputModel:
    """`prediction` is that of the first model, and `prediction(NAME)` that of each other one."""

    models: Mapping[str, Model]
    labels: tuple[str, ...] = ()

    @property
    def schema(self) -> Schema:
        return _merge_schemas(model.schema for model in self.models.values())

    @property
    def target_schema(self) -> Schema:
        return _merge_schemas(model.target_schema for model in self.models.values())

    @property
    def is_row_wise(self) -> bool:
        return all(model.is_row_wise for model in self.models.values())

    @property
    def first(self) -> Model:
        return next(iter(self.models.values()))

    @property
    def interval_description(self) -> str:
        """As for the models themselves, the attribute is absent without intervals."""
        return cast(str, cast(Any, self.first).interval_description)

    def predict(self, table: Table, history: Table | None = None) -> Predictions:
        outputs = [model.predict(table, history) for model in self.models.values()]
        flags = np.full(len(table), "", dtype=object)
        for columns in outputs:
            model_flags = columns.pop("flag", flags)
            flags = np.where(model_flags != "", model_flags, flags)
        return self._join_outputs(outputs) | {"flag": flags}

    def score(self, table: Table) -> Score:
        scores = {name: model.score(table) for name, model in self.models.items()}
        return replace(next(iter(scores.values())), outputs=scores)

    def describe(self) -> str:
        return "\n".join(model.describe() for model in self.models.values())

    def calculation(self) -> Calculation:
        calculations = [model.calculation() for model in self.models.values()]
        if any(calculation.labels for calculation in calculations):
            raise InputError("A run with several targets can be exported only if all are numbers.")
        return Calculation(self._join_outputs(dict(item.outputs) for item in calculations))

    def __getattr__(self, name: str) -> Never:
        raise make_attribute_error(name)

    def _join_outputs[Column](self, outputs: Iterable[dict[str, Column]]) -> dict[str, Column]:
        (_, first), *others = zip(self.models, outputs, strict=True)
        return first | {
            f"{key}({name})": column for name, columns in others for key, column in columns.items()
        }


def make_attribute_error(name: str) -> AttributeError:
    return AttributeError(
        f"A model of several targets has no {name!r}. For one target, use estimators_[NAME]."
    )


def select_output(model: Model, outputs: Predictions, key: str = "prediction") -> NDArray[Any]:
    """Return the output `key`; of several targets, an array with a column for each."""
    if not isinstance(model, MultiOutputModel):
        return outputs[key]
    others = list(model.models)[1:]
    return np.column_stack([outputs[key], *(outputs[f"{key}({name})"] for name in others)])


def _merge_schemas(schemas: Iterable[Schema]) -> Schema:
    columns: dict[str, ColumnSchema] = {}
    for schema in schemas:
        for column in schema.columns:
            columns[column.name] = _merge_labels(columns.get(column.name, column), column)
    return Schema(tuple(columns.values()))


def _merge_labels(first: ColumnSchema, second: ColumnSchema) -> ColumnSchema:
    """Each model lists only the labels that it tests."""
    return replace(
        first,
        labels=tuple(dict.fromkeys(first.labels + second.labels)),
        exact_labels=tuple(dict.fromkeys(first.exact_labels + second.exact_labels)),
        has_unlisted_labels=first.has_unlisted_labels and second.has_unlisted_labels,
    )
