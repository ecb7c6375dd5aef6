"""Parsers of typed option values. Each raises a `ValueError` that says what it expects."""

import csv
import math
import re
from collections.abc import Callable
from typing import Any, Literal

_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*([smh]?|sec|min)")
_ROW_RANGE = re.compile(r"(\d{1,15})(?:\s*-\s*(\d{1,15}))?")
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600}


def parse_duration(text: str) -> float:
    """Return the seconds in `30`, `5m` or `2h`."""
    match = _DURATION.fullmatch(text.strip().lower())
    if not match or not 0 < float(match[1]) < math.inf:
        raise ValueError("a duration such as 30, 5m or 2h")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2][:1]]


def parse_names(text: str) -> tuple[str, ...]:
    """Split `a,b`. As in CSV, a name that contains a comma goes in double quotes."""
    cells = next(csv.reader([text.replace("\n", " ")], skipinitialspace=True))
    return tuple(cell.strip() for cell in cells if cell.strip())


def parse_pairs(text: str) -> dict[str, str]:
    """Parse `a=1` or `a=1,b=2`."""
    pairs = {}
    for pair in parse_names(text) if text.count("=") > 1 else [text]:
        key, _, value = pair.rpartition("=")
        if not key.strip() or not value.strip():
            raise ValueError("NAME=VALUE")
        pairs[key.strip()] = value.strip()
    return pairs


def parse_row_range(text: str) -> tuple[int, int]:
    """Return the first and the last row number of `4` or `20-25`."""
    match = _ROW_RANGE.fullmatch(text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        raise ValueError("row numbers from 1, such as 4,9,20-25")
    return int(match[1]), int(match[2] or match[1])


def parse_single_item(text: str) -> tuple[str]:
    """For a repeatable option whose items may contain commas."""
    return (text,)


def parse_integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError("an integer") from None


def parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError("a number") from None


def parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("True or False")
    return text.lower() == "true"


PARSERS: dict[Any, Callable[[str], Any]] = {
    bool: parse_boolean,
    int: parse_integer,
    float: parse_number,
    str: str,
    tuple: parse_names,
    dict: parse_pairs,
    Literal: str.lower,
}
