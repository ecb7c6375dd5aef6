"""Column roles: which columns can be inputs, which orders the rows, and which groups them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from formulant.config.common import RoleConfig
from formulant.errors import InputError
from formulant.formula.expression import get_column_names
from formulant.formula.relation import Relation
from formulant.tables.cleaning import format_row_numbers
from formulant.tables.columns import Values, get_kind, is_missing
from formulant.tables.limits import MAX_LABELS
from formulant.tables.names import format_list
from formulant.tables.splits import Splitter
from formulant.tables.table import Table
from formulant.tables.time.terms import find_derivatives, find_time_axes
from formulant.tables.time.timeline import get_time_column

_KEY_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid)|id[ _.-].*)|.*[a-z](Id|ID)")
_COUNTER_NAME = re.compile(
    r"(index|idx|row|record|obs|observation|case|sample|subject|patient|participant|specimen|serial"
    r"|run|entry|key)([ _.]?(no|nr|num|number|#|index|names?))?\.?|no\.?|nr\.?|#|unnamed[_:] ?\d+",
    re.IGNORECASE,
)
# Experimental units. Trials, sessions and visits are absent, since their numbers measure time.
_GROUP_NAME = re.compile(
    r"(subject|subj|patient|participant|individual|animal|mouse|rat|chick|plant|tree|sample|specimen"
    r"|run|batch|lot|block|plot|plate|well|cage|litter|rep|replicate|experiment|assay|group|site"
    r"|station|lab|laboratory|operator|machine)([ _.]?(no|nr|num|number|#|code|index))?\.?",
    re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_CALENDAR_GROUP = re.compile(r"\s*(year|month|day)\s*\((.+)\)\s*", re.IGNORECASE)


def select_inputs(table: Table, exclude: Iterable[str] = ()) -> tuple[list[str], list[str]]:
    """Return the names of the columns that can be inputs, and notes on those that cannot."""
    excluded = {table.resolve_name(name) for name in exclude}
    candidates = [name for name in table.names if name not in excluded]
    reasons = find_unusable_inputs(table, candidates)
    return [name for name in candidates if name not in reasons], format_unusable_inputs(reasons)


def find_unusable_inputs(table: Table, names: Iterable[str]) -> dict[str, str]:
    """Return the reason for each of `names` that cannot be an input."""
    return {
        name: reason for name in names if (reason := _find_rejection(name, table.columns[name]))
    }


def format_unusable_inputs(reasons: Mapping[str, str]) -> list[str]:
    """Return one note for each distinct reason."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names_by_reason.setdefault(reason, []).append(name)
    return [
        f"Set aside {format_list(names)}: {reason}." for reason, names in names_by_reason.items()
    ]


def is_numbered_group(name: str, values: Values) -> bool:
    """Whether a column holds repeated integers under a name such as `Subject` or `Batch`."""
    if get_kind(values) != "number" or not _GROUP_NAME.fullmatch(name):
        return False
    present = values[~is_missing(values)]
    return not (present % 1).any() and 1 < len(np.unique(present)) < len(present)


def drop_missing_targets(table: Table, target: str, numeric: bool = False) -> Table:
    """Drop the rows in which column `target` is missing. A target is never imputed."""
    name, values = table.resolve_name(target), table[target]
    missing = is_missing(values)
    if missing.all():
        raise InputError(f"Column {name!r} has no {'numbers' if numeric else 'values'}.")
    if numeric and get_kind(values) != "number":
        examples = format_list(dict.fromkeys(map(str, values[~missing][:1000])), max_items=3)
        raise InputError(f"Column {name!r} must hold numbers, but it holds {examples}.")
    if not missing.any():
        return table
    note = f"Left out where {name!r} is missing: {format_row_numbers(table.row_numbers[missing])}."
    return table.take(~missing).with_notes(note)


def resolve_group_column(table: Table, group: str) -> str:
    """Return the name of the column that `COL` or `year(COL)` refers to."""
    match = None if group in table.columns else _CALENDAR_GROUP.fullmatch(group)
    return table.resolve_name(match[2].strip("`'\" ") if match else group)


def get_group_values(table: Table, group: str) -> Values:
    """Return each row's group, for `COL`, `year(COL)`, `month(COL)` or `day(COL)`."""
    name = resolve_group_column(table, group)
    match = None if group in table.columns else _CALENDAR_GROUP.fullmatch(group)
    if match is None:
        return table[name]
    if table.get_kind(name) != "date":
        raise InputError(f"{group} needs dates, but column {name!r} does not hold dates.")
    return table[name].astype(f"datetime64[{match[1][0].upper()}]")


