"""The tokenizer of formulas, and syntax errors that show a position."""

import re
import sys
import unicodedata
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple, cast

from formulant.errors import InputError
from formulant.formula.printing import PLAIN_NAME, escape_unprintable

MAX_LENGTH = 100_000  # without the entries of lookups, which grow with the number of groups
LOOKUP_USAGE = 'write lookup(site, "A": 1.5, "B": 2, 1.8), with the default value last.'

Kind = Literal["number", "word", "column", "label", "entry", "symbol", "end"]

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
# What follows the label in an entry of a lookup.
_ENTRY_VALUE = re.compile(rf"\s*:\s*([-+]?{_NUMBER})\s*,\s*")
_TOKEN = re.compile(
    rf"""(?P<number>{_NUMBER})
    |(?P<word>{PLAIN_NAME.pattern})
    |(?P<column>`(?:[^`\\]|\\.)*`)
    |(?P<label>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|“[^”]*”)
    |(?P<symbol>\*\*|[<>=!]=|<>|[-+*/^<>=(),−×·÷≤≥≠])""",
    re.VERBOSE | re.DOTALL,
)
_SYNONYMS = {"**": "^", "<>": "!=", "≤": "<=", "≥": ">=", "≠": "!="} | dict(
    zip("−×·÷", "-**/", strict=True)
)
_ESCAPE = re.compile(r"""\\([\\`"'nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})""")
_SPACE = re.compile(r"\s*")
_CONTEXT_LENGTH = 40


class Token(NamedTuple):
    kind: Kind
    text: str
    position: int
    value: float = 0.0
    """Of an entry, such as `"a": 2.5,`, whose text is the label."""


def make_syntax_error(text: str, position: int, message: str) -> InputError:
    """Return an error that shows the text around `position`, with a caret beneath it."""
    before = escape_unprintable(text[max(position - _CONTEXT_LENGTH, 0) : position])
    before = before if position <= _CONTEXT_LENGTH else f"...{before}"
    after = escape_unprintable(text[position : position + _CONTEXT_LENGTH])
    after = after if len(text) <= position + _CONTEXT_LENGTH else f"{after}..."
    width = sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in before)
    return InputError(f"Character {position + 1}: {message}\n  {before}{after}\n  {' ' * width}^")


def tokenize(text: str, columns: Collection[str] = ()) -> Iterator[Token]:
    """Split a formula. A name among `columns`, such as `T (°C)`, is one token even unquoted."""
    tokens = _iter_tokens(text, columns)
    # A formula over the limit is reported as such, before the parser finds any other error.
    return iter(list(tokens)) if len(text) > MAX_LENGTH else tokens


def _iter_tokens(text: str, columns: Collection[str]) -> Iterator[Token]:
    name_pattern = _compile_name_pattern(columns)
    position, entry_length = 0, 0
    while True:
        position = _skip_whitespace(text, position)
        if position - entry_length > MAX_LENGTH:
            length = f"{len(text):,} characters"
            raise InputError(f"The formula has {length}; the limit is {MAX_LENGTH:,}.")
        if position == len(text):
            break
        if match := name_pattern.match(text, position):
            yield Token("column", match[0], position)
        elif match := _TOKEN.match(text, position):
            kind = cast(Kind, match.lastgroup)
            if kind == "label" and (entry := _ENTRY_VALUE.match(text, match.end())):
                label = _ESCAPE.sub(_unescape_match, match[0][1:-1])
                yield Token("entry", label, position, float(entry[1]))
                match, entry_length = entry, entry_length + entry.end() - position
            elif kind in ("column", "label"):
                yield Token(kind, _ESCAPE.sub(_unescape_match, match[0][1:-1]), position)
            else:
                yield Token(kind, _SYNONYMS.get(match[0], match[0]), position)
        elif text[position] in "`\"'“":
            raise make_syntax_error(text, position, "this quotation is never closed.")
        elif text[position] == ":" and text[:position].rstrip().endswith(tuple("\"'”")):
            raise make_syntax_error(text, position, LOOKUP_USAGE)
        elif text[position] == "~":
            raise make_syntax_error(text, position, "where R has y ~ a + b, write y = f(a, b).")
        else:
            suggestion = "If it is part of a column's name, put the name in `backticks`."
            raise make_syntax_error(
                text, position, f"{text[position]!r} has no meaning here. {suggestion}"
            )
        position = match.end()
    yield Token("end", "", len(text))


def _skip_whitespace(text: str, position: int) -> int:
    return cast(re.Match[str], _SPACE.match(text, position)).end()


def _compile_name_pattern(columns: Collection[str]) -> re.Pattern[str]:
    """Return a pattern for the longest column name that is not a single token."""
    names = {
        name.strip()
        for name in columns
        if PLAIN_NAME.search(name) and not _TOKEN.fullmatch(name.strip().lstrip("-"))
    }
    choices = [
        re.escape(name) + (r"(?!\w)" if name[-1].isalnum() or name[-1] == "_" else "")
        for name in sorted(names, key=len, reverse=True)
    ]
    return re.compile("|".join(choices) or "(?!)", re.IGNORECASE)


def _unescape_match(match: re.Match[str]) -> str:
    code = match[1]
    if len(code) == 1:
        return {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)
    point = int(code[1:], 16)
    return chr(point) if point <= sys.maxunicode else match[0]
