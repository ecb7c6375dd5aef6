"""The compiled interpreter and integrator, against NumPy, SciPy and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from trajectories import RATES, compute_predation, integrate

from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Apply, Column
from formulant.formula.operators import OPERATORS
from formulant.formula.parsing import parse_template
from formulant.symbolic.ode.experiments import Experiment, Measurements
from formulant.symbolic.ode.kernels.integration import Control, integrate_system
from formulant.symbolic.ode.kernels.interpreter import evaluate_points
from formulant.symbolic.ode.program import compile_program
from formulant.symbolic.ode.sampling import sample_experiments
from formulant.symbolic.ode.system import System


def run_integrator(right_sides, parameters, unknowns, times, max_steps=20_000):
    """Return the trajectory of the states x, y and z, with its sensitivities."""
    count, unknowns = len(right_sides), np.array(unknowns, float)
    sides = tuple(parse_template(side, parameters) for side in right_sides)
    system = System(tuple("xyz"[:count]), sides, ("t",))
    assert system.parameters == tuple(parameters)
    grid = Measurements([Experiment("", times, np.ones((len(times), count)))]).grid
    trajectory = np.empty((len(times), count, 1 + len(unknowns)))
    control, initial_states = Control(0.0, 1e-9, max_steps), unknowns[None, :count].copy()
    integrate_system(system.program, grid, control, initial_states, unknowns[count:], trajectory)
    return trajectory


@pytest.mark.parametrize("name", sorted(OPERATORS.keys() - {"fill", "missing", "median"}))
def test_operator_matches_numpy(name):
    points = np.random.default_rng(0).choice([-1.5, -0.5, 0, 0.25, 0.5, 2], (80, 3))
    expression = Apply(name, tuple(map(Column, "xyz"[: OPERATORS[name].arity])))
    actual = evaluate_points(compile_program([expression], "xyz", (), ()), points)[:, 0]
    expected = evaluate(expression, dict(zip("xyz", points.T, strict=True)))
    assert_allclose(actual, expected, atol=1e-14)


def test_trajectory_matches_scipy():
    times, sides = np.linspace(0, 20, 9), ["a*x - b*x*y", "c*x*y - d*y"]
    trajectory = run_integrator(sides, "abcd", [30, 8, *RATES.values()], times)
    expected = integrate(compute_predation, [30, 8], times, *RATES.values())
    assert_allclose(trajectory[:, :, 0], expected, 1e-6)


@pytest.mark.parametrize(
    "sides",
    [
        ["sqrt(a*y) - x^b + tanh(t)", "exp(-x)/y - log(b*y) + abs(sin(x))*cos(a)"],
        ["atan(a*y) - max(x, b*y)", "asin(b/(2 + x^2)) - if(y > 0, a*y, sqrt(-y))"],
        ["-1e5*a*(x - cos(y))", "b - x*y"],
    ],
    ids=["smooth", "piecewise", "stiff"],
)
def test_sensitivities_match_finite_differences(sides):
    times, unknowns = np.linspace(0, 3, 4), np.array([1.0, 0.5, 0.7, 1.3])
    trajectory = run_integrator(sides, "ab", unknowns, times)
    assert np.isfinite(trajectory).all()
    for index, shift in enumerate(1e-3 * np.eye(4), 1):
        upper, lower = (run_integrator(sides, "ab", unknowns + s, times) for s in (shift, -shift))
        assert_allclose(trajectory[:, :, index], (upper - lower)[:, :, 0] / 2e-3, atol=2e-3)


def test_stiff_system_takes_few_steps():
    def compute_robertson(_, state):
        x, y, z = state
        return [-0.04 * x + 1e4 * y * z, 0.04 * x - 1e4 * y * z - 3e7 * y**2, 3e7 * y**2]

    sides = ["-0.04*x + 1e4*y*z", "0.04*x - 1e4*y*z - 3e7*y^2", "3e7*y^2"]
    times = np.append(0, np.logspace(-2, 6, 9))
    trajectory = run_integrator(sides, "", [1, 0, 0], times, max_steps=10_000)
    assert_allclose(trajectory[:, :, 0], integrate(compute_robertson, [1, 0, 0], times), 1e-4)


def test_sample_thins_slow_series_and_cuts_fast_series():
    times = np.arange(6000.0)
    slow, fast = (
        sample_experiments([Experiment("", times, np.sin(2 * np.pi * times / period)[:, None])])[0]
        for period in (2000, 10)
    )
    assert (len(slow.times), slow.times[-1]) == (600, 5990)
    assert (len(fast.times), fast.times[-1]) == (600, 599)
