"""The page of a run: watching it, stopping and resuming it, and picking a model."""

from contextlib import suppress
from threading import Lock
from typing import Any
from urllib.parse import urlencode

import msgspec
from starlette.responses import Response

from formulant.config.common import BudgetConfig
from formulant.errors import InputError
from formulant.models.protocol import Result
from formulant.runs import RunDirectory
from formulant.runs.commands import format_command
from formulant.symbolic.result import FitResult
from formulant.workbench.forms import Form, Submission, get_integer, get_value
from formulant.workbench.history import History, read_history
from formulant.workbench.orders import ResumeOrder, keep_pick
from formulant.workbench.run_view import RunView
from formulant.workbench.site import Site, encode_response


class RunRoutes:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._pick_lock = Lock()

    def show_run(self, form: Form, name: str) -> Response:
        self._open_directory(name)
        return self._site.render_page("run.html", name=name)

    def get_state(self, form: Form, name: str) -> Response:
        """Describe the run, with its result unless the page already has that `version`."""
        # Read first: a job that ends in between is then seen to end at the next poll.
        is_running, job = self._site.jobs.is_running(name), self._site.jobs.latest.get(name)
        directory = self._open_directory(name)
        log = list(map(self._site.spell, list(job.worker.log))) if job else []
        history = read_history(directory) if directory else History("")
        state: dict[str, Any] = {
            "running": is_running,
            "status": "".join(log[-1:]) or "Starting." if is_running else "Nothing was saved.",
            "failure": "\n".join(log) if job and not is_running and job.worker.has_failed else "",
            "notice": "" if is_running else history.notice,
            "commands": self._format_commands(name, directory),
            "again": self._build_form_url(name),
            "unfinished": directory is not None and directory.is_unfinished,
        }
        if state["unfinished"] and not is_running:
            state |= {"status": "Unfinished: “Resume” completes it.", "resumable": True}
        if directory is None or not directory.has_result:
            return encode_response(**state)
        view = RunView(directory)
        if not (is_running or state["unfinished"]) or isinstance(view.result, FitResult):
            state["status"] = _describe_status(view.result, is_running)
        # Most checkpoints of a long search bring no new formula, and so need no new page.
        state["version"] = "live:" * is_running + view.version
        if state["version"] != get_value(form, "version"):
            state |= {
                "title": view.renderer.report.title,
                "body": view.renderer.render_body(is_live=is_running),
                "resumable": not is_running and _is_resumable(view),
                "actions": {} if is_running else view.list_actions(),
            }
        return encode_response(**state)

    def stop_run(self, form: Form, name: str) -> Response:
        self._site.jobs.stop_run(name)
        return encode_response()

    def resume_run(self, form: Form, name: str) -> Response:
        directory, pick = self._site.workspace.open_run(name), None
        if directory.is_unfinished:
            form = {}  # it keeps its budget
        elif not _is_resumable(view := RunView(directory)):
            raise InputError(f"{name} holds no formula search to continue.")
        elif front := view.renderer.report.front:
            size = get_integer(form, "pick") if "pick" in form else front.chosen
            pick = None if size == front.recommended else size
        budget = {key: list(form[key]) for key in ("time", "work") if key in form}
        submission = Submission.from_form(BudgetConfig, budget)
        try:
            submission.build_config(None)
        except InputError as error:
            return self._site.reject_form(error, BudgetConfig, form)
        arguments = submission.to_arguments("resume", name)
        self._site.jobs.resume_run(ResumeOrder(name, arguments, budget, pick))
        return encode_response()

    def pick_model(self, form: Form, name: str) -> Response:
        with self._pick_lock:
            self._site.jobs.check_idle(name)
            view = RunView(self._site.workspace.open_run(name))
            if view.is_newer_than(form):
                return encode_response(is_outdated=True)
            result = keep_pick(view.directory, get_integer(form, "pick"))
        return encode_response(
            view=RunView(view.directory).renderer.render_view(result),
            commands=self._format_commands(name, view.directory),
        )

    def _open_directory(self, name: str) -> RunDirectory | None:
        """Return None for a job that has stored nothing."""
        with suppress(*[InputError] * (name in self._site.jobs.latest)):
            return self._site.workspace.open_run(name)
        return None

    def _build_form_url(self, name: str) -> str:
        """Return the URL of the table's page, filled in as it was for this run."""
        table = get_value(self._site.find_form(name), "table")
        return table and f"{self._site.build_url('tables', table)}?{urlencode({'run': name})}"

    def _format_commands(self, name: str, directory: RunDirectory | None) -> str:
        commands = read_history(directory).commands if directory else []
        job = self._site.jobs.latest.get(name)
        if job and (job.worker.is_alive or not directory):
            commands.append(job.order.arguments)
        return "\n".join(map(format_command, commands))


def _describe_status(result: Result, is_running: bool) -> str:
    if not isinstance(result, FitResult) or not result.effort.work:
        return "Saved."
    duration = f"{result.effort.seconds:,.1f} s"
    if is_running:
        return f"Searching, {duration}."
    if result.status == "searching":
        return f"A checkpoint after {duration}. The search was killed, or continues elsewhere."
    verbs = {"finished": "Searched for", "exact": "Exact after"}
    return f"{verbs.get(result.status, 'Stopped after')} {duration}, and saved."


def _is_resumable(view: RunView) -> bool:
    """Return whether it has tasks left or a search to continue. A study has neither."""
    if view.directory.is_unfinished:
        return True
    has_search = bool(msgspec.json.decode(view.directory.read_state().searches))
    return has_search and getattr(view.result, "status", None) != "exact"
