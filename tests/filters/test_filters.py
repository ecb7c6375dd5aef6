import pickle

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from formulant.errors import InputError
from formulant.filters import (
    ModelError,
    SigmaPointFilter,
    estimate_dually,
    estimate_jointly,
    estimate_parameters,
)

KINDS = ["ukf", "cdkf", "sr-ukf", "sr-cdkf"]
GAIN = 0.5


def make_python_filter(*arguments, **options):
    return SigmaPointFilter(*arguments, **options, compile=False)


def identity(x):
    return x


def run_kalman_filter(F, H, Q, R, observations, mean, covariance, controls):
    filtered, predicted, log_likelihood = [], [], 0.0
    for y, control in zip(observations, controls, strict=True):
        mean, covariance = F @ mean + control, F @ covariance @ F.T + Q
        predicted.append((mean, covariance))
        if (observed := ~np.isnan(y)).any():
            h = H[observed]
            S = h @ covariance @ h.T + R[np.ix_(observed, observed)]
            gain = covariance @ h.T @ np.linalg.inv(S)
            log_likelihood += multivariate_normal.logpdf(y[observed], h @ mean, S)
            mean, covariance = (
                mean + gain @ (y[observed] - h @ mean),
                covariance - gain @ S @ gain.T,
            )
        filtered.append((mean, covariance))
    smoothed = [filtered[-1]]
    for (m, P), (prior_mean, prior_covariance) in zip(
        filtered[-2::-1], predicted[:0:-1], strict=True
    ):
        gain, (next_mean, next_covariance) = P @ F.T @ np.linalg.inv(prior_covariance), smoothed[0]
        smoothed.insert(
            0,
            (
                m + gain @ (next_mean - prior_mean),
                P + gain @ (next_covariance - prior_covariance) @ gain.T,
            ),
        )
    return filtered, smoothed, log_likelihood


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "output_count"), [(1, 1), (2, 3), (6, 2), (20, 4)])
def test_linear_model_matches_kalman_filter_and_smoother(kind, size, output_count):
    rng = np.random.default_rng(size)
    F, H = rng.normal(size=(size, size)) / size**0.5, rng.normal(size=(output_count, size))
    Q, R, P = (
        np.cov(rng.normal(size=(n, 3 * n))).reshape(n, n) for n in (size, output_count, size)
    )
    y, controls = rng.normal(size=(30, output_count)), rng.normal(size=(30, size))
    y[rng.random(y.shape) < 0.3] = np.nan
    mean = rng.normal(size=size)
    *exact, log_likelihood = run_kalman_filter(F, H, Q, R, y, mean, P, controls)
    model = make_python_filter(lambda x, u: F @ x + u, lambda x: H @ x, Q, R, kind)
    for run, expected in zip((model.filter, model.smooth), exact, strict=True):
        result = run(y, mean, P, controls=controls)
        np.testing.assert_allclose(result.means, [m for m, _ in expected], 0, 1e-9)
        np.testing.assert_allclose(result.covariances, [c for _, c in expected], 0, 1e-9)
        assert result.log_likelihood == pytest.approx(log_likelihood, abs=1e-9)


def advance_pendulum(x):
    return np.array([x[0] + 0.1 * x[1], x[1] - compute_torque(x[0])])


def compute_torque(angle):
    return GAIN * np.sin(angle)


def observe_pendulum(x):
    return np.sin(x[0]) + 0.1 * x[1] ** 2


