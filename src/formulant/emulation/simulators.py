"""Simulators: a Python function, or a command that runs in a separate directory."""

import hashlib
import inspect
import json
import math
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, Protocol

import msgspec

from formulant.emulation.caller import call_function
from formulant.emulation.space import Design, format_value
from formulant.errors import InputError
from formulant.execution.processes import NEW_PROCESS_GROUP, wait_interruptibly
from formulant.files import translate_write_errors, write_file
from formulant.formula.names import suggest_name
from formulant.tables import ColumnSchema, Schema, read_table
from formulant.tables.names import format_list

_FIELD = re.compile(r"\{\{\s*([^{}]+?)\s*\}\}")
_STDOUT, _STDERR, _RETURN_VALUE = "stdout.txt", "stderr.txt", "outputs.json"
_TAIL_LENGTH = 2000  # of a failed run's output, as recorded in the ledger
_SUPERVISOR, _CALLER = (Path(__file__).with_name(name) for name in ("supervisor.py", "caller.py"))
_CALLER_FIELD = "{{caller}}"


class RunError(Exception):
    """A run gave no result. The study continues."""


class Simulator(Protocol):
    default_jobs: ClassVar[int | None]
    """The number of concurrent runs unless one is requested; None for one per core."""

    @property
    def identity(self) -> dict[str, Any]:
        """The parts of it whose change invalidates earlier runs."""

    def run(self, design: Design, seed: int, directory: Path) -> dict[str, float]: ...

    def stop(self) -> None:
        """Terminate the runs in progress."""


class OutputReader(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where a command leaves an output. By default, in JSON on its standard output."""

    file: str | None = None
    key: str | None = None
    """In JSON a key, or keys joined by dots. By default the output's name."""
    column: str | None = None
    """In CSV. By default the output's name, if the file's name ends in .csv or .tsv."""
    pattern: str | None = None
    """A regular expression whose group is the number. The last match or row counts."""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.key, self.column, self.pattern))) > 1:
            raise ValueError("Give one of key, column and pattern")

    def read_value(self, name: str, directory: Path, is_only: bool) -> Any:
        """Read the output `name`. A bare number is accepted if it `is_only` in its file."""
        path, key = directory / (self.file or _STDOUT), self.key or name
        if self.pattern:
            matches = re.findall(self.pattern, path.read_text("utf-8", "replace"), re.MULTILINE)
            if not matches:
                raise ValueError(f"nothing in {path.name} matches {self.pattern}")
            return matches[-1]
        if self.column or path.suffix.lower() in (".csv", ".tsv"):
            key = self.column or key
            return read_table(path, Schema((ColumnSchema(key, "number"),)))[key][-1]
        document = _read_last_json(path)
        if not isinstance(document, dict | list):
            if is_only:
                return document
            raise ValueError(f"{path.name} holds one value, but there are several outputs")
        for step in [key] if key in document else key.split("."):
            document = (
                document[int(step)] if isinstance(document, list) else _get_item(document, step)
            )
        return document


def _read_last_json(path: Path) -> Any:
    """Parse the whole file or, among lines of a log, the last object that starts a line."""
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), "replace")
    with suppress(ValueError):
        return json.loads(text)
    document, end = None, 0
    for start in (match.start() for match in re.finditer(r"^\{", text, re.MULTILINE)):
        if start >= end:
            try:
                document, end = json.JSONDecoder().raw_decode(text, start)
            except ValueError:
                document = None  # An earlier object may be a report of progress, not the result.
    if document is None:
        raise ValueError(f"{path.name} has no JSON. For other text, give the output a pattern.")
    return document


def _get_item(document: Mapping[str, Any], key: str) -> Any:
    if isinstance(document, Mapping) and key not in document:
        raise ValueError(
            f"the keys are {format_list(document, max_items=20) or 'none'}, without {key!r}."
        )
    return document[key]


@dataclass(frozen=True)
class FunctionSimulator:
    """Called in this process, with the run's `seed` if it has a parameter of that name."""

    default_jobs: ClassVar[int | None] = 1  # the function may not be thread-safe

    function: Callable[..., Any]
    outputs: tuple[str, ...] = ()

    @property
    def identity(self) -> dict[str, Any]:
        function = self.function
        bound: dict[int | str, Any] = {}
        if isinstance(function, partial):
            bound = dict(enumerate(function.args)) | function.keywords
            function = function.func
        # The repr of other objects holds their address, which differs between processes.
        scalars = {str(k): repr(v) for k, v in bound.items() if isinstance(v, int | float | str)}
        try:
            return {"function": [inspect.getsource(function), scalars]}
        except OSError, TypeError:
            return {
                "function": [getattr(function, "__qualname__", type(function).__name__), scalars]
            }

    def run(self, design: Design, seed: int, directory: Path) -> dict[str, float]:
        try:
            returned = call_function(self.function, design, seed)
            if not isinstance(returned, Mapping):
                unnamed = next(n for n in ("y" + "_" * k for k in count()) if n not in design)
                returned = {(*self.outputs, unnamed)[0]: returned}
            names = self.outputs or [name for name in returned if name not in [*design, "seed"]]
            return {str(name): _to_finite_number(name, _get_item(returned, name)) for name in names}
        except Exception as error:
            raise RunError(f"{type(error).__name__}: {error}") from error

    def stop(self) -> None:
        pass


