"""Evaluation and constant fitting on one thread, beside Operon on the same trees and rows:

    uv run --with pyoperon python benchmarks/kernels.py

Both compute each tree's squared error, and fit from the same perturbed constants for at most ten
Levenberg-Marquardt steps. Operon works in single precision and Formulant in double.
"""

import time
import timeit

import numpy as np
import pyoperon as operon

from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Apply, Column, Number, make_call
from formulant.symbolic.search import Problem, prepare_kernels
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.encoding import Encoder
from formulant.symbolic.search.kernels.layout import FIRST_INPUT, VARIABLE
from formulant.symbolic.search.objective import Objective
from formulant.symbolic.search.tree import TreeNode, to_trees

COLUMN_COUNT, TREE_COUNT, STEP_COUNT = 5, 60, 10
NODES = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}
FUNCTIONS = {"exp": "Exp", "log": "Log", "sin": "Sin", "sqrt": "Sqrt"}


def make_random_tree(rng, node_count, functions):
    """Use Operon's leaves: a constant, or a constant times a column."""
    if node_count < 3:
        constant = Number(rng.uniform(0.5, 2))
        column = Column(str(rng.integers(COLUMN_COUNT)))
        return constant if rng.random() < 0.25 else make_call("*", constant, column)
    if functions and rng.random() < 0.25:
        return make_call(
            str(rng.choice(functions)), make_random_tree(rng, node_count - 1, functions)
        )
    left = rng.integers(1, node_count - 1)
    sides = (make_random_tree(rng, count, functions) for count in (left, node_count - 1 - left))
    return make_call(str(rng.choice(list(NODES))), *sides)


def perturb_constants(node, rng):
    if isinstance(node, Number):
        return Number(node.value * rng.uniform(0.9, 1.1))
    if isinstance(node, Apply):
        return make_call(node.operator, *(perturb_constants(part, rng) for part in node.arguments))
    return node


def to_postfix(node, hashes):
    if isinstance(node, Number):
        return [operon.Node.Constant(node.value)]
    if isinstance(last := node.arguments[-1], Column):
        variable = operon.Node.Variable(node.arguments[0].value)
        variable.HashValue = hashes[int(last.name)]
        return [variable]
    parts = [item for part in reversed(node.arguments) for item in to_postfix(part, hashes)]
    return [*parts, getattr(operon.Node, (NODES | FUNCTIONS)[node.operator])()]


def measure_seconds(action, number):
    return min(timeit.repeat(action, timer=time.process_time, number=number, repeat=3)) / number


def measure_formulant(table, target, start, repeat_count):
    problem = Problem({Column(name): values for name, values in table.items()}, target)
    context = SearchContext(problem)
    evaluator = context.create_evaluator(list(table.values()), Objective.from_problem(problem))

    def encode_leaf(node):
        return (
            TreeNode(VARIABLE, FIRST_INPUT + int(node.name)) if isinstance(node, Column) else None
        )

    trees = to_trees([[Encoder(encode_leaf, free=True).encode_expression(start)]]).repeat(
        repeat_count
    )
    scoring = measure_seconds(lambda: evaluator.optimize_constants(trees, 0), 1) / repeat_count
    error = evaluator.optimize_constants(trees, 0)[0] * np.mean(target**2)
    fitting = measure_seconds(lambda: evaluator.optimize_constants(trees[:1].copy(), STEP_COUNT), 1)
    return (
        scoring,
        fitting,
        error,
        evaluator.optimize_constants(trees[:1], STEP_COUNT)[0] * np.mean(target**2),
    )


def measure_operon(table, target, start, repeat_count):
    matrix = np.asfortranarray(np.column_stack([*table.values(), target]), np.float32)
    dataset = operon.Dataset(matrix)
    variables = sorted(dataset.Variables, key=lambda variable: variable.Index)
    hashes = [variable.Hash for variable in variables]
    problem, dispatch, rng = (
        operon.Problem(dataset),
        operon.DispatchTable(),
        operon.RandomGenerator(0),
    )
    problem.TrainingRange = problem.TestRange = operon.Range(0, len(target))
    problem.Target, problem.InputHashes = variables[-1], hashes[:-1]
    evaluator = operon.Evaluator(problem, dispatch, operon.MSE(), False)
    steps = operon.LMOptimizer(dispatch, problem, max_iter=STEP_COUNT)
    optimizer = operon.CoefficientOptimizer(steps)
    individual = operon.Individual()
    individual.Genotype = tree = operon.Tree(to_postfix(start, hashes)).UpdateNodes()
    scoring = measure_seconds(lambda: evaluator(rng, individual), repeat_count)
    error = evaluator(rng, individual)[0]
    fitting = measure_seconds(lambda: optimizer(rng, tree), 1)
    individual.Genotype = optimizer(rng, tree)[0]
    return scoring, fitting, error, evaluator(rng, individual)[0]


def main():
    prepare_kernels()
    print("trees       rows     evaluation (us)         fitting (us)      error left after the fit")
    for name, functions in (("arithmetic", []), ("functions", list(FUNCTIONS))):
        for row_count in (1024, 10_240, 102_400):
            rng, results = np.random.default_rng(0), []
            table = {str(k): rng.uniform(0.5, 2, row_count) for k in range(COLUMN_COUNT)}
            while len(results) < TREE_COUNT:
                truth = make_random_tree(rng, rng.integers(10, 51), functions)
                start = perturb_constants(truth, rng)
                target, first = (np.asarray(evaluate(tree, table)) for tree in (truth, start))
                if (
                    target.size == row_count
                    and np.abs([target, first]).max() < 100
                    and target.std()
                ):
                    repeat_count = 1 + 50_000 // row_count
                    measurements = [
                        measure(table, target, start, repeat_count)
                        for measure in (measure_formulant, measure_operon)
                    ]
                    if np.isfinite(
                        measurements
                    ).all():  # an engine that stops early would seem fast
                        results.append(measurements)
            (score, fit, before, after), (operon_score, operon_fit, operon_before, operon_after) = (
                np.transpose(results, (1, 2, 0))
            )
            assert np.median(np.abs(before / operon_before - 1)) < 1e-3, "the trees differ"
            pairs = (score.mean(), operon_score.mean()), (fit.mean(), operon_fit.mean())
            times = "".join(f"{a * 1e6:8.1f}{b * 1e6:9.1f}{b / a:5.1f}x" for a, b in pairs)
            ratios = np.median(np.array([after, operon_after]) / before, axis=1)
            residuals = f"{ratios[0]:10.0e}{ratios[1]:8.0e}"
            print(f"{name:10}{row_count:7}{times}{residuals}", flush=True)


if __name__ == "__main__":
    main()
