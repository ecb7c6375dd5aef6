"""Intervals at a threshold, the loop that aims at one, and the loop beside SMT's kriging.

python benchmarks/decisions.py intervals DATA     DATA holds simulators/
python benchmarks/decisions.py threshold
python benchmarks/decisions.py kriging            needs uqtestfuns and smt
"""

import argparse
import math
import runpy
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.metrics import r2_score

import formulant
from formulant.emulation.plan import read_plan
from formulant.emulation.space import Space

EPIDEMIC = Path(__file__).parents[1] / "examples/epidemic"
THRESHOLD, THRESHOLD_RANGE = 0.05, (0.02, 0.1)
REPLICATE_COUNT = 5
# A number after a colon is the dimension of a function that takes any.
KRIGING_FUNCTIONS = (
    "DampedOscillator", "Dette8D", "Franke1", "OTLCircuit", "Piston", "RobotArm", "SolarCell",
    "UndampedOscillator",
    "Ackley:3", "Alemazkoor2D", "Cheng2D", "FourBranch", "GenzContinuous:4", "McLainS5", "SobolG:4",
    "RSSpeedReducerShaft",
)  # fmt: skip


def compute_blocking(arrival, service, servers, capacity):
    """Compute the fraction of customers that an M/M/c/K queue rejects."""
    rates = service * np.minimum(np.arange(1, servers + capacity + 1), servers)
    states = np.cumprod(arrival / rates)
    return states[-1] / (1 + states.sum())


def simulate_queue(rng, **inputs):
    return rng.binomial(2000, compute_blocking(**inputs)) / 2000


def compute_outbreak(R0, coverage, closure_days, introductions):
    """Compute the attack rate of a deterministic SIR model. Schools close at 1% infectious."""
    susceptible, infectious, peak, closed_days = 1 - 0.85 * coverage, introductions, 0, 0
    for _ in range(400):
        closure = min(max(closure_days - closed_days, 0), 1) * (peak >= 0.01)
        infected = susceptible * R0 / 4 * (1 - 0.3 * closure) * infectious
        susceptible, infectious = susceptible - infected, 0.75 * infectious + infected
        peak, closed_days = max(peak, infectious), closed_days + closure
    return 1 - 0.85 * coverage - susceptible


def simulate_wildfire(rng, density, moisture, ignitions, firebreaks):
    """Simulate the burned fraction of a lattice, as the clusters of dry trees that are ignited."""
    is_flammable = rng.random((48, 48)) < density * (1 - moisture**2)
    is_flammable[np.linspace(0, 48, firebreaks + 2, dtype=int)[1:-1]] &= (
        rng.random((firebreaks, 48)) < 0.1
    )
    clusters = ndimage.label(is_flammable)[0].ravel()
    return np.mean(np.isin(clusters, rng.choice(clusters, ignitions)) & (clusters > 0))


def compute_shortfall(storage, demand, seasonality, drought_weeks):
    """Compute the fraction of three years' demand that a reservoir with rationing fails to meet."""
    level, supplied = storage, 0
    for week in range(156):
        inflow = 1 + seasonality * math.sin(2 * math.pi * week / 52)
        inflow *= 1 - 0.6 * min(max(52 + drought_weeks - week, 0), 1) * (week >= 52)
        release = min(demand * min(1, 0.7 + level / storage), level + inflow)
        level, supplied = min(0.995 * (level + inflow - release), storage), supplied + release
    return max(1 - supplied / (156 * demand), 0)


RANGES = {
    simulate_wildfire: {
        "density": (0.5, 0.85),
        "moisture": (0, 0.6),
        "ignitions": {"range": (2, 12), "whole": True},
        "firebreaks": {"range": (0, 4), "whole": True},
    },
    compute_shortfall: {
        "storage": (2, 30),
        "demand": (0.5, 1.1),
        "seasonality": (0, 1),
        "drought_weeks": (0, 80),
    },
    compute_blocking: {
        "arrival": (2, 10),
        "service": (1, 3),
        "servers": {"range": (2, 10), "whole": True},
        "capacity": {"range": (0, 10), "whole": True},
    },
    compute_outbreak: {
        "R0": (1.2, 3),
        "coverage": (0, 0.8),
        "closure_days": (0, 60),
        "introductions": {"range": (5e-4, 1e-2), "log": True},
    },
}


@cache
def simulate_runs(name, design_count, seed):
    rng = np.random.default_rng(seed)
    if name == "queue":
        space, simulate = Space.from_mapping(RANGES[compute_blocking]), partial(simulate_queue, rng)
    elif name == "wildfire":
        space = Space.from_mapping(RANGES[simulate_wildfire])
        simulate = partial(simulate_wildfire, rng)
    else:
        space, model = read_plan(EPIDEMIC / "study.toml").space, EPIDEMIC / "epidemic.py"
        simulate_epidemic = runpy.run_path(model)["simulate"]

        def simulate(**inputs):
            return simulate_epidemic(**inputs, seed=rng)["attack_rate"]

    return pd.DataFrame(
        {"design": index, **design, "y": simulate(**design)}
        for index, design in enumerate(space.sample(design_count, rng))
        for _ in range(REPLICATE_COUNT)
    )


def load_runs(name, design_count, seed, data):
    """Return the training runs and the test runs."""
    if name != "flute":
        return simulate_runs(name, design_count, seed), simulate_runs(name, 600, 1000)
    first, rest = (
        pd.read_csv(data / f"simulators/flute_{part}.csv").rename(columns={"ar": "y"})
        for part in ("train", "test")
    )
    is_drawn = rest.design.isin(np.random.default_rng(seed).permutation(1000)[:design_count])
    return (first, rest) if design_count == 30 else (rest[is_drawn], rest[~is_drawn])


