"""What a search for an invariant found, as it is stored."""

from functools import cached_property
from typing import Any, Literal, Self

import msgspec
from msgspec.structs import replace

from formulant.errors import InputError
from formulant.formula.parsing import parse_expression
from formulant.models.protocol import Score
from formulant.symbolic.invariants.model import LEFT_SIDE, InvariantFormula
from formulant.symbolic.model import ModelSpec


class InvariantEntry(msgspec.Struct, frozen=True):
    size: int
    formula: str
    error: float
    """The mean distance of the rows from their level sets, in standard deviations."""
    score: Score


class InvariantResult(msgspec.Struct, frozen=True, dict=True):
    spec: ModelSpec
    front: tuple[InvariantEntry, ...]
    recommended: int
    chosen: int
    """Both are sizes."""
    series_count: int
    status: Literal["finished", "stopped"]
    """A search that is `stopped` has spent its budget."""
    notes: tuple[str, ...] = ()

    @property
    def entry(self) -> InvariantEntry:
        return next(entry for entry in self.front if entry.size == self.chosen)

    @cached_property
    def model(self) -> InvariantFormula:
        return InvariantFormula(self.spec, (parse_expression(self.entry.formula),))

    def pick(self, size: int) -> Self:
        if size not in (sizes := [entry.size for entry in self.front]):
            listed = ", ".join(map(str, sizes))
            raise InputError(
                f"The front has no formula of size {size} for `pick`. Its sizes are {listed}."
            )
        return replace(self, chosen=int(size))

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": self.entry.score.rows,
            "series": self.series_count,
            "left": LEFT_SIDE,
            "formula": self.entry.formula,
            "size": self.chosen,
            "recommended_size": self.recommended,
            "fitted": self.entry.score.to_dict(),
            "front": [
                {"size": entry.size, "formula": entry.formula, "error": entry.error}
                for entry in self.front
            ],
            "status": self.status,
            "notes": self.notes,
        }
