"""How certain the structure is: the formulas that fit equally well, and where they differ."""

import math
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from formulant.arrays import Floats
from formulant.formula.evaluation import evaluate, get_input_name
from formulant.formula.expression import Expression, find_tested_labels, find_time_terms
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import format_number
from formulant.models.text import format_readable
from formulant.symbolic.classification_model import build_formula_model
from formulant.symbolic.model import ModelSpec
from formulant.tables import Table
from formulant.tables.names import join_words

# In nats: a Bayes factor of 20, the usual limit of Occam's window.
MAX_EXCESS_LENGTH = 3.0

_MAX_ALTERNATIVES = 5
_SAME_FUNCTION_TOLERANCE = 1e-3  # of the range of the predictions; allows for rounded constants
_MAX_BASE_ROWS = 100
_GRID_SIZE = 21
_EXTENSION_FRACTION = 0.25  # of the range of an input
_MIN_EXTRAPOLATION_SPREAD = 0.01  # of the spread within the data


class Alternative(msgspec.Struct, frozen=True):
    """A right side, with the nats by which its description exceeds the recommended one's."""

    formula: str
    size: int
    excess_length: float
    name: str | None = None


class Disagreement(msgspec.Struct, frozen=True):
    """The inputs at which equally good formulas differ most, and their extreme predictions."""

    inputs: dict[str, float | str]
    is_extrapolation: bool
    lowest: float
    highest: float

    def describe(self) -> str:
        values = [
            f"{name} = {value if isinstance(value, str) else format_number(value)}"
            for name, value in self.inputs.items()
        ]
        region = "Just beyond" if self.is_extrapolation else "Within"
        return (
            f"{region} the data they differ most at {join_words(values)}, where they predict from"
            f" {format_readable(self.lowest)} to {format_readable(self.highest)}."
        )


def select_alternatives(
    formulas: Iterable[Alternative], recommended: str, table: Table
) -> tuple[Alternative, ...]:
    """Return the best of `formulas` that fit as well as `recommended`.

    Of those that are one function in different forms, only the best is kept.
    """
    sample = _sample_rows(table, _MAX_BASE_ROWS).columns
    selected, predictions = [], [evaluate(parse_expression(recommended), sample)]
    tolerance = _SAME_FUNCTION_TOLERANCE * np.ptp(np.nan_to_num(predictions[0]))
    ties = (item for item in formulas if item.excess_length <= MAX_EXCESS_LENGTH)
    for item in sorted(ties, key=lambda item: item.excess_length):
        values = evaluate(parse_expression(item.formula), sample)
        if not any(np.allclose(values, seen, 0, tolerance, equal_nan=True) for seen in predictions):
            selected.append(item)
            predictions.append(values)
    return tuple(selected[:_MAX_ALTERNATIVES])


@np.errstate(all="ignore")
def find_disagreements(
    spec: ModelSpec, right_sides: Sequence[str], table: Table, names: Sequence[str]
) -> tuple[Disagreement, ...]:
    """Find the largest spread of predictions within the range of `table`, and just beyond it.

    A point is a row of `table` in which one of the columns `names` is varied, so that the others
    keep a combination that occurs.
    """
    expressions = [
        build_formula_model(spec, (parse_expression(text),)).formula.expression
        for text in right_sides
    ]
    terms = [get_input_name(term) for part in expressions for term in find_time_terms(part)]
    names = list(dict.fromkeys([*names, *terms]))
    ranges = {
        name: (float(np.nanmin(table[name])), float(np.nanmax(table[name])))
        for name in names
        if table.get_kind(name) == "number"
    }
    base = _sample_rows(table, _MAX_BASE_ROWS if len(names) > 1 else 1)
    disagreements, min_spread = [], 0.0
    for is_extrapolation in (False, True):
        grids = _list_grids(base, ranges, is_extrapolation)
        found = [_find_largest_spread(expressions, grid) for grid in grids]
        lowest, highest, point = max(found, key=lambda f: f[1] - f[0], default=(0, 0, base))
        if highest - lowest > min_spread:
            min_spread = _MIN_EXTRAPOLATION_SPREAD * (highest - lowest)
            inputs = _describe_point(point, names, ranges, expressions)
            disagreements.append(Disagreement(inputs, is_extrapolation, lowest, highest))
    return tuple(disagreements)


def _sample_rows(table: Table, max_count: int) -> Table:
    return table.take(np.linspace(0, len(table) - 1, min(len(table), max_count)).astype(int))


def _list_grids(
    base: Table, ranges: dict[str, tuple[float, float]], is_extrapolation: bool
) -> Iterator[Table]:
    """Yield for each input the rows of `base` at several of its values, all rounded."""
    rounded = {name: _round_values(base[name], *limits) for name, limits in ranges.items()}
    for name, (low, high) in ranges.items():
        values = np.linspace(low, high, _GRID_SIZE)
        if is_extrapolation:
            values = np.array([low, high]) + _EXTENSION_FRACTION * (high - low) * np.array([-1, 1])
            # A quantity that keeps its sign in the data is assumed to keep it outside them too.
            values = values[(values * low > 0) | (values * high > 0)]
        rows = np.repeat(np.arange(len(base)), len(values))
        varied = np.tile(_round_values(values, low, high), len(base))
        if len(rows):
            yield base.with_columns(rounded).take(rows).with_columns({name: varied})


def _round_values(values: Floats, low: float, high: float) -> Floats:
    """Round to a hundredth of the range at most, and keep two significant digits."""
    scales = np.minimum(np.abs(values), (high - low) / 10)
    return np.array(
        [
            round(value, 1 - math.floor(math.log10(scale))) if 0 < scale < math.inf else value
            for value, scale in zip(values.tolist(), scales.tolist(), strict=True)
        ]
    )


def _find_largest_spread(
    expressions: Sequence[Expression], grid: Table
) -> tuple[float, float, Table]:
    """Return the extreme predictions where they are furthest apart, and that row of `grid`."""
    predictions = np.array([evaluate(expression, grid.columns) for expression in expressions])
    predictions[:, ~np.isfinite(predictions).all(axis=0)] = 0
    row = int(np.ptp(predictions, axis=0).argmax())
    column = predictions[:, row]
    return float(column.min()), float(column.max()), grid.take(np.array([row]))


def _describe_point(
    point: Table,
    names: Sequence[str],
    ranges: dict[str, tuple[float, float]],
    expressions: Sequence[Expression],
) -> dict[str, float | str]:
    """A label that no formula tests may be confidential, so it is not named."""
    labels = find_tested_labels(expressions)
    inputs: dict[str, float | str] = {}
    for name in names:
        (value,) = point[name].tolist()
        if name in ranges:
            inputs[name] = value if math.isfinite(value) else "(missing)"
        else:
            inputs[name] = value if value in labels.get(name, ()) else "(other)"
    return inputs
