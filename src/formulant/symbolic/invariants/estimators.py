"""The scikit-learn estimator for invariants."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.estimators.base import TableEstimator
from formulant.formula import Formula
from formulant.symbolic.config import Operators, convert_operators
from formulant.symbolic.invariants.dataset import is_invariant_relation
from formulant.symbolic.invariants.model import LEFT_SIDE
from formulant.symbolic.invariants.result import InvariantResult
from formulant.symbolic.kind import INVARIANT


@dataclass(kw_only=True, repr=False, eq=False)
class FormulaInvariant(TableEstimator[InvariantResult]):
    """Search for a conserved quantity: a formula that is constant along each trajectory.

    The other parameters are those of `FormulaRegressor`.

    Parameters
    ----------
    relation
        The variables, as in `"constant = f(x, v)"`. By default all numeric columns.

    Attributes
    ----------
    formula_ : Formula
        The invariant.
    """

    _kind = INVARIANT

    relation: str = field(default=LEFT_SIDE, kw_only=False)
    operators: Operators | None = None
    define: str | Iterable[str] | Mapping[str, str] | None = None
    require: str | Iterable[str] | None = None
    max_size: int | None = None
    time: float | None = None
    work: int | None = None
    random_state: Any = None

    def fit(
        self, X: Any, y: None = None, *, date: str | None = None, series: str | Iterable[str] = ()
    ) -> Self:
        """Search for the invariant.

        Parameters
        ----------
        X
            An array or a frame with a row for each observed state, in any order.
        y
            Not used.
        date, series
            The columns of X that order the rows, and that separate trajectories.
        """
        table = self._read_training_inputs(X)
        if not is_invariant_relation(table, self.relation):
            raise InputError(
                f"`relation` must be like {LEFT_SIDE} = f(x, v), with no column of that name,"
                f" got {self.relation!r}."
            )
        self._train(table, operators=convert_operators(self.operators), date=date, series=series)
        return self

    def predict(self, X: Any) -> Floats:
        """Return the value of the invariant on each row."""
        return self.model_.predict(self._read_inputs(X))["prediction"]

    @property
    def formula_(self) -> Formula:
        return self.result_.model.formula
