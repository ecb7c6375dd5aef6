import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from export_consumers import CONSUMERS, execute_module, run_export
from scipy import stats

from formulant import FormulaRegressor, load, train
from formulant.errors import InputError

FIXTURES = Path(__file__).parents[1] / "runs" / "fixtures" / "format-1"
X = np.linspace(1, 10, 400)
NOISE = np.random.default_rng(3).normal(size=400)
NEW = pd.DataFrame({"x": [1.5, 5.0, 9.5]})


def fit(relation, data, **options):
    return train("fit", data, relation=relation, work=200, n_jobs=1, **options)


def compute_half_widths(model, data=NEW, **options):
    lower, upper = model.predict_interval(data, **options)
    return (upper - lower) / 2


def compute_linear_interval(design, y, new_design, level, interval):
    """Return the textbook interval of linear least squares."""
    coefficients, (squares,), *_ = np.linalg.lstsq(design, y)
    freedom = len(y) - design.shape[1]
    leverages = np.einsum("ij,jk,ik->i", new_design, np.linalg.inv(design.T @ design), new_design)
    deviations = np.sqrt(squares / freedom * (leverages + (interval == "run")))
    return stats.t.interval(level, freedom, new_design @ coefficients, deviations)


@pytest.mark.parametrize("interval", ["mean", "run"])
@pytest.mark.parametrize("level", [0.95, 0.8])
@pytest.mark.parametrize("relation", ["y = f0() + f1()*x", "y = 2.001 + 3.001*x"])
def test_constant_noise_gives_textbook_intervals(relation, level, interval):
    y = 2 + 3 * X + NOISE
    model = fit(relation, {"x": X, "y": y})
    expected = compute_linear_interval(np.vander(X, 2), y, np.vander(NEW.x, 2), level, interval)
    np.testing.assert_allclose(model.predict_interval(NEW, level, interval), expected, rtol=1e-6)


def test_few_rows_use_students_t():
    y = np.array([4.1, 5.2, 4.6, 5.9])
    lower, upper = fit("y = f0()", {"y": y, "x": X[:4]}).predict_interval(NEW, interval="mean")
    np.testing.assert_allclose([lower[0], upper[0]], stats.ttest_1samp(y, 0).confidence_interval())


@pytest.mark.parametrize("loss", ["squared", "relative", "log", "robust"])
def test_width_follows_proportional_noise(loss):
    model = fit("y = f0()*x^2", {"x": X, "y": 3 * X**2 * (1 + 0.05 * NOISE)}, loss=loss)
    np.testing.assert_allclose(compute_half_widths(model), 1.96 * 0.15 * NEW.x**2, rtol=0.12)


def test_poisson_width_follows_square_root_of_mean():
    counts = np.random.default_rng(0).poisson(10 * X)
    model = fit("y = 10.1*x", {"x": X, "y": counts}, loss="poisson")
    np.testing.assert_allclose(compute_half_widths(model), 1.96 * np.sqrt(10 * NEW.x), rtol=0.12)
    assert model.predict_interval({"x": [0.01]})[0] == 0


def test_robust_loss_excludes_outliers_from_noise():
    y = 2 + 3 * X + NOISE + 500 * (np.arange(400) % 50 == 7)
    model = fit("y = f0() + f1()*x", {"x": X, "y": y}, loss="robust")
    np.testing.assert_allclose(compute_half_widths(model), 1.96, rtol=0.1)


def test_log_left_side_is_transformed_back():
    log_y = 1 + 0.5 * X + 0.2 * NOISE
    model = fit("log(y) = f0() + f1()*x", {"x": X, "y": np.exp(log_y)})
    expected = compute_linear_interval(np.vander(X, 2), log_y, np.vander(NEW.x, 2), 0.95, "run")
    np.testing.assert_allclose(model.predict_interval(NEW), np.exp(expected), rtol=0.01)


def test_log_left_side_with_additive_noise_has_constant_width():
    model = fit("log(y) = f0() + f1()*x", {"x": X, "y": np.exp(2 + 0.2 * X) + 0.2 * NOISE})
    np.testing.assert_allclose(compute_half_widths(model), 1.96 * 0.2, rtol=0.2)


