"""Export of nearest-rule models: as a search of a table of rules, and as formulas."""

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.formula.calculation import TableSearch
from formulant.formula.expression import Column, Expression, Number, make_call
from formulant.rules.conditions import Condition
from formulant.rules.nearest.model import (
    MAX_TICKS,
    MIN_DISTANCE,
    ROUNDING_OFFSET,
    LabelCounts,
    NearestRules,
    NumericScale,
)

MAX_UNROLLED_CONDITIONS = 100_000


class _Candidate(NamedTuple):
    distance: Expression
    key: Expression
    """The class and the rule number packed in one number, so that one reduction finds both."""


def build_rule_search(rules: NearestRules, values: Sequence[float]) -> TableSearch:
    """Build the search for the nearest rule's number, and its item of `values` (by class)."""
    features: dict[str, Expression] = {}
    parameters = {"tie_breaker": rules.compute_tie_breakers()}
    terms: list[Expression] = [Number(MIN_DISTANCE)]

    def add_feature(name: str, expression: Expression) -> Column:
        features[name] = expression
        return Column(name)

    def add_parameter(name: str, cells: Floats) -> Column:
        parameters[name] = cells
        return Column(name)

    for index in np.flatnonzero(~np.isnan(rules.lows).all(axis=0)):
        scale = rules.scales[index]
        ticks = add_feature(f"ticks{index}", _build_ticks(scale))
        # A rule without a condition gets bounds that enclose every value.
        lows = np.nan_to_num(scale.to_ticks(rules.lows[:, index]), nan=-MAX_TICKS)
        highs = np.nan_to_num(scale.to_ticks(rules.highs[:, index]), nan=MAX_TICKS)
        low, high = add_parameter(f"low{index}", lows), add_parameter(f"high{index}", highs)
        distance = _build_distance(ticks, low, high, make_call("-", high, low))
        weight = add_feature(f"weight{index}", _build_weight(scale))
        terms.append(make_call("*", weight, make_call("^", distance, 2)))
    for index in np.flatnonzero(~np.isnan(rules.symbols).all(axis=0)):
        column, symbols = rules.label_counts[index], rules.symbols[:, index]
        tests, codes = _build_label_tests(column), np.nan_to_num(symbols).astype(int)
        differences = []
        for outcome, frequencies in enumerate(column.compute_frequencies().T):
            products = map(partial(make_call, "*"), frequencies.tolist(), tests, strict=True)
            observed = add_feature(f"frequency{index}_{outcome}", _build_sum(products))
            expected = add_parameter(f"rule_frequency{index}_{outcome}", frequencies[codes])
            differences.append(make_call("abs", make_call("-", observed, expected)))
        is_tested = add_parameter(f"is_tested{index}", np.isfinite(symbols).astype(float))
        terms.append(make_call("*", is_tested, make_call("^", _build_sum(differences), 2)))
    results = {
        "prediction": np.take(values, rules.outcomes),
        "rule_number": np.arange(1.0, len(rules.outcomes) + 1),
    }
    cost = make_call("*", Column("tie_breaker"), _build_sum(terms))
    return TableSearch(features, parameters, cost, results, partial(_unroll_search, rules, values))


def _unroll_search(rules: NearestRules, values: Sequence[float]) -> dict[str, Expression]:
    """Return the outputs as formulas, which have a term for each condition of each rule."""
    if rules.conditions > MAX_UNROLLED_CONDITIONS:
        raise InputError(
            f"The rules have {rules.conditions:,} conditions, and this format holds at most"
            f" {MAX_UNROLLED_CONDITIONS:,}. Export to Python, SQL or ONNX, or use"
            " `method=evolved`."
        )
    columns = [
        *map(_build_numeric_terms, rules.scales, rules.lows.T, rules.highs.T, strict=True),
        *map(_build_label_terms, rules.label_counts, rules.symbols.T, strict=True),
    ]
    base = 10 ** len(str(len(rules.outcomes)))
    candidates = []
    for rule, tie_breaker in enumerate(rules.compute_tie_breakers().tolist()):
        terms = [column[rule] for column in columns if rule in column]
        distance = _build_sum([Number(MIN_DISTANCE), *terms])
        key = Number(float(base * rules.outcomes[rule] + rule + 1))
        candidates.append(_Candidate(make_call("*", tie_breaker, distance), key))
    nearest_key = _select_nearest(candidates).key
    outcome = make_call("floor", make_call("/", nearest_key, base))
    number = make_call("-", nearest_key, make_call("*", base, outcome))
    if list(values) == list(range(len(values))):
        return {"prediction": outcome, "rule_number": number}
    terms = [
        make_call("*", value, make_call("==", outcome, index)) for index, value in enumerate(values)
    ]
    return {"prediction": _build_sum(terms), "rule_number": number}


