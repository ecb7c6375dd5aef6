"""Formatting of command lines that messages suggest."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path


def format_command(arguments: Sequence[str]) -> str:
    """Format a `formulant` command, quoted for this platform's shell."""
    return " ".join(
        map(quote_for_cmd if os.name == "nt" else shlex.quote, ["formulant", *arguments])
    )


def quote_for_cmd(argument: str) -> str:
    """Quote for cmd.exe. `subprocess.list2cmdline` leaves its operators, such as `^`, bare."""
    if re.fullmatch(r"[\w./\\:+-]+", argument):
        return argument
    if argument.count("%") > 1:  # `%NAME%` is expanded even in quotes
        return "^%".join(part and quote_for_cmd(part) for part in argument.split("%"))
    # A doubled quote, unlike an escaped one, keeps what follows it quoted for cmd.exe too.
    escaped = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", argument)
    return f'"{escaped}"'


def format_resume_command(run_directory: Path, scheduler: str | None = None) -> str:
    path = str(run_directory)
    if path.startswith("-"):  # would be parsed as an option
        path = f"{os.curdir}{os.sep}{path}"
    return format_command(["resume", path, *(["--scheduler", scheduler] if scheduler else [])])
