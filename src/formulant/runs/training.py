"""One training, as the runner and the estimators see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from formulant.config import Config

if TYPE_CHECKING:
    from formulant.execution.pool import Jobs
    from formulant.models.protocol import Result
    from formulant.runs.directory import RunDirectory
    from formulant.tables import Table


@dataclass(frozen=True)
class RunContext:
    """What may differ between the start of a training and its resumption."""

    jobs: Jobs = None
    """Where tasks run. Under the runner, named tasks are journaled and never repeated."""
    checkpoint: Callable[[Callable[[], Result]], None] = lambda build_result: None
    """Offers an intermediate result, which is built only when it is due to be shown or stored."""
    read_result: Callable[[RunDirectory], Result] | None = None
    """Opens another run, of any kind."""


class Training[ResultType: Result](ABC):
    """A request that its constructor has validated, without starting workers or loading kernels.

    Resuming rests on one invariant: preparing `source` with `config` gives the same training.
    """

    source: Table
    """The columns that are used and the notes on them. Nothing else of the table is stored."""
    config: Config
    """With column names resolved, and without options that refer to other columns or to files."""

    @abstractmethod
    def run(self, context: RunContext) -> ResultType:
        """Train. An interruption propagates to the caller."""

    def get_partial_result(self) -> ResultType | None:
        """Return the result of the work that `run` finished before it was interrupted, if any."""
        return None

    def get_search_state(self) -> object | None:
        """Return the JSON data with which a finished run can search on, for kinds that can."""
        return None

    def restore(self, search_state: msgspec.Raw, result: ResultType) -> None:
        """Continue from a stored `get_search_state()` and the result that was stored with it."""
        raise NotImplementedError