def test_bounds_stay_on_branch_of_transform():
    values, near_zero = 2 * X + 0.2 * NOISE, {"x": [0.01]}
    assert fit("sqrt(y) = 2*x", {"x": X, "y": values**2}).predict_interval(near_zero)[0] == 0
    lower, upper = fit("1/y = 2*x", {"x": X, "y": 1 / values}).predict_interval(near_zero)
    assert 0 < lower < 50 < upper == np.inf


@pytest.mark.parametrize("role", ["sigma", "weights"])
def test_precision_column_is_used_if_present(role, write_csv):
    sigma = np.random.default_rng(1).choice([0.2, 2.0], 400)
    exponent = {"sigma": 1, "weights": -2}[role]
    frame = pd.DataFrame({"x": X, "s": sigma**exponent, "y": 3 * X + sigma * NOISE})
    formulant("fit", write_csv(frame), "y = f0()*x", f"--{role}", "s", "--work", 200)
    new = NEW.assign(s=np.array([0.2, 2.0, np.nan]) ** exponent)
    predicted = formulant("predict", "data.run", write_csv(new, "new.csv"), "--level", 0.95).frame
    typical = np.sqrt(np.mean(sigma**2))
    expected = 2 * 1.96 * np.array([0.2, 2.0, typical])
    np.testing.assert_allclose(predicted.upper - predicted.lower, expected, rtol=0.15)
    assert predicted.flag.isna().all()
    without = formulant("predict", "data.run", write_csv(NEW, "new.csv"), "--level", 0.95).frame
    assert without.upper[2] == predicted.upper[2]
    module = execute_module(load("data.run").export("python", level=0.95))
    np.testing.assert_allclose(module["predict_all"](NEW)["upper"], without.upper)


def test_redundant_parameter_changes_nothing():
    data = {"x": X, "y": 6 * X + NOISE}
    np.testing.assert_allclose(
        fit("y = 2*x*3", data).predict_interval(NEW), fit("y = 6*x", data).predict_interval(NEW)
    )


def test_ill_conditioned_polynomial_keeps_precision():
    y = 5 + 0.5 * (X - 5) ** 2 + NOISE
    centered = fit("y = 17.5 - 5*x + 0.5*x^2", {"x": X, "y": y})
    shifted = fit("y = 2010017.5 - 2005*x + 0.5*x^2", {"x": X + 2000, "y": y})
    np.testing.assert_allclose(
        shifted.predict_interval(NEW + 2000, interval="mean"),
        centered.predict_interval(NEW, interval="mean"),
        rtol=1e-6,
    )


def test_sampled_rows_give_the_band_of_all_rows():
    x, noise = np.random.default_rng(0).normal(size=(2, 100_000))
    model = fit("y = 2*x", {"x": x, "y": 2 * x + noise})
    expected = 1.96 * NEW.x / np.sqrt(len(x))
    np.testing.assert_allclose(compute_half_widths(model, interval="mean"), expected, rtol=0.05)


def test_every_entry_of_front_has_intervals_in_command_and_estimator(write_csv):
    frame = pd.DataFrame({"x": X, "y": 3 * np.sqrt(X) + 0.1 * NOISE})
    estimator = FormulaRegressor(work=300, n_jobs=1, random_state=0).fit(frame[["x"]], frame.y)
    estimator.save("a.run", data=False)
    data = write_csv(frame)
    assert list(formulant("predict", "a.run", data).frame) == ["prediction", "flag"]
    for point in estimator.front_:
        outputs = formulant("predict", "a.run", data, "--pick", point.size, "--level", 0.9).frame
        assert list(outputs) == ["prediction", "lower", "upper", "flag"]
        assert frame.y.between(outputs.lower, outputs.upper).mean() > 0.8
        restored = pickle.loads(pickle.dumps(estimator.pick(point.size)))
        bounds = restored.predict_interval(frame[["x"]].to_numpy(), level=0.9)
        np.testing.assert_allclose(bounds, [outputs.lower, outputs.upper])


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_export_equals_predict(consumer, tmp_path):
    x = np.linspace(0, 10, 400)
    y = (1 + 9 / (1 + (x / 4) ** 0.8)) * (1 + 0.05 * NOISE)
    result = fit("log(y) = log(1.1 + 9/(1 + (x/4)^0.8))", {"x": x, "y": y}).result
    model, columns = result.with_intervals(0.9).model, {"x": [0.0, 2.0, 50.0, np.nan]}
    expected = list(model.calculation().evaluate(columns).values())
    assert np.isfinite(expected).sum() == 9
    exported = np.array(run_export(consumer, model, columns, tmp_path), float)
    np.testing.assert_allclose(exported, expected, rtol=1e-9)


