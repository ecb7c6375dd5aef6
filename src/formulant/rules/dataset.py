"""The dataset of a rule learner, its splits, and diagnostics of its time structure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.config.common import TaskType
from formulant.errors import InputError
from formulant.formula.expression import Column, find_tested_labels, find_time_terms
from formulant.formula.relation import Relation
from formulant.rules.config import RulesConfig
from formulant.rules.evolved.options import (
    AUTOREGRESSIVE_OPTIONS,
    INDEPENDENT_OPTIONS,
    TIME_SERIES_OPTIONS,
    EvolutionOptions,
)
from formulant.rules.model import CONDITION_LABELS, encode_persistence
from formulant.tables import Schema, Table, factorize
from formulant.tables.dataset import Dataset, prepare_dataset
from formulant.tables.inputs import format_unusable_inputs
from formulant.tables.names import format_count
from formulant.tables.splits import Split, Splitter
from formulant.tables.targets import evaluate_target, infer_task_type, is_condition
from formulant.tables.time.target_spec import TargetSpec
from formulant.tables.time.timeline import Timeline

_MIN_YEARS_FOR_TRIALS = 4
_MAX_LEAVE_ONE_OUT_GROUPS = 40
_LARGE_ROW_COUNT = 50_000
_MIN_TIME_PROXY_VALUES = 3
_MAX_SERIES_COUNT = 200
_RARE_FRACTION = 0.05
_AGGREGATION_TEXTS = {
    "any": "is true if it is in any row",
    "last": "is that of the last row",
    "mean": "is their mean too",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class RulesDataset(Dataset):
    """A dataset with what the rule learners derive from it."""

    spec: TargetSpec

    @property
    def is_forecast(self) -> bool:
        return bool(self.spec.ahead) or self.is_autoregressive

    @property
    def detects_events(self) -> bool:
        """Whether the rules are a warning, for which a miss costs more than a false positive."""
        sizes = np.bincount(self.classes)
        minority_count = len(self) - sizes.max()
        is_rare = np.count_nonzero(sizes) == 2 and minority_count < _RARE_FRACTION * len(self)
        return self.spec.is_ordered or self.spec.is_condition or bool(is_rare)

    @property
    def evolution_options(self) -> EvolutionOptions:
        if not self.spec.is_ordered:
            return INDEPENDENT_OPTIONS
        return AUTOREGRESSIVE_OPTIONS if self.is_autoregressive else TIME_SERIES_OPTIONS

    @property
    def default_fold_count(self) -> int:
        splitter = self.splitter
        if len(self) > _LARGE_ROW_COUNT:
            return 3
        if splitter.groups is not None and splitter.cluster_ids.max() < _MAX_LEAVE_ONE_OUT_GROUPS:
            return _MAX_LEAVE_ONE_OUT_GROUPS
        return 10 if splitter.times is None else 5

    @cached_property
    def trial_splitter(self) -> Splitter:
        """Holds out random years if possible, since a split by time is the same in every trial."""
        times = self.splitter.times
        if times is None or times.dtype.kind != "M":
            return self.splitter
        years = times.astype("M8[Y]")
        if len(np.unique(years)) < _MIN_YEARS_FOR_TRIALS:
            return self.splitter
        return replace(
            self.splitter, groups=years, times=None, group_name=f"year({self.spec.date})"
        )

    @cached_property
    def persistence_classes(self) -> Integers | None:
        """In a time series, the class of each row's last known sample, or -1 if there is none."""
        if not self.spec.is_ordered:
            return None
        return encode_persistence(self.spec, self.source, self.labels)[self.source_rows]

    @cached_property
    def persistence_values(self) -> Floats:
        """The last known value of a quantity in each row, or NaN if there is none."""
        return self.spec.compute_persistence(self.source)[self.source_rows]

    def make_folds(self, config: RulesConfig, default_count: int) -> list[Split]:
        count = default_count if config.folds is None else config.folds
        return self.splitter.make_folds(count, config.seed) if count else []

    def build_schema(self, inputs: Iterable[str], tested_labels: Mapping[str, set[str]]) -> Schema:
        """Describe the columns that rules on `inputs` need, with no label that they do not test."""
        spec = self.spec
        labels = defaultdict(set, find_tested_labels([spec.expression]))
        if not spec.is_condition:
            labels[spec.target] |= set(self.labels)
        for name, tested in tested_labels.items():
            labels[spec.get_source_column(name)] |= tested
        names = [*spec.time_columns, *map(spec.get_source_column, inputs), *spec.target_columns]
        return self.source.build_schema(names).restrict_labels(labels)

    def describe_absent_lag(self) -> str:
        return (
            "The last sample of the target was not an input. To add it, set"
            f" `lags={','.join(self.spec.target_columns)}`."
        )

    def select_inputs(self, rows: Integers) -> Table:
        """Return the input columns of `rows`, which are ascending indices."""
        inputs = self.table.select(self.inputs)
        return inputs if len(rows) == len(self) else inputs.take(rows)

    def is_time_proxy(self, name: str) -> bool:
        """Whether column `name` never falls as the date rises, as a column of years does."""
        source, date = self.source, self.spec.date
        if date is None or name not in source.columns or source.get_kind(name) != "number":
            return False
        values = source[name][np.argsort(source.get_instants(date), kind="stable")]
        values = values[~np.isnan(values)]
        is_monotonic = bool((np.diff(values) >= 0).all())
        return is_monotonic and len(np.unique(values)) >= _MIN_TIME_PROXY_VALUES


