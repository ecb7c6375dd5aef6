"""The stored result of a run with several targets."""

from functools import cached_property
from typing import Any, Never, Self

import msgspec
from msgspec.structs import replace

from formulant.formula import Formula
from formulant.models.multi_output import MultiOutputModel, make_attribute_error
from formulant.symbolic.result import FitResult


class MultiTargetResult(msgspec.Struct, frozen=True, dict=True):
    """A subclass declares the type of `outputs`."""

    outputs: dict[str, Any]
    """The result of each target that has one."""
    notes: tuple[str, ...] = ()
    """Those of all targets."""
    pending: tuple[str, ...] = ()
    """The targets that an interrupted run has not reached."""
    active: str | None = None
    """The target that is being searched, in a checkpoint."""

    @cached_property
    def model(self) -> MultiOutputModel:
        return MultiOutputModel({name: result.model for name, result in self.outputs.items()})

    @property
    def formulas(self) -> dict[str, Formula]:
        return {name: result.model.formula for name, result in self.outputs.items()}

    def pick(self, size: int) -> Self:
        """Choose for each target its largest formula of at most `size`, or else its smallest."""
        outputs = {}
        for name, result in self.outputs.items():
            sizes = [entry.size for entry in result.front]
            outputs[name] = result.pick(max((n for n in sizes if n <= size), default=min(sizes)))
        return replace(self, outputs=outputs)

    def at_threshold(self, threshold: float) -> Self:
        outputs = {name: item.at_threshold(threshold) for name, item in self.outputs.items()}
        return replace(self, outputs=outputs)

    def with_intervals(self, level: float | None = None, interval: str | None = None) -> Self:
        outputs = {
            name: item.with_intervals(level, interval) for name, item in self.outputs.items()
        }
        return replace(self, outputs=outputs)

    def to_dict(self) -> dict[str, Any]:
        return {
            "outputs": {name: result.to_dict() for name, result in self.outputs.items()},
            "pending": self.pending,
            "notes": self.notes,
        }

    def __getattr__(self, name: str) -> Never:
        raise make_attribute_error(name)


class MultiFitResult(MultiTargetResult, frozen=True):
    outputs: dict[str, FitResult]
