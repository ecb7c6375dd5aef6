"""Parse the states or the equations that a user gives."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from formulant.config.parsers import parse_names
from formulant.errors import InputError
from formulant.formula.expression import Apply, Column, Expression, Unknown, get_column_names
from formulant.formula.names import match_names
from formulant.formula.parser import Parser
from formulant.formula.parsing import parse_expression
from formulant.tables import Table

# A separator outside backticks.
_SEPARATOR = re.compile(r"[;\n](?=(?:[^`]*`[^`]*`)*[^`]*$)")
_EQUATION = re.compile(
    r"\s*[Dd]\(\s*(?P<state>`[^`]*`|[^,()]+?)\s*(?:,\s*(?P<time>`[^`]*`|[^,()]+?)\s*)?\)"
    r"\s*=(?P<right>.*)",
    re.DOTALL,
)


@dataclass(frozen=True)
class ParsedSystem:
    states: tuple[str, ...]
    right_sides: tuple[Expression, ...] | None = None
    """None if only the states were named."""
    time: str | None = None
    """The column that a left side such as `D(x, t)` names."""

    @property
    def column_names(self) -> list[str]:
        """The names on the right sides that are not states."""
        names = (name for side in self.right_sides or () for name in get_column_names(side))
        return [name for name in dict.fromkeys(names) if name not in self.states]

    def build_right_sides(self, inputs: Sequence[str]) -> tuple[Expression, ...]:
        """By default each rate is an unknown function of all states and inputs."""
        arguments = tuple(map(Column, (*self.states, *inputs)))
        indices = range(len(self.states))
        return self.right_sides or tuple(Unknown(f"f{index}", arguments) for index in indices)


def parse_system(text: str, table: Table, parameters: Collection[str]) -> ParsedSystem:
    """Parse `x,y` or `D(x) = ...; D(y) = ...`. A state of an equation needs no column."""
    if "=" not in text or text.strip() in table.names:
        names = [text.strip()] if text.strip() in table.names else parse_names(text)
        if not names:
            raise InputError("`system` must name at least one state, got none.")
        return ParsedSystem(_check_distinct(list(map(table.resolve_name, names))))
    matches = [_match_equation(part) for part in _SEPARATOR.split(text) if part.strip()]
    # An exact match comes first, so that the states `S` and `s` are distinct.
    spellings = [_parse_name(match["state"], table) for match in matches]
    states = _check_distinct(
        [
            found[0]
            if len(found := match_names(name, table.names)) == 1 and found[0] not in spellings
            else name
            for name in spellings
        ]
    )
    if conflict := next((name for name in parameters if name in (*table.names, *states)), None):
        raise InputError(f"`parameters` lists {conflict!r}, which is a column or a state.")
    right_sides, columns = [], [*table.names, *states]
    for match in matches:
        parser = Parser(match["right"].strip(), columns, allow_unknowns=True, parameters=parameters)
        right_sides.append(parser.parse_expression())
        parser.expect_end()
    times = {table.resolve_name(_parse_name(m["time"], table)) for m in matches if m["time"]}
    if len(times) > 1:
        raise InputError(f"All derivatives must be by one column, got {', '.join(sorted(times))}.")
    return ParsedSystem(states, tuple(right_sides), next(iter(times), None))


def build_left_side(state: str, time: str) -> Expression:
    return Apply("D", (Column(state), Column(time)))


def _match_equation(text: str) -> re.Match[str]:
    if match := _EQUATION.fullmatch(text):
        return match
    raise InputError(
        f"Each equation of `system` must be like D(x) = k*x, got {text.strip()!r}. Write a"
        " second-order equation as two: D(x) = v; D(v) = f(x, v)."
    )


def _parse_name(text: str, table: Table) -> str:
    if text in table.names:
        return text
    if not isinstance(node := parse_expression(text), Column):
        raise InputError(f"D(...) takes the name of a state, got {text!r}.")
    return node.name


def _check_distinct(states: Sequence[str]) -> tuple[str, ...]:
    if repeated := next((name for name in states if states.count(name) > 1), None):
        raise InputError(f"`system` has the state {repeated!r} more than once.")
    return tuple(states)
