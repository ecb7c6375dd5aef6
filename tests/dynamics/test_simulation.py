"""Simulating, updating, storing and exporting a fitted system."""

import io
import pickle
from copy import copy

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from export_consumers import run_command
from numpy.testing import assert_allclose
from trajectories import PREDATION, compute_predation, get_values, integrate, make_predation

from formulant import DataWarning, DynamicalSystem, InputError, load

YEARS = np.arange(1900.0, 1936)


@pytest.fixture(scope="module")
def model():
    return DynamicalSystem(PREDATION, parameters="a,b,c,d", random_state=0).fit(make_predation())


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("dynamics") / "run")
    return path


@pytest.fixture(scope="module")
def tank():
    """A level that relaxes toward twice the inflow, which is switched on in the fifth day."""
    days = np.arange(20)
    level = 3 * np.exp(-0.5 * days) + 2 * (1 - np.exp(-0.5 * np.maximum(days - 4, 0)))
    dates = pd.date_range("2025-03-01", periods=20)
    frame = pd.DataFrame({"date": dates, "inflow": 1.0 * (days >= 4), "level": level})
    return DynamicalSystem("D(level) = inflow - k*level", parameters="k", random_state=0).fit(frame)


def integrate_fitted(model, times, initial_state=None):
    start = initial_state or list(get_values(model.initial_states_).values())
    return integrate(compute_predation, start, times, *get_values(model.parameters_).values())


def test_simulation_matches_scipy(model):
    assert_allclose(model.simulate(YEARS[::-5]), integrate_fitted(model, YEARS)[::-5], 1e-6)
    expected = integrate_fitted(model, np.arange(5.0), [10, 10])
    assert_allclose(model.simulate(range(5), [10, 10]), expected, 1e-6)
    assert_allclose(model.simulate(range(5), {"predators": 10, "prey": 10}), expected, 1e-6)


def test_omitted_state_continues_fitted_trajectory(model):
    predators = integrate_fitted(model, YEARS)[10, 1]
    expected = integrate_fitted(model, YEARS[10:], [5, predators])
    assert_allclose(model.simulate(YEARS[10:], {"prey": 5}), expected, 1e-4)


def test_band_matches_interval_of_a_monotone_solution():
    times = np.linspace(0, 4, 30)
    values = np.exp(-times) + np.random.default_rng(0).normal(0, 0.02, 30)
    decay = DynamicalSystem("D(x) = -k*x", parameters="k").fit({"t": times, "x": values})
    lower, upper = decay.simulate_interval([0, 2], [1])
    (k,) = decay.parameters_
    assert lower[0] == upper[0] == 1
    rate_limits = -np.log([upper[1, 0], lower[1, 0]]) / 2
    assert_allclose(rate_limits, [k["lower"], k["upper"]], atol=0.25 * k["standard_error"])


def test_command_prints_states_and_band(model, run):
    frame = formulant("simulate", run, "--until", 1935).frame
    assert frame.year.tolist() == YEARS.tolist()
    assert_allclose(frame[["prey", "predators"]], integrate_fitted(model, YEARS), 1e-6)
    assert (frame["lower(prey)"] < frame.prey).all()
    assert (frame.prey < frame["upper(prey)"]).all()
    assert "--until must not be before" in formulant("simulate", run, "--until", 1800).err
    assert "fewer than 1,000,000 rows" in formulant("simulate", run, "--step", 1e-9).err


def test_explosion_ends_with_a_message():
    times = np.linspace(0, 0.5, 12)
    growth = DynamicalSystem("D(x) = k*x^2", parameters="k").fit({"t": times, "x": 1 / (1 - times)})
    with pytest.warns(DataWarning, match="blows up .* between t = 0.9 and t = 1.1"):
        assert_allclose(growth.simulate([0.9, 1.1, 5])[:, 0], [10, np.nan, np.nan], 1e-4)


def test_update_follows_a_disturbance(model, run, tmp_path):
    truth = make_predation(0, (15, 25), row_count=8).assign(year=YEARS[22:30])
    observed = truth[:5].assign(predators=truth.predators.mask(truth.year == 1926))
    updated = copy(model).update(observed).simulate(truth.year[4:])
    assert_allclose(updated, truth[["prey", "predators"]][4:], rtol=0.15)
    assert np.abs(model.simulate(truth.year[4:]) / updated - 1).max() > 0.3

    observed.to_csv(data := tmp_path / "new.csv", index=False)
    frame = formulant("simulate", run, "--observed", data, "--until", 1929).frame
    assert_allclose(frame[["prey", "predators"]], updated, 1e-6)


def test_inputs_and_dates(tank, tmp_path):
    assert get_values(tank.parameters_)["k"] == pytest.approx(0.5, 1e-5)
    levels = tank.simulate(["2026-01-01", "2026-01-03"], [0], inputs={"inflow": 3})
    assert levels[1, 0] == pytest.approx(6 * (1 - np.exp(-1)), 1e-5)
    with pytest.warns(DataWarning, match="'inflow' is held at its last value after 2025-03-20"):
        assert tank.simulate(["2025-06-01"])[0, 0] == pytest.approx(2, 1e-5)

    tank.save(run := tmp_path / "run")
    (plan := tmp_path / "plan.csv").write_text("date,inflow\n2025-04-01,0\n2025-04-09,0\n")
    frame = formulant("simulate", run, "--inputs", plan, "--until", "2025-04-03").frame
    assert frame.date.iloc[-1] == "2025-04-03"
    assert frame.level.iloc[-1] == pytest.approx(2 * np.exp(-1), 1e-4)


def test_pickle_holds_no_inputs(tank):
    restored = pickle.loads(pickle.dumps(tank))
    with pytest.raises(InputError, match="no values of the input 'inflow'"):
        restored.simulate(["2025-03-05"])
    assert restored.equations_ == tank.equations_


def test_loaded_run_predicts_scores_and_reports(model, run, tmp_path):
    loaded, other = load(run), make_predation(0, (60, 15))
    assert loaded.equations_ == model.equations_
    assert_allclose(loaded.predict({"year": YEARS}), model.simulate(YEARS)[:, 0])
    assert loaded.score(other).measures["r2"] == model.score(other) > 0.95
    assert formulant("report", run, "--out", page := tmp_path / "report.html").status == 0
    assert all(title in page.read_text("utf-8") for title in ("Trajectory of prey", "Phase plane"))


def test_scipy_export_reproduces_simulation(model, tank):
    exec(model.export("scipy"), namespace := {})
    assert_allclose(namespace["simulate"](YEARS[3:]), model.simulate(YEARS[3:]), 1e-5)
    exec(tank.export("python"), namespace := {})
    levels = namespace["simulate"]([0, 2], [0], inputs={"inflow": lambda time: 3})
    assert levels[1, 0] == pytest.approx(6 * (1 - np.exp(-1)), 1e-5)


def test_latex_export_and_unsupported_format(model):
    assert r"\frac{\mathrm{d}\mathrm{prey}}{\mathrm{d}\mathrm{year}} &= " in model.export("latex")
    with pytest.raises(InputError, match="must be python, r or latex, got 'sql'"):
        model.export("sql")


@pytest.mark.consumers
def test_desolve_export_reproduces_simulation(model, tmp_path):
    call = "write.csv(formulant_simulate(1903:1935), row.names = FALSE)"
    (tmp_path / "main.R").write_text(model.export("desolve") + call)
    frame = pd.read_csv(io.StringIO(run_command("Rscript", "main.R", cwd=tmp_path)))
    assert_allclose(frame[["prey", "predators"]], model.simulate(YEARS[3:]), 1e-5)
