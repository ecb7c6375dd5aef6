"""The disk cache of compiled kernels.

It replaces Numba's, which misses changes to a kernel's callees, is keyed on the installation path,
and raises on a damaged file or a full disk. There is one directory for each module and cache key,
and in it one checksummed file for each kernel and signature. A wheel carries such directories too.
"""

import hashlib
import logging
import os
import pickle
import re
import shutil
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numba
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from formulant.files import is_draft, write_atomically
from formulant.jit.simd import SIMD_WIDTH
from formulant.jit.targets import Target, list_supported_targets

BUNDLE_DIRECTORY = Path(__file__).with_name("bundle")
"""The read-only cache of an installed wheel."""

_MAX_UNUSED_SECONDS = 30 * 24 * 3600
_CHECKSUM_SIZE = 4
_DIRECTORY_NAME = re.compile(r"[\w.]+-[0-9a-f]{16}")
# Matches module-level imports. Parsing the sources with `ast` would slow every start-up.
_IMPORT = re.compile(rb"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)

_logger = logging.getLogger(__name__)
_dispatchers: list[Any] = []


def attach_cache(dispatcher: Any) -> Any:
    """Make a Numba dispatcher load and save its machine code in the cache, and return it."""
    function = dispatcher.py_func
    directories = _list_module_directories(function.__module__, dispatcher.targetctx.codegen())
    dispatcher._cache = _KernelCache(directories, function.__name__)
    _dispatchers.append(dispatcher)
    return dispatcher


def get_kernels(package: ModuleType) -> list[Any]:
    """Return the kernels that the imported modules of `package` define."""
    prefix = f"{package.__name__}."
    return [kernel for kernel in _dispatchers if f"{kernel.__module__}.".startswith(prefix)]


def is_cached(package: ModuleType) -> bool:
    """Return whether every kernel of `package` is in memory or has an intact cache file."""
    return all(kernel.signatures or kernel._cache.has_entry() for kernel in get_kernels(package))


def list_cache_files(package: ModuleType) -> list[Path]:
    """Return the files of the kernels of `package` that match this process's sources and target."""
    return [path for kernel in get_kernels(package) for path in kernel._cache.list_files()]


class _KernelCache(NullCache):
    """The cache of one kernel. An I/O error or a damaged file is a cache miss.

    It reads from all of `directories`, and writes to the first.
    """

    def __init__(self, directories: Sequence[Path], kernel_name: str) -> None:
        self._directories, self._kernel_name = directories, kernel_name
        self._directory = directories[0]

    @property
    def cache_path(self) -> str:
        return str(self._directory)

    def list_files(self) -> list[Path]:
        pattern = f"{self._kernel_name}-*.nbc"
        return [path for directory in self._directories for path in directory.glob(pattern)]

    def has_entry(self) -> bool:
        return any(map(_read_payload, self.list_files()))

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        name = self._get_file_name(signature)
        payloads = (_read_payload(directory / name) for directory in self._directories)
        if not (payload := next(filter(None, payloads), None)):
            return None
        with suppress(OSError):  # the cache is read-only, or the file is in the bundle
            os.utime(self._directory / name)  # postpones eviction
        # Numba's cache refreshes the whole context, which takes 0.25 s to import the compiler.
        rtsys.initialize(target_context)
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that are valid only in this process
            return
        path = self._directory / self._get_file_name(signature)
        payload = serialize.dumps(result._reduce())
        content = _compute_checksum(payload) + payload
        _evict_unused_directories(self._directory.parent)
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            write_atomically(self._directory, {path.name: lambda draft: draft.write_bytes(content)})
        except OSError as error:
            _logger.debug("Cannot write the kernel cache file %s: %s", path, error)

    def _get_file_name(self, signature: Any) -> str:
        return f"{self._kernel_name}-{_compute_digest(signature)}.nbc"


def _read_payload(path: Path) -> bytes | None:
    """Return the payload of a cache file, or None if the file is unreadable or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
    return payload if checksum == _compute_checksum(payload) else None


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_SIZE)


def _compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@cache
def _list_module_directories(module_name: str, codegen: Any) -> list[Path]:
    """Return a module's directory in the user's cache, then those of the bundle that can run here.

    Each is named after all that determines its machine code. The version of Python does not, since
    the code calls only the stable ABI.
    """
    dependencies = [module_name]
    for name in dependencies:  # grows to the transitive closure
        dependencies += sorted(_scan_module(name)[1].difference(dependencies))
    triple, cpu_name, cpu_features = codegen.magic_tuple()
    key = (
        [(name, _scan_module(name)[0]) for name in dependencies],
        (triple, getattr(sys, "abiflags", ""), numba.__version__, llvmlite.__version__),
        (bool(numba.config.BOUNDSCHECK), int(numba.config.OPT)),
    )
    root = Path(os.environ.get("FORMULANT_CACHE") or platformdirs.user_cache_dir("formulant"))
    locations = [(root, Target(cpu_name, cpu_features, SIMD_WIDTH))] + [
        (BUNDLE_DIRECTORY, target)
        for target in list_supported_targets(cpu_features)
        if target.simd_width == SIMD_WIDTH
    ]
    prefix = module_name.removeprefix("formulant.")
    return [parent / f"{prefix}-{_compute_digest((key, target))}" for parent, target in locations]


@cache
def _scan_module(module_name: str) -> tuple[str, frozenset[str]]:
    """Return the hash of a module's source, and the modules of its package that it imports."""
    path = sys.modules[module_name].__file__
    source = Path(path).read_bytes() if path else b""  # a namespace package has no file
    # What this package imports from other packages is never compiled.
    is_jit = module_name.startswith(f"{__package__}.")
    prefix = f"{__package__ if is_jit else module_name.partition('.')[0]}."
    imports = (name for name in _iterate_imported_names(source) if name.startswith(prefix))
    return hashlib.sha256(source).hexdigest(), frozenset(filter(sys.modules.get, imports))


def _iterate_imported_names(source: bytes) -> Iterator[str]:
    """Yield the qualified names in the absolute imports of `source`. Not all are modules."""
    for parent, names in _IMPORT.findall(source):
        yield parent.decode()
        for name in re.findall(rb"[\w.]+", names):
            yield (parent + b"." + name if parent else name).decode()


@cache
def _evict_unused_directories(root: Path) -> None:
    """Delete by age, not by key, so that installations of several versions can share `root`."""
    cutoff = time.time() - _MAX_UNUSED_SECONDS
    for directory in root.glob("*-*/"):
        if not _DIRECTORY_NAME.fullmatch(directory.name):
            continue
        with suppress(OSError):  # another process is evicting it, or it is read-only
            files = [path for path in directory.rglob("*") if not path.is_dir()]
            # `root` can be any directory, so one with other files is never deleted.
            is_cache = all(path.suffix in (".nbc", ".nbi") or is_draft(path) for path in files)
            if is_cache and all(path.stat().st_mtime < cutoff for path in (directory, *files)):
                shutil.rmtree(directory)
