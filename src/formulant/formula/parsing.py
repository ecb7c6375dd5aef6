"""Parsing of formulas and of the definitions of operators, which may follow in a `where` clause."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

from formulant.errors import InputError
from formulant.formula.definitions import MAX_DEFINITIONS, fold_definition
from formulant.formula.expression import (
    TIME_FUNCTIONS,
    Apply,
    Call,
    Column,
    Definition,
    Expression,
    Label,
    walk,
)
from formulant.formula.parser import Parser
from formulant.formula.tokens import tokenize

MAX_DEFINITION_SIZE = 100  # nodes, with those of the definitions that it calls

_WHERE_CLAUSE = re.compile(r"\bwhere\s+\w+\s*\(")
_UNDEFINABLE_OPERATORS = (*TIME_FUNCTIONS, "lookup", "median")


def parse_expression(
    text: str, columns: Collection[str] | None = None, definitions: Sequence[Definition] = ()
) -> Expression:
    """Parse a formula. Given `columns`, every name must be one of them, in any letter case."""
    text, definitions = split_definitions(text, columns, definitions)
    return _parse_to_end(Parser(text, columns, definitions=definitions))


def parse_template(
    text: str, parameters: Collection[str], definitions: Sequence[Definition] = ()
) -> Expression:
    """Parse a formula in which the names in `parameters`, and `f0()`, are `Unknown` nodes."""
    text, definitions = split_definitions(text, None, definitions)
    return _parse_to_end(
        Parser(text, None, allow_unknowns=True, parameters=parameters, definitions=definitions)
    )


def parse_definitions(
    texts: Iterable[str], known: Sequence[Definition] = ()
) -> tuple[Definition, ...]:
    """Return `known`, then the comma-separated definitions of each text."""
    definitions = dict.fromkeys(known)
    for text in texts:
        parser, has_more = Parser(text, None, definitions=definitions), True
        while has_more:
            definition = parser.parse_definition()
            _validate_body(definition, parser)
            definitions[definition] = None
            if len(definitions) > MAX_DEFINITIONS:
                raise InputError(f"At most {MAX_DEFINITIONS} operators can be defined.")
            has_more = parser.accept_symbol(",")
        parser.expect_end()
    return tuple(definitions)


def split_definitions(
    text: str, columns: Collection[str] | None = None, known: Sequence[Definition] = ()
) -> tuple[str, Sequence[Definition]]:
    """Return the text before any `where` clause, and `known` with the definitions of the clause."""
    if _WHERE_CLAUSE.search(text):
        for token, following in pairwise(tokenize(text, columns or ())):
            if token[:2] == ("word", "where") and following.kind in ("word", "column"):
                clause = text[following.position :]
                return text[: token.position], parse_definitions([clause], known)
    return text, known


def _parse_to_end(parser: Parser) -> Expression:
    expression = parser.parse_expression()
    parser.expect_end()
    return expression


def _validate_body(definition: Definition, parser: Parser) -> None:
    name, unused = definition.name, dict.fromkeys(definition.parameters)
    for node in walk(definition.body):
        match node:
            case Column(parameter) if parameter in definition.parameters:
                unused.pop(parameter, None)
            case Column(other):
                raise parser.make_error(node, f"{other} is not an argument of {name}.")
            case Apply(operator) if operator in _UNDEFINABLE_OPERATORS:
                raise parser.make_error(node, f"a definition cannot contain {operator}.")
            case Label():
                raise parser.make_error(node, "a definition cannot contain a label.")
    if unused:
        raise InputError(f"The definition of {name} does not use its argument {min(unused)}.")
    size = fold_definition(definition, [1] * len(definition.parameters), _count_expanded_nodes)
    if size > MAX_DEFINITION_SIZE:
        raise InputError(
            f"The definition of {name} has {size} nodes; the limit is {MAX_DEFINITION_SIZE}."
        )


def _count_expanded_nodes(node: Expression, counts: list[int]) -> int:
    if isinstance(node, Call):
        return fold_definition(node.definition, counts, _count_expanded_nodes)
    return 1 + sum(counts)
