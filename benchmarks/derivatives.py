"""The accuracy of `D(x, t)` on noisy trajectories, against finite differences and SciPy's spline.

    python benchmarks/derivatives.py

Error is the derivative's RMS error over its standard deviation. Bias is the largest relative error
of a constant, when the true equations are fitted to the estimates by least squares on the noisy
states. Both are medians over five draws, for the worst equation of the system. All methods
are scored on the same rows, without the boundary rows at which `D` is undefined.
"""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.interpolate import make_smoothing_spline

from formulant.tables.time.smoothing import estimate_derivative

# For each system: its initial state, its duration, and the (constant, values) of each term.
SYSTEMS = {
    "Lorenz": (
        [-8, 7, 27],
        10,
        lambda x, y, z: [
            [(-10, x), (10, y)],
            [(28, x), (-1, y), (-1, x * z)],
            [(1, x * y), (-8 / 3, z)],
        ],
    ),
    "Lotka-Volterra": (
        [10, 5],
        30,
        lambda x, y: [[(1.1, x), (-0.4, x * y)], [(0.1, x * y), (-0.4, y)]],
    ),
}


def differentiate_with_scipy(times, values):
    # Its search for the smoothness works only where steps are about 1.
    step = np.diff(times).mean()
    return make_smoothing_spline(times / step, values)(times / step, 1) / step


METHODS = {
    "formulant": lambda t, x: estimate_derivative(t, x, 1),
    "SciPy spline": differentiate_with_scipy,
    "differences": lambda t, x: np.gradient(x, t),
}


def evaluate_equations(equations, states):
    return [sum(constant * term for constant, term in terms) for terms in equations(*states)]


def measure_errors(system, method, row_count, is_even, seed):
    start, duration, equations = system
    rng = np.random.default_rng(seed)
    steps = np.ones(row_count) if is_even else rng.uniform(0.1, 1.9, row_count)
    times = np.cumsum(steps) / steps.sum() * duration
    solution = solve_ivp(
        lambda _, state: evaluate_equations(equations, state),
        (0, duration),
        start,
        rtol=1e-9,
        dense_output=True,
    )
    states = solution.sol(times)
    noisy = states + 0.01 * states.std(axis=1, keepdims=True) * rng.normal(size=states.shape)
    errors, biases = [], []
    for state, expected, terms in zip(
        noisy, evaluate_equations(equations, states), equations(*noisy), strict=True
    ):
        is_scored = np.isfinite(estimate_derivative(times, state, 1))
        estimate = method(times, state)[is_scored]
        errors.append(np.sqrt(np.mean((estimate - expected[is_scored]) ** 2)) / expected.std())
        design = np.column_stack([constant * term for constant, term in terms])
        biases.append(np.abs(np.linalg.lstsq(design[is_scored], estimate)[0] - 1).max())
    return max(errors), max(biases)


if __name__ == "__main__":
    for name, system in SYSTEMS.items():
        for row_count, is_even in [(300, False), (1000, True), (1000, False)]:
            print(f"{name}, {row_count} {'even' if is_even else 'uneven'} samples")
            for label, method in METHODS.items():
                draws = [
                    measure_errors(system, method, row_count, is_even, seed) for seed in range(5)
                ]
                error, bias = np.median(draws, axis=0)
                print(f"  {label:14} error {error:6.1%}  bias {bias:6.1%}")
