"""Trajectories from SciPy, as the data and the oracle of the tests of differential equations."""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

PREDATION = "D(prey) = a*prey - b*prey*predators; D(predators) = c*prey*predators - d*predators"
RATES = {"a": 0.6, "b": 0.03, "c": 0.02, "d": 0.8}


def integrate(compute_rates, initial_state, times, *arguments):
    span, options = (times[0], times[-1]), {"rtol": 1e-10, "atol": 1e-13, "args": arguments}
    return solve_ivp(compute_rates, span, initial_state, "LSODA", times, **options).y.T


def compute_predation(_, state, a, b, c, d):
    prey, predators = state
    return [a * prey - b * prey * predators, c * prey * predators - d * predators]


def make_predation(noise=0.05, initial_state=(30, 8), row_count=21, step=1.0, seed=0):
    years = 1900 + step * np.arange(row_count)
    states = integrate(compute_predation, initial_state, years, *RATES.values())
    states *= 1 + noise * np.random.default_rng(seed).normal(size=states.shape)
    return pd.DataFrame({"year": years, "prey": states[:, 0], "predators": states[:, 1]})


def get_values(estimates):
    return {item["name"]: item["value"] for item in estimates}
