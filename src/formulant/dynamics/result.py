"""What the identification of a dynamical system found, as it is stored."""

from functools import cached_property
from typing import Any, Self

import msgspec
from msgspec.structs import asdict, replace

from formulant.dynamics.model import SystemModel
from formulant.dynamics.records import SystemEntry, SystemSpec
from formulant.errors import InputError
from formulant.symbolic.result import Effort, Status


class DynamicsResult(msgspec.Struct, frozen=True, dict=True):
    spec: SystemSpec
    entries: tuple[SystemEntry, ...]
    recommended: int
    chosen: int
    """Both are sizes."""
    status: Status
    is_searched: bool
    """Whether any structure was searched for, and not only parameters."""
    level: float
    split: str
    """Which rows the held-out scores come from."""
    effort: Effort
    warnings: tuple[str, ...] = ()
    """On the recommended system."""
    notes: tuple[str, ...] = ()

    @property
    def entry(self) -> SystemEntry:
        return next(entry for entry in self.entries if entry.size == self.chosen)

    @cached_property
    def model(self) -> SystemModel:
        return SystemModel(self.spec, self.entry)

    @property
    def parameters(self) -> list[dict[str, Any]]:
        return list(map(asdict, self.entry.parameters))

    @property
    def initial_states(self) -> list[dict[str, Any]]:
        return list(map(asdict, self.entry.initial_states))

    @property
    def front(self) -> list[dict[str, Any]]:
        return [
            {
                "size": entry.size,
                "equations": SystemModel(self.spec, entry).format_equations(),
                "error": entry.error,
                "description_length": entry.description_length,
            }
            for entry in self.entries
        ]

    def pick(self, size: int) -> Self:
        sizes = [entry.size for entry in self.entries]
        if size not in sizes:
            available = ", ".join(map(str, sizes))
            raise InputError(
                f"The front has no system of size {size} for `pick`. Its sizes are {available}."
            )
        return replace(self, chosen=int(size))

    def drop_inputs(self) -> Self:
        """Return the result without the values of the inputs, which are training rows."""
        experiments = tuple(replace(item, inputs=()) for item in self.spec.experiments)
        return replace(self, spec=replace(self.spec, experiments=experiments))

    def to_dict(self) -> dict[str, Any]:
        return {
            "states": self.spec.states,
            "time": self.spec.time,
            "inputs": self.spec.inputs,
            "equations": self.model.format_equations(),
            "parameters": self.parameters,
            "initial_states": self.initial_states,
            "level": self.level,
            "size": self.chosen,
            "recommended_size": self.recommended,
            **{name: score.to_dict() for name, score in self.entry.scores.items()},
            "split": self.split,
            "front": self.front,
            "status": self.status,
            **asdict(self.effort),
            "warnings": self.warnings,
            "notes": self.notes,
        }
