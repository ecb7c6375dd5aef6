import numpy as np
import pandas as pd
import pytest
from commands import formulant
from scipy.optimize import brentq

from formulant import FormulaRegressor, train
from formulant.errors import InputError

X = np.linspace(0, 10, 60)
NOISE = np.random.default_rng(0).normal(size=60)


def fit(relation, **columns):
    return train("fit", columns, relation=relation)


def test_standard_curve_is_inverted_with_its_band(write_csv):
    frame = pd.DataFrame({"conc": X, "signal": 10 * X / (2 + X) + 0.3 * NOISE})
    estimator = FormulaRegressor("signal = 10*conc/(2 + conc)").fit(frame[["conc"]], frame.signal)
    estimator.save("a.run")
    samples = write_csv(pd.DataFrame({"id": range(4), "signal": [5, 8, 12, np.nan]}))
    outputs = formulant("solve", "a.run", samples, "--level", 0.9).frame
    np.testing.assert_allclose(outputs.conc, [2, 8, np.nan, np.nan])
    assert outputs.flag.fillna("").tolist()[:2] == ["", ""]
    assert "no solution in range" in outputs.flag[2]
    assert outputs.flag[3] == "signal missing"

    def find_crossing(end, signal):
        return brentq(lambda x: estimator.predict_interval([[x]], 0.9)[end][0] - signal, 0, 100)

    for row, signal in enumerate([5, 8]):
        assert outputs.lower[row] == pytest.approx(find_crossing(1, signal))
        assert outputs.upper[row] == pytest.approx(find_crossing(0, signal))
    np.testing.assert_allclose(estimator.solve([5, 8], level=0.9)["upper"], outputs.upper[:2])


def test_target_near_plateau_has_unbounded_interval():
    outputs = fit("y = 10*(1 - exp(-x))", x=X, y=10 * (1 - np.exp(-X)) + 0.3 * NOISE).solve(9.9)
    assert outputs["x"] == pytest.approx(np.log(100))
    assert (outputs["upper"], outputs["flag"]) == (np.inf, "unbounded interval")


def test_several_solutions_are_flagged_and_poles_are_not_solutions():
    outputs = fit("y = (x - 4)^2", x=X, y=(X - 4) ** 2 + 0.1 * NOISE).solve([4, 25])
    np.testing.assert_allclose(outputs["x"], [2, 9])
    assert outputs["flag"].tolist() == ["several solutions in range", ""]
    outputs = fit("y = 3/(x - 4.1)", x=X, y=3 / (X - 4.1) + 0.01 * NOISE).solve([1, 0])
    np.testing.assert_allclose(outputs["x"], [7.1, np.nan])


def test_solution_is_precise_over_many_decades():
    x = np.geomspace(1e-12, 1e-3, 60)
    model = fit("log(y) = 2*x/(1e-9 + x)", x=x, y=np.exp(2 * x / (1e-9 + x) + 0.01 * NOISE))
    outputs = model.solve(np.e)
    assert outputs["x"] == pytest.approx(1e-9, rel=1e-9, abs=0)
    assert 0.9e-9 < outputs["lower"] < 1e-9 < outputs["upper"] < 1.1e-9


def test_other_inputs_come_from_each_row():
    model = fit("y = 2*a*b", a=X, b=X[::-1], y=2 * X * X[::-1] + NOISE)
    np.testing.assert_allclose(model.solve({"y": [12, 12], "B": [2, 3]}, "A")["a"], [3, 2])
    with pytest.raises(InputError, match="'a' or 'b'"):
        model.solve([12])
    with pytest.raises(InputError, match="got 'c'"):
        model.solve([12], "c")


def test_each_group_is_solved_on_its_curve():
    plates = np.tile([1, 2], 30)
    columns = {"x": X, "plate": plates, "y": plates * X + 0.01 * NOISE}
    model = train("fit", columns, relation="y = k*x", parameters="k", by="plate")
    outputs = model.solve({"y": [6, 6, 6], "plate": [1, 2, 3]})
    np.testing.assert_allclose(outputs["x"], [6, 3, 4], rtol=0.01)
    assert outputs["flag"][:2].tolist() == ["", ""]
    assert "plate unseen" in outputs["flag"][2]
