"""`define`, `operators`, `max_nesting` and `require`, from the command to the stored run."""

import numpy as np
import pandas as pd
import pytest
from commands import formulant

from formulant import Formula, FormulaRegressor, load
from formulant.formula.expression import Apply, walk

HILL = "hill(u, n) = u^n/(1 + u^n)"
FRAME = pd.DataFrame(np.random.default_rng(0).uniform(0.2, 4, (150, 3)), columns=list("abc"))
NOISE = np.random.default_rng(1).normal(0, 0.01, len(FRAME))


def run_fit(tmp_path, target, *options, relation="y", columns="abc", work=150):
    FRAME[list(columns)].assign(y=target).to_csv(data := tmp_path / "data.csv", index=False)
    budget = ["--work", work, "--jobs", 1, "--overwrite"]
    return formulant("fit", data, relation, *options, *budget, "--json")


def list_formulas(document):
    texts = [entry["formula"] for entry in document["front"]] + document.get("members", [])
    return [Formula.parse(text) for text in texts]


def find_calls(expression, *names):
    return [n for n in walk(expression) if isinstance(n, Apply) and n.operator in names]


def test_a_defined_operator_is_found_stored_resumed_refitted_and_reported(tmp_path):
    target = 3 * FRAME.a**2.6 / (1.7**2.6 + FRAME.a**2.6) * FRAME.b
    document = run_fit(tmp_path, target + NOISE, "--define", HILL).json
    assert document["formula"].endswith(f" where {HILL}")
    run, data = tmp_path / "data.run", tmp_path / "data.csv"
    np.testing.assert_allclose(load(run).predict(FRAME), target, atol=0.02)
    predictions = formulant("predict", run, data, "--level", 0.9).frame
    np.testing.assert_allclose(predictions.upper - predictions.lower, 0.033, rtol=0.3)
    assert "hill(" in formulant("resume", run, "--work", 20, "--json").json["formula"]
    refitted = formulant("refit", run, data, "--out", tmp_path / "refit.run", "--json").json
    assert "hill(" in refitted["formula"]


def test_a_defined_operator_can_be_part_of_a_curve_or_a_template():
    target = 3 * FRAME.a**2.5 / (1.7**2.5 + FRAME.a**2.5)
    options = {"define": HILL, "work": 100, "n_jobs": 1, "random_state": 0}
    curve = FormulaRegressor("y = top*hill(a/K, n)", parameters="top,K,n", **options)
    values = [item["value"] for item in curve.fit(FRAME, target).parameters_]
    assert values == pytest.approx([3, 1.7, 2.5])
    template = FormulaRegressor("y = 3*hill(f(a, b), 2.5)", **options).fit(FRAME, target)
    np.testing.assert_allclose(template.predict(FRAME), target, rtol=1e-8)


@pytest.mark.parametrize("mode", [[], ["--ensemble"]])
def test_every_formula_obeys_the_constraints(tmp_path, mode):
    target = np.sin(2 * np.sin(FRAME.a)) + np.exp(-FRAME.b) + NOISE
    options = ["--operators", "default,-exp,-cos,-min", "--max-nesting", "sin=1", "--require", "c"]
    formulas = list_formulas(run_fit(tmp_path, target, *options, *mode).json)
    assert any(find_calls(formula.expression, "sin") for formula in formulas)
    for formula in formulas:
        assert "c" in formula.columns
        assert not find_calls(formula.expression, "exp", "cos", "min")
        for call in find_calls(formula.expression, "sin"):
            assert not find_calls(call.arguments[0], "sin")


def test_a_required_column_replaces_one_that_fits_slightly_better():
    frame = FRAME.assign(c=FRAME.a + NOISE / 3)
    regressor = FormulaRegressor(require=["C"], work=60, n_jobs=1, random_state=0)
    assert regressor.fit(frame, 2 * frame.a**2 + 30 * NOISE[::-1]).formula_.columns == ("c",)


def test_standard_curves_obey_the_constraints(tmp_path):
    target = 5 * np.exp(-np.exp(-2 * (FRAME.a - 1.5))) + NOISE
    assert run_fit(tmp_path, target, columns="a", work=30).json["name"] == "Gompertz"
    document = run_fit(tmp_path, target, "--max-nesting", "exp=1", columns="a", work=30).json
    for formula in list_formulas(document):
        for call in find_calls(formula.expression, "exp"):
            assert not find_calls(call.arguments[0], "exp")


def test_a_forbidden_sine_is_written_as_a_shifted_cosine(tmp_path):
    target = np.sin(FRAME.a + 0.3)
    formula = Formula.parse(
        run_fit(tmp_path, target, "--operators", "default,-sin").json["formula"]
    )
    assert not find_calls(formula.expression, "sin")
    assert formula.predict({"a": [-20, 30]}) == pytest.approx(np.sin([-19.7, 30.3]))


def test_the_search_finds_erf():
    target = Formula.parse("2*erf(0.8*a)*b").predict(FRAME)
    regressor = FormulaRegressor(operators="default,erf", work=150, n_jobs=1, random_state=0)
    assert str(regressor.fit(FRAME, target).formula_) == "2*b*erf(0.8*a)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--operators", "default,-sine"], "There is no operator 'sine'. Did you mean sin?"),
        (["--operators", "sin,-sin"], "--operators removes every operator"),
        (["--max-nesting", "sin"], "--max-nesting must be a list such as sin=1"),
        (["--max-nesting", "sin=0"], "set --operators default,-sin"),
        (["--max-nesting", "*=2"], "--max-nesting cannot limit *"),
        (["--require", "y"], "--require lists 'y', which is not an input"),
        (["--require", "b", "--ignore", "b"], "--require lists 'b', which is not an input"),
        (["--require", "a,b,c", "--max-size", "3"], "No formula was found that obeys --require"),
        (["--define", "g(u) = a*u"], "a is not an argument of g"),
    ],
)
def test_an_invalid_option_is_explained(tmp_path, options, message):
    result = run_fit(tmp_path, FRAME.a, *options, work=5)
    assert result.status == 2
    assert message in result.err
