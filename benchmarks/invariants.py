"""Recovery of conserved quantities from noisy trajectories.

    python benchmarks/invariants.py [SYSTEM ...] [--noise 0.01] [--series 5] [--seeds 5]

Each series has 200 rows. Noise is Gaussian, as a fraction of each column's standard deviation, or
with `--relative` of each value. An invariant is recovered if it has as many terms as the true one
and, on new points within the ranges of the data, a correlation above 0.999 with it. The systems
`damped` and `walks` have none, and count as correct if none is reported.
"""

import argparse
import time
import warnings

import numpy as np
from scipy.integrate import solve_ivp

from formulant import Formula, InputError, train
from formulant.formula.expression import Apply

ROW_COUNT = 200
# The derivatives by variable, the ranges of the initial values, the duration and the invariants.
SYSTEMS = {
    "spring": ({"x": "v", "v": "-4*x"}, [(0.5, 2), (-1, 1)], 10, ["v^2 + 4*x^2"]),
    "pendulum": (
        {"x": "v", "v": "-9.81*sin(x)"},
        [(0.8, 2.6), (-0.5, 0.5)],
        10,
        ["v^2 - 19.62*cos(x)"],
    ),
    "lotka-volterra": (
        {"x": "1.1*x - 0.4*x*y", "y": "0.1*x*y - 0.4*y"},
        [(5, 10), (1.5, 4)],
        30,
        ["0.1*x - 0.4*log(x) + 0.4*y - 1.1*log(y)"],
    ),
    "degrees": (
        {"x": "v", "v": "-300*sin(x*pi/180)"},
        [(60, 150), (-20, 20)],
        10,
        ["v^2 - 600*180/pi*cos(x*pi/180)"],
    ),
    "duffing": ({"x": "v", "v": "x - x^3"}, [(1.2, 2), (0.5, 1)], 20, ["v^2 - x^2 + 0.5*x^4"]),
    "epidemic": (
        {"S": "-0.0005*S*I", "I": "0.0005*S*I - 0.15*I"},
        [(700, 1000), (5, 50)],
        40,
        ["S + I - 300*log(S)"],
    ),
    "kepler": (
        {"x": "u", "y": "v", "u": "-x/(x^2 + y^2)^1.5", "v": "-y/(x^2 + y^2)^1.5"},
        [(0.9, 1.3), (-0.2, 0.2), (-0.2, 0.2), (0.7, 1)],
        15,
        ["x*v - y*u", "u^2 + v^2 - 2/sqrt(x^2 + y^2)"],
    ),
    "henon-heiles": (
        {"x": "u", "y": "v", "u": "-x - 2*x*y", "v": "-y - x^2 + y^2"},
        [(-0.1, 0.1), (0.1, 0.2), (0.35, 0.45), (0.1, 0.2)],
        200,
        ["u^2 + v^2 + x^2 + y^2 + 2*x^2*y - 2/3*y^3"],
    ),
    "damped": ({"x": "v", "v": "-4*x - 0.3*v"}, [(0.5, 2), (-1, 1)], 12, []),
    "walks": ({"x": "0", "y": "0"}, [(0, 1), (0, 1)], 1, []),
}


def simulate_system(name, options, rng):
    derivatives, ranges, duration, _ = SYSTEMS[name]
    formulas = [Formula.parse(text) for text in derivatives.values()]

    def compute_rates(_, state):
        row = dict(zip(derivatives, state[:, None], strict=True))
        return [formula.predict(row)[0] for formula in formulas]

    times, parts = np.linspace(0, duration, ROW_COUNT), []
    for _ in range(options.series):
        start = [rng.uniform(*limits) for limits in ranges]
        solution = solve_ivp(compute_rates, (0, duration), start, "DOP853", times, rtol=1e-8)
        parts.append(solution.y + (name == "walks") * rng.normal(size=solution.y.shape).cumsum(1))
    states = np.hstack(parts)
    sizes = states if options.relative else states.std(axis=1, keepdims=True)
    states += options.noise * sizes * rng.normal(size=states.shape)
    return dict(zip(derivatives, states, strict=True))


def count_terms(expression):
    is_sum = isinstance(expression, Apply) and expression.operator in ("+", "-")
    return sum(map(count_terms, expression.arguments)) if is_sum else 1


def is_recovered(formula, text, columns, rng):
    truth = Formula.parse(text)
    points = {name: rng.uniform(*np.quantile(x, [0.05, 0.95]), 500) for name, x in columns.items()}
    correlation = np.corrcoef(formula.predict(points), truth.predict(points))[0, 1]
    is_minimal = count_terms(formula.expression) == count_terms(truth.expression)
    return is_minimal and abs(correlation) > 0.999


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="*", default=list(SYSTEMS))
    parser.add_argument("--noise", type=float, default=0.01)
    parser.add_argument("--relative", action="store_true")
    parser.add_argument("--series", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.systems:
        correct_count, seconds, shown = 0, 0.0, None
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            rng = np.random.default_rng(seed)
            columns, truths = simulate_system(name, options, rng), SYSTEMS[name][3]
            table = columns | {"run": np.arange(options.series).repeat(ROW_COUNT)}
            relation, start = f"constant = f({', '.join(columns)})", time.process_time()
            try:
                formula = train("fit", table, relation=relation, series="run", work=10_000).formula_
                is_correct = any(is_recovered(formula, text, columns, rng) for text in truths)
            except InputError:
                formula, is_correct = "none", not truths
            seconds += (time.process_time() - start) / options.seeds
            correct_count += is_correct
            shown = formula if shown is None or not is_correct else shown
        print(f"{name:15} {correct_count} of {options.seeds}  {seconds:.1f} s  {shown}", flush=True)


if __name__ == "__main__":
    main()
