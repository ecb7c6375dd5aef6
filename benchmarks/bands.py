"""The coverage of 95% confidence and prediction intervals, on simulated tables.

    python benchmarks/bands.py [--tables 100] [--search]

Each table is fitted with its true template, or with `--search` by a free search. A confidence band
is scored against the true curve, and a prediction interval against new observations, both at 40
inputs across the range. `solve` is scored by how often its interval holds the input of a new
observation. `--tables` is the number for each of four curves, over which a line is averaged.
"""

import argparse
import warnings
from itertools import count, product

import numpy as np

from formulant import train
from formulant.errors import DataWarning

# For each curve: the template, the true function and the range of x.
CURVES = {
    "line": ("f0() + f1()*x", lambda x: 1 + 2 * x, (0, 10)),
    "saturation": ("f0()*x/(f1() + x)", lambda x: 10 * x / (2 + x), (0.2, 12)),
    "decay": ("f0()*exp(-f1()*x)", lambda x: 10 * np.exp(-0.4 * x), (0, 10)),
    "sigmoid": (
        "f0() + f1()/(1 + (x/f2())^f3())",
        lambda x: 1 + 9 / (1 + (x / 4) ** 3),
        (0.1, 12),
    ),
}
DEVIATIONS = {"constant": lambda mean: 0.3, "proportional": lambda mean: 0.1 * mean}
ROW_COUNTS = (12, 50)
SEARCH_WORK = 300


def measure_coverage(curve, noise, row_count, seed, is_searched):
    """Return the coverage of the confidence band, of the prediction interval and of `solve`."""
    template, compute_mean, (low, high) = CURVES[curve]
    generator = np.random.default_rng(seed)

    def observe(x):
        mean = compute_mean(x)
        return mean + DEVIATIONS[noise](mean) * generator.normal(size=len(x))

    def compute_fraction(lower, upper, values):
        return np.mean((lower <= values) & (values <= upper))

    x, new_x = np.linspace(low, high, row_count), np.linspace(low, high, 40)
    relation = "y" if is_searched else f"y = {template}"
    data = {"x": x, "y": observe(x)}
    model = train("fit", data, relation=relation, work=SEARCH_WORK, seed=seed, n_jobs=1)
    new_y = observe(new_x)
    solved = model.solve(new_y)
    is_solved = np.isfinite(solved["x"])
    return (
        compute_fraction(
            *model.predict_interval({"x": new_x}, interval="mean"), compute_mean(new_x)
        ),
        compute_fraction(*model.predict_interval({"x": new_x}), new_y),
        compute_fraction(solved["lower"][is_solved], solved["upper"][is_solved], new_x[is_solved]),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=100)
    parser.add_argument("--search", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    print(f"{'noise':14}{'rows':>5}{'confidence':>12}{'prediction':>12}{'solve':>12}")
    seeds = count()
    for noise, row_count in product(DEVIATIONS, ROW_COUNTS):
        coverages = [
            measure_coverage(curve, noise, row_count, next(seeds), arguments.search)
            for curve, _ in product(CURVES, range(arguments.tables))
        ]
        cells = "".join(f"{coverage:12.1%}" for coverage in np.nanmean(coverages, axis=0))
        print(f"{noise:14}{row_count:5}{cells}", flush=True)


if __name__ == "__main__":
    main()
