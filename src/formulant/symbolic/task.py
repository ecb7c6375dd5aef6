"""The problems that the search is given for a dataset."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Column, Expression
from formulant.symbolic.constraints import build_constraints
from formulant.symbolic.dataset import RelationDataset, has_unknowns
from formulant.symbolic.holdout import Holdout, drop_unfit_rows, split_rows
from formulant.symbolic.inputs import (
    FeatureEncoder,
    find_direct_columns,
    find_known_parts,
    find_leaves,
    validate_unknowns,
)
from formulant.symbolic.model import ModelSpec
from formulant.symbolic.noise_summary import NoiseSummary
from formulant.symbolic.search import Problem, SearchConstraints
from formulant.symbolic.units import describe_units
from formulant.tables import Table, features


@dataclass(frozen=True)
class SearchTask:
    dataset: RelationDataset
    holdout: Holdout
    problems: tuple[Problem, ...]
    """One, or with more than two classes one for each class against the rest."""

    @property
    def notes(self) -> tuple[str, ...]:
        units = describe_units(self.dataset.config.units)
        return (*self.dataset.notes, *units, *self.holdout.notes)

    @cached_property
    def spec(self) -> ModelSpec:
        return self.dataset.build_spec(self.select_fitted_rows())

    def select_fitted_rows(self) -> Table:
        """Columns that the problems already hold are not copied again."""
        table, rows, inputs = self.dataset.table, self.holdout.fitted, self.problems[0].inputs
        if len(rows) == len(table):
            return table
        shared = {name: inputs[Column(name)] for name in table.names if Column(name) in inputs}
        others = {name: values for name, values in table.columns.items() if name not in shared}
        subset = replace(table, columns=others).take(rows).with_columns(shared)
        return replace(subset, columns={name: subset.columns[name] for name in table.names})

    def get_row_numbers(self, rows: Integers) -> tuple[int, ...]:
        """Return the numbers that these rows of the problems have in the user's table."""
        return tuple(self.dataset.table.row_numbers[self.holdout.fitted[rows]].tolist())

    def with_inferred_noise(self) -> SearchTask:
        """Return the task that infers the noise model, unless an option fixes it."""
        config = self.dataset.config
        if self.dataset.labels or config.loss or config.weights or config.sigma:
            return self
        return replace(self, problems=(replace(self.problems[0], infers_noise=True),))

    def with_noise(self, noise: NoiseSummary) -> SearchTask:
        """Return the task that fits constants under the noise model that a search inferred."""
        if noise.is_least_squares or self.dataset.weights is not None:
            return self
        return replace(self, problems=(replace(self.problems[0], noise=noise.model),))

    def restrict(self, is_kept: Booleans) -> SearchTask:
        """Return the task of fitting constants on just these rows of the dataset."""
        rows = is_kept[self.holdout.fitted]
        first = self.problems[0].take(rows)  # the classes share all but the target
        problems = tuple(replace(first, target=problem.target[rows]) for problem in self.problems)
        return replace(self, holdout=self.holdout.restrict(is_kept), problems=problems)


def build_search_task(dataset: RelationDataset) -> SearchTask:
    holdout, template = split_rows(dataset), dataset.template
    names = dataset.inputs if template is None else find_direct_columns(template)
    inputs = features(dataset.table, names, holdout.fitted if len(holdout.test) else None)
    encoder = FeatureEncoder(inputs)
    if template is not None:
        template = encoder.encode_template(template)
        validate_unknowns(template)
        inputs = _evaluate_parts(find_known_parts(template), dataset, inputs)
    constraints = build_constraints(dataset, encoder, inputs)
    holdout = drop_unfit_rows(holdout, dataset, {} if template is None else inputs, names)
    return _build_task(dataset, holdout, inputs, template, constraints)


def build_refit_task(
    dataset: RelationDataset,
    right_sides: tuple[Expression, ...],
    template: Expression | None = None,
) -> SearchTask:
    """Build the task of fitting the constants of complete formulas on all rows.

    What was written around the unknowns of the `template` that they came from stays as it is.
    """
    template = template if template and has_unknowns(template) else None
    fixed_parts = find_known_parts(template) if template else []
    leaves = (leaf for right in right_sides for leaf in find_leaves(right, fixed_parts))
    inputs = _evaluate_parts(leaves, dataset, {})
    names = dict.fromkeys(name for right in right_sides for name in find_direct_columns(right))
    holdout = drop_unfit_rows(Holdout.from_all_rows(len(dataset)), dataset, inputs, names)
    return _build_task(dataset, holdout, inputs, template, SearchConstraints())


def _evaluate_parts(
    parts: Iterable[Expression], dataset: RelationDataset, known: Mapping[Expression, Floats]
) -> dict[Expression, Floats]:
    columns = dataset.table.columns
    return {part: known[part] if part in known else evaluate(part, columns) for part in parts}


def _rank_in_time(dataset: RelationDataset) -> Integers:
    """Return each row's series and its rank in it. A row without a date is a series of its own."""
    ranks = np.zeros((len(dataset), 2), np.int64)
    ranks[:, 0] = -1 - np.arange(len(dataset))
    for index, rows in enumerate(dataset.time_spec.build_timeline(dataset.table).series):
        ranks[rows, 0], ranks[rows, 1] = index, np.arange(len(rows))
    return ranks


def _build_task(
    dataset: RelationDataset,
    holdout: Holdout,
    inputs: Mapping[Expression, Floats],
    template: Expression | None,
    constraints: SearchConstraints,
) -> SearchTask:
    rows: Integers | slice = slice(None) if len(holdout.fitted) == len(dataset) else holdout.fitted

    def to_mask(indices: Integers) -> Booleans | None:
        mask = np.zeros(len(dataset), dtype=bool)
        mask[indices] = True
        return mask[rows] if len(indices) else None

    problem = Problem(
        inputs={feature: np.ascontiguousarray(values[rows]) for feature, values in inputs.items()},
        target=dataset.target[rows],
        template=template,
        weights=None if dataset.weights is None else dataset.weights[rows],
        loss=dataset.loss,
        constraints=constraints,
        validation=to_mask(holdout.validation),
        withheld=to_mask(holdout.withheld),
        # A forecast must beat the autocorrelation of its residuals with terms of its own.
        timeline=_rank_in_time(dataset)[rows]
        if dataset.time_spec.is_ordered and not dataset.is_autoregressive
        else None,
    )
    if len(dataset.labels) <= 2:
        return SearchTask(dataset, holdout, (problem,))
    problems = tuple(
        replace(problem, target=(problem.target == code).astype(np.float64))
        for code in range(len(dataset.labels))
    )
    return SearchTask(dataset, holdout, problems)
