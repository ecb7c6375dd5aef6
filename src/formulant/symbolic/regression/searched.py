"""The parameters of a relation that also has unknown functions, in the formulas of its search."""

import numpy as np
from msgspec.structs import replace

from formulant.arrays import Integers
from formulant.formula.expression import generate_parameter_names, rename_parameters
from formulant.formula.printing import to_text
from formulant.symbolic.config import FitConfig
from formulant.symbolic.dataset import RelationDataset
from formulant.symbolic.regression.entries import CurveTask, list_constants
from formulant.symbolic.regression.problem import CurveSolution
from formulant.symbolic.regression.records import Parametrization
from formulant.symbolic.result import FrontEntry
from formulant.symbolic.search import Candidate
from formulant.symbolic.task import SearchTask


def parametrize_entry(task: SearchTask, entry: FrontEntry, candidate: Candidate) -> FrontEntry:
    """Tie the copies of each parameter, and fit the formula again if one is outside its bounds."""
    dataset = task.dataset
    assert isinstance(dataset.config, FitConfig)
    parameters, options = dataset.relation.parameters, dataset.config.parameter_options
    other_names = generate_parameter_names({*parameters, *dataset.table.names})
    names = (*parameters, *(next(other_names) for _ in candidate.values[len(parameters) :]))
    by_index = {str(index): name for index, name in enumerate(names)}
    template = to_text(rename_parameters(candidate.template, by_index))
    parametrization = Parametrization(template, names, tuple(candidate.values))
    values = dict(zip(names, candidate.values, strict=True))
    if all(item.lower <= values[name] <= item.upper for name, item in options.items()):
        return replace(entry, parametrization=parametrization)
    parametrization = refit_parametrization(dataset, task.holdout.fitted, parametrization)
    right_side = to_text(parametrization.bind_values())
    refitted = parametrization.get_values()
    functions = {name: to_text(refitted[name]) for name in parameters}
    return replace(
        entry, right_sides=(right_side,), functions=functions, parametrization=parametrization
    )


def refit_parametrization(
    dataset: RelationDataset, rows: Integers, parametrization: Parametrization
) -> Parametrization:
    """Move the values to the nearest optimum on `rows` that is within the bounds."""
    task, solution = _refine_locally(dataset, rows, parametrization)
    values = dict(zip(task.problem.names, solution.population.tolist(), strict=True))
    return replace(
        parametrization, population=tuple(map(values.__getitem__, parametrization.names))
    )


def estimate_parameters(dataset: RelationDataset, rows: Integers, entry: FrontEntry) -> FrontEntry:
    """Add the unrounded estimates of the relation's parameters. The formula stays rounded."""
    searched = entry.parametrization
    assert searched is not None
    task, solution = _refine_locally(dataset, rows, searched)
    estimated, errors = task.build_parametrization(solution, dataset.relation.parameters or None)
    estimated = replace(estimated, names=searched.names, population=searched.population, aic=None)
    constants = list_constants(searched.bind_values(), errors)
    uncertainty = task.estimate_uncertainty(searched)
    return replace(entry, parametrization=estimated, constants=constants, uncertainty=uncertainty)


def _refine_locally(
    dataset: RelationDataset, rows: Integers, parametrization: Parametrization
) -> tuple[CurveTask, CurveSolution]:
    task = CurveTask(dataset, rows, parametrization.expression)
    values = dict(zip(parametrization.names, parametrization.population, strict=True))
    return task, task.refine_solution(np.array([[values[name] for name in task.problem.names]]))
