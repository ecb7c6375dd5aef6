import random

import numpy as np
import pytest

from formulant import Formula
from formulant.errors import InputError
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Column, Unknown, find_time_terms
from formulant.formula.printing import to_text
from formulant.formula.relation import Relation

COLUMNS = ["y", "a", "b", "t", "N", "n1", "Depth", "yield %", "T (°C)", "T", "µ", "2019", "x-ray"]


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("y", "y"),
        ("  Yield % ", "`yield %`"),
        ("2019", "`2019`"),
        ("depth > 250000", "Depth > 250000"),
        ("y=f0()*a/(f1()+b)", "y = f0()*a/(f1() + b)"),
        ("y = a*F(b)/f(n)", "y = a*f(b)/f(N)"),
        (
            "log(yield %) = f(t (°c)*μ, x-ray-1, T)",
            "log(`yield %`) = f(`T (°C)`*µ, `x-ray` - 1, T)",
        ),
        ("D(y, t, 2) = f(y, D(y,t,1))", "D(y, t, 2) = f(y, D(y, t))"),
        ("y = f(delay(y, 1), sma(a*b, 7))", "y = f(delay(y, 1), sma(a*b, 7))"),
        ("y = f(wma(delay(y, 1), 3), smm(a, 3))", "y = f(wma(delay(y, 1), 3), smm(a, 3))"),
    ],
)
def test_relation_parses_to_canonical_text(text, printed):
    relation = Relation.parse(text, COLUMNS)
    assert str(relation) == printed
    assert Relation.parse(printed, COLUMNS) == relation


def test_link_is_separated_from_template():
    relation = Relation.parse("y = step(f(a, b))")
    assert (relation.link, relation.template) == ("step", Unknown("f", (Column("a"), Column("b"))))
    assert Relation.parse("y = 2*logistic(f(a))").link is None


def test_only_outermost_time_terms_are_listed():
    relation = Relation.parse("y = f(sma(delay(a, 1), 3), D(b, t)) + D(b, t)")
    assert list(map(to_text, find_time_terms(relation.right))) == ["sma(delay(a, 1), 3)", "D(b, t)"]


def test_the_target_is_the_column_that_is_not_an_input():
    assert Relation.parse("a*y = f(a)").target == "y"
    assert Relation.parse("D(y, t) = f(y)").target == "y"


@pytest.mark.parametrize(
    "left",
    [
        "y", "log(y)", "exp(-y)", "sqrt(1 - y)", "log(y + 2)/log(10)", "1/y", "a*y - 3", "2 + y/a",
        "(y - 0.5)^3", "(y - 0.5)^-1", "y^1.5", "10^y", "logistic(y)", "tanh(y)", "asin(y)",
        "acos(y)", "atan(y)", "y - delay(y, 1)", "log(y/(1 - y))",
    ],
)  # fmt: skip
def test_solving_the_left_side_recovers_the_target(left):
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(0.1, 0.9, 20) for name in ("y", "a", "delay(y, 1)")}
    relation = Relation.parse(f"{left} = f(a)")
    columns["fitted"] = evaluate(relation.left, columns)
    target = columns.pop("y")
    np.testing.assert_allclose(evaluate(relation.solve(Column("fitted")), columns), target)


def test_an_odd_root_of_zero_is_zero():
    assert evaluate(Relation.parse("y^3").solve(Column("v")), {"v": [0, -8]}).tolist() == [0, -2]


