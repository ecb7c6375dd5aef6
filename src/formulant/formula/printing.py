"""Formulas as text that parses back to the same tree."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from formulant.formula.definitions import find_definitions
from formulant.formula.expression import (
    Apply,
    Column,
    Definition,
    Expression,
    Label,
    LookupTable,
    Number,
    Unknown,
    fold,
)
from formulant.formula.operators import OPERATORS, Precedence

CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
PLAIN_NAME = re.compile(r"[^\W\d]\w*")
UNKNOWN_NAME = re.compile(r"f[0-9]*")
_WHERE_CLAUSE = re.compile(r' where \w+\([\w, ]+\) = [^"]*$')  # a definition has no label


class Fragment(NamedTuple):
    """Rendered text and the precedence of its outermost operator."""

    text: str
    precedence: Precedence = Precedence.ATOM

    def parenthesize(self, min_precedence: int) -> str:
        """Return the text, in parentheses if its precedence is below `min_precedence`."""
        return self.text if self.precedence >= min_precedence else f"({self.text})"


def to_text(expression: Expression) -> str:
    """Return text that parses alone: it ends with the definitions of any user-defined operators."""
    return to_bare_text(expression) + format_where_clause([expression])


def to_bare_text(expression: Expression) -> str:
    """Return the text without a `where` clause."""
    return fold([expression], _render_node)[0].text


def drop_where_clause(text: str) -> str:
    """Return printed `text` without its `where` clause."""
    return _WHERE_CLAUSE.sub("", text)


def format_where_clause(expressions: Iterable[Expression]) -> str:
    """Return ` where name(u) = ...` for the operators that `expressions` call, or nothing."""
    definitions = ", ".join(map(format_definition, find_definitions(expressions)))
    return definitions and f" where {definitions}"


def format_definition(definition: Definition) -> str:
    signature = f"{definition.name}({', '.join(definition.parameters)})"
    return f"{signature} = {to_bare_text(definition.body)}"


def format_number(value: float) -> str:
    """Return the shortest text that round-trips `value`: `2`, `0.1`, `1e-7`."""
    digits, _, exponent = repr(float(value)).partition("e")
    return digits.removesuffix(".0") + (f"e{int(exponent)}" if exponent else "")


def make_signed_fragment(text: str) -> Fragment:
    """Return the fragment of a numeric literal, which may be negative."""
    return Fragment(text, Precedence.SIGN if text.startswith("-") else Precedence.ATOM)


def quote_name(name: str) -> str:
    """Return a column name in backticks, unless it is an unreserved identifier."""
    is_plain = PLAIN_NAME.fullmatch(name) and name not in OPERATORS and name not in CONSTANTS
    return name if is_plain else _quote_text(name, "`")


def escape_unprintable(text: str) -> str:
    """Escape control characters, which a terminal would interpret."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def get_operand_precedences(precedence: Precedence) -> tuple[int, int]:
    """Return the minimum precedences at which the two operands need no parentheses.

    `a + (b + c)` keeps its parentheses, since it rounds differently from `a + b + c`.
    """
    if precedence == Precedence.POWER:
        return Precedence.ATOM, Precedence.SIGN
    return precedence + (precedence == Precedence.COMPARISON), precedence + 1


def _quote_text(text: str, mark: str) -> str:
    return mark + escape_unprintable(text.replace("\\", "\\\\").replace(mark, "\\" + mark)) + mark


def _render_node(node: Expression, parts: list[Fragment]) -> Fragment:
    match node:
        case Number(value):
            return make_signed_fragment(format_number(value))
        case Column(name):
            return Fragment(quote_name(name))
        case Label(text):
            return Fragment(_quote_text(text, '"'))
        case LookupTable(labels, values, default):
            entries = (
                f"{_quote_text(label, '"')}: {format_number(value)}"
                for label, value in zip(labels, values, strict=True)
            )
            return Fragment(", ".join([*entries, format_number(default)]))
        case Apply("neg"):
            return Fragment("-" + parts[0].parenthesize(Precedence.POWER), Precedence.SIGN)
        case Apply(symbol) if not symbol.isidentifier():
            precedence = OPERATORS[symbol].precedence
            left, right = map(
                Fragment.parenthesize, parts, get_operand_precedences(precedence), strict=True
            )
            separator = " " if precedence <= Precedence.SUM else ""
            return Fragment(separator.join((left, symbol, right)), precedence)
        case Unknown(name, ()) if not UNKNOWN_NAME.fullmatch(name):
            return Fragment(quote_name(name))
        case Apply(name) | Unknown(name):
            return Fragment(f"{name}({', '.join(part.text for part in parts)})")
