"""CPU seconds of every command and estimator method, on a small and a large input, on one thread.

python benchmarks/interfaces.py startup               commands as new processes, on a small table
python benchmarks/interfaces.py commands [CASE ...]   commands in a process that has run them before
python benchmarks/interfaces.py methods [CASE ...]    with scikit-learn's fastest comparable models

`--scale 10` makes each large input ten times as large. Searches get a small, fixed work budget, so
that the overhead around them is measurable.
"""

import argparse
import os
import pickle
import shlex
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

import formulant
from formulant.cli import main as run_cli

WORK = 200
ROW_COUNTS, NEAREST_ROW_COUNTS, STEP_COUNTS = (500, 200_000), (500, 5000), (300, 10_000)
STUDY = Path(__file__).parents[1] / "examples/epidemic/study.toml"
CURVE = "y = top*x/(half + x)"
SYSTEM = "D(x) = v; D(v) = -k*x - c*v"


def make_table(row_count):
    """Generate seven numeric inputs, one with missing values, and a categorical input."""
    rng = np.random.default_rng(7)
    frame = pd.DataFrame(rng.gamma(4, 1, (row_count, 7)).round(4), columns=list("abcdefg"))
    frame["soil"] = rng.choice(["clay", "loam", "sand", "peat"], row_count)
    y = frame.a * np.sqrt(frame.b) / (1 + frame.c) + 2 * (frame.soil == "peat")
    frame.loc[rng.random(row_count) < 0.02, "g"] = np.nan
    return frame.assign(y=(y + rng.normal(0, 0.3, row_count)).round(4))


def make_classes(row_count):
    frame = make_table(row_count)
    return frame.assign(y=np.where(frame.y > 2, "high", "low"))


def make_curve(row_count):
    rng = np.random.default_rng(7)
    x = rng.uniform(0.1, 20, row_count).round(4)
    return pd.DataFrame({"x": x, "y": (8 * x / (3 + x) + rng.normal(0, 0.2, row_count)).round(4)})


def make_groups(group_count):
    frame, groups = make_curve(20 * group_count), np.arange(20 * group_count) // 20
    return frame.assign(y=frame.y * (1.5 + np.sin(groups)), plate=[f"p{i}" for i in groups])


