"""Every export, run by its real consumer, gives what the model itself gives."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from export_consumers import CONSUMERS, compile_latex, execute_module, run_export
from random_formulas import (
    LABELS,
    NAMES,
    TEXT_NAME,
    MultiOutputModel,
    make_random_columns,
    make_random_expression,
)

from formulant import Formula
from formulant.export import export
from formulant.formula.evaluation import evaluate_all, get_operands
from formulant.formula.expression import Column, Label, Number, iter_postorder, make_call
from formulant.formula.operators import OPERATORS
from formulant.symbolic.classification_model import MulticlassFormula
from formulant.symbolic.model import ModelSpec
from formulant.tables import as_table

COLUMNS = make_random_columns(np.random.default_rng(0), 40)
X, N, OTHER = (Column(name) for name in NAMES[:3])


def make_formulas():
    rng = np.random.default_rng(1)
    every_operator = [make_call(name, *[X, N, OTHER][: o.arity]) for name, o in OPERATORS.items()]
    edge_cases = [
        "-x^2",
        "(-x)^2",
        "N/2",
        "1/2*x",
        "N/N/N",
        "2^-N",
        "x - -2",
        "N^N^0.5",
        "(N>1)/2",
        "7",
    ]
    edge_cases += [
        "(N>1)/((N>1) + (N>0))",
        "logistic(1000*x)",
        "1e-30*x",
        "1e30*x",
        "N == 2",
        "N <= 2",
    ]
    edge_cases += ["gauss(100*x)", "step(N - 2)", "min(x, 0.5)", "fill(2, x)", "atan(1e50*x)"]
    edge_cases += ["(x - 1)^3", "x^0.5", "(N - 1)^-1", "1.00000001*x - N/1.00000002"]
    definitions = "hill(u, n) = u^n/(1 + u^n), cap(σ, _) = min(2, hill(abs(σ), 2) + erf(_))"
    calls = ["hill(x/3, 2.5)", "cap(hill(N, x), 1)", "cap(2, 0.5)"]
    edge_cases += ["erf(1e-9*x)", "erf(9*x)", *(f"{call} where {definitions}" for call in calls)]
    random = [make_random_expression(rng, 4) for _ in range(80)]
    return MultiOutputModel(
        every_operator + [Formula.parse(text).expression for text in edge_cases] + random
    )


def make_classifier():
    probability = make_call(
        "logistic", make_call("-", make_call("*", 2.5, make_call("fill", X, 0.3)), OTHER)
    )
    return MultiOutputModel(
        [make_call(">", probability, 0.5), make_call("-", 1, probability), probability], LABELS[2:4]
    )


def make_rule_set():
    outcome = make_call("missing", X)
    for number in range(40):
        test = make_call(">", Column(NAMES[number % len(NAMES)]), 1.8)
        site = make_call("!=", Column(TEXT_NAME), Label(LABELS[number % len(LABELS)]))
        condition = make_call("*", make_call("fill", test, number % 2), make_call("fill", site, 0))
        outcome = make_call("if", condition, number % len(LABELS), outcome)
    return MultiOutputModel([outcome], LABELS)


def make_ensemble():
    rng = np.random.default_rng(2)
    members = [make_random_expression(rng, 3, operators=("sin", "fill", "tanh")) for _ in range(6)]
    center = make_call("median", *members)
    spread = make_call(
        "median", *(make_call("abs", make_call("-", member, center)) for member in members[1:])
    )
    ends = [center, make_call("-", center, spread), make_call("+", center, spread)]
    return MultiOutputModel([make_call("min", make_call("max", end, -1), 1.5) for end in ends])


def make_long_formula():
    total = nested = X
    for number in range(60):
        total = make_call("+", total, make_call("*", number / 7, N))
        nested = make_call("sin", make_call("+", 1, nested))
    return MultiOutputModel([make_call("-", total, nested)])


@cache
def compute_expected(make):
    """The model, its outputs, and the rows where these do not depend on rounding."""
    model = make()
    expected = evaluate_all(model.outputs, COLUMNS)
    perturbed = {
        name: values if name in (TEXT_NAME, N.name) else values * (1 + 1e-11)
        for name, values in COLUMNS.items()
    }
    stable = []
    for output, values in zip(model.outputs, expected, strict=True):
        nodes = iter_postorder([output], get_operands)
        parts = dict(zip(map(id, nodes), evaluate_all(nodes, COLUMNS), strict=True))
        rows = np.isclose(evaluate_all([output], perturbed)[0], values, 1e-8, 0, equal_nan=True)
        for node in nodes:
            if getattr(node, "operator", "") == "^":  # languages disagree on 0^0, 1^NaN and NaN^0
                base, exponent = (parts[id(part)] for part in node.arguments)
                rows &= ((base != 1) | (exponent == exponent)) & (exponent != 0)
        stable.append(rows)
    assert np.mean(stable) > 0.9
    assert np.isfinite(expected).mean() > 0.4
    return model, expected, stable


def simplifies_missing_value_away(expression):
    """SymPy takes x/x for 1 even where x is missing, and exp(log(x)) for x where it is negative."""
    formula = Formula(expression)
    tree = formula.to_sympy()
    lost_columns = set(formula.columns) - {symbol.name for symbol in tree.free_symbols}
    return bool(lost_columns) or str(tree).count("log(") < str(formula).count("log(")


@pytest.mark.parametrize(
    "make", [make_formulas, make_classifier, make_rule_set, make_ensemble, make_long_formula]
)
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_the_export_equals_the_model(consumer, make, tmp_path):
    model, expected, stable = compute_expected(make)
    outputs = run_export(consumer, model, COLUMNS, tmp_path)
    if model.labels:
        outputs[0] = [None if label is None else model.labels.index(label) for label in outputs[0]]
    mismatches = []
    for expression, actual, expected_values, rows in zip(
        model.outputs, outputs, expected, stable, strict=True
    ):
        if (
            consumer == "sympy"
            and make is make_formulas
            and simplifies_missing_value_away(expression)
        ):
            continue
        actual = np.array(actual, dtype=float)
        if consumer == "excel":  # an infinite result is an error value
            expected_values = np.where(np.isinf(expected_values), np.nan, expected_values)
        if consumer == "sympy":  # reordered factors can change the sign of a zero, and so of a pole
            rows = rows & (np.isfinite(actual) | np.isfinite(expected_values))
        rows = rows & ~np.isclose(actual, expected_values, rtol=1e-9, atol=1e-40, equal_nan=True)
        if rows.any():
            mismatches.append(
                (str(Formula(expression))[:200], actual[rows][:2], expected_values[rows][:2])
            )
    assert not mismatches, "\n".join(map(str, mismatches))


@pytest.mark.parametrize("consumer", [name for name in CONSUMERS if name != "onnx"])
def test_a_constant_has_a_value_for_each_row(consumer, tmp_path):
    outputs = run_export(consumer, MultiOutputModel([Number(2.5)]), COLUMNS, tmp_path)
    assert np.array(outputs, dtype=float).tolist() == [[2.5] * 40]


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_tied_classes_resolve_to_the_first(consumer, tmp_path):
    odds = np.array([*product([-800.0, 0.1, 0.3], repeat=4), [0.3, np.nan, 0.1, 0.1]])
    columns, labels = dict(zip("abcd", odds.T.copy(), strict=True)), ("w", "x", "y", "z")
    table = as_table(columns)
    model = MulticlassFormula(
        ModelSpec("kind", table.build_schema(), labels), tuple(map(Column, columns))
    )
    expected = [labels[index] for index in odds[:-1].argmax(axis=1)]
    predicted = model.predict(table)
    assert predicted["prediction"].tolist() == [*expected, ""]
    outputs = run_export(consumer, model, columns, tmp_path)
    assert list(outputs[0]) == [*expected, None]
    probabilities = [predicted[name] for name in list(model.calculation().outputs)[1:5]]
    np.testing.assert_allclose(np.array(outputs[1:5], float), probabilities, 1e-9, 1e-40)


@pytest.mark.consumers
def test_latex_compiles(tmp_path):
    models = [
        *map(Formula, make_formulas().outputs),
        make_classifier(),
        make_rule_set(),
        make_ensemble(),
    ]
    body = "\n".join(rf"\[ {export(model, 'latex')} \]" for model in models)
    assert "Output written" in compile_latex(body, tmp_path)


@pytest.mark.consumers
def test_jax_differentiates_with_respect_to_the_constants():
    import jax

    names = execute_module(export(Formula.parse("2.5*x^2 + sin(0.3*x)"), "jax"))
    x = np.linspace(-1, 2, 7)
    jacobian = jax.jit(jax.jacobian(names["predict"], 1))({"x": x}, names["CONSTANTS"])
    np.testing.assert_allclose(jacobian, np.column_stack([x**2, x * np.cos(0.3 * x)]), atol=1e-14)


@pytest.mark.consumers
def test_pytorch_trains_the_constants():
    import torch

    model = execute_module(export(Formula.parse("2.5*fill(x, 0)^2 + 1"), "pytorch"))["Model"]()
    x, y = torch.tensor([np.nan, -1, 0, 1, 2]), torch.tensor([7.0, 1, -1, 1, 7])
    optimizer = torch.optim.LBFGS(model.parameters(), 1, 200, line_search_fn="strong_wolfe")

    def compute_loss():
        optimizer.zero_grad()
        value = (model({"x": x}) - y)[1:].square().sum()
        value.backward()
        return value

    optimizer.step(compute_loss)
    np.testing.assert_allclose(model.constants.detach(), [0, 2, -1], atol=1e-4)
