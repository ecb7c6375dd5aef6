"""Compile the kernels of differential equations, or load them, before any timing starts."""

import numpy as np

from formulant.formula.expression import Column
from formulant.jit.warm_up import WarmUp
from formulant.symbolic.ode import kernels
from formulant.symbolic.ode.experiments import Experiment, Measurements
from formulant.symbolic.ode.fitting import TrajectoryFitter
from formulant.symbolic.ode.kernels.integration import propagate_forcings
from formulant.symbolic.ode.kernels.interpreter import evaluate_points
from formulant.symbolic.ode.system import System


def _call_every_kernel() -> None:
    system, values = System(("x",), (Column("x"),), ("t",)), np.ones((2, 1))
    data = Measurements([Experiment("", np.arange(2.0), values)])
    fitter = TrajectoryFitter(data)
    fitter.simulate_states(system, values[:1], 0.0)
    fitter.fit_system(system, values[:1], 0.0)
    evaluate_points(system.program, values)
    propagate_forcings(data.grid, 0.0, np.ones((2, 1, 1)), values, values)


_WARM_UP = WarmUp(kernels, _call_every_kernel, "the integrator")


def prepare_kernels() -> None:
    """Load the kernels, or compile them with a log message."""
    _WARM_UP.prepare_kernels()
