"""Results go to standard output, and everything else to standard error."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from formulant.api.actions import RUN_ACTIONS
from formulant.config import Config, spell_options
from formulant.registry import RUN_KINDS
from formulant.runs import RunDirectory, RunKind
from formulant.runs.documents import encode_json

if TYPE_CHECKING:
    from formulant.models.protocol import Result

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# The options that are not fields of a config.
_COMMAND_OPTIONS = ("ensemble", "jobs", "keep", "next", "out", "overwrite", "results", "scheduler")


def spell_flags(text: str) -> str:
    """Write each reference to an option as it is typed on the command line."""

    def spell(name: str, value: str | None) -> str | None:
        flag = _collect_flags().get(name)
        if flag is None or value is None:
            return flag
        return (
            f"{flag} {value}" if re.fullmatch(r'[\w.,:=+-]+|".*"', value) else f'{flag} "{value}"'
        )

    return spell_options(text, spell)


def escape_controls(text: str) -> str:
    """Escape control characters, so that a name from a file cannot command the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_message(message: str) -> None:
    print(escape_controls(spell_flags(message)), file=sys.stderr, flush=True)


def print_json(document: object) -> None:
    print(encode_json(document).decode(), end="")


def print_result(
    kind: RunKind, result: Result, as_json: bool, saved_in: RunDirectory | None = None
) -> None:
    if as_json:
        document = result.to_dict() | ({"run": str(saved_in.path)} if saved_in else {})
        if "notes" in document:
            document["notes"] = list(map(spell_flags, document["notes"]))
        print_json(document)
    else:
        from formulant.report.text import render_text

        text = render_text(kind.get_report_type()(result), spell_flags)
        print(escape_controls(text), flush=True)
    if saved_in:
        print_message(f"Saved in {saved_in.path}")


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print the library's progress messages and warnings."""
    logger, handler = logging.getLogger("formulant"), _MessageHandler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


@cache
def _collect_flags() -> dict[str, str]:
    flags = {name: f"--{name}" for name in _COMMAND_OPTIONS}
    config_types: list[type[Config]] = [action.config_type for action in RUN_ACTIONS.values()]
    config_types += [kind.config_type for kind in RUN_KINDS.values()]
    for config_type in config_types:
        for name, field in config_type.get_fields().items():
            flags[name] = name.upper() if field.option.is_positional else field.flags[0]
    return flags
