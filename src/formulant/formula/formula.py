"""The public `Formula` class."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from formulant.arrays import Floats, fill_masked
from formulant.errors import InputError
from formulant.formula.calculation import Calculation
from formulant.formula.evaluation import Evaluator
from formulant.formula.expression import Expression, count_nodes, get_column_names
from formulant.formula.latex import format_latex_where_clause, to_latex
from formulant.formula.names import match_names
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import to_text

if TYPE_CHECKING:
    import sympy


@dataclass(frozen=True, repr=False)
class Formula:
    """A mathematical expression of the columns of a table.

    `str(formula)` parses back to a formula with identical predictions.

    Parameters
    ----------
    expression : Expression
        The syntax tree. `Formula.parse` builds one from text.

    Attributes
    ----------
    columns : tuple of str
        The input columns, in order of first appearance.
    size : int
        The number of constants, columns and operators.

    Examples
    --------
    >>> Formula.parse("2*x + 1").predict({"x": [0, 1]})
    array([1., 3.])
    """

    expression: Expression

    @classmethod
    def parse(cls, text: str, columns: Collection[str] | None = None) -> Formula:
        """Parse a formula. No part of `text` is executed.

        Parameters
        ----------
        text : str
            The formula, such as ``"2.5*x^2 + sin(w)"``. It may end with definitions of operators,
            as in ``"2*cube(x) where cube(u) = u^3"``.
        columns : collection of str, optional
            The valid column names. If given, names are checked and need no backticks.

        Returns
        -------
        Formula

        Raises
        ------
        InputError
            If `text` is invalid. The message shows the position of the error.
        """
        return cls(parse_expression(text, columns))

    @property
    def columns(self) -> tuple[str, ...]:
        """The input columns, in order of first appearance."""
        return get_column_names(self.expression)

    @property
    def size(self) -> int:
        """The number of constants, columns and operators."""
        return count_nodes(self.expression)

    def predict(self, data: Any) -> Floats:
        """Evaluate the formula on each row.

        Parameters
        ----------
        data : DataFrame, mapping of columns or two-dimensional array
            A frame may be of pandas or Polars. The columns of an array are named `x0`, `x1` and
            so on. NaN, None, empty text and masked elements are missing values.

        Returns
        -------
        ndarray of float
            One value per row; NaN where the formula is undefined or an input is missing.
        """
        keys, data = _get_column_keys(data)
        for name in self._evaluator.inputs:
            if len(matches := match_names(name, keys)) == 1:
                keys[name] = keys[matches[0]]
        # Extracting a column from a frame is slow, so extract only the required ones if all exist.
        required = self._evaluator.inputs
        names = required if required and set(required) <= keys.keys() else keys
        return self._evaluator({name: data[keys[name]] for name in names})[0]

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator([self.expression])

    def to_sympy(self) -> sympy.Expr:
        """Convert the formula to SymPy.

        Returns
        -------
        sympy.Expr
            An expression whose symbols are the column names.
        """
        from formulant.formula.symbolic import to_sympy  # SymPy is slow to load

        return to_sympy(self.expression)

    def to_latex(self) -> str:
        """Typeset the formula.

        Returns
        -------
        str
            LaTeX for math mode, which requires only `amsmath`.
        """
        return to_latex(self.expression) + format_latex_where_clause([self.expression])

    def calculation(self) -> Calculation:
        return Calculation({"prediction": self.expression})

    def __reduce__(self) -> tuple[type[Formula], tuple[Expression]]:
        return Formula, (self.expression,)

    def __str__(self) -> str:
        return to_text(self.expression)

    def __repr__(self) -> str:
        return f"Formula.parse({str(self)!r})"

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.to_latex()}$"


def _get_column_keys(data: Any) -> tuple[dict[str, Any], Any]:
    """Return the key of each column by name, and the container that those keys index."""
    if isinstance(data, Mapping):
        return {str(key): key for key in data}, data
    if hasattr(data, "columns"):
        keys = list(data.columns)
        if len(set(keys)) < len(keys):
            raise InputError("Two columns of the frame have the same name.")
        is_numbered = keys == list(range(len(keys)))
        return {f"x{key}" if is_numbered else str(key): key for key in keys}, data
    array = np.asarray(fill_masked(data))
    if array.ndim != 2:
        raise InputError(
            "`data` must be a frame, a dict of columns or a two-dimensional array,"
            f" got shape {array.shape}."
        )
    return {f"x{index}": index for index in range(array.shape[1])}, array.T
