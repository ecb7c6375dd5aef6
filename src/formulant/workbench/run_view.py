"""A stored run as its page shows it, with the actions that apply to it."""

from contextlib import suppress
from functools import partial

from formulant.api.actions import RUN_ACTIONS
from formulant.api.actions.common import NewRowsConfig
from formulant.api.reports import make_html_renderer
from formulant.api.runs import read_result
from formulant.errors import InputError
from formulant.models.protocol import Result
from formulant.registry import get_kind
from formulant.runs import RunDirectory
from formulant.runs.action import ActionContext, ActionOutput, RunAction
from formulant.symbolic.result import FitResult
from formulant.workbench.feedback import spell_labels
from formulant.workbench.forms import Form, get_value


class RefitAction(RunAction):
    """The form of `formulant refit`. `execute` only validates, since a worker makes the new run."""

    name = "refit"
    config_type = NewRowsConfig
    label = "Refit"
    description = "Fit new constants in the same formula, as a new run."

    def is_applicable(self, result: Result) -> bool:
        return isinstance(result, FitResult)

    def execute(self, context: ActionContext, config: NewRowsConfig) -> ActionOutput:
        from formulant.symbolic.refit import prepare_stored_refit

        prepare_stored_refit(context.directory, config.pick, config.data, config, config.rename)
        return ActionOutput()


REFIT = RefitAction()
ACTIONS = RUN_ACTIONS | {REFIT.name: REFIT}


class RunView:
    def __init__(self, directory: RunDirectory) -> None:
        self.directory = directory
        self.result = read_result(directory)
        spell = partial(spell_labels, config_type=get_kind(directory.manifest.kind).config_type)
        self.renderer = make_html_renderer(directory, self.result, spell)

    @property
    def version(self) -> str:
        """Changes with the models of the run, but not with the choice among them."""
        front, manifest = self.renderer.report.front, self.directory.manifest
        return str(hash((manifest.created, manifest.files, front and repr(front.table.rows))))

    def is_newer_than(self, form: Form) -> bool:
        """Return whether the run has changed since the page that sent `form` received it."""
        return get_value(form, "version") not in ("", self.version)

    def list_actions(self) -> dict[str, str]:
        """Return the label of each action that applies, by name."""
        labels = {}
        for name, action in ACTIONS.items():
            with suppress(InputError):
                if action.is_applicable(self.result):
                    labels[name] = action.label
        return labels
