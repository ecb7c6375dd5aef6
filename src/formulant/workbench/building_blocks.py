"""The operators that the form lists, from which a search builds its formulas."""

from typing import NamedTuple

from formulant.formula.operators import OPERATORS, Precedence


class BuildingBlock(NamedTuple):
    name: str
    example: str
    is_default: bool


def list_building_blocks() -> list[BuildingBlock]:
    # The search package loads Numba, which the server's start should not wait for.
    from formulant.symbolic.search.problem import DEFAULT_OPERATORS, UNSEARCHABLE_OPERATORS

    names = (name for name in OPERATORS if name not in UNSEARCHABLE_OPERATORS)
    return [BuildingBlock(name, _format_example(name), name in DEFAULT_OPERATORS) for name in names]


def _format_example(name: str) -> str:
    operator = OPERATORS[name]
    if operator.precedence == Precedence.ATOM:
        return f"{name}({', '.join('abc'[: operator.arity])})"
    return "-a" if operator.arity == 1 else f"a {name} b"
