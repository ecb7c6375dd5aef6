"""Physical units, as the exponents of base dimensions that the search works with."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.formula.definitions import expand_call
from formulant.formula.expression import Apply, Call, Column, Expression, Number
from formulant.formula.printing import to_text

_BASE_DIMENSIONS = ("length", "mass", "time", "current", "temperature", "substance", "luminosity")
_DIMENSIONLESS = np.zeros(len(_BASE_DIMENSIONS))
# pint reads `pH` as a picohenry, and `ppt` as a picopint.
_DIMENSIONLESS_NAMES = {"", "1", "-", "none", "ph", "ppb", "ppt", "psu", "pptv", "ppbv", "ppmv"}
# To pint, these are a coulomb and a farad.
_TEMPERATURE_UNITS = {"C": "degC", "F": "degF"}
_TEMPERATURE_NAME = re.compile(
    r".*temp.*|(.*[\W_])?(t|sst)([\W_\d].*|m?(in|ax|ean)|air)?", re.IGNORECASE
)
# pint evaluates whatever arithmetic it is given, `9^9^9^9` included.
_EXPONENT = re.compile(r"(\^|\*\*)\s*(-?[\d.]{1,5}|\(-?\d{1,2}(/\d{1,2})?\))(?![\d.])")
_UNIT_TEXT = re.compile(r"(?!.*(\d|\^|\*\*|[\0⁰¹²³⁴-⁹][\s)]*[\0⁰¹²³⁴-⁹])).{1,100}")
_UNIT_PRESERVING_OPERATORS = {"+", "-", "neg", "abs", "min", "max", "fill", "median"}
_WINDOW_OPERATORS = {"delay", "sma", "wma", "smm"}


def parse_unit(text: str) -> Floats:
    """Return the exponent of each base dimension."""
    dimensions = _parse_pint_unit(text).dimensionality
    return np.array([float(dimensions.get(f"[{base}]", 0)) for base in _BASE_DIMENSIONS])


def parse_column_units(units: Mapping[str, str]) -> dict[str, Floats]:
    return {name: parse_unit(_disambiguate_unit(name, text)) for name, text in units.items()}


def describe_units(units: Mapping[str, str]) -> list[str]:
    """Return a note with the full name of each unit, which shows a misread abbreviation."""
    readings = []
    for name, text in units.items():
        reading = f"{name} in {_parse_pint_unit(_disambiguate_unit(name, text))}"
        if (symbol := text.strip()) in _TEMPERATURE_UNITS:
            reading += (
                f" (write {_TEMPERATURE_UNITS[symbol]} or {_parse_pint_unit(symbol)} to choose)"
            )
        readings.append(reading.replace(" in dimensionless", " dimensionless"))
    return [f"Units were read as: {'; '.join(readings)}."] if readings else []


def infer_unit(node: Expression, units: Mapping[str, Floats]) -> Floats | None:
    """Return the unit of an expression; None where it does not follow from its columns' units."""
    if isinstance(node, Column):
        return units.get(node.name)
    if not isinstance(node, Apply):
        return _DIMENSIONLESS
    if isinstance(node, Call):
        return infer_unit(expand_call(node), units)
    argument_units = [infer_unit(argument, units) for argument in node.arguments]
    if node.operator in _UNIT_PRESERVING_OPERATORS:
        return _get_common_unit(node, argument_units)
    match node.operator, argument_units, node.arguments[-1]:
        case name, _, _ if name in _WINDOW_OPERATORS:
            return argument_units[0]
        case "elapsed", _, _:
            return parse_unit("day")
        case "*", [np.ndarray() as first, np.ndarray() as second], _:
            return first + second
        case "/", [np.ndarray() as first, np.ndarray() as second], _:
            return first - second
        case "D", [np.ndarray() as state, np.ndarray() as time_unit, *_], last:
            return state - time_unit * (last.value if isinstance(last, Number) else 1)
        case "^", [np.ndarray() as base, _], Number(power):
            return base * power
        case "sqrt", [np.ndarray() as base], _:
            return base / 2
        case "*" | "/" | "D" | "^" | "sqrt" | "if", _, _:
            return None
    return _DIMENSIONLESS


def _disambiguate_unit(column_name: str, text: str) -> str:
    is_temperature = _TEMPERATURE_NAME.fullmatch(column_name)
    return _TEMPERATURE_UNITS.get(text.strip(), text) if is_temperature else text


def _parse_pint_unit(text: str) -> Any:
    if text.strip().lower() in _DIMENSIONLESS_NAMES:
        return _load_registry().dimensionless
    try:
        if not _UNIT_TEXT.fullmatch(re.sub(r"^\s*1\s*/", "/", _EXPONENT.sub("\0", text))):
            raise ValueError("numbers can only be plain exponents")
        return _load_registry().parse_units(text)
    # pint's parser raises errors of many types.
    except Exception as error:
        raise InputError(f"{text!r} is not a unit such as m/s^2 or mg/L: {error}.") from None


def _get_common_unit(node: Apply, argument_units: list[Floats | None]) -> Floats | None:
    # A number takes the unit of the other operands.
    known = [
        unit
        for unit, argument in zip(argument_units, node.arguments, strict=True)
        if unit is not None and not isinstance(argument, Number)
    ]
    if not all(np.allclose(unit, known[0]) for unit in known):
        raise InputError(f"The parts of {to_text(node)} differ in their units.")
    return known[0] if known else None


@cache
def _load_registry() -> Any:
    import pint

    return pint.UnitRegistry()
