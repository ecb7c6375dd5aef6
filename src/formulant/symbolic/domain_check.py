"""Recommend only a formula that has a value on every row near the data."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from formulant.arrays import Floats
from formulant.formula.expression import Expression
from formulant.symbolic.search import Candidate, ParetoFront, Problem
from formulant.symbolic.search.template import evaluate_expression

_PROBE_COUNT = 2048
_MARGIN = 0.1  # of a column's range
_MAX_ROW_LENGTH = 0.1  # the nats per row that a quantity gives up for it: a tenth of the RMSE


class DomainCheck:
    """Evaluates formulas on perturbed copies of the rows of a problem."""

    def __init__(self, problem: Problem) -> None:
        self._probes = _perturb_rows(problem.inputs, len(problem.target))

    @np.errstate(all="ignore")
    def is_defined(self, expressions: Iterable[Expression]) -> bool:
        outputs = (evaluate_expression(node, self._probes, _PROBE_COUNT) for node in expressions)
        return all(np.isfinite(values).all() for values in outputs)


def recommend_defined_formula(problem: Problem, front: ParetoFront) -> ParetoFront:
    """Replace a recommended formula that is NaN or infinite near the rows by the best other one.

    A law of a quantity can have a bounded domain or a pole, so it stays if it fits precisely, or
    much better than any other formula.
    """
    best, is_classifier = front.recommended, problem.loss == "logistic"
    if not is_classifier and (front.is_exact or _is_precise(problem, best)):
        return front
    check = DomainCheck(problem)
    max_excess = math.inf if is_classifier else _MAX_ROW_LENGTH * len(problem.target)
    ranked = sorted(front.candidates, key=lambda candidate: candidate.description_length)
    defined = (
        candidate
        for candidate in (best, *ranked)
        if candidate.description_length <= best.description_length + max_excess
        and (is_classifier or not candidate.has_pole)
        and check.is_defined([candidate.expression])
    )
    if (recommended := next(defined, best)) is best:
        return front
    return replace(front, recommended=recommended, is_exact=False)


@np.errstate(all="ignore")
def _is_precise(problem: Problem, candidate: Candidate) -> bool:
    outputs = evaluate_expression(candidate.expression, problem.inputs, len(problem.target))
    unit = np.abs(problem.target).max()  # keeps the squares finite
    fraction = np.var((problem.target - outputs) / unit) / np.var(problem.target / unit)
    return bool(fraction < problem.options.criterion.precise_fraction)


def _perturb_rows(inputs: Mapping[Expression, Floats], row_count: int) -> dict[Expression, Floats]:
    """Move each cell of random rows by up to `_MARGIN`. A column that has one sign keeps it."""
    rng = np.random.default_rng(0)
    rows, probes = rng.integers(row_count, size=_PROBE_COUNT), {}
    for feature, values in inputs.items():
        low, high, start = values.min(), values.max(), values[rows]
        moved = start + rng.uniform(-_MARGIN, _MARGIN, _PROBE_COUNT) * (high - low)
        is_count = not (start % 1).any()  # or an indicator
        if low > 0 and not (is_count and low == 1):  # a count from 1 can be 0
            moved = np.maximum(moved, low / 2)
        moved = moved.round() if is_count else moved
        probes[feature] = moved.clip(0 if low >= 0 else -np.inf, 0 if high <= 0 else np.inf)
    return probes
