"""The Gaussian process that corrects a study's formulas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from export_consumers import CONSUMERS, run_export
from msgspec.structs import replace
from scipy.optimize import approx_fprime

from formulant import emulate, load
from formulant.emulation import gaussian_process
from formulant.emulation.gaussian_process import Kernel, fit_kernel
from formulant.emulation.space import Space
from formulant.tables import as_table

INPUTS = {"a": (0, 1), "b": {"range": (1, 100), "log": True}, "site": ["N", "S"], "unused": (0, 1)}


def simulate_bumps(a, b, site, unused):
    height = np.log10(b) / 2
    bumps = np.exp(-8 * (a - 0.3) ** 2 - 5 * (height - 0.7) ** 2) + np.sin(5 * a * height) / 3
    return bumps + 0.3 * (site == "S")


@pytest.fixture(scope="module")
def study():
    designs = Space.from_mapping(INPUTS).sample(60, np.random.default_rng(0))
    existing = pd.DataFrame(designs).assign(y=[simulate_bumps(**item) for item in designs])
    return emulate(
        simulate_bumps, INPUTS, 1, existing=existing, error=0.5, work=10, n_jobs=1, random_state=0
    )


@pytest.fixture(scope="module")
def unseen():
    return pd.DataFrame(Space.from_mapping(INPUTS).sample(200, np.random.default_rng(1)))


def test_correction_fits_what_formulas_miss(study, unseen):
    truth, model = simulate_bumps(**unseen), study.model
    outputs = model.what_if(dict(unseen))
    uncorrected = replace(model, correction=None).what_if(dict(unseen))["prediction"]
    assert np.std(outputs["prediction"] - truth) < 0.02 < np.std(uncorrected - truth) / 3
    assert truth.between(outputs["lower"], outputs["upper"]).mean() > 0.85
    assert model.correction.input_names == ["a", "b", "site"]
    assert "plus a Gaussian process of" in " ".join(str(study).split())


def test_shared_and_exported_study_predicts_equally_without_rows(study, unseen):
    study.save("shared", data=False)
    expected = study.predict(unseen)
    np.testing.assert_array_equal(load("shared").predict(unseen), expected)
    code, namespace = formulant("export", "shared", "--to", "python").out, {}
    exec(code, namespace)
    exported = namespace["predict_all"](unseen)
    np.testing.assert_allclose(exported["prediction"], expected, atol=1e-8)
    text = code + Path("shared/result.json").read_text("utf-8")
    # The least value of an input is the start of its range.
    assert not any(str(a) in text for a in np.sort(study.table["a"])[1:])


@pytest.mark.consumers
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_every_export_of_a_corrected_study_equals_predict(consumer, study, unseen, tmp_path):
    rows = unseen[:20]
    exported = run_export(consumer, study.model, as_table(rows).columns, tmp_path)
    outputs = study.model.what_if(dict(rows))
    expected = [outputs[name] for name in ("prediction", "lower", "upper")]
    np.testing.assert_allclose(np.array(exported[:3], float), expected, atol=1e-8)


def test_exact_formula_gets_no_correction():
    x = np.linspace(1, 2, 20)
    study = emulate(
        print, {"x": (1, 2)}, 1, existing={"x": x, "y": 3 / x}, error=0.1, work=40, random_state=0
    )
    assert study.model.correction is None


def test_noisy_law_gets_no_correction():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, 60)
    existing = {"x": x, "y": 3 * x + rng.normal(0, 0.1, 60)}
    study = emulate(print, {"x": (1, 2)}, 1, existing=existing, error=0.5, work=10, random_state=0)
    assert study.model.correction is None


def test_terms_at_points_give_kriging_predictor():
    rng = np.random.default_rng(0)
    points, values, new = rng.random((12, 2)), rng.random((12, 1)), rng.random((5, 2))
    kernel = Kernel(np.array([0.3, 0.5]), np.array([0.9, 0.4]), 0.01)
    system = np.block(
        [[kernel.compute_observed_covariance(points), np.ones((12, 1))], [np.ones(12), 0]]
    )
    multipliers = np.linalg.solve(system, np.r_[kernel.compute_covariance(points, new), [[1] * 5]])
    intercepts, weights = kernel.fit_terms(points, values, points)
    predictions = intercepts + kernel.compute_covariance(new, points) @ weights
    np.testing.assert_allclose(predictions, multipliers[:-1].T @ values, atol=1e-5)


def test_kernel_optimizer_stops_at_the_time_limit(monkeypatch):
    minimize, iteration_counts = gaussian_process.minimize, []

    def minimize_and_record(*arguments, **options):
        iteration_counts.append((solution := minimize(*arguments, **options)).nit)
        return solution

    monkeypatch.setattr(gaussian_process, "minimize", minimize_and_record)
    points = np.random.default_rng(0).random((20, 2))
    for max_seconds in (0, np.inf):
        fit_kernel(points, np.sin(5 * points[:, 0]), max_seconds)
    assert iteration_counts[0] == 1 < iteration_counts[1]


def test_likelihood_gradient_matches_finite_differences(monkeypatch):
    minimize = gaussian_process.minimize

    def check_and_minimize(compute_loss, start, **options):
        expected = approx_fprime(start, lambda x: compute_loss(x)[0], 1e-6)
        np.testing.assert_allclose(compute_loss(start)[1], expected, atol=1e-3)
        return minimize(compute_loss, start, **options)

    monkeypatch.setattr(gaussian_process, "minimize", check_and_minimize)
    rng = np.random.default_rng(0)
    points = rng.random((60, 2))
    kernel = fit_kernel(points, np.sin(6 * points[:, 0]) + rng.normal(0, 0.01, 60))
    assert (kernel.amplitudes > 0).tolist() == [True, False]
