"""Limits BLAS to one thread. More are slower on small matrices, and oversubscribe task threads."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

_lock, _limits, _active_controllers = threading.Lock(), ExitStack(), list[ThreadpoolController]()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Set the process-wide limit until the last of any overlapping blocks exits."""
    with _lock:
        controller = _get_controller(len(sys.modules))
        if controller not in _active_controllers:
            _limits.enter_context(controller.limit(limits=1, user_api="blas"))
        _active_controllers.append(controller)
    try:
        yield
    finally:
        with _lock:
            _active_controllers.remove(controller)
            if not _active_controllers:
                _limits.close()


@lru_cache(maxsize=1)
def _get_controller(module_count: int) -> ThreadpoolController:
    """Scan for libraries, which takes milliseconds. Only an import (SciPy's, say) can add one."""
    return ThreadpoolController()
