"""The discovery of differential equations, the accuracy of fitted rates, and the speed of a fit.

    python benchmarks/dynamics.py discovery [--systems FILE] [--rows 0:10] [--time 10 | --work N]
    python benchmarks/dynamics.py rates
    python benchmarks/dynamics.py speed

discovery: each system is sampled from `initial_1` at 150 even times, of which a random half is
kept, with 5% multiplicative noise. The system that is found is simulated from both initial states.
A success is a variance-weighted R² over 0.9 against the noise-free trajectory. `systems.csv` played
no part in tuning. ODEBench, in the same format, did.

rates: the Lotka-Volterra rates from 21 yearly samples with 5% noise.

speed: `DynamicalSystem.fit` without starting values, with its intervals and held-out scores,
against SciPy's `least_squares` around `solve_ivp`, started within a factor of 1.5 of the truth.
"""

import argparse
import csv
import time
import warnings
import zlib
from pathlib import Path

import numpy as np
import sympy
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

from formulant import DataWarning, DynamicalSystem

NOISE = 0.05
# The right sides, the parameters, the initial state and the times.
TEMPLATES = {
    "Lotka-Volterra": (
        "a*x0 - b*x0*x1; c*x0*x1 - d*x1",
        {"a": 0.55, "b": 0.028, "c": 0.024, "d": 0.8},
        [33, 6],
        np.arange(21.0),
    ),
    "epidemic": (
        "-b*x0*x1; b*x0*x1 - g*x1; g*x1",
        {"b": 0.0006, "g": 0.25},
        [1190, 5, 5],
        np.arange(40.0),
    ),
    "FitzHugh-Nagumo": (
        "c*(x0 - x0^3/3 + x1); -(x0 - a + b*x1)/c",
        {"a": 0.2, "b": 0.2, "c": 3.0},
        [-1, 1],
        np.linspace(0, 20, 100),
    ),
    "chemostat": (
        "0.25*(8 - x0) - m*x0*x1/(k + x0)/y; m*x0*x1/(k + x0) - 0.25*x1",
        {"m": 0.8, "k": 1.5, "y": 0.5},
        [7, 0.2],
        np.linspace(0, 20, 40),
    ),
}


def compile_rates(equations, parameter_names=()):
    sides = [sympy.sympify(side.replace("abs", "Abs")) for side in equations.split(";")]
    states, parameters = sympy.symbols(f"x0:{len(sides)}"), sympy.symbols(list(parameter_names))
    return sympy.lambdify([sympy.Dummy(), states, *parameters], sides, "math")


def integrate_exactly(rates, initial_state, times, values=()):
    span, tolerances = (times[0], times[-1]), {"rtol": 1e-10, "atol": 1e-12}
    return solve_ivp(rates, span, initial_state, "LSODA", times, args=values, **tolerances).y.T


def add_noise(states, rng):
    return states * (1 + NOISE * rng.normal(size=states.shape))


def compute_r2(truth, simulated):
    return 1 - np.square(simulated - truth).sum() / np.square(truth - truth.mean(axis=0)).sum()


def measure_discovery(arguments):
    with arguments.systems.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[arguments.rows]
    budget = {"work": arguments.work} if arguments.work else {"time": arguments.time}
    DynamicalSystem(work=200, n_jobs=1).fit(np.arange(1.0, 21)[:, None] ** 2, np.arange(20))
    successes = np.zeros(2, int)
    for row in rows:
        rates, times = compile_rates(row["equations"]), np.linspace(0, float(row["end_time"]), 150)
        starts = [list(map(float, row[key].split(";"))) for key in ("initial_1", "initial_2")]
        truths = [integrate_exactly(rates, start, times) for start in starts]
        rng = np.random.default_rng([arguments.seed, zlib.crc32(row["name"].encode())])
        kept = np.sort(rng.choice(150, 75, replace=False))
        start_time = time.perf_counter()
        model = DynamicalSystem(n_jobs=1, random_state=0, **budget)
        model.fit(add_noise(truths[0][kept], rng), times[kept])
        seconds = time.perf_counter() - start_time
        scores = np.array([compute_r2(truth, model.simulate(times, truth[0])) for truth in truths])
        successes += scores > 0.9
        same, new = np.clip(scores, -9, 1)
        equations = "; ".join(map(str, model.equations_.values()))
        print(f"{row['name']:22} {same:6.3f} {new:6.3f} {seconds:4.1f} s  {equations}", flush=True)
    print(f"Of {len(rows)}: {successes[0]} from the same start, {successes[1]} from a new start")


