"""What a formula search found, as it is stored."""

from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import msgspec
from msgspec.structs import asdict, replace

from formulant.errors import InputError
from formulant.formula import Formula
from formulant.formula.expression import Expression
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import to_text
from formulant.models.protocol import Score
from formulant.symbolic.additive.records import Shrinkage
from formulant.symbolic.additive.terms import get_sums, split_terms
from formulant.symbolic.alternatives import Alternative, Disagreement
from formulant.symbolic.classification_model import build_formula_model
from formulant.symbolic.config import Loss
from formulant.symbolic.model import FormulaModel, ModelSpec, RegressionFormula
from formulant.symbolic.noise_summary import NoiseSummary
from formulant.symbolic.regression.intervals import (
    DEFAULT_LEVEL,
    Interval,
    IntervalFormula,
    IntervalOptions,
    Uncertainty,
)
from formulant.symbolic.regression.records import Parametrization

ScoredRows = Literal["fitted", "validation", "test"]
Status = Literal["searching", "interrupted", "finished", "exact", "given", "refitted"]


class Constant(msgspec.Struct, frozen=True):
    value: float
    standard_error: float | None


class FrontEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """A model of the front. Its two errors come from constants fitted on the training rows."""

    size: int
    right_sides: tuple[str, ...] = msgspec.field(name="rights")
    training_error: float | None = None
    validation_error: float | None = None
    functions: dict[str, str] = {}
    has_pole: bool = False
    constants: tuple[Constant, ...] = ()
    scores: dict[ScoredRows, Score] = {}
    parametrization: Parametrization | None = None
    description_length: float | None = None
    name: str | None = None
    """Of a standard curve."""
    uncertainty: Uncertainty | None = None
    shrinkage: Shrinkage | None = None
    """Of an additive formula, or of the formulas of a softmax."""
    is_calibrated: bool = False
    """Whether the log-odds of a searched formula for two classes are shrunk after each fit."""

    @property
    def additive(self) -> Shrinkage | None:
        """The `shrinkage` of an additive formula; None for any other."""
        return self.shrinkage if self.shrinkage and self.shrinkage.is_additive else None

    @property
    def expressions(self) -> tuple[Expression, ...]:
        if self.parametrization:
            return (self.parametrization.bind_values(),)
        return tuple(map(parse_expression, self.right_sides))


class RowCounts(msgspec.Struct, frozen=True, omit_defaults=True):
    usable: int
    training: int
    validation: int = 0
    test: int = 0
    withheld: int = 0
    """Of the training rows, those that only the final fit used."""
    validation_split: str | None = None
    test_split: str | None = None
    folds: int = 0
    """If not 0, validation scores come from cross-validating the constants in this many folds."""
    fold_split: str | None = None


class Effort(msgspec.Struct, frozen=True):
    seconds: float = 0.0
    work: int = 0


class FrontPoint(NamedTuple):
    size: int
    formula: Formula
    error: float | None
    validation_error: float | None


