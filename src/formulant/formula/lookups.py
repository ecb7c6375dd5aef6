"""Formulas with a value for each group: `lookup(Subject, "a": 2.5, "b": 3.1, 2.8)`."""

from collections.abc import Iterable, Mapping, Sequence

from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    LookupTable,
    Number,
    substitute_parameters,
    walk,
)


def make_lookup(
    column: str, labels: Iterable[str], values: Iterable[float], default: float
) -> Apply:
    """Build the node that maps each label of `column` to its value, and all else to `default`."""
    table = LookupTable(tuple(map(str, labels)), tuple(map(float, values)), float(default))
    return Apply("lookup", (Column(column), table))


def bind_group_values(
    template: Expression,
    by: str,
    labels: Sequence[str],
    group_values: Mapping[str, Iterable[float]],
    population_values: Mapping[str, float],
) -> Expression:
    """Replace the parameters of `template` with numbers, and with lookups where they vary.

    `population_values` has every parameter. `group_values` has those that vary, each with one
    finite value for each of the `labels` of the column `by`.
    """
    values: dict[str, Expression] = {
        name: make_lookup(by, labels, group_values[name], value)
        if name in group_values
        else Number(float(value))
        for name, value in population_values.items()
    }
    return substitute_parameters(template, values)


def find_lookups(expression: Expression) -> dict[Expression, tuple[str, LookupTable]]:
    """Map each distinct lookup, in order of first appearance, to its column name and table."""
    lookups: dict[Expression, tuple[str, LookupTable]] = {}
    for node in walk(expression):
        match node:
            case Apply(_, (Column(name), LookupTable() as table)):
                lookups[node] = name, table
    return lookups
