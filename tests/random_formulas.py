"""Random formulas over columns whose names need escaping, and random rows for them."""

from dataclasses import dataclass

import numpy as np

from formulant.formula.calculation import Calculation
from formulant.formula.expression import Apply, Column, Label, Number
from formulant.formula.operators import OPERATORS
from formulant.tables import Schema

NAMES = (
    "x", "N", "lambda", "yield %", "T (°C)", "µ", "exp", "pi", "select", "t1", "NA_real",
    "__proto__", "温度", "2019", "=1+1", "a\"b'c`d\\e", "*/ ??/ $x {0} </script>", "two\nlines",
)  # fmt: skip
TEXT_NAME = "site name"
LABELS = ("A", "a", 'O\'Brien "x" \\n', "é😀", "'); DROP TABLE data; --", "NA", "{0} %s")


@dataclass
class MultiOutputModel:
    """An exportable model with one output per expression."""

    outputs: list
    labels: tuple = ()
    schema: Schema | None = None

    def calculation(self):
        names = ["prediction", *(f"output{number}" for number in range(1, len(self.outputs)))]
        return Calculation(dict(zip(names, self.outputs, strict=True)), self.labels)


def make_random_expression(rng, depth, names=NAMES, operators=tuple(OPERATORS), labels=LABELS):
    if depth == 0 or rng.random() < 0.1:
        draw = rng.random()
        if draw < 0.1 and labels:
            return Apply(
                choose_item(rng, ["==", "!="]), (Column(TEXT_NAME), Label(choose_item(rng, labels)))
            )
        if draw < 0.7:
            return Column(choose_item(rng, names))
        return Number(float(choose_item(rng, [-2, 2, 3, 0.5, rng.normal(), rng.normal() * 1e-5])))
    name = choose_item(rng, operators if rng.random() < 0.6 else ["+", "-", "*", "/", "neg"])
    operator = OPERATORS[name]
    count = operator.arity + operator.variadic * rng.integers(4)
    parts = (make_random_expression(rng, depth - 1, names, operators, labels) for _ in range(count))
    return Apply(name, tuple(parts))


def make_random_columns(rng, row_count, names=NAMES, missing_fraction=0.05):
    columns = {name: np.round(rng.uniform(-1, 2, row_count), 6) for name in names}
    columns[names[1]] = rng.integers(1, 4, row_count).astype(float)
    for values in columns.values():
        values[rng.random(row_count) < missing_fraction] = np.nan
    columns[TEXT_NAME] = np.array(
        [choose_item(rng, [*LABELS, np.nan]) for _ in range(row_count)], object
    )
    return columns


def choose_item(rng, choices):
    return choices[rng.integers(len(choices))]
