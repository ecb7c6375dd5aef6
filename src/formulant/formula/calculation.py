"""A model as formulas: the input of every export."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from formulant.arrays import Floats
from formulant.formula.evaluation import evaluate_all, get_input_kinds
from formulant.formula.expression import Expression


@dataclass(frozen=True, eq=False)
class InitialValueProblem:
    """What it takes to integrate outputs that are the derivatives of the states they name."""

    time: str
    inputs: tuple[str, ...]
    parameters: Mapping[str, float]
    right_sides: tuple[Expression, ...]
    """The outputs, with named parameters in place of their values."""
    initial_state: tuple[float, ...]
    start: float


@dataclass(frozen=True, eq=False)
class TableSearch(Mapping[str, Expression]):
    """Outputs that are the `results` of the row of a table that has the lowest `cost`.

    A language with loops holds the table as data. As a mapping, the search gives each output as
    one formula for all rows of the table, which is large, and so is built on first use.
    """

    features: Mapping[str, Expression]
    """The formulas of the inputs that `cost` needs, by identifier."""
    parameters: Mapping[str, Floats]
    """The columns of the table, by identifier."""
    cost: Expression
    """A formula of `features` and `parameters`, which is finite and has no ties."""
    results: Mapping[str, Floats]
    unroll: Callable[[], Mapping[str, Expression]]

    @property
    def row_count(self) -> int:
        return len(next(iter(self.results.values())))

    @cached_property
    def _formulas(self) -> Mapping[str, Expression]:
        return self.unroll()

    def __getitem__(self, name: str) -> Expression:
        return self._formulas[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)


@dataclass(frozen=True, eq=False)
class Calculation:
    """Named outputs, the first of which is the prediction.

    With `labels`, the prediction is an index into them. An expression object that is used
    several times is computed once, so a model can be built step by step to any depth.
    """

    outputs: Mapping[str, Expression]
    labels: tuple[str, ...] = ()
    typeset: Callable[[], str] | None = None
    """Returns the model in LaTeX, if its formulas are a procedure too long to read or expand."""
    initial_value_problem: InitialValueProblem | None = None

    @property
    def inputs(self) -> dict[str, bool]:
        """The columns that are read, and whether each holds text."""
        outputs = self.outputs
        formulas = outputs.features if isinstance(outputs, TableSearch) else outputs
        return get_input_kinds(list(formulas.values()))

    def evaluate(self, columns: Mapping[str, Any]) -> dict[str, Floats]:
        values = evaluate_all(list(self.outputs.values()), columns)
        return dict(zip(self.outputs, values, strict=True))
