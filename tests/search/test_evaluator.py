"""Ownership of workspaces, and independence of the SIMD width."""

import os
import pickle
import subprocess
import sys

import numpy as np
from search_support import (
    encode_formula,
    evaluate_formula,
    make_columns,
    make_evaluator,
    make_problem,
)

from formulant.formula.expression import Column
from formulant.jit.simd import SIMD_WIDTH
from formulant.symbolic.search import SearchConstraints
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.evaluator import lease_array
from formulant.symbolic.search.island import Island

COLUMNS = make_columns(150)


def test_live_evaluators_do_not_disturb_each_other():
    a, b, c = COLUMNS.values()
    _, first = make_evaluator(COLUMNS, b, relation="c*f(a, b, c)")
    _, second = make_evaluator(COLUMNS, a > 1, loss="logistic")
    tree = encode_formula("a")  # column `a` of the second is column `c` of the first
    for _ in range(2):
        np.testing.assert_allclose(first.predict(tree)[0, :150], c * c)
        np.testing.assert_allclose(second.predict(tree)[0, :150], a)
        loss = first.optimize_constants(tree, 0)
        np.testing.assert_allclose(loss, np.sum((c * c - b) ** 2) / np.sum(b**2))


def test_interleaved_islands_evolve_as_they_would_alone():
    def evolve_island(law):
        context, evaluator = make_evaluator(COLUMNS, evaluate_formula(law, COLUMNS))
        rng = np.random.default_rng(0)
        island = Island(context, evaluator, context.options.precise_island, 0.05, rng)
        island.add_seeds(encode_formula("2"))
        library = island.build_library(context.template.slots["f"], np.ones(5))
        for _ in range(5):
            island.mutate_parent(library)
            yield island.trees["loss"].tolist()

    laws = "sin(a*b) + c", "a/(b + exp(c))"
    expected = [list(evolve_island(law)) for law in laws]
    assert list(zip(*map(evolve_island, laws), strict=True)) == list(zip(*expected, strict=True))


def test_leased_memory_is_reused_only_after_its_last_view():
    view = lease_array([4, 100])[1:][1:].T
    address = view.ctypes.data
    assert not np.shares_memory(view, lease_array([4, 100]))
    del view
    assert lease_array([4, 100])[2:].ctypes.data == address


# Uses only two small kernels, since another width and bounds checks need another compilation.
SCORE_TREES = """
import pickle, sys
import numpy as np
from formulant.symbolic.search.context import SearchContext

def score_trees(context, trees):
    evaluator = context.create_training_evaluator(context.objective)
    evaluator.score_trees(context.domain, trees)
    outputs = evaluator.predict(trees)[:, : len(context.training_rows)]
    return np.isfinite(trees["deviance"]).tolist(), outputs

if __name__ == "__main__":
    problem, context, trees = pickle.load(sys.stdin.buffer)
    local_context = SearchContext(problem)
    score_trees(local_context, trees)
    lane_count = local_context.training_sample.shape[2]
    pickle.dump((score_trees(context, trees), local_context, lane_count), sys.stdout.buffer)
"""


def test_context_gives_the_same_results_in_a_process_of_the_other_simd_width():
    is_increasing = {"a*b": True, "c - b": True, "exp(a)/c": True, "-a": False, "sin(a)": False}
    columns = make_columns(20_000)
    constraints = SearchConstraints(monotone={Column("a"): 1})
    problem = make_problem(columns, columns["a"], constraints=constraints)
    trees = np.concatenate([encode_formula(formula) for formula in is_increasing])
    exec(SCORE_TREES, namespace := {"__name__": "library"})
    context = SearchContext(problem)
    results = [namespace["score_trees"](context, trees)]  # packs its rows before it is pickled

    other_width = 12 - SIMD_WIDTH
    # Without optimization, the kernels for the other width compile faster.
    variables = {
        "FORMULANT_SIMD_WIDTH": str(other_width),
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_OPT": "0",
    }
    worker = subprocess.run(
        [sys.executable, "-c", SCORE_TREES],
        input=pickle.dumps((problem, context, trees)),
        env=os.environ | variables,
        capture_output=True,
    )
    assert worker.returncode == 0, worker.stderr.decode()
    worker_result, worker_context, lane_count = pickle.loads(worker.stdout)
    results += [worker_result, namespace["score_trees"](worker_context, trees)]

    assert lane_count == 8 * other_width
    expected = [evaluate_formula(formula, columns)[context.table_rows] for formula in is_increasing]
    for is_admitted, outputs in results:
        assert is_admitted == list(is_increasing.values())
        np.testing.assert_allclose(outputs, expected, atol=1e-12)
