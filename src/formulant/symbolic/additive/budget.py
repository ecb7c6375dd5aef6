"""Whether a problem can have additive formulas, and how many rows a budget affords them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from formulant.execution.budget import Budget
from formulant.formula.expression import Unknown
from formulant.symbolic.additive.options import OPTIONS
from formulant.symbolic.search import Problem

_MAX_BUDGET_FRACTION = 0.5
_MIN_SAMPLE_ROWS = 200
_MIN_ROWS = 20
_MAX_CELLS = 10_000_000  # of the candidates' design matrix
_LOSSES = ("squared", "relative", "poisson", "logistic")
_CURVES_PER_COLUMN = 35
# Measured on one core: for each row, and each entry of a Gram matrix or each candidate.
_ENTRY_SECONDS, _CANDIDATE_SECONDS = 1.5e-9, 1.8e-7
_OVERHEAD_SECONDS = 0.04
_INSPECTED_ROWS = 500


class _Cost(NamedTuple):
    fixed_seconds: float
    row_seconds: float
    candidate_count: int


def allows_sums(problem: Problem) -> bool:
    """Whether the relation and the constraints allow any sum of terms in the inputs."""
    constraints, relation = problem.constraints, problem.relation
    is_free = isinstance(relation, Unknown) and relation.arguments == tuple(problem.inputs)
    has_operators = constraints.operators is None or {"+", "*"} <= constraints.operators.keys()
    return is_free and has_operators and not constraints.units and problem.loss in _LOSSES


def count_affordable_rows(problems: Sequence[Problem], budget: Budget) -> int:
    """Return the rows to learn additive formulas from, or 0 if there are to be none.

    It follows from the shape of the table and not from a clock, so results are reproducible.
    """
    problem, row_count = problems[0], len(problems[0].target)
    if not (allows_sums(problem) and problem.inputs and row_count >= _MIN_ROWS):
        return 0
    if problem.constraints.monotone and len(problems) > 1:
        return 0
    seconds = min(budget.seconds or math.inf, (budget.work or math.inf) / 1000)
    cost = _estimate_cost(problems)
    affordable = (_MAX_BUDGET_FRACTION * seconds - cost.fixed_seconds) / cost.row_seconds
    count = int(min(row_count, affordable, _MAX_CELLS / cost.candidate_count))
    return count if count >= min(row_count, _MIN_SAMPLE_ROWS) else 0


def reserve_budget(problems: Sequence[Problem], budget: Budget) -> Budget:
    """Return what the search may spend. A budget of work is the search's alone."""
    if not (budget.seconds and (row_count := count_affordable_rows(problems, budget))):
        return budget
    cost = _estimate_cost(problems)
    return Budget(budget.seconds - cost.fixed_seconds - row_count * cost.row_seconds, budget.work)


def _estimate_cost(problems: Sequence[Problem]) -> _Cost:
    inputs = problems[0].inputs.values()
    column_count = min(len(inputs), OPTIONS.max_columns)
    curved_count = sum(len(np.unique(values[:_INSPECTED_ROWS])) > 2 for values in inputs)
    curved_count = min(curved_count, OPTIONS.max_curved_columns)
    pair_count = math.comb(min(column_count, OPTIONS.pair_columns), 2)
    term_count = column_count + OPTIONS.cosine_count * curved_count + pair_count
    product_count = 2 * OPTIONS.max_parents * min(column_count - 1, OPTIONS.max_partners)
    candidate_count = column_count + _CURVES_PER_COLUMN * curved_count + product_count
    entry_count = len(problems) * term_count * (term_count + candidate_count)
    return _Cost(
        _OVERHEAD_SECONDS * (1 + math.sqrt(len(problems))),
        _ENTRY_SECONDS * entry_count + _CANDIDATE_SECONDS * candidate_count,
        candidate_count,
    )
