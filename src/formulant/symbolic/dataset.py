"""The dataset of a relation: what `prepare_dataset` selects, with the options that apply to it."""

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from formulant.config.common import LagConfig, TaskType
from formulant.errors import InputError
from formulant.formula.evaluation import get_operands
from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    Label,
    Unknown,
    find_tested_labels,
    get_column_names,
    make_call,
    substitute,
    walk,
)
from formulant.formula.names import match_names
from formulant.formula.parsing import parse_definitions, parse_expression
from formulant.formula.printing import to_text
from formulant.formula.relation import Relation
from formulant.symbolic.config import FitConfig, Loss, RelationConfig
from formulant.symbolic.lags import add_target_columns, get_lag_options, parse_lagged_relation
from formulant.symbolic.model import ModelSpec
from formulant.symbolic.result import FitResult
from formulant.tables import Table, as_labels, factorize, is_missing
from formulant.tables.cleaning import format_row_numbers
from formulant.tables.dataset import Dataset, default_to_elapsed_time, prepare_dataset
from formulant.tables.inputs import is_numbered_group, resolve_group_column
from formulant.tables.names import format_count, format_list
from formulant.tables.rows import factorize_rows
from formulant.tables.table import format_column_note
from formulant.tables.targets import evaluate_target
from formulant.tables.time.target_spec import TargetSpec

