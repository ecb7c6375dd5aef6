"""The `formulant` command. Most commands are derived from the kinds of run and the actions.

`--help` loads every module here, so a command imports what it needs inside its function.
"""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Any

import click

import formulant
from formulant.cli import actions, emulation, stored_runs, training
from formulant.cli.output import log_to_stderr, print_message
from formulant.errors import DataWarning, InputError

_EXIT_OUT_OF_MEMORY, _EXIT_BAD_INPUT, _EXIT_INTERRUPTED = 1, 2, 130
# Importing and compiling allocate many objects that stay in use, which Python would keep scanning.
_GC_THRESHOLD = 100_000


def main(arguments: Sequence[str] | None = None) -> None:
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # collecting Numba's objects at exit would take half a second
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a locale may lack "R²" or a column's name
    # A result has its notes already; `compare` would repeat them for every fold.
    with log_to_stderr(), warnings.catch_warnings(action="ignore", category=DataWarning):
        # On Windows, Click would expand the `*` of a formula as a file pattern, even in quotes.
        build_app()(arguments, prog_name="formulant", windows_expand_args=False)


def build_app() -> click.Group:
    commands = training.build_training_commands() | {
        "emulate": emulation.run_study,
        "show": stored_runs.show_result,
        **actions.build_action_commands(),
        "refit": training.refit_constants,
        "resume": training.resume_run,
        "ui": stored_runs.open_workbench,
    }
    app = _CommandGroup(
        commands=commands,
        help=formulant.__doc__,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    add_version = click.version_option(
        package_name="formulant", message="%(version)s", help="Print the version."
    )
    return add_version(app)


class _CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of a user's work, where Click would sort them

    def invoke(self, ctx: click.Context) -> Any:
        """End with one message and an exit status, in place of a traceback."""
        try:
            return super().invoke(ctx)
        except InputError as error:
            lines, status = [f"Error: {error}", *getattr(error, "__notes__", [])], _EXIT_BAD_INPUT
        except KeyboardInterrupt as interruption:
            lines, status = getattr(interruption, "__notes__", []), _EXIT_INTERRUPTED
        except MemoryError:
            lines = ["Error: Out of memory. Use fewer rows or columns, or a larger machine."]
            status = _EXIT_OUT_OF_MEMORY
        for line in lines:
            print_message(line)
        raise click.exceptions.Exit(status)
