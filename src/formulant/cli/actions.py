"""The commands of the actions on a stored run, and how their output is printed or written."""

import os.path
import sys
from dataclasses import replace
from pathlib import Path

import click

from formulant.api.actions import RUN_ACTIONS
from formulant.api.actions.execution import concatenate_chunks, execute_action, list_files
from formulant.api.actions.export import EXPORT
from formulant.api.actions.report import REPORT
from formulant.api.actions.score import SCORE, score_formula
from formulant.cli import options
from formulant.cli.options import Texts, add_file_option, add_options, get_fields
from formulant.cli.output import escape_controls, print_json, print_message, spell_flags
from formulant.errors import InputError
from formulant.files import write_file
from formulant.runs import RunDirectory, directory
from formulant.runs.action import ActionOutput, RunAction


def build_action_commands() -> dict[str, click.Command]:
    special = {"score": _score_model, "export": _export_model, "report": _write_html_report}
    return {
        name: special.get(name) or _build_command(action) for name, action in RUN_ACTIONS.items()
    }


def _build_command(action: RunAction) -> click.Command:
    if action.is_file_only:
        return _build_file_command(action)

    @click.command(help=action.description)
    @options.RUN
    @add_options(get_fields(action.config_type))
    @add_file_option("--out", "Write the table to this file, as its suffix says.")
    @options.OVERWRITE_FILE
    @options.JSON
    def run_command(run: Path, texts: Texts, out: Path | None, overwrite: bool, json: bool) -> None:
        output = _execute(action, run, texts)
        if out is not None:
            _write_output(output, out, overwrite)
        _print_output(output if out is None else replace(output, chunks=None), json)

    return run_command


def _build_file_command(action: RunAction) -> click.Command:
    @click.command(help=action.description)
    @options.RUN
    @add_options(get_fields(action.config_type))
    @add_file_option("--out", "The file to write.", is_required=True)
    @options.OVERWRITE_FILE
    def run_command(run: Path, texts: Texts, out: Path, overwrite: bool) -> None:
        _write_output(_execute(action, run, texts), out, overwrite)

    return run_command


@click.command(help=SCORE.description)
@click.argument("run", help='A run directory, or a formula such as "y = 2*x + 1".')
@add_options(get_fields(SCORE.config_type))
@options.JSON
def _score_model(run: str, texts: Texts, json: bool) -> None:
    if "=" in run and not os.path.isdir(run):  # noqa: PTH112 (Path refuses a long name)
        output = score_formula(run, SCORE.config_type.from_texts(texts), print_message)
    else:
        output = _execute(SCORE, Path(run), texts)
    _print_output(output, json)


@click.command(help=EXPORT.description)
@options.RUN
@add_options(get_fields(EXPORT.config_type))
@add_file_option("--out", "The file to write.  [default: standard output]")
@options.OVERWRITE_FILE
def _export_model(run: Path, texts: Texts, out: Path | None, overwrite: bool) -> None:
    files = _execute(EXPORT, run, texts).files
    content = files.get(out.suffix.lower() if out else "", next(iter(files.values())))()
    if out is not None:
        write_file(out, content, overwrite=overwrite)
        print_message(f"Saved in {out}")
    elif not sys.stdout.isatty():
        sys.stdout.buffer.write(content.encode() if isinstance(content, str) else content)
    elif isinstance(content, str):
        print(escape_controls(content), end="")
    else:
        raise InputError(f"The format {texts['to'][-1]} is binary: name a file with `out`.")


@click.command(help=REPORT.description)
@options.RUN
@add_options(get_fields(REPORT.config_type))
@add_file_option("--out", "The file to write.  [default: RUN/report.html]")
@options.OVERWRITE_FILE
def _write_html_report(run: Path, texts: Texts, out: Path | None, overwrite: bool) -> None:
    (render_report,) = _execute(REPORT, run, texts).files.values()
    # The run's own report is always replaced.
    path = out or run / directory.REPORT
    write_file(path, render_report(), overwrite=overwrite or out is None)
    print_message(f"Saved in {path}")


def _execute(action: RunAction, run: Path, texts: Texts) -> ActionOutput:
    config = action.config_type.from_texts(texts)
    return execute_action(action, RunDirectory.open(run), config, print_message, spell_flags)


def _print_output(output: ActionOutput, as_json: bool) -> None:
    from formulant.report.text import render_blocks
    from formulant.tables import write_csv

    if as_json:
        print_json(output.document or (concatenate_chunks(output.chunks) if output.chunks else {}))
    elif text := render_blocks(output.blocks, spell_flags):
        print(escape_controls(text))
    else:
        for index, chunk in enumerate(output.chunks or ()):
            write_csv(sys.stdout, chunk, header=not index)


def _write_output(output: ActionOutput, out: Path, overwrite: bool) -> None:
    from formulant.tables.names import join_words

    if (suffix := out.suffix.lower()) not in (files := list_files(output)):
        raise InputError(f"`out` must end in {join_words(list(files), 'or')}, got {out.name!r}.")
    write_file(out, files[suffix](), overwrite=overwrite)
    print_message(f"Saved in {out}")
