"""From a table to the dataset that a learner trains on."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.config.common import LagConfig, RoleConfig, TaskType
from formulant.errors import InputError
from formulant.formula.expression import (
    Column,
    Unknown,
    depends_on_other_rows,
    find_time_terms,
    get_column_names,
    make_call,
)
from formulant.formula.printing import to_text
from formulant.formula.relation import Relation
from formulant.tables.cleaning import format_row_numbers
from formulant.tables.columns import Values, as_labels, get_kind, is_missing
from formulant.tables.inputs import (
    find_leaking_columns,
    find_unusable_inputs,
    format_unusable_inputs,
    get_group_values,
    resolve_date_column,
    resolve_group_column,
    resolve_named_inputs,
    resolve_roles,
    select_inputs,
)
from formulant.tables.names import format_list
from formulant.tables.splits import Splitter
from formulant.tables.table import Table
from formulant.tables.targets import (
    compute_row_weights,
    encode_classes,
    evaluate_target,
    find_class_labels,
    infer_task_type,
)
from formulant.tables.time.lags import TimeSpec, resolve_time_spec
from formulant.tables.time.periods import to_seconds
from formulant.tables.time.target_spec import TargetSpec
from formulant.tables.time.terms import (
    add_time_terms,
    describe_restarts,
    find_time_axes,
    split_at_restarts,
)
from formulant.tables.time.timeline import get_time_column


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """The usable rows of a table, with the role of each column.

    `prepare_dataset` on `source`, with `roles` and otherwise the same arguments, returns an equal
    dataset. That is how a run is resumed.
    """

    relation: Relation
    roles: RoleConfig
    """In the table's spelling, with the date column detected. They apply to `source`."""
    time_spec: TimeSpec
    source: Table
    """All rows of the columns that are used. It holds nothing of an ignored column."""
    table: Table
    """The usable rows of `source`, with the derived columns: time terms, lags and the season."""
    source_rows: Integers | slice
    """Selects the rows of `table` from a column of `source`."""
    inputs: tuple[str, ...]
    target: Floats
    """For each row of `table`, the left side of `relation` or the index of its class."""
    labels: tuple[str, ...]
    """Empty for a regression. Of two classes, the second is the positive one."""
    weights: Floats | None
    splitter: Splitter

    def __len__(self) -> int:
        return len(self.table)

    @property
    def target_name(self) -> str:
        return _get_target_name(self.relation)

    @property
    def task(self) -> TaskType:
        return "classification" if self.labels else "regression"

    @property
    def target_spec(self) -> TargetSpec:
        return TargetSpec.from_time_spec(self.time_spec, self.relation.left, not self.labels)

    @property
    def is_autoregressive(self) -> bool:
        """Whether `ahead` or `lags` make an earlier value of the target an input."""
        spec = self.target_spec
        sources = {*(self.inputs if spec.ahead else ()), *(lag.column for lag in spec.lags)}
        return not sources.isdisjoint(spec.target_columns)

    @property
    def classes(self) -> Integers:
        return self.target.astype(np.int64)

    @property
    def notes(self) -> tuple[str, ...]:
        """How the data was read and what was dropped. Each dropped row is counted once."""
        return self.table.notes

    def with_notes(self, *notes: str) -> Self:
        return replace(self, table=self.table.with_notes(*notes))

    def take(self, rows: Integers) -> Self:
        return replace(
            self,
            table=self.table.take(rows),
            source_rows=np.arange(len(self.source))[self.source_rows][rows],
            target=self.target[rows],
            weights=None if self.weights is None else self.weights[rows],
            splitter=self.splitter.take(rows),
        )

    def filter_rows(self, is_kept: Booleans, reason: str) -> Self:
        """Keep the rows where `is_kept`, and count the others in a note that gives `reason`."""
        notes = describe_dropped_rows(self.table.row_numbers, is_kept, reason)
        return self.take(np.flatnonzero(is_kept)).with_notes(*notes) if notes else self

    def require_inputs(self) -> None:
        """Raise `InputError` if there is no input, with the reasons why columns were set aside."""
        if not self.inputs:
            reasons = [note for note in self.notes if note.startswith("Set aside")]
            message = f"No column is left to predict {self.target_name!r} from."
            raise InputError(" ".join([message, *reasons]))


