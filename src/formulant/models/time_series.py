"""What the models of a time series share: their input schema, and the outputs that date a row."""

from collections.abc import Iterable

import numpy as np
from msgspec import structs

from formulant.models.protocol import Predictions
from formulant.tables import Schema, Table, is_missing
from formulant.tables.time.lags import TimeSpec

_RESERVED_OUTPUTS = ("prediction", "label", "rule", "precision", "flag")


def get_key_columns(spec: TimeSpec) -> tuple[str, ...]:
    """Return the columns that identify a row's series and date, if the model depends on time."""
    return spec.time_columns if spec.depends_on_time else ()


def build_input_schema(spec: TimeSpec, schema: Schema, inputs: Iterable[str]) -> Schema:
    """Select the key columns of `schema`, and those from which `inputs` are read or derived."""
    names, key_names = list(map(spec.get_source_column, inputs)), get_key_columns(spec)
    # A new station or a later date is not flagged, unless the model tests the station.
    keys = [
        structs.replace(key, low=None, high=None)
        if key.name in names
        else structs.replace(key, low=None, high=None, labels=(), has_unlisted_labels=False)
        for key in schema.select(key_names).columns
    ]
    return Schema((*keys, *schema.select(name for name in names if name not in key_names).columns))


def build_key_outputs(spec: TimeSpec, table: Table) -> Predictions:
    """Return the series and the date of each row, and the date that it predicts."""
    outputs = {
        f"{name} (input)" if name in _RESERVED_OUTPUTS else name: table[name]
        for name in get_key_columns(spec)
    }
    if spec.ahead and spec.date:
        outputs["predicted_for"] = spec.ahead.period.shift_times(table[spec.date])
    return outputs


def build_lag_flags(spec: TimeSpec, inputs: Table) -> Predictions:
    """Return the `flag` output, which names the lags that have no match in each row."""
    flags = np.full(len(inputs), "", dtype=object)
    for lag in spec.lags:
        is_unmatched = is_missing(inputs[lag.name])
        flags[is_unmatched & (flags != "")] += "; "
        flags[is_unmatched] += f"{lag.name} missing"
    return {"flag": flags} if spec.lags else {}
