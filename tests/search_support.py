"""Builders of problems, trees and evaluators for the tests of the search."""

import numpy as np

from formulant.execution.budget import Budget
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Column, Number, make_call
from formulant.formula.parsing import parse_expression
from formulant.formula.relation import Relation
from formulant.symbolic.search import (
    Problem,
    SearchState,
    advance_search,
    build_pareto_front,
)
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.encoding import Encoder
from formulant.symbolic.search.kernels.layout import FIRST_INPUT, VARIABLE
from formulant.symbolic.search.tree import TreeNode, to_trees

NAMES = ("a", "b", "c")
FUNCTIONS = ("exp", "log", "sin", "cos", "tanh", "atan", "sqrt", "abs", "logistic", "gauss", "neg")


def make_columns(row_count=200, seed=0, low=0.5, high=3.0, names=NAMES):
    return dict(
        zip(
            names,
            np.random.default_rng(seed).uniform(low, high, (len(names), row_count)),
            strict=True,
        )
    )


def evaluate_formula(formula, columns):
    expression = parse_expression(formula) if isinstance(formula, str) else formula
    return np.broadcast_to(evaluate(expression, columns), len(next(iter(columns.values()))))


def make_problem(columns, target, relation=None, **options):
    template = relation and Relation.parse(f"y = {relation}", ["y", *columns]).right
    inputs = {Column(name): column for name, column in columns.items()}
    return Problem(inputs, np.array(target, float), template, **options)


def make_validation_mask(row_count):
    return np.arange(row_count) % 5 == 0


def run_search(problem, work=400, seed=0):
    return build_pareto_front(
        problem, advance_search(problem, SearchState(seed), Budget(work=work))
    )


def encode_formula(formula):
    def encode_leaf(node):
        is_column = isinstance(node, Column)
        return TreeNode(VARIABLE, FIRST_INPUT + NAMES.index(node.name)) if is_column else None

    expression = parse_expression(formula) if isinstance(formula, str) else formula
    return to_trees([[Encoder(encode_leaf, free=True).encode_expression(expression)]])


def make_evaluator(columns, target, **options):
    """Return the context, and an evaluator whose rows are in the table's order."""
    context = SearchContext(make_problem(columns, target, **options))
    order = np.argsort(context.table_rows)
    return context, context.create_evaluator(
        context.columns[:, order], context.objective.take(order)
    )


def draw_expression(rng, depth=4):
    choice = rng.random()
    if depth == 0 or choice < 0.15:
        return Column(str(rng.choice(NAMES))) if rng.random() < 0.7 else Number(rng.uniform(0.3, 2))
    first = draw_expression(rng, depth - 1)
    if choice < 0.35:
        return make_call(str(rng.choice(FUNCTIONS)), first)
    if choice < 0.45:
        return make_call("^", first, rng.choice([2, 3, -1, -2, 0.5, 0.7]))
    return make_call(str(rng.choice(list("+-*/+*"))), first, draw_expression(rng, depth - 1))


def draw_bounded_expressions(count, columns, seed=0):
    """Yield random formulas that are defined, and of moderate magnitude, on all rows."""
    rng = np.random.default_rng(seed)
    while count:
        expression = draw_expression(rng)
        outputs = evaluate_formula(expression, columns)
        if np.abs(outputs).max() < 50 and outputs.std() > 1e-3:
            count -= 1
            yield expression
