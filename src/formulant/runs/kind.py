"""The contract between a feature package and the command line, Python and the workbench."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from formulant.config import Config
from formulant.runs.training import Training

if TYPE_CHECKING:
    from formulant.models.protocol import Result
    from formulant.report.base import Report
    from formulant.runs.saved import SavedModel
    from formulant.tables import Table


class RunKind(ABC):
    """A kind of run. Its methods import what they return, so that `--help` and `show` stay fast."""

    name: str
    """The `kind` in the manifest."""
    config_type: type[Config]
    command: str | None = None
    """The command that trains it from a table. Without one, it has no form in the workbench."""
    flag: str | None = None
    """The flag that selects it, where it shares `command` with another kind."""
    label: str = ""
    description: str = ""
    """The help of the command, or of the flag."""
    main_option: str = "time"
    """The option that the workbench always shows."""
    resume_hint: str = "It has no work left to resume."

    @abstractmethod
    def get_result_type(self) -> type[Result]:
        """Return the `msgspec.Struct` that is stored as `result.json`."""

    @abstractmethod
    def get_report_type(self) -> type[Report[Any]]:
        """Return the description of a result, which is rendered as text or HTML."""

    def get_saved_model_type(self) -> type[SavedModel]:
        """Return the class that `formulant.load` returns."""
        from formulant.runs.saved import SavedModel

        return SavedModel

    def select_kind(self, table: Table, config: Any) -> RunKind:
        """Return the kind that is stored, where the table or the options decide between several."""
        return self

    def prepare(self, table: Table, config: Any) -> Training[Any]:
        """Validate `config`, an instance of `config_type`, against the table.

        Call it on the kind that `select_kind` returns.
        """
        raise NotImplementedError

    def prepare_continuation(self, table: Table, config: Any) -> Training[Any]:
        """Prepare to search on from a finished run, which an earlier release may have begun."""
        return self.prepare(table, config)
