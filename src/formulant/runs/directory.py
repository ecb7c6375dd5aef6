"""Reading and writing a run directory."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import structs

from formulant.config import Config
from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.files import (
    Writer,
    delete_file,
    is_draft,
    stage_files,
    translate_write_errors,
    write_atomically,
)
from formulant.runs.commands import format_resume_command
from formulant.runs.documents import make_json_writer, read_json
from formulant.runs.manifest import (
    FORMAT,
    FormatHeader,
    Manifest,
    Provenance,
    RunState,
    migrate_settings,
)

if TYPE_CHECKING:
    from formulant.models.protocol import Result
    from formulant.tables import Schema, Table

MANIFEST = "manifest.json"
STATE = "state.json"
RESULT = "result.json"
DATA = "data.parquet"
JOURNAL = "journal.bin"
REPORT = "report.html"
_LOCK = ".lock"
_REPLACEMENT = ".replacement"
_RUN_FILES = (STATE, RESULT, DATA, JOURNAL)


class RunDirectory:
    """Get one from `reserve` to write a new run, or from `open` to read or continue one."""

    def __init__(self, path: Path, *, overwrite: bool = False, is_numbered: bool = False) -> None:
        self.path = path
        self.is_stored = False
        """False for a reserved directory until the new run is in it."""
        self._overwrite = overwrite
        self._is_numbered = is_numbered

    @classmethod
    def reserve(
        cls, out: str | os.PathLike[str] | None, *, overwrite: bool = False, data: str = "data"
    ) -> RunDirectory:
        """Check that a run may be written to `out`, before any work is spent on it.

        Without `out`, the run takes the first free name made from that of the file `data`:
        `lake.run`, `lake-2.run` and so on. Nothing is written yet.
        """
        if out is None:
            stem = Path(data.removesuffix(".gz")).stem.strip("-.") or "data"
            return cls(Path(stem), is_numbered=True)
        directory = cls(Path(out), overwrite=overwrite)
        with translate_write_errors(directory.path):
            directory._list_replaced_files()
        return directory

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> RunDirectory:
        directory = cls(Path(path))
        if not (directory.path / MANIFEST).is_file():
            reason = f"it has no {MANIFEST}" if directory.path.exists() else "it does not exist"
            similar = Path(f"{str(directory.path).removesuffix(directory.path.suffix)}.run")
            suggestion = f" Did you mean {similar}?" if (similar / MANIFEST).is_file() else ""
            raise InputError(f"{path} is not a run directory: {reason}.{suggestion}")
        header = read_json(directory.path / MANIFEST, FormatHeader)
        if header.format > FORMAT:
            raise InputError(f"{path} is from Formulant {header.version}. Upgrade to open it.")
        directory.is_stored = True
        return directory

    @property
    def manifest(self) -> Manifest:
        manifest = read_json(self.path / MANIFEST, Manifest)
        settings = migrate_settings(manifest.provenance.settings)
        return structs.replace(
            manifest, provenance=structs.replace(manifest.provenance, settings=settings)
        )

    @property
    def has_table(self) -> bool:
        return DATA in self.manifest.files and (self.path / DATA).exists()

    @property
    def has_result(self) -> bool:
        return RESULT in self.manifest.files

    @property
    def has_state(self) -> bool:
        return self.is_stored and STATE in self.manifest.files

    @property
    def is_unfinished(self) -> bool:
        """Whether tasks remain. Any result is then that of the finished tasks."""
        return JOURNAL in self.manifest.files

    @property
    def unfinished_notice(self) -> str:
        state = "its result is partial" if self.has_result else "has no result yet"
        command = format_resume_command(self.path)
        return f"{self.path} is unfinished, and {state}. To finish it: {command}"

    @property
    def is_replacing(self) -> bool:
        """Whether it still holds an earlier run, which the first write replaces."""
        return not self.is_stored and not self._is_numbered and (self.path / MANIFEST).exists()

    def get_replacement(self) -> RunDirectory:
        """Return the subdirectory where a run that overwrites this one waits for its result."""
        replacement = RunDirectory(self.path / _REPLACEMENT, overwrite=True)
        replacement.is_stored = self.is_stored and (replacement.path / MANIFEST).exists()
        return replacement

    def read_result[ResultType](self, result_type: type[ResultType]) -> ResultType:
        if self.is_unfinished and not self.has_result:
            raise InputError(self.unfinished_notice)
        return read_json(self.path / RESULT, result_type)

    def read_state(self) -> RunState:
        """Return the stored state; for a run without one, the settings of its manifest."""
        if self.has_state:
            try:
                state = read_json(self.path / STATE, RunState)
                return structs.replace(state, settings=migrate_settings(state.settings))
            except InputError:
                if self.has_state:  # otherwise another process has just finished the run
                    raise
        return RunState(self.manifest.provenance.settings)

    def read_config[ConfigType: Config](self, config_type: type[ConfigType]) -> ConfigType:
        try:
            return msgspec.convert(self.read_state().settings, config_type)
        except msgspec.ValidationError as error:
            raise InputError(f"The settings of {self.path} cannot be read: {error}") from error

    def read_table(self, schema: Schema | None = None) -> Table:
        """Return the stored columns; without `schema`, exactly as the training had them."""
        import numpy as np

        from formulant.tables import Schema, read_table

        if not self.has_table:
            raise InputError(f"{self.path} holds no copy of its data.")
        state = self.read_state()
        if schema is not None:
            return read_table(self.path / DATA, schema)
        if state.schema is None:
            # The copy is already cleaned, so no missing-value code may be inferred.
            return read_table(self.path / DATA, config=ReadConfig(missing=("none",)))
        table = read_table(self.path / DATA, msgspec.convert(state.schema, Schema))
        row_numbers = np.array(state.row_numbers) if state.row_numbers else table.row_numbers
        return replace(table, notes=state.notes, row_numbers=row_numbers)

    def read_columns(self, schema: Schema) -> Table | None:
        """Return these stored columns, or None if the run has no data or not all of them."""
        with suppress(InputError):
            return self.read_table(schema)
        return None

    def write(
        self,
        kind: str,
        provenance: Provenance,
        *,
        result: Result | None = None,
        table: Table | None = None,
        state: RunState | None = None,
        journal: Writer | None = None,
    ) -> None:
        """Store a new run, which exists once its manifest does. With a journal it is unfinished."""
        writers = _make_writers(result, table, state) | ({JOURNAL: journal} if journal else {})
        created = datetime.now(UTC).isoformat(timespec="seconds")
        manifest = Manifest(FORMAT, get_version(), kind, created, provenance, _sort_files(writers))
        with translate_write_errors(self.path):
            if self._is_numbered:
                self.path, self._is_numbered = _create_numbered_directory(self.path), False
            replaced_files = self._list_replaced_files()
            self.path.mkdir(parents=True, exist_ok=True)
            with stage_files(self.path, {**writers, MANIFEST: make_json_writer(manifest)}):
                for name in replaced_files:
                    delete_file(self.path / name)
        self.is_stored = True
        shutil.rmtree(self.path / _REPLACEMENT, ignore_errors=True)

    def update(
        self,
        result: Result,
        *,
        table: Table | None = None,
        state: RunState | None = None,
        removed: tuple[str, ...] = (),
    ) -> None:
        """Replace files of a stored run, and delete the `removed` ones."""
        manifest = self.manifest
        if manifest.format < FORMAT and self.has_state and not self.is_unfinished:
            state = state or self.read_state()
        writers = _make_writers(result, table, state)
        files = _sort_files({*manifest.files, *writers} - {*removed})
        if files != manifest.files or manifest.format < FORMAT:
            writers[MANIFEST] = make_json_writer(
                structs.replace(manifest, format=FORMAT, files=files)
            )
        with translate_write_errors(self.path):
            write_atomically(self.path, writers)
            for name in removed:
                delete_file(self.path / name)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other writers. The system releases the lock of a killed process."""
        from filelock import FileLock, Timeout

        with translate_write_errors(self.path):
            try:
                lock = FileLock(self.path / _LOCK, thread_local=False).acquire(timeout=0)
            except Timeout:
                raise InputError(f"Another process is writing to {self.path}.") from None
        with lock:
            try:
                yield
            finally:
                # Safe while it is held: filelock does not accept a lock on an unlinked file.
                with suppress(OSError):
                    (self.path / _LOCK).unlink()

    def _list_replaced_files(self) -> list[str]:
        """Return the files of an earlier run that writing here removes, the manifest first."""
        if not self.path.exists() or (
            self.path.is_dir()
            and all(is_draft(path) or path.name == _LOCK for path in self.path.iterdir())
        ):
            return []
        try:
            earlier_files = RunDirectory.open(self.path).manifest.files
        except InputError:
            raise InputError(
                f"{self.path} exists and is not a run directory. Choose another name for the run."
            ) from None
        if JOURNAL in earlier_files and not self._overwrite:
            raise InputError(
                f"{self.path} holds an unfinished run. Choose another name, replace it with "
                f"`overwrite`, or finish it: {format_resume_command(self.path)}"
            )
        if not self._overwrite:
            raise InputError(
                f"{self.path} already holds a run. Choose another name, or replace it with "
                "`overwrite`."
            )
        return [MANIFEST, *_sort_files(earlier_files)]


