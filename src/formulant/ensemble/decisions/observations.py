"""A table of observed outputs, with any inputs that are known for each row."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.config import OptionError
from formulant.ensemble.decisions.surrogate import Surrogate
from formulant.errors import InputError
from formulant.tables import Table, Values, as_labels, is_missing
from formulant.tables.cleaning import format_row_numbers
from formulant.tables.names import find_name, format_list
from formulant.tables.rows import factorize_rows

_MAX_ROW_COUNT, _MAX_SETTING_COUNT = 1000, 100


@dataclass(frozen=True)
class Observations:
    values: dict[str, Floats]
    """For each observed output, a value or NaN in each row."""
    errors: dict[str, Floats]
    inputs: dict[str, Values]
    """For each known input, its value in each setting: a distinct combination of those inputs."""
    setting_ids: Integers
    notes: tuple[str, ...]

    @classmethod
    def from_table(cls, table: Table, surrogate: Surrogate, sigma: Iterable[str]) -> Self:
        sources = _match_columns(table, [*surrogate.defaults, *surrogate.ensembles])
        values = {
            name: _read_numbers(table, sources[name])
            for name in surrogate.ensembles
            if name in sources and not is_missing(table[sources[name]]).all()
        }
        if not values:
            raise InputError(
                f"The observations need values of an output: {format_list(surrogate.ensembles)}."
                f" Their columns are {format_list(table.names)}."
            )
        known = {name: source for name, source in sources.items() if name in surrogate.defaults}
        ids = factorize_rows(table, list(known.values())) if known else np.zeros(len(table), int)
        first_rows = np.unique(ids, return_index=True)[1]
        if len(table) > _MAX_ROW_COUNT or len(first_rows) > _MAX_SETTING_COUNT:
            raise InputError(
                f"The observations may have {_MAX_ROW_COUNT:,} rows with {_MAX_SETTING_COUNT}"
                f" distinct inputs, got {len(table):,} with {len(first_rows):,}."
            )
        inputs = {
            name: _read_input(table, source, surrogate, name)[first_rows]
            for name, source in known.items()
        }
        errors, error_columns = _read_errors(table, values, sigma)
        notes = table.notes
        if unused := [n for n in table.names if n not in (*sources.values(), *error_columns)]:
            notes += (f"Not used, since it is no input or output: {format_list(unused)}.",)
        return cls(values, errors, inputs, ids, notes)

    @property
    def count(self) -> int:
        return sum(int(np.isfinite(values).sum()) for values in self.values.values())


def _match_columns(table: Table, names: Collection[str]) -> dict[str, str]:
    """Map each of `names` that the table has to its spelling there."""
    sources = {name: name for name in table.names if name in names}
    for source in (name for name in table.names if name not in names):
        with suppress(InputError):
            sources.setdefault(find_name(source, names), source)
    return sources


def _read_numbers(table: Table, name: str) -> Floats:
    if table.get_kind(name) != "number":
        raise InputError(f"Column {name!r} of the observations must hold numbers.")
    return table[name]


def _read_input(table: Table, source: str, surrogate: Surrogate, name: str) -> Values:
    if (missing := is_missing(table[source])).any():
        raise InputError(
            f"Input {source!r} is missing in {format_row_numbers(table.row_numbers[missing])}."
            " Fill it in, or remove its column to calibrate it."
        )
    if not isinstance(surrogate.defaults[name], str):
        return _read_numbers(table, source)
    labels = as_labels(table[source])
    surrogate.get_source(name).resolve_inputs({name: labels})
    return labels


def _read_errors(
    table: Table, values: dict[str, Floats], sigma: Iterable[str]
) -> tuple[dict[str, Floats], list[str]]:
    """Return the standard errors of each output, and the columns that gave some."""
    errors, columns = {name: np.zeros(len(table)) for name in values}, []
    for item in sigma:
        key, _, text = (part.strip() for part in item.rpartition("="))
        try:
            numbers = np.full(len(table), float(text))
        except ValueError:
            columns.append(table.resolve_name(text))
            numbers = _read_numbers(table, columns[-1])
        for name in [find_name(key, values)] if key else values:
            if not np.all(np.isnan(values[name]) | ((numbers >= 0) & (numbers < np.inf))):
                raise OptionError(f"`sigma` must be finite and at least 0, got {item!r}.", "sigma")
            errors[name] = numbers
    return errors, columns