def make_groups(sizes, seed=0):
    """Return lines with one slope and an intercept for each group, and their design matrix."""
    generator, codes = np.random.default_rng(seed), np.arange(len(sizes)).repeat(sizes)
    x, noise = generator.uniform(1, 10, len(codes)), generator.normal(size=len(codes))
    intercepts = generator.normal(0, 5, len(sizes))
    labels = [f"g{code}" for code in codes]
    frame = pd.DataFrame({"g": labels, "x": x, "y": intercepts[codes] + 2 * x + noise})
    return frame, np.column_stack([np.eye(len(sizes))[codes], x])


@pytest.mark.parametrize("interval", ["mean", "run"])
def test_groups_with_shared_parameter_match_dense_least_squares(interval):
    frame, design = make_groups([30, 5, 80, 200])
    shuffled = frame.sample(frac=1, random_state=0)
    model = fit("y = k*x + a", shuffled, parameters="k,a", by="g", shared="k")
    expected = compute_linear_interval(design, frame.y, design, 0.95, interval)
    np.testing.assert_allclose(
        model.predict_interval(frame, interval=interval), expected, atol=1e-5
    )


def test_new_and_sparse_groups_use_spread_between_groups():
    frame, _ = make_groups([10] * 200 + [1])
    model = fit("y = k*x + a", frame, parameters="k,a", by="g")
    new = pd.DataFrame({"g": ["new", "g200"], "x": frame.x.iloc[-1]})
    np.testing.assert_allclose(compute_half_widths(model, new), 1.96 * np.sqrt([26, 2]), rtol=0.15)


def test_refit_of_new_group_keeps_intervals_of_the_others(write_csv):
    frame, _ = make_groups([20] * 4)
    old, new = frame[frame.g != "g3"], frame[frame.g == "g3"]
    earlier = fit("y = k*x + a", old, parameters="k,a", by="g", out="a.run")
    assert formulant("refit", "a.run", write_csv(new), "--out", "b.run").status == 0
    model, alone = load("b.run"), fit("y = k*x + a", new, parameters="k,a")
    np.testing.assert_allclose(model.predict_interval(old), earlier.predict_interval(old))
    np.testing.assert_allclose(
        model.predict_interval(new, interval="mean"),
        alone.predict_interval(new, interval="mean"),
        atol=1e-5,
    )


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_grouped_export_equals_predict(consumer, tmp_path):
    result = fit("y = k*x + a", make_groups([8] * 3)[0], parameters="k,a", by="g").result
    model, columns = result.with_intervals().model, {"x": [2.0, 3.0], "g": ["g1", "new"]}
    expected = list(model.calculation().evaluate(columns).values())
    exported = np.array(run_export(consumer, model, columns, tmp_path), float)
    np.testing.assert_allclose(exported, expected, rtol=1e-9)


def test_predict_at_stored_level_does_not_import_scipy(write_csv):
    data = write_csv(pd.DataFrame({"x": X, "y": 2 * X + NOISE}))
    formulant("fit", data, "y = 2*x")
    command = ["-X", "importtime", "-m", "formulant", "predict", "data.run", data, "--level=0.95"]
    process = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert "lower" in process.stdout
    assert not any(name in process.stderr for name in ("scipy", "numba", "matplotlib"))


def test_run_without_covariance_points_to_refit():
    with pytest.raises(InputError, match="formulant refit"):
        load(FIXTURES / "fit").predict_interval(NEW)
    with pytest.raises(InputError, match="no more rows than constants"):
        fit("y = 2*x + 3", {"x": [1.0, 2.0], "y": [5.1, 7.2]}).predict_interval(NEW)


@pytest.mark.parametrize("options", [{"level": 95}, {"level": np.nan}, {"interval": "median"}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(InputError, match=f"`{next(iter(options))}` must be"):
        fit("y = 2*x", {"x": X, "y": X}).predict_interval(NEW, **options)