@pytest.mark.parametrize(("alpha", "kappa"), [(1.0, 0.0), (0.3, 1.0)])
def test_unscented_filter_matches_filterpy(alpha, kappa):
    filterpy = pytest.importorskip("filterpy.kalman")
    y = np.random.default_rng(0).normal(size=40) / 3
    points = filterpy.MerweScaledSigmaPoints(2, alpha, 2.0, kappa)
    reference = filterpy.UnscentedKalmanFilter(
        2, 1, 1, lambda x: [observe_pendulum(x)], lambda x, _: advance_pendulum(x), points
    )
    reference.x, reference.Q, reference.R = np.array([0.3, 0.1]), 0.01 * np.eye(2), 0.1 * np.eye(1)
    model = SigmaPointFilter(
        advance_pendulum, observe_pendulum, reference.Q, reference.R, alpha=alpha, kappa=kappa
    )
    result = model.filter(y, reference.x, reference.P)
    for value, mean, covariance in zip(y, result.means, result.covariances, strict=True):
        reference.predict()
        reference.sigmas_f = points.sigma_points(
            reference.x, reference.P
        )  # filterpy does not redraw them
        reference.update(value)
        np.testing.assert_allclose(mean, reference.x, 0, 1e-9)
        np.testing.assert_allclose(covariance, reference.P, 0, 1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_squared_gaussian_has_exact_moments(kind):
    state = make_python_filter(lambda x: x**2, identity, 0, 1, kind).start([3.0], 0.25).predict()
    assert state.mean == pytest.approx([9.25])
    assert state.covariance[0, 0] == pytest.approx(4 * 9 * 0.25 + 2 * 0.25**2)


def test_compiled_function_uses_current_captured_values(monkeypatch):
    y = np.linspace(0, 1, 20)
    model = SigmaPointFilter(advance_pendulum, observe_pendulum, 0.01, 0.1)
    tracker = model.start([0, 0], 1).step(0.5)
    for gain in (0.5, 0.2):
        monkeypatch.setitem(globals(), "GAIN", gain)
        compiled = model.filter(y, [0, 0], 1)
        interpreted = make_python_filter(advance_pendulum, observe_pendulum, 0.01, 0.1).filter(
            y, [0, 0], 1
        )
        assert compiled.compiled
        assert not interpreted.compiled
        np.testing.assert_allclose(compiled.means, interpreted.means, 0, 1e-12)
    assert "changed" in tracker.step(0.5).paths["transition"]


def test_uncompilable_function_runs_in_python():
    settings = {"gain": 0.5}
    result = SigmaPointFilter(lambda x: settings["gain"] * x, observe_pendulum, 0, 1).filter(
        [np.nan], [2, 4], 1
    )
    assert result.means[0] == pytest.approx([1, 2])
    assert result.paths["transition"].startswith("Python: Numba cannot")
    assert result.paths["observe"] == "compiled"


def test_pickled_online_steps_equal_batch_run():
    y = [0.3, np.nan, -0.2, 0.1]
    model = SigmaPointFilter(advance_pendulum, observe_pendulum, 0.01, 0.1, "sr-cdkf")
    tracker = model.start([0, 0], 1).step(y[0]).step(None)
    tracker = pickle.loads(pickle.dumps(tracker)).predict().update(y[2]).step(y[3])
    batch = model.filter(y, [0, 0], 1)
    np.testing.assert_allclose(tracker.mean, batch.means[-1])
    np.testing.assert_allclose(tracker.covariance, batch.covariances[-1])
    assert tracker.log_likelihood == pytest.approx(batch.log_likelihood)


def test_result_is_independent_of_chunk_size(monkeypatch):
    rng = np.random.default_rng(0)
    y, steps = rng.normal(size=22), rng.random(22)
    model = SigmaPointFilter(advance_pendulum, observe_pendulum, 0.01, 0.1)
    batch = model.smooth(y, [0, 0], 1, time_steps=steps)
    monkeypatch.setattr("formulant.filters.Tracker._chunk_size", 7)
    np.testing.assert_array_equal(model.smooth(y, [0, 0], 1, time_steps=steps).means, batch.means)


@pytest.mark.parametrize("Q", [0.5, lambda dt: [[0.5 * dt]]])
def test_process_noise_grows_with_the_time_step(Q):
    model = make_python_filter(lambda x, u, dt: x + u * dt, identity, Q, 1)
    result = model.filter([np.nan] * 3, [0], 1, controls=[1, 2, 3], time_steps=[2, 0, 0.5])
    assert result.means[:, 0] == pytest.approx([2, 2, 3.5])
    assert result.covariances[:, 0, 0] == pytest.approx([2, 2, 2.25])


def test_angles_wrap():
    def wrap(angle):
        return (angle + np.pi) % (2 * np.pi) - np.pi

    y = 0.5 * np.arange(1, 60) + np.random.default_rng(0).normal(0, 0.2, 59)
    unwrapped = make_python_filter(lambda x: x + 0.5, identity, 0.01, 0.04).smooth(y, [0], 0.1)
    wrapped = make_python_filter(
        lambda x: wrap(x + 0.5), wrap, 0.01, 0.04, state_angles=[0], observed_angles=[0]
    ).smooth(wrap(y), [0], 0.1)
    np.testing.assert_allclose(wrapped.means, wrap(unwrapped.means), 0, 1e-9)
    np.testing.assert_allclose(wrapped.covariances, unwrapped.covariances, 0, 1e-9)


def advance_position(x):
    return x[0] + x[1], x[1]


def observe_position(x):
    return x[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("noise", [1e-18, 0.0])
def test_noiseless_covariances_stay_positive_semidefinite(kind, noise):
    y = 3 + 0.25 * np.arange(1, 50_001)
    result = SigmaPointFilter(advance_position, observe_position, 0, noise, kind).smooth(
        y, [0, 0], 1e6
    )
    np.testing.assert_allclose(result.means[:, 0], y, 0, 1e-6)
    assert np.linalg.eigvalsh(result.covariances).min() > -1e-25
    assert np.isfinite(result.log_likelihood)


@pytest.mark.parametrize("kind", KINDS)
def test_diffuse_prior_gives_least_squares_estimate(kind):
    y = np.random.default_rng(0).normal(0, 1e-4, 50)
    result = make_python_filter(identity, identity, 0, 1e-8, kind).filter(y, [0], 1e10)
    assert result.means[-1, 0] == pytest.approx(y.mean(), abs=1e-12)
    assert result.covariances[-1, 0, 0] == pytest.approx(1e-8 / 50, rel=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Q": np.eye(3)}, r"`Q` must have shape \(2, 2\)"),
        ({"Q": [[1, 0.5], [0, 1]]}, r"`Q` is not symmetric: \[0, 1\]"),
        ({"Q": [[1, 2], [2, 1]]}, "negative eigenvalue"),
        ({"R": np.eye(2)}, r"`R` has shape \(2, 2\), but `observations` have 1"),
        ({"R": np.nan}, "`R` must be finite, got nan"),
        ({"observe": identity}, r"`observe` must return shape \(1,\), but returned shape \(2,\)"),
        ({"transition": lambda x: None}, "returned None"),
        ({"transition": lambda x, u: x}, "missing 1 required"),
        ({"kind": "ekf"}, "`kind` must be one of"),
        ({"alpha": 2}, "`beta` >= alpha"),
        ({"state_angles": [2]}, "between 0 and 1, got 2"),
    ],
)
def test_invalid_arguments_are_rejected(changes, message):
    settings = {
        "transition": advance_position,
        "observe": observe_position,
        "Q": 1,
        "R": 1,
    } | changes
    with pytest.raises(InputError, match=message):
        make_python_filter(**settings).filter([1.0], [0, 0], 1)


def test_unused_controls_are_rejected():
    with pytest.raises(InputError, match=r"write transition\(x, u\)"):
        make_python_filter(identity, identity, 1, 1).filter([1.0], [0], 1, controls=[2.0])


@pytest.mark.parametrize("compile", [True, False])
def test_model_error_reports_step(compile):
    table = np.arange(5.0)
    for observe, cause in (
        (lambda x: np.sqrt(4.5 - x[0]), "NaN"),
        (lambda x: table[int(x[0])], "Index"),
    ):
        model = SigmaPointFilter(advance_position, observe, 0, 1, compile=compile)
        with np.errstate(invalid="ignore"), pytest.raises(ModelError, match=cause) as caught:
            model.filter(np.ones(9), [0, 1], 0)
        assert caught.value.step == 4


def test_keyboard_interrupt_propagates_through_kernel():
    def observe(x):
        if x[0] > 3:
            raise KeyboardInterrupt
        return x[0]

    with pytest.raises(KeyboardInterrupt):
        make_python_filter(advance_position, observe, 0, 1).filter(np.ones(9), [0, 1], 0)


def test_linear_parameters_match_ridge_regression():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    result = estimate_parameters(lambda p, x: p[0] * x[0] + p[1] * x[1], X, y, ([0, 0], 0.5), 2.0)
    np.testing.assert_allclose(result.means[-1], np.linalg.solve(X.T @ X + 4 * np.eye(2), X.T @ y))


@pytest.mark.parametrize("estimate", [estimate_jointly, estimate_dually])
def test_states_and_parameters_are_estimated_together(estimate):
    rng = np.random.default_rng(0)
    controls, states = rng.normal(size=600), [0.0]
    for control in controls:
        states.append(0.8 * states[-1] + control + rng.normal(0, 0.2))
    y = states[1:] + rng.normal(0, 0.5, 600)
    model = make_python_filter(lambda x, p: p[0] * x + p[1], identity, 0.04, 0.25)
    estimates, parameters = estimate(model, y, ([0], 1), ([0.2], 0.3), controls=controls)
    assert parameters.means[-1, 0] == pytest.approx(0.8, abs=0.04)
    assert np.mean((estimates.means[:, 0] - states[1:]) ** 2) < 0.1


@pytest.mark.parametrize("estimate", [estimate_jointly, estimate_dually])
def test_parameter_of_unobserved_component_is_estimated(estimate):
    def accelerate(x, p):
        return np.array([x[0] + x[1], x[1] + p[0]])

    y = 0.15 * np.arange(1, 41) * np.arange(40) + np.random.default_rng(0).normal(0, 0.5, 40)
    _, parameters = estimate(
        make_python_filter(accelerate, observe_position, 0, 0.25), y, ([0, 0], 0.1), ([0.0], 1)
    )
    assert parameters.means[-1, 0] == pytest.approx(0.3, abs=0.01)


def integrate_velocity(x, p, dt):
    return x + p[0] * dt


@pytest.mark.parametrize("Q", [0.3, lambda dt: 0.3 * dt])
def test_joint_estimation_with_irregular_steps_matches_kalman_filter(Q):
    time_steps, y = np.random.default_rng(0).uniform(0, 3, (2, 30))
    mean, covariance = np.array([0, 0.5]), np.diag([1.0, 2.0])
    for dt, value in zip(time_steps, y, strict=True):
        transition = np.array([[1, dt], [0, 1]])
        mean, covariance = (
            transition @ mean,
            transition @ covariance @ transition.T + dt * np.diag([0.3, 0.1]),
        )
        gain = covariance[0] / (covariance[0, 0] + 0.5)
        mean = mean + gain * (value - mean[0])
        covariance = covariance - np.outer(gain, covariance[0])
    model = make_python_filter(integrate_velocity, identity, Q, 0.5)
    estimates = estimate_jointly(model, y, ([0], 1), ([0.5], 2), drift=0.1, time_steps=time_steps)
    np.testing.assert_allclose([part.means[-1, 0] for part in estimates], mean, 0, 1e-9)
    np.testing.assert_allclose(estimates[1].covariances[-1], covariance[1, 1], 0, 1e-9)


@pytest.mark.parametrize("estimate", [estimate_jointly, estimate_dually])
def test_velocity_is_estimated_from_irregular_steps(estimate):
    rng = np.random.default_rng(0)
    time_steps = rng.uniform(0.1, 6, 60)
    y = 0.7 * np.cumsum(time_steps) + rng.normal(0, 0.3, 60)
    model = SigmaPointFilter(integrate_velocity, identity, 0, 0.09)
    states, speeds = estimate(model, y, ([0], 0.01), ([0.0], 1), time_steps=time_steps)
    assert speeds.means[-1, 0] == pytest.approx(0.7, abs=0.01)
    assert states.compiled
    assert speeds.compiled
    with pytest.raises(InputError, match=r"write transition\(x, p, dt\)"):
        estimate(
            make_python_filter(lambda x, p: x, identity, 0, 1), y, ([0], 1), ([0], 1), time_steps=2
        )
