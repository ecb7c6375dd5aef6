"""The criterion that ranks formulas: the description length of a formula and its rows, in nats.

    length = negative log-likelihood + noise model + constants + structure

The likelihood is that of the noise model, after its outliers and any autocorrelation. The other
terms are what a receiver would have to be told to compute that likelihood.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from formulant.arrays import Floats, Integers
from formulant.formula.expression import Expression
from formulant.metrics import find_pareto_front
from formulant.symbolic.losses import NoiseModel
from formulant.symbolic.search.constants import ParameterExtractor
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.extrapolation import compute_extrapolation_lengths
from formulant.symbolic.search.kernels.layout import LOG_LOSS, TERM, VARIABLE, Tree, Trees
from formulant.symbolic.search.likelihood import LikelihoodFitter
from formulant.symbolic.search.noise import NoiseFit, fit_noise, list_noise_models
from formulant.symbolic.search.objective import to_fitted_relation
from formulant.symbolic.search.problem import DEFAULT_OPTIONS, Problem
from formulant.symbolic.search.state import Individual
from formulant.symbolic.search.template import evaluate_expression
from formulant.symbolic.search.tree import count_constants, individuals_to_trees


@dataclass(frozen=True)
class Ranking:
    """The description lengths of trees under one noise model; None is the problem's own loss."""

    model: NoiseModel | None
    lengths: Floats
    structure_lengths: Floats  # the part that is the formula's prior
    noise: NoiseFit

    @property
    def best(self) -> int:
        return int(self.lengths.argmin())

    @property
    def is_least_squares(self) -> bool:
        """Whether the best tree gives all rows the same weight."""
        return not np.ptp(self.noise.sqrt_weights[self.best])


def rank_trees(fitter: LikelihoodFitter, trees: Trees, model: NoiseModel | None) -> Ranking:
    """Fit `trees` in place under `model`, and compute their description lengths."""
    noise = fitter.fit_trees(trees, model)
    fitter.evaluator.score_trees(fitter.context.domain, trees)
    constant_counts = np.array([count_constants(tree) for tree in trees])
    data_lengths = compute_data_lengths(fitter, model, noise, constant_counts)
    data_lengths = np.where(trees["deviance"] < math.inf, data_lengths, math.inf)
    structure_lengths = compute_structure_lengths(fitter, trees)
    if fitter.objective.kind != LOG_LOSS:
        is_typical = ~noise.is_outlier[(data_lengths + structure_lengths).argmin()]
        gains = _compute_gains(fitter, model, noise)
        structure_lengths += compute_extrapolation_lengths(fitter, trees, gains, is_typical)
    lengths = np.where(data_lengths < math.inf, data_lengths + structure_lengths, math.inf)
    return Ranking(model, lengths, structure_lengths, noise)


def infer_noise_model(fitter: LikelihoodFitter, trees: Trees) -> Ranking:
    """Rank `trees` under the noise model that allows the shortest description, in place."""
    fits = [(model, trees.copy()) for model in list_noise_models(fitter.objective.target)]
    rankings = [(rank_trees(fitter, fitted, model), fitted) for model, fitted in fits]
    ranking, trees[:] = min(rankings, key=lambda pair: pair[0].lengths.min())
    return ranking


def compute_data_lengths(
    fitter: LikelihoodFitter, model: NoiseModel | None, noise: NoiseFit, constant_counts: Floats
) -> Floats:
    """Return the nats that encode the constants, the noise model, and the rows given those."""
    options, row_count = fitter.context.options.criterion, fitter.row_count
    # The more a constant explains, the more digits of it matter (Hansen and Yu's gMDL).
    gains = _compute_gains(fitter, model, noise)
    # Rows that are exactly 0 cost a formula nothing to fit, so they are no evidence for it.
    informative_count = np.count_nonzero(fitter.objective.target) if model else row_count
    value_counts = constant_counts + noise.is_outlier.sum(axis=1)
    precision_lengths = gains * row_count * np.minimum(value_counts / max(informative_count, 1), 1)
    constant_length = np.log(np.maximum(row_count / np.maximum(constant_counts, 1), 1)) / 2
    constant_length += options.readability * row_count * fitter.context.options.complexity.constant
    model_length = 0.0 if model in (None, "constant") else options.noise_model
    return np.asarray(
        noise.lengths + model_length + constant_counts * constant_length + precision_lengths
    )


