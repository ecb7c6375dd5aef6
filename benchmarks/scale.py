"""Time and peak memory as tables grow, on one thread. Each case runs in a separate process (Linux).

python benchmarks/scale.py growth [LEARNER ...]    the usual size, and up to 100 times it
python benchmarks/scale.py large [CASE ...]        millions of rows, hundreds of columns
python benchmarks/scale.py limits [CASE ...]       at and past each limit, under a memory limit
"""

import io
import re
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout, suppress
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

import formulant
from formulant.cli import main as run_command
from formulant.filters import SigmaPointFilter
from formulant.formula.expression import get_column_names

ESTIMATOR_OPTIONS = {"work": 500, "n_jobs": 1, "random_state": 0}
TABLE_SHAPES = [(1000, 10), (100_000, 10), (1000, 100), (1000, 1000)]
SERIES_SHAPES = [(1000, 1), (10_000, 1), (100_000, 1)]
FILTER_SHAPES = [(10_000, 2), (100_000, 2), (1_000_000, 2), (10_000, 20), (100, 200)]


def compute_four_input_target(X):
    return X[:, 0] * X[:, 3] / X[:, 5] + 2 * np.sin(X[:, 8])


def compute_five_input_target(X):
    return X[:, 17] * X[:, 140] / X[:, 233] + X[:, 310] * np.sin(X[:, 488])


def make_table(row_count, column_count, target_function=compute_four_input_target):
    """Generate a table whose noise is 5% of the target's standard deviation."""
    rng = np.random.default_rng(1)
    X = rng.uniform(1, 5, (row_count, column_count))
    y = target_function(X)
    y += rng.normal(0, y.std() / 20, row_count)
    return X, y


def make_series(length, _):
    steps, rng = np.arange(length), np.random.default_rng(1)
    return None, 10 + np.sin(steps * np.pi / 6) + rng.normal(0, 0.2, length)


def advance_state(x):
    return 0.9 * x + 0.1 * np.sin(x[::-1])


def observe_state(x):
    return x[:1]


def run_filter(size, y):
    SigmaPointFilter(advance_state, observe_state, 0.01, 0.1).filter(
        y, np.zeros(size), np.eye(size)
    )


def run_comparison(X, y):
    formulant.compare(formulant.standard_learners(y, work=50), X, y, folds=3)


LEARNERS = {
    "formula": (
        make_table,
        TABLE_SHAPES,
        lambda X, y: formulant.FormulaRegressor(**ESTIMATOR_OPTIONS).fit(X, y).result_,
    ),
    "classifier": (
        make_table,
        TABLE_SHAPES,
        lambda X, y: formulant.FormulaClassifier(**ESTIMATOR_OPTIONS).fit(X, y > 3).result_,
    ),
    "ensemble": (
        make_table,
        TABLE_SHAPES,
        lambda X, y: formulant.FormulaEnsemble(**ESTIMATOR_OPTIONS).fit(X, y),
    ),
    "formula-rules": (
        make_table,
        TABLE_SHAPES,
        lambda X, y: formulant.RuleRegressor(**ESTIMATOR_OPTIONS).fit(X, y),
    ),
    "compare": (make_table, TABLE_SHAPES, run_comparison),
    "forecaster": (
        make_series,
        SERIES_SHAPES,
        lambda _, y: formulant.Forecaster(12, **ESTIMATOR_OPTIONS).fit(y),
    ),
    "filter": (
        lambda steps, size: (size, make_series(steps, 1)[1] - 10),
        FILTER_SHAPES,
        run_filter,
    ),
}
# Row count, column count, target function, search seconds, and whether to use the command line.
LARGE_CASES = {
    "million": (1_000_000, 10, compute_four_input_target, 10, False),
    "million-command": (1_000_000, 10, compute_four_input_target, 10, True),
    "ten-million": (10_000_000, 10, compute_four_input_target, 10, False),
    "ten-million-command": (10_000_000, 10, compute_four_input_target, 10, True),
    "wide": (2000, 500, compute_five_input_target, 28, False),
}


def read_memory_megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 976.56


