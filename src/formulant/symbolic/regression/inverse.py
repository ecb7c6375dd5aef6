"""Solving a formula for one of its inputs: reading a standard curve."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.errors import InputError
from formulant.formula.calculation import Calculation
from formulant.formula.evaluation import Evaluator, evaluate_all, get_operands
from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    Number,
    find_time_terms,
    fold,
    get_column_names,
)
from formulant.formula.printing import to_text
from formulant.models.protocol import Predictions
from formulant.symbolic.model import RegressionFormula, evaluate_left_side
from formulant.tables import Schema, Table, Values
from formulant.tables.names import find_name, format_list

_GRID_SIZE = 256
_CHUNK_ROW_COUNT = 4096
_UNKNOWN = "unknown"
_BISECTION_COUNT = 60
# In widths of the training range: how far beyond it the ends of an interval are searched for.
_OUTER_DISTANCES = np.geomspace(1e-9, 1e6, 60)
# Bisection also converges to a pole or a jump, where the residual does not fall to this fraction.
_ROOT_TOLERANCE = 1e-6
_ROUNDING_TOLERANCE = 8 * np.finfo(float).eps


class InputSolver:
    """Finds the value of one input at which the formula equals each observed target.

    If the model has intervals, `lower` and `upper` enclose the neighboring values of the input
    whose interval contains the observed target.
    """

    def __init__(self, model: RegressionFormula, name: str | None = None) -> None:
        self._model, self.name = model, _resolve_input(model, name)
        column = model.schema[self.name]
        assert column.low is not None
        assert column.high is not None
        self._grid = build_grid(column.low, column.high, _GRID_SIZE)
        distances = ((column.high - column.low) or 1.0) * _OUTER_DISTANCES
        outer = [column.low - distances, column.high + distances, [0.0]]
        self._wide_grid = np.unique(np.concatenate([self._grid, *outer]))

    @property
    def schema(self) -> Schema:
        """The target and the other inputs."""
        columns = Schema(self._model.target_schema.columns + self._model.schema.columns)
        return columns.select(name for name in columns.names if name != self.name)

    @np.errstate(all="ignore")
    def solve(self, table: Table) -> Predictions:
        model = self._model
        table = model.add_time_terms(table, model.formula.expression)
        observed = evaluate_left_side(model.left, (), table)
        curve = _Curves.from_calculation(model.formula.calculation(), self.name, table, observed)
        roots = [_find_roots(chunk, self._grid) for chunk in curve.split()]
        solutions, counts = map(np.concatenate, zip(*roots, strict=True))
        outputs: Predictions = {}
        problems = {
            "no solution in range": (counts == 0) & np.isfinite(observed),
            "several solutions in range": counts > 1,
        }
        if "lower" in (calculation := model.calculation()).outputs:
            band = _Curves.from_calculation(calculation, self.name, table, observed)
            chunks = zip(band.split(), _split_rows(solutions), strict=True)
            ends = [_invert_band(chunk, self._wide_grid, starts) for chunk, starts in chunks]
            outputs["lower"], outputs["upper"] = np.concatenate(ends, axis=1)
            problems["unbounded interval"] = np.isinf(outputs["upper"] - outputs["lower"])
        flags = self.schema.flag_rows(table)
        for reason, mask in problems.items():
            flags[mask] = [f"{flag}; {reason}".removeprefix("; ") for flag in flags[mask]]
        outputs["flag"] = flags
        return {"solution" if self.name in outputs else self.name: solutions, **outputs}


def build_grid(low: float, high: float, size: int) -> Floats:
    """Return sorted values that resolve a curve on both a linear and a logarithmic axis."""
    start = low if low > 0 else 1e-9 * high
    logarithmic = np.geomspace(start, high, size // 2) if low >= 0 and high > 0 else np.empty(0)
    grid = np.sort(np.concatenate([np.linspace(low, high, size), logarithmic]))
    return grid[np.diff(grid, prepend=-np.inf) > 1e-12 * np.abs(grid)]


@dataclass(frozen=True)
class _Curves:
    """The outputs of a model in each row, as functions of one input, and the observed target."""

    output_names: tuple[str, ...]
    evaluator: Evaluator
    coefficients: Floats
    """The value of each subexpression without the input, shaped (subexpression, row)."""
    observed: Floats

    @classmethod
    def from_calculation(
        cls, calculation: Calculation, name: str, table: Table, observed: Floats
    ) -> _Curves:
        """Evaluate now what does not depend on the input `name`, such as a group's parameters."""
        subexpressions: list[Expression] = []

        def extract(node: Expression) -> Expression:
            if isinstance(node, Number):
                return node
            subexpressions.append(node)
            return Column(str(len(subexpressions) - 1))

        def rewrite(node: Expression, operands: list[Expression | None]) -> Expression | None:
            """Return `node` in terms of `subexpressions`, or None if it lacks the input."""
            if not isinstance(node, Apply) or not any(operands):
                return Column(_UNKNOWN) if node == Column(name) else None
            pairs = zip(operands, node.arguments, strict=True)
            return replace(node, arguments=tuple(new or extract(old) for new, old in pairs))

        roots = list(calculation.outputs.values())
        pairs = zip(fold(roots, rewrite, get_operands), roots, strict=True)
        evaluator = Evaluator([new or extract(old) for new, old in pairs])
        coefficients = np.reshape(
            evaluate_all(subexpressions, table.columns), (len(subexpressions), len(table))
        )
        return cls(tuple(calculation.outputs), evaluator, coefficients, observed)

    def split(self) -> Iterator[_Curves]:
        for rows in _split_rows(np.arange(len(self.observed))):
            yield self.take(rows)

    def take(self, rows: Integers) -> _Curves:
        coefficients = self.coefficients.take(rows, axis=1)
        return replace(self, coefficients=coefficients, observed=self.observed[rows])

    def evaluate(self, values: Floats) -> dict[str, Floats]:
        """Return the outputs at one value of the input for each row."""
        columns = {str(index): column for index, column in enumerate(self.coefficients)}
        outputs = self.evaluator({_UNKNOWN: values, **columns})
        return dict(zip(self.output_names, outputs, strict=True))

    def evaluate_grid(self, grid: Floats) -> dict[str, Floats]:
        """Return the outputs, shaped (row, grid). Rows with equal coefficients share the work."""
        _, rows, codes = np.unique(
            self.coefficients, return_index=True, return_inverse=True, axis=1
        )
        outputs = self.take(rows.repeat(len(grid))).evaluate(np.tile(grid, len(rows)))
        shape = len(codes), len(grid)
        return {
            key: np.broadcast_to(values, shape)
            if len(rows) == 1
            else values.reshape(-1, len(grid))[codes]
            for key, values in outputs.items()
        }