@dataclass(frozen=True)
class CommandSimulator:
    """No shell is involved. `{{NAME}}` in an argument or the template is an input or `seed`."""

    default_jobs: ClassVar[int | None] = None

    arguments: tuple[str, ...]
    study_directory: Path
    """The study file's directory, for which an argument says `{{here}}`."""
    readers: dict[str, OutputReader]
    template: tuple[str, str] | None = None
    """The name and the text of the configuration file."""
    time_limit: float | None = None
    _supervisors: set[subprocess.Popen[bytes]] = field(default_factory=set)
    _stop_requests: list[bool] = field(default_factory=list)

    @classmethod
    def from_function(
        cls, name: str, study_directory: Path, outputs: list[str], time_limit: float | None
    ) -> CommandSimulator:
        """Call a function in a subprocess, which isolates crashes and can be timed out."""
        file, _, function = name.rpartition(":")
        if not file.endswith(".py") or not function.isidentifier():
            raise InputError(f'Name the function as in "model.py:simulate", not {name!r}.')
        (study_directory / file).stat()
        arguments = _CALLER_FIELD, file, function, "{{seed}}"
        return cls(
            arguments,
            study_directory,
            dict.fromkeys(outputs, OutputReader(_RETURN_VALUE)),
            None,
            time_limit,
        )

    @property
    def identity(self) -> dict[str, Any]:
        files = [
            hashlib.sha256(path.read_bytes()).hexdigest()
            for path in self._find_program_files().values()
        ]
        return {"command": self.arguments, "template": self.template, "program": files}

    def validate(self, inputs: list[str]) -> None:
        used = _FIELD.findall("\n".join([*self.arguments, *(self.template or ())]))
        known = [*inputs, *self._build_fields({}, 0)]
        if unknown_names := [name for name in used if name not in known]:
            advice = suggest_name(unknown_names[0], known)
            raise InputError(f"There is no input for {{{{{unknown_names[0]}}}}}. {advice}")
        if unused := [name for name in inputs if name not in used]:
            raise InputError(f"Neither the command nor its template has {{{{{unused[0]}}}}}.")
        for name, reader in self.readers.items():
            if reader.pattern and re.compile(reader.pattern).groups != 1:
                raise InputError(f"The pattern of {name!r} needs one group, around the number.")

    def run(self, design: Design, seed: int, directory: Path) -> dict[str, float]:
        shutil.rmtree(directory, ignore_errors=True)  # the files of an interrupted attempt
        with translate_write_errors(directory):
            directory.mkdir(parents=True)
        fields = self._build_fields(design, seed)

        def fill_fields(text: str) -> str:
            return _FIELD.sub(lambda match: format_value(fields[match[1]]), text)

        write_file(directory / "inputs.json", json.dumps(design), overwrite=True)
        if self.template:
            write_file(directory / self.template[0], fill_fields(self.template[1]), overwrite=True)
        files = self._find_program_files()
        arguments = [
            str(files.get(i) or fill_fields(text)) for i, text in enumerate(self.arguments)
        ]
        python = [sys.executable, "-P"] if self.arguments[0] == _CALLER_FIELD else []
        status = self._run_supervised([*python, *arguments], directory)
        try:
            if status:
                raise RunError(f"It ended with status {status}.")
            return {name: self._read_output(name, directory) for name in self.readers}
        except RunError as error:
            log_paths = (directory / name for name in (_STDOUT, _STDERR))
            tails = (
                path.read_text("utf-8", "replace")[-_TAIL_LENGTH:].strip() for path in log_paths
            )
            raise RunError("\n".join(filter(None, [str(error), *tails]))) from None

    def stop(self) -> None:
        self._stop_requests.append(True)
        for supervisor in list(self._supervisors):
            if supervisor.stdin:
                supervisor.stdin.close()
            supervisor.wait()

    def _build_fields(self, design: Design, seed: int) -> dict[str, Any]:
        return {
            # Windows accepts forward slashes, and in JSON or TOML a backslash starts an escape.
            "here": self.study_directory.as_posix(),
            "python": Path(sys.executable).as_posix(),
            "caller": _CALLER,
            "seed": seed,
        } | design

    def _run_supervised(self, arguments: list[str], directory: Path) -> int:
        with (
            (directory / _STDOUT).open("wb") as stdout,
            (directory / _STDERR).open("wb") as stderr,
            subprocess.Popen(
                [sys.executable, "-P", _SUPERVISOR, str(self.time_limit or 0), *arguments],
                cwd=directory,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                **NEW_PROCESS_GROUP,
            ) as supervisor,
        ):
            self._supervisors.add(supervisor)
            try:
                status = 1 if self._stop_requests else wait_interruptibly(supervisor)
            finally:
                self._supervisors.discard(supervisor)
        if status and self._stop_requests:
            raise KeyboardInterrupt  # A terminated run has not failed: it stays pending.
        return status

    def _find_program_files(self) -> dict[int, Path]:
        """Find the program and its script beside the study file, by their argument indices."""
        generated = [reader.file for reader in self.readers.values()] + [*(self.template or ())[:1]]
        named = [(n, text) for n, text in enumerate(self.arguments[:2]) if text not in generated]
        paths = {n: self.study_directory / text.removeprefix("{{here}}/") for n, text in named}
        return {n: path for n, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113

    def _read_output(self, name: str, directory: Path) -> float:
        reader = self.readers[name]
        is_only = [other.file for other in self.readers.values()].count(reader.file) == 1
        try:
            return _to_finite_number(name, reader.read_value(name, directory, is_only))
        except (OSError, ValueError, LookupError, TypeError, InputError) as error:
            raise RunError(f"{name} cannot be read: {error}") from None


def _to_finite_number(name: str, value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(f"{name} is {number}")
    return number
