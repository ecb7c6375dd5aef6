"""The commands that repeat a run of the workbench. They are kept in its directory."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from formulant.errors import InputError
from formulant.files import write_atomically
from formulant.runs import RunDirectory
from formulant.runs.documents import make_json_writer, read_json

_FILE_NAME = "commands.json"


class History(msgspec.Struct):
    created: str
    """That of the run: another may have overwritten it since."""
    commands: list[list[str]] = msgspec.field(default_factory=list)
    form: dict[str, list[str]] = msgspec.field(default_factory=dict)
    """The submitted form, from which a similar run can be started."""
    notice: str = ""
    """What the last command did to the user's pick."""


def read_history(directory: RunDirectory) -> History:
    created = directory.manifest.created
    with suppress(InputError):
        history = read_json(directory.path / _FILE_NAME, History)
        if history.created == created:
            return history
    return History(created)


def record_command(
    directory: RunDirectory,
    arguments: Sequence[str],
    form: dict[str, list[str]] | None = None,
    notice: str = "",
) -> None:
    history = read_history(directory)
    if history.commands and history.commands[-1][0] == arguments[0] == "show":
        history.commands.pop()  # only the last of several picks counts
    history.commands.append(list(arguments))
    history.form, history.notice = form or history.form, notice
    _write_history(directory, history)


def rename_in_history(directory: RunDirectory, old_name: str, new_name: str) -> None:
    """Keep the commands and the form valid after a table or a run is renamed."""

    def rename(argument: str) -> str:
        flag = argument.partition("=")[0] + "=" if argument.startswith("--") else ""
        return flag + new_name if argument == flag + old_name else argument

    history = read_history(directory)
    commands = [list(map(rename, arguments)) for arguments in history.commands]
    form = {key: list(map(rename, values)) for key, values in history.form.items()}
    if commands != history.commands:
        _write_history(directory, History(history.created, commands, form, history.notice))


def _write_history(directory: RunDirectory, history: History) -> None:
    write_atomically(directory.path, {_FILE_NAME: make_json_writer(history)})
