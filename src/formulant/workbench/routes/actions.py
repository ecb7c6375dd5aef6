"""Any action on a finished run: its form, its output, and the downloads of that output."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

import numpy as np
from starlette.responses import Response

from formulant.api.actions.common import NewRowsConfig
from formulant.api.actions.execution import concatenate_chunks, execute_action, list_files
from formulant.config import Config
from formulant.errors import InputError
from formulant.models.protocol import Predictions
from formulant.report.html import render_blocks
from formulant.runs.action import ActionOutput, RunAction
from formulant.runs.commands import format_command
from formulant.tables import Table, read_table
from formulant.workbench.auth import MAX_UPLOAD_BYTES
from formulant.workbench.forms import Form, FormLayout, Submission, get_input_name, get_value
from formulant.workbench.grid import MAX_COLUMN_COUNT, build_page
from formulant.workbench.orders import RefitOrder
from formulant.workbench.run_view import ACTIONS, REFIT, RunView
from formulant.workbench.site import Site, encode_response
from formulant.workbench.workspace import SUFFIXES

_MAX_STORED_OUTPUTS = 8
_DIGIT_COUNT = 6  # on screen; a download has full precision


@dataclass(frozen=True)
class StoredOutput:
    """What the page may still ask of an executed action."""

    table: Table | None
    files: Mapping[str, Callable[[], str | bytes]]
    """By file name."""
    to_arguments: Callable[..., list[str]]
    """Returns the equivalent command with further options."""


class ActionRoutes:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._outputs: dict[str, StoredOutput] = {}

    def show_form(self, form: Form, name: str, action_name: str) -> Response:
        action, view = _get_action(action_name), self._open_view(name)
        fields, hints = action.config_type.get_fields(), action.build_hints(view.result)
        # The page sends the size that its front shows. Only an ensemble has one that is not shown.
        has_pick_field = hasattr(view.result, "front") and not view.renderer.report.front
        layout = FormLayout(
            action.config_type,
            action.main_options,
            [*hints.hidden_options, *["pick"] * (not has_pick_field)],
            {get_input_name(fields[key]): [text] for key, text in hints.texts.items()},
            {"sheet": {}, **hints.choices},
        )
        names: tuple[str, ...] = ()
        with suppress(InputError):
            names = view.result.model.schema.names
        html = self._site.render_fragment(
            "action_form.html",
            action=action,
            layout=layout,
            remark=self._site.spell(hints.remark),
            column_names=names,
            upload_limit=MAX_UPLOAD_BYTES,
            suffixes=SUFFIXES,
        )
        return encode_response(html=html)

    def list_sheets(self, form: Form, name: str) -> Response:
        return encode_response(sheets=self._site.workspace.list_sheets(name))

    def execute_action(self, form: Form, name: str, action_name: str) -> Response:
        site, action, view = self._site, _get_action(action_name), self._open_view(name)
        if view.is_newer_than(form):
            return encode_response(is_outdated=True)
        submission = Submission.from_form(action.config_type, form)
        to_arguments = partial(submission.to_arguments, action.name, name)
        spell = partial(site.spell, config_type=action.config_type)
        notes: list[str] = []
        try:
            config = submission.build_config(site.workspace.resolve_name)
            output = execute_action(action, view.directory, config, notes.append, site.spell)
            columns = None if output.chunks is None else concatenate_chunks(output.chunks)
        except InputError as error:
            return site.reject_form(error, action.config_type, form)
        if action is REFIT:
            fields = {key: list(values) for key, values in form.items()} | {"run": [name]}
            make_order = partial(RefitOrder, arguments=to_arguments(), form=fields)
            return site.start_run(Path(get_value(form, "data")).stem, make_order)
        stem = Path(name).stem + f"-{action.name}" * (not action.is_file_only)
        stored = StoredOutput(
            None if columns is None else _build_table(columns, config),
            {stem + suffix: render for suffix, render in _list_files(output, columns).items()},
            to_arguments,
        )
        html = site.render_fragment(
            "action_output.html",
            url=site.build_url("outputs", self._store_output(stored)),
            blocks=render_blocks(output.blocks, spell),
            notes=list(map(spell, notes)),
            table=stored.table,
            column_count=MAX_COLUMN_COUNT,
            files=list(stored.files),
        )
        # The command of a file is complete only with the name of the download.
        command = "" if action.is_file_only else format_command(to_arguments())
        return encode_response(html=html, command=command)

    def get_rows(self, form: Form, key: str) -> Response:
        if (table := self._get_output(key).table) is None:
            raise InputError("This output has no table.")
        marks = {"flagged": table.columns["flag"] != ""} if "flag" in table.columns else {}
        return encode_response(**build_page(table, form, marks, _DIGIT_COUNT))

    def download_file(self, form: Form, key: str) -> Response:
        """Send a file, with the command that would write the same one in a header."""
        output = self._get_output(key)
        if (file := get_value(form, "file")) not in output.files:
            raise InputError(f"This output has no file {file!r}.")
        headers = {"Command-Line": quote(format_command(output.to_arguments(f"--out={file}")))}
        return Response(
            output.files[file](), headers=headers, media_type="application/octet-stream"
        )

    def _open_view(self, name: str) -> RunView:
        self._site.jobs.check_idle(name)
        return RunView(self._site.workspace.open_run(name))

    def _store_output(self, output: StoredOutput) -> str:
        key = secrets.token_hex(8)
        self._outputs = dict([*self._outputs.items(), (key, output)][-_MAX_STORED_OUTPUTS:])
        return key

    def _get_output(self, key: str) -> StoredOutput:
        if (output := self._outputs.get(key)) is None:
            raise InputError("This output is no longer kept. Submit its form again.")
        return output


def _get_action(name: str) -> RunAction:
    if name not in ACTIONS:
        raise InputError(f"There is no action {name!r}.")
    return ACTIONS[name]


def _list_files(
    output: ActionOutput, columns: Predictions | None
) -> Mapping[str, Callable[[], str | bytes]]:
    return list_files(output if columns is None else replace(output, chunks=[columns]))


def _build_table(columns: Predictions, config: Config) -> Table:
    """Return the output, followed by the columns of the table that it was computed from."""
    row_count = len(next(iter(columns.values())))
    if isinstance(config, NewRowsConfig):
        with suppress(InputError):  # the action may have read only some of its columns
            if len(source := read_table(config.data, config=config)) == row_count:
                inputs = {
                    name: source.columns[name] for name in source.names if name not in columns
                }
                return Table(columns | inputs, source.row_numbers)
    return Table(columns, np.arange(1, row_count + 1))
