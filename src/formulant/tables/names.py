"""Normalization and tolerant matching of column names, and lists of names in messages."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

from formulant.errors import InputError
from formulant.formula.names import find_nearest_name, normalize_name

_CONTROL_CODES = re.compile(
    r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f-\x9f\u200b\u202a-\u202e\ufeff]"
)
_ASCII_PUNCTUATION = str.maketrans("‘’“”–—", "''\"\"--")


def clean_name(text: str) -> str:
    """Remove padding, line breaks and the control codes that a terminal would execute."""
    if text.isascii() and text.isalnum():
        return text
    return unicodedata.normalize("NFC", " ".join(_remove_control_codes(text).split()))


def fold_text(text: str) -> str:
    """Return a key for comparison that ignores padding, letter case and typography."""
    if text.isascii() and text.isalnum():
        return text.lower()
    key = normalize_name(_remove_control_codes(text))
    return key if key.isascii() else key.translate(_ASCII_PUNCTUATION)


def make_unique_names(cells: Iterable[str]) -> list[str]:
    """Return clean, distinct names: a blank third cell is `unnamed_3`, a second `x` is `x_2`."""
    cleaned_cells = [clean_name(cell) for cell in cells]
    reserved = set(cleaned_cells)
    names: dict[str, None] = {}
    for position, cell in enumerate(cleaned_cells, 1):
        name, suffix = cell or f"unnamed_{position}", 1
        while name in names or (name != cell and name in reserved):
            suffix += 1
            name = f"{cell or 'unnamed'}_{suffix}"
        names[name] = None
    return list(names)


def find_name(requested: str, names: Collection[str]) -> str:
    return match_names([requested], names)[requested]


def match_names(
    requested: Sequence[str], names: Collection[str], exact_names: Collection[str] = ()
) -> dict[str, str]:
    """Map each requested name to its match in `names`. The error lists all that have none.

    Those in `exact_names` match only verbatim.
    """
    matches = {name: name for name in requested if name in names}
    for key in (clean_name, fold_text, _fold_words):
        if len(matches) == len(requested):
            break
        # `T` can match `t` only if `T` is not requested too.
        matched_names = {*matches.values(), *exact_names}
        candidates: dict[str, list[str]] = {}
        for name in names:
            if name not in matched_names:
                candidates.setdefault(key(name), []).append(name)
        for name in requested:
            if name not in matches and (found := candidates.pop(key(name), None)):
                if len(found) > 1:
                    raise InputError(f"The name {name!r} could mean {format_list(found, 'or')}.")
                matches[name] = found[0]
    if absent := [name for name in requested if name not in matches]:
        raise InputError(_format_absent_names(absent, names))
    return {name: matches[name] for name in requested}


def apply_renames(names: Sequence[str], renames: Mapping[str, str]) -> dict[str, str]:
    """Map each name after renaming to its old one. A column whose name is taken is dropped."""
    new = {old: renames[typed] for typed, old in match_names(list(renames), names).items()}
    if len(set(new.values())) < len(new):
        raise InputError(f"`rename` must give each column a different name, got {dict(renames)}.")
    return {new.get(old, old): old for old in names if old in new or old not in new.values()}


def format_list(texts: Iterable[object], conjunction: str = "and", max_items: int = 6) -> str:
    """Format as `'a', 'b' and 'c'`, truncating a long list."""
    items = list(texts)
    shown = [repr(item[:80] if isinstance(item, str) else item) for item in items[:max_items]]
    if len(items) > max_items:
        shown.append(f"{len(items) - max_items:,} more")
    return join_words(shown, conjunction)


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Join as `a, b and c`."""
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if words[1:] else "".join(words)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _remove_control_codes(text: str) -> str:
    return text if text.isprintable() else _CONTROL_CODES.sub("", text)


def _fold_words(name: str) -> str:
    return re.sub(r"[ _]|(?<=\w)-(?=[^\W\d])", "", fold_text(name))


def _format_absent_names(absent: Sequence[str], names: Collection[str]) -> str:
    message = f"There is no column {format_list(absent, 'or', max_items=len(absent))}."
    suggestions = {
        name: nearest for name in absent[:6] if (nearest := find_nearest_name(name, names))
    }
    if suggestions:
        pairs = [
            format_list([nearest]) + f" for {name!r}" * (len(absent) > 1)
            for name, nearest in suggestions.items()
        ]
        return f"{message} Did you mean {join_words(pairs)}?"
    return f"{message} The columns are {format_list(names, max_items=20)}."
