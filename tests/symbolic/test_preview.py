"""The formulas that are shown while the kernels compile."""

import numpy as np
import pytest
from commands import formulant

from formulant.runs import RunContext
from formulant.symbolic import training
from formulant.symbolic.config import FitConfig
from formulant.tables import read_table


@pytest.fixture
def imitate_compilation(monkeypatch):
    def prepare_kernels(on_compile):
        if on_compile:
            on_compile()

    return lambda: monkeypatch.setattr(training, "prepare_kernels", prepare_kernels)


def test_first_checkpoint_has_the_fitted_power_law(frame, write_csv, imitate_compilation):
    table = read_table(write_csv(frame.assign(y=2 * frame.a**1.7 / frame.b**0.4)))
    imitate_compilation()
    results = []
    search = training.prepare_fit(table, FitConfig(relation="y", work=1))
    search.run(RunContext(1, lambda build_result: results.append(build_result())))
    assert results[0].effort.work == 0
    np.testing.assert_allclose(results[0].model.predict(table)["prediction"], table["y"], rtol=1e-4)


@pytest.mark.parametrize(
    "arguments", [["y"], ["y = f1(a) + f2(b)"], ["kind"], ["y", "--loss", "absolute"]]
)
def test_result_does_not_depend_on_the_preview(frame, write_csv, imitate_compilation, arguments):
    kinds = np.where(frame.a > 2, "p", np.where(frame.b > 2, "q", "r"))
    path = write_csv(frame.assign(y=np.sin(frame.a) - frame.b, kind=kinds))
    command = "fit", path, *arguments, "--work", 10, "--seed", 0, "--json"
    expected = formulant(*command).json["front"]
    imitate_compilation()
    assert formulant(*command).json["front"] == expected
