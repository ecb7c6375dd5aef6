"""The options that name operators: `operators` and `max_nesting`."""

import math
from collections.abc import Mapping, Sequence

from formulant.config import OptionError
from formulant.formula.definitions import DEFINITION_COST
from formulant.formula.expression import Definition, Expression
from formulant.formula.names import find_nearest_name
from formulant.formula.operators import OPERATORS
from formulant.symbolic.search.problem import (
    DEFAULT_OPERATORS,
    UNSEARCHABLE_OPERATORS,
    measure_nesting,
)

_ALIASES = {"**": "^", "pow": "^", "ln": "log"}
_UNLIMITABLE_OPERATORS = ("+", "-", "*", "neg")  # the normal form has no nesting of these
_MAX_NESTING = 200


def resolve_operators(
    operators: Mapping[str, float | None] | None, definitions: Sequence[Definition]
) -> dict[str, float] | None:
    """Return the cost of each allowed operator, or None for the default ones."""
    if operators is None and not definitions:
        return None
    if operators is not None and not operators:
        raise OptionError("`operators` must name at least one operator.", "operators")
    operators = operators or {}
    removals = [text for text in operators if text.startswith("-") and text != "-"]
    additions = [text for text in operators if text not in (*removals, "default")]
    costs = dict(DEFAULT_OPERATORS) if "default" in operators or not additions else {}
    costs |= {definition.name: DEFINITION_COST for definition in definitions}
    for text in additions:
        name, cost = _resolve_name(text, definitions, "operators"), operators[text]
        if cost is not None and not 0 < cost < math.inf:
            message = f"The cost of {name} in `operators` must be above 0, got {cost}."
            raise OptionError(message, "operators")
        default_cost = OPERATORS[name].cost if name in OPERATORS else DEFINITION_COST
        costs[name] = default_cost if cost is None else float(cost)
    for text in removals:
        costs.pop(_resolve_name(text[1:], definitions, "operators"), None)
    if not costs:
        raise OptionError("`operators` removes every operator that it lists.", "operators")
    return costs


def resolve_nesting_limits(
    limits: Mapping[str, int], definitions: Sequence[Definition], template: Expression | None
) -> dict[tuple[str, ...], int]:
    """Return the limit of each group of operators, which `+` joins."""
    resolved = {}
    for text, limit in limits.items():
        parts = [part.strip() or "+" for part in text.split("+")]
        names = tuple(_resolve_name(part, definitions, "max_nesting") for part in parts)
        if name := next((name for name in names if name in _UNLIMITABLE_OPERATORS), None):
            raise OptionError(f"`max_nesting` cannot limit {name}.", "max_nesting")
        if not 1 <= limit <= _MAX_NESTING:
            raise OptionError(
                f"`max_nesting` must be between 1 and {_MAX_NESTING} for {text}, got {limit}."
                f" To forbid an operator, set `operators=default,-{names[0]}`.",
                "max_nesting",
            )
        if template and (depth := measure_nesting(template, names)) > limit:
            message = f"The relation nests {text} {depth} deep, but `max_nesting` allows {limit}."
            raise OptionError(message, "max_nesting")
        resolved[names] = limit
    return resolved


def _resolve_name(text: str, definitions: Sequence[Definition], option: str) -> str:
    names = {name: name for name in OPERATORS} | _ALIASES
    names |= {definition.name.lower(): definition.name for definition in definitions}
    if (name := names.get(text.lower())) is None:
        nearest = find_nearest_name(text, names.values())
        hint = f"Did you mean {nearest}?" if nearest else f"There are {' '.join(OPERATORS)}."
        raise OptionError(f"There is no operator {text!r}. {hint}", option)
    if name in UNSEARCHABLE_OPERATORS:
        raise OptionError(f"A relation may hold {name}, but the search cannot add it.", option)
    return name
