"""A value for each group: parsing, printing and evaluation of `lookup`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from random_formulas import LABELS

from formulant import Formula
from formulant.errors import InputError
from formulant.formula.lookups import bind_group_values, make_lookup
from formulant.formula.printing import to_text
from formulant.formula.relation import Relation

TEMPLATE = Relation.parse("y = f0()*x/(f1() + x)").right
NUMBERED = Formula.parse('lookup(g, "1": 10, "2": -2.5e1, "007": 7, "2.5": 3, 0.5)')


def test_a_parameter_becomes_a_lookup_only_where_it_varies():
    right = bind_group_values(TEMPLATE, "my g", ["a", "b"], {"f0": [2, 3.5]}, {"f0": 2.75, "f1": 4})
    assert to_text(right) == 'lookup(`my g`, "a": 2, "b": 3.5, 2.75)*x/(4 + x)'


@pytest.mark.parametrize(
    "cells",
    [
        [1, 2, 7, 2.5, 9, None],
        np.array([1, 2, 7, 2.5, 9, np.nan]),
        ["1", "2", "007", "2.5", "9", ""],
        np.array(["1", "2", "007", "2.5", "9", ""]),
        pd.Series([1, 2, 7, 2.5, 9, None], dtype="Float64"),
        pd.Series(["1", "2", "007", "2.5", "9", None], dtype="category"),
    ],
)
def test_numbers_and_text_select_the_same_groups(cells):
    assert NUMBERED.predict({"g": cells}).tolist() == [10, -25, 7, 3, 0.5, 0.5]


def test_booleans_and_long_integers_are_labels():
    flags = Formula.parse('lookup(g, "false": 1, "true": 2, 0)')
    assert flags.predict({"g": np.array([True, False])}).tolist() == [2, 1]
    ids = Formula.parse('lookup(g, "9007199254740993": 1, "9007199254740992": 2, 0)')
    assert ids.predict({"g": np.array([2**53 + 1, 2**53])}).tolist() == [1, 2]


def test_any_label_survives_printing_and_pickling():
    formula = Formula(make_lookup("g", LABELS, range(len(LABELS)), -1))
    assert Formula.parse(str(formula)) == formula == pickle.loads(pickle.dumps(formula))
    assert formula.predict({"g": list(LABELS)}).tolist() == list(range(len(LABELS)))


def test_the_group_count_is_not_limited_by_the_parser():
    rng = np.random.default_rng(0)
    values = {"f0": rng.normal(size=20_000), "f1": rng.uniform(1, 2, 20_000)}
    labels = list(map(str, range(20_000)))
    right = bind_group_values(TEMPLATE, "g", labels, values, {"f0": 0, "f1": 1})
    formula = Formula.parse(to_text(right))
    groups, x = rng.integers(20_000, size=50_000), rng.uniform(size=50_000)
    expected = values["f0"][groups] * x / (values["f1"][groups] + x)
    np.testing.assert_array_equal(formula.predict({"g": groups, "x": x}), expected)
    assert formula.columns == ("g", "x")


def test_sympy_evaluates_a_lookup():
    expression = Formula.parse('lookup(g, "a": 2, "b": 3.5, 1)*x').to_sympy()
    predict = sympy.lambdify(sympy.symbols("g x"), expression)
    assert predict(np.array(["b", "a", "c"]), 2.0).tolist() == [7, 4, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('lookup(g, "a": 1)', "with the default value last"),
        ("lookup(g, 1)", "with the default value last"),
        ('lookup(g + 1, "a": 1, 2)', "with the default value last"),
        ('lookup(g, "a": x, 2)', "with the default value last"),
        ('lookup(g, "a": 1, x)', "with the default value last"),
        ('lookup(g, "a": 1, "a": 2, 3)', "occurs twice"),
        ('lookup(g, "": 1, 3)', "empty label"),
        ('lookup(g, "a": 1e999, 3)', "too large"),
        ('max("a": 1, 2)', "must come here"),
    ],
)
def test_an_invalid_lookup_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Formula.parse(text)
