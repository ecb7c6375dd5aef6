"""Splitting a row of MathML into pieces between which a line may break. Browsers break none."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

_TERM_OPERATORS = ("+", "−", "=")
_SCRIPT_SCALE = 0.7


class _Unfolded(NamedTuple):
    """A row, with the brackets that stay with its first and its last piece."""

    content: Sequence[Element]
    opening: Sequence[Element] = ()
    closing: Sequence[Element] = ()


def split_row(row: Iterable[Element], max_width: float) -> list[list[Element]]:
    """Split at each term, and inside any term that is wider than `max_width` characters."""
    pieces = []
    for term in _split_terms(row):
        if sum(map(_estimate_width, term)) <= max_width:
            pieces.append(term)
            continue
        for factor in _split_factors(term):
            *prefix, last = factor
            if sum(map(_estimate_width, factor)) <= max_width or not (parts := _unfold(last)):
                pieces.append(factor)
                continue
            inner = split_row(parts.content, max_width)
            inner[0][:0] = [*prefix, *parts.opening]
            inner[-1] += parts.closing
            pieces += inner
    return pieces


def _split_terms(row: Iterable[Element]) -> list[list[Element]]:
    terms: list[list[Element]] = []
    for element in row:
        previous = terms[-1][-1].text if terms else None
        is_binary = element.text in _TERM_OPERATORS and previous not in ("=", ",")
        if not terms or is_binary or previous == ",":
            if terms and is_binary:
                element.set("form", "infix")
            terms.append([])
        terms[-1].append(element)
    return terms


def _split_factors(term: list[Element]) -> list[list[Element]]:
    """Split after each operand. Signs and the names of functions stay with what follows them."""
    factors: list[list[Element]] = []
    for element in term:
        if not factors or factors[-1][-1].tag not in ("mo", "mspace"):
            factors.append([])
        factors[-1].append(element)
    return factors


def _unfold(element: Element) -> _Unfolded | None:
    """Rewrite a nested element as a row, if it has such a form."""
    children = list(element)
    match element.tag:
        case "mrow" if _is_fenced(element):
            opening, *content, closing = children
            return _Unfolded(content, [_make_bracket(opening.text)], [_make_bracket(closing.text)])
        case "mrow":
            return _Unfolded(children)
        case "mfrac":
            numerator, denominator = (row if len(row) == 1 else _enclose(row) for row in children)
            return _Unfolded([numerator, _make_bracket("/"), denominator])
        case "msqrt":
            return _Unfolded([_enclose(children[0])], [_make_bracket("√")])
        case "msup" if _is_fenced(children[0]) and (base := _unfold(children[0])):
            return base._replace(closing=[_make_element("msup", [*base.closing, children[1]])])
    return None


def _estimate_width(element: Element) -> float:
    """Return the approximate width in characters."""
    widths: Iterator[float] = map(_estimate_width, element)
    match element.tag:
        case "mfrac" | "mtable":
            return max(widths)
        case "msup" | "msub":
            return next(widths) + _SCRIPT_SCALE * sum(widths)
        case "mo" if element.text in _TERM_OPERATORS:
            return 2.5
        case "mspace":
            return 0.5
    return len(element.text or "") + sum(widths)


def _is_fenced(element: Element) -> bool:
    return len(element) > 2 and bool(element[0].get("fence") and element[-1].get("fence"))


def _enclose(row: Element) -> Element:
    return _make_element("mrow", [_make_bracket("("), *row, _make_bracket(")")])


def _make_bracket(text: str | None) -> Element:
    bracket = Element("mo", fence="true", stretchy="false", lspace="0", rspace="0")
    bracket.text = text
    return bracket


def _make_element(tag: str, children: list[Element]) -> Element:
    element = Element(tag)
    element.extend(children)
    return element
