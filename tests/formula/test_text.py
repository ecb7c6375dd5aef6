import pickle
import random

import numpy as np
import pytest
from random_formulas import NAMES, TEXT_NAME, make_random_columns, make_random_expression

from formulant import Formula
from formulant.formula.expression import Column, Label, Number, make_call
from formulant.formula.parser import MAX_DEPTH


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("2.50 * x**2.0+sin( w )", "2.5*x^2 + sin(w)"),
        ("((a+b))+(c*d)", "a + b + c*d"),
        ("a-(b-c)", "a - (b - c)"),
        ("a/(b*c)", "a/(b*c)"),
        ("-(x^2)", "-x^2"),
        ("(-2)^x", "(-2)^x"),
        ("a^(b^c)", "a^b^c"),
        ("(a^b)^(-c)", "(a^b)^-c"),
        ("0.00000010*x + 1E30", "1e-7*x + 1e30"),
        ("3*('A' == site)", '3*(site == "A")'),
        ("Ln(x) − 2×y ≥ +1", "log(x) - 2*y >= 1"),
        ("exp*exp(lambda)", "`exp`*exp(lambda)"),
        ("`x` + `yield %` + µ", "x + `yield %` + µ"),
        ("pi*`pi`", "3.141592653589793*`pi`"),
    ],
)
def test_printing_is_minimal(text, printed):
    assert str(Formula.parse(text)) == printed


@pytest.mark.parametrize("text", ["-x^2", "2^-x^2", "x^y^2", "-2^2*x", "x - y - 1", "x/y/2*-x + 1"])
def test_precedence_is_pythons(text):
    values = {"x": 1.3, "y": 0.7}
    assert Formula.parse(text).predict(values) == pytest.approx(
        eval(text.replace("^", "**"), dict(values))
    )


def test_random_formulas_round_trip_with_identical_predictions():
    rng = np.random.default_rng(0)
    columns = make_random_columns(rng, 20)
    for _ in range(200):
        formula = Formula(make_random_expression(rng, 4))
        for names in (None, [*NAMES, TEXT_NAME]):
            restored = Formula.parse(str(formula), names)
            assert str(restored) == str(formula)
            np.testing.assert_array_equal(restored.predict(columns), formula.predict(columns))


def test_any_name_label_and_number_round_trips():
    rng = random.Random(0)
    letters = [*"ax1_e`'\"\\nu “\n\0\x1b\x85\u202e\U000e0001²½٣µ\u0301😀", "\\x41", "inf"]
    for _ in range(1000):
        name, label = ("".join(rng.choices(letters, k=rng.randrange(5))) for _ in range(2))
        number = Number(rng.uniform(-1, 1) * 10.0 ** rng.randint(-320, 308))
        formula = Formula(make_call("*", make_call("==", Column(name), Label(label)), number))
        assert Formula.parse(str(formula)) == formula
        assert str(formula).isprintable()


def test_the_deepest_formula_can_be_compared_and_pickled():
    formula = Formula.parse("+".join(["x"] * MAX_DEPTH))
    restored = pickle.loads(pickle.dumps(formula))
    assert restored == formula
    assert hash(restored) == hash(formula)
    assert restored.predict({"x": [1]}) == [MAX_DEPTH]


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("2.5*x0^2/(a + gamma)", r"\frac{2.5 \, x_{0}^{2}}{a + \gamma}"),
        ("(a/b)^2*3e-7", r"\left(\frac{a}{b}\right)^{2} \cdot \left(3 \times 10^{-7}\right)"),
        ("a*-b - sqrt(µ)", r"a \, \left(-b\right) - \sqrt{\mu}"),
        (r"`yield %` + `\\input{x}`", r"\mathrm{yield\ \%} + \mathrm{{\backslash}input\{x\}}"),
    ],
)
def test_latex(text, latex):
    formula = Formula.parse(text)
    assert formula.to_latex() == latex
    assert latex in formula._repr_latex_()
