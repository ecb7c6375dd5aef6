"""A filter's current state estimate, which the kernels advance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.filters import checks
from formulant.filters.kernels import passes
from formulant.filters.kernels.cholesky import convert_to_covariances
from formulant.filters.model import Callback, FilterSpec, ModelCall, count_positional_parameters
from formulant.filters.variants import build_sigma_rule


@dataclass(frozen=True)
class Estimates:
    """The state estimate after each step.

    Attributes
    ----------
    means : ndarray of shape (n_steps, n_states)
        The posterior means.
    covariances : ndarray of shape (n_steps, n_states, n_states)
        The posterior covariances.
    log_likelihood : float
        The log-likelihood of the observations.
    paths : dict of str to str
        For each model function, "compiled" or the reason why it ran in Python.
    compiled : bool
        Whether every model function was compiled.
    """

    means: Floats
    covariances: Floats
    log_likelihood: float
    paths: dict[str, str]

    @property
    def compiled(self) -> bool:
        return all(path == "compiled" for path in self.paths.values())


class Tracker:
    """The state of an online filter, as `SigmaPointFilter.start` returns it.

    A step that raises leaves the tracker unchanged.

    Attributes
    ----------
    mean : ndarray of shape (n_states,)
        The current mean.
    covariance : ndarray of shape (n_states, n_states)
        The current covariance.
    log_likelihood : float
        The log-likelihood of the observations so far.
    step_count : int
        The number of predictions so far.
    paths : dict of str to str
        For each model function, "compiled" or the reason why it runs in Python.
    """

    def __init__(self, model: FilterSpec, mean: ArrayLike, covariance: ArrayLike) -> None:
        self.model = model
        self.step_count = 0
        self.log_likelihood = 0.0
        self.paths: dict[str, str] = {}
        self._mean = checks.to_vector("mean", mean)
        size = len(self._mean)
        self._root = checks.factor_covariance("covariance", covariance, size)
        self._rule = build_sigma_rule(model.kind, size, model.alpha, model.beta, model.kappa)
        self._state_angles = checks.to_indices("state_angles", model.state_angles, size)
        self._process_root = checks.factor_covariance(
            "Q", 0 if callable(model.Q) else model.Q, size
        )
        self._transition_arity = count_positional_parameters(model.transition)[1]
        self._observe_needs_controls = count_positional_parameters(model.observe)[0] > 1
        self._noise_root, self._observed_angles = np.empty((0, 0)), self._state_angles[:0]
        self._callbacks: dict[tuple[str, int, bool], Callback] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_callbacks": {}}

    @property
    def mean(self) -> Floats:
        return self._mean.copy()

    @property
    def covariance(self) -> Floats:
        return self._root.T @ self._root

    def predict(self, control: ArrayLike | None = None, dt: float | None = None) -> Tracker:
        """Apply the time update.

        Parameters
        ----------
        control : array_like, optional
            The control input of this step.
        dt : float, optional
            The duration of this step.

        Returns
        -------
        Tracker
            This tracker.
        """
        return self._run_step(None, control, dt, with_prediction=True)

    def update(self, observation: ArrayLike, control: ArrayLike | None = None) -> Tracker:
        """Apply the measurement update.

        Parameters
        ----------
        observation : array_like
            The observed values. NaN marks a missing value.
        control : array_like, optional
            The control input, if `observe` takes one.

        Returns
        -------
        Tracker
            This tracker.
        """
        return self._run_step(observation, control, None, with_prediction=False)

    def step(
        self,
        observation: ArrayLike | None,
        control: ArrayLike | None = None,
        dt: float | None = None,
    ) -> Tracker:
        """Apply `predict` and then `update`.

        Parameters
        ----------
        observation : array_like or None
            The observed values. None skips the update.
        control, dt
            As for `predict`.

        Returns
        -------
        Tracker
            This tracker.
        """
        return self._run_step(observation, control, dt, with_prediction=True)

    def run(
        self,
        observations: ArrayLike,
        controls: ArrayLike | None = None,
        time_steps: ArrayLike | None = None,
        *,
        smooth: bool = False,
    ) -> Estimates:
        """Apply `step` to each row, with the arguments of `SigmaPointFilter.filter`."""
        values = checks.to_matrix("observations", observations, allow_missing=True)
        contexts = _build_contexts(len(values), controls, time_steps)
        has_time_steps = time_steps is not None
        process_roots = self._factor_process_noise(contexts, has_time_steps)
        means, roots, log_likelihood = self._run_forward_pass(
            values, contexts, has_time_steps, process_roots
        )
        if smooth and len(values):
            self._run_backward_pass(means, roots, contexts, has_time_steps, process_roots)
        convert_to_covariances(roots)
        return Estimates(means, roots, log_likelihood, dict(self.paths))

    def _run_step(
        self,
        observation: ArrayLike | None,
        control: ArrayLike | None,
        dt: float | None,
        with_prediction: bool,
    ) -> Tracker:
        value = np.empty(0)
        if observation is not None:
            value = checks.to_array("observation", observation, allow_missing=True)
        context = _build_contexts(1, None if control is None else np.reshape(control, (1, -1)), dt)
        process_roots = self._factor_process_noise(context, dt is not None)[: int(with_prediction)]
        self._run_forward_pass(value.reshape(1, -1), context, dt is not None, process_roots)
        return self

    def _run_forward_pass(
        self, values: Floats, contexts: Floats, has_time_steps: bool, process_roots: Floats
    ) -> tuple[Floats, Floats, float]:
        row_count, size = len(values), len(self._mean)
        means, roots = np.empty((row_count, size)), np.empty((row_count, size, size))
        if not row_count:
            return means, roots, 0.0
        transition = (
            self._get_transition(contexts[0], has_time_steps) if len(process_roots) else None
        )
        observe = self._get_observe(contexts[0], values.shape[1]) if values.shape[1] else None
        # On copies, so that a failed or interrupted run leaves the tracker unchanged.
        mean, root, total = self._mean.copy(), self._root.copy(), 0.0
        model = self._build_kernel_model(transition, observe)
        for start in range(0, row_count, self._chunk_size):
            rows = _slice_rows(
                start, self._chunk_size, process_roots, contexts, values, means, roots
            )
            status, offset, log_likelihood = passes.filter_rows(model, rows, mean, root)
            if failed := (None, transition, observe)[status]:
                self._raise_failure(
                    failed, mean, root, contexts[start + offset], self.step_count + start + offset
                )
            total += log_likelihood
        self._mean, self._root = mean, root
        self.step_count += row_count if transition else 0
        self.log_likelihood += total
        return means, roots, total

    def _run_backward_pass(
        self,
        means: Floats,
        roots: Floats,
        contexts: Floats,
        has_time_steps: bool,
        process_roots: Floats,
    ) -> None:
        transition = self._get_transition(contexts[0], has_time_steps)
        model = self._build_kernel_model(transition, None)
        for start in reversed(range(0, len(means), self._chunk_size)):
            rows = _slice_rows(
                start, self._chunk_size + 1, process_roots, contexts, means, means, roots
            )
            if failed_row := passes.smooth_rows(model, rows):
                step = start + failed_row
                self._raise_failure(
                    transition, means[step - 1], roots[step - 1], contexts[step], step
                )

    def _build_kernel_model(
        self, transition: Callback | None, observe: Callback | None
    ) -> passes.Model:
        return (
            (transition.address if transition else 0, self._state_angles),
            (observe.address if observe else 0, self._observed_angles),
            self._rule,
            self.model.kind.startswith("sr-"),
            self._noise_root,
        )

    def _raise_failure(
        self, failed: Callback, mean: Floats, root: Floats, context: Floats, step: int
    ) -> None:
        points = mean + self._rule[0] * np.vstack([0 * mean, root, -root])
        failed.raise_failure(points, context, step)

    @property
    def _chunk_size(self) -> int:
        """The row count of one kernel call, small enough that Ctrl-C is handled promptly."""
        return 1 + 50_000_000 // (len(self._mean) + len(self._noise_root) + 8) ** 3

    def _factor_process_noise(self, contexts: Floats, has_time_steps: bool) -> Floats:
        if not callable(self.model.Q):
            root = self._process_root[None]
            return root * np.sqrt(contexts[:, :1, None]) if has_time_steps else root
        durations, inverse = np.unique(contexts[:, 0], return_inverse=True)
        size = len(self._mean)
        roots = [checks.factor_covariance(f"Q({dt:g})", self.model.Q(dt), size) for dt in durations]
        return np.array(roots)[inverse]

    def _get_transition(self, context: Floats, has_time_steps: bool) -> Callback:
        control_count = len(context) - 1
        # A transition of the state alone is valid when the controls are for `observe`.
        if self._transition_arity == 1 and (self._observe_needs_controls or not control_count):
            control_count, has_time_steps = 0, False
        elif self._transition_arity < 1 + bool(control_count) + has_time_steps:
            expected = "x" + ", u" * bool(control_count) + ", dt" * has_time_steps
            raise InputError(f"`transition` takes too few arguments: write transition({expected}).")
        return self._get_callback(
            "transition", len(self._mean), control_count, has_time_steps, context
        )

    def _get_observe(self, context: Floats, output_count: int) -> Callback:
        if not len(self._noise_root):
            expected = np.shape(self.model.R)[:1]
            if expected not in ((), (output_count,)):
                raise InputError(
                    f"`R` has shape {np.shape(self.model.R)}, but `observations` have "
                    f"{output_count} value(s) per step."
                )
            angles = checks.to_indices("observed_angles", self.model.observed_angles, output_count)
            self._noise_root = checks.factor_covariance("R", self.model.R, output_count)
            self._observed_angles = angles
        if output_count != len(self._noise_root):
            raise InputError(
                f"`observation` must have {len(self._noise_root)} values, got {output_count}."
            )
        control_count = len(context) - 1 if self._observe_needs_controls else 0
        return self._get_callback("observe", output_count, control_count, False, context)

    def _get_callback(
        self,
        name: str,
        output_count: int,
        control_count: int,
        has_time_steps: bool,
        context: Floats,
    ) -> Callback:
        if callback := self._callbacks.get((name, control_count, has_time_steps)):
            callback.refresh()
        else:
            shape = len(self._mean), output_count
            call = ModelCall(name, getattr(self.model, name), shape, control_count, has_time_steps)
            callback = Callback(call, self._mean, context, self.model.compile)
            self._callbacks[name, control_count, has_time_steps] = callback
        self.paths[name] = callback.path
        return callback


def _slice_rows(start: int, row_count: int, process_roots: Floats, *arrays: Floats) -> passes.Rows:
    chunk = slice(start, start + row_count)
    contexts, values, means, roots = (array[chunk] for array in arrays)
    noise_roots = process_roots[chunk] if len(process_roots) > 1 else process_roots
    return noise_roots, contexts, values, means, roots


def _build_contexts(
    row_count: int, controls: ArrayLike | None, time_steps: ArrayLike | None
) -> Floats:
    """Return one row per step: its duration, and then its controls."""
    contexts = checks.to_time_steps(time_steps, row_count).reshape(row_count, 1)
    if controls is None:
        return contexts
    return np.concatenate([contexts, checks.to_matrix("controls", controls, row_count)], axis=1)
