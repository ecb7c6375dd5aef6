"""The stored result of training an ensemble."""

import math
from collections.abc import Mapping
from typing import Any, Protocol, Self, runtime_checkable

import msgspec
from msgspec.structs import asdict, replace

from formulant.ensemble.config import Interval
from formulant.ensemble.model import Ensemble
from formulant.ensemble.sensitivity import Driver, Interaction
from formulant.errors import InputError
from formulant.formula import Formula
from formulant.formula.printing import quote_name
from formulant.models.protocol import Result, Score
from formulant.symbolic.model import ModelSpec, RegressionFormula
from formulant.symbolic.result import Effort

R2_LEVEL = 0.9


class FrontEntry(msgspec.Struct, frozen=True):
    formula: str
    size: int
    error: float | None
    """The RMSE on the training designs; None if that is undefined."""


class EnsembleResult(msgspec.Struct, frozen=True):
    ensemble: Ensemble
    front: tuple[FrontEntry, ...]
    drivers: tuple[Driver, ...]
    interactions: tuple[Interaction, ...]
    row_count: int = msgspec.field(name="rows")
    """All usable rows: those fitted, those of the test, and any that a note accounts for."""
    design_count: int = msgspec.field(name="designs")
    """The designs among the fitted rows. Format 1 adds one for every other row."""
    held_out: Score
    """The score of the smaller ensembles, each on the fold that its searches held out."""
    split: str
    search_count: int = msgspec.field(name="searches")
    effort: Effort
    test: Score | None = None
    is_interrupted: bool = msgspec.field(default=False, name="interrupted")
    notes: tuple[str, ...] = ()
    chosen: int | None = None
    """The size of a single formula that replaces the ensemble."""
    fitted_row_count: int | None = msgspec.field(default=None, name="fitted_rows")
    test_row_count: int | None = msgspec.field(default=None, name="test_rows")
    r2_interval: tuple[float, float] | None = None
    """For the final ensemble on new designs, at `R2_LEVEL`."""

    @property
    def model(self) -> Ensemble | RegressionFormula:
        if self.chosen is None:
            return self.ensemble
        spec = ModelSpec(quote_name(self.ensemble.target), self.ensemble.columns)
        return RegressionFormula(spec, (self.formula.expression,))

    @property
    def outputs(self) -> dict[str, Self]:
        """As in the result of a study, which may have several."""
        return {self.ensemble.target: self}

    @property
    def formula(self) -> Formula:
        """The best member, unless another formula was picked."""
        picked = (entry.formula for entry in self.front if entry.size == self.chosen)
        return Formula.parse(next(picked, self.ensemble.formulas[0]))

    @property
    def importance(self) -> dict[str, float]:
        """The total Sobol index of every input, scaled to sum to 1, the largest first."""
        index_sum = sum(driver.total for driver in self.drivers) or 1.0
        fractions = {driver.name: driver.total / index_sum for driver in self.drivers}
        return fractions | {name: 0.0 for name in self.ensemble.defaults if name not in fractions}

    def pick(self, size: int) -> Self:
        if size not in (sizes := [entry.size for entry in self.front]):
            listed = ", ".join(map(str, sizes))
            raise InputError(f"The front has no formula of size {size}. Its sizes are {listed}.")
        return replace(self, chosen=int(size))

    def at_threshold(self, threshold: float) -> Self:
        if not math.isfinite(threshold):
            raise InputError(f"`threshold` must be a finite number, got {threshold}.")
        return replace(self, ensemble=replace(self.ensemble, threshold=float(threshold)))

    def with_intervals(self, level: float | None, interval: Interval | None) -> Self:
        model = self.ensemble.with_intervals(level, interval)
        return self if model is self.ensemble else replace(self, ensemble=model, test=None)

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": self.row_count,
            "fitted_rows": self.fitted_row_count,
            "test_rows": self.test_row_count,
            "designs": self.design_count,
            "formula": str(self.formula),
            "front": self.front,
            "members": self.ensemble.formulas,
            "correction": self.ensemble.correction,
            "importance": self.importance,
            "drivers": self.drivers,
            "interactions": self.interactions,
            "level": self.ensemble.level,
            "interval": self.ensemble.interval,
            "threshold": self.ensemble.threshold,
            "held_out": self.held_out.to_dict(),
            "r2_interval": self.r2_interval,
            **({"test": self.test.to_dict()} if self.test else {}),
            "searches": self.search_count,
            "status": "interrupted" if self.is_interrupted else "finished",
            **asdict(self.effort),
            "notes": self.notes,
        }


@runtime_checkable
class HasOutputs(Protocol):
    """The result of an ensemble or of a study."""

    @property
    def outputs(self) -> Mapping[str, EnsembleResult]: ...


def has_ensembles(result: Result) -> bool:
    """Whether `result` predicts with an ensemble for each output, and no formula is picked."""
    outputs = result.outputs.values() if isinstance(result, HasOutputs) else ()
    return bool(outputs) and all(
        isinstance(output, EnsembleResult) and output.chosen is None for output in outputs
    )
