"""How often the search finds a law, and how well it predicts real tables, on one thread:

    python benchmarks/search.py laws benchmarks/laws/engineering_a.csv --noise 0.01
    python benchmarks/search.py numeric DATA/ground_truth/soose.csv --seconds 10
    python benchmarks/search.py tables DATA/regression/*.csv --seconds 10
    python benchmarks/search.py threads

`--method` may also be `operon` (pyoperon) or `hroch` (HROCH, which needs Python 3.12 and
scikit-learn<1.6).
`--set strategies.power_laws=0` overrides a field of `SearchOptions` with a JSON value.
`--every 2 --offset 1` takes the second law of a file, the fourth, and so on.
`--retry-seconds 60` searches the missed laws again, and summarizes those separately.
Each problem prints a line of JSON, and each suite a summary.
"""

import argparse
import json
import re
import time
from functools import partialmethod
from pathlib import Path

import numpy as np
import pandas as pd
import sympy
from known_laws import compile_formula, count_nodes, parse_formula, read_laws
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def fit_formulant(X, y, seconds, seed):
    from formulant import FormulaRegressor

    model = FormulaRegressor(time=seconds, catalog=False, n_jobs=1, random_state=seed)
    return str(model.fit(pd.DataFrame(X).add_prefix("x"), y).formula_.to_sympy())


def fit_operon(X, y, seconds, seed):
    from pyoperon.sklearn import SymbolicRegressor

    operators = ["add", "sub", "mul", "div", "sqrt", "square", "exp", "log", "sin", "cos", "tanh"]
    model = SymbolicRegressor(",".join([*operators, "constant", "variable"]), random_state=seed)
    model.set_params(max_time=round(seconds), generations=10**6, max_evaluations=10**9, n_threads=1)
    model.set_params(objectives=["r2", "length"], population_size=500, optimizer_iterations=5)
    model.set_params(max_length=50, model_selection_criterion="bayesian_information_criterion")
    text = model.fit(X, y).get_model_string(model.model_, precision=12)
    return re.sub(r"X(\d+)", lambda column: f"x{int(column[1]) - 1}", text)


def fit_hroch(X, y, seconds, seed):
    from HROCH import SymbolicRegressor

    options = {"time_limit": seconds, "num_threads": 1, "precision": "f64", "random_state": seed}
    return str(SymbolicRegressor(**options).fit(X, y).sexpr_)


METHODS = {"formulant": fit_formulant, "operon": fit_operon, "hroch": fit_hroch}


def override_options(assignments):
    """Give the options to every `Problem`, since the estimator creates its own."""
    from formulant.symbolic.search import Problem, SearchOptions

    pairs = (assignment.partition("=") for assignment in assignments)
    options = SearchOptions().apply_overrides({name: json.loads(text) for name, _, text in pairs})
    Problem.__init__ = partialmethod(Problem.__init__, options=options)


def time_method(options, X, y, seconds):
    """Return the formula in the columns x0, x1 and so on, and the seconds of the entire call."""
    start = time.perf_counter()
    text = METHODS[options.method](X.copy(), y.copy(), seconds, options.seed)
    return parse_formula(text, make_column_names(X)), round(time.perf_counter() - start, 3)


def make_column_names(X):
    return [f"x{column}" for column in range(X.shape[1])]


def print_record(**record):
    print(json.dumps(record, default=str), flush=True)
    return record


def warm_up(options):
    X = np.linspace(1, 2, 50)[:, None]
    METHODS[options.method](X, 2 * X[:, 0], 1, 0)


def select_laws(path, options):
    laws = read_laws(path, options.names and options.names.split(","))
    return list(laws)[options.offset :: options.every]


def benchmark_numeric(options):
    """Apply srbf's measure: from 512 rows, at most 2^-23 of the variance of 512 others is left."""
    warm_up(options)
    for path in options.files:
        records = []
        for law in select_laws(path, options):
            X, y = law.sample_rows(512, options.seed)
            found, seconds = time_method(options, X, y, options.seconds)
            X, y = law.sample_rows(512, options.seed + 1000)
            errors = compile_formula(found, make_column_names(X))(X) - y
            is_found = bool(np.hypot.reduce(errors) <= 2**-11.5 * np.hypot.reduce(y - y.mean()))
            records.append(
                print_record(law=law.name, recovered=is_found, seconds=seconds, formula=found)
            )
        print_summary(path, records)


