"""The one directory that the workbench uses. Requests name things in it, never paths."""

import ntpath
import re
from collections.abc import AsyncIterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import count
from pathlib import Path

from starlette.concurrency import run_in_threadpool

from formulant.config import OptionField
from formulant.config.common import ReadConfig
from formulant.errors import InputError
from formulant.runs import Manifest, RunDirectory
from formulant.tables import Table, read_table

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".parquet", ".arff", ".gz", *_WORKBOOK_SUFFIXES)
_MAX_STEM_LENGTH = 60


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def list_tables(self) -> list[str]:
        paths = (path for path in self.root.iterdir() if path.suffix.lower() in SUFFIXES)
        names = (path.name for path in paths if self.contains(path) and path.is_file())
        return sorted(names, key=str.casefold)

    def list_runs(self) -> dict[str, Manifest]:
        """The newest first."""
        manifests = {}
        for path in self.root.iterdir():
            with suppress(InputError, OSError):
                manifests[path.name] = self.open_run(path.name).manifest
        return dict(sorted(manifests.items(), key=lambda item: item[1].created, reverse=True))

    def get_table_path(self, name: str) -> Path:
        _check_suffix(name)
        path = self.root / name
        if path.name != name or not (self.contains(path) and path.is_file()):
            raise InputError(f"The workbench's directory has no table {name!r}.")
        return path

    def read_table(self, name: str, config: ReadConfig = ReadConfig()) -> Table:
        path = self.get_table_path(name)
        return _read_cached_table(path, config, path.stat().st_mtime_ns)

    def list_sheets(self, name: str) -> list[str]:
        from formulant.tables.formats.workbook import list_sheets

        path = self.get_table_path(name)
        return list_sheets(path) if path.suffix.lower() in _WORKBOOK_SUFFIXES else []

    def resolve_name(self, field: OptionField, name: str) -> str:
        """Return the path of the table or the run that an option names."""
        is_run = field.option.metavar == "RUN"
        return str(self.open_run(name).path if is_run else self.get_table_path(name))

    def rename_item(self, path: Path, name: str) -> Path:
        """Rename a table or a run. It keeps its suffix, and never replaces another."""
        stem = name.removesuffix(path.suffix).strip()
        if not stem or stem != _clean_stem(stem) or ntpath.isreserved(stem):
            raise InputError(
                f"A name has 1 to {_MAX_STEM_LENGTH} letters, digits, spaces, dots and hyphens,"
                f" and starts and ends with a letter or a digit, got {name!r}."
            )
        target = self.root / f"{stem}{path.suffix}"
        if target.is_symlink() or (target.exists() and not target.samefile(path)):
            raise InputError(f"{target.name} exists. Choose another name.")
        return path.rename(target)

    def open_run(self, name: str) -> RunDirectory:
        path = self.root / name
        if path.name != name or not self.contains(path):
            raise InputError(f"The workbench's directory has no run {name!r}.")
        directory = RunDirectory.open(path)
        if not all(self.contains(file) for file in path.rglob("*") if file.is_symlink()):
            raise InputError(f"{name} has a link that leads out of the workbench's directory.")
        return directory

    def iter_free_names(self, stem: str, suffix: str) -> Iterator[str]:
        """`lake.run`, `lake-2.run` and so on, less those that are taken."""
        stem = _clean_stem(stem) or "data"
        for number in count(1):
            path = self.root / f"{stem}{f'-{number}' * (number > 1)}{suffix}"
            if not path.exists() and not path.is_symlink():
                yield path.name

    async def store_upload(self, name: str, content: AsyncIterable[bytes]) -> str:
        """Store a table, and return the free name that it got. An unreadable file is deleted."""
        _check_suffix(name)
        path = self.root / next(self.iter_free_names(Path(name).stem, Path(name).suffix))
        file = path.open("xb")
        try:
            with file:
                async for chunk in content:
                    file.write(chunk)
            await run_in_threadpool(self.read_table, path.name)
        except BaseException as error:
            # The table's page can solve a problem whose message names an option for reading.
            if not any(f"`{option}" in str(error) for option in ReadConfig.get_fields()):
                path.unlink()
                raise
        return path.name

    def contains(self, path: Path) -> bool:
        return path.exists() and self.root in path.resolve().parents


def _clean_stem(stem: str) -> str:
    return re.sub(r"[^\w .-]", "_", stem)[:_MAX_STEM_LENGTH].strip(" .-")


def _check_suffix(name: str) -> None:
    if Path(name).suffix.lower() not in SUFFIXES:
        raise InputError(f"The name of a table ends in one of {', '.join(SUFFIXES)}: not {name!r}.")


@lru_cache(maxsize=3)  # a table with all its rows, and with the last two filters
def _read_cached_table(path: Path, config: ReadConfig, modified_ns: int) -> Table:
    return read_table(path, config=config)