def prepare_dataset(
    table: Table,
    target: str | Relation,
    roles: RoleConfig = RoleConfig(),
    *,
    inputs: Sequence[str] | None = None,
    weights: str | None = None,
    sigma: str | None = None,
    lag_options: LagConfig = LagConfig(),
    task: TaskType | None = None,
    prefer: TaskType | None = None,
    labels: tuple[str, ...] = (),
    positive: str | None = None,
) -> Dataset:
    """Select the rows and columns of `table` from which to learn `target`.

    Parameters
    ----------
    table : Table
        The data, as read.
    target : str or Relation
        A column, an expression such as `log(y)` or `count > 500`, or a relation such as
        `y = f(x, delay(w, 1))`, whose right side names the inputs.
    roles : RoleConfig
        The columns to ignore, and those that group, order and separate the rows.
    inputs : sequence of str, optional
        The input columns. By default, every usable column that has no other role.
    weights, sigma : str, optional
        The columns of row weights and of the target's standard errors.
    lag_options : LagConfig
        Lagged inputs, the season, and how far ahead the target is taken. The current value of a
        quantity that is predicted ahead is an input, unless `roles` ignores it.
    task, prefer : {"classification", "regression"}, optional
        Without `task`, `infer_task_type` decides, and is given `prefer`.
    labels : tuple of str
        The classes, if they are known already, as those of a fitted model are.
    positive : str, optional
        Which of two classes has the index 1.

    Returns
    -------
    Dataset
    """
    relation = Relation.parse(target, table.names) if isinstance(target, str) else target
    needs_date = lag_options.uses_time or any(map(depends_on_other_rows, relation.sides))
    roles, date_notes = resolve_roles(roles, relation, table, needs_date)
    weights, sigma = (name and table.resolve_name(name) for name in (weights, sigma))
    target_columns = get_column_names(relation.left)
    time_spec, unlagged_columns = resolve_time_spec(
        table, roles.date, roles.series, lag_options, target_columns
    )
    if time_spec.ahead and not find_time_terms(relation.left):
        current_values = evaluate_target(relation.left, table)
        task = task or infer_task_type(relation.left, current_values, prefer)
    is_quantity = task == "regression" and not labels
    ignored = set(roles.ignore) - {*unlagged_columns}.intersection(target_columns)
    if time_spec.ahead and is_quantity:
        unlagged_columns += target_columns
    group_column = roles.group and resolve_group_column(table, roles.group)
    role_columns = {*filter(None, [group_column, weights, sigma]), *time_spec.time_columns}
    required = {*target_columns, *role_columns, *(lag.column for lag in time_spec.lags)}
    named_inputs = resolve_named_inputs(relation, inputs, roles, group_column, table)
    excluded = {*find_leaking_columns(relation, unlagged_columns), *role_columns, *ignored}
    candidates = [name for name in table.names if name not in excluded]
    candidates = candidates if named_inputs is None else named_inputs

    # An ambiguous candidate raises its error only if it becomes an input, when `source` is built.
    errors = {name: error for name, error in table.errors.items() if name in required}
    selected = _select_columns(replace(table, notes=(), errors=errors), {*required, *candidates})
    extended = _add_derived_columns(selected, relation, time_spec)
    derived_names = extended.columns.keys() - selected.columns.keys()
    spec = TargetSpec.from_time_spec(time_spec, relation.left, is_quantity)
    usable, rows, values, row_weights = _select_rows(extended, relation, spec, weights, sigma)
    target_name = _get_target_name(relation)
    if not labels and (task or infer_task_type(relation.left, values, prefer)) == "classification":
        labels = find_class_labels(relation.left, values, positive)
    if labels:
        values = encode_classes(target_name, values, labels, usable)
    else:
        _check_regression_target(target_name, values, positive)

    candidates = list(dict.fromkeys([*candidates, *time_spec.derived_names]))
    rejections = find_unusable_inputs(usable, candidates[len(named_inputs or ()) :])
    input_names = tuple(name for name in candidates if name not in rejections)
    kept_names = {*required, *input_names, *derived_names}
    # A note on a column that `source` lacks could not be derived from it again, so it is stored.
    absent = {name: rejections.pop(name) for name in list(rejections) if name not in kept_names}
    source = _select_columns(table, kept_names - derived_names)
    source = source.with_notes(*date_notes, *format_unusable_inputs(absent))
    notes = (*source.notes, *format_unusable_inputs(rejections), *usable.notes)
    usable = replace(_select_columns(usable, kept_names), notes=notes)

    classes = values if labels else None
    splitter = _build_splitter(extended, rows, relation, roles, time_spec)
    return Dataset(
        relation=relation,
        roles=replace(roles, ignore=tuple(name for name in roles.ignore if name in kept_names)),
        time_spec=time_spec,
        source=source,
        table=usable,
        source_rows=rows,
        inputs=input_names,
        target=values,
        labels=labels,
        weights=row_weights,
        splitter=replace(splitter, inputs=[usable[name] for name in input_names], classes=classes),
    )


