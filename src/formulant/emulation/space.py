"""The inputs of a simulator, and designs that fill their space."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import qmc

from formulant.arrays import Floats
from formulant.ensemble.correction import MIN_LOG_ARGUMENT
from formulant.errors import InputError
from formulant.tables import ColumnSchema, Schema, Table, Values

Value = int | float | str | bool
Design = dict[str, Value]

_SIGNIFICANT_DIGITS = 8  # of a design's numbers, few enough that a spreadsheet keeps them
_MAX_HYPERCUBE_COUNT = 100
_LABEL_DISTANCE = 1e6


def format_value(value: Value) -> str:
    """Format a value, with Booleans as JSON, TOML and YAML spell them."""
    return str(value).lower() if isinstance(value, bool) else str(value)


class InputDomain(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    range: tuple[float, float] | None = None
    log: bool = False
    is_integer: bool = msgspec.field(default=False, name="whole")
    choices: tuple[Value, ...] = ()

    def __post_init__(self) -> None:
        if (self.range is None) == (not self.choices):
            raise ValueError("Give either `range` or `choices`")
        if (
            len({isinstance(choice, str | bool) for choice in self.choices}) > 1
            or "" in self.choices
        ):
            raise ValueError("`choices` must be all numbers or all labels")
        if self.range and not -math.inf < self.range[0] < self.range[1] < math.inf:
            raise ValueError(f"`range` must be finite and increasing, got {list(self.range)}")
        if self.range and self.log and self.range[0] <= 0:
            raise ValueError(f"`log` needs a range above 0, got {list(self.range)}")
        if self.range and self.is_integer and any(limit % 1 for limit in self.range):
            raise ValueError(f"`whole` needs integer limits, got {list(self.range)}")

    @property
    def is_text(self) -> bool:
        return any(isinstance(choice, str | bool) for choice in self.choices)

    @property
    def span(self) -> float:
        """The width of the range or, with `log`, of its logarithm."""
        if self.is_text:
            return 1.0
        return float(np.ptp(self._compute_limits() if self.range else np.array(self.choices)) or 1)

    def to_column(self, values: Sequence[Any]) -> Values:
        if self.is_text:
            return np.array([format_value(value) for value in values], object)
        return np.array(values, float)

    def decode(self, fractions: Floats) -> list[Value]:
        """Map fractions between 0 and 1 to values."""
        if self.range is None:
            return [self.choices[int(fraction * len(self.choices))] for fraction in fractions]
        low, high = self._compute_limits()
        values = (
            np.exp(low + fractions * (high - low)) if self.log else low + fractions * (high - low)
        )
        if self.is_integer:
            return [int(value) for value in np.clip(values.round(), *self.range)]
        digits = _SIGNIFICANT_DIGITS + int(
            math.log10(max(map(abs, self.range)) / np.ptp(self.range) + 1)
        )
        rounded = [float(f"{value:.{digits}g}") for value in values]
        return np.clip(rounded, *self.range).tolist()  # type: ignore[no-any-return]

    def encode(self, values: Sequence[Any]) -> Floats:
        """Map values to coordinates that span about 1. Labels are one-hot encoded."""
        numbers: Floats = self.to_column(values)[:, None]
        if self.is_text:
            return np.where(numbers == self.to_column(self.choices), 0.5, 0.0)
        return self.to_coordinates(numbers)

    def to_coordinates(self, column: Values) -> Floats:
        """Scale numbers to a span of 1. Labels lie so far apart that no kernel correlates them."""
        if self.is_text:
            indices = np.argmax(column[:, None] == self.to_column(self.choices), axis=1)
            return np.asarray(_LABEL_DISTANCE * indices)
        values = np.log(np.maximum(column, MIN_LOG_ARGUMENT)) if self.log else column
        return np.asarray(values / self.span)

    def to_grid_nodes(self, coordinates: Floats, step_count: int) -> list[int | str]:
        """Map `coordinates` to labels, or to indices on a grid of `step_count` steps per span."""
        if self.is_text:
            return [format_value(self.choices[round(x / _LABEL_DISTANCE)]) for x in coordinates]
        return [round(x * step_count) for x in coordinates]

    def to_values(self, column: Values) -> list[Value]:
        """Invert `to_column`."""
        if self.choices:
            choices = dict(zip(self.to_column(self.choices).tolist(), self.choices, strict=True))
            return [choices.get(cell, cell) for cell in column.tolist()]
        return (column.round().astype(int) if self.is_integer else column).tolist()  # type: ignore[no-any-return]

    def _compute_limits(self) -> Floats:
        limits: Floats = np.array(self.range) + (np.array([-0.5, 0.5]) if self.is_integer else 0)
        return np.log(limits) if self.log else limits


@dataclass(frozen=True)
class Space:
    inputs: dict[str, InputDomain]

    @classmethod
    def from_mapping(cls, declared: Mapping[str, Any]) -> Space:
        """An input is `(low, high)`, a list of labels, or a mapping as in a study file."""
        if not isinstance(declared, Mapping) or not declared:
            raise InputError('A study needs inputs, as in {"R0": (1.1, 2.4)}.')
        return cls({name: _parse_input(name, spec) for name, spec in declared.items()})

    @property
    def schema(self) -> Schema:
        """The schema of a file of runs."""
        return Schema(
            tuple(
                ColumnSchema(
                    name, "text", tuple(map(format_value, domain.choices)), keeps_na_labels=True
                )
                if domain.is_text
                else ColumnSchema(name, "number")
                for name, domain in self.inputs.items()
            )
        )

    def sample(self, count: int, rng: np.random.Generator) -> list[Design]:
        """Draw a Latin hypercube sample."""
        fractions = qmc.LatinHypercube(len(self.inputs), rng=rng).random(count).clip(max=1 - 1e-12)
        pairs = zip(self.inputs.values(), fractions.T, strict=True)
        rows = zip(*(domain.decode(column) for domain, column in pairs), strict=True)
        return [dict(zip(self.inputs, row, strict=True)) for row in rows]

    def sample_maximin(self, count: int, rng: np.random.Generator) -> list[Design]:
        """Draw many Latin hypercubes, and return that with the largest minimum distance."""
        hypercube_count = max(1, min(_MAX_HYPERCUBE_COUNT, 20_000 // (count * len(self.inputs))))
        cubes = (self.sample(count, rng) for _ in range(hypercube_count))
        return max(cubes, key=lambda cube: pdist(self.encode(cube)).min(initial=np.inf))

    def encode(
        self, designs: Sequence[Design], importance: Mapping[str, float] | None = None
    ) -> Floats:
        return np.hstack(
            [
                domain.encode([design[name] for design in designs])
                * math.sqrt(1 + len(self.inputs) * (importance or {}).get(name, 0))
                for name, domain in self.inputs.items()
            ]
        )

    def to_points(self, columns: Mapping[str, Values]) -> Floats:
        """Return one coordinate for each input, as a Gaussian process reads them."""
        inputs = self.inputs.items()
        return np.column_stack([domain.to_coordinates(columns[name]) for name, domain in inputs])

    def to_designs(self, columns: Mapping[str, Values], rng: np.random.Generator) -> list[Design]:
        """Convert columns of inputs to designs. An input that they lack is sampled."""
        designs = self.sample(len(next(iter(columns.values()))), rng)
        for name, column in columns.items():
            for design, value in zip(designs, self.inputs[name].to_values(column), strict=True):
                design[name] = value
        return designs

    def sample_region(self, count: int, rng: np.random.Generator) -> Table:
        """Draw a sample that includes the ends of every range."""
        ends = (
            {n: item.range[side] for n, item in self.inputs.items() if item.range}
            for side in (0, 1)
        )
        designs = self.sample(count, rng)
        return self.build_table([*designs, *(designs[0] | end for end in ends)])

    def build_table(self, designs: Sequence[Design]) -> Table:
        columns = {
            name: domain.to_column([design[name] for design in designs])
            for name, domain in self.inputs.items()
        }
        return Table(columns, np.arange(1, len(designs) + 1))


def _parse_input(name: str, declared: Any) -> InputDomain:
    declared = declared.tolist() if isinstance(declared, np.ndarray) else declared
    if isinstance(declared, list | tuple):
        has_labels = any(isinstance(choice, str | bool) for choice in declared)
        declared = {"choices" if has_labels else "range": declared}
    try:
        return msgspec.convert(msgspec.to_builtins(declared, enc_hook=np.generic.item), InputDomain)
    except (msgspec.ValidationError, TypeError) as error:
        is_type_error = str(error).startswith("Expected")  # The message lists the valid forms.
        raise InputError(
            f"Input {name!r}: {'This is not a range' if is_type_error else error}. Write"
            " [low, high], a list of labels, {choices = [0, 7, 14]} or"
            " {range = [1, 99], log = true, whole = true}."
        ) from None