def compute_structure_lengths(fitter: LikelihoodFitter, trees: Trees) -> Floats:
    """Return the nats that single out each structure among all that a search can try."""
    context, row_count = fitter.context, fitter.row_count
    options, constant = context.options.criterion, context.options.complexity.constant
    symbols, columns = np.zeros((2, len(trees)))
    is_linear = np.array([_is_linear(tree) for tree in trees], bool)
    for index, tree in enumerate(trees):
        nodes = tree["nodes"][: tree["node_count"]]
        symbols[index] = tree["complexity"] - constant * count_constants(tree)
        used_count = len(set(nodes["index"][nodes["kind"] == VARIABLE].tolist()))
        columns[index] = used_count * math.log(len(context.columns) or 1) - math.lgamma(
            used_count + 1
        )
    symbol_lengths = np.where(is_linear, options.linear_symbol, options.symbol)
    lengths = (symbol_lengths + options.readability * row_count) * symbols
    lengths += columns
    return np.asarray(lengths + trees["has_pole"] * options.pole)


def _is_linear(tree: Tree) -> bool:
    """Return whether `tree` is a linear model of several columns, or one in logarithms."""
    nodes = tree["nodes"][1 : tree["node_count"]]
    terms, factors = nodes[nodes["kind"] == TERM], nodes[nodes["kind"] != TERM]
    is_sum = terms["span"].max(initial=0) == 2 and (factors["value"] == 1).all()
    is_product = len(terms) == 1 and factors["free"].all()
    has_form = (is_sum or is_product) and (factors["kind"] == VARIABLE).all()
    return bool(has_form and len(factors) > 1 and terms["free"].all())


def _compute_gains(fitter: LikelihoodFitter, model: NoiseModel | None, noise: NoiseFit) -> Floats:
    """Return the nats per row that each formula saves over a constant."""
    gains = fitter.compute_null_length(model) - noise.negative_log_likelihoods
    return np.fmax(gains, 0) / fitter.row_count


@np.errstate(all="ignore")
def compute_description_length(
    problem: Problem,
    expression: Expression,
    noise: NoiseModel | None = None,
    structure_length: float = 0.0,
    constant_count: int | None = None,
) -> float:
    """Return the nats that encode the rows of `problem` with `expression`, which is not refitted.

    The result is comparable with `Candidate.description_length` if `noise` is that of the front.
    `constant_count` is by default the number of fitted numbers in `expression`.
    """
    if constant_count is None:
        parameters = ParameterExtractor(problem)
        parameters.extract_parameters(expression)
        constant_count = len(parameters.values)
    context = SearchContext(problem)
    rows, noise = context.table_rows, noise if context.infers_noise else None
    fitter = LikelihoodFitter(context, context.objective, np.arange(len(rows)))
    relation = to_fitted_relation(problem, expression)
    outputs = evaluate_expression(relation, problem.take(rows).inputs, len(rows))
    fit = fitter.evaluate_values(outputs, noise)
    (length,) = compute_data_lengths(fitter, noise, fit, np.array([constant_count]))
    return float(length + structure_length) if np.isfinite(length) else math.inf


@np.errstate(all="ignore")
def suggest_noise_model(target: Floats, means: Floats) -> tuple[NoiseModel, Integers]:
    """Return the model, and its outliers, that the residuals of least squares clearly favor."""
    fits = {model: fit_noise(model, target, means[None]) for model in list_noise_models(target)}
    # Twice the usual price, since a suggestion is of use only if it is clear.
    price = 2 * DEFAULT_OPTIONS.criterion.noise_model
    best = min(fits, key=lambda model: fits[model].lengths[0] + price * (model != "constant"))
    return best, np.flatnonzero(fits[best].is_outlier)


def select_inference_trees(context: SearchContext, individuals: Iterable[Individual]) -> Trees:
    """Return the Pareto front or, if the rows make that costly, its best at a few parsimonies."""
    options, front = context.options.criterion, list_undominated(individuals)
    if len(front) * len(context.training_rows) > options.inference_cells:
        parsimonies = context.parsimony * np.array(options.inference_parsimony_factors)
        scores = [[entry.compute_score(value) for entry in front] for value in parsimonies]
        front = [front[index] for index in sorted({0, *np.argmin(scores, axis=1)})]
    return individuals_to_trees(front)


def list_undominated(individuals: Iterable[Individual]) -> list[Individual]:
    return find_pareto_front(
        individuals, size=lambda entry: entry.complexity, error=lambda entry: entry.deviance
    )
