import numpy as np

from formulant.symbolic.alternatives import Alternative, find_disagreements, select_alternatives
from formulant.symbolic.model import ModelSpec
from formulant.tables import as_table


def test_alternatives_are_distinct_ties_in_order():
    excesses = {"1*x": 0.0, "x^2": 2.9, "x^3": 3.1, "1 + x": -1.0, "x + 1": 0.5}
    formulas = [Alternative(text, 1, excess) for text, excess in excesses.items()]
    selected = select_alternatives(formulas, "x", as_table({"x": [1.0, 2.0, 3.0]}))
    assert [item.formula for item in selected] == ["1 + x", "x^2"]


def test_disagreement_is_where_the_spread_is_largest():
    x, sites = np.linspace(1, 9, 9), list("ABCABCABC")
    table = as_table({"x": x, "site": sites, "y": x})
    spec = ModelSpec("y", table.build_schema())
    right_sides = ["x", 'x + (site == "B")*(x - 1)*(9 - x)']
    within, beyond = find_disagreements(spec, right_sides, table, ["x", "site"])
    assert (within.inputs, within.lowest, within.highest) == ({"x": 5, "site": "B"}, 5, 21)
    # The data are positive, so -1 is not proposed.
    assert (beyond.inputs, beyond.lowest, beyond.highest) == ({"x": 11, "site": "B"}, -9, 11)


def test_negligible_disagreement_beyond_data_is_omitted():
    x = np.linspace(-4, 4, 9)
    table = as_table({"x": x, "y": x})
    spec = ModelSpec("y", table.build_schema())
    (within,) = find_disagreements(spec, ["gauss(x)", "2*gauss(x)"], table, ["x"])
    assert (within.is_extrapolation, within.lowest, within.highest) == (False, 1, 2)
