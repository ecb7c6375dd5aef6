"""Atomic writes: after a crash or a full disk, a file has its old content or all of the new."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

from formulant.errors import InputError

Writer = Callable[[Path], object]

# In seconds. Windows refuses to replace or delete a file that a reader or a virus scanner has open,
# and to open one that is being replaced.
_RETRY_DELAYS = (0.01, 0.05, 0.2, 0.5, 1.0, 3.0) if os.name == "nt" else ()


def read_file(path: Path) -> bytes:
    """Read a file that another process may be replacing."""
    return _retry_while_in_use(path.read_bytes)


def delete_file(path: Path) -> None:
    """Delete a file, if it exists, that another process may be reading."""
    _retry_while_in_use(partial(path.unlink, missing_ok=True))


def write_file(path: str | os.PathLike[str], content: str | bytes, *, overwrite: bool) -> None:
    """Write a file that the user named. Text is encoded as UTF-8."""
    path, data = Path(path), content.encode() if isinstance(content, str) else content
    with translate_write_errors(path):
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Name another file, or replace it with `overwrite`.")
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # a device or a pipe must not be replaced
            return
        target = path.resolve()
        write_atomically(target.parent, {target.name: lambda draft: draft.write_bytes(data)})


def write_atomically(directory: Path, writers: Mapping[str, Writer]) -> None:
    """Write every file in full under a temporary name, and then rename them in order."""
    with stage_files(directory, writers):
        pass


@contextmanager
def stage_files(directory: Path, writers: Mapping[str, Writer]) -> Iterator[None]:
    """As `write_atomically`, with the block run between the writing and the renaming."""
    drafts = {name: directory / f".{uuid4().hex}.draft" for name in writers}
    try:
        for name, write in writers.items():
            write(drafts[name])
            with drafts[name].open("rb+") as draft:
                os.fsync(draft.fileno())
            with suppress(OSError):  # there is no earlier file, or the file system has no modes
                shutil.copymode(directory / name, drafts[name])
        yield
        for name, path in drafts.items():
            _retry_while_in_use(partial(path.replace, directory / name))
    finally:
        for path in drafts.values():
            path.unlink(missing_ok=True)


def _retry_while_in_use[Value](operation: Callable[[], Value]) -> Value:
    for delay in _RETRY_DELAYS:
        with suppress(PermissionError):
            return operation()
        time.sleep(delay)
    return operation()


def is_draft(path: Path) -> bool:
    """Whether `path` is a temporary file that a killed process left behind."""
    return path.match(".*.draft")


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise an `OSError` of the block as an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error