def measure_action(make_data, action):
    """Time `action`. The peak memory includes the data from `make_data`, but not the libraries."""
    before, data = read_memory_megabytes("VmRSS"), make_data()
    Path("/proc/self/clear_refs").write_text("5")
    start, cpu_start = time.perf_counter(), time.process_time()
    result = action(*data)
    seconds = f"{time.perf_counter() - start:6.2f} s ({time.process_time() - cpu_start:.2f} of CPU)"
    return result, seconds, read_memory_megabytes("VmHWM") - before


def benchmark_growth(name):
    """Fork after a warm-up fit, so that no measurement includes loading the learner."""
    make_data, sizes, train = LEARNERS[name]
    train(*make_data(100, sizes[0][1]))
    for size in sizes:
        print(run_in_subprocess(measure_size, name, size, start="fork"), flush=True)


def measure_size(name, size):
    make_data, _, train = LEARNERS[name]
    _, seconds, peak = measure_action(lambda: make_data(*size), train)
    return f"{name:11}{size[0]:>10,} x {size[1]:<5}{seconds}{peak:7.0f} MB"


def fit_with_command(path, seconds):
    options = ["--time", str(seconds), "--jobs", "1", "--out", f"{path}.run"]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), suppress(SystemExit):
        run_command(["fit", str(path), "y", *options])
    return formulant.load(f"{path}.run").formula_


def fit_with_estimator(X, y, seconds):
    model = formulant.FormulaRegressor(time=seconds, n_jobs=1, random_state=0).fit(X, y)
    return model.result_.model.formula


def write_table(path, *shape):
    X, y = make_table(*shape)
    columns = {f"x{index}": column for index, column in enumerate(X.T)} | {"y": y}
    parquet.write_table(pa.table(columns), path, use_dictionary=False, compression=None)


def measure_large_case(name, directory):
    row_count, column_count, target_function, budget, is_command = LARGE_CASES[name]
    if is_command:
        run_in_subprocess(
            write_table,
            path := Path(directory, f"{name}.parquet"),
            row_count,
            column_count,
            target_function,
        )
        write_table(
            small := Path(directory, f"{name}-small.parquet"), 100, column_count, target_function
        )
        fit_with_command(small, 0.05)
        formula, seconds, peak = measure_action(lambda: (path, budget), fit_with_command)
    else:
        fit_with_estimator(*make_table(100, column_count, target_function), 0.05)
        formula, seconds, peak = measure_action(
            lambda: (*make_table(row_count, column_count, target_function), budget),
            fit_with_estimator,
        )
    X = np.random.default_rng(2).uniform(1, 5, (2000, column_count))
    inputs = {column: X[:, int(column[1:])] for column in get_column_names(formula.expression)}
    error = np.std(formula.predict(inputs) - target_function(X)) / np.std(target_function(X))
    memory_ratio = peak / (8e-6 * row_count * (column_count + 1))
    memory = f"{peak:7.0f} MB, {memory_ratio:.1f}x the table"
    return f"{name:20}{seconds}{memory}; relative error {error:.1e}: {formula}"


def make_repeated_writer(header, line, count):
    def write(file):
        file.write(f"{header}\n")
        for start in range(0, count, 10_000):
            file.write(f"{line}\n" * min(count - start, 10_000))

    return write


def make_random_writer(row_count, column_count, label_count=0):
    def write(file):
        frame = pd.DataFrame(
            np.random.default_rng(0).uniform(1, 5, (row_count, column_count - 1)).round(2)
        )
        frame = frame.add_prefix("x")
        if label_count:
            frame["x1"] = [f"site {row % label_count}" for row in range(row_count)]
        frame.assign(y=frame.x0 + 1).to_csv(file, index=False)

    return write


