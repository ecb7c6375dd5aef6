"""Formulas as MathML, which browsers render without additional scripts or fonts."""

import html
from itertools import pairwise
from xml.etree.ElementTree import Element, tostring

from latex2mathml.converter import convert_to_element
from markupsafe import Markup

from formulant.formula.expression import Expression
from formulant.formula.latex import format_latex_where_clause, to_latex
from formulant.report.line_breaks import split_row

# In characters, for a page and for a phone. The style sheet shows one of the two layouts.
_MAX_WIDTHS = (60, 28)
_UNARY_MINUS_PREDECESSORS = ("(", "[", ",", "=", "<", ">")
_TALL_TAGS = ("mfrac", "mtable", "msqrt")


def typeset_equation(*sides: Expression) -> Markup:
    """Render `sides` joined by `=`, as a sequence of `<math>` elements, so that it wraps."""
    (row,) = convert_to_element(" = ".join(map(to_latex, sides)) + format_latex_where_clause(sides))
    for element in row.iter():
        # latex2mathml stores character references as text; its serializer would unescape `<` too.
        element.text = element.text and html.unescape(element.text)
        if element.tag == "mo" and (element.get("fence") or (element.text or "").isalpha()):
            element.attrib |= {"lspace": "0", "rspace": "0"}
        if (
            len(element)
            and element[0].get("fence")
            and not any(child.tag in _TALL_TAGS for child in element.iter())
        ):
            # Chromium gives a stretchy bracket the width of its tallest variant.
            for bracket in element.findall("mo[@fence]"):
                bracket.set("stretchy", "false")
    for parent in row.iter():
        for previous, sign in pairwise(parent):
            if sign.text == "−" and previous.text in _UNARY_MINUS_PREDECESSORS:
                sign.attrib |= {"lspace": "0", "rspace": "0"}
    wide, narrow = (_render_pieces(split_row(row, width)) for width in _MAX_WIDTHS)
    if wide == narrow:
        return wide
    return Markup('<span class="wide">{}</span><span class="narrow">{}</span>').format(wide, narrow)


def _render_pieces(pieces: list[list[Element]]) -> Markup:
    elements = []
    for piece in pieces:
        elements.append(element := Element("math", displaystyle="true"))
        element.extend(piece)
    return Markup("".join(tostring(element, "unicode", method="html") for element in elements))