def fit_template(name, observations):
    equations, parameters, _, times = TEMPLATES[name]
    system = [f"D(x{index}) = {side}" for index, side in enumerate(equations.split(";"))]
    model = DynamicalSystem(system, parameters=list(parameters), n_jobs=1, random_state=0)
    return {item["name"]: item for item in model.fit(observations, times).parameters_}


def measure_rates(arguments):
    equations, parameters, initial_state, times = TEMPLATES["Lotka-Volterra"]
    rates = compile_rates(equations, parameters)
    truth = integrate_exactly(rates, initial_state, times, tuple(parameters.values()))
    rng = np.random.default_rng(arguments.seed)
    fits = [fit_template("Lotka-Volterra", add_noise(truth, rng)) for _ in range(arguments.draws)]
    for name, value in parameters.items():
        errors = [abs(fit[name]["value"] / value - 1) for fit in fits]
        coverage = np.mean([fit[name]["lower"] <= value <= fit[name]["upper"] for fit in fits])
        print(f"{name}: median error {np.median(errors):.1%}, 95% intervals cover {coverage:.0%}")


def fit_with_scipy(rates, observations, times, start_values):
    count, scales = len(start_values), np.abs(observations).max(axis=0)

    def compute_residuals(unknowns):
        values, state = unknowns[:count], unknowns[count:]
        span = times[0], times[-1]
        solution = solve_ivp(rates, span, state, t_eval=times, args=values, rtol=1e-6, atol=1e-9)
        if not solution.success:
            return np.full(observations.size, 1e6)
        return ((solution.y.T - observations) / scales).ravel()

    start = np.append(start_values, observations[0])
    return least_squares(compute_residuals, start, x_scale="jac").x[:count]


def measure_speed(arguments):
    rng = np.random.default_rng(arguments.seed)
    print("system: median ms and median of the largest relative error, for Formulant and SciPy")
    for name, (equations, parameters, initial_state, times) in TEMPLATES.items():
        rates, values = compile_rates(equations, parameters), np.array(list(parameters.values()))
        truth = integrate_exactly(rates, initial_state, times, tuple(values))
        fit_template(name, add_noise(truth, rng))  # loads the kernels
        records = []
        for _ in range(7):
            observations = add_noise(truth, rng)
            start_values = values * 1.5 ** rng.uniform(-1, 1, len(values))
            clock = [time.process_time()]
            fit = fit_template(name, observations)
            clock.append(time.process_time())
            peer = fit_with_scipy(rates, observations, times, start_values)
            clock.append(time.process_time())
            estimates = np.array([[fit[key]["value"] for key in parameters], peer])
            records.append([*1000 * np.diff(clock), *np.abs(estimates / values - 1).max(axis=1)])
        ours, theirs, our_error, their_error = np.median(records, axis=0)
        print(
            f"{name:16} {ours:5.0f} ms {our_error:5.1%}  {theirs:5.0f} ms {their_error:5.1%}"
            f"  {theirs / ours:.1f}x"
        )


def parse_slice(text):
    return slice(*(int(part) if part else None for part in text.split(":")))


if __name__ == "__main__":
    measures = {"discovery": measure_discovery, "rates": measure_rates, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--systems", type=Path, default=Path(__file__).with_name("systems.csv"))
    parser.add_argument("--rows", type=parse_slice, default=slice(None))
    parser.add_argument("--time", type=float, default=10)
    parser.add_argument("--work", type=int)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    warnings.simplefilter("ignore", DataWarning)
    options = parser.parse_args()
    measures[options.measure](options)
