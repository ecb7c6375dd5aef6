"""Runs a command, and leaves none of its processes behind: `supervisor.py SECONDS COMMAND...`

The study holds this program's standard input open. However the study ends, even by SIGKILL, the
pipe closes, and the command's descendants and every other process in its session are killed.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

TIMED_OUT, NOT_STARTED = 124, 127  # as in the shell's `timeout`


def kill_session(leader: int) -> None:
    """Kill the session, including orphans and the process groups of `mpirun` or `timeout`."""
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    for pid in psutil.pids():
        with suppress(OSError):
            if pid and os.getsid(pid) == leader:
                os.kill(pid, signal.SIGKILL)


def main(timeout_seconds: float, command: list[str]) -> int:
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"{command[0]} cannot be started: {error.strerror}.", file=sys.stderr)
        return NOT_STARTED

    def kill_descendants(*_: object) -> None:
        descendants = psutil.Process().children(recursive=True)
        if sys.platform != "win32":
            kill_session(child.pid)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()

    signal.signal(signal.SIGTERM, kill_descendants)
    threading.Thread(target=lambda: kill_descendants(os.read(0, 1)), daemon=True).start()
    try:
        status = child.wait(timeout_seconds or None)
    except subprocess.TimeoutExpired:
        print(f"Stopped at the time limit of {timeout_seconds:g} s.", file=sys.stderr)
        return TIMED_OUT
    finally:
        kill_descendants()
        child.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]), sys.argv[2:]))
