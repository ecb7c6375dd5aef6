"""A stochastic SIR epidemic in daily steps: python epidemic.py SETTINGS.toml

Infections and recoveries are binomial draws. Schools close for `closure_days` once 1% of the
population is infectious.
"""

import json
import sys
import tomllib
from pathlib import Path

import numpy as np

POPULATION = 20_000
INFECTIOUS_DAYS = 4
VACCINE_EFFICACY = {"standard": 0.6, "adjuvanted": 0.85}
CLOSURE_CONTACT_FACTOR = 0.7


def simulate(R0, coverage, vaccine, closure_days, introductions, seed=None):
    rng = np.random.default_rng(seed)
    protected = rng.binomial(POPULATION - introductions, coverage * VACCINE_EFFICACY[vaccine])
    susceptible, infectious = POPULATION - introductions - protected, introductions
    cases, peak, closed_days = infectious, infectious, 0
    while infectious:
        is_closed = peak >= 0.01 * POPULATION and closed_days < closure_days
        closed_days += is_closed
        contacts = R0 / INFECTIOUS_DAYS * (CLOSURE_CONTACT_FACTOR if is_closed else 1)
        infected = rng.binomial(susceptible, -np.expm1(-contacts * infectious / POPULATION))
        infectious += infected - rng.binomial(infectious, 1 / INFECTIOUS_DAYS)
        susceptible, cases, peak = susceptible - infected, cases + infected, max(peak, infectious)
    return {"attack_rate": cases / POPULATION, "peak": peak / POPULATION}


if __name__ == "__main__":
    print(json.dumps(simulate(**tomllib.loads(Path(sys.argv[1]).read_text()))))
