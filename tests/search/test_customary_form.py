import numpy as np
import pytest

from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Column
from formulant.formula.parsing import parse_expression
from formulant.formula.printing import to_text
from formulant.symbolic.search import DEFAULT_OPERATORS
from formulant.symbolic.search.decoding import Decoder
from formulant.symbolic.search.kernels.layout import SUM, VARIABLE
from formulant.symbolic.search.tree import TreeNode, make_group, make_term

X, Y = 0, 1


def make_power(index, exponent, free=False):
    return TreeNode(VARIABLE, index, float(exponent), free)


def make_fraction(coefficient, *summands):
    return make_term(coefficient, make_group(summands, SUM, -1.0), free=coefficient != 1)


def decode_term(term, may_grow=True):
    decoder = Decoder({X: Column("x"), Y: Column("y")}, DEFAULT_OPERATORS, may_grow)
    return decoder.decode_tree(make_group([term]))


def make_saturation(constant, exponent, free=False):
    divisor = make_term(constant, make_power(X, -exponent, free), free=True)
    return make_fraction(5.0, make_term(1.0), divisor)


RECIPROCALS = [make_term(1.0, make_power(index, -1)) for index in (X, Y)]


@pytest.mark.parametrize(
    ("term", "normal_form", "expected"),
    [
        (make_saturation(88.0, 1), "5/(1 + 88/x)", "5*x/(88 + x)"),
        (make_saturation(0.0612345671, 1), "5/(1 + 0.0612345671/x)", "5*x/(0.0612345671 + x)"),
        (make_saturation(9.0, 2), "5/(1 + 9/x^2)", "5*x^2/(9 + x^2)"),
        (make_saturation(9.0, 1.7, free=True), "5/(1 + 9*x^-1.7)", "5/(1 + 9*x^-1.7)"),
        (make_fraction(1.0, *RECIPROCALS), "1/(1/x + 1/y)", "1/(1/x + 1/y)"),
        (
            make_term(6.28, make_power(X, 0.5), make_power(Y, -0.5), free=True),
            "6.28*sqrt(x)/sqrt(y)",
            "6.28*sqrt(x/y)",
        ),
    ],
)
def test_customary_form_keeps_values_and_domain(term, normal_form, expected):
    printed = decode_term(term)
    assert to_text(printed) == to_text(parse_expression(expected))
    x, y = (axis.ravel() for axis in np.meshgrid(*[[-2.5, 0.0, 0.3, 7.0]] * 2))
    before, after = (
        evaluate(e, {"x": x, "y": y}) for e in (parse_expression(normal_form), printed)
    )
    is_defined = np.isfinite(before)
    np.testing.assert_allclose(after[is_defined], before[is_defined], rtol=1e-12)


def test_longer_form_is_not_used_under_a_size_limit():
    assert to_text(decode_term(make_saturation(9.0, 2), may_grow=False)) == "5/(1 + 9/x^2)"
    assert to_text(decode_term(make_saturation(88.0, 1), may_grow=False)) == "5*x/(88 + x)"
