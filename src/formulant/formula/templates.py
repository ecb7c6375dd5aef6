"""Instantiation of the templates of the operator table."""

import ast
import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from formulant.formula.operators import Precedence
from formulant.formula.printing import Fragment

_SLOT = re.compile(r"\{([0-9]|all|count|rows)\}")
_DELIMITED_SLOT = re.compile(r"(?:(?<=[({])|(?<=, ))\{[0-9]\}(?=[,)}])")


def fill_template(
    template: str,
    parts: Sequence[Fragment],
    min_precedences: Sequence[int] = (),
    parentheses: str = "(%s)",
) -> str:
    """Substitute `parts` into `template`, in parentheses if below their `min_precedences`.

    By default, only atoms and arguments that the template delimits have no parentheses.
    """
    delimited = {match.start() for match in _DELIMITED_SLOT.finditer(template)}

    def render_slot(slot: re.Match[str]) -> str:
        match slot[1]:
            case "all":
                return ", ".join(part.text for part in parts)
            case "rows":
                return ", ".join(f"({part.text})" for part in parts)
            case "count":
                return str(len(parts))
        index = int(slot[1])
        part = parts[index]
        is_safe = part.precedence >= (
            min_precedences[index] if min_precedences else Precedence.ATOM
        )
        return part.text if is_safe or slot.start() in delimited else parentheses % part.text

    return _SLOT.sub(render_slot, template)


def repeats_argument(template: str, index: int) -> bool:
    """Whether `template` contains the argument at `index` more than once."""
    return template.count(f"{{{index}}}") + template.count("{all}") > 1


def build_from_template(
    template: str, arguments: Sequence[Any], make_call: Callable[..., Any]
) -> Any:
    """Build a tree from a template of nested calls, with `make_call(name, *arguments)`."""
    names = {"nan": math.nan} | {f"_{i}": a for i, a in enumerate(arguments)}

    def build_node(node: ast.expr) -> Any:
        match node:
            case ast.Call(ast.Name(name), parts):
                return make_call(name, *map(build_node, parts))
            case ast.NamedExpr(ast.Name(name), part):
                names[name] = build_node(part)
                return names[name]
            case ast.Name(name):
                return names[name]
            case ast.UnaryOp(ast.USub(), part):
                return -build_node(part)
        return ast.literal_eval(node)

    return build_node(_parse_template(template, len(arguments)))


@cache
def _parse_template(template: str, count: int) -> ast.expr:
    source = fill_template(template, [Fragment(f"_{index}") for index in range(count)])
    return ast.parse(source, mode="eval").body