class FitResult(msgspec.Struct, frozen=True, dict=True):
    spec: ModelSpec = msgspec.field(name="form")
    entries: tuple[FrontEntry, ...]
    recommended: int
    chosen: int
    """Both are sizes."""
    status: Status
    loss: Loss
    rows: RowCounts
    effort: Effort = Effort()
    notes: tuple[str, ...] = ()
    earlier: FrontEntry | None = None
    """What `refit` started from, with its score on the new rows."""
    noise: NoiseSummary = NoiseSummary()
    alternatives: tuple[Alternative, ...] | None = None
    """The formulas that fit as well as the recommended one. None if none were compared."""
    disagreements: tuple[Disagreement, ...] = ()
    intervals: IntervalOptions | None = None
    """If set, `model` also outputs `lower` and `upper`."""

    def __post_init__(self) -> None:
        if all(entry.size != self.chosen for entry in self.entries):
            raise ValueError("The chosen size is not on the front")

    @property
    def entry(self) -> FrontEntry:
        return next(entry for entry in self.entries if entry.size == self.chosen)

    @cached_property
    def model(self) -> FormulaModel:
        entry = self.entry
        if self.intervals is None:
            return self.build_model(entry)
        if entry.uncertainty is None:
            raise InputError(
                "This formula has no covariance for intervals: it is from an earlier release or an"
                " unfinished search, or has no more rows than constants. `formulant refit RUN DATA`"
                " estimates one."
            )
        is_count = self.loss == "poisson"
        return IntervalFormula(
            self.spec, entry.expressions, entry.uncertainty, self.intervals, is_count
        )

    def build_model(self, entry: FrontEntry) -> FormulaModel:
        return build_formula_model(self.spec, entry.expressions)

    @property
    def front(self) -> list[FrontPoint]:
        return [
            FrontPoint(
                entry.size,
                self.build_model(entry).formula,
                entry.training_error,
                entry.validation_error,
            )
            for entry in self.entries
        ]

    @property
    def parameters(self) -> list[dict[str, Any]]:
        parametrization = self.entry.parametrization
        return list(map(asdict, parametrization.estimates if parametrization else ()))

    @property
    def derived(self) -> list[dict[str, Any]]:
        parametrization = self.entry.parametrization
        return list(map(asdict, parametrization.derived if parametrization else ()))

    @property
    def terms(self) -> list[dict[str, Any]]:
        """Those of an additive formula, in printed order."""
        if not (shrinkage := self.entry.additive):
            return []
        summands, labels = split_terms(get_sums(self.model.right_sides)), self.spec.labels
        return [
            {
                "term": to_text(summand.basis),
                "label": labels[summand.output] if len(labels) > 2 else None,
                "coefficient": summand.coefficient,
                "standard_error": estimate.standard_error,
                "importance": estimate.importance,
            }
            for summand, estimate in zip(summands, shrinkage.terms, strict=True)
        ]

    @property
    def warnings(self) -> list[str]:
        scores, parametrization = self.entry.scores, self.entry.parametrization
        score = scores.get("test") or scores.get("validation") or scores.get("fitted")
        chance_warning = score.describe_chance_level() if score else None
        return [
            *(parametrization.warnings if parametrization else ()),
            *filter(None, [chance_warning]),
        ]

    def pick(self, size: int) -> Self:
        sizes = [entry.size for entry in self.entries]
        if size not in sizes:
            available = ", ".join(map(str, sizes))
            raise InputError(
                f"The front has no formula of size {size} for `pick`. Its sizes are {available}."
            )
        return replace(self, chosen=int(size))

    def with_intervals(self, level: float | None = None, interval: Interval | None = None) -> Self:
        if self.spec.labels:
            raise InputError("`level` and `interval` do not apply to a formula for classes.")
        level = DEFAULT_LEVEL if level is None else float(level)
        return replace(self, intervals=IntervalOptions(level, interval or "run"))

    def select_regression(
        self, level: float | None = None, interval: Interval | None = None
    ) -> RegressionFormula:
        """Return the model with intervals if it has them, or if either argument requires them."""
        has_intervals = self.entry.uncertainty or level is not None or interval is not None
        model = (self.with_intervals(level, interval) if has_intervals else self).model
        if not isinstance(model, RegressionFormula):
            raise InputError(
                "This needs a formula for a quantity, not for classes. `formulant report` draws"
                " the figures of a classifier."
            )
        return model

    def at_threshold(self, threshold: float) -> Self:
        # Scores that were measured at another threshold no longer hold.
        is_unchanged = threshold == self.spec.threshold
        return replace(
            self,
            spec=self.spec.at_threshold(threshold),
            entries=tuple(
                entry if is_unchanged else replace(entry, scores={}) for entry in self.entries
            ),
            earlier=self.earlier and replace(self.earlier, scores={}),
        )

    def to_dict(self) -> dict[str, Any]:
        entry = self.entry
        document: dict[str, Any] = {
            "rows": self.rows.usable,
            "left": to_text(self.model.left),
            "formula": str(self.model.formula),
            "name": entry.name,
            "size": self.chosen,
            "recommended_size": self.recommended,
            "functions": entry.functions,
            "constants": entry.constants,
            "parameters": self.parameters,
            "terms": self.terms,
            **{str(part): score.to_dict() for part, score in entry.scores.items()},
            "front": [
                point._asdict() | {"formula": str(point.formula), "name": item.name}
                for point, item in zip(self.front, self.entries, strict=True)
            ],
            "alternatives": self.alternatives or (),
            "disagreements": self.disagreements,
            "loss": self.loss,
            "noise": asdict(self.noise),
            "split": self.rows,
            "status": self.status,
            **asdict(self.effort),
            "notes": self.notes,
        }
        if self.spec.labels:
            document |= {"labels": self.spec.labels, "f": entry.right_sides}
        if parametrization := entry.parametrization:
            document |= {
                "derived": self.derived,
                "level": parametrization.level,
                "aic": parametrization.aic,
                "by": parametrization.by,
            }
        document["warnings"] = self.warnings
        if self.earlier:
            document |= {"earlier_constants": self.earlier.constants}
        return document
