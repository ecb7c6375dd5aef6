"""Child processes that behave alike on POSIX and on Windows."""

import subprocess
import sys
from contextlib import suppress
from typing import Any

NEW_PROCESS_GROUP: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}
"""Arguments of `Popen` that keep the terminal's Ctrl-C from the child, on POSIX and on Windows."""

# Windows delivers no Ctrl-C during a wait for a process. On POSIX a timeout would add latency.
_WAIT_TIMEOUT_SECONDS = 0.2 if sys.platform == "win32" else None


def wait_interruptibly(process: subprocess.Popen[bytes]) -> int:
    """Return the exit status of `process`."""
    while True:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(_WAIT_TIMEOUT_SECONDS)
