"""Uploading, renaming, deleting and restoring tables and runs."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from formulant.workbench.forms import Form, get_value
from formulant.workbench.history import rename_in_history
from formulant.workbench.site import Site, encode_response
from formulant.workbench.trash import Trash


class FileRoutes:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._trash = Trash(site.workspace)

    async def upload_table(self, request: Request) -> Response:
        name = await self._site.workspace.store_upload(
            request.path_params["name"], request.stream()
        )
        return encode_response(name=name, address=self._site.build_url("tables", name))

    def rename_item(self, form: Form, name: str) -> Response:
        workspace = self._site.workspace
        path = workspace.rename_item(self._release_item(name), get_value(form, "name"))
        for run in workspace.list_runs():
            rename_in_history(workspace.open_run(run), name, path.name)
        if draft := self._site.drafts.pop(name, None):
            self._site.drafts[path.name] = draft
        return self._redirect(path)

    def delete_item(self, form: Form, name: str) -> Response:
        key = self._trash.add_item(self._release_item(name))
        self._site.drafts.pop(name, None)
        return encode_response(address=f"{self._site.build_url()}?deleted={key}")

    def restore_item(self, form: Form, key: str) -> Response:
        return self._redirect(self._trash.restore_item(key))

    def empty_trash(self, form: Form) -> Response:
        self._trash.remove_items()
        return encode_response(address=self._site.build_url())

    def _release_item(self, name: str) -> Path:
        """Return the path of a table, or of a run that no process is writing."""
        workspace = self._site.workspace
        if name in workspace.list_tables():
            return workspace.get_table_path(name)
        self._site.jobs.forget_run(name)
        with (directory := workspace.open_run(name)).lock():
            return directory.path

    def _redirect(self, path: Path) -> Response:
        section = "runs" if path.is_dir() else "tables"
        return encode_response(address=self._site.build_url(section, path.name))
