"""Formulas as LaTeX mathematics, in the order in which they are printed. It needs only amsmath."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import batched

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
from formulant.formula.printing import (
    UNKNOWN_NAME,
    Fragment,
    escape_unprintable,
    format_number,
    get_operand_precedences,
    make_signed_fragment,
)
from formulant.formula.templates import fill_template

_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ",
        """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau
        upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega
        """.split(),  # noqa: SIM905
        strict=True,
    )
)
_ESCAPES = (
    {letter: rf"{{\{name}}}" for letter, name in _GREEK.items()}
    | {character: rf"\{character}" for character in " #$%&_{}"}
    | {"\\": r"{\backslash}", "^": r"{\wedge}", "~": r"{\sim}", "°": r"{{}^{\circ}}"}
    | {"µ": r"{\mu}", "-": r"\text{-}", "'": r"\text{'}"}
)
_SUBSCRIPTED = re.compile(r"([^\W\d_]+)_?([0-9]+)")
_MAX_CASE_COUNT = 500
_PARENTHESES = r"\left(%s\right)"


def to_latex(expression: Expression, symbols: Mapping[str, str] | None = None) -> str:
    """Typeset `expression`. `symbols` overrides the LaTeX of the column names that it lists."""

    def render_with_symbols(node: Expression, parts: list[Fragment]) -> Fragment:
        if isinstance(node, Column) and symbols and node.name in symbols:
            return Fragment(symbols[node.name])
        return _render_node(node, parts)

    return fold([expression], render_with_symbols)[0].text


def format_latex_where_clause(expressions: Iterable[Expression]) -> str:
    """Typeset the definitions of the operators that `expressions` call, or return nothing."""
    equations = (" = ".join(format_latex_sides(item)) for item in find_definitions(expressions))
    definitions = r",\quad ".join(equations)
    return definitions and rf"\quad \text{{where}} \quad {definitions}"


def format_latex_sides(definition: Definition) -> tuple[str, str]:
    """Return the signature and the body of `definition`."""
    signature = Unknown(definition.name, tuple(map(Column, definition.parameters)))
    return to_latex(signature), to_latex(definition.body)


def format_latex_name(name: str) -> str:
    if match := _SUBSCRIPTED.fullmatch(name):
        return f"{format_latex_name(match[1])}_{{{match[2]}}}"
    if (greek := _GREEK.get(unicodedata.normalize("NFKC", name), name)) in _GREEK.values():
        return rf"\{greek}"
    return name if re.fullmatch("[A-Za-z]", name) else escape_latex(name)


def escape_latex(text: str) -> str:
    """Return upright text, in `\\mathrm` since escapes fail in a notebook's `\\text`."""
    characters = (
        _ESCAPES.get(c, c if c.isascii() else rf"\text{{{c}}}") for c in escape_unprintable(text)
    )
    return rf"\mathrm{{{''.join(characters)}}}"


def _render_number(value: float) -> Fragment:
    text = format_number(value).replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}")
    digits, _, exponent = text.partition("e")
    if not exponent:
        return make_signed_fragment(text)
    return Fragment(rf"{digits} \times 10^{{{exponent}}}", Precedence.PRODUCT)


def _render_node(node: Expression, parts: list[Fragment]) -> Fragment:
    match node:
        case Number(value):
            return _render_number(value)
        case Column(name):
            return Fragment(format_latex_name(name))
        case Label(text):
            return Fragment(escape_latex(text))
        case LookupTable():
            return Fragment("")  # rendered by its parent, which has the column
        case Apply(_, (_, LookupTable() as table)):
            return _render_lookup(parts[0].text, table)
        case Apply(name) if name in OPERATORS:
            return _render_operation(name, parts)
        case Unknown(name, ()) if not UNKNOWN_NAME.fullmatch(name):
            return Fragment(format_latex_name(name))
        case Apply(name) | Unknown(name):
            return Fragment(
                format_latex_name(name) + _PARENTHESES % ", ".join(part.text for part in parts)
            )


def _render_lookup(column: str, table: LookupTable) -> Fragment:
    cases = [
        rf"{_render_number(value).text} & \text{{if }} {column} = {escape_latex(label)}"
        for label, value in zip(table.labels, table.values, strict=True)
    ]
    cases.append(rf"{_render_number(table.default).text} & \text{{otherwise}}")
    # Several columns, since TeX limits the height of a box to about 1,000 rows.
    blocks = [" \\\\\n".join(block) for block in batched(cases, _MAX_CASE_COUNT, strict=False)]
    columns = (rf"\begin{{array}}{{ll}} {block} \end{{array}}" for block in blocks)
    return Fragment(rf"\left\{{{' '.join(columns)}\right\}}")


def _render_operation(name: str, parts: list[Fragment]) -> Fragment:
    operator = OPERATORS[name]
    template, precedence = operator.get_template("latex"), operator.precedence
    if precedence in (Precedence.ATOM, Precedence.COMPARISON):
        return Fragment(fill_template(template, parts, [0] * len(parts)))
    min_precedences: tuple[int, ...] = (
        (Precedence.PRODUCT,) if name == "neg" else get_operand_precedences(precedence)
    )
    if name == "/":
        precedence = Precedence.POWER  # a fraction needs parentheses only as a base
    elif name != "^" and parts[-1].text.startswith("-"):
        min_precedences = (*min_precedences[:-1], Precedence.ATOM)
    if name == "*" and not parts[1].text[0].isdigit():
        template = r"{0} \, {1}"
    text = fill_template(template, parts, min_precedences, _PARENTHESES)
    return Fragment(text, Precedence.PRODUCT if name == "neg" else precedence)
