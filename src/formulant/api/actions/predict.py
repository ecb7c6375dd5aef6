"""Predicting the rows of a table."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from formulant.api.actions.common import (
    IntervalConfig,
    NewRowsConfig,
    ThresholdConfig,
    describe_flags,
    list_unused_selections,
)
from formulant.config import Option
from formulant.runs.action import ActionContext, ActionOutput, FormHints, RunAction

if TYPE_CHECKING:
    from formulant.models.protocol import Model, Predictions, Result

# Each chunk of a long file has notes of its own.
_MAX_NOTE_COUNT = 30


class PredictConfig(ThresholdConfig, IntervalConfig, NewRowsConfig):
    history: Annotated[
        str | None, Option("Earlier rows, for a model with lags.", "FILE", is_path=True)
    ] = None


class PredictAction(RunAction):
    name = "predict"
    config_type = PredictConfig
    label = "Predict"
    description = "Predict each row of a table, with a flag on each doubtful one."
    main_options = ("level", "threshold", "history")

    def is_applicable(self, result: Result) -> bool:
        return result.model is not None

    def build_hints(self, result: Result) -> FormHints:
        hidden = [*list_unused_selections(result), *["history"] * result.model.is_row_wise]
        # A single formula has intervals only on request.
        has_intervals = hasattr(result.model, "interval_description")
        return FormHints(hidden, {} if has_intervals else {"level": "0.95"})

    def execute(self, context: ActionContext, config: PredictConfig) -> ActionOutput:
        from formulant.models.selection import select_model

        model = select_model(
            context.result, threshold=config.threshold, level=config.level, interval=config.interval
        ).model
        if description := getattr(model, "interval_description", None):
            context.add_note(f"`lower` and `upper` are the ends of a {description}.")
        return ActionOutput(chunks=_predict_chunks(model, context, config))


def _predict_chunks(
    model: Model, context: ActionContext, config: PredictConfig
) -> Iterator[Predictions]:
    import numpy as np

    from formulant.models.prediction import predict_file, restore_labels

    row_count = flagged_count = note_count = 0
    schema = restore_labels(model.schema, context.directory.read_columns)
    for outputs, notes in predict_file(
        model, config.data, config, schema=schema, history=config.history, rename=config.rename
    ):
        for note in notes[: max(_MAX_NOTE_COUNT - note_count, 0)]:
            context.add_note(note)
        yield outputs
        note_count += len(notes)
        row_count += len(outputs["flag"])
        flagged_count += int(np.count_nonzero(outputs["flag"]))
    if flagged_count:
        context.add_note(describe_flags(flagged_count, row_count))


PREDICT = PredictAction()
