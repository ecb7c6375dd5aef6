"""What a model stores about its columns, so that new rows are read like the training rows."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal, Protocol

import msgspec
import numpy as np
from msgspec import structs

from formulant.arrays import Booleans
from formulant.tables.columns import Kind, Values, encode_labels, is_missing
from formulant.tables.dates import DateOrder
from formulant.tables.labels import normalize_label


class _Columns(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, name: str) -> Values: ...


class ColumnSchema(msgspec.Struct, frozen=True, omit_defaults=True):
    """The kind, domain and reading rules of a column. Each default is the rule of run format 1."""

    name: str
    kind: Kind
    labels: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None
    nondetect_value: float | None = msgspec.field(default=None, name="below_limit")
    """The number that replaces `BDL`."""
    day_first: bool | None = None
    """Run format 1's form of `date_order`."""
    date_order: DateOrder | None = None
    is_local_time: bool = False
    """Whether times with a UTC offset keep their local clock, rather than becoming UTC."""
    origin: str | None = None
    """The instant from which `elapsed` counts, in ISO 8601: the first training date."""
    decimal: Literal[".", ","] | None = None
    """The `decimal` option of the training table."""
    is_percentage: bool = False
    """Whether most training cells had the unit `%`."""
    missing_codes: tuple[float, ...] = ()
    """The numbers that are missing values."""
    missing_labels: tuple[str, ...] = ()
    """The texts that are missing values, besides the standard ones."""
    keeps_na_labels: bool = False
    """Whether `NA`, `?` and the like are labels, as the training data's type declared."""
    has_unlisted_labels: bool = False
    """Whether `labels` omits some of the training labels."""
    exact_labels: tuple[str, ...] = ()
    """The labels that match only verbatim, since an unlisted label differs from them in case."""
    case_variants: tuple[str, ...] = msgspec.field(default=(), name="case_twins")
    """The training table's other columns whose names differ from `name` only in case."""
    is_optional: bool = False
    """Whether a table may lack this number column, whose values are then missing."""

    def flag_values(self, values: Values) -> dict[str, Booleans]:
        """Return a mask of the rows with unreliable predictions, for each reason."""
        if self.is_optional:
            return {}
        missing = is_missing(values)
        masks = {"missing": missing}
        if self.labels and not self.has_unlisted_labels:
            masks["unseen"] = (encode_labels(values, self.labels) < 0) & ~missing
        if self.low is not None and self.high is not None:
            masks["outside range"] = (values < self.low) | (values > self.high)
        return masks

    def with_labels(self, labels: Iterable[str]) -> ColumnSchema:
        """Return the schema of a text column with exactly these labels."""
        return structs.replace(
            self,
            kind="text",
            labels=tuple(sorted(labels)),
            has_unlisted_labels=False,
            low=None,
            high=None,
        )

    def restrict_labels(self, used: Collection[str]) -> ColumnSchema:
        labels = tuple(label for label in self.labels if label in used)
        if labels == self.labels:
            return self
        dropped_keys = {normalize_label(label) for label in self.labels if label not in used}
        exact_labels = tuple(
            label
            for label in labels
            if label in self.exact_labels or normalize_label(label) in dropped_keys
        )
        return structs.replace(
            self, labels=labels, has_unlisted_labels=True, exact_labels=exact_labels
        )


class Schema(msgspec.Struct, frozen=True):
    """The columns that a model reads.

    Attributes
    ----------
    columns : tuple of ColumnSchema
        The kind of each column, its labels or range in training, and its reading rules.
    """

    columns: tuple[ColumnSchema, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def required_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if not column.is_optional)

    @property
    def decimal(self) -> Literal[".", ","] | None:
        """The `decimal` option of the training table."""
        return next((column.decimal for column in self.columns if column.decimal), None)

    def __getitem__(self, name: str) -> ColumnSchema:
        return self.columns[self.names.index(name)]

    def select(self, names: Iterable[str]) -> Schema:
        by_name = {column.name: column for column in self.columns}
        return Schema(tuple(by_name[name] for name in dict.fromkeys(names)))

    def restrict_labels(self, used: Mapping[str, Collection[str]]) -> Schema:
        """Drop the labels that a model does not use, since they may be confidential.

        Parameters
        ----------
        used : mapping of str to collection of str
            The labels to keep in each column. A column that is absent keeps none.

        Returns
        -------
        Schema
            A column that lost labels no longer flags any as unseen: it cannot know which are.
        """
        return Schema(
            tuple(column.restrict_labels(used.get(column.name, ())) for column in self.columns)
        )

    def flag_rows(self, table: _Columns) -> Values:
        """Return "" or a text such as "x missing; site unseen; w outside range" for each row."""
        flags = np.full(len(table), "", dtype=object)
        is_flagged = np.zeros(len(table), dtype=bool)
        for column in self.columns:
            for reason, mask in column.flag_values(table[column.name]).items():
                flags[mask & is_flagged] += "; "
                flags[mask] += f"{column.name} {reason}"
                is_flagged |= mask
        return flags