def _select_nearest(candidates: Sequence[_Candidate]) -> _Candidate:
    """Reduce by a balanced tree: a chain of hundreds of rules is too deep for a database."""
    if len(candidates) == 1:
        return candidates[0]
    half = len(candidates) // 2
    left, right = _select_nearest(candidates[:half]), _select_nearest(candidates[half:])
    key = make_call("if", make_call("<", left.distance, right.distance), left.key, right.key)
    return _Candidate(make_call("min", left.distance, right.distance), key)


def _build_ticks(scale: NumericScale) -> Expression:
    """Return the input in integer ticks, whose differences are exact; 0 where it is missing."""
    column = Column(scale.name)
    scaled = make_call("*", make_call("-", column, scale.origin), 10.0**scale.digits)
    clipped = make_call(
        "min",
        make_call("max", make_call("floor", make_call("+", scaled, ROUNDING_OFFSET)), -MAX_TICKS),
        MAX_TICKS,
    )
    return make_call("fill", clipped, 0)


def _build_weight(scale: NumericScale) -> Expression:
    return make_call("if", make_call("missing", Column(scale.name)), 0, scale.ticks_in_range**-2)


def _build_distance(
    ticks: Expression, low: Expression | float, high: Expression | float, width: Expression | float
) -> Expression:
    """Return the distance to an interval. `max` is simpler, but each use costs a column in SQL."""
    distances = (make_call("abs", make_call("-", ticks, bound)) for bound in (low, high))
    return make_call("*", 0.5, make_call("-", _build_sum(distances), width))


def _build_numeric_terms(scale: NumericScale, lows: Floats, highs: Floats) -> dict[int, Expression]:
    """Return the squared distance for each rule that bounds this column."""
    ticks, weight = _build_ticks(scale), _build_weight(scale)

    def build_distance(low: float, high: float) -> Expression:
        if low == high:
            return make_call("-", ticks, low)
        return _build_distance(ticks, low, high, high - low)

    bounds = zip(scale.to_ticks(lows).tolist(), scale.to_ticks(highs).tolist(), strict=True)
    return {
        rule: make_call("*", weight, make_call("^", build_distance(low, high), 2))
        for rule, (low, high) in enumerate(bounds)
        if not math.isnan(low)
    }


def _build_label_tests(column: LabelCounts) -> list[Expression]:
    """Return the indicator of each label, and then that of an unseen label."""
    tests = [
        Condition(column.name, "==" if label else "is missing", label).to_expression()
        for label in column.labels
    ]
    return [*tests, make_call("-", 1, _build_sum(tests))]


def _build_label_terms(column: LabelCounts, symbols: Floats) -> dict[int, Expression]:
    """Return the squared value difference for each rule that tests a label of this column."""
    tests = _build_label_tests(column)
    terms = [
        _build_sum(
            make_call("*", distance, test)
            for distance, test in zip(distances, tests, strict=True)
            if distance
        )
        for distances in column.compute_distances().tolist()
    ]
    return {rule: terms[int(index)] for rule, index in enumerate(symbols) if not math.isnan(index)}


def _build_sum(terms: Iterable[Expression]) -> Expression:
    return reduce(partial(make_call, "+"), list(terms) or [Number(0.0)])
