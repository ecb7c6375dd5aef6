"""The stored result of a study."""

from typing import Any, Self

import msgspec
from msgspec.structs import replace

from formulant.emulation.confirmation import Confirmation
from formulant.emulation.model import StudyModel
from formulant.ensemble.config import Interval
from formulant.ensemble.result import EnsembleResult
from formulant.errors import InputError
from formulant.models.protocol import Model

MIN_DESIGN_COUNT = 5
TOO_FEW_DESIGNS_MESSAGE = f"A model needs results for {MIN_DESIGN_COUNT} different designs."


class HistoryEntry(msgspec.Struct, frozen=True):
    runs: int
    errors: dict[str, float]
    """For each output, the cross-fitted RMSE divided by the standard deviation of the designs."""


class StudyResult(msgspec.Struct, frozen=True):
    finished_count: int = msgspec.field(default=0, name="runs")
    """The runs that have ended, including those that failed."""
    failed_count: int = msgspec.field(default=0, name="failed")
    pending_count: int = msgspec.field(default=0, name="pending")
    outputs: dict[str, EnsembleResult] = {}
    history: tuple[HistoryEntry, ...] = ()
    effort: float = 0.0
    """The search budget of each ensemble, in units of work or milliseconds."""
    notes: tuple[str, ...] = ()
    """On the tables of runs that were read last."""
    goal: str | None = None
    """The description of the optimum or the threshold at which the study aims."""
    confirmations: tuple[Confirmation, ...] = ()

    @property
    def model(self) -> Model:
        if not self.outputs:
            raise InputError(TOO_FEW_DESIGNS_MESSAGE)
        if len(self.outputs) == 1:
            return next(iter(self.outputs.values())).model
        return StudyModel({name: result.ensemble for name, result in self.outputs.items()})

    def pick(self, size: int) -> Self:
        if len(self.outputs) != 1:
            raise InputError(f"`pick` needs a study with one output, got {len(self.outputs)}.")
        return replace(self, outputs={name: item.pick(size) for name, item in self.outputs.items()})

    def at_threshold(self, threshold: float) -> Self:
        """Set the threshold of the first output."""
        first = {name: item.at_threshold(threshold) for name, item in [*self.outputs.items()][:1]}
        return replace(self, outputs=self.outputs | first)

    def with_intervals(self, level: float | None, interval: Interval | None) -> Self:
        outputs = {
            name: result.with_intervals(level, interval) for name, result in self.outputs.items()
        }
        return replace(self, outputs=outputs)

    def to_dict(self) -> dict[str, Any]:
        return {
            "runs": self.finished_count,
            "failed": self.failed_count,
            "pending": self.pending_count,
            "outputs": {name: result.to_dict() for name, result in self.outputs.items()},
            "history": self.history,
            "goal": self.goal,
            "confirmations": self.confirmations,
            "notes": self.notes,
        }