def splitter_for(
    table: Table,
    inputs: Iterable[str],
    group: str | None = None,
    date: str | None = None,
    classes: Values | None = None,
) -> Splitter:
    """Choose how the rows of a table are split into training and held-out rows.

    Parameters
    ----------
    table : Table
        The rows to split.
    inputs : iterable of str
        The input columns. Rows that are equal in all of them stay on one side.
    group : str, optional
        A column, or `year(COL)`, `month(COL)` or `day(COL)`. Whole groups are held out.
    date : str, optional
        Without `group`, the latest rows by this column are held out. The default is the first
        column of dates; if there is none, the split is random.
    classes : array, optional
        The class of each row, for a stratified split.

    Returns
    -------
    Splitter
        Its `hold_out(fraction)` gives one split, and `make_folds(count)` a cross-validation.
    """
    # Ambiguous values are equal or not under either reading, so they raise no error here.
    columns = [table.columns[table.resolve_name(name)] for name in inputs]
    if group is not None:
        groups = get_group_values(table, group)
        return Splitter(len(table), columns, classes, groups, group_name=group)
    if date is None and (date := find_date_column(table, table.errors)) is None:
        return Splitter(len(table), columns, classes)
    times, instants = get_time_column(table, date), table.get_instants(date)
    return Splitter(len(table), columns, classes, times=times, instants=instants)


def find_date_column(table: Table, exclude: Iterable[str] = ()) -> str | None:
    """Return the first column of dates that is not constant and has a value in most rows."""
    excluded = {table.resolve_name(name) for name in exclude}
    for name, values in table.columns.items():
        if get_kind(values) == "date" and name not in excluded:
            dates = values[~is_missing(values)]
            if 2 * len(dates) > len(values) and dates.min() < dates.max():
                return name
    return None


def resolve_date_column(
    table: Table, roles: RoleConfig, is_required: bool = False
) -> tuple[str | None, list[str]]:
    """Return the column that orders the rows, and a note if ambiguous dates were skipped."""
    if roles.date:
        return table.resolve_name(roles.date), []
    date = find_date_column(table, roles.ignore)
    if date is None or date not in table.errors or is_required:
        return date, []
    if unambiguous_date := find_date_column(table, [*roles.ignore, *table.errors]):
        return unambiguous_date, []
    return None, [] if roles.group else [f"The rows are not split by date. {table.errors[date]}"]


def resolve_roles(
    roles: RoleConfig, relation: Relation, table: Table, needs_date: bool
) -> tuple[RoleConfig, list[str]]:
    """Return `roles` in the table's spelling and with the date detected, and any note on it."""
    ignore = tuple(map(table.resolve_name, roles.ignore))
    series = tuple(dict.fromkeys(map(table.resolve_name, roles.series)))
    named_date = roles.date or next(iter(find_time_axes(relation.sides)), None)
    resolved = RoleConfig(ignore=ignore, group=roles.group, date=named_date, series=series)
    date, notes = resolve_date_column(table, resolved, needs_date)
    if (target := relation.target) in series or (roles.date and target == date):
        raise InputError(f"Column {target!r} is the target, so it cannot order the rows as well.")
    return replace(resolved, date=date), notes


def resolve_named_inputs(
    relation: Relation,
    inputs: Sequence[str] | None,
    roles: RoleConfig,
    group_column: str | None,
    table: Table,
) -> list[str] | None:
    """Return the columns of the right side and `inputs`, or None if neither is given."""
    if relation.right is None and inputs is None:
        return None
    right_side = relation.sides[1:]
    names = [*chain(*map(get_column_names, right_side)), *map(table.resolve_name, inputs or ())]
    for name in names:
        if name in roles.ignore:
            raise InputError(f"Column {name!r} is ignored, but it is named as an input.")
        if name == group_column and name != roles.date:
            raise InputError(f"Column {name!r} gives the groups, so it cannot be an input too.")
    return list(dict.fromkeys(names))


def find_leaking_columns(relation: Relation, unlagged_columns: Iterable[str]) -> set[str]:
    """Find the columns of the left side that would leak the target if they were inputs."""
    # A rate of change usually depends on the level, so `x` is an input of `D(x, t)`.
    derivatives = find_derivatives([relation.left])
    states = (name for term in derivatives for name in get_column_names(term.arguments[0]))
    return set(get_column_names(relation.left)) - {*states, *unlagged_columns}


def _find_rejection(name: str, values: Values) -> str | None:
    kind = get_kind(values)
    missing = is_missing(values)
    present = values[~missing] if missing.any() else values
    if not len(present):
        return "no values"
    if kind == "date":
        return "dates are not inputs"
    if (present == present[0]).all() and (kind == "number" or len(present) == len(values)):
        return "the same in every row"
    if kind == "number":
        return "an identifier" if _is_numeric_identifier(name, present) else None
    labels = set(present.tolist())
    if len(labels) > 24 and all(map(_TIME_OF_DAY.match, labels)):
        return "times of day, as text"
    if len(labels) == len(values) > 4 or len(labels) > max(20, len(present) / 2):
        return "an identifier or free text"
    return f"more than {MAX_LABELS:,} different labels" if len(labels) > MAX_LABELS else None


def _is_numeric_identifier(name: str, values: Values) -> bool:
    # Times and doses also count up, so the name must suggest an identifier too.
    is_key = _KEY_NAME.fullmatch(name) is not None
    if not (is_key or _COUNTER_NAME.fullmatch(name)) or (values % 1 != 0).any():
        return False
    return is_key or len(np.unique(values)) == len(values)
