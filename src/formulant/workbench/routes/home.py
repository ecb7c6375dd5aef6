"""The pages about many items: the home page with its lists, and runs side by side."""

from functools import partial
from pathlib import Path

from starlette.responses import FileResponse, Response

from formulant.errors import InputError
from formulant.report import html
from formulant.workbench.auth import MAX_UPLOAD_BYTES
from formulant.workbench.forms import Form, get_value
from formulant.workbench.listing import RunEntry, align_rows, summarize_run
from formulant.workbench.site import Site, encode_response
from formulant.workbench.trash import Trash
from formulant.workbench.workspace import SUFFIXES

_ASSETS = html.ASSETS | {
    path.name: path for path in (Path(__file__).parents[1] / "static").iterdir()
}
# `mimetypes` would ask the Windows registry, whose text/plain for .js fails under `nosniff`.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}


class HomeRoutes:
    def __init__(self, site: Site) -> None:
        self._site = site

    def show_home(self, form: Form) -> Response:
        workspace = self._site.workspace
        return self._site.render_page(
            "home.html",
            directory=workspace.root,
            upload_limit=MAX_UPLOAD_BYTES,
            suffixes=SUFFIXES,
            summaries={
                name: summarize_run(workspace.open_run(name)) for name in workspace.list_runs()
            },
            trash={key: path.name for key, path in Trash(workspace).list_items().items()},
            deleted_key=get_value(form, "deleted"),
        )

    def get_run_remarks(self, form: Form) -> Response:
        """Return what the sidebar says of each run. A job that failed may have stored none."""
        runs = self._site.list_runs()
        remarks = dict.fromkeys(list(self._site.jobs.latest), "nothing was saved")
        remarks |= {run.name: run.remark for run in runs}
        return encode_response(remarks=remarks, is_running=any(run.is_running for run in runs))

    def serve_asset(self, form: Form, name: str) -> Response:
        if name not in _ASSETS:
            raise InputError(f"There is no asset {name!r}.")
        # The token in its URL is new at each start, so a cached copy cannot be stale.
        headers = {"Cache-Control": "private, max-age=86400"}
        path = _ASSETS[name]
        return FileResponse(path, headers=headers, media_type=_MEDIA_TYPES[path.suffix])

    def compare_runs(self, form: Form) -> Response:
        site, names = self._site, list(dict.fromkeys(form.get("run", ())))
        if len(names) < 2:
            raise InputError(f"Select at least 2 runs to compare, got {len(names)}.")
        directories = list(map(site.workspace.open_run, names))
        manifests = [directory.manifest for directory in directories]
        entries = [
            RunEntry.from_manifest(name, manifest, site.jobs.is_running(name))
            for name, manifest in zip(names, manifests, strict=True)
        ]
        summaries = list(map(summarize_run, directories))
        return site.render_page(
            "comparison.html",
            entries=entries,
            summaries=summaries,
            render_blocks=partial(html.render_blocks, spell=site.spell),
            metrics=align_rows([[(m.label, m) for m in item.metrics] for item in summaries]),
            options=align_rows([entry.options for entry in entries]),
            has_one_table=len({manifest.provenance.sha256 for manifest in manifests}) == 1,
        )
