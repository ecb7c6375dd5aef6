"""`Cluster` on the loopback address. Tasks are local functions, which are pickled by value."""

import os
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from commands import formulant
from dask_processes import DaskProcesses
from processes import wait_until

pytest.importorskip("distributed")

from distributed import Client, LocalCluster

from formulant import Cluster
from formulant.errors import ClusterError, InputError
from formulant.execution.cluster import connection, dispatcher
from formulant.execution.pool import TaskPool, count_workers, run_tasks


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    with DaskProcesses(tmp_path_factory.mktemp("dask")) as processes:
        yield processes


@pytest.fixture
def cluster(processes):
    """A cluster with two workers, restarted if an earlier test killed them."""
    with Cluster(processes.address) as cluster:
        alive = [worker for worker in processes.workers.values() if worker.poll() is None]
        for _ in range(2 - len(alive)):
            processes.add_worker()
        wait_until(lambda: cluster.thread_count == 2)
        yield cluster


def get_task_keys(cluster):
    return cluster.client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))


def test_shared_data_is_loaded_once_per_worker_and_released_on_exit(cluster, tmp_path):
    class CountingPayload:
        def __reduce__(self):
            def record_load():
                with (tmp_path / "loads").open("a") as file:
                    print(os.getpid(), file=file)
                return bytes(2_000_000)

            return record_load, ()

    with TaskPool(CountingPayload(), jobs=cluster) as pool:
        wait_until(lambda: pool.worker_count == 2)
        for _ in range(3):
            results = list(pool.map(lambda data, task: (len(data) + task, os.getpid()), range(8)))
            assert [size for size, _ in results] == list(range(2_000_000, 2_000_008))
            assert len({process for _, process in results}) == 2
    loads = (tmp_path / "loads").read_text().split()
    assert len(loads) == len(set(loads)) == 2
    received = cluster.client.run(
        lambda dask_worker: dask_worker.state.transfer_incoming_count_total
    )
    assert sum(received.values()) == 1
    wait_until(lambda: not get_task_keys(cluster))


def test_task_exception_propagates(cluster):
    def raise_error(_, task):
        raise InputError(f"No {task}.")

    with pytest.raises(InputError, match="No rows"):
        list(run_tasks(raise_error, None, ["rows"], jobs=cluster))
    assert cluster.submit(int, "11", base=2).result() == 3


def test_unserializable_shared_data_is_rejected(cluster):
    with pytest.raises(ClusterError, match=r"cannot be serialized.*lock"):
        TaskPool(threading.Lock(), jobs=cluster)
    with pytest.raises(ClusterError, match=r"cannot load the shared data.*named 'processes'"):
        TaskPool(wait_until, jobs=cluster)


def test_given_client_is_left_open(cluster):
    with Client(cluster.address, set_as_default=False) as client:
        with Cluster(client) as wrapper:
            assert count_workers(wrapper) == 2
        assert client.submit(abs, -1).result() == 1
        with pytest.raises(InputError, match=r"formulant.Cluster\(client\)"):
            count_workers(client)


def test_tasks_are_retried_after_all_workers_die(cluster, processes, caplog):
    initial_pids = set(processes.workers)

    def add_square(offset, task):
        if task >= 4 and os.getpid() in initial_pids:
            os._exit(1)
        return offset + task**2

    with TaskPool(1, jobs=cluster) as pool:
        wait_until(lambda: pool.worker_count == 2)
        results = pool.map(add_square, range(12))
        first = next(results)
        wait_until(lambda: sum("has left" in message for message in caplog.messages) == 2)
        processes.add_worker()
        assert [first, *results] == [1 + task**2 for task in range(12)]


def test_task_fails_after_max_worker_failures(cluster, processes, monkeypatch):
    monkeypatch.setattr(dispatcher, "_MAX_WORKER_FAILURES", 2)
    with pytest.raises(ClusterError, match="2 workers died on the same task"):
        list(run_tasks(lambda *_: os._exit(1), None, [0], jobs=cluster))
    wait_until(lambda: all(worker.poll() is not None for worker in processes.workers.values()))