def make_trajectories(row_count, damping=0.1):
    """Generate five experiments on an oscillator."""
    t, amplitudes = np.tile(np.linspace(0, 12, row_count // 5), 5), np.arange(1, 6)
    amplitudes = np.repeat(amplitudes, row_count // 5)
    states = amplitudes * np.exp((1.3j - damping) * t) * np.array([[1], [1.3j - damping]])
    x, v = states.real + np.random.default_rng(7).normal(0, 0.01, states.shape)
    return pd.DataFrame({"t": t, "x": x, "v": v, "trial": [f"e{a}" for a in amplitudes]})


def make_series(step_count):
    steps, rng = np.arange(step_count), np.random.default_rng(7)
    y = 50 + 3 * np.sin(steps * 2 * np.pi / 7) + np.cumsum(rng.normal(0, 0.3, step_count))
    return pd.DataFrame({"day": pd.date_range("1940-01-01", periods=step_count), "y": y.round(3)})


def make_panel(series_count, step_count=40):
    frame = make_series(series_count * step_count)
    sites = np.repeat([f"s{index}" for index in range(series_count)], step_count)
    return frame.assign(day=np.tile(frame.day[:step_count], series_count), site=sites)


def make_monitoring(row_count):
    """Generate daily samples at ten sites, whose amount follows the earlier temperature."""
    frame, rng = make_panel(10, row_count // 10), np.random.default_rng(8)
    temperature = 15 + 8 * np.sin(np.arange(row_count) / 9) + rng.normal(0, 1, row_count)
    amount = np.exp(0.2 * np.roll(temperature, 7) + rng.normal(0, 0.3, row_count))
    return frame.assign(temperature=temperature.round(2), y=amount.round(2))


def read_cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure_median_seconds(action, total_seconds):
    """Return the median CPU time of up to 5 calls, stopping after `total_seconds`."""
    times = []
    while not times or (sum(times) < total_seconds and len(times) < 5):
        start = read_cpu_seconds()
        action()
        times.append(read_cpu_seconds() - start)
    return float(np.median(times))


def print_timings(title, sizes, iter_actions, scale):
    """Print a table of timings. `iter_actions(size)` yields names and actions, in running order."""

    def measure_actions(size, total_seconds):
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            actions = iter_actions(size)
            return {name: measure_median_seconds(call, total_seconds) for name, call in actions}

    measure_actions(sizes[0], 0)  # loads the libraries and the kernels
    small, large = measure_actions(sizes[0], 0.05), measure_actions(sizes[1] * scale, 0.05)
    print(f"{title:30}{sizes[0]:>10,}{sizes[1] * scale:>12,}")
    for name in small:
        print(f"  {name:28}{small[name]:10.4f}{large[name]:12.4f}", flush=True)


BUDGET = f"--work {WORK} --jobs 1"
DISPLAY_COMMANDS = ["show RUN", "report RUN"]
MODEL_COMMANDS = [*DISPLAY_COMMANDS, "predict RUN DATA", "score RUN DATA", "export RUN --to python"]
SEARCH_COMMANDS = [*MODEL_COMMANDS, "refit RUN DATA --out RUN2 --overwrite", f"resume RUN {BUDGET}"]
PLOT = "plot RUN --out figure.pdf --overwrite"
CURVE_COMMANDS = [*MODEL_COMMANDS, "predict RUN DATA --level 0.95", "solve RUN DATA", PLOT]
DECISION_COMMANDS = [
    "optimize RUN --minimise 'a + b' --subject-to 'lower > 3'",
    "calibrate RUN FIRST_TARGETS --sigma 0.3",
    f"{PLOT} --x a --y b",
]
SYSTEM_COMMANDS = [*MODEL_COMMANDS, "simulate RUN --until 24"]
FORECAST_COMMANDS = [*DISPLAY_COMMANDS, "export RUN --to csv"]
# The data generator, its sizes, the training command, and the commands that read the run.
COMMAND_CASES = {
    "formula": (make_table, ROW_COUNTS, f"fit DATA y {BUDGET}", SEARCH_COMMANDS),
    "classes": (make_classes, ROW_COUNTS, f"fit DATA y --loss logistic {BUDGET}", SEARCH_COMMANDS),
    "targets": (make_table, ROW_COUNTS, f"fit DATA 'y, a' {BUDGET}", MODEL_COMMANDS),
    "catalog": (make_curve, ROW_COUNTS, f"fit DATA y {BUDGET}", DISPLAY_COMMANDS),
    "curve": (make_curve, ROW_COUNTS, f"fit DATA '{CURVE}' --parameters top,half", CURVE_COMMANDS),
    "groups": (
        make_groups,
        (10, 500),
        f"fit DATA '{CURVE}' --parameters top,half --by plate --shared half",
        CURVE_COMMANDS,
    ),
    "group-search": (make_groups, (10, 100), f"fit DATA y --by plate {BUDGET}", MODEL_COMMANDS),
    "invariant": (
        partial(make_trajectories, damping=0),
        ROW_COUNTS,
        f"fit DATA 'constant = f(x, v)' --series trial {BUDGET}",
        MODEL_COMMANDS,
    ),
    "ensemble": (
        make_table,
        ROW_COUNTS,
        f"fit DATA y --ensemble {BUDGET}",
        [*MODEL_COMMANDS, *DECISION_COMMANDS],
    ),
    "rules": (make_classes, ROW_COUNTS, "rules DATA y --jobs 1", MODEL_COMMANDS),
    "sunrise": (
        make_classes,
        NEAREST_ROW_COUNTS,
        "rules DATA y --method sunrise --jobs 1",
        MODEL_COMMANDS,
    ),
    "formula-rules": (make_table, ROW_COUNTS, f"rules DATA y {BUDGET}", MODEL_COMMANDS),
    "amounts": (
        make_monitoring,
        (500, 50_000),
        f"rules DATA y --ahead 7d --series site {BUDGET}",
        MODEL_COMMANDS,
    ),
    "forecast": (
        make_series,
        STEP_COUNTS,
        f"forecast DATA y --horizon 7 {BUDGET}",
        [*FORECAST_COMMANDS, "predict RUN LATER", "score RUN LATER"],
    ),
    "panel": (make_panel, (5, 100), "forecast DATA y --series site --jobs 1", FORECAST_COMMANDS),
    "rates": (
        make_trajectories,
        (250, 25_000),
        f"dynamics DATA '{SYSTEM}' --parameters k,c --series trial --jobs 1",
        SYSTEM_COMMANDS,
    ),
    "equations": (
        make_trajectories,
        (250, 25_000),
        f"dynamics DATA x,v --series trial {BUDGET}",
        SYSTEM_COMMANDS,
    ),
    "compare": (make_table, (500, 10_000), f"compare DATA y --folds 3 {BUDGET}", DISPLAY_COMMANDS),
    "emulate": (None, (10, 40), f"emulate {STUDY.name} {BUDGET}", DISPLAY_COMMANDS),
}


def write_inputs(make_data, size):
    """Write the files that the commands name into the working directory."""
    if make_data is None:
        for file in STUDY.parent.glob("*.*"):
            text = file.read_text("utf-8").replace("runs = 120", f"runs = {size}")
            Path(file.name).write_text(text, "utf-8")
        return
    frame = make_data(size)
    frame.to_csv("DATA", index=False)
    frame.iloc[:3, -1:].to_csv("FIRST_TARGETS", index=False)
    if make_data is make_series:
        make_series(size + 100)[size:].to_csv("LATER", index=False)


def run_in_process(arguments):
    with Path("output").open("w+", encoding="utf-8") as output:
        try:
            with redirect_stdout(output), redirect_stderr(output):
                run_cli(arguments)
        except SystemExit as exit_request:
            if exit_request.code:
                output.seek(0)
                raise RuntimeError(f"{shlex.join(arguments)}: {output.read()[-500:]}") from None


def run_in_subprocess(arguments):
    subprocess.run([sys.executable, "-m", "formulant", *arguments], check=True, capture_output=True)


def iter_command_actions(case, run_command, size):
    make_data, _, training_command, read_commands = COMMAND_CASES[case]
    write_inputs(make_data, size)
    training_command += " --out RUN" + " --overwrite" * (make_data is not None)
    for line in [training_command, *read_commands]:
        arguments = shlex.split(line)
        yield arguments[0] + " --level" * ("--level" in line), partial(run_command, arguments)


def add_encoder(model):
    labels = make_column_transformer((OrdinalEncoder(), ["soil"]), remainder="passthrough")
    return make_pipeline(labels, model)


def iter_model_actions(model, calls):
    """Yield those of `calls` that `model` has, and then the methods that all models share."""
    for method, arguments in (calls | {"describe": (), "export": ("python",)}).items():
        if hasattr(model, method):
            yield method, partial(getattr(model, method), *arguments)
    if hasattr(model, "pick") and hasattr(model, "size_"):
        yield "pick", partial(model.pick, model.size_)
    yield "pickle round trip", lambda: pickle.loads(pickle.dumps(model))
    if hasattr(model, "save"):
        yield "save", partial(model.save, "RUN", overwrite=True)
        yield "load", partial(formulant.load, "RUN")


def iter_estimator_actions(model, make_data, size):
    frame = make_data(size)
    X, y = frame.drop(columns="y"), frame.y
    calls = {"fit": (X, y), "score": (X, y), "refit": (X, y)}
    calls |= dict.fromkeys(["predict", "predict_proba", "decision_function", "outputs"], (X,))
    calls |= dict.fromkeys(["predict_interval", "apply", "explain"], (X,))
    calls |= {"what_if": ({"a": 3.0},), "response": ("a",), "minimise": (), "maximise": ()}
    calls |= {"optimize": ("a + b", (), "lower > 3"), "calibrate": ({"y": 3.0},), "step": ()}
    if make_data is make_curve:
        calls |= {"solve": (frame[["y"]],), "plot": ()}
    yield from iter_model_actions(model, calls)


def iter_forecaster_actions(size):
    y = make_series(size + 100).y.to_numpy()
    calls = {"fit": (y[:size],), "figures": ()}
    calls |= dict.fromkeys(["predict", "predict_interval", "predict_table", "dates"], (7,))
    calls |= dict.fromkeys(["one_step", "one_step_interval", "update"], (y[size:],))
    yield from iter_model_actions(formulant.Forecaster(7, **SEARCH_OPTIONS), calls)


def iter_system_actions(size):
    frame, times = make_trajectories(size), np.linspace(0, 24, size)
    model = formulant.DynamicalSystem(SYSTEM, parameters="k,c", series="trial", n_jobs=1)
    calls = dict.fromkeys(["fit", "predict", "score"], (frame,))
    calls |= dict.fromkeys(["simulate", "simulate_interval"], (times,))
    later_rows = frame[: size // 25].eval("t = t + 13")
    yield from iter_model_actions(model, calls)
    yield "update, 4% more rows", lambda: pickle.loads(pickle.dumps(model)).update(later_rows)


def iter_invariant_actions(size):
    frame = make_trajectories(size, damping=0)
    model = formulant.FormulaInvariant("constant = f(x, v)", work=WORK, random_state=0)
    yield "fit", partial(model.fit, frame, series="trial")
    yield from iter_model_actions(model, {"predict": (frame,)})


def iter_function_actions(size):
    frame = make_table(size)
    X, y = frame.drop(columns="y"), frame.y
    formula = formulant.Formula.parse("a*sqrt(b)/(1 + c)")
    yield "Formula.parse", partial(formulant.Formula.parse, str(formula))
    yield "Formula.predict", partial(formula.predict, X)
    yield "Formula.to_latex", formula.to_latex
    yield "Formula.to_sympy", formula.to_sympy
    yield "rec_curve", partial(formulant.rec_curve, y, formula.predict(X))
    yield "train", partial(formulant.train, "fit", frame, relation="y", work=WORK, n_jobs=1)
    learners = formulant.standard_learners(y, ["constant", "linear"])
    yield "compare, 2 baselines", partial(formulant.compare, learners, X, y, 3)
    yield (
        "independent_trials, 3",
        partial(formulant.independent_trials, learners["linear"], X, y, 3),
    )


def iter_study_actions(run_count):
    def simulate(a, b):
        return np.tanh(a * b) / (1 + a)

    inputs = {"a": (0, 3), "b": (0, 2)}
    yield "emulate", partial(formulant.emulate, simulate, inputs, run_count, **SEARCH_OPTIONS)


SEARCH_OPTIONS = {"work": WORK, "n_jobs": 1, "random_state": 0}
# The estimator and its data generator.
ESTIMATORS = {
    "FormulaRegressor": (formulant.FormulaRegressor(**SEARCH_OPTIONS), make_table),
    "curve": (formulant.FormulaRegressor(CURVE, parameters="top,half", n_jobs=1), make_curve),
    "FormulaEnsemble": (formulant.FormulaEnsemble(**SEARCH_OPTIONS), make_table),
    "RuleRegressor": (formulant.RuleRegressor(folds=0, **SEARCH_OPTIONS), make_table),
    "boosting": (add_encoder(HistGradientBoostingRegressor(random_state=0)), make_table),
    "FormulaClassifier": (formulant.FormulaClassifier(**SEARCH_OPTIONS), make_classes),
    "RuleClassifier": (formulant.RuleClassifier(random_state=0), make_classes),
    "tree": (add_encoder(DecisionTreeClassifier(max_leaf_nodes=16)), make_classes),
    "RISEClassifier": (formulant.RISEClassifier(), make_classes),
    "SunriseClassifier": (formulant.SunriseClassifier(), make_classes),
}
# The sizes, and the generator of actions.
METHOD_CASES = {
    name: (
        NEAREST_ROW_COUNTS if "rise" in name.lower() else ROW_COUNTS,
        partial(iter_estimator_actions, *arguments),
    )
    for name, arguments in ESTIMATORS.items()
} | {
    "FormulaInvariant": (ROW_COUNTS, iter_invariant_actions),
    "DynamicalSystem": ((250, 25_000), iter_system_actions),
    "Forecaster": (STEP_COUNTS, iter_forecaster_actions),
    "study": ((20, 200), iter_study_actions),
    "functions": (ROW_COUNTS, iter_function_actions),
}


def benchmark_startup(cases, _):
    print(f"{'--help':30}{measure_median_seconds(lambda: run_in_subprocess(['--help']), 2):10.2f}")
    for case in cases or ["formula", "curve"]:
        print(case)
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            actions = iter_command_actions(case, run_in_subprocess, COMMAND_CASES[case][1][0])
            for name, action in actions:
                print(f"  {name:28}{measure_median_seconds(action, 1.5):10.2f}", flush=True)


def benchmark_commands(cases, scale):
    for case in cases or COMMAND_CASES:
        iter_actions = partial(iter_command_actions, case, run_in_process)
        print_timings(case, COMMAND_CASES[case][1], iter_actions, scale)


def benchmark_methods(cases, scale):
    for case in cases or METHOD_CASES:
        print_timings(case, *METHOD_CASES[case], scale)


def main():
    parts = {
        "startup": benchmark_startup,
        "commands": benchmark_commands,
        "methods": benchmark_methods,
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=parts)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--scale", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[arguments.part](arguments.cases, arguments.scale)


if __name__ == "__main__":
    main()
