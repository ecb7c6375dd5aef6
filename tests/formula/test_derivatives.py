import numpy as np
import pytest

from formulant.formula.derivatives import build_gradient
from formulant.formula.evaluation import evaluate, evaluate_all
from formulant.formula.expression import Column, make_call
from formulant.formula.operators import OPERATORS
from formulant.formula.parsing import parse_expression

ARITIES = [(name, item.arity) for name, item in OPERATORS.items()] + [("median", 3), ("median", 4)]


@pytest.mark.parametrize(("name", "arity"), ARITIES)
def test_gradient_matches_central_differences(name, arity):
    columns = dict(zip("abcd", np.random.default_rng(0).uniform(0.1, 0.9, (4, 20)), strict=True))
    variables = list(map(Column, columns))[:arity]
    expression = make_call(name, *variables)
    gradient = evaluate_all(build_gradient(expression, variables), columns)
    for variable, derivative in zip(variables, gradient, strict=True):
        below, above = (
            evaluate(expression, columns | {variable.name: columns[variable.name] + step})
            for step in (-1e-6, 1e-6)
        )
        np.testing.assert_allclose(derivative, (above - below) / 2e-6, rtol=1e-6, atol=1e-8)


def test_gradient_of_hill_curve_takes_its_limit_at_zero_dose():
    expression = parse_expression("a + (1 - a)/(1 + (x/k)^n)")
    gradient = build_gradient(expression, [Column(name) for name in "akn"])
    values = evaluate_all(gradient, {"x": [0.0, 2.0], "a": 0.2, "k": 2.0, "n": 0.5})
    np.testing.assert_allclose(values, [[0, 0.5], [0, 0.05], [0, 0]], atol=1e-15)
