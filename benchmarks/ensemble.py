"""Ensembles, beside a Gaussian process.

python benchmarks/ensemble.py flute DATA     DATA holds simulators/ and regression/
python benchmarks/ensemble.py tables DATA
python benchmarks/ensemble.py drivers | query
"""

import argparse
import timeit
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from formulant import FormulaEnsemble
from formulant.metrics import conformal_quantile


def fit_gaussian_process(X, y):
    kernel = ConstantKernel() * RBF(np.ones(X.shape[1]), (0.1, 1e3)) + WhiteKernel(0.01, (1e-10, 1))
    process = GaussianProcessRegressor(kernel, normalize_y=True)
    with warnings.catch_warnings(action="ignore"):
        return make_pipeline(MinMaxScaler(), process).fit(X, y)


def predict_conformal_process(X, y, new):
    """Fit a process to sqrt(y), and scale its standard deviation by its cross-fitted errors."""
    sqrt_y, ratios = np.sqrt(y), []
    for training, unseen in KFold(5, shuffle=True, random_state=0).split(X):
        model = fit_gaussian_process(X.iloc[training], sqrt_y.iloc[training])
        mean, deviation = model.predict(X.iloc[unseen], return_std=True)
        ratios.extend(np.abs(sqrt_y.iloc[unseen] - mean) / deviation)
    mean, deviation = fit_gaussian_process(X, sqrt_y).predict(new, return_std=True)
    half_width = conformal_quantile(ratios, 0.9) * deviation
    return [np.clip(mean + side * half_width, 0, 1) ** 2 for side in (0, -1, 1)]


def make_ensemble(options, seed, **parameters):
    return FormulaEnsemble(work=options.work, n_jobs=options.jobs, random_state=seed, **parameters)


def benchmark_flute(options):
    first, rest = (
        pd.read_csv(options.data / f"simulators/flute_{part}.csv") for part in ("train", "test")
    )
    for designs in options.only or ("30", "200"):
        results = {}
        for seed in range(options.first, options.seeds):
            drawn = rest.design.isin(np.random.default_rng(seed).permutation(1000)[:200])
            runs, unseen = (first, rest) if designs == "30" else (rest[drawn], rest[~drawn])
            means, unseen = runs.groupby("design").mean(), unseen.groupby("design").mean()
            y, observed = means.pop("ar"), unseen.pop("ar")
            model = make_ensemble(options, seed, bounds=(0, 1)).fit(runs[list(means)], runs.ar)
            predictions = {"ensemble": (model.predict(unseen), *model.predict_interval(unseen))}
            if designs != "30" or not results:  # On the fixed split the process is always the same.
                predictions["process"] = predict_conformal_process(means, y, unseen)
            for name, (prediction, lower, upper) in predictions.items():
                is_covered = (lower <= observed) & (observed <= upper)
                metrics = (
                    is_covered.mean(),
                    is_covered[observed > 0.05].mean(),
                    np.mean(upper - lower),
                )
                results[name, seed] = r2_score(observed, prediction), *metrics
        frame = pd.DataFrame(
            results, index=["R²", "coverage", "above 0.05", "width"]
        ).T.sort_index()
        means = frame.groupby(level=0).mean()
        print(f"{designs} designs", frame.round(4), "means", means.round(4), sep="\n", flush=True)


def benchmark_tables(options):
    results = {}
    for path in sorted((options.data / "regression").glob("*.csv"))[:: options.every]:
        X = pd.read_csv(path).sample(frac=1, random_state=0)
        y, training_count = X.pop(X.columns[-1]), len(X) * 3 // 4
        model = make_ensemble(options, 0).fit(X[:training_count], y[:training_count])
        lower, upper = model.predict_interval(X[training_count:], interval="run")
        is_covered = y[training_count:].between(lower, upper).mean()
        results[path.stem] = (
            len(X) - training_count,
            model.score(X[training_count:], y[training_count:]),
            is_covered,
        )
    frame = pd.DataFrame(results, index=["test rows", "R²", "coverage"]).T
    print(frame.round(3), frame.agg(["mean", "median"]).round(3), sep="\n")


def make_wide_table(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(0.5, 2, (100, 38))).add_prefix("x")
    names = rng.choice(X.columns, 4, replace=False)
    a, b, c, d = (X[name] for name in names)
    laws = [a * b + 2 / c + d**2, a * np.exp(-b * c) + 0.3 * d, np.tanh(a * b - c) * d]
    y = laws[seed % 3]
    return X, y + rng.normal(0, 0.1 * y.std(), 100), set(names)


def benchmark_drivers(options):
    for seed in range(options.first, options.seeds):
        X, y, true = make_wide_table(seed)
        results = {driver.name for driver in make_ensemble(options, seed).fit(X, y).drivers_}
        print(
            f"seed {seed}: {len(results & true)} of 4, and {len(results - true)} others", flush=True
        )


def benchmark_query(options):
    X = pd.read_csv(options.data / "simulators/flute_test.csv", index_col="design")[-4000:]
    model = make_ensemble(options, 0, bounds=(0, 1)).fit(X.drop(columns="ar"), X.ar)
    print(f"{len(model.members_)} members, {model.size_} nodes; milliseconds:")
    row, sweep = X[:1], np.linspace(1.2, 2.4, 100)
    for name, action in {
        "one what-if": lambda: model.what_if({"R0": 2.0}),
        "a sweep of 100": lambda: model.what_if({"R0": sweep}),
        "predict one row": lambda: model.predict(row),
        "minimise": lambda: model.minimise({"R0": 2.3}),
    }.items():
        print(f"{name:18}{1e3 * np.median(timeit.repeat(action, number=1, repeat=21)):8.2f}")


if __name__ == "__main__":
    parts = {
        "flute": benchmark_flute,
        "tables": benchmark_tables,
        "drivers": benchmark_drivers,
        "query": benchmark_query,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", nargs="*", help="30 or 200 for flute")
    for option, default in {"work": 3000, "jobs": 1, "first": 0, "seeds": 10, "every": 1}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
