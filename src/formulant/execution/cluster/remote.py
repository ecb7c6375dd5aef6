"""The code that runs on Dask workers, and the queries that the coordinator sends to a cluster.

Everything is sent as bytes, between functions of the standard library, so the scheduler does not
import Formulant and need not have it installed.
"""

import asyncio
import hashlib
import pickle
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle

from formulant.errors import ClusterError

_RESPONSE_TIMEOUT_SECONDS = 60


class DeferredCall:
    """A call that is made when this object is unpickled."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class TaskRunner:
    """A worker's private copy of the shared data. Calling it runs a pickled task on that data."""

    def __init__(self, shared: Any, warm_up: Callable[[], object] | None) -> None:
        self._shared = shared
        if warm_up is not None:
            warm_up()

    def __call__(self, payload: bytes) -> bytes:
        function, task = pickle.loads(payload)
        return serialize(function(self._shared, task))


def serialize(value: Any) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except (TypeError, pickle.PicklingError) as error:
        raise ClusterError(f"The task cannot be serialized for the cluster: {error}.") from error


@cache
def describe_installation() -> str:
    """Include a source hash with the version, since results hold indices into its tables."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[2].rglob("*.py"), key=Path.as_posix):
        digest.update(source.read_text("utf-8").encode())
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    return f"Formulant {version('formulant')} (source {digest.hexdigest()[:8]}, {python})"


async def find_incompatibility(client: Any, address: str) -> str | None:
    """Return why a worker must get no task, or None. The scheduler drops unresponsive workers."""
    request, expected = pickle.dumps(DeferredCall(describe_installation)), describe_installation()
    responses = await client.run(pickle.loads, request, workers=[address], on_error="return")
    response = responses.get(address)
    if response is None or response == expected or isinstance(response, OSError):
        return None
    has_formulant = isinstance(response, str)
    problem = f"has {response}" if has_formulant else f"cannot load Formulant ({response})"
    return (
        f"The worker at {address} {problem}, but this is {expected}. "
        "Install the same version on the worker, and restart it."
    )


async def get_worker_threads(client: Any, scheduler_address: str) -> dict[str, int]:
    """Return the thread count of each worker, by its address."""
    if client.status != "running":
        raise make_connection_error(scheduler_address)
    try:
        return dict(await asyncio.wait_for(client.nthreads(), _RESPONSE_TIMEOUT_SECONDS))
    except OSError:
        raise make_connection_error(scheduler_address) from None


def make_connection_error(scheduler_address: str) -> ClusterError:
    return ClusterError(f"The connection to the scheduler at {scheduler_address} is lost.")
