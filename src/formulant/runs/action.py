"""The contract of an action on a finished run. Its command and its form derive from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

from formulant.config import Config, Option
from formulant.runs.directory import RunDirectory

if TYPE_CHECKING:
    from formulant.models.protocol import Predictions, Result
    from formulant.report.blocks import Block


class ActionConfig(Config):
    """The options that every action has."""

    pick: Annotated[
        int | None, Option("Use the model of this size from the Pareto front.", "SIZE")
    ] = None


@dataclass(frozen=True)
class ActionContext:
    directory: RunDirectory
    result: Result
    """With `pick` applied."""
    add_note: Callable[[str], None]
    """Shows a message beside the output: on standard error, or on the workbench's page."""
    spell: Callable[[str], str] = str
    """Rewrites references to options, for text that goes into a file."""


@dataclass(frozen=True)
class ActionOutput:
    """The command prints the text of `blocks` or, if they have none, the table as CSV."""

    blocks: Sequence[Block] = ()
    chunks: Iterable[Predictions] | None = None
    """The rows of a table, in one or more parts. It is iterated once."""
    document: Mapping[str, Any] | None = None
    """What `--json` prints; by default the columns of the table."""
    files: Mapping[str, Callable[[], str | bytes]] = field(default_factory=dict)
    """For each suffix, a function that renders the content of such a file."""


@dataclass(frozen=True)
class FormHints:
    """How the workbench adapts the form of an action to one result. Keys are option names."""

    hidden_options: Collection[str] = ()
    """Those that have no meaning for the result."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """The text with which a field is prefilled."""
    choices: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The values that a field offers, each with its label."""
    remark: str = ""


class RunAction(ABC):
    """Something to do with a stored run. `--help` imports it, so its methods import lazily."""

    name: str
    """The name of its command."""
    config_type: type[ActionConfig]
    label: str
    description: str
    requirement: str = "another kind of model"
    """Completes "`formulant NAME` needs ...", for a run to which it does not apply."""
    main_options: tuple[str, ...] = ()
    """The options that the workbench always shows, besides the positional ones."""
    is_file_only: bool = False
    """Whether its only output is a file, so that its command requires `out`."""

    @abstractmethod
    def is_applicable(self, result: Result) -> bool:
        """Return whether it applies to `result`, or raise an `InputError` that says why not."""

    def build_hints(self, result: Result) -> FormHints:
        return FormHints()

    @abstractmethod
    def execute(self, context: ActionContext, config: Any) -> ActionOutput:
        """Carry out the action. `config` is an instance of `config_type`."""
