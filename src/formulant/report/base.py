"""The one description of a result: its answer, a front to pick from, and details."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from formulant.config import Config
from formulant.models.protocol import Result
from formulant.report.blocks import Block, FrontBlock, Section

if TYPE_CHECKING:
    from formulant.tables import Table


class StoredRun(Protocol):
    """What a report reads of a run directory."""

    @property
    def has_table(self) -> bool: ...

    def read_table(self) -> Table: ...

    def read_config[ConfigType: Config](self, config_type: type[ConfigType]) -> ConfigType: ...


@dataclass
class Report[ResultType: Result](ABC):
    """Describes a result as blocks.

    `build_answer` and `build_details` are given `result`, or in HTML also `result` with each other
    model of its front picked.
    """

    result: ResultType
    run: StoredRun | None = None
    """None in text and in notebooks."""
    include_data: bool = True
    """If False, no block may show a row, even one that the result itself holds."""

    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def build_answer(self, result: ResultType) -> Iterable[Block]:
        """Return the model, and how it does on unseen rows beside a baseline."""

    @cached_property
    def front(self) -> FrontBlock | None:
        return None

    @abstractmethod
    def build_details(self, result: ResultType) -> Iterable[Section]: ...

    @cached_property
    def table(self) -> Table | None:
        """The stored training table, if it exists and may be shown. Use it only in `Graphics`."""
        has_table = self.include_data and self.run is not None and self.run.has_table
        return self.run.read_table() if self.run and has_table else None
