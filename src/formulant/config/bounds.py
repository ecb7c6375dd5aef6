"""The option `bounds`: the range of a model's predictions."""

from math import inf
from typing import Any

from formulant.config.base import OptionError

Bounds = tuple[float | None, float | None]


def normalize_bounds(bounds: Any) -> Bounds:
    """Validate None or a pair, in which None or an infinity leaves that side unbounded."""
    try:
        low, high = (None, None) if bounds is None else bounds
        low, high = float(-inf if low is None else low), float(inf if high is None else high)
    except TypeError, ValueError:
        message = f"`bounds` must be a lower and an upper number, got {bounds!r}."
        raise OptionError(message, "bounds") from None
    if not low < high:
        message = f"`bounds` must have the lower bound below the upper, got {low:g} and {high:g}."
        raise OptionError(message, "bounds")
    return None if low == -inf else low, None if high == inf else high


def parse_bounds(text: str) -> Bounds:
    try:
        low, high = (float(bound) if bound.strip() else None for bound in text.split(","))
    except ValueError:
        raise ValueError("a lower and an upper number, as in 0,1 or 0,inf") from None
    return low, high
