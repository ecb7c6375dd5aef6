"""Measure the coverage of the 95% confidence intervals of parameters, on small tables.

    python benchmarks/intervals.py
    python benchmarks/intervals.py --tables 200 --rows 12

Each table is fitted alone, from the true parameters, so the global optimiser plays no part. The
classical interval, the estimate plus or minus t standard errors, is shown for comparison.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import t

from formulant.formula.expression import Column
from formulant.formula.parsing import parse_template
from formulant.symbolic.regression.evaluation import evaluate_curve
from formulant.symbolic.regression.inference import infer_quantities
from formulant.symbolic.regression.problem import CurveProblem, CurveSolution, Parameter
from formulant.symbolic.regression.refinement import refine_curve


class Family(NamedTuple):
    template: str
    truth: dict[str, float]
    low: float
    high: float
    spacing: Callable[[float, float, int], np.ndarray] = np.linspace


FAMILIES = {
    "line": Family("a + b*x", {"a": 1, "b": 2}, 0, 10),
    "saturation": Family("V*x/(K + x)", {"V": 200, "K": 6}, 0.5, 50, np.geomspace),
    "decay": Family("A*exp(-k*x)", {"A": 7, "k": 0.4}, 0, 10),
    "decay to a floor": Family("A*exp(-k*x) + c", {"A": 7, "k": 0.5, "c": 1}, 0, 10),
    "power law": Family("a*x^b", {"a": 2, "b": 1.5}, 1, 20),
    "Arrhenius": Family("A*exp(-E/x)", {"A": 1e9, "E": 6000}, 290, 340),
    "logistic growth": Family("K/(1 + exp(-r*(x - m)))", {"K": 50, "r": 0.9, "m": 5}, 0, 10),
    "dose-response": Family(
        "b + (a - b)/(1 + (c/x)^n)", {"a": 100, "b": 10, "c": 3, "n": 1.3}, 0.05, 100, np.geomspace
    ),
    "peak": Family("h*exp(-(x - m)^2/(2*s^2))", {"h": 5, "m": 4.5, "s": 1.8}, 0, 10),
}
# The standard deviation of the noise, from the noise-free curve.
NOISES = {
    "constant": lambda mean: np.full(len(mean), 0.04 * mean.max()),
    "proportional": lambda mean: 0.1 * mean,
}


def measure_coverage(family: Family, noise: str, row_count: int, table_count: int) -> np.ndarray:
    """Return the coverage of each parameter, by Formulant's interval and by the classical one."""
    truth = np.array(list(family.truth.values()), float)
    x = family.spacing(family.low, family.high, row_count)
    parameters = tuple(map(Parameter, family.truth))
    problem = CurveProblem(
        parse_template(family.template, family.truth), {Column("x"): x}, x, parameters
    )
    mean = evaluate_curve(problem, truth)[0]
    rng = np.random.default_rng([row_count, len(noise), *family.template.encode()])
    targets = mean + NOISES[noise](mean) * rng.normal(size=(table_count, row_count))
    groups = np.repeat(np.arange(table_count), row_count)
    stacked = problem.take(np.tile(np.arange(row_count), table_count))
    stacked = replace(stacked, target=targets.ravel(), groups=groups)
    (optima,), (losses,) = refine_curve(stacked, np.tile(truth, (1, table_count, 1)))
    critical_value, counts = t.ppf(0.975, row_count - len(truth)), np.zeros((2, len(truth)))
    for target, values, loss in zip(targets, optima, losses, strict=True):
        solution = CurveSolution(values[None], values, loss, 1, 1)
        inference = infer_quantities(replace(problem, target=target), solution)
        counts[0] += (inference.lower[:, 0] <= truth) & (truth <= inference.upper[:, 0])
        counts[1] += np.abs(values - truth) <= critical_value * inference.standard_errors[:, 0]
    return 100 * counts / table_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=1000)
    parser.add_argument("--rows", type=int, nargs="+", default=[12, 24, 50])
    arguments = parser.parse_args()
    for noise in NOISES:
        for row_count in arguments.rows:
            coverages = {
                name: measure_coverage(family, noise, row_count, arguments.tables)
                for name, family in FAMILIES.items()
            }
            print(f"{noise} noise, {row_count} rows")
            for name, coverage in coverages.items():
                print(f"  {name:18}", *(f"{value:5.1f}" for value in coverage[0]))
            for name, values in zip(
                ("all", "classical"), np.hstack([*coverages.values()]), strict=True
            ):
                print(f"  {name:18} {values.mean():5.1f}, {values.min():.1f} to {values.max():.1f}")


if __name__ == "__main__":
    main()
