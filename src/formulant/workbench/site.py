"""What all routes share: the workspace, the jobs, the URLs and the frame around each page."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import msgspec
from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from formulant.config import Config
from formulant.errors import InputError
from formulant.report.html import render_template
from formulant.workbench.feedback import describe_error, spell_labels
from formulant.workbench.forms import Form, get_value
from formulant.workbench.history import read_history
from formulant.workbench.jobs import JobManager
from formulant.workbench.listing import RunEntry
from formulant.workbench.orders import Order
from formulant.workbench.workspace import Workspace


@dataclass(frozen=True)
class Site:
    workspace: Workspace
    jobs: JobManager
    prefix: str
    """The secret start of every path."""
    drafts: dict[str, Form] = field(default_factory=dict)
    """The form of each table, as the user left it."""

    def build_url(self, *parts: str) -> str:
        return f"{self.prefix}/{'/'.join(quote(part, safe='') for part in parts)}"

    def spell(self, text: str, config_type: type[Config] = Config) -> str:
        """Rewrite a message of the library with the page's labels, and names in place of paths."""
        return spell_labels(text.replace(f"{self.workspace.root}{os.sep}", ""), config_type)

    def list_runs(self) -> list[RunEntry]:
        """Return the newest first, including those that have stored nothing yet."""
        # Read first, or a job that ends in between would have neither a worker nor a manifest.
        running = {name: job for name, job in list(self.jobs.latest.items()) if job.worker.is_alive}
        manifests = self.workspace.list_runs()
        starting = [
            RunEntry(name, get_value(job.order.form, "question"), "starting")
            for name, job in running.items()
            if name not in manifests
        ]
        return starting + [
            RunEntry.from_manifest(name, manifest, name in running)
            for name, manifest in manifests.items()
        ]

    def find_form(self, run: str) -> Form:
        """Return the form with which `run` was started, or an empty one."""
        with suppress(InputError):
            if form := read_history(self.workspace.open_run(run)).form:
                return form
        job = self.jobs.latest.get(run)
        return job.order.form if job else {}

    def start_run(self, stem: str, make_order: Callable[[str], Order]) -> Response:
        """Start a run under a free name, and respond with the URL of its page."""
        run = self.jobs.start_run(self.workspace.iter_free_names(stem, ".run"), make_order)
        return encode_response(address=self.build_url("runs", run))

    def render_fragment(self, template: str, **values: Any) -> Markup:
        tables, runs = self.workspace.list_tables(), self.list_runs()
        return render_template(
            template, __package__, link=self.build_url, tables=tables, runs=runs, **values
        )

    def render_page(self, template: str, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(self.render_fragment(template, **values), status)

    def reject_form(
        self, error: InputError, config_type: type[Config], form: Form, **values: Any
    ) -> Response:
        """Respond to a mistake in a form, which is not a failed request."""
        feedback = describe_error(error, config_type, form)
        feedback.message = self.spell(feedback.message, config_type)
        return encode_response(error=feedback, **values)


def encode_response(**values: Any) -> Response:
    content = msgspec.json.encode(values, enc_hook=str)  # `Markup` is a subclass of `str`
    return Response(content, media_type="application/json")
