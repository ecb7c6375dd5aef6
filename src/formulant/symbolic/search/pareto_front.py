"""Build the Pareto front from the hall of fame, and mark the recommended formula."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from formulant.arrays import Floats, Integers
from formulant.errors import InputError
from formulant.execution.blas import limit_blas_threads
from formulant.execution.budget import Budget
from formulant.formula.expression import Expression
from formulant.metrics import find_pareto_front
from formulant.symbolic.losses import NoiseModel
from formulant.symbolic.search.chunked_fit import CHUNK_ROWS
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.criterion import (
    infer_noise_model,
    list_undominated,
    rank_trees,
    select_inference_trees,
)
from formulant.symbolic.search.enforcement import enforce_on_state, enforce_on_trees
from formulant.symbolic.search.kernels.layout import Trees
from formulant.symbolic.search.lack_of_fit import is_noise_free
from formulant.symbolic.search.likelihood import LikelihoodFitter
from formulant.symbolic.search.noise import find_outliers
from formulant.symbolic.search.objective import compute_mean_error
from formulant.symbolic.search.postprocessing import DecodedFormula
from formulant.symbolic.search.problem import Problem
from formulant.symbolic.search.state import (
    Individual,
    SearchState,
    WeightedSearch,
    find_simplest_exact,
)
from formulant.symbolic.search.strategies.initialization import create_linear_path
from formulant.symbolic.search.strategies.pruning import create_pruned_trees
from formulant.symbolic.search.tree import individuals_to_trees, to_individual

_MAX_SPIKE_ROWS = 500  # among more, a term cannot fit one row and vanish on its neighbors
_VALIDATED_EXACT_LOSS = 1e-14  # a squared relative error


@dataclass(frozen=True)
class Candidate:
    """Both errors are those of the constants that were fitted on the training rows."""

    expression: Expression
    functions: Mapping[str, Expression]  # the body of each unknown, at its first use
    values: Sequence[float]  # of the constants, the relation's parameters first
    template: Expression  # with `Unknown(str(index), ())` in place of each of `values`
    size: int
    training_error: float
    validation_error: float | None
    has_pole: bool
    description_length: float  # in nats, on the training and validation rows
    structure_length: float  # the part of it that is the formula's prior


@dataclass(frozen=True)
class ParetoFront:
    candidates: tuple[Candidate, ...]  # in ascending order of size
    recommended: Candidate
    is_exact: bool  # the recommended one, on training and validation rows
    # The rest describes the residuals of the recommended formula.
    noise: NoiseModel | None  # None if the problem fixes it, or the rows show no noise
    outliers: Integers  # row indices
    autocorrelation: float  # at lag 1; 0 unless it shortens the description


def reserve_front_time(problems: Sequence[Problem], budget: Budget) -> Budget:
    """Return what the search may spend, so that its fronts are built within `budget.seconds`."""
    if not budget.seconds:
        return budget
    options, row_count = problems[0].options.front, len(problems[0].target)
    seconds = len(problems) * (options.reserved_seconds + options.seconds_per_row * row_count)
    seconds = min(seconds, options.max_reserved_fraction * budget.seconds)
    return Budget(budget.seconds - seconds, budget.work)


@limit_blas_threads()
@np.errstate(all="ignore")
def build_pareto_front(problem: Problem, state: SearchState, *, quick: bool = False) -> ParetoFront:
    """Return the front. Unless `quick`, its constants are refitted on all rows and rounded."""
    context = SearchContext(problem)
    state = enforce_on_state(problem, context, state)
    exact = _confirm_exact(problem, context, find_simplest_exact(state.hall_of_fame))
    objective = context.adapt_objective(context.find_best(state.hall_of_fame))
    fitter = LikelihoodFitter(context, objective, np.arange(len(context.table_rows)))
    has_exact = exact is not None
    if (
        exact
        and context.infers_noise
        and (simpler := _explain_by_outliers(problem, fitter, state, exact))
    ):
        exact, state = None, msgspec.structs.replace(state, weighted=simpler)
    elif exact:
        state = msgspec.structs.replace(state, weighted=None)
    noise = _choose_noise_model(fitter, state, quick or has_exact)
    trees = _collect_trees(problem, context, state, exact, quick)
    refitted = trees.copy()
    ranking = rank_trees(fitter, refitted, noise)
    chosen = ranking.best if exact is None else len(trees) - 1
    if exact is None and ranking.lengths[chosen] == math.inf:
        raise InputError("Every formula that was found is undefined on some validation row.")

    weighted, outliers = problem, np.arange(0)
    if noise and exact is None and not ranking.is_least_squares:
        if not quick or len(problem.target) <= CHUNK_ROWS:  # it reads every row
            formula = DecodedFormula(problem, context, to_individual(refitted[chosen]))
            outliers = find_outliers(problem, noise, formula.expression)
        weighted, trees = replace(problem, noise=noise), refitted.copy()
        LikelihoodFitter(context, objective, context.training_rows).fit_trees(trees, noise)
    elif state.weighted:
        LikelihoodFitter(context, objective, context.training_rows).fit_trees(trees, None)
    training_errors, validation_errors = (
        _compute_errors(problem, context, trees, rows)
        for rows in (context.training_rows, context.validation_rows)
    )
    shortlist = [*_find_undominated(refitted, np.array(training_errors)), chosen]
    individuals = {
        i: to_individual(refitted[i]) for i in shortlist if ranking.lengths[i] < math.inf
    }
    if exact is not None:
        individuals[chosen] = exact
    formulas = {
        i: DecodedFormula(weighted, context, individual) for i, individual in individuals.items()
    }

    options, max_size = problem.options.front, problem.constraints.max_size or math.inf
    if exact is not None:
        max_size = formulas[chosen].size

    def select_front(indices: Iterable[int]) -> list[int]:
        return find_pareto_front(
            indices,
            size=lambda i: formulas[i].size,
            error=training_errors.__getitem__,
            relative_tolerance=lambda size: (
                options.min_gain * max(size / options.gain_size, 1) ** 2
            ),
            keep=lambda i: i == chosen,
        )

    front = select_front(i for i in formulas if formulas[i].size <= max_size or i == chosen)
    for i in front:
        formulas[i].finalize_constants(quick)
    candidates = {
        i: Candidate(
            formulas[i].expression,
            formulas[i].functions,
            formulas[i].values,
            formulas[i].relation,
            formulas[i].size,
            training_errors[i],
            validation_errors[i] if validation_errors else None,
            individuals[i].has_pole,
            float(ranking.lengths[i]),
            float(ranking.structure_lengths[i]),
        )
        for i in select_front(front)  # rounding may have changed their sizes
    }
    autocorrelation = 0.0 if exact else float(ranking.noise.autocorrelations[chosen])
    return ParetoFront(
        tuple(candidates.values()),
        candidates[chosen],
        exact is not None,
        noise,
        outliers,
        autocorrelation,
    )


def _explain_by_outliers(
    problem: Problem, fitter: LikelihoodFitter, state: SearchState, exact: Individual
) -> WeightedSearch | None:
    """Return a search that holds a simpler formula, if `exact` only spends terms on outliers."""
    context = fitter.context
    if fitter.row_count > _MAX_SPIKE_ROWS:
        return None
    trees = individuals_to_trees([exact, *list_undominated(state.hall_of_fame)])
    pruned = enforce_on_trees(problem, context, create_pruned_trees(context, trees[0]))
    trees = np.concatenate([trees, pruned])
    ranking = rank_trees(fitter, trees, "constant")
    if not ranking.noise.is_outlier[ranking.best].any():
        return None
    simpler = to_individual(trees[ranking.best])
    return WeightedSearch("constant", simpler, state.work, hall_of_fame=(simpler,))


def _choose_noise_model(
    fitter: LikelihoodFitter, state: SearchState, quick: bool
) -> NoiseModel | None:
    """If `quick`, return the model that the search last used. None keeps the problem's loss."""
    context = fitter.context
    if not context.infers_noise:
        return None
    if quick:
        return state.weighted.model if state.weighted else "constant"
    best = context.find_best(state.hall_of_fame)
    if best and is_noise_free(context, best):
        return None
    halls = state.hall_of_fame, state.weighted_individuals
    trees = np.concatenate([select_inference_trees(context, hall) for hall in halls])
    rows = np.arange(min(fitter.row_count, context.options.criterion.inference_rows))
    fitter = LikelihoodFitter(context, context.objective, rows)
    return infer_noise_model(fitter, trees).model


