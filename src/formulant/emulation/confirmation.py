"""Real runs at the answer to a study's goal, beside what the surrogate predicted for them."""

from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from formulant.ensemble.decisions.goal import Goal
from formulant.ensemble.decisions.surrogate import Estimate, Surrogate

if TYPE_CHECKING:  # it loads SciPy
    from formulant.emulation.ledger import Run


class Confirmation(msgspec.Struct, frozen=True):
    """The runs of one design that was predicted to be optimal, or on the threshold.

    Attributes
    ----------
    inputs : dict
        The design.
    objectives : dict
        The value of the goal's objective, if it has one, for `observed`.
    predicted : dict
        For each output, the `prediction`, `lower` and `upper` from before these runs.
    observed : dict
        The mean of each output over the runs; empty if all failed.
    confirmed : bool
        For an optimum, whether `observed` meets the conditions, at a cost no worse than the
        intervals allowed. For a threshold, whether it lies within the intervals.
    """

    inputs: dict[str, int | float | str | bool]
    objectives: dict[str, float]
    predicted: dict[str, Estimate]
    observed: dict[str, float]
    confirmed: bool


def list_confirmations(runs: Sequence[Run], goal: Goal, surrogate: Surrogate) -> list[Confirmation]:
    """Summarize finished confirmation `runs`, in which the replicates are consecutive."""
    groups = groupby(runs, lambda run: (run.batch, run.inputs))
    return [_build_confirmation(list(replicates), goal, surrogate) for _, replicates in groups]


def _build_confirmation(runs: Sequence[Run], goal: Goal, surrogate: Surrogate) -> Confirmation:
    inputs, predicted = runs[0].inputs, runs[0].predicted
    if not (results := [run.outputs for run in runs if run.outputs]):
        return Confirmation(inputs, {}, predicted, {}, confirmed=False)
    observed = {name: fmean(item.get(name, np.nan) for item in results) for name in predicted}
    values = {name: (observed[name], item.lower, item.upper) for name, item in predicted.items()}
    columns = {name: [value] * 3 for name, value in inputs.items()}
    costs, margins = goal.evaluate(columns | surrogate.assign_variables(values))
    if goal.objectives:
        (objective,), ((cost, *end_costs),) = goal.objectives, costs.tolist()
        is_confirmed = bool(np.all(margins[:, 0] > 0)) and cost <= max(end_costs)
        objectives = {objective.text: objective.sign * cost}
        return Confirmation(inputs, objectives, predicted, observed, is_confirmed)
    decisive = (values[name] for name in surrogate.list_outputs(goal.names))
    is_confirmed = all(lower <= value <= upper for value, lower, upper in decisive)
    return Confirmation(inputs, {}, predicted, observed, is_confirmed)