def infer_rules_task(table: Table, config: RulesConfig) -> TaskType:
    left = _parse_target(config.target, table).left
    if config.task == "regression" and is_condition(left):
        raise InputError(f"`task=regression` needs a column of numbers, got {config.target!r}.")
    return config.task or infer_task_type(left, evaluate_target(left, table), "classification")


def prepare_rules_dataset(
    table: Table,
    config: RulesConfig,
    task: TaskType = "classification",
    labels: tuple[str, ...] = (),
) -> RulesDataset:
    """Select the rows and columns for `config`. `labels` fixes the classes and their order."""
    config.check_task(task)
    relation = _parse_target(config.target, table)
    dataset = prepare_dataset(table, relation, config, lag_options=config, task=task, labels=labels)
    spec = dataset.target_spec
    dataset = dataset.with_notes(*_describe_repeated_dates(dataset.source, spec))
    if spec.is_condition:
        dataset = replace(dataset, labels=CONDITION_LABELS)
    rules_dataset = RulesDataset(spec=spec, **vars(dataset))
    return _drop_time_proxies(rules_dataset) if spec.is_quantity and spec.ahead else rules_dataset


def _drop_time_proxies(dataset: RulesDataset) -> RulesDataset:
    """Drop inputs such as the year, whose every later value would be an extrapolation."""
    names = [name for name in dataset.inputs if name != dataset.spec.target]
    reasons = dict.fromkeys(filter(dataset.is_time_proxy, names), "it only rises with the date")
    inputs = tuple(name for name in dataset.inputs if name not in reasons)
    return replace(dataset, inputs=inputs).with_notes(*format_unusable_inputs(reasons))


def _parse_target(text: str, table: Table) -> Relation:
    relation = Relation.parse(text, table.names)
    left, is_equation = relation.left, relation.right is not None
    if is_equation or find_time_terms(left) or not (isinstance(left, Column) or is_condition(left)):
        raise InputError(
            f'The target must be a column, or a condition such as "count > 500", got {text!r}.'
            + " To compare, write ==." * is_equation
        )
    return relation


def _describe_repeated_dates(source: Table, spec: TargetSpec) -> Iterator[str]:
    if not spec.date or not (repeat_count := spec.build_timeline(source).count_repeated_rows()):
        return
    if not spec.series:
        column = _find_series_column(source, spec, repeat_count)
        option = f"`series={column}`" if column else "`series`"
        yield f"All rows were treated as one series. To separate stations, set {option}."
    target = _AGGREGATION_TEXTS[spec.aggregation]
    yield (
        f"Repeated dates within a series: {format_count(repeat_count, 'row')}. In lags and"
        f" baselines, the rows of one date are one sample: its numbers are their means, and its"
        f" target {target}."
    )


def _find_series_column(source: Table, spec: TargetSpec, repeat_count: int) -> str | None:
    """Find the text column that removes most repeated dates, if it removes at least half."""
    remaining_counts = {
        name: Timeline.from_table(source, spec.date, [name]).count_repeated_rows()
        for name in source.names
        if source.get_kind(name) == "text"
        and name not in spec.target_columns
        and len(factorize(source[name])[0]) <= _MAX_SERIES_COUNT
    }
    best = min(remaining_counts, key=remaining_counts.__getitem__, default=None)
    return best if best and remaining_counts[best] <= repeat_count / 2 else None


def drop_unused_dates(table: Table, config: RulesConfig) -> Table:
    """Drop the date columns, unless a time, group or validation option needs a time series."""
    if any(
        [config.uses_time, config.folds, config.trials, config.date, config.series, config.group]
    ):
        return table
    names = [name for name in table.names if table.get_kind(name) == "date"]
    names = [name for name in names if name not in map(table.resolve_name, config.ignore)]
    if not names:
        return table
    notes = format_unusable_inputs(dict.fromkeys(names, "dates are not inputs"))
    kept = [name for name in table.names if name not in names]
    return replace(
        table, columns={name: table.columns[name] for name in kept}, notes=table.get_notes(kept)
    ).with_notes(*notes)
