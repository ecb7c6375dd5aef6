"""Evaluation of formulas on columns, with NumPy alone."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from formulant.arrays import Floats, Integers, fill_masked
from formulant.errors import InputError
from formulant.formula.definitions import get_operator
from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    Label,
    LookupTable,
    Number,
    Schedule,
    get_arguments,
    is_time_term,
    iter_postorder,
)
from formulant.formula.names import suggest_name
from formulant.formula.printing import quote_name, to_text

# Blocks keep intermediate values in the CPU cache, and bound the memory use of a large model.
_BLOCK_ROW_COUNT = 32_768


def evaluate(expression: Expression, columns: Mapping[str, Any]) -> Floats:
    """Return one value per row. A time term is read from the column named by its text."""
    return evaluate_all([expression], columns)[0]


def evaluate_all(expressions: Sequence[Expression], columns: Mapping[str, Any]) -> list[Floats]:
    """Evaluate several formulas, computing shared subexpressions once."""
    return Evaluator(expressions)(columns)


class Evaluator:
    """Formulas prepared for repeated evaluation."""

    def __init__(self, expressions: Sequence[Expression]) -> None:
        schedule = Schedule(expressions, get_operands)
        nodes, self._roots = schedule.nodes, schedule.roots
        # Interpreter overhead dominates on few rows, so all lookups are done in advance.
        self._constants = [np.float64(n.value) if isinstance(n, Number) else None for n in nodes]
        self._leaves: list[tuple[int, Expression]] = []
        self._steps = []
        for index, (node, sources) in enumerate(zip(nodes, schedule.sources, strict=True)):
            if sources and isinstance(node, Apply):
                operator = get_operator(node).value
                self._steps.append((index, operator, sources, schedule.released[index]))
            elif not isinstance(node, Number):
                self._leaves.append((index, node))
        self.inputs = tuple(dict.fromkeys(get_input_name(node) for _, node in self._leaves))

    def __call__(self, columns: Mapping[str, Any]) -> list[Floats]:
        if missing_names := [name for name in self.inputs if name not in columns]:
            suggestion = suggest_name(missing_names[0], [str(name) for name in columns])
            raise InputError(
                f"There is no column {', '.join(map(quote_name, missing_names))}. {suggestion}"
            )
        inputs = {name: _to_array(columns[name]) for name in self.inputs}
        shape = _get_common_shape(inputs)
        if not inputs:  # a constant still has a value for each row
            shape = np.shape(next(iter(columns.values()), 0))
        flat = {
            name: (values if values.ndim else np.broadcast_to(values, shape)).reshape(-1)
            for name, values in inputs.items()
        }
        results = [np.empty(math.prod(shape)) for _ in self._roots]
        with np.errstate(all="ignore"):
            for start in range(0, math.prod(shape), _BLOCK_ROW_COUNT):
                rows = slice(start, start + _BLOCK_ROW_COUNT)
                for result, block in zip(results, self._evaluate_block(flat, rows), strict=True):
                    result[rows] = block
        return [result.reshape(shape) for result in results]

    def _evaluate_block(self, columns: Mapping[str, NDArray[Any]], rows: slice) -> list[Any]:
        values: list[Any] = self._constants.copy()
        cache: dict[Expression, Floats] = {}
        for index, node in self._leaves:
            if (block := cache.get(node)) is None:
                block = cache[node] = _read_input(columns, rows, node)
            values[index] = block
        for index, operator, sources, released in self._steps:
            values[index] = operator(*map(values.__getitem__, sources))
            for source in released:
                values[source] = None
        return [values[root] for root in self._roots]


def _get_common_shape(inputs: Mapping[str, NDArray[Any]]) -> tuple[int, ...]:
    shapes = {values.shape for values in inputs.values()} - {()}
    if len(shapes) > 1:
        sizes = ", ".join(f"{quote_name(name)} {values.shape}" for name, values in inputs.items())
        raise InputError(f"The columns differ in length: {sizes}.")
    return shapes.pop() if shapes else ()


def _read_input(columns: Mapping[str, NDArray[Any]], rows: slice, node: Expression) -> Floats:
    match node:
        case Apply(operator, (Column(name), Label(text))):
            matches = has_label(columns[name][rows], text)
            return matches if operator == "==" else 1 - matches
        case Apply(_, (Column(name), LookupTable() as table)):
            return look_up_values(columns[name][rows], table)
    name = get_input_name(node)
    return _to_numbers(name, columns[name][rows])


def get_operands(node: Expression) -> tuple[Expression, ...]:
    """Return the numeric operands of `node`: none for a time term, label test or lookup."""
    arguments = get_arguments(node)
    is_input = is_time_term(node) or (arguments and isinstance(arguments[-1], Label | LookupTable))
    return () if is_input else arguments


def get_input_name(node: Expression) -> str:
    """Return the name of the column that a node without operands reads."""
    match node:
        case Column(name) | Apply(_, (Column(name), Label() | LookupTable(), *_)):
            return name
    if is_time_term(node):
        return to_text(node)
    raise InputError(f"{to_text(node)} has no numerical value.")


def get_input_kinds(expressions: Sequence[Expression]) -> dict[str, bool]:
    """Map each input column, in order of first appearance, to whether it holds text."""
    kinds: dict[str, bool] = {}
    for node in iter_postorder(expressions, get_operands):
        if not isinstance(node, Number) and not get_operands(node):
            name = get_input_name(node)
            is_text = isinstance(node, Apply) and not is_time_term(node)
            kinds[name] = is_text or kinds.get(name, False)
    return kinds


def _to_array(values: Any) -> NDArray[Any]:
    values = fill_masked(values)
    # NumPy would turn the NaN in a list of labels into the label "nan".
    return np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)


def _is_missing(cell: object) -> bool:
    """Detect None, "", NaN and pandas' NA, whose comparison with itself is not a Boolean."""
    is_reflexive = cell == cell
    return (
        cell is None
        or not (isinstance(is_reflexive, bool | np.bool_) and is_reflexive)
        or cell == ""
    )


