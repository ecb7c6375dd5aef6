"""The operator table: the function, the complexity and the code templates of each operator.

None is protected: `log(-1)` is NaN and `1/0` is infinite. NaN is also the missing value, and it
propagates through everything except `fill`, `missing` and the branch of `if` that is not taken.

A template refers to the arguments `{0}`, `{1}`, `{2}`, or `{all}` of them, their `{count}`,
or all as SQL `{rows}`. Most languages call a function by its name, so only exceptions are listed.

SymPy and ONNX templates are nested calls, from which trees are built; a lower-case name in an ONNX
template is another operator of this table. The export adds guards to SQL and Excel templates.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from formulant.arrays import Floats


class Precedence(IntEnum):
    """Operator precedence, from lowest to highest."""

    COMPARISON = 1
    SUM = 2
    PRODUCT = 3
    SIGN = 4
    POWER = 5
    ATOM = 6


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    arity: int  # the minimum number of arguments, if variadic
    cost: float  # description length, where a column costs 1
    value: Callable[..., Any]  # of float arrays or scalars, which broadcast
    templates: Mapping[str, str]
    precedence: Precedence = Precedence.ATOM
    variadic: bool = False

    def get_template(self, language: str) -> str:
        return self.templates.get(language) or _DEFAULT_TEMPLATES[language](self.name)


_DEFAULT_TEMPLATES: dict[str, Callable[[str], str]] = {
    "python": lambda name: f"np.{name}({{all}})",
    "sympy": lambda name: f"{name}({{all}})",
    "latex": lambda name: rf"\operatorname{{{name}}}\left({{all}}\right)",
    "c": lambda name: f"{name}({{all}})",
    "r": lambda name: f"{name}({{all}})",
    "javascript": lambda name: f"Math.{name}({{all}})",
    "excel": lambda name: f"{name.upper()}({{all}})",
    "sql": lambda name: f"{name.upper()}({{all}})",
    "onnx": lambda name: f"{name.capitalize()}({{all}})",
}


def _make_function(
    name: str, arity: int, cost: float, value: Callable[..., Any], **templates: str
) -> Operator:
    return Operator(name, arity, cost, value, templates)


def _make_arithmetic(
    name: str, precedence: Precedence, value: np.ufunc, **templates: str
) -> Operator:
    infix = f"{{0}} {name} {{1}}"
    templates = dict.fromkeys(_DEFAULT_TEMPLATES, infix) | templates
    return Operator(name, 2, 1, value, templates, precedence)


def _make_comparison(name: str, predicate: np.ufunc, latex: str, sympy: str, onnx: str) -> Operator:
    def compare(left: Floats, right: Floats) -> Floats:
        return np.where(np.isnan(left) | np.isnan(right), np.nan, predicate(left, right))

    test = f"{{0}} {name} {{1}}"
    tabular_test = test.replace("==", "=").replace("!=", "<>")
    templates = {
        "python": f"propagate_missing({test}, {{0}}, {{1}})",
        "sympy": sympy.replace("SIGN", "sign(Add({0}, Mul(-1, {1})))"),
        "latex": rf"\left[{{0}} {latex} {{1}}\right]",
        "c": f"(isnan({{0}}) || isnan({{1}}) ? NAN : (double)({test}))",
        "r": f"as.numeric({test})",
        "javascript": f"(isNaN({{0}}) || isNaN({{1}}) ? NaN : Number({test}))",
        "excel": f"IF({tabular_test}, 1, 0)",
        "sql": f"CAST(CAST({tabular_test} AS INTEGER) AS DOUBLE PRECISION)",
        "onnx": f"Where(Or(IsNaN({{0}}), IsNaN({{1}})), nan, double({onnx}))",
    }
    return Operator(name, 2, 2, compare, templates, Precedence.COMPARISON)


def _make_extremum(
    name: str, value: np.ufunc, comparison: str, complement: str, onnx: str
) -> Operator:
    # C's fmin and most databases' LEAST skip a missing argument.
    return _make_function(
        name, 2, 2, value,
        python=f"np.{value.__name__}({{all}})",
        sympy=f"{name.capitalize()}({{all}})",
        c=f"(isnan({{0}}) || {{0}} {comparison} {{1}} ? {{0}} : {{1}})",
        r=f"p{name}({{all}})",
        sql=f"CASE WHEN {{0}} {comparison} {{1}} THEN {{0}}"
            f" WHEN {{0}} {complement} {{1}} THEN {{1}} END",
        onnx=f"Where(Or(IsNaN({{0}}), {onnx}({{all}})), {{all}})",
    )  # fmt: skip


def _compute_erf(u: Floats) -> Any:
    from scipy.special import erf  # SciPy is slow to load

    return erf(u)


def _select_branch(condition: Floats, then: Floats, otherwise: Floats) -> Floats:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, then, otherwise))


# fmt: off
# ruff: noqa: C408
_TABLE = (
    _make_arithmetic("+", Precedence.SUM, np.add, sympy="Add({all})", onnx="Add({all})"),
    _make_arithmetic(
        "-", Precedence.SUM, np.subtract, sympy="Add({0}, Mul(-1, {1}))", onnx="Sub({all})"
    ),
    _make_arithmetic("*", Precedence.PRODUCT, np.multiply,
        sympy="Mul({all})", onnx="Mul({all})", latex=r"{0} \cdot {1}"),
    _make_arithmetic("/", Precedence.PRODUCT, np.divide,
        sympy="Mul({0}, Pow({1}, -1))", onnx="Div({all})", latex=r"\frac{{0}}{{1}}"),
    Operator("neg", 1, 0.5, np.negative, precedence=Precedence.SIGN, templates=(
        dict.fromkeys(_DEFAULT_TEMPLATES, "-{0}") | {"sympy": "Mul(-1, {0})", "onnx": "Neg({0})"})),
    Operator("^", 2, 1.5, np.power, precedence=Precedence.POWER, templates=dict(
        python="({0} ** {1})", sympy="Pow({all})", latex="{0}^{{1}}", c="pow({all})",
        r="({0}^{1})", javascript="power({all})", excel="POWER({all})",
        sql="POWER({all})",
        onnx="Pow({all})")),

    _make_function("sqrt", 1, 2, np.sqrt, latex=r"\sqrt{{0}}"),
    _make_function("exp", 1, 1, np.exp),
    _make_function("log", 1, 1.25, np.log, latex=r"\ln\left({0}\right)",
        excel="LN({0})", sql="LN({0})"),
    _make_function("abs", 1, 1.5, np.abs, sympy="Abs({0})", latex=r"\left|{0}\right|",
        c="fabs({0})"),
    _make_function("floor", 1, 2, np.floor, latex=r"\left\lfloor {0} \right\rfloor",
        excel="INT({0})"),
    _make_function("sin", 1, 1.75, np.sin),
    _make_function("cos", 1, 1.75, np.cos),
    _make_function("tanh", 1, 2.25, np.tanh),
    # ONNX Runtime has these four in single precision only. `atan` refines that estimate with the
    # tangent of the residual; the clipping keeps infinity out of the correction.
    _make_function("tan", 1, 2, np.tan, onnx="Div(Sin({0}), Cos({0}))"),
    _make_function("atan", 1, 2.5, np.arctan, python="np.arctan({0})", onnx=(
        "Add(y := double(Atan(single(u := min(max({0}, -1e30), 1e30)))),"
        " Div(Sub(Mul(u, Cos(y)), Sin(y)), Add(Cos(y), Mul(u, Sin(y)))))")),
    _make_function("asin", 1, 2.5, np.arcsin, python="np.arcsin({0})",
        onnx="atan(Div({0}, Sqrt(Mul(Sub(1, {0}), Add(1, {0})))))"),
    _make_function("acos", 1, 2.5, np.arccos, python="np.arccos({0})",
        onnx="Mul(2, atan(Sqrt(Div(Sub(1, {0}), Add(1, {0})))))"),

    _make_function("logistic", 1, 2, lambda u: 1 / (1 + np.exp(-u)),
        python="(1 / (1 + np.exp(-{0})))", sympy="Pow(Add(1, exp(Mul(-1, {0}))), -1)",
        c="(1 / (1 + exp(-{0})))", r="plogis({0})", javascript="(1 / (1 + Math.exp(-{0})))",
        excel="(1 / (1 + EXP(-{0})))", sql="(1 / (1 + EXP(-{0})))",
        onnx="Div(1, Add(1, Exp(Neg({0}))))"),
    _make_function("gauss", 1, 2, lambda u: np.exp(-np.square(u)),
        python="np.exp(-np.square({0}))", sympy="exp(Mul(-1, Pow({0}, 2)))",
        c="exp(-pow({0}, 2))", r="exp(-{0}^2)", javascript="Math.exp(-Math.pow({0}, 2))",
        excel="EXP(-POWER({0}, 2))", sql="EXP(-POWER({0}, 2))",
        onnx="Exp(Neg(Mul({0}, {0})))"),
    # The SQL and ONNX exports expand it to the approximation of `error_function`.
    _make_function("erf", 1, 2.25, _compute_erf, python="erf({0})", javascript="erf({0})",
        r="(sign({0}) * pchisq(2 * {0}^2, 1))"),
    _make_function("step", 1, 2, lambda u: np.heaviside(u, 0.0),
        python="propagate_missing({0} > 0, {0})", sympy="Max(0, sign({0}))",
        c="(isnan({0}) ? NAN : (double)({0} > 0))", r="as.numeric({0} > 0)",
        javascript="Math.max(Math.sign({0}), 0)", excel="IF({0} > 0, 1, 0)",
        sql="CAST(CAST({0} > 0 AS INTEGER) AS DOUBLE PRECISION)",
        onnx="Where(IsNaN({0}), nan, double(Greater({0}, 0)))"),

    # Through `sign`, since SymPy's Heaviside and Piecewise turn a missing value into 0 or 1.
    _make_comparison("<", np.less, "<", "Max(0, Mul(-1, SIGN))", "Less({all})"),
    _make_comparison("<=", np.less_equal, r"\le", "Min(1, Add(1, Mul(-1, SIGN)))",
        "LessOrEqual({all})"),
    _make_comparison(">", np.greater, ">", "Max(0, SIGN)", "Greater({all})"),
    _make_comparison(">=", np.greater_equal, r"\ge", "Min(1, Add(1, SIGN))",
        "GreaterOrEqual({all})"),
    _make_comparison("==", np.equal, "=", "Add(1, Mul(-1, Abs(SIGN)))", "Equal({all})"),
    _make_comparison("!=", np.not_equal, r"\ne", "Abs(SIGN)", "Not(Equal({all}))"),
    _make_extremum("min", np.minimum, "<", ">=", "Less"),
    _make_extremum("max", np.maximum, ">", "<=", "Greater"),

    _make_function("fill", 2, 1, lambda u, default: np.where(np.isnan(u), default, u),
        python="np.where(np.isnan({0}), {1}, {0})",
        c="(isnan({0}) ? {1} : {0})", r="ifelse(is.na({0}), {1}, {0})",
        javascript="(isNaN({0}) ? {1} : {0})", excel="IFERROR({all})", sql="COALESCE({all})",
        onnx="Where(IsNaN({0}), {1}, {0})"),
    _make_function("missing", 1, 1, lambda u: np.isnan(u).astype(np.float64),
        python="propagate_missing(np.isnan({0}))",
        c="(isnan({0}) ? 1.0 : 0.0)", r="as.numeric(is.na({0}))", javascript="Number(isNaN({0}))",
        excel="IF(ISERROR({0}), 1, 0)", sql="CASE WHEN {0} IS NULL THEN 1.0 ELSE 0.0 END",
        onnx="double(IsNaN({0}))"),
    _make_function("if", 3, 2, _select_branch,
        python="np.where(np.isnan({0}), {0}, np.where({0} != 0, {1}, {2}))",
        sympy="if_else({all})",
        latex=r"\begin{cases} {1} & \text{if } {0} \\ {2} & \text{otherwise} \end{cases}",
        c="(isnan({0}) ? NAN : {0} != 0 ? {1} : {2})",
        r="ifelse({0} != 0, {1}, {2})",
        javascript="(isNaN({0}) ? NaN : {0} != 0 ? {1} : {2})", excel="IF({0} <> 0, {1}, {2})",
        sql="CASE {0} <> 0 WHEN TRUE THEN {1} WHEN FALSE THEN {2} END",
        onnx="Where(IsNaN({0}), nan, Where(Equal({0}, 0), {2}, {1}))"),
    Operator("median", 2, 2, lambda *members: np.median(np.broadcast_arrays(*members), axis=0),
        variadic=True, templates=dict(
        python="median({all})", c="median({count}, (double[]){{all}})",
        r="apply(cbind({all}), 1, median)", javascript="median({all})", onnx="median_of({all})",
        sql="(WITH members(v) AS (VALUES {rows}) SELECT MIN(v) / 2.0 + MAX(v) / 2.0 FROM (SELECT v,"
            " COUNT(v) OVER () AS n, ROW_NUMBER() OVER (ORDER BY v) AS i FROM members)"
            " AS ranked WHERE n = {count} AND 2 * i - {count} BETWEEN 0 AND 2)")),
)
# fmt: on

OPERATORS: Mapping[str, Operator] = {operator.name: operator for operator in _TABLE}
PERIODIC_OPERATORS = ("sin", "cos", "tan")