# What a loss requires of the target, and the comparison with 0 that tests it.
_TARGET_DOMAINS: dict[Loss, tuple[str, np.ufunc]] = {
    "log": ("above 0", np.greater),
    "relative": ("other than 0", np.not_equal),
    "poisson": ("at least 0", np.greater_equal),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class RelationDataset(Dataset):
    config: RelationConfig
    """Resolved for `source`, from which it gives the same dataset again."""
    time: TargetSpec | None = None
    """Set if `ahead`, `lags` or `season` derive columns."""

    @property
    def target_spec(self) -> TargetSpec:
        return self.time or super().target_spec

    @property
    def loss(self) -> Loss:
        return "logistic" if self.labels else self.config.loss or "squared"

    @property
    def template(self) -> Expression | None:
        return self.relation.template if self.labels else self.relation.right

    @property
    def is_given(self) -> bool:
        """Whether the relation is a complete formula, with nothing to search for."""
        return self.template is not None and not has_unknowns(self.template)

    @property
    def is_curve(self) -> bool:
        """Whether the relation's unknowns are all parameters, so that no structure is searched."""
        unknowns = [node for node in walk(self.template or Column("")) if isinstance(node, Unknown)]
        return bool(unknowns) and not any(node.arguments for node in unknowns)

    @property
    def by(self) -> str | None:
        """The text column of the groups. It is in `inputs`, and has a label in every row."""
        return self.config.by if isinstance(self.config, FitConfig) else None

    def build_spec(self, fitted_rows: Table | None = None) -> ModelSpec:
        """The ranges and labels are those of `fitted_rows`, by default of all rows."""
        table = self.table if fitted_rows is None else fitted_rows
        spec = ModelSpec(
            left=to_text(self.relation.left),
            schema=table.build_schema(table.names if self.time else self.source.names),
            labels=self.labels,
            link="logistic" if self.labels else None,
            date=self.config.date,
            series=self.config.series,
            time=self.time,
        )
        if isinstance(self.config, FitConfig) and self.config.threshold is not None:
            return spec.at_threshold(self.config.threshold)
        return spec.at_threshold(0.5) if self.relation.link == "step" else spec


def prepare_relation_dataset(
    table: Table, config: RelationConfig, labels: tuple[str, ...] = ()
) -> RelationDataset:
    """`labels` are the classes of an earlier fit; by default they are found in the table."""
    parameters = config.parameter_options if isinstance(config, FitConfig) else {}
    lag_options = config if isinstance(config, FitConfig) and config.uses_time else None
    if lag_options:
        relation = parse_lagged_relation(table, lag_options)
    else:
        definitions = parse_definitions(config.define)
        relation = Relation.parse(config.relation, table.names, parameters, definitions)
    by = config.by if isinstance(config, FitConfig) else None
    if relation.right is None:
        table = _convert_numbered_groups(table, relation, config)
    if by is not None:
        by = table.resolve_name(by)
        table, relation = _prepare_group_column(table, relation, config, by)
    relation, label_notes = _resolve_labels(relation, table)
    if not lag_options:
        table, relation = default_to_elapsed_time(
            table, relation, config, [config.weights, config.sigma]
        )
    dataset = prepare_dataset(
        table,
        relation,
        config,
        inputs=[by] if by and relation.right else None,
        weights=config.weights,
        sigma=config.sigma,
        lag_options=lag_options or LagConfig(),
        task=_get_declared_task(relation, config, table),
        prefer="regression",
        labels=labels,
        positive=config.positive if isinstance(config, FitConfig) else None,
    )
    resolved_config = _resolve_config(config, dataset, table)
    if by is not None:
        dataset = dataset.filter_rows(~is_missing(dataset.table[by]), f"{by!r} is missing")
        assert isinstance(resolved_config, FitConfig)
        resolved_config = replace(resolved_config, by=by)
    time = dataset.target_spec if lag_options else None
    dataset = (add_target_columns(dataset) if time else dataset).with_notes(*label_notes)
    result = RelationDataset(**vars(dataset), config=resolved_config, time=time)
    _validate_target(result)
    return _merge_duplicate_rows(result)


def prepare_refit_dataset(table: Table, config: FitConfig, result: FitResult) -> RelationDataset:
    """Prepare the dataset of the chosen formula, for a table that may lack the search's columns."""
    spec, right_sides = result.spec, map(parse_expression, result.entry.right_sides)
    relation = Relation(
        parse_expression(spec.source_left), reduce(partial(make_call, "+"), right_sides)
    )
    refit_config = FitConfig(
        relation=str(relation),
        **get_lag_options(result.model.time, config),
        loss=result.loss,
        date=spec.date if spec.date in table.names else None,
        series=tuple(name for name in spec.series if name in table.names),
        weights=config.weights,
        sigma=config.sigma,
    )
    return prepare_relation_dataset(table, refit_config, spec.labels)


def has_unknowns(expression: Expression) -> bool:
    return any(isinstance(node, Unknown) for node in walk(expression))


def _parse_guesses(config: RelationConfig, table: Table) -> list[Expression]:
    definitions = parse_definitions(config.define)
    return [parse_expression(text, table.names, definitions) for text in config.guesses]


def _convert_numbered_groups(table: Table, relation: Relation, config: RelationConfig) -> Table:
    """Make the columns that number groups categorical, unless an option gives them a role."""
    names = [
        name
        for name, values in table.columns.items()
        if name not in table.errors and is_numbered_group(name, values)
    ]
    if not names:
        return table
    formulas = _parse_guesses(config, table)
    formulas += [Relation.parse(text, table.names).left for text in config.monotone]
    quantities = {name for formula in formulas for name in get_column_names(formula)}
    quantities -= find_tested_labels(formulas).keys()
    roles = [config.date, config.weights, config.sigma, *config.series, *config.units]
    roles += [config.group and resolve_group_column(table, config.group)]
    roles += [config.by] if isinstance(config, FitConfig) else []
    excluded = {*quantities, *get_column_names(relation.left)}
    excluded |= {table.resolve_name(name) for name in roles if name}
    for name in (name for name in names if name not in excluded):
        note = "its repeated integers are read as group labels, unless a relation names it."
        if isinstance(config, FitConfig) and config.by is None:
            note += f" To fit each group's own parameters, set `by={name}`."
        table = table.with_columns({name: as_labels(table[name])})
        table = table.with_notes(format_column_note(name, note))
    return table


def _prepare_group_column(
    table: Table, relation: Relation, config: RelationConfig, by: str
) -> tuple[Table, Relation]:
    """Make the `by` column categorical, and name the inputs if the relation does not."""
    if by in get_column_names(relation.left):
        raise InputError(f"`by` must not be the column that is modelled, got {by!r}.")
    operands = (part for node in walk(relation.sides[-1]) for part in get_operands(node))
    if Column(by) in operands:
        raise InputError(f"`by` makes {by!r} categorical, so the relation cannot compute with it.")
    table = table.with_columns({by: as_labels(table[by])})
    if relation.right is not None:
        return table, relation
    roles = replace(config, ignore=(*config.ignore, by))
    lag_options = config if isinstance(config, LagConfig) else LagConfig()
    dataset = prepare_dataset(
        table, relation, roles, weights=config.weights, sigma=config.sigma, lag_options=lag_options
    )
    dataset.require_inputs()
    notes = [n for n in dataset.notes if n.startswith("Set aside") and n not in table.notes]
    function = Unknown("f", tuple(map(Column, dataset.inputs)))
    return table.with_notes(*notes), Relation(relation.left, function)


def _resolve_labels(relation: Relation, table: Table) -> tuple[Relation, list[str]]:
    """Spell labels as the table does. Return notes on those that it does not have."""
    replacements: dict[Expression, Expression] = {}
    notes = []
    for node in dict.fromkeys(node for side in relation.sides for node in walk(side)):
        match node:
            case Apply(operator, (Column(name) as column, Label(text))) if name in table.names:
                labels = factorize(as_labels(table[name]))[0].tolist()
                if matches := match_names(text, labels):
                    replacements[node] = Apply(operator, (column, Label(matches[0])))
                else:
                    notes.append(f"Column {name!r} has no label {text!r}.")
    return Relation(*(substitute(side, replacements) for side in relation.sides)), notes


def _get_declared_task(relation: Relation, config: RelationConfig, table: Table) -> TaskType | None:
    """Return the task that the loss or the link implies, if either does."""
    if config.loss == "logistic":
        return "classification"
    if relation.link == "logistic" and _holds_proportions(relation.left, table):
        return "regression"  # the logistic curve is then an ordinary template
    if relation.link and config.loss:
        raise InputError(f"{relation.link}(...) needs `loss=logistic`, got {config.loss!r}.")
    if relation.link:
        return "classification"
    return "regression" if config.loss else None


def _holds_proportions(left: Expression, table: Table) -> bool:
    values = evaluate_target(left, table)
    is_in_range = values.dtype.kind == "f" and not np.any((values < 0) | (values > 1))
    return is_in_range and len(factorize(values)[0]) > 2


def _resolve_config(config: RelationConfig, dataset: Dataset, table: Table) -> RelationConfig:
    """Spell names as the table does, and drop what refers to columns that are not used."""
    used_names = dataset.source.names
    units = {table.resolve_name(name): unit for name, unit in config.units.items()}
    return replace(
        config,
        **vars(dataset.roles),
        relation=str(dataset.relation),
        weights=config.weights and table.resolve_name(config.weights),
        sigma=config.sigma and table.resolve_name(config.sigma),
        guesses=tuple(map(to_text, _parse_guesses(config, table))),
        require=tuple(dict.fromkeys(map(table.resolve_name, config.require))),
        units={name: unit for name, unit in units.items() if name in used_names},
        monotone={
            str(Relation.parse(text, table.names)): direction
            for text, direction in config.monotone.items()
        },
    )


def _validate_target(dataset: RelationDataset) -> None:
    relation, labels, left = dataset.relation, dataset.labels, to_text(dataset.relation.left)
    if labels and not isinstance(relation.left, Column) and sorted(labels) != ["0", "1"]:
        raise InputError(f"{left} must be 0 on some rows and 1 on the others.")
    if relation.link and len(labels) > 2:
        raise InputError(
            f"{relation.link}(...) classifies two classes, but {left} has {len(labels)}:"
            f" {format_list(labels)}. For all of them, leave out {relation.link} and give"
            " `loss=logistic`."
        )
    requirement, is_valid = _TARGET_DOMAINS.get(dataset.loss, ("", None))
    if is_valid and (is_invalid := ~is_valid(dataset.target, 0)).any():
        rows = format_row_numbers(dataset.table.row_numbers[is_invalid])
        raise InputError(f"`loss={dataset.loss}` needs {left} to be {requirement}: see {rows}.")


def _merge_duplicate_rows(dataset: RelationDataset) -> RelationDataset:
    """In a wide table, turn the duplicates of a row into its weight.

    With about as many inputs as rows any target can be fitted, and duplicates would count as
    independent evidence.
    """
    table = dataset.table
    if len(table) > 2 * len(dataset.inputs):
        return dataset
    row_ids = factorize_rows(
        table, [name for name in table.names if name != dataset.config.weights]
    )
    weights = np.bincount(row_ids, dataset.weights).astype(np.float64)
    merged = dataset.take(np.unique(row_ids, return_index=True)[1])
    if duplicate_count := len(table) - len(merged):
        duplicates = format_count(duplicate_count, "duplicate row")
        merged = merged.with_notes(f"Merged {duplicates} into the weights of identical rows.")
    return replace(merged, weights=weights if np.ptp(weights) else None)
