"""The page of a table: its form, which is validated as it is typed, and starting a run."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from starlette.responses import Response

from formulant.config.common import ReadConfig
from formulant.config.parsers import parse_names
from formulant.errors import InputError
from formulant.formula.parsing import parse_definitions
from formulant.formula.relation import Relation
from formulant.report.typeset import typeset_equation
from formulant.runs import RunKind
from formulant.runs.commands import format_command
from formulant.symbolic.config import parse_parameter_options
from formulant.tables import Table
from formulant.workbench.building_blocks import list_building_blocks
from formulant.workbench.columns import ROLES, summarize_column
from formulant.workbench.feedback import build_question, list_questions
from formulant.workbench.forms import Form, FormLayout, Submission, get_value, parse_read_config
from formulant.workbench.grid import MAX_COLUMN_COUNT
from formulant.workbench.orders import TRAINABLE_KINDS, ThreadConfig, TrainOrder, get_task
from formulant.workbench.site import Site, encode_response


class TableRoutes:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._last_validated: tuple[Table, list[str]] | None = None

    def get_readiness(self, form: Form) -> Response:
        worker = self._site.jobs.idle_worker
        is_loading = worker is not None and worker.is_alive and not worker.is_ready
        return encode_response(note="".join(list(worker.log)[-1:]) if worker and is_loading else "")

    def show_table(self, form: Form, name: str) -> Response:
        """Show the form as the query or the stored `run` gives it, or else as it was left."""
        site = self._site
        sheets = site.workspace.list_sheets(name)
        form = site.find_form(get_value(form, "run")) or form or site.drafts.get(name, {})
        site.drafts[name] = form
        table, problem = None, ""
        try:
            table = site.workspace.read_table(name, parse_read_config(form, is_filtered=False))
        except InputError as error:  # the page stays, since its options may solve the problem
            problem = site.spell(str(error))
        names, errors = (table.names, table.errors.values()) if table else ((), ())
        notes = [*table.notes, *(e for e in errors if not build_question(e))] if table else []
        task = get_value(form, "task") if get_value(form, "task") in TRAINABLE_KINDS else "fit"
        return site.render_page(
            "table.html",
            name=name,
            table=table,
            problem=problem,
            notes=list(map(site.spell, notes)),
            questions=list_questions(errors),
            columns=[summarize_column(table, item) for item in names[:MAX_COLUMN_COUNT] if table],
            roles=ROLES,
            kinds=TRAINABLE_KINDS,
            task=task,
            target=get_value(form, "question") or "".join(names[-1:]),
            layouts={key: _build_layout(kind, form, task) for key, kind in TRAINABLE_KINDS.items()},
            reading=FormLayout(
                ReadConfig, form=form, choices={"sheet": {sheet: sheet for sheet in sheets}}
            ),
            threads=FormLayout(ThreadConfig, form=form).get_input("jobs"),
            building_blocks=list_building_blocks(),
        )

    def save_draft(self, form: Form, name: str) -> Response:
        self._site.workspace.get_table_path(name)
        self._site.drafts[name] = form
        return encode_response()

    def validate_form(self, form: Form, name: str) -> Response:
        self.save_draft(form, name)
        kind, arguments = get_task(form), _build_arguments(form, name)
        try:
            table = self._validate(form, name, arguments)
        except InputError as error:
            return self._reject(error, kind, form, command=format_command(arguments))
        return encode_response(command=format_command(arguments), typeset=_typeset(form, table))

    def start_run(self, form: Form, name: str) -> Response:
        self.save_draft(form, name)
        kind, arguments = get_task(form), _build_arguments(form, name)
        try:
            self._validate(form, name, arguments)
        except InputError as error:
            return self._reject(error, kind, form)
        # The table's name goes last, so that no field of the form can replace it.
        stored_form = {key: list(values) for key, values in form.items()} | {"table": [name]}
        make_order = partial(TrainOrder, arguments=arguments, form=stored_form)
        return self._site.start_run(Path(name).stem, make_order)

    def _validate(self, form: Form, name: str, arguments: list[str]) -> Table:
        """Prepare the training as the worker will, so that no mistake ends as a failed run."""
        workspace, kind = self._site.workspace, get_task(form)
        Submission.from_form(ThreadConfig, form).build_config(None)
        config = Submission.from_form(kind.config_type, form).build_config(workspace.resolve_name)
        table = workspace.read_table(name, parse_read_config(form))
        if self._last_validated != (table, arguments):
            kind.select_kind(table, config).prepare(table, config)
            self._last_validated = table, arguments
        return table

    def _reject(self, error: InputError, kind: RunKind, form: Form, **values: str) -> Response:
        is_threads = getattr(error, "option", None) in ThreadConfig.get_fields()
        config_type = ThreadConfig if is_threads else kind.config_type
        return self._site.reject_form(error, config_type, form, **values)


def _build_layout(kind: RunKind, form: Form, task: str) -> FormLayout:
    """Fill in the form for the chosen `task`, and only the roles of the columns for the others."""
    values = form if kind.name == task else {key: form[key] for key in ROLES if key in form}
    return FormLayout(kind.config_type, [kind.main_option], form=values)


def _build_arguments(form: Form, table_name: str) -> list[str]:
    kind, jobs = get_task(form), get_value(form, "jobs")
    switches = [f"--{kind.flag}"] * bool(kind.flag) + [f"--jobs={jobs}"] * bool(jobs)
    submission = Submission.from_form(kind.config_type, form)
    return submission.to_arguments(str(kind.command), table_name, *switches)


def _typeset(form: Form, table: Table) -> str:
    """Show how a relation was read. Any other target needs no picture."""
    with suppress(InputError):
        parameters = parse_parameter_options(parse_names(get_value(form, "parameters")))
        definitions = parse_definitions(get_value(form, "define").splitlines())
        relation = Relation.parse(get_value(form, "question"), table.names, parameters, definitions)
        if relation.right:
            return typeset_equation(relation.left, relation.right)
    return ""