def measure_intervals(case, seed, options):
    name, design_count = case.split(":")
    runs, test_runs = load_runs(name, int(design_count), seed, options.data)
    model = formulant.FormulaEnsemble(bounds=(0, 1), **get_budget(options, seed))
    model.fit(runs.drop(columns="y"), runs.y)
    designs = test_runs.groupby("design", as_index=False)
    truth, outputs = designs.y.mean().y, model.outputs(designs.first().drop(columns="y"))
    is_covered = truth.between(outputs["lower"], outputs["upper"])
    seems_safe = (outputs["upper"] < THRESHOLD) & (outputs["upper"] > THRESHOLD_RANGE[0])
    r2, (low, high) = r2_score(truth, outputs["prediction"]), model.result_.r2_interval
    return {
        "R²": r2,
        "R² in interval": low <= r2 <= high,
        "coverage": is_covered.mean(),
        "at threshold": is_covered[truth.between(*THRESHOLD_RANGE)].mean(),
        "width": np.mean(outputs["upper"] - outputs["lower"]),
        "just under": seems_safe.sum(),
        "of those above": (seems_safe & (truth > THRESHOLD)).sum(),
        "flagged": np.mean(outputs["flag"] != ""),
    }


@cache
def sample_truth(simulator):
    designs = Space.from_mapping(RANGES[simulator]).sample(3000, np.random.default_rng(1000))
    return designs, np.array([simulator(**design) for design in designs])


def measure_threshold(case, seed, options):
    simulator = next(function for function in RANGES if function.__name__.endswith(case))
    space, (designs, truth) = Space.from_mapping(RANGES[simulator]), sample_truth(simulator)
    study = formulant.emulate(
        simulator,
        RANGES[simulator],
        options.runs,
        outputs={"y": (0, 1)},
        goal={"subject_to": f"y < {THRESHOLD}"},
        **get_budget(options, seed),
    )
    training = space.sample_maximin(2 * options.runs, np.random.default_rng(seed))
    kernel = ConstantKernel() * Matern(np.ones(len(space.inputs)), (0.05, 100), nu=2.5)
    process = GaussianProcessRegressor(
        kernel + WhiteKernel(1e-4, (1e-10, 1)),
        normalize_y=True,
        n_restarts_optimizer=3,
        random_state=0,
    ).fit(space.encode(training), np.sqrt([simulator(**design) for design in training]))
    predictions = {
        "loop": study.predict(pd.DataFrame(designs)),
        "process": process.predict(space.encode(designs)).clip(0, 1) ** 2,
    }
    is_near, metrics = (truth > THRESHOLD_RANGE[0]) & (truth < THRESHOLD_RANGE[1]), {}
    for name, values in predictions.items():
        metrics[f"{name} RMSE"] = np.sqrt(np.mean((values - truth)[is_near] ** 2))
        metrics[f"{name} misclassified"] = np.mean((values < THRESHOLD) != (truth < THRESHOLD))
    return metrics


def measure_kriging(case, seed, options):
    """Each input is uniform between the 0.1% and 99.9% quantiles of its distribution."""
    import uqtestfuns
    from smt.surrogate_models import KRG

    name, *dimension = case.split(":")
    function = getattr(uqtestfuns, name)(*map(int, dimension))
    ranges = {
        f"x{index}": tuple(marginal.icdf(np.array([0.001, 0.999])).tolist())
        for index, marginal in enumerate(function.prob_input.marginals)
    }
    space, run_count = Space.from_mapping(ranges), max(10 * len(ranges), 30)
    test = pd.DataFrame(space.sample(500, np.random.default_rng(1000)))
    predictions = {}
    if "loop" in options.learners:
        predictions["loop"] = formulant.emulate(
            lambda **inputs: function(np.array([[inputs[name] for name in ranges]])).item(),
            ranges,
            run_count,
            **get_budget(options, seed),
        ).predict(test)
    if "kriging" in options.learners:
        X = pd.DataFrame(space.sample_maximin(run_count, np.random.default_rng(seed))).to_numpy()
        kriging = KRG(print_global=False, n_start=options.starts)
        kriging.set_training_values(X, function(X))
        kriging.train()
        predictions["kriging"] = kriging.predict_values(test.to_numpy())
    truth = function(test.to_numpy())
    return {name: np.sqrt(1 - r2_score(truth, values)) for name, values in predictions.items()}


def get_budget(options, seed):
    return {"work": options.work, "n_jobs": options.jobs, "random_state": seed}


if __name__ == "__main__":
    simulators = "flute", "epidemic", "queue", "wildfire"
    interval_cases = [f"{name}:{count}" for name in simulators for count in (30, 200)]
    parts = {
        "intervals": (measure_intervals, interval_cases, "mean"),
        "threshold": (measure_threshold, ("outbreak", "blocking", "shortfall"), "median"),
        "kriging": (measure_kriging, KRIGING_FUNCTIONS, "median"),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", nargs="*", help="the cases to run, such as flute:30 or Piston")
    parser.add_argument("--learners", nargs="*", default=["loop", "kriging"])
    defaults = {"work": 1000, "jobs": 1, "first": 0, "seeds": 10, "runs": 40, "starts": 10}
    for option, default in defaults.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    arguments = parser.parse_args()
    measure, cases, statistic = parts[arguments.part]
    warnings.simplefilter("ignore")
    for case in arguments.only or cases:
        rows = []
        for seed in range(arguments.first, arguments.seeds):
            rows.append(measure(case, seed, arguments))
            print(case, seed, *(f"{value:.4g}" for value in rows[-1].values()), flush=True)
        summary = pd.DataFrame(rows).agg(statistic).items()
        print(case, statistic, *(f"{name}={value:.4g}" for name, value in summary), flush=True)
