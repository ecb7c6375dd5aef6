"""Fitting the parameters of given equations."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares
from scipy.stats import t as student
from trajectories import PREDATION, RATES, compute_predation, get_values, integrate, make_predation

from formulant import DataWarning, DynamicalSystem, InputError


def fit_system(frame, system=PREDATION, parameters="a,b,c,d", work=150, **options):
    model = DynamicalSystem(system, parameters=parameters, random_state=0, work=work, **options)
    return model.fit(frame)


def make_epidemic():
    def compute_rates(_, state):
        return [-0.002 * state[0] * state[1], (0.002 * state[0] - 0.4) * state[1]]

    days = np.arange(25.0)
    ill = integrate(compute_rates, [600, 3], days)[:, 1]
    return pd.DataFrame({"day": days, "I": ill * np.random.default_rng(0).normal(1, 0.02, 25)})


def test_estimate_and_interval_match_scipy():
    times = np.linspace(0, 5, 30)
    values = 10 * np.exp(-0.6 * times) + np.random.default_rng(0).normal(0, 0.3, 30)
    fit = least_squares(lambda p: p[1] * np.exp(-p[0] * times) - values, [1, 1])
    errors = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)) * 2 * fit.cost / 28)
    model = fit_system({"t": times, "x": values}, "D(x) = -k*x", "k", level=0.9)
    estimates = [*model.parameters_, *model.initial_states_]
    for estimate, value, error in zip(estimates, fit.x, errors, strict=True):
        assert estimate["value"] == pytest.approx(value, 1e-3)
        assert estimate["standard_error"] == pytest.approx(error, 1e-2)
        assert estimate["upper"] == pytest.approx(value + student.ppf(0.95, 28) * error, 1e-3)


def test_yearly_samples_need_no_starting_values():
    estimates = fit_system(make_predation()).parameters_
    assert get_values(estimates) == pytest.approx(RATES, rel=0.08)
    assert all(abs(e["value"] - RATES[e["name"]]) < 3 * e["standard_error"] for e in estimates)


def test_misplaced_decimal_point_is_left_out():
    frame = make_predation(0)
    frame.loc[3, "prey"] = 700
    with pytest.warns(DataWarning, match="'prey': left out .* 700"):
        assert get_values(fit_system(frame).parameters_) == pytest.approx(RATES, 1e-5)


def test_experiments_share_parameters_and_have_own_starts():
    starts = {"north": (30, 8), "south": (70, 20), "west": (50, 12)}
    frame = pd.concat(make_predation(0, start).assign(site=site) for site, start in starts.items())
    frame.iloc[::4, 1] = np.nan
    model = fit_system(frame.sample(frac=1, random_state=0), series="site", test=0.3)
    assert get_values(model.parameters_) == pytest.approx(RATES, 1e-5)
    assert len(model.initial_states_) == 4
    for item in model.initial_states_:
        assert item["value"] == pytest.approx(starts[item["group"]][item["name"] != "prey"], 1e-5)
    score = model.result_.entry.scores["test"]
    assert (score.rows, score.r2) == (21, pytest.approx(1))


def test_test_rows_influence_nothing():
    frame = make_predation()
    altered = frame.assign(prey=frame.prey.mask(frame.year > 1915, 45.0))
    first, second = (fit_system(table, test=0.25) for table in (frame, altered))
    assert get_values(first.parameters_) == pytest.approx(get_values(second.parameters_), 1e-3)
    start = [item["value"] for item in second.initial_states_]
    values = get_values(second.parameters_).values()
    simulated = integrate(compute_predation, start, frame.year.to_numpy(), *values)[16:, 0]
    score = second.result_.entry.scores["test"].states[0]
    assert score.rmse == pytest.approx(np.sqrt(np.mean((simulated - 45) ** 2)), 1e-4)
    assert score.persistence_rmse == pytest.approx(abs(frame.prey[15] - 45))


def test_unobserved_state_is_inferred():
    system = "D(S) = -beta*S*I; D(I) = beta*S*I - gamma*I; D(R) = gamma*I"
    model = fit_system(make_epidemic(), system, "beta,gamma")
    assert get_values(model.parameters_) == pytest.approx({"beta": 0.002, "gamma": 0.4}, rel=0.05)
    assert get_values(model.initial_states_) == pytest.approx({"S": 600, "I": 3, "R": 0}, rel=0.05)


def test_unidentifiable_parameter_has_no_interval_until_a_state_is_known():
    system = "D(S) = -beta*S*I; D(I) = delta*S*I - gamma*I"
    with pytest.warns(DataWarning, match="do not determine delta and the initial S|'delta'"):
        model = fit_system(make_epidemic(), system, "beta,delta,gamma")
    assert [item["name"] for item in model.parameters_ if item["lower"] is None] == ["delta"]
    model = fit_system(make_epidemic(), system, "beta,delta,gamma", initial={"S": 600})
    assert model.parameters_[1]["lower"] < 0.002 < model.parameters_[1]["upper"]


def test_bounds_are_respected():
    model = fit_system(make_predation(), parameters="a=0:0.5,b,c,d")
    assert model.parameters_[0]["value"] == model.parameters_[0]["upper"] == 0.5


def test_activation_energy_is_found_from_a_driving_input():
    times = np.linspace(0, 40, 41)
    states = integrate(lambda t, x: -2e6 * np.exp(-5500 / (290 + t)) * x, [5], times)
    frame = {"t": times, "kelvin": 290 + times, "x": states[:, 0]}
    model = fit_system(frame, "D(x) = -A*exp(-E/kelvin)*x", "A,E", work=400)
    assert get_values(model.parameters_) == pytest.approx({"A": 2e6, "E": 5500}, 1e-3)


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        ("prey,wolves", {}, "wolves"),
        ("prey,prey", {}, "'prey' more than once"),
        ("prey = 2*predators", {}, "must be like D"),
        ("D(prey) = k*prey", {}, "k"),
        ("D(prey) = k*prey", {"parameters": "k,m"}, "'m', which is in no equation"),
        ("D(prey) = delay(prey, 1)*f0()", {}, "cannot contain delay"),
        ("D(prey) = f(prey) - f(predators)", {}, "same arguments"),
        ("D(x) = -f0()*x", {}, "no value of any state"),
        ("prey", {"inputs": "prey"}, "cannot also be"),
        ("prey", {"initial": {"hares": 1}}, "`initial` names 'hares'"),
        ("prey,predators", {"where": "year < 1902"}, "at least 5 observed values, got 4"),
    ],
)
def test_invalid_system_is_rejected(system, options, message):
    with pytest.raises(InputError, match=message):
        DynamicalSystem(system, **options).fit(make_predation())
