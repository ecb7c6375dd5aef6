"""A process that loads the search ahead of time, and then carries out one order.

Its first line of input is the order, and a second line stops it. When the input ends the server has
exited, and the worker ends as soon as it has a result to leave behind. Progress goes to standard
error.
"""

import atexit
import logging
import os
import signal
import sys
import time
import warnings
from contextlib import suppress
from io import FileIO
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import msgspec

from formulant.errors import DataWarning, InputError
from formulant.runs import RunDirectory
from formulant.runs.directory import RESULT
from formulant.workbench.orders import AnyOrder, Order

READY_MESSAGE = "Ready."
_POLL_SECONDS = 0.1

logger = logging.getLogger("formulant")


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    warnings.simplefilter("ignore", DataWarning)  # the result has its notes
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    orders: SimpleQueue[Order] = SimpleQueue()
    Thread(target=_read_orders, args=[detach_standard_input(), orders], daemon=True).start()
    with suppress(KeyboardInterrupt):
        _warm_up()
        order = orders.get()
        try:
            with suppress(KeyboardInterrupt):
                order.execute()
        except (InputError, MemoryError) as error:
            sys.exit(f"Error: {str(error) or 'Out of memory.'}")
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        with suppress(InputError):
            order.record(RunDirectory.open(order.run))


def detach_standard_input() -> FileIO:
    """Move standard input to a new descriptor, and put the null device in its place.

    On Windows, a library such as SciPy queries standard input as it loads, which blocks for as long
    as another thread is reading the same pipe.
    """
    # Unbuffered, since a thread that holds a buffer's lock breaks the interpreter's exit.
    pipe = FileIO(os.dup(sys.stdin.fileno()))
    with FileIO(os.devnull) as null_device:
        os.dup2(null_device.fileno(), sys.stdin.fileno())
    return pipe


def _warm_up() -> None:
    import pyarrow.csv
    import pyarrow.parquet  # noqa: F401

    import formulant.symbolic.training  # noqa: F401
    from formulant.symbolic.search import prepare_kernels

    prepare_kernels()
    logger.info(READY_MESSAGE)


def _release_run_name(run: str) -> None:
    """Remove the directory that reserved the run's name, if nothing was stored in it."""
    with suppress(OSError):
        Path(run).rmdir()


def _read_orders(pipe: FileIO, orders: SimpleQueue[Order]) -> None:
    with pipe:
        if not (line := pipe.readline()):
            os._exit(0)
        order: Order = msgspec.json.decode(line, type=AnyOrder)
        atexit.register(_release_run_name, order.run)
        orders.put(order)
        if not pipe.readline():
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
            while not Path(order.run, RESULT).exists():
                time.sleep(_POLL_SECONDS)
    signal.raise_signal(signal.SIGINT)


if __name__ == "__main__":
    main()
