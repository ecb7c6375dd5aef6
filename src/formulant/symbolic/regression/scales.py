"""Random starting values, at scales inferred from the position of each parameter in the formula.

A goal is propagated from the root to the parameters by inverting each operator at a random row.
The root should equal the target, the argument of a function such as `exp` should be of order 1,
a term should be comparable to or cancel what it is added to, and a frequency should be prominent
in the periodogram. Linear parameters are skipped, since they are solved exactly.
"""

from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.formula.operators import OPERATORS, PERIODIC_OPERATORS
from formulant.symbolic.regression.evaluation import Array
from formulant.symbolic.regression.objective import Objective

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_MAX_CYCLE_COUNT = 2**15
_OVERSAMPLING = 8  # periodogram bins per independent frequency


@dataclass(frozen=True)
class _Goal:
    """For each draw, the value of a node at `row`, or its difference between two rows."""

    value: Floats
    row: Integers
    other_row: Integers
    is_difference: Booleans
    term_size: Floats | None = None  # of one of several terms, if not comparable to `value`
    is_location: Booleans | bool = False  # the sign of `value` follows from the data


def draw_frequencies(
    column: Floats, signal: Floats, count: int, sampling_ratio: float, rng: np.random.Generator
) -> Floats:
    """Draw angular frequencies up to the Nyquist limit, mostly at the peaks of the periodogram."""
    positions = np.unique(column)
    if len(positions) < 3 or not np.isfinite(positions).all():
        return np.ones(count)
    extent = positions[-1] - positions[0]
    # A random sample of rows has the Nyquist limit of the whole table.
    spacings = np.diff(positions)
    spacing = max(np.median(spacings) / sampling_ratio, spacings.min())
    cycle_count = min(extent / spacing / 2, 4 * len(column) * sampling_ratio, _MAX_CYCLE_COUNT)
    unit = (column - positions[0]) / extent
    trend = np.vander(unit, 3)
    signal = signal - trend @ np.linalg.lstsq(trend, signal)[0]
    # The FFT of the signal, binned on a fine grid, approximates that of irregular samples.
    bin_count = 1 << int(np.ceil(np.log2(8 * cycle_count)))
    binned = np.bincount(np.rint(unit * bin_count).astype(int), signal)
    spectrum = np.fft.rfft(binned, _OVERSAMPLING * bin_count)
    amplitudes = np.abs(spectrum[: int(_OVERSAMPLING * cycle_count)])
    cumulative = np.cumsum((amplitudes / (amplitudes.max() or 1)) ** 4)
    bins = np.searchsorted(cumulative, rng.random(count) * cumulative[-1])
    prominent = (bins + rng.random(count) - 0.5) / _OVERSAMPLING
    arbitrary = 0.2 * (cycle_count / 0.2) ** rng.random(count)
    return np.asarray(2 * np.pi / extent * np.where(rng.random(count) < 0.8, prominent, arbitrary))


