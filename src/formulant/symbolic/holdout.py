"""Which rows a search trains on, which select among its formulas, and which test them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.errors import InputError
from formulant.formula.evaluation import evaluate, get_input_name
from formulant.formula.expression import Expression
from formulant.formula.printing import to_text
from formulant.symbolic.dataset import RelationDataset
from formulant.symbolic.result import RowCounts
from formulant.tables import add_time_terms, is_missing
from formulant.tables.cleaning import format_row_numbers
from formulant.tables.time.terms import find_derivatives

_HOLDOUT_FRACTION = 0.2
_MIN_ROWS_FOR_VALIDATION = 20
# A smaller table cannot spare rows for a test, and a score on so few would be mostly noise.
_MIN_ROWS_FOR_TEST = 1000
_MAX_TEST_ROWS = 20_000
# An imputed value is a wrong value, and a few of them are enough to hide an exact law.
_MAX_DROPPED_FRACTION = 0.1


@dataclass(frozen=True)
class Holdout:
    """Row indices of a dataset. The final constants are fitted on all but the test rows."""

    training: Integers
    validation: Integers
    withheld: Integers
    """Duplicates of validation rows and undated rows, which only the final fit uses."""
    test: Integers
    validation_split: str | None = None
    test_split: str | None = None
    notes: tuple[str, ...] = ()
    """On the rows that are in none of these."""

    @classmethod
    def from_all_rows(cls, row_count: int) -> Holdout:
        no_rows = np.arange(0)
        return cls(np.arange(row_count), no_rows, no_rows, no_rows)

    @cached_property
    def fitted(self) -> Integers:
        rows = np.concatenate([self.training, self.validation, self.withheld])
        return np.sort(rows, kind="stable")

    def count_rows(self, usable_count: int) -> RowCounts:
        return RowCounts(
            usable=usable_count,
            training=len(self.training) + len(self.withheld),
            validation=len(self.validation),
            test=len(self.test),
            withheld=len(self.withheld),
            validation_split=self.validation_split,
            test_split=self.test_split,
        )

    def restrict(self, is_kept: Booleans, *notes: str) -> Holdout:
        """Fit on fewer rows. The test rows all stay."""
        training, validation, withheld = (
            rows[is_kept[rows]] for rows in (self.training, self.validation, self.withheld)
        )
        return replace(
            self,
            training=training,
            validation=validation,
            withheld=withheld,
            notes=self.notes + notes,
        )


def split_test_rows(dataset: RelationDataset, test_fraction: float) -> Holdout:
    """Hold out a test, if any, and train on the other rows."""
    # 32 bits, since these indices are kept for as long as the table is.
    rows = cast(Integers, np.arange(len(dataset), dtype=np.int32))
    no_rows = rows[:0].copy()
    if not test_fraction:
        return Holdout(rows, no_rows, no_rows, no_rows)
    split = dataset.splitter.hold_out(test_fraction, dataset.config.seed)
    reasons = {
        "a test row has the same inputs": split.duplicates,
        "the date is missing, so the row may be later than the test": split.unassigned,
    }
    notes = tuple(
        f"Not fitted where {reason}: {format_row_numbers(dataset.table.row_numbers[dropped])}."
        for reason, dropped in reasons.items()
        if len(dropped)
    )
    training, test = rows[split.training], rows[split.held_out]
    return Holdout(training, no_rows, no_rows, test, test_split=split.name, notes=notes)


def split_rows(dataset: RelationDataset) -> Holdout:
    if (test_fraction := dataset.config.test) is None:
        is_large = len(dataset) >= _MIN_ROWS_FOR_TEST
        test_fraction = min(_HOLDOUT_FRACTION, _MAX_TEST_ROWS / len(dataset)) if is_large else 0
    holdout = split_test_rows(dataset, test_fraction)
    if len(rows := holdout.training) < _MIN_ROWS_FOR_VALIDATION:
        return holdout
    splitter = dataset.splitter.take(rows) if test_fraction else dataset.splitter
    split = splitter.hold_out(_HOLDOUT_FRACTION, dataset.config.seed)
    return replace(
        holdout,
        training=rows[split.training],
        validation=rows[split.held_out],
        withheld=rows[np.union1d(split.duplicates, split.unassigned)],
        validation_split=split.name,
    )


def drop_unfit_rows(
    holdout: Holdout,
    dataset: RelationDataset,
    known_parts: Mapping[Expression, Floats],
    input_names: Iterable[str],
) -> Holdout:
    """Drop the rows that are usable, but that constants should not be fitted on."""
    holdout = _drop_undefined_rows(holdout, dataset, known_parts)
    holdout = _drop_incomplete_rows(holdout, dataset, input_names)
    return _thin_smoothed_rows(holdout, dataset)


def _drop_undefined_rows(
    holdout: Holdout, dataset: RelationDataset, known_parts: Mapping[Expression, Floats]
) -> Holdout:
    for part, values in known_parts.items():
        is_defined = np.isfinite(values)
        if rows := _format_dropped_rows(holdout, dataset, is_defined):
            note = f"Not fitted where {to_text(part)} has no value: {rows}."
            holdout = holdout.restrict(is_defined, note)
        if not len(holdout.training):
            raise InputError(f"No row can be used: {to_text(part)} has no value in any of them.")
    return holdout


def _drop_incomplete_rows(
    holdout: Holdout, dataset: RelationDataset, input_names: Iterable[str]
) -> Holdout:
    is_complete = np.ones(len(dataset), dtype=bool)
    for name in input_names:
        is_complete &= ~is_missing(dataset.table[name])
    if not (rows := _format_dropped_rows(holdout, dataset, is_complete)):
        return holdout
    if np.mean(~is_complete[holdout.fitted]) > _MAX_DROPPED_FRACTION or dataset.labels:
        note = f"Inputs are missing, and filled as the formula shows, in {rows}."
        return replace(holdout, notes=(*holdout.notes, note))
    return holdout.restrict(is_complete, f"Not fitted where an input is missing: {rows}.")


def _thin_smoothed_rows(holdout: Holdout, dataset: RelationDataset) -> Holdout:
    """Smoothing repeats one error over many rows, which a search would fit as part of the law."""
    if not (derivatives := find_derivatives([dataset.relation.left])):
        return holdout
    (state, time_axis, *_), source = derivatives[0].arguments, dataset.source
    timeline = dataset.time_spec.build_timeline(source)
    values = evaluate(state, add_time_terms(source, [state], timeline).columns)
    rows = timeline.select_independent_rows(values, source.get_instants(get_input_name(time_axis)))
    thinned = holdout.restrict(np.isin(dataset.table.row_numbers, source.row_numbers[rows]))
    old_count, new_count = len(holdout.fitted), len(thinned.fitted)
    if not len(thinned.training) or new_count == old_count:
        return holdout
    note = (
        f"Fitted on {new_count:,} of {old_count:,} rows, evenly spread: after smoothing, "
        f"{to_text(derivatives[0])} has about that many independent values."
    )
    return replace(thinned, notes=(*holdout.notes, note))


def _format_dropped_rows(holdout: Holdout, dataset: RelationDataset, is_kept: Booleans) -> str:
    dropped = () if is_kept.all() else holdout.fitted[~is_kept[holdout.fitted]]
    return format_row_numbers(dataset.table.row_numbers[dropped]) if len(dropped) else ""