def _to_numbers(name: str, values: NDArray[Any]) -> Floats:
    if values.dtype.kind in "mMc":
        raise InputError(f"The column {quote_name(name)} holds {values.dtype}, not real numbers.")
    with suppress(TypeError, ValueError):
        return values.astype(np.float64, copy=False)
    try:
        return np.array([np.nan if _is_missing(cell) else float(cell) for cell in values.tolist()])
    except (TypeError, ValueError) as error:
        raise InputError(f"The column {quote_name(name)} must hold numbers: {error}.") from None


def format_number_label(number: float) -> str:
    """Return the shortest text that round-trips `number`: `1`, not `1.0`."""
    return repr(float(number) + 0.0).removesuffix(".0")


def list_spellings(label: str) -> tuple[str, ...]:
    """Return the texts that match `label`. Programs differ in how they write Booleans."""
    if label in ("false", "true"):
        return label, label.title(), label.upper(), str(int(label == "true"))
    return (label,)


def look_up_values(cells: NDArray[Any], table: LookupTable) -> Floats:
    """Return the value of each cell's label, in time linear in the cell and label counts."""
    return np.array([*table.values, table.default])[find_label_indices(cells, table.labels)]


def find_label_indices(cells: NDArray[Any], labels: Sequence[str]) -> Integers:
    """Return the index of each cell in `labels`, or -1 where it is absent or missing."""
    # Later keys take priority. A reader that infers types loads the label 007 as the number 7.
    indices: dict[str | float, int] = {}
    for index, label in enumerate(labels):
        with suppress(ValueError):
            indices[int(label) if label.isdecimal() else float(label)] = index
        indices |= dict.fromkeys(list_spellings(label), index)
    indices |= {label: index for index, label in enumerate(labels)}

    def find_index(cell: Any) -> int:
        if _is_missing(cell):
            return -1
        text = format_number_label(cell) if isinstance(cell, float) else str(cell)
        return indices.get(text, indices.get(cell, -1))

    if cells.dtype.kind in "biuf":
        distinct, codes = np.unique(cells, return_inverse=True)
        return np.array([find_index(cell) for cell in distinct.tolist()], np.intp)[codes]
    flat = cells.ravel().tolist()
    results = {cell: find_index(cell) for cell in set(flat)}
    return np.fromiter(map(results.get, flat), np.intp, len(flat)).reshape(cells.shape)


def has_label(values: NDArray[Any], label: str) -> Floats:
    """Return 1 where a value is `label`, 0 where it is another, and NaN where it is missing."""
    if values.dtype.kind in "UT":
        return np.where(values == "", np.nan, sum(values == text for text in list_spellings(label)))

    def match_cell(cell: object) -> float:
        if _is_missing(cell):
            return np.nan
        return (
            format_number_label(cell) if isinstance(cell, float) else str(cell)
        ) in list_spellings(label)

    cells = values.ravel().tolist()
    results = {cell: match_cell(cell) for cell in set(cells)}
    return np.fromiter(map(results.get, cells), np.float64, len(cells)).reshape(values.shape)