def _split_rows(values: Values) -> list[Values]:
    return np.array_split(values, len(values) // _CHUNK_ROW_COUNT + 1)


def _resolve_input(model: RegressionFormula, name: str | None) -> str:
    if not model.is_row_wise or find_time_terms(model.left):
        raise InputError("A formula that reads earlier rows cannot be solved for an input.")
    names = [
        column.name
        for column in model.schema.select(model.formula.columns).columns
        if column.low is not None and column.name not in get_column_names(model.left)
    ]
    if not names:
        raise InputError(
            f"The formula for {to_text(model.left)} has no numeric input to solve for."
        )
    choices = format_list(names, "or")
    if name is not None:
        try:
            return find_name(name, names)
        except InputError:
            raise InputError(f"The input to solve for must be {choices}, got {name!r}.") from None
    if len(names) > 1:
        raise InputError(f"Name the input to solve for (`solve_for`): {choices}.")
    return names[0]


def _find_roots(curves: _Curves, grid: Floats) -> tuple[Floats, Integers]:
    """Return the smallest root in each row, or NaN, and the number of roots."""
    predictions, observed = curves.evaluate_grid(grid)["prediction"], curves.observed
    tolerances = _ROUNDING_TOLERANCE * np.abs(observed)
    lowest, highest = (observed - tolerances)[:, None], (observed + tolerances)[:, None]
    is_below, is_above = predictions < lowest, predictions > highest
    is_crossing = (is_below[:, :-1] & is_above[:, 1:]) | (is_above[:, :-1] & is_below[:, 1:])
    rows, cells = _find_cells(is_crossing)
    crossings, left_signs = curves.take(rows), np.where(is_above[rows, cells], 1, -1)

    def compute_residuals(values: Floats) -> Floats:
        return crossings.evaluate(values)["prediction"] - crossings.observed

    roots = _bisect(lambda x: compute_residuals(x) * left_signs > 0, grid[cells], grid[cells + 1])
    changes = np.abs(predictions[rows, cells] - predictions[rows, cells + 1])
    is_root = np.abs(compute_residuals(roots)) <= _ROOT_TOLERANCE * changes + tolerances[rows]
    exact_rows, exact_cells = _find_cells((predictions >= lowest) & ~is_above)
    root_rows = np.concatenate([rows[is_root], exact_rows])
    solutions = np.full(len(observed), np.nan)
    np.fmin.at(solutions, root_rows, np.concatenate([roots[is_root], grid[exact_cells]]))
    return solutions, np.bincount(root_rows, minlength=len(observed))


def _find_cells(mask: Booleans) -> tuple[Integers, Integers]:
    """Return what `np.nonzero` would, which is several times slower in two dimensions."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def _invert_band(band: _Curves, grid: Floats, solutions: Floats) -> list[Floats]:
    """Return where the band first excludes the observed target, on each side of the solution."""

    def contains(outputs: dict[str, Floats], observed: Floats) -> Booleans:
        return (outputs["lower"] <= observed) & (outputs["upper"] >= observed)

    is_excluded = ~contains(band.evaluate_grid(grid), band.observed[:, None])
    ends = []
    for direction in (-1, 1):
        outward = grid[::direction]
        is_outside = is_excluded[:, ::direction] & (
            direction * outward > direction * solutions[:, None]
        )
        end = _bisect(
            lambda values: contains(band.evaluate(values), band.observed),
            solutions,
            outward[is_outside.argmax(axis=1)],
        )
        is_unbounded = ~is_outside.any(axis=1) & np.isfinite(solutions)
        ends.append(np.where(is_unbounded, direction * np.inf, end))
    return ends


def _bisect(predicate: Callable[[Floats], Booleans], inside: Floats, outside: Floats) -> Floats:
    """Return the boundary between `inside`, where `predicate` holds, and `outside`."""
    for _ in range(_BISECTION_COUNT):
        middle = (inside + outside) / 2
        holds = predicate(middle)
        inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
    return inside
