"""Start, interrupt and wait for other processes, on POSIX and on Windows."""

import signal
import subprocess
import sys
import time

IS_WINDOWS = sys.platform == "win32"

# Windows sends Ctrl-C to a whole console, and only from a process that is attached to it.
SEND_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
if kernel.AttachConsole(int(sys.argv[1])):
    kernel.SetConsoleCtrlHandler(None, True)
    kernel.GenerateConsoleCtrlEvent(0, 0)
"""


def start_formulant(*arguments, **options):
    """Start the command in a process that `interrupt_process` can reach alone."""
    flags = subprocess.CREATE_NO_WINDOW if IS_WINDOWS else 0
    command = [sys.executable, "-m", "formulant", *map(str, arguments)]
    return subprocess.Popen(command, creationflags=flags, **options)


def interrupt_process(process):
    if not IS_WINDOWS:
        process.send_signal(signal.SIGINT)
    elif process.poll() is None:
        subprocess.run([sys.executable, "-c", SEND_CTRL_C, str(process.pid)], check=True)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition is still false after {timeout} s."
        time.sleep(0.02)
    return result
