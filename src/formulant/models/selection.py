"""Views of a result: with another size, threshold or interval, or without quoted cells."""

from typing import Any, Protocol, runtime_checkable

from msgspec import structs

from formulant.errors import InputError
from formulant.models.protocol import Result
from formulant.tables.table import is_column_note


@runtime_checkable
class _HasThreshold(Protocol):
    def at_threshold(self, threshold: float) -> Result: ...


@runtime_checkable
class _HasIntervals(Protocol):
    def with_intervals(self, level: float | None, interval: Any) -> Result: ...


def drop_cell_notes[ResultType: Result](result: ResultType) -> ResultType:
    """Drop the notes on single columns, which may quote their cells."""
    stored: Any = result
    notes = getattr(result, "notes", ())
    kept = tuple(note for note in notes if not is_column_note(note))
    changes: dict[str, Any] = {} if kept == notes else {"notes": kept}
    if "outputs" in stored.__struct_fields__:
        changes["outputs"] = {name: drop_cell_notes(item) for name, item in stored.outputs.items()}
    return structs.replace(stored, **changes) if changes else result


def select_model(
    result: Result,
    *,
    pick: int | None = None,
    threshold: float | None = None,
    level: float | None = None,
    interval: str | None = None,
) -> Result:
    """Return the result with the given choices applied. None keeps the stored choice."""
    if pick is not None:
        result = result.pick(pick)
    if threshold is not None:
        if not isinstance(result, _HasThreshold):
            raise InputError(
                "`threshold` applies only to a formula for two classes, or an ensemble."
            )
        result = result.at_threshold(threshold)
    if level is not None or interval is not None:
        if not isinstance(result, _HasIntervals):
            raise InputError("`level` and `interval` apply only to formulas and ensembles.")
        result = result.with_intervals(level, interval)
    return result


def is_selectable(result: Result, **choices: Any) -> bool:
    """Return whether `select_model` gives a model for these choices."""
    try:
        return select_model(result, **choices).model is not None
    except InputError:
        return False
