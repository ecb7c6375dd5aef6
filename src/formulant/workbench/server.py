"""Starting and stopping the workbench."""

import secrets
import socket
import webbrowser
from contextlib import suppress
from pathlib import Path
from threading import Thread

import uvicorn

from formulant.errors import InputError
from formulant.runs.directory import MANIFEST
from formulant.workbench.app import build_app
from formulant.workbench.auth import AuthMiddleware
from formulant.workbench.jobs import JobManager
from formulant.workbench.site import Site
from formulant.workbench.workspace import Workspace

_LOOPBACK = "127.0.0.1"


class Server:
    """It listens from the moment it is made, so that its address can be used at once."""

    def __init__(self, start: Path, port: int = 0) -> None:
        if not start.exists():
            raise InputError(f"{start} does not exist.")
        start, token = start.resolve(), secrets.token_urlsafe()
        is_run = (start / MANIFEST).exists()
        self.directory = start.parent if is_run or not start.is_dir() else start
        workspace = Workspace(self.directory)
        self._jobs = JobManager(self.directory)
        site = Site(workspace, self._jobs, f"/{token}")
        self._path = site.build_url()
        if is_run:
            self._path = site.build_url("runs", workspace.open_run(start.name).path.name)
        elif start != self.directory:
            self._path = site.build_url("tables", workspace.get_table_path(start.name).name)
        try:
            self._socket = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            raise InputError(f"Port {port} cannot be used: {error.strerror}.") from error
        port = self._socket.getsockname()[1]
        self._auth = AuthMiddleware(build_app(site), token, port)
        self._origin = f"http://{_LOOPBACK}:{port}"

    @property
    def address(self) -> str:
        return self._origin + self._path

    def serve(self, *, browser: bool) -> list[str]:
        """Serve until Ctrl-C, which stops and saves searches. Return the runs still running."""
        self._jobs.warm_up()
        Thread(target=_warm_up, daemon=True).start()
        if browser:
            one_time_url = self._origin + self._auth.create_one_time_path(self._path)
            Thread(target=webbrowser.open, args=[one_time_url], daemon=True).start()
        config = uvicorn.Config(
            self._auth, http="h11", ws="none", lifespan="off", log_level="warning"
        )
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([self._socket])
        return self._jobs.close()


def _warm_up() -> None:
    """Load what validating a form and drawing a front need, or the first formula would wait."""
    import formulant.symbolic.training  # noqa: F401
    from formulant.report.figures import front_figure

    front_figure([1], {"error": [1.0]}, picked=1).to_json()