def build_state(config: Config, table: Table, searches: object | None = None) -> RunState:
    """Describe a training, so that it can be prepared again from the stored `table`."""
    row_numbers = table.row_numbers
    is_subset = len(table) > 0 and (row_numbers[0], row_numbers[-1]) != (1, len(table))
    return RunState(
        settings=config.to_dict(),
        schema=table.build_schema(),
        notes=table.notes,
        row_numbers=tuple(row_numbers.tolist()) if is_subset else (),
        searches=msgspec.Raw(msgspec.json.encode(searches or [])),
    )


def get_version() -> str:
    from importlib.metadata import version

    return version("formulant")


def _make_writers(
    result: Result | None, table: Table | None, state: RunState | None
) -> dict[str, Writer]:
    documents = {STATE: state, RESULT: result}
    writers = {name: make_json_writer(value) for name, value in documents.items() if value}
    if table is not None:
        from formulant.tables import write_parquet

        writers[DATA] = partial(write_parquet, table)
    return writers


def _sort_files(names: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in _RUN_FILES if name in names)


def _create_numbered_directory(stem: Path) -> Path:
    # Creating the directory reserves its name, so runs that start together cannot collide.
    for number in count(1):
        path = Path(f"{stem}.run" if number == 1 else f"{stem}-{number}.run")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
