"""Executing an action, and rendering its output as files."""

import io
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from formulant.errors import InputError
from formulant.registry import get_kind
from formulant.runs import RunDirectory
from formulant.runs.action import ActionConfig, ActionContext, ActionOutput, RunAction

if TYPE_CHECKING:
    from formulant.models.protocol import Predictions, Result


def execute_action(
    action: RunAction,
    directory: RunDirectory,
    config: ActionConfig,
    add_note: Callable[[str], None],
    spell: Callable[[str], str],
) -> ActionOutput:
    result = read_picked_result(directory, config.pick, add_note)
    if not action.is_applicable(result):
        raise InputError(
            f"`formulant {action.name}` needs {action.requirement}, but {directory.path} holds a"
            f" run of kind {directory.manifest.kind}."
        )
    return action.execute(ActionContext(directory, result, add_note, spell), config)


def read_picked_result(
    directory: RunDirectory, pick: int | None, add_note: Callable[[str], None]
) -> Result:
    result = directory.read_result(get_kind(directory.manifest.kind).get_result_type())
    if directory.is_unfinished:
        add_note(directory.unfinished_notice)
    return result if pick is None else result.pick(pick)


def concatenate_chunks(chunks: Iterable[Predictions]) -> Predictions:
    import numpy as np

    parts = list(chunks)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def list_files(output: ActionOutput) -> Mapping[str, Callable[[], str | bytes]]:
    """Return the renderers of `output.files`, after that of the table."""
    if (chunks := output.chunks) is None:
        return output.files

    def render_csv() -> str:
        from formulant.tables import write_csv

        write_csv(stream := io.StringIO(), concatenate_chunks(chunks))
        return stream.getvalue()

    def render_xlsx() -> bytes:
        from formulant.tables.writing import render_workbook

        return render_workbook(concatenate_chunks(chunks))

    return {".csv": render_csv, ".xlsx": render_xlsx, **output.files}
