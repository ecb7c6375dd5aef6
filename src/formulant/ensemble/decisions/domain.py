"""The values that the inputs may take, as a map from the unit cube."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from formulant.arrays import Floats
from formulant.config import OptionError
from formulant.ensemble.decisions.surrogate import Surrogate
from formulant.errors import InputError
from formulant.formula.evaluation import format_number_label, list_spellings
from formulant.models.text import format_readable
from formulant.report.summaries import summarize_names
from formulant.tables import Values
from formulant.tables.names import find_name, format_list

_DIGIT_COUNT = 5  # of a range's width. Values are rounded, so that what is printed is what predicts
_MIN_LOG_RATIO = 10


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    is_integer: bool = False
    is_logarithmic: bool = False

    def decode(self, fractions: Floats) -> Floats:
        margin = 0.5 * self.is_integer
        low, high = self.low - margin, self.high + margin
        if self.is_logarithmic:
            values = low * (high / low) ** fractions
        else:
            values = low + fractions * (high - low)
        scale = min(low, high - low) if self.is_logarithmic else high - low
        decimals = 0 if self.is_integer else _DIGIT_COUNT - math.ceil(math.log10(scale or 1))
        return np.clip(np.round(values, decimals), self.low, self.high) + 0.0

    def describe(self) -> str:
        return f"{format_readable(self.low)} to {format_readable(self.high)}"


@dataclass(frozen=True)
class Choices:
    values: tuple[float, ...] | tuple[str, ...]

    def decode(self, fractions: Floats) -> Values:
        indices = (fractions * len(self.values)).astype(int).clip(0, len(self.values) - 1)
        values: Values = np.array(self.values, object if isinstance(self.values[0], str) else float)
        return np.asarray(values[indices])

    def describe(self) -> str:
        return summarize_names(list(map(format_input, self.values)), "value")


@dataclass(frozen=True)
class Domain:
    """Every input is either `free` or `constant`."""

    free: Mapping[str, Range | Choices]
    constant: Mapping[str, float | str]

    @classmethod
    def from_options(cls, surrogate: Surrogate, fix: Iterable[str], limit: Iterable[str]) -> Self:
        constant = parse_fixed_inputs(surrogate, fix)
        free = {
            name: _get_training_domain(surrogate, name)
            for name in surrogate.defaults
            if name not in constant
        }
        for name, text in _split_assignments(surrogate, limit, "limit"):
            if name in constant:
                raise OptionError(f"{name} is in both `fix` and `limit`.", "limit")
            free[name] = _parse_limit(surrogate, name, text)
        return cls(free, constant)

    def restrict(self, names: Collection[str], defaults: Mapping[str, float | str]) -> Self:
        """Keep only `names` free. The others take their default, or else the domain's centre."""
        constant = dict(self.constant)
        for name, domain in self.free.items():
            if name not in names:
                (centre,) = domain.decode(np.array([0.5])).tolist()
                constant[name] = defaults[name] if _contains(domain, defaults[name]) else centre
        free = {name: domain for name, domain in self.free.items() if name in names}
        return type(self)(free, constant)

    def decode(self, points: Floats) -> dict[str, Values]:
        """Map each row of `points`, with a column for each free input, to all inputs."""
        columns = zip(self.free.items(), points.T, strict=False)
        return {name: domain.decode(column) for (name, domain), column in columns} | {
            name: np.full(len(points), value, object if isinstance(value, str) else float)
            for name, value in self.constant.items()
        }


def format_input(value: float | str) -> str:
    """Format in full, since a rounded value may no longer meet the conditions."""
    return value if isinstance(value, str) else format_number_label(value)


def parse_fixed_inputs(
    surrogate: Surrogate, items: Iterable[str], option: str = "fix"
) -> dict[str, float | str]:
    """Parse `NAME=VALUE` items of the named option."""
    assignments = _split_assignments(surrogate, items, option)
    return {name: _parse_value(surrogate, name, text, option) for name, text in assignments}


def _split_assignments(
    surrogate: Surrogate, items: Iterable[str], option: str
) -> Iterator[tuple[str, str]]:
    for item in items:
        key, _, text = (part.strip() for part in item.rpartition("="))
        if not key or not text:
            form = "NAME=LOW:HIGH" if option == "limit" else "NAME=VALUE"
            raise OptionError(f"`{option}` must be {form}, got {item!r}.", option)
        try:
            name = find_name(key, surrogate.defaults)
        except InputError as error:
            raise OptionError(f"`{option}` must name an input. {error}", option) from None
        yield name, text


def _parse_value(surrogate: Surrogate, name: str, text: str, option: str) -> float | str:
    source = surrogate.get_source(name)
    if labels := source.list_labels(name):
        label = next((label for label in labels if text in list_spellings(label)), None)
        if label is not None or source.columns[name].has_unlisted_labels:
            return label or text
        expected = f"one of {format_list(labels)}"
    else:
        try:
            if math.isfinite(value := float(text)):
                return value
            expected = "a finite number"
        except ValueError:
            expected = "a number"
    raise OptionError(f"In `{option}`, {name} must be {expected}, got {text!r}.", option)


def _parse_limit(surrogate: Surrogate, name: str, text: str) -> Range | Choices:
    """Parse `LOW:HIGH`, in which an empty side keeps the training range, or a list of labels."""
    domain, parts = _get_training_domain(surrogate, name), text.split(":")
    if isinstance(surrogate.defaults[name], str):
        return Choices(tuple(str(_parse_value(surrogate, name, part, "limit")) for part in parts))
    if len(parts) != 2:
        raise OptionError(f"In `limit`, {name} must be LOW:HIGH, got {text!r}.", "limit")
    column = surrogate.get_source(name).columns[name]
    low, high = (
        float(_parse_value(surrogate, name, part, "limit") if part.strip() else default or 0)
        for part, default in zip(parts, (column.low, column.high), strict=True)
    )
    if isinstance(domain, Choices):
        if values := tuple(float(x) for x in domain.values if low <= float(x) <= high):
            return Choices(values)
    elif low <= high:
        # A column may hold integers by chance, so fractional limits are taken as they are.
        is_integer = domain.is_integer and not (low % 1 or high % 1)
        is_logarithmic = domain.is_logarithmic and low > 0
        return Range(low, high, is_integer, is_logarithmic)
    raise OptionError(f"In `limit`, {name} has no value from {low:g} to {high:g}.", "limit")


def _get_training_domain(surrogate: Surrogate, name: str) -> Range | Choices:
    source = surrogate.get_source(name)
    if labels := source.list_labels(name):
        return Choices(tuple(labels))
    if name in source.choices:
        return Choices(source.choices[name])
    column, median = source.columns[name], float(source.defaults[name])
    domain = Range(column.low or 0.0, column.high or 0.0, name in source.integer_inputs)
    if not 0 < _MIN_LOG_RATIO * domain.low <= domain.high:
        return domain
    # The scale is the one on which the training median is nearer to the centre.
    linear_position = (median - domain.low) / (domain.high - domain.low)
    log_position = math.log(max(median / domain.low, 1), domain.high / domain.low)
    return replace(domain, is_logarithmic=abs(log_position - 0.5) < abs(linear_position - 0.5))


def _contains(domain: Range | Choices, value: float | str) -> bool:
    if isinstance(domain, Choices):
        return value in domain.values
    return domain.low <= float(value) <= domain.high
