"""Compile the kernels of a package, or load them from the cache, before any timing starts."""

import gc
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from formulant.jit.cache import get_kernels, is_cached

_logger = logging.getLogger(__name__)


@dataclass
class WarmUp:
    """Calls `call_kernels`, which calls every kernel of `package`, once in a process."""

    package: ModuleType
    call_kernels: Callable[[], None]
    subject: str
    is_parallel: bool = False
    """Whether two processes compile. `call_kernels` must then not depend on what kernels do."""
    _is_done: bool = field(default=False, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def prepare_kernels(self, on_compile: Callable[[], None] | None = None) -> bool:
        """Return whether kernels had to be compiled. Those that `on_compile` calls go first."""
        with self._lock, ExitStack() as stack:
            if self._is_done:
                return False
            if must_compile := not is_cached(self.package):
                _logger.info("Compiling %s for this machine. It happens once.", self.subject)
                if self.is_parallel and (os.process_cpu_count() or 1) > 1:
                    directory = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
                    stack.enter_context(_compile_exclusively(self.package, directory))
                    stack.callback(stack.enter_context(self._start_compiler(directory)).kill)
                if on_compile:
                    on_compile()
            self.call_kernels()
            self._is_done = True
            return must_compile

    def _start_compiler(self, lock_directory: str) -> subprocess.Popen[bytes]:
        """Start filling the cache from the last kernel backward, so that the two processes meet.

        A thread would not help, since Numba compiles under a global lock.
        """
        request = pickle.dumps((self.package.__name__, self.call_kernels, lock_directory)).hex()
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, request],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # the calling process reports the same error
        )


@contextmanager
def _compile_exclusively(package: ModuleType, lock_directory: str) -> Iterator[None]:
    """Wait for a kernel that the other process is compiling, and then load it from the cache."""
    from filelock import FileLock

    def compile_under_lock(kernel: Any, signature: Any) -> Any:
        with FileLock(Path(lock_directory, f"{kernel.__module__}.{kernel.__name__}")):
            return type(kernel).compile(kernel, signature)

    kernels = get_kernels(package)
    for kernel in kernels:
        kernel.compile = partial(compile_under_lock, kernel)
    try:
        yield
    finally:
        for kernel in kernels:
            del kernel.compile


def _compile_in_reverse(
    package_name: str, call_kernels: Callable[[], None], lock_directory: str
) -> None:
    """Compile for the signatures of the calls in `call_kernels`, without running a kernel."""
    calls: list[tuple[Any, tuple[Any, ...]]] = []

    def record_call(kernel: Any, *arguments: Any) -> Callable[..., None]:
        calls.append((kernel, tuple(map(kernel.typeof_pyval, arguments))))
        return lambda *_: None

    for kernel in get_kernels(package := sys.modules[package_name]):
        kernel._compile_for_args = partial(record_call, kernel)
    call_kernels()
    with _compile_exclusively(package, lock_directory):
        for kernel, signature in reversed(dict.fromkeys(calls)):
            kernel.compile(signature)


if __name__ == "__main__":
    gc.disable()  # nearly all that the compiler allocates stays in use
    _compile_in_reverse(*pickle.loads(bytes.fromhex(sys.argv[1])))
