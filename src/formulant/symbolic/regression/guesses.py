"""Starting values from a guess: the formula of a curve, with numbers for its parameters."""

from dataclasses import replace
from itertools import islice, product

import numpy as np

from formulant.errors import InputError
from formulant.execution.budget import Budget
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Apply, Expression, Number, Unknown, get_column_names, walk
from formulant.formula.parsing import parse_expression
from formulant.formula.relation import LINKS
from formulant.symbolic.dataset import RelationDataset
from formulant.symbolic.regression.evaluation import Program
from formulant.symbolic.regression.optimizer import fit_curve
from formulant.symbolic.regression.problem import CurveProblem
from formulant.tables import Table

_MAX_ROW_COUNT = 500
_MAX_SIGN_PATTERNS = 1024
_BUDGET = Budget(None, 500)


@np.errstate(all="ignore")
def convert_guess(problem: CurveProblem, table: Table, guess: Expression) -> dict[str, float]:
    """Return the parameter values at which the curve is nearest to `guess` on the rows of `table`.

    Values are compared rather than trees, so it does not matter how signs and numbers are folded.
    """
    target = np.broadcast_to(evaluate(guess, table.columns), len(table))
    rows = np.flatnonzero(np.isfinite(target))
    if not len(rows := rows[:: len(rows) // _MAX_ROW_COUNT + 1]):
        return {}
    problem = replace(problem, target=target, weights=None, groups=None, shared=(), loss="squared")
    problem = problem.take(rows)
    magnitudes = _read_magnitudes(problem, guess)
    signs = np.array(list(islice(product((1, -1), repeat=len(magnitudes)), _MAX_SIGN_PATTERNS)))
    starts, program = np.clip(signs * magnitudes, *problem.bounds), Program(problem)
    predictions = program.evaluate(starts.T[..., None], program.columns)[program.root]
    errors = np.nan_to_num(np.abs(predictions - problem.target).max(axis=1), nan=np.inf)
    start = dict(zip(problem.names, starts[errors.argmin()].tolist(), strict=True))
    if errors.min() <= 1e-9 * np.abs(problem.target).max():
        return start
    solution = fit_curve(replace(problem, guesses=(start,)), _BUDGET, 0)
    return dict(zip(problem.names, solution.population.tolist(), strict=True))


def _read_magnitudes(problem: CurveProblem, guess: Expression) -> list[float]:
    """Pair the parameters with the numbers of `guess`, in order of appearance."""
    numbers = [abs(node.value) for node in walk(guess) if isinstance(node, Number)]
    leaves = [node for node in walk(problem.expression) if isinstance(node, Number | Unknown)]
    pairs = reversed(list(zip(leaves, numbers, strict=False)))
    magnitudes = {leaf.name: number for leaf, number in pairs if isinstance(leaf, Unknown)}
    return [magnitudes.get(name, 1.0) for name in problem.names]


def parse_guess(text: str, dataset: RelationDataset) -> Expression:
    guess = parse_expression(text)
    if dataset.labels and isinstance(guess, Apply) and guess.operator in LINKS:
        guess = guess.arguments[0]
    for name in get_column_names(guess):
        if name not in dataset.inputs:
            raise InputError(f"The guess {text!r} uses {name}, which is not an input.")
    return guess