def test_worker_with_version_mismatch_is_excluded(cluster, processes, caplog, tmp_path):
    (dist_info := tmp_path / "formulant-0.0.1.dist-info").mkdir()
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: formulant\nVersion: 0.0.1\n")
    with TaskPool(None, jobs=cluster) as pool:
        python_path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
        mismatched_worker = processes.add_worker(PYTHONPATH=python_path)
        wait_until(lambda: "Excluded: The worker at tcp://127.0.0.1:" in caplog.text)
        assert mismatched_worker.pid not in set(pool.map(lambda *_: os.getpid(), range(12)))
    with pytest.raises(ClusterError, match=r"has Formulant 0\.0\.1 .*but this is Formulant"):
        Cluster(processes.address)
    mismatched_worker.kill()
    mismatched_worker.wait()
    wait_until(lambda: cluster.thread_count == 2)


@pytest.mark.parametrize("method", ["map", "stream"])
def test_adaptive_cluster_grows_from_zero_workers_and_shrinks(method, tmp_path):
    def wait_for_release(release_file, task):
        while not release_file.exists():
            time.sleep(0.02)
        return task

    def release_at_three_workers():
        try:
            wait_until(lambda: pool.worker_count == 3)
        finally:
            release_file.touch()

    release_file, tasks = tmp_path / "release", iter(range(1000))
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with LocalCluster(
        n_workers=0, threads_per_worker=1, processes=False, protocol="tcp", **options
    ) as local:
        # Three tasks must not start a fourth worker. A stream has no such limit.
        adaptive = local.adapt(minimum=0, maximum=8 if method == "map" else 3, interval="50ms")
        with Cluster(local) as cluster:
            with TaskPool(release_file, jobs=cluster) as pool:
                threading.Thread(target=release_at_three_workers).start()
                if method == "map":
                    results = pool.map(wait_for_release, range(3))
                else:
                    results = pool.stream(
                        wait_for_release,
                        lambda: None if release_file.exists() else next(tasks),
                        lambda: False,
                    )
                assert {0, 1} <= set(results)
            assert max(event.get("n", 0) for _, event in adaptive.log) == 3
            wait_until(lambda: cluster.thread_count == 0 and not get_task_keys(cluster))


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(connection, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{x},{x * x}\n" for x in range(30)))
    return "t.csv"


@pytest.mark.parametrize("is_listening", [False, True])
def test_closed_or_unresponsive_port_is_reported(table, tmp_path, is_listening):
    with socket.socket() as server_socket:
        server_socket.bind(("127.0.0.1", 0))
        if is_listening:
            server_socket.listen()
        address = f"127.0.0.1:{server_socket.getsockname()[1]}"
        outcome = formulant("fit", table, "y", "--scheduler", address)
    assert outcome.status == 2
    assert outcome.err.startswith(f"Error: No Dask scheduler answers at {address}.")
    assert not list(tmp_path.glob("*.run"))


def test_http_server_is_rejected_as_scheduler(table):
    class BadRequestHandler(BaseHTTPRequestHandler):
        def handle(self):
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with HTTPServer(("127.0.0.1", 0), BadRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        outcome = formulant("fit", table, "y", "--scheduler", f"127.0.0.1:{server.server_port}")
        server.shutdown()
    assert outcome.status == 2
    assert outcome.err.startswith("Error: No Dask scheduler answers")


def test_invalid_scheduler_options_are_rejected(cluster, table, processes, monkeypatch):
    monkeypatch.setattr(connection, "_CONNECT_TIMEOUT_SECONDS", 4)
    for arguments, message in [
        ([""], "address is empty"),
        ([next(iter(cluster.client.nthreads()))], "a Dask worker, not a scheduler"),
        ([processes.address.replace("tcp", "http")], "is not an address"),
        ([processes.address, "--jobs", "2"], "not both"),
    ]:
        outcome = formulant("fit", table, "y", "--scheduler", *arguments)
        assert (outcome.status, message in outcome.err) == (2, True)
    monkeypatch.setitem(sys.modules, "distributed", None)
    outcome = formulant("fit", table, "y", "--scheduler", processes.address)
    assert outcome.err == "Error: A cluster needs Dask: pip install 'formulant[dask]'\n"
