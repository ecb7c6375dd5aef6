"""Compile every kernel by running a small job of each kind, and print the paths in the cache."""

import os
import sys

import numpy as np

import formulant
from formulant.filters import SigmaPointFilter
from formulant.jit.cache import list_cache_files
from formulant.symbolic import search
from formulant.symbolic.ode import warm_up


def run_small_jobs() -> None:
    search.prepare_kernels()
    warm_up.prepare_kernels()
    X = np.random.default_rng(0).uniform(1, 2, (300, 2))
    y = X[:, 0] / X[:, 1]
    formulant.RuleClassifier(random_state=0).fit(X, y > 1).predict(X)
    formulant.RISEClassifier().fit(X, y > 1).predict(X)
    for series in (y, y[:30]):  # short series have members of their own
        formulant.Forecaster(2, work=5, n_jobs=1, random_state=0).fit(series).predict(2)
    SigmaPointFilter(np.sin, np.cos, Q=1.0, R=1.0, kind="ukf").smooth(y[:5], [0.0], 1.0)


if __name__ == "__main__":
    run_small_jobs()
    sys.stdout.buffer.write(b"\n".join(map(os.fsencode, list_cache_files(formulant))))
