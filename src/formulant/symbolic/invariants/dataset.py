"""The dataset of the relation `constant = f(...)`."""

import re
from dataclasses import dataclass, replace

import numpy as np

from formulant.config import OptionError
from formulant.config.common import BudgetConfig, ReadConfig, RoleConfig
from formulant.errors import InputError
from formulant.formula.evaluation import evaluate_all
from formulant.formula.expression import Column, Expression, Unknown, get_column_names
from formulant.formula.names import match_names
from formulant.formula.parsing import parse_definitions
from formulant.formula.printing import to_text
from formulant.formula.relation import Relation
from formulant.symbolic.config import FitConfig
from formulant.symbolic.dataset import has_unknowns
from formulant.symbolic.invariants.model import LEFT_SIDE
from formulant.symbolic.invariants.trajectories import Trajectories
from formulant.tables import Table
from formulant.tables.dataset import Dataset, prepare_dataset
from formulant.tables.rows import factorize_rows

_RELATION = re.compile(rf"\s*{LEFT_SIDE}\s*(=(?!=)|$)", re.IGNORECASE)
_MAX_VARIABLE_COUNT = 12
_MIN_ROW_COUNT = 15
_OPTIONS = {
    *("relation", "operators", "define", "max_nesting", "require", "max_size", "catalog"),
    *(name for base in (BudgetConfig, ReadConfig, RoleConfig) for name in base.get_fields()),
} - {"group"}


@dataclass(frozen=True)
class InvariantDataset:
    source: Table
    config: FitConfig
    table: Table
    """The usable rows, with the time terms."""
    variables: tuple[Expression, ...]
    trajectories: Trajectories


def is_invariant_relation(table: Table, text: str) -> bool:
    """Whether the left side is the word `constant`, and no column has that name."""
    return bool(_RELATION.match(text)) and not match_names(LEFT_SIDE, table.names)


def prepare_invariant_dataset(table: Table, config: FitConfig) -> InvariantDataset:
    if unused := sorted(config.to_dict().keys() - _OPTIONS):
        raise OptionError(f"`{unused[0]}` does not apply to an invariant.", unused[0])
    table = table.with_columns({LEFT_SIDE: np.zeros(len(table))})
    relation = Relation.parse(config.relation, table.names, (), parse_definitions(config.define))
    dataset = prepare_dataset(table, relation, config, task="regression")
    variables = _list_variables(dataset)
    dataset = dataset.filter_rows(
        np.isfinite(evaluate_all(variables, dataset.table.columns)).all(axis=0),
        "a variable has no value",
    )
    series = factorize_rows(dataset.table, dataset.roles.series)
    dataset = dataset.filter_rows(np.bincount(series)[series] > 1, "a series has only one row")
    if len(dataset) < _MIN_ROW_COUNT:
        raise InputError(f"An invariant needs {_MIN_ROW_COUNT} rows, got {len(dataset)}.")
    trajectories = Trajectories.from_rows(
        np.array(evaluate_all(variables, dataset.table.columns)),
        factorize_rows(dataset.table, dataset.roles.series),
    )
    if (count := np.count_nonzero(trajectories.scales)) < 2:
        raise InputError(f"An invariant needs 2 variables that vary within a series, got {count}.")
    config = replace(
        config,
        **vars(dataset.roles),
        relation=str(Relation(relation.left, Unknown("f", variables))),
        require=tuple(map(table.resolve_name, config.require)),
    )
    source = dataset.source.select(name for name in dataset.source.names if name != LEFT_SIDE)
    return InvariantDataset(source, config, dataset.table, variables, trajectories)


def _list_variables(dataset: Dataset) -> tuple[Expression, ...]:
    table, right = dataset.table, dataset.relation.right
    variables: tuple[Expression, ...]
    if right is None:
        variables = tuple(Column(n) for n in dataset.inputs if table.get_kind(n) == "number")
    elif isinstance(right, Unknown) and not any(map(has_unknowns, right.arguments)):
        variables = tuple(dict.fromkeys(right.arguments))
    else:
        raise InputError(f"Write an invariant as {LEFT_SIDE} = f(x, v), got {to_text(right)}.")
    for variable in variables:
        is_label = isinstance(variable, Column) and table.get_kind(variable.name) != "number"
        if is_label or not get_column_names(variable):
            raise InputError(
                f"The variables of an invariant must be numeric columns, got {to_text(variable)}."
                " A column that separates the trajectories goes in `series`."
            )
    if not 2 <= len(variables) <= _MAX_VARIABLE_COUNT:
        limits = f"2 to {_MAX_VARIABLE_COUNT}"
        raise InputError(f"An invariant takes {limits} variables, got {len(variables)}.")
    return variables
