"""`fit "D(x, t) = ..."` is fitted to the integrated trajectory."""

import numpy as np
import pandas as pd
import pytest
from commands import formulant
from trajectories import get_values, make_predation

from formulant import FormulaRegressor


@pytest.mark.parametrize("separator", ["column", "blank row"])
def test_exact_decay_gives_one_term(separator, tmp_path):
    times, has_column = np.linspace(0, 6, 25), separator == "column"
    blocks = [
        "".join(
            f"{t:.6g},{start * np.exp(-0.75 * t):.6g}{f',e{start}' * has_column}\n" for t in times
        )
        for start in (9, 4, 15)
    ]
    text = f"t,c{',flask' * has_column}\n" + ("" if has_column else "\n").join(blocks)
    (data := tmp_path / "decay.csv").write_text(text)
    options = ["--work", 100, "--jobs", 1, "--json", *["--series", "flask"] * has_column]
    summary = formulant("fit", data, "D(c, t) = f(c)", *options).json
    assert summary["formula"] == "-0.75*c"
    assert summary["validation"]["rmse"] < 1e-4


def test_yearly_samples_do_not_shrink_rates():
    frame = make_predation(noise=0.02)
    relation = "D(predators, year) = f0()*prey*predators - f1()*predators"
    model = FormulaRegressor(relation=relation, random_state=0)
    model.fit(frame[["year", "prey"]], frame.predators)
    assert get_values(model.parameters_) == pytest.approx({"f0": 0.02, "f1": 0.8}, rel=0.05)
    assert model.predict(pd.DataFrame({"year": [0], "prey": [0], "predators": [1]})) < -0.75