SMALL_WRITER, FIT_ARGUMENTS = make_random_writer(100, 3), ["fit", "y", "--work", "200"]
# The file's writer, and the command with the arguments that follow the file.
LIMIT_CASES = {
    "rows-past": (make_repeated_writer("x,y", "1,2", 50_000_001), FIT_ARGUMENTS),
    "cells-past": (
        make_repeated_writer("x," * 99 + "y", "1," * 99 + "2", 5_000_001),
        FIT_ARGUMENTS,
    ),
    "columns-at": (make_random_writer(200, 20_000), FIT_ARGUMENTS),
    "columns-past": (make_random_writer(3, 20_001), FIT_ARGUMENTS),
    "line-past": (make_repeated_writer("x,y", "1," + "a" * 6_000_000, 2), FIT_ARGUMENTS),
    "labels-at": (
        make_random_writer(10_000, 3, 1000),
        ["fit", "y = f(x0, x1)", *FIT_ARGUMENTS[2:]],
    ),
    "labels-past": (make_random_writer(10_000, 3, 1001), ["fit", "y = f(x0, x1)"]),
    "classes-past": (make_random_writer(10_000, 3, 201), ["fit", "x1", "--loss", "logistic"]),
    "length-past": (SMALL_WRITER, ["fit", "y = " + "x0 + " * 20_000 + "1"]),
    "nesting-at": (SMALL_WRITER, ["fit", "y = " + "sin(" * 199 + "x0" + ")" * 199]),
    "nesting-past": (SMALL_WRITER, ["fit", "y = " + "sin(" * 10_000 + "x0" + ")" * 10_000]),
    "constants-at": (
        SMALL_WRITER,
        ["fit", "y = " + "+".join(f"f{n}()*x0^{n}" for n in range(48)), *FIT_ARGUMENTS[2:]],
    ),
    "size-past": (SMALL_WRITER, ["fit", "y = " + "sin(" * 150 + "f(x0)" + ")" * 150]),
    "max-size": (SMALL_WRITER, [*FIT_ARGUMENTS, "--max-size", "1000000000"]),
}
MEMORY_LIMIT_BYTES = 1_000_000_000  # RLIMIT_DATA of each command


def run_with_memory_limit(*arguments):
    """Run the command under the memory limit, and report its status, time, peak and error."""
    start = time.perf_counter()
    process = subprocess.run(
        [Path(sys.executable).with_name("formulant"), *arguments],
        preexec_fn=lambda: resource.setrlimit(
            resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES)
        ),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        timeout=120,
    )
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = f"{time.perf_counter() - start:5.1f} s ({usage.ru_utime + usage.ru_stime:.1f} of CPU)"
    error = process.stderr[max(process.stderr.rfind("Error"), 0) :][:150] * bool(process.returncode)
    return (
        f"status {process.returncode}, {seconds}{usage.ru_maxrss / 976.56:5.0f} MB  {error.strip()}"
    )


def measure_limit_case(name, directory):
    path = Path(directory, "table.csv")
    if name == "stream":
        with path.open("w") as file:
            make_random_writer(100, 200)(file)
        header, line, *_ = path.read_text().splitlines()
        run_in_subprocess(
            run_with_memory_limit,
            "fit",
            path,
            "y = 2*x0 + x1",
            "--out",
            f"{path}.run",
            start="fork",
        )
        write, (action, *options) = (
            make_repeated_writer(header, line, 2 * MEMORY_LIMIT_BYTES // len(line)),
            ["predict"],
        )
    else:
        write, (action, *options) = LIMIT_CASES[name]
    with path.open("w") as file:
        write(file)
    if action == "fit":
        options += ["--jobs", "1", "--out", f"{path}.run"]
    inputs = [f"{path}.run", path] if action == "predict" else [path]
    summary = run_in_subprocess(run_with_memory_limit, action, *inputs, *options, start="fork")
    return f"{name:15}{summary}"


def run_in_subprocess(function, *arguments, start="spawn"):
    with ProcessPoolExecutor(1, get_context(start), warnings.simplefilter, ["ignore"]) as process:
        return process.submit(function, *arguments).result()


def main(part, *names):
    for name in (
        names
        or {"growth": LEARNERS, "large": LARGE_CASES, "limits": [*LIMIT_CASES, "stream"]}[part]
    ):
        with tempfile.TemporaryDirectory() as directory:
            if part == "growth":
                run_in_subprocess(benchmark_growth, name)
            elif part == "large":
                print(run_in_subprocess(measure_large_case, name, directory), flush=True)
            else:
                print(measure_limit_case(name, directory), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
