"""Every export of a formula with a value for each group, run by its real consumer."""

import numpy as np
import pytest
from export_consumers import CONSUMERS, compile_latex, run_export
from random_formulas import LABELS, MultiOutputModel

from formulant import Formula
from formulant.export import export
from formulant.formula.expression import Column, make_call
from formulant.formula.lookups import make_lookup

TEXT_LABELS = [label for label in LABELS if label != "NA"] + ["a*", "b"]
NUMBER_LABELS = list(map(str, range(1_000)))


def make_grouped_formula(labels):
    values = np.random.default_rng(0).lognormal(size=len(labels))
    lookup = make_lookup("g", labels, values, -1.25)
    return make_call("/", lookup, make_call("+", lookup, Column("x"))), values


@pytest.mark.parametrize(
    ("labels", "other_cells"), [(TEXT_LABELS, ["new", ""]), (NUMBER_LABELS, ["1234", ""])]
)
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_the_export_predicts_every_group(consumer, labels, other_cells, tmp_path):
    expression, values = make_grouped_formula(labels)
    step = 1 + len(labels) // 20
    cells = np.array([*labels[::step], *other_cells], dtype=object)
    x = np.linspace(2, 3, len(cells))
    outputs = run_export(consumer, MultiOutputModel([expression]), {"g": cells, "x": x}, tmp_path)
    row_values = np.array([*values[::step], -1.25, -1.25])
    np.testing.assert_allclose(np.array(outputs[0], float), row_values / (row_values + x), 1e-12)


@pytest.mark.consumers
@pytest.mark.parametrize("labels", [TEXT_LABELS, NUMBER_LABELS])
def test_the_latex_compiles(labels, tmp_path):
    formula = Formula(make_grouped_formula(labels)[0])
    compile_latex(f"\\[{export(formula, 'latex')}\\]", tmp_path)
