"""Exporting a model as code."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Protocol, Self, runtime_checkable

from formulant.api.actions.common import IntervalConfig, ThresholdConfig, list_unused_selections
from formulant.api.actions.execution import list_files
from formulant.config import Option
from formulant.errors import InputError
from formulant.export import FORMATS, export, resolve_format
from formulant.runs.action import ActionConfig, ActionContext, ActionOutput, FormHints, RunAction

if TYPE_CHECKING:
    from formulant.models.protocol import Predictions, Result
    from formulant.tables import Schema


_TABLE_FORMATS = {"csv": "CSV", "xlsx": "Excel"}
_NO_CODE_REASON = (
    "A forecaster updates its weights at each value, so it cannot be exported as code."
)


@runtime_checkable
class _Forecast(Protocol):
    def with_forecast(self) -> Self: ...

    def build_table(self) -> Predictions: ...


class ExportConfig(ThresholdConfig, IntervalConfig, ActionConfig):
    to: Annotated[
        str, Option(f"{', '.join(FORMATS)}; for a forecast, csv or xlsx", "FORMAT", label="Format")
    ]


class ExportAction(RunAction):
    name = "export"
    config_type = ExportConfig
    label = "Export"
    description = "Write a model as code in another language, or a forecast as a table."
    main_options = ("to",)
    is_file_only = True

    def is_applicable(self, result: Result) -> bool:
        return result.model is not None

    def build_hints(self, result: Result) -> FormHints:
        hidden = list(list_unused_selections(result))
        if isinstance(result, _Forecast):
            return FormHints(hidden, choices={"to": _TABLE_FORMATS}, remark=_NO_CODE_REASON)
        labels = {name: item.label for name, item in FORMATS.items()}
        return FormHints(hidden, choices={"to": labels})

    def execute(self, context: ActionContext, config: ExportConfig) -> ActionOutput:
        from formulant.dynamics.model import SystemModel
        from formulant.models.selection import select_model

        if isinstance(context.result, _Forecast):
            return _export_forecast(context.result, config.to)
        model = select_model(
            context.result, threshold=config.threshold, level=config.level, interval=config.interval
        ).model
        name = resolve_format(config.to)
        is_system = isinstance(model, SystemModel)  # its export reads no table
        for note in () if is_system else _describe_inputs(model.schema):
            context.add_note(note)
        names = [name, *["xlsx"] * (name == "excel")]
        return ActionOutput(
            files={FORMATS[name].suffix: partial(export, model, name) for name in names}
        )


def _export_forecast(result: _Forecast, to: str) -> ActionOutput:
    if (name := to.strip().lower().replace("excel", "xlsx")) not in _TABLE_FORMATS:
        raise InputError(
            f"{_NO_CODE_REASON} For its forecast, `to` must be csv or xlsx, got {to!r}."
        )
    table = result.build_table()
    if not len(table["step"]):  # it was saved after an update
        table = result.with_forecast().build_table()
    return ActionOutput(files={f".{name}": list_files(ActionOutput(chunks=[table]))[f".{name}"]})


def _describe_inputs(schema: Schema) -> Iterator[str]:
    for column in schema.columns:
        if column.is_optional:
            yield f"The intervals read {column.name}, which may be missing in a row."
        if column.origin:
            yield f"elapsed({column.name}) is the days since {column.origin}."
        if column.labels:
            yield f"The export knows {column.name} only by these spellings: {list(column.labels)}"


EXPORT = ExportAction()
