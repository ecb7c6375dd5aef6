"""The costs of the operators and the limits on their nesting, by the kernels' codes."""

import math
from collections.abc import Sequence

import numpy as np

from formulant.arrays import Integers
from formulant.formula.expression import Definition
from formulant.symbolic.search.kernels import layout
from formulant.symbolic.search.kernels.layout import FIRST_DEFINED, FUNCTIONS, OPERATOR_COMPLEXITY
from formulant.symbolic.search.options.kernels import ComplexityOptions
from formulant.symbolic.search.problem import DEFAULT_OPERATORS, SearchConstraints

_COMPARISONS = ("<", ">", "<=", ">=")


def build_operator_complexity(
    constraints: SearchConstraints, definitions: Sequence[Definition], options: ComplexityOptions
) -> np.void:
    operators = constraints.operators or DEFAULT_OPERATORS

    def get_cost(*names: str) -> float:
        return min(operators.get(name, math.inf) for name in names)

    record: np.void = np.zeros(1, OPERATOR_COMPLEXITY)[0]
    record["add"] = options.add_factor * get_cost("+", "-")
    record["multiply"] = options.multiply_factor * get_cost("*")
    record["divide"] = options.multiply_factor * get_cost("/")
    record["root"] = options.power_factor * get_cost("sqrt")
    record["power"] = options.power_factor * get_cost("^")
    record["max_size"] = constraints.max_size or options.default_max_size
    functions = record["function"]
    functions[:] = math.inf
    for name, code in _list_function_codes(definitions).items():
        functions[code] = get_cost(name) + options.group
    functions[layout.SUM] = options.group
    functions[layout.LOG_ABS] = get_cost("log") + get_cost("abs")
    functions[layout.STEP] = get_cost("step", *_COMPARISONS)
    # The normal form exchanges these two, so a forbidden one is printed as the other, shifted.
    for code, other in ((layout.SIN, "cos"), (layout.COS, "sin")):
        if functions[code] == math.inf:
            functions[code] = get_cost(other) + options.group + record["add"] + options.constant
    return record


def build_nesting_limits(
    constraints: SearchConstraints, definitions: Sequence[Definition]
) -> Integers:
    """Return a row for each limit: a mask of the codes of its operators, and the limit."""
    masks = {name: 1 << code for name, code in _list_function_codes(definitions).items()}
    masks |= {"sqrt": 1 << layout.ROOT_CODE, "^": 1 << layout.POWER_CODE}
    masks |= {"/": 1 << layout.DIVISION_CODE, **dict.fromkeys(_COMPARISONS, masks["step"])}
    masks["log"] |= masks["log_abs"]
    masks["abs"] |= masks["log_abs"]
    for name, other in (("sin", "cos"), ("cos", "sin"), ("^", "sqrt")):
        if other not in (constraints.operators or DEFAULT_OPERATORS):
            masks[name] |= masks[other]
    rows = [
        (np.bitwise_or.reduce([masks[name] for name in names]), limit)
        for names, limit in constraints.max_nesting.items()
    ]
    return np.array(rows, np.int64).reshape(-1, 2)


def _list_function_codes(definitions: Sequence[Definition]) -> dict[str, int]:
    codes = {name: code for code, name in enumerate(FUNCTIONS)}
    return codes | {item.name: code for code, item in enumerate(definitions, FIRST_DEFINED)}
