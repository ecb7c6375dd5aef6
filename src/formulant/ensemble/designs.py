"""The training rows of an ensemble, with the repeated runs of each design averaged."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.ensemble.config import Interval
from formulant.symbolic.search import Problem
from formulant.tables import Table, Values
from formulant.tables.splits import Splitter

MAX_DESIGN_COUNT = 20_000
_RESAMPLED_ROW_COUNT = 1000
# If this fraction of the designs have the same number of runs, the replication was planned.
_MIN_REPLICATED_FRACTION = 0.75


@dataclass(frozen=True)
class Sample:
    """The same rows in two forms: a table for formulas, and a problem for the search."""

    table: Table
    problem: Problem

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: Integers) -> Sample:
        return Sample(self.table.take(rows), self.problem.take(rows))

    @cached_property
    def resampled_columns(self) -> dict[str, Values]:
        """Each column resampled independently: new combinations within the training ranges."""
        rng = np.random.default_rng(0)
        return {
            name: values[rng.integers(len(self), size=_RESAMPLED_ROW_COUNT)]
            for name, values in self.table.columns.items()
        }


@dataclass(frozen=True)
class Designs(Sample):
    """One row for each design, whose target is the mean of its runs."""

    run_targets: Floats
    design_ids: Integers
    """The design of each run."""
    first_rows: Integers
    """The first run of each design, as an index into the table of runs."""

    @classmethod
    def from_runs(cls, runs: Sample, seed: int) -> Designs:
        """Group runs by their inputs, and keep a random sample of `MAX_DESIGN_COUNT` designs."""
        problem = runs.problem
        design_ids = Splitter(len(runs), list(problem.inputs.values())).cluster_ids
        if (count := int(design_ids.max()) + 1) > MAX_DESIGN_COUNT:
            design_ids = np.random.default_rng(seed).permutation(count)[design_ids]
        rows = np.flatnonzero(design_ids < MAX_DESIGN_COUNT)
        design_ids, targets = design_ids[rows], problem.target[rows]
        first_rows = rows[np.unique(design_ids, return_index=True)[1]]
        weights = np.ones(len(rows)) if problem.weights is None else problem.weights[rows]
        weight_sums, designs = np.bincount(design_ids, weights), runs.take(first_rows)
        averaged = replace(
            designs.problem,
            target=np.bincount(design_ids, weights * targets) / weight_sums,
            weights=None if problem.weights is None else weight_sums / np.bincount(design_ids),
        )
        return cls(designs.table, averaged, targets, design_ids, first_rows)

    @property
    def has_replicates(self) -> bool:
        return len(self.run_targets) > len(self)

    @property
    def default_interval(self) -> Interval:
        """Rows that coincide by chance, as where inputs take few values, are not replicates."""
        replicated_count = np.bincount(np.bincount(self.design_ids))[2:].max(initial=0)
        return "mean" if replicated_count >= _MIN_REPLICATED_FRACTION * len(self) else "run"