class Sampler:
    """Draws the same number of parameter vectors for each member of an objective."""

    def __init__(
        self, objective: Objective, held: Floats, residuals: Floats, rng: np.random.Generator
    ) -> None:
        """`held` (member, draw, parameter) is NaN where a value is to be drawn.

        Rows with large `residuals` (member, row) attract locations, and give the periodogram.
        """
        self._objective, self._program, self._rng = objective, objective.program, rng
        self._shape, self._residuals = held.shape, residuals
        self._values = held.reshape(-1, held.shape[-1]).T.copy()
        self._count = self._values.shape[1]
        self._members = np.repeat(np.arange(len(held)), held.shape[1])
        self._linear = frozenset(self._program.linear)
        self._pending = set(range(held.shape[-1])) - self._linear
        # Formulas are mostly written for positive parameters, so half of the draws have only those.
        self._keeps_signs = self._draw_booleans(0.5)
        self._is_used = np.reshape(objective.weights > 0, residuals.shape)
        squares = np.square(residuals) * self._is_used
        density = np.nan_to_num(squares / squares.sum(axis=1, keepdims=True))
        density += self._is_used / self._is_used.sum(axis=1, keepdims=True)
        cumulative = np.cumsum(density / density.sum(axis=1, keepdims=True))
        # A lookup table of quantiles makes each weighted choice of a row a single index.
        size = 4 * residuals.shape[1]
        levels = (np.arange(len(held) * size) + rng.uniform(0.01, 0.99)) / size
        self._row_table = np.searchsorted(cumulative, levels).reshape(len(held), size)

    def draw(self) -> Floats:
        """Return the completed `held`. Free linear parameters are 1."""
        objective = self._objective
        for index in self._linear:
            self._values[index, np.isnan(self._values[index])] = 1.0
        goal = self._make_goal(np.ones(self._count))
        target = objective.loss.approximate_at_target(objective.target)[0]
        self._visit(self._program.root, replace(goal, value=target.ravel()[goal.row]))
        for index in sorted(self._pending):  # absent from the formula
            self._assign(index, np.ones(self._count))
        return self._values.T.reshape(self._shape)

    def _visit(self, index: int, goal: _Goal | None) -> None:
        """Assign the pending parameters of a node. Without a `goal`, its scale is arbitrary."""
        node = self._program.nodes[index]
        if not self._is_pending(index):
            return
        match node.operator, node.sources:
            case "", _:
                values = goal.value if goal else self._draw_factors(-3, 3)
                keeps_sign = self._keeps_signs | (goal.is_location if goal else False)
                self._assign(index, np.where(keeps_sign, values, np.abs(values)))
            case "neg", (source,):
                self._visit(source, goal and replace(goal, value=-goal.value))
            case "+" | "-", _:
                self._visit_sum(index, goal)
            case "*" | "/", _:
                self._visit_product(index, goal)
            case "^", (base, exponent):
                self._visit_power(base, exponent, goal)
            case "sqrt" | "abs" as operator, (source,):
                power = 2 if operator == "sqrt" else 1
                self._visit(source, goal and self._retarget(goal, goal.value**power))
            case "log", (source,):
                self._visit(source, self._make_goal(np.abs(self._draw_factors(-1.5, 1.5))))
            case operator, (source,) if operator in PERIODIC_OPERATORS:
                self._visit(source, self._make_periodic_goal(source))
            case "step", (source,):
                self._visit(source, None)
            case operator, (source,):
                free = self._make_order_one_goal()
                if goal and operator == "exp":
                    is_inverted = self._draw_booleans(0.6)
                    value = np.where(is_inverted, np.log(np.abs(goal.value)), free.value)
                    is_difference = free.is_difference & ~is_inverted
                    free = _Goal(value, goal.row, free.other_row, is_difference, free.value)
                self._visit(source, free)
            case "if", (condition, *branches):
                self._visit(condition, None)
                for branch in branches:
                    self._visit(branch, goal)
            case operator, sources:  # operands that are compared should cross at some row
                first, *others = sorted(sources, key=self._get_priority, reverse=True)
                self._visit(first, None if operator in _COMPARISONS else goal)
                for other in others:
                    crossing = self._draw_crossing(first)
                    self._visit(other, crossing if self._is_known(first) else goal)

    def _visit_sum(self, index: int, goal: _Goal | None) -> None:
        node = self._program.nodes[index]
        signs = (1, 1 if node.operator == "+" else -1)
        terms = list(zip(node.sources, signs, strict=True))
        terms.sort(key=lambda term: self._get_priority(term[0]), reverse=True)
        (first, first_sign), (second, second_sign) = terms
        if not self._is_known(index):
            for source, _ in terms:
                self._visit(source, goal and self._make_term_goal(goal))
            return
        if self._is_pending(first):
            self._visit(first, goal and self._make_term_goal(goal))
        if not self._is_pending(second):
            return
        crossing = self._draw_crossing(first)
        is_offset = self._program.nodes[first].has_data and not self._program.nodes[second].has_data
        cancels = self._draw_booleans(0.6 if is_offset else 0.0)
        if goal:
            cancels = goal.is_difference & is_offset
            value = goal.value - first_sign * self._measure(first, goal)
        else:
            goal, value = crossing, crossing.value * self._draw_factors(-2, 1.5)
        value = np.where(cancels, -first_sign * crossing.value, value)
        goal = replace(goal, value=second_sign * value, term_size=None, is_location=cancels)
        self._visit(second, goal)

    def _visit_product(self, index: int, goal: _Goal | None) -> None:
        node = self._program.nodes[index]
        first, second = sorted(node.sources, key=self._get_priority, reverse=True)
        self._visit(first, None)
        if goal is None or not self._is_known(index) or not self._is_pending(second):
            self._visit(second, None)
            return
        is_quotient, is_divisor = node.operator == "/", first == node.sources[1]
        exponent = -1 if is_quotient and is_divisor else 1
        if self._program.nodes[second].has_data:
            factor = self._evaluate(first, goal.row) ** exponent
        else:
            factor = self._measure(first, goal, exponent)
        if is_quotient and not is_divisor:
            self._visit(second, self._retarget(goal, factor / goal.value))
        else:
            size = None if goal.term_size is None else goal.term_size / factor
            self._visit(second, replace(goal, value=goal.value / factor, term_size=size))

    def _visit_power(self, base: int, exponent: int, goal: _Goal | None) -> None:
        nodes = self._program.nodes
        if nodes[exponent].has_data and not nodes[base].has_data:  # an exponential
            free = self._make_order_one_goal()
            if self._is_pending(base):
                self._visit(exponent, None)
                value = np.exp(free.value / self._measure(exponent, free))
                self._visit(base, self._retarget(free, value))
            else:
                value = free.value / np.log(self._evaluate(base, free.row))
                self._visit(exponent, replace(free, value=value))
            return
        if self._is_pending(exponent):
            free = self._make_goal(self._draw_factors(-0.7, 1))
            if not self._is_pending(base):  # a base with a narrow range allows a large exponent
                ratio = self._evaluate(base, free.row) / self._evaluate(base, free.other_row)
                steep = free.value / np.log(ratio)
                is_steep = self._draw_booleans(0.3) & np.isfinite(steep)
                free = replace(free, value=np.where(is_steep, steep, free.value))
            self._visit(exponent, free)
        if goal:
            goal = self._retarget(
                goal, np.abs(goal.value) ** (1 / self._evaluate(exponent, goal.row))
            )
        self._visit(base, goal)

    def _assign(self, index: int, values: Floats) -> None:
        """Complete a parameter. A value out of bounds is negated, or else drawn within them."""
        lower, upper = self._objective.lower[index], self._objective.upper[index]
        values = np.where(np.isfinite(values), values, 1.0)
        if np.isfinite(lower) or np.isfinite(upper):
            values = np.where((values < lower) | (values > upper), -values, values)
            if np.isfinite(upper - lower):
                inside = self._rng.uniform(lower, upper, self._count)
            else:
                bound, side = (lower, 1) if np.isfinite(lower) else (upper, -1)
                inside = bound + side * np.abs((bound or values) * self._draw_factors(-2, 1))
            values = np.where((values < lower) | (values > upper), inside, values)
        np.copyto(self._values[index], values, where=np.isnan(self._values[index]))
        self._pending.remove(index)

    def _get_priority(self, index: int) -> tuple[int, bool]:
        """Order operands so that those that determine their own scale are visited first."""
        node = self._program.nodes[index]
        if not self._is_pending(index):
            return 3, node.has_data
        rank = max(
            (self._get_priority(part)[0] for part in node.sources if self._is_pending(part)),
            default=0,
        )
        if node.has_data and node.operator not in ("*", "/", "neg", "sqrt", "abs"):
            is_monomial = node.operator == "^" and not self._is_pending(node.sources[1])
            rank = max(rank, 0 if is_monomial else 1 if node.operator in ("+", "-") else 2)
        return rank, node.has_data

    def _is_pending(self, index: int) -> bool:
        return not self._pending.isdisjoint(self._program.nodes[index].parameters)

    def _is_known(self, index: int) -> bool:
        """Whether the scale of a node is independent of the linear parameters."""
        return self._linear.isdisjoint(self._program.nodes[index].parameters)

    def _evaluate(self, index: int, rows: Integers) -> Array:
        node = self._program.nodes[index]
        if node.operator:
            arguments = (self._evaluate(source, rows) for source in node.sources)
            return OPERATORS[node.operator].value(*arguments)
        if node.has_data:
            return self._objective.columns[index].ravel()[rows]
        return self._values[index] if node.parameters else self._program.constants[index]

    def _measure(self, index: int, goal: _Goal, exponent: int = 1) -> Floats:
        """Return what `goal` prescribes for a power of a node: its value or its difference."""
        value = self._evaluate(index, goal.row) ** exponent
        other = self._evaluate(index, goal.other_row) ** exponent
        return np.asarray(np.where(goal.is_difference, value - other, value))

    def _draw_crossing(self, index: int) -> _Goal:
        """Return a goal near the value of a node at a random row."""
        goal = self._make_goal(np.ones(self._count))
        value = self._evaluate(index, goal.row)
        offset = (self._evaluate(index, goal.other_row) - value) * self._draw_factors(-3, 0.3)
        return replace(goal, value=value + offset, is_location=True)

    def _make_goal(self, value: Floats, difference_probability: float = 0.0) -> _Goal:
        choices = self._rng.integers(self._row_table.shape[1], size=(2, self._count))
        row, other_row = self._row_table[self._members, choices]
        return _Goal(value, row, other_row, self._draw_booleans(difference_probability))

    def _make_order_one_goal(self) -> _Goal:
        return self._make_goal(self._draw_factors(-1, 1.5), difference_probability=0.5)

    def _make_term_goal(self, goal: _Goal) -> _Goal:
        """Return the goal of one of several terms, of which the last will meet `goal`."""
        if goal.term_size is not None:
            is_difference = goal.is_difference | self._draw_booleans(0.7)
            return replace(goal, value=goal.term_size, is_difference=is_difference)
        return replace(goal, value=goal.value * self._draw_factors(-1.5, 0.5))

    def _make_periodic_goal(self, argument: int) -> _Goal:
        nodes, columns, stack = self._program.nodes, [], [argument]
        while stack:
            index = stack.pop()
            stack += [source for source in nodes[index].sources if nodes[source].has_data]
            if index in self._objective.columns:
                columns.append(self._objective.columns[index].reshape(self._residuals.shape))
        goal = self._make_goal(self._rng.uniform(-np.pi, np.pi, self._count))
        if not columns:
            return goal
        column, ratio = columns[self._rng.integers(len(columns))], self._objective.sampling_ratio
        frequencies = [
            draw_frequencies(values[is_used], signal[is_used], self._shape[1], ratio, self._rng)
            for values, signal, is_used in zip(column, self._residuals, self._is_used, strict=True)
        ]
        distance = column.ravel()[goal.row] - column.ravel()[goal.other_row]
        value = np.concatenate(frequencies) * distance
        return _Goal(value, goal.row, goal.other_row, np.ones(self._count, bool), value)

    def _retarget(self, goal: _Goal, value: Floats) -> _Goal:
        """Return a goal for the value at the same row: a difference has no nonlinear inverse."""
        return _Goal(value, goal.row, goal.other_row, np.zeros(self._count, bool))

    def _draw_factors(self, min_exponent: float, max_exponent: float) -> Floats:
        """Draw factors of either sign, whose decimal logarithm is triangular on an interval."""
        middle = (min_exponent + max_exponent) / 2
        sizes = 10 ** self._rng.triangular(min_exponent, middle, max_exponent, self._count)
        return np.where(self._draw_booleans(0.5), sizes, -sizes)

    def _draw_booleans(self, probability: float) -> Booleans:
        return self._rng.random(self._count) < probability
