"""Training the ensemble of each output of a study."""

import logging
import math
from functools import partial

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Floats
from formulant.emulation.correction import estimate_correction_seconds, fit_correction
from formulant.emulation.plan import Plan
from formulant.ensemble.config import EnsembleConfig
from formulant.ensemble.decisions.goal import Goal
from formulant.ensemble.decisions.surrogate import list_variables
from formulant.ensemble.result import EnsembleResult
from formulant.ensemble.training import EnsembleTraining
from formulant.execution.budget import Budget
from formulant.formula.printing import quote_name
from formulant.runs import RunContext
from formulant.tables import Table

_WEIGHT_COLUMN = "run"  # a reserved name, which no input or output has
_MIN_WEIGHT = 0.02
_MAX_CORRECTION_TIME_FRACTION = 0.4


def train_outputs(
    plan: Plan, table: Table, region: Table, budget: Budget, seed: int, context: RunContext
) -> dict[str, EnsembleResult]:
    """Train on `table`, the runs of the study. `region` samples the inputs' domain."""
    inputs = plan.space.inputs
    names = [name for name in table.names if name not in inputs]
    choices = {
        name: tuple(domain.to_column(domain.choices).tolist())
        for name, domain in inputs.items()
        if domain.choices and not domain.is_text
    }
    thresholds, outputs = {}, {}
    if plan.goal:
        variables = list_variables(inputs, names)
        thresholds = Goal.from_config(plan.goal, [*inputs, *variables]).find_thresholds(variables)
    search_seconds, fitter = budget.seconds, partial(fit_correction, plan.space)
    if search_seconds:
        estimate = estimate_correction_seconds(len(table), len(inputs))
        reserved_seconds = min(estimate, _MAX_CORRECTION_TIME_FRACTION * search_seconds)
        search_seconds -= reserved_seconds
        fitter = partial(fitter, max_seconds=reserved_seconds)
    for name in names:
        runs, threshold = table.select([*inputs, name]), thresholds.get(name)
        if threshold is not None:
            runs = runs.with_columns({_WEIGHT_COLUMN: _compute_weights(runs[name], threshold)})
        config = EnsembleConfig(
            relation=quote_name(name),
            bounds=plan.get_bounds(name),
            threshold=threshold,
            weights=None if threshold is None else _WEIGHT_COLUMN,
            time=search_seconds,
            work=budget.work,
            seed=seed,
        )
        result = EnsembleTraining(runs, config, region, logging.DEBUG, fitter).run(context)
        outputs[name] = replace(result, ensemble=replace(result.ensemble, choices=choices))
    return outputs


def compute_relative_error(result: EnsembleResult) -> float:
    r2 = result.held_out.measures["r2"]
    return 0.0 if r2 is None else math.sqrt(max(1 - r2, 0))


def _compute_weights(values: Floats, threshold: float) -> Floats:
    """Favour the runs near `threshold`, or a formula would spend its terms on the others."""
    distances = np.abs(values - threshold)
    return np.asarray(_MIN_WEIGHT + 1 / (1 + (distances / (np.nanmedian(distances) or 1)) ** 2))
