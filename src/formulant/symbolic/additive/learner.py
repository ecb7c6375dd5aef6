"""Learn additive formulas of several sizes: fit the reference model, and project it onto terms."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from formulant.arrays import Floats
from formulant.formula.expression import Expression, get_column_names
from formulant.symbolic.additive.basis import BasisBuilder, Term
from formulant.symbolic.additive.candidates import (
    CandidateSet,
    compute_rank_fractions,
    standardize_terms,
)
from formulant.symbolic.additive.likelihood import Likelihood, NormalLikelihood
from formulant.symbolic.additive.options import OPTIONS
from formulant.symbolic.additive.projection import Projection, Projector
from formulant.symbolic.additive.reference import ReferenceModel
from formulant.symbolic.additive.terms import Summand
from formulant.symbolic.search import Problem

_MAX_PENALTY = 1e9
_GROWTH_FRACTION = 0.5  # of a node's length: the front reaches beyond the size that is recommended


@dataclass(frozen=True)
class AdditiveModel:
    """The terms of a formula, with the ridge penalties that reproduce its shrunk coefficients."""

    summands: tuple[Summand, ...]
    penalties: Floats
    size: int
    predictors: Floats
    excess_length: float
    """Its divergence from the reference model in nats, plus the length of its nodes."""


@dataclass(frozen=True)
class AdditivePath:
    models: list[AdditiveModel]
    """In descending order of size."""
    reference: ReferenceModel
    node_length: float
    """The nats that each node must save."""


def learn_additive_path(problem: Problem, likelihoods: Sequence[Likelihood]) -> AdditivePath | None:
    """Use the best of `likelihoods`. Return None unless the rows clearly rule out a constant."""
    constraints, is_classifier = problem.constraints, problem.loss == "logistic"
    builder = BasisBuilder(
        problem.inputs, constraints.operators, constraints.monotone or {}, is_classifier, OPTIONS
    )
    if not (builder.linear_terms and likelihoods[0].null_loss > 0):
        return None
    screened = _screen_columns(builder.linear_terms.values(), likelihoods[0])
    if not (is_classifier or _explains_ranks(screened, likelihoods[0])):
        return None
    reference, columns = _fit_reference(screened, likelihoods)
    likelihood = reference.likelihood
    # An exponential magnifies whatever a term does on its extreme rows.
    max_z_score = math.inf if likelihood.has_identity_link else OPTIONS.max_z_score
    candidates = CandidateSet(builder, columns, OPTIONS, max_z_score)
    candidates.add_products(columns, OPTIONS.max_parents // 4)
    for _ in range(OPTIONS.selection_rounds):
        if not reference.select_terms(candidates):
            break
        candidates.add_products(reference.selected, OPTIONS.max_parents // 2)
    if not reference.compute_evidence() > OPTIONS.min_evidence:
        return None

    fraction = OPTIONS.class_node_fraction if is_classifier else OPTIONS.node_fraction
    node_length = OPTIONS.node_length + fraction * likelihood.null_loss / reference.dispersion
    expected = replace(likelihood, target=likelihood.compute_means(reference.predictors))
    projector = Projector(
        candidates, expected, reference.dispersion, _GROWTH_FRACTION * node_length, OPTIONS
    )
    models = [_build_model(item, reference, node_length) for item in projector.project_reference()]
    return AdditivePath(models, reference, node_length)


def _explains_ranks(columns: list[Term], likelihood: Likelihood) -> bool:
    """Whether the columns predict the normal scores of the target's ranks.

    Unlike the evidence on the target itself, this cannot come from a few extreme rows of noise.
    """
    scores = standardize_terms(ndtri(compute_rank_fractions(likelihood.target[0]))[None])[0]
    reference = ReferenceModel(NormalLikelihood(scores, likelihood.weights), OPTIONS)
    reference.fit_columns(columns)
    return reference.compute_evidence() > OPTIONS.min_evidence


def _fit_reference(
    columns: list[Term], likelihoods: Sequence[Likelihood]
) -> tuple[ReferenceModel, list[Term]]:
    """Return the model with the better link, and `columns` in its order of importance."""
    references = [ReferenceModel(likelihood, OPTIONS) for likelihood in likelihoods]
    fits = [(reference, reference.fit_columns(columns)) for reference in references]
    if len(fits) == 1:
        return fits[0]
    identity_error, log_error = (reference.compute_held_out_error() for reference in references)
    return fits[log_error < OPTIONS.log_link_tolerance * identity_error]


def _screen_columns(columns: Iterable[Term], likelihood: Likelihood) -> list[Term]:
    """Keep the columns in which a line or a V-shape explains the most, the best first."""
    residuals = ((likelihood.target - likelihood.target_means[:, None]) * likelihood.weights).T

    def compute_score(column: Term) -> float:
        line = standardize_terms(column.values[None])[0]
        shapes = np.vstack([line, np.nan_to_num(standardize_terms(np.abs(line))[0])])
        return float(np.square(shapes @ residuals).sum())

    return sorted(columns, key=compute_score, reverse=True)[: OPTIONS.max_columns]


def _build_model(
    projection: Projection, reference: ReferenceModel, node_length: float
) -> AdditiveModel:
    posterior, terms, likelihood = projection.posterior, projection.terms, reference.likelihood
    count = posterior.output_count
    outputs, coefficients = posterior.outputs[count:], posterior.coefficients[count:]
    # At the optimum of a ridge regression, each gradient is the penalty times the coefficient.
    gradients = replace(posterior, likelihood=likelihood).gradient[count:]
    precisions = np.fmax(gradients / coefficients, 1 / posterior.prior_variances[count:])
    penalties = precisions * posterior.dispersion / likelihood.weights.mean()

    importances: dict[tuple[str, ...], float] = {}
    keys = [_get_input_names(term.expression) for term in terms]
    for key, coefficient in zip(keys, coefficients.tolist(), strict=True):
        importances[key] = importances.get(key, 0.0) + abs(coefficient)
    order = sorted(
        range(len(terms)),
        key=lambda k: (outputs[k], len(keys[k]), -importances[keys[k]], terms[k].size),
    )
    size = count + sum(term.size for term in terms)
    divergence = likelihood.compute_divergence(reference.predictors, posterior.predictors)
    return AdditiveModel(
        tuple(Summand(int(outputs[k]), 1.0, terms[k].expression) for k in order),
        penalties[order].clip(max=_MAX_PENALTY),
        size,
        posterior.predictors,
        divergence / reference.dispersion + node_length * size,
    )


def _get_input_names(expression: Expression) -> tuple[str, ...]:
    return tuple(sorted(get_column_names(expression)))
