"""What a model of a time series predicts: its target, how far ahead, and its persistence value."""

import numpy as np

from formulant.formula.expression import Column, Expression, get_column_names
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import to_text
from formulant.tables.columns import Values
from formulant.tables.table import Table
from formulant.tables.targets import evaluate_target, is_condition
from formulant.tables.time.lags import TimeSpec
from formulant.tables.time.timeline import Aggregation


class TargetSpec(TimeSpec, frozen=True, kw_only=True, omit_defaults=True):
    """What a model predicts, how far ahead, and from which lags."""

    target: str
    """A column name or, if `is_condition` or `is_expression`, a formula."""
    is_condition: bool = False
    is_expression: bool = False
    is_quantity: bool = False

    @classmethod
    def from_time_spec(cls, spec: TimeSpec, left: Expression, is_quantity: bool) -> TargetSpec:
        return cls(
            target=left.name if isinstance(left, Column) else to_text(left),
            is_condition=is_condition(left),
            is_expression=not (isinstance(left, Column) or is_condition(left)),
            is_quantity=is_quantity,
            **{name: getattr(spec, name) for name in TimeSpec.__struct_fields__},
        )

    @property
    def expression(self) -> Expression:
        is_formula = self.is_condition or self.is_expression
        return parse_expression(self.target) if is_formula else Column(self.target)

    @property
    def target_columns(self) -> tuple[str, ...]:
        return get_column_names(self.expression)

    @property
    def aggregation(self) -> Aggregation:
        """How the targets of rows with the same series and date combine into one sample."""
        return "mean" if self.is_quantity else "any" if self.is_condition else "last"

    @property
    def ahead_name(self) -> str | None:
        """The name of the later target, as the left side of a formula."""
        return f"ahead({self.target}, {self.ahead.period})" if self.ahead else None

    @property
    def persistence_name(self) -> str:
        return f"latest({self.target})"

    def compute_targets(self, table: Table) -> Values:
        """Return the target that each row predicts."""
        return self.look_ahead(table, evaluate_target(self.expression, table), self.aggregation)

    def compute_persistence(self, table: Table) -> Values:
        """Return the last value of the target that is known in each row, however old."""
        return self.build_timeline(table).find_latest(
            evaluate_target(self.expression, table), self.aggregation, inclusive=bool(self.ahead)
        )

    def derive_target_columns(self, table: Table) -> dict[str, Values]:
        """Compute the later target and, for a quantity, its persistence value, by name."""
        columns = {self.ahead_name: self.compute_targets(table)} if self.ahead_name else {}
        if self.is_quantity:
            columns[self.persistence_name] = self.compute_persistence(table).astype(np.float64)
        return columns

    def __str__(self) -> str:
        return f"{self.target}, {self.ahead.period} ahead" if self.ahead else self.target
