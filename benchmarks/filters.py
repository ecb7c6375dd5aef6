"""Microseconds per step of the filters, beside dynamax and filterpy where they are installed.

Usage: python benchmarks/filters.py [--sizes 2 6 39] [--steps 5000]
"""

import argparse
import time
from importlib.util import find_spec

import numpy as np

from formulant.filters import SigmaPointFilter


def transition(x):
    next_state = np.empty_like(x)
    next_state[0] = 0.9 * x[0] + 0.2 * np.sin(x[-1])
    next_state[1:] = x[:-1]
    return next_state


def observe(x):
    return x[:1]


def make_formulant_runs(size, observations):
    def make_batch_run(rows, **options):
        model = SigmaPointFilter(transition, observe, 0.01, 0.1, **options)
        return lambda: model.filter(rows, np.zeros(size), np.eye(size)).means

    def run_online():
        tracker = SigmaPointFilter(transition, observe, 0.01, 0.1).start(np.zeros(size), 1.0)
        return [tracker.step(value).mean for value in observations[:500]]

    yield "ukf", make_batch_run(observations)
    yield "cdkf", make_batch_run(observations, kind="cdkf")
    yield "sr-ukf", make_batch_run(observations, kind="sr-ukf")
    yield "ukf, one step at a time", run_online
    yield "ukf, in Python", make_batch_run(observations[:200], compile=False)


def make_dynamax_run(size, observations):
    import jax
    import jax.numpy as jnp
    from dynamax.nonlinear_gaussian_ssm import ParamsNLGSSM, UKFHyperParams, unscented_kalman_filter

    jax.config.update("jax_enable_x64", True)
    model = ParamsNLGSSM(
        initial_mean=jnp.zeros(size),
        initial_covariance=jnp.eye(size),
        dynamics_function=lambda x: jnp.concatenate([0.9 * x[:1] + 0.2 * jnp.sin(x[-1:]), x[:-1]]),
        dynamics_covariance=0.01 * jnp.eye(size),
        emission_function=observe,
        emission_covariance=0.1 * jnp.eye(1),
    )
    fields = ["filtered_means", "filtered_covariances"]
    rule = UKFHyperParams(alpha=1.0, beta=2.0, kappa=0.0)
    run = jax.jit(lambda rows: unscented_kalman_filter(model, rows, rule, output_fields=fields))
    rows = jnp.asarray(observations)
    return lambda: jax.block_until_ready(run(rows)).filtered_means


def make_filterpy_run(size, observations):
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    def run():
        points = MerweScaledSigmaPoints(size, 1.0, 2.0, 0.0)
        kalman = UnscentedKalmanFilter(size, 1, 1.0, observe, lambda x, _: transition(x), points)
        kalman.Q, kalman.R = 0.01 * np.eye(size), 0.1 * np.eye(1)
        return kalman.batch_filter(observations[:200])[0]

    return run


def measure_run(run):
    start = time.perf_counter()
    step_count = len(run())
    return time.perf_counter() - start, step_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2, 6, 39])
    parser.add_argument("--steps", type=int, default=5000)
    options = parser.parse_args()
    observations = np.random.default_rng(0).normal(size=(options.steps, 1))
    for size in options.sizes:
        runs = dict(make_formulant_runs(size, observations))
        for library, make_run in (("dynamax", make_dynamax_run), ("filterpy", make_filterpy_run)):
            if find_spec(library):
                runs[library] = make_run(size, observations)
        for name, run in runs.items():
            first, step_count = measure_run(run)
            best = min(measure_run(run)[0] for _ in range(3))
            print(
                f"{size:3} {name:24} {1e6 * best / step_count:8.2f} µs   first call {first:.2f} s"
            )


if __name__ == "__main__":
    main()
