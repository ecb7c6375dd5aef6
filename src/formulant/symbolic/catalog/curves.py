"""The catalog of standard curves, and the conditions under which each applies."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from formulant.arrays import Floats
from formulant.formula.expression import (
    Column,
    Expression,
    Unknown,
    get_parameter_names,
    substitute,
)
from formulant.formula.parsing import parse_template
from formulant.symbolic.regression.problem import Parameter


@dataclass(frozen=True)
class StandardCurve:
    """A function of `x`. Within `domain`, the bounds of its parameters rule out any pole."""

    name: str
    text: str
    unbounded: str = ""
    positive: str = ""
    """Both list parameters, separated by spaces."""
    domain: Literal["real", "nonnegative", "positive"] = "real"
    needs_pure_number: bool = False
    """Whether it takes a logarithm or a fitted power of `x` itself."""
    weight: float = 1.0
    """Its prior probability, relative to that of the most usual curves."""

    @property
    def structure_length(self) -> float:
        """The nats that name this curve in the catalog."""
        return math.log(sum(curve.weight for curve in CATALOG) / self.weight)

    @cached_property
    def expression(self) -> Expression:
        return parse_template(self.text, [*self.unbounded.split(), *self.positive.split()])

    def is_defined_on(self, values: Floats) -> bool:
        minimum = {"real": -math.inf, "nonnegative": 0.0, "positive": np.nextafter(0, 1)}
        return bool(values.min() >= minimum[self.domain])

    def build_template(
        self, argument: Expression, column_names: Collection[str]
    ) -> tuple[Expression, tuple[Parameter, ...]]:
        """Return the curve of `argument`, with parameters that are not named like a column."""
        replacements: dict[Expression, Expression] = {Column("x"): argument}
        parameters, expression = [], self.expression
        for name in get_parameter_names(expression):
            unique_name = name
            while unique_name in column_names:
                unique_name += "_"
            replacements[Unknown(name, ())] = Unknown(unique_name, ())
            lower = 0.0 if name in self.positive.split() else -math.inf
            parameters.append(Parameter(unique_name, lower=lower))
        return substitute(expression, replacements), tuple(parameters)


_RARE = 0.2  # such a curve is the usual model in only a few fields

CATALOG = (
    StandardCurve("straight line", "intercept + slope*x", "intercept slope"),
    StandardCurve("quadratic", "b0 + b1*x + b2*x^2", "b0 b1 b2"),
    StandardCurve(
        "logarithmic", "a + b*log(x)", "a b", "", "positive", needs_pure_number=True, weight=_RARE
    ),
    StandardCurve("power law", "a*x^b", "a b", "", "nonnegative", needs_pure_number=True),
    StandardCurve("exponential growth", "A*exp(k*x)", "A", "k"),
    StandardCurve("exponential decay", "A*exp(-k*x)", "A", "k"),
    StandardCurve("exponential rise", "plateau*(1 - exp(-k*x))", "plateau", "k", "nonnegative"),
    StandardCurve("exponential approach", "plateau + A*exp(-k*x)", "plateau A", "k"),
    StandardCurve("two exponentials", "A1*exp(-k1*x) + A2*exp(-k2*x)", "", "A1 k1 A2 k2"),
    StandardCurve(
        "Bateman", "A*(exp(-ke*x) - exp(-ka*x))", "", "A ke ka", "nonnegative", weight=_RARE
    ),
    StandardCurve("Ricker", "a*x*exp(-k*x)", "a", "k", "nonnegative", weight=_RARE),
    StandardCurve("Arrhenius", "A*exp(-B/x)", "A", "B", "positive", weight=_RARE),
    StandardCurve("Michaelis-Menten", "Vmax*x/(Km + x)", "Vmax", "Km", "nonnegative"),
    StandardCurve("Hill", "Emax*x^n/(EC50^n + x^n)", "Emax", "EC50 n", "nonnegative", weight=_RARE),
    StandardCurve("Hill inhibition", "E0/(1 + (x/IC50)^n)", "E0", "IC50 n", "nonnegative"),
    StandardCurve(
        "four-parameter logistic",
        "plateau + span/(1 + (x/EC50)^n)",
        "plateau span",
        "EC50 n",
        "nonnegative",
    ),
    StandardCurve("logistic", "K/(1 + exp(-r*(x - midpoint)))", "K r midpoint"),
    StandardCurve(
        "Gompertz", "K*exp(-exp(-r*(x - inflection)))", "K inflection", "r", weight=_RARE
    ),
    StandardCurve(
        "Gaussian peak", "A*exp(-((x - center)/width)^2)", "A center", "width", weight=_RARE
    ),
)
