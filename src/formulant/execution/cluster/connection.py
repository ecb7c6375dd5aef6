"""The connection to a Dask scheduler."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from formulant.errors import ClusterError
from formulant.execution.pool import Dispatcher, SharingExecutor

_CONNECT_TIMEOUT_SECONDS = 4
_ADDRESS_HINT = "Give the address that `dask scheduler` prints, as in tcp://host:8786."


class Cluster(SharingExecutor):
    """A Dask cluster as an executor, to pass as `n_jobs`.

    Use it in a `with` block, or call `shutdown`. Waiting for a worker, losing one and excluding one
    are logged as warnings, under the logger `formulant.execution.cluster`.

    Parameters
    ----------
    scheduler : str, Dask cluster or distributed.Client
        A scheduler address such as `"tcp://host:8786"`, a cluster object such as a `LocalCluster`
        or a `SLURMCluster`, or a client, which `shutdown` leaves open.

    Attributes
    ----------
    address : str
        The address of the scheduler.
    client : distributed.Client
        The client that submits the tasks.

    Raises
    ------
    ClusterError
        If Dask is not installed, no scheduler responds, or a worker has another version of
        Formulant or Python.
    """

    def __init__(self, scheduler: Any) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise ClusterError("A cluster needs Dask: pip install 'formulant[dask]'") from None
        self._owns_client = not isinstance(scheduler, Client)
        self.client = _connect_client(scheduler) if self._owns_client else scheduler
        self.address: str = self.client.scheduler.address
        if messages := self.client.sync(self._find_incompatibilities):
            self.shutdown()
            summary = f" {len(messages)} workers differ." if len(messages) > 1 else ""
            raise ClusterError(messages[0] + summary)

    def __repr__(self) -> str:
        return f"Cluster({self.address!r})"

    @property
    def thread_count(self) -> int:
        """The total number of threads of the workers that are connected now."""
        from formulant.execution.cluster.remote import get_worker_threads

        return sum(self.client.sync(get_worker_threads, self.client, self.address).values())

    def create_dispatcher(self, shared: Any, warm_up: Callable[[], object] | None) -> Dispatcher:
        from formulant.execution.cluster.dispatcher import ClusterDispatcher

        return ClusterDispatcher(self.client, self.address, shared, warm_up)

    def submit[Result](
        self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any
    ) -> Future[Result]:
        """Schedule `fn(*args, **kwargs)` on a worker, and return its future."""
        executor: Executor = self.client.get_executor(pure=False)
        return executor.submit(partial(fn, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Disconnect. The scheduler and its workers keep running."""
        if self._owns_client:
            with suppress(TimeoutError):
                self.client.close()

    async def _find_incompatibilities(self) -> list[str]:
        """Check the workers that respond quickly. The dispatcher checks the others later."""
        from formulant.execution.cluster.remote import find_incompatibility, get_worker_threads

        checks = [
            asyncio.wait_for(find_incompatibility(self.client, address), _CONNECT_TIMEOUT_SECONDS)
            for address in await get_worker_threads(self.client, self.address)
        ]
        results = await asyncio.gather(*checks, return_exceptions=True)
        return [result for result in results if isinstance(result, str)]


def _connect_client(scheduler: Any) -> Any:
    from distributed import Client

    # Without an address, Dask would start a local cluster.
    if scheduler is None or scheduler == "":
        raise ClusterError(f"The `scheduler` address is empty. {_ADDRESS_HINT}")
    if isinstance(scheduler, str):
        # In a thread, since a notebook already runs an event loop in this one.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(asyncio.run, _check_address(scheduler)).result()
    return Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]


async def _check_address(address: str) -> None:
    """Probe `address`: Dask's client hangs on a server that accepts it and never responds."""
    from distributed import Security, rpc
    from distributed.comm.addressing import get_address_host_port

    try:
        get_address_host_port(address)
    except ValueError as error:
        raise ClusterError(f"{address!r} is not an address: {error}. {_ADDRESS_HINT}") from error
    try:
        credentials = Security().get_connection_args("client")  # type: ignore[no-untyped-call]
        async with rpc(address, connection_args=credentials) as server:  # type: ignore[no-untyped-call]
            role = (await asyncio.wait_for(server.identity(), _CONNECT_TIMEOUT_SECONDS))["type"]
    except Exception as error:
        # A server of another protocol causes errors of many types.
        raise ClusterError(f"No Dask scheduler answers at {address}. {_ADDRESS_HINT}") from error
    if role != "Scheduler":
        raise ClusterError(f"{address} is a Dask {role.lower()}, not a scheduler. {_ADDRESS_HINT}")
