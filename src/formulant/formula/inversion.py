"""Solving the left side of a relation for its column."""

from formulant.formula.definitions import expand_call
from formulant.formula.expression import (
    Apply,
    Call,
    Column,
    Expression,
    Number,
    make_call,
    substitute,
)
from formulant.formula.parsing import parse_expression

# By operator and argument index: that argument in terms of the result `v` and the `other` one.
# A square, a sine or a comparison is not invertible.
_INVERSES = {
    ("+", 0): "v - other",
    ("+", 1): "v - other",
    ("-", 0): "v + other",
    ("-", 1): "other - v",
    ("*", 0): "v/other",
    ("*", 1): "v/other",
    ("/", 0): "v*other",
    ("/", 1): "other/v",
    ("neg", 0): "-v",
    ("exp", 0): "log(v)",
    ("log", 0): "exp(v)",
    ("sqrt", 0): "v^2",
    ("asin", 0): "sin(v)",
    ("acos", 0): "cos(v)",
    ("atan", 0): "tan(v)",
    ("logistic", 0): "log(v/(1 - v))",
    ("tanh", 0): "log((1 + v)/(1 - v))/2",
}


def solve_for_column(left: Expression, right: Expression, target: Column) -> Expression | None:
    """Solve `left = right` for `target`. Return None if the solution is not unique."""
    while left != target:
        match left:
            case Apply("log", (Apply("/", (probability, Apply("-", (Number(1), repeated)))),)) if (
                probability == repeated
            ):
                left, right = probability, make_call("logistic", right)
                continue
            case Call():
                left = expand_call(left)
                continue
            case Apply(_, arguments):
                indices = [
                    index for index, part in enumerate(arguments) if _depends_on(part, target)
                ]
                if (
                    len(indices) == 1
                    and (inverse := _invert_operation(left, indices[0], right)) is not None
                ):
                    left, right = arguments[indices[0]], inverse
                    continue
        return None
    return right


def _depends_on(expression: Expression, target: Column) -> bool:
    """Whether `expression` uses the current value of `target`; delayed values are known."""
    match expression:
        case Apply(operator, arguments) if operator != "delay":
            return any(_depends_on(part, target) for part in arguments)
    return expression == target


def _invert_operation(node: Apply, index: int, value: Expression) -> Expression | None:
    """Return the argument at `index` that makes `node` equal `value`."""
    other = node.arguments[-1 - index]
    match node.operator, index, other:
        case "*" | "/", _, Number(0):
            return None
        case "^", 0, Number(exponent):
            return _make_root(value, exponent)
        case "^", 1, Number(base) if base > 0 and base != 1:
            return make_call("/", make_call("log", value), make_call("log", base))
    if (inverse := _INVERSES.get((node.operator, index))) is None:
        return None
    return substitute(parse_expression(inverse), {Column("v"): value, Column("other"): other})


def _make_root(value: Expression, exponent: float) -> Expression | None:
    if exponent % 2 == 0:
        return None
    if exponent % 2 == 1 and abs(exponent) > 1:
        # An odd power keeps the sign, but a fractional power of a negative number is undefined.
        sign = make_call("-", make_call("*", 2, make_call("step", value)), 1)
        return make_call("*", sign, make_call("^", make_call("abs", value), 1 / exponent))
    return make_call("^", value, 1 / exponent)
