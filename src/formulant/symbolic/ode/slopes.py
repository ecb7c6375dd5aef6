"""Starting values from the slopes of the smoothed data, by the global fit of curves."""

from contextlib import suppress

import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.execution.budget import Budget
from formulant.formula.derivatives import add_all
from formulant.formula.expression import Column, Expression, Number, make_call, walk
from formulant.symbolic.config import ParameterOptions
from formulant.symbolic.ode.experiments import Measurements
from formulant.symbolic.ode.smoothing import estimate_states
from formulant.symbolic.ode.system import System
from formulant.symbolic.regression.optimizer import fit_curve
from formulant.symbolic.regression.problem import CurveProblem, Parameter

WORK = 300


def match_slopes(system: System, data: Measurements, seed: int) -> dict[str, float]:
    """Return the parameters that fit the slopes best, or none if a state is unobserved.

    This finds parameters whose scale is not that of any state, such as an activation energy.
    """
    states, rates = estimate_states(data)
    rows = np.flatnonzero(np.isfinite(rates).all(axis=1) & data.is_observed.any(axis=1))
    if not (len(rows) and system.parameters):
        return {}
    # The equations are stacked, each with an indicator that also scales it.
    count, scales = len(system.states), np.abs(rates[rows]).max(axis=0) + 1e-300
    indicators = [Column(f"#{index}") for index in range(count)]
    columns = np.tile(np.hstack([states, data.grid.drivers[:, :, 0]])[rows], (count, 1))
    inputs: dict[Expression, Floats] = dict(
        zip(map(Column, (*system.states, *system.drivers)), columns.T, strict=True)
    )
    inputs |= zip(indicators, np.repeat(np.diag(1 / scales), len(rows), axis=1), strict=True)
    pairs = zip(indicators, system.right_sides, strict=True)
    expression = add_all([make_call("*", *pair) for pair in pairs if pair[1] != Number(0.0)])
    used = set(walk(expression))
    problem = CurveProblem(
        expression,
        {node: values for node, values in inputs.items() if node in used},
        (rates[rows] / scales).T.ravel(),
        tuple(
            Parameter(name, **vars(system.options.get(name, ParameterOptions())))
            for name in system.parameters
        ),
    )
    with suppress(InputError):  # undefined on the smoothed states, though perhaps not on the true
        solution = fit_curve(problem, Budget(None, WORK), seed)
        if solution.is_interrupted:
            raise KeyboardInterrupt
        return dict(zip(problem.names, solution.population.tolist(), strict=True))
    return {}