def default_to_elapsed_time(
    table: Table, relation: Relation, roles: RoleConfig, weight_columns: Iterable[str | None] = ()
) -> tuple[Table, Relation]:
    """Return `target = f(elapsed(date))` if a date is the only possible input, else `relation`.

    The table that is returned has the notes that explain this.
    """
    if relation.right is not None or find_time_terms(relation.left):
        return table, relation
    date, _ = resolve_date_column(table, roles, is_required=True)
    excluded = [*get_column_names(relation.left), *roles.ignore]
    if date is None or table.get_kind(date) != "date" or date in map(table.resolve_name, excluded):
        return table, relation
    group_column = roles.group and resolve_group_column(table, roles.group)
    excluded += filter(None, [date, group_column, *roles.series, *weight_columns])
    inputs, notes = select_inputs(table, excluded)
    if inputs:
        return table, relation
    term = make_call("elapsed", Column(date))
    origin = as_labels(table[date][[np.nanargmin(to_seconds(table.get_instants(date)))]])[0]
    notes.append(
        f"The only input is {to_text(term)}: the days since {origin.replace('T', ' ')}, the first"
        f" date in {date!r}."
    )
    # When a run is resumed, the table has these notes already.
    new_notes = (note for note in notes if note not in table.notes)
    return table.with_notes(*new_notes), Relation(relation.left, Unknown("f", (term,)))


def _get_target_name(relation: Relation) -> str:
    return relation.left.name if isinstance(relation.left, Column) else to_text(relation.left)


def _select_columns(table: Table, names: Collection[str]) -> Table:
    """Select columns in the table's order, on which the results of a seeded search depend."""
    return table.select(name for name in table.names if name in names)


def _add_derived_columns(table: Table, relation: Relation, time_spec: TimeSpec) -> Table:
    sides = relation.sides
    if any(map(find_time_terms, sides)):
        timeline = time_spec.build_timeline(table)
        experiments = split_at_restarts(timeline, table) if find_time_axes(sides) else timeline
        table = add_time_terms(table, sides, timeline).with_notes(
            *(
                f"Values of {name!r} repeat, and count as repeated measurements of one curve. If"
                " they come from separate experiments, name the column that says so with `series`."
                for name in find_time_axes(sides)
                if any(len(np.unique(table[name][rows])) < len(rows) for rows in experiments.series)
            ),
            *describe_restarts(timeline, experiments),
        )
    return table.with_columns(time_spec.derive_columns(table))


