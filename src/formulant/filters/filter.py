"""The public class of the filters and smoothers."""

from numpy.typing import ArrayLike

from formulant.filters.model import FilterSpec
from formulant.filters.tracker import Estimates, Tracker


class SigmaPointFilter(FilterSpec):
    """A sigma-point Kalman filter and smoother for a nonlinear state-space model.

    The model is `x' = transition(x) + w` and `y = observe(x) + v`, where the noises w and v have
    the covariances `Q` and `R`. A covariance is a matrix, a vector of variances, or one variance
    for all components.

    Parameters
    ----------
    transition : callable
        `transition(x)` returns the next state. With controls or time steps, the call is
        `transition(x, u)`, `transition(x, dt)` or `transition(x, u, dt)`.
    observe : callable
        `observe(x)` returns the expected observation. If it requires a second argument, the call
        is `observe(x, u)`.
    Q : array_like or callable
        The process noise covariance per unit of time, or a function `Q(dt)` of the time step.
    R : array_like
        The observation noise covariance.
    kind : {"ukf", "cdkf", "sr-ukf", "sr-cdkf"}, default "ukf"
        The unscented or the central difference filter, in plain or square-root form.
    state_angles, observed_angles : sequence of int, optional
        The indices of the state and observation components that are angles, in radians.
    alpha, beta, kappa : float, default 1, 2 and 0
        The parameters of the unscented transform, with `beta >= alpha**2`.
    compile : bool, default True
        Whether to compile the functions with Numba. Those that it rejects run in Python.
    """

    def filter(
        self,
        observations: ArrayLike,
        mean: ArrayLike,
        covariance: ArrayLike,
        *,
        controls: ArrayLike | None = None,
        time_steps: ArrayLike | None = None,
    ) -> Estimates:
        """Estimate each state from the observations up to it: predict, then update, for each row.

        Parameters
        ----------
        observations : array_like of shape (n_steps,) or (n_steps, n_outputs)
            NaN marks a missing value.
        mean, covariance : array_like
            The prior of the state, one step before the first observation.
        controls : array_like of shape (n_steps,) or (n_steps, n_controls), optional
            The control input `u` of each step.
        time_steps : float or array_like of shape (n_steps,), optional
            The duration `dt` of each step.

        Returns
        -------
        Estimates
            The filtered states.

        Raises
        ------
        ModelError
            If a model function raises, or returns a wrong shape or a non-finite value.
        """
        return self.start(mean, covariance).run(observations, controls, time_steps)

    def smooth(
        self,
        observations: ArrayLike,
        mean: ArrayLike,
        covariance: ArrayLike,
        *,
        controls: ArrayLike | None = None,
        time_steps: ArrayLike | None = None,
    ) -> Estimates:
        """Estimate each state from all observations, with the Rauch-Tung-Striebel smoother.

        Parameters
        ----------
        observations, mean, covariance, controls, time_steps
            As for `filter`.

        Returns
        -------
        Estimates
            The smoothed states.
        """
        return self.start(mean, covariance).run(observations, controls, time_steps, smooth=True)

    def start(self, mean: ArrayLike, covariance: ArrayLike) -> Tracker:
        """Start online filtering.

        Parameters
        ----------
        mean, covariance : array_like
            The prior of the state.

        Returns
        -------
        Tracker
            A state estimate to advance one step at a time.
        """
        return Tracker(self, mean, covariance)
