"""Matching of user-supplied names to columns."""

import difflib
import unicodedata
from collections.abc import Collection

from formulant.formula.printing import quote_name

_MAX_LISTED_NAMES = 12


def normalize_name(name: str) -> str:
    """Normalize letter case, whitespace and Unicode variants such as `µ` and `μ`."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def match_names(name: str, names: Collection[str]) -> list[str]:
    """Return `name` if it is in `names`, else those with the same normalized form."""
    if name in names:
        return [name]
    normalized = normalize_name(name)
    return [other for other in names if normalize_name(other) == normalized]


def find_nearest_name(name: str, names: Collection[str]) -> str | None:
    names_by_key = {normalize_name(other): other for other in names}
    normalized = normalize_name(name)[:200]
    matches = difflib.get_close_matches(normalized, names_by_key, n=1, cutoff=0.5)
    matches = matches or [key for key in names_by_key if key.startswith(normalized)]
    return names_by_key[matches[0]] if matches else None


def suggest_name(name: str, columns: Collection[str]) -> str:
    """Return a sentence that suggests alternatives to an unknown column name."""
    if (nearest := find_nearest_name(name, columns)) is not None:
        return f"Did you mean {quote_name(nearest)}?"
    listed = ", ".join(map(quote_name, list(columns)[:_MAX_LISTED_NAMES]))
    return f"The columns are: {listed}{', ...' if len(columns) > _MAX_LISTED_NAMES else '.'}"