def print_summary(path, records):
    suite = pd.DataFrame(records)
    recovered = f"{suite.recovered.sum()} of {len(suite)}"
    print_record(suite=path.stem, recovered=recovered, median_seconds=suite.seconds.median())


def run_law(options, law, seconds):
    """Search 1,000 rows of a law, with `--junk` irrelevant columns."""
    X, y = law.sample_rows(1000, options.seed, options.noise)
    irrelevant = np.random.default_rng(options.seed + 1).uniform(1, 5, (len(y), options.junk))
    found, elapsed = time_method(options, np.hstack([X, irrelevant]), y, seconds)
    renaming = zip(sympy.symbols(make_column_names(X)), map(sympy.Symbol, law.inputs), strict=True)
    found = found.xreplace(dict(renaming))
    is_found = law.is_recovered_by(found, options.seed)
    return print_record(law=law.name, recovered=is_found, seconds=elapsed, formula=found)


def benchmark_laws(options):
    warm_up(options)
    for path in options.files:
        laws = select_laws(path, options)
        records = [run_law(options, law, options.seconds) for law in laws]
        print_summary(path, records)
        missed = [law for law, record in zip(laws, records, strict=True) if not record["recovered"]]
        if options.retry_seconds and missed:
            print_summary(path, [run_law(options, law, options.retry_seconds) for law in missed])


def benchmark_tables(options):
    """The last column is the target. R² is that of a random quarter of the rows, at least -1."""
    warm_up(options)
    records = []
    for path in options.files[:: options.every]:
        rows = np.random.default_rng(options.seed).permutation(pd.read_csv(path).to_numpy(float))
        training_count = 3 * len(rows) // 4
        X, y, X_test, y_test = (
            rows[:training_count, :-1],
            rows[:training_count, -1],
            rows[training_count:, :-1],
            rows[training_count:, -1],
        )
        found, seconds = time_method(options, X, y, options.seconds)
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 13))).fit(X, y)
        outputs = compile_formula(found, make_column_names(X))(X_test), ridge.predict(X_test)
        r2, ridge_r2 = (
            np.fmax(1 - np.mean((predictions - y_test) ** 2) / y_test.var(), -1)
            for predictions in outputs
        )
        metrics = {"r2": r2, "ridge": ridge_r2, "nodes": count_nodes(found), "seconds": seconds}
        records.append(print_record(table=path.stem, **metrics, formula=found))
    suite = pd.DataFrame(records)
    print_record(
        mean_r2=suite.r2.mean(),
        median_r2=suite.r2.median(),
        median_nodes=suite.nodes.median(),
        far_below_ridge=list(suite.table[suite.r2 < suite.ridge - 0.1]),
    )


def benchmark_threads(options):
    """Measure the work per second, on a noisy table and on a law that is not recovered."""
    from formulant.execution.budget import Budget
    from formulant.formula.expression import Column
    from formulant.symbolic.search import Problem, SearchState, advance_search

    rng = np.random.default_rng(options.seed)
    inputs = {Column(name): rng.uniform(1, 3, 1000) for name in "abcd"}
    a, b, c, d = inputs.values()
    law = np.sin(a * np.log(b + np.exp(c / d))) * np.sqrt(a + np.cos(b * c * np.tanh(a - d)) + d)
    for name, target in (("noisy", law + 0.1 * rng.normal(size=1000)), ("precise", law)):
        problem, budget = Problem(inputs, target), Budget(seconds=options.seconds)
        states = [advance_search(problem, SearchState(), budget, jobs=jobs) for jobs in (1, 2)]
        one, two = (state.work / state.seconds for state in states)
        print_record(
            table=name, one_thread=round(one), two_threads=round(two), ratio=round(two / one, 2)
        )


if __name__ == "__main__":
    parts = {
        "laws": benchmark_laws,
        "numeric": benchmark_numeric,
        "tables": benchmark_tables,
        "threads": benchmark_threads,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--method", choices=METHODS, default="formulant")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--retry-seconds", type=float, help="for the laws that were missed")
    parser.add_argument("--noise", type=float, default=0)
    parser.add_argument("--junk", type=int, default=0)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--offset", type=int, default=0)
    parser.add_argument("--names", metavar="LAW,LAW")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE")
    arguments = parser.parse_args()
    if arguments.set:
        override_options(arguments.set)
    parts[arguments.part](arguments)
