"""Holdout and cross-validation splits without leakage: shuffled, stratified, by group or time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from formulant.arrays import Booleans, Floats, Integers
from formulant.errors import InputError

# With fewer distinct input rows than this, holding one out hides a whole level of a factor.
MIN_DISTINCT_INPUTS = 5
_MIN_PERIODS = 4
# How far the last cut may move, as a fraction of the rows, to fall on a calendar boundary.
_MAX_CUT_SHIFT = 0.15
_CALENDAR_UNITS = {"Y": "years", "M": "months", "D": "days"}
_TRAINING, _HELD_OUT, _DUPLICATE, _UNASSIGNED = range(4)


@dataclass(frozen=True, eq=False)
class Split:
    """A partition of the rows into `training`, `held_out`, `duplicates` and `unassigned`.

    Each of these is an array of row indices. A final fit after validation uses all four.
    """

    name: str
    # One byte for each row, since all splits of a cross-validation are in memory together.
    _assignments: NDArray[np.int8]

    @classmethod
    def without_holdout(cls, row_count: int) -> Split:
        """Return the split of a final fit, which trains on every row."""
        return cls("all rows", np.full(row_count, _TRAINING, dtype=np.int8))

    @property
    def row_count(self) -> int:
        return len(self._assignments)

    @property
    def training(self) -> Integers:
        return np.flatnonzero(self._assignments == _TRAINING)

    @property
    def held_out(self) -> Integers:
        return np.flatnonzero(self.mask)

    @property
    def duplicates(self) -> Integers:
        """The rows removed from `training` because a held-out row has the same inputs."""
        return np.flatnonzero(self._assignments == _DUPLICATE)

    @property
    def unassigned(self) -> Integers:
        """In a split by time, the rows without a date and those after the held-out period."""
        return np.flatnonzero(self._assignments == _UNASSIGNED)

    @property
    def mask(self) -> Booleans:
        """True on the held-out rows."""
        return np.asarray(self._assignments == _HELD_OUT)


@dataclass(frozen=True, eq=False)
class Splitter:
    """Splits by `groups` if given, else by `times`, else at random, stratified by `classes`.

    Rows that are equal in all `inputs` columns are never on both sides of a split.
    """

    row_count: int
    inputs: Sequence[NDArray[Any]] = ()
    classes: NDArray[Any] | None = None
    groups: NDArray[Any] | None = None
    times: NDArray[Any] | None = None
    group_name: str = "group"
    instants: NDArray[Any] | None = None
    """`times` in UTC, if they have a time zone. Only calendar periods follow the local clock."""

    @property
    def name(self) -> str:
        if self.groups is not None:
            return f"by {self.group_name}"
        if self.times is not None:
            return "later periods"
        name = "shuffled" if self.classes is None else "stratified"
        return name if self._duplicate_ids is None else f"{name}, identical inputs together"

    @cached_property
    def cluster_ids(self) -> Integers:
        """For each row an integer from 0, equal for the rows that stay together."""
        if self.groups is not None:
            return _encode_values(self.groups)
        return np.arange(self.row_count) if self._duplicate_ids is None else self._duplicate_ids

    def take(self, rows: Integers) -> Splitter:
        """Return the splitter of a subset. The indices of its splits are positions in `rows`."""
        subsets: dict[str, Any] = {
            name: values[rows]
            for name in ("classes", "groups", "times", "instants")
            if (values := getattr(self, name)) is not None
        }
        inputs = _ColumnSubsets(self.inputs, rows)
        return replace(self, row_count=len(rows), inputs=inputs, **subsets)

    def hold_out(self, fraction: float = 0.25, seed: int = 0) -> Split:
        """Return one split with about `fraction` of the rows held out."""
        if not 0 < fraction < 1:
            raise InputError(
                f"The fraction of rows to hold out must be between 0 and 1, got {fraction}."
            )
        if self.groups is None and self.times is not None:
            return self._split_by_time(self.times, np.array([1 - fraction]))[0]
        partitions = self._assign_partitions(np.array([fraction, 1 - fraction]), seed)
        return self._build_split(self.name, partitions == 0)

    def make_folds(self, count: int = 10, seed: int = 0) -> list[Split]:
        """Return at most `count` splits whose held-out rows are disjoint.

        By time, each fold trains on all earlier rows, so the first period is never held out.
        Otherwise every row is held out once.
        """
        if count < 2:
            raise InputError(f"`folds` must be at least 2, got {count}.")
        count = min(count, max(self.row_count, 2))
        if self.groups is None and self.times is not None:
            return self._split_by_time(self.times, np.arange(1, count + 1) / (count + 1))
        partitions = self._assign_partitions(np.full(count, 1 / count), seed)
        return [self._build_split(self.name, partitions == fold) for fold in np.unique(partitions)]

    @cached_property
    def _duplicate_ids(self) -> Integers | None:
        """An integer shared by rows with identical inputs; None if that constrains nothing."""
        patterns = np.zeros(self.row_count, dtype=np.int64)
        tied_rows = np.arange(self.row_count)
        for column in self.inputs:
            codes = _encode_values(np.asarray(column)[tied_rows])
            if patterns.any():
                codes += patterns[tied_rows] * self.row_count
                codes = _encode_values(codes)
            patterns[tied_rows] = codes
            tied_rows = tied_rows[(np.bincount(codes) > 1)[codes]]
            del codes
            if not len(tied_rows):
                return None
        ids = np.arange(self.row_count) + self.row_count
        ids[tied_rows] = patterns[tied_rows]
        ids = _encode_values(ids)
        return ids if ids.max(initial=0) + 1 >= MIN_DISTINCT_INPUTS else None

    def _assign_partitions(self, fractions: Floats, seed: int) -> Integers:
        """Assign each row to a partition, dividing every class about as `fractions` says."""
        cluster_ids = self.cluster_ids
        # Narrow types, since a split of millions of rows must not outweigh their table.
        sizes = np.bincount(cluster_ids).astype(np.int32)
        if len(sizes) < 2:
            noun = "rows" if self.groups is None else f"values of {self.group_name}"
            raise InputError(f"A split needs at least 2 {noun}, got {len(sizes)}.")
        order = np.random.default_rng(seed).permutation(len(sizes))
        if len(sizes) <= len(fractions):
            return order[cluster_ids]
        strata = np.zeros(len(sizes), dtype=np.int32)
        if self.classes is not None:
            classes = _encode_values(self.classes)
            # A cluster with several classes counts as its rarest one.
            rarity = np.argsort(np.argsort(-np.bincount(classes))).astype(np.int32)
            np.maximum.at(strata, cluster_ids, rarity[classes])
            del classes
            order = order[np.argsort(-strata[order], kind="stable")]
        sizes, strata = sizes[order], strata[order]
        ordered_partitions = _balance_partitions(sizes, strata, fractions)
        partitions = np.empty_like(ordered_partitions)
        partitions[order] = ordered_partitions
        return partitions[cluster_ids]

    def _split_by_time(self, times: NDArray[Any], cuts: Floats) -> list[Split]:
        """Hold out the rows after each of `cuts`, in the longest calendar unit that fits them."""
        units = _CALENDAR_UNITS if times.dtype.kind == "M" else {}
        for unit, noun in units.items():
            starts = _find_period_starts(times.astype(f"M8[{unit}]"), cuts, is_calendar=True)
            if starts is not None:
                return self._hold_out_periods(times, starts, noun)
        times = times if self.instants is None else self.instants
        if (starts := _find_period_starts(times, cuts, is_calendar=False)) is None:
            raise InputError("A split by time needs at least 2 different dates.")
        return self._hold_out_periods(times, starts, "times")

    def _hold_out_periods(
        self, times: NDArray[Any], starts: NDArray[Any], noun: str
    ) -> list[Split]:
        splits = []
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            held_out = times >= start if end is None else (times >= start) & (times < end)
            text = f"{start:.7g}" if times.dtype.kind == "f" else str(start).removesuffix(".000000")
            splits.append(self._build_split(f"later {noun}, from {text}", held_out, times < start))
        return splits

    def _build_split(
        self, name: str, held_out: Booleans, training: Booleans | None = None
    ) -> Split:
        training = ~held_out if training is None else training
        assignments = np.full(self.row_count, _UNASSIGNED, dtype=np.int8)
        assignments[training], assignments[held_out] = _TRAINING, _HELD_OUT
        if (ids := self._duplicate_ids) is not None:
            # Groups and periods cannot move, so duplicates of held-out rows leave the training set.
            # If most rows have one, they are not copies: the inputs just take few values.
            duplicates = training & np.isin(ids, ids[held_out])
            if 2 * duplicates.sum() <= training.sum():
                assignments[duplicates] = _DUPLICATE
        return Split(name, assignments)


class _ColumnSubsets(Sequence[NDArray[Any]]):
    """The `rows` of each column, copied on access so that only one copy exists at a time."""

    def __init__(self, columns: Sequence[NDArray[Any]], rows: Integers) -> None:
        self._columns, self._rows = columns, rows

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, index: Any) -> Any:
        return self._columns[index][self._rows]


def _encode_values(values: NDArray[Any]) -> Integers:
    """Number the distinct values from 0, with one number for all missing values."""
    values = np.asarray(values)
    if values.dtype != object:
        # The inverse of `np.unique`, in half the memory.
        order = values.argsort()
        values = values[order]
        is_new = np.append(False, (values[1:] != values[:-1]) & (values[:-1] == values[:-1]))
        values = np.cumsum(is_new[: len(order)], dtype=np.int32)
        codes = np.empty(len(order), dtype=np.int64)
        codes[order] = values
        return codes
    seen: dict[object, int] = {}
    keys = (value if value == value else None for value in values)
    return np.array([seen.setdefault(key, len(seen)) for key in keys], dtype=np.int64)


def _balance_partitions(
    sizes: NDArray[Any], strata: NDArray[Any], fractions: Floats
) -> NDArray[Any]:
    """Assign each cluster to a partition. The clusters are sorted by stratum, shuffled within."""
    partitions = np.empty(len(sizes), dtype=np.int32)
    row_counts = np.zeros(len(fractions))
    for start, end in pairwise([0, *np.flatnonzero(np.diff(strata)) + 1, len(sizes)]):
        stratum = slice(start, end)
        min_partition_size = sizes[stratum].sum() * fractions.min()
        if 20 * int(sizes[stratum].max()) < min_partition_size:
            midpoints = np.cumsum(sizes[stratum], dtype=np.float64)
            midpoints -= sizes[stratum] / 2
            midpoints /= sizes[stratum].sum()
            partitions[stratum] = np.searchsorted(np.cumsum(fractions)[:-1], midpoints)
            del midpoints
            row_counts += np.bincount(partitions[stratum], sizes[stratum], len(fractions))
            continue
        # Few or large clusters are assigned greedily, each to the least filled partition.
        for cluster in range(start, end):
            loads = (
                (row_counts + sizes[cluster] / 2) / fractions if row_counts.all() else row_counts
            )
            partitions[cluster] = np.argmin(loads)
            row_counts[partitions[cluster]] += sizes[cluster]
    return partitions


def _find_period_starts(
    times: NDArray[Any], cuts: Floats, is_calendar: bool
) -> NDArray[Any] | None:
    """Find the times that divide the rows nearest to the fractions `cuts`; None if too coarse."""
    periods, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(periods) < (max(_MIN_PERIODS, len(cuts) // 2 + 1) if is_calendar else 2):
        return None
    fractions = np.cumsum(counts)[:-1] / counts.sum()
    nearest = np.searchsorted((fractions[1:] + fractions[:-1]) / 2, cuts)
    if is_calendar and abs(fractions[nearest[-1]] - cuts[-1]) >= _MAX_CUT_SHIFT:
        return None
    return np.asarray(periods[np.unique(nearest) + 1])
