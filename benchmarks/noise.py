"""How often the recommended formula is wrong on few noisy rows, on one thread:

    python benchmarks/noise.py outlier walks skewed trend --work 120 --seed 2
    python benchmarks/noise.py benchmarks/laws/textbook_b.csv --rows 50 --noise 0.03

A name is a suite of 20 generated tables, and a path is a file of laws. For a law, the excess error
is the RMSE against the noise-free law, over that of the true structure with fitted constants,
and `recovered` says whether the formula is the law itself.
Each table prints a line of JSON, and each suite a summary.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sympy
from known_laws import parse_formula, read_laws
from search import print_record

from formulant import FormulaRegressor
from formulant.errors import DataWarning

TABLE_COUNT = 20
ROW_COUNTS = (30, 60, 120)


def fit_model(options, X, y, is_dated=False):
    frame = pd.DataFrame(X).add_prefix("x")
    if is_dated:
        frame["date"] = pd.date_range("2001-01-01", periods=len(y))
    budget = {"time": options.seconds} if options.seconds else {"work": options.work}
    model = FormulaRegressor(
        **budget, catalog=options.catalog, n_jobs=1, random_state=options.seed, test=0
    )
    return model.fit(frame, y, date="date" if is_dated else None)


def compute_squared_error(model, X, expected):
    frame = pd.DataFrame(X).add_prefix("x")
    if "date" in model.feature_names_in_:
        frame["date"] = pd.date_range("2001-01-01", periods=len(X))
    return np.nan_to_num(np.mean((model.predict(frame) - expected) ** 2), nan=np.inf)


def run_outlier(options, rng, index, row_count):
    """`2*a + 3*b` with one misplaced decimal point. R² on new rows must reach 0.99."""
    X = rng.uniform(1, 10, (row_count, 2))
    y = X @ [2, 3] + rng.normal(0, 0.3, row_count)
    X_test, row = rng.uniform(1, 10, (500, 2)), rng.integers(row_count)
    if index % 4 == 3:
        X[row, 0] *= 10
    else:
        y[row] *= 0.1 if index % 4 == 2 else 10
    model, expected = fit_model(options, X, y), X_test @ [2, 3]
    return model, compute_squared_error(model, X_test, expected) > 0.01 * expected.var()


def run_walks(options, rng, index, row_count):
    """Two independent random walks. The formula must be a constant."""
    walks = 50 + rng.normal(size=(2 * row_count, 2)).cumsum(axis=0)
    model = fit_model(options, walks[:, :1], walks[:, 1], is_dated=True)
    return model, model.size_ > 1


def run_skewed(options, rng, index, row_count):
    """Skewed or zero-inflated noise beside 3 to 40 columns. The formula must be a constant."""
    X = rng.normal(5, 1, (row_count, (3, 10, 40, 20, 5)[index % 5]))
    targets = [
        rng.lognormal(0, 1, row_count),
        rng.poisson(8, row_count) * (rng.random(row_count) < 0.35),
        rng.exponential(3, row_count) * (rng.random(row_count) < 0.4),
        rng.exponential(1, row_count),
    ]
    model = fit_model(options, X, targets[index % 4])
    return model, model.size_ > 1


def run_trend(options, rng, index, row_count):
    """A growth curve, or a calibration against a drifting input. R² must reach 0.95."""
    times = np.linspace(0, 10, row_count)
    x = times if index % 2 else 5 + times + rng.normal(0, 0.3, row_count).cumsum()
    expected = 100 / (1 + np.exp(5 - x)) if index % 2 else 3 + 2 * x
    y = expected + rng.normal(0, (0.1, 0.2)[index % 4 // 2] * expected.std(), row_count)
    model = fit_model(options, x[:, None], y, is_dated=True)
    return model, compute_squared_error(model, x[:, None], expected) > 0.05 * expected.var()


SUITES = {"outlier": run_outlier, "walks": run_walks, "skewed": run_skewed, "trend": run_trend}


def benchmark_suite(options, name):
    wrong_count = 0
    for index in range(TABLE_COUNT):
        rng = np.random.default_rng([index, options.seed, 7])
        model, is_wrong = SUITES[name](options, rng, index, ROW_COUNTS[index % len(ROW_COUNTS)])
        wrong_count += bool(is_wrong)
        print_record(table=index, wrong=bool(is_wrong), formula=model.formula_)
    print_record(suite=name, wrong=f"{wrong_count} of {TABLE_COUNT}")


def benchmark_laws(options, path):
    excess_errors, recoveries = [], []
    for index, law in list(enumerate(read_laws(path)))[:: options.every]:
        X, y = law.sample_rows(options.rows, [options.seed, index], options.noise)
        X_test, expected = law.sample_rows(2000, options.seed + 1000)
        predict, constant_count = law.fit_constants(X, y)
        floor = options.noise**2 * np.mean(y**2) * max(constant_count, 1) / len(y)
        reference = max(np.nanmean((predict(X_test) - expected) ** 2), floor)
        model = fit_model(options, X, y)
        excess_errors.append(np.sqrt(compute_squared_error(model, X_test, expected) / reference))
        renaming = {sympy.Symbol(f"x{k}"): sympy.Symbol(name) for k, name in enumerate(law.inputs)}
        found = parse_formula(str(model.formula_.to_sympy()), map(str, renaming)).xreplace(renaming)
        recoveries.append(law.is_recovered_by(found, options.seed))
        print_record(
            law=law.name, excess_error=excess_errors[-1], recovered=recoveries[-1], formula=found
        )
    at_most_2 = np.mean(np.array(excess_errors) <= 2)
    print_record(suite=path.stem, at_most_2=at_most_2, recovered=np.mean(recoveries))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="+")
    parser.add_argument("--work", type=int, default=300)
    parser.add_argument("--seconds", type=float, help="instead of --work")
    parser.add_argument("--no-catalog", dest="catalog", action="store_false")
    parser.add_argument("--rows", type=int, default=50)
    parser.add_argument("--noise", type=float, default=0.03)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--every", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    for suite in arguments.suites:
        if suite in SUITES:
            benchmark_suite(arguments, suite)
        else:
            benchmark_laws(arguments, Path(suite))
