"""The candidate terms: each input, curves of one input, and products of two."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from formulant.arrays import Floats
from formulant.formula.expression import Apply, Expression, count_nodes, make_call, merge_signs
from formulant.formula.operators import OPERATORS
from formulant.symbolic.additive.options import AdditiveOptions
from formulant.symbolic.additive.terms import Summand

# A pole stays at least this fraction of a column's range away from that range.
_POLE_MARGIN = 0.05
_POLE_STEP_COUNT = 1.5  # the same, in steps between the column's two least values
_TAIL_LEVELS = (0.04, 0.96)
_SLACK_DIVISOR = 60  # rounding may move a knot past one in this many rows
_MAX_DIGITS = 17


class Family(IntEnum):
    LINEAR = 0
    CURVE = 1
    PRODUCT = 2


@dataclass(frozen=True, eq=False)
class Term:
    expression: Expression
    values: Floats
    family: Family
    inputs: tuple[Expression, ...]
    sign: int = 0
    """That the coefficient must have, if the input is monotone."""

    @cached_property
    def size(self) -> int:
        """The number of nodes, with the coefficient and the operator that adds the term."""
        return count_nodes(Summand(0, 1.0, self.expression).expression) + 1


class BasisBuilder:
    """Builds the terms that `operators` and `monotone` allow. None allows every operator."""

    def __init__(
        self,
        inputs: Mapping[Expression, Floats],
        operators: Collection[str] | None,
        monotone: Mapping[Expression, int],
        is_classifier: bool,
        options: AdditiveOptions,
    ) -> None:
        self._operators = OPERATORS.keys() if operators is None else operators
        self._is_classifier, self._options = is_classifier, options
        self.linear_terms = {
            feature: Term(feature, values, Family.LINEAR, (feature,), monotone.get(feature, 0))
            for feature, values in inputs.items()
            if np.ptp(values)
        }

    def build_curves(self, column: Term) -> Iterator[Term]:
        """Yield hinges, steps, saturations and a parabola. An indicator has none."""
        ordered = np.sort(column.values)
        if np.count_nonzero(np.diff(ordered)) < 2:
            return
        knots = self._select_knots(ordered)
        terms: list[Term | None] = [term for knot in knots for term in self._bend_at(column, knot)]
        if self._is_safe_divisor(column):
            terms += [self._apply_operator("log", column), self._apply_operator("/", 1.0, column)]
        if ordered[0] >= 0 and (median := float(np.median(ordered[ordered > 0]))):
            offsets = {float(f"{median * factor:.1g}") for factor in (0.1, 1)}
            for offset in sorted(offsets):
                shifted = self._apply_operator("+", column, offset)
                terms += [self._apply_operator("log", shifted)]
                terms += [self._apply_operator("/", 1.0, shifted)]
        spread = float(f"{ordered.std():.1g}")
        for knot in knots[1::3]:
            shifted = self._subtract_number(column, knot)
            scaled = shifted if spread == 1 else self._apply_operator("/", shifted, spread)
            terms += [self._apply_operator("tanh", scaled)]
        if not column.sign:
            terms += [self._apply_operator("^", self._center_term(column), 2.0)]
        yield from (replace(term, family=Family.CURVE) for term in terms if term)

    def build_split(self, column: Term, residuals: Floats) -> list[Term]:
        """Return a step and hinges at the value where the cumulative sum of `residuals` peaks."""
        order, support = np.argsort(column.values), self._options.min_support
        ordered = column.values[order]
        scores = np.square(np.cumsum(residuals[:, order], axis=1)).sum(axis=0)[:-1]
        scores[np.diff(ordered) == 0] = scores[: support - 1] = scores[1 - support :] = 0
        if not scores.any() or np.count_nonzero(np.diff(ordered)) < 2:
            return []
        low, high = ordered[scores.argmax() :][:2].tolist()
        knot = round_within((low + high) / 2, low, math.nextafter(high, low))
        return self._bend_at(column, knot)

    def build_products(self, parent: Term, partners: Sequence[Term]) -> Iterator[Term]:
        """Yield the products and ratios of `parent` with each of `partners`."""
        if parent.sign:
            return
        centered = self._center_term(parent)
        for partner in partners:
            if partner.sign or partner.inputs == parent.inputs:
                continue
            terms = [self._apply_operator("*", parent, partner)]
            if (other := self._center_term(partner)) is not partner or centered is not parent:
                terms += [self._apply_operator("*", centered, other)]
            if parent.family == Family.LINEAR:
                pairs = [(parent, partner), (partner, parent)]
                terms += [
                    self._apply_operator("/", *pair)
                    for pair in pairs
                    if self._is_safe_divisor(pair[1])
                ]
            yield from (replace(term, family=Family.PRODUCT) for term in terms if term)

    def _bend_at(self, column: Term, knot: float) -> list[Term]:
        names = (">", "max", "min") if knot > column.values.min() else (">",)
        terms = (self._apply_operator(name, column, knot) for name in names)
        return [replace(term, family=Family.CURVE) for term in terms if term]

    def _is_safe_divisor(self, column: Term) -> bool:
        """Whether 0 is no plausible value, as it is one step below a count that starts at 1."""
        values, low = column.values, column.values.min()
        step = values[values > low].min() - low
        scale = np.ptp(values) if self._is_classifier else np.median(values)
        return bool(low > max(_POLE_MARGIN * scale, _POLE_STEP_COUNT * step))

    def _select_knots(self, ordered: Floats) -> list[float]:
        """Return round numbers near the quantiles, each with `min_support` rows on both sides."""
        count, support = len(ordered), self._options.min_support
        levels = [*np.linspace(0, 1, self._options.knot_count + 2)[1:-1], *_TAIL_LEVELS]
        knots = set()
        for level in levels:
            rank, slack = int(level * count), count // _SLACK_DIVISOR
            low, high = ordered[max(rank - slack, 0)], ordered[min(rank + slack, count - 1)]
            knots.add(round_within(float(ordered[rank]), low, high))
        return [
            knot
            for knot in sorted(knots)
            if support <= np.searchsorted(ordered, knot, side="right") <= count - support
        ]

    def _center_term(self, term: Term) -> Term | None:
        """Shift `term` to be 0 on typical rows: a hinge at its knot, an indicator not at all."""
        match term.expression:
            case Apply("max" | "min" as name, _) if term.family == Family.CURVE:
                knot = term.values.min() if name == "max" else term.values.max()
                return self._subtract_number(term, float(knot))
        median, tolerance = float(np.median(term.values)), term.values.std() / 4
        if abs(median) <= tolerance or np.isin(term.values, (0, 1)).all():
            return term
        return self._subtract_number(
            term, round_within(median, median - tolerance, median + tolerance)
        )

    def _subtract_number(self, term: Term, number: float) -> Term | None:
        return self._apply_operator("-", term, number) if number else term

    def _apply_operator(self, name: str, *arguments: Term | float | None) -> Term | None:
        """Return None if the operator is not allowed, or an argument is None."""
        if name not in self._operators or None in arguments:
            return None
        operands = [item for item in arguments if item is not None]
        terms = [item for item in operands if isinstance(item, Term)]
        nodes = (item.expression if isinstance(item, Term) else item for item in operands)
        values = (item.values if isinstance(item, Term) else item for item in operands)
        is_reciprocal = name == "/" and not isinstance(operands[0], Term)
        return Term(
            merge_signs(make_call(name, *nodes)),
            OPERATORS[name].value(*values),
            terms[0].family,
            tuple(feature for term in terms for feature in term.inputs),
            -terms[0].sign if is_reciprocal else terms[0].sign,
        )


def round_within(value: float, low: float, high: float) -> float:
    """Round `value` to the fewest significant digits that keep it between `low` and `high`."""
    roundings = (float(f"{value:.{digits}g}") for digits in range(1, _MAX_DIGITS))
    return next((rounded for rounded in (0.0, *roundings) if low <= rounded <= high), value)
