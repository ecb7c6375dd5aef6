"""Tables that are large enough to be processed in chunks."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares, minimize
from search_support import make_columns, make_problem

from formulant import FormulaRegressor
from formulant.errors import InputError
from formulant.execution.budget import Budget
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import to_text
from formulant.symbolic.search import (
    SearchState,
    chunked_fit,
    compute_standard_errors,
    fit_constants,
)
from formulant.symbolic.search.scheduler import (
    ContextCache,
    SearchScheduler,
    WorkerTask,
    run_worker_task,
)
from formulant.symbolic.search.strategies import ridge
from formulant.tables import as_table, limits, read_table, splitter_for
from formulant.tables.formats import blocks

ROW_COUNT = 5000
COLUMNS = make_columns(ROW_COUNT)
# Sorted, so that the magnitude of the target differs between chunks.
A, B = np.sort(COLUMNS["a"]), COLUMNS["b"]
NOISE = np.random.default_rng(1).normal(size=ROW_COUNT)


def evaluate_model(constants):
    return constants[0] * np.exp(constants[1] * A) + constants[2] * B


def fit_formula(target, formula="2*exp(1.1*a) + 3*b", columns=None, **options):
    problem = make_problem(columns or {"a": A, "b": B}, target, **options)
    expression = fit_constants(problem, parse_expression(formula))
    return expression, compute_standard_errors(problem, expression)


@pytest.fixture
def _small_chunks(monkeypatch):
    monkeypatch.setattr(chunked_fit, "CHUNK_ROWS", 300)


@pytest.mark.usefixtures("_small_chunks")
class TestChunkedFit:
    def test_weighted_constants_and_standard_errors_match_scipy(self):
        weights = np.where(np.arange(ROW_COUNT) < 700, 0.0, B)
        target = evaluate_model([1.5, 1.3, -2]) + NOISE / np.sqrt(B)
        reference = least_squares(
            lambda c: (evaluate_model(c) - target) * np.sqrt(weights), [2, 1.1, 3]
        )
        variance = 2 * reference.cost / (np.count_nonzero(weights) - 3)
        errors = np.sqrt(np.diag(np.linalg.inv(reference.jac.T @ reference.jac)) * variance)
        _, estimates = fit_formula(target, weights=weights)
        np.testing.assert_allclose(
            [estimate.standard_error for estimate in estimates], errors, rtol=0.02
        )
        assert all(abs([estimate.value for estimate in estimates] - abs(reference.x)) < errors)

    def test_logistic_constants_match_scipy(self):
        labels = evaluate_model([0.5, 0.8, -1.2]) + 1.6 * NOISE > 0
        reference = minimize(
            lambda c: np.sum(np.logaddexp(0, evaluate_model(c)) - labels * evaluate_model(c)),
            [1, 1, -1],
        )
        _, estimates = fit_formula(labels, "0.6*exp(0.7*a) - 1.1*b", loss="logistic")
        for estimate, value in zip(estimates, abs(reference.x), strict=True):
            assert abs(estimate.value - value) < estimate.standard_error

    @pytest.mark.parametrize("loss", ["robust", "absolute"])
    def test_constants_are_robust_to_outliers(self, loss):
        target = (
            evaluate_model([1.5, 1.3, 2]) + 0.01 * NOISE + 50 * (np.arange(ROW_COUNT) % 31 == 0)
        )
        _, estimates = fit_formula(target, loss=loss)
        np.testing.assert_allclose(
            [estimate.value for estimate in estimates], [1.5, 1.3, 2], rtol=2e-3
        )

    def test_exact_constants_are_rounded(self):
        assert to_text(fit_formula(evaluate_model([1.5, 1.3, 2]))[0]) == "1.5*exp(1.3*a) + 2*b"

    def test_single_row_affects_fit(self):
        rare = 1.0 * (np.arange(ROW_COUNT) == 1001)
        expression, _ = fit_formula(3 * A + 7 * rare, "2*a + 2*b", {"a": A, "b": rare})
        assert to_text(expression) == "3*a + 7*b"
        with pytest.raises(InputError, match="undefined on some rows"):
            fit_formula(A, "2*log(b)", {"a": A, "b": 1 - rare})


def test_fitting_constants_copies_no_input():
    columns = make_columns(600_000, names="abcdefgh")
    problem = make_problem(columns, sum(columns.values()) * 3)
    formula = parse_expression(" + ".join(f"2*{name}" for name in columns))
    fit_formula(A)
    tracemalloc.start()
    expression = fit_constants(problem, formula)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert to_text(expression) == to_text(formula).replace("2", "3")
    assert peak < len(columns) * problem.target.nbytes * 0.75


def test_workers_receive_only_sampled_rows():
    columns = make_columns(200_000)
    problem = make_problem(columns, columns["a"] * np.sin(columns["b"] + columns["c"] ** 2))
    with SearchScheduler([problem], 1) as scheduler:
        task = WorkerTask(
            0, scheduler.advance_search(0, SearchState(), Budget(work=20)), 9, 30, np.inf
        )
    payload = pickle.dumps(contexts := ContextCache([problem]))
    assert len(payload) < problem.target.nbytes / 2
    assert run_worker_task(pickle.loads(payload), task) == run_worker_task(contexts, task)


@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, pd.DataFrame])
def test_estimator_is_unaffected_by_mutated_inputs(convert):
    values, y = np.column_stack([A, B]), 2 * A + B + NOISE
    X = pd.DataFrame(values, copy=False) if convert is pd.DataFrame else convert(values)
    model = FormulaRegressor("y = f0()*x0 + x1", work=20, n_jobs=1, random_state=0).fit(X, y)
    expected = pickle.loads(pickle.dumps(model)).describe()
    y[:] = (values if convert is pd.DataFrame else X)[:] = 0
    assert model.describe() == expected


@pytest.mark.parametrize("options", [{}, {"group": "site"}, {"date": "t"}])
def test_split_of_row_indices_equals_split_of_copy(options):
    table = as_table({"a": A.round(2), "site": B.round(1), "t": NOISE})
    rows = np.flatnonzero(NOISE < 1)
    by_index = splitter_for(table, ["a"], **options).take(rows).hold_out()
    copied = splitter_for(table.take(rows), ["a"], **options).hold_out()
    assert np.array_equal(by_index.training, copied.training)
    assert np.array_equal(by_index.held_out, copied.held_out)


def test_file_over_row_limit_is_rejected_before_parsing(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv").write_text("x,y\n" + "1,2\n" * 1000)
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    assert len(read_table(path)) == 1000
    monkeypatch.setattr(limits, "MAX_ROWS", 999)
    monkeypatch.delattr(blocks.BlockParser, "_parse_block")
    with pytest.raises(InputError, match="more than 999 rows"):
        read_table(path)


def test_ridge_on_wide_table_matches_primal_solution(monkeypatch):
    rng = np.random.default_rng(2)
    features = rng.normal(size=(30, 90))
    arguments = features, features[:, 0] + rng.normal(size=30), np.ones(30), np.logspace(0, 3, 7)
    actual = ridge._solve_ridge(*arguments)
    monkeypatch.setattr(
        ridge, "_compute_principal_axes", lambda rows: np.linalg.eigh(rows.T @ rows)
    )
    np.testing.assert_allclose(actual, ridge._solve_ridge(*arguments), atol=1e-6)