def _select_rows(
    table: Table, relation: Relation, time_spec: TargetSpec, weights: str | None, sigma: str | None
) -> tuple[Table, Integers | slice, Values, Floats | None]:
    """Return the usable rows with notes on the others, their indices, targets and weights."""
    left, name = relation.left, _get_target_name(relation)
    values = evaluate_target(left, table)
    if isinstance(left, Column) and is_missing(values).all():
        raise InputError(f"Column {name!r} has no values.")
    reason = f"{name!r} is missing" if isinstance(left, Column) else f"{name} has no value"
    notes = []
    if time_spec.ahead:
        if time_spec.is_quantity:
            _check_regression_target(name, values, None)
        values = time_spec.look_ahead(table, values, time_spec.aggregation)
        offset = time_spec.ahead.describe("later")
        if is_missing(values).all():
            raise InputError(
                f"No row has a value for {name} in a sample {offset}."
                f" Samples are usually {time_spec.estimate_step(table)} apart;"
                " `ahead=1` looks one such step ahead."
            )
        notes.append(f"The target is that of the sample {offset}.")
        reason = "no such sample has a target"

    is_usable = ~is_missing(values)
    notes += describe_dropped_rows(table.row_numbers, is_usable, reason)
    terms = map(to_text, find_time_terms(relation.right) if relation.right else ())
    conditions = {f"{term} has no value": np.isfinite(table[term]) for term in terms}
    row_weights = None
    if weights or sigma:
        weight_columns = table.select(filter(None, [weights, sigma])).take(is_usable)
        row_weights = np.full(len(table), np.nan)
        row_weights[is_usable] = compute_row_weights(weight_columns, weights, sigma)
        conditions["the weight is zero or missing"] = row_weights > 0
    for reason, is_kept in conditions.items():
        notes += describe_dropped_rows(table.row_numbers[is_usable], is_kept[is_usable], reason)
        is_usable &= is_kept

    rows = slice(None) if is_usable.all() else np.flatnonzero(is_usable)
    usable = table if isinstance(rows, slice) else table.take(rows)
    usable = usable.with_notes(*notes, *time_spec.describe_lags(usable))
    row_weights = None if row_weights is None else row_weights[rows]
    return usable, rows, values[rows], row_weights


def describe_dropped_rows(row_numbers: Integers, is_kept: Booleans, reason: str) -> list[str]:
    """Return a note on the rows that are not kept, if any. Raise `InputError` if that is all."""
    if is_kept.all():
        return []
    if not is_kept.any():
        raise InputError(f"No row can be used: in all of them {reason}.")
    return [f"Left out where {reason}: {format_row_numbers(row_numbers[~is_kept])}."]


def _check_regression_target(name: str, values: Values, positive: str | None) -> None:
    if get_kind(values) != "number":
        examples = format_list(dict.fromkeys(map(str, values[:1000])), max_items=3)
        raise InputError(f"Column {name!r} must hold numbers, but it holds {examples}.")
    if positive is not None:
        raise InputError(f"`positive` applies only to a classification, got {positive!r}.")


def _build_splitter(
    table: Table, rows: Integers | slice, relation: Relation, roles: RoleConfig, time_spec: TimeSpec
) -> Splitter:
    """Build the splitter of `rows`, as yet without inputs and classes."""
    has_target = ~is_missing(evaluate_target(relation.left, table)) if time_spec.ahead else None

    def get_target_keys(keys: Values) -> Values:
        # With `ahead`, rows are split by the date of the target, so no sample is on both sides.
        if has_target is None:
            return keys[rows]
        keys = keys.copy()
        keys[~has_target] = None
        return time_spec.look_ahead(table, keys, "last")[rows]

    row_count = len(table.row_numbers[rows])
    if roles.group:
        groups = get_group_values(table, roles.group)
        is_by_date = resolve_group_column(table, roles.group) == roles.date
        groups = get_target_keys(groups) if is_by_date else groups[rows]
        return Splitter(row_count, groups=groups, group_name=roles.group)
    if date := roles.date:
        instants = get_target_keys(table.get_instants(date)) if date in table.utc_offsets else None
        times = get_target_keys(get_time_column(table, date))
        return Splitter(row_count, times=times, instants=instants)
    if time_spec.lags or time_spec.ahead or any(map(depends_on_other_rows, relation.sides)):
        # Neighbouring rows share their past, so they must not be shuffled apart.
        return Splitter(row_count, times=time_spec.build_timeline(table).times[rows])
    return Splitter(row_count)
