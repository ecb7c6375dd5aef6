"""Fit given curves with no starting values, compared with SciPy. Times are CPU seconds.

python benchmarks/curves.py nist DIRECTORY   # models.csv, certified.csv and one NAME.csv per set
python benchmarks/curves.py families [--held-out] [--seed N] [--tables N] [--only NAME]
python benchmarks/curves.py groups
python benchmarks/curves.py rows
"""

import argparse
import csv
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from curve_families import FAMILIES, HELD_OUT
from scipy.optimize import curve_fit

from formulant.execution.budget import Budget
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Column
from formulant.formula.parsing import parse_expression, parse_template
from formulant.symbolic.regression.evaluation import evaluate_curve
from formulant.symbolic.regression.optimizer import fit_curve
from formulant.symbolic.regression.problem import CurveProblem, Parameter

BUDGET = Budget(work=10_000)
NAMESPACE = vars(np) | {"max": np.maximum, "gauss": lambda u: np.exp(-u * u)}


def measure_seconds(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start


def build_problem(formula, names, columns, target, **options):
    inputs = {Column(name): values for name, values in columns.items()}
    parameters = tuple(map(Parameter, names))
    return CurveProblem(parse_template(formula, names), inputs, target, parameters, **options)


def compile_function(formula, names, inputs="x"):
    """Return the formula as a plain NumPy function, independent of Formulant's evaluator."""
    return eval(f"lambda {inputs}, {', '.join(names)}: {formula.replace('^', '**')}", NAMESPACE)


def fit_with_scipy(function, x, y, start):
    """Return the residual sum of squares that `curve_fit` reaches from `start`."""
    try:
        values, _ = curve_fit(function, x, y, start, maxfev=20_000)
    except RuntimeError:
        return np.inf
    return np.sum((y - function(x, *values)) ** 2)


def parse_family(family):
    formula, (first, last, row_count, *is_geometric), text = family
    ranges = dict(item.split("=") for item in text.split())
    lower, upper = np.array([bounds.split(":") for bounds in ranges.values()], float).T
    x = (np.geomspace if is_geometric else np.linspace)(first, last, row_count)
    return formula, list(ranges), x, lower, upper


def read_records(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def run_nist(options):
    certified, times, solved_count, scipy_count = (
        read_records(options.directory / "certified.csv"),
        [],
        0,
        0,
    )
    for model in read_records(options.directory / "models.csv"):
        data = np.genfromtxt(options.directory / f"{model['name']}.csv", delimiter=",", names=True)
        columns = {name: data[name].astype(float) for name in data.dtype.names}
        y = evaluate(parse_expression(model["left"]), columns)
        del columns["y"]
        records = [record for record in certified if record["name"] == model["name"]]
        names, expected = [record["parameter"] for record in records], float(model["rss"])
        problem = build_problem(model["right"], names, columns, y)
        solution, seconds = measure_seconds(fit_curve, problem, BUDGET, options.seed)
        _, jacobian = evaluate_curve(problem, solution.values)
        norms = np.linalg.norm(jacobian, axis=0)
        errors = np.linalg.norm(np.linalg.pinv(jacobian / norms), axis=1) / norms
        errors *= np.sqrt(expected / (len(y) - len(names)))
        # Sorted, since components of the same form are exchangeable.
        expected_errors = np.sort([float(record["standard_error"]) for record in records])
        error_deviation = np.abs(np.sort(errors) / expected_errors - 1).max()
        limit = max(expected * (1 + 1e-6), 1e-20)
        plain = compile_function(model["right"], names, ", ".join(columns))
        scipy_loss = fit_with_scipy(
            lambda x, *values, plain=plain: plain(*x, *values),
            list(columns.values()),
            y,
            np.ones(len(names)),
        )
        is_solved = solution.loss <= limit and error_deviation < 1e-4
        solved_count, scipy_count = solved_count + is_solved, scipy_count + (scipy_loss <= limit)
        times.append(seconds)
        print(
            f"{model['name']:10} {'ok' if is_solved else 'MISS':4} {seconds:6.3f} s, relative error"
            f" of the sum {solution.loss / expected - 1:8.1e}, of standard errors"
            f" {error_deviation:7.1e}, {solution.agreeing_count}/{solution.start_count} starts"
        )
    print(
        f"{solved_count} of {len(times)}, median {np.median(times):.3f} s, max {max(times):.2f} s"
    )
    print(f"SciPy from its default start: {scipy_count}")


def run_families(options):
    outcomes = []
    for name, family in (HELD_OUT if options.held_out else FAMILIES).items():
        if options.only not in name:
            continue
        formula, names, x, lower, upper = parse_family(family)
        function = compile_function(formula, names)
        for table in range(options.tables):
            rng = np.random.default_rng([options.seed, table, *name.encode()])
            truth = rng.uniform(lower, upper)
            y = function(x, *truth)
            y = y + rng.normal(0, rng.uniform(0.01, 0.1) * y.std(), len(x))
            limit = fit_with_scipy(function, x, y, truth) * (1 + 1e-6)
            solution, seconds = measure_seconds(
                fit_curve, build_problem(formula, names, {"x": x}, y), BUDGET, table
            )
            scipy_loss = fit_with_scipy(function, x, y, np.ones(len(names)))
            outcomes.append(
                (solution.loss <= limit, scipy_loss <= limit, solution.is_confirmed, seconds)
            )
        print(f"{name:25}", describe_outcomes(outcomes[-options.tables :]), flush=True)
    print(f"{'all':25}", describe_outcomes(outcomes))


def describe_outcomes(outcomes):
    solved, scipy_solved, confirmed, times = np.array(outcomes).T
    return (
        f"{solved.sum():.0f}/{len(times)} solved, {confirmed.sum():.0f} confirmed, median"
        f" {np.median(times):.3f} s, max {times.max():.2f} s; SciPy from its default start"
        f" {scipy_solved.sum():.0f}"
    )


def generate_groups(name, group_count, rng, shared=()):
    formula, names, x, lower, upper = parse_family(FAMILIES[name])
    function, x = compile_function(formula, names), x[np.linspace(0, len(x) - 1, 12).astype(int)]
    truths = rng.uniform(lower, upper, (group_count, len(names)))
    truths = np.where(np.isin(names, shared), truths[0], truths)
    y = np.array([function(x, *truth) for truth in truths])
    y += rng.normal(size=y.shape) * 0.03 * y.std(axis=1, keepdims=True)
    groups = np.repeat(np.arange(group_count), len(x))
    columns = {"x": np.tile(x, group_count)}
    problem = build_problem(formula, names, columns, y.ravel(), groups=groups, shared=shared)
    return problem, function, x, y, truths


def fit_each_with_scipy(function, x, y, starts):
    return np.array([fit_with_scipy(function, x, *pair) for pair in zip(y, starts, strict=True)])


def run_groups(options):
    rng = np.random.default_rng(options.seed)
    for name in ("michaelis-menten", "decay", "gompertz", "hill", "oral dose", "logistic by year"):
        problem, function, x, y, truths = generate_groups(name, 1000, rng)
        solution, seconds = measure_seconds(fit_curve, problem, BUDGET)
        typical = np.broadcast_to(np.median(truths, axis=0), truths.shape)
        _, scipy_seconds = measure_seconds(fit_each_with_scipy, function, x, y, typical)
        residuals = y - evaluate_curve(problem, solution.values)[0].reshape(y.shape)
        limits = fit_each_with_scipy(function, x, y, truths) * (1 + 1e-6)
        print(
            f"{name:17} {seconds:.3f} s, {scipy_seconds / seconds:4.1f} times as fast as SciPy from"
            f" the median truth; {(np.square(residuals).sum(axis=1) <= limits).sum()} solved"
        )
    for group_count in (100, 1000, 10_000):
        problem, *_ = generate_groups("hill", group_count, rng, shared=("h",))
        _, seconds = measure_seconds(fit_curve, problem, BUDGET)
        print(f"{group_count:,} groups with a shared parameter: {seconds:.2f} s")


def run_rows(options):
    rng = np.random.default_rng(options.seed)
    for name in ("decay", "two peaks", "damped wave"):
        formula, names, x, lower, upper = parse_family(FAMILIES[name])
        function, truth = compile_function(formula, names), rng.uniform(lower, upper)
        x = rng.uniform(x[0], x[-1], 1_000_000)
        y = function(x, *truth)
        y += rng.normal(0, 0.1 * y.std(), len(x))
        problem = build_problem(formula, names, {"x": x}, y)
        solution, seconds = measure_seconds(fit_curve, problem, replace(BUDGET, work=60_000))
        scipy_loss, scipy_seconds = measure_seconds(fit_with_scipy, function, x, y, truth)
        print(
            f"{name:12} {seconds:.2f} s, SciPy from the truth {scipy_seconds:.2f} s,"
            f" ratio of sums {solution.loss / scipy_loss:.8f}"
        )


def main():
    runners = {"nist": run_nist, "families": run_families, "groups": run_groups, "rows": run_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=runners)
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tables", type=int, default=10)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    runners[options.benchmark](options)


if __name__ == "__main__":
    main()