@pytest.mark.parametrize(
    "left", ["y^2", "abs(y)", "sin(y)", "y + log(y)", "y > 1", "0*y", "D(y, t)", "delay(y, 1)"]
)
def test_non_invertible_left_side_is_not_solved(left):
    assert Relation.parse(f"{left} = f(a)").solve(Column("a")) is None


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("y = f(a, @dept)", "no column dept. Did you mean Depth"),
        ("y = f(@zzz)", "The columns are: y, a"),
        ("y = @sine(a)", "Did you mean sin"),
        ("y = @g(a)", "no function g"),
        ("y = @a(b + 1)", r"write a\*"),
        ("y = 2@a", "an operator such as"),
        ("y = @f(a", "never closed"),
        ("y = f(a)@)", "never opened"),
        ("y = f(a,@)", "must come here"),
        ("y = @", "must come here"),
        ("@", "must come here"),
        ("y = a @= b", "write =="),
        ("y = 1@,5*a", "Decimals"),
        ("y = a @$ b", "no meaning"),
        ("y = @`a", "never closed"),
        ('y = f(@"Depth")', "backticks"),
        ("y = @min(a)", "takes 2 arguments, got 1"),
        ("y = 0 < a @< 1", "do not chain"),
        ("y = @1e999", "too large"),
        ("y = @f", "is a function"),
        ("y = f(a) + @f(a, b)", "f has 1 argument where first used"),
        ("@f(y) = a", "go on the right"),
        ("@1 = f(a)", "must name the column"),
        ("log(y) = f(a, @y)", "cannot be an input"),
        ("y = f(sma(@y, 3))", r"delay\(y, 1\)"),
        ("y = f(@delay(a, -1))", "a positive integer"),
        ("y = f(@D(a, t, 3))", r"D\(x, t, 2\)"),
        ("y = delay(@f(a), 1)", "cannot occur inside"),
        ("y = @__import__('os').system('true')", "no function"),
    ],
)
def test_syntax_error_shows_its_position(marked, message):
    with pytest.raises(InputError, match=message) as raised:
        Relation.parse(marked.replace("@", ""), COLUMNS)
    heading, _, caret = str(raised.value).split("\n")
    assert heading.startswith(f"Character {marked.index('@') + 1}:")
    assert caret == " " * (2 + marked.index("@")) + "^"


def test_names_that_differ_only_in_case_must_be_typed_exactly():
    assert Relation.parse("Ab", ["Ab", "AB"]).target == "Ab"
    with pytest.raises(InputError, match="could be Ab or AB"):
        Relation.parse("ab", ["Ab", "AB"])


def test_a_formula_has_no_unknowns():
    with pytest.raises(InputError, match="unknown function"):
        Formula.parse("f(x)")


@pytest.mark.parametrize(
    "text", ["(" * 9999, "-" * 9999, "sin(" * 9999, "a+" * 9999, "a^" * 9999, "a" * 10**6], ids=len
)
def test_excessive_length_or_nesting_raises_a_short_error(text):
    with pytest.raises(InputError, match=r"levels deep|the limit is") as raised:
        Relation.parse(text, COLUMNS)
    assert len(str(raised.value)) < 300


def test_fuzzed_text_parses_or_raises_input_error():
    rng = random.Random(0)
    words = [*COLUMNS, *"()(),,+-*/^=<>!`\"'\\. \n\0é", "==", "1", "2.5e3", "nan", '"A"', "\\U9"]
    words += ["f(", "f0()", "sin(", "if(", "median(", "D(", "delay(", "step(", "\\Uffffffff"]
    seeds = ["y = f0 ( a ) * D ( b , t , 2 ) + ( N == 'A' )", "log ( y ) = - a ^ min ( 2 , b )"]
    accepted = 0
    for _ in range(4000):
        parts = rng.choice(seeds).split()
        for _ in range(rng.choice([1, 1, 2, 10])):
            index = rng.randrange(len(parts) + 1)
            parts[index : index + rng.randrange(2)] = rng.choices(words, k=rng.randrange(3))
        try:
            relation = Relation.parse(rng.choice(["", " "]).join(parts), COLUMNS)
        except InputError:
            continue
        accepted += 1
        assert str(Relation.parse(str(relation), COLUMNS)) == str(relation)
        relation.solve(Column("a"))
    assert accepted > 300
