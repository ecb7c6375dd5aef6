"""The aggregate of several formulas, itself written as formulas so that it can be exported."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal, NamedTuple

from formulant.config.bounds import Bounds
from formulant.formula.evaluation import get_operands
from formulant.formula.expression import Apply, Expression, Number, iter_postorder, make_call

Average = Literal["median", "mean"]

# Errors grow sublinearly with the members' spread and with the prediction's height.
SPREAD_EXPONENT, _HEIGHT_EXPONENT = 0.75, 0.6


class Aggregate(NamedTuple):
    prediction: Expression
    spread: Expression
    """The members' mean absolute deviation from their median."""
    difficulty_features: tuple[Expression, Expression]
    """Powers of the spread and of the prediction's height above the minimum target."""


def aggregate_members(
    members: Sequence[Expression], low: float, high: float, average: Average
) -> Aggregate:
    """Combine `members`, for training targets between `low` and `high`."""
    # A member that is undefined on a row votes for the midrange, unless an input is missing.
    midrange = float(f"{low / 2 + high / 2:.12g}")
    fallback = make_call("if", build_sum(_find_leaves(members)), midrange, midrange)
    votes = [make_call("fill", member, fallback) for member in members]
    median: Expression = make_call("median", *votes) if len(votes) > 1 else votes[0]
    # One member near a pole must not make the interval unbounded.
    deviations = [
        make_call("min", make_call("abs", make_call("-", vote, median)), high - low)
        for vote in votes
    ]
    prediction = median
    if average == "mean" and len(members) > 1:
        prediction = _build_mean([make_call("fill", member, median) for member in members])
    spread, height = _build_mean(deviations), make_call("max", make_call("-", prediction, low), 0)
    features = make_call("^", spread, SPREAD_EXPONENT), make_call("^", height, _HEIGHT_EXPONENT)
    return Aggregate(prediction, spread, features)


def clip_expression(expression: Expression, bounds: Bounds) -> Expression:
    for operator, bound in zip(("max", "min"), bounds, strict=True):
        if bound is not None:
            expression = make_call(operator, expression, bound)
    return expression


def build_sum(terms: Sequence[Expression]) -> Expression:
    if not terms:
        return make_call("abs", 0)
    return reduce(lambda left, right: make_call("+", left, right), terms)


def _build_mean(terms: Sequence[Expression]) -> Expression:
    return make_call("/", build_sum(terms), len(terms))


def _find_leaves(members: Sequence[Expression]) -> list[Expression]:
    """Find the columns and label tests that the members read, with their imputation."""

    def get_children(node: Expression) -> tuple[Expression, ...]:
        return () if isinstance(node, Apply) and node.operator == "fill" else get_operands(node)

    leaves = (node for node in iter_postorder(members, get_children) if not get_children(node))
    return list(dict.fromkeys(leaf for leaf in leaves if not isinstance(leaf, Number)))
