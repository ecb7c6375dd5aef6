"""The journal of an unfinished run: an append-only file with the result of each finished task.

A background thread writes the results, so no task waits for the disk, and a quick run ends before
anything is written.
"""

import logging
import os
import struct
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from formulant.errors import INTERRUPTIONS, InputError
from formulant.execution.pool import Journal
from formulant.files import translate_write_errors
from formulant.runs.serialization import deserialize_value, serialize_value

logger = logging.getLogger(__name__)

_FIRST_FLUSH_SECONDS, _FLUSH_INTERVAL_SECONDS = 2.0, 1.0
_HEADER = struct.Struct("<IQI")  # the sizes of the name and the value, and their CRC-32


class FileJournal(Journal):
    """`path` is an existing journal, or a function that creates one when it is first needed."""

    def __init__(self, path: Path | Callable[[], Path]) -> None:
        self._path = path
        self._offsets: dict[str, int] = {}
        self._end_offset = 0
        self._pending: dict[str, object] = {}
        self._lock = threading.Lock()
        if isinstance(path, Path):
            self._index_entries(path)

    @property
    def path(self) -> Path | None:
        return self._path if isinstance(self._path, Path) else None

    def put(self, name: str, value: object) -> None:
        with self._lock:
            self._pending[name] = value

    def get[Value](self, name: str, value_type: type[Value]) -> Value | None:
        if self.path is None or name not in self._offsets:
            return None
        try:
            with self.path.open("rb") as file:
                file.seek(self._offsets[name])
                entry = _read_entry(file)
            return deserialize_value(entry[1], value_type) if entry else None
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path} cannot be read: {error}") from error

    @contextmanager
    def record(self) -> Iterator[None]:
        """Flush periodically while the block runs, and at once if it is interrupted."""
        stop_event = threading.Event()

        def flush_periodically() -> None:
            delay = _FIRST_FLUSH_SECONDS
            while not stop_event.wait(delay) and self.flush():
                delay = _FLUSH_INTERVAL_SECONDS

        thread = threading.Thread(target=flush_periodically, daemon=True)
        thread.start()
        try:
            try:
                yield
            finally:
                stop_event.set()
                thread.join()
        except (*INTERRUPTIONS, MemoryError):
            self.flush()
            raise

    def flush(self) -> bool:
        """Write the pending results. Return False, with a warning in the log, if that fails."""
        with self._lock:
            entries, self._pending = self._pending, {}
        if not entries:
            return True
        try:
            if not isinstance(self._path, Path):
                self._path = self._path()
            with translate_write_errors(self._path.parent):
                self._end_offset = append_entries(self._path, self._end_offset, entries.items())
        except InputError as error:
            with self._lock:
                self._pending = entries | self._pending
            logger.warning("The latest finished tasks are not saved. %s", error)
            return False
        return True

    def _index_entries(self, path: Path) -> None:
        """Stop at the first truncated or corrupt entry: the tasks from there on are repeated."""
        try:
            with path.open("rb") as file:
                while entry := _read_entry(file):
                    self._offsets[entry[0]], self._end_offset = self._end_offset, file.tell()
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def append_entries(path: Path, offset: int, entries: Iterable[tuple[str, object]]) -> int:
    """Write after the last complete entry, which ends at `offset`. Return the new end."""
    with path.open("ab") as file:
        file.truncate(offset)
        for name, value in entries:
            key, payload = name.encode(), serialize_value(value)
            header = _HEADER.pack(len(key), len(payload), _compute_checksum(key, payload))
            offset += sum(map(file.write, (header, key, payload)))
        file.flush()
        os.fsync(file.fileno())
    return offset


def _read_entry(file: BinaryIO) -> tuple[str, bytes] | None:
    if len(header := file.read(_HEADER.size)) < _HEADER.size:
        return None
    key_size, payload_size, checksum = _HEADER.unpack(header)
    file_size = os.fstat(file.fileno()).st_size
    if not payload_size or file.tell() + key_size + payload_size > file_size:
        return None
    key, payload = file.read(key_size), file.read(payload_size)
    is_intact = checksum == _compute_checksum(key, payload)
    return (key.decode(errors="replace"), payload) if is_intact else None


def _compute_checksum(key: bytes, payload: bytes) -> int:
    return zlib.crc32(payload, zlib.crc32(key))