def _collect_trees(
    problem: Problem,
    context: SearchContext,
    state: SearchState,
    exact: Individual | None,
    quick: bool,
) -> Trees:
    """Return the trees that compete for the front. An exact one comes last."""
    if exact is not None:
        simpler = [entry for entry in state.hall_of_fame if entry.complexity < exact.complexity]
        return individuals_to_trees([*simpler, exact])
    trees = individuals_to_trees([*state.hall_of_fame, *state.weighted_individuals])
    if not quick and problem.options.strategies.linear_path > 0:
        linear_path = create_linear_path(context, context.objective)
        trees = np.concatenate([trees, enforce_on_trees(problem, context, linear_path)])
    if context.template.is_single_function:  # a formula without an input is the mean, not 0 or 1
        is_constant = trees["node_count"] == 2
        trees["nodes"]["free"][is_constant, 1] = True
    return _filter_by_size(problem, context, trees)


def _confirm_exact(
    problem: Problem, context: SearchContext, exact: Individual | None
) -> Individual | None:
    """Return `exact` if it is within the size limit and fits the validation rows too."""
    limit = problem.constraints.max_size or math.inf
    if exact is None or DecodedFormula(problem, context, exact).size > limit:
        return None
    evaluator = context.create_evaluator(context.columns, context.objective.to_relative())
    return (
        exact
        if evaluator.optimize_constants(individuals_to_trees([exact]), 0)[0] < _VALIDATED_EXACT_LOSS
        else None
    )


def _filter_by_size(problem: Problem, context: SearchContext, trees: Trees) -> Trees:
    """Apply `max_size` to printed sizes: the kernels count `(site == "A")` as one node."""
    if problem.constraints.max_size is None:
        return trees
    sizes = np.array([DecodedFormula(problem, context, to_individual(tree)).size for tree in trees])
    return trees[sizes <= max(problem.constraints.max_size, sizes.min())]


def _find_undominated(trees: Trees, errors: Floats) -> list[int]:
    """Omit trees that one with less complexity and fewer nodes beats, since decoding is slow."""
    complexities = np.where(trees["deviance"] < math.inf, trees["complexity"], math.inf)
    is_simpler = (complexities < complexities[:, None]) & (
        trees["node_count"] < trees["node_count"][:, None]
    )
    return np.flatnonzero(~(is_simpler & (errors <= errors[:, None])).any(axis=1)).tolist()


def _compute_errors(
    problem: Problem, context: SearchContext, trees: Trees, rows: Integers
) -> list[float]:
    """Return the error of each tree, or an empty list if there are no rows."""
    if not len(rows):
        return []
    outputs = context.predict_rows(trees, rows)
    errors = (compute_mean_error(problem, row, context.table_rows[rows]) for row in outputs)
    return [error if math.isfinite(error) else math.inf for error in errors]
