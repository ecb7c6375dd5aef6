"""Values and exact derivatives of a curve, for many parameter vectors at once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.formula.definitions import expand_call
from formulant.formula.derivatives import ChainRule, compile_chain_rules
from formulant.formula.expression import Apply, Call, Expression, Number, Unknown
from formulant.formula.operators import OPERATORS
from formulant.formula.printing import to_text
from formulant.symbolic.regression.problem import CurveProblem

Array = Any  # a float array or a scalar; they broadcast


@dataclass(frozen=True, slots=True)
class Node:
    """An operator, or without `operator` a parameter, a data column or a constant."""

    operator: str = ""
    sources: tuple[int, ...] = ()
    parameters: frozenset[int] = frozenset()  # all that the value depends on
    has_data: bool = False

    def iter_rules(self) -> Iterator[tuple[int, ChainRule | None]]:
        """Yield each source with its chain rule, or with None if the node is piecewise constant."""
        return zip(self.sources, compile_chain_rules(self.operator, len(self.sources)), strict=True)


class _Edge(NamedTuple):
    """A step of the reverse pass, from `node` to one of its sources."""

    node: int
    source: int
    rule: ChainRule
    operands: tuple[int, ...]  # the node and all its sources
    is_summed: bool  # whether the adjoint of `source` is final, or has other terms


class Program:
    """A curve as a list of distinct nodes in topological order, the parameters first.

    Subexpressions without parameters are computed once, as `columns` and `constants`.
    """

    def __init__(self, problem: CurveProblem) -> None:
        self.parameter_count = len(problem.parameters)
        self.nodes = [Node(parameters=frozenset([index])) for index in range(self.parameter_count)]
        self._indices: dict[Expression, int] = {
            Unknown(name, ()): index for index, name in enumerate(problem.names)
        }
        self._data: dict[int, Array] = {}
        with np.errstate(all="ignore"):
            self.root = self._add_node(problem.expression, problem)
        used = {self.root}.union(*(node.sources for node in self.nodes))
        data = {index: value for index, value in self._data.items() if index in used}
        self.columns = {index: value for index, value in data.items() if np.ndim(value)}
        self.constants = {index: value for index, value in data.items() if not np.ndim(value)}
        self._steps = [
            (index, OPERATORS[node.operator].value, node)
            for index, node in enumerate(self.nodes)
            if node.operator
        ]
        self._edges: dict[tuple[int, ...], list[_Edge]] = {}
        self.linear = self._find_linear_parameters()

    def _add_node(self, expression: Expression, problem: CurveProblem) -> int:
        if expression in self._indices:
            return self._indices[expression]
        if isinstance(expression, Call) and expression not in problem.inputs:
            return self._add_node(expand_call(expression), problem)
        value: Array = None
        if expression in problem.inputs:
            value = np.asarray(problem.inputs[expression], float)
        elif isinstance(expression, Number):
            value = np.float64(expression.value)
        elif isinstance(expression, Apply):
            sources = tuple(self._add_node(part, problem) for part in expression.arguments)
            parameters = frozenset().union(*(self.nodes[source].parameters for source in sources))
            has_data = any(self.nodes[source].has_data for source in sources)
            node = Node(expression.operator, sources, parameters, has_data)
            if not parameters:
                value = OPERATORS[node.operator].value(*(self._data[source] for source in sources))
        else:
            raise InputError(f"`{to_text(expression)}` is neither an input nor a parameter.")
        if value is not None:
            self._data[len(self.nodes)] = value
            node = Node(has_data=bool(np.ndim(value)))
        self._indices[expression] = len(self.nodes)
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _find_linear_parameters(self) -> tuple[int, ...]:
        """Return a largest set in which the curve is jointly affine, by greedy extension."""
        candidates = [index for index in range(self.parameter_count) if self.is_affine({index})]
        best: set[int] = set()
        for first in candidates:
            chosen = {first}
            for index in candidates:
                if first not in best and self.is_affine(chosen | {index}):
                    chosen.add(index)
            best = max(best, chosen, key=len)
        return tuple(sorted(best))

    @property
    def thresholds(self) -> list[int]:
        """The parameters under a piecewise constant operator, which derivatives do not see."""
        blocked = (
            self.nodes[source].parameters
            for node in self.nodes
            for source, rule in node.iter_rules()
            if rule is None
        )
        return sorted(frozenset().union(*blocked))

    def is_affine(self, parameters: set[int], root: int | None = None) -> bool:
        """Whether the node `root`, by default the curve, is jointly affine in `parameters`."""
        degrees: list[float] = []
        for node in self.nodes:
            parts = [degrees[source] for source in node.sources]
            if not node.operator or not any(parts):
                degrees.append(bool(node.parameters & parameters))
            elif node.operator in ("+", "-", "neg") or (node.operator == "if" and not parts[0]):
                degrees.append(max(parts))
            elif node.operator == "*" or (node.operator == "/" and not parts[1]):
                degrees.append(sum(parts))
            else:
                degrees.append(math.inf)
        return degrees[self.root if root is None else root] <= 1

    def evaluate(self, parameters: Iterable[Array], columns: dict[int, Floats]) -> list[Array]:
        """Return the value of every node."""
        results: list[Array] = [None] * len(self.nodes)
        for index, value in (*enumerate(parameters), *columns.items(), *self.constants.items()):
            results[index] = value
        for index, function, node in self._steps:
            results[index] = function(*[results[source] for source in node.sources])
        return results

    def update(self, results: list[Array], changes: dict[int, Array]) -> None:
        """Recompute the `results` that depend on the parameters in `changes`."""
        for index, value in changes.items():
            results[index] = value
        for index, function, node in self._steps:
            if not node.parameters.isdisjoint(changes):
                results[index] = function(*[results[source] for source in node.sources])

    def differentiate(self, results: list[Array], parameters: Sequence[int]) -> list[Array]:
        """Return the derivative of the curve by each of `parameters`, in reverse mode."""
        adjoints: dict[int, Array] = {self.root: np.float64(1)}
        for node, source, rule, operands, is_summed in self._list_edges(tuple(parameters)):
            term = rule([adjoints[node], *[results[index] for index in operands]])
            # 0 * inf arises where the curve is flat: in a saturated sigmoid, a branch that is not
            # taken, or a power of 0.
            if is_summed and not math.isfinite(term.sum()):
                term = np.where(np.isfinite(term), term, 0.0)
            adjoints[source] = adjoints[source] + term if source in adjoints else term
        return [adjoints.get(index, 0.0) for index in parameters]

    def _list_edges(self, parameters: tuple[int, ...]) -> list[_Edge]:
        if parameters not in self._edges:
            uses = [source for node in self.nodes for source in node.sources]
            edges, reached = [], {self.root}
            for index, _, node in reversed(self._steps):
                for source, rule in node.iter_rules() if index in reached else ():
                    if rule and not self.nodes[source].parameters.isdisjoint(parameters):
                        is_summed = source < self.parameter_count or uses.count(source) > 1
                        edges.append(_Edge(index, source, rule, (index, *node.sources), is_summed))
                        reached.add(source)
            self._edges[parameters] = edges
        return self._edges[parameters]


def evaluate_curve(problem: CurveProblem, values: Floats) -> tuple[Floats, Floats]:
    """Return the predictions and the Jacobian (row, parameter) at `values`.

    `values` is one vector, or one per group. A row's derivatives are by its group's parameters.
    """
    program, values = Program(problem), np.atleast_2d(np.asarray(values, float))
    is_grouped = problem.groups is not None and len(values) > 1
    jacobian = np.empty((program.parameter_count, len(problem.target)))
    with np.errstate(all="ignore"):
        parameters = values[problem.groups].T if is_grouped else values[0]
        results = program.evaluate(parameters, program.columns)
        for index, column in enumerate(program.differentiate(results, range(len(jacobian)))):
            jacobian[index] = column
    return np.broadcast_to(results[program.root], problem.target.shape).copy(), jacobian.T
