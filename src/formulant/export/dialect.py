"""Rendering of expressions in a programming language."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from formulant.export.program import GuardedApply, get_template
from formulant.formula.evaluation import get_input_name, get_operands
from formulant.formula.expression import (
    Apply,
    Call,
    Column,
    Expression,
    Label,
    LookupTable,
    Number,
    fold,
)
from formulant.formula.operators import OPERATORS, Precedence
from formulant.formula.printing import Fragment, get_operand_precedences, make_signed_fragment
from formulant.formula.templates import fill_template

NOTICE = "Exported by Formulant."
CALL_PREFIX = "compute_"  # keeps the name of a user-defined operator from shadowing another

Entries = Sequence[tuple[str, str]]
"""The literals of the labels and the values of a lookup."""


@dataclass(frozen=True)
class Dialect:
    """The syntax of a language, apart from the templates in the operator table.

    `format_label_test(name, literals)` returns code that yields 1 if the text variable equals one
    of the literals, 0 if it does not, and a missing value if it is missing.
    `format_lookup(name, entries, default)` returns code that yields the value of the variable's
    literal among the entries, or else the default.
    """

    language: str
    format_string: Callable[[str], str]
    format_label_test: Callable[[str, Sequence[str]], str]
    format_lookup: Callable[[str, Entries, str], str]
    missing: str
    infinity: str

    def render(self, expression: Expression, names: Mapping[str, str] | None = None) -> str:
        """Return the code of `expression`. `names` maps identifiers to the code that reads them."""

        def render_name(node: Expression) -> str:
            identifier = get_input_name(node)
            return names[identifier] if names else identifier

        def render_node(node: Expression, operands: list[Fragment]) -> Fragment:
            match node:
                case Number(value):
                    return make_signed_fragment(self.format_number(value))
                case Apply(operator, (Column(), Label(), *_) as arguments):
                    texts = [label.text for label in arguments if isinstance(label, Label)]
                    literals = list(map(self.format_string, texts))
                    test = self.format_label_test(render_name(node), literals)
                    return Fragment(test if operator == "==" else f"(1.0 - {test})")
                case Apply(_, (_, LookupTable() as table)):
                    entries, default = self.format_entries(table), self.format_number(table.default)
                    return Fragment(self.format_lookup(render_name(node), entries, default))
                case Call(name):
                    code = ", ".join(operand.text for operand in operands)
                    return Fragment(f"{CALL_PREFIX}{name}({code})")
                case Apply():
                    return self._render_operation(node, operands)
            return Fragment(render_name(node))

        return fold([expression], render_node, get_operands)[0].text

    def format_entries(self, table: LookupTable) -> Entries:
        """Return the entries in the byte order of their labels, as a binary search needs them."""
        entries = sorted(zip(table.labels, table.values, strict=True))
        return [(self.format_string(label), self.format_number(value)) for label, value in entries]

    def format_number(self, value: float) -> str:
        """Return a literal with a point or an exponent: C and SQL truncate integer quotients."""
        if math.isnan(value):
            return self.missing
        text = repr(float(value))
        if self.language == "sql" and len(text) > 16 and "e" not in text:
            return f"{text}e0"  # DuckDB rounds twice when it reads a long literal as a DECIMAL
        return text.replace("inf", self.infinity)

    def _render_operation(self, node: Apply, operands: list[Fragment]) -> Fragment:
        template = get_template(node, self.language)
        is_guarded = isinstance(node, GuardedApply)
        precedence = Precedence.ATOM if is_guarded else OPERATORS[node.operator].precedence
        if precedence in (Precedence.SUM, Precedence.PRODUCT):
            text = fill_template(template, operands, get_operand_precedences(precedence))
            return Fragment(text, precedence)
        # Languages disagree on all other precedences (-x^2), so those templates have parentheses.
        return Fragment(
            fill_template(template, operands),
            precedence if precedence == Precedence.SIGN else Precedence.ATOM,
        )


def format_items(items: Iterable[str], indent: str) -> str:
    """Return the contents of a long list, one item per line."""
    return ",".join(f"\n{indent}{item}" for item in items)


def select_helpers(helpers: Mapping[str, str], code: str) -> list[str]:
    """Return the source of the helper functions that `code` calls."""
    return [source for name, source in helpers.items() if f"{name}(" in code]
